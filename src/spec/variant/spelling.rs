//! From a variant to its canonical spec, and to its short title.

use super::Variant;
use crate::spec::hub_name::{HubName, Part};
use crate::spec::quantity;
use crate::wording::file_name;
use std::fmt;
use std::path::{Path, PathBuf};

/// The keys that a title shows in a short form, or not at all.
pub(super) const ABBREVIATED_KEYS: [&str; 5] = ["ctk", "ctv", "model", "quant", "group"];

/// One `key=value` of a spec.
pub(super) struct Setting {
    pub key: String,
    value: String,
}

impl Setting {
    /// As a spec must hold it to be read back.
    fn quoted_if_needed(&self) -> String {
        let Self { key, value } = self;
        if value.contains([',', '"']) || value.trim() != value {
            format!("{key}=\"{}\"", value.replace('"', "\"\""))
        } else {
            self.to_string()
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

impl Variant {
    /// What records call it: its `name`, else a short form such as `q4_k_m q8_0/q4_0 fa=off`.
    pub fn title(&self) -> String {
        if let Some(name) = &self.label.name {
            return name.clone();
        }
        let endpoint = &self.source.endpoint;
        if let Some(url) = &endpoint.url {
            let address = url
                .split("://")
                .last()
                .unwrap_or(url)
                .trim_end_matches("/v1");
            return match endpoint
                .deployment
                .as_ref()
                .or(endpoint.served_model.as_ref())
            {
                Some(name) => format!("{name} at {address}"),
                None => address.into(),
            };
        }
        let mut words = Vec::from_iter(self.source.model.as_deref().map(model_title));
        words.extend(self.recipe.quant.clone());
        words.push(format!("{}/{}", self.cache.k_type, self.cache.v_type));
        for setting in self.settings() {
            if !ABBREVIATED_KEYS.contains(&setting.key.as_str()) {
                words.push(setting.to_string());
            }
        }
        words.join(" ")
    }

    /// K and V, and then every setting that is not at its default, in canonical order.
    pub(super) fn settings(&self) -> Vec<Setting> {
        let Self {
            source,
            recipe,
            cache,
            placement,
            label,
        } = self;
        let endpoint = &source.endpoint;
        let has_known_cache = !self.is_served();
        let ours = [
            ("url", endpoint.url.clone()),
            ("served-model", endpoint.served_model.clone()),
            ("deployment", endpoint.deployment.clone()),
            ("concurrency", number_text(endpoint.concurrency)),
            ("ctk", has_known_cache.then(|| cache.k_type.clone())),
            ("ctv", has_known_cache.then(|| cache.v_type.clone())),
            ("attn_rot_disable", cache.rotation_disabled.map(bit)),
            ("attn_rot_k", cache.rotate_k.map(bit)),
            ("attn_rot_v", cache.rotate_v.map(bit)),
            ("fa", (!cache.flash_attention).then(|| "off".into())),
            ("model", source.model.clone()),
            ("quant", recipe.quant.clone()),
            ("imatrix", path_text(&recipe.imatrix)),
            ("recipe", path_text(&recipe.tensor_type_file)),
            ("token-embedding-type", recipe.token_embedding_type.clone()),
            ("output-tensor-type", recipe.output_tensor_type.clone()),
            ("experts", recipe.ternary_pct.map(ternary_share)),
            ("experts-type", recipe.experts_type.clone()),
            ("calibration", path_text(&recipe.calibration)),
            ("ram", placement.ram.map(quantity::exact_size)),
            ("repack", (!placement.repack).then(|| "0".into())),
            ("bin", path_text(&source.bin)),
            ("ub", number_text(placement.micro_batch)),
            ("ngl", number_text(placement.gpu_layers)),
            ("n-cpu-moe", number_text(placement.cpu_moe_layers)),
            ("override-tensor", placement.override_tensor.clone()),
            ("tensor-split", placement.tensor_split.clone()),
            ("name", label.name.clone()),
            ("group", label.group.clone()),
        ];
        let mut settings = Vec::new();
        let mut add = |key, value| settings.push(Setting { key, value });
        for (key, value) in ours {
            if let Some(value) = value {
                add(key.to_string(), value);
            }
        }
        for rule in &recipe.tensor_types {
            add("tensor-type".into(), rule.clone());
        }
        for (name, value) in &placement.env {
            add(format!("env.{name}"), value.clone());
        }
        for (key, value) in &placement.passed_on {
            add(key.clone(), value.clone());
        }
        settings
    }
}

/// The canonical spec, which parses to the same variant.
impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings: Vec<String> = self
            .settings()
            .iter()
            .map(Setting::quoted_if_needed)
            .collect();
        f.write_str(&settings.join(","))
    }
}

impl From<Variant> for String {
    fn from(variant: Variant) -> Self {
        variant.to_string()
    }
}

/// What a title calls a model. A quant alone would not say whose it is.
pub(super) fn model_title(model: &str) -> String {
    let Ok(Some(named)) = HubName::of_source(model) else {
        return model_stem(model);
    };
    let title = match &named.part {
        Part::Whole => model_stem(&named.name),
        Part::Quant(tag) => format!("{}:{tag}", named.repository()),
        Part::File(file) => model_stem(file),
    };
    title + &named.revision_suffix()
}

/// A model's file name, without its extension and its shard's number.
fn model_stem(model: &str) -> String {
    let name = file_name(Path::new(model));
    let stem = name.trim_end_matches(".gguf");
    match stem.split_once("-00001-of-") {
        Some((before_shard, _)) => before_shard.into(),
        None => stem.into(),
    }
}

fn ternary_share(pct: f64) -> String {
    if pct == 100.0 {
        "ternary".into()
    } else {
        format!("ternary:{pct}%")
    }
}

fn path_text(path: &Option<PathBuf>) -> Option<String> {
    path.as_ref().map(|path| path.to_string_lossy().into())
}

fn number_text(number: Option<impl ToString>) -> Option<String> {
    number.map(|number| number.to_string())
}

pub(super) fn bit(is_on: bool) -> String {
    u8::from(is_on).to_string()
}
