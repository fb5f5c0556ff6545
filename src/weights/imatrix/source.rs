//! Where a recipe's importance matrix comes from: a file, or a run on calibration text.

use super::{collect, read};
use crate::disk::digest;
use crate::input::corpus::Corpus;
use crate::llama::BINDINGS;
use crate::model::{ModelFile, cached};
use crate::spec::{Recipe, Variant};
use crate::weights::calibration::{self, Calibration};
use crate::weights::watching::SharedWatcher;
use crate::wording::file_name;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::path::{Path, PathBuf};

/// Raised when the same model and text would give another matrix.
const METHOD_VERSION: u32 = 1;

/// What a matrix is called in the cache.
pub const MADE_FILE_NAME: &str = "imatrix.gguf";

/// An importance matrix, which need not exist yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    File(PathBuf),
    /// Made on this text, and kept in the cache.
    Auto(calibration::Options),
}

/// A matrix on disk.
pub struct ImatrixFile {
    pub path: PathBuf,
    /// From making it, whenever that was.
    pub warnings: Vec<String>,
}

impl Source {
    /// Its paths are absolute, so that a worker can use it from any folder.
    pub fn of_recipe(recipe: &Recipe) -> Result<Option<Self>> {
        let Some(path) = &recipe.imatrix else {
            return Ok(None);
        };
        if !recipe.makes_imatrix() {
            return Ok(Some(Self::File(std::path::absolute(path)?)));
        }
        let mut text = calibration::Options::default();
        if let Some(path) = &recipe.calibration {
            text.paths.push(std::path::absolute(path)?);
        }
        Ok(Some(Self::Auto(text)))
    }

    /// A hash of all that decides its values. A damaged file is refused here, before anything runs.
    pub fn identity(&self, model: &ModelFile) -> Result<String> {
        match self {
            Self::File(path) => {
                read(path)?;
                digest::of_file(path)
            }
            Self::Auto(text) => identity_of_made(model, &Calibration::read(text)?),
        }
    }

    /// The file, made if need be. `placed` says where the model then runs.
    pub fn ensure(
        &self,
        model: &ModelFile,
        placed: &Variant,
        threads: usize,
    ) -> Result<ImatrixFile> {
        self.ensure_with(model, placed, threads, None)
    }

    /// As [`Self::ensure`]. If that takes a pass over the text, the `companion` watches it too.
    pub(in crate::weights) fn ensure_with(
        &self,
        model: &ModelFile,
        placed: &Variant,
        threads: usize,
        companion: Option<SharedWatcher>,
    ) -> Result<ImatrixFile> {
        let text = match self {
            Self::Auto(text) => text,
            Self::File(path) => {
                return Ok(ImatrixFile {
                    path: path.clone(),
                    warnings: Vec::new(),
                });
            }
        };
        let calibration = Calibration::read(text)?;
        let stem = MADE_FILE_NAME.trim_end_matches(".gguf");
        let path = cached::path_for(&identity_of_made(model, &calibration)?, stem)?;
        let warnings = cached::ensure(&path, rough_bytes(model), |target| {
            crate::notice::note("making an importance matrix");
            let collected = collect(model, placed, &calibration, threads, companion)?;
            collected.write(&File::options().write(true).open(target)?)?;
            Ok(collected.warnings)
        })?;
        Ok(ImatrixFile { path, warnings })
    }

    /// A warning, if it is made on text that is also to be scored.
    pub fn overlap_with(&self, scored: &Corpus) -> Result<Option<String>> {
        match self {
            Self::Auto(text) => Ok(Calibration::read(text)?.fingerprint().warning_if_in(scored)),
            Self::File(path) => overlap_of_file(path, scored),
        }
    }
}

fn identity_of_made(model: &ModelFile, calibration: &Calibration) -> Result<String> {
    Ok(digest::of_value(&(
        "imatrix",
        METHOD_VERSION,
        BINDINGS,
        model.hash()?,
        calibration.identity(),
        // The file names them, and so does each quant that is made with it.
        calibration.sources(),
    )))
}

fn rough_bytes(model: &ModelFile) -> u64 {
    let inputs = model
        .tensors()
        .map(|tensor| tensor.row_length() * tensor.matrices());
    inputs.sum::<u64>() * size_of::<f32>() as u64
}

/// llama-imatrix's files keep only the name of their text.
fn overlap_of_file(path: &Path, scored: &Corpus) -> Result<Option<String>> {
    let matrix = read(path)?;
    if let Some(fingerprint) = &matrix.fingerprint {
        return Ok(fingerprint.warning_if_in(scored));
    }
    let Some(dataset) = &matrix.dataset else {
        return Ok(None);
    };
    let name = file_name(Path::new(dataset));
    let has_same_name = |source: &String| file_name(Path::new(source)) == name;
    Ok(scored.sources.iter().any(has_same_name).then(|| {
        format!(
            "the importance matrix was made on a file called {name}, as the scoring corpus is; \
             if the two overlap, that flatters the result"
        )
    }))
}
