//! Which layers need more bits: rounds one layer's K or V at a time in an otherwise f16 run.

use super::tensors::{SIDES, rotate};
use crate::ggml::TensorType;
use crate::input::Chunk;
use crate::llama::graph::{Node, Observer};
use crate::llama::readback::Readback;
use crate::llama::{Context, Model, Shape};
use crate::spec::Variant;
use crate::stats::Estimate;
use crate::weights::probe::Probes;
use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Debug, Serialize)]
pub struct Attribution {
    /// The rounding is applied to an f16 cache: no quantized attention kernel runs.
    pub simulated: bool,
    pub chunks: usize,
    /// The costliest first.
    pub layers: Vec<LayerCost>,
    pub all_layers: Estimate,
    /// With the candidate's real cache, which is not simulated.
    pub real: Estimate,
    pub floor: Estimate,
}

#[derive(Debug, Serialize)]
pub struct LayerCost {
    pub layer: usize,
    pub side: &'static str,
    pub mean_kld: Estimate,
}

/// For the names of the caches to round, their type and rotation.
#[derive(Default)]
struct Rounder(HashMap<String, (TensorType, usize)>);

impl Rounder {
    fn rule(&self, node: &Node) -> Option<(TensorType, usize)> {
        let cache = node.source(2).filter(|_| node.is_row_write())?;
        self.0.get(cache.name().split(' ').next()?).copied()
    }
}

impl Observer for Rounder {
    fn wants(&mut self, node: &Node) -> Result<bool> {
        Ok(self.rule(node).is_some())
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        let ((kind, rotation), rows) = self
            .rule(node)
            .zip(node.source(0))
            .context("a write into the cache has no rows")?;
        let mut values = rows.floats()?;
        rotate(&mut values, rotation);
        let mut rounded = kind.decode(&kind.encode(&values)?)?;
        rotate(&mut rounded, rotation);
        node.rewrite_rows(&rounded)
    }
}

pub fn attribute(
    model: &Rc<Model>,
    candidate: &Variant,
    chunks: &[Chunk],
    threads: usize,
) -> Result<Attribution> {
    ensure!(
        candidate.cache.flash_attention,
        "--attribute needs flash attention; drop fa=off"
    );
    let shape = Shape::single(chunks[0].tokens.len(), chunks[0].positions().len(), threads);
    let (plain, rounder) = (
        candidate.with_plain_cache(),
        Rc::new(RefCell::new(Rounder::default())),
    );
    let probes = Probes::of_chunks(&mut Context::new(model, &plain, shape)?, chunks)?;
    let divergence = |context: &mut Context| probes.mean_kld(context);
    let floor = divergence(&mut Context::new(
        model,
        &plain.with_micro_batch(plain.floor_micro_batch()),
        shape,
    )?)?;
    let mut context = Context::new(model, candidate, shape)?;
    let real = divergence(&mut context)?;

    let mut rules = Vec::new();
    for section in Readback::of(&context.log.text).sections {
        for (side, (name, rotation)) in SIDES.into_iter().zip([
            (&section.k_type, section.k_rotation),
            (&section.v_type, section.v_rotation),
        ]) {
            let kind = TensorType::for_cache(name)?;
            rules.extend(
                section
                    .layers
                    .iter()
                    .filter(|_| ![TensorType::F16, TensorType::F32].contains(&kind))
                    .map(|&layer| (layer, side, (kind, rotation.unwrap_or(0) as usize))),
            );
        }
    }
    ensure!(
        !rules.is_empty(),
        "the candidate rounds neither K nor V; give one such as --kv ctk=q4_0,ctv=q4_0"
    );
    drop(context);
    let (mut context, bar) = (
        Context::observed(model, &plain, shape, vec![rounder.clone()])?,
        crate::notice::work_bar("rounding each layer", rules.len() as u64 + 1),
    );
    let mut with_rounded = |rules: &[(usize, &str, (TensorType, usize))]| {
        rounder.borrow_mut().0 = rules
            .iter()
            .map(|(layer, side, rule)| (format!("cache_{side}_l{layer}"), *rule))
            .collect();
        bar.inc(1);
        divergence(&mut context)
    };
    let all_layers = with_rounded(&rules)?;
    ensure!(
        all_layers.value > 0.0,
        "this architecture writes its cache in a way that --attribute cannot follow"
    );
    let mut layers = rules
        .iter()
        .map(|rule| {
            Ok(LayerCost {
                layer: rule.0,
                side: rule.1,
                mean_kld: with_rounded(&[*rule])?,
            })
        })
        .collect::<Result<Vec<_>>>()?;
    layers.sort_by(|a, b| b.mean_kld.value.total_cmp(&a.mean_kld.value));
    Ok(Attribution {
        simulated: true,
        chunks: chunks.len(),
        layers,
        all_layers,
        real,
        floor,
    })
}
