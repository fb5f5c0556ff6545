//! Going on from a saved state.

use super::file::{Restoration, Saved};
use super::{LiveCache, Runner};
use crate::generate::Engine;
use crate::llama::Vocab;
use crate::notice;
use anyhow::Result;

/// The prompt to go on with: `text` alone if it starts as the saved one does, else both joined.
pub fn continued_prompt(vocab: Vocab, saved: &Saved, text: &str) -> Result<Vec<u32>> {
    let saved_tokens = &saved.header.tokens;
    let saved_text = vocab.text(saved_tokens);
    let saved_start = vocab.without_opening(&saved_text).trim_start();
    let given_start = vocab.without_opening(text).trim_start();
    if !saved_start.is_empty() && given_start.starts_with(saved_start) {
        return vocab.prompt(text);
    }
    let mut tokens = saved_tokens.clone();
    tokens.extend(vocab.fragment(text, true)?);
    Ok(tokens)
}

/// An engine that holds the saved state, with room for `prompt` and an answer.
pub fn engine_for(
    runner: &Runner,
    saved: &Saved,
    prompt: &[u32],
    answer_tokens: usize,
) -> Result<Engine> {
    let room = saved.header.tokens.len().max(prompt.len() + answer_tokens);
    let LiveCache { mut engine, header } = runner.empty_cache(&runner.variant, room)?;
    match saved.restore(&header, &mut engine)? {
        Restoration::Loaded => {}
        Restoration::NeedsRebuilding => notice::warn(format!(
            "the state was saved by llama.cpp {}, not {}, so it is rebuilt from its tokens; save \
             it again to restore it quickly",
            saved.header.llama_cpp, header.llama_cpp
        )),
        Restoration::OtherRopeFactors => notice::warn(format!(
            "in a context of {room} tokens this model takes other RoPE factors than the state was \
             saved with, so it is rebuilt from its tokens; ask for fewer, or save a longer prompt"
        )),
    }
    engine.check_prompt(prompt)?;
    Ok(engine)
}
