//! The versioned record of a run. Every report and every verdict comes from it alone.
//!
//! Saved records must open in every later release: a field may be added, with a default, but never
//! renamed or removed. `docs/run.schema.json` lists them all, and a test keeps it true.

mod candidate;
mod load;
pub mod pairing;
pub mod pareto;
mod provenance;
#[cfg(test)]
mod tests;
mod verdict;

pub use candidate::{Band, Candidate, Status};
pub use load::{MAX_BYTES, audit, load, parse};
pub use provenance::{ModelIdentity, Provenance, Sources, TextIdentity};
pub use verdict::{
    AtDepth, Change, Check, GateVerdict, LongestContext, Outcome, PickVerdict, Prediction,
    TooLarge, Verdict,
};

use crate::axis::kld::Kld;
use crate::axis::{Protocol, Results, Settings};
use crate::backend::{Effective, Speed};
use crate::spec::RecordedSpec;
use crate::weights::quantize::Quantization;
use crate::weights::ternary::Ternary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name and version of the format.
pub const SCHEMA: &str = "refract.run.v1";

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
    /// Only in a record of `quantize`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantize: Option<Quantization>,
}

/// What the candidates were compared with.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    pub label: RecordedSpec,
    pub name: String,
    /// Null when the reference came from llama-perplexity's base file, which does not say.
    pub effective: Option<Effective>,
    pub speed: Option<Speed>,
}

impl Record {
    /// The candidates, and then the floor.
    pub fn sides(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().chain(&self.floor)
    }

    /// What each candidate's axes found.
    pub fn results(&self) -> Vec<&Results> {
        self.candidates
            .iter()
            .map(|candidate| &candidate.results)
            .collect()
    }

    /// The KLD of each candidate that has one, even if it failed later.
    pub fn klds(&self) -> impl Iterator<Item = &Kld> {
        self.candidates
            .iter()
            .filter_map(|candidate| candidate.results.kld.ok())
    }

    /// Reports show only one conversion to ternary experts in full.
    pub fn first_ternary(&self) -> Option<&Ternary> {
        self.candidates
            .iter()
            .find_map(|candidate| candidate.ternary.as_ref())
    }

    /// The chunks that its candidates were to be measured on; 0 if none was.
    pub fn planned_chunks(&self) -> usize {
        self.klds().map(|kld| kld.chunks_planned).max().unwrap_or(0)
    }

    /// The same run as today's protocol sums it up, with equal units counted once.
    pub fn restated(&self) -> Self {
        let protocol = Protocol::current(self.settings.seed);
        let floor = self
            .floor
            .as_ref()
            .map(|floor| floor.restated(None, protocol));
        let restate = |candidate: &Candidate| candidate.restated(floor.as_ref(), protocol);
        Self {
            candidates: self.candidates.iter().map(restate).collect(),
            floor,
            ..self.clone()
        }
    }
}

/// The JSON Schema of a record.
pub fn json_schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Record).to_value())
}
