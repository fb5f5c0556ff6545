//! Chooses one option for each item, for the least cost within a budget of bytes.
//!
//! It first buys the steps that save most for their bytes, which is optimal up to the last one.
//! Exchanges then spend what is left.

/// Each round of exchanges looks at every option, and the gains soon become negligible.
const MOST_EXCHANGES: usize = 200;

/// One way to keep an item.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub bytes: u64,
    pub cost: f64,
}

/// For each item, the index of its choice. `None` if even the smallest choices do not fit.
pub fn cheapest_within(items: &[Vec<Choice>], budget: u64) -> Option<Vec<usize>> {
    let hulls: Vec<Vec<usize>> = items.iter().map(|choices| lower_hull(choices)).collect();
    let mut selection = Selection {
        items,
        chosen: hulls.iter().map(|hull| hull[0]).collect(),
        bytes_left: budget,
    };
    let least_bytes = (0..items.len())
        .map(|item| selection.current(item).bytes)
        .sum();
    selection.bytes_left = budget.checked_sub(least_bytes)?;

    selection.buy_best_steps(&hulls);
    for _ in 0..MOST_EXCHANGES {
        if !selection.make_best_exchange() {
            break;
        }
    }
    Some(selection.chosen)
}

/// The choices that are best at some price of a byte, from the smallest on.
fn lower_hull(choices: &[Choice]) -> Vec<usize> {
    let mut by_size = Vec::from_iter(0..choices.len());
    by_size.sort_by(|&a, &b| {
        let by_cost = choices[a].cost.total_cmp(&choices[b].cost);
        choices[a].bytes.cmp(&choices[b].bytes).then(by_cost)
    });

    let saving = |from: usize, to: usize| saving_per_byte(choices[from], choices[to]);
    let mut hull: Vec<usize> = Vec::new();
    for next in by_size {
        if hull
            .last()
            .is_some_and(|&last| choices[next].cost >= choices[last].cost)
        {
            continue;
        }
        while let [.., before, last] = hull[..]
            && saving(before, last) <= saving(last, next)
        {
            hull.pop();
        }
        hull.push(next);
    }
    hull
}

fn saving_per_byte(from: Choice, to: Choice) -> f64 {
    (from.cost - to.cost) / (to.bytes - from.bytes) as f64
}

struct Selection<'a> {
    items: &'a [Vec<Choice>],
    chosen: Vec<usize>,
    bytes_left: u64,
}

/// Giving one item another choice.
#[derive(Clone, Copy)]
struct Change {
    item: usize,
    choice: usize,
    added_bytes: i64,
    added_cost: f64,
}

impl Selection<'_> {
    fn current(&self, item: usize) -> Choice {
        self.items[item][self.chosen[item]]
    }

    fn change(&self, item: usize, choice: usize) -> Change {
        let old = self.current(item);
        let new = self.items[item][choice];
        Change {
            item,
            choice,
            added_bytes: new.bytes as i64 - old.bytes as i64,
            added_cost: new.cost - old.cost,
        }
    }

    /// The bytes that are lacking for a change; 0 or less if it fits.
    fn shortfall(&self, change: &Change) -> i64 {
        change.added_bytes - self.bytes_left.min(i64::MAX as u64 / 2) as i64
    }

    fn apply(&mut self, change: Change) {
        self.chosen[change.item] = change.choice;
        self.bytes_left = self.bytes_left.saturating_add_signed(-change.added_bytes);
    }

    /// Goes up each item's hull, the steps that save most for their bytes first.
    fn buy_best_steps(&mut self, hulls: &[Vec<usize>]) {
        struct Step {
            item: usize,
            from: usize,
            to: usize,
            saving: f64,
        }
        let mut steps = Vec::new();
        for (item, hull) in hulls.iter().enumerate() {
            for pair in hull.windows(2) {
                let choices = &self.items[item];
                steps.push(Step {
                    item,
                    from: pair[0],
                    to: pair[1],
                    saving: saving_per_byte(choices[pair[0]], choices[pair[1]]),
                });
            }
        }
        steps.sort_by(|a, b| b.saving.total_cmp(&a.saving));

        for step in steps {
            let change = self.change(step.item, step.to);
            if self.chosen[step.item] == step.from && self.shortfall(&change) <= 0 {
                self.apply(change);
            }
        }
    }

    /// Improves one item, at the expense of another if need be. False if that cannot save anything.
    fn make_best_exchange(&mut self) -> bool {
        let mut changes = Vec::new();
        for (item, choices) in self.items.iter().enumerate() {
            changes.extend((0..choices.len()).map(|choice| self.change(item, choice)));
        }
        let mut sacrifices = changes.clone();
        sacrifices.retain(|change| change.added_bytes < 0);
        sacrifices.sort_by(|a, b| a.added_cost.total_cmp(&b.added_cost));

        let mut best = Vec::new();
        let mut best_saving = 0.0;
        for improvement in changes.into_iter().filter(|change| change.added_cost < 0.0) {
            let mut exchange = vec![improvement];
            let shortfall = self.shortfall(&improvement);
            if shortfall > 0 {
                let most_cost = -improvement.added_cost - best_saving;
                let mut affordable = sacrifices
                    .iter()
                    .take_while(|one| one.added_cost < most_cost);
                let makes_room =
                    |one: &&Change| one.item != improvement.item && -one.added_bytes >= shortfall;
                let Some(&sacrifice) = affordable.find(makes_room) else {
                    continue;
                };
                exchange.insert(0, sacrifice);
            }
            let saving = -exchange.iter().map(|change| change.added_cost).sum::<f64>();
            if saving > best_saving {
                best = exchange;
                best_saving = saving;
            }
        }
        for &change in &best {
            self.apply(change);
        }
        !best.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// Items whose cost falls to a quarter with each bit, as rounding error does.
    fn items(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Vec<Choice>>> {
        let item = (1u64..6, 0.1f64..10.0).prop_map(|(weights, sensitivity)| {
            let in_bits = |bits: u64| Choice {
                bytes: weights * bits,
                cost: sensitivity * 0.25f64.powi(bits as i32),
            };
            [5, 2, 3, 8].map(in_bits).to_vec()
        });
        prop::collection::vec(item, count)
    }

    fn total(items: &[Vec<Choice>], chosen: &[usize]) -> Choice {
        let picked = || items.iter().zip(chosen).map(|(item, &index)| item[index]);
        Choice {
            bytes: picked().map(|choice| choice.bytes).sum(),
            cost: picked().map(|choice| choice.cost).sum(),
        }
    }

    fn with_all_in(items: &[Vec<Choice>], index: usize) -> Choice {
        total(items, &vec![index; items.len()])
    }

    /// The true least cost, by dynamic programming over bytes.
    fn least_cost(items: &[Vec<Choice>], budget: u64) -> f64 {
        let mut by_budget = vec![0.0; budget as usize + 1];
        for item in items {
            let with_item = |bytes: u64| {
                let fitting = item.iter().filter(|choice| choice.bytes <= bytes);
                let costs = fitting.map(|one| one.cost + by_budget[(bytes - one.bytes) as usize]);
                costs.fold(f64::INFINITY, f64::min)
            };
            by_budget = (0..=budget).map(with_item).collect();
        }
        by_budget[budget as usize]
    }

    #[test]
    fn bytes_go_where_they_save_most() {
        let item = |cost| {
            vec![
                Choice { bytes: 1, cost },
                Choice {
                    bytes: 2,
                    cost: 0.0,
                },
            ]
        };
        let items = [item(1.0), item(5.0), item(2.0)];
        assert_eq!(cheapest_within(&items, 2), None);
        assert_eq!(cheapest_within(&items, 3), Some(vec![0, 0, 0]));
        assert_eq!(cheapest_within(&items, 5), Some(vec![0, 1, 1]));
        assert_eq!(cheapest_within(&items, u64::MAX), Some(vec![1, 1, 1]));
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(128))]
        #[test]
        fn the_budget_is_kept_and_filled_at_nearly_the_least_cost(
            items in items(60..80),
            share in 0.0f64..1.0,
        ) {
            let least_bytes = with_all_in(&items, 1).bytes;
            let room = with_all_in(&items, 3).bytes - least_bytes;
            let budget = least_bytes + (share * room as f64) as u64;
            let found = total(&items, &cheapest_within(&items, budget).unwrap());

            prop_assert!(found.bytes <= budget);
            prop_assert!(found.bytes as f64 >= 0.99 * budget as f64);
            // At worst it wastes the bytes of one step: three bits of five weights.
            prop_assert!(found.cost <= least_cost(&items, budget.saturating_sub(15)) + 1e-12);
        }
    }
}
