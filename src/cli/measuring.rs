//! The flags that every measuring command shares.

use super::backends::Backends;
use super::invocation::{self, as_recorded};
use super::machine::{MODEL_HELP, Machine, Offloading};
use crate::axis::{AxisName, Choices};
use crate::compat::ExtraFlags;
use crate::failure::OrBroke;
use crate::notice;
use crate::record::Sources;
use crate::report::folder::OwnFiles;
use crate::run::{Allowance, Asked, Request, Run};
use crate::spec::Variant;
use crate::spec::flag::{path, spec, whole};
use crate::wording::{size, without_home};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

const FIXED_BY_A_REFERENCE_FILE: [&str; 7] = [
    "reference",
    "corpus",
    "prompts",
    "haystack",
    "task",
    "chat_template",
    "save_reference",
];

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "What to measure")]
pub struct Measuring {
    #[arg(short, long, value_name = "MODEL", help = MODEL_HELP)]
    pub model: Option<String>,
    /// What candidates are compared with [default: ctk=f16,ctv=f16]
    #[arg(long, value_name = "SPEC", value_parser = spec)]
    pub reference: Option<Variant>,
    /// Compare with a saved reference, or with llama-perplexity's base file
    #[arg(long, value_name = "FILE", value_parser = path)]
    #[arg(conflicts_with_all = FIXED_BY_A_REFERENCE_FILE)]
    pub reference_file: Option<PathBuf>,
    /// Write the reference as one file that others can score against
    #[arg(long, value_name = "FILE", value_parser = path)]
    pub save_reference: Option<PathBuf>,
    #[command(flatten)]
    pub choices: Choices,
    /// Neither read nor write stored results
    #[arg(long)]
    #[arg(help_heading = "Running")]
    pub no_cache: bool,
    /// Workers side by side, each with one GPU or a share of the cores [default: 1]
    #[arg(short, long, value_name = "N", value_parser = whole::<1, 256>)]
    #[arg(help_heading = "Running")]
    pub jobs: Option<usize>,
    #[command(flatten)]
    pub backends: Backends,
    #[command(flatten)]
    pub machine: Machine,
    #[command(flatten)]
    pub offloading: Offloading,
    #[command(flatten)]
    pub allowance: Allowance,
}

impl Measuring {
    /// Reads the files that these flags name.
    pub fn asked(&self) -> Result<Asked> {
        let mut warnings = Vec::new();
        let mut own_files = OwnFiles::default();
        let inputs = self
            .choices
            .read_inputs(&mut |file| own_files.contains(file), &mut warnings)?;
        let extra = ExtraFlags::from_environment()?;
        let jobs = self.jobs.unwrap_or(1);
        let threads = self.machine.threads.or(extra.threads);
        Ok(Asked {
            model: self.model.clone(),
            reference: self.reference.clone().unwrap_or_default(),
            reference_file: self.reference_file.clone(),
            shared: self.machine.shared()?.over(&extra.shared),
            choices: self.choices.clone(),
            inputs,
            backend: self.backends.options(),
            threads: threads.unwrap_or_else(|| (self.machine.threads() / jobs).max(1)),
            jobs,
            vram: self.offloading.vram,
            allowance: self.allowance,
            no_cache: self.no_cache,
            command: invocation::typed_command(),
            sources: self.sources(),
            warnings,
        })
    }

    fn sources(&self) -> Sources {
        let choices = &self.choices;
        let named = |name: &String| without_home(name);
        Sources {
            model: self.model.as_ref().map(named),
            corpus: choices
                .corpus
                .iter()
                .map(|path| as_recorded(path))
                .collect(),
            prompts: choices.prompts.as_deref().map(as_recorded),
            tasks: choices.of_axes.task.task.iter().map(named).collect(),
            chat_template: choices.chat_template.as_deref().map(as_recorded),
            ..invocation::sources()
        }
    }

    /// With the axes that these flags choose.
    pub fn request(&self, candidates: Vec<Variant>) -> Result<Request> {
        self.asked()?
            .into_request(candidates, self.choices.chosen_axes())
    }

    /// With the axes that a command needs.
    pub fn request_on(&self, axes: Vec<AxisName>, candidates: Vec<Variant>) -> Result<Request> {
        self.asked()?.into_request(candidates, Some(axes))
    }

    /// Starts a run, and saves its reference first if that was asked for.
    pub fn start(&self, request: Request) -> Result<Run> {
        if self.save_reference.is_some() {
            request.check_can_be_saved()?;
        }
        let mut run = Run::start(request)?;
        if let Some(file) = &self.save_reference {
            run.save_reference(file).or_broke()?;
            let bytes = std::fs::metadata(file)?.len();
            notice::note(format!(
                "wrote the reference to {} ({})",
                file.display(),
                size(bytes)
            ));
        }
        Ok(run)
    }
}

/// Commands that write weights score them by KLD, whatever other axes were chosen.
pub fn with_kld(mut axes: Vec<AxisName>) -> Vec<AxisName> {
    if !axes.contains(&AxisName::Kld) {
        axes.insert(0, AxisName::Kld);
    }
    axes
}
