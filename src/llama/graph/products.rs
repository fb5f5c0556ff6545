//! The products of a graph that multiply by a model's weights, and what goes into them.

use super::{Node, expert_source};
use crate::llama::ffi;
use anyhow::{Context, Result};

/// The rows that one product multiplied by its weights.
pub struct ProductInputs {
    /// One row after another, each once.
    pub values: Vec<f32>,
    /// The length of a row.
    pub width: usize,
    /// How many matrices the product's weights hold.
    pub matrices: usize,
    uses: Vec<Use>,
}

/// One row's meeting with one matrix.
struct Use {
    matrix: usize,
    row: usize,
}

impl ProductInputs {
    /// Each row with the index of its matrix. A row comes once for each expert that it reached.
    pub fn rows(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.uses.iter().map(|one| {
            let start = one.row * self.width;
            (one.matrix, &self.values[start..start + self.width])
        })
    }
}

impl Node<'_> {
    /// The name that it has in the model's file, if it is weights, a view of them or their copy on
    /// another device.
    pub fn name_in_file(&self) -> &str {
        // Copies are called `DEVICE#NAME#NUMBER`, and views `NAME (reshaped)`.
        let name = self.name();
        let original = name.split('#').nth(1).unwrap_or(name);
        original.split(' ').next().unwrap_or(original)
    }

    /// The left side of a matrix product whose inputs are f32: a model's weights, as a rule.
    pub fn product_weights(&self) -> Option<Self> {
        let is_product = self.tensor().op == ffi::GGML_OP_MUL_MAT || self.is_expert_product();
        let inputs = self.source(expert_source::INPUTS)?;
        if !is_product || inputs.tensor().type_ != ffi::GGML_TYPE_F32 {
            return None;
        }
        self.source(expert_source::WEIGHTS)
    }

    /// The right side of a product, if all of the left side's matrices draw on the same rows of it.
    pub fn shared_product_input(&self) -> Option<Self> {
        let inputs = self.source(expert_source::INPUTS)?;
        let is_shared = if self.is_expert_product() {
            let [_, rows_per_token, _, _] = inputs.shape();
            rows_per_token == 1
        } else {
            let [_, _, matrices, _] = self.product_weights()?.shape();
            matrices == 1
        };
        is_shared.then_some(inputs)
    }

    /// What went into a product that has just been computed.
    pub fn product_inputs(&self) -> Result<ProductInputs> {
        let source = |index| self.source(index).context("a product lacks a source");
        let inputs = source(expert_source::INPUTS)?;
        let [_, _, matrices, _] = source(expert_source::WEIGHTS)?.shape();
        let uses = if self.is_expert_product() {
            routed_uses(inputs.shape(), &source(expert_source::IDS)?)?
        } else {
            broadcast_uses(inputs.shape(), matrices)
        };
        Ok(ProductInputs {
            values: inputs.floats()?,
            width: inputs.shape()[0],
            matrices,
            uses,
        })
    }
}

/// A token has one row for each of its experts, or one that they all share.
fn routed_uses(input_shape: [usize; 4], ids: &Node) -> Result<Vec<Use>> {
    let rows_per_token = input_shape[1];
    let experts_per_token = ids.shape()[0];
    let mut uses = Vec::new();
    for (route, expert) in ids.indices()?.into_iter().enumerate() {
        let token = route / experts_per_token;
        let slot = route % experts_per_token;
        uses.push(Use {
            matrix: expert as usize,
            row: token * rows_per_token + slot % rows_per_token,
        });
    }
    Ok(uses)
}

/// Each matrix takes an equal run of the inputs' planes.
fn broadcast_uses(input_shape: [usize; 4], matrices: usize) -> Vec<Use> {
    let [_, height, planes, cubes] = input_shape;
    let use_of = |row: usize| {
        let plane = row / height % planes;
        Use {
            matrix: plane * matrices / planes,
            row,
        }
    };
    (0..height * planes * cubes).map(use_of).collect()
}
