//! Any server that speaks OpenAI's protocol, and Ollama.
//!
//! `probing` finds out what one can do. `asking` writes requests, `client` sends them, `reply` reads
//! what comes back, and `matching` turns that into the reference's tokens.

mod asking;
pub mod client;
mod driver;
pub mod matching;
pub mod probing;
pub mod reply;

pub use driver::EndpointDriver;

use super::samples::stream_for;
use super::{
    Answer, Backend, Content, Continued, Demand, Description, Drawn, Group, Progress, Recorder,
    Route, Sample, Server, Speed, Stem, Stems,
};
use crate::disk::container::Reader;
use crate::input::conversation::Conversation;
use crate::input::{Chunk, Question};
use crate::llama::Model;
use crate::stats::sketch::Comparison;
use anyhow::{Context, Result, bail, ensure};
use asking::{Ask, Prompt, Session};
use client::ask_all;
use matching::Matcher;
use probing::Prober;
use rand::Rng;
use reply::Reply;
use std::rc::Rc;

const NO_LOGITS: &str = "a server gives no whole rows of logits";

/// One model on one server.
struct Endpoint {
    session: Session,
    served_model: Option<String>,
    concurrency: usize,
    /// Only its vocabulary is loaded.
    tokenizer: Rc<Model>,
}

/// Under `--raw` a question is its own rendering.
fn has_template(question: &Question) -> bool {
    question.rendered != question.prompt.text
}

/// The question as a conversation, if the server is to render it itself.
fn chat_for(question: &Question, server: &Server) -> Option<Conversation> {
    let conversation = question.prompt.conversation();
    let is_refused = conversation.tools.is_some() && server.takes_tools == Some(false);
    (has_template(question) && server.chat.is_some() && !is_refused).then_some(conversation)
}

/// What a server is to make of a question.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Greedy,
    /// At random by this seed, or greedily where it gives no probabilities.
    Sampled(u64),
}

/// A reply, and how it was asked for.
struct Exchange {
    reply: Reply,
    route: Route,
    was_chat: bool,
}

impl Session {
    fn text_route(&self) -> Result<Route> {
        self.server
            .completions
            .context("the server answers only conversations, and this run has plain text for it")
    }

    /// Through the server's own template if there is a `chat`, and else as the reference renders it.
    fn put(
        &self,
        question: &Question,
        chat: Option<&Conversation>,
        most_tokens: usize,
        manner: Manner,
    ) -> Result<Exchange> {
        let mut ask = Ask {
            prompt: chat.map_or(Prompt::Text(&question.rendered), Prompt::Chat),
            most_tokens,
            seed: None,
            route: match (chat, self.server.chat) {
                (Some(_), Some(route)) => route,
                _ => self.text_route()?,
            },
        };
        match manner {
            // Every engine takes a seed of 31 bits.
            Manner::Sampled(seed) if ask.route.alternatives.is_some() => {
                ask.seed = Some(stream_for(question, seed).random_range(1..1 << 31));
            }
            Manner::Sampled(_) | Manner::Greedy => ask.route.alternatives = None,
        }
        let reply = self
            .ask(ask)
            .with_context(|| format!("prompt {}", question.prompt.id))?;
        Ok(Exchange {
            reply,
            route: ask.route,
            was_chat: chat.is_some(),
        })
    }

    fn has_other_prompt(&self, question: &Question, exchange: &Exchange) -> bool {
        let has_other_length = exchange
            .reply
            .prompt_tokens
            .is_some_and(|count| count != question.tokens.len());
        let tokenizes_alike = self.server.has_same_tokenizer != Some(false);
        exchange.was_chat
            && (self.server.has_same_template == Some(false)
                || (has_other_length && tokenizes_alike))
    }

    /// Of a stem's continuation, in nats.
    fn log_prob_of(&self, stem: &Stem, continuation: &[u32]) -> Result<f64> {
        let whole = [&stem.tokens, continuation].concat();
        let reply = self.echo(&whole)?;
        let is_whole = (whole.len()..=whole.len() + 1).contains(&reply.tokens.len())
            && reply.prompt_tokens.is_none_or(|count| count == whole.len());
        ensure!(
            is_whole,
            "the server was given {} tokens to score, and told of {}",
            whole.len(),
            reply.tokens.len()
        );
        let told = &reply.tokens[stem.tokens.len()..whole.len()];
        let total: Option<f64> = told.iter().map(|token| token.log_prob).sum();
        // No model is sure of every token of a prompt.
        let is_all_zero = reply.tokens[1..whole.len()]
            .iter()
            .all(|token| token.log_prob == Some(0.0));
        let total = total.filter(|_| !is_all_zero);
        total.context("the server gives a placeholder for the log-probability of a prompt's token")
    }
}

impl Endpoint {
    fn sample_of(
        &self,
        exchange: &Exchange,
        most_tokens: usize,
        matcher: &Matcher,
    ) -> Result<Sample> {
        let reply = &exchange.reply;
        let mut sample = match exchange.route.alternatives {
            Some(alternatives) => {
                ensure!(
                    !reply.tokens.is_empty() || reply.text.is_empty(),
                    "the server gave log-probabilities when it was probed, and now gives none"
                );
                matcher.sample(reply, alternatives)?
            }
            None => {
                let tokens = self.tokenizer.vocab().fragment(&reply.text, true)?;
                let step = |token| Drawn {
                    token,
                    ..Drawn::default()
                };
                Sample {
                    steps: tokens.into_iter().map(step).collect(),
                    is_greedy: true,
                    ..Sample::default()
                }
            }
        };
        sample.steps.truncate(most_tokens);
        Ok(sample)
    }
}

impl Backend for Endpoint {
    fn describe(&mut self, demand: &Demand) -> Result<Description> {
        let mut chats = Vec::new();
        for content in &demand.contents {
            if let Content::Group(group) = content {
                chats.extend(
                    group
                        .questions
                        .iter()
                        .filter(|question| has_template(question)),
                );
            }
        }
        let mut warnings = Vec::new();
        if self.session.client.exposes_key {
            warnings.push("its key is sent unencrypted; use https".into());
        }
        let mut prober = Prober {
            session: &mut self.session,
            vocab: self.tokenizer.vocab(),
            warnings,
        };
        prober.probe(self.served_model.as_deref(), &chats)?;
        Ok(Description {
            warnings: prober.warnings,
            effective: None,
            server: Some(self.session.server.clone()),
            streamed_bytes: None,
        })
    }

    fn speed(&mut self) -> Result<Speed> {
        bail!("a server is not timed")
    }

    fn record_corpus(&mut self, _: &Chunk, _: &mut Recorder, _: Progress) -> Result<()> {
        bail!(NO_LOGITS)
    }

    fn score_corpus(&mut self, _: &Chunk, _: &Reader, _: Progress) -> Result<Vec<Comparison>> {
        bail!(NO_LOGITS)
    }

    fn answer(
        &mut self,
        group: &Group,
        _: Option<&mut Recorder>,
        progress: Progress,
    ) -> Result<Vec<Answer>> {
        let session = &self.session;
        let exchanges = ask_all(&group.questions, self.concurrency, progress, |question| {
            let chat = chat_for(question, &session.server);
            session.put(question, chat.as_ref(), group.n_predict, Manner::Greedy)
        })?;
        let vocab = self.tokenizer.vocab();
        let mut answers = Vec::new();
        for Exchange { reply, .. } in exchanges {
            let mut tokens = vocab.fragment(&reply.text, true)?;
            tokens.extend(vocab.eos().filter(|_| reply.ended));
            answers.push(Answer {
                tokens,
                text: reply.text,
                ended: reply.ended,
                retokenized: true,
                calls: reply.calls,
                ..Answer::default()
            });
        }
        Ok(answers)
    }

    fn sample(&mut self, group: &Group, seed: u64, progress: Progress) -> Result<Vec<Sample>> {
        let session = &self.session;
        let exchanges = ask_all(&group.questions, self.concurrency, progress, |question| {
            let put = |chat: Option<&Conversation>| {
                session.put(question, chat, group.n_predict, Manner::Sampled(seed))
            };
            let as_served = put(chat_for(question, &session.server).as_ref())?;
            let can_ask_again = session.has_other_prompt(question, &as_served)
                && session.server.completions.is_some();
            let on_same_prompt = if can_ask_again {
                Some(put(None)?)
            } else {
                None
            };
            Ok((as_served, on_same_prompt))
        })?;

        let matcher = Matcher::new(self.tokenizer.vocab());
        let sample_of = |exchange: &Exchange| self.sample_of(exchange, group.n_predict, &matcher);
        let mut samples = Vec::new();
        for (question, (as_served, on_same_prompt)) in group.questions.iter().zip(&exchanges) {
            samples.push(Sample {
                has_other_prompt: session.has_other_prompt(question, as_served),
                on_same_prompt: on_same_prompt
                    .as_ref()
                    .map(sample_of)
                    .transpose()?
                    .map(Box::new),
                ..sample_of(as_served)?
            });
        }
        Ok(samples)
    }

    fn continue_stems(&mut self, stems: &Stems, progress: Progress) -> Result<Vec<Continued>> {
        let vocab = self.tokenizer.vocab();
        // The vocabulary cannot be shared with the threads that ask.
        let text_of = |stem: &Stem| vocab.without_opening(&vocab.text(&stem.tokens)).to_string();
        let spelled = Vec::from_iter(stems.stems.iter().map(|stem| (stem, text_of(stem))));
        let session = &self.session;
        ask_all(&spelled, self.concurrency, progress, |(stem, text)| {
            let mut log_probs = Vec::new();
            if session.server.scores_prompts {
                for continuation in &stem.continuations {
                    log_probs.push(session.log_prob_of(stem, continuation)?);
                }
            }
            if stems.n_predict == 0 {
                return Ok(Continued::scored(log_probs));
            }
            let reply = session.ask(Ask {
                prompt: Prompt::Text(text),
                most_tokens: stems.n_predict,
                seed: None,
                route: Route {
                    alternatives: None,
                    ..session.text_route()?
                },
            })?;
            Ok(Continued::Written {
                text: reply.text,
                ended: reply.ended,
                log_probs,
            })
        })
    }
}
