//! The flags that choose a backend.

use crate::backend::{BackendChoice, BackendOptions};
use crate::spec::flag::path;
use anyhow::Result;
use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Backend")]
pub struct Backends {
    /// The linked llama.cpp, or your own build's programs; auto takes the programs if any are named
    #[arg(long, env = "REFRACT_BACKEND", hide_env = true, ignore_case = true)]
    backend: Option<BackendChoice>,
    /// The folder with llama.cpp's programs [env: LLAMA_CPP_BIN_DIR]
    #[arg(long, value_name = "DIR", value_parser = path)]
    bin_dir: Option<PathBuf>,
    /// For one run of a program or one request, in seconds or as 10m [default: grows with the
    /// model and the work; 5m for a request]
    #[arg(long, value_name = "TIME", value_parser = duration, hide_short_help = true)]
    timeout: Option<Duration>,
}

impl Backends {
    pub fn options(&self) -> BackendOptions {
        BackendOptions {
            choice: self.backend.unwrap_or_default(),
            bin_dir: self.bin_dir.clone(),
            timeout: self.timeout,
        }
    }
}

impl ValueEnum for BackendChoice {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<BackendChoice>> = LazyLock::new(BackendChoice::all);
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let is_absent = matches!(self, Self::Absent(_));
        Some(PossibleValue::new(self.name()).hide(is_absent))
    }
}

fn duration(text: &str) -> Result<Duration> {
    Ok(match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    })
}
