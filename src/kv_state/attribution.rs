//! Which layers need more bits: rounds one layer's K or V at a time in an otherwise f16 run.

use super::Runner;
use super::shape::CacheShape;
use super::tensors::rotate;
use crate::ggml::TensorType;
use crate::input::Chunk;
use crate::llama::graph::{Node, Observer};
use crate::llama::readback::Readback;
use crate::llama::{Context, Shape};
use crate::model::Side;
use crate::spec::Variant;
use crate::stats::Estimate;
use crate::weights::probe::Probes;
use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// Mean KLDs from the same model with an f16 cache.
#[derive(Debug, Serialize)]
pub struct Attribution {
    /// The rounding is applied to an f16 cache: no quantized attention kernel runs.
    pub simulated: bool,
    pub chunks: usize,
    /// The costliest first.
    pub layers: Vec<LayerCost>,
    /// With every layer rounded at once.
    pub all_layers: Estimate,
    /// With the candidate's real cache, which is not simulated.
    pub real: Estimate,
    /// With nothing rounded, but another batch size.
    pub floor: Estimate,
}

/// What it costs to round only this layer's K or V.
#[derive(Debug, Serialize)]
pub struct LayerCost {
    pub layer: usize,
    pub side: Side,
    pub mean_kld: Estimate,
}

/// Refuses a candidate whose rounding cannot be simulated.
pub fn check(candidate: &Variant) -> Result<()> {
    let cache = &candidate.cache;
    ensure!(
        cache.flash_attention,
        "--attribute needs flash attention; drop fa=off"
    );
    let k_type = TensorType::for_cache(&cache.k_type)?;
    let v_type = TensorType::for_cache(&cache.v_type)?;
    ensure!(
        rounds(k_type) || rounds(v_type),
        "the candidate rounds neither K nor V; give one such as --kv ctk=q4_0,ctv=q4_0"
    );
    Ok(())
}

/// Whether a cache of this type keeps its values less exactly than f16 does.
fn rounds(kind: TensorType) -> bool {
    kind != TensorType::F16 && kind != TensorType::F32
}

/// Measures what each rounded K and V of the candidate's `cache` costs on `chunks`.
pub fn attribute(candidate: &Runner, cache: &CacheShape, chunks: &[Chunk]) -> Result<Attribution> {
    let Runner { model, variant, .. } = candidate;
    check(variant)?;
    let scored_positions = chunks[0].positions().len();
    let shape = Shape::single(chunks[0].tokens.len(), scored_positions, candidate.threads);
    let plain = variant.with_plain_cache();
    let probes = Probes::of_chunks(&mut Context::new(model, &plain, shape)?, chunks)?;

    let rebatched = plain.with_micro_batch(plain.floor_micro_batch(model.kernels()));
    let floor = probes.mean_kld(&mut Context::new(model, &rebatched, shape)?)?;

    let mut real_context = Context::new(model, variant, shape)?;
    let real = probes.mean_kld(&mut real_context)?;
    let roundings = roundings_in(&real_context, cache)?;
    drop(real_context);

    let rounder = Rc::new(RefCell::new(Rounder::default()));
    let mut context = Context::observed(model, &plain, shape, vec![rounder.clone()])?;
    let bar = crate::notice::work_bar("rounding each layer", roundings.len() as u64 + 1);
    let mut cost_of = |roundings: &[Rounding]| {
        rounder.replace(Rounder::applying(roundings));
        bar.inc(1);
        probes.mean_kld(&mut context)
    };
    let all_layers = cost_of(&roundings)?;
    ensure!(
        rounder.borrow().has_applied_all(),
        "this architecture writes its cache in a way that --attribute cannot follow"
    );
    Ok(Attribution {
        simulated: true,
        chunks: chunks.len(),
        layers: rank(&roundings, cost_of)?,
        all_layers,
        real,
        floor,
    })
}

/// The cost of each rounding alone, the costliest first.
fn rank(
    roundings: &[Rounding],
    mut cost_of: impl FnMut(&[Rounding]) -> Result<Estimate>,
) -> Result<Vec<LayerCost>> {
    let mut costs = Vec::new();
    for &rounding in roundings {
        costs.push(LayerCost {
            layer: rounding.layer,
            side: rounding.side,
            mean_kld: cost_of(&[rounding])?,
        });
    }
    costs.sort_by(|a, b| b.mean_kld.value.total_cmp(&a.mean_kld.value));
    Ok(costs)
}

/// How a real cache stores one layer's K or V.
#[derive(Clone, Copy)]
struct Rounding {
    layer: usize,
    side: Side,
    kind: TensorType,
    /// The size of the rotation; 0 for none.
    rotation: usize,
}

impl Rounding {
    /// llama.cpp's name for the tensor that holds these rows.
    fn tensor_name(self) -> String {
        format!("cache_{}_l{}", self.side, self.layer)
    }

    /// The values as a real cache would give them back.
    fn apply(self, mut values: Vec<f32>) -> Result<Vec<f32>> {
        rotate(&mut values, self.rotation);
        let mut rounded = self.kind.decode(&self.kind.encode(&values)?)?;
        rotate(&mut rounded, self.rotation);
        Ok(rounded)
    }
}

/// Every K and V that a context's cache rounds.
fn roundings_in(context: &Context, cache: &CacheShape) -> Result<Vec<Rounding>> {
    let mut roundings = Vec::new();
    for section in Readback::of(&context.log.text).sections {
        for &side in cache.sides() {
            let (type_name, rotation) = match side {
                Side::K => (&section.k_type, section.k_rotation),
                Side::V => (&section.v_type, section.v_rotation),
            };
            let kind = TensorType::for_cache(type_name)?;
            if !rounds(kind) {
                continue;
            }
            let rotation = rotation.filter(|_| cache.is_rotation_applied());
            roundings.extend(section.layers.iter().map(|&layer| Rounding {
                layer,
                side,
                kind,
                rotation: rotation.unwrap_or(0) as usize,
            }));
        }
    }
    Ok(roundings)
}

/// Rounds rows as llama.cpp writes them into an f16 cache.
#[derive(Default)]
struct Rounder {
    /// By llama.cpp's name for the cache's tensor.
    roundings: HashMap<String, Rounding>,
    /// Those of the names whose rows have been rounded.
    applied: HashSet<String>,
}

impl Rounder {
    fn applying(roundings: &[Rounding]) -> Self {
        let mut rounder = Self::default();
        for &rounding in roundings {
            rounder.roundings.insert(rounding.tensor_name(), rounding);
        }
        rounder
    }

    fn has_applied_all(&self) -> bool {
        !self.applied.is_empty() && self.applied.len() == self.roundings.len()
    }

    /// The rounding for a node, if it writes rows into one of the chosen tensors.
    fn rounding_for(&self, node: &Node) -> Option<Rounding> {
        if !node.is_row_write() {
            return None;
        }
        let cache = node.source(2)?;
        // A view's name is its tensor's, then a space and a remark.
        let name = cache.name().split(' ').next()?;
        self.roundings.get(name).copied()
    }
}

impl Observer for Rounder {
    fn wants(&mut self, node: &Node) -> Result<bool> {
        Ok(self.rounding_for(node).is_some())
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        let rounding = self.rounding_for(node);
        let rounding = rounding.context("a write into the cache has no rows")?;
        self.applied.insert(rounding.tensor_name());
        node.change_written_rows(|values| rounding.apply(values))
    }
}
