//! Choosing the next token, with llama.cpp's own samplers.

use crate::stats::arg_max;
use anyhow::{Context, Result, ensure};
use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token::data::LlamaTokenData;
use llama_cpp_2::token::data_array::LlamaTokenDataArray;

/// The default is greedy.
#[derive(Clone, Debug)]
pub struct Sampling {
    pub temperature: f32,
    /// 0 keeps all.
    pub top_k: u16,
    pub top_p: f32,
    pub repeat_penalty: f32,
    pub frequency_penalty: f32,
    pub presence_penalty: f32,
    /// How many of the latest tokens the repetition penalty sees. The other two see the whole answer.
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

/// `None` is plainly greedy.
pub struct Sampler(Option<LlamaSampler>);

impl Sampling {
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

    /// For an answer to `prompt` of at most `longest_answer` tokens.
    pub(super) fn start(
        &self,
        vocabulary: usize,
        prompt: &[u32],
        longest_answer: usize,
    ) -> Sampler {
        if (
            self.temperature,
            self.repeat_penalty,
            self.frequency_penalty,
            self.presence_penalty,
        ) == (0.0, 1.0, 0.0, 0.0)
        {
            return Sampler(None);
        }
        let vocabulary = vocabulary as i32;
        let mut repetition = LlamaSampler::penalties(
            vocabulary,
            self.penalty_window.into(),
            self.repeat_penalty,
            0.0,
            0.0,
        );
        repetition.accept_many(prompt.iter().map(|&token| LlamaToken(token as i32)));
        let chain = LlamaSampler::chain_simple([
            repetition,
            // As OpenAI has them: over all that was answered so far, and never over the prompt.
            LlamaSampler::penalties(
                vocabulary,
                longest_answer as i32,
                1.0,
                self.frequency_penalty,
                self.presence_penalty,
            ),
            LlamaSampler::top_k(self.top_k.into()),
            LlamaSampler::top_p(self.top_p, 1),
            // Dividing by less would overflow, and changes nothing from greedy.
            LlamaSampler::temp(if self.temperature < 1e-4 {
                0.0
            } else {
                self.temperature
            }),
            // llama.cpp takes the largest seed to mean a random one.
            LlamaSampler::dist((self.seed % u64::from(u32::MAX)) as u32),
        ]);
        Sampler(Some(chain))
    }
}

impl Sampler {
    pub fn next(&mut self, logits: &[f32]) -> Result<u32> {
        let likeliest = arg_max(logits)?;
        let Some(chain) = &mut self.0 else {
            return Ok(likeliest);
        };
        let mut candidates = LlamaTokenDataArray::from_iter(
            (0..)
                .zip(logits)
                .map(|(id, &logit)| LlamaTokenData::new(LlamaToken(id), logit, 0.0)),
            false,
        );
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

    fn draws(sampling: Sampling, count: usize) -> Vec<u32> {
        let mut sampler = sampling.start(4, &[], count);
        (0..count)
            .map(|_| {
                sampler
                    .next(&[0.5f32, 0.3, 0.15, 0.05].map(|p| p.ln() + 5.0))
                    .unwrap()
            })
            .collect()
    }

    #[test]
    fn presence_counts_the_whole_answer_and_not_the_prompt() {
        let logits: Vec<f32> = (0..200).map(|token| 1.0 - token as f32 / 200.0).collect();
        let mut sampler = Sampling {
            presence_penalty: 2.0,
            ..Sampling::default()
        }
        .start(200, &[0, 1], 150);
        let answer: Vec<u32> = (0..150).map(|_| sampler.next(&logits).unwrap()).collect();
        assert_eq!(answer, Vec::from_iter(0..150));
    }

    #[test]
    fn each_setting_shapes_the_draws() {
        let warm = Sampling {
            temperature: 1.0,
            ..Sampling::default()
        };
        let firsts = draws(warm.clone(), 4000)
            .iter()
            .filter(|&&token| token == 0)
            .count();
        assert!((1850..2150).contains(&firsts), "{firsts}");
        assert_eq!(
            draws(
                Sampling {
                    top_k: 2,
                    ..warm.clone()
                },
                500
            )
            .into_iter()
            .max(),
            Some(1)
        );
        assert_eq!(
            draws(
                Sampling {
                    top_p: 0.9,
                    ..warm.clone()
                },
                500
            )
            .into_iter()
            .max(),
            Some(2)
        );
        assert_eq!(
            draws(
                Sampling {
                    repeat_penalty: 5.0,
                    penalty_window: 2,
                    ..Sampling::default()
                },
                5
            ),
            [0, 1, 2, 0, 1]
        );
        assert_eq!(draws(warm.clone(), 50), draws(warm.clone(), 50));
        assert_ne!(
            draws(
                Sampling {
                    seed: 1,
                    ..warm.clone()
                },
                50
            ),
            draws(warm, 50)
        );
    }
}
