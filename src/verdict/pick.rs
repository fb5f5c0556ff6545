//! The smallest variant under a KLD, or the most faithful under a memory, measuring no more than it takes.

use super::figure::Figure;
use super::gate;

use crate::record::{Candidate, Outcome, Pick, pairing};
use crate::spec::Variant;
use crate::stats::sequential::{Scale, deciding_interval, error_rate};
use crate::wording::{significant, size};
use anyhow::Result;

/// KLDs within this factor are a tie, which the faster cell wins.
const TIE: f64 = 1.05;
/// Cells that a reason names. The record has them all.
const MOST_LISTED: usize = 40;

#[derive(Clone, Copy)]
pub struct Goal {
    pub max_kld: Option<f64>,
    pub max_memory: Option<u64>,
    pub at_ctx: usize,
}

#[derive(Clone, Copy)]
pub enum Need {
    Size,
    Chunks(usize),
    Speed,
}

/// Measures what is needed of these cells, and gives them back.
pub type Measure<'a> = &'a mut dyn FnMut(&[usize], Need) -> Result<Vec<Candidate>>;

pub fn pick(cells: &[usize], looks: &[usize], goal: Goal, measure: Measure) -> Result<Pick> {
    let described = measure(cells, Need::Size)?;
    let usable = cells
        .iter()
        .zip(&described)
        .filter(|(_, cell)| runs_as_it_should(cell, goal.at_ctx));
    let mut sized: Vec<SizedCell> = usable
        .filter_map(|(&index, cell)| SizedCell::of(index, cell, goal.at_ctx))
        .collect();
    sized.sort_by_key(|cell| (cell.needed_bytes, cell.unpaged_bytes));
    let fits = |cell: &&SizedCell| goal.max_memory.is_none_or(|most| cell.needed_bytes <= most);
    let fitting: Vec<usize> = sized.iter().filter(fits).map(|cell| cell.index).collect();
    let (choice, undecided, reason) = match (goal.max_kld, sized.first()) {
        (_, None) => (None, Vec::new(), why_none_runs(&described, goal.at_ctx)),
        (_, Some(_)) if fitting.is_empty() => {
            (None, Vec::new(), why_none_fits(&sized, goal.at_ctx))
        }
        (Some(limit), _) => smallest_under(limit, &fitting, looks, measure)?,
        (None, _) => most_faithful(fitting, looks, measure)?,
    };
    let outcome = if choice.is_some() {
        Outcome::Pass
    } else if undecided.is_empty() {
        Outcome::Fail
    } else {
        Outcome::Inconclusive
    };
    Ok(Pick {
        settings: None,
        label: choice.map(|choice| choice.label),
        outcome,
        reason,
        undecided,
    })
}

/// A cell that can run, with the memory that it takes.
struct SizedCell<'a> {
    index: usize,
    candidate: &'a Candidate,
    /// A RAM budget only caps what a cell takes.
    needed_bytes: u64,
    unpaged_bytes: u64,
}

impl<'a> SizedCell<'a> {
    fn of(index: usize, candidate: &'a Candidate, at_ctx: usize) -> Option<Self> {
        let unpaged_bytes = candidate.unpaged_bytes(at_ctx)?;
        let needed_bytes = candidate.memory_bytes()?.min(unpaged_bytes);
        Some(Self {
            index,
            candidate,
            needed_bytes,
            unpaged_bytes,
        })
    }
}

fn listed(mut items: Vec<String>) -> String {
    if items.len() > MOST_LISTED {
        let more = items.drain(MOST_LISTED..).count();
        items.push(format!("and {more} more"));
    }
    items.join("; ")
}

fn why_none_runs(cells: &[Candidate], at_ctx: usize) -> String {
    let hindrance = |cell: &Candidate| {
        let effective = cell.effective.as_ref().filter(|_| cell.is_ok())?;
        Some(if effective.attention_fell_back {
            format!("{} would run attention on the CPU", cell.name)
        } else {
            let beside_weights = cell.unpaged_bytes(at_ctx)? - effective.weight_bytes;
            format!(
                "{} needs {} for its cache and buffers alone",
                cell.name,
                size(beside_weights)
            )
        })
    };
    let hindrances = listed(cells.iter().filter_map(hindrance).collect());
    let details = if hindrances.is_empty() {
        String::new()
    } else {
        format!(" ({hindrances})")
    };
    format!("no variant can run as it should here at {at_ctx} tokens, with a known size{details}")
}

fn why_none_fits(ascending: &[SizedCell], at_ctx: usize) -> String {
    let needs = ascending
        .iter()
        .map(|cell| format!("{} needs {}", cell.candidate.name, size(cell.needed_bytes)));
    let smallest = &ascending[0];
    let weight_bytes = smallest
        .candidate
        .effective
        .as_ref()
        .map_or(0, |effective| effective.weight_bytes);
    format!(
        "even the smallest variant takes {} at {at_ctx} tokens, with {} of weights, so raise --max-memory, lower --at-ctx or try smaller weights ({})",
        size(smallest.needed_bytes),
        size(weight_bytes),
        listed(needs.collect())
    )
}

fn runs_as_it_should(cell: &Candidate, at_ctx: usize) -> bool {
    let Some(effective) = cell.effective.as_ref().filter(|_| cell.is_ok()) else {
        return false;
    };
    // Only weights are paged, and the budget was checked at the depth of the measurement alone.
    let budget = effective
        .spec
        .parse::<Variant>()
        .ok()
        .and_then(|variant| variant.placement.ram);
    let unpaged =
        effective.kv_bytes.map_or(0, |kv| kv.at(at_ctx)) + effective.buffer_bytes.unwrap_or(0);
    !effective.attention_fell_back && budget.is_none_or(|budget| unpaged < budget)
}

type Found = (Option<Candidate>, Vec<String>, String);

fn smallest_under(
    limit: f64,
    ascending: &[usize],
    looks: &[usize],
    measure: Measure,
) -> Result<Found> {
    let mut undecided = Vec::new();
    for &cell in ascending {
        for &chunks in looks {
            let candidate = measure(&[cell], Need::Chunks(chunks))?.swap_remove(0);
            match gate::check(Figure::MeanKld, limit, &candidate, None).outcome {
                Outcome::Pass => {
                    return Ok((
                        Some(candidate),
                        undecided,
                        format!(
                            "it is the smallest variant whose mean KLD is surely at most {limit}"
                        ),
                    ));
                }
                Outcome::Fail => break,
                Outcome::Inconclusive => {
                    undecided.extend((Some(&chunks) == looks.last()).then_some(candidate.label))
                }
            }
        }
    }
    let remedy = if undecided.is_empty() {
        "raise the limit, or add larger variants"
    } else {
        "raise --chunks to decide the rest"
    };
    Ok((
        None,
        undecided,
        format!("no variant's mean KLD is surely at most {limit}; {remedy}"),
    ))
}

fn most_faithful(mut left: Vec<usize>, looks: &[usize], measure: Measure) -> Result<Found> {
    let kld = |candidate: &Candidate| {
        candidate
            .mean_kld()
            .map_or(f64::INFINITY, |kld| kld.value.max(0.0))
    };
    let mut standing: Vec<(usize, Candidate)> = Vec::new();
    for &chunks in looks {
        standing = left
            .iter()
            .copied()
            .zip(measure(&left, Need::Chunks(chunks))?)
            .filter(|(_, candidate)| candidate.mean_kld().is_some())
            .collect();
        standing.sort_by(|a, b| kld(&a.1).total_cmp(&kld(&b.1)));
        let Some((first, best)) = standing.first().cloned() else {
            return Ok((
                None,
                Vec::new(),
                "every variant that fits failed to run".into(),
            ));
        };
        standing.retain(|(cell, candidate)| *cell == first || !is_surely_worse(candidate, &best));
        left = standing.iter().map(|(cell, _)| *cell).collect();
        if left.len() == 1 {
            break;
        }
    }
    let least = standing.first().map_or(0.0, |(_, best)| kld(best));
    let (tied, behind): (Vec<_>, Vec<_>) = standing
        .into_iter()
        .partition(|(_, candidate)| kld(candidate) <= TIE * least);
    let cells: Vec<usize> = tied.iter().map(|(cell, _)| *cell).collect();
    let speed = |candidate: &Candidate| {
        candidate
            .speed
            .as_ref()
            .map_or(0.0, |speed| speed.decode_tokens_per_s.value)
    };
    let timed = measure(
        &cells,
        if cells.len() > 1 {
            Need::Speed
        } else {
            Need::Size
        },
    )?;
    let reason = match cells.len() {
        1 => "it has the lowest mean KLD of the variants that fit".into(),
        tied => format!(
            "it is the fastest of {tied} variants that fit and are within 5% of the lowest mean KLD, {}",
            significant(least, 3)
        ),
    };
    Ok((
        timed
            .into_iter()
            .filter(Candidate::is_ok)
            .max_by(|a, b| speed(a).total_cmp(&speed(b))),
        behind
            .into_iter()
            .map(|(_, candidate)| candidate.label)
            .collect(),
        reason,
    ))
}

fn is_surely_worse(candidate: &Candidate, best: &Candidate) -> bool {
    let low = || {
        let (ours, difference) = (
            candidate.kld.ok()?,
            pairing::difference(candidate.kld.ok()?, best.kld.ok()?, TIE)?,
        );
        Some(
            deciding_interval(
                &difference.symmetric(),
                difference.units,
                error_rate(ours.chunks, ours.chunks_planned),
                Scale::Linear,
            )?[0],
        )
    };
    low().is_some_and(|low| low > 0.0)
}
