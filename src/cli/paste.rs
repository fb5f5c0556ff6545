//! The settings that run `pick`'s choice in llama.cpp, Ollama or `refract serve`.

use crate::backend::programs::variant_flags;
use crate::record::Candidate;
use crate::spec::Variant;
use crate::wording::command_line;
use anyhow::Result;

pub fn ollama_can_set(variant: &Variant) -> bool {
    let only_cache =
        Variant::default().with_cache_types(&variant.cache.k_type, &variant.cache.k_type);
    ["f16", "q8_0", "q4_0"].contains(&variant.cache.k_type.as_str())
        && variant.runtime_keys() == only_cache
        && variant.source.bin.is_none()
}

pub fn settings(choice: &Candidate, at_ctx: usize, for_ollama: bool) -> Result<String> {
    let effective = choice.effective.clone().unwrap_or_default();
    let variant: Variant = effective.spec.parse()?;
    // A shell expands the tilde only outside quotes.
    let model = effective
        .model_path
        .strip_prefix("~/")
        .map_or(command_line([&effective.model_path]), |rest| {
            format!("~/{}", command_line([rest]))
        });
    if for_ollama {
        return Ok(format!(
            "OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE={} OLLAMA_CONTEXT_LENGTH={} ollama serve\n# {}",
            variant.cache.k_type,
            at_ctx,
            modelfile_advice(&effective.model_path)
        ));
    }
    if variant.placement.ram.is_some() {
        return Ok(format!(
            "refract serve -m {model} -c {} --kv {}",
            at_ctx,
            command_line([variant.runtime_keys().to_string()])
        ));
    }
    let variables: String = variant
        .environment()
        .iter()
        .map(|(name, value)| format!("{name}={} ", command_line([value])))
        .collect();
    let flags = variant_flags(&variant)
        .into_iter()
        .flat_map(|(flag, value)| [flag].into_iter().chain(value));
    Ok(format!(
        "{variables}llama-server -m {model} -c {} {}",
        at_ctx,
        command_line(flags)
    ))
}

/// One line, since it stands in a shell comment. A Modelfile knows only double quotes, and no escapes in them.
fn modelfile_advice(path: &str) -> String {
    let shown = crate::wording::printable(path);
    if shown != path || path.contains('"') {
        return format!("A Modelfile cannot name {shown}; rename that file, and give it to FROM");
    }
    let needs_quotes = path.contains(|c: char| !c.is_ascii_alphanumeric() && !"~/._-".contains(c));
    if needs_quotes {
        format!("In a Modelfile: FROM \"{path}\"")
    } else {
        format!("In a Modelfile: FROM {path}")
    }
}
