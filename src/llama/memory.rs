//! How much memory a model and one context take on each device.

use super::load_report::REPACKING_BUFFERS;
use super::readback::{BufferSizes, Readback};
use super::{Context, LoadReport, Model, Shape};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::Result;
use std::collections::BTreeMap;
use std::rc::Rc;

/// The buffer of weights that are used where they lie in the file.
const MAPPED: &str = "CPU_Mapped";

/// The bytes that one device holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holding {
    pub weights: u64,
    /// KV caches and recurrent state.
    pub caches: u64,
    /// Compute and output buffers.
    pub buffers: u64,
}

impl Holding {
    pub fn total(&self) -> u64 {
        self.weights + self.caches + self.buffers
    }
}

/// What the host and each GPU hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    pub host: Holding,
    /// By llama.cpp's name for the GPU.
    pub gpus: BTreeMap<String, Holding>,
}

/// A context that was made without allocating it.
pub struct Simulation {
    pub readback: Readback,
    /// `None` if the log leaves a size unknown.
    pub footprint: Option<Footprint>,
    /// Whether a GPU lacks a flash attention kernel, so that its cache is sent to the CPU.
    pub attention_fell_back: bool,
    /// Of the host's weights, those that are copied into another layout.
    pub repacked_bytes: u64,
}

impl Simulation {
    /// `simulated` is the model without its weights.
    pub fn of(
        file: &ModelFile,
        simulated: &Rc<Model>,
        variant: &Variant,
        shape: Shape,
    ) -> Result<Self> {
        let context = Context::new(simulated, variant, shape)?;
        let readback = Readback::of(&context.log.text);
        let census = context.into_census()?;
        let sizes = Sizes {
            weights: &census.weights,
            caches: &census.caches,
        };
        let repacked = REPACKING_BUFFERS
            .iter()
            .filter_map(|&buffer| census.weights.get(buffer));
        Ok(Self {
            repacked_bytes: repacked.sum(),
            footprint: Footprint::of(file, &simulated.report(), &readback, sizes),
            readback,
            attention_fell_back: census.attention_fell_back,
        })
    }
}

/// Weights and caches by the buffers that they are in.
struct Sizes<'a> {
    weights: &'a BufferSizes,
    caches: &'a BufferSizes,
}

impl Footprint {
    /// From the log of a program that really loaded the model. `None` if a size is unknown.
    pub fn logged(file: &ModelFile, report: &LoadReport, readback: &Readback) -> Option<Self> {
        if report.weight_buffers.is_empty() || readback.cache_buffers.is_empty() {
            return None;
        }
        // A mapping spans the tensors between its own too, which are counted where they went.
        let mut weights = report.weight_buffers.clone();
        if let Some(span) = weights.remove(MAPPED) {
            let copied: u64 = weights.values().sum();
            let mut left = loaded_bytes(file, report).saturating_sub(copied);
            if copied > 0 {
                left += tied_embedding_bytes(file);
            }
            weights.insert(MAPPED.into(), span.min(left));
        }
        let sizes = Sizes {
            weights: &weights,
            caches: &readback.cache_buffers,
        };
        Self::of(file, report, readback, sizes)
    }

    fn of(
        file: &ModelFile,
        report: &LoadReport,
        readback: &Readback,
        sizes: Sizes,
    ) -> Option<Self> {
        if readback.buffer_bytes().is_none() || !report.unread.is_empty() {
            return None;
        }
        let mut footprint = Self::default();
        for (buffer, bytes) in sizes.weights {
            footprint.holder(report, buffer).weights += bytes;
        }
        for (buffer, bytes) in sizes.caches {
            footprint.holder(report, buffer).caches += bytes;
        }
        for (buffer, bytes) in readback
            .compute_buffers
            .iter()
            .chain(&readback.output_buffers)
        {
            footprint.holder(report, buffer).buffers += bytes;
        }
        // Whatever is loaded and has not been found elsewhere is on the host.
        let found: u64 = sizes.weights.values().sum();
        footprint.host.weights += loaded_bytes(file, report).saturating_sub(found);
        Some(footprint)
    }

    fn holder(&mut self, report: &LoadReport, buffer: &str) -> &mut Holding {
        match report.gpu_of(buffer) {
            Some(gpu) => self.gpus.entry(gpu.name.clone()).or_default(),
            None => &mut self.host,
        }
    }
}

fn loaded_bytes(file: &ModelFile, report: &LoadReport) -> u64 {
    file.weight_bytes().saturating_sub(report.unused_bytes)
}

/// A model without an output matrix copies its embeddings for that, and the host keeps them too.
fn tied_embedding_bytes(file: &ModelFile) -> u64 {
    let named = |name: &str| file.tensors().find(|tensor| tensor.name == name);
    match (named("token_embd.weight"), named("output.weight")) {
        (Some(embeddings), None) => embeddings.bytes,
        _ => 0,
    }
}
