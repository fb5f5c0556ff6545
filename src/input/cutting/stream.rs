//! The plain documents as one stream of tokens, which is only ever tokenized a segment at a time.

use super::Cutter;
use super::segments::Segment;
use crate::input::chunks::Mark;
use crate::input::{Chunk, Part, distinct};
use anyhow::Result;
use std::ops::Range;

/// The stream, read in windows of one chunk each that follow one another without a gap.
pub struct Stream<'a> {
    cutter: &'a Cutter<'a>,
    segments: &'a [Segment],
    /// The segment that was tokenized last, known by its first token's place in the stream.
    held_from: Option<usize>,
    held_tokens: Vec<u32>,
}

/// A segment that holds some of the tokens that were asked for.
struct Overlap<'a> {
    segment: &'a Segment,
    /// Those that it holds, by their places in the stream.
    tokens: Range<usize>,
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

    pub fn token_count(&self) -> usize {
        self.segments.last().map_or(0, |segment| segment.tokens.end)
    }

    /// A warning if some documents are copies of earlier ones.
    pub fn warning_of_repeats(&self) -> Option<String> {
        let openings = self
            .segments
            .iter()
            .filter(|segment| segment.opens_document());
        let documents = openings.clone().count();
        let repeats = openings.filter(|segment| segment.is_repeat).count();
        distinct::warning(repeats, documents, "documents")
    }

    /// The window with this index, as a chunk. Its origins are indices of documents.
    pub fn window(&mut self, index: usize) -> Result<Chunk> {
        let mut tokens = Vec::new();
        let mut document_of_token = Vec::new();
        for overlap in self.overlaps(self.tokens_of_window(index)) {
            tokens.extend(self.read(&overlap)?);
            document_of_token.resize(tokens.len(), overlap.segment.document);
        }
        let depth = self.cutter.chunking.depth;
        let bos = self.cutter.vocab.added_bos();
        Ok(Chunk::marked(&tokens, bos, |token| {
            (token > depth).then(|| Mark {
                origin: document_of_token[token],
                part: Part::Text,
            })
        }))
    }

    /// The documents of which a window scores some tokens.
    pub fn scored_documents(&self, window: usize) -> Vec<usize> {
        self.overlaps(self.scored_tokens(window))
            .map(|overlap| overlap.segment.document)
            .collect()
    }

    /// Whether most of what a window scores is from copies of earlier documents. Those fall on
    /// other windows than the original, and are no more independent for that.
    pub fn is_mostly_repeated(&self, window: usize) -> bool {
        let scored = self.scored_tokens(window);
        let repeated: usize = self
            .overlaps(scored.clone())
            .filter(|overlap| overlap.segment.is_repeat)
            .map(|overlap| overlap.tokens.len())
            .sum();
        2 * repeated > scored.len()
    }

    /// The tokens of an overlap. Its segment is tokenized, unless it is the one that is held.
    fn read(&mut self, Overlap { segment, tokens }: &Overlap) -> Result<&[u32]> {
        let first = segment.tokens.start;
        if self.held_from != Some(first) {
            let document = &self.cutter.corpus.documents[segment.document];
            (self.cutter.announce)(&document.file);
            self.held_tokens = segment.tokenize(self.cutter)?;
            self.held_from = Some(first);
        }
        Ok(&self.held_tokens[tokens.start - first..tokens.end - first])
    }

    fn tokens_of_window(&self, window: usize) -> Range<usize> {
        let ctx = self.cutter.chunking.ctx;
        window * ctx..(window + 1) * ctx
    }

    /// The tokens of a window whose prediction is scored.
    fn scored_tokens(&self, window: usize) -> Range<usize> {
        let all = self.tokens_of_window(window);
        all.start + self.cutter.chunking.depth + 1..all.end
    }

    /// The segments that hold some of these tokens, in order.
    fn overlaps(&self, tokens: Range<usize>) -> impl Iterator<Item = Overlap<'a>> + use<'a> {
        let Range { start, end } = tokens;
        let first = self
            .segments
            .partition_point(|segment| segment.tokens.end <= start);
        self.segments[first..]
            .iter()
            .take_while(move |segment| segment.tokens.start < end)
            .filter(|segment| !segment.tokens.is_empty())
            .map(move |segment| Overlap {
                segment,
                tokens: segment.tokens.start.max(start)..segment.tokens.end.min(end),
            })
    }
}
