//! What `pick` concluded: the choice and its command, and then what was passed over.

use super::footprint::Savings;
use super::{MOST_REASONS, cost};
use crate::document::{Block, Cell, THREE_DIGITS, with_interval};
use crate::record::{AtDepth, Candidate, Outcome, PickVerdict, Record};
use crate::wording::{count, size};

pub fn blocks(record: &Record, pick: &PickVerdict) -> Vec<Block> {
    let reason = &pick.reason;
    let choice = choice(record, pick);
    let mut blocks = vec![Block::Lead(match (choice, pick.outcome) {
        (Some(choice), _) => format!("Pick {}: {reason}.", choice.name),
        (None, Outcome::Inconclusive) => format!("Inconclusive: {reason}."),
        (None, _) => format!("Nothing qualifies: {reason}."),
    })];
    blocks.extend(pick.settings.clone().map(Block::Code));
    if let Some(choice) = choice {
        blocks.push(Block::Text(format!(
            "It {}.",
            cost::with_saving(choice, &Savings::of(record))
        )));
    }
    let at_depth = pick
        .at_depth
        .iter()
        .filter_map(|deep| depth_in_words(record, pick, deep));
    blocks.extend(at_depth.map(Block::Text));
    if choice.is_some() {
        blocks.extend(too_large(record, pick).map(Block::Text));
    }
    let was_checked = |label: &&String| pick.at_depth.iter().any(|deep| deep.label == **label);
    let undecided = pick
        .undecided
        .iter()
        .filter(|label| !was_checked(label))
        .map(|label| name_of(record, label));
    blocks.extend(
        listed(
            "Left undecided; more --chunks might choose one",
            undecided.collect(),
        )
        .map(Block::Text),
    );
    blocks.extend(longest_contexts(record, pick));
    blocks.extend(predictions(pick).map(Block::Note));
    blocks
}

pub fn choice<'a>(record: &'a Record, pick: &PickVerdict) -> Option<&'a Candidate> {
    labelled(record, pick.label.as_ref()?)
}

fn labelled<'a>(record: &'a Record, label: &str) -> Option<&'a Candidate> {
    record
        .candidates
        .iter()
        .find(|cell| cell.label.as_str() == label)
}

fn name_of(record: &Record, label: &str) -> String {
    labelled(record, label)
        .map_or(label, |cell| &cell.name)
        .into()
}

fn listed(title: &str, mut items: Vec<String>) -> Option<String> {
    if items.len() > MOST_REASONS {
        let more = items.drain(MOST_REASONS..).count();
        items.push(format!("and {more} more"));
    }
    (!items.is_empty()).then(|| format!("{title}: {}.", items.join("; ")))
}

fn too_large(record: &Record, pick: &PickVerdict) -> Option<String> {
    let items = pick.too_large.iter().map(|need| {
        let place = if need.is_on_gpus { " on the GPU" } else { "" };
        format!(
            "{} needs {}{place}",
            name_of(record, &need.label),
            size(need.bytes)
        )
    });
    listed("Did not fit", items.collect())
}

fn depth_in_words(record: &Record, pick: &PickVerdict, deep: &AtDepth) -> Option<String> {
    let figure = format!(
        "KLD is {} at a depth of {} tokens, on {}",
        with_interval(deep.kld, THREE_DIGITS),
        deep.depth,
        count(deep.chunks, "chunk")
    );
    if pick.label.as_ref() == Some(&deep.label) {
        return Some(format!("Its {figure}."));
    }
    let name = name_of(record, &deep.label);
    (deep.kld.value > pick.max_kld?).then(|| format!("{name} was passed over, since its {figure}."))
}

fn longest_contexts(record: &Record, pick: &PickVerdict) -> Option<Block> {
    let rows = pick.longest_contexts.iter().map(|fit| {
        let kld = labelled(record, &fit.label).and_then(Candidate::mean_kld);
        vec![
            Cell::from(name_of(record, &fit.label)),
            Cell::count(fit.tokens),
            Cell::estimate(kld, THREE_DIGITS),
        ]
    });
    let head = [
        "Variant",
        "Longest context\nthat fits",
        "Mean KLD,\nif measured",
    ];
    (!pick.longest_contexts.is_empty()).then(|| Block::table(&head, rows))
}

fn predictions(pick: &PickVerdict) -> Option<String> {
    if pick.damage_added_up == Some(false) {
        return Some("Damage did not add up here, so no cell was ruled out by prediction.".into());
    }
    (!pick.predicted.is_empty()).then(|| {
        format!(
            "Predicted, not measured: {} cannot win, by what their weights, K and V cost alone. \
             --no-early-stop measures them.",
            count(pick.predicted.len(), "variant")
        )
    })
}
