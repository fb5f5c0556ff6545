//! A context: the KV cache, decoding and logits. Whatever would make llama.cpp abort is refused first.

use super::graph::{self, Hook, SharedObserver};
use super::log::{self, Log};
use super::{Load, Model, sys};
use crate::ggml::TensorType;
use crate::spec::Variant;
use anyhow::{Context as _, Result, ensure};
use std::cell::RefCell;
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Shape {
    /// Room for each sequence, or for all together when the cache is `unified`.
    pub tokens: usize,
    pub sequences: usize,
    pub unified: bool,
    /// The most rows of logits that one batch asks for. Each costs 8 bytes for every token of the vocabulary.
    pub outputs: usize,
    pub threads: usize,
}

impl Shape {
    pub fn single(tokens: usize, outputs: usize, threads: usize) -> Self {
        Self {
            tokens,
            sequences: 1,
            unified: false,
            outputs,
            threads,
        }
    }
}

#[derive(Default)]
pub struct Batch {
    tokens: Vec<i32>,
    positions: Vec<i32>,
    sequences: Vec<i32>,
    wanted: Vec<i8>,
}

impl Batch {
    pub fn push(&mut self, token: u32, position: usize, sequence: usize, want_logits: bool) {
        self.tokens.push(token as i32);
        self.positions.push(position as i32);
        self.sequences.push(sequence as i32);
        self.wanted.push(want_logits.into());
    }
}

pub struct Context {
    raw: NonNull<sys::llama_context>,
    model: Rc<Model>,
    hook: Box<RefCell<Hook>>,
    pub shape: Shape,
    most_outputs: usize,
    pub micro_batch: usize,
    pub log: Log,
    /// Time spent inside llama.cpp's decode.
    pub busy: Duration,
}

impl Context {
    pub fn new(model: &Rc<Model>, variant: &Variant, shape: Shape) -> Result<Self> {
        Self::observed(model, variant, shape, Vec::new())
    }

    pub fn observed(
        model: &Rc<Model>,
        variant: &Variant,
        shape: Shape,
        mut observers: Vec<SharedObserver>,
    ) -> Result<Self> {
        if let Some(pager) = model.pager() {
            pager.borrow_mut().make_room_for(variant, shape)?;
            observers.insert(0, pager.clone());
        }
        ensure!(
            model.load != Load::Vocabulary,
            "only the vocabulary is loaded"
        );
        let micro_batch = variant.micro_batch();
        // SAFETY: it returns plain data.
        let mut params = unsafe { sys::llama_context_default_params() };
        let room = shape.tokens.max(shape.sequences).next_multiple_of(256);
        params.n_ctx = u32::try_from(if shape.unified {
            room
        } else {
            room * shape.sequences
        })?;
        params.n_batch = micro_batch.max(shape.sequences) as u32;
        params.n_ubatch = micro_batch as u32;
        params.n_seq_max = shape.sequences as u32;
        params.n_outputs_max = (shape.outputs.max(shape.sequences) as u32)
            .min(params.n_batch)
            .min(params.n_ctx);
        params.n_outputs_max_per_seq = 0;
        params.kv_unified = shape.unified;
        // As llama.cpp's programs have it; the library's default keeps expired cells.
        params.swa_full = false;
        (params.n_threads, params.n_threads_batch) = (shape.threads as i32, shape.threads as i32);
        params.type_k = TensorType::for_cache(&variant.cache.k_type)?.id();
        params.type_v = TensorType::for_cache(&variant.cache.v_type)?.id();
        params.flash_attn_type = if variant.cache.flash_attention {
            sys::LLAMA_FLASH_ATTN_TYPE_ENABLED
        } else {
            sys::LLAMA_FLASH_ATTN_TYPE_DISABLED
        };
        let observed = !observers.is_empty();
        let hook = Box::new(RefCell::new(Hook::new(observers)));
        if observed {
            params.cb_eval = Some(graph::callback);
            params.cb_eval_user_data = std::ptr::from_ref(&*hook).cast_mut().cast();
        }

        let (raw, log) =
            super::environment::with_rotation_disabled(variant.cache.rotation_disabled, || {
                // SAFETY: the model and the hook are stored beside the context, and are dropped after it.
                log::capture(|| unsafe { sys::llama_init_from_model(model.raw.as_ptr(), params) })
            })?;
        let raw = NonNull::new(raw)
            .with_context(|| format!("llama.cpp refuses these settings: {}", log.cause()))?;
        Ok(Self {
            raw,
            model: model.clone(),
            hook,
            shape,
            most_outputs: params.n_outputs_max as usize,
            micro_batch,
            log,
            busy: Duration::ZERO,
        })
    }

    pub fn model(&self) -> &Rc<Model> {
        &self.model
    }

    /// Returns the rows of logits that the batch asked for, in its order.
    pub fn decode(&mut self, mut batch: Batch) -> Result<Vec<&[f32]>> {
        let wanted: Vec<i32> = (0..)
            .zip(&batch.wanted)
            .filter(|(_, wanted)| **wanted != 0)
            .map(|(index, _)| index)
            .collect();
        // SAFETY: the context is live.
        let most = unsafe { sys::llama_n_batch(self.raw.as_ptr()) } as usize;
        ensure!(
            self.model.load == Load::Weights,
            "the model's weights are not loaded"
        );
        ensure!(
            batch.tokens.len() <= most && wanted.len() <= self.most_outputs,
            "the batch is larger than the context allows"
        );

        let mut ones = vec![1; batch.tokens.len()];
        let mut sequences: Vec<*mut i32> =
            batch.sequences.iter_mut().map(std::ptr::from_mut).collect();
        let raw = sys::llama_batch {
            n_tokens: batch.tokens.len() as i32,
            token: batch.tokens.as_mut_ptr(),
            embd: null_mut(),
            pos: batch.positions.as_mut_ptr(),
            n_seq_id: ones.as_mut_ptr(),
            seq_id: sequences.as_mut_ptr(),
            logits: batch.wanted.as_mut_ptr(),
        };
        let started = Instant::now();
        // SAFETY: every array has `n_tokens` entries and outlives the call; llama.cpp checks their values.
        let (status, log) = log::capture(|| unsafe {
            let status = sys::llama_decode(self.raw.as_ptr(), raw);
            sys::llama_synchronize(self.raw.as_ptr());
            status
        });
        self.busy += started.elapsed();
        if let Some(failure) = self.hook.borrow_mut().failure.take() {
            return Err(failure);
        }
        ensure!(status != 1, "the context is full");
        ensure!(status == 0, "llama.cpp failed to decode: {}", log.cause());

        let vocabulary = self.model.vocab().size();
        wanted
            .into_iter()
            .map(|index| {
                // SAFETY: the context is live, and logits were requested at this index.
                let row =
                    NonNull::new(unsafe { sys::llama_get_logits_ith(self.raw.as_ptr(), index) })
                        .context("llama.cpp gave no logits")?;
                // SAFETY: a row holds one float for each token; the borrow of `self` rules out the next decode.
                Ok(unsafe { std::slice::from_raw_parts(row.as_ptr().cast_const(), vocabulary) })
            })
            .collect()
    }

    /// Decodes `tokens[from..]` into a sequence that holds those before, a micro-batch at a time.
    /// `receive` gets each micro-batch's share of the ascending positions `wanted`, with their logits.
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
            let (now, later) = wanted.split_at(wanted.partition_point(|position| *position < end));
            let mut batch = Batch::default();
            for (position, &token) in (start..).zip(&tokens[start..end]) {
                batch.push(
                    token,
                    position,
                    sequence,
                    now.binary_search(&position).is_ok(),
                );
            }
            receive(now, &self.decode(batch)?)?;
            wanted = later;
        }
        Ok(())
    }

    /// As [`Self::feed`], for the logits after the last token only.
    pub fn prefill(&mut self, sequence: usize, tokens: &[u32], from: usize) -> Result<Vec<f32>> {
        ensure!(
            from < tokens.len(),
            "there is no token to decode; give a prompt that is not empty"
        );
        let mut last = Vec::new();
        self.feed(sequence, tokens, from, &[tokens.len() - 1], |_, rows| {
            last = rows.concat();
            Ok(())
        })?;
        Ok(last)
    }

    fn memory(&mut self) -> sys::llama_memory_t {
        // SAFETY: the context is live. llama.cpp's memory functions accept the null that an encoder gives.
        unsafe { sys::llama_get_memory(self.raw.as_ptr()) }
    }

    pub fn clear(&mut self) {
        // SAFETY: the memory is this context's own.
        unsafe { sys::llama_memory_clear(self.memory(), false) };
    }

    /// Keeps the first `tokens` of sequence 0, or nothing where the cache cannot go back that far:
    /// recurrent state has no past, and a sliding window has dropped it. Returns how many it kept.
    pub fn rewind(&mut self, tokens: usize) -> usize {
        let needed_from = self
            .model
            .window()
            .map_or(0, |window| tokens.saturating_sub(window)) as i32;
        let memory = self.memory();
        // SAFETY: the memory is this context's own, and sequence 0 always exists.
        let kept = unsafe {
            let held = sys::llama_memory_seq_pos_max(memory, 0) + 1;
            held == tokens as i32
                || (held > tokens as i32
                    && (0..=needed_from).contains(&sys::llama_memory_seq_pos_min(memory, 0))
                    && sys::llama_memory_seq_rm(memory, 0, tokens as i32, -1))
        };
        if kept && tokens > 0 {
            return tokens;
        }
        self.clear();
        0
    }

    /// Discards sequence `to` and gives its number to sequence `from`.
    pub fn renumber(&mut self, from: usize, to: usize) {
        assert!(from.max(to) < self.shape.sequences);
        let (memory, from, to) = (self.memory(), from as i32, to as i32);
        // SAFETY: both sequences exist, and whole sequences can be copied and removed in every kind of cache.
        unsafe {
            sys::llama_memory_seq_rm(memory, to, -1, -1);
            if from != to {
                sys::llama_memory_seq_cp(memory, from, to, -1, -1);
                sys::llama_memory_seq_rm(memory, from, -1, -1);
            }
        }
    }

    /// Sequence 0 in llama.cpp's own layout.
    pub fn state(&mut self) -> Result<Vec<u8>> {
        // SAFETY: the context is live.
        let mut bytes = vec![0u8; unsafe { sys::llama_state_seq_get_size(self.raw.as_ptr(), 0) }];
        // SAFETY: the buffer is passed with its true length.
        let written = unsafe {
            sys::llama_state_seq_get_data(self.raw.as_ptr(), bytes.as_mut_ptr(), bytes.len(), 0)
        };
        ensure!(
            written > 0 && written == bytes.len(),
            "llama.cpp could not write its state"
        );
        Ok(bytes)
    }

    /// llama.cpp checks the state's shape, but neither its model nor its contents.
    pub fn restore(&mut self, state: &[u8]) -> Result<()> {
        self.clear();
        // SAFETY: the buffer is passed with its true length.
        let (read, log) = log::capture(|| unsafe {
            sys::llama_state_seq_set_data(self.raw.as_ptr(), state.as_ptr(), state.len(), 0)
        });
        ensure!(
            read > 0 && read == state.len(),
            "llama.cpp refuses the state: {}",
            log.cause()
        );
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this is the only handle, and rows of logits cannot outlive it.
        unsafe { sys::llama_free(self.raw.as_ptr()) };
    }
}
