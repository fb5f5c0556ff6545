//! Summary figures from the record's own per-chunk and per-prompt values.
//! The axes use this to fill a record in, and loading uses it to audit one.

use super::{Candidate, ChunkValues, NeedleCell, PerturbedPair, PromptValues};
use crate::spec::settings::AxisName;
use crate::stats::Estimate;
use crate::stats::bootstrap::{Replicated, Resamples};
use crate::stats::interval::{Mean, wilson};

pub struct ChunkFigures {
    pub mean: Mean,
    pub ppl: Estimate,
    pub ppl_reference: Estimate,
    pub ppl_ratio: Estimate,
    pub same_top_pct: Estimate,
    pub rms_dp_pct: Estimate,
}

impl ChunkFigures {
    pub fn of(chunks: &[ChunkValues], resolution: Option<f64>, scores: Scores) -> Self {
        let mean = |value: fn(&ChunkValues) -> f64| {
            Mean::weighted(
                chunks
                    .iter()
                    .map(|chunk| (value(chunk), chunk.tokens as f64)),
            )
            .widened(resolution.unwrap_or(0.0))
        };
        let resamples = Resamples::new(chunks.len(), scores.seed, "chunks");
        let mut figures = Self {
            mean: mean(|chunk| chunk.kld),
            ppl: mean(|chunk| chunk.nll).symmetric().map(perplexity),
            ppl_reference: mean(|chunk| chunk.nll_reference)
                .symmetric()
                .map(perplexity),
            ppl_ratio: mean(|chunk| chunk.nll - chunk.nll_reference)
                .symmetric()
                .map(perplexity),
            same_top_pct: over_tokens(&resamples, chunks, |chunk| chunk.same_top_pct).out_of_100(),
            rms_dp_pct: over_tokens(&resamples, chunks, |chunk| chunk.mean_square_dp)
                .map(|square| 100.0 * square.max(0.0).sqrt())
                .out_of_100(),
        };
        if scores.protocol >= 2 {
            figures.ppl = figures.ppl.with_ends_within(1.0, f64::MAX);
            figures.ppl_reference = figures.ppl_reference.with_ends_within(1.0, f64::MAX);
            // Equal logits at every token are no luck of the draw.
            if !chunks.iter().all(|chunk| chunk.max_kld == Some(0.0)) {
                let tokens = chunks
                    .iter()
                    .map(|chunk| chunk.tokens)
                    .fold(0, usize::saturating_add);
                figures.same_top_pct = no_surer_than_its_tokens(figures.same_top_pct, tokens);
            }
        }
        figures
    }
}

/// A few chunks can agree by chance. Even independent tokens would leave Wilson's interval.
fn no_surer_than_its_tokens(rate_pct: Estimate, tokens: usize) -> Estimate {
    let least = wilson((rate_pct.value / 100.0).clamp(0.0, 1.0), tokens).map(|share| 100.0 * share);
    rate_pct.reaching(least.low(), least.high())
}

/// Stops at e^700, since JSON has no infinity.
fn perplexity(mean_loss: f64) -> f64 {
    mean_loss.min(700.0).exp()
}

fn over_tokens(
    resamples: &Resamples,
    chunks: &[ChunkValues],
    value: fn(&ChunkValues) -> f64,
) -> Replicated {
    resamples.ratio(
        &chunks
            .iter()
            .map(|chunk| (value(chunk) * chunk.tokens as f64, chunk.tokens as f64))
            .collect::<Vec<_>>(),
    )
}

pub fn kld_score(mean_kld: f64) -> f64 {
    100.0 * (-mean_kld.max(0.0)).exp()
}

/// The formulas of one protocol. The axes' scores run from 0 to 100.
#[derive(Clone, Copy)]
pub struct Scores {
    pub seed: u64,
    pub protocol: u32,
}

impl Scores {
    /// Under today's protocol.
    pub fn current(seed: u64) -> Self {
        Self {
            seed,
            protocol: super::PROTOCOL,
        }
    }

    /// A bootstrap knows only the prompts that it saw. Of all prompts, as large a share as Wilson's interval
    /// allows may score otherwise than any of them.
    fn never_certain(&self, score: Estimate, prompts: usize) -> Estimate {
        let has_no_width = score.ci95.is_some_and(|[low, high]| low == high);
        if has_no_width {
            return Estimate {
                value: score.value,
                ..wilson(score.value / 100.0, prompts).map(|share| 100.0 * share)
            };
        }
        if self.protocol < 2 {
            return score;
        }
        let unseen = wilson(0.0, prompts).high();
        score.reaching(
            score.value * (1.0 - unseen),
            score.value + (100.0 - score.value) * unseen,
        )
    }
    pub fn trajectory(&self, prompts: &[PromptValues]) -> Estimate {
        let score = self.trajectory_prompts(prompts).out_of_100();
        // Equal logits at every step are no luck of the draw.
        if prompts.iter().all(|prompt| prompt.mean_kld == Some(0.0)) {
            score
        } else {
            self.never_certain(score, prompts.len())
        }
    }

    fn trajectory_prompts(&self, prompts: &[PromptValues]) -> Replicated {
        let units: Vec<_> = prompts
            .iter()
            .map(|prompt| (prompt.agreeing_steps as f64, prompt.reference_steps as f64))
            .collect();
        Resamples::new(units.len(), self.seed, "prompts")
            .ratio(&units)
            .map(|share| 100.0 * share)
    }

    pub fn decode_kld(prompts: &[PromptValues]) -> Option<Estimate> {
        let units = prompts
            .iter()
            .map(|prompt| Some((prompt.mean_kld?, prompt.reference_steps as f64)))
            .collect::<Option<Vec<_>>>()?;
        Some(Mean::weighted(units).multiplicative())
    }

    fn needle_cells(&self, cells: &[NeedleCell]) -> Replicated {
        let tallies = cells
            .iter()
            .map(NeedleCell::tally)
            .filter(|tally| tally.2 > 0);
        let units: Vec<_> = tallies
            .map(|(hits, reference, trials)| {
                (reference.saturating_sub(hits) as f64 / trials as f64, 1.0)
            })
            .collect();
        Resamples::new(units.len(), self.seed, "needle cells")
            .ratio(&units)
            .map(|lost| 100.0 * (1.0 - lost))
    }

    /// With Wilson's interval: a bootstrap would call a few trials without a loss a certain 100.
    pub fn needle(&self, cells: &[NeedleCell]) -> Estimate {
        let trials = cells.iter().map(|cell| cell.tally().2).sum();
        wilson(
            (self.needle_cells(cells).estimate().value / 100.0).max(0.0),
            trials,
        )
        .map(|share| 100.0 * share)
    }

    pub fn perturbation(&self, pairs: &[PerturbedPair]) -> Estimate {
        self.never_certain(
            self.perturbed_prompts(pairs).out_of_100(),
            pairs.chunk_by(|a, b| a.prompt == b.prompt).count(),
        )
    }

    fn perturbed_prompts(&self, pairs: &[PerturbedPair]) -> Replicated {
        let by_prompt = pairs.chunk_by(|a, b| a.prompt == b.prompt);
        let units: Vec<_> = by_prompt
            .map(|pairs| {
                (
                    pairs.iter().map(PerturbedPair::score).sum(),
                    pairs.len() as f64,
                )
            })
            .collect();
        Resamples::new(units.len(), self.seed, "prompts").ratio(&units)
    }

    /// The harmonic mean of the axes that have a score.
    pub fn composite(&self, candidate: &Candidate) -> Option<Estimate> {
        let parts = [
            candidate.kld.ok().map(|kld| {
                over_tokens(
                    &Resamples::new(kld.per_chunk.len(), self.seed, "chunks"),
                    &kld.per_chunk,
                    |chunk| chunk.kld,
                )
                .map(kld_score)
            }),
            candidate
                .trajectory
                .ok()
                .map(|trajectory| self.trajectory_prompts(&trajectory.per_prompt)),
            candidate
                .needle
                .ok()
                .map(|needle| self.needle_cells(&needle.cells)),
            candidate
                .perturbation
                .ok()
                .map(|perturbation| self.perturbed_prompts(&perturbation.pairs)),
        ];
        let parts: Vec<_> = parts
            .into_iter()
            .flatten()
            .filter(|_| candidate.is_ok())
            .collect();
        let harmonic = |scores: &[f64]| {
            100.0 * scores.len() as f64 / scores.iter().map(|score| 100.0 / score).sum::<f64>()
        };
        let composite = Replicated::combine(&parts, harmonic)?.out_of_100();
        // The replicates know nothing of Wilson's intervals, so each axis in turn also takes its own low end.
        let with_low = |lowered: AxisName| {
            let score = |axis| {
                candidate.score(axis).map(|score| {
                    if axis == lowered {
                        score.low()
                    } else {
                        score.value
                    }
                })
            };
            harmonic(&Vec::from_iter(AxisName::ALL.into_iter().filter_map(score)))
        };
        let lowest = [
            AxisName::Trajectory,
            AxisName::Needle,
            AxisName::Perturbation,
        ]
        .map(with_low)
        .into_iter()
        .fold(composite.low(), f64::min);
        Some(Estimate {
            ci95: composite.ci95.map(|[_, high]| [lowest, high]),
            ..composite
        })
    }
}
