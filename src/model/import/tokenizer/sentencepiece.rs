//! SentencePiece's BPE, as `tokenizer.json` holds it: on characters, with bytes to fall back on.
//!
//! transformers merges by a ranked list of pairs. llama.cpp merges any two neighbours that spell a
//! token, the best-scored token first. The two agree if the list holds every such pair, and those
//! of one token together, which is how transformers derives it from a SentencePiece model.

use super::json::steps;
use super::{Merge, QUOTED_CHARACTERS, Vocabulary};
use crate::model::gguf::TokenType;
use crate::model::import::unsupported;
use crate::wording::{count, shortened};
use anyhow::{Result, bail, ensure};
use serde_json::Value;
use std::collections::{BTreeSet, HashMap, HashSet};

/// How tokens spell a space.
const SPACE: &str = "▁";

/// Whether a space is put before a text. llama.cpp does so after each special token too.
pub fn adds_space(tokenizer: &Value, warnings: &mut Vec<String>) -> Result<bool> {
    let normalizers = steps(&tokenizer["normalizer"], "normalizers");
    let splitters = steps(&tokenizer["pre_tokenizer"], "pretokenizers");
    match (normalizers, splitters) {
        ([first, second], []) if prepends_space(first) && respells_spaces(second) => Ok(true),
        ([only], []) if respells_spaces(only) => Ok(false),
        ([], [only]) if is_unsplit_metaspace(only) => metaspace_adds_space(only, warnings),
        _ => bail!(unsupported("how this tokenizer treats spaces")),
    }
}

fn prepends_space(step: &Value) -> bool {
    step["type"] == "Prepend" && step["prepend"] == SPACE
}

fn respells_spaces(step: &Value) -> bool {
    step["type"] == "Replace" && step["pattern"]["String"] == " " && step["content"] == SPACE
}

fn is_unsplit_metaspace(step: &Value) -> bool {
    step["type"] == "Metaspace" && step["replacement"] == SPACE && step["split"] == false
}

fn metaspace_adds_space(step: &Value, warnings: &mut Vec<String>) -> Result<bool> {
    let places = match step["prepend_scheme"].as_str() {
        Some("never") => return Ok(false),
        Some("always") => "before text that starts with one",
        Some("first") => "after a special token, and before text that starts with one",
        _ => bail!(unsupported("how this tokenizer treats spaces")),
    };
    warnings.push(format!(
        "llama.cpp adds a space where transformers adds none: {places}"
    ));
    Ok(true)
}

/// Marks the tokens `<0x00>` to `<0xFF>`, all of which llama.cpp needs.
pub fn mark_bytes(vocabulary: &mut Vocabulary) -> Result<()> {
    let mut missing: HashSet<String> = (0..=u8::MAX).map(|b| format!("<0x{b:02X}>")).collect();
    for (token, kind) in vocabulary.tokens.iter().zip(&mut vocabulary.types) {
        if missing.remove(token) {
            *kind = TokenType::Byte;
        }
    }
    ensure!(
        missing.is_empty(),
        unsupported("a tokenizer that falls back on bytes but lacks some")
    );
    Ok(())
}

/// A score for each token: the earlier the first merge that gives it, the higher.
pub fn scores(vocabulary: &Vocabulary, merges: &[Merge]) -> Vec<f32> {
    let mut ranks = HashMap::new();
    for merge in merges {
        let next_rank = ranks.len();
        ranks.entry(merge.joined()).or_insert(next_rank);
    }
    let mut scores = Vec::new();
    for token in &vocabulary.tokens {
        let rank = ranks.get(token).copied().unwrap_or(ranks.len());
        scores.push(-(rank as f32));
    }
    scores
}

/// A warning, if scores cannot stand for these merges.
pub fn warning_of_merges(vocabulary: &Vocabulary, merges: &[Merge]) -> Option<String> {
    let mut affected = with_scattered_merges(merges);
    affected.extend(with_missing_merges(vocabulary, merges));
    let example = shortened(affected.first()?, QUOTED_CHARACTERS);
    Some(format!(
        "llama.cpp cannot follow the merges of {}, such as `{example}`, so text that holds one \
         can get other tokens than in transformers",
        count(affected.len(), "token")
    ))
}

/// The tokens whose merges have another token's between them.
fn with_scattered_merges(merges: &[Merge]) -> BTreeSet<String> {
    let mut results: Vec<String> = merges.iter().map(Merge::joined).collect();
    results.dedup();
    let mut seen = HashSet::new();
    results.retain(|token| !seen.insert(token.clone()));
    results.into_iter().collect()
}

/// The tokens that two others spell, which no merge joins.
fn with_missing_merges(vocabulary: &Vocabulary, merges: &[Merge]) -> Vec<String> {
    let listed: HashSet<&Merge> = merges.iter().collect();
    let mut plain_tokens = HashSet::new();
    for (token, kind) in vocabulary.tokens.iter().zip(&vocabulary.types) {
        if matches!(kind, TokenType::Normal) {
            plain_tokens.insert(token.as_str());
        }
    }
    let lacks_merge_at = |token: &str, at: usize| {
        let (left, right) = token.split_at(at);
        let is_pair = plain_tokens.contains(left) && plain_tokens.contains(right);
        is_pair && !listed.contains(&Merge { left, right })
    };
    let mut affected = Vec::new();
    for &token in &plain_tokens {
        let mut places = token.char_indices().skip(1);
        if places.any(|(at, _)| lacks_merge_at(token, at)) {
            affected.push(token.into());
        }
    }
    affected
}
