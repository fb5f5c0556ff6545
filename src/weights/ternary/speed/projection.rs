//! The speed that a paged model should reach, worked out from its bytes and the bandwidths.

use crate::model::gguf::Tensor;
use anyhow::{Result, ensure};
use serde::Serialize;

/// The speed at one hit rate of the expert cache.
#[derive(Debug, Serialize)]
pub struct Projected {
    pub hit_rate: f64,
    /// If a token waits for each expert that it misses.
    pub tokens_per_s: f64,
    /// If the misses that were foreseen load while the token computes.
    pub overlapped_tokens_per_s: f64,
}

/// The weights that one token reads.
pub struct Traffic {
    /// Those that every token reads.
    pub dense_bytes: f64,
    /// Those of the experts that it is routed to.
    pub routed_bytes: f64,
    /// The mean size of one expert in one projection, which is what the pager reads at once.
    pub slice_bytes: u64,
}

impl Traffic {
    /// For a model of these tensors, which routes each token to `experts_used` in a layer.
    pub fn of(tensors: &[Tensor], experts_used: usize) -> Result<Self> {
        // Only one row of the embedding is read, unless it is also the output's matrix.
        let is_untied = tensors.iter().any(|tensor| tensor.name == "output.weight");
        let mut dense_bytes = 0;
        let mut slices = Vec::new();
        for tensor in tensors {
            let is_looked_up = is_untied && tensor.name == "token_embd.weight";
            if tensor.is_routed_experts() {
                slices.push(tensor.bytes / tensor.shape[2].max(1));
            } else if !is_looked_up {
                dense_bytes += tensor.bytes;
            }
        }
        ensure!(
            !slices.is_empty(),
            "the output is a dense model, not this conversion; choose another -o"
        );
        let one_of_each: u64 = slices.iter().sum();
        Ok(Self {
            dense_bytes: dense_bytes as f64,
            routed_bytes: (one_of_each * experts_used as u64) as f64,
            slice_bytes: one_of_each / slices.len() as u64,
        })
    }
}

/// The time that one token takes.
pub struct TokenCost {
    /// With all of its weights in memory.
    pub resident_s: f64,
    /// To load all of its experts.
    pub load_s: f64,
    /// The share of misses that are foreseen.
    pub prefetch_accuracy: f64,
}

impl TokenCost {
    /// The speed if a token finds the share `hit_rate` of its experts in memory.
    pub fn project(&self, hit_rate: f64) -> Projected {
        let missed_s = (1.0 - hit_rate) * self.load_s;
        let foreseen_s = self.prefetch_accuracy * missed_s;
        let unforeseen_s = (1.0 - self.prefetch_accuracy) * missed_s;
        Projected {
            hit_rate,
            tokens_per_s: (self.resident_s + missed_s).recip(),
            overlapped_tokens_per_s: (self.resident_s.max(foreseen_s) + unforeseen_s).recip(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_accuracy(prefetch_accuracy: f64) -> Projected {
        let cost = TokenCost {
            resident_s: 0.01,
            load_s: 0.08,
            prefetch_accuracy,
        };
        cost.project(0.875)
    }

    #[test]
    fn only_foreseen_misses_overlap() {
        assert_eq!(with_accuracy(1.0).tokens_per_s, 50.0);
        assert_eq!(with_accuracy(1.0).overlapped_tokens_per_s, 100.0);
        assert_eq!(with_accuracy(0.5).overlapped_tokens_per_s.round(), 67.0);
        assert_eq!(with_accuracy(0.0).overlapped_tokens_per_s, 50.0);
    }
}
