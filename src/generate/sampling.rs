//! Choosing the next token, with llama.cpp's own samplers.

use crate::llama::likeliest_allowed;
use anyhow::{Context, Result, ensure};
use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token::data::LlamaTokenData;
use llama_cpp_2::token::data_array::LlamaTokenDataArray;

/// Dividing logits by a lower temperature would overflow, and changes nothing from greedy.
const LEAST_TEMPERATURE: f32 = 1e-4;

/// How the next token is chosen. The default is greedy.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// 0 always takes the likeliest token.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens; 0 keeps all.
    pub top_k: u16,
    /// Keeps the likeliest tokens that make up this probability.
    pub top_p: f32,
    pub repeat_penalty: f32,
    pub frequency_penalty: f32,
    pub presence_penalty: f32,
    /// How many of the latest tokens the repetition penalty sees. The other two penalties see the
    /// whole answer.
    pub penalty_window: u16,
    pub seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            repeat_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            penalty_window: 64,
            seed: 42,
        }
    }
}

impl Sampling {
    /// Refuses a setting that is out of its range.
    pub fn check(&self) -> Result<()> {
        let ranges = [
            ("the temperature", self.temperature, 0.0..=100.0),
            ("top-p", self.top_p, 0.0..=1.0),
            ("the repetition penalty", self.repeat_penalty, 0.01..=100.0),
            ("the frequency penalty", self.frequency_penalty, -2.0..=2.0),
            ("the presence penalty", self.presence_penalty, -2.0..=2.0),
        ];
        for (name, value, range) in ranges {
            ensure!(
                range.contains(&value),
                "{name} must be from {} to {}, not {value}",
                range.start(),
                range.end()
            );
        }
        Ok(())
    }

    /// A sampler for an answer to `prompt` of at most `longest_answer` tokens, none of which is
    /// among the `suppressed`.
    pub(super) fn start(
        &self,
        vocab_size: usize,
        suppressed: &[u32],
        prompt: &[u32],
        longest_answer: usize,
    ) -> Sampler {
        let needs_chain = !self.is_plainly_greedy();
        Sampler {
            suppressed: suppressed.into(),
            chain: needs_chain.then(|| self.chain(vocab_size, prompt, longest_answer)),
        }
    }

    fn chain(&self, vocab_size: usize, prompt: &[u32], longest_answer: usize) -> LlamaSampler {
        let temperature = if self.temperature < LEAST_TEMPERATURE {
            0.0
        } else {
            self.temperature
        };
        // llama.cpp takes the largest seed to mean a random one.
        let seed = (self.seed % u64::from(u32::MAX)) as u32;
        LlamaSampler::chain_simple([
            self.repetition_penalty(vocab_size, prompt),
            self.answer_penalties(vocab_size, longest_answer),
            LlamaSampler::top_k(self.top_k.into()),
            LlamaSampler::top_p(self.top_p, 1),
            LlamaSampler::temp(temperature),
            LlamaSampler::dist(seed),
        ])
    }

    fn is_plainly_greedy(&self) -> bool {
        self.temperature == 0.0
            && self.repeat_penalty == 1.0
            && self.frequency_penalty == 0.0
            && self.presence_penalty == 0.0
    }

    /// The penalty on the latest tokens, those of the prompt included.
    fn repetition_penalty(&self, vocab_size: usize, prompt: &[u32]) -> LlamaSampler {
        let window = self.penalty_window.into();
        let mut sampler =
            LlamaSampler::penalties(vocab_size as i32, window, self.repeat_penalty, 0.0, 0.0);
        sampler.accept_many(prompt.iter().map(|&token| LlamaToken(token as i32)));
        sampler
    }

    /// The frequency and presence penalties as OpenAI has them: over all that was answered so far,
    /// and never over the prompt.
    fn answer_penalties(&self, vocab_size: usize, longest_answer: usize) -> LlamaSampler {
        LlamaSampler::penalties(
            vocab_size as i32,
            longest_answer as i32,
            1.0,
            self.frequency_penalty,
            self.presence_penalty,
        )
    }
}

/// Chooses the tokens of one answer.
pub struct Sampler {
    suppressed: Vec<u32>,
    /// `None` always takes the likeliest token.
    chain: Option<LlamaSampler>,
}

impl Sampler {
    /// Chooses the token that follows `logits`.
    pub fn next(&mut self, logits: &[f32]) -> Result<u32> {
        // This refuses logits that are not finite, for the chain's sake too.
        let likeliest = likeliest_allowed(logits, &self.suppressed)?;
        let Some(chain) = &mut self.chain else {
            return Ok(likeliest);
        };
        let every_token = (0..)
            .zip(logits)
            .map(|(id, &logit)| LlamaTokenData::new(LlamaToken(id), logit, 0.0));
        let mut candidates = LlamaTokenDataArray::from_iter(every_token, false);
        for &token in &self.suppressed {
            candidates.data[token as usize].set_logit(f32::NEG_INFINITY);
        }
        chain.apply(&mut candidates);
        let token = candidates
            .selected_token()
            .context("the sampler chose no token")?;
        chain.accept(token);
        Ok(token.0 as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Draws from four tokens, whose probabilities are 0.5, 0.3, 0.15 and 0.05.
    fn draws(sampling: &Sampling, count: usize) -> Vec<u32> {
        draws_without(&[], sampling, count)
    }

    fn draws_without(suppressed: &[u32], sampling: &Sampling, count: usize) -> Vec<u32> {
        let logits = [0.5f32, 0.3, 0.15, 0.05].map(|probability| probability.ln() + 5.0);
        let mut sampler = sampling.start(logits.len(), suppressed, &[], count);
        (0..count).map(|_| sampler.next(&logits).unwrap()).collect()
    }

    fn warm() -> Sampling {
        Sampling {
            temperature: 1.0,
            ..Sampling::default()
        }
    }

    #[test]
    fn presence_counts_the_whole_answer_and_not_the_prompt() {
        let logits: Vec<f32> = (0..200).map(|token| 1.0 - token as f32 / 200.0).collect();
        let sampling = Sampling {
            presence_penalty: 2.0,
            ..Sampling::default()
        };
        let mut sampler = sampling.start(200, &[], &[0, 1], 150);
        let answer: Vec<u32> = (0..150).map(|_| sampler.next(&logits).unwrap()).collect();
        assert_eq!(answer, Vec::from_iter(0..150));
    }

    #[test]
    fn a_temperature_of_one_follows_the_probabilities() {
        let drawn = draws(&warm(), 4000);
        let likeliest = drawn.iter().filter(|&&token| token == 0).count();
        assert!((1850..2150).contains(&likeliest), "{likeliest}");
    }

    #[test]
    fn top_k_and_top_p_cut_off_the_tail() {
        let top_k = Sampling { top_k: 2, ..warm() };
        assert_eq!(draws(&top_k, 500).into_iter().max(), Some(1));
        let top_p = Sampling {
            top_p: 0.9,
            ..warm()
        };
        assert_eq!(draws(&top_p, 500).into_iter().max(), Some(2));
    }

    #[test]
    fn the_repetition_penalty_sees_only_its_window() {
        let sampling = Sampling {
            repeat_penalty: 5.0,
            penalty_window: 2,
            ..Sampling::default()
        };
        assert_eq!(draws(&sampling, 5), [0, 1, 2, 0, 1]);
    }

    #[test]
    fn suppressed_tokens_leave_their_probability_to_the_others() {
        assert_eq!(draws_without(&[0, 1], &Sampling::default(), 2), [2, 2]);
        // They take none of top-k's places, and tokens 1 and 3 remain at 6 to 1.
        let top_k = Sampling { top_k: 2, ..warm() };
        let drawn = draws_without(&[0, 2], &top_k, 3500);
        let times = |wanted| drawn.iter().filter(|&&token| token == wanted).count();
        assert_eq!(times(1) + times(3), 3500);
        assert!((420..580).contains(&times(3)), "{}", times(3));
    }

    #[test]
    fn suppressing_every_token_is_an_error() {
        let mut sampler = warm().start(2, &[0, 1], &[], 1);
        assert!(sampler.next(&[1.0, 2.0]).is_err());
    }

    #[test]
    fn the_seed_fixes_the_draws() {
        assert_eq!(draws(&warm(), 50), draws(&warm(), 50));
        let reseeded = Sampling { seed: 1, ..warm() };
        assert_ne!(draws(&reseeded, 50), draws(&warm(), 50));
    }
}
