//! The flags that name a calibration text.

use crate::spec::flag::{MOST_TOKENS, path, whole};
use crate::weights::calibration::Options;
use clap::Args;
use std::path::PathBuf;

#[derive(Args, Clone)]
pub struct Calibrating {
    /// Text to calibrate on, in any form that --corpus takes; repeatable [default: embedded]
    #[arg(long, value_name = "PATH", value_parser = path)]
    calibration: Vec<PathBuf>,
    /// Tokens of it to use [default: all, up to 64K]
    #[arg(long, value_name = "N", value_parser = whole::<1, MOST_TOKENS>)]
    calibration_tokens: Option<usize>,
}

impl Calibrating {
    pub fn options(&self) -> Options {
        Options {
            paths: self.calibration.clone(),
            tokens: self.calibration_tokens,
            ..Options::default()
        }
    }
}
