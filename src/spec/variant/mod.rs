//! The variant spec: `key=value,key=value`.

mod parse;

use super::quantity;
use crate::wording::suggestion;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

const KEYS: &[&str] = &[
    "ctk",
    "ctv",
    "attn_rot_disable",
    "attn_rot_k",
    "attn_rot_v",
    "fa",
    "model",
    "quant",
    "imatrix",
    "experts",
    "experts-type",
    "calibration",
    "ram",
    "repack",
    "bin",
    "ub",
    "ngl",
    "n-cpu-moe",
    "override-tensor",
    "tensor-split",
    "name",
    "group",
];
/// One way of running a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Variant {
    pub ctk: String,
    pub ctv: String,
    pub attn_rot_disable: Option<bool>,
    pub attn_rot_k: Option<bool>,
    pub attn_rot_v: Option<bool>,
    pub flash_attention: bool,
    pub model: Option<String>,
    pub quant: Option<String>,
    pub imatrix: Option<PathBuf>,
    /// The percentage of MoE layers whose experts become ternary.
    pub ternary_pct: Option<f64>,
    pub experts_type: Option<String>,
    pub calibration: Option<PathBuf>,
    pub ram: Option<u64>,
    pub repack: bool,
    pub bin: Option<PathBuf>,
    pub ub: Option<usize>,
    pub ngl: Option<i32>,
    pub n_cpu_moe: Option<usize>,
    pub override_tensor: Option<String>,
    pub tensor_split: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Keys that are not ours: flags for llama.cpp's programs.
    pub passed_on: BTreeMap<String, String>,
    pub name: Option<String>,
    pub group: Option<String>,
}

impl Default for Variant {
    fn default() -> Self {
        Self {
            ctk: "f16".into(),
            ctv: "f16".into(),
            attn_rot_disable: None,
            attn_rot_k: None,
            attn_rot_v: None,
            flash_attention: true,
            model: None,
            quant: None,
            imatrix: None,
            ternary_pct: None,
            experts_type: None,
            calibration: None,
            ram: None,
            repack: true,
            bin: None,
            ub: None,
            ngl: None,
            n_cpu_moe: None,
            override_tensor: None,
            tensor_split: None,
            env: BTreeMap::new(),
            passed_on: BTreeMap::new(),
            name: None,
            group: None,
        }
    }
}

impl Variant {
    pub fn micro_batch(&self) -> usize {
        self.ub.unwrap_or(512)
    }

    /// Another batch shape than its own, which changes only rounding.
    pub fn floor_micro_batch(&self) -> usize {
        if self.micro_batch() == 32 { 64 } else { 32 }
    }

    /// The variables that a process running this variant is given.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let switches = [
            ("LLAMA_ATTN_ROT_DISABLE", self.attn_rot_disable),
            ("LLAMA_ATTN_ROT_K_OVERRIDE", self.attn_rot_k),
            ("LLAMA_ATTN_ROT_V_OVERRIDE", self.attn_rot_v),
        ];
        let set = switches
            .into_iter()
            .filter_map(|(name, on)| Some((name.to_string(), bit(on?))));
        self.env.clone().into_iter().chain(set).collect()
    }

    /// What reports call it: its `name`, else a short form such as `q4_k_m q8_0/q4_0 fa=off`.
    pub fn title(&self) -> String {
        if let Some(name) = &self.name {
            return name.clone();
        }
        let file = self.model.as_deref().map(|model| {
            let name = crate::wording::file_name(Path::new(model));
            let stem = name.trim_end_matches(".gguf");
            stem.split_once("-00001-of-")
                .map_or(stem, |(stem, _)| stem)
                .to_string()
        });
        let rest = self
            .pairs()
            .into_iter()
            .filter(|(key, _)| !["ctk", "ctv", "model", "quant", "group"].contains(&key.as_str()));
        let words = file
            .into_iter()
            .chain(self.quant.clone())
            .chain([format!("{}/{}", self.ctk, self.ctv)]);
        words
            .chain(rest.map(|(key, value)| format!("{key}={value}")))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// This variant with whatever it leaves open taken from flags that all variants share.
    pub fn over(&self, shared: &Self) -> Self {
        let own = self.clone();
        Self {
            ram: own.ram.or(shared.ram),
            repack: own.repack && shared.repack,
            bin: own.bin.or(shared.bin.clone()),
            ub: own.ub.or(shared.ub),
            ngl: own.ngl.or(shared.ngl),
            n_cpu_moe: own.n_cpu_moe.or(shared.n_cpu_moe),
            override_tensor: own.override_tensor.or(shared.override_tensor.clone()),
            tensor_split: own.tensor_split.or(shared.tensor_split.clone()),
            passed_on: shared
                .passed_on
                .clone()
                .into_iter()
                .chain(own.passed_on)
                .collect(),
            ..own
        }
    }

    /// This variant with an f16 cache.
    pub fn with_plain_cache(&self) -> Self {
        Self {
            ctk: "f16".into(),
            ctv: "f16".into(),
            ..self.clone()
        }
    }

    /// Without the keys that only say where its weights and programs come from, or what to call it.
    pub fn runtime_keys(&self) -> Self {
        Self {
            model: None,
            quant: None,
            imatrix: None,
            ternary_pct: None,
            experts_type: None,
            calibration: None,
            bin: None,
            name: None,
            group: None,
            ..self.clone()
        }
    }

    /// Every value that may name a file or a folder.
    pub fn paths(&self) -> Vec<PathBuf> {
        let texts = self
            .model
            .iter()
            .chain(self.env.values())
            .chain(self.passed_on.values());
        texts
            .map(PathBuf::from)
            .chain(self.imatrix.clone())
            .chain(self.calibration.clone())
            .collect()
    }

    /// Makes the paths of a variant from a config file relative to that file's folder.
    pub fn anchor(&mut self, folder: &Path) {
        self.model = self
            .model
            .take()
            .map(|model| super::config::anchored_model(&model, folder));
        for path in [&mut self.imatrix, &mut self.calibration, &mut self.bin]
            .into_iter()
            .flatten()
        {
            *path = folder.join(&*path);
        }
    }

    /// A warning, if a missing comma has made a setting part of the name or the group.
    pub fn swallowed_setting(&self) -> Option<String> {
        let in_force: Vec<String> = self
            .pairs()
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        let text = self.name.iter().chain(&self.group);
        let mut words = text.flat_map(|text| text.split([' ', ';', '\t', '\n']).skip(1));
        let word = words.find(|word| {
            word.contains('=')
                && word
                    .parse::<Self>()
                    .is_ok_and(|spec| spec.passed_on.is_empty())
                && !in_force.iter().any(|pair| pair == word)
        })?;
        Some(format!(
            "`{word}` is part of a name here, and sets nothing; put a comma before it"
        ))
    }

    /// Why the native backend cannot take this variant's keys, if it cannot.
    pub fn check_known_keys(&self) -> Result<()> {
        match self.passed_on.keys().next() {
            Some(key) => bail!(
                "unknown key `{key}`; {} (only --backend llamacpp passes other keys on)",
                suggestion(key, KEYS)
            ),
            None => Ok(()),
        }
    }

    /// Every setting that is not at its default, in canonical order, after K and V.
    fn pairs(&self) -> Vec<(String, String)> {
        let path = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| path.to_string_lossy().into_owned())
        };
        let ours = [
            ("ctk", Some(self.ctk.clone())),
            ("ctv", Some(self.ctv.clone())),
            ("attn_rot_disable", self.attn_rot_disable.map(bit)),
            ("attn_rot_k", self.attn_rot_k.map(bit)),
            ("attn_rot_v", self.attn_rot_v.map(bit)),
            ("fa", (!self.flash_attention).then(|| "off".into())),
            ("model", self.model.clone()),
            ("quant", self.quant.clone()),
            ("imatrix", path(&self.imatrix)),
            (
                "experts",
                self.ternary_pct.map(|pct| {
                    if pct == 100.0 {
                        "ternary".into()
                    } else {
                        format!("ternary:{pct}%")
                    }
                }),
            ),
            ("experts-type", self.experts_type.clone()),
            ("calibration", path(&self.calibration)),
            ("ram", self.ram.map(quantity::exact_size)),
            ("repack", (!self.repack).then(|| "0".into())),
            ("bin", path(&self.bin)),
            ("ub", self.ub.map(|tokens| tokens.to_string())),
            ("ngl", self.ngl.map(|layers| layers.to_string())),
            ("n-cpu-moe", self.n_cpu_moe.map(|layers| layers.to_string())),
            ("override-tensor", self.override_tensor.clone()),
            ("tensor-split", self.tensor_split.clone()),
            ("name", self.name.clone()),
            ("group", self.group.clone()),
        ];
        ours.into_iter()
            .filter_map(|(key, value)| Some((key.to_string(), value?)))
            .chain(
                self.env
                    .iter()
                    .map(|(name, value)| (format!("env.{name}"), value.clone())),
            )
            .chain(self.passed_on.clone())
            .collect()
    }
}

/// The canonical label, which parses back to the same variant.
impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.pairs().into_iter().map(|(key, value)| {
            if value.contains([',', '"']) || value.trim() != value {
                format!("{key}=\"{}\"", value.replace('"', "\"\""))
            } else {
                format!("{key}={value}")
            }
        });
        f.write_str(&pairs.collect::<Vec<_>>().join(","))
    }
}

impl TryFrom<String> for Variant {
    type Error = anyhow::Error;
    fn try_from(spec: String) -> Result<Self> {
        spec.parse()
    }
}

impl From<Variant> for String {
    fn from(variant: Variant) -> Self {
        variant.to_string()
    }
}

fn bit(on: bool) -> String {
    u8::from(on).to_string()
}
