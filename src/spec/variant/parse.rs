//! From the text of a spec to a variant.

use super::{KEYS, Variant};
use crate::spec::config::with_home;
use crate::spec::quantity;
use crate::wording::{shortened, suggestion};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeSet;
use std::str::FromStr;

const MAX_SPEC_BYTES: usize = 16 << 10;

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

impl Variant {
    /// Sets one canonical key.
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
            "quant" => recipe.quant = Some(type_name(value)?),
            "imatrix" => recipe.imatrix = Some(with_home(value).into()),
            "experts" => recipe.ternary_pct = Some(ternary_share(value)?),
            "experts-type" => recipe.experts_type = Some(type_name(value)?),
            "calibration" => recipe.calibration = Some(with_home(value).into()),
            "ram" => placement.ram = Some(quantity::size(value)?),
            "repack" => placement.repack = switch(key, value)?,
            "ub" => placement.micro_batch = Some(whole(key, value, 1, 65536)? as usize),
            "ngl" if value.eq_ignore_ascii_case("all") => placement.gpu_layers = Some(999),
            "ngl" => placement.gpu_layers = Some(whole(key, value, -1, 99999)?),
            "n-cpu-moe" => placement.cpu_moe_layers = Some(whole(key, value, 0, 512)? as usize),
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
            variant.recipe.imatrix.is_none() || variant.recipe.quant.is_some(),
            "`imatrix` has no effect without `quant`; add quant=TYPE"
        );
        ensure!(
            variant.recipe.ternary_pct.is_some()
                || (variant.recipe.experts_type.is_none() && variant.recipe.calibration.is_none()),
            "`experts-type` and `calibration` have no effect without `experts`; add experts=ternary"
        );
        Ok(variant)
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
        let (piece, after) = rest
            .split_once('"')
            .context("a quote is never closed; add the closing \"")?;
        value += piece;
        let Some(more) = after.strip_prefix('"') else {
            let after = after.trim_start();
            ensure!(
                after.is_empty() || after.starts_with(','),
                "a comma must follow a closing quote"
            );
            return Ok((value, after));
        };
        value.push('"');
        rest = more;
    }
}

fn canonical_key(typed: &str) -> Result<String> {
    let well_formed = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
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
    let ours = KEYS
        .iter()
        .copied()
        .find(|known| known.replace('_', "-") == dashed);
    let alias = ALIASES
        .iter()
        .find(|(alias, _)| *alias == dashed)
        .map(|(_, key)| *key);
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
    let number = value
        .parse()
        .ok()
        .filter(|number| (least..=most).contains(number));
    number.with_context(|| {
        format!("`{key}` takes a whole number from {least} to {most}, not `{value}`")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn spacing_case_and_order_do_not_matter() {
        let variant: Variant =
            r#" ,CTV = Q4_0,, ts = "1,1" , Cache-Type-K=q8_0,ENV.Turbo_x=1,FA=on"#
                .parse()
                .unwrap();
        assert_eq!(
            variant.to_string(),
            r#"ctk=q8_0,ctv=q4_0,tensor-split="1,1",env.Turbo_x=1"#
        );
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
        let unknown = "qant=q4_0"
            .parse::<Variant>()
            .unwrap()
            .check_known_keys()
            .unwrap_err();
        assert!(unknown.to_string().contains("did you mean `quant`?"));
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(512))]
        #[test]
        fn labels_parse_back(name in "[^\0]{1,12}", value in "[ a\",=\n]{0,6}", ram in 1u64..1 << 40, fa: bool) {
            let mut variant = Variant::default().named(&name);
            variant.placement.ram = Some(ram);
            variant.cache.flash_attention = fa;
            variant.placement.env.insert("Mixed_Case".into(), value.clone());
            variant.placement.passed_on.insert("rope-freq-base".into(), value);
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
