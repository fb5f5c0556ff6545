//! Cuts a corpus into chunks, on llama-perplexity's protocol.
//!
//! A census first counts what the corpus could give, and keeps no tokens. Only the chunks that are then
//! chosen are made, so memory does not grow with the corpus.

mod conversations;
pub mod program_text;
mod selection;
mod stream;

use super::corpus::Corpus;
use super::distinct::{self, ScoredText, Unit};
use super::template::Template;
use super::{Chunk, Origin};
use crate::llama::Vocab;
use crate::model::ModelFile;
use crate::model::gguf::Value;

use crate::wording::count;
use anyhow::{Result, bail, ensure};
use conversations::{ConversationCensus, ConversationCutter};
use selection::Candidates;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap, HashSet};
use stream::{Segment, Stream};

/// A document up to this size is tokenized whole, so that the record can give its tokens.
const ALWAYS_COUNTED_BYTES: usize = 2 << 20;
/// Of a longer one, this many times the chunks wanted are looked at, in case some repeat.
const SPARE_FACTOR: usize = 4;

/// How a corpus is to be cut.
#[derive(Clone, Copy)]
pub struct Chunking {
    /// Tokens in a chunk.
    pub ctx: usize,
    /// Tokens of plain text that a chunk prefills before scoring starts.
    pub depth: usize,
    /// Chunks asked for; `None` for all.
    pub chunks: Option<usize>,
    pub parse_special: bool,
}

/// What a corpus could give, whatever number of chunks is asked for.
#[derive(Serialize, Deserialize)]
pub struct Census {
    segments: Vec<Segment>,
    conversations: ConversationCensus,
}

pub struct Cut {
    pub chunks: Vec<Chunk>,
    pub origins: Vec<Origin>,
    /// Of the whole corpus, unless only its start was read.
    pub tokens: Option<usize>,
    pub warnings: Vec<String>,
}

/// The most tokens of a single document that a run can use. `None` if it wants all.
fn usable_tokens(chunking: &Chunking) -> Option<usize> {
    chunking
        .chunks?
        .checked_mul(SPARE_FACTOR)?
        .checked_mul(chunking.ctx)
}

/// How much of a single document is sure to hold all that a run can use.
pub fn usable_bytes(model: &ModelFile, chunking: &Chunking) -> usize {
    let lengths = model
        .vocabulary()
        .iter()
        .filter_map(Value::as_text)
        .map(str::len);
    let longest_token = lengths.max().unwrap_or(1);
    let needed =
        usable_tokens(chunking).map_or(usize::MAX, |tokens| tokens.saturating_mul(longest_token));
    needed.max(ALWAYS_COUNTED_BYTES)
}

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
    pub fn census(&self) -> Result<Census> {
        ensure!(
            !self.vocab.adds_eos(),
            "this model appends an end token to all text, which the KLD protocol cannot score; use --axes trajectory"
        );
        let most_tokens = usable_tokens(self.chunking).filter(|_| self.corpus.is_excerpt);
        let segments = stream::count_segments(self, most_tokens.unwrap_or(usize::MAX))?;
        let conversations = match self.template {
            Some(template) => ConversationCutter::new(self, template)?.census()?,
            None => ConversationCensus::default(),
        };
        Ok(Census {
            segments,
            conversations,
        })
    }

    /// Distinct chunks, some from each source.
    pub fn cut(&self, census: &Census) -> Result<Cut> {
        let mut supply = Supply::new(self, census)?;
        let wanted = self.chunking.chunks.unwrap_or(supply.len());
        let selection = selection::select(&mut supply, wanted, self.corpus.documents.len() > 1)?;
        let mut cut = self.make(&selection, &mut supply)?;
        let repeats = supply.windows_seen - supply.distinct_windows.len();
        cut.warnings
            .extend(distinct::warning(repeats, supply.windows_seen, "chunks"));
        let scored_sources = selection
            .iter()
            .flat_map(|&index| supply.sources(index))
            .collect();
        cut.warnings
            .extend(self.unscored_sources(&scored_sources, &supply));
        Ok(cut)
    }

    /// The first chunks as they come, which is all that llama-perplexity can do.
    pub fn cut_in_order(&self, census: &Census) -> Result<Cut> {
        let mut supply = Supply::new(self, census)?;
        let selection =
            Vec::from_iter(0..supply.len().min(self.chunking.chunks.unwrap_or(usize::MAX)));
        let mut cut = self.make(&selection, &mut supply)?;
        if let Some(repeats) = distinct::warning_for(&cut.chunks, "chunks") {
            cut.warnings.push(format!(
                "{repeats} in a verdict, but llama-perplexity's own figures count them all"
            ));
        }
        Ok(cut)
    }

    fn make(&self, selection: &[usize], supply: &mut Supply) -> Result<Cut> {
        let conversations = &supply.census.conversations;
        let tokens = supply.stream.tokens() + conversations.tokens;
        let mut warnings = conversations.warnings.clone();
        self.check_length(supply.len(), tokens, &warnings)?;
        warnings.extend(supply.stream.warning_of_repeats());
        if let Some(wanted) = self
            .chunking
            .chunks
            .filter(|wanted| selection.len() < *wanted)
        {
            warnings.push(format!(
                "the corpus holds only {} of the {wanted} chunks asked for; all of them are scored",
                selection.len()
            ));
        }
        let mut chunks = selection
            .iter()
            .map(|&index| supply.chunk(index))
            .collect::<Result<Vec<_>>>()?;
        let origins = self.number_origins(&mut chunks);
        Ok(Cut {
            chunks,
            origins,
            tokens: Some(tokens).filter(|_| !self.corpus.is_excerpt),
            warnings,
        })
    }

    /// What the census found of the conversations may be why there are too few chunks.
    fn check_length(&self, chunks: usize, tokens: usize, findings: &[String]) -> Result<()> {
        let Chunking { ctx, depth, .. } = *self.chunking;
        if chunks >= self.chunking.chunks.unwrap_or(2).min(2) {
            return Ok(());
        }
        let (length, remedy) = if depth > ctx.div_ceil(2) {
            (
                format!("{ctx} tokens, of which --depth takes {depth}"),
                "--depth",
            )
        } else {
            (format!("{ctx} tokens"), "--ctx")
        };
        bail!(
            "the corpus is too short: it has {}, or {} of {length}, and an interval takes 2; give more text, or lower {remedy}{}",
            count(tokens, "token"),
            count(chunks, "chunk"),
            findings
                .iter()
                .map(|finding| format!("\n  {finding}"))
                .collect::<String>()
        );
    }

    fn unscored_sources(&self, scored: &BTreeSet<usize>, supply: &Supply) -> Vec<String> {
        let mut warnings = Vec::new();
        if supply.windows == 0 && supply.stream.tokens() > 0 {
            warnings.push(format!(
                "the corpus's plain text is shorter than one chunk of {} tokens, so only its conversations are scored",
                self.chunking.ctx
            ));
        }
        let unscored = self
            .corpus
            .sources
            .iter()
            .enumerate()
            .filter(|(source, _)| !scored.contains(source));
        warnings.extend(unscored.map(|(_, name)| {
            format!(
                "nothing of {name} is scored: it is too short, repeats other text, or needs more --chunks"
            )
        }));
        warnings
    }

    /// Chunks are made with a document's index as their origin. This makes it an index into the result.
    fn number_origins(&self, chunks: &mut [Chunk]) -> Vec<Origin> {
        let documents: BTreeSet<usize> = chunks
            .iter()
            .flat_map(|chunk| &chunk.scored)
            .map(|run| run.origin)
            .collect();
        let mut origins = Vec::new();
        let mut numbers = HashMap::new();
        let mut number_of_document = HashMap::new();
        for index in documents {
            let document = &self.corpus.documents[index];
            let origin = Origin {
                file: document.file.clone(),
                category: document.category.clone(),
            };
            let number = *numbers.entry(origin.clone()).or_insert(origins.len());
            if number == origins.len() {
                origins.push(origin);
            }
            number_of_document.insert(index, number);
        }
        for run in chunks.iter_mut().flat_map(|chunk| &mut chunk.scored) {
            run.origin = number_of_document[&run.origin];
        }
        origins
    }
}

/// Every chunk that the corpus could give: the windows of its plain text, then its conversations.
struct Supply<'a> {
    cutter: &'a Cutter<'a>,
    census: &'a Census,
    stream: Stream<'a>,
    conversations: Option<ConversationCutter<'a>>,
    windows: usize,
    windows_seen: usize,
    /// The identities of the windows seen that held new text.
    distinct_windows: HashSet<String>,
    scored_text: ScoredText,
}

impl<'a> Supply<'a> {
    fn new(cutter: &'a Cutter<'a>, census: &'a Census) -> Result<Self> {
        let stream = Stream::new(cutter, &census.segments);
        Ok(Self {
            cutter,
            census,
            windows: stream.tokens() / cutter.chunking.ctx,
            stream,
            conversations: cutter
                .template
                .map(|template| ConversationCutter::new(cutter, template))
                .transpose()?,
            windows_seen: 0,
            distinct_windows: HashSet::new(),
            scored_text: ScoredText::default(),
        })
    }

    fn chunk(&mut self, index: usize) -> Result<Chunk> {
        match (index.checked_sub(self.windows), &self.conversations) {
            (Some(number), Some(conversations)) => {
                conversations.chunk(self.census.conversations.usable[number].document)
            }
            _ => self.stream.window(index),
        }
    }
}

impl Candidates for Supply<'_> {
    fn len(&self) -> usize {
        self.windows + self.census.conversations.usable.len()
    }

    fn identity(&mut self, index: usize) -> Result<Option<String>> {
        if let Some(number) = index.checked_sub(self.windows) {
            return Ok(Some(
                self.census.conversations.usable[number].identity.clone(),
            ));
        }
        if index > 0 && self.stream.is_mostly_repeated(index) {
            return Ok(None);
        }
        let window = self.stream.window(index)?;
        self.windows_seen += 1;
        if !self
            .scored_text
            .add_if_new(&window.tokens, self.cutter.chunking.depth)
        {
            return Ok(None);
        }
        self.distinct_windows.insert(window.identity());
        Ok(Some(window.identity()))
    }

    fn sources(&self, index: usize) -> BTreeSet<usize> {
        let documents = match index.checked_sub(self.windows) {
            Some(number) => vec![self.census.conversations.usable[number].document],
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
