//! The axis's plots, table and frame.

use super::record::ComparedOn;
use super::{PromptValues, Trajectory};
use crate::axis::sections::{Curve, CurvePlot, MEAN_KLD_LABEL, ending, side_columns, unit_rows};
use crate::axis::{AnswerPairs, DetailTable, Lineup, Named, NamedFrame, Scope};
use crate::document::plot::{Lines, Plot};
use crate::document::{Cell, SideBySide, Version};
use crate::stats::Estimate;
use crate::wording::{count, shortened};
use anyhow::Result;

const PROMPT_CHARACTERS: usize = 60;
const AGREED_CHARACTERS: usize = 50;

pub fn scope(scope: &Scope) -> Option<String> {
    let trajectory = scope
        .candidates
        .iter()
        .find_map(|results| results.trajectory.ok())?;
    let prompts = count(trajectory.per_prompt.len(), "prompt");
    let caveat = match trajectory.compared_on {
        ComparedOn::Tokens => "",
        ComparedOn::RetokenizedText => ", compared on re-tokenized text",
    };
    Some(format!(
        "{prompts} with answers of up to {} tokens{caveat}",
        scope.n_predict
    ))
}

pub fn plots(lineup: &Lineup) -> Vec<Plot> {
    let plots = [agreement(lineup), decode_kld(lineup)];
    plots.into_iter().flatten().collect()
}

/// People count steps from 1.
fn curve_by_step(values: &[f64]) -> Curve {
    let numbered = (1..).zip(values);
    numbered
        .map(|(step, value)| (f64::from(step), Estimate::bare(*value)))
        .collect()
}

fn agreement(lineup: &Lineup) -> Option<Plot> {
    let plot = CurvePlot {
        name: "agreement",
        title: "Answers that still agree with the reference's",
        x_label: "generated token",
        y_label: "prompts not yet diverged (%)",
        how_to_read: "Each step down is an answer that takes another token than the reference's.",
        axes: Lines {
            whole_x: true,
            ..Lines::default()
        },
    };
    lineup.curves(plot, |results| {
        Some(curve_by_step(
            &results.trajectory.ok()?.agreeing_pct_by_step,
        ))
    })
}

fn decode_kld(lineup: &Lineup) -> Option<Plot> {
    let plot = CurvePlot {
        name: "decode-kld",
        title: "Decode-path KLD by step",
        x_label: "generated token",
        y_label: MEAN_KLD_LABEL,
        how_to_read: "A lasting jump points to a kernel that is wrong only when decoding.",
        axes: Lines {
            whole_x: true,
            log_y: true,
            ..Lines::default()
        },
    };
    lineup.curves(plot, |results| {
        let klds = results.trajectory.ok()?.kld_by_step.as_ref()?;
        Some(curve_by_step(klds))
    })
}

fn earliest_first(trajectory: &Trajectory) -> Vec<&PromptValues> {
    let mut prompts = Vec::from_iter(&trajectory.per_prompt);
    prompts.sort_by_key(|prompt| prompt.divergence.as_ref().map(|found| found.step));
    prompts
}

pub fn diverged_answers(trajectory: &Trajectory) -> AnswerPairs {
    AnswerPairs {
        title: "diverged answers, side by side".into(),
        pairs: earliest_first(trajectory)
            .into_iter()
            .filter_map(side_by_side)
            .collect(),
    }
}

fn side_by_side(prompt: &PromptValues) -> Option<SideBySide> {
    let divergence = prompt.divergence.as_ref()?;
    let agreed = &prompt.agreed_text;
    let reference = Version {
        title: "Reference".into(),
        text: format!(
            "{agreed}{}{}",
            divergence.reference_token, divergence.reference_rest
        ),
    };
    let candidate = match &prompt.free_answer {
        Some(free) => Version {
            title: "Candidate".into(),
            text: free.text.clone(),
        },
        None => Version {
            title: "Candidate, as far as it was followed (--free-answers gives the rest)".into(),
            text: format!("{agreed}{}", divergence.candidate_token),
        },
    };
    // Free answers round otherwise than followed ones, so a near tie can go the other way.
    (reference.text != candidate.text).then(|| SideBySide {
        question: prompt.prompt.clone(),
        note: format!("Prompt {}", prompt.id),
        versions: [reference, candidate],
    })
}

pub fn table_of_divergences(trajectory: &Trajectory) -> DetailTable {
    let mut rows = Vec::new();
    for prompt in earliest_first(trajectory) {
        let Some(divergence) = &prompt.divergence else {
            continue;
        };
        rows.push(vec![
            Cell::from(shortened(&prompt.prompt, PROMPT_CHARACTERS)),
            Cell::count(divergence.step + 1),
            Cell::quote(ending(&prompt.agreed_text, AGREED_CHARACTERS)),
            Cell::quote(&divergence.reference_token),
            Cell::quote(&divergence.candidate_token),
        ]);
    }
    DetailTable {
        title: "where answers diverged".into(),
        head: &["Prompt", "At token", "Both wrote", "Reference", "Candidate"],
        rows,
    }
}

pub fn frame_of_prompts(sides: &[Named]) -> Result<NamedFrame> {
    let rows = unit_rows(sides, |results| Some(&results.trajectory.ok()?.per_prompt));
    let frame = side_columns(&rows)
        .with("id", |row| row.unit.id.clone())
        .with("category", |row| row.unit.category.clone())
        .with("prompt", |row| row.unit.prompt.clone())
        .with("reference_steps", |row| row.unit.reference_steps as u64)
        .with("agreeing_steps", |row| row.unit.agreeing_steps as u64)
        .with("decode_kld", |row| row.unit.mean_kld)
        .with("reference_token", |row| {
            Some(row.unit.divergence.as_ref()?.reference_token.clone())
        })
        .with("candidate_token", |row| {
            Some(row.unit.divergence.as_ref()?.candidate_token.clone())
        })
        .frame()?;
    Ok(NamedFrame {
        name: "prompts",
        frame,
    })
}
