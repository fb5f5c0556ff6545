//! `REFRACT_LLAMA_EXTRA_FLAGS`: llama.cpp's flags for every variant.

use crate::spec::Variant;
use anyhow::{Context, Result, bail, ensure};
use std::str::FromStr;

const VARIABLE: &str = "REFRACT_LLAMA_EXTRA_FLAGS";
/// These change no logit.
const HARMLESS: &[&str] = &["no-mmap", "mmap", "mlock", "no-warmup", "no-perf"];

/// What those flags set.
#[derive(Debug)]
pub struct ExtraFlags {
    pub shared: Variant,
    pub threads: Option<usize>,
}

impl ExtraFlags {
    pub fn from_environment() -> Result<Self> {
        std::env::var(VARIABLE)
            .unwrap_or_default()
            .parse()
            .context(VARIABLE)
    }
}

impl FromStr for ExtraFlags {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let words = shlex::split(text).context("a quote is never closed")?;
        let mut words = words.into_iter().peekable();
        let mut settings: Vec<String> = Vec::new();
        let mut overrides = Vec::new();
        let mut threads = None;
        while let Some(flag) = words.next() {
            ensure!(flag.starts_with('-'), "`{flag}` is not a flag");
            let value = words.next_if(|word| is_value(word)).unwrap_or_default();
            match flag.trim_start_matches('-') {
                "t" | "threads" => threads = Some(thread_count(&value)?),
                "ot" | "override-tensor" => overrides.push(value),
                "cmoe" | "cpu-moe" => settings.push("n-cpu-moe=512".into()),
                "no-repack" | "nr" => settings.push("repack=0".into()),
                "fa" | "flash-attn" if value.is_empty() => {}
                key if HARMLESS.contains(&key) => {}
                key => settings.push(format!("{key}=\"{}\"", value.replace('"', "\"\""))),
            }
        }
        let mut shared: Variant = settings.join(",").parse()?;
        shared.placement.override_tensor = (!overrides.is_empty()).then(|| overrides.join(","));
        ensure!(
            Variant::default().over(&shared) == shared,
            "it sets something that belongs to one variant, such as a cache type; put that in \
             --candidate or --reference"
        );
        Ok(Self { shared, threads })
    }
}

/// A negative number is no flag.
fn is_value(word: &str) -> bool {
    !word.starts_with('-') || word.parse::<f64>().is_ok()
}

fn thread_count(text: &str) -> Result<usize> {
    match text.parse() {
        Ok(count @ 1..=1024) => Ok(count),
        _ => bail!("-t takes a number of threads"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_flags_become_keys_and_others_are_passed_on() {
        let text = "-ngl -1 -ncmoe 32 --no-mmap -t 2 -ts '1,1' --rope-scale 2 -fa on";
        let extra: ExtraFlags = text.parse().unwrap();
        assert_eq!(
            extra.shared.to_string(),
            r#"ctk=f16,ctv=f16,ngl=-1,n-cpu-moe=32,tensor-split="1,1",rope-scale=2"#
        );
        assert_eq!(extra.threads, Some(2));
    }

    #[test]
    fn a_cache_type_is_refused() {
        assert!("-ctk q4_0".parse::<ExtraFlags>().is_err());
    }

    #[test]
    fn tensor_overrides_add_up() {
        let extra: ExtraFlags = "-ot a=CPU -ot b=CPU".parse().unwrap();
        assert_eq!(
            extra.shared.placement.override_tensor.unwrap(),
            "a=CPU,b=CPU"
        );
    }
}
