//! Paging an MoE model: once a layer's router has chosen, the chosen experts are read.

use super::cache::Cache;
use super::ranking::Policy;
use crate::llama::graph::{Node, expert_source};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;

/// A batch counts as at most this many tokens, so that one long prefill does not erase what was
/// learned.
const MOST_COUNTED_TOKENS: f64 = 8.0;

#[derive(Default)]
pub struct RouterFollower {
    /// The layer that routed last.
    layer: Option<usize>,
    /// The address of the router's choice that the resident experts were read for.
    choice_address: usize,
}

impl RouterFollower {
    /// Waits for the experts that a node multiplies by, and says whether to pause after it.
    pub fn before_node(&self, cache: &mut Cache, node: &Node) -> Result<bool> {
        let weights = node.expert_weights();
        let Some(tag) = weights.and_then(|weights| cache.units.tag_of(weights.name())) else {
            return Ok(node.routed_layer().is_some());
        };
        let ids = node.source(expert_source::IDS);
        ensure!(
            ids.is_some_and(|ids| ids.address() == self.choice_address),
            "this architecture routes in a way that the pager cannot follow; drop the RAM budget"
        );
        cache.memory.wait_for(tag)?;
        // A pause makes this product run now, while the weights of the next are being read.
        Ok(cache.memory.is_reading())
    }

    /// If the node holds a router's choice, starts reading the chosen experts.
    pub fn after_node(&mut self, cache: &mut Cache, node: &Node) -> Result<()> {
        let Some(layer) = node.routed_layer() else {
            return Ok(());
        };
        let chosen = node.indices()?;
        let Some(layer_units) = cache.units.of_layer(layer) else {
            return Ok(());
        };
        cache.memory.wait_for_all()?;

        let experts_per_token = node.shape()[0].max(1);
        let tokens = (chosen.len() / experts_per_token).max(1) as f64;
        let counted_tokens = tokens.min(MOST_COUNTED_TOKENS);
        let previous_layer = self.layer.replace(layer);
        let starts_batch = previous_layer.is_none_or(|previous| layer <= previous);
        if starts_batch {
            cache.ranking.advance(counted_tokens);
        }

        let mut uses_by_unit = BTreeMap::new();
        for expert in chosen {
            let unit = layer_units.clone().nth(expert as usize);
            let unit = unit.context("the router chose an expert that the model lacks")?;
            *uses_by_unit.entry(unit).or_insert(0.0) += counted_tokens / tokens;
        }
        use_experts(cache, uses_by_unit);
        self.choice_address = node.address();
        Ok(())
    }
}

/// Counts one batch's uses of a layer's experts, and starts reading those that are missing.
fn use_experts(cache: &mut Cache, uses_by_unit: BTreeMap<usize, f64>) {
    if cache.ranking.policy == Policy::None {
        cache.evict_all();
    }
    for (&unit, &uses) in &uses_by_unit {
        cache.counts.count_need(cache.holds(unit));
        cache.ranking.count_uses(unit, uses);
    }
    let needed: Vec<usize> = uses_by_unit.into_keys().collect();
    cache.bring(&needed);
}

/// How often one expert is expected to be used.
pub struct ExpertHint {
    pub layer: usize,
    pub expert: usize,
    pub uses: f64,
}

/// Credits each expert with its expected uses, and starts reading the most used that fit.
pub fn warm(cache: &mut Cache, mut hints: Vec<ExpertHint>) {
    hints.retain(|hint| hint.uses > 0.0);
    hints.sort_by(|a, b| b.uses.total_cmp(&a.uses));
    let mut chosen = Vec::new();
    let mut bytes = 0;
    for hint in hints {
        let Some(unit) = cache.units.of_expert(hint.layer, hint.expert) else {
            continue;
        };
        cache.ranking.count_uses(unit, hint.uses);
        bytes += cache.units.bytes(unit);
        if bytes <= cache.room {
            chosen.push(unit);
        }
    }
    chosen.sort_unstable();
    cache.bring(&chosen);
}
