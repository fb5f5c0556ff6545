pub mod disk; pub mod failure; pub mod interrupt; pub mod llama; pub mod model; pub mod notice; pub mod seeded; pub mod spec; pub mod stats; pub mod wording;
pub fn main() -> std::process::ExitCode { let m = model::locate(&std::env::args().nth(1).unwrap()).unwrap(); println!("{}", m.path().display()); 0.into() }
