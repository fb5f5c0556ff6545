//! Rounding rows of weights as llama-quantize does.

use super::{TensorType, ffi};
use anyhow::{Context, Result, bail, ensure};

/// The types that weights can be written in, from the most bits to the fewest.
const WEIGHT_TYPES: &[&str] = &[
    "f32", "f16", "bf16", "q8_0", "q6_k", "q5_1", "q5_k", "q5_0", "q4_1", "q4_k", "q4_0", "iq4_nl",
    "iq4_xs", "mxfp4", "q3_k", "iq3_s", "iq3_xxs", "q2_k", "iq2_s", "iq2_xs", "q2_0", "iq2_xxs",
    "tq2_0", "iq1_m", "tq1_0", "iq1_s", "q1_0",
];

/// The types that llama-quantize refuses to write without an importance matrix.
const NEED_IMPORTANCE: &[&str] = &["iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s"];

impl TensorType {
    /// The type of this name, which must be one that weights can be written in.
    pub fn for_weights(name: &str) -> Result<Self> {
        let name = name.trim().to_ascii_lowercase();
        match Self::named(&name) {
            Some(kind) if WEIGHT_TYPES.contains(&name.as_str()) => Ok(kind),
            _ => bail!(
                "`{name}` is not a type of one tensor; choose from {}",
                WEIGHT_TYPES.join(", ")
            ),
        }
    }

    /// Whether weights in this type are of no use without an importance matrix.
    pub fn needs_importance(self) -> bool {
        NEED_IMPORTANCE.contains(&self.to_string().as_str())
    }

    /// Whether ggml cannot write this type at all without an importance matrix.
    pub fn aborts_without_importance(self) -> bool {
        // SAFETY: it only compares the number.
        unsafe { ffi::ggml_quantize_requires_imatrix(self.0) }
    }

    /// Rounds whole rows to this type. `importance` says how much each column's error counts.
    pub fn encode_rows(
        self,
        values: &[f32],
        row_length: usize,
        importance: Option<&[f32]>,
    ) -> Result<Vec<u8>> {
        Self::for_weights(&self.to_string())?;
        let row_bytes = self
            .bytes(row_length as u64)
            .with_context(|| format!("rows of {row_length} are not whole {self} blocks"))?;
        ensure!(
            row_length > 0 && values.len().is_multiple_of(row_length),
            "the values are not whole rows"
        );
        match importance {
            Some(importance) => ensure!(importance.len() == row_length, "the importance misfits"),
            None => ensure!(
                !self.aborts_without_importance(),
                "{self} needs an importance matrix"
            ),
        }

        let rows = values.len() / row_length;
        let length = rows * row_bytes as usize;
        let mut aligned = vec![0u32; length.div_ceil(size_of::<u32>())];
        // SAFETY: the type is one that ggml can write, the rows are whole blocks, the output has
        // room for them, and the importance is as long as a row or is not needed.
        unsafe {
            ffi::ggml_quantize_chunk(
                self.0,
                values.as_ptr(),
                aligned.as_mut_ptr().cast(),
                0,
                rows as i64,
                row_length as i64,
                importance.map_or(std::ptr::null(), <[f32]>::as_ptr),
            )
        };
        // SAFETY: the output is `length` bytes of this type's blocks.
        let is_sound =
            unsafe { ffi::ggml_validate_row_data(self.0, aligned.as_ptr().cast(), length) };
        ensure!(is_sound, "the weights are too large for {self}");
        let bytes: &[u8] = bytemuck::cast_slice(&aligned);
        Ok(bytes[..length].to_vec())
    }
}

impl From<TensorType> for String {
    fn from(kind: TensorType) -> Self {
        kind.to_string()
    }
}

impl TryFrom<String> for TensorType {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        Self::named(&name).with_context(|| format!("`{name}` is not a tensor type"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::Rng;

    #[test]
    fn an_important_column_is_rounded_more_finely() {
        const ROW: usize = 256;
        let mut rng = crate::seeded::stream(1, "rows");
        let values: Vec<f32> = (0..64 * ROW).map(|_| rng.random_range(-1.0..1.0)).collect();
        let kind = TensorType::for_weights("Q4_K").unwrap();
        let error_in_first_column = |importance: &[f32]| -> f32 {
            let bytes = kind.encode_rows(&values, ROW, Some(importance)).unwrap();
            let rounded = kind.decode(&bytes).unwrap();
            let first_column = values.iter().zip(rounded).step_by(ROW);
            first_column.map(|(a, b)| (a - b).powi(2)).sum()
        };

        let mut importance = [1.0; ROW];
        let as_any_other = error_in_first_column(&importance);
        importance[0] = 1000.0;
        assert!(error_in_first_column(&importance) < as_any_other / 4.0);
    }

    #[test]
    fn every_listed_type_exists() {
        for name in WEIGHT_TYPES.iter().chain(NEED_IMPORTANCE) {
            TensorType::for_weights(name).unwrap();
        }
    }
}
