//! Running a model on one sequence: reading a prompt, then answering it token by token.

use super::outcome::{Answer, Prefill};
use super::text_stream::TextStream;
use super::{Finish, Generated, Options, ScoredToken};
use crate::input;
use crate::input::shared_start;
use crate::llama::pager::Counts;
use crate::llama::{Context, Model, Shape, Vocab};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Result, ensure};
use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;

/// What the engine reports while it works.
pub enum Event<'a> {
    /// Whole characters that are no part of a stop string. The text is empty when there is
    /// nothing new, so that the receiver still gets its chance to cancel.
    Text(&'a str),
    /// Sent only when log-probabilities were asked for.
    Token(ScoredToken),
}

/// A context that remembers what its cache holds, so that a later prompt can reuse the start.
pub struct Engine {
    pub context: Context,
    /// The tokens in the cache.
    held: Vec<u32>,
    /// The logits that follow the last token held. Empty when they are not known.
    logits: Vec<f32>,
}

impl Engine {
    /// Loads the model, with room for `tokens`. One batch may ask for `outputs` rows of logits.
    pub fn open(
        file: &ModelFile,
        variant: &Variant,
        tokens: usize,
        outputs: usize,
        threads: usize,
    ) -> Result<Self> {
        let model = Model::open(file, variant)?;
        Self::on(&model, variant, Shape::single(tokens, outputs, threads))
    }

    /// An empty engine on a model that is already loaded.
    pub fn on(model: &Rc<Model>, variant: &Variant, shape: Shape) -> Result<Self> {
        let context = Context::new(model, variant, shape)?;
        Ok(Self::in_context(context))
    }

    /// An engine around a context that is still empty.
    pub(super) fn in_context(context: Context) -> Self {
        Self {
            context,
            held: Vec::new(),
            logits: Vec::new(),
        }
    }

    pub fn vocab(&self) -> Vocab<'_> {
        self.context.model().vocab()
    }

    /// How many tokens the context has room for.
    pub fn context_tokens(&self) -> usize {
        self.context.shape.tokens
    }

    /// Takes over a cache that was filled elsewhere with `tokens`, which `logits` follow.
    pub fn assume(&mut self, tokens: Vec<u32>, logits: Vec<f32>) {
        self.held = tokens;
        self.logits = logits;
    }

    /// The logits that follow the last token in the cache.
    pub fn logits(&self) -> &[f32] {
        &self.logits
    }

    /// Refuses a prompt that is empty, too long for the context, or outside the vocabulary.
    pub fn check_prompt(&self, prompt: &[u32]) -> Result<()> {
        let room = self.context_tokens();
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

    /// Brings the cache to `prompt`, reusing the start that it already holds.
    ///
    /// With `log_probs`, each token of the prompt is scored and emitted with that many
    /// alternatives. That needs the logits at every position, so nothing is reused.
    ///
    /// Returns how many tokens were reused, or `None` if `emit` cancelled by returning false.
    pub fn prefill(
        &mut self,
        prompt: &[u32],
        log_probs: Option<usize>,
        emit: &mut dyn FnMut(Event) -> bool,
    ) -> Result<Option<usize>> {
        self.check_prompt(prompt)?;
        let is_scored = log_probs.is_some();
        if !is_scored && self.held == prompt && !self.logits.is_empty() {
            return Ok(Some(prompt.len()));
        }
        let reusable = if is_scored {
            0
        } else {
            self.reusable_tokens(prompt)
        };
        // Until a batch has succeeded, nothing is known to be held.
        self.assume(Vec::new(), Vec::new());
        let reused = self.context.rewind(reusable);

        let mut batch_tokens = self.context.micro_batch;
        if is_scored {
            batch_tokens = batch_tokens.min(self.context.shape.outputs);
            let first = ScoredToken::first_of_prompt(self.vocab(), prompt[0]);
            emit(Event::Token(first));
        }
        for start in (reused..prompt.len()).step_by(batch_tokens) {
            if !emit(Event::Text("")) {
                self.held = prompt[..start].to_vec();
                return Ok(None);
            }
            let end = prompt.len().min(start + batch_tokens);
            self.feed_batch(prompt, start..end, log_probs, emit)?;
        }
        self.held = prompt.to_vec();
        Ok(Some(reused))
    }

    /// Answers `prompt`, and reports the answer to `emit` as it grows. To cancel, `emit` returns
    /// false for an [`Event::Text`].
    pub fn generate(
        &mut self,
        prompt: &[u32],
        options: &Options,
        emit: &mut dyn FnMut(Event) -> bool,
    ) -> Result<Generated> {
        let prompt_log_probs = if options.score_prompt {
            options.log_probs
        } else {
            None
        };
        let started = Instant::now();
        let reused_tokens = self.prefill(prompt, prompt_log_probs, emit)?;
        let prefill = Prefill {
            prompt_tokens: prompt.len(),
            reused_tokens,
            time: started.elapsed(),
            pager: self.take_pager_counts(),
        };
        let answer = match reused_tokens {
            Some(_) => self.decode_answer(prompt, options, emit)?,
            None => Answer::empty(Finish::Cancelled),
        };
        Ok(Generated::new(prefill, answer, self.take_pager_counts()))
    }

    /// How much of the start of `prompt` the cache holds. The last token never counts: it has to
    /// be decoded for its logits.
    fn reusable_tokens(&self, prompt: &[u32]) -> usize {
        let all_but_last = &prompt[..prompt.len() - 1];
        shared_start(&self.held, all_but_last)
    }

    /// Decodes the positions `batch` of the prompt, and keeps the logits after its last token.
    fn feed_batch(
        &mut self,
        prompt: &[u32],
        batch: Range<usize>,
        log_probs: Option<usize>,
        emit: &mut dyn FnMut(Event) -> bool,
    ) -> Result<()> {
        let wanted: Vec<usize> = if log_probs.is_some() {
            batch.clone().collect()
        } else if batch.end == prompt.len() {
            vec![prompt.len() - 1]
        } else {
            Vec::new()
        };
        let model = self.context.model().clone();
        let alternatives = log_probs.unwrap_or(0);
        let receive = |positions: &[usize], rows: &[&[f32]]| {
            for (position, row) in positions.iter().zip(rows) {
                if let Some(&next) = prompt.get(position + 1) {
                    let scored = ScoredToken::from_logits(model.vocab(), row, next, alternatives)?;
                    emit(Event::Token(scored));
                } else {
                    self.logits = row.to_vec();
                }
            }
            Ok(())
        };
        self.context
            .feed(0, &prompt[..batch.end], batch.start, &wanted, receive)
    }

    /// Samples the tokens that follow `prompt`, which the cache must hold.
    fn decode_answer(
        &mut self,
        prompt: &[u32],
        options: &Options,
        emit: &mut dyn FnMut(Event) -> bool,
    ) -> Result<Answer> {
        let model = self.context.model().clone();
        let vocab = model.vocab();
        // The answer's last token is never decoded, so it needs no place in the context.
        let room = self.context_tokens() + 1 - prompt.len();
        let most_tokens = options.max_tokens.unwrap_or(room).min(room);
        let sampling = &options.sampling;
        let mut sampler = sampling.start(vocab.size(), vocab.suppressed(), prompt, most_tokens);
        let mut stream = TextStream::new(&options.stop_strings);
        let mut answer = Answer::empty(Finish::Length);

        let started = Instant::now();
        while answer.tokens.len() < most_tokens {
            if let Some(&previous) = answer.tokens.last() {
                self.feed_token(previous)?;
            }
            let token = sampler.next(&self.logits)?;
            answer.tokens.push(token);
            if let Some(alternatives) = options.log_probs {
                let scored = ScoredToken::from_logits(vocab, &self.logits, token, alternatives)?;
                emit(Event::Token(scored));
            }

            let ends_answer = options.ends_at(token, vocab);
            let piece = if ends_answer {
                stream.push(&[], true)
            } else {
                stream.push(&vocab.piece(token), answer.tokens.len() == most_tokens)
            };
            answer.text += &piece;
            let goes_on = emit(Event::Text(&piece));
            if ends_answer || stream.has_stopped() {
                answer.finish = Finish::Stop;
                break;
            }
            if !goes_on {
                answer.finish = Finish::Cancelled;
                break;
            }
        }
        answer.time = started.elapsed();
        Ok(answer)
    }

    /// Adds one token to the cache. If that fails, nothing is known to be held.
    fn feed_token(&mut self, token: u32) -> Result<()> {
        let mut held = std::mem::take(&mut self.held);
        held.push(token);
        self.logits = self.context.prefill(0, &held, held.len() - 1)?;
        self.held = held;
        Ok(())
    }

    /// The pager's counts since they were last taken. `None` for a model that is not paged.
    fn take_pager_counts(&self) -> Option<Counts> {
        let pager = self.context.model().pager()?;
        Some(pager.borrow_mut().take_counts())
    }
}

/// The tokens of a prompt's text, which must have breaks between its words.
pub fn tokenize_prompt(text: &str, vocab: Vocab) -> Result<Vec<u32>> {
    input::check_breaks(text)?;
    vocab.prompt(text)
}
