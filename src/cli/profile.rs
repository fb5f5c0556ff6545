//! `refract profile`.

use super::Exit;
use super::machine::{Runnable, Runtime};
use super::output::Output;
use crate::generate::profile::{Profile as ExpertProfile, Workload};
use crate::generate::topics::{self, Classifier};
use crate::input::prompts::{self, Prompt};
use crate::spec::flag::{MOST_TOKENS, path, whole};
use crate::{disk, notice, report};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

/// The name of the profile under `--out`.
pub const PROFILE_FILE: &str = "profile.json";

#[derive(Args)]
pub struct Profile {
    /// Only say which topic this query belongs to; no model is needed
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    route: Option<String>,
    /// Route by this profile's topics
    #[arg(
        long,
        value_name = "FILE",
        value_parser = path,
        requires = "route",
        conflicts_with = "prompts"
    )]
    profile: Option<PathBuf>,
    /// JSONL prompts, each with a `category` [default: six embedded topics]
    #[arg(long, value_name = "FILE", value_parser = path)]
    prompts: Option<PathBuf>,
    /// Tokens of each answer to count
    #[arg(
        short = 'n',
        long,
        value_name = "N",
        value_parser = whole::<0, 65536>,
        default_value = "16"
    )]
    n_predict: usize,
    /// Tokens of context
    #[arg(
        short,
        long,
        value_name = "N",
        value_parser = whole::<8, MOST_TOKENS>,
        default_value = "512"
    )]
    ctx: usize,
    /// Give prompts as they are, without the chat template
    #[arg(long)]
    raw: bool,
    /// Save the profile here [default: profile.json under --out, else in the cache]
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = path)]
    file: Option<PathBuf>,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    output: Output,
}

impl Profile {
    pub fn run(self) -> Result<Exit> {
        let prompts = self.read_prompts()?;
        match &self.route {
            Some(query) => self.show_route(query, &prompts),
            None => self.make_profile(&prompts),
        }
    }

    fn read_prompts(&self) -> Result<Vec<Prompt>> {
        let Some(file) = &self.prompts else {
            return topics::embedded();
        };
        let mut warnings = Vec::new();
        let prompts = prompts::read(file, &mut warnings)?;
        notice::warn_all(&warnings);
        Ok(prompts)
    }

    fn show_route(&self, query: &str, prompts: &[Prompt]) -> Result<Exit> {
        let classifier = match &self.profile {
            Some(file) => ExpertProfile::load(file)?.classifier,
            None => Classifier::train(prompts)?,
        };
        let route = classifier.route(query);
        let document = report::profile::route_document(&route);
        self.output.show("route", &route, &document)
    }

    fn make_profile(&self, prompts: &[Prompt]) -> Result<Exit> {
        let Runnable {
            file: model,
            variant,
        } = self.runtime.open()?;
        let workload = Workload {
            prompts,
            answer_tokens: self.n_predict,
            raw: self.raw,
            context_tokens: self.ctx,
            threads: self.runtime.machine.threads(),
        };
        let profile = ExpertProfile::measure(&model, &variant, &workload)?;

        let destination = self.destination(&profile)?;
        profile.save(&destination)?;
        let hint = match self.output.out {
            Some(_) => "",
            None => ", and add --out DIR for heat maps",
        };
        notice::note(format!(
            "wrote {}; give it to chat or serve with --profile{hint}",
            destination.display()
        ));
        let document = report::profile::document(&profile);
        self.output.show("profile", &profile.to_stored(), &document)
    }

    /// Where the profile is saved: at `--output`, else under `--out`, else in the cache.
    fn destination(&self, profile: &ExpertProfile) -> Result<PathBuf> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        if let Some(folder) = &self.output.out {
            return Ok(folder.join(PROFILE_FILE));
        }
        let cache = disk::cache_subfolder(crate::run::cache::PROFILES)?;
        Ok(cache.join(format!("{}.json", profile.model_sha256)))
    }
}
