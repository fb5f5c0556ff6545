//! Reads a header. No count in the file is believed further than the bytes that follow it.

use super::{Header, Kind, MAGIC, Metadata, Tensor, Value};
use anyhow::{Context, Result, bail, ensure};
use std::io::{BufReader, Read};
use std::path::Path;

const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 20;
const MAX_ARRAY_ITEMS: u64 = 1 << 23;
const MAX_VALUES: u64 = 1 << 42;

impl Header {
    /// Reads the header only: the tensors' data may be missing.
    pub fn read(path: &Path) -> Result<Self> {
        let file = std::fs::File::open(path)
            .with_context(|| format!("cannot read {}; check the path", path.display()))?;
        let length = file.metadata()?.len();
        Self::parse(BufReader::with_capacity(1 << 16, file), length)
            .with_context(|| format!("{} is not a usable GGUF file", path.display()))
    }

    pub fn parse(input: impl Read, file_length: u64) -> Result<Self> {
        let mut input = Cursor {
            input,
            at: 0,
            end: file_length.min(MAX_HEADER_BYTES),
            items_left: MAX_ARRAY_ITEMS,
        };
        let magic = input.bytes(4).unwrap_or_default();
        if magic == b"vers" {
            bail!("it looks like a Git LFS pointer; run `git lfs pull` to get the model itself");
        }
        ensure!(
            magic == MAGIC,
            "it does not start with GGUF; give a .gguf file, a safetensors folder, hf:owner/name or ollama:name"
        );
        let version = input.number(4)?;
        ensure!(
            matches!(version, 2 | 3),
            "its format version is {version}, not a little-endian 2 or 3; convert the model again"
        );
        let (tensor_count, key_count) = (input.number(8)?, input.number(8)?);
        ensure!(
            tensor_count <= MAX_TENSORS && key_count <= MAX_KEYS,
            "it claims {tensor_count} tensors and {key_count} keys, so it is damaged; download it again"
        );

        let mut metadata = Metadata::default();
        for _ in 0..key_count {
            let (key, kind) = (input.name()?, input.kind()?);
            metadata.0.push((key, input.value(kind)?));
        }
        let mut tensors = (0..tensor_count)
            .map(|_| input.tensor())
            .collect::<Result<Vec<_>>>()?;
        let alignment = metadata.alignment();
        ensure!(
            alignment.is_power_of_two() && alignment <= 1 << 30,
            "its alignment of {alignment} is damaged; download it again"
        );
        let data_start = input.at.next_multiple_of(alignment);
        let mut ends: Vec<u64> = tensors
            .iter()
            .map(|tensor| tensor.offset)
            .chain([file_length.saturating_sub(data_start)])
            .collect();
        ends.sort_unstable();
        for tensor in &mut tensors {
            if tensor.kind().is_none() {
                // An unknown type's size is the room that it was given.
                tensor.bytes = ends
                    .get(ends.partition_point(|end| *end <= tensor.offset))
                    .map_or(1, |end| end - tensor.offset);
            }
            tensor.offset += data_start;
        }
        Ok(Self { metadata, tensors })
    }
}

struct Cursor<R> {
    input: R,
    at: u64,
    end: u64,
    items_left: u64,
}

impl<R: Read> Cursor<R> {
    fn claim(&mut self, length: u64) -> Result<()> {
        ensure!(
            length <= self.end - self.at,
            "its header is truncated or damaged; download it again"
        );
        self.at += length;
        Ok(())
    }

    fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        self.claim(length)?;
        let mut bytes = vec![0; length as usize];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn number(&mut self, width: usize) -> Result<u64> {
        self.claim(width as u64)?;
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn text(&mut self) -> Result<Vec<u8>> {
        let length = self.number(8)?;
        self.bytes(length)
    }

    fn name(&mut self) -> Result<String> {
        String::from_utf8(self.text()?)
            .ok()
            .context("a name in its header is not UTF-8; download it again")
    }

    fn kind(&mut self) -> Result<Kind> {
        Kind::from_id(self.number(4)? as u32)
            .context("a value in its header has an unknown type; download it again")
    }

    fn value(&mut self, kind: Kind) -> Result<Value> {
        Ok(match kind {
            Kind::Text => Value::Text(self.text()?),
            Kind::Array => {
                let (kind, count) = (self.kind()?, self.number(8)?);
                ensure!(
                    kind != Kind::Array,
                    "it nests arrays, which llama.cpp does not read"
                );
                self.items_left = self.items_left.checked_sub(count).with_context(|| format!("its arrays hold more than {MAX_ARRAY_ITEMS} items, so it is damaged; download it again"))?;
                Value::Array(
                    kind,
                    (0..count)
                        .map(|_| self.value(kind))
                        .collect::<Result<_>>()?,
                )
            }
            scalar => Value::Scalar(scalar, self.number(scalar.width())?.to_le_bytes()),
        })
    }

    fn tensor(&mut self) -> Result<Tensor> {
        let (name, dimensions) = (self.name()?, self.number(4)?);
        let damaged = || {
            format!(
                "the shape or place of tensor `{}` is damaged; download it again",
                crate::wording::shortened(&name, 64)
            )
        };
        ensure!((1..=4).contains(&dimensions), damaged());
        let shape = (0..dimensions)
            .map(|_| self.number(8))
            .collect::<Result<Vec<_>>>()?;
        let (type_id, offset) = (self.number(4)? as u32, self.number(8)?);
        let values = shape.iter().try_fold(1u64, |product, length| {
            product.checked_mul((*length).max(1))
        });
        ensure!(
            values.is_some_and(|values| values <= MAX_VALUES) && offset <= MAX_VALUES * 8,
            damaged()
        );
        let tensor = match crate::ggml::TensorType::from_id(type_id) {
            Some(kind) => Tensor::planned(&name, shape, kind).with_context(damaged)?,
            None => Tensor {
                name,
                shape,
                type_id,
                offset,
                bytes: 0,
            },
        };
        Ok(Tensor { offset, ..tensor })
    }
}
