//! The trajectory axis: how far a candidate's greedy answers follow the reference's.

use super::Basis;
use crate::backend::Answer;
use crate::disk::digest;
use crate::input::{Question, distinct};
use crate::record::{ComparedOn, Divergence, FreeAnswer, PromptValues, Scores, Trajectory};
use crate::stats::interval::wilson;
use anyhow::{Result, ensure};

/// `free` holds the candidate's own answers, where it gave them apart from `followed`.
pub fn summarise(
    reference: &[Answer],
    followed: &[Answer],
    free: Option<&[Answer]>,
    basis: Basis,
) -> Result<Trajectory> {
    let steps = reference
        .iter()
        .map(|answer| answer.tokens.len())
        .max()
        .unwrap_or(0);
    ensure!(
        steps > 0,
        "the reference wrote no text for any prompt; check its chat template, or use --raw"
    );
    let is_first = distinct::firsts(&basis.material.questions);
    let per_prompt: Vec<_> = basis
        .material
        .questions
        .iter()
        .enumerate()
        .filter(|(index, _)| is_first[*index])
        .map(|(index, question)| {
            let own = free
                .map(|free| &free[index])
                .or(Some(&followed[index]).filter(|answer| answer.retokenized));
            compare(question, &reference[index], &followed[index], own, basis)
        })
        .collect();

    let still_agreeing = |step: usize| {
        per_prompt
            .iter()
            .filter(|prompt| {
                prompt
                    .divergence
                    .as_ref()
                    .is_none_or(|found| found.step > step)
            })
            .count()
    };
    let klds: Option<Vec<&Vec<f64>>> = followed
        .iter()
        .zip(&is_first)
        .filter(|(_, is_first)| **is_first)
        .map(|(answer, _)| answer.klds.as_ref())
        .collect();
    let mean_at = |klds: &[&Vec<f64>], step: usize| {
        crate::stats::interval::Mean::of(klds.iter().filter_map(|klds| klds.get(step).copied()))
            .value
    };
    let prompts = per_prompt.len();
    Ok(Trajectory {
        score: basis.scores().trajectory(&per_prompt),
        mean_kld: Scores::decode_kld(&per_prompt),
        floor_multiple: None,
        full_match_pct: wilson(still_agreeing(usize::MAX) as f64 / prompts as f64, prompts)
            .map(|share| 100.0 * share),
        compared_on: if followed.iter().any(|answer| answer.retokenized) {
            ComparedOn::RetokenizedText
        } else {
            ComparedOn::Tokens
        },
        agreeing_pct_by_step: (0..steps)
            .map(|step| 100.0 * still_agreeing(step) as f64 / prompts as f64)
            .collect(),
        kld_by_step: klds.map(|klds| (0..steps).map(|step| mean_at(&klds, step)).collect()),
        per_prompt,
    })
}

fn compare(
    question: &Question,
    reference: &Answer,
    followed: &Answer,
    own: Option<&Answer>,
    basis: Basis,
) -> PromptValues {
    let shared = |other: &Answer| {
        reference
            .tokens
            .iter()
            .zip(&other.tokens)
            .take_while(|(a, b)| a == b)
            .count()
    };
    let step = shared(followed);
    let text = |answer: &Answer, range: std::ops::Range<usize>| {
        basis.pieces.text(answer.tokens.get(range).unwrap_or(&[]))
    };
    PromptValues {
        id: question.prompt.id.clone(),
        category: question.prompt.category.clone(),
        prompt: question.prompt.text.clone(),
        tokens_hash: digest::of_tokens(&question.tokens),
        reference_steps: reference.tokens.len(),
        agreeing_steps: step,
        mean_kld: followed
            .klds
            .as_ref()
            .map(|klds| klds.iter().sum::<f64>() / klds.len() as f64),
        agreed_text: if followed.tokens == reference.tokens {
            reference.text.clone()
        } else {
            text(reference, 0..step)
        },
        divergence: (followed.tokens != reference.tokens).then(|| Divergence {
            step,
            reference_token: text(reference, step..step + 1),
            candidate_token: text(followed, step..step + 1),
            reference_rest: reference
                .text
                .strip_prefix(&text(reference, 0..step + 1))
                .unwrap_or("")
                .into(),
        }),
        free_answer: own.map(|own| FreeAnswer {
            text: own.text.clone(),
            steps: own.tokens.len(),
            agreeing_steps: shared(own),
        }),
    }
}

/// How many of the reference's answers were still thinking when they ran out of tokens.
pub fn unfinished_thoughts(reference: &[Answer], basis: Basis) -> usize {
    let markers = &basis.material.thinking_markers;
    let is_open = |(question, answer): &(&Question, &Answer)| {
        markers
            .iter()
            .any(|markers| markers.is_open_after(&question.rendered, &answer.text))
    };
    basis
        .material
        .questions
        .iter()
        .zip(reference)
        .filter(is_open)
        .count()
}
