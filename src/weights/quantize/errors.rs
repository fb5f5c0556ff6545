//! How much rounding error each type leaves in a tensor's outputs: by the moments of its inputs
//! where errors are fed back, and else by the importance matrix.
//!
//! Only the ratios between one tensor's types are used, and on the same rows a small sample gives
//! those well.

use super::ledger::Ledger;
use super::parts::Part;
use crate::ggml::{Codebook, TensorType};
use crate::model::gguf::Tensor;
use crate::notice;
use crate::weights::encoder::{Encoder, Piece};
use crate::weights::feedback::Spread;
use anyhow::Result;
use rayon::prelude::*;

/// About how many of a tensor's weights are looked at.
const SAMPLE_WEIGHTS: u64 = 32 << 10;
const LEAST_SAMPLE_ROWS: u64 = 16;

/// A tensor in one type.
#[derive(Clone, Copy)]
pub struct InType<'a> {
    pub part: &'a Part,
    pub kind: TensorType,
}

/// Each rounding's error, as a multiple of what that tensor's probe applied.
pub fn relative_errors(
    encoder: &Encoder,
    ledger: &Ledger,
    roundings: &[InType],
) -> Result<Vec<f64>> {
    let known = |rounding: &InType| ledger.get::<f64>(&rounding.question());
    let unknown: Vec<&InType> = roundings
        .iter()
        .filter(|one| known(one).is_none())
        .collect();
    if !unknown.is_empty() {
        let bar = notice::work_bar("comparing types", unknown.len() as u64);
        let by_part: Vec<&[&InType]> = unknown
            .chunk_by(|a, b| a.part.tensor.name == b.part.tensor.name)
            .collect();
        let measure = |of_part: &&[&InType]| {
            let sample = Sample::of(encoder, of_part[0].part)?;
            let errors = sample.relative_errors(of_part.iter().map(|one| one.kind));
            bar.inc(of_part.len() as u64);
            errors
        };
        let errors: Vec<Vec<f64>> = by_part.par_iter().map(measure).collect::<Result<_>>()?;
        for (rounding, error) in unknown.iter().zip(errors.concat()) {
            ledger.note(&rounding.question(), &error)?;
        }
        ledger.save()?;
    }
    Ok(roundings.iter().filter_map(known).collect())
}

impl InType<'_> {
    fn question(&self) -> impl serde::Serialize {
        ("error", &self.part.tensor.name, self.kind)
    }
}

/// Some rows of one tensor.
struct Sample<'a> {
    encoder: &'a Encoder<'a>,
    part: &'a Part,
    /// One for each row.
    pieces: Vec<Piece>,
    values: Vec<f32>,
    spread: Option<Spread>,
}

impl<'a> Sample<'a> {
    fn of(encoder: &'a Encoder<'a>, part: &'a Part) -> Result<Self> {
        let pieces = sample_rows(encoder, &part.tensor);
        let mut values = Vec::new();
        for piece in &pieces {
            values.extend(encoder.values(&part.tensor, piece)?);
        }
        Ok(Self {
            encoder,
            part,
            pieces,
            values,
            spread: encoder.spread_of(&part.tensor)?,
        })
    }

    fn relative_errors(&self, kinds: impl Iterator<Item = TensorType>) -> Result<Vec<f64>> {
        let Part {
            source_type,
            probe_type,
            ..
        } = *self.part;
        // A probe's values go back into the source's type, which rounds them once more.
        let probed = self.rounded_to(probe_type)?;
        let applied = source_type.encode_rows(&probed, probed.len(), None)?;
        let probe_error = self.error_of(&source_type.decode(&applied)?);

        let mut errors = Vec::new();
        for kind in kinds {
            crate::interrupt::check()?;
            errors.push(if kind == source_type {
                0.0
            } else if probe_error > 0.0 {
                self.error_of(&self.rounded_to(kind)?) / probe_error
            } else {
                // The sample is all zeros. As a rule, each bit takes away three quarters of it.
                4f64.powf(probe_type.bits() - kind.bits())
            });
        }
        Ok(errors)
    }

    fn rounded_to(&self, kind: TensorType) -> Result<Vec<f32>> {
        let tensor = &self.part.tensor;
        let mut blocks = Vec::new();
        for (piece, row) in self.pieces.iter().zip(self.rows(&self.values)) {
            blocks.extend(self.encoder.encode_piece(tensor, piece, row, kind)?);
        }
        if let Some(spread) = &self.spread
            && let Some(codebook) = Codebook::of(kind)?
        {
            blocks = spread.recode(&self.values, &blocks, &codebook)?;
        }
        kind.decode(&blocks)
    }

    fn error_of(&self, rounded: &[f32]) -> f64 {
        if let Some(spread) = &self.spread {
            return spread.error(&self.values, rounded);
        }
        let mut error = 0.0;
        let rows = self.rows(&self.values).zip(self.rows(rounded));
        for (piece, (row, rounded_row)) in self.pieces.iter().zip(rows) {
            let importance = self
                .encoder
                .matrix
                .of_matrix(&self.part.tensor, piece.matrix);
            error += weighted_error(row, rounded_row, importance);
        }
        error
    }

    fn rows<'v>(&self, values: &'v [f32]) -> std::slice::Chunks<'v, f32> {
        values.chunks(self.part.tensor.row_length() as usize)
    }
}

/// Single rows from all over a tensor. An expert gets its share by how often it is used.
fn sample_rows(encoder: &Encoder, tensor: &Tensor) -> Vec<Piece> {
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
