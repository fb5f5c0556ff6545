//! The tensors whose type can be chosen, and the types that each may take.

use super::options::Options;
use crate::ggml::TensorType;
use crate::llama::quantize::{Mix, Preset, Rule};
use crate::model::ModelFile;
use crate::model::gguf::{DEFAULT_ALIGNMENT, Tensor};
use crate::weights::imatrix::Imatrix;
use anyhow::Result;

/// The types that are tried unless the user names others. Ternary and one-bit types are left out,
/// since ggml's own rounding to them destroys an ordinary model.
const USUAL_TYPES: &[&str] = &[
    "q8_0", "q6_k", "q5_1", "q5_k", "q5_0", "q4_1", "q4_k", "q4_0", "iq4_nl", "iq4_xs", "q3_k",
    "iq3_s", "iq3_xxs", "q2_k", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s",
];
/// A probe must round this many bits coarser than the source, or the source's own steps hide it.
const PROBE_MARGIN_BITS: f64 = 1.5;

/// More than the header of a shard with one tensor takes.
const SHARD_HEADER_BYTES: u64 = 1024;

/// A tensor whose type can be chosen.
pub struct Part {
    /// As the source holds it.
    pub tensor: Tensor,
    pub source_type: TensorType,
    /// The type that a probe rounds it to.
    pub probe_type: TensorType,
    /// From the fewest bits to the most. There is at least one.
    pub types: Vec<TensorType>,
}

/// One type for each part, in the parts' order.
pub type Allocation = Vec<TensorType>;

/// All of a model's tensors, with those that can change set apart.
pub struct Parts {
    pub list: Vec<Part>,
    /// Every tensor in the source's order. Those that are no part have their final type.
    all: Vec<Tensor>,
    /// For each part, its index in `all`.
    places: Vec<usize>,
    pub warnings: Vec<String>,
}

impl Part {
    /// Its name without the layer, such as `attn_v`.
    pub fn role(&self) -> &str {
        let name = self.tensor.name.trim_end_matches(".weight");
        match self.tensor.layer() {
            Some(_) => name.splitn(3, '.').nth(2).unwrap_or(name),
            None => name,
        }
    }

    /// A tensor cannot be split. Its smallest type stays, so that the size is what is refused.
    fn keep_within_shard(&mut self, shard_bytes: u64) {
        let fits = |&kind: &TensorType| self.bytes_in(kind) + SHARD_HEADER_BYTES <= shard_bytes;
        let fitting = self.types.partition_point(fits);
        self.types.truncate(fitting.max(1));
    }

    /// What it takes of a file, in a type whose blocks fit its rows.
    pub fn bytes_in(&self, kind: TensorType) -> u64 {
        let bytes = kind.bytes(self.tensor.values()).unwrap_or(u64::MAX / 2);
        bytes.next_multiple_of(DEFAULT_ALIGNMENT)
    }
}

impl Parts {
    /// `matrix` is `None` if it is yet to be made.
    pub fn of(source: &ModelFile, options: &Options, matrix: Option<&Imatrix>) -> Result<Self> {
        let mut parts = Self {
            list: Vec::new(),
            all: Vec::new(),
            places: Vec::new(),
            warnings: Vec::new(),
        };
        let mut unfit = 0;
        for (tensor, planned) in source.tensors().zip(all_in_q4_0(source)?) {
            let is_quantizable = planned.kind() == Some(TensorType::Q4_0);
            let probe_type = probe_type_for(tensor).filter(|_| is_quantizable);
            let Some(probe_type) = probe_type else {
                parts.all.push(if is_quantizable {
                    tensor.clone()
                } else {
                    planned
                });
                continue;
            };
            let has_importance = has_importance(source, tensor, matrix);
            let mut types = types_for(tensor, &options.types, has_importance)?;
            if types.is_empty() {
                unfit += 1;
                types.push(fallback_for(tensor)?);
            }
            parts.places.push(parts.all.len());
            parts.all.push(tensor.clone());
            let mut part = Part {
                tensor: tensor.clone(),
                source_type: tensor.known_kind()?,
                probe_type,
                types,
            };
            if let Some(shard_bytes) = options.split_bytes {
                part.keep_within_shard(shard_bytes);
            }
            parts.list.push(part);
        }

        parts
            .warnings
            .extend((unfit > 0).then(|| warning_of_unfit(unfit)));
        Ok(parts)
    }

    /// Every tensor of the output.
    pub fn tensors(&self, allocation: &Allocation) -> Result<Vec<Tensor>> {
        let mut tensors = self.all.clone();
        for (&place, &kind) in self.places.iter().zip(allocation) {
            tensors[place] = tensors[place].in_type(kind)?;
        }
        Ok(tensors)
    }

    /// The types that the parts have among all of an output's tensors.
    pub fn allocation_in(&self, tensors: &[Tensor]) -> Result<Allocation> {
        let type_at = |&place: &usize| tensors[place].known_kind();
        self.places.iter().map(type_at).collect()
    }

    /// What the parts take together.
    pub fn bytes(&self, allocation: &Allocation) -> u64 {
        let sizes = self.list.iter().zip(allocation);
        sizes.map(|(part, &kind)| part.bytes_in(kind)).sum()
    }

    pub fn smallest(&self) -> Allocation {
        self.list.iter().map(|part| part.types[0]).collect()
    }

    pub fn largest(&self) -> Allocation {
        let largest_of = |part: &Part| part.types[part.types.len() - 1];
        self.list.iter().map(largest_of).collect()
    }
}

/// llama.cpp knows which tensors may be quantized, so it is asked to make all that it can q4_0.
pub fn all_in_q4_0(source: &ModelFile) -> Result<Vec<Tensor>> {
    let mut mix = Mix::stock(Preset::named("q4_0", false)?, false);
    mix.overrides.rules.push(Rule {
        pattern: ".".into(),
        kind: TensorType::Q4_0,
    });
    Ok(mix.plan(source)?.tensors)
}

/// `None` for a tensor that is too coarse already to be probed.
fn probe_type_for(tensor: &Tensor) -> Option<TensorType> {
    let source_bits = tensor.kind()?.bits();
    let can_probe = |kind: &TensorType| {
        tensor.rows_fit(*kind) && kind.bits() + PROBE_MARGIN_BITS <= source_bits
    };
    [TensorType::Q4_0, TensorType::Q2_K]
        .into_iter()
        .find(can_probe)
}

/// A matrix that refract makes covers every tensor that takes part in a product.
fn has_importance(source: &ModelFile, tensor: &Tensor, matrix: Option<&Imatrix>) -> bool {
    if let Some(matrix) = matrix {
        return matrix.covers(tensor);
    }
    match tensor.layer() {
        Some(layer) => layer < source.layers_run().unwrap_or(0),
        None => tensor.name == source.head_name(),
    }
}

/// A tensor never gets more bits than the source has for it.
fn types_for(
    tensor: &Tensor,
    allowed: &[TensorType],
    has_importance: bool,
) -> Result<Vec<TensorType>> {
    let source_type = tensor.known_kind()?;
    let mut types = allowed.to_vec();
    if allowed.is_empty() {
        types.extend(
            USUAL_TYPES
                .iter()
                .filter_map(|name| TensorType::named(name)),
        );
        // A file with floats in it would be no quant of the name that it gets.
        types.extend(source_type.is_quantized().then_some(source_type));
    }
    types.retain(|&kind| {
        let is_of_use = kind == source_type || kind.bits() < source_type.bits();
        is_of_use && tensor.rows_fit(kind) && (has_importance || !kind.needs_importance())
    });
    types.sort_by(|a, b| a.bits().total_cmp(&b.bits()).then(a.cmp(b)));
    types.dedup();
    Ok(types)
}

/// q8_0 fits every part's rows, and runs everywhere.
pub fn fallback_for(tensor: &Tensor) -> Result<TensorType> {
    let source_type = tensor.known_kind()?;
    let is_smaller = TensorType::Q8_0.bits() < source_type.bits();
    Ok(if is_smaller {
        TensorType::Q8_0
    } else {
        source_type
    })
}

fn warning_of_unfit(tensors: usize) -> String {
    format!(
        "none of --types suits {}, which get q8_0 or stay as they are; rows that are not whole \
         blocks of 256 need a type such as q4_0, iq4_nl or q5_0",
        crate::wording::count(tensors, "tensor")
    )
}
