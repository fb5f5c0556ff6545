//! Needle trials, each reusing the cache of the haystack that it shares with the one before.

use crate::axis::haystack::{ANSWER_ROOM, Trial, is_answered};
use crate::backend::{Attempt, Progress};
use crate::llama::Context;
use crate::stats::{arg_max, log_sum_exp};
use anyhow::Result;

pub fn retrieve(
    context: &mut Context,
    trials: &[Trial],
    reuse: bool,
    progress: Progress,
) -> Result<Vec<Attempt>> {
    let (mut attempts, mut previous) = (Vec::new(), &[][..]);
    for trial in trials {
        let shared = trial
            .tokens
            .iter()
            .zip(previous)
            .take_while(|(a, b)| a == b)
            .count()
            .min(trial.tokens.len() - 1);
        // Cutting between micro-batches keeps every batch as it would be without reuse. A sliding
        // window's cells would still lie elsewhere, which changes rounding.
        let exact_reuse = reuse && context.model().window().is_none();
        let kept = context.rewind(if exact_reuse {
            shared - shared % context.micro_batch
        } else {
            0
        });
        let logits = context.prefill(0, &trial.tokens, kept)?;
        let log_prob = answer_log_prob(context, trial, &logits)?;
        if context.rewind(trial.tokens.len()) == 0 {
            context.prefill(0, &trial.tokens, 0)?;
        }
        attempts.push(generate(context, trial, logits, log_prob)?);
        previous = &trial.tokens;
        progress(attempts.len() as f64 / trials.len() as f64);
    }
    Ok(attempts)
}

fn answer_log_prob(context: &mut Context, trial: &Trial, first_logits: &[f32]) -> Result<f64> {
    let log_prob = |logits: &[f32], token: u32| {
        arg_max(logits).map(|_| f64::from(logits[token as usize]) - log_sum_exp(logits))
    };
    let (whole, start) = (
        [&trial.tokens[..], &trial.answer].concat(),
        trial.tokens.len(),
    );
    anyhow::ensure!(
        whole.len() > start,
        "the needle's answer has no tokens of its own in this vocabulary"
    );
    let mut total = log_prob(first_logits, whole[start])?;
    context.feed(
        0,
        &whole[..whole.len() - 1],
        start,
        &Vec::from_iter(start..whole.len() - 1),
        |positions, rows| {
            for (position, row) in positions.iter().zip(rows) {
                total += log_prob(row, whole[position + 1])?;
            }
            Ok(())
        },
    )?;
    Ok(total)
}

fn generate(
    context: &mut Context,
    trial: &Trial,
    mut logits: Vec<f32>,
    log_prob: f64,
) -> Result<Attempt> {
    let (model, mut tokens) = (context.model().clone(), trial.tokens.clone());
    loop {
        let token = arg_max(&logits)?;
        let ended = model.vocab().ends_generation(token);
        tokens.extend((!ended).then_some(token));
        let written = &tokens[trial.tokens.len()..];
        let text = model.vocab().text(written);
        if ended || is_answered(&text) || written.len() == ANSWER_ROOM {
            return Ok(Attempt::Answered {
                text,
                ended,
                log_prob: Some(log_prob),
            });
        }
        logits = context.prefill(0, &tokens, tokens.len() - 1)?;
    }
}
