//! The one text that llama-perplexity is given, of which it scores the first chunks.

use super::Chunking;
use super::stream::segment_end;
use crate::input::corpus::{self, Corpus, Document};
use crate::llama::Vocab;

use anyhow::Result;

/// Added to each source's share, since tokens may merge where two texts are joined.
const SPARE_TOKENS: usize = 8;

/// One `--corpus` as a text, with the byte at which each of the tokens ends that a run could use.
struct SourceText<'a> {
    documents: Vec<&'a Document>,
    text: String,
    token_ends: Vec<usize>,
}

/// The documents joined. Where the first chunks would leave a source out, each gives only its start.
pub fn compose(
    corpus: &Corpus,
    vocab: Vocab,
    chunking: &Chunking,
    warnings: &mut Vec<String>,
) -> Result<Corpus> {
    let Some(chunks) = chunking.chunks.filter(|_| corpus.documents.len() > 1) else {
        let name = corpus::name_of(
            corpus
                .documents
                .iter()
                .map(|document| document.file.as_str()),
        );
        return Ok(Corpus {
            is_excerpt: corpus.is_excerpt,
            ..Corpus::of_text(&name, corpus.joined())
        });
    };
    let wanted = chunks * chunking.ctx;
    let sources =
        (0..corpus.sources.len()).map(|source| SourceText::of(corpus, source, wanted, vocab));
    let sources = sources.collect::<Result<Vec<_>>>()?;
    let lengths: Vec<usize> = sources
        .iter()
        .map(|source| source.token_ends.len())
        .collect();
    let before_last: usize = lengths[..lengths.len() - 1].iter().sum();
    let reaches_all = before_last + chunking.ctx <= wanted;
    let shares = if reaches_all {
        in_order(&lengths, wanted)
    } else {
        even_shares(&lengths, wanted)
    };
    if chunks < sources.len() {
        warnings.push(
            "there are fewer chunks than --corpus arguments, so not all of them are scored; raise --chunks"
                .into(),
        );
    }
    let files = sources
        .iter()
        .zip(&shares)
        .flat_map(|(source, &share)| source.files_within(share));
    let name = corpus::name_of(files);
    if reaches_all {
        return Ok(Corpus::of_text(&name, corpus.joined()));
    }
    let starts: Vec<&str> = sources
        .iter()
        .zip(shares)
        .map(|(source, share)| source.start(share + SPARE_TOKENS))
        .collect();
    Ok(Corpus {
        is_excerpt: true,
        ..Corpus::of_text(&name, starts.join("\n\n"))
    })
}

fn in_order(lengths: &[usize], mut left: usize) -> Vec<usize> {
    let mut shares = Vec::new();
    for &length in lengths {
        shares.push(length.min(left));
        left = left.saturating_sub(length);
    }
    shares
}

/// What a short source cannot use goes to the longer ones.
fn even_shares(lengths: &[usize], mut left: usize) -> Vec<usize> {
    let mut shortest_first = Vec::from_iter(0..lengths.len());
    shortest_first.sort_by_key(|&source| lengths[source]);
    let mut shares = vec![0; lengths.len()];
    for (served, source) in shortest_first.into_iter().enumerate() {
        shares[source] = lengths[source].min(left.div_ceil(lengths.len() - served));
        left -= shares[source];
    }
    shares
}

impl<'a> SourceText<'a> {
    fn of(corpus: &'a Corpus, source: usize, most_tokens: usize, vocab: Vocab) -> Result<Self> {
        let documents: Vec<&Document> = corpus
            .documents
            .iter()
            .filter(|document| document.source == source)
            .collect();
        let text = documents
            .iter()
            .filter_map(|document| document.text())
            .collect::<Vec<_>>()
            .join("\n\n");
        let mut token_ends = Vec::new();
        let mut start = 0;
        while start < text.len() && token_ends.len() < most_tokens + SPARE_TOKENS {
            let end = segment_end(&text, start, vocab, false)?;
            let mut at = start;
            for token in vocab.fragment(&text[start..end], false)? {
                at += vocab.piece(token).len();
                token_ends.push(at.min(end));
            }
            start = end;
        }
        Ok(Self {
            documents,
            text,
            token_ends,
        })
    }

    fn start(&self, tokens: usize) -> &str {
        let end = self
            .token_ends
            .iter()
            .take(tokens)
            .next_back()
            .copied()
            .unwrap_or(0);
        &self.text[..self.text.floor_char_boundary(end)]
    }

    fn files_within(&self, tokens: usize) -> Vec<&'a str> {
        let mut left = self.start(tokens).len();
        let mut files = Vec::new();
        for document in &self.documents {
            if left == 0 {
                break;
            }
            files.push(document.file.as_str());
            left = left.saturating_sub(document.text().map_or(0, str::len) + "\n\n".len());
        }
        files
    }
}
