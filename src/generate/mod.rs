//! Text generation, shared by chat, the server and restored KV states.

pub mod profile;
mod sampling;
mod text_stream;
pub mod topics;

pub use sampling::Sampling;

use crate::llama::pager::Counts;
use crate::llama::{Context, Model, Shape, Vocab};
use crate::model::ModelFile;
use crate::spec::Variant;
use crate::stats::{arg_max, likeliest, log_sum_exp};
use anyhow::{Result, ensure};
use serde::Serialize;
use std::rc::Rc;
use std::time::Instant;
use text_stream::TextStream;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `None` goes on until the context is full.
    pub max_tokens: Option<usize>,
    pub sampling: Sampling,
    pub stop_strings: Vec<String>,
    pub stop_tokens: Vec<u32>,
    pub ignore_end: bool,
    /// How many likeliest alternatives to report with each token's log-probability.
    pub log_probs: Option<usize>,
    /// Whether the prompt's own tokens are reported too.
    pub score_prompt: bool,
}

#[derive(Clone, Debug)]
pub struct ScoredToken {
    pub bytes: Vec<u8>,
    /// `None` for a prompt's first token.
    pub log_prob: Option<f64>,
    pub likeliest: Vec<(Vec<u8>, f64)>,
}

pub enum Event<'a> {
    /// Whole characters that are no part of a stop string. Empty when there is nothing new, so that the receiver can cancel.
    Text(&'a str),
    Token(ScoredToken),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Stop,
    Length,
    Cancelled,
}

#[derive(Clone, Debug, Serialize)]
pub struct Generated {
    pub text: String,
    pub tokens: Vec<u32>,
    pub finish_reason: Finish,
    pub prompt_tokens: usize,
    pub reused_tokens: usize,
    pub prefill_tokens_per_s: Option<f64>,
    pub decode_tokens_per_s: Option<f64>,
    /// The pager's, while decoding.
    pub hit_rate: Option<f64>,
    pub read_bytes_per_token: Option<f64>,
    /// Prefill included.
    pub pager: Option<Counts>,
}

pub struct Engine {
    pub context: Context,
    /// The tokens in the cache, and the logits after the last.
    held: Vec<u32>,
    logits: Vec<f32>,
}

impl Engine {
    /// `outputs` is how many rows of logits one batch may ask for.
    pub fn open(
        file: &ModelFile,
        variant: &Variant,
        tokens: usize,
        outputs: usize,
        threads: usize,
    ) -> Result<Self> {
        Self::on(
            &Model::open(file, variant)?,
            variant,
            Shape::single(tokens, outputs, threads),
        )
    }

    pub fn on(model: &Rc<Model>, variant: &Variant, shape: Shape) -> Result<Self> {
        Ok(Self {
            context: Context::new(model, variant, shape)?,
            held: Vec::new(),
            logits: Vec::new(),
        })
    }

    pub fn vocab(&self) -> Vocab<'_> {
        self.context.model().vocab()
    }

    /// Takes over a cache that was filled elsewhere.
    pub fn assume(&mut self, tokens: Vec<u32>, logits: Vec<f32>) {
        (self.held, self.logits) = (tokens, logits);
    }

    pub fn logits(&self) -> &[f32] {
        &self.logits
    }

    pub fn check_prompt(&self, prompt: &[u32]) -> Result<()> {
        let room = self.context.shape.tokens;
        ensure!(!prompt.is_empty(), "the prompt is empty; give it some text");
        ensure!(
            prompt.len() <= room,
            "the prompt has {} tokens, but the context holds {room}; shorten it, or raise --ctx",
            prompt.len()
        );
        ensure!(
            prompt.iter().all(|&token| self.vocab().holds(token)),
            "the prompt holds a token id outside the vocabulary of {}",
            self.vocab().size()
        );
        Ok(())
    }

    fn take_counts(&self) -> Option<Counts> {
        self.context
            .model()
            .pager()
            .map(|pager| pager.borrow_mut().take_counts())
    }

    /// Brings the cache to `prompt`, reusing the start that it already holds. Returns the tokens reused, or `None` if cancelled.
    pub fn prefill(
        &mut self,
        prompt: &[u32],
        scored: Option<usize>,
        emit: &mut dyn FnMut(Event) -> bool,
    ) -> Result<Option<usize>> {
        self.check_prompt(prompt)?;
        if scored.is_none() && self.held == prompt && !self.logits.is_empty() {
            return Ok(Some(prompt.len()));
        }
        let shared = if scored.is_some() {
            0
        } else {
            self.held
                .iter()
                .zip(&prompt[..prompt.len() - 1])
                .take_while(|(a, b)| a == b)
                .count()
        };
        // Until a batch has succeeded, nothing is known to be held.
        self.assume(Vec::new(), Vec::new());
        let (reused, model) = (self.context.rewind(shared), self.context.model().clone());
        let step = if scored.is_some() {
            self.context.shape.outputs.min(self.context.micro_batch)
        } else {
            self.context.micro_batch
        };
        if scored.is_some() {
            emit(Event::Token(ScoredToken {
                bytes: model.vocab().piece(prompt[0]),
                log_prob: None,
                likeliest: Vec::new(),
            }));
        }
        for start in (reused..prompt.len()).step_by(step) {
            if !emit(Event::Text("")) {
                self.held = prompt[..start].to_vec();
                return Ok(None);
            }
            let end = prompt.len().min(start + step);
            let wanted = Vec::from_iter(if scored.is_some() {
                start..end
            } else {
                (prompt.len() - 1).min(end)..end
            });
            self.context
                .feed(0, &prompt[..end], start, &wanted, |positions, rows| {
                    for (position, row) in positions.iter().zip(rows) {
                        match prompt.get(position + 1) {
                            Some(&next) => {
                                emit(Event::Token(score(
                                    model.vocab(),
                                    row,
                                    next,
                                    scored.unwrap_or(0),
                                )?));
                            }
                            None => self.logits = row.to_vec(),
                        }
                    }
                    Ok(())
                })?;
        }
        self.held = prompt.to_vec();
        Ok(Some(reused))
    }

    /// `emit` returns false to cancel.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        options: &Options,
        emit: &mut dyn FnMut(Event) -> bool,
    ) -> Result<Generated> {
        let started = Instant::now();
        let reused = self.prefill(
            prompt,
            options.log_probs.filter(|_| options.score_prompt),
            emit,
        )?;
        let (prefill_time, prefill_counts, model) = (
            started.elapsed(),
            self.take_counts(),
            self.context.model().clone(),
        );
        let most = options
            .max_tokens
            .unwrap_or(usize::MAX)
            .min(self.context.shape.tokens + 1 - prompt.len());
        let mut sampler = options.sampling.start(model.vocab().size(), prompt, most);
        let mut stream = TextStream::new(&options.stop_strings);
        let (mut tokens, mut text, started) = (Vec::new(), String::new(), Instant::now());
        let mut finish = if reused.is_some() {
            Finish::Length
        } else {
            Finish::Cancelled
        };
        while finish == Finish::Length && tokens.len() < most {
            if let Some(&last) = tokens.last() {
                let mut held = std::mem::take(&mut self.held);
                held.push(last);
                self.logits = self.context.prefill(0, &held, held.len() - 1)?;
                self.held = held;
            }
            let token = sampler.next(&self.logits)?;
            tokens.push(token);
            if let Some(count) = options.log_probs {
                emit(Event::Token(score(
                    model.vocab(),
                    &self.logits,
                    token,
                    count,
                )?));
            }
            let ends = (model.vocab().ends_generation(token) && !options.ignore_end)
                || options.stop_tokens.contains(&token);
            let piece = stream.push(
                &if ends {
                    Vec::new()
                } else {
                    model.vocab().piece(token)
                },
                ends || tokens.len() == most,
            );
            text += &piece;
            let goes_on = emit(Event::Text(&piece));
            finish = if ends || stream.stopped {
                Finish::Stop
            } else if goes_on {
                Finish::Length
            } else {
                Finish::Cancelled
            };
        }
        let (decoded, counts, reused_tokens) = (
            tokens.len().saturating_sub(1),
            self.take_counts(),
            reused.unwrap_or(0),
        );
        let per = |amount: f64, tokens: usize| (tokens > 0).then(|| amount / tokens as f64);
        Ok(Generated {
            text,
            tokens,
            finish_reason: finish,
            prompt_tokens: prompt.len(),
            reused_tokens,
            prefill_tokens_per_s: reused
                .and(per(
                    prefill_time.as_secs_f64(),
                    prompt.len() - reused_tokens,
                ))
                .map(f64::recip),
            decode_tokens_per_s: per(started.elapsed().as_secs_f64(), decoded).map(f64::recip),
            hit_rate: counts.and_then(|counts| counts.hit_rate()),
            read_bytes_per_token: counts.and_then(|counts| per(counts.bytes_read as f64, decoded)),
            pager: counts.zip(prefill_counts).map(|(a, b)| a.plus(b)),
        })
    }
}

/// By the model's own distribution, before temperature and penalties.
fn score(vocab: Vocab, logits: &[f32], token: u32, alternatives: usize) -> Result<ScoredToken> {
    arg_max(logits)?;
    let total = log_sum_exp(logits);
    let log_prob = |token: u32| (f64::from(logits[token as usize]) - total).min(0.0);
    let likeliest = likeliest(logits, alternatives.max(1))
        .into_iter()
        .take(alternatives)
        .map(|other| (vocab.piece(other), log_prob(other)))
        .collect();
    Ok(ScoredToken {
        bytes: vocab.piece(token),
        log_prob: Some(log_prob(token)),
        likeliest,
    })
}
