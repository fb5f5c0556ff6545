//! Reads a header. No count in the file is believed further than the bytes that follow it.

use super::{Header, Kind, Metadata, Tensor, Value};
use crate::ggml::{GGUF_MAGIC, TensorType};
use crate::wording::shortened;
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

// These limits lie far above any real model. They bound the memory that a damaged header can ask
// for, and keep sums of sizes and offsets from overflowing.
const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 20;
const MAX_ARRAY_ITEMS: u64 = 1 << 23;
const MAX_ALIGNMENT: u64 = 1 << 30;
const MAX_TENSOR_VALUES: u64 = 1 << 42;
const MAX_OFFSET: u64 = MAX_TENSOR_VALUES * 8;

/// ggml's own limit.
const MAX_DIMENSIONS: u64 = 4;
/// A Git LFS pointer starts with `version https://git-lfs`.
const LFS_POINTER_START: &[u8; 4] = b"vers";
const BUFFER_BYTES: usize = 1 << 16;

impl Header {
    /// Reads the header only: the tensors' data may be missing.
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path)
            .with_context(|| format!("cannot read {}; check the path", path.display()))?;
        let length = file.metadata()?.len();
        Self::parse(BufReader::with_capacity(BUFFER_BYTES, file), length)
            .with_context(|| format!("{} is not a usable GGUF file", path.display()))
    }

    /// Parses the header at the start of `input`, a file of `file_length` bytes.
    pub fn parse(input: impl Read, file_length: u64) -> Result<Self> {
        let mut reader = Reader::new(input, file_length);
        reader.check_magic_and_version()?;
        let tensor_count = reader.u64()?;
        let key_count = reader.u64()?;
        ensure!(
            tensor_count <= MAX_TENSORS && key_count <= MAX_KEYS,
            "it claims {tensor_count} tensors and {key_count} keys, so it is damaged; \
             download it again"
        );
        let metadata = Metadata {
            entries: reader.repeat(key_count, Reader::key_and_value)?,
        };
        let mut tensors = reader.repeat(tensor_count, Reader::tensor)?;

        let alignment = metadata.alignment();
        ensure!(
            alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT,
            "its alignment of {alignment} is damaged; download it again"
        );
        let data_start = reader.position.next_multiple_of(alignment);
        size_unknown_types(&mut tensors, file_length.saturating_sub(data_start));
        for tensor in &mut tensors {
            tensor.offset += data_start;
        }
        Ok(Self { metadata, tensors })
    }
}

/// Takes the size of each tensor of an unknown type to be the room that it was given.
fn size_unknown_types(tensors: &mut [Tensor], data_length: u64) {
    let mut boundaries: Vec<u64> = tensors.iter().map(|tensor| tensor.offset).collect();
    boundaries.push(data_length);
    boundaries.sort_unstable();
    for tensor in tensors {
        if tensor.kind().is_some() {
            continue;
        }
        let next = boundaries.partition_point(|boundary| *boundary <= tensor.offset);
        tensor.bytes = match boundaries.get(next) {
            Some(end) => end - tensor.offset,
            // It starts past the end of the file. One byte is enough to show that as truncated.
            None => 1,
        };
    }
}

/// Reads the parts of a header in turn, within the limits.
struct Reader<R> {
    input: R,
    position: u64,
    /// The position that the header may not pass.
    end: u64,
    /// How many more items all arrays together may hold.
    array_items_left: u64,
}

impl<R: Read> Reader<R> {
    fn new(input: R, file_length: u64) -> Self {
        Self {
            input,
            position: 0,
            end: file_length.min(MAX_HEADER_BYTES),
            array_items_left: MAX_ARRAY_ITEMS,
        }
    }

    fn check_magic_and_version(&mut self) -> Result<()> {
        let magic = self.bytes(GGUF_MAGIC.len() as u64).unwrap_or_default();
        if magic == LFS_POINTER_START {
            bail!("it looks like a Git LFS pointer; run `git lfs pull` to get the model itself");
        }
        ensure!(
            magic == GGUF_MAGIC,
            "it does not start with GGUF; \
             give a .gguf file, a safetensors folder, hf:owner/name or ollama:name"
        );
        let version = self.u32()?;
        ensure!(
            matches!(version, 2 | 3),
            "its format version is {version}, not a little-endian 2 or 3; convert the model again"
        );
        Ok(())
    }

    fn key_and_value(&mut self) -> Result<(String, Value)> {
        let key = self.name()?;
        let kind = self.kind()?;
        Ok((key, self.value(kind)?))
    }

    fn value(&mut self, kind: Kind) -> Result<Value> {
        match kind {
            Kind::Text => Ok(Value::Text(self.text()?)),
            Kind::Array => self.array(),
            _ => Ok(Value::scalar(kind, self.number(kind.width())?)),
        }
    }

    fn array(&mut self) -> Result<Value> {
        let kind = self.kind()?;
        let count = self.u64()?;
        ensure!(
            kind != Kind::Array,
            "it nests arrays, which llama.cpp does not read"
        );
        ensure!(
            count <= self.array_items_left,
            "its arrays hold more than {MAX_ARRAY_ITEMS} items, so it is damaged; \
             download it again"
        );
        self.array_items_left -= count;
        let items = self.repeat(count, |reader| reader.value(kind))?;
        Ok(Value::Array(kind, items))
    }

    /// One entry of the table. Its offset counts from the start of the data, and an unknown type
    /// has no size yet.
    fn tensor(&mut self) -> Result<Tensor> {
        let name = self.name()?;
        let damaged = || {
            format!(
                "the shape or place of tensor `{}` is damaged; download it again",
                shortened(&name, 64)
            )
        };
        let dimensions = u64::from(self.u32()?);
        ensure!((1..=MAX_DIMENSIONS).contains(&dimensions), damaged());
        let shape = self.repeat(dimensions, Self::u64)?;
        let type_id = self.u32()?;
        let offset = self.u64()?;
        ensure!(is_within_limit(&shape) && offset <= MAX_OFFSET, damaged());

        let Some(kind) = TensorType::from_id(type_id) else {
            return Ok(Tensor {
                name,
                shape,
                type_id,
                offset,
                bytes: 0,
            });
        };
        let tensor = Tensor::planned(&name, shape, kind).with_context(damaged)?;
        Ok(Tensor { offset, ..tensor })
    }

    /// Reads `count` items. The list grows as they arrive, since `count` may be a lie.
    fn repeat<T>(&mut self, count: u64, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..count).map(|_| item(self)).collect()
    }

    fn kind(&mut self) -> Result<Kind> {
        Kind::from_repr(self.u32()?)
            .context("a value in its header has an unknown type; download it again")
    }

    fn name(&mut self) -> Result<String> {
        let name = String::from_utf8(self.text()?).ok();
        name.context("a name in its header is not UTF-8; download it again")
    }

    fn text(&mut self) -> Result<Vec<u8>> {
        let length = self.u64()?;
        self.bytes(length)
    }

    fn u32(&mut self) -> Result<u32> {
        Ok(self.number(4)? as u32)
    }

    fn u64(&mut self) -> Result<u64> {
        self.number(8)
    }

    /// A little-endian number of `width` bytes.
    fn number(&mut self, width: usize) -> Result<u64> {
        self.advance(width as u64)?;
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        self.advance(length)?;
        let mut bytes = vec![0; length as usize];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Counts `length` bytes as read, before any memory is set aside for them.
    fn advance(&mut self, length: u64) -> Result<()> {
        ensure!(
            length <= self.end - self.position,
            "its header is truncated or damaged; download it again"
        );
        self.position += length;
        Ok(())
    }
}

/// A length of 0 counts as 1 here, so that it cannot hide huge lengths beside it.
fn is_within_limit(shape: &[u64]) -> bool {
    let mut values = 1u64;
    for &length in shape {
        values = values.saturating_mul(length.max(1));
    }
    values <= MAX_TENSOR_VALUES
}
