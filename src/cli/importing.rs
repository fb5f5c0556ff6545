//! The flags, common to all commands, that say how safetensors become a GGUF.

use crate::model::{ImportOptions, MatrixType};
use crate::notice;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};

const HEADING: &str = "Importing safetensors";
/// The ids of the flags below.
const FLAGS: [&str; 1] = ["import_type"];

#[derive(Args)]
pub struct Importing {
    /// The type of the imported weights [default: f16]
    #[arg(
        long,
        global = true,
        value_name = "TYPE",
        ignore_case = true,
        env = "REFRACT_IMPORT_TYPE",
        hide_env = true,
        hide_short_help = true,
        help_heading = HEADING
    )]
    import_type: Option<MatrixType>,
}

impl Importing {
    pub fn options(&self) -> ImportOptions {
        ImportOptions {
            matrix_type: self.import_type.unwrap_or_default(),
        }
    }
}

/// Warns of these flags if the finished command met no safetensors. Their variables are meant to
/// stay set, so those draw no warning.
pub fn warn_if_unused(matches: &ArgMatches) {
    if ImportOptions::were_applied() {
        return;
    }
    for id in FLAGS {
        if matches.value_source(id) == Some(ValueSource::CommandLine) {
            let flag = id.replace('_', "-");
            notice::warn(format!(
                "--{flag} had no effect, since no model was given as safetensors"
            ));
        }
    }
}
