//! The `refract` command. All of its code is in the library.

fn main() -> std::process::ExitCode {
    refract::main()
}
