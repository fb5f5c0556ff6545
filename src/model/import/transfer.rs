//! Copies one tensor from safetensors into a GGUF, a piece at a time.

use super::options::MatrixType;
use super::stored::{StoredTensor, VALUES_AT_ONCE};
use crate::ggml::TensorType;
use crate::model::gguf::{Tensor, Writer};
use anyhow::{Context, Result, bail, ensure};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

/// How the target's rows follow from the source's.
#[derive(Clone, Copy)]
pub enum Layout {
    Same,
    /// Within each head, the rows of the two halves that RoPE pairs take turns.
    InterleavedHeads {
        head_size: u64,
    },
    /// The first (0) or second (1) half of each expert's rows.
    HalfOfEachExpert {
        half: u64,
    },
    /// One source for each expert, one after another.
    StackedExperts,
}

/// One tensor of the GGUF, and where its values come from.
pub struct Transfer {
    pub target: Tensor,
    /// `None` for vectors and routers, which are written as f32.
    narrowed_to: Option<MatrixType>,
    /// One, or one for each expert. All have the same shape.
    sources: Vec<StoredTensor>,
    layout: Layout,
}

impl Transfer {
    /// Plans the GGUF tensor called `name`.
    pub fn new(
        sources: Vec<StoredTensor>,
        name: String,
        layout: Layout,
        matrix_type: MatrixType,
    ) -> Result<Self> {
        for source in &sources {
            source.tensor_type()?;
        }
        let first = sources.first().context("config.json gives no experts")?;
        // GGUF lists the same dimensions the other way round.
        let mut shape: Vec<u64> = first.shape.iter().rev().copied().collect();
        match layout {
            Layout::HalfOfEachExpert { .. } => shape[1] /= 2,
            Layout::StackedExperts => shape.push(sources.len() as u64),
            Layout::Same | Layout::InterleavedHeads { .. } => {}
        }
        let stays_f32 = shape.len() == 1 || name.contains("ffn_gate_inp");
        let narrowed_to = (!stays_f32).then_some(matrix_type);
        let target_type = narrowed_to.map_or(TensorType::F32, MatrixType::tensor_type);
        Ok(Self {
            target: Tensor::planned(name, shape, target_type)?,
            narrowed_to,
            sources,
            layout,
        })
    }

    /// Whether it makes bf16 of a type that has more digits.
    pub fn rounds_to_bf16(&self) -> bool {
        let is_bf16 = |source: &StoredTensor| source.tensor_type().ok() == Some(TensorType::BF16);
        self.narrowed_to == Some(MatrixType::Bf16) && !self.sources.iter().all(is_bf16)
    }

    /// Writes the whole tensor.
    pub fn run(&self, writer: &Writer) -> Result<()> {
        let values = self.target.values();
        let piece_length = self.piece_length();
        for start in (0..values).step_by(piece_length as usize) {
            let length = piece_length.min(values - start);
            let piece = self.read_piece(start, length)?;
            self.check_range(&piece, &self.source_at(start).name)?;
            self.write_piece(writer, start, &piece)?;
        }
        Ok(())
    }

    /// How many values are copied at once: a head or an expert, where the layout goes by those.
    fn piece_length(&self) -> u64 {
        match self.layout {
            Layout::Same => VALUES_AT_ONCE,
            Layout::InterleavedHeads { head_size } => head_size * self.row_length(),
            Layout::HalfOfEachExpert { .. } => {
                let experts = self.sources[0].shape[0];
                self.target.values() / experts
            }
            Layout::StackedExperts => self.sources[0].values(),
        }
    }

    /// A bias has one value for each row of its weight, so each counts as a row.
    fn row_length(&self) -> u64 {
        match self.target.shape.len() {
            1 => 1,
            _ => self.target.shape[0],
        }
    }

    /// The source of the target's value at this index.
    fn source_at(&self, index: u64) -> &StoredTensor {
        let values_from_each = self.target.values() / self.sources.len() as u64;
        &self.sources[(index / values_from_each) as usize]
    }

    /// The `length` values that the target holds from the one at index `start` on.
    fn read_piece(&self, start: u64, length: u64) -> Result<Vec<f32>> {
        let source = self.source_at(start);
        match self.layout {
            Layout::Same => source.read(start, length),
            Layout::InterleavedHeads { .. } => {
                let head = source.read(start, length)?;
                Ok(interleave_halves(&head, self.row_length() as usize))
            }
            Layout::HalfOfEachExpert { half } => source.read(2 * start + half * length, length),
            Layout::StackedExperts => source.read(0, length),
        }
    }

    /// Refuses values that are too large for the target's type, or not finite. `name` is the
    /// tensor's in the checkpoint.
    fn check_range(&self, piece: &[f32], name: &str) -> Result<()> {
        let largest = self.narrowed_to.map_or(f32::MAX, MatrixType::largest_value);
        // With no early exit, the loop can be vectorised.
        let mut all_fit = true;
        for value in piece {
            all_fit &= value.abs() <= largest;
        }
        if all_fit {
            return Ok(());
        }

        let remedy = "the checkpoint is damaged, so download or save it again";
        let has_nan = piece.iter().any(|value| value.is_nan());
        ensure!(!has_nan, "{name} holds NaN; {remedy}");
        let fits_bf16 = piece.iter().all(|value| value.abs() <= bf16::MAX.to_f32());
        ensure!(fits_bf16, "{name} holds an infinite value; {remedy}");
        bail!("{name} holds values that f16 cannot; add --import-type bf16")
    }

    fn write_piece(&self, writer: &Writer, start: u64, piece: &[f32]) -> Result<()> {
        let write = |bytes: &[u8]| {
            let value_bytes = (bytes.len() / piece.len()) as u64;
            writer.write(&self.target.name, start * value_bytes, bytes)
        };
        match self.narrowed_to {
            None => write(bytemuck::cast_slice(piece)),
            Some(MatrixType::F16) => {
                let mut narrowed = vec![f16::ZERO; piece.len()];
                narrowed.convert_from_f32_slice(piece);
                write(bytemuck::cast_slice(&narrowed))
            }
            Some(MatrixType::Bf16) => {
                let mut narrowed = vec![bf16::ZERO; piece.len()];
                narrowed.convert_from_f32_slice(piece);
                write(bytemuck::cast_slice(&narrowed))
            }
        }
    }
}

/// Reorders a head's rows from `a0 a1 … b0 b1 …` to `a0 b0 a1 b1 …`.
fn interleave_halves(head: &[f32], row_length: usize) -> Vec<f32> {
    let (first_half, second_half) = head.split_at(head.len() / 2);
    let first_rows = first_half.chunks(row_length);
    let second_rows = second_half.chunks(row_length);
    let mut interleaved = Vec::with_capacity(head.len());
    for (first, second) in first_rows.zip(second_rows) {
        interleaved.extend_from_slice(first);
        interleaved.extend_from_slice(second);
    }
    interleaved
}
