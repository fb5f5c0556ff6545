//! `refract quantize`: writes quants, and then scores them beside the nearest stock ones.

use super::Exit;
use super::calibrating::Calibrating;
use super::measuring::{Measuring, with_kld};
use super::output::Output;
use crate::ggml::TensorType;
use crate::input::Chunk;
use crate::model::ModelFile;
use crate::notice;
use crate::report::quantize as shown;
use crate::run::{Request, Run, in_process, locate_model, trial_load};
use crate::spec::flag::{path, spec};
use crate::spec::{Recipe, Variant, quantity};
use crate::weights::calibration::{self, Calibration};
use crate::weights::output::Destination;
use crate::weights::quantize::{Goal, Job, Made, Options, ProbeChoice, Rounding};
use crate::weights::{imatrix, preset};
use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use serde_json::json;
use std::path::PathBuf;

const SEARCHED_GOALS: [&str; 4] = ["size", "bits", "like", "max_kld"];

#[derive(Args)]
#[command(group = ArgGroup::new("goal").required(true).multiple(true))]
pub struct Quantize {
    /// The GGUF to write, or a folder for files with conventional names
    #[arg(short = 'o', long = "output", value_name = "PATH", value_parser = path)]
    #[arg(required_unless_present = "dry_run")]
    target: Option<PathBuf>,
    /// The best file of at most this size, such as 4.5G; a list gives a file for each
    #[arg(long, group = "goal", value_name = "SIZE", value_delimiter = ',')]
    #[arg(value_parser = quantity::size)]
    #[arg(help_heading = "Goal")]
    size: Vec<u64>,
    /// The best file with at most this many bits for each weight
    #[arg(long, group = "goal", value_name = "N", value_delimiter = ',', value_parser = bits)]
    #[arg(help_heading = "Goal")]
    bits: Vec<f64>,
    /// The best file that is no larger than this stock quant, such as q4_k_m
    #[arg(long, group = "goal", value_name = "PRESET", value_delimiter = ',')]
    #[arg(help_heading = "Goal")]
    like: Vec<String>,
    /// The smallest file whose mean KLD is surely under this
    #[arg(long, group = "goal", value_name = "X", value_parser = kld_limit)]
    #[arg(conflicts_with_all = ["size", "bits", "like", "reference", "reference_file"])]
    #[arg(help_heading = "Goal")]
    max_kld: Option<f64>,
    /// A stock quant, as llama-quantize makes it
    #[arg(long, group = "goal", value_name = "PRESET", value_delimiter = ',')]
    #[arg(conflicts_with_all = SEARCHED_GOALS)]
    #[arg(help_heading = "Goal")]
    quant: Vec<String>,
    /// The types in this file, as llama-quantize's --tensor-type-file reads it
    #[arg(long, group = "goal", alias = "tensor-type-file", value_name = "FILE")]
    #[arg(value_parser = path, conflicts_with_all = SEARCHED_GOALS)]
    #[arg(help_heading = "Goal")]
    recipe: Option<PathBuf>,
    /// An importance matrix, or auto [default: auto; with --quant or --recipe, none]
    #[arg(long, value_name = "FILE", value_parser = path)]
    imatrix: Option<PathBuf>,
    #[command(flatten)]
    calibrating: Calibrating,
    /// The only tensor types that the search may use, such as q4_k,q5_k,q6_k,q8_0
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = TensorType::for_weights)]
    #[arg(conflicts_with_all = ["quant", "recipe"])]
    types: Vec<TensorType>,
    /// What gets a probe of its own
    #[arg(long, default_value = "auto", conflicts_with_all = ["quant", "recipe"])]
    #[arg(hide_short_help = true)]
    probes: ProbeChoice,
    /// How values are rounded [default: feedback; with --quant or --recipe, plain]
    #[arg(long)]
    rounding: Option<Rounding>,
    /// Split each file into shards of at most this size
    #[arg(long, alias = "split-max-size", value_name = "SIZE", value_parser = quantity::size)]
    split_size: Option<u64>,
    /// Do not score the files on the corpus
    #[arg(long, conflicts_with_all = ["compare", "corpus", "chunks", "axes", "full"])]
    no_score: bool,
    /// Score this variant beside them, such as model=theirs.gguf; repeatable
    #[arg(long, value_name = "SPEC", value_parser = spec)]
    compare: Vec<Variant>,
    /// Print the sizes, the probes and the disk and memory needed, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    output: Output,
}

fn bits(text: &str) -> Result<f64> {
    let bits = quantity::non_negative(text.to_lowercase().trim_end_matches("bpw"))?;
    ensure!(
        bits <= 32.0,
        "a weight takes at most 32 bits; write it like 4.5"
    );
    Ok(bits)
}

fn scored_chunks(rehearsal: Request) -> Result<Vec<Chunk>> {
    let run = Run::plan(rehearsal)?;
    run.check_fits()?;
    Ok(run.chunks().to_vec())
}

fn kld_limit(text: &str) -> Result<f64> {
    let limit = quantity::non_negative(text)?;
    ensure!(
        limit > 0.0,
        "only the source itself has a KLD of 0; write it like 0.02"
    );
    Ok(limit)
}

impl Quantize {
    pub fn run(self) -> Result<Exit> {
        let goals = self.goals()?;
        let mut options = self.options(&goals)?;
        in_process::start_thread_pool(options.threads);
        let source = locate_model(self.measuring.model.as_deref())?;
        trial_load::check(&source, &Variant::default())?;
        let runs_the_model = options.imatrix.is_some() || options.has_feedback();
        if runs_the_model && !self.dry_run {
            let tokens = options.calibration.ctx;
            let vram = self.measuring.offloading.vram;
            options.placed = in_process::fitted(&source, &options.placed, tokens, vram)?;
        }
        let job = Job::new(&source, &options, &goals)?;

        if self.dry_run {
            let forecast = job.forecast()?;
            notice::warn_all(&job.warnings);
            let document = shown::forecast(&forecast, &source);
            return self.output.show("quantize", &forecast, &document);
        }
        job.check_room()?;
        if self.no_score {
            self.write_only(job, &source)
        } else {
            self.write_and_score(job, &options, &goals)
        }
    }

    fn goals(&self) -> Result<Vec<Goal>> {
        let mut goals = Vec::new();
        goals.extend(self.size.iter().copied().map(Goal::Size));
        goals.extend(self.bits.iter().copied().map(Goal::Bits));
        goals.extend(
            self.like
                .iter()
                .map(|name| Goal::Like(name.trim().to_lowercase())),
        );
        goals.extend(self.max_kld.map(Goal::MaxKld));

        let mut recipes = Vec::new();
        for name in &self.quant {
            recipes.push(self.recipe_with(Some(name.trim().to_lowercase())));
        }
        recipes.dedup();
        if self.quant.is_empty() {
            recipes.push(self.recipe_with(None));
        }
        for recipe in &recipes {
            goals.extend(preset::Options::of_recipe(recipe)?.map(Goal::Given));
        }
        Ok(goals)
    }

    fn recipe_with(&self, quant: Option<String>) -> Recipe {
        Recipe {
            quant,
            tensor_type_file: self.recipe.clone(),
            imatrix: self.imatrix.clone(),
            ..Recipe::default()
        }
    }

    fn options(&self, goals: &[Goal]) -> Result<Options> {
        let searches = goals.iter().any(Goal::is_searched);
        let text = self.calibration();
        let imatrix = match imatrix::Source::of_recipe(&self.recipe_with(None))? {
            Some(file @ imatrix::Source::File(_)) => Some(file),
            None if !searches => None,
            _ => Some(imatrix::Source::Auto(text.clone())),
        };
        let makes_matrix = matches!(imatrix, Some(imatrix::Source::Auto(_)));
        let rounding = self.rounding.unwrap_or(if searches {
            Rounding::Feedback
        } else {
            Rounding::Plain
        });
        ensure!(
            searches
                || makes_matrix
                || rounding == Rounding::Feedback
                || self.calibrating.options() == calibration::Options::default(),
            "the calibration text has no effect here; add --imatrix auto to make a matrix on it"
        );

        let target = self.target.clone().unwrap_or(".".into());
        let machine = &self.measuring.machine;
        Ok(Options {
            destination: Destination::of(&target, goals.len()),
            inputs: self.inputs(),
            split_bytes: self.split_size,
            imatrix,
            calibration: text,
            types: self.types.clone(),
            probes: self.probes,
            rounding,
            placed: machine.shared()?,
            threads: machine.threads(),
            run_memory: self.measuring.allowance.run_memory,
            no_cache: self.measuring.no_cache,
        })
    }

    fn inputs(&self) -> Vec<PathBuf> {
        let mut inputs = Vec::from_iter(self.recipe.clone());
        for variant in self.compare.iter().chain(&self.measuring.reference) {
            inputs.extend(variant.paths());
        }
        inputs
    }

    /// The user's own text is read as the corpus is.
    fn calibration(&self) -> calibration::Options {
        let mut text = self.calibrating.options();
        if !text.paths.is_empty() {
            let choices = &self.measuring.choices;
            text.chat_template = choices.chat_template.clone();
            text.parse_special = choices.parse_special;
        }
        text
    }

    fn write_only(&self, job: Job, source: &ModelFile) -> Result<Exit> {
        let made = job.run(None)?;
        notice::warn_all(&made.warnings);
        let value = json!({ "quantize": made.quantization, "warnings": made.warnings });
        let document = shown::unscored(&made.quantization, source);
        self.output.show("quantize", &value, &document)
    }

    fn write_and_score(&self, mut job: Job, options: &Options, goals: &[Goal]) -> Result<Exit> {
        let axes = with_kld(self.measuring.choices.chosen_axes().unwrap_or_default());
        // Whatever would stop the scoring must show before the search, not after it.
        let rehearsal = self
            .measuring
            .request_on(axes.clone(), self.compare.clone())?;
        let corpus = &rehearsal.inputs.corpus;
        if let Some(matrix) = &options.imatrix {
            job.warnings.extend(matrix.overlap_with(corpus)?);
        }
        if goals.iter().any(Goal::is_searched) || options.has_feedback() {
            let fingerprint = Calibration::read(&options.calibration)?.fingerprint();
            job.warnings.extend(fingerprint.warning_if_in(corpus));
        }
        let chunks = scored_chunks(rehearsal)?;

        ensure!(
            self.max_kld.is_none() || chunks.len() > 1,
            "--max-kld holds an interval against the limit, and one chunk gives none; raise \
             --chunks, or give a longer corpus"
        );
        let made = job.run(Some(&chunks))?;
        let mut request = self.measuring.request_on(axes, self.candidates(&made))?;
        request.settings.speed = true;
        request.warnings.extend(made.warnings);
        let mut record = self.measuring.start(request)?.measure_all()?;
        record.quantize = Some(made.quantization);
        self.output.publish(&record)
    }

    fn candidates(&self, made: &Made) -> Vec<Variant> {
        let mut candidates = Vec::new();
        for (file, path) in made.quantization.files.iter().zip(&made.paths) {
            let mut variant = Variant::default().named(&file.name);
            variant.source.model = Some(path.to_string_lossy().into());
            variant.label.group = Some(shown::OUR_GROUP.into());
            candidates.push(variant);
        }
        for recipe in &made.rivals {
            let preset = recipe.quant.as_deref().unwrap_or_default();
            let mut variant = Variant::default().named(&shown::stock_name(preset));
            variant.recipe = recipe.clone();
            variant.label.group = Some(shown::STOCK_GROUP.into());
            candidates.push(variant);
        }
        candidates.extend_from_slice(&self.compare);
        candidates
    }
}
