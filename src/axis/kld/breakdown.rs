//! Where the divergence lies: by confidence, depth, file, category and part, and in which tokens.

use super::record::{Bin, Breakdown, Slice, TokenValues, WorstToken};
use super::summary::ScoredChunk;
use crate::axis::Experiment;
use crate::input::{Part, Scored};
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use crate::stats::sketch::Comparison;
use std::collections::BTreeMap;

const CONFIDENCE_EDGES: [f64; 7] = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0];
const DEPTH_BINS: usize = 8;
const WORST_TOKENS: usize = 10;
/// How much of the text before a worst token is kept.
const CONTEXT_TOKENS: usize = 16;

/// One scored position.
struct Token<'a> {
    chunk: usize,
    position: usize,
    /// The run of scored positions that it lies in.
    run: &'a Scored,
    compared: &'a Comparison,
}

fn tokens<'a>(chunks: &'a [ScoredChunk], experiment: &'a Experiment) -> Vec<Token<'a>> {
    let mut tokens = Vec::new();
    for chunk in chunks {
        let mut comparisons = chunk.tokens.iter();
        for run in &experiment.material.corpus.chunks[chunk.index].scored {
            for (position, compared) in run.positions.clone().zip(&mut comparisons) {
                tokens.push(Token {
                    chunk: chunk.index,
                    position,
                    run,
                    compared,
                });
            }
        }
    }
    tokens
}

pub fn breakdown(chunks: &[ScoredChunk], experiment: &Experiment) -> Breakdown {
    let tokens = tokens(chunks, experiment);
    let origin = |token: &Token| experiment.material.corpus.origins.get(token.run.origin);
    Breakdown {
        by_confidence: bins(&tokens, &CONFIDENCE_EDGES, |token| {
            token.compared.confidence.into()
        }),
        by_depth: bins(&tokens, &depth_edges(&tokens), |token| {
            token.position as f64
        }),
        by_file: slices(&tokens, |token| Some(origin(token)?.file.as_str())),
        by_category: slices(&tokens, |token| origin(token)?.category.as_deref()),
        by_part: slices(&tokens, |token| Some(part_name(token.run.part))),
        worst_tokens: worst_tokens(tokens, experiment),
    }
}

fn part_name(part: Part) -> &'static str {
    match part {
        Part::Text => "text",
        Part::Reasoning => "reasoning",
        Part::Answer => "answer",
        Part::ToolCall => "tool call",
    }
}

fn depth_edges(tokens: &[Token]) -> Vec<f64> {
    let positions = || tokens.iter().map(|token| token.position);
    let first = positions().min().unwrap_or(0);
    let end = positions().max().unwrap_or(0) + 1;
    let starts = (first..end).step_by((end - first).div_ceil(DEPTH_BINS));
    starts.chain([end]).map(|edge| edge as f64).collect()
}

/// Those that hold any token. The first and the last also take what lies beyond the edges.
fn bins(tokens: &[Token], edges: &[f64], value: fn(&Token) -> f64) -> Vec<Bin> {
    let inner_edges = &edges[1..edges.len() - 1];
    let bin_of = |token: &Token| Some(inner_edges.partition_point(|edge| *edge <= value(token)));
    let bin = |(index, group): (usize, Group)| Bin {
        from: edges[index],
        to: edges[index + 1],
        tokens: group.tokens(),
        mean: group.mean_kld(),
    };
    grouped(tokens, bin_of).into_iter().map(bin).collect()
}

fn slices<'a>(tokens: &[Token], name_of: impl Fn(&Token) -> Option<&'a str>) -> Vec<Slice> {
    let slice = |(name, group): (&str, Group)| Slice {
        name: name.into(),
        tokens: group.tokens(),
        mean: group.mean_kld(),
    };
    grouped(tokens, name_of).into_iter().map(slice).collect()
}

/// Some tokens, summed by chunk, since the chunks that hold them are the units.
#[derive(Default)]
struct Group {
    by_chunk: BTreeMap<usize, Sum>,
}

#[derive(Default)]
struct Sum {
    kld: f64,
    tokens: usize,
}

impl Group {
    fn tokens(&self) -> usize {
        self.by_chunk.values().map(|sum| sum.tokens).sum()
    }

    fn mean_kld(&self) -> Estimate {
        let units = self
            .by_chunk
            .values()
            .map(|sum| (sum.kld, sum.tokens as f64));
        Mean::ratio(units).multiplicative()
    }
}

fn grouped<K: Ord>(tokens: &[Token], key_of: impl Fn(&Token) -> Option<K>) -> BTreeMap<K, Group> {
    let mut groups = BTreeMap::<K, Group>::new();
    for token in tokens {
        let Some(key) = key_of(token) else { continue };
        let group = groups.entry(key).or_default();
        let sum = group.by_chunk.entry(token.chunk).or_default();
        sum.kld += token.compared.kld;
        sum.tokens += 1;
    }
    groups
}

fn worst_tokens(mut tokens: Vec<Token>, experiment: &Experiment) -> Vec<WorstToken> {
    tokens.retain(|token| token.compared.kld > 0.0);
    tokens.sort_by(|a, b| b.compared.kld.total_cmp(&a.compared.kld));
    tokens.truncate(WORST_TOKENS);
    let pieces = &experiment.pieces;
    let in_percent = |probability: f32| 100.0 * f64::from(probability);
    let shown = |token: Token| {
        let ids = &experiment.material.corpus.chunks[token.chunk].tokens;
        let next = token.position + 1;
        WorstToken {
            chunk: token.chunk,
            position: token.position,
            kld: token.compared.kld,
            context: pieces.spelled(&ids[next.saturating_sub(CONTEXT_TOKENS)..next]),
            actual: pieces.spelled(&[ids[next]]),
            reference_top: pieces.spelled(&[token.compared.reference_top]),
            candidate_top: pieces.spelled(&[token.compared.candidate_top]),
            probability_reference_pct: Some(in_percent(token.compared.confidence)),
            probability_pct: token.compared.candidate_confidence.map(in_percent),
        }
    };
    tokens.into_iter().map(shown).collect()
}

pub fn per_token(chunks: &[ScoredChunk], experiment: &Experiment) -> Vec<TokenValues> {
    let values = |Token {
                      chunk,
                      position,
                      compared,
                      ..
                  }| {
        let token = experiment.material.corpus.chunks[chunk].tokens[position + 1];
        TokenValues {
            chunk,
            position,
            token,
            text: experiment.pieces.text(&[token]),
            kld: compared.kld,
            log_prob: compared.candidate_log_prob,
            log_prob_reference: compared.reference_log_prob,
            confidence: compared.confidence.into(),
            same_top: compared.reference_top == compared.candidate_top,
        }
    };
    tokens(chunks, experiment).into_iter().map(values).collect()
}
