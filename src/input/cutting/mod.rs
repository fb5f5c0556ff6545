//! Cuts a corpus into chunks, on llama-perplexity's protocol.
//!
//! A census first counts what the corpus could give, and keeps no tokens. Only the chunks that are
//! then chosen are made, so memory does not grow with the corpus.

mod alignment;
mod chunking;
mod conversations;
pub mod program_text;
mod segments;
mod selection;
mod stream;
mod supply;

pub use chunking::{Chunking, usable_bytes};

use super::corpus::Corpus;
use super::distinct;
use super::template::Template;
use super::{Chunk, Origin};
use crate::llama::Vocab;
use crate::wording::count;
use anyhow::{Result, bail, ensure};
use conversations::{ConversationCensus, ConversationCutter};
use segments::Segment;
use selection::{Candidates, Spacing};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};
use supply::Supply;

/// An interval takes this many chunks. A corpus with fewer is refused, unless fewer were asked for.
const LEAST_CHUNKS: usize = 2;

/// What a corpus could give, whatever number of chunks is asked for.
#[derive(Serialize, Deserialize)]
pub struct Census {
    segments: Vec<Segment>,
    conversations: ConversationCensus,
}

/// The chunks that were chosen from a corpus.
pub struct Cut {
    pub chunks: Vec<Chunk>,
    /// What the `origin` of each scored run in the chunks is an index into.
    pub origins: Vec<Origin>,
    /// The tokens of the whole corpus. `None` if only its start was read.
    pub tokens: Option<usize>,
    pub warnings: Vec<String>,
}

/// Cuts one corpus for one model: first take its [`Self::census`], then [`Self::cut`] it.
pub struct Cutter<'a> {
    pub corpus: &'a Corpus,
    pub vocab: Vocab<'a>,
    /// Needed only if the corpus has conversations.
    pub template: Option<&'a Template>,
    pub chunking: &'a Chunking,
    /// Told the name of each file before it is tokenized.
    pub announce: &'a dyn Fn(&str),
}

impl Cutter<'_> {
    /// Tokenizes the corpus to count what it could give.
    pub fn census(&self) -> Result<Census> {
        ensure!(
            !self.vocab.adds_eos(),
            "this model appends an end token to all text, which the KLD protocol cannot score; \
             use --axes trajectory"
        );
        let most_tokens = if self.corpus.is_excerpt {
            self.chunking.usable_tokens()
        } else {
            usize::MAX
        };
        let segments = segments::count_segments(self, most_tokens)?;
        let conversations = match self.template {
            Some(template) => ConversationCutter::new(self, template)?.census()?,
            None => ConversationCensus::default(),
        };
        Ok(Census {
            segments,
            conversations,
        })
    }

    /// How many chunks the corpus could give.
    pub fn available_chunks(&self, census: &Census) -> Result<usize> {
        Ok(Supply::new(self, census)?.len())
    }

    /// Chooses distinct chunks, some from each source.
    pub fn cut(&self, census: &Census) -> Result<Cut> {
        let mut supply = Supply::new(self, census)?;
        let wanted = self.chunking.chunks.unwrap_or(supply.len());
        let spacing = if self.corpus.documents.len() > 1 {
            Spacing::Spread
        } else {
            Spacing::FromStart
        };
        let selection = selection::select(&mut supply, wanted, spacing)?;

        let mut cut = self.make(&selection, &mut supply)?;
        cut.warnings.extend(supply.warning_of_repeated_windows());
        cut.warnings.extend(supply.warning_of_short_text());
        cut.warnings
            .extend(supply.warnings_of_unscored_sources(&selection));
        Ok(cut)
    }

    /// Takes the first chunks as they come, as llama-perplexity does.
    pub fn cut_in_order(&self, census: &Census) -> Result<Cut> {
        let mut supply = Supply::new(self, census)?;
        let wanted = self.chunking.chunks.unwrap_or(supply.len());
        let selection = Vec::from_iter(0..wanted.min(supply.len()));

        let mut cut = self.make(&selection, &mut supply)?;
        cut.warnings
            .extend(distinct::warning_for(&cut.chunks, "chunks"));
        Ok(cut)
    }

    /// Makes the chunks that stand at these indices of the supply.
    fn make(&self, selection: &[usize], supply: &mut Supply) -> Result<Cut> {
        self.check_length(supply)?;
        let mut warnings = supply.warnings_of_conversations().to_vec();
        warnings.extend(supply.warning_of_repeated_documents());
        if let Some(wanted) = self.chunking.chunks
            && selection.len() < wanted
        {
            warnings.push(format!(
                "the corpus holds only {} of the {wanted} chunks asked for; all of them are scored",
                selection.len()
            ));
        }

        let mut chunks = Vec::new();
        for &index in selection {
            chunks.push(supply.chunk(index)?);
        }
        let origins = self.number_origins(&mut chunks);
        let is_whole = !self.corpus.is_excerpt;
        Ok(Cut {
            chunks,
            origins,
            tokens: is_whole.then_some(supply.token_count()),
            warnings,
        })
    }

    /// Refuses a corpus that gives too few chunks.
    fn check_length(&self, supply: &Supply) -> Result<()> {
        let wanted = self.chunking.chunks.unwrap_or(LEAST_CHUNKS);
        if supply.len() >= wanted.min(LEAST_CHUNKS) {
            return Ok(());
        }
        let Chunking { ctx, depth, .. } = *self.chunking;
        let mut length = format!("{ctx} tokens");
        let mut flag_to_lower = "--ctx";
        if depth > ctx.div_ceil(2) {
            length += &format!(", of which --depth takes {depth}");
            flag_to_lower = "--depth";
        }
        // What the census found of the conversations may be why there are too few chunks.
        let mut findings = String::new();
        for warning in supply.warnings_of_conversations() {
            findings += &format!("\n  {warning}");
        }
        bail!(
            "the corpus is too short: it has {}, or {} of {length}, and an interval takes \
             {LEAST_CHUNKS}; give more text, or lower {flag_to_lower}{findings}",
            count(supply.token_count(), "token"),
            count(supply.len(), "chunk"),
        );
    }

    /// Lists the distinct origins of the chunks, in the corpus's order.
    ///
    /// Chunks are made with a document's index as their origin. This changes it to an index into
    /// that list.
    fn number_origins(&self, chunks: &mut [Chunk]) -> Vec<Origin> {
        let scored_documents: BTreeSet<usize> = chunks
            .iter()
            .flat_map(|chunk| &chunk.scored)
            .map(|run| run.origin)
            .collect();
        let mut origins = Vec::new();
        let mut number_of_origin = HashMap::new();
        let mut number_of_document = HashMap::new();
        for index in scored_documents {
            let document = &self.corpus.documents[index];
            let origin = Origin {
                file: document.file.clone(),
                category: document.category.clone(),
            };
            if !number_of_origin.contains_key(&origin) {
                number_of_origin.insert(origin.clone(), origins.len());
                origins.push(origin.clone());
            }
            number_of_document.insert(index, number_of_origin[&origin]);
        }
        for run in chunks.iter_mut().flat_map(|chunk| &mut chunk.scored) {
            run.origin = number_of_document[&run.origin];
        }
        origins
    }
}
