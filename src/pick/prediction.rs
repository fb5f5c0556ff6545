//! Rules cells out by what their weights, their K type and their V type each cost alone.
//!
//! Such damage adds up, as a rule. That is checked on cells that are measured, and no prediction is
//! ever an answer.

use crate::stats::interval::Mean;
use crate::stats::sequential::{Scale, deciding_interval};
use anyhow::Result;
use std::collections::{BTreeMap, HashMap};

/// A cell is taken to cost at least this share of its factors' sum. One that costs less shows that
/// damage does not add up.
const LEAST_SHARE_OF_SUM: f64 = 0.8;
/// Only a cell that is surely above this share of the limit is ruled out.
const NEAR_THE_LIMIT: f64 = 0.8;
const ERROR_RATE: f64 = 0.05;
/// A factor costs as much to measure as a cell, so fewer cells than this cannot repay it.
const LEAST_CELLS_FOR_A_FACTOR: usize = 3;
/// So many of the cells that were ruled out are measured all the same.
const SPOT_CHECKS: usize = 2;
/// Far below the limit, KLD is mostly rounding, which does not add up and rules nothing out.
const LEAST_TELLING_SHARE: f64 = 0.5;

/// The mean KLD and the scored tokens of each chunk, by the chunk's number.
pub type ChunkKlds = BTreeMap<usize, (f64, f64)>;

/// Measures as far as the first look. Each gives `None` for what cannot run.
pub trait Glimpses {
    /// With the reference's settings for all else.
    fn of_factor(&mut self, factor: usize) -> Result<Option<ChunkKlds>>;
    fn of_cell(&mut self, cell: usize) -> Result<Option<ChunkKlds>>;
}

/// A cell that was not measured to a verdict, since it is expected to lose.
pub struct RuledOut {
    pub cell: usize,
    /// The sum over those of its factors that were measured.
    pub kld: f64,
    /// The most that one of them costs.
    largest_part: f64,
}

pub struct Predictor {
    /// For each cell, the factors in which it departs from the reference. None, if it cannot be
    /// predicted.
    factors_of: Vec<Vec<usize>>,
    measured: HashMap<usize, Option<ChunkKlds>>,
    pub ruled_out: Vec<RuledOut>,
    /// Whether damage added up, once a cell has shown that.
    pub adds_up: Option<bool>,
}

impl Predictor {
    pub fn new(factors_of: Vec<Vec<usize>>) -> Self {
        Self {
            factors_of,
            measured: HashMap::new(),
            ruled_out: Vec::new(),
            adds_up: None,
        }
    }

    /// Whether the first of the `remaining` cells can be left out, as above `limit`. It measures
    /// that cell's factors one by one until it can tell.
    pub fn rules_out(
        &mut self,
        remaining: &[usize],
        limit: f64,
        glimpses: &mut dyn Glimpses,
    ) -> Result<bool> {
        let cell = remaining[0];
        if self.factors_of[cell].len() < 2 || self.adds_up == Some(false) {
            return Ok(false);
        }
        let mut unmeasured = self.factors_of[cell].clone();
        unmeasured.retain(|factor| {
            !self.measured.contains_key(factor) && self.is_common(*factor, remaining)
        });
        let mut unmeasured = unmeasured.into_iter();
        while !self
            .sum_for(cell)
            .is_some_and(|sum| is_surely_above(&sum, limit))
        {
            let Some(factor) = unmeasured.next() else {
                return Ok(false);
            };
            self.measured.insert(factor, glimpses.of_factor(factor)?);
        }
        let parts = Vec::from_iter(self.parts_of(cell).map(|part| mean_of(part).value));
        self.ruled_out.push(RuledOut {
            cell,
            kld: parts.iter().sum(),
            largest_part: parts.into_iter().fold(0.0, f64::max),
        });
        Ok(true)
    }

    fn is_common(&self, factor: usize, remaining: &[usize]) -> bool {
        let sharing = remaining
            .iter()
            .filter(|&&cell| self.factors_of[cell].contains(&factor));
        sharing.take(LEAST_CELLS_FOR_A_FACTOR).count() == LEAST_CELLS_FOR_A_FACTOR
    }

    fn parts_of(&self, cell: usize) -> impl Iterator<Item = &ChunkKlds> {
        self.factors_of[cell]
            .iter()
            .filter_map(|factor| self.measured.get(factor)?.as_ref())
    }

    /// On the chunks that all its measured factors ran. `None` if none is measured.
    fn sum_for(&self, cell: usize) -> Option<ChunkKlds> {
        let mut parts = self.parts_of(cell);
        let mut sum = parts.next()?.clone();
        for part in parts {
            sum.retain(|chunk, _| part.contains_key(chunk));
            for (chunk, (kld, _)) in &mut sum {
                *kld += part[chunk].0;
            }
        }
        Some(sum)
    }

    /// Holds a cell that was measured against the sum of its factors.
    pub fn check(&mut self, cell: usize, limit: f64, glimpses: &mut dyn Glimpses) -> Result<()> {
        let is_telling = |sum: &ChunkKlds| mean_of(sum).value > LEAST_TELLING_SHARE * limit;
        let Some(mut predicted) = self.sum_for(cell).filter(is_telling) else {
            return Ok(());
        };
        let Some(mut found) = glimpses
            .of_cell(cell)?
            .filter(|_| self.factors_of[cell].len() > 1)
        else {
            return Ok(());
        };
        found.retain(|chunk, _| predicted.contains_key(chunk));
        predicted.retain(|chunk, _| found.contains_key(chunk));
        let holds = mean_of(&found).value >= LEAST_SHARE_OF_SUM * mean_of(&predicted).value;
        self.adds_up = Some(holds && self.adds_up != Some(false));
        Ok(())
    }

    /// Checks the cells whose fate rests the most on the sum. If damage does not add up, gives all
    /// that were ruled out back, in their order.
    pub fn review(&mut self, limit: f64, glimpses: &mut dyn Glimpses) -> Result<Vec<usize>> {
        let mut doubtful = Vec::from_iter(
            self.ruled_out
                .iter()
                .map(|ruled| (ruled.largest_part, ruled.kld, ruled.cell)),
        );
        doubtful.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
        for (.., cell) in doubtful.into_iter().take(SPOT_CHECKS) {
            if self.adds_up != Some(false) {
                self.check(cell, limit, glimpses)?;
            }
        }
        if self.adds_up != Some(false) {
            return Ok(Vec::new());
        }
        Ok(self.ruled_out.drain(..).map(|ruled| ruled.cell).collect())
    }
}

pub fn mean_of(chunks: &ChunkKlds) -> Mean {
    Mean::weighted(chunks.values().copied())
}

fn is_surely_above(sum: &ChunkKlds, limit: f64) -> bool {
    let least = mean_of(sum)
        .multiplicative()
        .map(|kld| LEAST_SHARE_OF_SUM * kld);
    let interval = deciding_interval(&least, sum.len(), ERROR_RATE, Scale::Logarithmic);
    least.value > limit && interval.is_some_and(|[low, _]| low > NEAR_THE_LIMIT * limit)
}
