//! A chunk of the corpus, with what is scored in it. Reference files store these types.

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
        Self::marked(tokens, bos, |next| {
            (next > depth).then_some((0, Part::Text))
        })
    }

    /// `mark` says, for the index of a token, whether predicting it is scored.
    pub(super) fn marked(
        tokens: &[u32],
        bos: Option<u32>,
        mark: impl Fn(usize) -> Option<(usize, Part)>,
    ) -> Self {
        let mut scored: Vec<Scored> = Vec::new();
        for (position, (origin, part)) in
            (1..tokens.len()).filter_map(|next| Some((next - 1, mark(next)?)))
        {
            match scored.last_mut() {
                Some(run)
                    if (run.positions.end, run.origin, run.part) == (position, origin, part) =>
                {
                    run.positions.end += 1
                }
                _ => scored.push(Scored {
                    positions: position..position + 1,
                    origin,
                    part,
                }),
            }
        }
        let mut tokens = tokens.to_vec();
        tokens[0] = bos.unwrap_or(tokens[0]);
        Self { tokens, scored }
    }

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
        let chunk = Chunk::plain(&Vec::from_iter(10..522), 256, Some(1));
        assert_eq!(chunk.positions(), Vec::from_iter(256..511));
        assert_eq!(chunk.tokens[..2], [1, 11]);
    }
}
