//! Comparing two candidates on the chunks or prompts that both ran.

use super::{Candidate, ChunkValues, Kld, Record, Trajectory, is_known_protocol};
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use std::collections::{HashMap, HashSet};

/// What a chunk is known by in any run, wherever it stands there.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ChunkIdentity {
    pub tokens_hash: String,
    pub scored_tokens: usize,
}

impl ChunkIdentity {
    fn of(chunk: &ChunkValues) -> Self {
        Self {
            tokens_hash: chunk.tokens_hash.clone(),
            scored_tokens: chunk.tokens,
        }
    }
}

/// The chunks with the same tokens on both sides, each once.
pub fn chunks<'a>(ours: &'a Kld, theirs: &'a Kld) -> Vec<(&'a ChunkValues, &'a ChunkValues)> {
    let mut unpaired: HashMap<_, _> = theirs
        .per_chunk
        .iter()
        .map(|chunk| (ChunkIdentity::of(chunk), chunk))
        .collect();
    ours.per_chunk
        .iter()
        .filter_map(|chunk| Some((chunk, unpaired.remove(&ChunkIdentity::of(chunk))?)))
        .collect()
}

/// The chunks of one run that its floor ran too.
pub fn floor_chunks<'a>(ours: &'a Kld, floor: &'a Kld) -> Vec<(&'a ChunkValues, &'a ChunkValues)> {
    let by_place: HashMap<_, _> = floor
        .per_chunk
        .iter()
        .map(|chunk| (chunk.chunk, chunk))
        .collect();
    let pairs = ours
        .per_chunk
        .iter()
        .filter_map(|chunk| Some((chunk, *by_place.get(&chunk.chunk)?)));
    pairs
        .filter(|(ours, floor)| ChunkIdentity::of(ours) == ChunkIdentity::of(floor))
        .collect()
}

/// The mean of `ours - factor x theirs` in KLD, chunk by chunk.
pub fn difference(ours: &Kld, theirs: &Kld, factor: f64) -> Option<Mean> {
    let pairs = chunks(ours, theirs);
    let resolution = ours.resolution.unwrap_or(0.0) + theirs.resolution.unwrap_or(0.0);
    (!pairs.is_empty()).then(|| {
        Mean::weighted(
            pairs
                .iter()
                .map(|(a, b)| (a.kld - factor * b.kld, a.tokens as f64)),
        )
        .widened(resolution)
    })
}

/// Whether a paired test fails to tell the two apart in KLD.
pub fn indistinguishable(a: &Candidate, b: &Candidate) -> bool {
    let paired = a
        .kld
        .ok()
        .zip(b.kld.ok())
        .and_then(|(a, b)| difference(a, b, 1.0));
    paired.is_some_and(|paired| {
        paired
            .symmetric()
            .ci95
            .is_none_or(|[low, high]| low <= 0.0 && 0.0 <= high)
    })
}

/// `None` when the floor is 0, or lost in a program's rounding.
pub fn floor_multiple(kld: &Kld, floor: &Kld) -> Option<Estimate> {
    let units = floor_chunks(kld, floor).into_iter().map(|(ours, floor)| {
        (
            ours.kld * ours.tokens as f64,
            floor.kld * ours.tokens as f64,
        )
    });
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
    (units.iter().map(|unit| unit.1).sum::<f64>() > 0.0)
        .then(|| Mean::ratio(units).multiplicative())
}

/// What keeps two runs' chunks from being paired. The llama.cpp build is no such thing.
pub fn differences(ours: &Record, theirs: &Record) -> Vec<String> {
    let aspects = |record: &Record| {
        let settings = &record.settings;
        [
            (
                "the backend",
                format!("{:?}", settings.backend).to_lowercase(),
            ),
            ("--ctx", settings.ctx.to_string()),
            ("--depth", settings.depth.to_string()),
            ("--exact", settings.exact.to_string()),
            ("--parse-special", settings.parse_special.to_string()),
        ]
    };
    let mut found = Vec::new();
    let knows_both = is_known_protocol(ours.protocol) && is_known_protocol(theirs.protocol);
    if ours.protocol != theirs.protocol && !knows_both {
        found.push(format!(
            "the protocol ({} against {})",
            ours.protocol, theirs.protocol
        ));
    }
    found.extend(corpus_difference(ours, theirs));
    for ((name, a), (_, b)) in aspects(ours).into_iter().zip(aspects(theirs)) {
        if a != b {
            found.push(format!("{name} ({a} against {b})"));
        }
    }
    if found.is_empty()
        && let Some(overlap) = ChunkSet::of(ours)
            .zip(ChunkSet::of(theirs))
            .map(|(a, b)| a.overlap(&b))
        && overlap.is_too_small()
    {
        found.push(overlap.as_difference(ours, theirs));
    }
    found
}

fn corpus_difference(ours: &Record, theirs: &Record) -> Option<String> {
    let stored = |record: &Record| {
        record
            .provenance
            .corpus
            .as_ref()
            .map(|corpus| corpus.sha256.clone())
    };
    // A record of protocol 1, or one from its reference files, has the hash of that protocol.
    let earlier = |record: &Record| record.provenance.corpus.as_ref()?.earlier_sha256.clone();
    let is_same = stored(ours) == stored(theirs)
        || [(ours, theirs), (theirs, ours)]
            .iter()
            .any(|(new, old)| earlier(new).is_some() && earlier(new) == stored(old));
    let shown = |record| format!("{:.12}", stored(record).unwrap_or("none".into()));
    (!is_same).then(|| format!("the corpus ({} against {})", shown(ours), shown(theirs)))
}

/// The distinct chunks that a run has scored or will score.
pub struct ChunkSet {
    chunks: HashSet<ChunkIdentity>,
    /// More than it holds, if the run stopped early.
    planned: usize,
}

impl ChunkSet {
    pub fn whole(chunks: impl IntoIterator<Item = ChunkIdentity>) -> Self {
        let chunks = HashSet::from_iter(chunks);
        Self {
            planned: chunks.len(),
            chunks,
        }
    }

    /// Of the candidate that got furthest.
    pub fn of(record: &Record) -> Option<Self> {
        let kld = record
            .candidates
            .iter()
            .filter_map(|candidate| candidate.kld.ok())
            .max_by_key(|kld| kld.chunks)?;
        let mut set = Self::whole(kld.per_chunk.iter().map(ChunkIdentity::of));
        set.planned += kld.chunks_planned.saturating_sub(kld.chunks);
        Some(set)
    }

    pub fn overlap(&self, other: &Self) -> Overlap {
        Overlap {
            shared: self.chunks.intersection(&other.chunks).count(),
            expected: self.chunks.len() * other.chunks.len()
                / self.planned.max(other.planned).max(1),
        }
    }
}

/// How many chunks two runs have in common.
pub struct Overlap {
    pub shared: usize,
    /// If both had cut the corpus alike.
    pub expected: usize,
}

impl Overlap {
    /// Under half would leave a part of the corpus that was not picked by chance, and an interval takes two.
    pub fn is_too_small(&self) -> bool {
        self.shared < self.expected.div_ceil(2).max(self.expected.clamp(1, 2))
    }

    /// Ends the sentence "they differ in".
    pub fn as_difference(&self, ours: &Record, theirs: &Record) -> String {
        let chunks = |record: &Record| {
            record
                .settings
                .chunks
                .map_or("all".into(), |chunks| chunks.to_string())
        };
        let cause = if ours.settings.chunks != theirs.settings.chunks {
            format!("--chunks is {} against {}", chunks(ours), chunks(theirs))
        } else if ours.protocol != theirs.protocol {
            "an earlier refract read or rendered this text otherwise, or the chat template differs"
                .into()
        } else {
            "the chat template, its variables or the tokenizer differ".into()
        };
        format!(
            "the tokens (only {} of {} chunks match: {cause})",
            self.shared, self.expected
        )
    }
}
