//! A context: the KV cache, decoding and logits.
//!
//! Whatever would make llama.cpp abort is refused first.

mod batch;
mod cache;
mod census;
mod settings;

pub use batch::Batch;
pub use cache::Bookmark;
pub use settings::{ROOM_STEP, Shape};

use super::environment::with_rotation_disabled;
use super::graph::{self, Hook, SharedObserver};
use super::log::{self, Log};
use super::{Load, Model, ffi};
use crate::spec::{Variant, is_float_type};
use anyhow::{Context as _, Result, bail, ensure};
use std::cell::RefCell;
use std::ptr::NonNull;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// What `llama_decode` returns when all went well, and when the cache has no room for the batch.
const DECODED: i32 = 0;
const CACHE_FULL: i32 = 1;

/// A model with a KV cache, ready to decode.
pub struct Context {
    raw: NonNull<ffi::llama_context>,
    model: Rc<Model>,
    /// Boxed, since llama.cpp keeps its address.
    hook: Box<RefCell<Hook>>,
    pub shape: Shape,
    most_outputs: usize,
    /// How many tokens llama.cpp computes at once.
    pub micro_batch: usize,
    /// What llama.cpp logged while it made the context.
    pub log: Log,
    /// Time spent inside llama.cpp's decode.
    pub busy: Duration,
    /// How many tokens it has decoded.
    #[cfg(feature = "internals")]
    pub decoded: usize,
    /// Sequences that were given another number, and that the next decode leaves free to remove.
    renumbered: Vec<i32>,
}

impl Context {
    /// A context with the variant's cache settings.
    pub fn new(model: &Rc<Model>, variant: &Variant, shape: Shape) -> Result<Self> {
        Self::observed(model, variant, shape, Vec::new())
    }

    /// As [`Self::new`], with observers that watch every decode.
    pub fn observed(
        model: &Rc<Model>,
        variant: &Variant,
        shape: Shape,
        mut observers: Vec<SharedObserver>,
    ) -> Result<Self> {
        ensure!(
            model.load != Load::Vocabulary,
            "only the vocabulary is loaded"
        );
        if !is_float_type(&variant.cache.k_type) || !is_float_type(&variant.cache.v_type) {
            model.make_room_for_rotation();
        }
        if let Some(pager) = model.pager() {
            pager.borrow_mut().make_room_for(variant, shape)?;
            observers.insert(0, pager.clone());
        }
        let mut params = settings::parameters(variant, shape)?;
        let is_observed = !observers.is_empty();
        let hook = Box::new(RefCell::new(Hook::new(observers)));
        if is_observed {
            params.cb_eval = Some(graph::callback);
            params.cb_eval_user_data = std::ptr::from_ref(&*hook).cast_mut().cast();
        }

        // SAFETY: the model and the hook are stored beside the context, and are dropped after it.
        let create = || unsafe { ffi::llama_init_from_model(model.raw.as_ptr(), params) };
        let (raw, log) =
            with_rotation_disabled(variant.cache.rotation_disabled, || log::capture(create))?;
        let raw = NonNull::new(raw)
            .with_context(|| format!("llama.cpp refuses these settings: {}", log.cause()))?;
        Ok(Self {
            raw,
            model: model.clone(),
            hook,
            shape,
            most_outputs: params.n_outputs_max as usize,
            micro_batch: variant.micro_batch(),
            log,
            busy: Duration::ZERO,
            #[cfg(feature = "internals")]
            decoded: 0,
            renumbered: Vec::new(),
        })
    }

    pub fn model(&self) -> &Rc<Model> {
        &self.model
    }

    /// Decodes a batch, and returns the rows of logits that it asked for, in its order.
    pub fn decode(&mut self, mut batch: Batch) -> Result<Vec<&[f32]>> {
        ensure!(
            matches!(self.model.load, Load::Weights | Load::Writable),
            "the model's weights are not loaded"
        );
        let outputs = batch.outputs();
        // SAFETY: the context is live.
        let most_tokens = unsafe { ffi::llama_n_batch(self.raw.as_ptr()) } as usize;
        ensure!(
            batch.len() <= most_tokens && outputs.len() <= self.most_outputs,
            "the batch is larger than the context allows"
        );
        self.compute(&mut batch)?;
        self.remove_renumbered();
        #[cfg(feature = "internals")]
        {
            self.decoded += batch.len();
        }
        outputs
            .into_iter()
            .map(|index| self.logits(index))
            .collect()
    }

    /// Runs a batch that is known to be within the context's limits.
    fn compute(&mut self, batch: &mut Batch) -> Result<()> {
        let context = self.raw.as_ptr();
        let (status, log) = batch.with_raw(|raw_batch| {
            let started = Instant::now();
            // SAFETY: the batch's arrays outlive the call, and llama.cpp checks their values.
            let outcome = log::capture(|| unsafe {
                let status = ffi::llama_decode(context, raw_batch);
                ffi::llama_synchronize(context);
                status
            });
            self.busy += started.elapsed();
            outcome
        });
        if let Some(failure) = self.hook.borrow_mut().failure.take() {
            return Err(failure);
        }
        match status {
            DECODED => Ok(()),
            CACHE_FULL => bail!("the context is full"),
            _ => bail!("llama.cpp failed to decode: {}", log.cause()),
        }
    }

    /// The logits after the token at `index` of the last batch, which must have asked for them.
    fn logits(&self, index: i32) -> Result<&[f32]> {
        // SAFETY: the context is live, and logits were requested at this index.
        let row = unsafe { ffi::llama_get_logits_ith(self.raw.as_ptr(), index) };
        ensure!(!row.is_null(), "llama.cpp gave no logits");
        let vocabulary = self.model.vocab().size();
        // SAFETY: a row holds one float for each token, and the borrow of `self` rules out the next
        // decode.
        Ok(unsafe { std::slice::from_raw_parts(row, vocabulary) })
    }

    /// Decodes `tokens[from..]` into a sequence that holds those before, a micro-batch at a time.
    ///
    /// `wanted` holds the positions whose logits are needed, in ascending order. `receive` gets
    /// each micro-batch's share of them, with their logits.
    pub fn feed(
        &mut self,
        sequence: usize,
        tokens: &[u32],
        from: usize,
        mut wanted: &[usize],
        mut receive: impl FnMut(&[usize], &[&[f32]]) -> Result<()>,
    ) -> Result<()> {
        for start in (from..tokens.len()).step_by(self.micro_batch) {
            crate::interrupt::check()?;
            let end = tokens.len().min(start + self.micro_batch);
            let count_now = wanted.partition_point(|&position| position < end);
            let (wanted_now, wanted_later) = wanted.split_at(count_now);
            let mut batch = Batch::default();
            for (position, &token) in (start..).zip(&tokens[start..end]) {
                let want_logits = wanted_now.binary_search(&position).is_ok();
                batch.push(token, position, sequence, want_logits);
            }
            let rows = self.decode(batch)?;
            receive(wanted_now, &rows)?;
            wanted = wanted_later;
        }
        Ok(())
    }

    /// As [`Self::feed`], for the logits after the last token only.
    pub fn prefill(&mut self, sequence: usize, tokens: &[u32], from: usize) -> Result<Vec<f32>> {
        ensure!(
            from < tokens.len(),
            "there is no token to decode; give a prompt that is not empty"
        );
        let last_position = tokens.len() - 1;
        let mut logits = Vec::new();
        self.feed(sequence, tokens, from, &[last_position], |_, rows| {
            logits = rows.concat();
            Ok(())
        })?;
        Ok(logits)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this is the only handle, and rows of logits cannot outlive it.
        unsafe { ffi::llama_free(self.raw.as_ptr()) };
    }
}
