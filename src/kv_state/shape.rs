//! The shape of a model's KV cache.
//!
//! A value that neither the metadata nor llama.cpp gives stays unknown.

use crate::ggml::TensorType;
use crate::llama::cache_kind::{CacheKind, has_compressed_cache};
use crate::llama::readback::Readback;
use crate::llama::{Context, Load, Model, Shape};
use crate::model::{ModelFile, Reach, Side};
use crate::spec::Variant;
use anyhow::{Context as _, Result, bail, ensure};
use std::collections::HashSet;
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
    /// cannot load the model, or if a saved state does not tell.
    pub sections: Option<Vec<SectionShape>>,
    /// Whether it uses multi-head latent attention, which caches one compressed row for K and V.
    pub mla: bool,
    pub recurrent: bool,
}

/// Layers that keep their tokens alike: all of them, a sliding window, or several in one row.
#[derive(Clone, Debug, PartialEq)]
pub struct SectionShape {
    pub sliding: bool,
    pub window_tokens: Option<u64>,
    pub layers: Vec<usize>,
    /// For each of those layers.
    pub kv_heads: Vec<Option<u64>>,
    pub k_head_size: Option<u64>,
    pub v_head_size: Option<u64>,
    /// How many tokens are compressed into one row. `None` where each has its own.
    pub tokens_per_row: Option<u64>,
    /// Whether these are the keys by which sparse attention chooses its tokens.
    pub indexer: bool,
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

    /// The sections, if they keep a row for each token. A hybrid's recurrent state is not among
    /// them.
    pub fn attention_sections(&self) -> Result<&[SectionShape]> {
        let sections = self.sections.as_deref();
        let sections = sections.context("the shape of this model's cache is unknown")?;
        ensure!(
            self.recurrent || !sections.is_empty(),
            "this model keeps no KV cache; give one that generates text"
        );
        ensure!(
            !sections.is_empty(),
            "this model keeps only recurrent state, which has no K and V by token; it can only be \
             saved and restored"
        );
        ensure!(
            sections.iter().all(|one| one.tokens_per_row.is_none()),
            "this model's cache compresses several tokens into each row, so it has no K and V by \
             token; it can only be saved and restored, and `refract score` measures its types"
        );
        ensure!(
            sections.iter().all(|section| !section.indexer),
            "this model keeps a second cache for its sparse attention, which refract cannot read; \
             it can only be saved and restored, and `refract score` measures its types"
        );
        Ok(sections)
    }

    /// What the attention layers store. MLA's compressed rows lie in the place of K.
    pub fn sides(&self) -> &'static [Side] {
        if self.mla { &[Side::K] } else { &Side::BOTH }
    }

    /// Whether the rotation that llama.cpp announces for a quantized cache is really applied.
    pub fn is_rotation_applied(&self) -> bool {
        let sections = || self.sections.iter().flatten();
        let kind = CacheKind {
            is_mla: self.mla,
            has_window: sections().any(|section| section.sliding),
            is_compressed: sections().any(|section| section.tokens_per_row > Some(1)),
            is_hybrid: self.recurrent,
        };
        kind.is_rotation_applied()
    }

    /// Whether a layer is listed twice with nothing to tell the two apart. Such a shape was stored
    /// without knowledge of indexers and compressed rows, and its sizes are wrong.
    pub fn is_ambiguous(&self) -> bool {
        let mut seen = HashSet::new();
        let sections = self.sections.iter().flatten();
        sections
            .filter(|section| !section.indexer && section.tokens_per_row.is_none())
            .flat_map(|section| &section.layers)
            .any(|layer| !seen.insert(layer))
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
    let mut sections: Vec<SectionShape> = Vec::new();
    for logged in Readback::of(&context.log.text).sections {
        let mut section = SectionShape::of(file, logged.layers, logged.is_window);
        if sections.iter().any(|earlier| section.repeats(earlier)) {
            section = section.into_indexer();
        }
        sections.push(section);
    }
    if has_compressed_cache(file) {
        sections.retain(|section| !section.layers.is_empty());
        for section in &mut sections {
            section.fit_to_deepseek_v4(file)?;
        }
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
            tokens_per_row: None,
            indexer: false,
        }
    }

    /// Whether it keeps the same tokens of a layer a second time, as only an indexer does.
    fn repeats(&self, earlier: &Self) -> bool {
        let is_in_earlier = |layer| earlier.layers.contains(layer);
        self.sliding == earlier.sliding && self.layers.iter().any(is_in_earlier)
    }

    /// An indexer does not have the attention's sizes.
    fn into_indexer(self) -> Self {
        Self {
            kv_heads: vec![None; self.layers.len()],
            k_head_size: None,
            v_head_size: None,
            indexer: true,
            ..self
        }
    }

    /// Its rows serve as both K and V. Beyond its window, each stands for several tokens.
    fn fit_to_deepseek_v4(&mut self, file: &ModelFile) -> Result<()> {
        self.v_head_size = Some(0);
        if !self.sliding {
            let ratio = file.count_in_layer("attention.compress_ratios", self.layers[0]);
            self.tokens_per_row = Some(ratio.context("a layer has no ratio of compression")?);
        }
        if self.indexer {
            self.kv_heads.fill(Some(1));
            self.k_head_size = file.count("attention.indexer.key_length");
        }
        Ok(())
    }

    /// What reports and exports call it.
    pub fn name(&self) -> &'static str {
        if self.indexer {
            "indexer"
        } else if self.tokens_per_row.is_some() {
            "compressed"
        } else if self.sliding {
            "window"
        } else {
            "global"
        }
    }

    pub fn head_size(&self, side: Side) -> Option<u64> {
        match side {
            Side::K => self.k_head_size,
            Side::V => self.v_head_size,
        }
    }

    /// With K and V both of the named type. `None` where a size is unknown, or the type's blocks do
    /// not divide a head.
    pub fn bytes_per_token(&self, type_name: &str) -> Option<f64> {
        let tokens = self.tokens_per_row.unwrap_or(1).max(1);
        Some(self.bytes_per_row(type_name)? as f64 / tokens as f64)
    }

    /// Over all of its layers.
    fn bytes_per_row(&self, type_name: &str) -> Option<u64> {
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
