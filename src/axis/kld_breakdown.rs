//! Where the divergence lies: by confidence, depth, file, category and part, and in which tokens.

use super::Basis;
use crate::input::{Part, Scored};
use crate::record::{Bin, Breakdown, Slice, TokenValues, WorstToken};
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use crate::stats::sketch::Comparison;
use std::collections::BTreeMap;

const CONFIDENCE_EDGES: [f64; 7] = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0];
const DEPTH_BINS: usize = 8;
const WORST_TOKENS: usize = 10;
const CONTEXT_TOKENS: usize = 16;

struct Token<'a> {
    chunk: usize,
    position: usize,
    run: &'a Scored,
    compared: &'a Comparison,
}

fn tokens<'a>(chunks: &'a [(usize, Vec<Comparison>)], basis: Basis<'a>) -> Vec<Token<'a>> {
    chunks
        .iter()
        .flat_map(|(chunk, compared)| {
            let places = basis.material.chunks[*chunk]
                .scored
                .iter()
                .flat_map(|run| run.positions.clone().map(move |position| (position, run)));
            places
                .zip(compared)
                .map(|((position, run), compared)| Token {
                    chunk: *chunk,
                    position,
                    run,
                    compared,
                })
        })
        .collect()
}

/// Each key's number of tokens and mean KLD, with the chunks that hold it as the units.
fn grouped<'a, K: Ord>(
    tokens: &[Token<'a>],
    key: impl Fn(&Token<'a>) -> Option<K>,
) -> impl Iterator<Item = (K, usize, Estimate)> {
    let mut groups: BTreeMap<K, BTreeMap<usize, (f64, f64)>> = BTreeMap::new();
    for token in tokens {
        if let Some(key) = key(token) {
            let sums = groups
                .entry(key)
                .or_default()
                .entry(token.chunk)
                .or_default();
            *sums = (sums.0 + token.compared.kld, sums.1 + 1.0);
        }
    }
    groups.into_iter().map(|(key, chunks)| {
        (
            key,
            chunks.values().map(|sums| sums.1 as usize).sum(),
            Mean::ratio(chunks.into_values()).multiplicative(),
        )
    })
}

pub fn breakdown(chunks: &[(usize, Vec<Comparison>)], basis: Basis) -> Breakdown {
    let mut tokens = tokens(chunks, basis);
    let bins = |edges: &[f64], value: fn(&Token) -> f64| {
        let bin = |token: &Token| {
            Some(edges[1..edges.len() - 1].partition_point(|edge| *edge <= value(token)))
        };
        grouped(&tokens, bin)
            .map(|(bin, tokens, mean)| Bin {
                from: edges[bin],
                to: edges[bin + 1],
                tokens,
                mean,
            })
            .collect()
    };
    let slices = |name: &dyn Fn(&Scored) -> Option<String>| {
        grouped(&tokens, |token| name(token.run))
            .map(|(name, tokens, mean)| Slice { name, tokens, mean })
            .collect()
    };
    let positions = || tokens.iter().map(|token| token.position);
    let (first, end) = (
        positions().min().unwrap_or(0),
        positions().max().unwrap_or(0) + 1,
    );
    let depth_edges: Vec<f64> = (first..end)
        .step_by((end - first).div_ceil(DEPTH_BINS))
        .chain([end])
        .map(|edge| edge as f64)
        .collect();
    let origins = &basis.material.origins;
    let part = |part| match part {
        Part::Text => "text",
        Part::Reasoning => "reasoning",
        Part::Answer => "answer",
        Part::ToolCall => "tool call",
    };
    let mut breakdown = Breakdown {
        by_confidence: bins(&CONFIDENCE_EDGES, |token| token.compared.confidence.into()),
        by_depth: bins(&depth_edges, |token| token.position as f64),
        by_file: slices(&|run| Some(origins.get(run.origin)?.file.clone())),
        by_category: slices(&|run| origins.get(run.origin)?.category.clone()),
        by_part: slices(&|run| Some(part(run.part).into())),
        worst_tokens: Vec::new(),
    };
    tokens.sort_by(|a, b| b.compared.kld.total_cmp(&a.compared.kld));
    for &Token {
        chunk,
        position,
        compared,
        ..
    } in tokens
        .iter()
        .take(WORST_TOKENS)
        .filter(|token| token.compared.kld > 0.0)
    {
        let ids = &basis.material.chunks[chunk].tokens;
        breakdown.worst_tokens.push(WorstToken {
            chunk,
            position,
            kld: compared.kld,
            context: basis
                .pieces
                .text(&ids[(position + 1).saturating_sub(CONTEXT_TOKENS)..=position]),
            actual: basis.pieces.text(&[ids[position + 1]]),
            reference_top: basis.pieces.text(&[compared.reference_top]),
            candidate_top: basis.pieces.text(&[compared.candidate_top]),
        });
    }
    breakdown
}

pub fn per_token(chunks: &[(usize, Vec<Comparison>)], basis: Basis) -> Vec<TokenValues> {
    tokens(chunks, basis)
        .into_iter()
        .map(
            |Token {
                 chunk,
                 position,
                 compared,
                 ..
             }| {
                let token = basis.material.chunks[chunk].tokens[position + 1];
                TokenValues {
                    chunk,
                    position,
                    token,
                    text: basis.pieces.text(&[token]),
                    kld: compared.kld,
                    log_prob: compared.candidate_log_prob,
                    log_prob_reference: compared.reference_log_prob,
                    confidence: compared.confidence.into(),
                    same_top: compared.reference_top == compared.candidate_top,
                }
            },
        )
        .collect()
}
