//! What a conversion is asked to do.

use crate::disk::{digest, text};
use crate::ggml::TensorType;
use crate::model::ModelFile;
use crate::spec::Recipe;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::path::PathBuf;

/// Raised when the same recipe would give another model.
pub const ENCODER_VERSION: u32 = 1;
pub const DEFAULT_TOKENS: usize = 8192;
const MAX_TEXT_BYTES: u64 = 256 << 20;

const TYPES: [(&str, &str); 3] = [
    ("tq2_0", "CPU and Metal"),
    ("tq1_0", "CPU only"),
    ("q2_0", "CPU, CUDA and Metal"),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Selection {
    /// The percentage of MoE layers, cheapest first.
    Share(f64),
    MaxSize(u64),
    Layers(Vec<usize>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub experts_type: String,
    pub rest: Option<String>,
    pub selection: Selection,
    /// `None` is the embedded text.
    pub calibration: Option<PathBuf>,
    /// 0 for the plain encoder.
    pub calibration_tokens: usize,
}

#[derive(Clone, Copy)]
pub struct Resources {
    pub threads: usize,
    pub ram: Option<u64>,
}

impl Options {
    pub fn of_recipe(recipe: &Recipe) -> Result<Self> {
        ensure!(
            recipe.imatrix.is_none(),
            "`imatrix` has no effect beside `experts`; drop it"
        );
        Ok(Self {
            experts_type: recipe.experts_type.clone().unwrap_or(TYPES[0].0.into()),
            rest: recipe.quant.clone(),
            selection: Selection::Share(recipe.ternary_pct.unwrap_or(100.0)),
            calibration: recipe
                .calibration
                .as_deref()
                .map(std::path::absolute)
                .transpose()?,
            calibration_tokens: DEFAULT_TOKENS,
        })
    }

    /// The type, and the devices on which llama.cpp can run experts in it.
    pub fn kind(&self) -> Result<(TensorType, &'static str)> {
        let known = TYPES
            .iter()
            .find(|known| known.0.eq_ignore_ascii_case(&self.experts_type))
            .and_then(|known| Some((TensorType::named(known.0)?, known.1)));
        known.with_context(|| {
            format!(
                "`{}` is not a type for ternary experts; choose tq2_0, tq1_0 or q2_0",
                self.experts_type
            )
        })
    }

    pub fn rest_kind(&self) -> Result<Option<TensorType>> {
        let named = |name: &String| {
            let kind = TensorType::named(name).filter(|kind| {
                kind.encode(&[0.0; 256])
                    .and_then(|bytes| kind.decode(&bytes))
                    .is_ok()
            });
            kind.with_context(|| format!("`{name}` is not a type for the other weights; choose one tensor type, such as q8_0, q6_k, q4_k or f16"))
        };
        self.rest.as_ref().map(named).transpose()
    }

    /// The calibration text, as far as it can be needed.
    pub fn text(&self) -> Result<String> {
        let text = self.calibration.as_ref().map_or(
            Ok(text::normalised(include_str!(
                "../../../corpora/calibration.txt"
            ))),
            |path| text::read(path, MAX_TEXT_BYTES),
        )?;
        Ok(super::calibration::excerpts(&text, self.calibration_tokens))
    }

    pub fn identity(&self, source: &ModelFile) -> Result<String> {
        Ok(digest::of_value(&(
            ENCODER_VERSION,
            crate::llama::BINDINGS,
            source.hash()?,
            self.kind()?.0.id(),
            &self.rest,
            &self.selection,
            self.calibration_tokens,
            self.text()?,
        )))
    }

    /// A warning, if the calibration text shares long runs of words with the text that will be scored.
    pub fn overlap_with(&self, scored: &str) -> Result<Option<String>> {
        const RUN: usize = 12;
        let text = self.text()?;
        let words: Vec<&str> = text.split_whitespace().collect();
        let runs: HashSet<&[&str]> = words.windows(RUN).collect();
        let shared = scored
            .split_whitespace()
            .collect::<Vec<_>>()
            .windows(RUN)
            .filter(|run| runs.contains(run))
            .count();
        Ok((shared >= RUN && self.calibration_tokens > 0).then(|| "the calibration text overlaps the scoring corpus, which flatters the result where the scored chunks hold the shared part; calibrate on other text".into()))
    }
}
