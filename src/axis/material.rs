//! A run's texts as tokens.

use crate::axis::haystack::Trial;
use crate::axis::perturb::Change;
use crate::input::Question;
use crate::input::template::ThinkingMarkers;
use crate::input::{Chunk, Origin, distinct};
use serde::{Deserialize, Serialize};

/// What every variant is given. Reference files store it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Material {
    pub chunks: Vec<Chunk>,
    pub origins: Vec<Origin>,
    /// `None` where only the start of a long document was tokenized.
    pub corpus_tokens: Option<usize>,
    pub questions: Vec<Question>,
    pub twins: Vec<Twin>,
    pub needles: Vec<Vec<Trial>>,
    #[serde(default = "ThinkingMarkers::usual")]
    pub thinking_markers: Vec<ThinkingMarkers>,
}

impl Material {
    /// For material that was not made here, and so may still hold equal units.
    pub fn warnings_of_repeats(&self) -> Vec<String> {
        let warnings = [
            distinct::warning_for(&self.chunks, "chunks"),
            distinct::warning_for(&self.questions, "prompts"),
            distinct::warning_for(self.needles.iter().flatten(), "needle trials"),
        ];
        warnings.into_iter().flatten().collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Twin {
    /// The index of the question that it was made from.
    pub of: usize,
    pub change: Change,
    pub question: Question,
}
