//! The shape of a model's KV cache.
//!
//! A value that neither the metadata nor llama.cpp gives stays unknown.

use crate::ggml::TensorType;
use crate::llama::readback::Readback;
use crate::llama::{Context, Load, Model, Shape};
use crate::model::{ModelFile, Reach, Side};
use crate::spec::Variant;
use anyhow::{Context as _, Result, bail, ensure};
use std::rc::Rc;

/// More than any model has. It bounds what a damaged header can claim.
const MOST_LAYERS: u64 = 4096;
/// The smallest context, which is made only for what llama.cpp logs about it.
const TRIAL_TOKENS: usize = 256;

/// What a model keeps for the tokens that it has seen.
#[derive(Clone, Debug, PartialEq)]
pub struct CacheShape {
    pub architecture: String,
    pub layers: usize,
    /// The global one first. `None` if only llama.cpp could say which layers they hold, and it
    /// cannot load the model.
    pub sections: Option<Vec<SectionShape>>,
    /// Whether it uses multi-head latent attention, which caches one compressed row for K and V.
    pub mla: bool,
    pub recurrent: bool,
}

/// The layers that keep every token, or those that keep a sliding window of them.
#[derive(Clone, Debug, PartialEq)]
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
    /// The file's header is enough.
    pub fn of(file: &ModelFile) -> Result<Self> {
        let layers = layer_count(file)?;
        let model = Model::load(file.path(), &Variant::default(), Load::Simulated).ok();
        let recurrent = match &model {
            Some(model) => model.has_recurrent_state(),
            None => file.setting("ssm.state_size").is_some(),
        };

        let mut sections = model.and_then(|model| sections_in_llama(&model, file).ok());
        let are_layers_alike = !recurrent && file.setting("attention.sliding_window").is_none();
        if sections.is_none() && are_layers_alike {
            sections = Some(vec![SectionShape::of(file, (0..layers).collect(), false)]);
        }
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
        ensure!(
            !self.mla,
            "this model uses MLA, whose cache holds compressed rows and no K and V by head; it can \
             only be saved and restored"
        );
        ensure!(
            !self.recurrent,
            "this model keeps recurrent state, which has no K and V by token; it can only be saved \
             and restored"
        );
        self.sections
            .as_deref()
            .context("the shape of this model's cache is unknown")
    }
}

fn layer_count(file: &ModelFile) -> Result<usize> {
    match file.count("block_count") {
        Some(layers) if layers <= MOST_LAYERS => Ok(layers as usize),
        _ => bail!(
            "{} does not say how many layers it has, so its cache is unknown",
            file.name()
        ),
    }
}

/// Which layers have a window is mostly written into llama.cpp's code for each architecture.
fn sections_in_llama(model: &Rc<Model>, file: &ModelFile) -> Result<Vec<SectionShape>> {
    let shape = Shape::single(TRIAL_TOKENS, 1, 1);
    let context = Context::new(model, &Variant::default(), shape)?;
    let mut sections = Vec::new();
    for logged in Readback::of(&context.log.text).sections {
        sections.push(SectionShape::of(file, logged.layers, logged.is_window));
    }
    Ok(sections)
}

impl SectionShape {
    fn of(file: &ModelFile, layers: Vec<usize>, sliding: bool) -> Self {
        // The GGUF format defines a missing count of KV heads as that of all heads.
        let kv_heads_in = |&layer: &usize| {
            file.count_in_layer("attention.head_count_kv", layer)
                .or(file.count_in_layer("attention.head_count", layer))
        };
        let window_tokens = file.count("attention.sliding_window");
        let reach = if sliding {
            Reach::Window
        } else {
            Reach::Global
        };
        let v_head_size = file.head_size(Side::V, reach);
        Self {
            sliding,
            window_tokens: if sliding { window_tokens } else { None },
            kv_heads: layers.iter().map(kv_heads_in).collect(),
            layers,
            k_head_size: file.head_size(Side::K, reach),
            v_head_size: if file.is_mla() { Some(0) } else { v_head_size },
        }
    }

    /// What reports and exports call it.
    pub fn name(&self) -> &'static str {
        if self.sliding { "window" } else { "global" }
    }

    pub fn head_size(&self, side: Side) -> Option<u64> {
        match side {
            Side::K => self.k_head_size,
            Side::V => self.v_head_size,
        }
    }

    /// With K and V both of the named type. `None` where a size is unknown, or the type's blocks do
    /// not divide a head.
    pub fn bytes_per_token(&self, type_name: &str) -> Option<u64> {
        let kind = TensorType::named(type_name)?;
        let mut heads = 0u64;
        for &in_layer in &self.kv_heads {
            heads = heads.checked_add(in_layer?)?;
        }
        let k_bytes = kind.bytes(self.k_head_size?)?;
        let v_bytes = kind.bytes(self.v_head_size?)?;
        k_bytes.checked_add(v_bytes)?.checked_mul(heads)
    }
}
