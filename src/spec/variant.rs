//! The variant spec: `key=value,key=value`.

use super::config::with_home;
use super::quantity;
use crate::wording::{shortened, suggestion};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

const MAX_SPEC_BYTES: usize = 16 << 10;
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
/// llama.cpp's other spellings of our keys. They must not slip through as unknown flags.
const ALIASES: &[(&str, &str)] = &[
    ("cache-type-k", "ctk"),
    ("cache-type-v", "ctv"),
    ("flash-attn", "fa"),
    ("ubatch-size", "ub"),
    ("n-gpu-layers", "ngl"),
    ("gpu-layers", "ngl"),
    ("ncmoe", "n-cpu-moe"),
    ("ot", "override-tensor"),
    ("ts", "tensor-split"),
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

    /// The variables that a process running this variant is given.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let switches = [
            ("LLAMA_ATTN_ROT_DISABLE", self.attn_rot_disable),
            ("LLAMA_ATTN_ROT_K_OVERRIDE", self.attn_rot_k),
            ("LLAMA_ATTN_ROT_V_OVERRIDE", self.attn_rot_v),
        ];
        let set = switches.into_iter().filter_map(|(name, on)| Some((name.to_string(), bit(on?))));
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
            stem.split_once("-00001-of-").map_or(stem, |(stem, _)| stem).to_string()
        });
        let rest = self
            .pairs()
            .into_iter()
            .filter(|(key, _)| !["ctk", "ctv", "model", "quant", "group"].contains(&key.as_str()));
        let words = file.into_iter().chain(self.quant.clone()).chain([format!("{}/{}", self.ctk, self.ctv)]);
        words.chain(rest.map(|(key, value)| format!("{key}={value}"))).collect::<Vec<_>>().join(" ")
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
            passed_on: shared.passed_on.clone().into_iter().chain(own.passed_on).collect(),
            ..own
        }
    }

    /// This variant with an f16 cache.
    pub fn with_plain_cache(&self) -> Self {
        Self { ctk: "f16".into(), ctv: "f16".into(), ..self.clone() }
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

    /// Makes the paths of a variant from a config file relative to that file's folder.
    pub fn anchor(&mut self, folder: &Path) {
        self.model = self.model.take().map(|model| super::config::anchored_model(&model, folder));
        for path in [&mut self.imatrix, &mut self.calibration, &mut self.bin].into_iter().flatten() {
            *path = folder.join(&*path);
        }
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
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.to_string_lossy().into_owned());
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
                self.ternary_pct
                    .map(|pct| if pct == 100.0 { "ternary".into() } else { format!("ternary:{pct}%") }),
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
            .chain(self.env.iter().map(|(name, value)| (format!("env.{name}"), value.clone())))
            .chain(self.passed_on.clone())
            .collect()
    }

    /// Sets one canonical key.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        ensure!(!value.is_empty() || !KEYS.contains(&key), "`{key}` has no value");
        let text = Some(value.to_string());
        match key {
            "ctk" => self.ctk = type_name(value)?,
            "ctv" => self.ctv = type_name(value)?,
            "attn_rot_disable" => self.attn_rot_disable = Some(switch(key, value)?),
            "attn_rot_k" => self.attn_rot_k = Some(switch(key, value)?),
            "attn_rot_v" => self.attn_rot_v = Some(switch(key, value)?),
            "fa" => self.flash_attention = switch(key, value)?,
            "model" => self.model = Some(with_home(value)),
            "quant" => self.quant = Some(type_name(value)?),
            "imatrix" => self.imatrix = Some(with_home(value).into()),
            "experts" => self.ternary_pct = Some(ternary_share(value)?),
            "experts-type" => self.experts_type = Some(type_name(value)?),
            "calibration" => self.calibration = Some(with_home(value).into()),
            "ram" => self.ram = Some(quantity::size(value)?),
            "repack" => self.repack = switch(key, value)?,
            "bin" => self.bin = Some(with_home(value).into()),
            "ub" => self.ub = Some(whole(key, value, 1, 65536)? as usize),
            "ngl" if value.eq_ignore_ascii_case("all") => self.ngl = Some(999),
            "ngl" => self.ngl = Some(whole(key, value, -1, 99999)?),
            "n-cpu-moe" => self.n_cpu_moe = Some(whole(key, value, 0, 512)? as usize),
            "override-tensor" => self.override_tensor = text,
            "tensor-split" => self.tensor_split = text,
            "name" => self.name = text,
            "group" => self.group = text,
            _ => {
                match key.strip_prefix("env.") {
                    Some(name) => self.env.insert(name.into(), value.into()),
                    None => self.passed_on.insert(key.into(), value.into()),
                };
            }
        }
        Ok(())
    }
}

impl FromStr for Variant {
    type Err = anyhow::Error;

    fn from_str(spec: &str) -> Result<Self> {
        ensure!(spec.len() <= MAX_SPEC_BYTES, "a spec may be at most {MAX_SPEC_BYTES} bytes long");
        ensure!(!spec.contains('\0'), "a spec cannot hold a NUL character");
        let (mut variant, mut seen, mut rest) = (Self::default(), BTreeSet::new(), spec);
        loop {
            rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if rest.is_empty() {
                break;
            }
            let fragment = rest.split(',').next().unwrap_or(rest);
            let Some((key, _)) = fragment.split_once('=') else {
                bail!(
                    "`{}` is not key=value; write a spec like ctk=q8_0,ctv=q4_0, and put a value that holds a comma in double quotes",
                    shortened(fragment, 60)
                );
            };
            let (value, after) = take_value(&rest[key.len() + 1..])?;
            let key = canonical_key(key.trim())?;
            variant.set(&key, &value)?;
            ensure!(seen.insert(key.clone()), "`{key}` is given twice; keep one");
            rest = after;
        }
        ensure!(
            variant.imatrix.is_none() || variant.quant.is_some(),
            "`imatrix` has no effect without `quant`; add quant=TYPE"
        );
        ensure!(
            variant.ternary_pct.is_some()
                || (variant.experts_type.is_none() && variant.calibration.is_none()),
            "`experts-type` and `calibration` have no effect without `experts`; add experts=ternary"
        );
        Ok(variant)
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

/// Splits off one value. Inside double quotes, a doubled quote stands for one.
fn take_value(text: &str) -> Result<(String, &str)> {
    let Some(mut rest) = text.trim_start().strip_prefix('"') else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return Ok((value.trim().into(), rest));
    };
    let mut value = String::new();
    loop {
        let (piece, after) = rest.split_once('"').context("a quote is never closed; add the closing \"")?;
        value += piece;
        let Some(more) = after.strip_prefix('"') else {
            let after = after.trim_start();
            ensure!(after.is_empty() || after.starts_with(','), "a comma must follow a closing quote");
            return Ok((value, after));
        };
        value.push('"');
        rest = more;
    }
}

fn canonical_key(typed: &str) -> Result<String> {
    let well_formed =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if let Some((prefix, name)) = typed.split_once('.')
        && prefix.eq_ignore_ascii_case("env")
        && well_formed(name)
    {
        return Ok(format!("env.{name}"));
    }
    let key = typed.trim_start_matches('-').to_ascii_lowercase();
    ensure!(
        well_formed(&key),
        "`{}` is not a key; {}",
        shortened(typed, 60),
        suggestion(&shortened(&key, 60), KEYS)
    );
    let dashed = key.replace('_', "-");
    let ours = KEYS.iter().copied().find(|known| known.replace('_', "-") == dashed);
    let alias = ALIASES.iter().find(|(alias, _)| *alias == dashed).map(|(_, key)| *key);
    Ok(ours.or(alias).map_or(key, Into::into))
}

fn type_name(value: &str) -> Result<String> {
    ensure!(
        value.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "`{value}` is not a type name such as q8_0"
    );
    Ok(value.to_ascii_lowercase())
}

fn ternary_share(value: &str) -> Result<f64> {
    let (kind, share) = value.split_once(':').unwrap_or((value, "100"));
    ensure!(
        kind.trim().eq_ignore_ascii_case("ternary"),
        "`experts` takes ternary or a share such as ternary:25%, not `{value}`"
    );
    quantity::percent_up_to_100(share)
}

fn switch(key: &str, value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" => Ok(true),
        "0" | "off" | "false" => Ok(false),
        _ => bail!("`{key}` takes on or off (1 or 0), not `{value}`"),
    }
}

fn whole(key: &str, value: &str, least: i32, most: i32) -> Result<i32> {
    let number = value.parse().ok().filter(|number| (least..=most).contains(number));
    number.with_context(|| format!("`{key}` takes a whole number from {least} to {most}, not `{value}`"))
}

fn bit(on: bool) -> String {
    u8::from(on).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn spacing_case_and_order_do_not_matter() {
        let variant: Variant =
            r#" ,CTV = Q4_0,, ts = "1,1" , Cache-Type-K=q8_0,ENV.Turbo_x=1,FA=on"#.parse().unwrap();
        assert_eq!(variant.to_string(), r#"ctk=q8_0,ctv=q4_0,tensor-split="1,1",env.Turbo_x=1"#);
    }

    #[test]
    fn malformed_specs_name_their_fault() {
        let faults = [
            ("q4_0", "not key=value"),
            ("ctk=", "no value"),
            ("ctk=a,ctk=b", "twice"),
            ("fa=auto", "on or off"),
            ("name=\"a", "never closed"),
            ("tensor-split=1,1", "double quotes"),
            ("ub=0", "from 1"),
            ("imatrix=x", "without `quant`"),
            ("ctk=q4_0 ctv=q4_0", "not a type name"),
        ];
        for (spec, fault) in faults {
            let message = spec.parse::<Variant>().unwrap_err().to_string();
            assert!(message.contains(fault), "{spec}: {message}");
        }
        let unknown = "qant=q4_0".parse::<Variant>().unwrap().check_known_keys().unwrap_err();
        assert!(unknown.to_string().contains("did you mean `quant`?"));
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(512))]
        #[test]
        fn labels_parse_back(name in "[^\0]{1,12}", value in "[ a\",=\n]{0,6}", ram in 1u64..1 << 40, fa: bool) {
            let mut variant = Variant { name: Some(name), ram: Some(ram), flash_attention: fa, ..Variant::default() };
            variant.env.insert("Mixed_Case".into(), value.clone());
            variant.passed_on.insert("rope-freq-base".into(), value);
            prop_assert_eq!(variant.to_string().parse::<Variant>().unwrap(), variant);
        }

        #[test]
        fn whatever_parses_has_a_stable_label(spec in "((ctk|ub|name|env\\.|x|-)?[ =\",1é]{0,4}){0,6}") {
            if let Ok(variant) = spec.parse::<Variant>() {
                prop_assert_eq!(variant.to_string().parse::<Variant>().unwrap(), variant);
            }
        }
    }
}
