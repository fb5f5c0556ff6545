//! The versioned record of a run. Every report and every verdict comes from it alone.
//!
//! Saved records must open in every later release: a field may be added, with a default, but never
//! renamed or removed.

mod axes;
mod figures;
pub mod frames;
mod load;
pub mod pairing;
mod pareto;
mod restating;
mod verdict;

pub use axes::*;
pub use figures::{ChunkFigures, Scores, kld_score};
pub use load::{MAX_BYTES, audit, load, parse};
pub use restating::restated;
pub use verdict::*;

use crate::spec::Variant;
use crate::spec::settings::Settings;
use crate::stats::Estimate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const SCHEMA: &str = "refract.run.v1";
/// Raised when the same inputs would be scored differently. A chunk's own values mean the same in all
/// protocols so far, so they pair; the second only has more careful intervals.
pub const PROTOCOL: u32 = 2;

pub fn is_known_protocol(protocol: u32) -> bool {
    (1..=PROTOCOL).contains(&protocol)
}

/// One run of refract: a reference, its floor, and the candidates measured against it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub schema: String,
    pub protocol: u32,
    pub provenance: Provenance,
    pub settings: Settings,
    pub reference: Reference,
    /// The reference against itself in another batch shape.
    pub floor: Option<Candidate>,
    pub candidates: Vec<Candidate>,
    pub verdict: Option<Verdict>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Provenance {
    pub refract: String,
    /// UTC, in RFC 3339.
    pub created: String,
    pub command: String,
    /// The reference's.
    pub model: ModelIdentity,
    /// The one that `-m` named, where the reference is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tested_model: Option<ModelIdentity>,
    pub corpus: Option<TextIdentity>,
    pub prompts: Option<TextIdentity>,
    /// Inherited variables that can change a logit.
    pub environment: BTreeMap<String, String>,
    /// Chunks that this run decoded itself, over all variants; the rest came from the store.
    pub chunk_passes: usize,
    /// Of the file that stood in for the reference.
    pub reference_file_sha256: Option<String>,
    /// Whether every side ran by itself, so that even a copy of the reference could differ from it.
    #[serde(default)]
    pub no_cache: bool,
}

impl Provenance {
    /// The model that the candidates were made from.
    pub fn subject(&self) -> &ModelIdentity {
        self.tested_model.as_ref().unwrap_or(&self.model)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModelIdentity {
    pub name: String,
    pub sha256: String,
    pub architecture: String,
    pub parameters: u64,
    pub trained_ctx: Option<usize>,
    pub quantized: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TextIdentity {
    /// The names of the files that were scored, or `embedded`.
    pub name: String,
    /// Of the decoded documents or prompts as JSON, so the way in which a file was saved does not count.
    pub sha256: String,
    /// The hash that protocol 1 gave the same files, where it read their conversations otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_sha256: Option<String>,
    /// Of all the text. Null where only the start of one long document was tokenized.
    pub tokens: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    pub label: String,
    pub name: String,
    /// Null when the reference came from llama-perplexity's base file, which does not say.
    pub effective: Option<Effective>,
    pub speed: Option<Speed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Unsupported,
    Failed,
}

impl Status {
    pub fn name(self) -> &'static str {
        ["ok", "unsupported", "failed"][self as usize]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    /// The canonical spec, without `name` and `group`.
    pub label: String,
    pub name: String,
    pub group: Option<String>,
    pub status: Status,
    pub reason: Option<String>,
    /// The end of a failed worker's log.
    pub log: Option<String>,
    pub effective: Option<Effective>,
    pub speed: Option<Speed>,
    pub kld: Axis<Kld>,
    pub trajectory: Axis<Trajectory>,
    pub needle: Axis<Needle>,
    pub perturbation: Axis<Perturbation>,
    pub composite: Option<Estimate>,
    pub band: Option<Band>,
    /// What the pager did, over all axes.
    pub pager: Option<crate::llama::pager::Counts>,
    /// How ternary experts were made, and how well they fit.
    pub ternary: Option<crate::weights::ternary::Ternary>,
}

impl Candidate {
    pub fn unmeasured(variant: &Variant, status: Status, reason: Option<String>) -> Self {
        Self {
            label: crate::wording::without_home(&variant.unlabelled().to_string()),
            name: crate::wording::without_home(&variant.title()),
            group: variant.label.group.clone(),
            status,
            reason,
            log: None,
            effective: None,
            speed: None,
            kld: Axis::Skipped,
            trajectory: Axis::Skipped,
            needle: Axis::Skipped,
            perturbation: Axis::Skipped,
            composite: None,
            band: None,
            pager: None,
            ternary: None,
        }
    }

    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }

    /// `pick` leaves sound cells unmeasured.
    pub fn has_result(&self) -> bool {
        self.is_ok()
            && (self.composite.is_some()
                || self.speed.is_some()
                || self.needle.ran().is_some()
                || self.perturbation.ran().is_some())
    }

    /// Whether its logits were compared with the reference's, and it differed in nothing that was measured.
    pub fn has_the_references_logits(&self) -> bool {
        let kld = self.kld.ok();
        let trajectory = self.trajectory.ok();
        let decode_kld = trajectory.and_then(|trajectory| trajectory.mean_kld);
        let needle_change = self.needle.ran().and_then(|needle| needle.log_prob_change);
        let mut pairs = self
            .perturbation
            .ran()
            .into_iter()
            .flat_map(|perturbation| &perturbation.pairs);
        (kld.is_some() || decode_kld.is_some())
            && kld.is_none_or(|kld| kld.max.value == 0.0)
            && trajectory.is_none_or(|trajectory| trajectory.score.value == 100.0)
            && [decode_kld, needle_change]
                .iter()
                .flatten()
                .all(|change| change.value == 0.0)
            && pairs.all(|pair| pair.drift == pair.reference_drift)
    }

    /// For ordering: mean KLD, else the points that the composite lacks.
    pub fn loss(&self) -> f64 {
        self.mean_kld()
            .map(|kld| kld.value)
            .or(self.composite.map(|composite| 100.0 - composite.value))
            .unwrap_or(f64::MAX)
    }

    pub fn memory_bytes(&self) -> Option<u64> {
        self.effective.as_ref()?.memory_bytes
    }

    /// Weights, KV cache and buffers at `at_ctx`, whatever its RAM budget.
    pub fn unpaged_bytes(&self, at_ctx: usize) -> Option<u64> {
        let effective = self.effective.as_ref()?;
        Some(effective.weight_bytes + effective.kv_bytes?.at(at_ctx) + effective.buffer_bytes?)
    }

    /// Of a cell that did not fail.
    pub fn mean_kld(&self) -> Option<Estimate> {
        self.kld.ok().filter(|_| self.is_ok()).map(|kld| kld.mean)
    }

    pub fn score(&self, axis: crate::spec::settings::AxisName) -> Option<Estimate> {
        use crate::spec::settings::AxisName;
        match axis {
            AxisName::Kld => self.kld.ok().map(|kld| kld.score),
            AxisName::Trajectory => self.trajectory.ok().map(|trajectory| trajectory.score),
            AxisName::Needle => self.needle.ok()?.score,
            AxisName::Perturbation => self.perturbation.ok()?.score,
        }
    }
}

/// What really ran, read back from llama.cpp. What it does not say is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Effective {
    /// The spec that ran: the label with the shared flags applied.
    pub spec: String,
    pub ctk: Option<String>,
    pub ctv: Option<String>,
    pub flash_attention: Option<bool>,
    pub k_rotated: Option<bool>,
    pub v_rotated: Option<bool>,
    pub model_path: String,
    pub model_sha256: String,
    pub weight_bytes: u64,
    pub bits_per_weight: f64,
    pub kv_bytes: Option<KvBytes>,
    /// Compute and output buffers at `at_ctx`.
    pub buffer_bytes: Option<u64>,
    /// Weights, KV cache and buffers at `at_ctx`; under the pager, its budget.
    pub memory_bytes: Option<u64>,
    pub device: String,
    pub gpu_layers: u32,
    /// Whether this KV type moved attention from the GPU to the CPU.
    pub attention_fell_back: bool,
    pub cpu_features: Vec<String>,
    pub threads: usize,
    pub micro_batch: usize,
    pub build: String,
    /// Of the executable and the llama and ggml libraries that it loads.
    pub build_sha256: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KvBytes {
    /// Sliding windows and recurrent state.
    pub fixed: u64,
    pub per_token: u64,
}

impl KvBytes {
    /// llama.cpp allocates cells in steps of 256.
    pub fn at(&self, tokens: usize) -> u64 {
        self.fixed.saturating_add(
            self.per_token
                .saturating_mul(tokens.div_ceil(256) as u64)
                .saturating_mul(256),
        )
    }
}

/// From short runs of one sequence.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Speed {
    pub runs: usize,
    pub prefill_tokens_per_s: Estimate,
    pub decode_tokens_per_s: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Band {
    Excellent,
    Pass,
    Degraded,
    Fail,
}

impl Band {
    pub fn of(score: f64) -> Self {
        [
            (90.0, Self::Excellent),
            (80.0, Self::Pass),
            (60.0, Self::Degraded),
        ]
        .into_iter()
        .find(|(from, _)| score >= *from)
        .map_or(Self::Fail, |(_, band)| band)
    }

    pub fn name(self) -> &'static str {
        ["EXCELLENT", "PASS", "DEGRADED", "FAIL"][self as usize]
    }
}

pub fn json_schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Record).to_value())
}
