//! An OpenAI-compatible server. One thread speaks HTTP, and the calling thread owns the model.

mod connections;
mod echo;
mod http;
pub mod request;
mod response;

use crate::generate::profile::Profile;
use crate::generate::{Engine, Event, Generated, ScoredToken};
use crate::input::template::Template;
use crate::llama::pager::Counts;
use anyhow::{Context, Result, ensure};
use echo::Echo;
use request::{Prompt, Request};
use serde::Serialize;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::mpsc::UnboundedSender;

/// Rows of logits in one batch, when a prompt's own tokens are scored.
pub const SCORED_AT_ONCE: usize = 32;
/// No token is longer on average, so more text cannot fit the context and is not tokenized.
const MOST_BYTES_PER_TOKEN: usize = 32;

pub struct Settings {
    pub api_key: Option<String>,
    pub queue: usize,
    pub max_body_bytes: usize,
    /// Of the web pages that may call the server; `*` for any.
    pub cors_origins: Vec<axum::http::HeaderValue>,
}

#[derive(Clone, Serialize)]
pub struct Status {
    pub model: String,
    pub variant: String,
    pub context_tokens: usize,
    pub ram_budget_bytes: Option<u64>,
    pub completions: u64,
    pub cancelled: u64,
    pub pager: Option<Counts>,
}

enum Update {
    Refused(String),
    Accepted,
    Text(usize, String),
    Token(ScoredToken),
    Done(usize, Box<Generated>),
    Failed(String),
}

struct Job {
    request: Request,
    updates: UnboundedSender<Update>,
}

pub struct Server {
    pub engine: Engine,
    /// Or why the model has none.
    pub template: Result<Template>,
    pub profile: Option<Profile>,
}

impl Server {
    /// Serves until Ctrl-C or SIGTERM.
    pub fn run(
        mut self,
        listener: std::net::TcpListener,
        settings: Settings,
        status: Status,
    ) -> Result<()> {
        let ((jobs, queue), status) = (
            sync_channel::<Job>(settings.queue),
            Arc::new(Mutex::new(status)),
        );
        let shared = http::Shared {
            jobs,
            status: status.clone(),
            settings,
        };
        let http = std::thread::spawn(move || http::serve(listener, shared));
        while !crate::interrupt::raised() {
            match queue.recv_timeout(Duration::from_millis(100)) {
                Ok(job) if !job.updates.is_closed() => self.answer(&job, &status),
                Ok(_) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        // Those who still wait are told that the server is stopping.
        drop(queue);
        http.join().ok().context("the HTTP thread panicked")?
    }

    fn tokens(&self, prompt: &Prompt, request: &Request) -> Result<Vec<u32>> {
        let text = match prompt {
            Prompt::Tokens(tokens) => {
                return self.engine.check_prompt(tokens).map(|()| tokens.clone());
            }
            Prompt::Text(text) => text.clone(),
            Prompt::Messages(conversation) => self
                .template
                .as_ref()
                .map_err(|error| anyhow::anyhow!("{error:#}"))?
                .prompt_with(conversation, &request.template_variables)?,
        };
        let room = self.engine.context.shape.tokens;
        ensure!(
            text.len() <= room * MOST_BYTES_PER_TOKEN,
            "the prompt is far longer than the context of {room} tokens; shorten it"
        );
        crate::input::check_breaks(&text)?;
        let tokens = self.engine.vocab().prompt(&text)?;
        self.engine.check_prompt(&tokens).map(|()| tokens)
    }

    fn answer(&mut self, job: &Job, status: &Mutex<Status>) {
        let send = |update| job.updates.send(update).is_ok();
        let prompts = match job
            .request
            .prompts
            .iter()
            .map(|prompt| self.tokens(prompt, &job.request))
            .collect::<Result<Vec<_>>>()
        {
            Ok(prompts) => prompts,
            Err(error) => {
                send(Update::Refused(format!("{error:#}")));
                return;
            }
        };
        send(Update::Accepted);
        for (index, prompt) in prompts
            .iter()
            .flat_map(|prompt| std::iter::repeat_n(prompt, job.request.choices))
            .enumerate()
        {
            let mut options = job.request.options.clone();
            options.sampling.seed = options
                .sampling
                .seed
                .wrapping_add((index % job.request.choices) as u64);
            let text = self.engine.vocab().text(prompt);
            let warmed = self
                .profile
                .as_ref()
                .map(|profile| profile.warm(&self.engine, job.request.query().unwrap_or(&text)))
                .transpose();
            let as_sent = &job.request.prompts[index / job.request.choices];
            let mut echo = if options.score_prompt {
                Echo::of(as_sent, prompt, self.engine.vocab())
            } else {
                Echo::none()
            };
            let generated = warmed.and_then(|_| {
                self.engine
                    .generate(prompt, &options, &mut |event| match event {
                        Event::Token(token) => echo
                            .shown(token)
                            .is_none_or(|token| send(Update::Token(token))),
                        Event::Text(piece) => match echo.take_text().unwrap_or_default() + piece {
                            text if text.is_empty() => !job.updates.is_closed(),
                            text => send(Update::Text(index, text)),
                        },
                    })
            });
            let generated = match generated {
                Ok(generated) => generated,
                Err(error) => {
                    send(Update::Failed(if crate::interrupt::raised() {
                        http::STOPPING.into()
                    } else {
                        format!("{error:#}")
                    }));
                    return;
                }
            };
            // A prompt that was held whole, with no token asked for, gives no event.
            if let Some(text) = echo.take_text() {
                send(Update::Text(index, text));
            }
            if let Ok(mut status) = status.lock() {
                status.pager = generated
                    .pager
                    .map(|counts| counts.plus(status.pager.unwrap_or_default()));
                *(if job.updates.is_closed() {
                    &mut status.cancelled
                } else {
                    &mut status.completions
                }) += 1;
            }
            if !send(Update::Done(index, Box::new(generated))) {
                return;
            }
        }
    }
}
