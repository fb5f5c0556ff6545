//! What is timed on this machine: the experts' kernels, whole models, and memory.

use crate::generate::{self, Engine, Generated, Sampling};
use crate::llama::kernel_timing::{ExpertShape, microseconds};
use crate::llama::{Model, Shape, pager};
use crate::model::ModelFile;
use crate::spec::Variant;
use crate::weights::Resources;
use crate::weights::ternary::layout::Layout;
use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;
use std::hint::black_box;
use std::time::Instant;

const PROMPT_TOKENS: usize = 64;
const DECODED_TOKENS: usize = 96;
const CONTEXT_TOKENS: usize = 256;

/// A budget that switches the pager on, and never binds.
const UNBOUNDED_RAM: u64 = 1 << 50;
/// The share of the experts that the pager may hold, where the user gives no budget.
const CACHED_SHARE: f64 = 0.5;

/// 256 MiB, so that the processor's caches hold little of it.
const BANDWIDTH_WORDS: usize = 32 << 20;
const WORDS_PER_TASK: usize = 1 << 20;
const BANDWIDTH_PASSES: usize = 7;

/// The speed of experts of one type.
#[derive(Debug, Serialize)]
pub struct Timing {
    pub experts_type: String,
    /// One token through one expert.
    pub expert_us: f64,
    /// One token through every MoE layer's experts.
    pub chain_us: f64,
    /// Of the whole model, where there is one to run.
    pub decode_tokens_per_s: Option<f64>,
}

/// The speed of the source's experts, and of ternary ones of the same shape.
pub struct Timings {
    pub source: Timing,
    pub ternary: Timing,
}

impl Timings {
    /// Whole models run only if there is a `converted` one.
    pub fn measure(layout: &Layout, converted: Option<&ModelFile>, threads: usize) -> Result<Self> {
        let first_layer = layout.layers.values().next();
        let projections = first_layer.context("there are no experts")?;
        let down = projections[projections.len() - 1];
        let source_shape = ExpertShape {
            width: down.shape[1],
            hidden: down.shape[0],
            up_type: projections[0].kind().unwrap_or(layout.kind),
            down_type: down.kind().unwrap_or(layout.kind),
        };
        let ternary_shape = ExpertShape {
            up_type: layout.kind,
            down_type: layout.kind,
            ..source_shape
        };
        let source = converted.is_some().then_some(layout.source);
        Ok(Self {
            source: time(layout, source_shape, source, threads)?,
            ternary: time(layout, ternary_shape, converted, threads)?,
        })
    }

    /// A token's time with all weights in memory: as measured on the whole ternary model, or else
    /// `dense_s` for the dense weights plus the kernels' time for the experts.
    pub fn seconds_per_token(&self, ternary_share: f64, dense_s: f64) -> f64 {
        if let Some(measured) = self.ternary.decode_tokens_per_s {
            return measured.recip();
        }
        let ternary_us = ternary_share * self.ternary.chain_us;
        let source_us = (1.0 - ternary_share) * self.source.chain_us;
        dense_s + (ternary_us + source_us) / 1e6
    }
}

/// Times the kernels, and the whole `model` too if it fits in memory.
fn time(
    layout: &Layout,
    shape: ExpertShape,
    model: Option<&ModelFile>,
    threads: usize,
) -> Result<Timing> {
    let mut decode_tokens_per_s = None;
    if let Some(model) = model
        && pager::shortage(model.weight_bytes()).is_none()
    {
        let mut engine = engine_on_cpu(model, None, threads)?;
        decode_tokens_per_s = decode(&mut engine)?.decode_tokens_per_s;
    }
    Ok(Timing {
        experts_type: shape.up_type.to_string(),
        expert_us: microseconds(shape, 1, 1, threads)?,
        chain_us: microseconds(shape, layout.layers.len(), layout.experts_used(), threads)?,
        decode_tokens_per_s,
    })
}

/// Generates under the pager: within the RAM budget, or else with a share of the experts cached.
pub fn decode_paged(model: &ModelFile, resources: Resources) -> Result<Generated> {
    let ram = resources.ram.unwrap_or(UNBOUNDED_RAM);
    let mut engine = engine_on_cpu(model, Some(ram), resources.threads)?;
    if resources.ram.is_none()
        && let Some(pager) = engine.context.model().pager()
    {
        pager.borrow_mut().limit_to_share(CACHED_SHARE);
    }
    decode(&mut engine)
}

fn engine_on_cpu(file: &ModelFile, ram: Option<u64>, threads: usize) -> Result<Engine> {
    let mut variant = Variant::default().on_cpu();
    variant.placement.ram = ram;
    let model = Model::open(file, &variant)?;
    Engine::on(&model, &variant, Shape::single(CONTEXT_TOKENS, 1, threads))
}

fn decode(engine: &mut Engine) -> Result<Generated> {
    let text = crate::input::corpus::embedded_text();
    let tokens = engine.vocab().document(&text, false)?;
    let options = generate::Options {
        max_tokens: Some(DECODED_TOKENS),
        ignore_end: true,
        // A damaged model that is decoded greedily repeats itself, and so always finds its experts
        // cached.
        sampling: Sampling {
            temperature: 1.0,
            top_k: 40,
            ..Sampling::default()
        },
        ..generate::Options::default()
    };
    engine.generate(&tokens[..PROMPT_TOKENS], &options, &mut |_| true)
}

/// How many bytes a second all threads together read from memory.
pub fn memory_bandwidth() -> f64 {
    let words = vec![1u64; BANDWIDTH_WORDS];
    let mut rates = Vec::new();
    for _ in 0..BANDWIDTH_PASSES {
        let started = Instant::now();
        let sum: u64 = black_box(&words)
            .par_chunks(WORDS_PER_TASK)
            .map(|part| part.iter().sum::<u64>())
            .sum();
        black_box(sum);
        rates.push(size_of_val(&words[..]) as f64 / started.elapsed().as_secs_f64());
    }
    crate::stats::median(rates)
}
