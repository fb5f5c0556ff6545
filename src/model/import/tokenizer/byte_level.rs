//! How a byte-level BPE tokenizer splits text before merging.

use super::json::steps;
use crate::model::import::unsupported;
use anyhow::{Result, bail};
use serde_json::Value;

const LLAMA3_SPLIT: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN_SPLIT: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN_SPLIT: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const NFC_WARNING: &str = "llama.cpp does not normalize text to NFC, so text that is not in NFC, \
                           such as a letter and a separate accent, gets other tokens than in \
                           transformers";
const REFACT_WARNING: &str = "llama.cpp splits digits off first, so several spaces before a digit \
                              get other tokens than in transformers";
const TEKKEN_WARNING: &str = "llama.cpp only approximates how Tekken splits text, so combining \
                              marks, and capitals outside ASCII within a word, can get other \
                              tokens than in transformers";

/// Refuses any normalizer but NFC, which leaves nearly all text as it is.
pub fn check_normalizer(tokenizer: &Value, warnings: &mut Vec<String>) -> Result<()> {
    match steps(&tokenizer["normalizer"], "normalizers") {
        [] => {}
        [only] if only["type"] == "NFC" => warnings.push(NFC_WARNING.into()),
        _ => bail!(unsupported("this tokenizer's normalizer")),
    }
    Ok(())
}

/// llama.cpp's name for the way text is split. A wrong one gives other tokens, silently.
/// `gpt2_name` is what this model calls GPT-2's way.
pub fn splitter_name(
    tokenizer: &Value,
    gpt2_name: &'static str,
    warnings: &mut Vec<String>,
) -> Result<&'static str> {
    // With this setting, a word that is a token already is taken whole.
    let ignores_merges = tokenizer["model"]["ignore_merges"] == true;
    let steps = steps(&tokenizer["pre_tokenizer"], "pretokenizers");
    let steps: Vec<SplitStep> = steps.iter().map(SplitStep::of).collect();
    match steps[..] {
        [SplitStep::Gpt2] if !ignores_merges => {
            if gpt2_name == "refact" {
                warnings.push(REFACT_WARNING.into());
            }
            Ok(gpt2_name)
        }
        [SplitStep::SingleDigits, SplitStep::Gpt2] if !ignores_merges => Ok("smollm"),
        [SplitStep::Llama3, SplitStep::OnlyBytes] if ignores_merges => Ok("llama-bpe"),
        [SplitStep::Qwen, SplitStep::OnlyBytes] if !ignores_merges => Ok("qwen2"),
        [SplitStep::Tekken, SplitStep::OnlyBytes] if ignores_merges => {
            warnings.push(TEKKEN_WARNING.into());
            Ok("tekken")
        }
        _ => bail!(unsupported("this pre-tokenizer")),
    }
}

/// What one step of a pre-tokenizer does.
#[derive(Clone, Copy)]
enum SplitStep {
    /// Splits by GPT-2's regular expression, and turns text into bytes.
    Gpt2,
    /// Turns text into bytes without splitting it.
    OnlyBytes,
    /// Splits off each digit.
    SingleDigits,
    // These split by the regular expressions above.
    Llama3,
    Qwen,
    Tekken,
    Unknown,
}

impl SplitStep {
    fn of(step: &Value) -> Self {
        if step["type"] == "ByteLevel" && step["add_prefix_space"] == false {
            let splits = step["use_regex"].as_bool().unwrap_or(true);
            return if splits { Self::Gpt2 } else { Self::OnlyBytes };
        }
        if step["type"] == "Digits" && step["individual_digits"] == true {
            return Self::SingleDigits;
        }
        match step["pattern"]["Regex"].as_str() {
            Some(LLAMA3_SPLIT) => Self::Llama3,
            Some(QWEN_SPLIT) => Self::Qwen,
            Some(TEKKEN_SPLIT) => Self::Tekken,
            _ => Self::Unknown,
        }
    }
}
