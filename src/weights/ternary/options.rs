//! What a conversion is asked to do.

use super::calibration;
use super::metadata::ENCODER_VERSION;
use crate::disk::{digest, text};
use crate::ggml::TensorType;
use crate::input::corpus::Corpus;
use crate::model::ModelFile;
use crate::spec::Recipe;
use crate::weights::calibration::embedded_text;
use crate::weights::overlap::Fingerprint;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// How many tokens of calibration text are used, unless the user says otherwise.
pub const DEFAULT_TOKENS: usize = 8192;
/// The type of ternary experts, unless another is asked for.
pub const DEFAULT_TYPE: &str = "tq2_0";

const MAX_TEXT_BYTES: u64 = 256 << 20;

/// The tensor types that can hold ternary experts, each with the devices that llama.cpp runs it on.
const DEVICES_BY_TYPE: [(&str, &str); 3] = [
    ("tq2_0", "CPU and Metal"),
    ("tq1_0", "CPU only"),
    ("q2_0", "CPU, CUDA and Metal"),
];

/// Which MoE layers to convert. Its JSON is part of a cache key, the variants' names included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Selection {
    /// This percentage of them, cheapest first.
    Share(f64),
    /// As few as bring the file down to this many bytes, cheapest first.
    MaxSize(u64),
    Layers(Vec<usize>),
}

/// Everything that decides a conversion's output, beside its source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// The name of the tensor type that holds the ternary experts.
    pub experts_type: String,
    /// The name of a tensor type for the other weights. `None` leaves them as they are.
    pub rest: Option<String>,
    pub selection: Selection,
    /// `None` is the embedded text.
    pub calibration: Option<PathBuf>,
    /// 0 for the plain encoder.
    pub calibration_tokens: usize,
}

/// A tensor type that can hold ternary experts.
pub(super) struct Packing {
    pub kind: TensorType,
    /// Where llama.cpp can run experts of this type.
    pub devices: &'static str,
}

impl Packing {
    fn named(name: &str) -> Option<Self> {
        let (name, devices) = DEVICES_BY_TYPE
            .into_iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some(Self {
            kind: TensorType::named(name)?,
            devices,
        })
    }
}

impl Options {
    /// The options that a spec's `experts=ternary` stands for.
    pub fn of_recipe(recipe: &Recipe) -> Result<Self> {
        ensure!(
            recipe.imatrix.is_none(),
            "`imatrix` has no effect beside `experts`; drop it"
        );
        let calibration = recipe.calibration.as_deref();
        Ok(Self {
            experts_type: recipe.experts_type.clone().unwrap_or(DEFAULT_TYPE.into()),
            rest: recipe.quant.clone(),
            selection: Selection::Share(recipe.ternary_pct.unwrap_or(100.0)),
            calibration: calibration.map(std::path::absolute).transpose()?,
            calibration_tokens: DEFAULT_TOKENS,
        })
    }

    /// The type of the ternary experts.
    pub(super) fn packing(&self) -> Result<Packing> {
        let name = &self.experts_type;
        Packing::named(name).with_context(|| {
            format!("`{name}` is not a type for ternary experts; choose tq2_0, tq1_0 or q2_0")
        })
    }

    /// The type of the other weights, if they are to change.
    pub(super) fn rest_kind(&self) -> Result<Option<TensorType>> {
        let Some(name) = &self.rest else {
            return Ok(None);
        };
        let kind = TensorType::named(name).filter(|&kind| can_encode_and_decode(kind));
        ensure!(
            kind.is_some(),
            "`{name}` is not a type for the other weights; choose one tensor type, such as q8_0, \
             q6_k, q4_k or f16"
        );
        Ok(kind)
    }

    /// The calibration text, as far as it can be needed.
    pub(super) fn text(&self) -> Result<String> {
        let whole = match &self.calibration {
            Some(path) => text::read(path, MAX_TEXT_BYTES)?,
            None => embedded_text(),
        };
        Ok(calibration::excerpts(&whole, self.calibration_tokens))
    }

    /// A hash of everything that decides the output's bytes.
    pub(super) fn identity(&self, source: &ModelFile) -> Result<String> {
        Ok(digest::of_value(&(
            ENCODER_VERSION,
            crate::llama::BINDINGS,
            source.hash()?,
            self.packing()?.kind.id(),
            &self.rest,
            &self.selection,
            self.calibration_tokens,
            self.text()?,
        )))
    }

    /// A warning, if the calibration text shares long runs of words with the text to be scored.
    pub fn overlap_with(&self, scored: &Corpus) -> Result<Option<String>> {
        if self.calibration_tokens == 0 {
            return Ok(None);
        }
        let text = self.text()?;
        Ok(Fingerprint::of_texts([text.as_str()]).warning_if_in(scored))
    }
}

fn can_encode_and_decode(kind: TensorType) -> bool {
    // Every type's blocks divide 256 values.
    let encoded = kind.encode(&[0.0; 256]);
    encoded.is_ok_and(|bytes| kind.decode(&bytes).is_ok())
}
