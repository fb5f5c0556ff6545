//! `refract chat`.

use super::Exit;
use super::generation::{Conversing, Echo, Generation, stream};
use super::machine::{Offloading, Runnable, Runtime};
use super::output::{json, print};
use crate::generate::Generated;
use crate::generate::chat::{Session, Settings};
use crate::llama::pager::Policy;
use crate::spec::flag::{MOST_TOKENS, whole};
use crate::wording::size;
use crate::{interrupt, notice};
use anyhow::Result;
use clap::Args;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

/// How long the chat waits for a line before it looks for Ctrl-C again.
const POLLING_PAUSE: Duration = Duration::from_millis(100);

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
    #[arg(long, value_name = "POLICY", hide_short_help = true)]
    cache_policy: Option<Policy>,
    #[command(flatten)]
    conversing: Conversing,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    offloading: Offloading,
    #[command(flatten)]
    generation: Generation,
}

impl Chat {
    pub fn run(self) -> Result<Exit> {
        let options = self.generation.options()?;
        let Runnable { file, variant } = self.runtime.open_fitted(self.ctx, &self.offloading)?;
        let settings = Settings {
            setup: self.conversing.setup(),
            options,
            system_message: self.system.as_deref(),
            raw: self.raw,
            context_tokens: self.ctx,
            only_question: self.prompt.as_deref(),
            cache_policy: self.cache_policy,
            threads: self.runtime.machine.threads(),
        };
        let mut session = Session::open(&file, &variant, settings)?;
        match &self.prompt {
            Some(question) => self.print_answer(&mut session, question)?,
            None => self.answer_each_line(&mut session)?,
        }
        Ok(Exit::Done)
    }

    fn print_answer(&self, session: &mut Session, question: &str) -> Result<()> {
        session.ask(question, |engine, prompt, options| {
            let generated = stream(engine, prompt, options, Echo::unless_json(self.json))?;
            if self.json {
                print(&json(&generated)?)?;
            } else {
                notice::note(figures(&generated));
            }
            Ok(generated)
        })
    }

    /// Reads questions and commands from stdin. At a terminal an error ends only its own answer.
    fn answer_each_line(&self, session: &mut Session) -> Result<()> {
        let lines = StdinLines::start();
        let is_typed = io::stdin().is_terminal();
        let cue = if is_typed && !self.json { "> " } else { "" };
        notice::note(
            "Ctrl-C stops an answer, /clear forgets the history, and /exit or Ctrl-D leaves.",
        );
        loop {
            print(cue)?;
            let Some(line) = lines.wait()? else {
                return Ok(());
            };
            match line.trim() {
                "" => {}
                "/exit" | "/quit" => return Ok(()),
                "/clear" => session.clear(),
                question => match self.print_answer(session, question) {
                    Ok(()) => {}
                    Err(error) if is_typed => recover_from(&error),
                    Err(error) => return Err(error),
                },
            }
        }
    }
}

/// Says why an answer broke off, and takes back a Ctrl-C so that the chat can go on.
fn recover_from(error: &anyhow::Error) {
    if interrupt::raised() {
        notice::note("[stopped]");
    } else {
        notice::note(format!("error: {error:#}"));
    }
    interrupt::set(false);
}

/// The lines of stdin, read on a thread of their own so that Ctrl-C can end the wait for one.
struct StdinLines {
    receiver: Receiver<io::Result<String>>,
}

impl StdinLines {
    fn start() -> Self {
        let (sender, receiver) = channel();
        std::thread::spawn(move || {
            for line in io::stdin().lines() {
                if sender.send(line).is_err() {
                    break;
                }
            }
        });
        Self { receiver }
    }

    /// The next line, or `None` at the end of the input.
    fn wait(&self) -> Result<Option<String>> {
        loop {
            match self.receiver.recv_timeout(POLLING_PAUSE) {
                Ok(line) => return Ok(Some(line?)),
                Err(RecvTimeoutError::Timeout) => interrupt::check()?,
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
            }
        }
    }
}

/// The line that follows an answer: its speeds, and the pager's work.
fn figures(generated: &Generated) -> String {
    let mut parts = Vec::new();
    if let Some(speed) = generated.prefill_tokens_per_s {
        parts.push(format!(
            "prefill {speed:.1} tok/s ({} tokens, {} reused)",
            generated.prompt_tokens, generated.reused_tokens
        ));
    }
    if let Some(speed) = generated.decode_tokens_per_s {
        let tokens = generated.tokens.len();
        parts.push(format!("decode {speed:.1} tok/s ({tokens} tokens)"));
    }
    if let (Some(hit_rate), Some(bytes)) = (generated.hit_rate, generated.read_bytes_per_token) {
        parts.push(format!(
            "{:.1}% hits and {} read a token",
            100.0 * hit_rate,
            size(bytes as u64)
        ));
    }
    if let Some(counts) = generated.pager {
        parts.push(format!(
            "{} loads, {} evictions, {} read in all",
            counts.loads,
            counts.evictions,
            size(counts.bytes_read)
        ));
    }
    format!("[{}]", parts.join("; "))
}
