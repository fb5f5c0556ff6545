//! Two sides that are right or wrong on the same items.
//!
//! Only the items on which they disagree say anything about the difference, so a paired test needs
//! far fewer items than two separate scores do.

use super::Estimate;
use super::interval::{TAIL_95, wilson_ends, z_quantile};
use super::sequential::{FINAL_ERROR, larger_counts};
use statrs::distribution::{Binomial, DiscreteCDF};

/// Halvings that bring an interval's end within rounding of its place.
const BISECTIONS: usize = 60;

/// How often two sides disagree, of all the items that both answered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Flips {
    pub to_wrong: usize,
    pub to_right: usize,
    pub items: usize,
}

/// Whether each side is right on one item.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rightness {
    pub before: bool,
    pub after: bool,
}

impl Flips {
    pub fn of(items: impl IntoIterator<Item = Rightness>) -> Self {
        let mut flips = Self::default();
        for Rightness { before, after } in items {
            flips.to_wrong += usize::from(before && !after);
            flips.to_right += usize::from(!before && after);
            flips.items += 1;
        }
        flips
    }

    /// In either direction.
    pub fn count(self) -> usize {
        self.to_wrong + self.to_right
    }

    /// The exact two-sided McNemar test: the chance of so uneven a split, if a flip were as likely
    /// to go either way.
    pub fn mcnemar_p(self) -> f64 {
        let coin = Binomial::new(0.5, self.count() as u64).expect("one half is a probability");
        let rarer = self.to_wrong.min(self.to_right);
        (2.0 * coin.cdf(rarer as u64)).min(1.0)
    }
}

/// A percentage that is worked out from flips. Its intervals are score intervals, which stay honest
/// when nothing has flipped at all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    /// The points of accuracy that were lost.
    Drop(Flips),
    /// The items that flipped either way.
    Flipped(Flips),
}

impl Rate {
    pub fn flips(self) -> Flips {
        let (Self::Drop(flips) | Self::Flipped(flips)) = self;
        flips
    }

    fn shares(self) -> Shares {
        let flips = self.flips();
        Shares {
            to_wrong: flips.to_wrong as f64 / flips.items as f64,
            to_right: flips.to_right as f64 / flips.items as f64,
        }
    }

    fn value(self) -> f64 {
        let Shares { to_wrong, to_right } = self.shares();
        match self {
            Self::Drop(_) => 100.0 * (to_wrong - to_right),
            Self::Flipped(_) => 100.0 * (to_wrong + to_right),
        }
    }

    /// With its 95% interval, which takes two items.
    pub fn estimate(self) -> Estimate {
        Estimate {
            value: self.value(),
            ci95: (self.flips().items >= 2).then(|| self.interval(TAIL_95)),
        }
    }

    /// The interval that errs at `error_rate` on each side.
    pub fn interval(self, error_rate: f64) -> [f64; 2] {
        self.interval_on(self.flips().items, error_rate)
    }

    /// The same if `items` items had flipped at these rates.
    fn interval_on(self, items: usize, error_rate: f64) -> [f64; 2] {
        let shares = self.shares();
        let z = z_quantile(error_rate);
        let ends = match self {
            Self::Drop(_) => shares.tango_ends(items as f64, z),
            Self::Flipped(_) => wilson_ends(shares.to_wrong + shares.to_right, items, z),
        };
        ends.map(|share| 100.0 * share)
    }

    /// About how many items would put the deciding interval clear of `limit`, if the rates stayed as
    /// they are. `None` past any practical number.
    pub fn items_to_decide(self, limit: f64) -> Option<usize> {
        larger_counts(self.flips().items).find(|&items| {
            let [low, high] = self.interval_on(items, FINAL_ERROR);
            high <= limit || low > limit
        })
    }
}

/// Of all items.
#[derive(Clone, Copy)]
struct Shares {
    to_wrong: f64,
    to_right: f64,
}

impl Shares {
    /// Tango's score interval for the difference of paired proportions: all drops that lie within
    /// `z` standard errors of the one that was seen.
    fn tango_ends(self, items: f64, z: f64) -> [f64; 2] {
        let seen = self.to_wrong - self.to_right;
        let is_plausible = |drop: f64| items * (seen - drop).powi(2) <= z * z * self.variance(drop);
        [-1.0, 1.0].map(|bound| last_where(is_plausible, seen, bound))
    }

    /// Of one item's loss, with the likeliest rates of flips among those that give `drop`.
    fn variance(self, drop: f64) -> f64 {
        let Self { to_wrong, to_right } = self;
        // The likeliest share that turns right is the larger root of 2x² + bx + c.
        let b = (2.0 - to_wrong + to_right) * drop - to_wrong - to_right;
        let c = -to_right * drop * (1.0 - drop);
        let likeliest_to_right = ((b * b - 8.0 * c).max(0.0).sqrt() - b) / 4.0;
        2.0 * likeliest_to_right + drop * (1.0 - drop)
    }
}

/// The point between `inside`, where `holds` is true, and `outside` at which it stops being true.
fn last_where(holds: impl Fn(f64) -> bool, mut inside: f64, mut outside: f64) -> f64 {
    for _ in 0..BISECTIONS {
        let middle = (inside + outside) / 2.0;
        if holds(middle) {
            inside = middle;
        } else {
            outside = middle;
        }
    }
    inside
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::sequential::ITEM_LOOKS;
    use proptest::prelude::*;
    use rand::Rng;

    fn flips(to_wrong: usize, to_right: usize, items: usize) -> Flips {
        Flips {
            to_wrong,
            to_right,
            items,
        }
    }

    #[test]
    fn mcnemars_test_sums_both_tails_of_a_fair_coin() {
        // (1 + 13 + 78 + 286 + 715) / 8192, twice.
        assert!((flips(9, 4, 200).mcnemar_p() - 2186.0 / 8192.0).abs() < 1e-12);
        assert!((flips(0, 6, 10).mcnemar_p() - 2.0 / 64.0).abs() < 1e-12);
        assert_eq!(flips(0, 0, 10).mcnemar_p(), 1.0);
        assert_eq!(flips(3, 3, 10).mcnemar_p(), 1.0);
    }

    #[test]
    fn no_flips_still_leave_room_for_a_drop() {
        // Without flips the ends are z² / (n + z²).
        let estimate = Rate::Drop(flips(0, 0, 50)).estimate();
        assert!((estimate.high() - 7.134_76).abs() < 1e-4, "{estimate:?}");
        assert!((estimate.low() + 7.134_76).abs() < 1e-4, "{estimate:?}");

        let needed = Rate::Drop(flips(0, 0, 50)).items_to_decide(2.0).unwrap();
        assert!((266..=272).contains(&needed), "{needed}");
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(256))]

        #[test]
        fn an_interval_holds_its_value_and_mirrors_with_the_sides(
            to_wrong in 0usize..60, to_right in 0usize..60, same in 2usize..500,
        ) {
            let items = to_wrong + to_right + same;
            let drop = Rate::Drop(flips(to_wrong, to_right, items)).estimate();
            let mirrored = Rate::Drop(flips(to_right, to_wrong, items)).estimate();
            prop_assert!(drop.low() < drop.value && drop.value < drop.high());
            prop_assert!(-100.0 <= drop.low() && drop.high() <= 100.0);
            prop_assert!((drop.low() + mirrored.high()).abs() < 1e-6);
        }
    }

    /// The true drop and the limit, in points.
    const LIMIT: f64 = 2.0;

    /// The share of gates that pass, though the true drop is at their limit.
    fn wrong_passes(planned: usize, to_right_pct: f64) -> f64 {
        const RUNS: usize = 4000;
        let mut rng = crate::seeded::stream(42, "paired simulation");
        let mut passes = 0;
        for _ in 0..RUNS {
            let mut seen = Flips::default();
            for look in ITEM_LOOKS.of(planned) {
                while seen.items < look {
                    let draw = 100.0 * rng.random::<f64>();
                    seen.to_right += usize::from(draw < to_right_pct);
                    seen.to_wrong += usize::from(draw >= 100.0 - to_right_pct - LIMIT);
                    seen.items += 1;
                }
                let [low, high] = Rate::Drop(seen).interval(ITEM_LOOKS.error_rate(look, planned));
                passes += usize::from(high <= LIMIT);
                if high <= LIMIT || low > LIMIT {
                    break;
                }
            }
        }
        passes as f64 / RUNS as f64
    }

    /// The manual's table is this simulation's, line for line.
    #[test]
    fn a_drop_at_the_limit_passes_as_seldom_as_the_manual_says() {
        let manual = include_str!("../../docs/tasks.md");
        let mut missing = Vec::new();
        for planned in [300, 2000] {
            let shares = [0.0, 1.0, 10.0].map(|to_right| wrong_passes(planned, to_right));
            assert!(shares.iter().all(|&share| share < 0.05), "{shares:?}");
            let cells = shares.map(|share| format!("{:.1}%", 100.0 * share));
            let row = format!("| {planned} | {} |", cells.join(" | "));
            if !manual.contains(&row) {
                missing.push(row);
            }
        }
        assert!(missing.is_empty(), "docs/tasks.md lacks {missing:?}");
    }
}
