//! Every chunk that a corpus could give, each made only when it is asked for.

use super::conversations::{ConversationCutter, UsableConversation};
use super::selection::Candidates;
use super::stream::Stream;
use super::{Census, Cutter};
use crate::input::Chunk;
use crate::input::distinct::{self, ScoredText, Unit};
use anyhow::Result;
use std::collections::{BTreeSet, HashSet};

/// The chunks by index: first the windows of the corpus's plain text, then its conversations.
pub struct Supply<'a> {
    cutter: &'a Cutter<'a>,
    census: &'a Census,
    stream: Stream<'a>,
    conversation_cutter: Option<ConversationCutter<'a>>,
    /// How many whole chunks the plain text fills.
    windows: usize,
    /// How many of those the selection has tokenized to see whether they are new.
    windows_seen: usize,
    /// The identities of the windows seen that held new text.
    distinct_windows: HashSet<String>,
    scored_text: ScoredText,
}

impl<'a> Supply<'a> {
    pub fn new(cutter: &'a Cutter<'a>, census: &'a Census) -> Result<Self> {
        let stream = Stream::new(cutter, &census.segments);
        let conversation_cutter = match cutter.template {
            Some(template) => Some(ConversationCutter::new(cutter, template)?),
            None => None,
        };
        Ok(Self {
            cutter,
            census,
            windows: stream.token_count() / cutter.chunking.ctx,
            stream,
            conversation_cutter,
            windows_seen: 0,
            distinct_windows: HashSet::new(),
            scored_text: ScoredText::default(),
        })
    }

    /// The tokens that the census counted, in plain text and conversations together.
    pub fn token_count(&self) -> usize {
        self.stream.token_count() + self.census.conversations.tokens
    }

    /// Makes one chunk. Its origins are indices of documents.
    pub fn chunk(&mut self, index: usize) -> Result<Chunk> {
        match (self.conversation_at(index), &self.conversation_cutter) {
            (Some(conversation), Some(cutter)) => cutter.chunk(conversation.document),
            _ => self.stream.window(index),
        }
    }

    /// `None` where the index is that of a window.
    fn conversation_at(&self, index: usize) -> Option<&'a UsableConversation> {
        let number = index.checked_sub(self.windows)?;
        Some(&self.census.conversations.usable[number])
    }

    /// `None` for a window that mostly holds text which is scored elsewhere.
    fn identity_of_window(&mut self, index: usize) -> Result<Option<String>> {
        if index > 0 && self.stream.is_mostly_repeated(index) {
            return Ok(None);
        }
        let window = self.stream.window(index)?;
        self.windows_seen += 1;
        let depth = self.cutter.chunking.depth;
        if !self.scored_text.add_if_new(&window.tokens, depth) {
            return Ok(None);
        }
        let identity = window.identity();
        self.distinct_windows.insert(identity.clone());
        Ok(Some(identity))
    }

    /// What the census had to say of the conversations.
    pub fn warnings_of_conversations(&self) -> &[String] {
        &self.census.conversations.warnings
    }

    pub fn warning_of_repeated_documents(&self) -> Option<String> {
        self.stream.warning_of_repeats()
    }

    /// Covers the windows that the selection has looked at.
    pub fn warning_of_repeated_windows(&self) -> Option<String> {
        let repeats = self.windows_seen - self.distinct_windows.len();
        distinct::warning(repeats, self.windows_seen, "chunks")
    }

    /// A warning if there is plain text, but too little of it for one window.
    pub fn warning_of_short_text(&self) -> Option<String> {
        if self.windows > 0 || self.stream.token_count() == 0 {
            return None;
        }
        Some(format!(
            "the corpus's plain text is shorter than one chunk of {} tokens, so only its \
             conversations are scored",
            self.cutter.chunking.ctx
        ))
    }

    /// A warning for each source of which the selected chunks score nothing.
    pub fn warnings_of_unscored_sources(&self, selection: &[usize]) -> Vec<String> {
        let scored: BTreeSet<usize> = selection
            .iter()
            .flat_map(|&index| self.sources(index))
            .collect();
        let mut warnings = Vec::new();
        for (source, name) in self.cutter.corpus.sources.iter().enumerate() {
            if !scored.contains(&source) {
                warnings.push(format!(
                    "nothing of {name} is scored: it is too short, repeats other text, or needs \
                     more --chunks"
                ));
            }
        }
        warnings
    }
}

impl Candidates for Supply<'_> {
    fn len(&self) -> usize {
        self.windows + self.census.conversations.usable.len()
    }

    fn identity(&mut self, index: usize) -> Result<Option<String>> {
        match self.conversation_at(index) {
            Some(conversation) => Ok(Some(conversation.identity.clone())),
            None => self.identity_of_window(index),
        }
    }

    fn sources(&self, index: usize) -> BTreeSet<usize> {
        let documents = match self.conversation_at(index) {
            Some(conversation) => vec![conversation.document],
            None => self.stream.scored_documents(index),
        };
        documents
            .into_iter()
            .map(|document| self.cutter.corpus.documents[document].source)
            .collect()
    }

    fn source_count(&self) -> usize {
        self.cutter.corpus.sources.len()
    }
}
