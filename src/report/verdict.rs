//! What `gate` and `pick` concluded. The conclusion comes last, where a terminal leaves it in view.

use super::MOST_REASONS;
use crate::document::{Block, Cell, FIVE_DIGITS, THREE_DIGITS};
use crate::record::{Check, GateVerdict, Outcome, PickVerdict, Verdict};

use crate::wording::count;

/// From here up, a value is a ratio near 1 or a score near 100, and needs more digits.
const MORE_DIGITS_FROM: f64 = 0.9;

pub fn blocks(verdict: &Verdict) -> Vec<Block> {
    match verdict {
        Verdict::Gate(gate) => of_gate(gate),
        Verdict::Pick(pick) => of_pick(pick),
    }
}

fn of_gate(gate: &GateVerdict) -> Vec<Block> {
    let mut blocks = vec![table(&gate.checks)];
    let notes: Vec<String> = gate
        .checks
        .iter()
        .filter_map(note)
        .take(MOST_REASONS)
        .collect();
    if !notes.is_empty() {
        blocks.push(Block::List(notes));
    }
    let mut lead = format!("Gate: {}", gate.outcome.name().to_uppercase());
    if gate.settled {
        lead += " (it was inconclusive, and --on-inconclusive settled it)";
    }
    if !gate.not_judged.is_empty() {
        lead += &format!(". Not judged: {}.", gate.not_judged.join("; "));
    }
    blocks.push(Block::Lead(lead));
    blocks
}

fn table(checks: &[Check]) -> Block {
    let has_several_candidates = checks
        .iter()
        .any(|check| check.candidate != checks[0].candidate);
    let row = |check: &Check| {
        let name = if has_several_candidates {
            &check.candidate
        } else {
            ""
        };
        let relation = if check.at_most { "<=" } else { ">=" };
        let needs_more_digits = check.value.is_some_and(|value| value >= MORE_DIGITS_FROM);
        let format = if needs_more_digits {
            FIVE_DIGITS
        } else {
            THREE_DIGITS
        };
        vec![
            Cell::from(name),
            Cell::from(&check.figure),
            Cell::from(format!("{relation} {}", check.limit)),
            Cell::number(check.value, format),
            Cell::interval(check.interval, format),
            Cell::number(check.margin, THREE_DIGITS),
            Cell::from(check.outcome.name()),
        ]
    };
    let head = [
        "Variant",
        "Limit on",
        "Limit",
        "Value",
        "Deciding interval",
        "Margin",
        "Outcome",
    ];
    Block::table(&head, checks.iter().map(row))
}

fn note(check: &Check) -> Option<String> {
    Some(format!(
        "{}, {}: {}",
        check.candidate,
        check.figure,
        check.note.as_ref()?
    ))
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

fn of_pick(pick: &PickVerdict) -> Vec<Block> {
    let reason = &pick.reason;
    let lead = match (&pick.label, pick.outcome) {
        (Some(label), _) => format!("Pick {label}: {reason}."),
        (None, Outcome::Inconclusive) => format!("Inconclusive: {reason}."),
        (None, _) => format!("Nothing qualifies: {reason}."),
    };
    let mut blocks = Block::titled_list(
        "Left undecided; more --chunks might choose one",
        pick.undecided.clone(),
    );
    blocks.extend(predictions(pick).map(Block::Note));
    blocks.push(Block::Lead(lead));
    blocks.extend(pick.settings.clone().map(Block::Code));
    blocks
}
