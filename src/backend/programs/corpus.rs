//! The corpus through llama-perplexity: the reference writes a base file, and candidates read it.

use super::base_file::{self, BaseFile};
use super::process::Finished;
use super::runner::{Invocation, text_of};
use super::{Programs, output};
use crate::backend::{Passage, RecordedCorpus, Recording, Summary};
use crate::disk::{self, digest};
use anyhow::{Context, Result, anyhow};
use std::path::Path;
use tempfile::NamedTempFile;

/// The size of a base file.
struct Dimensions {
    ctx: usize,
    vocabulary: usize,
    chunks: usize,
}

impl Dimensions {
    fn check(&self, base: &Path) -> Result<()> {
        BaseFile::open(base)?.check_dimensions(self.ctx, self.vocabulary, self.chunks)
    }
}

impl Programs {
    fn dimensions(&self, passage: &Passage) -> Dimensions {
        Dimensions {
            ctx: passage.chunks[0].tokens.len(),
            vocabulary: self.runner.file.vocabulary().len(),
            chunks: passage.chunks.len(),
        }
    }

    fn invocation<'a>(&'a self, dimensions: &Dimensions, flags: &'a [&'a str]) -> Invocation<'a> {
        Invocation {
            variant: &self.variant,
            ctx: dimensions.ctx,
            tokens: dimensions.ctx * dimensions.chunks,
            flags,
        }
    }

    pub(super) fn write_base_file(
        &self,
        passage: &Passage,
        target: &Path,
    ) -> Result<RecordedCorpus> {
        let dimensions = self.dimensions(passage);
        let length = base_file::length(dimensions.ctx, dimensions.vocabulary, dimensions.chunks);
        disk::check_free_space(target, length, "llama-perplexity's base file")?;
        let text = passage
            .text
            .as_deref()
            .context("the corpus's text is missing")?;
        let corpus = NamedTempFile::new()?;
        // The program drops one final newline.
        std::fs::write(&corpus, format!("{text}\n"))?;

        let base = disk::partial_beside(target)?;
        let chunks = dimensions.chunks.to_string();
        let mut flags = vec!["--no-escape"];
        flags.extend(["-f", text_of(corpus.path())?]);
        flags.extend(["--chunks", &chunks]);
        flags.extend(["--kl-divergence-base", text_of(base.path())?]);
        let invocation = self.invocation(&dimensions, &flags);
        let recorded = self.runner.perplexity(&invocation, |finished| {
            read_base_run(finished, base.path(), &dimensions)
        })?;
        disk::commit(base, target)?;
        Ok(recorded)
    }

    pub(super) fn compare_with_base_file(
        &self,
        passage: &Passage,
        reference: &Recording<RecordedCorpus>,
    ) -> Result<Summary> {
        let dimensions = self.dimensions(passage);
        let base = BaseFile::open(&reference.attachment)?;
        // The program always scores a whole base file, so fewer chunks need a shorter one.
        let mut shortened = None;
        if dimensions.chunks < base.chunks() {
            let partial = disk::partial_beside(&reference.attachment)?;
            shortened = Some(base.write_first_chunks(dimensions.chunks, partial)?);
        }
        let path = shortened
            .as_ref()
            .map_or(&*reference.attachment, NamedTempFile::path);
        dimensions.check(path)?;

        let flags = ["--kl-divergence", "--kl-divergence-base", text_of(path)?];
        let invocation = self.invocation(&dimensions, &flags);
        let table = self.runner.perplexity(&invocation, |finished| {
            output::divergence(&finished.stdout, dimensions.chunks)
        })?;

        let bos = self.tokenizer.vocab().added_bos();
        let hash_of = |index| digest::of_tokens(&base.chunk(index, bos).tokens);
        let mut chunks = table.chunks(hash_of, base.rows_per_chunk());
        output::unclip_reference(&mut chunks, &reference.result.running_ppl);
        let mut figures = table.figures;
        if let (Some(ppl), None) = (reference.result.ppl, shortened) {
            figures.insert("Final estimate".into(), ppl);
        }
        Ok(Summary {
            figures,
            chunks,
            resolution: table.resolution,
        })
    }
}

fn read_base_run(
    finished: &Finished,
    base: &Path,
    dimensions: &Dimensions,
) -> Result<RecordedCorpus> {
    let running_ppl = output::running_estimates(&finished.stdout, dimensions.chunks);
    // The running estimates tell in which chunk it went wrong.
    let has_started = finished.stdout.contains('[');
    let ppl = output::final_estimate(&finished.stderr).map_err(|error| match &running_ppl {
        Err(cause) if has_started => anyhow!("{error}: {cause}"),
        _ => error,
    })?;
    dimensions.check(base)?;
    Ok(RecordedCorpus {
        ppl: Some(ppl),
        running_ppl: running_ppl?,
    })
}
