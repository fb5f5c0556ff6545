//! Lines tokens up with the rendered conversation that they came from.

use crate::input::Part;
use crate::input::spans::Span;
use crate::llama::Vocab;
use anyhow::{Result, bail};
use std::ops::Range;

/// A token, and where it stands in the text.
pub struct PlacedToken {
    pub bytes: Range<usize>,
    ends_generation: bool,
}

/// Finds the first tokens of `text` in it, one after another.
pub fn place_tokens(tokens: &[u32], text: &str, vocab: Vocab) -> Result<Vec<PlacedToken>> {
    let mut placed = Vec::new();
    let mut at = 0;
    for &token in tokens {
        let length = match bytes_taken(&vocab.piece(token), &text.as_bytes()[at..]) {
            Some(length) => length,
            // The tokenizer may add an opening token that is not in the text.
            None if placed.is_empty() => 0,
            None => bail!(
                "the tokenizer rewrites this text near byte {at}, so the assistant's tokens \
                 cannot be found"
            ),
        };
        placed.push(PlacedToken {
            bytes: at..at + length,
            ends_generation: vocab.ends_generation(token),
        });
        at += length;
    }
    Ok(placed)
}

/// How much of the start of `text` a token's piece stands for. `None` if it is not there.
fn bytes_taken(piece: &[u8], text: &[u8]) -> Option<usize> {
    if text.starts_with(piece) {
        return Some(piece.len());
    }
    // Some tokenizers put a space before a word.
    if let Some(word) = piece.strip_prefix(b" ")
        && text.starts_with(word)
    {
        return Some(word.len());
    }
    // Some drop the spaces beside a marker.
    let after_piece = text
        .trim_ascii_start()
        .strip_prefix(piece.trim_ascii_start())?;
    Some(text.len() - after_piece.len())
}

impl PlacedToken {
    /// The part that it belongs to, if the assistant wrote it.
    pub fn part(&self, spans: &[Span]) -> Option<Part> {
        let last_that_holds_it = spans
            .iter()
            .rfind(|span| self.overlaps(span) || self.ends_turn_after(span))?;
        Some(last_that_holds_it.part)
    }

    fn overlaps(&self, Span { bytes, .. }: &Span) -> bool {
        !bytes.is_empty() && self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }

    /// The token that ends a turn counts as written, even after an empty answer.
    fn ends_turn_after(&self, Span { bytes, part }: &Span) -> bool {
        let is_written = !bytes.is_empty() || *part == Part::Answer;
        self.ends_generation && self.bytes.start == bytes.end && is_written
    }
}
