//! Reverse KLD, KL(candidate, reference), from a token that the candidate drew and a few that it
//! listed; and tests of whether it drew as its figures say.
//!
//! With q the candidate's probability and p the reference's, the divergence is the sum over all
//! tokens of q ln(q/p) - q + p. No term is negative, so the listed tokens alone give a lower bound.
//! A draw outside the list estimates the rest without bias, by its own term over q.

/// Further than this many standard errors is chance once in 16,000 runs.
const MOST_STANDARD_ERRORS: f64 = 4.0;
/// A count with less variance than this is far from normal, and shows nothing.
const LEAST_VARIANCE: f64 = 2.0;
/// The usual min-p keeps what has this share of the likeliest token's probability.
const LIKELY_SHARE: f64 = 0.05;
/// A temperature counts if its logarithm is further than this from 0.
const LEAST_LOG_TEMPERATURE: f64 = 0.1;
/// An explanation counts if it leaves no more than this share of the difference.
const MOST_UNEXPLAINED: f64 = 0.2;
/// A mean divergence below this needs no explanation.
const NOISE_KLD: f64 = 1e-4;

/// Both sides' log-probabilities of one token.
#[derive(Clone, Copy, Debug)]
pub struct LogProbs {
    pub candidate: f64,
    pub reference: f64,
}

impl LogProbs {
    /// Its term in the divergence, over q.
    fn relative_term(self) -> f64 {
        let log_ratio = self.reference - self.candidate;
        log_ratio.exp_m1() - log_ratio
    }

    fn term(self) -> f64 {
        let q = self.candidate.exp();
        (q * (self.candidate - self.reference - 1.0) + self.reference.exp()).max(0.0)
    }
}

/// Where a step's token lies.
#[derive(Clone, Copy, Debug)]
pub enum Draw {
    /// At this place in the list.
    Listed(usize),
    /// `None` if the candidate gave no figure for it.
    Unlisted(Option<LogProbs>),
}

/// One step of an answer.
#[derive(Clone, Debug)]
pub struct Step {
    /// The candidate's likeliest first.
    pub listed: Vec<LogProbs>,
    pub draw: Draw,
}

impl Step {
    /// It holds however the token was drawn.
    pub fn lower_bound(&self) -> f64 {
        self.listed.iter().map(|token| token.term()).sum()
    }

    /// `None` if the drawn token has no figure.
    pub fn estimate(&self) -> Option<f64> {
        match self.draw {
            Draw::Listed(_) => Some(self.lower_bound()),
            Draw::Unlisted(drawn) => {
                Some(self.lower_bound() + drawn?.relative_term().min(MOST_STEP_KLD))
            }
        }
    }

    fn listed_probabilities(&self) -> impl Iterator<Item = f64> {
        self.listed.iter().map(|token| token.candidate.exp())
    }
}

/// A server can claim any figure for its draw, and sums of squares must stay finite.
const MOST_STEP_KLD: f64 = 1e9;

/// How often something happened, beside what the candidate's own figures promise.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frequency {
    pub seen: usize,
    pub expected: f64,
    variance: f64,
}

impl Frequency {
    fn add(&mut self, probability: f64, has_happened: bool) {
        let probability = probability.clamp(0.0, 1.0);
        self.seen += usize::from(has_happened);
        self.expected += probability;
        self.variance += probability * (1.0 - probability);
    }

    pub fn is_beyond_chance(&self) -> bool {
        let excess = (self.seen as f64 - self.expected).abs();
        self.variance >= LEAST_VARIANCE && excess > MOST_STANDARD_ERRORS * self.variance.sqrt()
    }
}

/// Of drawing the likeliest token, which another temperature changes.
pub fn top_draws(steps: &[&Step]) -> Frequency {
    let mut frequency = Frequency::default();
    for step in steps {
        if let Some(top) = step.listed_probabilities().next() {
            frequency.add(top, matches!(step.draw, Draw::Listed(0)));
        }
    }
    frequency
}

/// Of drawing an unlikely token, which top-k, top-p and min-p all make rarer.
pub fn unlikely_draws(steps: &[&Step]) -> Frequency {
    let mut frequency = Frequency::default();
    for step in steps {
        let Some(top) = step.listed_probabilities().next() else {
            continue;
        };
        let likely = Vec::from_iter(
            step.listed_probabilities()
                .take_while(|&q| q >= LIKELY_SHARE * top),
        );
        let is_likely = matches!(step.draw, Draw::Listed(place) if place < likely.len());
        frequency.add(1.0 - likely.iter().sum::<f64>(), !is_likely);
    }
    frequency
}

/// The temperature that turns the reference's figures into the candidate's, if one other than 1
/// explains nearly all that they differ by.
pub fn temperature_of_figures(steps: &[&Step]) -> Option<f64> {
    // Sums of products of each step's centred figures, weighted by probability.
    let mut of_reference = 0.0;
    let mut of_candidate = 0.0;
    let mut of_both = 0.0;
    for step in steps.iter().filter(|step| step.listed.len() > 1) {
        let total: f64 = step.listed_probabilities().sum();
        let weighted = || step.listed.iter().zip(step.listed_probabilities());
        let mean = |side: fn(&LogProbs) -> f64| {
            weighted().map(|(token, q)| q * side(token)).sum::<f64>() / total
        };
        let mean_reference = mean(|token| token.reference);
        let mean_candidate = mean(|token| token.candidate);
        for (token, weight) in weighted() {
            let reference = token.reference - mean_reference;
            let candidate = token.candidate - mean_candidate;
            of_reference += weight * reference * reference;
            of_candidate += weight * candidate * candidate;
            of_both += weight * reference * candidate;
        }
    }
    let slope = of_both / of_reference;
    let difference = of_candidate - 2.0 * of_both + of_reference;
    let unexplained = of_candidate - slope * of_both;
    let explains = unexplained < MOST_UNEXPLAINED * f64::min(difference, of_candidate);
    (explains && slope.ln().abs() > LEAST_LOG_TEMPERATURE).then(|| slope.recip())
}

/// Whether the candidate's listed figures are the reference's scaled up, as they are once the
/// unlikely tokens have been cut off.
pub fn are_figures_renormalised(steps: &[&Step]) -> bool {
    let mut as_given = 0.0;
    let mut scaled_down = 0.0;
    for step in steps.iter().filter(|step| !step.listed.is_empty()) {
        let ours: f64 = step.listed_probabilities().sum();
        let theirs: f64 = step.listed.iter().map(|token| token.reference.exp()).sum();
        let log_scale = (theirs / ours).ln().min(0.0);
        let scaled = |token: &LogProbs| {
            LogProbs {
                candidate: token.candidate + log_scale,
                ..*token
            }
            .term()
        };
        as_given += step.lower_bound();
        scaled_down += step.listed.iter().map(scaled).sum::<f64>();
    }
    as_given > NOISE_KLD * steps.len() as f64 && scaled_down < MOST_UNEXPLAINED * as_given
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use crate::stats::interval::Mean;
    use rand::Rng;

    const VOCABULARY: usize = 300;

    /// A server that departs from the reference in these ways.
    #[derive(Clone, Copy)]
    struct Simulated {
        noise: f64,
        listed: usize,
        drawing_temperature: f64,
        figures_temperature: f64,
        /// It draws among so many of the likeliest tokens.
        top_k: usize,
        is_renormalised: bool,
    }

    const HONEST: Simulated = Simulated {
        noise: 0.3,
        listed: 19,
        drawing_temperature: 1.0,
        figures_temperature: 1.0,
        top_k: VOCABULARY,
        is_renormalised: false,
    };

    fn log_softmax(logits: &[f64], temperature: f64) -> Vec<f64> {
        let total: f64 = logits.iter().map(|logit| (logit / temperature).exp()).sum();
        logits
            .iter()
            .map(|logit| logit / temperature - total.ln())
            .collect()
    }

    impl Simulated {
        /// One step after a Zipf-like prediction, and its exact reverse KLD.
        fn step(self, rng: &mut impl Rng) -> (Step, f64) {
            let steepness = rng.random_range(1.0..3.0);
            let mut tokens = Vec::new();
            for rank in 1..=VOCABULARY {
                let logit = -steepness * (rank as f64).ln();
                tokens.push((logit + self.noise * rng.random_range(-1.7..1.7), logit));
            }
            tokens.sort_by(|(a, _), (b, _)| b.total_cmp(a));
            let (ours, theirs): (Vec<f64>, Vec<f64>) = tokens.into_iter().unzip();
            let told = if self.is_renormalised {
                &ours[..self.top_k]
            } else {
                &ours
            };
            let pairs = log_softmax(told, self.figures_temperature)
                .into_iter()
                .zip(log_softmax(&theirs, 1.0));
            let pairs = Vec::from_iter(pairs.map(|(candidate, reference)| LogProbs {
                candidate,
                reference,
            }));
            let exact = pairs
                .iter()
                .map(|pair| pair.candidate.exp() * (pair.candidate - pair.reference));

            let mut left: f64 = rng.random();
            let drawing = log_softmax(&ours[..self.top_k], self.drawing_temperature);
            let drawn = drawing.iter().position(|log_prob| {
                left -= log_prob.exp();
                left < 0.0
            });
            let draw = match drawn.unwrap_or(0) {
                place if place < self.listed => Draw::Listed(place),
                place => Draw::Unlisted(Some(pairs[place])),
            };
            let listed = pairs[..self.listed.min(pairs.len())].to_vec();
            (Step { listed, draw }, exact.sum())
        }

        fn check<T>(self, seed: u64, test: fn(&[&Step]) -> T) -> T {
            let mut rng = seeded::stream(seed, "steps");
            let steps = Vec::from_iter((0..400).map(|_| self.step(&mut rng).0));
            test(&Vec::from_iter(&steps))
        }
    }

    /// The manual's table is this simulation's, line for line.
    #[test]
    fn the_interval_covers_the_exact_divergence_as_the_manual_says() {
        const RUNS: usize = 300;
        let manual = include_str!("../../docs/servers.md");
        let mut rng = seeded::stream(42, "coverage");
        let mut missing = Vec::new();
        for listed in [0, 4, 19] {
            let covered = [0.02, 0.2, 0.7].map(|noise| {
                let server = Simulated {
                    noise,
                    listed,
                    ..HONEST
                };
                (0..RUNS).filter(|_| covers(server, &mut rng)).count() as f64 / RUNS as f64
            });
            assert!(
                covered.iter().all(|&share| share >= 0.9),
                "{listed}: {covered:?}"
            );
            let cells = covered.map(|share| format!("{:.0}%", 100.0 * share));
            let row = format!("| {listed} | {} |", cells.join(" | "));
            if !manual.contains(&row) {
                missing.push(row);
            }
        }
        assert!(missing.is_empty(), "docs/servers.md lacks {missing:?}");
    }

    /// On 8 prompts of 48 steps.
    fn covers(server: Simulated, rng: &mut impl Rng) -> bool {
        let mut prompts = Vec::new();
        let mut exact = Vec::new();
        for _ in 0..8 {
            let mut total = 0.0;
            for _ in 0..48 {
                let (step, kld) = server.step(rng);
                assert!(step.lower_bound() <= kld + 1e-12);
                total += step.estimate().unwrap();
                exact.push(kld);
            }
            prompts.push((total, 48.0));
        }
        let found = Mean::ratio(prompts).multiplicative();
        (found.low()..=found.high()).contains(&Mean::of(exact).value)
    }

    #[test]
    fn an_honest_server_is_accused_of_nothing_however_damaged() {
        for (seed, noise) in (0..).zip([0.0, 0.01, 0.1, 0.5, 1.0, 3.0].repeat(10)) {
            let is_accused = Simulated { noise, ..HONEST }.check(seed, |steps| {
                top_draws(steps).is_beyond_chance()
                    || unlikely_draws(steps).is_beyond_chance()
                    || temperature_of_figures(steps).is_some()
                    || are_figures_renormalised(steps)
            });
            assert!(!is_accused, "seed {seed}, noise {noise}");
        }
    }

    #[test]
    fn each_way_of_bending_the_draws_or_the_figures_is_found() {
        let close = Simulated {
            noise: 0.02,
            ..HONEST
        };
        let truncated = Simulated { top_k: 5, ..close };
        assert!(truncated.check(1, unlikely_draws).is_beyond_chance());
        let cold = Simulated {
            drawing_temperature: 0.6,
            ..close
        };
        assert!(cold.check(1, top_draws).is_beyond_chance());
        let tempered = Simulated {
            figures_temperature: 0.6,
            ..cold
        };
        let found = tempered.check(1, temperature_of_figures).unwrap();
        assert!((found - 0.6).abs() < 0.01, "{found}");
        assert!(
            Simulated {
                is_renormalised: true,
                ..truncated
            }
            .check(1, are_figures_renormalised)
        );
    }
}
