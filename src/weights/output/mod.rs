//! Quantized models as files that people can upload: with their origin in the metadata, under a
//! conventional name, and in shards if need be.

mod keeping;
mod naming;
mod origin;
mod splitting;

pub use keeping::Keeper;
pub use naming::{Destination, QuantName};
pub use origin::{MatrixOrigin, Origin};

use super::overrides;
use crate::model::ModelFile;
use crate::model::gguf::{Metadata, Tensor, Writer};
use crate::wording::file_name;
use crate::{disk, notice};
use anyhow::{Result, ensure};
use splitting::Shard;
use std::path::{Path, PathBuf};

/// A model that is ready to be written.
pub struct Layout {
    /// There is at least one.
    shards: Vec<Shard>,
}

impl Layout {
    /// With `split_bytes`, the tensors go into shards of at most that size.
    pub fn new(
        metadata: &Metadata,
        tensors: Vec<Tensor>,
        split_bytes: Option<u64>,
    ) -> Result<Self> {
        Ok(Self {
            shards: splitting::split(metadata, tensors, split_bytes)?,
        })
    }

    /// The size of all its files together.
    pub fn bytes(&self) -> u64 {
        self.shards.iter().map(Shard::bytes).sum()
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.shards.iter().flat_map(|shard| &shard.tensors)
    }

    /// Its files, if the whole is called `target`.
    pub fn paths(&self, target: &Path) -> Vec<PathBuf> {
        splitting::paths(target, self.shards.len())
    }

    /// Writes every file with the data that `bytes_of` gives, and only then gives them their names.
    pub fn write(
        &self,
        source: &ModelFile,
        target: &Path,
        bytes_of: impl Fn(&Tensor) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let paths = self.paths(target);
        for path in &paths {
            check_can_write(source, path)?;
        }
        let name = file_name(target);
        disk::check_free_space(target, self.bytes(), &name)?;

        let bar = notice::byte_bar(&format!("writing {name}"), self.bytes());
        let mut partials = Vec::new();
        for (shard, path) in self.shards.iter().zip(&paths) {
            let partial = disk::partial_beside(path)?;
            let writer = Writer::start(partial.as_file(), &shard.metadata, shard.tensors.clone())?;
            for tensor in &shard.tensors {
                crate::interrupt::check()?;
                writer.write(&tensor.name, 0, &bytes_of(tensor)?)?;
                bar.inc(tensor.bytes);
            }
            partials.push(partial);
        }
        for (partial, path) in partials.into_iter().zip(&paths) {
            disk::commit(partial, path)?;
        }
        Ok(())
    }

    /// Writes a recipe that names the type of some of its tensors.
    pub fn write_recipe(&self, path: &Path, is_named: impl Fn(&Tensor) -> bool) -> Result<()> {
        let named = self.tensors().filter(|tensor| is_named(tensor));
        disk::write(path, overrides::recipe_text(named)?)
    }
}

/// Where the recipe of the model `target` goes.
pub fn recipe_path(target: &Path) -> PathBuf {
    let name = file_name(target);
    target.with_file_name(format!("{}.recipe.txt", without_extension(&name)))
}

fn without_extension(name: &str) -> &str {
    name.strip_suffix(".gguf").unwrap_or(name)
}

/// Refuses a path that cannot be written, or that is one of the source's own files.
pub fn check_can_write(source: &ModelFile, path: &Path) -> Result<()> {
    for shard in &source.shards {
        ensure!(
            !disk::is_same_file(path, &shard.path),
            "{} is the source itself; write the output elsewhere",
            path.display()
        );
    }
    disk::check_writable(path)
}
