//! Writes a header, and then tensors in any order and in pieces.

use super::{MAGIC, Metadata, Tensor, Value};
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

pub struct Writer {
    file: File,
    tensors: HashMap<String, Tensor>,
}

impl Writer {
    /// Gives the file its header and its final length. Tensor data that it already holds is kept.
    pub fn start(file: &File, metadata: &Metadata, mut tensors: Vec<Tensor>) -> Result<Self> {
        let mut header = [&MAGIC[..], &3u32.to_le_bytes()].concat();
        header.extend(
            [tensors.len() as u64, metadata.0.len() as u64]
                .map(u64::to_le_bytes)
                .concat(),
        );
        for (key, value) in &metadata.0 {
            put_text(&mut header, key.as_bytes());
            header.extend((value.kind() as u32).to_le_bytes());
            put_value(&mut header, value);
        }
        let (alignment, mut data_length) = (metadata.alignment(), 0);
        for tensor in &mut tensors {
            tensor.offset = data_length;
            data_length += tensor.bytes.next_multiple_of(alignment);
            put_text(&mut header, tensor.name.as_bytes());
            header.extend((tensor.shape.len() as u32).to_le_bytes());
            header.extend(tensor.shape.iter().flat_map(|length| length.to_le_bytes()));
            header.extend(tensor.type_id.to_le_bytes());
            header.extend(tensor.offset.to_le_bytes());
        }
        let data_start = (header.len() as u64).next_multiple_of(alignment);
        file.write_all_at(&header, 0)?;
        file.set_len(data_start + data_length)?;
        let placed = tensors.into_iter().map(|tensor| {
            (
                tensor.name.clone(),
                Tensor {
                    offset: tensor.offset + data_start,
                    ..tensor
                },
            )
        });
        Ok(Self {
            file: file.try_clone()?,
            tensors: placed.collect(),
        })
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
        self.file
            .write_all_at(bytes, tensor.offset + at)
            .with_context(|| format!("cannot write tensor {name}"))
    }
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text);
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Scalar(kind, bytes) => out.extend(&bytes[..kind.width()]),
        Value::Text(text) => put_text(out, text),
        Value::Array(kind, items) => {
            out.extend((*kind as u32).to_le_bytes());
            out.extend((items.len() as u64).to_le_bytes());
            items.iter().for_each(|item| put_value(out, item));
        }
    }
}
