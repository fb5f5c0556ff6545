//! Cuts a corpus into chunks, on llama-perplexity's protocol, and marks what is scored.

use super::conversation::Conversation;
use super::corpus::{Body, Document};
use super::template::Template;
use crate::llama::Vocab;
use crate::spec::settings::Settings;
use crate::wording::count;
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// Tokens that are decoded together on an empty cache.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub tokens: Vec<u32>,
    /// In ascending order.
    pub scored: Vec<Scored>,
}

/// Positions whose logits are scored against the token after each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scored {
    pub positions: std::ops::Range<usize>,
    /// An index into the corpus's origins.
    pub origin: usize,
    pub part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text,
    Reasoning,
    Answer,
    ToolCall,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub file: String,
    pub category: Option<String>,
}

impl Chunk {
    /// Plain text from one source, scored from `depth` on. A model's opening token overwrites the first.
    pub fn plain(tokens: &[u32], depth: usize, bos: Option<u32>) -> Self {
        Self::marked(tokens, bos, |next| (next > depth).then_some((0, Part::Text)))
    }

    /// `mark` says, for the index of a token, whether predicting it is scored.
    fn marked(tokens: &[u32], bos: Option<u32>, mark: impl Fn(usize) -> Option<(usize, Part)>) -> Self {
        let mut scored: Vec<Scored> = Vec::new();
        for (position, (origin, part)) in (1..tokens.len()).filter_map(|next| Some((next - 1, mark(next)?))) {
            match scored.last_mut() {
                Some(run) if (run.positions.end, run.origin, run.part) == (position, origin, part) => {
                    run.positions.end += 1
                }
                _ => scored.push(Scored { positions: position..position + 1, origin, part }),
            }
        }
        let mut tokens = tokens.to_vec();
        tokens[0] = bos.unwrap_or(tokens[0]);
        Self { tokens, scored }
    }

    pub fn positions(&self) -> Vec<usize> {
        self.scored.iter().flat_map(|run| run.positions.clone()).collect()
    }
}

pub struct Cut {
    pub chunks: Vec<Chunk>,
    pub origins: Vec<Origin>,
    pub tokens: usize,
}

pub fn cut(
    documents: &[Document],
    vocab: Vocab,
    template: &dyn Fn() -> Result<Template>,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<Cut> {
    ensure!(
        !vocab.adds_eos(),
        "this model appends an end token to all text, which the KLD protocol cannot score; use --axes trajectory"
    );
    let mut origins = Vec::new();
    let mut known = std::collections::HashMap::new();
    // Plain documents are packed into one stream, and each token remembers its origin.
    let (mut stream, mut stream_origins, mut conversations) = (Vec::new(), Vec::new(), Vec::new());
    for document in documents {
        let origin = Origin { file: document.file.clone(), category: document.category.clone() };
        let origin = *known.entry(origin.clone()).or_insert_with(|| {
            origins.push(origin);
            origins.len() - 1
        });
        match &document.body {
            Body::Text(text) => {
                if !stream.is_empty() {
                    stream.extend(vocab.fragment("\n\n", false)?);
                }
                stream.extend(vocab.document(text, settings.parse_special)?);
                stream_origins.resize(stream.len(), origin);
            }
            Body::Conversation(conversation) => conversations.push((document, conversation, origin)),
        }
    }
    let windows = stream.chunks_exact(settings.ctx).zip(stream_origins.chunks_exact(settings.ctx));
    let mut chunks: Vec<Chunk> = windows
        .map(|(tokens, origins)| {
            Chunk::marked(tokens, vocab.added_bos(), |next| {
                (next > settings.depth).then(|| (origins[next], Part::Text))
            })
        })
        .collect();
    if chunks.is_empty() && !stream.is_empty() && !conversations.is_empty() {
        warnings.push(format!("the corpus's plain text is shorter than one chunk of {} tokens, so only its conversations are scored", settings.ctx));
    }

    let mut tokens = stream.len();
    if !conversations.is_empty() {
        let (template, mut cut, mut unscored, mut dropped_calls) = (template()?, 0, 0, 0);
        for &(document, conversation, origin) in &conversations {
            let marked = mark_assistant(conversation, &template, vocab)
                .with_context(|| format!("{}: {}", document.file, document.place))?;
            let has_calls = conversation
                .messages
                .iter()
                .any(|turn| turn["tool_calls"].as_array().is_some_and(|calls| !calls.is_empty()));
            dropped_calls +=
                usize::from(has_calls && !marked.iter().any(|(_, part)| *part == Some(Part::ToolCall)));
            tokens += marked.len();
            cut += usize::from(marked.len() > settings.ctx);
            match marked
                .iter()
                .take(settings.ctx)
                .rposition(|(_, part)| part.is_some())
                .filter(|last| *last > 0)
            {
                Some(last) => {
                    let kept: Vec<u32> = marked[..=last].iter().map(|(token, _)| *token).collect();
                    chunks.push(Chunk::marked(&kept, None, |next| Some((origin, marked[next].1?))));
                }
                None => unscored += 1,
            }
        }
        let notes = [
            (
                cut,
                format!(
                    "were longer than the context and were cut after their first {} tokens; raise --ctx to keep more",
                    settings.ctx
                ),
            ),
            (unscored, "have no assistant token within the context and were left out".into()),
            (
                dropped_calls,
                "have tool calls that the chat template does not render, so those are not scored".into(),
            ),
        ];
        warnings.extend(
            notes
                .into_iter()
                .filter(|note| note.0 > 0)
                .map(|(number, what)| format!("{number} of {} conversations {what}", conversations.len())),
        );
    }

    let least = settings.chunks.unwrap_or(2).min(2);
    if chunks.len() < least {
        bail!(
            "the corpus is too short: it has {}, or {} of {} tokens, and an interval takes 2; give more text, or lower --ctx",
            count(tokens, "token"),
            count(chunks.len(), "chunk"),
            settings.ctx
        );
    }
    let wanted = settings.chunks.unwrap_or(chunks.len());
    if wanted > chunks.len() {
        warnings.push(format!(
            "the corpus holds only {} of the {wanted} chunks asked for; all of them are scored",
            chunks.len()
        ));
    } else if documents.len() == 1 {
        chunks.truncate(wanted);
    } else {
        // The first chunks alone would come from the first files alone.
        chunks =
            (0..wanted).map(|index| chunks[(2 * index + 1) * chunks.len() / (2 * wanted)].clone()).collect();
    }
    Ok(Cut { chunks, origins, tokens })
}

/// Each token, with its part if the assistant wrote it. The token that ends a turn counts as written.
fn mark_assistant(
    conversation: &Conversation,
    template: &Template,
    vocab: Vocab,
) -> Result<Vec<(u32, Option<Part>)>> {
    let rendered = conversation.render(template)?;
    let (text, mut at, mut marked) = (rendered.text.as_bytes(), 0, Vec::new());
    for token in vocab.prompt(&rendered.text)? {
        let piece = vocab.piece(token);
        let rest = &text[at..];
        // Tokenizers add an opening token, put a space before a word, or drop spaces beside a marker.
        let spaces = rest.len() - rest.trim_ascii_start().len();
        let length = match piece.strip_prefix(b" ") {
            _ if rest.starts_with(&piece) => piece.len(),
            Some(bare) if rest.starts_with(bare) => bare.len(),
            _ if rest[spaces..].starts_with(piece.trim_ascii_start()) => {
                spaces + piece.trim_ascii_start().len()
            }
            _ if marked.is_empty() => 0,
            _ => bail!(
                "the tokenizer rewrites this text near byte {at}, so the assistant's tokens cannot be found; remove this conversation"
            ),
        };
        let span = rendered.spans.iter().rev().find(|(span, _)| {
            (at < span.end && span.start < at + length && !span.is_empty())
                || (at == span.end && vocab.ends_generation(token))
        });
        marked.push((
            token,
            span.filter(|(span, part)| !span.is_empty() || *part == Part::Answer).map(|(_, part)| *part),
        ));
        at += length;
    }
    Ok(marked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_half_is_scored_and_the_opening_token_overwrites_the_first() {
        let chunk = Chunk::plain(&Vec::from_iter(10..522), 256, Some(1));
        assert_eq!(chunk.positions(), Vec::from_iter(256..511));
        assert_eq!(chunk.tokens[..2], [1, 11]);
    }
}
