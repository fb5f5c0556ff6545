//! A variant as flags of llama.cpp's programs.

use super::{Build, Program};
use crate::ggml::TensorType;
use crate::spec::Variant;
use crate::wording::suggestion;
use anyhow::{Result, bail, ensure};
use std::path::Path;

/// Matches the flags that may not be passed on: they would change what is measured, or hide it.
const PROTOCOL_FLAGS: &str = concat!(
    "^(",
    // The model and the input.
    "m|mu|model-url|hf.*|dr|docker-repo|f|file|bf|binary-file|p|prompt.*|sysf?|system-prompt.*|",
    "in-(prefix|suffix|file).*|r|reverse-prompt|",
    // What is scored.
    "c|ctx-size|b|batch-size|np|parallel|chunks|kl-divergence.*|save-all-logits|ppl-.*|",
    "hellaswag.*|winogrande.*|multiple-choice.*|",
    // Sampling.
    "n|predict|n-predict|s|seed|temp.*|samplers|sampl.*-seq|top-.*|min-p|typical.*|.*-penalty|",
    "dry-.*|xtc-.*|mirostat.*|dynatemp-.*|l|logit-bias|grammar.*|j|json-schema.*|ignore-eos|",
    // What is printed, and whether the program waits for a person.
    "sp|special|e|(no-)?escape|(no-)?cnv|(no-)?conversation|i|if|interactive.*|st|single-turn|",
    "co|color|(no-)?display-prompt|(no-)?log-.*|lv|v|verbos.*|",
    // Threads, and flags that stop a program from running.
    "t|threads|h|help|usage|version",
    ")$"
);

/// llama.cpp's default micro-batch, which a smaller batch would cut short.
const LEAST_BATCH: usize = 512;

/// A flag of llama.cpp's programs.
pub struct Flag {
    /// With its dashes.
    pub name: String,
    /// `None` if it takes no value.
    pub value: Option<String>,
}

/// What sets this variant apart from llama.cpp's defaults, as a recent build spells it.
pub fn variant_flags(variant: &Variant) -> Vec<Flag> {
    let cache = &variant.cache;
    let placement = &variant.placement;
    let mut flags = Vec::new();
    let mut set = |name: &str, value: &dyn ToString| {
        flags.push(Flag {
            name: name.into(),
            value: Some(value.to_string()),
        });
    };

    set("-ctk", &cache.k_type);
    set("-ctv", &cache.v_type);
    set("-fa", &if cache.flash_attention { "on" } else { "off" });
    if let Some(tokens) = placement.micro_batch {
        set("-ub", &tokens);
    }
    if let Some(layers) = placement.gpu_layers {
        set(
            "-ngl",
            &if layers < 0 {
                crate::spec::ALL_LAYERS
            } else {
                layers
            },
        );
    }
    if let Some(layers) = placement.cpu_moe_layers {
        set("--n-cpu-moe", &layers);
    }
    if let Some(overrides) = &placement.override_tensor {
        set("-ot", overrides);
    }
    if let Some(split) = &placement.tensor_split {
        set("-ts", split);
    }
    if !placement.repack {
        flags.push(Flag {
            name: "--no-repack".into(),
            value: None,
        });
    }
    for (key, value) in &placement.passed_on {
        flags.push(Flag {
            name: format!("--{key}"),
            value: (!value.is_empty()).then(|| value.clone()),
        });
    }
    flags
}

/// Whether it takes `-dev none`, without which a GPU that holds no layer still gets large batches.
pub fn needs_no_device(variant: &Variant) -> bool {
    let placement = &variant.placement;
    let is_passed_on = |key| placement.passed_on.contains_key(key);
    placement.shuns_gpus() && !is_passed_on("dev") && !is_passed_on("device")
}

/// The variant's flags in this program's own spelling.
fn spelled_for(program: &Program, variant: &Variant) -> Result<Vec<String>> {
    let mut words = Vec::new();
    for Flag { name, value } in variant_flags(variant) {
        let flag = accepted_spelling(program, &name)?;
        let is_bare_switch = flag == "-fa" && !program.flash_attention_takes_value;
        if !is_bare_switch {
            words.push(flag.into());
            words.extend(value);
        } else if variant.cache.flash_attention {
            words.push(flag.into());
        }
    }
    Ok(words)
}

/// The flag as it is, or with one dash fewer: a passed-on key may be a short flag's name.
fn accepted_spelling<'a>(program: &Program, flag: &'a str) -> Result<&'a str> {
    if program.accepts(flag) {
        return Ok(flag);
    }
    if let Some(short) = flag.strip_prefix('-')
        && program.accepts(short)
    {
        return Ok(short);
    }
    let known: Vec<_> = program.flags.iter().map(String::as_str).collect();
    let hint = suggestion(flag, &known);
    // Without a near miss the hint would list every flag.
    let remedy = if hint.starts_with("did") {
        &hint
    } else {
        "drop it, or use another build"
    };
    bail!("this build's {} has no {flag}; {remedy}", program.name())
}

/// The arguments that every run of `program` on this model and variant starts with.
pub fn common(
    program: &Program,
    model: &Path,
    variant: &Variant,
    threads: usize,
    ctx: usize,
) -> Result<Vec<String>> {
    // A batch no larger than the context keeps llama-perplexity to one chunk at a time.
    let batch = ctx.min(variant.micro_batch().max(LEAST_BATCH));
    let mut words = Vec::new();
    words.extend(["-m".into(), super::runner::text_of(model)?.into()]);
    words.extend(["-t".into(), threads.to_string()]);
    words.extend(["-c".into(), ctx.to_string()]);
    words.extend(["-b".into(), batch.to_string()]);

    // Newer builds hide the lines that say what ran, and change settings to fit the device.
    if program.accepts("-lv") {
        words.extend(["-lv".into(), "4".into()]);
    }
    if program.accepts("-fit") && !variant.placement.passed_on.contains_key("fit") {
        words.extend(["-fit".into(), "off".into()]);
    }
    if needs_no_device(variant) && program.accepts("-dev") {
        words.extend(["-dev".into(), "none".into()]);
    }
    if program.accepts("--no-warmup") {
        words.push("--no-warmup".into());
    }
    words.extend(spelled_for(program, variant)?);
    Ok(words)
}

/// Refuses by name whatever this build could not honour.
pub fn check(build: &Build, variant: &Variant) -> Result<()> {
    ensure!(
        variant.placement.ram.is_none(),
        "`ram` needs the native backend; drop it, or use --backend native"
    );
    check_protocol_is_kept(variant)?;
    check_cache_types(&build.perplexity, variant)?;
    for program in [&build.perplexity, &build.completion] {
        spelled_for(program, variant)?;
    }
    Ok(())
}

fn check_protocol_is_kept(variant: &Variant) -> Result<()> {
    let protocol = regex::Regex::new(PROTOCOL_FLAGS)?;
    for key in variant.placement.passed_on.keys() {
        ensure!(
            !protocol.is_match(&key.replace('_', "-")),
            "`{key}` would override the protocol that makes runs comparable; \
             drop it, and use refract's own flag if there is one"
        );
    }
    Ok(())
}

fn check_cache_types(program: &Program, variant: &Variant) -> Result<()> {
    let listed = &program.cache_types;
    for name in [&variant.cache.k_type, &variant.cache.v_type] {
        // A fork may add a type without listing it, so only a type that stock llama.cpp knows is
        // refused here.
        let is_stock = TensorType::named(name).is_some();
        ensure!(
            !is_stock || listed.is_empty() || listed.contains(name),
            "`{name}` is not a cache type of this build; choose from {}",
            listed.join(", ")
        );
    }
    Ok(())
}
