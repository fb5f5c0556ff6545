//! refract measures what compressing a language model costs.
//!
//! The library is only the command's entry point.

/// A `&Regex` for a constant pattern, which is compiled the first time that it is used.
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($text).expect("the pattern is valid"));
        &*PATTERN
    }};
}
pub(crate) use pattern;

/// Makes the named private modules public as `internals::NAME`, when that feature is on.
macro_rules! expose_as_internals {
    ($($name:ident)*) => {
        /// For this crate's own tests, benchmarks and fuzz targets. It promises nothing.
        #[cfg(feature = "internals")]
        #[doc(hidden)]
        pub mod internals {
            $(pub mod $name { pub use crate::$name::*; })*
        }
    };
}

mod axis;
mod backend;
mod cli;
mod compat;
mod disk;
mod document;
mod failure;
mod generate;
mod ggml;
mod input;
mod interrupt;
mod kv_state;
mod llama;
mod model;
mod net;
mod notice;
mod pick;
mod record;
mod report;
mod run;
mod seeded;
mod serve;
mod spec;
mod stats;
mod sys;
mod verdict;
mod weights;
mod wording;

expose_as_internals! {
    axis backend compat disk document generate ggml input kv_state llama model net record report run
    seeded serve spec stats sys weights
}

/// Runs the command that the process's arguments name.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
