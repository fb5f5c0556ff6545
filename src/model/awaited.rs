//! A GGUF on the hub that is known by its header and its hash, and is downloaded only when its
//! turn comes.

use super::hub::{Peeked, Snapshot};
use super::{ModelFile, outline, shards};
use crate::disk::{self, digest, pinned};
use crate::failure::Broke;
use crate::spec::HubName;
use crate::wording::file_name;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// A model whose download has been put off.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Awaited {
    /// As it was typed.
    source: String,
    shards: Vec<AwaitedShard>,
    /// What [`ModelFile::hash`] will give.
    pub hash: String,
    /// A file with the header of the whole model.
    header: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct AwaitedShard {
    /// In the repository.
    name: String,
    path: PathBuf,
    /// What `path` will link to.
    blob: PathBuf,
    bytes: u64,
}

impl Awaited {
    /// Asks the hub about each shard of `file`, and keeps the header in `folder`. `None` if the
    /// model is here already, or cannot be known without downloading it.
    pub(super) fn of(
        source: &str,
        snapshot: &Snapshot,
        file: &str,
        folder: &Path,
    ) -> Result<Option<Self>> {
        let names = shards::all_names(file);
        let path_of = |name: &str| std::path::absolute(snapshot.folder.join(name));
        if names.iter().all(|name| snapshot.has(name)) {
            return Ok(None);
        }
        let mut shards = Vec::new();
        let mut hashes = Vec::new();
        let mut first_metadata = None;
        let mut tensors = Vec::new();
        for name in names {
            let Some(peeked) = snapshot.peek(&name)? else {
                return Ok(None);
            };
            let Peeked { header, sha256, .. } = peeked;
            first_metadata.get_or_insert(header.metadata);
            tensors.extend(header.tensors);
            hashes.push(sha256);
            shards.push(AwaitedShard {
                path: path_of(&name)?,
                name,
                blob: peeked.blob,
                bytes: peeked.bytes,
            });
        }
        let header = folder.join(format!("{}.gguf", digest::of_value(&shards[0].path)));
        outline::write_header(&header, &first_metadata.unwrap_or_default(), tensors)?;
        let hashes: Vec<&str> = hashes.iter().map(String::as_str).collect();
        Ok(Some(Self {
            source: source.into(),
            shards,
            hash: pinned::joined(&hashes),
            header,
        }))
    }

    /// Where its first shard will lie.
    pub fn path(&self) -> &Path {
        &self.shards[0].path
    }

    /// The model without its data, under its own name.
    pub fn open_header(&self) -> Result<ModelFile> {
        let mut model = ModelFile::open_headers(&self.header)
            .with_context(|| format!("the header of {}", self.source))?;
        model.alias = Some(file_name(self.path()));
        Ok(model)
    }

    fn missing_shards(&self) -> impl Iterator<Item = &AwaitedShard> {
        self.shards.iter().filter(|shard| !shard.path.is_file())
    }

    /// The disk that downloading it would still take.
    pub fn missing_bytes(&self) -> u64 {
        let unfetched = self.missing_shards().filter(|shard| !shard.blob.exists());
        unfetched.map(|shard| shard.bytes).sum()
    }

    /// The files that downloading it would add. Another revision may share a blob, or have left it.
    pub fn missing_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for shard in self.missing_shards() {
            files.push(shard.path.clone());
            if !shard.blob.exists() {
                files.push(shard.blob.clone());
            }
        }
        files
    }

    /// Only the process that asked about it is sure to get the same commit.
    pub fn download(&self) -> Result<()> {
        let named = HubName::of_source(&self.source)?.context("it is not on the hub")?;
        let snapshot = Snapshot::of_model(&named)?;
        disk::check_free_space(self.path(), self.missing_bytes(), &self.source)?;
        for shard in self.missing_shards() {
            snapshot.get(&shard.name)?;
        }
        Ok(())
    }

    /// Opens it once it is downloaded.
    pub fn open(&self) -> Result<ModelFile> {
        let model = ModelFile::open(self.path())?;
        ensure!(
            model.hash()? == self.hash,
            Broke(format!(
                "{} is not the file that the hub has; delete it, and run the command again",
                self.path().display()
            ))
        );
        Ok(model)
    }
}
