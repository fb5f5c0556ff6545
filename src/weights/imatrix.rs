//! Importance matrices from llama-imatrix, in its GGUF format and its older `.dat` one.

use crate::ggml::TensorType;
use crate::model::gguf::Header;
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::path::Path;

const MAX_BYTES: u64 = 4 << 30;

/// For each weight tensor, the mean square of each input.
pub type Importance = Vec<(String, Vec<f32>)>;

pub fn read(path: &Path) -> Result<Importance> {
    let unreadable = || {
        format!(
            "cannot read the importance matrix {}; check the path",
            path.display()
        )
    };
    let meta = std::fs::metadata(path).with_context(unreadable)?;
    ensure!(
        meta.is_file() && meta.len() <= MAX_BYTES,
        "{} is not a file within the limit of 4 GiB for an importance matrix",
        path.display()
    );
    parse(&std::fs::read(path).with_context(unreadable)?).with_context(|| {
        format!(
            "{} is not an importance matrix, or is damaged; make it with llama-imatrix",
            path.display()
        )
    })
}

pub fn parse(bytes: &[u8]) -> Option<Importance> {
    let entries = if bytes.starts_with(b"GGUF") {
        from_gguf(bytes)
    } else {
        from_dat(bytes)
    }?;
    (!entries.is_empty()
        && entries
            .iter()
            .flat_map(|(_, means)| means)
            .all(|mean| mean.is_finite()))
    .then_some(entries)
}

fn from_gguf(bytes: &[u8]) -> Option<Importance> {
    let header = Header::parse(bytes, bytes.len() as u64).ok()?;
    // Tensors that overlap could each claim the whole file.
    header
        .tensors
        .iter()
        .try_fold(bytes.len() as u64, |left, tensor| {
            left.checked_sub(tensor.bytes)
        })?;
    let by_name: HashMap<_, _> = header
        .tensors
        .iter()
        .map(|tensor| (tensor.name.as_str(), tensor))
        .collect();
    let floats = |name: &str| {
        let tensor = by_name
            .get(name)
            .filter(|tensor| tensor.kind() == Some(TensorType::F32))?;
        TensorType::F32
            .decode(bytes.get(tensor.offset as usize..(tensor.offset + tensor.bytes) as usize)?)
            .ok()
    };
    let names = header
        .tensors
        .iter()
        .filter_map(|tensor| tensor.name.strip_suffix(".in_sum2"));
    names
        .map(|name| {
            let (sums, counts) = (
                floats(&format!("{name}.in_sum2"))?,
                floats(&format!("{name}.counts"))?,
            );
            let width = sums
                .len()
                .checked_div(counts.len())
                .filter(|width| *width > 0)?;
            // An expert that saw no input counts as uniform, as in llama-quantize.
            let means = sums.chunks(width).zip(counts).flat_map(|(sums, count)| {
                sums.iter()
                    .map(move |sum| if count > 0.0 { sum / count } else { 1.0 })
            });
            Some((name.to_string(), means.collect()))
        })
        .collect()
}

fn from_dat(mut bytes: &[u8]) -> Option<Importance> {
    let number = |bytes: &mut &[u8]| {
        Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize)
    };
    (0..number(&mut bytes)?)
        .map(|_| {
            let name_length = number(&mut bytes)?;
            let name = std::str::from_utf8(bytes.split_off(..name_length)?)
                .ok()?
                .to_string();
            let (calls, values) = (number(&mut bytes)?, number(&mut bytes)?);
            let sums = TensorType::F32
                .decode(bytes.split_off(..values * 4)?)
                .ok()?;
            Some((
                name,
                sums.iter().map(|sum| sum / calls.max(1) as f32).collect(),
            ))
        })
        .collect()
}
