//! Writes every tensor but the experts that become ternary: as it is, or in the type of `--rest`.

use super::layout::{Layout, becomes_ternary};
use crate::model::gguf::{Tensor, Writer};
use anyhow::{Context, Result};
use indicatif::ProgressBar;
use rayon::prelude::*;

/// About how much of a tensor one thread holds at a time.
const PART_BYTES: u64 = 4 << 20;

/// Writes everything but the `chosen` layers' experts.
pub fn write(layout: &Layout, chosen: &[usize], writer: &Writer) -> Result<()> {
    let tensors: Vec<&Tensor> = layout
        .source
        .tensors()
        .filter(|tensor| tensor.bytes > 0 && !becomes_ternary(tensor, chosen))
        .collect();
    let total_bytes = tensors.iter().map(|tensor| tensor.bytes).sum();
    let bar = crate::notice::byte_bar("copying the other weights", total_bytes);
    for tensor in tensors {
        let planned = layout.planned(tensor, chosen);
        write_tensor(layout, tensor, &planned, writer, &bar)?;
    }
    Ok(())
}

/// Copies a tensor in parts of whole rows, on all threads.
fn write_tensor(
    layout: &Layout,
    tensor: &Tensor,
    planned: &Tensor,
    writer: &Writer,
    bar: &ProgressBar,
) -> Result<()> {
    let rows = tensor.values() / tensor.shape[0];
    let row_bytes = tensor.bytes / rows;
    let planned_row_bytes = planned.bytes / rows;
    let planned_kind = planned.kind().context("unknown type")?;
    let rows_per_part = (PART_BYTES / row_bytes).max(1);

    let parts = rows.div_ceil(rows_per_part);
    (0..parts).into_par_iter().try_for_each(|part| {
        crate::interrupt::check()?;
        let first_row = part * rows_per_part;
        let at = first_row * row_bytes;
        let length = rows_per_part.min(rows - first_row) * row_bytes;
        let bytes = if planned.type_id == tensor.type_id {
            layout.data.read(tensor, at, length)?
        } else {
            planned_kind.encode(&layout.data.decoded(tensor, at, length)?)?
        };
        bar.inc(length);
        writer.write(&tensor.name, first_row * planned_row_bytes, &bytes)
    })
}
