//! The flags of generating text, which `chat`, `serve` and `kv restore` share.

use super::output::print;
use crate::failure::OrBroke;
use crate::generate::{ConversationSetup, Engine, Event, Generated, Options, Sampling};
use crate::spec::flag::{MOST_TOKENS, path, whole};
use crate::wording::printable_lines;
use anyhow::Result;
use clap::Args;
use serde_json::{Map, Value};
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(Args)]
#[command(next_help_heading = "Generation")]
pub struct Generation {
    /// Most tokens in an answer
    #[arg(
        short = 'n',
        long,
        value_name = "N",
        value_parser = whole::<0, MOST_TOKENS>,
        default_value = "256"
    )]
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
    /// The options that these flags ask for, checked.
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

/// The flags that `chat` and `serve` share.
#[derive(Args)]
pub struct Conversing {
    /// A Jinja template to use in place of the model's
    #[arg(long, value_name = "FILE", value_parser = path, hide_short_help = true)]
    chat_template: Option<PathBuf>,
    /// Variables for the template, such as '{"enable_thinking":false}'
    #[arg(
        long,
        value_name = "JSON",
        value_parser = json_object,
        default_value = "{}",
        hide_short_help = true
    )]
    chat_template_kwargs: Map<String, Value>,
    /// Under --ram, first read the experts of each query's topic, by this profile
    #[arg(long, value_name = "FILE", value_parser = path, hide_short_help = true)]
    profile: Option<PathBuf>,
}

impl Conversing {
    /// The template and the profile that these flags name.
    pub fn setup(&self) -> ConversationSetup {
        ConversationSetup {
            template_file: self.chat_template.clone(),
            template_variables: self.chat_template_kwargs.clone(),
            profile_file: self.profile.clone(),
        }
    }
}

fn json_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

/// Whether an answer is printed while it is generated.
#[derive(Clone, Copy, PartialEq)]
pub enum Echo {
    Text,
    Nothing,
}

impl Echo {
    /// With `--json`, stdout holds only the JSON, which has the answer in it.
    pub fn unless_json(is_json: bool) -> Self {
        if is_json { Self::Nothing } else { Self::Text }
    }
}

/// Generates an answer, and echoes it as it comes. It stops when nobody reads it any more.
pub fn stream(
    engine: &mut Engine,
    prompt: &[u32],
    options: &Options,
    echo: Echo,
) -> Result<Generated> {
    let generated = engine.generate(prompt, options, &mut |event| match event {
        Event::Text(piece) if echo == Echo::Text => print_piece(piece).is_ok(),
        _ => true,
    });
    // The line is ended even if the answer broke off.
    print(if echo == Echo::Text { "\n" } else { "" })?;
    generated.or_broke()
}

/// Unlike [`print`], this fails when the reader has left.
fn print_piece(piece: &str) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(printable_lines(piece).as_bytes())?;
    stdout.flush()
}
