//! `refract ternary`: converts, and then scores and gates as any other variant.

use super::limits::Limits;
use super::machine::locate;
use super::measuring::Measuring;
use super::output::{Output, exit_for};
use super::{Exit, MOST_TOKENS, path, whole};
use crate::document::{Block, Document, THREE_DIGITS};
use crate::model::ModelFile;
use crate::record::{self, Candidate, Status, Verdict};
use crate::report::{self, ternary as blocks};
use crate::spec::settings::AxisName;
use crate::spec::{Variant, quantity};
use crate::verdict::gate::Rules;
use crate::verdict::judging::{Purpose, judged};
use crate::weights::ternary::{self, Options, Resources, Selection, speed};
use crate::wording::size;
use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Ternary {
    /// The GGUF to write
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = path)]
    target: Option<PathBuf>,
    /// tq2_0 (CPU, Metal), tq1_0 (the smallest; CPU) or q2_0 (CPU, CUDA, Metal; rows of 64)
    #[arg(long = "type", value_name = "TYPE", default_value = "tq2_0")]
    kind: String,
    /// Quantize the other weights to this type, such as q8_0
    #[arg(long, value_name = "TYPE")]
    rest: Option<String>,
    /// Convert this share of the MoE layers, those that cost least first
    #[arg(long, value_name = "PCT", value_parser = quantity::percent_up_to_100, conflicts_with_all = ["max_size", "layers"])]
    share: Option<f64>,
    /// Convert as few layers as bring the file to this size
    #[arg(long, value_name = "SIZE", value_parser = quantity::size, conflicts_with = "layers")]
    max_size: Option<u64>,
    /// Convert these layers, such as 4,8-11
    #[arg(long, value_name = "N,N-N", value_delimiter = ',', value_parser = layer_range)]
    layers: Vec<std::ops::RangeInclusive<usize>>,
    /// Text to calibrate on [default: embedded]
    #[arg(long, value_name = "FILE", value_parser = path)]
    calibration: Option<PathBuf>,
    /// Tokens of it to use
    #[arg(long, value_name = "N", value_parser = whole::<1, MOST_TOKENS>, default_value_t = ternary::DEFAULT_TOKENS)]
    calibration_tokens: usize,
    /// Least-squares scales alone: quick, and much worse
    #[arg(long, conflicts_with = "calibration_tokens")]
    no_calibration: bool,
    /// Do not measure the whole model's KLD
    #[arg(long, conflicts_with_all = ["compare", "baseline"])]
    no_score: bool,
    /// Score this variant of the source beside it, such as quant=q2_k; repeatable
    #[arg(long, value_name = "SPEC", value_parser = super::spec)]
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
    #[arg(long, value_name = "GB/S", value_parser = bandwidth, requires = "bench", hide_short_help = true)]
    memory_bandwidth: Option<f64>,
    /// For --bench: the bandwidth of the disk or PCIe link that experts load over, in GB/s
    #[arg(long, alias = "disk-bandwidth", value_name = "GB/S", value_parser = bandwidth, requires = "bench", hide_short_help = true)]
    link_bandwidth: Option<f64>,
    /// For --bench: the share of misses that a prefetcher would foresee
    #[arg(long, value_name = "PCT", value_parser = quantity::percent_up_to_100, default_value = "80%", hide_short_help = true)]
    prefetch_accuracy: f64,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    output: Output,
}

fn layer_range(text: &str) -> Result<std::ops::RangeInclusive<usize>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(whole::<0, 4096>(first)?..=whole::<0, 4096>(last)?)
        .filter(|range| !range.is_empty())
        .context("a range must ascend")
}

fn bandwidth(text: &str) -> Result<f64> {
    Some(1e9 * quantity::non_negative(text.to_lowercase().trim_end_matches("gb/s"))?)
        .filter(|rate| (1.0..1e18).contains(rate))
        .context("a bandwidth must be above 0")
}

impl Ternary {
    pub fn run(self) -> Result<Exit> {
        let selection = match self.max_size {
            _ if !self.layers.is_empty() => {
                Selection::Layers(self.layers.iter().cloned().flatten().collect())
            }
            Some(bytes) => Selection::MaxSize(bytes),
            None => Selection::Share(self.share.unwrap_or(100.0)),
        };
        let calibration_tokens = if self.no_calibration {
            0
        } else {
            self.calibration_tokens
        };
        let options = Options {
            experts_type: self.kind.clone(),
            rest: self.rest.clone(),
            selection,
            calibration: self.calibration.clone(),
            calibration_tokens,
        };
        let (rules, resources) = (
            self.limits.rules()?,
            Resources {
                threads: self.measuring.machine.threads(),
                ram: self.measuring.machine.ram,
            },
        );
        ensure!(
            rules.is_empty() || !(self.dry_run || self.bench || self.sample.is_some()),
            "--dry-run, --sample and --bench give no verdict; drop them or the limits"
        );
        self.measuring.machine.start_pool();
        let header = self
            .measuring
            .model
            .as_deref()
            .map(Path::new)
            .filter(|path| {
                path.is_file() && (self.dry_run || (self.bench && self.target.is_none()))
            });
        let source = header.map_or_else(
            || locate(self.measuring.model.as_deref()),
            ModelFile::open_headers,
        )?;
        let needs = ternary::needs(&source, &options, resources.threads)?;
        crate::run::trial_load::check(&source, &Variant::default())?;
        let show = |value, blocks| {
            self.output.show(
                "ternary",
                &value,
                &Document {
                    title: format!("Ternary experts for {}", source.name()),
                    blocks,
                },
            )
        };
        if self.dry_run {
            let said = format!(
                "{} of {} MoE layers would become {} (llama.cpp runs it on: {}). The output, and so the disk needed, is about {}, against the source's {}. Converting needs up to {} of memory.",
                needs.ternary_layers,
                needs.moe_layers,
                self.kind,
                needs.devices,
                size(needs.output_bytes),
                size(source.weight_bytes()),
                size(needs.memory_bytes)
            );
            return show(json!(needs), vec![Block::Text(said)]);
        }
        if let Some(count) = self.sample {
            let sampled = ternary::sample(&source, &options, count)?;
            return show(json!({ "experts": sampled }), blocks::samples(&sampled));
        }
        if self.bench {
            if let Some(target) = self.target.as_ref().filter(|target| !target.exists()) {
                ternary::convert(&source, target, &options, resources)?;
            }
            let machine = speed::Machine {
                memory_bandwidth: self.memory_bandwidth,
                link_bandwidth: self.link_bandwidth,
                prefetch_accuracy: self.prefetch_accuracy / 100.0,
            };
            let speeds = speed::measure(
                &source,
                self.target
                    .as_deref()
                    .map(ModelFile::open)
                    .transpose()?
                    .as_ref(),
                &options,
                machine,
                resources,
            )?;
            return show(json!(speeds), blocks::speeds(&speeds));
        }
        let target = self
            .target
            .as_ref()
            .context("no output was given; add -o OUT.gguf")?;
        let mut ours = Variant::default().named("ternary");
        ours.source.model = Some(target.to_string_lossy().into());
        if !self.no_score {
            return self.convert_and_score(&source, ours, &options, resources, &rules);
        }
        let converted = ternary::convert(&source, target, &options, resources)?;
        converted.warnings.iter().for_each(crate::notice::warn);
        let verdict = (!rules.is_empty()).then(|| {
            let unscored = Candidate {
                ternary: Some(converted.clone()),
                ..Candidate::unmeasured(&ours, Status::Ok, None)
            };
            rules.conclude(rules.limit_checks(&unscored, None))
        });
        let (exit, verdict) = (
            verdict
                .as_ref()
                .map_or(Exit::Done, |gate| exit_for(gate.outcome)),
            verdict.map(Verdict::Gate),
        );
        let parts = blocks::layers(&converted)
            .into_iter()
            .chain([blocks::headline(&converted)])
            .chain(blocks::plots(&converted).into_iter().map(Block::Plot));
        show(
            json!({ "ternary": converted, "verdict": verdict }),
            parts
                .chain(verdict.iter().flat_map(report::verdict_blocks))
                .collect(),
        )
        .map(|_| exit)
    }

    fn convert_and_score(
        &self,
        source: &ModelFile,
        ours: Variant,
        options: &Options,
        resources: Resources,
        rules: &Rules,
    ) -> Result<Exit> {
        let mut axes = super::limits::axes_for(rules, self.measuring.chosen_axes())?;
        if !axes.contains(&AxisName::Kld) {
            axes.insert(0, AxisName::Kld);
        }
        let request = |candidates| self.measuring.request_for(candidates, Some(axes.clone()));
        // Whatever would stop the scoring must show before the conversion, not after it.
        let rehearsal = request(self.compare.clone())?;
        if !rules.is_empty() {
            rehearsal.insist_on_named_build()?;
        }
        crate::run::Run::start(rehearsal)?;
        let converted = ternary::convert(
            source,
            ours.source.model.as_deref().unwrap_or_default().as_ref(),
            options,
            resources,
        )?;
        let mut request = request([ours].into_iter().chain(self.compare.clone()).collect())?;
        request.settings.speed |= rules.limits.iter().any(|(figure, _)| figure.is_speed());
        request.warnings.extend(
            converted
                .warnings
                .iter()
                .cloned()
                .chain(options.overlap_with(&request.inputs.corpus.joined())?),
        );
        let mut record = super::score::start(&self.measuring, request)?.measure_all()?;
        record.candidates[0].ternary = Some(converted);
        record.warnings.extend(
            record.candidates[1..]
                .iter()
                .filter_map(|other| beats(other, &record.candidates[0]))
                .collect::<Vec<_>>(),
        );
        if !rules.is_empty() {
            // The limits are on the ternary model alone.
            let others = record.candidates.split_off(1);
            record = judged(record, rules, Purpose::Gate)?;
            record.candidates.extend(others);
        }
        self.output.publish(&record)
    }
}

fn beats(other: &Candidate, ours: &Candidate) -> Option<String> {
    let figures = |cell: &Candidate| {
        Some((
            cell.effective.as_ref()?.weight_bytes,
            cell.mean_kld()?.value,
        ))
    };
    let ((bytes, kld), (our_bytes, our_kld)) = (figures(other)?, figures(ours)?);
    (bytes <= our_bytes && kld < our_kld && !record::pairing::indistinguishable(other, ours)).then(|| {
        format!("{} is both smaller ({} against {}) and closer (mean KLD {} against {}) than the ternary model; use it instead", other.name, size(bytes), size(our_bytes), THREE_DIGITS(kld), THREE_DIGITS(our_kld))
    })
}
