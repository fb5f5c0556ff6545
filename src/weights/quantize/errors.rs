//! How much rounding error each type leaves in a tensor, weighted by the importance matrix.
//!
//! Only the ratios between one tensor's types are used, and on the same rows a small sample gives
//! those well.

use super::ledger::Ledger;
use super::parts::Part;
use crate::ggml::TensorType;
use crate::model::gguf::Tensor;
use crate::notice;
use crate::weights::encoder::{Encoder, Piece};
use anyhow::Result;
use rayon::prelude::*;

/// About how many of a tensor's weights are looked at.
const SAMPLE_WEIGHTS: u64 = 32 << 10;
const LEAST_SAMPLE_ROWS: u64 = 16;

/// A tensor in one type.
#[derive(Clone, Copy)]
pub struct Rounding<'a> {
    pub part: &'a Part,
    pub kind: TensorType,
}

/// Each rounding's error, as a multiple of what that tensor's probe applied.
pub fn relative_errors(
    encoder: &Encoder,
    ledger: &Ledger,
    roundings: &[Rounding],
) -> Result<Vec<f64>> {
    let known = |rounding: &Rounding| ledger.get::<f64>(&rounding.question());
    let unknown: Vec<&Rounding> = roundings
        .iter()
        .filter(|one| known(one).is_none())
        .collect();
    if !unknown.is_empty() {
        let bar = notice::work_bar("comparing types", unknown.len() as u64);
        let measure = |rounding: &&Rounding| {
            crate::interrupt::check()?;
            bar.inc(1);
            rounding.relative_error(encoder)
        };
        let errors: Vec<f64> = unknown.par_iter().map(measure).collect::<Result<_>>()?;
        for (rounding, error) in unknown.iter().zip(errors) {
            ledger.note(&rounding.question(), &error)?;
        }
        ledger.save()?;
    }
    Ok(roundings.iter().filter_map(known).collect())
}

impl Rounding<'_> {
    fn question(&self) -> impl serde::Serialize {
        ("error", &self.part.tensor.name, self.kind)
    }

    fn relative_error(&self, encoder: &Encoder) -> Result<f64> {
        let Part {
            tensor,
            source_type,
            probe_type,
            ..
        } = self.part;
        if self.kind == *source_type {
            return Ok(0.0);
        }
        let mut own_error = 0.0;
        let mut probe_error = 0.0;
        for piece in sample(encoder, tensor) {
            let values = encoder.values(tensor, &piece)?;
            let importance = encoder.matrix.of_matrix(tensor, piece.matrix);
            let rounded_to = |kind: TensorType| {
                kind.decode(&encoder.encode_piece(tensor, &piece, &values, kind)?)
            };
            own_error += weighted_error(&values, &rounded_to(self.kind)?, importance);

            // A probe's values go back into the source's type, which rounds them once more.
            let applied = source_type.encode_rows(&rounded_to(*probe_type)?, values.len(), None)?;
            probe_error += weighted_error(&values, &source_type.decode(&applied)?, importance);
        }
        if probe_error > 0.0 {
            return Ok(own_error / probe_error);
        }
        // The sample is all zeros. As a rule, each bit takes away three quarters of the error.
        Ok(4f64.powf(probe_type.bits() - self.kind.bits()))
    }
}

/// Single rows from all over a tensor. An expert gets its share by how often it is used.
fn sample(encoder: &Encoder, tensor: &Tensor) -> Vec<Piece> {
    let height = tensor.rows_per_matrix();
    let wanted = (SAMPLE_WEIGHTS / tensor.row_length()).max(LEAST_SAMPLE_ROWS);
    let wanted = wanted.min(height * tensor.matrices());

    let uses = uses_by_matrix(encoder, tensor);
    let all_uses: f64 = uses.iter().sum();
    let mut pieces = Vec::new();
    let mut uses_so_far = 0.0;
    for (matrix, &own_uses) in (0..).zip(&uses) {
        uses_so_far += own_uses;
        let due = (wanted as f64 * uses_so_far / all_uses).round() as u64;
        for index in pieces.len() as u64..due {
            // An odd stride, so that the rows do not all have the same place in their heads.
            let row = index * ((height / wanted) | 1) % height;
            let rows = row..row + 1;
            pieces.push(Piece { matrix, rows });
        }
    }
    pieces
}

fn uses_by_matrix(encoder: &Encoder, tensor: &Tensor) -> Vec<f64> {
    let matrices = tensor.matrices() as usize;
    match encoder.matrix.entries.get(&tensor.name) {
        Some(entry) if entry.counts.len() == matrices && entry.counts.iter().any(|&n| n > 0.0) => {
            entry.counts.iter().copied().map(f64::from).collect()
        }
        _ => vec![1.0; matrices],
    }
}

/// The mean squared error of a row. The importance is scaled to a mean of 1, or one expert with
/// huge inputs would be all that counts.
fn weighted_error(row: &[f32], rounded: &[f32], importance: Option<&[f32]>) -> f64 {
    let mut weighted_sum = 0.0;
    let mut all_importance = 0.0;
    for (column, (value, rounded)) in row.iter().zip(rounded).enumerate() {
        let weight = importance.map_or(1.0, |by_column| f64::from(by_column[column]));
        weighted_sum += weight * f64::from(value - rounded).powi(2);
        all_importance += weight;
    }
    weighted_sum / all_importance.max(f64::MIN_POSITIVE)
}
