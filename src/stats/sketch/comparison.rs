//! A candidate's logits against the reference's sketch.

use super::tail::Tail;
use super::{Entry, Sketch};
use crate::stats::kernels::{NonFiniteLogit, arg_max};
use serde::{Deserialize, Serialize};

/// How the reference and a candidate compare at one position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// The candidate's KL divergence from the reference, in nats.
    pub kld: f64,
    /// The log-probability that the reference gave the token that came next.
    pub reference_log_prob: f64,
    /// The log-probability that the candidate gave that token.
    pub candidate_log_prob: f64,
    /// The probability that the reference gave its likeliest token.
    pub confidence: f32,
    /// The probability that the candidate gave that same token. Older reference files lack it.
    #[serde(default)]
    pub candidate_confidence: Option<f32>,
    /// The reference's likeliest token.
    pub reference_top: u32,
    /// The candidate's likeliest token.
    pub candidate_top: u32,
}

impl Sketch {
    /// Compares a candidate's row of logits with this sketch, which must [fit](Self::fits) it.
    pub fn compare(&self, logits: &[f32]) -> Result<Comparison, NonFiniteLogit> {
        let candidate_top = arg_max(logits)?;
        let sides = Sides::new(self, logits, Tail::outside(&self.head, logits).log_sum());
        let kld = if self.whole.is_empty() {
            sides.sketched_kld()
        } else {
            sides.exact_kld()
        };
        Ok(self.comparison(&sides, kld, candidate_top))
    }

    /// For a candidate whose weight outside the head is not the sum of its logits there.
    pub(super) fn compare_with_tail(
        &self,
        logits: &[f32],
        log_tail: f64,
    ) -> Result<Comparison, NonFiniteLogit> {
        let candidate_top = arg_max(logits)?;
        let sides = Sides::new(self, logits, log_tail);
        Ok(self.comparison(&sides, sides.sketched_kld(), candidate_top))
    }

    /// What turns the reference's logits into log-probabilities.
    pub(super) fn log_total(&self) -> f64 {
        log_total(
            self.head
                .iter()
                .map(Entry::reference_logit)
                .chain([self.log_tail]),
        )
    }

    fn comparison(&self, sides: &Sides, kld: f64, candidate_top: u32) -> Comparison {
        Comparison {
            kld,
            reference_log_prob: sides.reference_log_prob(&self.next),
            candidate_log_prob: sides.candidate_log_prob(&self.next),
            confidence: sides.reference_log_prob(&self.head[0]).exp() as f32,
            candidate_confidence: Some(sides.candidate_log_prob(&self.head[0]).exp() as f32),
            reference_top: self.top(),
            candidate_top,
        }
    }
}

impl Entry {
    fn reference_logit(&self) -> f64 {
        f64::from(self.logit)
    }

    fn candidate_logit(&self, candidate: &[f32]) -> f64 {
        f64::from(candidate[self.token as usize])
    }
}

/// Both sides' logits at one position, with the totals that turn them into log-probabilities.
struct Sides<'a> {
    reference: &'a Sketch,
    candidate: &'a [f32],
    /// The candidate's counterpart of `log_tail`: its weight outside the reference's head.
    candidate_log_tail: f64,
    reference_log_total: f64,
    candidate_log_total: f64,
}

impl<'a> Sides<'a> {
    fn new(reference: &'a Sketch, candidate: &'a [f32], candidate_log_tail: f64) -> Self {
        // Both totals are summed the same way, so equal logits give exactly 0.
        let head = &reference.head;
        let candidate_head = head.iter().map(|entry| entry.candidate_logit(candidate));
        Self {
            reference,
            candidate,
            candidate_log_tail,
            reference_log_total: reference.log_total(),
            candidate_log_total: log_total(candidate_head.chain([candidate_log_tail])),
        }
    }

    fn reference_log_prob(&self, entry: &Entry) -> f64 {
        entry.reference_logit() - self.reference_log_total
    }

    fn candidate_log_prob(&self, entry: &Entry) -> f64 {
        entry.candidate_logit(self.candidate) - self.candidate_log_total
    }

    /// The KLD in three parts: each token of the head, the tail taken as one token, and what the
    /// draws show of differences within the tail.
    fn sketched_kld(&self) -> f64 {
        let Sketch { head, draws, .. } = self.reference;
        let in_head: f64 = head
            .iter()
            .map(|entry| {
                kld_term(
                    self.reference_log_prob(entry),
                    self.candidate_log_prob(entry),
                )
            })
            .sum();

        let tail_log_p = self.reference.log_tail - self.reference_log_total;
        let tail_log_q = self.candidate_log_tail - self.candidate_log_total;
        let of_tail = kld_term(tail_log_p, tail_log_q);

        let log_ratios: Vec<f64> = draws
            .iter()
            .map(|entry| entry.candidate_logit(self.candidate) - entry.reference_logit())
            .collect();
        let within_tail = tail_log_p.exp() * jensen_gap(&log_ratios);

        in_head + of_tail + within_tail
    }

    /// The KLD over every token, for a sketch that kept them all.
    fn exact_kld(&self) -> f64 {
        let pairs = self.reference.whole.iter().zip(self.candidate);
        let terms = pairs.map(|(&reference, &candidate)| {
            let log_p = f64::from(reference) - self.reference_log_total;
            let log_q = f64::from(candidate) - self.candidate_log_total;
            kld_term(log_p, log_q)
        });
        terms.sum()
    }
}

/// p ln(p/q) - p + q. Over a whole distribution the extra terms cancel, and they make each term
/// non-negative.
pub fn kld_term(log_p: f64, log_q: f64) -> f64 {
    if log_p == f64::NEG_INFINITY {
        return log_q.exp();
    }
    let p = log_p.exp();
    let gap = log_q - log_p;
    // The first form keeps its precision when p and q are close, and the second cannot overflow.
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
    let excesses = log_ratios.iter().map(|ratio| (ratio - top).exp_m1());
    let mean_excess = excesses.sum::<f64>() / count;
    (top - mean + mean_excess.ln_1p()).max(0.0)
}

/// The log of the summed exponentials, all in f64.
fn log_total(logits: impl Iterator<Item = f64> + Clone) -> f64 {
    let top = logits.clone().fold(f64::MIN, f64::max);
    let sum: f64 = logits.map(|logit| (logit - top).exp()).sum();
    top + sum.ln()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use proptest::prelude::*;
    use rand::Rng;

    pub fn log_softmax(logits: &[f32]) -> Vec<f64> {
        let widened = logits.iter().map(|&logit| f64::from(logit));
        let total = log_total(widened.clone());
        widened.map(|logit| logit - total).collect()
    }

    /// The KLD by its definition.
    pub fn oracle(reference: &[f32], candidate: &[f32]) -> f64 {
        log_softmax(reference)
            .iter()
            .zip(log_softmax(candidate))
            .map(|(p, q)| p.exp() * (p - q))
            .sum()
    }

    /// A reference's logits, and a candidate's that differ from them by `noise`.
    pub fn rows(seed: u64, length: usize, spread: f32, noise: f32) -> (Vec<f32>, Vec<f32>) {
        let mut rng = crate::seeded::stream(seed, "rows");
        // Nearly normal, with a deviation of 1.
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
        fn identical_logits_give_exactly_zero(
            seed: u64,
            length in 1usize..3000,
            spread in 0f32..400.0,
            exact: bool,
        ) {
            let (logits, _) = rows(seed, length, spread, 0.0);
            let sketch = Sketch::new(&logits, Some(0), 0.3, exact).unwrap();
            let compared = sketch.compare(&logits).unwrap();
            prop_assert_eq!(compared.kld, 0.0);
            prop_assert_eq!(compared.reference_log_prob, compared.candidate_log_prob);
            prop_assert!((compared.reference_log_prob - log_softmax(&logits)[0]).abs() < 1e-5);
        }

        #[test]
        fn divergence_is_finite_and_never_negative(
            seed: u64,
            length in 1usize..3000,
            spread in 0f32..400.0,
            decades in -7f32..3.0,
            offset in 0f64..1.0,
        ) {
            let (reference, candidate) = rows(seed, length, spread, 10f32.powf(decades));
            let sketch = Sketch::new(&reference, None, offset, false).unwrap();
            prop_assert!(sketch.fits(length));
            prop_assert!(sketch.draws.iter().all(|draw| !sketch.head.contains(draw)));
            let kld = sketch.compare(&candidate).unwrap().kld;
            prop_assert!(kld.is_finite() && kld >= 0.0);
        }

        #[test]
        fn exact_rows_match_the_oracle(
            seed: u64,
            length in 2usize..3000,
            spread in 0f32..20.0,
            decades in -3f32..1.0,
        ) {
            let (reference, candidate) = rows(seed, length, spread, 10f32.powf(decades));
            let sketch = Sketch::new(&reference, None, 0.5, true).unwrap();
            let kld = sketch.compare(&candidate).unwrap().kld;
            let expected = oracle(&reference, &candidate);
            let tolerance = 1e-5 * expected + 1e-12;
            prop_assert!((kld - expected).abs() <= tolerance, "{kld} against {expected}");
        }
    }

    #[test]
    fn the_sketch_tracks_the_oracle_on_average_with_a_heavy_tail() {
        for noise in [0.005, 0.1, 0.6] {
            let mut sketched = 0.0;
            let mut exact = 0.0;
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
