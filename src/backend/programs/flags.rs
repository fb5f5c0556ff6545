//! A variant as flags of llama.cpp's programs.

use super::{Build, Program};
use crate::spec::Variant;
use anyhow::{Result, ensure};
use std::path::Path;

/// Passing these on would change what is measured, or hide it.
const PROTOCOL_FLAGS: &str = concat!(
    "^(m|mu|model-url|hf.*|dr|docker-repo|f|file|bf|binary-file|p|prompt.*|sysf?|system-prompt.*|in-(prefix|suffix|file).*|r|reverse-prompt|",
    "c|ctx-size|b|batch-size|np|parallel|chunks|kl-divergence.*|save-all-logits|ppl-.*|hellaswag.*|winogrande.*|multiple-choice.*|",
    "n|predict|n-predict|s|seed|temp.*|samplers|sampl.*-seq|top-.*|min-p|typical.*|.*-penalty|dry-.*|xtc-.*|mirostat.*|dynatemp-.*|l|logit-bias|",
    "grammar.*|j|json-schema.*|ignore-eos|sp|special|e|(no-)?escape|(no-)?cnv|(no-)?conversation|i|if|interactive.*|st|single-turn|co|color|",
    "(no-)?display-prompt|(no-)?log-.*|lv|v|verbos.*|t|threads|h|help|usage|version)$"
);

/// What sets this variant apart from llama.cpp's defaults, as a recent build spells it.
pub fn variant_flags(variant: &Variant) -> Vec<(String, Option<String>)> {
    let valued = [
        ("-ctk", Some(variant.cache.k_type.clone())),
        ("-ctv", Some(variant.cache.v_type.clone())),
        (
            "-fa",
            Some(
                if variant.cache.flash_attention {
                    "on"
                } else {
                    "off"
                }
                .into(),
            ),
        ),
        (
            "-ub",
            variant
                .placement
                .micro_batch
                .map(|tokens| tokens.to_string()),
        ),
        (
            "-ngl",
            variant
                .placement
                .gpu_layers
                .map(|layers| if layers < 0 { 999 } else { layers }.to_string()),
        ),
        (
            "--n-cpu-moe",
            variant
                .placement
                .cpu_moe_layers
                .map(|layers| layers.to_string()),
        ),
        ("-ot", variant.placement.override_tensor.clone()),
        ("-ts", variant.placement.tensor_split.clone()),
    ];
    let passed_on = variant.placement.passed_on.iter().map(|(key, value)| {
        (
            format!("--{key}"),
            Some(value.clone()).filter(|value| !value.is_empty()),
        )
    });
    valued
        .into_iter()
        .filter(|(_, value)| value.is_some())
        .map(|(flag, value)| (flag.to_string(), value))
        .chain((!variant.placement.repack).then(|| ("--no-repack".into(), None)))
        .chain(passed_on)
        .collect()
}

/// The variant in this program's own spelling.
fn spelled(program: &Program, variant: &Variant) -> Result<Vec<String>> {
    let mut words = Vec::new();
    for (flag, value) in variant_flags(variant) {
        let short = flag
            .strip_prefix('-')
            .filter(|short| !program.accepts(&flag) && program.accepts(short));
        let flag = short.unwrap_or(&flag);
        if !program.accepts(flag) {
            let known: Vec<_> = program.flags.iter().map(String::as_str).collect();
            let hint = Some(crate::wording::suggestion(flag, &known))
                .filter(|hint| hint.starts_with("did"));
            anyhow::bail!(
                "this build's {} has no {flag}; {}",
                program.name(),
                hint.unwrap_or("drop it, or use another build".into())
            );
        }
        if flag == "-fa" && !program.flash_attention_takes_value {
            words.extend(variant.cache.flash_attention.then(|| flag.into()));
        } else {
            words.extend([flag.into()].into_iter().chain(value));
        }
    }
    Ok(words)
}

pub fn common(
    program: &Program,
    model: &Path,
    variant: &Variant,
    threads: usize,
    ctx: usize,
) -> Result<Vec<String>> {
    // A batch no larger than the context keeps llama-perplexity to one chunk at a time.
    let batch = ctx.min(variant.micro_batch().max(512));
    let mut words: Vec<String> = [
        "-m",
        super::text_of(model)?,
        "-t",
        &threads.to_string(),
        "-c",
        &ctx.to_string(),
        "-b",
        &batch.to_string(),
    ]
    .map(Into::into)
    .into();
    // Newer builds hide the lines that say what ran, and change settings to fit the device.
    for flags in [&["-lv", "4"][..], &["-fit", "off"], &["--no-warmup"]] {
        if program.accepts(flags[0])
            && !(flags[0] == "-fit" && variant.placement.passed_on.contains_key("fit"))
        {
            words.extend(flags.iter().map(|flag| flag.to_string()));
        }
    }
    words.extend(spelled(program, variant)?);
    Ok(words)
}

/// Refuses by name whatever this build could not honour.
pub fn check(build: &Build, variant: &Variant) -> Result<()> {
    ensure!(
        variant.placement.ram.is_none(),
        "`ram` needs the native backend; drop it, or use --backend native"
    );
    let protocol = regex::Regex::new(PROTOCOL_FLAGS)?;
    for key in variant.placement.passed_on.keys() {
        ensure!(
            !protocol.is_match(&key.replace('_', "-")),
            "`{key}` would override the protocol that makes runs comparable; drop it, and use refract's own flag if there is one"
        );
    }
    let types = &build.perplexity.cache_types;
    for name in [&variant.cache.k_type, &variant.cache.v_type] {
        // A fork may add a type without listing it, so only a type that stock llama.cpp knows is refused here.
        let is_stock = crate::ggml::TensorType::named(name).is_some();
        ensure!(
            !is_stock || types.is_empty() || types.contains(name),
            "`{name}` is not a cache type of this build; choose from {}",
            types.join(", ")
        );
    }
    spelled(&build.perplexity, variant)?;
    spelled(&build.completion, variant).map(drop)
}
