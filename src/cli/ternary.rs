//! `refract ternary`: converts, and then scores and gates as any other variant.

use super::Exit;
use super::limits::Limits;
use super::measuring::{Measuring, with_kld};
use super::output::Output;
use crate::document::{Block, Document};
use crate::model::ModelFile;
use crate::notice;
use crate::record::{Candidate, Verdict};
use crate::report::ternary as shown;
use crate::run::{Run, in_process, locate_model, trial_load};
use crate::spec::flag::{MOST_TOKENS, path, spec, whole};
use crate::spec::{Variant, quantity};
use crate::verdict::{Criterion, Rules, rivals};
use crate::weights::Resources;
use crate::weights::ternary::{self, Options, Selection, speed};
use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Ternary {
    /// The GGUF to write
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = path)]
    target: Option<PathBuf>,
    /// tq2_0 (CPU, Metal), tq1_0 (the smallest; CPU) or q2_0 (CPU, CUDA, Metal; rows of 64)
    #[arg(long = "type", value_name = "TYPE", default_value = ternary::DEFAULT_TYPE)]
    kind: String,
    /// Quantize the other weights to this type, such as q8_0
    #[arg(long, value_name = "TYPE")]
    rest: Option<String>,
    /// Convert this share of the MoE layers, those that cost least first
    #[arg(long, value_name = "PCT")]
    #[arg(value_parser = quantity::percent_up_to_100, conflicts_with_all = ["max_size", "layers"])]
    #[arg(help_heading = "Which layers")]
    share: Option<f64>,
    /// Convert as few layers as bring the file to this size
    #[arg(long, value_name = "SIZE", value_parser = quantity::size, conflicts_with = "layers")]
    #[arg(help_heading = "Which layers")]
    max_size: Option<u64>,
    /// Convert these layers, such as 4,8-11
    #[arg(long, value_name = "N,N-N", value_delimiter = ',', value_parser = layer_range)]
    #[arg(help_heading = "Which layers")]
    layers: Vec<RangeInclusive<usize>>,
    /// Text to calibrate on [default: embedded]
    #[arg(long, value_name = "FILE", value_parser = path)]
    calibration: Option<PathBuf>,
    /// Tokens of it to use
    #[arg(long, value_name = "N")]
    #[arg(value_parser = whole::<1, MOST_TOKENS>, default_value_t = ternary::DEFAULT_TOKENS)]
    calibration_tokens: usize,
    /// Least-squares scales alone: quick, and much worse
    #[arg(long, conflicts_with = "calibration_tokens")]
    no_calibration: bool,
    /// Do not measure the whole model's KLD
    #[arg(long, conflicts_with_all = ["compare", "baseline"])]
    no_score: bool,
    /// Score this variant of the source beside it, such as quant=q2_k; repeatable
    #[arg(long, value_name = "SPEC", value_parser = spec)]
    compare: Vec<Variant>,
    /// Print the output's size and the disk and memory needed, and write nothing
    #[arg(long, conflicts_with_all = ["sample", "bench"])]
    dry_run: bool,
    /// Only encode N experts, and report their error and speed
    #[arg(long, value_name = "N", value_parser = whole::<1, 100_000>, conflicts_with = "bench")]
    sample: Option<usize>,
    /// Measure and project speed in place of scoring. Without -o, the source's header is enough
    #[arg(long)]
    bench: bool,
    /// For --bench: another machine's memory bandwidth, in GB/s
    #[arg(long, value_name = "GB/S")]
    #[arg(value_parser = bandwidth, requires = "bench", hide_short_help = true)]
    memory_bandwidth: Option<f64>,
    /// For --bench: the bandwidth of the disk or PCIe link that experts load over, in GB/s
    #[arg(long, alias = "disk-bandwidth", value_name = "GB/S")]
    #[arg(value_parser = bandwidth, requires = "bench", hide_short_help = true)]
    link_bandwidth: Option<f64>,
    /// For --bench: the share of misses that a prefetcher would foresee
    #[arg(long, value_name = "PCT", hide_short_help = true)]
    #[arg(value_parser = quantity::percent_up_to_100, default_value = "80%")]
    prefetch_accuracy: f64,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    output: Output,
}

fn layer_range(text: &str) -> Result<RangeInclusive<usize>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = whole::<0, 4096>(first)?..=whole::<0, 4096>(last)?;
    ensure!(!range.is_empty(), "a range must ascend");
    Ok(range)
}

/// From GB/s to bytes a second.
fn bandwidth(text: &str) -> Result<f64> {
    let gigabytes = quantity::non_negative(text.to_lowercase().trim_end_matches("gb/s"))?;
    let rate = 1e9 * gigabytes;
    ensure!((1.0..1e18).contains(&rate), "a bandwidth must be above 0");
    Ok(rate)
}

impl Ternary {
    pub fn run(self) -> Result<Exit> {
        let rules = self.limits.rules()?;
        let only_looks = self.dry_run || self.bench || self.sample.is_some();
        ensure!(
            rules.is_empty() || !only_looks,
            "--dry-run, --sample and --bench give no verdict; drop them or the limits"
        );
        let threads = self.resources().threads;
        in_process::start_thread_pool(threads);
        let source = self.open_source()?;
        let needs = ternary::needs(&source, &self.options(), threads)?;
        trial_load::check(&source, &Variant::default())?;
        if self.dry_run {
            let forecast = shown::forecast(&needs, &self.kind, source.weight_bytes());
            return self.show(&source, json!(needs), vec![forecast]);
        }
        if let Some(count) = self.sample {
            let sampled = ternary::sample(&source, &self.options(), count)?;
            return self.show(
                &source,
                json!({ "experts": sampled }),
                shown::samples(&sampled),
            );
        }
        if self.bench {
            return self.measure_speed(&source);
        }
        let target = self
            .target
            .as_ref()
            .context("no output was given; add -o OUT.gguf")?;
        if self.no_score {
            self.convert_only(&source, target, &rules)
        } else {
            self.convert_and_score(&source, target, &rules)
        }
    }

    fn options(&self) -> Options {
        let selection = if !self.layers.is_empty() {
            Selection::Layers(self.layers.iter().cloned().flatten().collect())
        } else if let Some(bytes) = self.max_size {
            Selection::MaxSize(bytes)
        } else {
            Selection::Share(self.share.unwrap_or(100.0))
        };
        Options {
            experts_type: self.kind.clone(),
            rest: self.rest.clone(),
            selection,
            calibration: self.calibration.clone(),
            calibration_tokens: if self.no_calibration {
                0
            } else {
                self.calibration_tokens
            },
        }
    }

    fn resources(&self) -> Resources {
        self.measuring.machine.resources()
    }

    /// A file that holds only its header will do where no weights are read.
    fn open_source(&self) -> Result<ModelFile> {
        let name = self.measuring.model.as_deref();
        let reads_no_weights = self.dry_run || (self.bench && self.target.is_none());
        match name.map(Path::new) {
            Some(path) if reads_no_weights && path.is_file() => ModelFile::open_headers(path),
            _ => locate_model(name),
        }
    }

    fn convert(&self, source: &ModelFile, target: &Path) -> Result<ternary::Ternary> {
        ternary::convert(source, target, &self.options(), self.resources())
    }

    fn show(&self, source: &ModelFile, value: Value, blocks: Vec<Block>) -> Result<Exit> {
        let title = format!("Ternary experts for {}", source.name());
        self.output
            .show("ternary", &value, &Document { title, blocks })
    }

    fn measure_speed(&self, source: &ModelFile) -> Result<Exit> {
        let mut converted = None;
        if let Some(target) = &self.target {
            if !target.exists() {
                self.convert(source, target)?;
            }
            converted = Some(ModelFile::open(target)?);
        }
        let machine = speed::Machine {
            memory_bandwidth: self.memory_bandwidth,
            link_bandwidth: self.link_bandwidth,
            prefetch_accuracy: self.prefetch_accuracy / 100.0,
        };
        let speeds = speed::measure(
            source,
            converted.as_ref(),
            &self.options(),
            machine,
            self.resources(),
        )?;
        self.show(source, json!(speeds), shown::speeds(&speeds))
    }

    fn convert_only(&self, source: &ModelFile, target: &Path, rules: &Rules) -> Result<Exit> {
        let conversion = self.convert(source, target)?;
        notice::warn_all(&conversion.warnings);
        let mut verdict = None;
        if !rules.is_empty() {
            let mut unscored = Candidate::unmeasured(&variant_of(target));
            unscored.ternary = Some(conversion.clone());
            verdict = Some(Verdict::Gate(rules.judge_alone(&unscored)));
        }
        let blocks = shown::unscored(&conversion, verdict.as_ref());
        self.show(
            source,
            json!({ "ternary": conversion, "verdict": verdict }),
            blocks,
        )?;
        Ok(Exit::for_verdict(verdict.as_ref()))
    }

    fn convert_and_score(&self, source: &ModelFile, target: &Path, rules: &Rules) -> Result<Exit> {
        let axes = with_kld(rules.axes(self.measuring.choices.chosen_axes())?);
        // Whatever would stop the scoring must show before the conversion, not after it.
        let rehearsal = self
            .measuring
            .request_on(axes.clone(), self.compare.clone())?;
        if !rules.is_empty() {
            rehearsal.insist_on_named_build()?;
        }
        Run::plan(rehearsal)?.check_fits()?;
        let conversion = self.convert(source, target)?;

        let mut candidates = vec![variant_of(target)];
        candidates.extend_from_slice(&self.compare);
        let mut request = self.measuring.request_on(axes, candidates)?;
        request.settings.speed |= rules.has_limit(Criterion::is_speed);
        request.warnings.extend_from_slice(&conversion.warnings);
        let overlap = self.options().overlap_with(&request.inputs.corpus)?;
        request.warnings.extend(overlap);
        let mut record = self.measuring.start(request)?.measure_all()?;
        record.candidates[0].ternary = Some(conversion);
        self.output.publish(&rivals::judge_first(record, rules)?)
    }
}

fn variant_of(converted: &Path) -> Variant {
    let mut variant = Variant::default().named("ternary");
    variant.source.model = Some(converted.to_string_lossy().into());
    variant
}
