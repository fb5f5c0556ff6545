//! How each candidate stands against the others, in size and in mean KLD.
//!
//! The frames' `pareto` goes by the bare figures. Here a difference counts only if it is sure, and
//! large enough to matter.

use super::footprint::{Footprint, is_clearly_smaller};
use crate::record::{Candidate, Record, pairing};

/// A KLD must be above another by this factor to count as worse.
const NOTABLE_FACTOR: f64 = 1.05;

#[derive(Clone, Copy, Default)]
pub struct Standing<'a> {
    /// Whether its bare KLD is below that of all that are smaller.
    pub is_on_front: bool,
    /// Whether that also matters, against the next smaller star and the next larger.
    pub is_starred: bool,
    /// One that is closer, and no larger.
    pub beaten_by: Option<&'a Candidate>,
}

/// A candidate with a size and a KLD.
#[derive(Clone, Copy)]
struct Entrant<'a> {
    place: usize,
    candidate: &'a Candidate,
    bytes: u64,
    kld: f64,
}

/// One for each candidate, in their order.
pub fn of_all(record: &Record) -> Vec<Standing<'_>> {
    let floor = record
        .floor
        .as_ref()
        .filter(|floor| !floor.is_doubtful_kld_floor());
    let rounding = floor
        .and_then(Candidate::mean_kld)
        .map_or(0.0, |kld| kld.value);
    let is_worse = |one: Entrant, other: Entrant| {
        one.kld > rounding.max(NOTABLE_FACTOR * other.kld) && is_surely_above(one, other)
    };

    let mut standings = vec![Standing::default(); record.candidates.len()];
    let mut closest: Option<Entrant> = None;
    let mut stars: Vec<Entrant> = Vec::new();
    for entrant in smallest_first(record) {
        if let Some(rival) = closest.filter(|rival| rival.kld <= entrant.kld) {
            standings[entrant.place].beaten_by =
                is_worse(entrant, rival).then_some(rival.candidate);
            continue;
        }
        closest = Some(entrant);
        standings[entrant.place].is_on_front = true;
        if stars
            .last()
            .is_none_or(|&smaller| is_worse(smaller, entrant))
        {
            stars.push(entrant);
        }
    }
    for (place, star) in stars.iter().enumerate() {
        let next = stars.get(place + 1);
        standings[star.place].is_starred =
            next.is_none_or(|next| is_clearly_smaller(star.bytes, next.bytes));
    }
    standings
}

/// The candidates that have a result, by their loss.
pub fn closest_first(record: &Record) -> Vec<&Candidate> {
    let mut sound = Vec::from_iter(record.candidates.iter().filter(|cell| cell.has_result()));
    sound.sort_by(|a, b| a.loss().total_cmp(&b.loss()));
    sound
}

fn smallest_first(record: &Record) -> Vec<Entrant<'_>> {
    let footprint = Footprint::among_candidates(record);
    let mut entrants = Vec::new();
    for (place, candidate) in record.candidates.iter().enumerate() {
        if let (Some(bytes), Some(kld)) = (footprint.of(candidate), candidate.mean_kld()) {
            entrants.push(Entrant {
                place,
                candidate,
                bytes,
                kld: kld.value,
            });
        }
    }
    entrants.sort_by(|a, b| a.bytes.cmp(&b.bytes).then(a.kld.total_cmp(&b.kld)));
    entrants
}

fn is_surely_above(one: Entrant, other: Entrant) -> bool {
    pairing::order_of_klds(one.candidate, other.candidate).is_some_and(|order| order.is_gt())
}
