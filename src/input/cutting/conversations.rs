//! Each conversation as one chunk, in which only the assistant's tokens are scored.

use super::Cutter;
use crate::input::conversation::Conversation;
use crate::input::distinct::{self, Unit};
use crate::input::omissions::{self, Tally};
use crate::input::spans::{self, Span};
use crate::input::template::{Overrun, Template, ThinkingMarkers};
use crate::input::unusable::Unusable;
use crate::input::{Chunk, Part};
use crate::llama::Vocab;
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ops::Range;

const USUAL_ROLES: [&str; 6] = [
    "system",
    "developer",
    "user",
    "assistant",
    "tool",
    "ipython",
];

#[derive(Default, Serialize, Deserialize)]
pub struct ConversationCensus {
    pub usable: Vec<UsableConversation>,
    pub tokens: usize,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct UsableConversation {
    pub document: usize,
    pub identity: String,
}

struct Tokenized {
    /// `None` if the context holds no token of the assistant's.
    chunk: Option<Chunk>,
    /// Before it was cut to the context.
    tokens: usize,
}

pub struct ConversationCutter<'a> {
    cutter: &'a Cutter<'a>,
    template: &'a Template,
    thinking_markers: Vec<ThinkingMarkers>,
}

impl<'a> ConversationCutter<'a> {
    pub fn new(cutter: &'a Cutter<'a>, template: &'a Template) -> Result<Self> {
        Ok(Self {
            cutter,
            template,
            thinking_markers: template.thinking_markers()?,
        })
    }

    pub fn census(&self) -> Result<ConversationCensus> {
        let mut census = ConversationCensus::default();
        let mut notes = Notes::default();
        for (index, document) in self.cutter.corpus.documents.iter().enumerate() {
            let Some(conversation) = document.conversation() else {
                continue;
            };
            crate::interrupt::check()?;
            notes.total += 1;
            let tokenized = match self.tokenize(index).with_context(|| document.location()) {
                Ok(tokenized) => tokenized,
                Err(error) if error.is::<Overrun>() || crate::failure::is_breakage(&error) => {
                    return Err(error);
                }
                Err(error) => {
                    notes.unusable.add(error);
                    continue;
                }
            };
            notes.omissions.add(
                omissions::find(self.template, conversation, Template::render)?,
                &document.location(),
            );
            notes.strange_role = notes
                .strange_role
                .take()
                .or(self.strange_role(conversation));
            notes.cut += usize::from(tokenized.tokens > self.cutter.chunking.ctx);
            census.tokens += tokenized.tokens;
            match tokenized.chunk {
                Some(chunk) => census.usable.push(UsableConversation {
                    document: index,
                    identity: chunk.identity(),
                }),
                None => notes.unscored += 1,
            }
        }
        census.warnings = notes.warnings(self.cutter.chunking.ctx)?;
        let kinds: HashSet<&str> = census
            .usable
            .iter()
            .map(|usable| usable.identity.as_str())
            .collect();
        census.warnings.extend(distinct::warning(
            census.usable.len() - kinds.len(),
            notes.total,
            "conversations",
        ));
        Ok(census)
    }

    /// Of a conversation that the census found usable. Its origin is the document's index.
    pub fn chunk(&self, document: usize) -> Result<Chunk> {
        self.tokenize(document)?
            .chunk
            .context("the chat template renders one conversation in two ways")
    }

    fn strange_role(&self, conversation: &Conversation) -> Option<String> {
        let mut roles = conversation
            .messages
            .iter()
            .map(|message| message.role.as_str());
        roles
            .find(|role| !USUAL_ROLES.contains(role) && !self.template.mentions(role))
            .map(Into::into)
    }

    fn tokenize(&self, index: usize) -> Result<Tokenized> {
        let document = &self.cutter.corpus.documents[index];
        let conversation = document.conversation().context("it is no conversation")?;
        (self.cutter.announce)(&document.file);
        let vocab = self.cutter.vocab;
        let text = self.template.render(conversation)?;
        let all_tokens = vocab.prompt(&text)?;
        let kept = &all_tokens[..all_tokens.len().min(self.cutter.chunking.ctx)];
        let places = byte_ranges(kept, &text, vocab)?;
        let reach = places.last().map_or(0, |place| place.end);
        let spans = spans::of_assistant(
            self.template,
            &self.thinking_markers,
            conversation,
            &text,
            reach,
        )?;
        let parts: Vec<Option<Part>> = kept
            .iter()
            .zip(&places)
            .map(|(&token, place)| part_at(place, vocab.ends_generation(token), &spans))
            .collect();
        // Nothing predicts a first token.
        let last_scored = parts
            .iter()
            .rposition(Option::is_some)
            .filter(|last| *last > 0);
        let chunk = last_scored
            .map(|last| Chunk::marked(&kept[..=last], None, |next| Some((index, parts[next]?))));
        Ok(Tokenized {
            chunk,
            tokens: all_tokens.len(),
        })
    }
}

/// The part that a token belongs to, if the assistant wrote it. The token that ends a turn counts as written.
fn part_at(token: &Range<usize>, ends_generation: bool, spans: &[Span]) -> Option<Part> {
    let holds = |Span { bytes, part }: &&Span| {
        let overlaps = token.start < bytes.end && bytes.start < token.end && !bytes.is_empty();
        let closes = ends_generation
            && token.start == bytes.end
            && (!bytes.is_empty() || *part == Part::Answer);
        overlaps || closes
    };
    spans.iter().rev().find(holds).map(|span| span.part)
}

/// Where in `text` each of its first tokens lies.
fn byte_ranges(tokens: &[u32], text: &str, vocab: Vocab) -> Result<Vec<Range<usize>>> {
    let mut ranges = Vec::new();
    let mut at = 0;
    for &token in tokens {
        let piece = vocab.piece(token);
        let rest = &text.as_bytes()[at..];
        // Tokenizers add an opening token, put a space before a word, or drop spaces beside a marker.
        let spaces = rest.len() - rest.trim_ascii_start().len();
        let length = match piece.strip_prefix(b" ") {
            _ if rest.starts_with(&piece) => piece.len(),
            Some(bare) if rest.starts_with(bare) => bare.len(),
            _ if rest[spaces..].starts_with(piece.trim_ascii_start()) => {
                spaces + piece.trim_ascii_start().len()
            }
            _ if ranges.is_empty() => 0,
            _ => bail!(
                "the tokenizer rewrites this text near byte {at}, so the assistant's tokens cannot be found"
            ),
        };
        ranges.push(at..at + length);
        at += length;
    }
    Ok(ranges)
}

/// What the census has to say of all the conversations.
#[derive(Default)]
struct Notes {
    total: usize,
    cut: usize,
    unscored: usize,
    unusable: Unusable,
    omissions: Tally,
    strange_role: Option<String>,
}

impl Notes {
    fn warnings(&self, ctx: usize) -> Result<Vec<String>> {
        let Self {
            total,
            cut,
            unscored,
            ..
        } = *self;
        let mut warnings = Vec::from_iter(self.unusable.warning_or_error(total, "conversations")?);
        if cut > 0 {
            warnings.push(format!(
                "{cut} of {total} conversations were longer than the context and were cut after their first {ctx} tokens; raise --ctx to keep more"
            ));
        }
        if unscored > 0 {
            warnings.push(format!(
                "{unscored} of {total} conversations have no assistant token within the context and were left out"
            ));
        }
        if let Some(role) = &self.strange_role {
            warnings.push(format!(
                "the role `{role}` is not one that the chat template knows, and its messages are not scored; write `user` or `assistant` if that was meant"
            ));
        }
        warnings.extend(self.omissions.warnings(total, "conversations"));
        Ok(warnings)
    }
}
