//! Draws answers from the model's whole distribution, and scores those that another side drew.

use super::answers::decode_group;
use super::stems::log_probs_of;
use crate::backend::samples::stream_for;
use crate::backend::{Drawn, Group, Listed, Progress, Rescored, RescoredStep, Sample};
use crate::input::Question;
use crate::llama::Context;
use crate::stats::{arg_max, likeliest};
use anyhow::Result;
use rand::Rng;

/// About as many as servers give, so that the figures are as steady as theirs.
const LISTED_TOKENS: usize = 20;

pub(super) fn sample(
    context: &mut Context,
    group: &Group,
    seed: u64,
    progress: Progress,
) -> Result<Vec<Sample>> {
    let questions = group.questions.iter();
    let mut streams = Vec::from_iter(questions.map(|question| stream_for(question, seed)));
    let mut samples = vec![Sample::default(); group.questions.len()];
    decode_group(context, group, progress, |_, prompts, logits| {
        let mut chosen = Vec::new();
        for (row, &prompt) in logits.iter().zip(prompts) {
            let drawn = draw(row, streams[prompt].random())?;
            chosen.push(drawn.token);
            samples[prompt].steps.push(drawn);
        }
        Ok(chosen)
    })?;
    Ok(samples)
}

/// `share` in [0, 1) says where among the probabilities the draw falls.
fn draw(logits: &[f32], share: f64) -> Result<Drawn> {
    let log_prob_of = log_probs_of(logits)?;
    let top = arg_max(logits)?;
    let mut passed = 0.0;
    let reaches_share = |&token: &u32| {
        passed += log_prob_of(token).exp();
        passed > share
    };
    // Rounding can leave the total just below 1.
    let token = (0..logits.len() as u32).find(reaches_share).unwrap_or(top);
    let listed = |token| Listed {
        token,
        log_prob: log_prob_of(token),
    };
    Ok(Drawn {
        token,
        is_filler: false,
        log_prob: Some(log_prob_of(token)),
        listed: likeliest(logits, LISTED_TOKENS)
            .into_iter()
            .map(listed)
            .collect(),
        top: Some(top),
    })
}

pub(super) fn rescore(
    context: &mut Context,
    question: &Question,
    sample: &Sample,
) -> Result<Rescored> {
    let mut rescored = Rescored::default();
    if let Some(other) = &sample.on_same_prompt {
        rescored.on_same_prompt = Some(Box::new(rescore(context, question, other)?));
    }
    let Some((_, before_last)) = sample.steps.split_last() else {
        return Ok(rescored);
    };
    let mut tokens = question.tokens.clone();
    tokens.extend(before_last.iter().map(|drawn| drawn.token));
    let positions = Vec::from_iter(question.tokens.len() - 1..tokens.len());
    context.clear();
    context.feed(0, &tokens, 0, &positions, |_, rows| {
        for row in rows {
            let drawn = &sample.steps[rescored.steps.len()];
            let log_prob_of = log_probs_of(row)?;
            rescored.steps.push(RescoredStep {
                of_drawn: log_prob_of(drawn.token),
                of_listed: drawn
                    .listed
                    .iter()
                    .map(|listed| log_prob_of(listed.token))
                    .collect(),
                top: arg_max(row)?,
            });
        }
        Ok(())
    })?;
    Ok(rescored)
}
