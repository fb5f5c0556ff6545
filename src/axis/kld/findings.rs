//! What can be asked of a candidate's KLD.

use super::summary::{self, ChunkFigures, score_of, with_value};
use super::{Kld, audit, pairing, sections};
use crate::axis::protocol::keep_firsts;
use crate::axis::{DetailTable, Findings, Likeness, Protocol, Results, floor};
use crate::disk::digest;
use crate::stats::Estimate;
use crate::stats::bootstrap::Replicated;
use anyhow::Result;

/// Above this coefficient of variation between chunks, an interval covers less than it claims.
const HIGHEST_TRUSTED_VARIATION: f64 = 0.75;
/// Below this many steps of a program's printing, chunks vary by rounding alone.
const LEAST_RESOLVED_STEPS: f64 = 100.0;

impl Findings for Kld {
    fn score(&self) -> Option<Estimate> {
        Some(self.score)
    }

    fn resampled_score(&self, protocol: Protocol) -> Option<Replicated> {
        let resamples = summary::chunk_resamples(self.per_chunk.len(), protocol);
        Some(summary::resampled_mean(&resamples, &self.per_chunk, |chunk| chunk.kld).map(score_of))
    }

    fn audit(&self, floor: Option<&Results>, protocol: Protocol) -> Result<()> {
        audit::audit(self, floor.and_then(|floor| floor.kld.ok()), protocol)
    }

    fn restate(&mut self, protocol: Protocol) {
        let stated = self.per_chunk.len();
        keep_firsts(&mut self.per_chunk, |chunk| &chunk.tokens_hash);
        let repeats = stated - self.per_chunk.len();
        let figures = ChunkFigures::of(&self.per_chunk, self.resolution, protocol);
        let summaries = [
            (&mut self.ppl, figures.ppl),
            (&mut self.ppl_reference, figures.ppl_reference),
            (&mut self.ppl_ratio, figures.ppl_ratio),
            (&mut self.same_top_pct, figures.same_top_pct),
            (&mut self.rms_dp_pct, figures.rms_dp_pct),
        ];
        for (stored, today) in summaries {
            // llama-perplexity's summary has more digits than its rows, so a value stays if it can.
            let value = if repeats == 0 {
                stored.value
            } else {
                today.value
            };
            *stored = with_value(today, value);
        }
        if repeats == 0 {
            return;
        }
        self.chunks -= repeats;
        self.chunks_planned -= repeats;
        self.tokens = summary::total_tokens(&self.per_chunk);
        self.mean = figures.mean.multiplicative();
        self.score = self.mean.map(score_of);
        // Percentiles cannot be taken again, and with so many repeats their intervals are too
        // narrow.
        if 2 * repeats >= stated {
            self.drop_percentile_intervals();
        }
    }

    fn counted_units(&self) -> usize {
        self.per_chunk.len()
    }

    fn relate_to_floor(&mut self, floor: &Results) {
        if let Some(floor) = floor.kld.ok() {
            self.floor_multiple = pairing::floor_multiple(self, floor);
        }
    }

    fn likeness(&self) -> Likeness {
        if self.max.value == 0.0 {
            Likeness::SameLogits
        } else {
            Likeness::Different
        }
    }

    fn fingerprint(&self) -> String {
        digest::of_value(&self.per_chunk)
    }

    fn doubts(&self, _: &Results) -> Vec<String> {
        let is_resolved = self.mean.value > LEAST_RESOLVED_STEPS * self.resolution.unwrap_or(0.0);
        let mean = summary::mean_over(&self.per_chunk, None, |chunk| chunk.kld);
        match mean.variation() {
            Some(variation) if is_resolved && variation > HIGHEST_TRUSTED_VARIATION => {
                vec![format!(
                    "KLD varies widely between chunks (coefficient of variation {variation:.2}), \
                     so its interval may be too narrow; raise --chunks"
                )]
            }
            _ => Vec::new(),
        }
    }

    fn doubt_as_floor(&self) -> Option<String> {
        floor::doubt("corpus KLD", self.mean.value)
    }

    fn detail_tables(&self) -> Vec<DetailTable> {
        self.breakdown
            .iter()
            .flat_map(sections::detail_tables)
            .collect()
    }
}

impl Kld {
    fn drop_percentile_intervals(&mut self) {
        let mut percentiles = vec![&mut self.median, &mut self.p99, &mut self.p999];
        percentiles.extend(&mut self.p90);
        percentiles.extend(
            self.percentiles
                .iter_mut()
                .map(|listed| &mut listed.estimate),
        );
        for percentile in percentiles {
            percentile.ci95 = None;
        }
    }
}
