//! What llama.cpp's programs can do, and what a given build refuses.

use super::runner::Runner;
use super::{Build, Programs, base_file, flags};
use crate::backend::description::reads_variable;
use crate::backend::{
    Backend, Capabilities, Content, Detail, Driver, Fact, Hardware, Installation, Launch,
    SKETCH_BYTES,
};
use crate::input::Part;
use crate::llama::{self, compatibility};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;

/// About what one token of an answer takes in the store.
const ANSWER_TOKEN_BYTES: u64 = 190;
/// A library for the CPU, which a build lists among its devices.
const BLAS: &str = "BLAS:";
/// The flags that `selftest` looks for.
const SURVEYED_FLAGS: [&str; 11] = [
    "-ctk",
    "-ctv",
    "-fa",
    "-ub",
    "-ngl",
    "-ot",
    "-ts",
    "--n-cpu-moe",
    "--no-repack",
    "--kl-divergence",
    "-lv",
];

pub struct ProgramsDriver;

impl Driver for ProgramsDriver {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            detail: Detail::ClippedLogits,
            teacher_forcing: false,
            scores_texts: false,
            continues_texts: true,
            timing: true,
            sampling: false,
            takes_tokens: false,
            paging: false,
            fitting: false,
        }
    }

    fn in_words(&self) -> &'static str {
        "llama.cpp's programs"
    }

    fn kld_method(&self, _: bool) -> &'static str {
        "sketched 16-bit"
    }

    fn find(&self, variant: &Variant) -> Result<Installation> {
        let build = Build::find(variant.source.bin.as_deref(), &variant.environment())?;
        Installation::new(build.sha256.clone(), build.pins.clone(), &build)
    }

    fn check(
        &self,
        installation: &Installation,
        model: &ModelFile,
        variant: &Variant,
    ) -> Result<()> {
        compatibility::check(model, variant)?;
        flags::check(&installation.details()?, variant)
    }

    /// Only a warning, since a sweep may set a fork's variable on a stock build too.
    fn check_variable(&self, installation: &Installation, name: &str) -> Result<Option<String>> {
        let build: Build = installation.details()?;
        if reads_variable(&build.files, name)? {
            return Ok(None);
        }
        Ok(Some(format!(
            "its build never reads {name}, so that setting has no effect"
        )))
    }

    fn check_content(&self, content: &Content) -> Result<()> {
        let Content::Chunk(chunk) = content else {
            return Ok(());
        };
        let first_with_row = base_file::first_scored_position(chunk.tokens.len());
        ensure!(
            chunk
                .scored
                .iter()
                .all(|run| run.part == Part::Text && run.positions.start >= first_with_row),
            "llama-perplexity scores only the second half of a chunk of plain text, and this run has \
             other chunks; raise --depth, save any reference file from plain text, or use \
             --backend native"
        );
        Ok(())
    }

    /// A build has its own GPU backends, which the linked llama.cpp does not see.
    fn devices(
        &self,
        installation: &Installation,
        environment: &BTreeMap<String, String>,
    ) -> Result<Hardware> {
        let build: Build = installation.details()?;
        let accelerators = build.devices(environment)?;
        let mut gpus = accelerators.clone();
        gpus.retain(|name| !name.starts_with(BLAS));
        let mut devices = vec![llama::hardware()?];
        devices.extend(accelerators);
        Ok(Hardware {
            devices,
            has_gpu: !gpus.is_empty(),
            gpus,
        })
    }

    fn recorded_bytes(&self, content: &Content, _: usize, _: bool) -> u64 {
        let each = match content {
            Content::Chunk(_) => SKETCH_BYTES,
            Content::Group(_) | Content::Stems(_) => ANSWER_TOKEN_BYTES,
        };
        content.compared_positions() as u64 * each
    }

    fn open(&self, launch: Launch) -> Result<Box<dyn Backend>> {
        let tokenizer = self.load_tokenizer(&launch.file)?;
        let runner = Runner {
            build: launch.installation.details()?,
            file: launch.file,
            threads: launch.threads,
            timeout: launch.timeout,
        };
        Ok(Box::new(Programs {
            runner,
            variant: launch.variant,
            tokenizer,
            upcoming: Vec::new(),
            piece: None,
        }))
    }

    fn survey(&self, installation: &Installation) -> Result<Vec<Fact>> {
        let build: Build = installation.details()?;
        let version = format!(
            "{}, build {:.12} over {} files",
            build.version,
            build.sha256,
            build.files.len()
        );
        let mut flags = SURVEYED_FLAGS.to_vec();
        flags.retain(|flag| build.perplexity.accepts(flag));
        let mut devices = vec!["CPU".to_string()];
        devices.extend(build.devices(&BTreeMap::new())?);
        Ok(vec![
            Fact::new("llama.cpp", version),
            Fact::new("perplexity", build.perplexity.words.join(" ")),
            Fact::new("completion", build.completion.words.join(" ")),
            Fact::new("flags", flags.join(" ")),
            Fact::new("cache types", build.perplexity.cache_types.join(" ")),
            Fact::new("devices", devices.join("; ")),
        ])
    }
}
