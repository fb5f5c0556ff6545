//! The flags that say what to measure, and the settings and inputs that they give.

use super::{AxisFlags, AxisName, FULL_GROUP, Inputs, Settings};
use crate::backend::{BackendKind, Need};
use crate::disk::text;
use crate::input::corpus::{self, Corpus};
use crate::input::{prompts, template};
use crate::spec::flag::{MOST_TOKENS, path, whole};
use anyhow::{Result, bail};
use serde_json::{Map, Value};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

const DEFAULT_CHUNKS: usize = 32;
const DEFAULT_CTX: usize = 512;
const DEFAULT_N_PREDICT: usize = 128;
const DEFAULT_SEED: u64 = 42;
const LEAST_DEFAULT_AT_CTX: usize = 256;
const MOST_DEFAULT_AT_CTX: usize = 8192;

/// What the user asked to measure; what was not typed is `None` or empty.
#[derive(Clone, Default, clap::Args)]
pub struct Choices {
    /// Text, documents or conversations as JSONL or Parquet, or a folder; repeatable [default: embedded]
    #[arg(long, value_name = "PATH", value_parser = path)]
    #[arg(help_heading = "Texts")]
    pub corpus: Vec<PathBuf>,
    /// JSONL, a JSON array, Parquet, or one prompt a line [default: embedded]
    #[arg(long, value_name = "FILE", value_parser = path)]
    #[arg(help_heading = "Texts")]
    pub prompts: Option<PathBuf>,
    /// Axes to run [default: what the command needs; in score and sweep kld,trajectory, with task
    /// for --task, or for a server sampled,perplexity]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub axes: Vec<AxisName>,
    /// Run kld, trajectory, needle and perturbation
    #[arg(long, conflicts_with = "axes")]
    pub full: bool,
    /// Chunks of the corpus, or all [default: 32]
    #[arg(long, value_name = "N", value_parser = chunk_count)]
    pub chunks: Option<ChunkCount>,
    /// Tokens in a chunk, of which the second half is scored [default: 512]
    #[arg(short, long, alias = "ctx-size", value_name = "N")]
    #[arg(value_parser = whole::<8, MOST_TOKENS>)]
    pub ctx: Option<usize>,
    /// Prefill this many tokens of each chunk, and score what follows
    #[arg(long, value_name = "N", value_parser = whole::<0, MOST_TOKENS>)]
    pub depth: Option<usize>,
    /// Most tokens in an answer [default: 128, and 512 in a task]
    #[arg(long, value_name = "N", value_parser = whole::<1, 65536>)]
    pub n_predict: Option<usize>,
    /// Prompts that are answered together [default: 32, or as many as fit]
    #[arg(long, value_name = "N", value_parser = group_size, hide_short_help = true)]
    pub group_size: Option<NonZeroUsize>,
    /// The context at which memory is given [default: 8192, or the model's if less]
    #[arg(long, value_name = "N", value_parser = whole::<1, MOST_TOKENS>)]
    pub at_ctx: Option<usize>,
    /// Skip the floor: the reference against itself in another batch shape
    #[arg(long)]
    pub no_floor: bool,
    /// Keep whole rows of logits in place of the sketch
    #[arg(long, hide_short_help = true)]
    pub exact: bool,
    /// For the order of chunks, needles, perturbations and intervals [default: 42]
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub seed: Option<u64>,
    /// Also measure prefill and decode speed
    #[arg(long, hide_short_help = true)]
    pub speed: bool,
    /// Let candidates finish answers that leave the reference's [default: when score writes a page]
    #[arg(long, hide_short_help = true)]
    pub free_answers: bool,
    /// Record every scored token
    #[arg(long, hide_short_help = true)]
    pub per_token: bool,
    /// Give prompts as they are, without the chat template
    #[arg(long, hide_short_help = true)]
    #[arg(help_heading = "Texts")]
    pub raw: bool,
    /// A Jinja template to use in place of the model's
    #[arg(long, value_name = "FILE", value_parser = path, hide_short_help = true)]
    #[arg(help_heading = "Texts")]
    pub chat_template: Option<PathBuf>,
    /// Variables for the template, such as '{"enable_thinking":false}'
    #[arg(long, value_name = "JSON", value_parser = json_object, hide_short_help = true)]
    #[arg(help_heading = "Texts")]
    pub chat_template_kwargs: Option<Map<String, Value>>,
    /// Read chat markers in plain text as tokens
    #[arg(long, hide_short_help = true)]
    #[arg(help_heading = "Texts")]
    pub parse_special: bool,
    #[command(flatten)]
    pub of_axes: AxisFlags,
}

/// A value of `--chunks`.
#[derive(Clone, Copy)]
pub enum ChunkCount {
    All,
    AtMost(usize),
}

fn chunk_count(text: &str) -> Result<ChunkCount> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(ChunkCount::All);
    }
    whole::<1, 1_000_000>(text).map(ChunkCount::AtMost)
}

fn group_size(text: &str) -> Result<NonZeroUsize> {
    Ok(whole::<1, { FULL_GROUP.get() }>(text)?.try_into()?)
}

fn json_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

impl Choices {
    /// `None` if neither `--axes` nor `--full` was typed.
    pub fn chosen_axes(&self) -> Option<Vec<AxisName>> {
        if self.full {
            return Some(self.with_named_tasks(AxisName::scored().collect()));
        }
        let chosen = Vec::from_iter(AxisName::all().filter(|axis| self.axes.contains(axis)));
        (!chosen.is_empty()).then_some(chosen)
    }

    /// What runs if no axes were chosen.
    pub fn usual_axes(&self) -> Vec<AxisName> {
        self.with_named_tasks(AxisName::USUAL.into())
    }

    /// What runs if no axes were chosen, and there are servers among the candidates.
    pub fn usual_axes_with_servers(&self, has_others: bool) -> Vec<AxisName> {
        if !has_others {
            return self.with_named_tasks(AxisName::USUAL_ON_SERVERS.into());
        }
        [self.usual_axes(), vec![AxisName::Sampled]].concat()
    }

    fn with_named_tasks(&self, mut axes: Vec<AxisName>) -> Vec<AxisName> {
        if !self.of_axes.task.task.is_empty() {
            axes.push(AxisName::Task);
        }
        axes
    }

    /// Reads every file that was named. In a corpus's folder, the files for which `is_output`
    /// holds are left out.
    pub fn read_inputs(
        &self,
        is_output: &mut dyn FnMut(&Path) -> bool,
        warnings: &mut Vec<String>,
    ) -> Result<Inputs> {
        let corpus = match &self.corpus[..] {
            [] => Corpus::embedded(),
            paths => corpus::read(paths, is_output, warnings)?,
        };
        let prompts = match &self.prompts {
            Some(file) => prompts::read(file, warnings)?,
            None => prompts::embedded()?,
        };
        let of_axes = self.of_axes.read_inputs(warnings)?;
        let chat_template = match &self.chat_template {
            Some(file) => Some(text::read(file, template::MAX_BYTES)?),
            None => None,
        };
        Ok(Inputs {
            corpus,
            prompts,
            chat_template,
            of_axes,
        })
    }

    /// What these flags need of a backend.
    pub fn needs(&self) -> Vec<Need> {
        let flags = [
            (self.exact, Need::Exact),
            (
                self.depth
                    .is_some_and(|depth| depth < self.ctx.unwrap_or(DEFAULT_CTX) / 2),
                Need::ShallowDepth,
            ),
            (self.parse_special, Need::ParseSpecial),
        ];
        flags
            .into_iter()
            .filter_map(|(is_typed, need)| is_typed.then_some(need))
            .collect()
    }

    /// With the usual axes, and a default for all else that was not typed.
    pub fn settings(
        &self,
        backend: BackendKind,
        threads: usize,
        trained_ctx: Option<usize>,
    ) -> Settings {
        let trained_ctx = trained_ctx.unwrap_or(usize::MAX);
        let ctx = self.ctx.unwrap_or(DEFAULT_CTX);
        let depth = self.depth.unwrap_or(ctx / 2);
        Settings {
            backend,
            axes: self.usual_axes(),
            ctx: ctx.max(depth + ctx / 2),
            depth,
            chunks: match self.chunks {
                None => Some(DEFAULT_CHUNKS),
                Some(ChunkCount::AtMost(chunks)) => Some(chunks),
                Some(ChunkCount::All) => None,
            },
            n_predict: self.n_predict.unwrap_or(DEFAULT_N_PREDICT),
            group_size: self.group_size.unwrap_or(FULL_GROUP),
            shared_prefix: true,
            seed: self.seed.unwrap_or(DEFAULT_SEED),
            exact: self.exact,
            floor: !self.no_floor,
            threads,
            at_ctx: self
                .at_ctx
                .unwrap_or(trained_ctx.clamp(LEAST_DEFAULT_AT_CTX, MOST_DEFAULT_AT_CTX)),
            raw: self.raw,
            parse_special: self.parse_special,
            chat_template_kwargs: self.chat_template_kwargs.clone().unwrap_or_default(),
            of_axes: self.of_axes.settings(trained_ctx, self.n_predict),
            per_token: self.per_token,
            speed: self.speed,
            free_answers: self.free_answers,
        }
    }

    /// A reference file fixes the protocol: a flag that gave `ours` may only repeat what is
    /// `fixed`.
    pub fn check_against(&self, ours: &Settings, fixed: &Settings) -> Result<()> {
        let has_other_kwargs = ours.chat_template_kwargs != fixed.chat_template_kwargs;
        let axes = self.chosen_axes().unwrap_or_else(|| fixed.axes.clone());
        let has_other_length =
            |&axis: &AxisName| ours.n_predict_of(axis) != fixed.n_predict_of(axis);
        let flags = [
            ("--ctx", self.ctx.is_some() && ours.ctx != fixed.ctx),
            ("--depth", self.depth.is_some() && ours.depth != fixed.depth),
            ("--seed", self.seed.is_some() && ours.seed != fixed.seed),
            (
                "--n-predict",
                self.n_predict.is_some() && axes.iter().any(has_other_length),
            ),
            (
                "--group-size",
                self.group_size.is_some() && ours.group_size != fixed.group_size,
            ),
            ("--exact", self.exact && !fixed.exact),
            ("--raw", self.raw && !fixed.raw),
            (
                "--parse-special",
                self.parse_special && !fixed.parse_special,
            ),
            (
                "--chat-template-kwargs",
                self.chat_template_kwargs.is_some() && has_other_kwargs,
            ),
        ];
        let of_axes =
            AxisName::all().filter_map(|name| name.axis().clashing_flag(self, ours, fixed));
        if let Some(flag) = flags_that_hold(flags).into_iter().chain(of_axes).next() {
            bail!("the reference file was made with another {flag}; drop the flag");
        }
        Ok(())
    }

    /// About flags that will do nothing, or probably not what was meant.
    pub fn warnings(&self, settings: &Settings, trained_ctx: Option<usize>) -> Vec<String> {
        let mut warnings = Vec::new();
        for flag in self.idle_flags(settings) {
            warnings.push(format!(
                "{flag} has no effect, since no axis that reads it runs"
            ));
        }
        if let (Some(at_ctx), Some(trained_ctx)) = (self.at_ctx, trained_ctx)
            && at_ctx > trained_ctx
        {
            warnings.push(format!(
                "--at-ctx {at_ctx} is past the {trained_ctx} tokens that the model was trained on, \
                 so it is unlikely to work there"
            ));
        }
        for name in settings.running_axes() {
            warnings.extend(name.axis().doubts_about_flags(self));
        }
        warnings
    }

    fn idle_flags(&self, settings: &Settings) -> Vec<&'static str> {
        let input_flags = |name: AxisName| name.axis().input_flags(self);
        let in_use: Vec<&str> = settings.running_axes().flat_map(input_flags).collect();
        let mut idle = Vec::new();
        for flag in AxisName::all().flat_map(input_flags) {
            if !in_use.contains(&flag) && !idle.contains(&flag) {
                idle.push(flag);
            }
        }
        idle
    }
}

/// From flags that each have a condition, those whose condition holds.
pub(super) fn flags_that_hold<const N: usize>(
    flags: [(&'static str, bool); N],
) -> Vec<&'static str> {
    flags
        .into_iter()
        .filter_map(|(flag, holds)| holds.then_some(flag))
        .collect()
}
