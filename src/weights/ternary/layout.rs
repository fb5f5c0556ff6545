//! Where the source's experts lie, and what type each of its tensors gets in the output.

use super::Options;
use crate::ggml::TensorType;
use crate::model::gguf::{Tensor, is_down_projection};
use crate::model::{ModelFile, TensorData};
use crate::wording::count;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;

/// The smallest block of any ternary type.
const Q2_0_BLOCK: u64 = 64;
/// More experts for each token than any model uses. It bounds what a damaged header can claim.
const MOST_EXPERTS_USED: u64 = 1024;

/// A source that can be converted, open for reading.
///
/// The shape of a tensor of routed experts is `[inputs, outputs, experts]`.
pub struct Layout<'a> {
    pub source: &'a ModelFile,
    /// The type that holds ternary experts.
    pub kind: TensorType,
    /// The type for the other weights, if they are to change.
    rest: Option<TensorType>,
    /// Each MoE layer's projections, the down projection last.
    pub layers: BTreeMap<usize, Vec<&'a Tensor>>,
    pub data: TensorData,
}

impl<'a> Layout<'a> {
    /// Refuses a dense model, and one whose experts do not fit the ternary type.
    pub fn of(source: &'a ModelFile, options: &Options) -> Result<Self> {
        let kind = options.packing()?.kind;
        let layers = projections_by_layer(source, kind)?;
        ensure!(
            !layers.is_empty(),
            "{} is a dense model: it has no routed experts to convert; use quant= on it, or a \
             mixture-of-experts model",
            source.name()
        );
        let rest = options.rest_kind()?;

        Ok(Self {
            source,
            kind,
            rest,
            layers,
            data: TensorData::open(source)?,
        })
    }

    /// The layers that have routed experts, in ascending order.
    pub fn moe_layers(&self) -> Vec<usize> {
        self.layers.keys().copied().collect()
    }

    /// How many experts of a layer each token is routed to.
    pub fn experts_used(&self) -> usize {
        let stated = self.source.count("expert_used_count").unwrap_or(1);
        stated.clamp(1, MOST_EXPERTS_USED) as usize
    }

    /// One expert's weights in one projection.
    pub fn expert(&self, tensor: &Tensor, expert: u64) -> Result<Vec<f32>> {
        let length = tensor.bytes / tensor.shape[2];
        self.data.decoded(tensor, expert * length, length)
    }

    /// One expert's weights in several projections, one after the other.
    pub fn joined_expert(&self, tensors: &[&Tensor], expert: u64) -> Result<Vec<f32>> {
        let parts: Vec<Vec<f32>> = tensors
            .iter()
            .map(|tensor| self.expert(tensor, expert))
            .collect::<Result<_>>()?;
        Ok(parts.concat())
    }

    /// The type that a tensor should change to, if the `chosen` layers are converted.
    fn wanted_kind(&self, tensor: &Tensor, chosen: &[usize]) -> Option<TensorType> {
        if becomes_ternary(tensor, chosen) {
            return Some(self.kind);
        }
        let rest = self.rest?;
        let would_shrink = tensor.kind().is_some_and(|kind| kind.bits() > rest.bits());
        (is_large_matrix(tensor) && would_shrink).then_some(rest)
    }

    /// A tensor as the output holds it. It keeps its type where its rows do not fit the wanted one.
    pub fn planned(&self, tensor: &Tensor, chosen: &[usize]) -> Tensor {
        self.wanted_kind(tensor, chosen)
            .and_then(|kind| tensor.in_type(kind).ok())
            .unwrap_or_else(|| tensor.clone())
    }

    /// Every tensor as the output holds it.
    pub fn planned_tensors(&self, chosen: &[usize]) -> Vec<Tensor> {
        let tensors = self.source.tensors();
        tensors.map(|tensor| self.planned(tensor, chosen)).collect()
    }

    /// A warning, if `--rest` cannot apply to some matrices.
    pub fn unfit_for_rest(&self, chosen: &[usize]) -> Option<String> {
        let rest = self.rest?;
        let is_unfit = |tensor: &&Tensor| {
            self.wanted_kind(tensor, chosen)
                .is_some_and(|kind| !tensor.rows_fit(kind))
        };
        let unfit = self.source.tensors().filter(is_unfit).count();
        if unfit == 0 {
            return None;
        }
        Some(format!(
            "{} kept the source's type, since the rows are not whole {rest} blocks; a type with \
             smaller blocks, such as q8_0, may fit",
            count(unfit, "tensor")
        ))
    }
}

/// Whether a tensor holds the routed experts of one of the `chosen` layers.
pub fn becomes_ternary(tensor: &Tensor, chosen: &[usize]) -> bool {
    tensor.is_routed_experts() && tensor.layer().is_some_and(|layer| chosen.contains(&layer))
}

/// Routers, norms and other small or delicate tensors are not, and so never change their type.
fn is_large_matrix(tensor: &Tensor) -> bool {
    let names = crate::pattern!(
        r"(^token_embd|^output|\.attn_[a-z_]+|\.ffn_(gate|up|down|gate_up)(_exps|_shexp)?)\.weight$"
    );
    tensor.shape.len() > 1 && names.is_match(&tensor.name) && !tensor.name.contains("norm")
}

/// The routed experts of each layer that llama.cpp runs.
fn projections_by_layer(
    source: &ModelFile,
    kind: TensorType,
) -> Result<BTreeMap<usize, Vec<&Tensor>>> {
    let mut layers: BTreeMap<usize, Vec<&Tensor>> = BTreeMap::new();
    for tensor in source.tensors() {
        ensure!(
            tensor.kind().is_some(),
            "tensor {} has a type that this build does not know; convert from a stock GGUF",
            tensor.name
        );
        if let Some(layer) = tensor.layer()
            && tensor.is_routed_experts()
        {
            check_rows_fit(tensor, kind)?;
            layers.entry(layer).or_default().push(tensor);
        }
    }
    for projections in layers.values_mut() {
        projections.sort_by_key(|tensor| is_down_projection(&tensor.name));
    }
    let layers_run = source.layers_run().unwrap_or(0);
    layers.retain(|&layer, projections| {
        let have_weights = projections.iter().all(|tensor| tensor.values() > 0);
        layer < layers_run && projections.len() > 1 && have_weights
    });
    Ok(layers)
}

fn check_rows_fit(experts: &Tensor, kind: TensorType) -> Result<()> {
    let row_length = experts.shape[0];
    let remedy = if row_length.is_multiple_of(Q2_0_BLOCK) {
        "use --type q2_0"
    } else {
        "no ternary type fits this model"
    };
    ensure!(
        experts.rows_fit(kind),
        "the rows of {} hold {row_length} weights, which are not whole {kind} blocks of {}; \
         {remedy}",
        experts.name,
        kind.block()
    );
    Ok(())
}
