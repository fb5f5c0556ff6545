//! Which resident expert to evict.

use std::collections::BTreeSet;

/// A use counts half as much after this many tokens.
const HALF_LIFE_TOKENS: f64 = 32.0;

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

pub struct Ranking {
    pub policy: Policy,
    /// The logarithm of what one use is worth now. Letting it grow fades old uses without touching them.
    clock: f64,
    /// Each unit's logarithmic worth. Being positive, it sorts as its bits do.
    worth: Vec<f64>,
    resident: BTreeSet<(u64, usize)>,
}

impl Ranking {
    pub fn new(units: usize) -> Self {
        Self {
            policy: Policy::default(),
            clock: 100.0,
            worth: vec![0.0; units],
            resident: BTreeSet::new(),
        }
    }

    pub fn advance(&mut self, tokens: f64) {
        self.clock += tokens * std::f64::consts::LN_2 / HALF_LIFE_TOKENS;
    }

    pub fn holds(&self, unit: usize) -> bool {
        self.resident.contains(&(self.worth[unit].to_bits(), unit))
    }

    pub fn admit(&mut self, unit: usize) {
        self.resident.insert((self.worth[unit].to_bits(), unit));
    }

    pub fn count_uses(&mut self, unit: usize, uses: f64) {
        let was_resident = self.resident.remove(&(self.worth[unit].to_bits(), unit));
        self.worth[unit] = match self.policy {
            Policy::Frequency => self.clock + (uses + (self.worth[unit] - self.clock).exp()).ln(),
            Policy::Lru | Policy::None => {
                self.clock += 1.0;
                self.clock
            }
        };
        if was_resident {
            self.admit(unit);
        }
    }

    /// Removes the resident unit of least worth that is not `spared`.
    pub fn evict(&mut self, spared: impl Fn(usize) -> bool) -> Option<usize> {
        let victim = *self.resident.iter().find(|(_, unit)| !spared(*unit))?;
        self.resident.remove(&victim);
        Some(victim.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequency_keeps_a_favourite_that_recency_drops_until_it_fades() {
        let victim = |policy, idle_tokens| {
            let mut ranking = Ranking {
                policy,
                ..Ranking::new(2)
            };
            (0..4).for_each(|_| ranking.count_uses(0, 1.0));
            ranking.advance(idle_tokens);
            ranking.count_uses(1, 1.0);
            (0..2).for_each(|unit| ranking.admit(unit));
            ranking.evict(|_| false)
        };
        assert_eq!(
            [
                victim(Policy::Frequency, 1.0),
                victim(Policy::Lru, 1.0),
                victim(Policy::Frequency, 3.0 * HALF_LIFE_TOKENS)
            ],
            [Some(1), Some(0), Some(0)]
        );
    }
}
