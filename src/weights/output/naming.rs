//! Where an output goes, and what it is called in a folder.

use crate::model::ModelFile;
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

    /// In a folder, `MODEL-Q4_K_M.gguf` or `MODEL-Q4_K_M-4.83bpw.gguf`.
    pub fn target(&self, source: &ModelFile, name: &QuantName) -> PathBuf {
        let (folder, stem) = match self {
            Self::File(path) => return path.clone(),
            Self::Folder { path, stem } => (path, stem),
        };
        let source_stem = || shortened(&source.stem(), MAX_STEM_CHARACTERS);
        let stem = stem.clone().unwrap_or_else(source_stem);
        let preset = name.preset.to_uppercase();
        folder.join(match name.bits_per_weight {
            Some(bits) => format!("{stem}-{preset}-{bits:.2}bpw.gguf"),
            None => format!("{stem}-{preset}.gguf"),
        })
    }
}
