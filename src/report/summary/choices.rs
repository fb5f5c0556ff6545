//! The two or three variants of a sweep that are worth choosing, and those that are beaten.

use crate::document::{Block, Offer, TWO_DIGITS};
use crate::pick::paste;
use crate::record::{Candidate, Record};
use crate::report::footprint::{Footprint, Savings, is_clearly_smaller};
use crate::report::{cost, diagnosis, standing, yardstick};
use crate::wording::{count, size};

const MOST_CHOICES: usize = 3;
const MOST_BEATEN_NAMED: usize = 3;

/// The variants of the front that save anything, from the smallest up. Without an interval, none
/// can be vouched for.
fn savers<'a>(record: &'a Record, savings: &Savings) -> Vec<&'a Candidate> {
    let standings = record.candidates.iter().zip(standing::of_all(record));
    let front = standings.filter(|(_, standing)| standing.is_on_front);
    let mut savers = Vec::from_iter(front.map(|(candidate, _)| candidate));
    savers.retain(|candidate| candidate.mean_kld().is_some_and(|kld| kld.ci95.is_some()));
    savers.retain(|candidate| savings.in_words(candidate).is_some());
    savers.sort_by(|a, b| a.loss().total_cmp(&b.loss()));
    // Of two that are as good as equal in size, the closer stays.
    let footprint = Footprint::among_candidates(record);
    let bytes = |candidate: &Candidate| footprint.of(candidate).unwrap_or(0);
    savers.dedup_by(|further, closer| !is_clearly_smaller(bytes(further), bytes(closer)));
    savers.reverse();
    savers
}

/// For each mark of the yardstick, the smallest variant that is surely within it. The closest come
/// first.
fn among<'a>(savers: &[&'a Candidate]) -> Vec<&'a Candidate> {
    let is_within = |candidate: &Candidate, most: f64| {
        candidate.mean_kld().is_some_and(|kld| kld.high() <= most)
    };
    let smallest_within =
        |mark: yardstick::Mark| savers.iter().position(|saver| is_within(saver, mark.kld));
    let [marks @ .., last_resort] = yardstick::MARKS;
    let mut places = Vec::from_iter(marks.into_iter().filter_map(smallest_within));
    places.dedup();
    if places.len() < 2 {
        places.extend(smallest_within(last_resort));
        places.dedup();
    }
    // One alone is no choice, so the closest of all joins it.
    if places.len() == 1 {
        places.insert(0, savers.len() - 1);
        places.dedup();
    }
    places
        .into_iter()
        .take(MOST_CHOICES)
        .map(|place| savers[place])
        .collect()
}

/// None for a run with nothing to choose from.
pub fn chosen(record: &Record) -> Vec<&Candidate> {
    if record.candidates.len() < 2 {
        return Vec::new();
    }
    among(&savers(record, &Savings::of(record)))
}

/// What a choice saves and costs, and what to beware of.
pub fn in_words(record: &Record, choice: &Candidate, savings: &Savings) -> String {
    let mut sentences = vec![format!(
        "{} {}.",
        choice.name,
        cost::with_saving(choice, savings)
    )];
    sentences.extend(diagnosis::weakness(choice, record.floor.as_ref()));
    sentences.extend(yardstick::caution(choice.loss()));
    sentences.join(" ")
}

/// A lead and what follows from it. `None` unless some variant trades KLD for size.
pub fn blocks(record: &Record) -> Option<Vec<Block>> {
    let savings = Savings::of(record);
    let savers = savers(record, &savings);
    let closest = savers.last()?;
    let choices = among(&savers);
    if choices.is_empty() {
        let finding = if yardstick::MARKS
            .iter()
            .any(|mark| closest.loss() <= mark.kld)
        {
            "Too little was measured to vouch for any variant, so raise --chunks."
        } else {
            "No variant that saves anything is close to the reference, so try types with more bits."
        };
        let cost = cost::in_words(closest);
        return Some(vec![Block::Lead(format!(
            "{finding} The closest that saves anything is {}, which {cost}.",
            closest.name
        ))]);
    }
    let of_all = count(record.candidates.len(), "variant");
    let lead = match choices.len() {
        1 => format!("Of {of_all}, only this one is worth considering:"),
        _ => format!(
            "Of {of_all}, choose one of these. The first is the safest, and the last the smallest:"
        ),
    };
    let offers = choices
        .into_iter()
        .map(|choice| offer(record, choice, &savings));
    Some(vec![Block::Lead(lead), Block::Offers(offers.collect())])
}

fn offer(record: &Record, choice: &Candidate, savings: &Savings) -> Offer {
    Offer {
        text: in_words(record, choice, savings),
        code: paste::in_short(record, choice),
    }
}

/// The variants that another beats on both counts.
pub fn beaten(record: &Record) -> Option<String> {
    let footprint = Footprint::among_candidates(record);
    let standings = record.candidates.iter().zip(standing::of_all(record));
    let defeats = Vec::from_iter(
        standings.filter_map(|(loser, standing)| defeat(loser, standing.beaten_by?, footprint)),
    );
    match defeats.len() {
        0 => None,
        1..=MOST_BEATEN_NAMED => Some(defeats.join(" ")),
        many => Some(format!(
            "{many} variants are beaten on both counts: the table names one that is closer and no larger."
        )),
    }
}

fn defeat(loser: &Candidate, winner: &Candidate, footprint: Footprint) -> Option<String> {
    let own_size = size(footprint.of(loser)?);
    let winners_size = size(footprint.of(winner)?);
    let in_size = if own_size == winners_size {
        "as small".into()
    } else {
        format!("smaller ({winners_size} against {own_size})")
    };
    Some(format!(
        "Skip {}: {} is {in_size} and closer (KLD {} against {}).",
        loser.name,
        winner.name,
        TWO_DIGITS(winner.loss()),
        TWO_DIGITS(loser.loss())
    ))
}
