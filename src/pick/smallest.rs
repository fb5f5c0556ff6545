//! The search for the smallest cell under a limit.

use super::prediction::{Glimpses, Predictor};
use crate::record::Outcome;
use anyhow::Result;

pub trait Verdicts: Glimpses {
    /// Measures a cell until it is decided, or has no chunks left.
    fn on(&mut self, cell: usize, limit: f64) -> Result<Outcome>;
}

#[derive(Default)]
pub struct Smallest {
    pub winner: Option<usize>,
    /// Smaller cells that might have won with more chunks.
    pub undecided: Vec<usize>,
}

pub fn under(
    limit: f64,
    smallest_first: &[usize],
    predictor: &mut Predictor,
    verdicts: &mut impl Verdicts,
) -> Result<Smallest> {
    let first_try = first_to_pass(limit, smallest_first, predictor, verdicts)?;
    let reprieved = predictor.review(limit, verdicts)?;
    let second_try = first_to_pass(limit, &reprieved, predictor, verdicts)?;

    let winner = second_try.winner.or(first_try.winner);
    let smaller = smallest_first
        .iter()
        .copied()
        .take_while(|&cell| Some(cell) != winner);
    let is_undecided =
        |cell: &usize| first_try.undecided.contains(cell) || second_try.undecided.contains(cell);
    Ok(Smallest {
        winner,
        undecided: smaller.filter(is_undecided).collect(),
    })
}

fn first_to_pass(
    limit: f64,
    cells: &[usize],
    predictor: &mut Predictor,
    verdicts: &mut impl Verdicts,
) -> Result<Smallest> {
    let mut found = Smallest::default();
    for (place, &cell) in cells.iter().enumerate() {
        if predictor.rules_out(&cells[place..], limit, verdicts)? {
            continue;
        }
        let outcome = verdicts.on(cell, limit)?;
        predictor.check(cell, limit, verdicts)?;
        match outcome {
            Outcome::Pass => {
                found.winner = Some(cell);
                break;
            }
            Outcome::Inconclusive => found.undecided.push(cell),
            Outcome::Fail => {}
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pick::prediction::ChunkKlds;
    use crate::stats::sequential::simulation::{decide, log_normal};
    use rand::Rng;

    const TYPES: usize = 6;
    const CHUNKS: usize = 32;
    const LIMIT: f64 = 0.005;

    /// How a cell's two factors make its damage.
    #[derive(Clone, Copy, Debug)]
    enum Law {
        Sum,
        Largest,
        HalfTheSum,
        Compounding,
        /// Each cell is off the sum by its own random factor.
        Erratic,
    }

    /// Types of K by types of V, of which type 0 is the reference's.
    struct Grid {
        truths: Vec<f64>,
        chunks: Vec<Vec<f64>>,
        smallest_first: Vec<usize>,
        /// How far each cell has been measured.
        reached: Vec<usize>,
    }

    impl Grid {
        fn random(law: Law, rng: &mut impl Rng) -> Self {
            let mut costs = || {
                let mut cost = LIMIT * rng.random_range(-5.0..-1.5f64).exp();
                let mut next = |_| {
                    cost *= rng.random_range(1.3..4.0);
                    cost
                };
                Vec::from_iter([0.0].into_iter().chain((1..TYPES).map(&mut next)))
            };
            let of_k = costs();
            let of_v = costs();
            let variation = rng.random_range(0.1..0.5);
            let difficulties = Vec::from_iter((0..CHUNKS).map(|_| log_normal(variation, rng)));

            let mut truths = Vec::new();
            for cell in 0..TYPES * TYPES {
                let k = of_k[cell / TYPES];
                let v = of_v[cell % TYPES];
                truths.push(match law {
                    _ if k == 0.0 || v == 0.0 => k + v,
                    Law::Sum => (k + v) * rng.random_range(0.88..1.07),
                    Law::Largest => k.max(v),
                    Law::HalfTheSum => (k + v) / 2.0,
                    Law::Compounding => (k.sqrt() + v.sqrt()).powi(2),
                    Law::Erratic => (k + v) * log_normal(0.3, rng),
                });
            }
            let mut chunks_of = |truth: &f64| {
                Vec::from_iter(
                    difficulties
                        .iter()
                        .map(|hard| truth * hard * log_normal(0.1, rng)),
                )
            };
            let mut smallest_first = Vec::from_iter(0..TYPES * TYPES);
            smallest_first.sort_by_key(|cell| std::cmp::Reverse(cell / TYPES + cell % TYPES));
            Self {
                chunks: truths.iter().map(&mut chunks_of).collect(),
                reached: vec![0; truths.len()],
                truths,
                smallest_first,
            }
        }

        /// A factor is known by the number of the cell that has it alone.
        fn factors() -> Vec<Vec<usize>> {
            let of_cell = |cell: usize| {
                [cell - cell % TYPES, cell % TYPES]
                    .into_iter()
                    .filter(|&alone| alone != 0)
                    .collect()
            };
            (0..TYPES * TYPES).map(of_cell).collect()
        }

        /// The reference runs as far as any cell.
        fn passes(&self) -> usize {
            self.reached.iter().sum::<usize>() + self.reached.iter().max().unwrap()
        }
    }

    impl Glimpses for Grid {
        fn of_factor(&mut self, factor: usize) -> Result<Option<ChunkKlds>> {
            self.of_cell(factor)
        }

        fn of_cell(&mut self, cell: usize) -> Result<Option<ChunkKlds>> {
            self.reached[cell] = self.reached[cell].max(4);
            let measured = self.chunks[cell][..self.reached[cell]].iter();
            Ok(Some(measured.map(|&kld| (kld, 1.0)).enumerate().collect()))
        }
    }

    impl Verdicts for Grid {
        fn on(&mut self, cell: usize, limit: f64) -> Result<Outcome> {
            let decision = decide(&self.chunks[cell], limit);
            self.reached[cell] = decision.chunks;
            Ok(match decision.passes {
                Some(true) => Outcome::Pass,
                Some(false) => Outcome::Fail,
                None => Outcome::Inconclusive,
            })
        }
    }

    #[derive(Default)]
    struct Tally {
        wrong: usize,
        missed: usize,
        passes: usize,
    }

    impl Tally {
        fn add(&mut self, mut grid: Grid, factors: Vec<Vec<usize>>) {
            let order = grid.smallest_first.clone();
            let winner = under(LIMIT, &order, &mut Predictor::new(factors), &mut grid)
                .unwrap()
                .winner
                .unwrap();
            let mut smaller = order.iter().take_while(|&&cell| cell != winner);
            self.wrong += usize::from(grid.truths[winner] > LIMIT);
            self.missed += usize::from(smaller.any(|&cell| grid.truths[cell] <= 0.8 * LIMIT));
            self.passes += grid.passes();
        }
    }

    /// The manual's table is this simulation's, line for line.
    #[test]
    fn pick_errs_as_seldom_as_the_manual_says() {
        let manual = include_str!("../../docs/choosing.md");
        let laws = [
            (Law::Sum, 600),
            (Law::Largest, 100),
            (Law::HalfTheSum, 100),
            (Law::Compounding, 100),
            (Law::Erratic, 100),
        ];
        let mut missing = Vec::new();
        let mut all = Tally::default();
        for (law, grids) in laws {
            let mut tally = Tally::default();
            let mut unpredicted = Tally::default();
            for number in 0..grids {
                let grid =
                    || Grid::random(law, &mut crate::seeded::stream(number, &format!("{law:?}")));
                tally.add(grid(), Grid::factors());
                unpredicted.add(grid(), vec![Vec::new(); TYPES * TYPES]);
            }
            all.wrong += tally.wrong;
            all.missed += tally.missed;
            let mean = |total: usize| total as u64 / grids;
            let Tally {
                wrong,
                missed,
                passes,
            } = tally;
            let row = format!(
                "| {grids} | {wrong} | {missed} | {} | {} | {} |",
                mean(passes),
                unpredicted.missed,
                mean(unpredicted.passes)
            );
            if !manual.contains(&row) {
                missing.push(row);
            }
        }
        assert!(missing.is_empty(), "docs/choosing.md lacks {missing:#?}");
        assert!(all.wrong <= 50 && all.missed <= 50);
    }
}
