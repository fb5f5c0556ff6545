//! The flags that every measuring command shares, and the request that they make.

use super::machine::{Machine, locate};
use super::{MOST_TOKENS, path, whole};
use crate::axis::Inputs;
use crate::backend::programs::LEAST_SCORED_TOKENS;
use crate::disk::text;
use crate::input::{corpus, prompts, template};
use crate::run::portable::ReferenceFile;
use crate::run::{Executor, Request};
use crate::spec::settings::{AxisName, BackendKind, NeedleGrid, Settings};
use crate::spec::{Variant, quantity};
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum BackendChoice {
    Auto,
    Native,
    Llamacpp,
    #[value(hide = true)]
    Mlx,
    #[value(hide = true)]
    Vllm,
    #[value(hide = true)]
    Sglang,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Backend")]
pub struct Backends {
    /// The linked llama.cpp, or your own build's programs; auto takes the programs if any are named
    #[arg(long, env = "REFRACT_BACKEND", hide_env = true, ignore_case = true)]
    pub backend: Option<BackendChoice>,
    /// The folder with llama.cpp's programs [env: LLAMA_CPP_BIN_DIR]
    #[arg(long, value_name = "DIR", value_parser = path)]
    pub bin_dir: Option<PathBuf>,
    /// For one run of a program, in seconds or as 10m [default: grows with the model and the work]
    #[arg(long, value_name = "TIME", value_parser = duration, hide_short_help = true)]
    timeout: Option<Duration>,
}

fn duration(text: &str) -> Result<Duration> {
    Ok(match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    })
}

fn inherited_bin_dir() -> Option<PathBuf> {
    std::env::var_os("LLAMA_CPP_BIN_DIR")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
}

impl Backends {
    /// Says so, if the build in `LLAMA_CPP_BIN_DIR` gives way to a need for the linked llama.cpp.
    fn passed_over(&self, native_only: Option<&str>) -> Option<String> {
        let is_automatic = self
            .backend
            .is_none_or(|backend| backend == BackendChoice::Auto);
        let folder = inherited_bin_dir().filter(|_| is_automatic)?;
        Some(format!(
            "the build in LLAMA_CPP_BIN_DIR ({}) is not tested, since {} needs the linked llama.cpp; unset the variable or pass --backend native if that is what you mean",
            folder.display(),
            native_only?
        ))
    }
    /// The backend, and the programs' folder. `native_only` names what the programs could not do.
    pub fn choose(
        &self,
        spec_names_programs: bool,
        native_only: Option<&str>,
    ) -> Result<(BackendKind, Option<PathBuf>)> {
        let inherited = inherited_bin_dir();
        let wants_programs = match self.backend.unwrap_or(BackendChoice::Auto) {
            BackendChoice::Auto => {
                self.bin_dir.is_some()
                    || spec_names_programs
                    || (inherited.is_some() && native_only.is_none())
            }
            BackendChoice::Native => false,
            BackendChoice::Llamacpp => true,
            other => bail!(
                "this refract has no {} backend; use native or llamacpp, with a GGUF model",
                other
                    .to_possible_value()
                    .unwrap_or_else(|| "such".into())
                    .get_name()
            ),
        };
        if !wants_programs {
            ensure!(
                self.bin_dir.is_none() && self.timeout.is_none(),
                "--bin-dir and --timeout are for llama.cpp's programs; drop them, or use --backend llamacpp"
            );
            return Ok((BackendKind::Native, None));
        }
        ensure!(
            native_only.is_none(),
            "{} needs the native backend, since llama.cpp's programs cannot do it; drop it, or use --backend native",
            native_only.unwrap_or("")
        );
        Ok((BackendKind::Llamacpp, self.bin_dir.clone().or(inherited)))
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "What to measure")]
pub struct Measuring {
    /// A GGUF, a folder of safetensors, hf:owner/name[/file.gguf] or ollama:name[:tag]
    #[arg(short, long, value_name = "MODEL")]
    pub model: Option<String>,
    /// What candidates are compared with [default: ctk=f16,ctv=f16]
    #[arg(long, value_name = "SPEC", value_parser = super::spec)]
    pub reference: Option<Variant>,
    /// Compare with a saved reference, or with llama-perplexity's base file
    #[arg(long, value_name = "FILE", value_parser = path, conflicts_with_all = ["reference", "corpus", "prompts", "haystack", "chat_template", "save_reference"])]
    reference_file: Option<PathBuf>,
    /// Write the reference as one file that others can score against
    #[arg(long, value_name = "FILE", value_parser = path)]
    pub save_reference: Option<PathBuf>,
    /// Text, JSONL documents or conversations, or a folder of them; repeatable [default: embedded]
    #[arg(long, value_name = "PATH", value_parser = path)]
    pub corpus: Vec<PathBuf>,
    /// JSONL, a JSON array, or one prompt a line [default: embedded]
    #[arg(long, value_name = "FILE", value_parser = path)]
    pub prompts: Option<PathBuf>,
    /// Axes to run [default: kld,trajectory]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub axes: Vec<AxisName>,
    /// Run all four axes
    #[arg(long, conflicts_with = "axes")]
    pub full: bool,
    /// Chunks of the corpus, or all [default: 32]
    #[arg(long, value_name = "N", value_parser = |text: &str| if text.eq_ignore_ascii_case("all") { Ok(usize::MAX) } else { whole::<1, 1_000_000>(text) })]
    pub chunks: Option<usize>,
    /// Tokens in a chunk, of which the second half is scored [default: 512]
    #[arg(short, long, alias = "ctx-size", value_name = "N", value_parser = whole::<8, MOST_TOKENS>)]
    pub ctx: Option<usize>,
    /// Prefill this many tokens of each chunk, and score what follows
    #[arg(long, value_name = "N", value_parser = whole::<0, MOST_TOKENS>)]
    depth: Option<usize>,
    /// Most tokens in an answer [default: 128]
    #[arg(long, value_name = "N", value_parser = whole::<1, 65536>)]
    pub n_predict: Option<usize>,
    /// The context at which memory is given [default: 8192, or the model's if less]
    #[arg(long, value_name = "N", value_parser = whole::<1, MOST_TOKENS>)]
    pub at_ctx: Option<usize>,
    /// Skip the floor: the reference against itself in another batch shape
    #[arg(long)]
    pub no_floor: bool,
    /// Neither read nor write stored results
    #[arg(long)]
    pub no_cache: bool,
    /// Keep whole rows of logits in place of the sketch
    #[arg(long, hide_short_help = true)]
    exact: bool,
    /// For the order of chunks, needles, perturbations and intervals [default: 42]
    #[arg(long, value_name = "N", hide_short_help = true)]
    seed: Option<u64>,
    /// Also measure prefill and decode speed
    #[arg(long, hide_short_help = true)]
    pub speed: bool,
    /// Record every scored token
    #[arg(long, hide_short_help = true)]
    per_token: bool,
    /// Give prompts as they are, without the chat template
    #[arg(long, hide_short_help = true)]
    pub raw: bool,
    /// A Jinja template to use in place of the model's
    #[arg(long, value_name = "FILE", value_parser = path, hide_short_help = true)]
    chat_template: Option<PathBuf>,
    /// Variables for the template, such as '{"enable_thinking":false}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<serde_json::Map<String, serde_json::Value>>(text), hide_short_help = true)]
    chat_template_kwargs: Option<serde_json::Map<String, serde_json::Value>>,
    /// Read chat markers in plain text as tokens
    #[arg(long, hide_short_help = true)]
    parse_special: bool,
    /// Contexts for the needle axis, in tokens [default: 1024,4096]
    #[arg(long, alias = "rniah-lengths", value_name = "N,N", value_delimiter = ',', value_parser = whole::<64, MOST_TOKENS>, hide_short_help = true)]
    pub needle_lengths: Vec<usize>,
    /// Where in the context needles lie [default: 10,50,90]
    #[arg(long, value_name = "PCT,PCT", value_delimiter = ',', value_parser = quantity::percent_up_to_100, hide_short_help = true)]
    pub needle_depths: Vec<f64>,
    /// Needles for each length and depth [default: 3]
    #[arg(long, alias = "rniah-trials", value_name = "N", value_parser = whole::<1, 1000>, hide_short_help = true)]
    pub needle_trials: Option<usize>,
    /// Text to hide needles in [default: generated]
    #[arg(long, alias = "rniah-haystack", value_name = "FILE", value_parser = path, hide_short_help = true)]
    pub haystack: Option<PathBuf>,
    #[command(flatten)]
    pub backends: Backends,
    #[command(flatten)]
    pub machine: Machine,
}

impl Measuring {
    pub fn chosen_axes(&self) -> Option<Vec<AxisName>> {
        let axes: Vec<_> = AxisName::ALL
            .into_iter()
            .filter(|axis| self.full || self.axes.contains(axis))
            .collect();
        (!axes.is_empty()).then_some(axes)
    }

    /// With the axes that were chosen, else the usual two.
    pub fn request(&self, candidates: Vec<Variant>) -> Result<Request> {
        self.request_for(candidates, self.chosen_axes())
    }

    pub fn request_for(
        &self,
        candidates: Vec<Variant>,
        axes: Option<Vec<AxisName>>,
    ) -> Result<Request> {
        let (mut warnings, reference) = (Vec::new(), self.reference.clone().unwrap_or_default());
        let inputs = Inputs {
            corpus: if self.corpus.is_empty() {
                corpus::Corpus::embedded()
            } else {
                let mut own_files = crate::report::folder::OwnFiles::default();
                corpus::read(
                    &self.corpus,
                    &mut |file| own_files.contains(file),
                    &mut warnings,
                )?
            },
            prompts: match &self.prompts {
                Some(file) => prompts::read(file, &mut warnings)?,
                None => prompts::embedded()?,
            },
            haystack: self
                .haystack
                .as_deref()
                .map(|file| text::read(file, 256 << 20))
                .transpose()?,
            chat_template: self
                .chat_template
                .as_deref()
                .map(|file| text::read(file, template::MAX_BYTES))
                .transpose()?,
        };
        let (extra, extra_threads) = crate::compat::extra_flags(
            &std::env::var("REFRACT_LLAMA_EXTRA_FLAGS").unwrap_or_default(),
        )
        .context("REFRACT_LLAMA_EXTRA_FLAGS")?;
        let mut shared = self.machine.shared()?.over(&extra);
        let variants = || candidates.iter().chain([&reference]);
        let native_only = [
            (
                shared.placement.ram.is_some()
                    || variants().any(|variant| variant.placement.ram.is_some()),
                "a RAM budget",
            ),
            (self.exact, "--exact"),
            (self.depth.is_some(), "--depth"),
            (self.per_token, "--per-token"),
            (self.parse_special, "--parse-special"),
            (self.save_reference.is_some(), "--save-reference"),
            (self.reference_file.is_some(), "--reference-file"),
            (
                inputs.corpus.has_conversations(),
                "a corpus of conversations",
            ),
        ];
        let native_only = native_only
            .into_iter()
            .find_map(|(is_needed, what)| is_needed.then_some(what));
        let (backend, bin) = self.backends.choose(
            variants().any(|variant| variant.source.bin.is_some()),
            native_only,
        )?;
        shared.source.bin = bin;
        let build_passed_over = self.backends.passed_over(native_only);
        warnings.extend(build_passed_over.clone());
        warnings.extend(variants().filter_map(Variant::swallowed_setting));
        let reference_file = self
            .reference_file
            .as_deref()
            .map(ReferenceFile::open)
            .transpose()?;
        let model = locate(self.model.as_deref())?;

        let mut settings = self.settings(
            backend,
            axes.clone(),
            model.trained_context().unwrap_or(usize::MAX),
        );
        settings.threads = self
            .machine
            .threads
            .or(extra_threads)
            .unwrap_or(settings.threads);
        if let Some(file) = &reference_file {
            settings = self.under(file, &settings, axes)?;
        }
        warnings.extend(self.idle_flags(&settings));
        warnings.extend(self.doubtful_numbers(&settings, model.trained_context()));
        let scored =
            (settings.ctx - 1 - settings.depth).saturating_mul(settings.chunks.unwrap_or(2).min(4));
        ensure!(
            backend == BackendKind::Native
                || !settings.runs(AxisName::Kld)
                || scored >= LEAST_SCORED_TOKENS,
            "llama-perplexity prints no summary for so few scored tokens; raise --ctx or --chunks"
        );
        Ok(Request {
            model: model.into(),
            reference,
            reference_file,
            candidates,
            shared,
            settings,
            inputs,
            all_must_run: true,
            build_passed_over,
            no_cache: self.no_cache,
            timeout: self.backends.timeout,
            prompts_name: self
                .prompts
                .as_deref()
                .map_or("embedded".into(), crate::wording::file_name),
            executor: Executor::Local,
            command: super::typed_command(),
            warnings,
        })
    }

    fn doubtful_numbers(&self, settings: &Settings, trained: Option<usize>) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some((at_ctx, trained)) = self
            .at_ctx
            .zip(trained)
            .filter(|(at_ctx, trained)| at_ctx > trained)
        {
            warnings.push(format!(
                "--at-ctx {at_ctx} is past the {trained} tokens that the model was trained on, so it is unlikely to work there"
            ));
        }
        let depths = &self.needle_depths;
        if settings.runs(AxisName::Needle)
            && depths.iter().all(|depth| *depth <= 1.0)
            && depths.iter().any(|depth| *depth > 0.0)
        {
            warnings.push("--needle-depths takes percentages, so every needle lies at the very start; write 50 for the middle".into());
        }
        warnings
    }

    /// A warning for each input whose axis does not run.
    fn idle_flags(&self, settings: &Settings) -> Vec<String> {
        let [kld, trajectory, needle, perturbation] = AxisName::ALL.map(|axis| settings.runs(axis));
        let idle = [
            (!kld && !self.corpus.is_empty(), "--corpus"),
            (
                !trajectory && !perturbation && self.prompts.is_some(),
                "--prompts",
            ),
            (!needle && self.haystack.is_some(), "--haystack"),
            (
                !needle && !self.needle_lengths.is_empty(),
                "--needle-lengths",
            ),
            (!needle && !self.needle_depths.is_empty(), "--needle-depths"),
            (!needle && self.needle_trials.is_some(), "--needle-trials"),
        ];
        idle.into_iter()
            .filter(|flag| flag.0)
            .map(|(_, flag)| format!("{flag} has no effect, since no axis that reads it runs"))
            .collect()
    }

    fn settings(
        &self,
        backend: BackendKind,
        axes: Option<Vec<AxisName>>,
        trained: usize,
    ) -> Settings {
        let ctx = self.ctx.unwrap_or(512);
        let depth = self.depth.unwrap_or(ctx / 2);
        let mut lengths = if self.needle_lengths.is_empty() {
            [1024, 4096]
                .map(|length| length.min(trained.saturating_sub(32)))
                .into()
        } else {
            self.needle_lengths.clone()
        };
        lengths.sort_unstable();
        lengths.dedup();
        Settings {
            backend,
            axes: axes.unwrap_or(AxisName::USUAL.into()),
            ctx: ctx.max(depth + ctx / 2),
            depth,
            chunks: Some(self.chunks.unwrap_or(32)).filter(|chunks| *chunks != usize::MAX),
            n_predict: self.n_predict.unwrap_or(128),
            seed: self.seed.unwrap_or(42),
            exact: self.exact,
            floor: !self.no_floor,
            threads: self.machine.threads(),
            at_ctx: self.at_ctx.unwrap_or(trained.clamp(256, 8192)),
            raw: self.raw,
            parse_special: self.parse_special,
            chat_template_kwargs: self.chat_template_kwargs.clone().unwrap_or_default(),
            needle: NeedleGrid {
                lengths,
                depths_pct: if self.needle_depths.is_empty() {
                    vec![10.0, 50.0, 90.0]
                } else {
                    self.needle_depths.clone()
                },
                trials: self.needle_trials.unwrap_or(3),
            },
            per_token: self.per_token,
            speed: self.speed,
            free_answers: false,
        }
    }

    /// A reference file fixes the protocol: a flag may repeat it, or ask for less.
    fn under(
        &self,
        file: &ReferenceFile,
        ours: &Settings,
        axes: Option<Vec<AxisName>>,
    ) -> Result<Settings> {
        let fixed = file.settings(ours);
        let clashes = [
            (self.ctx.is_some() && ours.ctx != fixed.ctx, "--ctx"),
            (self.depth.is_some() && ours.depth != fixed.depth, "--depth"),
            (self.seed.is_some() && ours.seed != fixed.seed, "--seed"),
            (
                self.n_predict.is_some() && ours.n_predict != fixed.n_predict,
                "--n-predict",
            ),
            (self.exact && !fixed.exact, "--exact"),
            (self.raw && !fixed.raw, "--raw"),
            (
                !self.needle_lengths.is_empty() && ours.needle.lengths != fixed.needle.lengths,
                "--needle-lengths",
            ),
            (
                !self.needle_depths.is_empty() && ours.needle.depths_pct != fixed.needle.depths_pct,
                "--needle-depths",
            ),
            (
                self.needle_trials.is_some() && ours.needle.trials != fixed.needle.trials,
                "--needle-trials",
            ),
            (
                self.parse_special && !fixed.parse_special,
                "--parse-special",
            ),
            (
                self.chat_template_kwargs.is_some()
                    && ours.chat_template_kwargs != fixed.chat_template_kwargs,
                "--chat-template-kwargs",
            ),
        ];
        if let Some((_, flag)) = clashes.iter().find(|clash| clash.0) {
            bail!("the reference file was made with another {flag}; drop the flag");
        }
        if let Some(axis) = axes.iter().flatten().find(|axis| !fixed.runs(**axis)) {
            bail!(
                "the reference file does not hold the {} axis; save it again with that axis",
                axis.name()
            );
        }
        Ok(Settings {
            axes: axes.unwrap_or(fixed.axes.clone()),
            chunks: if self.chunks.is_some() {
                ours.chunks
            } else {
                fixed.chunks
            },
            ..fixed
        })
    }
}
