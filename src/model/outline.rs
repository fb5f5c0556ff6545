//! A model's outline: its true header, with a hole where the data would be.
//!
//! That is all that llama.cpp needs to simulate a model, and so weights can be sized and checked
//! before they are made or downloaded.

use super::gguf::{Header, Metadata, Tensor, Writer};
use super::{ModelFile, shards};
use anyhow::Result;
use std::fs::File;
use std::path::Path;
use tempfile::TempDir;

/// An outline in a temporary folder, which goes when this is dropped.
pub struct Outline {
    folder: TempDir,
}

impl Outline {
    const FILE_NAME: &str = "outline.gguf";

    /// `tensors` are those of all shards.
    pub fn write(metadata: &Metadata, tensors: Vec<Tensor>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        write_as_one_file(&folder.path().join(Self::FILE_NAME), metadata, tensors)?;
        Ok(Self { folder })
    }

    pub fn open(&self) -> Result<ModelFile> {
        ModelFile::open_outline(&self.folder.path().join(Self::FILE_NAME))
    }
}

/// Writes an outline that ends with its header, for keeping: tools would count a hole as data.
pub(super) fn write_header(path: &Path, metadata: &Metadata, tensors: Vec<Tensor>) -> Result<()> {
    let file = write_as_one_file(path, metadata, tensors)?;
    if let Some(first) = Header::read(path)?.tensors.first() {
        file.set_len(first.offset)?;
    }
    Ok(())
}

fn write_as_one_file(path: &Path, metadata: &Metadata, tensors: Vec<Tensor>) -> Result<File> {
    let mut metadata = metadata.clone();
    metadata
        .entries
        .retain(|(key, _)| !key.starts_with(shards::KEY_PREFIX));
    let file = File::create(path)?;
    Writer::start(&file, &metadata, tensors)?;
    Ok(file)
}
