//! The flags, common to all commands, that say how safetensors become a GGUF.

use crate::model::{ImportOptions, MatrixType};
use crate::notice;
use crate::spec::config::with_home;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};

const HEADING: &str = "Importing safetensors";
/// The ids of the flags below.
const FLAGS: [&str; 2] = ["import_type", "converter"];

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
    /// Convert with this convert_hf_to_gguf.py in place of the importer
    #[arg(
        long,
        global = true,
        value_name = "PATH",
        env = "REFRACT_CONVERTER",
        hide_env = true,
        hide_short_help = true,
        help_heading = HEADING
    )]
    converter: Option<String>,
}

impl Importing {
    pub fn options(&self) -> ImportOptions {
        // An empty path names no converter, so that the flag can override the variable.
        let converter = self.converter.as_deref().filter(|path| !path.is_empty());
        ImportOptions {
            matrix_type: self.import_type.unwrap_or_default(),
            converter: converter.map(|path| with_home(path).into()),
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
