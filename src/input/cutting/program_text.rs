//! A corpus as the one text of which llama-perplexity would score the first chunks. Runs on its
//! backend cut theirs from that, so that their figures compare with its own.

use super::Chunking;
use super::segments::segment_end;
use crate::input::corpus::{self, Corpus, DOCUMENT_SEPARATOR, Document};
use crate::llama::Vocab;
use anyhow::Result;

/// Added to each source's share, since tokens may merge where two texts are joined.
const SPARE_TOKENS: usize = 8;

/// The corpus as one document, named for the files that will be scored.
///
/// That is all its documents joined, unless the first chunks would then leave a source out. In
/// that case each source gives only its start.
pub fn compose(
    corpus: &Corpus,
    vocab: Vocab,
    chunking: &Chunking,
    warnings: &mut Vec<String>,
) -> Result<Corpus> {
    let chunks = match chunking.chunks {
        Some(chunks) if corpus.documents.len() > 1 => chunks,
        _ => return Ok(joined_whole(corpus)),
    };
    let wanted = chunks * chunking.ctx;
    let mut sources = Vec::new();
    for source in 0..corpus.sources.len() {
        sources.push(SourceText::of(corpus, source, wanted, vocab)?);
    }
    if chunks < sources.len() {
        warnings.push(
            "there are fewer chunks than --corpus arguments, so not all of them are scored; \
             raise --chunks"
                .into(),
        );
    }

    let lengths: Vec<usize> = sources.iter().map(SourceText::token_count).collect();
    let before_last: usize = lengths[..lengths.len() - 1].iter().sum();
    let reaches_last_source = before_last + chunking.ctx <= wanted;
    if reaches_last_source {
        let name = name_of_shares(&sources, &shares_in_order(&lengths, wanted));
        Ok(Corpus::of_text(&name, corpus.joined()))
    } else {
        Ok(joined_starts(&sources, &even_shares(&lengths, wanted)))
    }
}

fn joined_whole(corpus: &Corpus) -> Corpus {
    let files = corpus
        .documents
        .iter()
        .map(|document| document.file.as_str());
    Corpus {
        is_excerpt: corpus.is_excerpt,
        ..Corpus::of_text(&corpus::name_of(files), corpus.joined())
    }
}

/// An excerpt to which each source gives its share of tokens.
fn joined_starts(sources: &[SourceText], shares: &[usize]) -> Corpus {
    let starts: Vec<&str> = sources
        .iter()
        .zip(shares)
        .map(|(source, share)| source.start(share + SPARE_TOKENS))
        .collect();
    let name = name_of_shares(sources, shares);
    Corpus {
        is_excerpt: true,
        ..Corpus::of_text(&name, starts.join(DOCUMENT_SEPARATOR))
    }
}

/// Names the files that the sources' shares of tokens reach into.
fn name_of_shares(sources: &[SourceText], shares: &[usize]) -> String {
    let files = sources
        .iter()
        .zip(shares)
        .flat_map(|(source, &share)| source.files_within(share));
    corpus::name_of(files)
}

/// How many of the `wanted` tokens each source gives, if each gives all it has before the next.
fn shares_in_order(lengths: &[usize], wanted: usize) -> Vec<usize> {
    let mut shares = Vec::new();
    let mut left = wanted;
    for &length in lengths {
        let share = length.min(left);
        shares.push(share);
        left -= share;
    }
    shares
}

/// Divides the `wanted` tokens evenly. What a short source cannot give comes from the longer ones.
fn even_shares(lengths: &[usize], wanted: usize) -> Vec<usize> {
    let mut shortest_first = Vec::from_iter(0..lengths.len());
    shortest_first.sort_by_key(|&source| lengths[source]);
    let mut shares = vec![0; lengths.len()];
    let mut left = wanted;
    for (served, source) in shortest_first.into_iter().enumerate() {
        let even_share = left.div_ceil(lengths.len() - served);
        shares[source] = lengths[source].min(even_share);
        left -= shares[source];
    }
    shares
}

/// One `--corpus` as a text.
struct SourceText<'a> {
    documents: Vec<&'a Document>,
    text: String,
    /// The byte at which each token ends, for as many tokens as a run could use.
    token_ends: Vec<usize>,
}

impl<'a> SourceText<'a> {
    fn of(corpus: &'a Corpus, source: usize, most_tokens: usize, vocab: Vocab) -> Result<Self> {
        let documents: Vec<&Document> = corpus
            .documents
            .iter()
            .filter(|document| document.source == source)
            .collect();
        let texts: Vec<&str> = documents
            .iter()
            .filter_map(|document| document.text())
            .collect();
        let text = texts.join(DOCUMENT_SEPARATOR);
        let token_ends = token_ends(&text, most_tokens + SPARE_TOKENS, vocab)?;
        Ok(Self {
            documents,
            text,
            token_ends,
        })
    }

    /// How many tokens it has, as far as they were counted.
    fn token_count(&self) -> usize {
        self.token_ends.len()
    }

    /// The text of its first tokens.
    fn start(&self, tokens: usize) -> &str {
        let ends = &self.token_ends[..tokens.min(self.token_count())];
        let end = ends.last().copied().unwrap_or(0);
        &self.text[..self.text.floor_char_boundary(end)]
    }

    /// The file of each document that its first tokens reach into.
    fn files_within(&self, tokens: usize) -> Vec<&'a str> {
        let end = self.start(tokens).len();
        let mut files = Vec::new();
        let mut document_start = 0;
        for document in &self.documents {
            if document_start >= end {
                break;
            }
            files.push(document.file.as_str());
            document_start += document.text().unwrap_or_default().len() + DOCUMENT_SEPARATOR.len();
        }
        files
    }
}

/// The byte at which each token of the text ends. It stops after the segment that makes `enough`.
fn token_ends(text: &str, enough: usize, vocab: Vocab) -> Result<Vec<usize>> {
    let mut ends = Vec::new();
    let mut start = 0;
    while start < text.len() && ends.len() < enough {
        let end = segment_end(text, start, vocab, false)?;
        let mut at = start;
        for token in vocab.fragment(&text[start..end], false)? {
            at += vocab.piece(token).len();
            ends.push(at.min(end));
        }
        start = end;
    }
    Ok(ends)
}
