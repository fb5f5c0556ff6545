//! Each conversation as one chunk, in which only the assistant's tokens are scored.

use super::Cutter;
use super::alignment::place_tokens;
use crate::failure::is_breakage;
use crate::input::chunks::Mark;
use crate::input::conversation::Conversation;
use crate::input::distinct::{self, Unit};
use crate::input::omissions::{self, OmissionCounts};
use crate::input::template::{Overrun, Template, ThinkingMarkers};
use crate::input::unusable::Unusable;
use crate::input::{Chunk, Part, spans};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

/// Roles that need no warning, even where the template does not name them.
const USUAL_ROLES: [&str; 6] = [
    "system",
    "developer",
    "user",
    "assistant",
    "tool",
    "ipython",
];

/// What the conversations of a corpus could give.
#[derive(Default, Serialize, Deserialize)]
pub struct ConversationCensus {
    pub usable: Vec<UsableConversation>,
    /// The tokens of all that could be rendered, before any was cut to the context.
    pub tokens: usize,
    pub warnings: Vec<String>,
}

/// A conversation that gives a chunk.
#[derive(Serialize, Deserialize)]
pub struct UsableConversation {
    /// An index into the corpus's documents.
    pub document: usize,
    /// The identity of its chunk.
    pub identity: String,
}

/// One conversation after the template and the tokenizer.
struct Tokenized {
    /// `None` if the context holds no token of the assistant's.
    chunk: Option<Chunk>,
    /// Its length before it was cut to the context.
    tokens: usize,
}

/// The part of a [`Cutter`] that deals with conversations.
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

    /// Tokenizes every conversation, to see which of them give a chunk.
    pub fn census(&self) -> Result<ConversationCensus> {
        let mut findings = Findings::new(self.cutter.chunking.ctx);
        for (index, document) in self.cutter.corpus.documents.iter().enumerate() {
            let Some(conversation) = document.conversation() else {
                continue;
            };
            crate::interrupt::check()?;
            findings.total += 1;
            match self.tokenize(index).with_context(|| document.location()) {
                Ok(tokenized) => {
                    findings.add(index, tokenized);
                    findings.inspect(conversation, &document.location(), self.template)?;
                }
                // These are no fault of the one conversation.
                Err(error) if error.is::<Overrun>() || is_breakage(&error) => return Err(error),
                Err(error) => findings.unusable.add(error),
            }
        }
        Ok(ConversationCensus {
            warnings: findings.warnings()?,
            usable: findings.usable,
            tokens: findings.tokens,
        })
    }

    /// The chunk of a conversation that the census found usable. Its origin is `document`.
    pub fn chunk(&self, document: usize) -> Result<Chunk> {
        self.tokenize(document)?
            .chunk
            .context("the chat template renders one conversation in two ways")
    }

    fn tokenize(&self, index: usize) -> Result<Tokenized> {
        let document = &self.cutter.corpus.documents[index];
        let conversation = document.conversation().context("it is no conversation")?;
        (self.cutter.announce)(&document.file);
        let text = self.template.render(conversation)?;
        let mut tokens = self.cutter.vocab.prompt(&text)?;
        let whole_length = tokens.len();
        tokens.truncate(self.cutter.chunking.ctx);
        let parts = self.parts_of(&tokens, conversation, &text)?;
        Ok(Tokenized {
            chunk: chunk_of(&tokens, &parts, index),
            tokens: whole_length,
        })
    }

    /// For each of the first tokens of a rendered conversation, its part if the assistant wrote it.
    fn parts_of(
        &self,
        tokens: &[u32],
        conversation: &Conversation,
        text: &str,
    ) -> Result<Vec<Option<Part>>> {
        let placed = place_tokens(tokens, text, self.cutter.vocab)?;
        let reach = placed.last().map_or(0, |token| token.bytes.end);
        let markers = &self.thinking_markers;
        let spans = spans::of_assistant(self.template, markers, conversation, text, reach)?;
        Ok(placed.iter().map(|token| token.part(&spans)).collect())
    }
}

/// The tokens up to the assistant's last, as a chunk. `None` if there is nothing to score.
fn chunk_of(tokens: &[u32], parts: &[Option<Part>], origin: usize) -> Option<Chunk> {
    let last_scored = parts.iter().rposition(Option::is_some)?;
    // Nothing predicts a first token.
    if last_scored == 0 {
        return None;
    }
    let mark_of = |token: usize| parts[token].map(|part| Mark { origin, part });
    Some(Chunk::marked(&tokens[..=last_scored], None, mark_of))
}

/// What the census has found so far.
#[derive(Default)]
struct Findings {
    ctx: usize,
    /// All the conversations, whatever became of them.
    total: usize,
    usable: Vec<UsableConversation>,
    tokens: usize,
    longer_than_context: usize,
    without_scored_token: usize,
    unusable: Unusable,
    omissions: OmissionCounts,
    first_strange_role: Option<String>,
}

impl Findings {
    fn new(ctx: usize) -> Self {
        Self {
            ctx,
            ..Self::default()
        }
    }

    fn add(&mut self, document: usize, tokenized: Tokenized) {
        self.tokens += tokenized.tokens;
        if tokenized.tokens > self.ctx {
            self.longer_than_context += 1;
        }
        match tokenized.chunk {
            Some(chunk) => self.usable.push(UsableConversation {
                document,
                identity: chunk.identity(),
            }),
            None => self.without_scored_token += 1,
        }
    }

    /// Notes what the template leaves out of a conversation, and any role that it does not know.
    fn inspect(
        &mut self,
        conversation: &Conversation,
        location: &str,
        template: &Template,
    ) -> Result<()> {
        let omitted = omissions::find(template, conversation, Template::render)?;
        self.omissions.add(omitted, location);
        if self.first_strange_role.is_none() {
            self.first_strange_role = strange_role(conversation, template);
        }
        Ok(())
    }

    /// Fails if most of the conversations cannot be used.
    fn warnings(&self) -> Result<Vec<String>> {
        let Self { total, ctx, .. } = *self;
        let mut warnings = Vec::new();
        warnings.extend(self.unusable.warning_or_error(total, "conversations")?);
        if self.longer_than_context > 0 {
            warnings.push(format!(
                "{} of {total} conversations were longer than the context and were cut after \
                 their first {ctx} tokens; raise --ctx to keep more",
                self.longer_than_context
            ));
        }
        if self.without_scored_token > 0 {
            warnings.push(format!(
                "{} of {total} conversations have no assistant token within the context and were \
                 left out",
                self.without_scored_token
            ));
        }
        if let Some(role) = &self.first_strange_role {
            warnings.push(format!(
                "the role `{role}` is not one that the chat template knows, and its messages are \
                 not scored; write `user` or `assistant` if that was meant"
            ));
        }
        warnings.extend(self.omissions.warnings(total, "conversations"));
        warnings.extend(distinct::warning(self.repeats(), total, "conversations"));
        Ok(warnings)
    }

    /// How many of the usable conversations give the same chunk as an earlier one.
    fn repeats(&self) -> usize {
        let identities: HashSet<&str> = self
            .usable
            .iter()
            .map(|usable| usable.identity.as_str())
            .collect();
        self.usable.len() - identities.len()
    }
}

/// The first role in the conversation that is neither usual nor named by the template.
fn strange_role(conversation: &Conversation, template: &Template) -> Option<String> {
    conversation
        .messages
        .iter()
        .map(|message| message.role.as_str())
        .find(|role| !USUAL_ROLES.contains(role) && !template.mentions(role))
        .map(String::from)
}
