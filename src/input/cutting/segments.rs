//! Splits plain documents into segments that are small enough to tokenize at once.

use super::Cutter;
use crate::input::corpus::DOCUMENT_SEPARATOR;
use crate::llama::Vocab;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ops::Range;

/// The usual size of a segment. llama.cpp's tokenizer takes some sixty times that in memory.
const SEGMENT_BYTES: usize = 32 << 10;
/// How much text on each side of a cut is tokenized to see that the cut changes no token.
const CHECKED_BYTES: usize = 256;

/// A stretch of one document that tokenizes alone as it does in its place.
#[derive(Serialize, Deserialize)]
pub struct Segment {
    /// An index into the corpus's documents.
    pub document: usize,
    /// Where it lies in that document.
    bytes: Range<usize>,
    /// Where its tokens lie in the stream. A document's first include the blank line before it.
    pub tokens: Range<usize>,
    /// Whether its document is a copy of an earlier one.
    pub is_repeat: bool,
}

impl Segment {
    pub fn opens_document(&self) -> bool {
        self.bytes.start == 0
    }

    /// Its tokens, as they stand in the stream.
    pub fn tokenize(&self, cutter: &Cutter) -> Result<Vec<u32>> {
        let document = &cutter.corpus.documents[self.document];
        let text = &document.text().unwrap_or_default()[self.bytes.clone()];
        let parse_special = cutter.chunking.parse_special;
        if !self.opens_document() {
            return cutter.vocab.fragment(text, parse_special);
        }
        let mut tokens = Vec::new();
        let follows_another = self.tokens.start > 0;
        if follows_another {
            tokens = cutter.vocab.fragment(DOCUMENT_SEPARATOR, false)?;
        }
        tokens.extend(cutter.vocab.document(text, parse_special)?);
        Ok(tokens)
    }
}

/// Lists the segments of the plain documents, until they hold `most_tokens` or the text ends.
pub fn count_segments(cutter: &Cutter, most_tokens: usize) -> Result<Vec<Segment>> {
    let mut segments = Vec::new();
    let mut tokens_so_far = 0;
    let mut texts_seen = HashSet::new();
    for (index, document) in cutter.corpus.documents.iter().enumerate() {
        let Some(text) = document.text() else {
            continue;
        };
        (cutter.announce)(&document.file);
        let is_repeat = !texts_seen.insert(text);
        let mut start = 0;
        while start < text.len() {
            if tokens_so_far >= most_tokens {
                return Ok(segments);
            }
            crate::interrupt::check()?;
            let end = segment_end(text, start, cutter.vocab, cutter.chunking.parse_special)?;
            let mut segment = Segment {
                document: index,
                bytes: start..end,
                tokens: tokens_so_far..tokens_so_far,
                is_repeat,
            };
            tokens_so_far += segment.tokenize(cutter)?.len();
            segment.tokens.end = tokens_so_far;
            segments.push(segment);
            start = end;
        }
    }
    Ok(segments)
}

/// Where the segment that starts at `start` can end: at a break between words, past the usual size.
pub fn segment_end(text: &str, start: usize, vocab: Vocab, parse_special: bool) -> Result<usize> {
    let usual_end = text.len().min(start + SEGMENT_BYTES);
    let earliest = text.ceil_char_boundary(usual_end);
    for offset in breaks_between_words(&text[earliest..]) {
        let cut = earliest + offset;
        if keeps_tokens(text, cut, vocab, parse_special)? {
            return Ok(cut);
        }
    }
    Ok(text.len())
}

/// The places where a token is likely to start: at the space before a word, at the start of a
/// line, or at Chinese or Japanese punctuation.
fn breaks_between_words(text: &str) -> impl Iterator<Item = usize> {
    // Each alternative captures the character before which the text can be cut.
    let breaks = crate::pattern!(r"\S( )\p{L}|\n(\S)|\p{L}([。，、])");
    breaks
        .captures_iter(text)
        .filter_map(|groups| groups.get(1).or(groups.get(2)).or(groups.get(3)))
        .map(|character| character.start())
}

/// Whether the text around `cut` gives the same tokens apart as it does together.
fn keeps_tokens(text: &str, cut: usize, vocab: Vocab, parse_special: bool) -> Result<bool> {
    let start = text.floor_char_boundary(cut - CHECKED_BYTES);
    let end = text.floor_char_boundary(cut + CHECKED_BYTES);
    let mut apart = vocab.fragment(&text[start..cut], parse_special)?;
    apart.extend(vocab.fragment(&text[cut..end], parse_special)?);
    let together = vocab.fragment(&text[start..end], parse_special)?;
    Ok(apart == together)
}
