//! What a state says about itself, and whether it fits a model that is running.

use super::v1;
use crate::generate::Engine;
use crate::kv_state::layout::{MROPE_CELL_BYTES, Outline};
use crate::kv_state::shape::CacheShape;
use crate::llama::LongRope;
use crate::llama::readback::Readback;
use crate::model::{ModelFile, Side};
use crate::spec::Variant;
use crate::wording::{file_name, without_home};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

/// The setting that gives the largest context in which LongRoPE takes its short factors.
const SHORT_ROPE_LIMIT: &str = "rope.scaling.original_context_length";

/// Everything that a cache's bytes depend on. It is read and written through [`v1::Header`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "v1::Header", into = "v1::Header")]
pub struct Header {
    /// The path of the weights that ran.
    pub model: String,
    pub model_sha256: String,
    /// The keys that shape the cache, and those that made the weights from the model named.
    pub variant: Variant,
    /// The sizes of K's and V's rotations in each section; 0 for none.
    pub rotations: Vec<[u32; 2]>,
    /// The model's numeric RoPE settings, by their keys in its metadata.
    pub rope: BTreeMap<String, f64>,
    /// The version whose layout the state has.
    pub llama_cpp: String,
    pub shape: CacheShape,
    /// What each cell holds beyond its position and sequence.
    pub cell_extra_bytes: u64,
    pub tokens: Vec<u32>,
    /// For a model with LongRoPE: whether the context was large enough to take the long factors.
    pub long_rope: Option<bool>,
}

impl Header {
    /// For a model and its context, before any token.
    pub fn of(file: &ModelFile, variant: &Variant, engine: &Engine) -> Result<Self> {
        let has_mrope = file.setting("rope.dimension_sections").is_some();
        Ok(Self {
            model: without_home(&file.path().to_string_lossy()),
            model_sha256: file.hash()?,
            variant: Variant {
                recipe: variant.recipe.clone(),
                ..cache_keys(variant)
            },
            rotations: rotations(engine),
            rope: rope_settings(file),
            llama_cpp: crate::llama::version(),
            shape: CacheShape::of(file)?,
            cell_extra_bytes: if has_mrope { MROPE_CELL_BYTES } else { 0 },
            tokens: Vec::new(),
            long_rope: takes_long_rope(file, engine),
        })
    }

    /// How llama.cpp's bytes are laid out. Fails for a cache that has no rows by token.
    pub fn outline(&self) -> Result<Outline> {
        Ok(Outline {
            sections: self.shape.attention_sections()?.len(),
            has_v: self.shape.sides().contains(&Side::V),
            has_recurrent_state: self.shape.recurrent,
            cell_extra_bytes: self.cell_extra_bytes.min(MROPE_CELL_BYTES),
        })
    }

    /// Whether K was computed with the RoPE factors that the context of `ours` uses.
    pub fn has_rope_factors_of(&self, ours: &Self) -> bool {
        let Some(needs_long) = ours.long_rope else {
            return true;
        };
        // A header that does not say is from a context that just held its tokens.
        let is_exceeded = |(key, &limit): (&String, &f64)| {
            key.ends_with(SHORT_ROPE_LIMIT) && self.tokens.len() as f64 > limit
        };
        let was_long = self.long_rope.unwrap_or(self.rope.iter().any(is_exceeded));
        was_long == needs_long
    }

    /// Whether `model` holds the very weights that ran.
    pub fn is_from(&self, model: &ModelFile) -> Result<bool> {
        Ok(model.hash()? == self.model_sha256)
    }

    /// The variant that gives this cache again on `model`, which may be the weights that ran or the
    /// source that they were made from.
    pub fn variant_on(&self, model: &ModelFile) -> Result<Variant> {
        if self.is_from(model)? {
            Ok(cache_keys(&self.variant))
        } else {
            Ok(self.variant.clone())
        }
    }

    /// Refuses by name what llama.cpp would load and then turn into garbage.
    pub fn check_fits(&self, ours: &Self) -> Result<()> {
        ensure!(
            self.model_sha256 == ours.model_sha256,
            "the state was saved from another model: {}, not {}; give that model, or save it again",
            self.model_with_hash(),
            ours.model_with_hash()
        );
        ensure!(
            self.rope == ours.rope,
            "the state was saved with other RoPE settings; save it again"
        );
        ensure!(
            self.cache_without_rotation_switch() == ours.cache_without_rotation_switch(),
            "the state was saved with {}, not {}; drop --kv, or save it again",
            cache_keys(&self.variant),
            cache_keys(&ours.variant)
        );
        // Another llama.cpp's state is rebuilt from its tokens, so its rotation does not matter.
        ensure!(
            self.rotations == ours.rotations || self.llama_cpp != ours.llama_cpp,
            "the state was saved with another rotation of K and V; drop --kv and \
             LLAMA_ATTN_ROT_DISABLE, or save it again"
        );
        Ok(())
    }

    fn model_with_hash(&self) -> String {
        let name = file_name(Path::new(&self.model));
        format!("{name} (SHA-256 {:.12})", self.model_sha256)
    }

    /// The environment can switch rotation too, so `rotations` is compared in the switch's place.
    fn cache_without_rotation_switch(&self) -> Variant {
        let mut keys = cache_keys(&self.variant);
        keys.cache.rotation_disabled = None;
        keys
    }
}

/// The part of a variant that shapes its cache.
fn cache_keys(variant: &Variant) -> Variant {
    Variant {
        cache: variant.cache.clone(),
        ..Variant::default()
    }
}

fn rotations(engine: &Engine) -> Vec<[u32; 2]> {
    let mut rotations = Vec::new();
    for section in Readback::of(&engine.context.log.text).sections {
        let of_k = section.k_rotation.unwrap_or(0);
        let of_v = section.v_rotation.unwrap_or(0);
        rotations.push([of_k, of_v]);
    }
    rotations
}

/// `None` for a model that has only one set of RoPE factors.
fn takes_long_rope(file: &ModelFile, engine: &Engine) -> Option<bool> {
    let rope = LongRope::of(file);
    let is_long = rope.is_long(engine.context.shape.tokens);
    rope.short_context.is_some().then_some(is_long)
}

fn rope_settings(file: &ModelFile) -> BTreeMap<String, f64> {
    let mut settings = BTreeMap::new();
    for (key, value) in &file.metadata.entries {
        if key.contains(".rope.")
            && let Some(number) = value.as_number()
            && number.is_finite()
        {
            settings.insert(key.clone(), number);
        }
    }
    settings
}
