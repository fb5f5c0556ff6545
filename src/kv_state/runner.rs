//! A model that is loaded in this process, and the caches that are made on it.

use super::file::Header;
use crate::failure::OrBroke;
use crate::generate::{Engine, warn_if_past_training};
use crate::input::corpus;
use crate::llama::{Model, Shape};
use crate::model::ModelFile;
use crate::notice;
use crate::spec::Variant;
use anyhow::Result;
use std::rc::Rc;

/// A loaded model, and how it is run.
pub struct Runner {
    pub file: ModelFile,
    pub variant: Variant,
    pub model: Rc<Model>,
    pub threads: usize,
}

/// A cache in memory, and the header that it would be saved with.
pub struct LiveCache {
    pub engine: Engine,
    pub header: Header,
}

impl Runner {
    /// Loads `file`, which holds the variant's weights.
    pub fn load(file: ModelFile, variant: Variant, threads: usize) -> Result<Self> {
        Ok(Self {
            model: Model::open(&file, &variant)?,
            file,
            variant,
            threads,
        })
    }

    /// The tokens of a prompt, or of the embedded corpus where none is given.
    pub fn tokens_or_corpus(&self, prompt: Option<&str>) -> Result<Vec<u32>> {
        let vocab = self.model.vocab();
        match prompt {
            Some(text) => vocab.prompt(text),
            None => vocab.prompt(&corpus::embedded_text()),
        }
    }

    /// An empty cache with room for `tokens`. `variant` may differ from its own in cache keys.
    pub fn empty_cache(&self, variant: &Variant, tokens: usize) -> Result<LiveCache> {
        warn_if_past_training(&self.file, tokens);
        let shape = Shape::single(tokens, 1, self.threads);
        let engine = Engine::on(&self.model, variant, shape)?;
        let header = Header::of(&self.file, variant, &engine)?;
        Ok(LiveCache { engine, header })
    }

    /// A cache that holds exactly `tokens`.
    pub fn prefilled(&self, tokens: &[u32]) -> Result<LiveCache> {
        let mut cache = self.empty_cache(&self.variant, tokens.len())?;
        cache.engine.check_prompt(tokens)?;

        let batches = tokens.len().div_ceil(self.variant.micro_batch());
        let bar = notice::work_bar("prefilling", batches as u64);
        let prefilled = cache.engine.prefill(tokens, None, &mut |_| {
            bar.inc(1);
            true
        });
        prefilled.or_broke()?;
        cache.header.tokens = tokens.to_vec();
        Ok(cache)
    }
}
