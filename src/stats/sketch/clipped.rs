//! Rows of which only the likelier tokens are known, as llama-perplexity's base file holds them.

use super::comparison::Comparison;
use super::tail::Tail;
use super::{Entry, HEAD_TOKENS, Sketch};
use crate::stats::kernels::{NonFiniteLogit, arg_max, likeliest};

/// Log-probabilities, of which those at or below `clip` are only known to be that small.
pub struct ClippedRow {
    pub log_probs: Vec<f32>,
    pub clip: f32,
}

impl ClippedRow {
    pub fn is_clipped(&self, token: u32) -> bool {
        self.log_probs[token as usize] <= self.clip
    }

    /// The tokens outside `head` that are not clipped.
    fn known_tail(&self, head: &[Entry]) -> Tail {
        let if_known = |&value: &f32| {
            if value > self.clip {
                value
            } else {
                f32::NEG_INFINITY
            }
        };
        Tail::outside(head, &Vec::from_iter(self.log_probs.iter().map(if_known)))
    }
}

/// All tokens outside `head`, which has log-probabilities, get the probability that it leaves over.
fn log_tail(head: &[Entry], known: &Tail, vocabulary: usize) -> f64 {
    if head.len() == vocabulary {
        return f64::NEG_INFINITY;
    }
    let in_head: f64 = head.iter().map(|entry| f64::from(entry.logit).exp()).sum();
    let left_over = (1.0 - in_head).max(0.0);
    known.log_sum().max(left_over.ln())
}

impl Sketch {
    /// As [`Self::new`], for the reference's clipped row.
    pub fn of_clipped(row: &ClippedRow, next: u32, offset: f64) -> Result<Self, NonFiniteLogit> {
        let log_probs = &row.log_probs;
        let top = arg_max(log_probs)?;
        let mut head = Entry::all(likeliest(log_probs, HEAD_TOKENS), log_probs);
        head.retain(|entry| !row.is_clipped(entry.token) || entry.token == top);

        let known_tail = row.known_tail(&head);
        Ok(Self {
            next: Entry::of(next, log_probs),
            log_tail: log_tail(&head, &known_tail, log_probs.len()),
            head,
            draws: Entry::all(known_tail.draw(offset), log_probs),
            whole: Vec::new(),
        })
    }

    /// As [`Self::compare`], for a candidate's clipped row. A clipped token is taken to be as close
    /// to the reference's as it can be, so clipping hides a little damage, and never adds any.
    pub fn compare_clipped(&self, row: &ClippedRow) -> Result<Comparison, NonFiniteLogit> {
        let log_total = self.log_total() as f32;
        let mut filled = row.log_probs.clone();
        for entry in self.head.iter().chain(&self.draws) {
            if row.is_clipped(entry.token) && entry.token != self.next.token {
                filled[entry.token as usize] = (entry.logit - log_total).min(row.clip);
            }
        }

        let head = Entry::all(self.head.iter().map(|entry| entry.token).collect(), &filled);
        let log_tail = log_tail(&head, &row.known_tail(&head), filled.len());
        self.compare_with_tail(&filled, log_tail)
    }
}

#[cfg(test)]
mod tests {
    use super::super::comparison::tests::{log_softmax, oracle, rows};
    use super::*;
    use proptest::prelude::*;

    /// As llama-perplexity writes it: 16 bits over the 16 below the likeliest token.
    fn clipped(logits: &[f32]) -> ClippedRow {
        let exact = log_softmax(logits);
        let top = exact.iter().copied().fold(f64::MIN, f64::max);
        let clip = exact
            .iter()
            .copied()
            .fold(f64::MAX, f64::min)
            .max(top - 16.0);
        let scale = (top - clip) / 65535.0;
        let level = |value: &f64| ((value - clip) / scale).round().max(0.0) as f32;
        ClippedRow {
            log_probs: exact
                .iter()
                .map(|value| level(value) * scale as f32 + clip as f32)
                .collect(),
            clip: clip as f32,
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(64))]

        #[test]
        fn equal_rows_give_exactly_zero(seed: u64, length in 2usize..3000, spread in 0.1f32..40.0) {
            let row = clipped(&rows(seed, length, spread, 0.0).0);
            let compared = Sketch::of_clipped(&row, 1, 0.3).unwrap().compare_clipped(&row).unwrap();
            prop_assert_eq!(compared.kld, 0.0);
            prop_assert_eq!(compared.reference_log_prob, compared.candidate_log_prob);
        }
    }

    #[test]
    fn clipping_costs_little_on_either_side() {
        for noise in [0.0, 0.02, 0.3] {
            let mut exact = 0.0;
            let mut of_candidate = 0.0;
            let mut of_both = 0.0;
            for seed in 0..200 {
                let (reference, candidate) = rows(seed, 6000, 4.0, noise);
                let offset = seed as f64 / 200.0;
                let whole = Sketch::new(&reference, None, offset, false).unwrap();
                let cut = Sketch::of_clipped(&clipped(&reference), whole.top(), offset).unwrap();
                exact += oracle(&reference, &candidate) / 200.0;
                of_candidate += whole.compare_clipped(&clipped(&candidate)).unwrap().kld / 200.0;
                of_both += cut.compare_clipped(&clipped(&candidate)).unwrap().kld / 200.0;
            }
            for found in [of_candidate, of_both] {
                assert!(
                    (found - exact).abs() < 0.01 * exact + 2e-6,
                    "{found} against {exact}"
                );
            }
        }
    }

    #[test]
    fn a_likely_token_that_the_candidate_rules_out_still_counts() {
        let reference = [0.0, 0.0, -30.0];
        let sketch = Sketch::new(&reference, None, 0.5, false).unwrap();
        let kld = sketch
            .compare_clipped(&clipped(&[0.0, -40.0, -30.0]))
            .unwrap()
            .kld;
        // Half of ln 0.5 over 1, and half of ln 0.5 over e^-16.
        assert!((kld - (8.0 - 2f64.ln())).abs() < 1e-4, "{kld}");
    }
}
