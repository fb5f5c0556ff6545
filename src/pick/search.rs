//! The two searches, each of which drops a cell as soon as it is sure to lose.

use super::Found;
use crate::axis::Coverage;
use crate::record::{Candidate, Outcome, pairing};
use crate::run::Run;
use crate::stats::sequential::{CHUNK_LOOKS, Scale, deciding_interval};
use crate::verdict::Limit;
use crate::wording::significant;
use anyhow::Result;

/// KLDs within this factor are a tie, which the faster cell wins.
const TIE: f64 = 1.05;

pub struct Search<'a> {
    pub run: &'a mut Run,
    /// The numbers of chunks after which to decide.
    pub looks: Vec<usize>,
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

impl Search<'_> {
    pub fn measure(&mut self, cells: &[usize], coverage: Coverage) -> Result<Vec<Candidate>> {
        self.run.measure(cells, coverage)?;
        cells.iter().map(|&cell| self.run.cell(cell)).collect()
    }

    pub fn smallest_under(&mut self, limit: Limit, smallest_first: &[usize]) -> Result<Found> {
        let most = limit.value;
        let mut undecided = Vec::new();
        for &cell in smallest_first {
            let candidate = self.measure_until_decided(cell, limit)?;
            match limit.outcome(&candidate) {
                Outcome::Pass => {
                    let reason = format!(
                        "it is the smallest variant whose mean KLD is surely at most {most}"
                    );
                    return Ok(Found {
                        choice: Some(candidate),
                        undecided,
                        reason,
                    });
                }
                Outcome::Inconclusive => undecided.push(candidate.label.to_string()),
                Outcome::Fail => {}
            }
        }
        let remedy = if undecided.is_empty() {
            "raise the limit, or add larger variants"
        } else {
            "raise --chunks to decide the rest"
        };
        Ok(Found {
            choice: None,
            undecided,
            reason: format!("no variant's mean KLD is surely at most {most}; {remedy}"),
        })
    }

    fn measure_until_decided(&mut self, cell: usize, limit: Limit) -> Result<Candidate> {
        for &chunks in &self.looks {
            self.run.measure(&[cell], on_chunks(chunks))?;
            if limit.outcome(&self.run.cell(cell)?) != Outcome::Inconclusive {
                break;
            }
        }
        self.run.cell(cell)
    }

    pub fn most_faithful(&mut self, cells: Vec<usize>) -> Result<Found> {
        let contenders = self.race(cells)?;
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
        Ok(Found {
            choice: self.fastest(&cells_of(&tied))?,
            undecided: behind
                .iter()
                .map(|contender| contender.candidate.label.to_string())
                .collect(),
            reason,
        })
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
        let candidates = self.measure(cells, on_chunks(chunks))?;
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

    fn fastest(&mut self, cells: &[usize]) -> Result<Option<Candidate>> {
        let coverage = Coverage {
            speed: cells.len() > 1,
            ..Coverage::default()
        };
        let timed = self.measure(cells, coverage)?;
        let sound = timed.into_iter().filter(Candidate::is_ok);
        Ok(sound.max_by(|a, b| decode_speed(a).total_cmp(&decode_speed(b))))
    }
}

fn decode_speed(candidate: &Candidate) -> f64 {
    candidate.decode_speed().map_or(0.0, |speed| speed.value)
}

fn is_surely_worse(candidate: &Candidate, best: &Candidate) -> bool {
    let (Some(kld), Some(excess)) = (
        candidate.kld(),
        pairing::kld_difference(candidate, best, TIE),
    ) else {
        return false;
    };
    let error_rate = CHUNK_LOOKS.error_rate(kld.chunks, kld.chunks_planned);
    let interval = deciding_interval(&excess.symmetric(), excess.units, error_rate, Scale::Linear);
    interval.is_some_and(|[low, _]| low > 0.0)
}
