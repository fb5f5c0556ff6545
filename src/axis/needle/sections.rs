//! The axis's sentence, table and plot.

use super::Needle;
use crate::axis::{DetailTable, Lineup};
use crate::document::plot::{Body, Heat, HeatCell, Plot};
use crate::document::{Cell, TWO_DECIMALS, WHOLE, with_interval};
use crate::wording::shortened;

const ANSWER_CHARACTERS: usize = 60;

pub fn remark(needle: &Needle) -> String {
    let mut sentence = format!(
        "Needles found: {:.0}%, against the reference's {:.0}%",
        needle.accuracy_pct.value, needle.reference_accuracy_pct.value
    );
    if let Some(change) = needle.log_prob_change {
        let nats = with_interval(change, TWO_DECIMALS);
        sentence += &format!("; the right answer's log-probability changes by {nats} nats");
    }
    sentence + "."
}

pub fn table_of_trials(needle: &Needle) -> DetailTable {
    let mut rows = Vec::new();
    for cell in &needle.cells {
        for trial in &cell.trials {
            rows.push(vec![
                Cell::count(cell.length),
                Cell::number(cell.depth_pct, WHOLE),
                Cell::from(&trial.code),
                Cell::quote(shortened(&trial.answer, ANSWER_CHARACTERS)),
                Cell::from(trial.outcome.in_words()),
                Cell::number(trial.log_prob, TWO_DECIMALS),
                Cell::number(trial.reference_log_prob, TWO_DECIMALS),
            ]);
        }
    }
    DetailTable {
        title: "needle trials".into(),
        head: &[
            "Tokens",
            "Depth %",
            "Needle",
            "Answer",
            "Outcome",
            "Log-probability",
            "Reference's",
        ],
        rows,
    }
}

/// A row for each length and depth, and a column for the reference and for each side.
pub fn grid(lineup: &Lineup) -> Option<Plot> {
    let sides = || lineup.floor.iter().chain(&lineup.candidates);
    let first = sides().find_map(|side| side.results.needle.ran())?;
    let mut heat = Heat {
        columns: vec!["reference".into()],
        rows: Vec::new(),
        cells: Vec::new(),
        ends: ["all found".into(), "none".into()],
    };
    for cell in &first.cells {
        let tally = cell.tally();
        heat.rows
            .push(format!("{} at {}%", cell.length, cell.depth_pct));
        heat.cells
            .push(vec![shaded(tally.reference_hits, tally.trials)]);
    }
    for side in sides() {
        let Some(needle) = side.results.needle.ran() else {
            continue;
        };
        heat.columns.push(side.name.into());
        for (row, cell) in heat.cells.iter_mut().zip(&needle.cells) {
            let tally = cell.tally();
            row.push(shaded(tally.hits, tally.trials));
        }
    }
    Some(Plot::new(
        "needle",
        "Needles found",
        ["variant", "context (tokens) and depth"],
        "Needles found over trials. Only a cell darker than the reference's is \
         the variant's fault.",
        Body::Heat(heat),
    ))
}

fn shaded(hits: usize, trials: usize) -> HeatCell {
    let missed_share = (trials > 0).then(|| 1.0 - hits as f64 / trials as f64);
    HeatCell {
        shade: missed_share,
        text: format!("{hits}/{trials}"),
    }
}
