//! `refract chat`.

use super::generation::{Conversing, Generation, default_context, stream, warn_if_past_training};
use super::machine::Runtime;
use super::output::{json, print};
use super::{Exit, MOST_TOKENS, whole};
use crate::generate::profile::Profile;
use crate::generate::{Engine, Generated, Options};
use crate::input::conversation::{Conversation, Message};
use crate::input::omissions;
use crate::input::template::Template;
use crate::llama::pager::Policy;
use crate::llama::{Model, Shape, Vocab};
use crate::wording::size;
use crate::{input, interrupt, notice};
use anyhow::{Result, ensure};
use clap::Args;
use std::io::IsTerminal;
use std::sync::mpsc::{RecvTimeoutError, channel};

#[derive(Args)]
pub struct Chat {
    /// Answer this and exit; without it the chat is interactive
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The system message
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Continue the prompt as it is, without the chat template
    #[arg(long, requires = "prompt", conflicts_with = "system")]
    raw: bool,
    /// Tokens of context [default: what -p needs; else 4096, or 1024 under --ram]
    #[arg(short, long, value_name = "N", value_parser = whole::<8, MOST_TOKENS>)]
    ctx: Option<usize>,
    /// Print each answer and its figures as JSON
    #[arg(long)]
    json: bool,
    /// What the pager's cache keeps [default: frequency]
    #[arg(long, hide_short_help = true)]
    cache_policy: Option<Policy>,
    #[command(flatten)]
    conversing: Conversing,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    generation: Generation,
}

impl Chat {
    pub fn run(self) -> Result<Exit> {
        let options = self.generation.options()?;
        let (file, variant) = self.runtime.open()?;
        let is_paged = variant.placement.ram.is_some();
        ensure!(
            self.cache_policy.is_none() || is_paged,
            "--cache-policy has no effect without --ram"
        );
        let profile = self.conversing.profile(&file, is_paged)?;
        let model = Model::open(&file, &variant)?;
        let template = if self.raw {
            None
        } else {
            Some(self.conversing.template(&file, model.vocab())??)
        };
        let history = History::new(self.system.as_deref(), template)?;

        let room = match (self.ctx, &self.prompt) {
            (Some(ctx), _) => ctx,
            (None, Some(text)) => {
                history.tokens_with(text, model.vocab())?.len() + self.generation.n_predict
            }
            (None, None) => default_context(&file, is_paged),
        };
        warn_if_past_training(&file, room);
        let engine = Engine::on(
            &model,
            &variant,
            Shape::single(room, 1, self.runtime.machine.threads()),
        )?;
        if let (Some(pager), Some(policy)) = (model.pager(), self.cache_policy) {
            pager.borrow_mut().set_policy(policy);
        }
        let mut session = Session {
            engine,
            history,
            profile,
            options,
            as_json: self.json,
        };
        match &self.prompt {
            Some(text) => session.answer(text)?,
            None => session.converse()?,
        }
        Ok(Exit::Done)
    }
}

/// What has been said so far.
struct History {
    system: Option<Message>,
    /// Questions and answers in turn.
    turns: Vec<Message>,
    /// `None` under `--raw`.
    template: Option<Template>,
}

impl History {
    fn new(system: Option<&str>, template: Option<Template>) -> Result<Self> {
        let system = system.map(|text| Message::new("system", text));
        let history = Self {
            system,
            turns: Vec::new(),
            template,
        };
        if let Some(template) = &history.template {
            for omission in
                omissions::find(template, &history.with_question("Hello"), Template::prompt)?
            {
                notice::warn(format!(
                    "{omission} is missing from what the chat template renders"
                ));
            }
        }
        Ok(history)
    }

    fn with_question(&self, text: &str) -> Conversation {
        Conversation::of(
            self.system
                .iter()
                .chain(&self.turns)
                .cloned()
                .chain([Message::user(text)]),
        )
    }

    fn tokens_with(&self, question: &str, vocab: Vocab) -> Result<Vec<u32>> {
        let text = match &self.template {
            Some(template) => template.prompt(&self.with_question(question))?,
            None => question.into(),
        };
        input::check_breaks(&text)?;
        vocab.prompt(&text)
    }
}

struct Session {
    engine: Engine,
    history: History,
    profile: Option<Profile>,
    options: Options,
    as_json: bool,
}

impl Session {
    fn answer(&mut self, question: &str) -> Result<()> {
        let prompt = self.prompt_that_fits(question)?;
        self.engine.check_prompt(&prompt)?;
        if let Some(profile) = &self.profile {
            let route = profile.warm(&self.engine, question)?;
            notice::note(format!(
                "[topic: {}, confidence {:.2}]",
                route.topic, route.confidence
            ));
        }
        let generated = stream(&mut self.engine, &prompt, &self.options, self.as_json)?;
        if self.as_json {
            print(&json(&generated)?)?;
        } else {
            notice::note(figures(&generated));
        }
        self.history
            .turns
            .extend([Message::user(question), Message::assistant(generated.text)]);
        Ok(())
    }

    /// Forgets the oldest exchanges until there is room to answer.
    fn prompt_that_fits(&mut self, question: &str) -> Result<Vec<u32>> {
        let room = self.engine.context.shape.tokens;
        let answer_room = self.options.max_tokens.unwrap_or(room).min(room / 2);
        loop {
            let prompt = self.history.tokens_with(question, self.engine.vocab())?;
            if prompt.len() + answer_room <= room || self.history.turns.is_empty() {
                return Ok(prompt);
            }
            self.history.turns.drain(..2);
            notice::note("[the oldest turn no longer fits the context, and was dropped]");
        }
    }

    /// Answers each line of stdin.
    fn converse(&mut self) -> Result<()> {
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            std::io::stdin()
                .lines()
                .try_for_each(|line| sender.send(line))
        });
        let is_typed = std::io::stdin().is_terminal();
        notice::note(
            "Ctrl-C stops an answer, /clear forgets the history, and /exit or Ctrl-D leaves.",
        );
        loop {
            print(if is_typed && !self.as_json { "> " } else { "" })?;
            let line = loop {
                match lines.recv_timeout(std::time::Duration::from_millis(100)) {
                    Err(RecvTimeoutError::Timeout) => interrupt::check()?,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                    Ok(line) => break line?,
                }
            };
            match line.trim() {
                "" => {}
                "/exit" | "/quit" => return Ok(()),
                "/clear" => self.history.turns.clear(),
                question => match self.answer(question) {
                    Err(error) if is_typed => {
                        notice::note(if interrupt::raised() {
                            "[stopped]".into()
                        } else {
                            format!("error: {error:#}")
                        });
                        interrupt::set(false);
                    }
                    answered => answered?,
                },
            }
        }
    }
}

fn figures(generated: &Generated) -> String {
    let parts = [
        generated.prefill_tokens_per_s.map(|speed| {
            format!(
                "prefill {speed:.1} tok/s ({} tokens, {} reused)",
                generated.prompt_tokens, generated.reused_tokens
            )
        }),
        generated.decode_tokens_per_s.map(|speed| {
            format!(
                "decode {speed:.1} tok/s ({} tokens)",
                generated.tokens.len()
            )
        }),
        generated
            .hit_rate
            .zip(generated.read_bytes_per_token)
            .map(|(hits, bytes)| {
                format!(
                    "{:.1}% hits and {} read a token",
                    100.0 * hits,
                    size(bytes as u64)
                )
            }),
        generated.pager.map(|counts| {
            format!(
                "{} loads, {} evictions, {} read in all",
                counts.loads,
                counts.evictions,
                size(counts.bytes_read)
            )
        }),
    ];
    format!(
        "[{}]",
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    )
}
