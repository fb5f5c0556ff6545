//! `refract profile`.

use super::machine::Runtime;
use super::output::{Output, json};
use super::{Exit, MOST_TOKENS, path, whole};
use crate::document::{Block, Document};
use crate::generate::profile;
use crate::generate::topics::{self, Classifier};
use crate::llama::Shape;
use crate::{disk, notice};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Profile {
    /// Only say which topic this query belongs to; no model is needed
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    route: Option<String>,
    /// Route by this profile's topics
    #[arg(long, value_name = "FILE", value_parser = path, requires = "route", conflicts_with = "prompts")]
    profile: Option<PathBuf>,
    /// JSONL prompts, each with a `category` [default: six embedded topics]
    #[arg(long, value_name = "FILE", value_parser = path)]
    prompts: Option<PathBuf>,
    /// Tokens of each answer to count
    #[arg(short = 'n', long, value_name = "N", value_parser = whole::<0, 65536>, default_value = "16")]
    n_predict: usize,
    /// Tokens of context
    #[arg(short, long, value_name = "N", value_parser = whole::<8, MOST_TOKENS>, default_value = "512")]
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
        let mut warnings = Vec::new();
        let prompts = match &self.prompts {
            Some(file) => crate::input::prompts::read(file, &mut warnings)?,
            None => topics::embedded()?,
        };
        warnings.iter().for_each(notice::warn);
        if let Some(query) = &self.route {
            let route = self
                .profile
                .as_deref()
                .map_or_else(
                    || Classifier::train(&prompts),
                    |path| Ok(profile::Profile::load(path)?.classifier),
                )?
                .route(query);
            let reason = if route.reason.is_empty() {
                "no word speaks for any topic".into()
            } else {
                format!("because of: {}", route.reason.join(", "))
            };
            return self.output.show(
                "route",
                &route,
                &Document {
                    title: "Topic".into(),
                    blocks: vec![Block::Text(format!(
                        "{} (confidence {:.2}), {reason}",
                        route.topic, route.confidence
                    ))],
                },
            );
        }
        let (model, variant) = self.runtime.open()?;
        let found = profile::Profile::measure(
            &model,
            &variant,
            &prompts,
            self.n_predict,
            Shape::single(self.ctx, 1, self.runtime.machine.threads()),
            self.raw,
        )?;
        let chosen = self.file.clone().or(self
            .output
            .out
            .as_ref()
            .map(|folder| folder.join("profile.json")));
        let file = chosen.map_or_else(
            || {
                disk::cache_subfolder(crate::run::cache::PROFILES)
                    .map(|folder| folder.join(format!("{}.json", found.model_sha256)))
            },
            Ok,
        )?;
        disk::write(&file, json(&found)?)?;
        notice::note(format!(
            "wrote {}; give it to chat or serve with --profile{}",
            file.display(),
            if self.output.out.is_some() {
                ""
            } else {
                ", and add --out DIR for heat maps"
            }
        ));
        self.output.show(
            "profile",
            &found,
            &Document {
                title: format!("Which experts of {} fire", found.model),
                blocks: crate::report::profile::blocks(&found),
            },
        )
    }
}
