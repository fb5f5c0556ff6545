//! Comparing two candidates on the chunks or prompts that both ran.

use super::{Candidate, ChunkValues, Kld, Record, Trajectory};
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use std::collections::HashMap;

pub fn chunks<'a>(ours: &'a Kld, theirs: &'a Kld) -> Vec<(&'a ChunkValues, &'a ChunkValues)> {
    let identity = |chunk: &'a ChunkValues| (chunk.chunk, chunk.tokens_hash.as_str(), chunk.tokens);
    let by_identity: HashMap<_, _> = theirs.per_chunk.iter().map(|chunk| (identity(chunk), chunk)).collect();
    ours.per_chunk.iter().filter_map(|chunk| Some((chunk, *by_identity.get(&identity(chunk))?))).collect()
}

/// The mean of `ours - factor x theirs` in KLD, chunk by chunk.
pub fn difference(ours: &Kld, theirs: &Kld, factor: f64) -> Option<Mean> {
    let pairs = chunks(ours, theirs);
    let resolution = ours.resolution.unwrap_or(0.0) + theirs.resolution.unwrap_or(0.0);
    (!pairs.is_empty()).then(|| {
        Mean::weighted(pairs.iter().map(|(a, b)| (a.kld - factor * b.kld, a.tokens as f64)))
            .widened(resolution)
    })
}

/// Whether a paired test fails to tell the two apart in KLD.
pub fn indistinguishable(a: &Candidate, b: &Candidate) -> bool {
    let paired = a.kld.ok().zip(b.kld.ok()).and_then(|(a, b)| difference(a, b, 1.0));
    paired.is_some_and(|paired| paired.symmetric().ci95.is_none_or(|[low, high]| low <= 0.0 && 0.0 <= high))
}

/// `None` when the floor is 0, or lost in a program's rounding.
pub fn floor_multiple(kld: &Kld, floor: &Kld) -> Option<Estimate> {
    let units = chunks(kld, floor)
        .into_iter()
        .map(|(ours, floor)| (ours.kld * ours.tokens as f64, floor.kld * ours.tokens as f64));
    multiple(units.collect()).filter(|_| floor.mean.value > floor.resolution.unwrap_or(0.0))
}

pub fn decode_floor_multiple(trajectory: &Trajectory, floor: &Trajectory) -> Option<Estimate> {
    let pairs = trajectory.per_prompt.iter().zip(&floor.per_prompt);
    multiple(
        pairs
            .map(|(ours, floor)| {
                Some((
                    ours.mean_kld? * ours.reference_steps as f64,
                    floor.mean_kld? * floor.reference_steps as f64,
                ))
            })
            .collect::<Option<_>>()?,
    )
}

fn multiple(units: Vec<(f64, f64)>) -> Option<Estimate> {
    (units.iter().map(|unit| unit.1).sum::<f64>() > 0.0).then(|| Mean::ratio(units).multiplicative())
}

/// What keeps two runs' chunks from being paired. The llama.cpp build is no such thing.
pub fn differences(ours: &Record, theirs: &Record) -> Vec<String> {
    let corpus = |record: &Record| {
        record.provenance.corpus.as_ref().map_or("none".into(), |corpus| format!("{:.12}", corpus.sha256))
    };
    let aspects = |record: &Record| {
        let settings = &record.settings;
        [
            ("the protocol", record.protocol.to_string()),
            ("the backend", format!("{:?}", settings.backend).to_lowercase()),
            ("the corpus", corpus(record)),
            ("--ctx", settings.ctx.to_string()),
            ("--depth", settings.depth.to_string()),
            ("--exact", settings.exact.to_string()),
            ("--parse-special", settings.parse_special.to_string()),
        ]
    };
    let mut found: Vec<String> = aspects(ours)
        .into_iter()
        .zip(aspects(theirs))
        .filter(|(a, b)| a != b)
        .map(|((name, a), (_, b))| format!("{name} ({a} against {b})"))
        .collect();
    let [a, b] =
        [ours, theirs].map(|record| record.candidates.iter().find_map(|candidate| candidate.kld.ok()));
    if let (true, Some(a), Some(b)) = (found.is_empty(), a, b) {
        let common = a
            .per_chunk
            .iter()
            .filter(|chunk| b.per_chunk.iter().any(|other| other.chunk == chunk.chunk))
            .count();
        found.extend(
            (chunks(a, b).len() < common)
                .then(|| "the tokens (the same text was tokenized or cut differently)".into()),
        );
    }
    found
}
