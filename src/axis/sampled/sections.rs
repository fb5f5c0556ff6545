//! The axis's plot, table and frame.

use super::Sampled;
use super::record::{Total, WorstStep};
use crate::axis::sections::{CurvePlot, ending, side_columns, unit_rows};
use crate::axis::{DetailTable, Lineup, Named, NamedFrame, Scope};
use crate::document::plot::{Lines, Plot};
use crate::document::{Cell, THREE_DIGITS, TWO_DIGITS};
use crate::stats::Estimate;
use crate::wording::count;
use anyhow::Result;

const CONTEXT_CHARACTERS: usize = 70;

pub fn scope(scope: &Scope) -> Option<String> {
    let sampled = scope
        .candidates
        .iter()
        .find_map(|results| results.sampled.ok())?;
    let mut words = format!(
        "its own answers of up to {} tokens to {}",
        scope.n_predict,
        count(sampled.per_prompt.len(), "prompt")
    );
    if let [_] = scope.candidates[..] {
        words = format!("{} in {words}", count(sampled.tokens, "token"));
    }
    let measured = scope
        .candidates
        .iter()
        .filter_map(|results| results.sampled.ok());
    let unmatched: usize = measured
        .map(|sampled| sampled.unmatched_tokens)
        .fold(0, usize::saturating_add);
    if unmatched > 0 {
        words += &format!(
            ", without {} that could not be matched",
            count(unmatched, "token")
        );
    }
    Some(words)
}

pub fn by_step(lineup: &Lineup) -> Option<Plot> {
    let plot = CurvePlot {
        name: "reverse-kld",
        title: "Reverse KLD by step",
        x_label: "generated token",
        y_label: "mean reverse KLD (nats, log scale)",
        how_to_read: "A peak at the first tokens points to another prompt; a lasting jump, to a kernel.",
        axes: Lines {
            whole_x: true,
            log_y: true,
            ..Lines::default()
        },
    };
    lineup.curves(plot, |results| {
        let numbered = (1..).zip(&results.sampled.ok()?.kld_by_step);
        let point =
            |(step, kld): (u32, &Option<f64>)| Some((f64::from(step), Estimate::bare((*kld)?)));
        Some(numbered.filter_map(point).collect())
    })
}

pub fn table_of_worst_tokens(sampled: &Sampled) -> DetailTable {
    let row = |token: &WorstStep| {
        vec![
            Cell::number(token.kld, THREE_DIGITS),
            Cell::from(&token.prompt),
            Cell::quote(ending(&token.context, CONTEXT_CHARACTERS)),
            Cell::quote(&token.drawn),
            Cell::number(token.probability_pct, TWO_DIGITS),
            Cell::number(token.probability_reference_pct, TWO_DIGITS),
            Cell::quote(&token.reference_top),
        ]
    };
    DetailTable {
        title: "the worst tokens of its answers".into(),
        head: &[
            "Reverse KLD",
            "Prompt",
            "Answer so far",
            "It drew",
            "Its chance %",
            "The reference's %",
            "Reference's choice",
        ],
        rows: sampled.worst_tokens.iter().map(row).collect(),
    }
}

pub fn frame_of_answers(sides: &[Named]) -> Result<NamedFrame> {
    let rows = unit_rows(sides, |results| Some(&results.sampled.ok()?.per_prompt));
    let mean = |total: Option<Total>| total.map(|total| total.sum / total.tokens as f64);
    let frame = side_columns(&rows)
        .with("id", |row| row.unit.id.clone())
        .with("prompt", |row| row.unit.prompt.clone())
        .with("answer", |row| row.unit.answer.clone())
        .with("tokens", |row| row.unit.answer_tokens.len() as u64)
        .with("reverse_kld", |row| mean(row.unit.reverse_kld))
        .with("reverse_kld_lower_bound", |row| {
            mean(row.unit.reverse_kld_lower_bound)
        })
        .with("same_top_pct", |row| Some(100.0 * mean(row.unit.same_top)?))
        .with("greedy_match_pct", |row| {
            Some(100.0 * mean(row.unit.greedy_match)?)
        })
        .frame()?;
    Ok(NamedFrame {
        name: "samples",
        frame,
    })
}
