//! A cache's K and V as a safetensors file.

use super::file::{Header, Saved};
use super::tensors::{self, Layer};
use crate::disk;
use crate::model::Side;
use anyhow::Result;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::Path;

/// llama.cpp's converter interleaves the two halves of each K head for these architectures.
const INTERLEAVED: &[&str] = &["llama", "granite", "granitemoe", "granitehybrid"];

/// In bytes, so that readers can map the values where they lie.
const DATA_ALIGNMENT: usize = 8;

/// The order of the values within a head of K.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum KOrder {
    /// As llama.cpp holds them.
    Gguf,
    /// As the model had them before it was converted.
    Transformers,
}

/// One f32 tensor of the file.
pub struct Exported {
    pub name: String,
    /// Layers, KV heads, tokens and head size.
    pub shape: [usize; 4],
    /// The model's number for each of those layers.
    pub layers: Vec<usize>,
}

/// Writes the state's K and V to `path`, and returns the tensors that it made of them.
pub fn write(saved: &Saved, path: &Path, wanted_order: KOrder) -> Result<Vec<Exported>> {
    let header = &saved.header;
    let sections = saved.sections()?;
    let layers = tensors::layers(header, &sections)?;

    let is_interleaved = INTERLEAVED.contains(&header.shape.architecture.as_str());
    let k_order = if is_interleaved {
        wanted_order
    } else {
        KOrder::Gguf
    };
    let mut metadata = metadata(header, k_order)?;

    // The values are on disk twice for a while: gathered, and in the file.
    let values: usize = layers.iter().map(Layer::value_count).sum();
    let bytes = (values * size_of::<f32>()) as u64;
    disk::check_free_space(path, 2 * bytes, "the export")?;

    let groups = grouped(&layers);
    let mut stacks = Vec::new();
    for (group, layers) in &groups {
        let stack = Stack::gather(group.name_among(&groups), layers, k_order, path)?;
        let Exported { name, layers, .. } = &stack.tensor;
        metadata.insert(format!("{name}.layers"), serde_json::to_string(layers)?);
        stacks.push(stack);
    }
    write_file(&stacks, metadata, path)?;
    Ok(stacks.into_iter().map(|stack| stack.tensor).collect())
}

fn metadata(header: &Header, k_order: KOrder) -> Result<HashMap<String, String>> {
    let mut metadata = HashMap::from([
        ("model_sha256".into(), header.model_sha256.clone()),
        ("variant".into(), header.variant.to_string()),
        ("tokens".into(), serde_json::to_string(&header.tokens)?),
        ("k_order".into(), k_order.to_string()),
    ]);
    if header.shape.mla {
        metadata.insert("mla".into(), "k holds the compressed rows".into());
    }
    if header.shape.recurrent {
        metadata.insert("recurrent_state".into(), "left out".into());
    }
    Ok(metadata)
}

/// What layers must share to be stacked into one tensor.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    section: &'static str,
    heads: usize,
    side: Side,
}

type Groups<'a> = BTreeMap<Group, Vec<&'a Layer<'a>>>;

fn grouped<'a>(layers: &'a [Layer<'a>]) -> Groups<'a> {
    let mut groups = Groups::new();
    for layer in layers {
        let group = Group {
            section: layer.section,
            heads: layer.heads,
            side: layer.side,
        };
        groups.entry(group).or_default().push(layer);
    }
    groups
}

impl Group {
    /// `k` or `v`, with as much more as tells it from the others.
    fn name_among(&self, groups: &Groups) -> String {
        let in_other_section = |other: &Self| other.section != self.section;
        let has_other_heads =
            |other: &Self| other.section == self.section && other.heads != self.heads;

        let mut name = self.side.to_string();
        if groups.keys().any(in_other_section) {
            name += &format!(".{}", self.section);
        }
        if groups.keys().any(has_other_heads) {
            name += &format!(".{}_heads", self.heads);
        }
        name
    }
}

/// A tensor with its values. A long context dequantized can be larger than memory, so they are
/// gathered on disk.
struct Stack {
    tensor: Exported,
    data: memmap2::Mmap,
}

impl Stack {
    /// Writes the values of one group's layers to a temporary file beside `path`.
    fn gather(name: String, layers: &[&Layer], k_order: KOrder, path: &Path) -> Result<Self> {
        let mut scratch = disk::partial_beside(path)?.into_file();
        let first = layers[0];
        for layer in layers {
            let mut values = layer.values()?;
            if layer.side == Side::K && k_order == KOrder::Transformers {
                for head in values.chunks_mut(first.head_size) {
                    undo_interleaving(head);
                }
            }
            scratch.write_all(bytemuck::cast_slice(&values))?;
        }
        let tokens = first.positions.len();
        let shape = [layers.len(), first.heads, tokens, first.head_size];
        let tensor = Exported {
            name,
            shape,
            layers: layers.iter().map(|layer| layer.layer).collect(),
        };
        Ok(Self {
            tensor,
            data: crate::sys::map(&scratch)?,
        })
    }
}

/// Puts the values at even places first, and those at odd places after them.
fn undo_interleaving(head: &mut [f32]) {
    let even = head.iter().step_by(2);
    let odd = head.iter().skip(1).step_by(2);
    let halves: Vec<f32> = even.chain(odd).copied().collect();
    head.copy_from_slice(&halves);
}

/// The JSON that describes the stacks, if they follow it in their order.
fn header_of(stacks: &[Stack], metadata: HashMap<String, String>) -> Result<Vec<u8>> {
    let mut tensors = Vec::new();
    let mut start = 0;
    for stack in stacks {
        let end = start + stack.data.len();
        let description = TensorInfo {
            dtype: Dtype::F32,
            shape: stack.tensor.shape.into(),
            data_offsets: (start, end),
        };
        tensors.push((stack.tensor.name.clone(), description));
        start = end;
    }
    let mut header = serde_json::to_vec(&Metadata::new(Some(metadata), tensors)?)?;
    header.resize(header.len().next_multiple_of(DATA_ALIGNMENT), b' ');
    Ok(header)
}

/// The library's own writer renames a file over its target, which Windows refuses for an open one.
fn write_file(stacks: &[Stack], metadata: HashMap<String, String>, path: &Path) -> Result<()> {
    let header = header_of(stacks, metadata)?;
    disk::write_with(path, |out| {
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(&header)?;
        for stack in stacks {
            out.write_all(&stack.data)?;
        }
        Ok(())
    })
}
