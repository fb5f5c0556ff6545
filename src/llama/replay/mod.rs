//! Runs the same texts again and again through a model whose weights are changed in between.
//!
//! Each token keeps the experts that it had in the first run. A routing flip costs about the same
//! whatever caused it, and would drown the difference between one small change and another.

mod steering;

use super::graph::WeightTensor;
use super::{Batch, Context, Load, Model, Shape};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Context as _, Result, ensure};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use steering::{Recording, Steering};

/// Few enough that no device borrows a copy of another's weights for them.
const SURVEY_TOKENS: [u32; 2] = [0, 0];

/// A text that fits in one batch.
#[derive(Clone, serde::Serialize)]
pub struct Passage {
    pub tokens: Vec<u32>,
    /// The first position whose logits are wanted. All later ones are wanted too.
    pub first_wanted: usize,
}

/// A passage with what its first run leaves to later ones.
pub struct Recorded {
    passage: Passage,
    recording: Rc<Recording>,
}

/// A model that has its own copy of the weights.
pub struct Replay {
    context: Context,
    steering: Rc<RefCell<Steering>>,
    /// By name. Tied embeddings can be in memory twice.
    weights: HashMap<String, Vec<WeightTensor>>,
    /// Whether a run may leave out the layers before a change.
    can_skip_layers: bool,
}

impl Replay {
    /// Loads a model for passages of at most `tokens` tokens.
    pub fn open(file: &ModelFile, placed: &Variant, tokens: usize, threads: usize) -> Result<Self> {
        let mut variant = placed.with_micro_batch(tokens);
        // Repacked weights could not be written in parts, or in the file's layout.
        variant.placement.repack = false;
        let model = Model::load(file.path(), &variant, Load::Writable)?;
        let steering = Rc::new(RefCell::new(Steering::default()));
        let shape = Shape::single(tokens, tokens, threads);
        let mut context = Context::observed(&model, &variant, shape, vec![steering.clone()])?;

        let survey = Passage {
            tokens: SURVEY_TOKENS.into(),
            first_wanted: 0,
        };
        decode(&mut context, &survey)?;
        let weights = steering.borrow_mut().take_weights();
        // The graph does not show that later layers read the cache of earlier ones.
        let shares_caches = file.count("attention.shared_kv_layers").unwrap_or(0) > 0;
        Ok(Self {
            context,
            steering,
            weights,
            can_skip_layers: !shares_caches,
        })
    }

    /// Whether llama.cpp uses this tensor at all.
    pub fn uses(&self, tensor: &str) -> bool {
        self.weights.contains_key(tensor)
    }

    /// Gives a tensor other bytes of the same type.
    pub fn replace(&mut self, tensor: &str, bytes: &[u8]) -> Result<()> {
        let copies = self.weights.get(tensor);
        for copy in copies.with_context(|| format!("llama.cpp does not use {tensor}"))? {
            // SAFETY: the context keeps the model alive, which was loaded as writable, and the
            // borrow of `self` rules out a decode.
            unsafe { copy.overwrite(bytes)? };
        }
        Ok(())
    }

    /// Runs a passage for the first time, and gives `receive` its logits.
    pub fn record<T>(
        &mut self,
        passage: Passage,
        receive: impl FnOnce(&[&[f32]]) -> Result<T>,
    ) -> Result<(Recorded, T)> {
        self.steering.borrow_mut().begin_recording();
        let received = receive(&decode(&mut self.context, &passage)?)?;
        let recording = Rc::new(self.steering.borrow_mut().take_recording());
        Ok((Recorded { passage, recording }, received))
    }

    /// Runs a passage again. No weights before `first_changed_layer` may differ from the first
    /// run's; the output head counts as the layer after the last.
    pub fn repeat<T>(
        &mut self,
        recorded: &Recorded,
        first_changed_layer: usize,
        receive: impl FnOnce(&[&[f32]]) -> Result<T>,
    ) -> Result<T> {
        let Recorded { passage, recording } = recorded;
        if self.can_skip_layers {
            self.steering
                .borrow_mut()
                .begin_repeat(recording, first_changed_layer);
            let logits = decode(&mut self.context, passage)?;
            if self.steering.borrow().has_computed_logits() {
                return receive(&logits);
            }
            // This architecture hands on more than one hidden state from layer to layer.
            self.can_skip_layers = false;
        }
        self.steering.borrow_mut().begin_repeat(recording, 0);
        let logits = decode(&mut self.context, passage)?;
        ensure!(
            self.steering.borrow().has_computed_logits(),
            "llama.cpp gave no logits"
        );
        receive(&logits)
    }
}

fn decode<'a>(context: &'a mut Context, passage: &Passage) -> Result<Vec<&'a [f32]>> {
    crate::interrupt::check()?;
    let mut batch = Batch::default();
    for (position, &token) in passage.tokens.iter().enumerate() {
        batch.push(token, position, 0, position >= passage.first_wanted);
    }
    context.clear();
    context.decode(batch)
}
