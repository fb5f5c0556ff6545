//! Rounds a model's tensors to other types: to the same bytes as llama-quantize, and from those to
//! better ones by error feedback.

use super::feedback::{Moments, Spread};
use super::imatrix::Imatrix;
use crate::ggml::{Codebook, TensorType};
use crate::model::gguf::Tensor;
use crate::model::{ModelFile, TensorData};
use anyhow::{Context, Result};
use rayon::prelude::*;
use std::ops::Range;

/// About how many weights one thread takes at a time: a moment's work in the slowest type.
const PIECE_WEIGHTS: u64 = 64 << 10;

/// A source model with the importance matrix that guides its rounding.
pub struct Encoder<'a> {
    data: TensorData,
    /// Empty if there is none.
    pub matrix: &'a Imatrix,
    /// `None` if errors are not fed back.
    moments: Option<Moments>,
}

/// Rows of a tensor that all lie in one of its matrices.
pub struct Piece {
    pub matrix: u64,
    /// Counted from the start of that matrix.
    pub rows: Range<u64>,
}

impl<'a> Encoder<'a> {
    pub fn new(source: &ModelFile, matrix: &'a Imatrix, moments: Option<Moments>) -> Result<Self> {
        Ok(Self {
            data: TensorData::open(source)?,
            matrix,
            moments,
        })
    }

    /// The source's tensor of this name.
    pub fn original(&self, name: &str) -> Result<&Tensor> {
        let tensor = self.data.tensor(name);
        tensor.with_context(|| format!("the source has no tensor {name}"))
    }

    /// The bytes of a tensor in the type that it is planned in, as llama-quantize makes them.
    pub fn encode(&self, planned: &Tensor) -> Result<Vec<u8>> {
        let original = self.original(&planned.name)?;
        if planned.type_id == original.type_id {
            return self.data.read_whole(original);
        }
        let kind = planned.known_kind()?;
        in_pieces(original, |piece| {
            let values = self.values(original, piece)?;
            self.encode_piece(original, piece, &values, kind)
        })
    }

    /// How errors are fed back in a tensor. `None` if they are not.
    pub fn spread_of(&self, tensor: &Tensor) -> Result<Option<Spread>> {
        match &self.moments {
            Some(moments) => moments.spread_of(tensor),
            None => Ok(None),
        }
    }

    /// The bytes that [`Self::encode`] gave, with errors fed back where that can be done.
    pub fn with_feedback(&self, planned: &Tensor, encoded: Vec<u8>) -> Result<Vec<u8>> {
        let original = self.original(&planned.name)?;
        let codebook = Codebook::of(planned.known_kind()?)?;
        let Some(codebook) = codebook.filter(|_| planned.type_id != original.type_id) else {
            return Ok(encoded);
        };
        let Some(spread) = self.spread_of(original)? else {
            return Ok(encoded);
        };
        in_pieces(original, |piece| {
            let values = self.values(original, piece)?;
            spread.recode(&values, piece.of(planned, &encoded), &codebook)
        })
    }

    /// What `encoded` bytes of a planned tensor stand for, in the source's own type. A loaded
    /// model can take these in place of the original.
    pub fn in_original_type(&self, planned: &Tensor, encoded: &[u8]) -> Result<Vec<u8>> {
        let original = self.original(&planned.name)?;
        let original_kind = original.known_kind()?;
        let kind = planned.known_kind()?;
        in_pieces(original, |piece| {
            let values = kind.decode(piece.of(planned, encoded))?;
            original_kind.encode_rows(&values, original.row_length() as usize, None)
        })
    }

    /// The source's weights in a piece.
    pub fn values(&self, original: &Tensor, piece: &Piece) -> Result<Vec<f32>> {
        let bytes = piece.bytes_in(original);
        self.data
            .decoded(original, bytes.start, bytes.end - bytes.start)
    }

    /// Rounds the `values` of a piece.
    pub fn encode_piece(
        &self,
        original: &Tensor,
        piece: &Piece,
        values: &[f32],
        kind: TensorType,
    ) -> Result<Vec<u8>> {
        let importance = self.matrix.of_matrix(original, piece.matrix);
        kind.encode_rows(values, original.row_length() as usize, importance)
            .with_context(|| format!("cannot round {} to {kind}", original.name))
    }
}

impl Piece {
    /// Its part of all the `data` of a tensor.
    fn of<'a>(&self, tensor: &Tensor, data: &'a [u8]) -> &'a [u8] {
        let bytes = self.bytes_in(tensor);
        &data[bytes.start as usize..bytes.end as usize]
    }

    /// Where it lies in a tensor's data.
    fn bytes_in(&self, tensor: &Tensor) -> Range<u64> {
        let row_bytes = tensor.bytes / (tensor.rows_per_matrix() * tensor.matrices());
        let rows_before = self.matrix * tensor.rows_per_matrix();
        (rows_before + self.rows.start) * row_bytes..(rows_before + self.rows.end) * row_bytes
    }
}

/// Joins the bytes that `work` gives for each piece of a tensor, on all threads.
fn in_pieces(tensor: &Tensor, work: impl Fn(&Piece) -> Result<Vec<u8>> + Sync) -> Result<Vec<u8>> {
    let rows = tensor.rows_per_matrix();
    let rows_per_piece = PIECE_WEIGHTS.div_ceil(tensor.row_length().max(1));
    let mut pieces = Vec::new();
    for matrix in 0..tensor.matrices() {
        for first in (0..rows).step_by(rows_per_piece as usize) {
            let rows = first..rows.min(first + rows_per_piece);
            pieces.push(Piece { matrix, rows });
        }
    }
    let unless_interrupted = |piece: &Piece| {
        crate::interrupt::check()?;
        work(piece)
    };
    let results: Vec<Vec<u8>> = pieces
        .par_iter()
        .map(unless_interrupted)
        .collect::<Result<_>>()?;
    Ok(results.concat())
}
