//! Whether two candidates can be told apart, and whether two runs can be paired at all.

use super::{Candidate, Record, TextIdentity};
use crate::axis::kld::pairing::{ChunkIdentity, difference};
use crate::axis::{AxisName, is_known_protocol};
use crate::input::Chunk;
use crate::stats::interval::Mean;
use std::cmp::Ordering;
use std::collections::HashSet;

/// The mean of `ours - factor x theirs` in KLD, on the chunks that both ran, if neither failed.
pub fn kld_difference(ours: &Candidate, theirs: &Candidate, factor: f64) -> Option<Mean> {
    difference(ours.kld()?, theirs.kld()?, factor)
}

/// How a paired test orders their KLDs: as equal, if it cannot tell them apart. `None` if they
/// share no chunk.
pub fn order_of_klds(a: &Candidate, b: &Candidate) -> Option<Ordering> {
    Some(match kld_difference(a, b, 1.0)?.symmetric().ci95 {
        Some([low, _]) if low > 0.0 => Ordering::Greater,
        Some([_, high]) if high < 0.0 => Ordering::Less,
        _ => Ordering::Equal,
    })
}

/// Whether a paired test fails to tell the two apart in KLD.
pub fn indistinguishable(a: &Candidate, b: &Candidate) -> bool {
    order_of_klds(a, b) == Some(Ordering::Equal)
}

/// What keeps two runs' chunks from being paired, each as the end of "they differ in". The
/// llama.cpp build is no such thing.
pub fn differences(ours: &Record, theirs: &Record) -> Vec<String> {
    let mut found = Vec::new();
    let knows_both = is_known_protocol(ours.protocol) && is_known_protocol(theirs.protocol);
    if ours.protocol != theirs.protocol && !knows_both {
        found.push(format!(
            "the protocol ({} against {})",
            ours.protocol, theirs.protocol
        ));
    }
    found.extend(corpus_difference(
        ours.provenance.corpus.as_ref(),
        theirs.provenance.corpus.as_ref(),
    ));
    found.extend(unequal(paired_settings(ours), paired_settings(theirs)));
    if found.is_empty()
        && let Some(overlap) = Overlap::of(ours, theirs)
        && overlap.is_too_small()
    {
        found.push(overlap.as_difference(ours, theirs));
    }
    found
}

/// As [`differences`], for answers to tasks. Which items each run has is for the caller to see.
pub fn differences_in_tasks(ours: &Record, theirs: &Record) -> Vec<String> {
    if !ours.settings.runs(AxisName::Task) {
        return vec!["the axes (only one has tasks)".into()];
    }
    let settings = |record: &Record| {
        let settings = &record.settings;
        [
            ("--n-predict", settings.of_axes.task.n_predict.to_string()),
            ("--raw", settings.raw.to_string()),
        ]
    };
    unequal(settings(ours), settings(theirs))
}

/// As [`differences`], for sampled answers.
pub fn differences_in_samples(ours: &Record, theirs: &Record) -> Vec<String> {
    if !ours.settings.runs(AxisName::Sampled) {
        return vec!["the axes (only one has sampled answers)".into()];
    }
    let settings = |record: &Record| {
        let prompts = record.provenance.prompts.as_ref();
        [
            (
                "the prompts",
                prompts.map_or("none".into(), |prompts| format!("{:.12}", prompts.sha256)),
            ),
            ("--n-predict", record.settings.n_predict.to_string()),
            ("--raw", record.settings.raw.to_string()),
        ]
    };
    unequal(settings(ours), settings(theirs))
}

/// Of two runs' named settings, those that differ.
fn unequal<const N: usize>(ours: [(&str, String); N], theirs: [(&str, String); N]) -> Vec<String> {
    let mut found = Vec::new();
    for ((name, our_value), (_, their_value)) in ours.into_iter().zip(theirs) {
        if our_value != their_value {
            found.push(format!("{name} ({our_value} against {their_value})"));
        }
    }
    found
}

/// As [`differences`], for the figures on prompts. Chunks pair whatever the groups.
pub fn difference_in_groups(ours: &Record, theirs: &Record) -> Option<String> {
    let size = |record: &Record| {
        let has_prompts = record.provenance.prompts.is_some();
        has_prompts.then_some(record.settings.group_size)
    };
    let shares_alike = ours.settings.shared_prefix == theirs.settings.shared_prefix;
    let ours = size(ours)?;
    let theirs = size(theirs)?;
    if ours == theirs && !shares_alike {
        return Some(
            "whether the prompts' common start was computed once, which rounds differently".into(),
        );
    }
    (ours != theirs).then(|| {
        format!("--group-size ({ours} against {theirs}), which changes the figures on prompts")
    })
}

/// As [`differences`], for layers on the GPU that followed the memory which was free.
pub fn difference_in_fitted_layers(ours: &Record, theirs: &Record) -> Option<String> {
    let ours = ours.candidates.first()?.effective.as_ref()?;
    let theirs = theirs.candidates.first()?.effective.as_ref()?;
    let was_fitted = ours.gpu_layers_fitted || theirs.gpu_layers_fitted;
    (was_fitted && ours.gpu_layers != theirs.gpu_layers).then(|| {
        format!(
            "the layers that the GPU had room for ({} against {}), which -ngl fixes",
            ours.gpu_layers, theirs.gpu_layers
        )
    })
}

/// The names and values of the settings that must be equal.
fn paired_settings(record: &Record) -> [(&'static str, String); 5] {
    let settings = &record.settings;
    [
        ("the backend", settings.backend.name().into()),
        ("--ctx", settings.ctx.to_string()),
        ("--depth", settings.depth.to_string()),
        ("--exact", settings.exact.to_string()),
        ("--parse-special", settings.parse_special.to_string()),
    ]
}

fn corpus_difference(ours: Option<&TextIdentity>, theirs: Option<&TextIdentity>) -> Option<String> {
    let is_same = match (ours, theirs) {
        (Some(ours), Some(theirs)) => ours.is_same_text(theirs),
        (None, None) => true,
        _ => false,
    };
    let shown = |corpus: Option<&TextIdentity>| match corpus {
        Some(corpus) => format!("{:.12}", corpus.sha256),
        None => "none".into(),
    };
    (!is_same).then(|| format!("the corpus ({} against {})", shown(ours), shown(theirs)))
}

/// The distinct chunks that a run has scored or will score.
pub struct ChunkSet {
    chunks: HashSet<ChunkIdentity>,
    /// More than it holds, if the run stopped early.
    planned: usize,
}

impl ChunkSet {
    /// Of a run that is still to be measured.
    pub fn planned(chunks: &[Chunk]) -> Self {
        let chunks: HashSet<_> = chunks.iter().map(ChunkIdentity::of_planned).collect();
        Self {
            planned: chunks.len(),
            chunks,
        }
    }

    /// Of the candidate that got furthest.
    pub fn of(record: &Record) -> Option<Self> {
        let kld = record.klds().max_by_key(|kld| kld.chunks)?;
        let chunks: HashSet<_> = kld.per_chunk.iter().map(ChunkIdentity::of_scored).collect();
        let left_out = kld.chunks_planned.saturating_sub(kld.chunks);
        Some(Self {
            planned: chunks.len() + left_out,
            chunks,
        })
    }

    pub fn overlap(&self, other: &Self) -> Overlap {
        let drawn_from = self.planned.max(other.planned).max(1);
        Overlap {
            shared: self.chunks.intersection(&other.chunks).count(),
            expected: self.chunks.len() * other.chunks.len() / drawn_from,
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
    /// `None` unless both have scored some.
    pub fn of(ours: &Record, theirs: &Record) -> Option<Self> {
        Some(ChunkSet::of(ours)?.overlap(&ChunkSet::of(theirs)?))
    }

    pub fn is_too_small(&self) -> bool {
        // Fewer would be a part of the corpus that was not picked by chance.
        let half = self.expected.div_ceil(2);
        let enough_for_interval = self.expected.clamp(1, 2);
        self.shared < half.max(enough_for_interval)
    }

    /// Ends the sentence "they differ in".
    pub fn as_difference(&self, ours: &Record, theirs: &Record) -> String {
        let asked = |record: &Record| match record.settings.chunks {
            Some(chunks) => chunks.to_string(),
            None => "all".into(),
        };
        let cause = if ours.settings.chunks != theirs.settings.chunks {
            format!("--chunks is {} against {}", asked(ours), asked(theirs))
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
