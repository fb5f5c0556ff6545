//! The shape of a model's KV cache. A value that neither the metadata nor llama.cpp gives stays unknown.

use crate::ggml::{KV_TYPES, TensorType};
use crate::llama::readback::Readback;
use crate::llama::{Context, Load, Model, Shape};
use crate::model::ModelFile;
use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

/// KV states store this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheShape {
    pub architecture: String,
    pub layers: usize,
    /// The global one first. `None` if only llama.cpp could say which layers they hold, and it cannot load the model.
    pub sections: Option<Vec<SectionShape>>,
    pub mla: bool,
    pub recurrent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SectionShape {
    pub sliding: bool,
    pub window_tokens: Option<u64>,
    pub layers: Vec<usize>,
    /// For each of those layers.
    pub kv_heads: Vec<Option<u64>>,
    pub k_head_size: Option<u64>,
    pub v_head_size: Option<u64>,
}

impl CacheShape {
    pub fn of(file: &ModelFile) -> Result<Self> {
        let layers = file.count("block_count").filter(|layers| *layers <= 4096);
        let layers = layers.with_context(|| {
            format!(
                "{} does not say how many layers it has, so its cache is unknown",
                file.name()
            )
        })? as usize;
        let section = |sliding: bool, layers: Vec<usize>| SectionShape {
            sliding,
            window_tokens: file.count("attention.sliding_window").filter(|_| sliding),
            // The GGUF format defines a missing count of KV heads as that of all heads.
            kv_heads: layers
                .iter()
                .map(|&layer| {
                    file.count_in_layer("attention.head_count_kv", layer)
                        .or(file.count_in_layer("attention.head_count", layer))
                })
                .collect(),
            k_head_size: file.head_size("key", sliding),
            v_head_size: if file.is_mla() {
                Some(0)
            } else {
                file.head_size("value", sliding)
            },
            layers,
        };
        let mut recurrent = file.setting("ssm.state_size").is_some();
        // Which layers have a window is mostly written into llama.cpp's code for each architecture.
        let asked =
            Model::load(file.path(), &Default::default(), Load::Simulated).and_then(|model| {
                recurrent = model.has_recurrent_state();
                Ok(Readback::of(
                    &Context::new(&model, &Default::default(), Shape::single(256, 1, 1))?
                        .log
                        .text,
                ))
            });
        let sections = match asked {
            Ok(found) => Some(
                found
                    .sections
                    .into_iter()
                    .map(|found| section(found.is_window, found.layers))
                    .collect(),
            ),
            Err(_) => (!recurrent && file.setting("attention.sliding_window").is_none())
                .then(|| vec![section(false, (0..layers).collect())]),
        };
        Ok(Self {
            architecture: file.architecture().into(),
            layers,
            sections,
            mla: file.is_mla(),
            recurrent,
        })
    }

    /// The sections, if each is plain K and V whose sizes are known.
    pub fn plain_sections(&self) -> Result<&[SectionShape]> {
        anyhow::ensure!(
            !self.mla,
            "this model uses MLA, whose cache holds compressed rows and no K and V by head; it can only be saved and restored"
        );
        anyhow::ensure!(
            !self.recurrent,
            "this model keeps recurrent state, which has no K and V by token; it can only be saved and restored"
        );
        self.sections
            .as_deref()
            .context("the shape of this model's cache is unknown")
    }
}

impl SectionShape {
    pub fn name(&self) -> &'static str {
        if self.sliding { "window" } else { "global" }
    }

    /// For each KV type, with K and V alike. `None` where a size is unknown, or the type's blocks do not divide a head.
    pub fn bytes_per_token(&self) -> Vec<(&'static str, Option<u64>)> {
        let bytes = |kind: TensorType| {
            let heads = self
                .kv_heads
                .iter()
                .try_fold(0u64, |sum, heads| sum.checked_add((*heads)?))?;
            kind.bytes(self.k_head_size?)?
                .checked_add(kind.bytes(self.v_head_size?)?)?
                .checked_mul(heads)
        };
        KV_TYPES
            .iter()
            .map(|name| (*name, TensorType::named(name).and_then(bytes)))
            .collect()
    }
}
