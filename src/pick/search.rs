//! The two searches on a real run, each of which drops a cell as soon as it is sure to lose.

use super::depth::Confirmer;
use super::factors::Factors;
use super::prediction::{ChunkKlds, Glimpses, Predictor, mean_of};
use super::smallest::{self, Verdicts};
use super::{Found, measure};
use crate::axis::Coverage;
use crate::axis::kld::pairing::ratio;
use crate::record::{Candidate, Outcome, pairing};
use crate::run::Run;
use crate::spec::Variant;
use crate::stats::Estimate;
use crate::stats::sequential::{CHUNK_LOOKS, Scale, deciding_interval, is_plain_at_a_glance};
use crate::verdict::{Criterion, Limit};
use crate::wording::significant;
use anyhow::Result;

/// KLDs within this factor are a tie, which the faster cell wins.
const TIE: f64 = 1.05;
/// A prediction may drop a cell that is a little under its limit, and a rival of the best must stay.
const RIVAL: f64 = 1.5;

pub struct Search<'a, 'deep> {
    run: &'a mut Run,
    /// The numbers of chunks after which to decide.
    looks: Vec<usize>,
    /// Each factor as a variant.
    factors: Vec<Variant>,
    /// For each cell, the context at which it would be used.
    contexts: &'a [usize],
    pub confirmer: Confirmer<'deep>,
}

/// A cell that has a mean KLD.
struct Contender {
    cell: usize,
    kld: f64,
    candidate: Candidate,
}

fn cells_of(contenders: &[Contender]) -> Vec<usize> {
    contenders.iter().map(|contender| contender.cell).collect()
}

fn on_chunks(chunks: usize) -> Coverage {
    Coverage {
        chunks,
        ..Coverage::default()
    }
}

impl Glimpses for Search<'_, '_> {
    fn of_factor(&mut self, factor: usize) -> Result<Option<ChunkKlds>> {
        let alone = &self.factors[factor];
        let is_it = |&cell: &usize| self.run.variant_of(cell).unlabelled() == alone.unlabelled();
        let cell = match self.run.cells().into_iter().find(is_it) {
            Some(cell) => cell,
            None => self.run.add_cell(alone.clone())?,
        };
        self.of_cell(cell)
    }

    fn of_cell(&mut self, cell: usize) -> Result<Option<ChunkKlds>> {
        self.run.measure(&[cell], on_chunks(self.looks[0]))?;
        Ok(self.run.cell(cell)?.kld().map(|kld| {
            let chunks = kld.per_chunk.iter();
            chunks
                .map(|chunk| (chunk.chunk, (chunk.kld, chunk.tokens as f64)))
                .collect()
        }))
    }
}

impl Verdicts for Search<'_, '_> {
    fn on(&mut self, cell: usize, limit: f64) -> Result<Outcome> {
        let limit = Limit {
            criterion: Criterion::MEAN_KLD,
            value: limit,
        };
        for chunks in self.looks.clone() {
            self.run.measure(&[cell], on_chunks(chunks))?;
            let outcome = limit.outcome_so_far(&self.run.cell(cell)?);
            if outcome == Outcome::Pass
                && let Some(deep) = self.at_depth(cell)?
                && deep.value > limit.value
            {
                let is_sure = deep.low() > limit.value;
                return Ok(if is_sure {
                    Outcome::Fail
                } else {
                    Outcome::Inconclusive
                });
            }
            if outcome != Outcome::Inconclusive {
                return Ok(outcome);
            }
        }
        Ok(Outcome::Inconclusive)
    }
}

impl<'a, 'deep> Search<'a, 'deep> {
    /// With the predictor that goes with it.
    pub fn new(
        run: &'a mut Run,
        may_predict: bool,
        contexts: &'a [usize],
        confirmer: Confirmer<'deep>,
    ) -> (Self, Predictor) {
        let cells = run.cells();
        let mut factors = Factors::of(
            cells.iter().map(|&cell| run.variant_of(cell)),
            run.reference_variant(),
        );
        if !may_predict {
            factors.of_cells.iter_mut().for_each(Vec::clear);
        }
        let search = Self {
            looks: run.looks(),
            run,
            factors: factors.alone,
            contexts,
            confirmer,
        };
        (search, Predictor::new(factors.of_cells))
    }

    fn at_depth(&mut self, cell: usize) -> Result<Option<Estimate>> {
        self.confirmer.measure(self.run, cell, self.contexts[cell])
    }

    pub fn smallest_under(
        &mut self,
        most: f64,
        smallest_first: &[usize],
        predictor: &mut Predictor,
    ) -> Result<Found> {
        let found = smallest::under(most, smallest_first, predictor, self)?;
        let remedy = if !self.confirmer.found.is_empty() {
            "damage grew with depth, so raise the limit, or add larger variants"
        } else if found.undecided.is_empty() {
            "raise the limit, or add larger variants"
        } else {
            "raise --chunks to decide the rest"
        };
        Ok(Found {
            choice: found.winner,
            undecided: found.undecided,
            reason: match found.winner {
                Some(_) => {
                    format!("it is the smallest variant whose mean KLD is surely at most {most}")
                }
                None => format!("no variant's mean KLD is surely at most {most}; {remedy}"),
            },
        })
    }

    pub fn most_faithful(
        &mut self,
        smallest_first: &[usize],
        predictor: &mut Predictor,
    ) -> Result<Found> {
        let entrants = self.entrants(smallest_first, predictor)?;
        let contenders = self.race(entrants)?;
        let Some(best) = contenders.first() else {
            return Ok(Found::nothing(
                "every variant that fits failed to run".into(),
            ));
        };
        let least = best.kld;
        let (tied, behind): (Vec<_>, Vec<_>) = contenders
            .into_iter()
            .partition(|contender| contender.kld <= TIE * least);
        let reason = match tied.len() {
            1 => "it has the lowest mean KLD of the variants that fit".into(),
            count => format!(
                "it is the fastest of {count} variants that fit and are within 5% of the lowest \
                 mean KLD, {}",
                significant(least, 3)
            ),
        };
        let choice = self.fastest(&cells_of(&tied))?;
        if let Some(cell) = choice {
            self.at_depth(cell)?;
        }
        Ok(Found {
            choice,
            undecided: cells_of(&behind),
            reason,
        })
    }

    /// The cells that are not predicted to be far behind a larger one.
    fn entrants(
        &mut self,
        smallest_first: &[usize],
        predictor: &mut Predictor,
    ) -> Result<Vec<usize>> {
        let largest_first = Vec::from_iter(smallest_first.iter().rev().copied());
        let mut entrants = Vec::new();
        let mut limit = f64::INFINITY;
        for (place, &cell) in largest_first.iter().enumerate() {
            if limit.is_finite() && predictor.rules_out(&largest_first[place..], limit, self)? {
                continue;
            }
            entrants.push(cell);
            if let Some(chunks) = self.of_cell(cell)? {
                limit = limit.min(RIVAL * mean_of(&chunks).value);
                predictor.check(cell, limit, self)?;
            }
        }
        entrants.extend(predictor.review(limit, self)?);
        Ok(smallest_first
            .iter()
            .copied()
            .filter(|cell| entrants.contains(cell))
            .collect())
    }

    /// The cells that were never surely worse than the best, from the lowest KLD up.
    fn race(&mut self, mut cells: Vec<usize>) -> Result<Vec<Contender>> {
        let mut contenders = Vec::new();
        for chunks in self.looks.clone() {
            contenders = self.ranked(&cells, chunks)?;
            if contenders.len() > 1 {
                let mut others = contenders.split_off(1);
                others.retain(|other| !is_surely_worse(&other.candidate, &contenders[0].candidate));
                contenders.extend(others);
            }
            if contenders.len() <= 1 {
                break;
            }
            cells = cells_of(&contenders);
        }
        Ok(contenders)
    }

    fn ranked(&mut self, cells: &[usize], chunks: usize) -> Result<Vec<Contender>> {
        let candidates = measure(self.run, cells, on_chunks(chunks))?;
        let mut contenders = Vec::new();
        for (&cell, candidate) in cells.iter().zip(candidates) {
            if let Some(kld) = candidate.mean_kld() {
                contenders.push(Contender {
                    cell,
                    kld: kld.value.max(0.0),
                    candidate,
                });
            }
        }
        contenders.sort_by(|a, b| a.kld.total_cmp(&b.kld));
        Ok(contenders)
    }

    fn fastest(&mut self, cells: &[usize]) -> Result<Option<usize>> {
        let coverage = Coverage {
            speed: cells.len() > 1,
            ..Coverage::default()
        };
        let timed = cells.iter().zip(measure(self.run, cells, coverage)?);
        let sound = timed.filter(|(_, candidate)| candidate.is_ok());
        let fastest = sound.max_by(|(_, a), (_, b)| decode_speed(a).total_cmp(&decode_speed(b)));
        Ok(fastest.map(|(&cell, _)| cell))
    }
}

fn decode_speed(candidate: &Candidate) -> f64 {
    candidate.decode_speed().map_or(0.0, |speed| speed.value)
}

/// By the ratio of their KLDs, which varies far less from chunk to chunk than either does.
fn is_surely_worse(candidate: &Candidate, best: &Candidate) -> bool {
    let (Some(ours), Some(theirs), Some(paired)) = (
        candidate.kld(),
        best.kld(),
        pairing::kld_difference(candidate, best, 1.0),
    ) else {
        return false;
    };
    // Without a ratio, the best has the reference's very logits.
    let Some(ratio) = ratio(ours, theirs) else {
        return ours.mean.value > 0.0;
    };
    if CHUNK_LOOKS.is_glance(ours.chunks, ours.chunks_planned)
        && !is_plain_at_a_glance(ratio.value, TIE)
    {
        return false;
    }
    let error_rate = CHUNK_LOOKS.error_rate(ours.chunks, ours.chunks_planned);
    let interval = deciding_interval(&ratio, paired.units, error_rate, Scale::Logarithmic);
    interval.is_some_and(|[low, _]| low > TIE)
}
