//! What the reference keeps of one position, and a candidate's divergence from it.
//!
//! With P and Q the two sides' probability outside the head, and r their ratio at the draws:
//! KLD = sum over the head of p ln(p/q) + P ln(P/Q) + P (ln mean(r) - mean(ln r)).

use super::kernels::{self, BLOCK, NonFiniteLogit, arg_max, vectorised};
use serde::{Deserialize, Serialize};

const HEAD: usize = 256;
const DRAWS: usize = 256;

/// Reference files store this through postcard: a change of fields is a new format version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sketch {
    /// The token that really came next, and its logit.
    next: Entry,
    /// The likeliest tokens, likeliest first.
    head: Vec<Entry>,
    /// Log of the summed exponentials of all other logits; minus infinity if there are none.
    log_tail: f64,
    /// Systematic draws from those others, in proportion to probability.
    draws: Vec<Entry>,
    /// Every logit, under `--exact`; otherwise empty.
    whole: Vec<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    token: u32,
    logit: f32,
}

/// Both sides at one position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub kld: f64,
    pub reference_log_prob: f64,
    pub candidate_log_prob: f64,
    /// The probability that the reference gave its likeliest token.
    pub confidence: f32,
    pub reference_top: u32,
    pub candidate_top: u32,
}

impl Sketch {
    /// `next` is `None` when generating: the likeliest token comes next. `offset` in [0, 1) places the draws.
    pub fn new(
        logits: &[f32],
        next: Option<u32>,
        offset: f64,
        exact: bool,
    ) -> Result<Self, NonFiniteLogit> {
        let top = arg_max(logits)?;
        let entry = |token: u32| Entry {
            token,
            logit: logits[token as usize],
        };
        let head: Vec<_> = kernels::likeliest(logits, HEAD)
            .into_iter()
            .map(entry)
            .collect();
        let tail = Tail::outside(&head, logits);
        Ok(Self {
            next: entry(next.unwrap_or(top)),
            log_tail: tail.log_sum(),
            draws: tail.draw(offset).into_iter().map(entry).collect(),
            head,
            whole: if exact { logits.to_vec() } else { Vec::new() },
        })
    }

    /// From log-probabilities of which those at or below `clip` are only known to be that small.
    /// Together they get the probability that the others leave over.
    pub fn of_clipped(
        log_probs: &[f32],
        clip: f32,
        next: u32,
        offset: f64,
    ) -> Result<Self, NonFiniteLogit> {
        let top = arg_max(log_probs)?;
        let entry = |token: u32| Entry {
            token,
            logit: log_probs[token as usize],
        };
        let mut head: Vec<_> = kernels::likeliest(log_probs, HEAD)
            .into_iter()
            .map(entry)
            .collect();
        head.retain(|entry| entry.logit > clip || entry.token == top);
        let known: Vec<f32> = log_probs
            .iter()
            .map(|&value| {
                if value > clip {
                    value
                } else {
                    f32::NEG_INFINITY
                }
            })
            .collect();
        let tail = Tail::outside(&head, &known);
        let left_over = 1.0
            - head
                .iter()
                .map(|entry| f64::from(entry.logit).exp())
                .sum::<f64>();
        let log_tail = if head.len() < log_probs.len() {
            tail.log_sum().max(left_over.max(0.0).ln())
        } else {
            f64::NEG_INFINITY
        };
        Ok(Self {
            next: entry(next),
            head,
            log_tail,
            draws: tail.draw(offset).into_iter().map(entry).collect(),
            whole: Vec::new(),
        })
    }

    pub fn top(&self) -> u32 {
        self.head[0].token
    }

    /// Whether a sketch read from a file can be compared with rows of this length.
    pub fn fits(&self, vocabulary: usize) -> bool {
        let sound = |entry: &Entry| (entry.token as usize) < vocabulary && entry.logit.is_finite();
        (1..=HEAD).contains(&self.head.len())
            && self
                .head
                .iter()
                .chain(&self.draws)
                .chain([&self.next])
                .all(sound)
            && self.log_tail < f64::INFINITY
            && (self.whole.is_empty() || self.whole.len() == vocabulary)
    }

    pub fn compare(&self, logits: &[f32]) -> Result<Comparison, NonFiniteLogit> {
        let candidate_top = arg_max(logits)?;
        let candidate = |entry: &Entry| f64::from(logits[entry.token as usize]);
        let reference = |entry: &Entry| f64::from(entry.logit);
        // Both totals are summed the same way, so equal logits give exactly 0.
        let candidate_tail = Tail::outside(&self.head, logits).log_sum();
        let reference_total = log_total(self.head.iter().map(reference).chain([self.log_tail]));
        let candidate_total = log_total(self.head.iter().map(candidate).chain([candidate_tail]));

        let kld = if self.whole.is_empty() {
            let head = self.head.iter().map(|entry| {
                term(
                    reference(entry) - reference_total,
                    candidate(entry) - candidate_total,
                )
            });
            let log_p = self.log_tail - reference_total;
            let log_ratios: Vec<_> = self
                .draws
                .iter()
                .map(|entry| candidate(entry) - reference(entry))
                .collect();
            head.sum::<f64>()
                + term(log_p, candidate_tail - candidate_total)
                + log_p.exp() * jensen_gap(&log_ratios)
        } else {
            let pairs = self.whole.iter().zip(logits);
            pairs
                .map(|(&p, &q)| {
                    term(
                        f64::from(p) - reference_total,
                        f64::from(q) - candidate_total,
                    )
                })
                .sum()
        };
        Ok(Comparison {
            kld,
            reference_log_prob: reference(&self.next) - reference_total,
            candidate_log_prob: candidate(&self.next) - candidate_total,
            confidence: (reference(&self.head[0]) - reference_total).exp() as f32,
            reference_top: self.top(),
            candidate_top,
        })
    }
}

/// p ln(p/q) - p + q. Over a whole distribution the extra terms cancel, and they make each term non-negative.
fn term(log_p: f64, log_q: f64) -> f64 {
    if log_p == f64::NEG_INFINITY {
        return log_q.exp();
    }
    let (p, gap) = (log_p.exp(), log_q - log_p);
    let value = if gap < 1.0 {
        p * (gap.exp_m1() - gap)
    } else {
        log_q.exp() - p * (1.0 + gap)
    };
    value.max(0.0)
}

/// ln mean(r) - mean(ln r).
fn jensen_gap(log_ratios: &[f64]) -> f64 {
    if log_ratios.is_empty() {
        return 0.0;
    }
    let count = log_ratios.len() as f64;
    let mean = log_ratios.iter().sum::<f64>() / count;
    let top = log_ratios.iter().copied().fold(f64::MIN, f64::max);
    let mean_excess = log_ratios
        .iter()
        .map(|ratio| (ratio - top).exp_m1())
        .sum::<f64>()
        / count;
    (top - mean + mean_excess.ln_1p()).max(0.0)
}

fn log_total(logits: impl Iterator<Item = f64> + Clone) -> f64 {
    let top = logits.clone().fold(f64::MIN, f64::max);
    top + logits.map(|logit| (logit - top).exp()).sum::<f64>().ln()
}

/// The tokens outside a head, weighted against the largest among them so that their sum cannot underflow.
struct Tail {
    shift: f32,
    weights: Vec<f32>,
    block_sums: Vec<f64>,
}

impl Tail {
    fn outside(head: &[Entry], logits: &[f32]) -> Self {
        let mut weights = logits.to_vec();
        for entry in head {
            weights[entry.token as usize] = f32::NEG_INFINITY;
        }
        let (shift, block_sums) = vectorised(
            #[inline(always)]
            || {
                let shift = kernels::maximum(&weights).max(f32::MIN);
                (shift, kernels::exponentiate(&mut weights, shift))
            },
        );
        Self {
            shift,
            weights,
            block_sums,
        }
    }

    fn log_sum(&self) -> f64 {
        f64::from(self.shift) + self.block_sums.iter().sum::<f64>().ln()
    }

    fn draw(&self, offset: f64) -> Vec<u32> {
        let stride = self.block_sums.iter().sum::<f64>() / DRAWS as f64;
        let (mut draws, mut passed) = (Vec::with_capacity(DRAWS), 0.0);
        for (index, (block, sum)) in self.weights.chunks(BLOCK).zip(&self.block_sums).enumerate() {
            // `chosen` is the last token of any weight, in case rounding carries a target past the block.
            let (mut reached, mut at, mut chosen) = (passed, 0, 0);
            while draws.len() < DRAWS && (draws.len() as f64 + offset) * stride < passed + sum {
                while reached <= (draws.len() as f64 + offset) * stride && at < block.len() {
                    if block[at] > 0.0 {
                        chosen = at;
                    }
                    reached += f64::from(block[at]);
                    at += 1;
                }
                draws.push((index * BLOCK + chosen) as u32);
            }
            passed += sum;
        }
        draws
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use rand::Rng;

    fn log_softmax(logits: &[f32]) -> Vec<f64> {
        let total = log_total(logits.iter().map(|&logit| f64::from(logit)));
        logits
            .iter()
            .map(|&logit| f64::from(logit) - total)
            .collect()
    }

    fn oracle(reference: &[f32], candidate: &[f32]) -> f64 {
        log_softmax(reference)
            .iter()
            .zip(log_softmax(candidate))
            .map(|(p, q)| p.exp() * (p - q))
            .sum()
    }

    fn rows(seed: u64, length: usize, spread: f32, noise: f32) -> (Vec<f32>, Vec<f32>) {
        let mut rng = crate::seeded::stream(seed, "rows");
        let mut bell = || (0..4).map(|_| rng.random::<f32>() - 0.5).sum::<f32>() * 1.73;
        let reference: Vec<f32> = (0..length).map(|_| bell() * spread).collect();
        let candidate = reference
            .iter()
            .map(|logit| logit + bell() * noise)
            .collect();
        (reference, candidate)
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(96))]
        #[test]
        fn identical_logits_give_exactly_zero(seed: u64, length in 1usize..3000, spread in 0f32..400.0, exact: bool) {
            let (logits, _) = rows(seed, length, spread, 0.0);
            let compared = Sketch::new(&logits, Some(0), 0.3, exact).unwrap().compare(&logits).unwrap();
            prop_assert_eq!(compared.kld, 0.0);
            prop_assert_eq!(compared.reference_log_prob, compared.candidate_log_prob);
            prop_assert!((compared.reference_log_prob - log_softmax(&logits)[0]).abs() < 1e-5);
        }

        #[test]
        fn divergence_is_finite_and_never_negative(seed: u64, length in 1usize..3000, spread in 0f32..400.0, decades in -7f32..3.0, offset in 0f64..1.0) {
            let (reference, candidate) = rows(seed, length, spread, 10f32.powf(decades));
            let sketch = Sketch::new(&reference, None, offset, false).unwrap();
            prop_assert!(sketch.fits(length));
            prop_assert!(sketch.draws.iter().all(|draw| !sketch.head.contains(draw)));
            let kld = sketch.compare(&candidate).unwrap().kld;
            prop_assert!(kld.is_finite() && kld >= 0.0);
        }

        #[test]
        fn exact_rows_match_the_oracle(seed: u64, length in 2usize..3000, spread in 0f32..20.0, decades in -3f32..1.0) {
            let (reference, candidate) = rows(seed, length, spread, 10f32.powf(decades));
            let kld = Sketch::new(&reference, None, 0.5, true).unwrap().compare(&candidate).unwrap().kld;
            let expected = oracle(&reference, &candidate);
            prop_assert!((kld - expected).abs() <= 1e-5 * expected + 1e-12, "{kld} against {expected}");
        }
    }

    #[test]
    fn the_sketch_tracks_the_oracle_on_average_with_a_heavy_tail() {
        for noise in [0.005, 0.1, 0.6] {
            let (mut sketched, mut exact) = (0.0, 0.0);
            for seed in 0..300 {
                let (reference, candidate) = rows(seed, 6000, 3.0, noise);
                let sketch = Sketch::new(&reference, None, seed as f64 / 300.0, false).unwrap();
                sketched += sketch.compare(&candidate).unwrap().kld;
                exact += oracle(&reference, &candidate);
            }
            assert!(
                (sketched / exact - 1.0).abs() < 0.005,
                "{sketched} against {exact}"
            );
        }
    }
}
