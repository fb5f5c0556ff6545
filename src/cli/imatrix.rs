//! `refract imatrix`.

use super::Exit;
use super::calibrating::Calibrating;
use super::machine::{MODEL_HELP, Machine, Offloading, Runnable};
use super::output::Output;
use crate::disk;
use crate::failure::OrBroke;
use crate::notice;
use crate::report::imatrix::Summary;
use crate::run::{in_process, locate_model};
use crate::spec::Variant;
use crate::spec::flag::{MOST_TOKENS, path, whole};
use crate::weights::calibration::{self, Calibration};
use crate::weights::imatrix;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Imatrix {
    #[arg(short, long, value_name = "MODEL", help = MODEL_HELP)]
    model: Option<String>,
    /// The matrix to write, in llama-imatrix's GGUF format
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = path)]
    target: PathBuf,
    #[command(flatten)]
    calibrating: Calibrating,
    /// Chunks of the text to use, in place of --calibration-tokens
    #[arg(long, value_name = "N", value_parser = whole::<1, 1_000_000>)]
    #[arg(conflicts_with = "calibration_tokens")]
    chunks: Option<usize>,
    /// Tokens in a chunk
    #[arg(short, long, alias = "ctx-size", value_name = "N")]
    #[arg(value_parser = whole::<8, MOST_TOKENS>, default_value_t = calibration::DEFAULT_CTX)]
    ctx: usize,
    /// A Jinja template to use for conversations in place of the model's
    #[arg(long, value_name = "FILE", value_parser = path, hide_short_help = true)]
    chat_template: Option<PathBuf>,
    /// Read chat markers in plain text as tokens
    #[arg(long, hide_short_help = true)]
    parse_special: bool,
    #[command(flatten)]
    machine: Machine,
    #[command(flatten)]
    offloading: Offloading,
    #[command(flatten)]
    output: Output,
}

impl Imatrix {
    pub fn run(self) -> Result<Exit> {
        self.check_target()?;
        let calibration = Calibration::read(&self.text())?;
        let source = locate_model(self.model.as_deref())?;
        let runnable = self.machine.weights(source, &Variant::default())?;

        let threads = self.machine.threads();
        let Runnable { file, variant } = &runnable;
        let placed = in_process::fitted(file, variant, self.ctx, self.offloading.vram)?;
        let collected = imatrix::collect(file, &placed, &calibration, threads, None)?;
        let partial = disk::partial_beside(&self.target)?;
        collected.write(partial.as_file()).or_broke()?;
        disk::commit(partial, &self.target).or_broke()?;

        notice::warn_all(&collected.warnings);
        let summary = Summary::of(&collected, &runnable.file, &self.target);
        self.output.show("imatrix", &summary, &summary.document())
    }

    /// The target is a GGUF, so it may replace an earlier matrix, but no other such file.
    fn check_target(&self) -> Result<()> {
        if imatrix::read(&self.target).is_ok() {
            return disk::check_writable(&self.target);
        }
        disk::check_output(&self.target)
    }

    fn text(&self) -> calibration::Options {
        let named = self.calibrating.options();
        calibration::Options {
            tokens: self.chunks.map(|chunks| chunks * self.ctx).or(named.tokens),
            ctx: self.ctx,
            chat_template: self.chat_template.clone(),
            parse_special: self.parse_special,
            ..named
        }
    }
}
