//! How a corpus is to be cut, and how much of a long document that can use.

use crate::model::ModelFile;
use crate::model::gguf::Value;

/// A document up to this size is tokenized whole, so that the record can give its tokens.
const ALWAYS_COUNTED_BYTES: usize = 2 << 20;
/// Of a longer one, this many times the chunks wanted are looked at, in case some repeat.
const SPARE_FACTOR: usize = 4;

/// How a corpus is to be cut.
#[derive(Clone, Copy)]
pub struct Chunking {
    /// Tokens in a chunk.
    pub ctx: usize,
    /// Tokens of plain text that a chunk prefills before scoring starts.
    pub depth: usize,
    /// Chunks asked for; `None` for all.
    pub chunks: Option<usize>,
    /// Whether the name of a special token in plain text is read as that token.
    pub parse_special: bool,
}

impl Chunking {
    /// The most tokens of a single document that a run can use. `usize::MAX` if it wants all.
    pub(super) fn usable_tokens(&self) -> usize {
        match self.chunks {
            Some(chunks) => chunks.saturating_mul(SPARE_FACTOR).saturating_mul(self.ctx),
            None => usize::MAX,
        }
    }
}

/// How much of a single document is sure to hold all that a run can use.
pub fn usable_bytes(model: &ModelFile, chunking: &Chunking) -> usize {
    let tokens = chunking.usable_tokens();
    if tokens == usize::MAX {
        return usize::MAX;
    }
    let token_texts = model.vocabulary().iter().filter_map(Value::as_text);
    let longest_token = token_texts.map(str::len).max().unwrap_or(1);
    let needed = tokens.saturating_mul(longest_token);
    needed.max(ALWAYS_COUNTED_BYTES)
}
