//! Expert profiles: which experts of a mixture-of-experts model fire for each topic.

mod measuring;
mod stored;

pub use measuring::Workload;

use super::Engine;
use super::topics::{Classifier, Route};
use crate::llama::pager::ExpertHint;
use anyhow::Result;
use std::collections::BTreeMap;

/// A topic's habits count as much as this many tokens of the conversation itself.
const HINT_TOKENS: f64 = 16.0;
/// No sound model has more experts in a layer.
const MOST_EXPERTS: u64 = 1 << 16;

/// For each MoE layer, how often each expert was chosen.
pub type Firing = BTreeMap<usize, Vec<u64>>;

/// The experts that each topic uses, and a way to tell a query's topic.
#[derive(Debug)]
pub struct Profile {
    /// The model that was measured.
    pub model_name: String,
    pub model_sha256: String,
    /// How many experts of a layer the router chooses for each token.
    pub experts_per_token: u64,
    pub firing_by_topic: BTreeMap<String, Firing>,
    pub classifier: Classifier,
    /// The share of prompts that the classifier routes rightly when it is built without them.
    pub held_out_accuracy: f64,
}

impl Profile {
    /// Has the pager read the experts of the query's topic ahead. It never changes the output.
    pub fn warm(&self, engine: &Engine, query: &str) -> Result<Route> {
        let route = self.classifier.route(query);
        if let Some(pager) = engine.context.model().pager()
            && let Some(firing) = self.firing_by_topic.get(&route.topic)
        {
            pager.borrow_mut().warm(self.expected_uses(firing))?;
        }
        Ok(route)
    }

    /// Each layer and expert, with the uses that [`HINT_TOKENS`] tokens of a topic would give it.
    fn expected_uses(&self, firing: &Firing) -> Vec<ExpertHint> {
        let experts_per_token = self.experts_per_token.clamp(1, MOST_EXPERTS) as f64;
        let mut expected = Vec::new();
        for (&layer, counts) in firing {
            let layer_uses: f64 = counts.iter().map(|&count| count as f64).sum();
            let tokens = layer_uses.max(1.0) / experts_per_token;
            for (expert, &count) in counts.iter().enumerate() {
                let uses = HINT_TOKENS * count as f64 / tokens;
                expected.push(ExpertHint {
                    layer,
                    expert,
                    uses,
                });
            }
        }
        expected
    }
}
