//! `refract chat`, and the flags of generation.

use super::machine::Runtime;
use super::output::{json, print};
use super::{Exit, MOST_TOKENS, path, whole};
use crate::failure::OrBroke;
use crate::generate::profile::Profile;
use crate::generate::{Engine, Event, Generated, Options, Sampling};
use crate::input::template::{self, Template, message};
use crate::llama::pager::Policy;
use crate::llama::{Model, Shape, Vocab};
use crate::model::ModelFile;
use crate::wording::{printable_lines, size};
use crate::{interrupt, notice};
use anyhow::{Result, ensure};
use clap::Args;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};

#[derive(Args)]
#[command(next_help_heading = "Generation")]
pub struct Generation {
    /// Most tokens in an answer
    #[arg(short = 'n', long, value_name = "N", value_parser = whole::<0, MOST_TOKENS>, default_value = "256")]
    pub n_predict: usize,
    /// Temperature; 0 is greedy
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temp: f32,
    /// Sample from this many likeliest tokens; 0 for all
    #[arg(long, value_name = "K", default_value_t = 40)]
    top_k: u16,
    /// Sample from the likeliest tokens that make up this probability
    #[arg(long, value_name = "P", default_value_t = 0.95)]
    top_p: f32,
    /// Above 1, repeated tokens become less likely
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    repeat_penalty: f32,
    /// Tokens that the penalty looks back on
    #[arg(long, value_name = "N", default_value_t = 64)]
    repeat_last_n: u16,
    /// For sampling
    #[arg(long, value_name = "N", default_value_t = 42)]
    seed: u64,
    /// Stop before this text; repeatable
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Stop at this token id; repeatable
    #[arg(long, value_name = "ID", hide_short_help = true)]
    stop_token: Vec<u32>,
    /// Go on past the end of the answer
    #[arg(long, hide_short_help = true)]
    ignore_eos: bool,
}

impl Generation {
    pub fn options(&self) -> Result<Options> {
        let sampling = Sampling {
            temperature: self.temp,
            top_k: self.top_k,
            top_p: self.top_p,
            repeat_penalty: self.repeat_penalty,
            penalty_window: self.repeat_last_n,
            seed: self.seed,
            ..Sampling::default()
        };
        sampling.check()?;
        Ok(Options {
            max_tokens: Some(self.n_predict),
            sampling,
            stop_strings: self.stop.clone(),
            stop_tokens: self.stop_token.clone(),
            ignore_end: self.ignore_eos,
            ..Options::default()
        })
    }
}

/// Prints an answer as it comes, unless `quiet`. It stops when nobody reads it any more.
pub fn stream(engine: &mut Engine, prompt: &[u32], options: &Options, quiet: bool) -> Result<Generated> {
    use std::io::Write;
    let generated = engine.generate(prompt, options, &mut |event| match event {
        Event::Text(text) if !quiet => std::io::stdout()
            .write_all(printable_lines(text).as_bytes())
            .and_then(|()| std::io::stdout().flush())
            .is_ok(),
        _ => true,
    });
    print(if quiet { "" } else { "\n" })?;
    generated.or_broke()
}

/// The flags that `chat` and `serve` share.
#[derive(Args)]
pub struct Conversing {
    /// A Jinja template to use in place of the model's
    #[arg(long, value_name = "FILE", value_parser = path, hide_short_help = true)]
    chat_template: Option<PathBuf>,
    /// Variables for the template, such as '{"enable_thinking":false}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<serde_json::Map<String, serde_json::Value>>(text), default_value = "{}", hide_short_help = true)]
    chat_template_kwargs: serde_json::Map<String, serde_json::Value>,
    /// Under --ram, first read the experts of each query's topic, by this profile
    #[arg(long, value_name = "FILE", value_parser = path, hide_short_help = true)]
    profile: Option<PathBuf>,
}

impl Conversing {
    pub fn template(&self, file: &ModelFile, vocab: Vocab) -> Result<Result<Template>> {
        let source = self
            .chat_template
            .as_deref()
            .map(|path| crate::disk::text::read(path, template::MAX_BYTES))
            .transpose()?;
        Ok(Template::of_model(file, vocab, source.as_deref(), &self.chat_template_kwargs))
    }

    pub fn profile(&self, file: &ModelFile, is_paged: bool) -> Result<Option<Profile>> {
        let Some(path) = &self.profile else { return Ok(None) };
        ensure!(is_paged, "--profile has no effect without --ram");
        let profile = Profile::load(path)?;
        if profile.model_sha256 != file.hash()? {
            notice::warn(format!(
                "the profile was made from {}, so it may warm the wrong experts",
                profile.model
            ));
        }
        Ok(Some(profile))
    }
}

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
    /// What the pager's cache keeps
    #[arg(long, default_value = "frequency", hide_short_help = true)]
    cache_policy: Policy,
    #[command(flatten)]
    conversing: Conversing,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    generation: Generation,
}

pub fn default_context(file: &ModelFile, is_paged: bool) -> usize {
    file.trained_context().unwrap_or(usize::MAX).clamp(256, if is_paged { 1024 } else { 4096 })
}

impl Chat {
    pub fn run(self) -> Result<Exit> {
        let (options, (file, variant)) = (self.generation.options()?, self.runtime.open()?);
        let (profile, model) =
            (self.conversing.profile(&file, variant.ram.is_some())?, Model::open(&file, &variant)?);
        let template = if self.raw { None } else { Some(self.conversing.template(&file, model.vocab())??) };
        let mut messages = Vec::from_iter(self.system.as_deref().map(|text| message("system", text)));
        let tokens = |messages: &[serde_json::Value], last: &str| {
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
        model.pager().inspect(|pager| pager.borrow_mut().set_policy(self.cache_policy));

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
