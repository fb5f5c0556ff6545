//! Results of this axis from values that a test chooses.

use super::summary::{ScoredChunk, summarise};
use super::{CutCorpus, Kld};
use crate::axis::{Choices, Experiment, Material, Settings};
use crate::backend::BackendKind;
use crate::input::{Chunk, Pieces};
use crate::stats::sketch::Comparison;

/// The default settings, on the mock backend.
pub fn settings() -> Settings {
    Choices::default().settings(BackendKind::Mock, 1, None)
}

/// Distinct chunks, which start with token 0 and token 1 in turn. Each has three scored positions,
/// and token 0 follows them all.
pub fn corpus(chunks: u32) -> CutCorpus {
    let chunk = |index| Chunk::plain(&[index % 2, 10 + index, 0, 0, 0], 1, None);
    CutCorpus {
        chunks: (0..chunks).map(chunk).collect(),
        ..CutCorpus::default()
    }
}

/// On a [`corpus`] whose chunks have these KLDs at every position.
pub fn kld_of(by_chunk: &[f64]) -> Kld {
    let material = Material {
        corpus: corpus(by_chunk.len() as u32),
        ..Material::default()
    };
    let experiment = Experiment::new(material, Pieces::default(), settings());
    let mut chunks = Vec::new();
    for (index, &kld) in by_chunk.iter().enumerate() {
        let token = Comparison {
            kld,
            reference_log_prob: -1.0,
            candidate_log_prob: -1.0 - kld,
            confidence: 0.5,
            candidate_confidence: None,
            reference_top: 0,
            candidate_top: 0,
        };
        chunks.push(ScoredChunk {
            index,
            tokens: vec![token; 3],
        });
    }
    summarise(&chunks, by_chunk.len(), &experiment).unwrap()
}

/// To five digits, as far as values are worked out by hand.
#[track_caller]
pub fn assert_close(found: f64, expected: f64) {
    let error = (found - expected).abs();
    assert!(error <= 1e-5 * expected.abs(), "{found} is not {expected}");
}
