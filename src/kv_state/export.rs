//! A cache's K and V as a safetensors file.

use super::file::Header;
use super::tensors::{Layer, SIDES};
use anyhow::Result;
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::Path;

/// llama.cpp's converter interleaves the two halves of each K head for these.
const INTERLEAVED: &[&str] = &["llama", "granite", "granitemoe"];

struct Stack<'a> {
    shape: Vec<usize>,
    data: &'a memmap2::Mmap,
}

impl safetensors::View for Stack<'_> {
    fn dtype(&self) -> safetensors::Dtype {
        safetensors::Dtype::F32
    }
    fn shape(&self) -> &[usize] {
        &self.shape
    }
    fn data(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(self.data)
    }
    fn data_len(&self) -> usize {
        self.data.len()
    }
}

/// Writes f32 tensors of `[layers, kv_heads, tokens, head_dim]`, and returns their names and shapes.
pub fn write(
    header: &Header,
    layers: &[Layer],
    path: &Path,
    gguf_order: bool,
) -> Result<Vec<(String, Vec<usize>)>> {
    let mut groups: BTreeMap<_, Vec<&Layer>> = BTreeMap::new();
    layers.iter().for_each(|layer| {
        groups
            .entry((layer.section, layer.heads, layer.side))
            .or_default()
            .push(layer)
    });
    let split_halves = !gguf_order && INTERLEAVED.contains(&header.shape.architecture.as_str());
    let mut notes = HashMap::from([
        ("model_sha256".to_string(), header.model_sha256.clone()),
        ("variant".into(), header.variant.to_string()),
        ("tokens".into(), serde_json::to_string(&header.tokens)?),
        (
            "k_order".into(),
            if split_halves { "transformers" } else { "gguf" }.into(),
        ),
    ]);
    let bytes: usize = layers
        .iter()
        .map(|layer| 4 * layer.heads * layer.head_size * layer.positions.len())
        .sum();
    crate::disk::check_free_space(path, 2 * bytes as u64, "the export")?;
    // A long context dequantized can be larger than memory, so each tensor is gathered on disk.
    let mut gathered = Vec::new();
    for (&(section, heads, side), group) in &groups {
        let mut name = SIDES[side].to_string();
        name.extend(
            groups
                .keys()
                .any(|other| other.0 != section)
                .then(|| format!(".{section}")),
        );
        name.extend(
            groups
                .keys()
                .any(|other| other.0 == section && other.1 != heads)
                .then(|| format!(".{heads}_heads")),
        );
        let (mut scratch, size) = (
            crate::disk::partial_beside(path)?.into_file(),
            group[0].head_size,
        );
        for layer in group {
            let mut values = layer.values()?;
            for head in values
                .chunks_mut(size)
                .filter(|_| split_halves && side == 0)
            {
                let (even, odd) = (head.iter().step_by(2), head.iter().skip(1).step_by(2));
                let split: Vec<f32> = even.chain(odd).copied().collect();
                head.copy_from_slice(&split);
            }
            scratch.write_all(bytemuck::cast_slice(&values))?;
        }
        notes.insert(
            format!("{name}.layers"),
            serde_json::to_string(&group.iter().map(|layer| layer.layer).collect::<Vec<_>>())?,
        );
        gathered.push((
            name,
            vec![group.len(), heads, group[0].positions.len(), size],
            crate::sys::map(&scratch)?,
        ));
    }
    let (_lock, partial) = crate::disk::partial_beside(path)?.into_parts();
    let permissions = std::fs::metadata(&partial)?.permissions();
    safetensors::serialize_to_file(
        gathered.iter().map(|(name, shape, data)| {
            (
                name,
                Stack {
                    shape: shape.clone(),
                    data,
                },
            )
        }),
        Some(notes),
        &partial,
    )?;
    // The library puts a private, unsynced file of its own in that place.
    let file = std::fs::File::open(&partial)?;
    file.set_permissions(permissions)?;
    crate::disk::commit(tempfile::NamedTempFile::from_parts(file, partial), path)?;
    Ok(gathered
        .into_iter()
        .map(|(name, shape, _)| (name, shape))
        .collect())
}
