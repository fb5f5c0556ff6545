//! Measures whole files against the source, with the kernels that their users will run.

use super::ledger::Ledger;
use super::options::Options;
use super::writing::Design;
use crate::disk::digest;
use crate::input::Chunk;
use crate::llama::{Context, Model, Shape};
use crate::model::ModelFile;
use crate::stats::Estimate;
use crate::weights::probe::Probes;
use anyhow::Result;
use std::cell::OnceCell;

pub struct Judge<'a> {
    source: &'a ModelFile,
    options: &'a Options,
    ledger: &'a Ledger,
    pub chunks: &'a [Chunk],
    /// The source's predictions, which are made only once a file must be measured.
    reference: OnceCell<Probes<'a>>,
}

impl<'a> Judge<'a> {
    pub fn new(
        source: &'a ModelFile,
        options: &'a Options,
        ledger: &'a Ledger,
        chunks: &'a [Chunk],
    ) -> Self {
        Self {
            source,
            options,
            ledger,
            chunks,
            reference: OnceCell::new(),
        }
    }

    /// The mean KLD of a design's file. `file` is asked for it only if that is not known.
    pub fn kld_of(
        &self,
        design: &Design,
        file: impl FnOnce() -> Result<ModelFile>,
    ) -> Result<Estimate> {
        let types = Vec::from_iter(design.tensors.iter().map(|tensor| tensor.type_id));
        let has_feedback = design.has_feedback(self.options);
        let question = ("file", digest::of_value(&self.chunks), types, has_feedback);
        self.ledger.get_or_measure(&question, || {
            let reference = self.reference()?;
            reference.mean_kld(&mut self.context_of(&file()?)?)
        })
    }

    fn reference(&self) -> Result<&Probes<'a>> {
        if let Some(reference) = self.reference.get() {
            return Ok(reference);
        }
        let reference = Probes::of_chunks(&mut self.context_of(self.source)?, self.chunks)?;
        Ok(self.reference.get_or_init(|| reference))
    }

    fn context_of(&self, file: &ModelFile) -> Result<Context> {
        let Options {
            placed, threads, ..
        } = self.options;
        let lengths = self.chunks.iter().map(|chunk| chunk.tokens.len());
        let tokens = lengths.max().unwrap_or(1);
        let shape = Shape::single(tokens, tokens, *threads);
        Context::new(&Model::open(file, placed)?, placed, shape)
    }
}
