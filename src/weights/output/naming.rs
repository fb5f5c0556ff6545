//! Where an output goes, and what it is called in a folder.

use crate::disk;
use crate::model::{ModelFile, shards};
use crate::wording::{file_name, shortened};
use std::path::{Path, PathBuf};

/// Keeps a file's name within what file systems allow.
const MAX_STEM_CHARACTERS: usize = 60;

/// What `-o` names.
#[derive(Clone, Debug)]
pub enum Destination {
    File(PathBuf),
    /// Files in a folder, whose names start with `stem`, or else with the source's.
    Folder {
        path: PathBuf,
        stem: Option<String>,
    },
}

/// What tells one quant of a model from another.
pub struct QuantName<'a> {
    /// The stock preset that it is, or is nearest to. Hubs and programs look for it in the name.
    pub preset: &'a str,
    /// Only for a mix that is not the preset's own.
    pub bits_per_weight: Option<f64>,
}

impl Destination {
    /// A path is a folder if it is one, or is written with a final separator. Several outputs go
    /// into the folder `NAME`, or beside where `NAME.gguf` would be.
    pub fn of(path: &Path, outputs: usize) -> Self {
        let ends_in_separator = path.to_string_lossy().ends_with(std::path::is_separator);
        if ends_in_separator || path.is_dir() {
            return Self::folder(path);
        }
        if outputs == 1 {
            return Self::File(path.into());
        }
        match file_name(path).strip_suffix(".gguf") {
            Some(stem) => Self::Folder {
                path: path.with_file_name(""),
                stem: Some(stem.into()),
            },
            None => Self::folder(path),
        }
    }

    /// The path, if the user gave the file's own.
    pub fn as_file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Folder { .. } => None,
        }
    }

    pub fn folder(path: &Path) -> Self {
        Self::Folder {
            path: path.into(),
            stem: None,
        }
    }

    /// In a folder, `MODEL-Q4_K_M.gguf` or `MODEL-Q4_K_M-4.83bpw.gguf`. The user did not choose
    /// that name, so a number is added if it would replace one of the `spared` files, or a model
    /// that refract did not write.
    pub fn target(&self, source: &ModelFile, name: &QuantName, spared: &[PathBuf]) -> PathBuf {
        let (folder, stem) = match self {
            Self::File(path) => return path.clone(),
            Self::Folder { path, stem } => (path, stem),
        };
        let source_stem = || shortened(&source.stem(), MAX_STEM_CHARACTERS);
        let stem = stem.clone().unwrap_or_else(source_stem);
        let preset = name.preset.to_uppercase();
        let wanted = match name.bits_per_weight {
            Some(bits) => format!("{stem}-{preset}-{bits:.2}bpw"),
            None => format!("{stem}-{preset}"),
        };
        let must_stay = |file: &PathBuf| {
            let is_spared = spared.iter().any(|one| disk::is_same_file(one, file));
            is_spared || !is_written_by_refract(file)
        };
        let mut free = wanted.clone();
        let mut number = 1;
        while first_files_named(folder, &free).iter().any(must_stay) {
            number += 1;
            free = format!("{wanted}-{number}");
        }
        folder.join(format!("{free}.gguf"))
    }
}

/// The folder's model of this name, whole or as its first shard.
fn first_files_named(folder: &Path, name: &str) -> Vec<PathBuf> {
    let whole = format!("{name}.gguf");
    let first_shard = shards::start_of_first_name(name);
    let entries = disk::folder_of(&folder.join(&whole)).read_dir();
    let mut files = Vec::from_iter(
        entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|one| one.path()),
    );
    files.retain(|file| file_name(file) == whole || file_name(file).starts_with(&first_shard));
    files
}

fn is_written_by_refract(path: &Path) -> bool {
    let Ok(model) = ModelFile::open_headers(path) else {
        return false;
    };
    let is_ours = |(key, _): &(String, _)| key.starts_with("refract.");
    model.metadata.entries.iter().any(is_ours)
}
