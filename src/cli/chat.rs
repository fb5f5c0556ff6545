//! `refract chat`.

use super::generation::{Conversing, Generation, default_context, stream};
use super::machine::Runtime;
use super::output::{json, print};
use super::{Exit, MOST_TOKENS, whole};
use crate::generate::{Engine, Generated};
use crate::input::template::message;
use crate::llama::pager::Policy;
use crate::llama::{Model, Shape};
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
        let (options, (file, variant)) = (self.generation.options()?, self.runtime.open()?);
        ensure!(
            self.cache_policy.is_none() || variant.ram.is_some(),
            "--cache-policy has no effect without --ram"
        );
        let (profile, model) =
            (self.conversing.profile(&file, variant.ram.is_some())?, Model::open(&file, &variant)?);
        let template = if self.raw { None } else { Some(self.conversing.template(&file, model.vocab())??) };
        let mut messages = Vec::from_iter(self.system.as_deref().map(|text| message("system", text)));
        let tokens = |messages: &[serde_json::Value], last: &str| {
            input::check_breaks(last)?;
            model.vocab().prompt(
                &template
                    .as_ref()
                    .map_or(Ok(last.into()), |template| template.render(messages, None, true))?,
            )
        };
        let needed = self
            .prompt
            .as_ref()
            .map(|text| tokens(&[&messages[..], &[message("user", text)]].concat(), text))
            .transpose()?
            .map(|prompt| prompt.len() + self.generation.n_predict);
        let room = self.ctx.or(needed).unwrap_or(default_context(&file, variant.ram.is_some()));
        let mut engine =
            Engine::on(&model, &variant, Shape::single(room, 1, self.runtime.machine.threads()))?;
        model
            .pager()
            .zip(self.cache_policy)
            .inspect(|(pager, policy)| pager.borrow_mut().set_policy(*policy));

        let (opening, mut answer) = (
            messages.len(),
            |messages: &mut Vec<serde_json::Value>, opening: usize, text: &str| -> Result<()> {
                messages.push(message("user", text));
                let mut prompt = tokens(messages, text)?;
                while prompt.len() + self.generation.n_predict.min(room / 2) > room
                    && messages.len() > opening + 2
                {
                    messages.drain(opening..opening + 2);
                    prompt = tokens(messages, text)?;
                    notice::note("[the oldest turn no longer fits the context, and was dropped]");
                }
                engine.check_prompt(&prompt)?;
                if let Some(route) =
                    profile.as_ref().map(|profile| profile.warm(&engine, text)).transpose()?
                {
                    notice::note(format!("[topic: {}, confidence {:.2}]", route.topic, route.confidence));
                }
                let generated = stream(&mut engine, &prompt, &options, self.json)?;
                if self.json {
                    print(&json(&generated)?)?
                } else {
                    notice::note(figures(&generated))
                }
                messages.push(message("assistant", &generated.text));
                Ok(())
            },
        );
        if let Some(text) = &self.prompt {
            return answer(&mut messages, opening, text).map(|()| Exit::Done);
        }
        let (sender, lines) = channel();
        std::thread::spawn(move || std::io::stdin().lines().try_for_each(|line| sender.send(line)));
        let is_typed = std::io::stdin().is_terminal();
        notice::note("Ctrl-C stops an answer, /clear forgets the history, and /exit or Ctrl-D leaves.");
        loop {
            print(if is_typed && !self.json { "> " } else { "" })?;
            let line = loop {
                match lines.recv_timeout(std::time::Duration::from_millis(100)) {
                    Err(RecvTimeoutError::Timeout) => interrupt::check()?,
                    Err(RecvTimeoutError::Disconnected) => return Ok(Exit::Done),
                    Ok(line) => break line?,
                }
            };
            match line.trim() {
                "" => {}
                "/exit" | "/quit" => return Ok(Exit::Done),
                "/clear" => messages.truncate(opening),
                text => match answer(&mut messages, opening, text) {
                    Err(error) if is_typed => {
                        messages.pop();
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
        generated
            .decode_tokens_per_s
            .map(|speed| format!("decode {speed:.1} tok/s ({} tokens)", generated.tokens.len())),
        generated.hit_rate.zip(generated.read_bytes_per_token).map(|(hits, bytes)| {
            format!("{:.1}% hits and {} read a token", 100.0 * hits, size(bytes as u64))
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
    format!("[{}]", parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}
