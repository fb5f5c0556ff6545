//! The flags of `gate` and `pick` that say how soon a verdict may end a run.

use super::output::Output;
use crate::run::Request;
use crate::spec::flag::whole;
use clap::Args;

#[derive(Args)]
pub struct Stopping {
    /// Measure all that was planned, even once the outcome is sure
    #[arg(long)]
    pub no_early_stop: bool,
    /// Decide at the first look with at least this many chunks [default: 4]
    #[arg(long, value_name = "N", value_parser = whole::<1, 1_000_000>, conflicts_with = "no_early_stop")]
    min_chunks: Option<usize>,
}

impl Stopping {
    pub fn apply_to(&self, request: &mut Request) {
        if !self.no_early_stop {
            request.least_chunks = Some(self.min_chunks.unwrap_or(1));
        }
    }
}

/// For a verdict that does not need the floor. A reference file's costs nothing.
pub fn drop_floor_unless_recorded(request: &mut Request, output: &Output, saves_reference: bool) {
    if !output.writes_record() && !saves_reference && request.reference_file.is_none() {
        request.settings.floor = false;
    }
}
