//! A chunk of the corpus, with what is scored in it.

use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Tokens that are decoded together on an empty cache.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub tokens: Vec<u32>,
    /// The runs of positions that are scored, in ascending order.
    pub scored: Vec<Scored>,
}

/// A run of positions in a chunk. The logits at each are scored against the token after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scored {
    pub positions: Range<usize>,
    /// An index into the corpus's origins.
    pub origin: usize,
    pub part: Part,
}

/// The kind of text that a scored token belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// A plain document. The other parts are what an assistant wrote in a conversation.
    Text,
    Reasoning,
    Answer,
    ToolCall,
}

/// Where scored text came from, so that results can be broken down by file and by category.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub file: String,
    pub category: Option<String>,
}

/// What the prediction of one token is counted under.
pub(super) struct Mark {
    pub origin: usize,
    pub part: Part,
}

impl Chunk {
    /// Plain text from one source, scored from position `depth` on.
    ///
    /// The model's opening token `bos`, if it has one, overwrites the first token.
    pub fn plain(tokens: &[u32], depth: usize, bos: Option<u32>) -> Self {
        Self::marked(tokens, bos, |index| {
            (index > depth).then_some(Mark {
                origin: 0,
                part: Part::Text,
            })
        })
    }

    /// A chunk that scores the prediction of each token for whose index `mark_of` gives a mark.
    ///
    /// The model's opening token `bos`, if it has one, overwrites the first token.
    pub(super) fn marked(
        tokens: &[u32],
        bos: Option<u32>,
        mark_of: impl Fn(usize) -> Option<Mark>,
    ) -> Self {
        let mut chunk = Self {
            tokens: tokens.to_vec(),
            scored: Vec::new(),
        };
        if let Some(bos) = bos {
            chunk.tokens[0] = bos;
        }
        for predicted in 1..tokens.len() {
            if let Some(mark) = mark_of(predicted) {
                chunk.score(predicted - 1, mark);
            }
        }
        chunk
    }

    /// Adds a position to the last run if it continues that run, or else starts a new one.
    fn score(&mut self, position: usize, Mark { origin, part }: Mark) {
        if let Some(run) = self.scored.last_mut()
            && run.positions.end == position
            && run.origin == origin
            && run.part == part
        {
            run.positions.end += 1;
        } else {
            self.scored.push(Scored {
                positions: position..position + 1,
                origin,
                part,
            });
        }
    }

    /// Whether each scored position has a token after it. One from a file may not.
    pub fn is_sound(&self) -> bool {
        let is_within = |run: &Scored| run.positions.end < self.tokens.len();
        self.scored.iter().all(is_within)
    }

    /// Every scored position, in ascending order.
    pub fn positions(&self) -> Vec<usize> {
        self.scored
            .iter()
            .flat_map(|run| run.positions.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_half_is_scored_and_the_opening_token_overwrites_the_first() {
        let tokens = Vec::from_iter(10..522);
        let chunk = Chunk::plain(&tokens, 256, Some(1));
        assert_eq!(chunk.positions(), Vec::from_iter(256..511));
        assert_eq!(chunk.tokens[..2], [1, 11]);
    }

    #[test]
    fn the_last_token_cannot_be_scored() {
        let mut chunk = Chunk::plain(&[5, 6, 7, 8], 1, None);
        assert!(chunk.is_sound());
        chunk.scored[0].positions.end += 1;
        assert!(!chunk.is_sound());
    }
}
