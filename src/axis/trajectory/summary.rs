//! From both sides' answers to the axis's figures.

use super::record::{ComparedOn, Divergence, FreeAnswer, PromptValues, Trajectory};
use crate::axis::degeneration::{Answered, Degeneration};
use crate::axis::protocol::wilson_pct;
use crate::axis::{Experiment, Protocol};
use crate::backend::Answer;
use crate::disk::digest;
use crate::input::{Pieces, distinct, shared_start};
use crate::stats::Estimate;
use crate::stats::bootstrap::Replicated;
use crate::stats::interval::Mean;
use crate::wording::common_start;
use anyhow::{Result, ensure};
use std::ops::Range;

/// One answer for each question.
pub struct Answers {
    pub reference: Vec<Answer>,
    /// The candidate's choices along the reference's answers.
    pub followed: Vec<Answer>,
    /// The candidate's own answers, where it gave them apart.
    pub free: Option<Vec<Answer>>,
}

impl Answers {
    fn free_answer(&self, index: usize) -> Option<&Answer> {
        let followed = &self.followed[index];
        match &self.free {
            Some(free) => Some(&free[index]),
            // Where either side gives only text, it has answered freely in any case.
            None => followed.klds.is_none().then_some(followed),
        }
    }
}

pub fn summarise(answers: &Answers, experiment: &Experiment) -> Result<Trajectory> {
    let lengths = answers.reference.iter().map(|answer| answer.tokens.len());
    let steps = lengths.max().unwrap_or(0);
    ensure!(
        steps > 0,
        "the reference wrote no text for any prompt; check its chat template, or use --raw"
    );
    let distinct = distinct::places_of_firsts(&experiment.material.prompts.questions);
    let per_prompt: Vec<PromptValues> = distinct
        .iter()
        .map(|&index| compare(index, answers, experiment))
        .collect();

    let prompts = per_prompt.len();
    let full_matches = per_prompt
        .iter()
        .filter(|prompt| prompt.divergence.is_none())
        .count();
    let mut of_both = answers.reference.iter().chain(&answers.followed);
    let is_retokenized = of_both.any(|answer| answer.retokenized);
    let klds: Option<Vec<_>> = distinct
        .iter()
        .map(|&index| answers.followed[index].klds.as_deref())
        .collect();
    Ok(Trajectory {
        score: score(&per_prompt, experiment.protocol()),
        mean_kld: decode_kld(&per_prompt),
        floor_multiple: None,
        full_match_pct: wilson_pct(full_matches as f64 / prompts as f64, prompts),
        compared_on: if is_retokenized {
            ComparedOn::RetokenizedText
        } else {
            ComparedOn::Tokens
        },
        agreeing_pct_by_step: (0..steps)
            .map(|step| agreeing_pct_after(step, &per_prompt))
            .collect(),
        kld_by_step: klds.map(|klds| (0..steps).map(|step| mean_kld_at(step, &klds)).collect()),
        degeneration: degeneration(&distinct, answers, experiment),
        per_prompt,
    })
}

/// Of the questions at these places. `None` if the candidate did not answer freely.
fn degeneration(
    places: &[usize],
    answers: &Answers,
    experiment: &Experiment,
) -> Option<Degeneration> {
    let prompts = &experiment.material.prompts;
    let mut pairs = Vec::new();
    for &index in places {
        pairs.push(Answered {
            prompt: &prompts.questions[index].rendered,
            reference: &answers.reference[index],
            candidate: answers.free_answer(index)?,
        });
    }
    Some(Degeneration::of(&pairs, &prompts.thinking_markers))
}

fn agreeing_pct_after(step: usize, prompts: &[PromptValues]) -> f64 {
    let still_agrees = |prompt: &&PromptValues| {
        prompt
            .divergence
            .as_ref()
            .is_none_or(|divergence| divergence.step > step)
    };
    100.0 * prompts.iter().filter(still_agrees).count() as f64 / prompts.len() as f64
}

fn mean_kld_at(step: usize, klds_by_prompt: &[&[f64]]) -> f64 {
    let reached = klds_by_prompt
        .iter()
        .filter_map(|klds| klds.get(step).copied());
    Mean::of(reached).value
}

fn shared_steps(a: &Answer, b: &Answer) -> usize {
    shared_start(&a.tokens, &b.tokens)
}

/// The same text can be cut into tokens in several ways. Where only one side's tokens are the
/// model's own, this gives `answer` the reference's, for as far as their texts agree.
fn cut_alike(answer: &Answer, reference: &Answer, pieces: &Pieces) -> Answer {
    let mut alike = answer.clone();
    if answer.retokenized == reference.retokenized {
        return alike;
    }
    if answer.text == reference.text {
        alike.tokens = reference.tokens.clone();
        return alike;
    }

    let shared_bytes = common_start(&answer.text, &reference.text).len();
    let agreeing = tokens_within(&reference.tokens, shared_bytes, pieces);
    let own = &answer.tokens[tokens_within(&answer.tokens, shared_bytes, pieces)..];
    alike.tokens = [&reference.tokens[..agreeing], own].concat();
    alike
}

/// How many of the first tokens lie wholly within so many bytes.
fn tokens_within(tokens: &[u32], bytes: usize, pieces: &Pieces) -> usize {
    let mut end = 0;
    let is_within = |token: &&u32| {
        end += pieces.bytes_of(**token).len().max(1);
        end <= bytes
    };
    tokens.iter().take_while(is_within).count()
}

/// Empty past the answer's end.
fn text_of(answer: &Answer, steps: Range<usize>, pieces: &Pieces) -> String {
    pieces.text(answer.tokens.get(steps).unwrap_or(&[]))
}

fn compare(index: usize, answers: &Answers, experiment: &Experiment) -> PromptValues {
    let question = &experiment.material.prompts.questions[index];
    let pieces = &experiment.pieces;
    let reference = &answers.reference[index];
    let followed = &cut_alike(&answers.followed[index], reference, pieces);
    let free = answers.free_answer(index);
    let agreeing_steps = shared_steps(reference, followed);
    let is_full_match = followed.tokens == reference.tokens;
    PromptValues {
        id: question.prompt.id.clone(),
        category: question.prompt.category.clone(),
        prompt: question.prompt.text.clone(),
        tokens_hash: digest::of_tokens(&question.tokens),
        reference_steps: reference.tokens.len(),
        agreeing_steps,
        mean_kld: followed
            .klds
            .as_ref()
            .map(|klds| klds.iter().sum::<f64>() / klds.len() as f64),
        agreed_text: if is_full_match {
            reference.text.clone()
        } else {
            text_of(reference, 0..agreeing_steps, pieces)
        },
        divergence: (!is_full_match)
            .then(|| divergence_at(agreeing_steps, reference, followed, pieces)),
        free_answer: free.map(|free| FreeAnswer {
            text: free.text.clone(),
            steps: free.tokens.len(),
            agreeing_steps: shared_steps(reference, &cut_alike(free, reference, pieces)),
        }),
    }
}

fn divergence_at(
    step: usize,
    reference: &Answer,
    followed: &Answer,
    pieces: &Pieces,
) -> Divergence {
    let through_step = text_of(reference, 0..step + 1, pieces);
    Divergence {
        step,
        reference_token: text_of(reference, step..step + 1, pieces),
        candidate_token: text_of(followed, step..step + 1, pieces),
        reference_rest: reference
            .text
            .strip_prefix(&through_step)
            .unwrap_or("")
            .into(),
    }
}

/// The percentage of the reference's steps that come before a divergence.
pub fn score(prompts: &[PromptValues], protocol: Protocol) -> Estimate {
    let score = resampled_score(prompts, protocol).out_of_100();
    // Equal logits at every step are no luck of the draw.
    if prompts.iter().all(|prompt| prompt.mean_kld == Some(0.0)) {
        return score;
    }
    protocol.never_certain(score, prompts.len())
}

pub fn resampled_score(prompts: &[PromptValues], protocol: Protocol) -> Replicated {
    let steps =
        |prompt: &PromptValues| (prompt.agreeing_steps as f64, prompt.reference_steps as f64);
    let units: Vec<_> = prompts.iter().map(steps).collect();
    let agreeing_share = protocol.resamples(units.len(), "prompts").ratio(&units);
    agreeing_share.map(|share| 100.0 * share)
}

/// The mean over all steps. `None` without teacher forcing.
pub fn decode_kld(prompts: &[PromptValues]) -> Option<Estimate> {
    let mut units = Vec::new();
    for prompt in prompts {
        units.push((prompt.mean_kld?, prompt.reference_steps as f64));
    }
    Some(Mean::weighted(units).multiplicative())
}
