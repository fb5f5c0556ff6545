//! Scores the continuations of many stems in few batches.
//!
//! Their texts form a tree of tokens, so what they have in common is computed once. Each leaf is a
//! sequence of a unified cache, and a token belongs to all the sequences that grow from it.

use super::stems::{NO_TOKENS, log_probs_of};
use crate::backend::{Continued, Progress, Stem};
use crate::interrupt;
use crate::llama::ROOM_STEP;
use crate::llama::{Batch, Context, Shape};
use anyhow::{Result, ensure};

/// A tree takes no further stems past these. Larger batches are no faster on a CPU, and each token
/// may need a row of logits.
const TREE_TOKENS: usize = 256;
const TREE_LEAVES: usize = 64;
/// Stems join a tree two at a time, since two neighbours may be one question's alternatives.
const STEMS_KEPT_TOGETHER: usize = 2;

/// A token whose log-probability goes into the sum of one continuation.
#[derive(Clone)]
struct Target {
    token: u32,
    stem: usize,
    continuation: usize,
}

#[derive(Clone)]
struct Node {
    token: u32,
    position: usize,
    parent: Option<usize>,
    /// The tokens that this node's logits predict.
    targets: Vec<Target>,
}

/// Each node comes after its parent.
#[derive(Clone, Default)]
pub struct Tree {
    nodes: Vec<Node>,
}

impl Tree {
    /// The trees that hold these stems, in order.
    pub fn all(stems: &[Stem]) -> Vec<Self> {
        let numbered = Vec::from_iter(stems.iter().enumerate());
        let mut trees = Vec::new();
        let mut current = Self::default();
        for neighbours in numbered.chunks(STEMS_KEPT_TOGETHER) {
            let grown = current.clone().with(neighbours);
            let fits = grown.nodes.len() <= TREE_TOKENS && grown.leaves().len() <= TREE_LEAVES;
            if fits || current.nodes.is_empty() {
                current = grown;
            } else {
                trees.push(current);
                current = Self::default().with(neighbours);
            }
        }
        trees.push(current);
        trees
    }

    fn with(mut self, stems: &[(usize, &Stem)]) -> Self {
        for &(place, stem) in stems {
            self.add(place, stem);
        }
        self
    }

    fn add(&mut self, place: usize, stem: &Stem) {
        let mut end_of_stem = None;
        for &token in &stem.tokens {
            end_of_stem = Some(self.child_of(end_of_stem, token));
        }
        let Some(end_of_stem) = end_of_stem else {
            return;
        };

        for (continuation, tokens) in stem.continuations.iter().enumerate() {
            let mut node = end_of_stem;
            for (step, &token) in tokens.iter().enumerate() {
                self.nodes[node].targets.push(Target {
                    token,
                    stem: place,
                    continuation,
                });
                // Nothing is predicted from the last token, so it is never decoded.
                if step + 1 < tokens.len() {
                    node = self.child_of(Some(node), token);
                }
            }
        }
    }

    /// The node with this token after `parent`, which is added if there is none.
    fn child_of(&mut self, parent: Option<usize>, token: u32) -> usize {
        let first_possible = parent.map_or(0, |parent| parent + 1);
        let is_wanted = |node: &Node| node.parent == parent && node.token == token;
        if let Some(offset) = self.nodes[first_possible..].iter().position(is_wanted) {
            return first_possible + offset;
        }
        self.nodes.push(Node {
            token,
            position: parent.map_or(0, |parent| self.nodes[parent].position + 1),
            parent,
            targets: Vec::new(),
        });
        self.nodes.len() - 1
    }

    fn leaves(&self) -> Vec<usize> {
        let mut is_leaf = vec![true; self.nodes.len()];
        for parent in self.nodes.iter().filter_map(|node| node.parent) {
            is_leaf[parent] = false;
        }
        (0..is_leaf.len()).filter(|&node| is_leaf[node]).collect()
    }

    /// For each node, the sequences that pass through it.
    fn sequences(&self) -> Vec<Vec<usize>> {
        let mut sequences = vec![Vec::new(); self.nodes.len()];
        for (sequence, leaf) in self.leaves().into_iter().enumerate() {
            for node in std::iter::successors(Some(leaf), |&node| self.nodes[node].parent) {
                sequences[node].push(sequence);
            }
        }
        sequences
    }

    /// The tokens that it decodes.
    pub fn tokens(&self) -> usize {
        self.nodes.len()
    }

    /// Those of them that need logits.
    pub fn outputs(&self) -> usize {
        let predicting = self.nodes.iter().filter(|node| !node.targets.is_empty());
        predicting.count()
    }

    /// Adds each target's log-probability to `sums`, which has one for each stem's continuations.
    fn score(&self, context: &mut Context, sums: &mut [Vec<f64>]) -> Result<()> {
        context.clear();
        let sequences = self.sequences();
        let step = context.micro_batch;
        for (nodes, sequences) in self.nodes.chunks(step).zip(sequences.chunks(step)) {
            interrupt::check()?;
            let mut batch = Batch::default();
            for (node, sequences) in nodes.iter().zip(sequences) {
                let wants_logits = !node.targets.is_empty();
                batch.push_shared(node.token, node.position, sequences, wants_logits);
            }

            let predicting = nodes.iter().filter(|node| !node.targets.is_empty());
            for (node, logits) in predicting.zip(context.decode(batch)?) {
                let log_prob_of = log_probs_of(logits)?;
                for target in &node.targets {
                    sums[target.stem][target.continuation] += log_prob_of(target.token);
                }
            }
        }
        Ok(())
    }
}

/// A context for all these trees. Its sizes are rounded up, so that the next stems can keep it.
pub fn shape_for(trees: &[Tree], threads: usize) -> Shape {
    let most = |size: fn(&Tree) -> usize| trees.iter().map(size).fold(1, usize::max);
    Shape {
        tokens: most(Tree::tokens).next_multiple_of(ROOM_STEP),
        sequences: most(|tree| tree.leaves().len()).next_multiple_of(TREE_LEAVES),
        unified: true,
        outputs: most(Tree::outputs).next_multiple_of(TREE_TOKENS),
        threads,
    }
}

/// In a context of [`shape_for`] these stems' trees.
pub fn score_all(
    context: &mut Context,
    stems: &[Stem],
    progress: Progress,
) -> Result<Vec<Continued>> {
    let mut sums = Vec::new();
    for stem in stems {
        let has_tokens = !stem.tokens.is_empty() && !stem.continuations.iter().any(Vec::is_empty);
        ensure!(has_tokens, NO_TOKENS);
        sums.push(vec![0.0; stem.continuations.len()]);
    }

    let trees = Tree::all(stems);
    for (done, tree) in (1..).zip(&trees) {
        tree.score(context, &mut sums)?;
        progress(f64::from(done) / trees.len() as f64);
    }
    Ok(sums.into_iter().map(Continued::scored).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stem(tokens: &[u32], continuations: &[&[u32]]) -> Stem {
        Stem {
            tokens: tokens.into(),
            continuations: continuations.iter().map(|tokens| tokens.to_vec()).collect(),
        }
    }

    #[test]
    fn what_texts_have_in_common_is_one_node_of_all_their_sequences() {
        let stems = [
            stem(&[1, 2], &[&[3, 4, 9], &[3, 5, 9], &[6]]),
            stem(&[1, 7], &[&[8]]),
        ];
        let [tree] = &Tree::all(&stems)[..] else {
            panic!("they fit in one tree")
        };
        let tokens = Vec::from_iter(tree.nodes.iter().map(|node| node.token));
        assert_eq!(tokens, [1, 2, 3, 4, 5, 7]);
        let expected: [&[usize]; 6] = [&[0, 1, 2], &[0, 1], &[0, 1], &[0], &[1], &[2]];
        assert_eq!(tree.sequences(), expected);
        assert_eq!(tree.outputs(), 5);
    }

    #[test]
    fn a_full_tree_is_closed_and_a_long_stem_gets_room_of_its_own() {
        let long = |token, length| stem(&vec![token; length], &[&[0]]);
        let stems = [long(1, 100), long(2, 100), long(3, 30), long(4, 600)];
        let trees = Tree::all(&stems);
        assert_eq!(Vec::from_iter(trees.iter().map(Tree::tokens)), [200, 630]);
        assert_eq!(shape_for(&trees, 1).tokens, 768);
    }
}
