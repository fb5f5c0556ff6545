//! From the text of a spec to a variant.

use super::{KEYS, Variant, endpoint};
use crate::spec::config::with_home;
use crate::spec::quantity;
use crate::wording::{shortened, suggestion};
use anyhow::{Result, bail, ensure};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::str::FromStr;

const MAX_SPEC_BYTES: usize = 16 << 10;
/// How much of a faulty text a message repeats.
const MAX_QUOTED_CHARACTERS: usize = 60;

const MICRO_BATCHES: RangeInclusive<i32> = 1..=65536;
const CONCURRENCY: RangeInclusive<i32> = 1..=64;
const GPU_LAYERS: RangeInclusive<i32> = -1..=99999;
/// llama.cpp runs at most 512 layers.
const CPU_MOE_LAYERS: RangeInclusive<i32> = 0..=512;
/// What `ngl=all` stands for: more layers than any model has, which every build understands.
pub const ALL_LAYERS: i32 = 999;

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
    ("tensor-type-file", "recipe"),
];

impl Variant {
    /// Sets one key, given in its canonical spelling. An unknown key is kept to be passed on.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        ensure!(
            !value.is_empty() || !KEYS.contains(&key),
            "`{key}` has no value"
        );
        let Self {
            source,
            recipe,
            cache,
            placement,
            label,
        } = self;
        match key {
            "ctk" => cache.k_type = type_name(value)?,
            "ctv" => cache.v_type = type_name(value)?,
            "attn_rot_disable" => cache.rotation_disabled = Some(switch(key, value)?),
            "attn_rot_k" => cache.rotate_k = Some(switch(key, value)?),
            "attn_rot_v" => cache.rotate_v = Some(switch(key, value)?),
            "fa" => cache.flash_attention = switch(key, value)?,
            "model" => source.model = Some(with_home(value)),
            "bin" => source.bin = Some(with_home(value).into()),
            "url" => source.endpoint.url = Some(endpoint::base_url(value)?),
            "served-model" => source.endpoint.served_model = Some(value.into()),
            "deployment" => source.endpoint.deployment = Some(value.into()),
            "concurrency" => {
                source.endpoint.concurrency = Some(whole(key, value, CONCURRENCY)? as usize)
            }
            "quant" => recipe.quant = Some(type_name(value)?),
            "imatrix" => recipe.imatrix = Some(with_home(value).into()),
            "tensor-type" => recipe.tensor_types.extend(type_rules(value)),
            "recipe" => recipe.tensor_type_file = Some(with_home(value).into()),
            "token-embedding-type" => recipe.token_embedding_type = Some(type_name(value)?),
            "output-tensor-type" => recipe.output_tensor_type = Some(type_name(value)?),
            "experts" => recipe.ternary_pct = Some(ternary_share(value)?),
            "experts-type" => recipe.experts_type = Some(type_name(value)?),
            "calibration" => recipe.calibration = Some(with_home(value).into()),
            "ram" => placement.ram = Some(quantity::size(value)?),
            "repack" => placement.repack = switch(key, value)?,
            "ub" => placement.micro_batch = Some(whole(key, value, MICRO_BATCHES)? as usize),
            "ngl" => placement.gpu_layers = Some(gpu_layers(key, value)?),
            "n-cpu-moe" => {
                placement.cpu_moe_layers = Some(whole(key, value, CPU_MOE_LAYERS)? as usize);
            }
            "override-tensor" => placement.override_tensor = Some(value.into()),
            "tensor-split" => placement.tensor_split = Some(value.into()),
            "name" => label.name = Some(value.into()),
            "group" => label.group = Some(value.into()),
            _ => {
                match key.strip_prefix("env.") {
                    Some(name) => placement.env.insert(name.into(), value.into()),
                    None => placement.passed_on.insert(key.into(), value.into()),
                };
            }
        }
        Ok(())
    }

    /// Refuses keys that would silently do nothing, because they refine a key that is missing.
    fn check_keys_have_effect(&self) -> Result<()> {
        let recipe = &self.recipe;
        if recipe.quant.is_none() && recipe.tensor_type_file.is_none() {
            ensure!(
                recipe.imatrix.is_none(),
                "`imatrix` has no effect without `quant`; add quant=TYPE"
            );
            ensure!(
                !recipe.overrides_types(),
                "the types of single tensors have no effect without `quant`; add quant=TYPE for \
                 all the others"
            );
        }
        if recipe.ternary_pct.is_some() {
            ensure!(
                !recipe.overrides_types(),
                "the types of single tensors have no effect beside `experts`; drop them"
            );
        } else {
            ensure!(
                recipe.experts_type.is_none(),
                "`experts-type` has no effect without `experts`; add experts=ternary"
            );
            ensure!(
                recipe.calibration.is_none() || recipe.makes_imatrix(),
                "`calibration` has no effect without `experts`, or imatrix=auto; add either"
            );
        }
        Ok(())
    }
}

impl TryFrom<String> for Variant {
    type Error = anyhow::Error;

    fn try_from(spec: String) -> Result<Self> {
        spec.parse()
    }
}

impl FromStr for Variant {
    type Err = anyhow::Error;

    fn from_str(spec: &str) -> Result<Self> {
        ensure!(
            spec.len() <= MAX_SPEC_BYTES,
            "a spec may be at most {MAX_SPEC_BYTES} bytes long"
        );
        ensure!(!spec.contains('\0'), "a spec cannot hold a NUL character");
        let mut variant = Self::default();
        let mut seen = BTreeSet::new();
        let mut scanner = Scanner { rest: spec };
        while let Some(typed_key) = scanner.next_key()? {
            let value = scanner.value()?;
            let key = canonical_key(typed_key)?;
            variant.set(&key, &value)?;
            let is_new = seen.insert(key.clone());
            let may_repeat = key == "tensor-type";
            ensure!(is_new || may_repeat, "`{key}` is given twice; keep one");
        }
        check_keys_suit_server(&seen)?;
        variant.check_keys_have_effect()?;
        Ok(variant)
    }
}

/// A server's own settings cannot be set from here, and its keys mean nothing without one.
fn check_keys_suit_server(keys: &BTreeSet<String>) -> Result<()> {
    let has_url = keys.contains("url");
    for key in keys
        .iter()
        .filter(|key| !["name", "group"].contains(&key.as_str()))
    {
        match (has_url, endpoint::KEYS.contains(&key.as_str())) {
            (true, false) => bail!(
                "`{key}` has no effect beside `url`; set it on the server, and name its model \
                 with served-model="
            ),
            (false, true) => {
                bail!("`{key}` has no effect without `url`; add url=http://HOST:PORT/v1")
            }
            _ => {}
        }
    }
    Ok(())
}

/// Takes keys and values in turn off the front of a spec.
struct Scanner<'a> {
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    /// Takes a key and its `=`, unless the spec is at its end.
    fn next_key(&mut self) -> Result<Option<&'a str>> {
        let is_separator = |c: char| c == ',' || c.is_whitespace();
        let text = self.rest.trim_start_matches(is_separator);
        if text.is_empty() {
            return Ok(None);
        }
        let up_to_comma = text.split(',').next().unwrap_or(text);
        let Some((key, _)) = up_to_comma.split_once('=') else {
            bail!(
                "`{}` is not key=value; write a spec like ctk=q8_0,ctv=q4_0, \
                 and put a value that holds a comma in double quotes",
                shortened(up_to_comma, MAX_QUOTED_CHARACTERS)
            );
        };
        self.rest = &text[key.len() + 1..];
        Ok(Some(key.trim()))
    }

    /// Takes a value, which ends at a comma unless it is in double quotes.
    fn value(&mut self) -> Result<String> {
        if let Some(inside) = self.rest.trim_start().strip_prefix('"') {
            self.rest = inside;
            return self.quoted_value();
        }
        let (value, rest) = self.rest.split_once(',').unwrap_or((self.rest, ""));
        self.rest = rest;
        Ok(value.trim().into())
    }

    /// Takes what follows an opening quote, up to the closing one. A doubled quote stands for one.
    fn quoted_value(&mut self) -> Result<String> {
        let mut value = self.up_to_quote()?.to_string();
        while let Some(rest) = self.rest.strip_prefix('"') {
            self.rest = rest;
            value.push('"');
            value += self.up_to_quote()?;
        }
        self.rest = self.rest.trim_start();
        ensure!(
            self.rest.is_empty() || self.rest.starts_with(','),
            "a comma must follow a closing quote"
        );
        Ok(value)
    }

    /// Takes the next quote, and returns the text before it.
    fn up_to_quote(&mut self) -> Result<&'a str> {
        let Some((text, rest)) = self.rest.split_once('"') else {
            bail!("a quote is never closed; add the closing \"");
        };
        self.rest = rest;
        Ok(text)
    }
}

/// Our one spelling of a key. Case, leading dashes, `_` for `-` and aliases make no difference,
/// except that the name of a variable after `env.` stays as it was typed.
fn canonical_key(typed: &str) -> Result<String> {
    if let Some((prefix, name)) = typed.split_once('.')
        && prefix.eq_ignore_ascii_case("env")
        && is_well_formed(name)
    {
        return Ok(format!("env.{name}"));
    }
    let key = typed.trim_start_matches('-').to_ascii_lowercase();
    ensure!(
        is_well_formed(&key),
        "`{}` is not a key; {}",
        shortened(typed, MAX_QUOTED_CHARACTERS),
        suggestion(&shortened(&key, MAX_QUOTED_CHARACTERS), KEYS)
    );
    let dashed = key.replace('_', "-");
    for &known in KEYS {
        if known.replace('_', "-") == dashed {
            return Ok(known.into());
        }
    }
    for &(alias, known) in ALIASES {
        if alias == dashed {
            return Ok(known.into());
        }
    }
    Ok(key)
}

fn is_well_formed(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    !name.is_empty() && name.chars().all(is_allowed)
}

fn type_name(value: &str) -> Result<String> {
    ensure!(
        value.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "`{value}` is not a type name such as q8_0"
    );
    Ok(value.to_ascii_lowercase())
}

/// The rules in a value, which stand apart by commas or spaces. A pattern may hold commas itself.
fn type_rules(value: &str) -> Vec<String> {
    let marked = crate::pattern!(r"(=\s*\w+)[,\s]+").replace_all(value, "$1\0");
    let rules = marked.split_terminator('\0');
    rules.map(String::from).collect()
}

/// The percentage in `ternary:25%`. A bare `ternary` means all.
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

fn gpu_layers(key: &str, value: &str) -> Result<i32> {
    if value.eq_ignore_ascii_case("all") {
        return Ok(ALL_LAYERS);
    }
    whole(key, value, GPU_LAYERS)
}

fn whole(key: &str, value: &str, allowed: RangeInclusive<i32>) -> Result<i32> {
    match value.parse() {
        Ok(number) if allowed.contains(&number) => Ok(number),
        _ => bail!(
            "`{key}` takes a whole number from {} to {}, not `{value}`",
            allowed.start(),
            allowed.end()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn spacing_case_and_order_do_not_matter() {
        let spec = r#" ,CTV = Q4_0,, ts = "1,1" , Cache-Type-K=q8_0,ENV.Turbo_x=1,FA=on"#;
        let variant: Variant = spec.parse().unwrap();
        assert_eq!(
            variant.to_string(),
            r#"ctk=q8_0,ctv=q4_0,tensor-split="1,1",env.Turbo_x=1"#
        );
    }

    #[test]
    fn tensor_types_may_repeat_or_stand_in_one_value() {
        let repeated = r#"quant=q4_0,tensor-type="\d{1,2}=q8_0",tensor-type=attn_v=f16"#;
        let joined = r#"quant=q4_0,tensor_type="\d{1,2}=q8_0, attn_v=f16""#;
        let variant: Variant = joined.parse().unwrap();
        assert_eq!(variant.recipe.tensor_types, [r"\d{1,2}=q8_0", "attn_v=f16"]);
        assert_eq!(variant.to_string(), format!("ctk=f16,ctv=f16,{repeated}"));
        assert_eq!(repeated.parse::<Variant>().unwrap(), variant);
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
        let misspelt: Variant = "qant=q4_0".parse().unwrap();
        let unknown = misspelt.check_known_keys().unwrap_err();
        assert!(unknown.to_string().contains("did you mean `quant`?"));
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(512))]
        #[test]
        fn labels_parse_back(
            name in "[^\0]{1,12}",
            value in "[ a\",=\n]{0,6}",
            ram in 1u64..1 << 40,
            fa: bool,
        ) {
            let mut variant = Variant::default().named(&name);
            variant.placement.ram = Some(ram);
            variant.cache.flash_attention = fa;
            variant.placement.env.insert("Mixed_Case".into(), value.clone());
            variant.placement.passed_on.insert("rope-freq-base".into(), value);
            prop_assert_eq!(variant.to_string().parse::<Variant>().unwrap(), variant);
        }

        #[test]
        fn whatever_parses_has_a_stable_label(
            spec in "((ctk|ub|name|env\\.|x|-)?[ =\",1é]{0,4}){0,6}",
        ) {
            if let Ok(variant) = spec.parse::<Variant>() {
                prop_assert_eq!(variant.to_string().parse::<Variant>().unwrap(), variant);
            }
        }
    }
}
