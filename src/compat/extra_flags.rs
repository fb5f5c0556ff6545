//! `REFRACT_LLAMA_EXTRA_FLAGS`: llama.cpp's flags for every variant.

use crate::spec::Variant;
use anyhow::{Context, Result, ensure};

/// These change no logit.
const HARMLESS: &[&str] = &["no-mmap", "mmap", "mlock", "no-warmup", "no-perf"];

/// The shared settings, and the number of threads.
pub fn extra_flags(text: &str) -> Result<(Variant, Option<usize>)> {
    let mut words = shlex::split(text)
        .context("a quote is never closed")?
        .into_iter()
        .peekable();
    let (mut pairs, mut threads) = (Vec::<String>::new(), None);
    let mut overrides = Vec::new();
    while let Some(flag) = words.next() {
        let key = flag
            .strip_prefix('-')
            .with_context(|| format!("`{flag}` is not a flag"))?
            .trim_start_matches('-');
        let value = words
            .next_if(|word| !word.starts_with('-') || word.parse::<f64>().is_ok())
            .unwrap_or_default();
        match key {
            "t" | "threads" => {
                threads = Some(
                    value
                        .parse()
                        .ok()
                        .filter(|count| (1..=1024).contains(count))
                        .context("-t takes a number of threads")?,
                )
            }
            "ot" | "override-tensor" => overrides.push(value),
            "cmoe" | "cpu-moe" => pairs.push("n-cpu-moe=512".into()),
            "no-repack" | "nr" => pairs.push("repack=0".into()),
            "fa" | "flash-attn" if value.is_empty() => {}
            _ if HARMLESS.contains(&key) => {}
            _ => pairs.push(format!("{key}=\"{}\"", value.replace('"', "\"\""))),
        }
    }
    let mut shared: Variant = pairs.join(",").parse()?;
    shared.placement.override_tensor = (!overrides.is_empty()).then(|| overrides.join(","));
    ensure!(
        Variant::default().over(&shared) == shared,
        "it sets something that belongs to one variant, such as a cache type; put that in --candidate or --reference"
    );
    Ok((shared, threads))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_flags_become_keys_and_others_are_passed_on() {
        let (shared, threads) =
            extra_flags("-ngl -1 -ncmoe 32 --no-mmap -t 2 -ts '1,1' --rope-scale 2 -fa on")
                .unwrap();
        assert_eq!(
            (shared.to_string().as_str(), threads),
            (
                r#"ctk=f16,ctv=f16,ngl=-1,n-cpu-moe=32,tensor-split="1,1",rope-scale=2"#,
                Some(2)
            )
        );
        assert!(extra_flags("-ctk q4_0").is_err());
        assert_eq!(
            extra_flags("-ot a=CPU -ot b=CPU")
                .unwrap()
                .0
                .placement
                .override_tensor
                .unwrap(),
            "a=CPU,b=CPU"
        );
    }
}
