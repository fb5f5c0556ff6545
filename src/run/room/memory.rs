//! How much memory a side may take, and whether it keeps within that.

use crate::backend::PeakMemory;
use crate::llama::pager;
use crate::run::Request;
use crate::wording::size;

/// The main memory that a worker may take.
pub enum MemoryLimit {
    Stated(u64),
    /// What this machine had free when the run began.
    Free(u64),
    /// A cluster's nodes are not seen from here.
    Unknown,
}

/// How well a side fits, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    None,
    OverOwnBudget,
    /// The system can drop a mapped file's pages and read them again, so this is only slow.
    WithoutWeights,
    Whole,
}

impl MemoryLimit {
    pub fn of(request: &Request) -> Self {
        if let Some(bytes) = request.allowance.run_memory {
            return Self::Stated(bytes);
        }
        match pager::free_bytes() {
            free @ 1.. if request.executor.is_local() => Self::Free(free),
            _ => Self::Unknown,
        }
    }

    pub fn fit_of(&self, peak_memory: &PeakMemory) -> Fit {
        let need = peak_memory.host;
        match *self {
            Self::Stated(most) if need.bytes() > most => Fit::None,
            Self::Free(free) if need.working_bytes > free => Fit::None,
            _ if peak_memory.exceeds_own_budget => Fit::OverOwnBudget,
            Self::Free(free) if need.bytes() > free => Fit::WithoutWeights,
            _ => Fit::Whole,
        }
    }

    /// Ends a sentence on what is needed.
    fn in_words(&self) -> String {
        match *self {
            Self::Stated(most) => format!("--run-memory allows {}", size(most)),
            Self::Free(free) => format!("this machine has {} free", size(free)),
            Self::Unknown => "the nodes' memory is not known".into(),
        }
    }

    /// For a side that fits only without its weights.
    pub fn warning(&self, peak_memory: &PeakMemory) -> String {
        format!(
            "weights of {} do not fit in memory beside their cache, since {}, so the run may be \
             very slow or be killed; page them with --ram",
            size(peak_memory.host.weight_bytes),
            self.in_words()
        )
    }

    /// For a side that does not fit. `remedy_in_groups` is empty, or ends with a comma and a space.
    pub fn refusal(&self, peak_memory: &PeakMemory, remedy_in_groups: &str) -> String {
        let need = peak_memory.host;
        let more = match self {
            Self::Stated(_) => "raise --run-memory",
            Self::Free(_) | Self::Unknown => "free some memory, or state more with --run-memory",
        };
        format!(
            "it needs about {} of memory ({} of weights, and {} for its cache, buffers and \
             logits), but {}; {remedy_in_groups}lower --ctx or -ub, page the weights with --ram, \
             or {more}",
            size(need.bytes()),
            size(need.weight_bytes),
            size(need.working_bytes),
            self.in_words()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::MemoryNeed;

    #[test]
    fn only_a_stated_limit_refuses_weights_that_the_system_could_page() {
        let peak_memory = PeakMemory {
            host: MemoryNeed {
                weight_bytes: 70,
                working_bytes: 30,
            },
            ..PeakMemory::default()
        };
        let fit = |limit: MemoryLimit| limit.fit_of(&peak_memory);
        assert_eq!(fit(MemoryLimit::Free(100)), Fit::Whole);
        assert_eq!(fit(MemoryLimit::Free(99)), Fit::WithoutWeights);
        assert_eq!(fit(MemoryLimit::Free(29)), Fit::None);
        assert_eq!(fit(MemoryLimit::Stated(100)), Fit::Whole);
        assert_eq!(fit(MemoryLimit::Stated(99)), Fit::None);
        assert_eq!(fit(MemoryLimit::Unknown), Fit::Whole);
    }
}
