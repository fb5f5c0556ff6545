//! Writes a header, and then tensors in any order and in pieces.

use super::{Metadata, Tensor, Value};
use crate::ggml::GGUF_MAGIC;
use anyhow::{Context, Result, ensure};
use positioned_io::{RandomAccessFile, WriteAt};
use std::collections::HashMap;
use std::fs::File;

const FORMAT_VERSION: u32 = 3;

/// A GGUF file that has its header and awaits its tensors' data. Threads may share it.
pub struct Writer {
    file: RandomAccessFile,
    tensors: HashMap<String, Tensor>,
}

impl Writer {
    /// Gives the file its header and its final length. Tensor data that it already holds is kept.
    pub fn start(file: &File, metadata: &Metadata, mut tensors: Vec<Tensor>) -> Result<Self> {
        let alignment = metadata.alignment();
        let mut data_length = 0;
        for tensor in &mut tensors {
            tensor.offset = data_length;
            data_length += tensor.bytes.next_multiple_of(alignment);
        }
        let header = encode_header(metadata, &tensors);
        let data_start = (header.len() as u64).next_multiple_of(alignment);

        let mut shared_file = RandomAccessFile::try_new(file.try_clone()?)?;
        shared_file.write_all_at(0, &header)?;
        file.set_len(data_start + data_length)?;

        let mut by_name = HashMap::with_capacity(tensors.len());
        for mut tensor in tensors {
            tensor.offset += data_start;
            by_name.insert(tensor.name.clone(), tensor);
        }
        Ok(Self {
            file: shared_file,
            tensors: by_name,
        })
    }

    /// How long the file is that [`Self::start`] would make.
    pub fn file_length(metadata: &Metadata, tensors: &[Tensor]) -> u64 {
        let alignment = metadata.alignment();
        let header_length = encode_header(metadata, tensors).len() as u64;
        let padded = |tensor: &Tensor| tensor.bytes.next_multiple_of(alignment);
        header_length.next_multiple_of(alignment) + tensors.iter().map(padded).sum::<u64>()
    }

    /// Writes `bytes` at offset `at` inside a tensor.
    pub fn write(&self, name: &str, at: u64, bytes: &[u8]) -> Result<()> {
        let tensor = self
            .tensors
            .get(name)
            .with_context(|| format!("the header has no tensor {name}"))?;
        ensure!(
            at + bytes.len() as u64 <= tensor.bytes,
            "more data than {name} holds"
        );
        let mut file = &self.file;
        file.write_all_at(tensor.offset + at, bytes)
            .with_context(|| format!("cannot write tensor {name}"))
    }
}

/// The tensors' offsets must count from the start of the data, as they do in a file.
fn encode_header(metadata: &Metadata, tensors: &[Tensor]) -> Vec<u8> {
    let entries = &metadata.entries;
    let mut out = GGUF_MAGIC.to_vec();
    out.extend(FORMAT_VERSION.to_le_bytes());
    out.extend((tensors.len() as u64).to_le_bytes());
    out.extend((entries.len() as u64).to_le_bytes());
    for (key, value) in entries {
        put_text(&mut out, key.as_bytes());
        out.extend((value.kind() as u32).to_le_bytes());
        put_value(&mut out, value);
    }
    for tensor in tensors {
        put_tensor(&mut out, tensor);
    }
    out
}

fn put_tensor(out: &mut Vec<u8>, tensor: &Tensor) {
    put_text(out, tensor.name.as_bytes());
    out.extend((tensor.shape.len() as u32).to_le_bytes());
    for length in &tensor.shape {
        out.extend(length.to_le_bytes());
    }
    out.extend(tensor.type_id.to_le_bytes());
    out.extend(tensor.offset.to_le_bytes());
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Scalar(kind, bytes) => out.extend(&bytes[..kind.width()]),
        Value::Text(text) => put_text(out, text),
        Value::Array(kind, items) => {
            out.extend((*kind as u32).to_le_bytes());
            out.extend((items.len() as u64).to_le_bytes());
            for item in items {
                put_value(out, item);
            }
        }
    }
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text);
}
