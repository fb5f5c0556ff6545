//! The plain documents as one stream of tokens, which is only ever tokenized a segment at a time.

use super::Cutter;
use crate::input::{Chunk, Part, distinct};
use crate::llama::Vocab;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ops::Range;

/// llama.cpp's tokenizer takes some sixty times a text's size in memory.
const SEGMENT_BYTES: usize = 32 << 10;
/// How much text on each side of a cut is tokenized to see that the cut changes no token.
const CHECKED_BYTES: usize = 256;

/// A stretch of one document that tokenizes alone as it does in its place.
#[derive(Serialize, Deserialize)]
pub struct Segment {
    document: usize,
    bytes: Range<usize>,
    /// Where its tokens lie in the stream. A document's first include the blank line before it.
    tokens: Range<usize>,
    /// Whether its document is a copy of an earlier one.
    is_repeat: bool,
}

/// Counts segments until there are `most_tokens`, or no more text.
pub fn count_segments(cutter: &Cutter, most_tokens: usize) -> Result<Vec<Segment>> {
    let mut segments: Vec<Segment> = Vec::new();
    let mut seen = HashSet::new();
    for (index, document) in cutter.corpus.documents.iter().enumerate() {
        let Some(text) = document.text() else {
            continue;
        };
        (cutter.announce)(&document.file);
        let is_repeat = !seen.insert(text);
        let mut start = 0;
        while start < text.len() {
            let before = segments.last().map_or(0, |segment| segment.tokens.end);
            if before >= most_tokens {
                return Ok(segments);
            }
            crate::interrupt::check()?;
            let end = segment_end(text, start, cutter.vocab, cutter.chunking.parse_special)?;
            let mut segment = Segment {
                document: index,
                bytes: start..end,
                tokens: before..before,
                is_repeat,
            };
            segment.tokens.end += segment.tokenize(cutter)?.len();
            segments.push(segment);
            start = end;
        }
    }
    Ok(segments)
}

/// Where the segment that starts at `start` can end: at a break between words, past the usual size.
pub fn segment_end(text: &str, start: usize, vocab: Vocab, parse_special: bool) -> Result<usize> {
    let earliest = text.ceil_char_boundary(text.len().min(start + SEGMENT_BYTES));
    let breaks =
        crate::pattern!(r"\S( )\p{L}|\n(\S)|\p{L}([。，、])").captures_iter(&text[earliest..]);
    for found in breaks.filter_map(|groups| groups.iter().skip(1).flatten().next()) {
        let cut = earliest + found.start();
        let before = &text[text.floor_char_boundary(cut - CHECKED_BYTES)..cut];
        let after = &text[cut..text.floor_char_boundary(cut + CHECKED_BYTES)];
        let apart = [
            vocab.fragment(before, parse_special)?,
            vocab.fragment(after, parse_special)?,
        ]
        .concat();
        if apart == vocab.fragment(&[before, after].concat(), parse_special)? {
            return Ok(cut);
        }
    }
    Ok(text.len())
}

impl Segment {
    fn tokenize(&self, cutter: &Cutter) -> Result<Vec<u32>> {
        let whole = cutter.corpus.documents[self.document]
            .text()
            .unwrap_or_default();
        let text = &whole[self.bytes.clone()];
        let parse_special = cutter.chunking.parse_special;
        if self.bytes.start > 0 {
            return cutter.vocab.fragment(text, parse_special);
        }
        let mut tokens = if self.tokens.start > 0 {
            cutter.vocab.fragment("\n\n", false)?
        } else {
            Vec::new()
        };
        tokens.extend(cutter.vocab.document(text, parse_special)?);
        Ok(tokens)
    }
}

pub struct Stream<'a> {
    cutter: &'a Cutter<'a>,
    segments: &'a [Segment],
    /// The segment that was tokenized last, known by its first token's place.
    held_from: Option<usize>,
    held_tokens: Vec<u32>,
}

impl<'a> Stream<'a> {
    pub fn new(cutter: &'a Cutter<'a>, segments: &'a [Segment]) -> Self {
        Self {
            cutter,
            segments,
            held_from: None,
            held_tokens: Vec::new(),
        }
    }

    pub fn tokens(&self) -> usize {
        self.segments.last().map_or(0, |segment| segment.tokens.end)
    }

    pub fn warning_of_repeats(&self) -> Option<String> {
        let documents = || {
            self.segments
                .iter()
                .filter(|segment| segment.bytes.start == 0)
        };
        distinct::warning(
            documents().filter(|first| first.is_repeat).count(),
            documents().count(),
            "documents",
        )
    }

    /// The stream's `index`th chunk. Its origins are indices of documents.
    pub fn window(&mut self, index: usize) -> Result<Chunk> {
        let chunking = self.cutter.chunking;
        let mut tokens = Vec::new();
        let mut documents = Vec::new();
        for (segment, shared) in self.overlapping(index * chunking.ctx..(index + 1) * chunking.ctx)
        {
            let first = segment.tokens.start;
            if self.held_from != Some(first) {
                (self.cutter.announce)(&self.cutter.corpus.documents[segment.document].file);
                self.held_tokens = segment.tokenize(self.cutter)?;
                self.held_from = Some(first);
            }
            tokens.extend(&self.held_tokens[shared.start - first..shared.end - first]);
            documents.resize(tokens.len(), segment.document);
        }
        let mark = |next: usize| (next > chunking.depth).then(|| (documents[next], Part::Text));
        Ok(Chunk::marked(&tokens, self.cutter.vocab.added_bos(), mark))
    }

    pub fn scored_documents(&self, window: usize) -> Vec<usize> {
        self.overlapping(self.scored_tokens(window))
            .map(|(segment, _)| segment.document)
            .collect()
    }

    /// Copies of a document fall on other windows than the original, and are no more independent for that.
    pub fn is_mostly_repeated(&self, window: usize) -> bool {
        let scored = self.scored_tokens(window);
        let repeated = self
            .overlapping(scored.clone())
            .filter(|(segment, _)| segment.is_repeat);
        2 * repeated.map(|(_, shared)| shared.len()).sum::<usize>() > scored.len()
    }

    fn scored_tokens(&self, window: usize) -> Range<usize> {
        let chunking = self.cutter.chunking;
        window * chunking.ctx + chunking.depth + 1..(window + 1) * chunking.ctx
    }

    /// The segments that hold some of these tokens, each with those that it holds.
    fn overlapping(
        &self,
        tokens: Range<usize>,
    ) -> impl Iterator<Item = (&'a Segment, Range<usize>)> + use<'a> {
        let Range { start, end } = tokens;
        let first = self
            .segments
            .partition_point(|segment| segment.tokens.end <= start);
        let segments = self.segments[first..]
            .iter()
            .take_while(move |segment| segment.tokens.start < end);
        segments
            .filter(|segment| !segment.tokens.is_empty())
            .map(move |segment| {
                (
                    segment,
                    segment.tokens.start.max(start)..segment.tokens.end.min(end),
                )
            })
    }
}
