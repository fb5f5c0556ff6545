//! The settings that run `pick`'s choice in llama.cpp, Ollama or `refract serve`.

use crate::backend::Effective;
use crate::backend::programs::{Flag, needs_no_device, variant_flags};
use crate::spec::Variant;
use crate::wording::{command_line, printable, without_home};
use anyhow::{Result, ensure};

const OLLAMA_CACHE_TYPES: [&str; 3] = ["f16", "q8_0", "q4_0"];

/// The stated memory is that of one conversation. By default llama-server has four slots, each with
/// its own window and recurrent state, and keeps up to 8 GiB of earlier prompts.
const ONE_CONVERSATION: &str = "-np 1 --cache-ram 0";
/// A mapped file stays resident beside the repacked copies of its weights. The flag against that has
/// been renamed, and a build refuses a flag that it lacks, but not a variable.
const WITHOUT_MAPPING: &str = "LLAMA_ARG_NO_MMAP=1 LLAMA_ARG_LOAD_MODE=none";

/// What the user will run the choice with.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Program {
    #[value(name = "llama.cpp")]
    LlamaCpp,
    Ollama,
}

impl Program {
    /// Drops the cells that it has no settings for.
    pub fn keep_settable(self, cells: &mut Vec<Variant>) -> Result<()> {
        if self == Self::Ollama {
            cells.retain(ollama_can_set);
            ensure!(
                !cells.is_empty(),
                "Ollama can set none of these cells: it takes f16, q8_0 or q4_0, for K and V alike"
            );
        }
        Ok(())
    }

    /// What to paste into a shell.
    pub(super) fn settings(self, choice: &Effective, at_ctx: usize) -> Option<String> {
        let variant = choice.spec.variant()?;
        let path = &choice.model_path;
        Some(match self {
            Self::Ollama => for_ollama(path, variant, at_ctx),
            // llama.cpp has no RAM budget.
            Self::LlamaCpp if variant.placement.ram.is_some() => for_refract(path, variant, at_ctx),
            Self::LlamaCpp => for_llama_server(choice, variant, at_ctx),
        })
    }
}

fn ollama_can_set(variant: &Variant) -> bool {
    let cache_type = variant.cache.k_type.as_str();
    let only_cache = Variant::default().with_cache_types(cache_type, cache_type);
    OLLAMA_CACHE_TYPES.contains(&cache_type)
        && variant.runtime_keys() == only_cache
        && variant.source.bin.is_none()
}

/// Records are published, so the home folder is not spelled out.
fn shell_word(text: &str) -> String {
    command_line([without_home(text)])
}

/// A shell expands the tilde only outside quotes.
fn shell_path(path: &str) -> String {
    match path.strip_prefix("~/") {
        Some(rest) => format!("~/{}", command_line([rest])),
        None => command_line([path]),
    }
}

fn for_llama_server(choice: &Effective, variant: &Variant, at_ctx: usize) -> String {
    let model_path = &choice.model_path;
    let mut words = Vec::new();
    if choice.repacked == Some(true) {
        words.push(WITHOUT_MAPPING.into());
    }
    for (name, value) in variant.environment() {
        words.push(format!("{name}={}", shell_word(&value)));
    }
    words.push(format!(
        "llama-server -m {} -c {at_ctx}",
        shell_path(model_path)
    ));
    for Flag { name, value } in variant_flags(variant) {
        words.push(shell_word(&name));
        words.extend(value.as_deref().map(shell_word));
    }
    if needs_no_device(variant) {
        words.push("-dev none".into());
    }
    words.push(ONE_CONVERSATION.into());
    words.join(" ")
}

fn for_refract(model_path: &str, variant: &Variant, at_ctx: usize) -> String {
    let spec = shell_word(&variant.runtime_keys().to_string());
    format!(
        "refract serve -m {} -c {at_ctx} --kv {spec}",
        shell_path(model_path)
    )
}

fn for_ollama(model_path: &str, variant: &Variant, at_ctx: usize) -> String {
    format!(
        "OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE={} OLLAMA_CONTEXT_LENGTH={at_ctx} \
         ollama serve\n# {}",
        variant.cache.k_type,
        modelfile_advice(model_path)
    )
}

/// One line, since it stands in a shell comment. A Modelfile knows only double quotes, and no
/// escapes in them.
fn modelfile_advice(path: &str) -> String {
    let shown = printable(path);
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
