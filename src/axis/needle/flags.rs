//! The axis's flags, and the grid of trials that they give.

use crate::axis::choices::flags_that_hold;
use crate::disk::text;
use crate::spec::flag::{MOST_TOKENS, path, whole};
use crate::spec::quantity::percent_up_to_100;
use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

const DEFAULT_LENGTHS: [usize; 2] = [1024, 4096];
const DEFAULT_DEPTHS_PCT: [f64; 3] = [10.0, 50.0, 90.0];
const DEFAULT_TRIALS: usize = 3;
/// A default length stays this far inside the model's context, to leave room for the answer.
const SPARE_TOKENS: usize = 32;
const MAX_HAYSTACK_BYTES: u64 = 256 << 20;

/// The needle axis's flags.
#[derive(Clone, Default, clap::Args)]
pub struct NeedleFlags {
    /// Contexts for the needle axis, in tokens [default: 1024,4096]
    #[arg(
        long,
        alias = "rniah-lengths",
        value_name = "N,N",
        value_delimiter = ','
    )]
    #[arg(value_parser = whole::<64, MOST_TOKENS>, hide_short_help = true)]
    pub needle_lengths: Vec<usize>,
    /// Where in the context needles lie [default: 10,50,90]
    #[arg(long, value_name = "PCT,PCT", value_delimiter = ',')]
    #[arg(value_parser = percent_up_to_100, hide_short_help = true)]
    pub needle_depths: Vec<f64>,
    /// Needles for each length and depth [default: 3]
    #[arg(long, alias = "rniah-trials", value_name = "N")]
    #[arg(value_parser = whole::<1, 1000>, hide_short_help = true)]
    pub needle_trials: Option<usize>,
    /// Text to hide needles in [default: generated]
    #[arg(long, alias = "rniah-haystack", value_name = "FILE")]
    #[arg(value_parser = path, hide_short_help = true)]
    pub haystack: Option<PathBuf>,
}

/// The needle trials of a run: this many for each length and depth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NeedleGrid {
    pub lengths: Vec<usize>,
    pub depths_pct: Vec<f64>,
    pub trials: usize,
}

impl NeedleFlags {
    pub(in crate::axis) fn grid(&self, trained_ctx: usize) -> NeedleGrid {
        let mut lengths = self.needle_lengths.clone();
        if lengths.is_empty() {
            let longest = trained_ctx.saturating_sub(SPARE_TOKENS);
            lengths = DEFAULT_LENGTHS.map(|length| length.min(longest)).into();
        }
        lengths.sort_unstable();
        lengths.dedup();
        let mut depths_pct = self.needle_depths.clone();
        if depths_pct.is_empty() {
            depths_pct = DEFAULT_DEPTHS_PCT.into();
        }
        NeedleGrid {
            lengths,
            depths_pct,
            trials: self.needle_trials.unwrap_or(DEFAULT_TRIALS),
        }
    }

    pub(in crate::axis) fn read_haystack(&self) -> Result<Option<String>> {
        let read = |file| text::read(file, MAX_HAYSTACK_BYTES);
        self.haystack.as_deref().map(read).transpose()
    }

    pub(super) fn typed(&self) -> Vec<&'static str> {
        flags_that_hold([
            ("--haystack", self.haystack.is_some()),
            ("--needle-lengths", !self.needle_lengths.is_empty()),
            ("--needle-depths", !self.needle_depths.is_empty()),
            ("--needle-trials", self.needle_trials.is_some()),
        ])
    }

    pub(super) fn clash(&self, ours: &NeedleGrid, fixed: &NeedleGrid) -> Option<&'static str> {
        let differing = flags_that_hold([
            ("--needle-lengths", ours.lengths != fixed.lengths),
            ("--needle-depths", ours.depths_pct != fixed.depths_pct),
            ("--needle-trials", ours.trials != fixed.trials),
        ]);
        self.typed()
            .into_iter()
            .find(|flag| differing.contains(flag))
    }

    pub(super) fn doubt(&self) -> Option<String> {
        let deepest = self.needle_depths.iter().copied().fold(0.0, f64::max);
        let look_like_shares = deepest > 0.0 && deepest <= 1.0;
        look_like_shares.then(|| {
            "--needle-depths takes percentages, so every needle lies at the very start; write 50 \
             for the middle"
                .into()
        })
    }
}
