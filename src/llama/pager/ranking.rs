//! Which resident unit to evict.

use std::collections::BTreeSet;

/// A use counts half as much after this many tokens.
const HALF_LIFE_TOKENS: f64 = 32.0;
/// So far above the 0 of a unit that was never used that such a unit is worth nothing, and that
/// every worth stays positive.
const CLOCK_START: f64 = 100.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Policy {
    /// By use count, fading with age
    #[default]
    Frequency,
    /// Least recently used
    Lru,
    /// Keep nothing
    None,
}

/// The resident units, in the order of what keeping each is worth.
pub struct Ranking {
    pub policy: Policy,
    /// The logarithm of what one use is worth now.
    /// Letting it grow fades old uses without touching them.
    clock: f64,
    /// The logarithm of each unit's worth.
    worth: Vec<f64>,
    resident: BTreeSet<Rank>,
}

/// A unit's place in the order of eviction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// A float that is not negative sorts as its bits do.
    worth_bits: u64,
    unit: usize,
}

impl Ranking {
    /// A ranking of that many units, none of which is resident.
    pub fn new(units: usize) -> Self {
        Self {
            policy: Policy::default(),
            clock: CLOCK_START,
            worth: vec![0.0; units],
            resident: BTreeSet::new(),
        }
    }

    fn rank(&self, unit: usize) -> Rank {
        Rank {
            worth_bits: self.worth[unit].to_bits(),
            unit,
        }
    }

    /// Ages every use so far by that many tokens.
    pub fn advance(&mut self, tokens: f64) {
        self.clock += tokens * std::f64::consts::LN_2 / HALF_LIFE_TOKENS;
    }

    /// Whether the unit is resident.
    pub fn holds(&self, unit: usize) -> bool {
        self.resident.contains(&self.rank(unit))
    }

    /// Marks the unit as resident.
    pub fn admit(&mut self, unit: usize) {
        self.resident.insert(self.rank(unit));
    }

    /// Raises a unit's worth for uses that happen now, whether or not it is resident.
    pub fn count_uses(&mut self, unit: usize, uses: f64) {
        let was_resident = self.resident.remove(&self.rank(unit));
        self.worth[unit] = match self.policy {
            Policy::Frequency => {
                let faded_uses = (self.worth[unit] - self.clock).exp();
                self.clock + (uses + faded_uses).ln()
            }
            Policy::Lru | Policy::None => {
                self.clock += 1.0;
                self.clock
            }
        };
        if was_resident {
            self.admit(unit);
        }
    }

    /// Removes the resident unit of least worth that is not `spared`, and returns it.
    pub fn evict(&mut self, spared: impl Fn(usize) -> bool) -> Option<usize> {
        let victim = *self.resident.iter().find(|rank| !spared(rank.unit))?;
        self.resident.remove(&victim);
        Some(victim.unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAVOURITE: usize = 0;
    const NEWCOMER: usize = 1;

    /// Who is evicted after four uses of the favourite, some idle tokens and one of the newcomer.
    fn victim(policy: Policy, idle_tokens: f64) -> Option<usize> {
        let mut ranking = Ranking::new(2);
        ranking.policy = policy;
        for _ in 0..4 {
            ranking.count_uses(FAVOURITE, 1.0);
        }
        ranking.advance(idle_tokens);
        ranking.count_uses(NEWCOMER, 1.0);
        ranking.admit(FAVOURITE);
        ranking.admit(NEWCOMER);
        ranking.evict(|_| false)
    }

    #[test]
    fn frequency_keeps_a_favourite_that_recency_drops_until_it_fades() {
        let long_idle = 3.0 * HALF_LIFE_TOKENS;
        assert_eq!(victim(Policy::Frequency, 1.0), Some(NEWCOMER));
        assert_eq!(victim(Policy::Lru, 1.0), Some(FAVOURITE));
        assert_eq!(victim(Policy::Frequency, long_idle), Some(FAVOURITE));
    }
}
