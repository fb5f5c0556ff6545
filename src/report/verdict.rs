//! What `gate` and `pick` concluded.

use crate::document::{Block, Cell, FIVE_DIGITS, Format, THREE_DIGITS};
use crate::record::{Outcome, Verdict};

pub fn blocks(verdict: &Verdict) -> Vec<Block> {
    match verdict {
        Verdict::Gate(gate) => {
            let several = gate
                .checks
                .iter()
                .any(|check| check.candidate != gate.checks[0].candidate);
            let rows = gate.checks.iter().map(|check| {
                let format: Format = if check.value >= Some(0.9) {
                    FIVE_DIGITS
                } else {
                    THREE_DIGITS
                };
                vec![
                    if several {
                        check.candidate.as_str()
                    } else {
                        ""
                    }
                    .into(),
                    (&check.figure).into(),
                    format!(
                        "{} {}",
                        if check.at_most { "<=" } else { ">=" },
                        check.limit
                    )
                    .into(),
                    Cell::number(check.value, format),
                    Cell::interval(check.interval, format),
                    Cell::number(check.margin, THREE_DIGITS),
                    check.outcome.name().into(),
                ]
            });
            let notes: Vec<String> = gate
                .checks
                .iter()
                .filter_map(|check| {
                    Some(format!(
                        "{}, {}: {}",
                        check.candidate,
                        check.figure,
                        check.note.as_ref()?
                    ))
                })
                .take(super::MOST_REASONS)
                .collect();
            let settled = if gate.settled {
                " (it was inconclusive, and --on-inconclusive settled it)"
            } else {
                ""
            };
            let mut blocks = vec![Block::table(
                &[
                    "Variant",
                    "Limit on",
                    "Limit",
                    "Value",
                    "Deciding interval",
                    "Margin",
                    "Outcome",
                ],
                rows,
            )];
            blocks.extend((!notes.is_empty()).then_some(Block::List(notes)));
            let mut lead = format!("Gate: {}{settled}", gate.outcome.name().to_uppercase());
            if !gate.not_judged.is_empty() {
                lead += &format!(". Not judged: {}.", gate.not_judged.join("; "));
            }
            blocks.push(Block::Lead(lead));
            blocks
        }
        Verdict::Pick(pick) => {
            let lead = match (&pick.label, pick.outcome) {
                (Some(label), _) => format!("Pick {label}: {}.", pick.reason),
                (_, Outcome::Inconclusive) => format!("Inconclusive: {}.", pick.reason),
                _ => format!("Nothing qualifies: {}.", pick.reason),
            };
            let mut blocks = Block::titled_list(
                "Left undecided; more --chunks might choose one",
                pick.undecided.clone(),
            );
            blocks.push(Block::Lead(lead));
            blocks.extend(pick.settings.clone().map(Block::Code));
            blocks
        }
    }
}
