//! What a backend is given to measure.

use crate::input::{Chunk, Question};
use serde::{Deserialize, Serialize};

/// The input of one measurement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    Chunk(Chunk),
    Group(Group),
    Stems(Stems),
}

/// Prompts that are decoded together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub questions: Vec<Question>,
    /// The most tokens in an answer.
    pub n_predict: usize,
    /// Whether they are decoded as under protocol 1, whose answers they are held against: all in
    /// one context, and with no token suppressed.
    pub follows_protocol_1: bool,
    /// Whether the tokens that all its prompts start with may be computed once.
    pub shares_prefix: bool,
    /// Whether the answers are read for what they say, so that markers and calls must stay in them.
    pub is_graded: bool,
}

/// Texts that are continued one after another. Neighbours that start alike share that work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stems {
    pub stems: Vec<Stem>,
    /// The most tokens that the model writes after each. With 0, it only scores the given
    /// continuations.
    pub n_predict: usize,
    /// A regular expression. The model may stop once what it has written matches.
    pub stop_pattern: Option<String>,
}

/// The start of a text, and the ways of going on whose probability is wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stem {
    pub tokens: Vec<u32>,
    pub continuations: Vec<Vec<u32>>,
}

impl Stems {
    /// The most tokens that follow any stem, written or given.
    pub fn longest_continuation(&self) -> usize {
        let given = self.stems.iter().flat_map(|stem| &stem.continuations);
        given.map(Vec::len).fold(self.n_predict, usize::max)
    }
}

impl Content {
    /// The chunk of the corpus, if it is one.
    pub fn chunk(&self) -> Option<&Chunk> {
        match self {
            Self::Chunk(chunk) => Some(chunk),
            Self::Group(_) | Self::Stems(_) => None,
        }
    }

    /// For work that only prompts can be given to.
    pub fn group(&self) -> anyhow::Result<&Group> {
        match self {
            Self::Group(group) => Ok(group),
            Self::Chunk(_) | Self::Stems(_) => anyhow::bail!("only prompts can be sampled"),
        }
    }

    /// The length of each sequence that is prefilled.
    pub fn prefill_lengths(&self) -> Vec<usize> {
        match self {
            Self::Chunk(chunk) => vec![chunk.tokens.len()],
            Self::Group(group) => group
                .questions
                .iter()
                .map(|question| question.tokens.len())
                .collect(),
            Self::Stems(stems) => stems.stems.iter().map(|stem| stem.tokens.len()).collect(),
        }
    }

    /// The most steps that are decoded after that.
    pub fn decode_steps(&self) -> usize {
        match self {
            Self::Chunk(_) => 0,
            Self::Group(group) => group.n_predict,
            Self::Stems(stems) => stems.n_predict,
        }
    }

    /// The most positions at which two sides' predictions are compared.
    pub fn compared_positions(&self) -> usize {
        match self {
            Self::Chunk(chunk) => chunk.positions().len(),
            Self::Group(group) => group.questions.len() * group.n_predict,
            Self::Stems(_) => 0,
        }
    }

    /// How deep in the context it goes. A stem counts without the few tokens after it.
    pub fn depth(&self) -> usize {
        let longest = self.prefill_lengths().into_iter().max().unwrap_or(0);
        match self {
            Self::Chunk(_) | Self::Stems(_) => longest,
            Self::Group(group) => longest + group.n_predict,
        }
    }
}
