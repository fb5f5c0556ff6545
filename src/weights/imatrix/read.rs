//! Reads importance matrices, in llama-imatrix's GGUF format and its older `.dat` one.

use super::{Entry, Imatrix, names};
use crate::ggml::{GGUF_MAGIC, TensorType};
use crate::model::gguf::{Header, Metadata, Tensor, Value};
use crate::weights::overlap::Fingerprint;
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::path::Path;

/// The file is read into memory whole.
const MAX_BYTES: u64 = 4 << 30;

/// Reads a file of either format.
pub fn read(path: &Path) -> Result<Imatrix> {
    let shown = path.display();
    let unreadable = || format!("cannot read the importance matrix {shown}; check the path");
    let metadata = std::fs::metadata(path).with_context(unreadable)?;
    ensure!(
        metadata.is_file() && metadata.len() <= MAX_BYTES,
        "{shown} is not a file within the limit of 4 GiB for an importance matrix"
    );
    let bytes = std::fs::read(path).with_context(unreadable)?;
    parse(&bytes).with_context(|| {
        format!("{shown} is not an importance matrix, or is damaged; make it with refract imatrix")
    })
}

/// `None` if the bytes are of neither format, are damaged or hold no tensor.
pub fn parse(bytes: &[u8]) -> Option<Imatrix> {
    let matrix = if bytes.starts_with(GGUF_MAGIC) {
        from_gguf(bytes)?
    } else {
        from_dat(bytes)?
    };
    let is_sound = |entry: &Entry| {
        let mut values = entry.means.iter().chain(&entry.counts);
        values.all(|value| value.is_finite() && *value >= 0.0)
    };
    let is_usable = !matrix.entries.is_empty() && matrix.entries.values().all(is_sound);
    is_usable.then_some(matrix)
}

/// Each weight tensor has two here: `NAME.in_sum2`, and `NAME.counts` with a count for each expert.
fn from_gguf(bytes: &[u8]) -> Option<Imatrix> {
    let header = Header::parse(bytes, bytes.len() as u64).ok()?;
    let mut by_name = HashMap::new();
    // Tensors that overlap could each claim the whole file.
    let mut unclaimed_bytes = bytes.len() as u64;
    for tensor in &header.tensors {
        unclaimed_bytes = unclaimed_bytes.checked_sub(tensor.bytes)?;
        by_name.insert(tensor.name.as_str(), tensor);
    }
    let floats_named = |name: &str| floats_of(by_name.get(name)?, bytes);

    let mut matrix = without_entries(&header.metadata);
    for tensor in &header.tensors {
        if let Some(name) = tensor.name.strip_suffix(names::SUMS) {
            let sums = floats_named(&tensor.name)?;
            let counts = floats_named(&format!("{name}{}", names::COUNTS))?;
            let means = means_by_expert(&sums, &counts)?;
            matrix.entries.insert(name.into(), Entry { means, counts });
        }
    }
    Some(matrix)
}

/// What the metadata says of the text.
fn without_entries(metadata: &Metadata) -> Imatrix {
    let array = |key| metadata.get(key).and_then(Value::as_array);
    let first_dataset = array(names::DATASETS).and_then(<[Value]>::first);
    let as_fingerprint = |hashes: &[Value]| Fingerprint {
        hashes: hashes.iter().filter_map(Value::as_count).collect(),
    };
    let chunks = metadata.count(names::CHUNK_COUNT);
    Imatrix {
        dataset: first_dataset.and_then(Value::as_text).map(String::from),
        chunks: chunks.and_then(|chunks| chunks.try_into().ok()),
        fingerprint: array(names::FINGERPRINT).map(as_fingerprint),
        ..Imatrix::default()
    }
}

fn floats_of(tensor: &Tensor, file: &[u8]) -> Option<Vec<f32>> {
    if tensor.kind() != Some(TensorType::F32) {
        return None;
    }
    let data = file.get(tensor.offset as usize..(tensor.offset + tensor.bytes) as usize)?;
    TensorType::F32.decode(data).ok()
}

/// Divides each expert's share of `sums` by its count.
fn means_by_expert(sums: &[f32], counts: &[f32]) -> Option<Vec<f32>> {
    let width = sums.len().checked_div(counts.len())?;
    if width == 0 {
        return None;
    }
    let mut means = Vec::with_capacity(sums.len());
    for (expert_sums, &count) in sums.chunks(width).zip(counts) {
        // An expert that saw no input counts as uniform, as in llama-quantize.
        let mean = |sum: &f32| if count > 0.0 { sum / count } else { 1.0 };
        means.extend(expert_sums.iter().map(mean));
    }
    Some(means)
}

/// A count of tensors, and then for each: its name, the number of calls, and the sums over those.
/// The number of chunks and the name of the text may follow.
fn from_dat(mut input: &[u8]) -> Option<Imatrix> {
    let tensors = take_number(&mut input)?;
    let mut matrix = Imatrix::default();
    for _ in 0..tensors {
        let name = take_text(&mut input)?;
        let calls = take_number(&mut input)?.max(1);
        let values = take_number(&mut input)?;
        let data = input.split_off(..values * size_of::<f32>())?;
        let sums = TensorType::F32.decode(data).ok()?;
        let entry = Entry {
            means: sums.iter().map(|sum| sum / calls as f32).collect(),
            counts: Vec::new(),
        };
        matrix.entries.insert(name, entry);
    }
    matrix.chunks = take_number(&mut input).map(|chunks| chunks as u32);
    matrix.dataset = take_text(&mut input);
    Some(matrix)
}

fn take_text(input: &mut &[u8]) -> Option<String> {
    let length = take_number(input)?;
    let bytes = input.split_off(..length)?;
    String::from_utf8(bytes.to_vec()).ok()
}

fn take_number(input: &mut &[u8]) -> Option<usize> {
    let bytes = input.split_off(..size_of::<u32>())?;
    Some(u32::from_le_bytes(bytes.try_into().ok()?) as usize)
}
