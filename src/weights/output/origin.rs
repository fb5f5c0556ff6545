//! The metadata of a quantized model: its source's, and a record of how it was made.

use crate::disk::digest;
use crate::ggml::QUANTIZATION_VERSION;
use crate::llama::quantize::Preset;
use crate::model::gguf::Metadata;
use crate::model::{ModelFile, shards};
use crate::weights::imatrix::Imatrix;
use crate::wording::file_name;
use anyhow::Result;
use std::path::Path;

/// Of our own keys. Released files hold them, so a key may be added but never changed.
const RECORD_VERSION: u32 = 1;
/// Keys that start so describe the source's own files or rounding, and not the output's.
const DROPPED_PREFIXES: [&str; 4] = [
    shards::KEY_PREFIX,
    "quantize.",
    "refract.",
    "general.alignment",
];

/// How a quantized model came about.
pub struct Origin<'a> {
    pub source: &'a ModelFile,
    pub matrix: Option<&'a MatrixOrigin>,
    /// `measured`, `preset` or `recipe`.
    pub method: &'a str,
    pub has_feedback: bool,
    /// The stock preset that it is, or is nearest to.
    pub preset: Preset,
}

/// What an output says of its importance matrix. Files are uploaded, so it names no folder.
#[derive(Clone, serde::Serialize)]
pub struct MatrixOrigin {
    file: String,
    sha256: String,
    dataset: Option<String>,
    entries: u32,
    chunks: Option<u32>,
}

impl MatrixOrigin {
    pub fn of(path: &Path, matrix: &Imatrix) -> Result<Self> {
        let dataset = matrix.dataset.as_deref().map(Path::new);
        Ok(Self {
            file: file_name(path),
            sha256: digest::of_file(path)?,
            dataset: dataset.map(file_name),
            entries: matrix.entries.len() as u32,
            chunks: matrix.chunks,
        })
    }

    /// Takes as much room in a header as that of the matrix that will be made on these texts.
    pub fn awaited(file: &str, datasets: &[String]) -> Self {
        let dataset = datasets.first().map(Path::new);
        Self {
            file: file.into(),
            sha256: digest::of_bytes([]),
            dataset: dataset.map(file_name),
            entries: 0,
            chunks: Some(0),
        }
    }

    /// The first four are llama-quantize's own keys.
    fn add_to(&self, metadata: &mut Metadata) {
        metadata.set("quantize.imatrix.file", self.file.as_str());
        if let Some(dataset) = &self.dataset {
            metadata.set("quantize.imatrix.dataset", dataset.as_str());
        }
        metadata.set("quantize.imatrix.entries_count", self.entries);
        if let Some(chunks) = self.chunks {
            metadata.set("quantize.imatrix.chunks_count", chunks);
        }
        metadata.set("refract.quantize.imatrix_sha256", self.sha256.as_str());
    }
}

impl Origin<'_> {
    pub fn metadata(&self) -> Result<Metadata> {
        let mut metadata = Self::stock_metadata(self.source, self.preset);
        if let Some(matrix) = self.matrix {
            matrix.add_to(&mut metadata);
        }

        let made_by = format!(
            "refract {}, llama.cpp {}",
            env!("CARGO_PKG_VERSION"),
            crate::llama::version()
        );
        metadata.set("refract.quantize.version", RECORD_VERSION);
        metadata.set("refract.quantize.made_by", made_by.as_str());
        metadata.set("refract.quantize.method", self.method);
        metadata.set("refract.quantize.error_feedback", self.has_feedback);
        metadata.set("refract.quantize.source", self.source.name().as_str());
        metadata.set(
            "refract.quantize.source_sha256",
            self.source.hash()?.as_str(),
        );
        Ok(metadata)
    }

    /// The metadata that llama-quantize itself gives an output, at the least.
    pub fn stock_metadata(source: &ModelFile, preset: Preset) -> Metadata {
        let mut metadata = inherited(source);
        metadata.set("general.quantization_version", QUANTIZATION_VERSION);
        metadata.set("general.file_type", preset.file_type());
        metadata
    }
}

fn inherited(source: &ModelFile) -> Metadata {
    let is_dropped = |key: &str| DROPPED_PREFIXES.iter().any(|start| key.starts_with(start));
    let mut metadata = source.metadata.clone();
    metadata.entries.retain(|(key, _)| !is_dropped(key));
    metadata
}
