//! How this process imports. The options hold for every model that a command names.

use crate::ggml::TensorType;
use half::{bf16, f16};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

static OPTIONS: OnceLock<Options> = OnceLock::new();
static WERE_APPLIED: AtomicBool = AtomicBool::new(false);

/// How safetensors become a GGUF.
#[derive(Default)]
pub struct Options {
    pub matrix_type: MatrixType,
    /// The user's `convert_hf_to_gguf.py`, which then takes the importer's place.
    pub converter: Option<PathBuf>,
}

impl Options {
    /// Makes these the options of the process. It has no effect once any have been read.
    pub fn install(self) {
        OPTIONS.get_or_init(|| self);
    }

    /// Whether any model has come from safetensors so far.
    pub fn were_applied() -> bool {
        WERE_APPLIED.load(Ordering::Relaxed)
    }

    pub(super) fn current() -> &'static Self {
        OPTIONS.get_or_init(Self::default)
    }

    pub(super) fn mark_applied() {
        WERE_APPLIED.store(true, Ordering::Relaxed);
    }
}

/// The type of an imported model's matrices.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum MatrixType {
    #[default]
    F16,
    Bf16,
}

impl MatrixType {
    pub(super) fn tensor_type(self) -> TensorType {
        match self {
            Self::F16 => TensorType::F16,
            Self::Bf16 => TensorType::BF16,
        }
    }

    /// llama.cpp's `LLAMA_FTYPE_MOSTLY_F16` or `LLAMA_FTYPE_MOSTLY_BF16`.
    pub(super) fn file_type(self) -> u32 {
        match self {
            Self::F16 => 1,
            Self::Bf16 => 32,
        }
    }

    pub(super) fn largest_value(self) -> f32 {
        match self {
            Self::F16 => f16::MAX.to_f32(),
            Self::Bf16 => bf16::MAX.to_f32(),
        }
    }
}
