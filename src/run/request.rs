//! From what the user asked for to a request that a run can start on.

use super::reference_file::ReferenceFile;
use super::{Allowance, Executor};
use crate::axis::{AxisName, Choices, Inputs, Settings};
use crate::backend::{BackendOptions, Need};
use crate::input::tasks::TaskSource;
use crate::model::{self, ModelFile};
use crate::record::{Record, Sources};
use crate::spec::Variant;
use crate::spec::config::with_home;
use crate::wording::file_name;
use anyhow::{Context, Result, bail, ensure};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

/// What the user asked for, with the texts read but no model found yet.
pub struct Asked {
    pub model: Option<String>,
    pub reference: Variant,
    pub reference_file: Option<PathBuf>,
    /// What variants take unless they set it themselves.
    pub shared: Variant,
    pub choices: Choices,
    pub inputs: Inputs,
    pub backend: BackendOptions,
    /// For each worker.
    pub threads: usize,
    pub jobs: usize,
    /// The most memory to use on all GPUs together.
    pub vram: Option<u64>,
    pub allowance: Allowance,
    pub no_cache: bool,
    /// As it was typed.
    pub command: String,
    pub sources: Sources,
    pub warnings: Vec<String>,
}

/// All that a run starts from.
pub struct Request {
    /// For variants that name none of their own.
    pub model: Rc<ModelFile>,
    pub reference: Variant,
    pub reference_file: Option<ReferenceFile>,
    /// The cells that it starts with.
    pub candidates: Vec<Variant>,
    /// What variants take unless they set it themselves.
    pub shared: Variant,
    pub settings: Settings,
    /// Those of its axes that were asked for, and do not run merely by default.
    pub named_axes: Vec<AxisName>,
    /// Whether the run may lower the settings' group size to fit.
    pub may_regroup: bool,
    /// If a verdict may end it early: the fewest chunks after which.
    pub least_chunks: Option<usize>,
    /// The most workers at one time.
    pub jobs: usize,
    pub allowance: Allowance,
    pub inputs: Inputs,
    pub prompts_name: String,
    /// Whether a candidate that cannot run is an error rather than an `unsupported` cell.
    pub all_must_run: bool,
    /// Why a build that was named will not run, if one will not.
    pub build_passed_over: Option<String>,
    pub no_cache: bool,
    /// For one run of a program.
    pub timeout: Option<Duration>,
    /// The most memory to use on all GPUs together.
    pub vram: Option<u64>,
    pub executor: Executor,
    pub command: String,
    pub sources: Sources,
    pub warnings: Vec<String>,
}

/// The model that `-m` names, downloaded or imported if need be.
pub fn locate_model(name: Option<&str>) -> Result<ModelFile> {
    let name = name.context("no model was given; add -m MODEL")?;
    model::locate(&with_home(name))
}

impl Asked {
    /// Without `axes`, it runs those of the reference file, or else the usual ones.
    pub fn into_request(
        mut self,
        candidates: Vec<Variant>,
        axes: Option<Vec<AxisName>>,
    ) -> Result<Request> {
        ensure!(
            !self.reference.is_served(),
            "a server cannot be the reference, which must score any token; give its model to -m, and the server to --candidate"
        );
        let servers = candidates
            .iter()
            .filter(|candidate| candidate.is_served())
            .count();
        let variants: Vec<&Variant> = candidates.iter().chain([&self.reference]).collect();
        let reference_file = self
            .reference_file
            .as_deref()
            .map(ReferenceFile::open)
            .transpose()?;
        let mut needs = self.needs(&variants, axes.as_deref());
        needs.extend(reference_file.iter().flat_map(ReferenceFile::needs));
        let backend = self.backend.choose(&variants, &needs)?;
        self.shared.source.bin = backend.bin_dir;
        self.warnings.extend(backend.build_passed_over.clone());
        self.warnings
            .extend(variants.into_iter().filter_map(Variant::swallowed_setting));

        let model = locate_model(self.model.as_deref())?;
        let trained_ctx = model.trained_context();
        let mut settings = self
            .choices
            .settings(backend.kind, self.threads, trained_ctx);
        if servers > 0 {
            settings.axes = self
                .choices
                .usual_axes_with_servers(servers < candidates.len());
        }
        if let Some(file) = &reference_file {
            settings = self.settings_under(file, &settings, axes.as_deref())?;
        }
        let mut named_axes = axes.clone().unwrap_or_default();
        if !self.inputs.of_axes.tasks.is_empty() {
            named_axes.push(AxisName::Task);
        }
        if let Some(axes) = axes {
            settings.axes = axes;
        }
        self.warnings
            .extend(self.choices.warnings(&settings, trained_ctx));
        Ok(Request {
            named_axes,
            vram: self.vram,
            model: Rc::new(model),
            reference: self.reference,
            may_regroup: reference_file.is_none() && self.choices.group_size.is_none(),
            least_chunks: None,
            jobs: self.jobs,
            allowance: self.allowance,
            reference_file,
            candidates,
            shared: self.shared,
            settings,
            inputs: self.inputs,
            prompts_name: self
                .choices
                .prompts
                .as_deref()
                .map_or("embedded".into(), file_name),
            all_must_run: true,
            build_passed_over: backend.build_passed_over,
            no_cache: self.no_cache,
            timeout: self.backend.timeout,
            executor: Executor::Local,
            command: self.command,
            sources: self.sources,
            warnings: self.warnings,
        })
    }

    fn needs(&self, variants: &[&Variant], axes: Option<&[AxisName]>) -> Vec<Need> {
        let mut needs = Vec::new();
        let has_budget = |variant: &Variant| variant.placement.ram.is_some();
        if has_budget(&self.shared) || variants.iter().copied().any(has_budget) {
            needs.push(Need::RamBudget);
        }
        if self.vram.is_some() {
            needs.push(Need::Vram);
        }
        needs.extend(self.choices.needs());
        let samples = match axes {
            Some(axes) => axes.contains(&AxisName::Sampled),
            None => variants.iter().any(|variant| variant.is_served()),
        };
        if samples {
            needs.push(Need::Rescoring);
        }
        if self.inputs.corpus.has_conversations() {
            needs.push(Need::Conversations);
        }
        let has_choices = self
            .inputs
            .of_axes
            .tasks
            .iter()
            .any(TaskSource::is_multiple_choice);
        if has_choices && axes.is_none_or(|axes| axes.contains(&AxisName::Task)) {
            needs.push(Need::MultipleChoice);
        }
        needs
    }

    /// A reference file fixes the protocol: a flag may repeat it, or ask for less.
    fn settings_under(
        &self,
        file: &ReferenceFile,
        ours: &Settings,
        axes: Option<&[AxisName]>,
    ) -> Result<Settings> {
        let mut fixed = file.settings(ours);
        self.choices.check_against(ours, &fixed)?;
        for &axis in axes.unwrap_or_default() {
            ensure!(
                axis.axis().can_be_saved(),
                "the {} axis needs the reference itself; drop --reference-file",
                axis.name()
            );
            if !fixed.runs(axis) {
                bail!(
                    "the reference file does not hold the {} axis; save it again with that axis",
                    axis.name()
                );
            }
        }
        if self.choices.chunks.is_some() {
            fixed.chunks = ours.chunks;
        }
        Ok(fixed)
    }
}

impl Request {
    /// Of the run that made its reference file. A base file has none.
    pub(super) fn saved_record(&self) -> Option<&Record> {
        self.reference_file.as_ref()?.record()
    }

    /// A verdict must be on the build that was named.
    pub fn insist_on_named_build(&self) -> Result<()> {
        match &self.build_passed_over {
            Some(why) => bail!("{why}"),
            None => Ok(()),
        }
    }

    /// Refuses axes that no reference file can hold.
    pub fn check_can_be_saved(&self) -> Result<()> {
        for name in self.settings.running_axes() {
            ensure!(
                name.axis().can_be_saved(),
                "a reference file cannot hold the {} axis; leave it out with --axes",
                name.name()
            );
        }
        Ok(())
    }

    /// Lets the cells of a grid fail one by one, and says where they run.
    pub fn for_grid(mut self, executor: Executor) -> Self {
        self.all_must_run = false;
        self.executor = executor;
        self
    }

    /// Makes every side run afresh, with no floor, to see whether figures repeat.
    pub fn for_repeating(mut self) -> Self {
        self.no_cache = true;
        self.settings.floor = false;
        self
    }
}
