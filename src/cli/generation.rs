//! The flags of generating text, which `chat`, `serve` and `kv restore` share.

use super::output::print;
use super::{MOST_TOKENS, path, whole};
use crate::failure::OrBroke;
use crate::generate::profile::Profile;
use crate::generate::{Engine, Event, Generated, Options, Sampling};
use crate::input::template::{self, Template};
use crate::llama::Vocab;
use crate::model::ModelFile;
use crate::notice;
use crate::wording::printable_lines;
use anyhow::{Result, ensure};
use clap::Args;
use std::path::PathBuf;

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
pub fn stream(
    engine: &mut Engine,
    prompt: &[u32],
    options: &Options,
    quiet: bool,
) -> Result<Generated> {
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
    /// The inner error is for a model whose own template is absent or invalid, which can still complete text.
    pub fn template(&self, file: &ModelFile, vocab: Vocab) -> Result<Result<Template>> {
        let source = self
            .chat_template
            .as_deref()
            .map(|path| crate::disk::text::read(path, template::MAX_BYTES))
            .transpose()?;
        match Template::of_model(file, vocab, source.as_deref(), &self.chat_template_kwargs) {
            Err(error) if source.is_some() || error.is::<template::Overrun>() => Err(error),
            template => Ok(template),
        }
    }

    pub fn profile(&self, file: &ModelFile, is_paged: bool) -> Result<Option<Profile>> {
        let Some(path) = &self.profile else {
            return Ok(None);
        };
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

pub fn default_context(file: &ModelFile, is_paged: bool) -> usize {
    file.trained_context()
        .unwrap_or(usize::MAX)
        .clamp(256, if is_paged { 1024 } else { 4096 })
}

pub fn warn_if_past_training(file: &ModelFile, tokens: usize) {
    if let Some(trained) = file.trained_context().filter(|trained| tokens > *trained) {
        notice::warn(format!(
            "{tokens} tokens are more than the {trained} that the model was trained on"
        ));
    }
}
