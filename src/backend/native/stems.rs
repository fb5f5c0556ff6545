//! Continues stems one after another, each reusing the cache of the start that it shares with the
//! one before.

use crate::backend::{Continued, Progress, Stem, Stems};
use crate::input::shared_start;
use crate::llama::{Bookmark, Context};
use crate::stats::{arg_max, log_sum_exp};
use anyhow::{Result, ensure};
use regex::Regex;

pub(super) const NO_TOKENS: &str =
    "an answer to be scored has no tokens of its own in this vocabulary";

/// Whether a stem keeps cells of the one before. The results are the same either way.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    SharedStart,
    /// For the tests and the benchmark that show this.
    #[cfg(feature = "internals")]
    Nothing,
}

pub fn continue_all(
    context: &mut Context,
    stems: &Stems,
    reuse: Reuse,
    progress: Progress,
) -> Result<Vec<Continued>> {
    let stop = stems.stop_pattern.as_deref().map(Regex::new).transpose()?;
    // A sliding window's cells would lie elsewhere after reuse, which changes rounding.
    let can_reuse = reuse == Reuse::SharedStart && context.model().window().is_none();
    let mut results = Vec::new();
    let mut cached: &[u32] = &[];
    for stem in &stems.stems {
        let logits = prefill(context, &stem.tokens, cached)?;
        let end_of_stem = context.bookmark()?;
        let mut log_probs = Vec::new();
        for continuation in &stem.continuations {
            log_probs.push(score(context, stem, continuation, &logits)?);
            return_to_end_of(context, stem, &end_of_stem)?;
        }
        let Writing { text, ended } = write(context, stem, logits, stems.n_predict, stop.as_ref())?;
        results.push(Continued::Written {
            text,
            ended,
            log_probs,
        });
        if can_reuse {
            cached = &stem.tokens;
        }
        progress(results.len() as f64 / stems.stems.len() as f64);
    }
    Ok(results)
}

/// The logits after `tokens`, in a context that holds `cached`.
fn prefill(context: &mut Context, tokens: &[u32], cached: &[u32]) -> Result<Vec<f32>> {
    let shared = shared_start(tokens, cached).min(tokens.len() - 1);
    // Cutting between micro-batches keeps every batch as it would be without reuse.
    let kept = context.rewind(shared - shared % context.micro_batch);
    context.prefill(0, tokens, kept)
}

fn return_to_end_of(context: &mut Context, stem: &Stem, end: &Bookmark) -> Result<()> {
    if !context.return_to(end)? {
        context.prefill(0, &stem.tokens, 0)?;
    }
    Ok(())
}

/// The log-probability of a continuation. `stem_logits` predict its first token.
fn score(
    context: &mut Context,
    stem: &Stem,
    continuation: &[u32],
    stem_logits: &[f32],
) -> Result<f64> {
    ensure!(!continuation.is_empty(), NO_TOKENS);
    let whole = [&stem.tokens, continuation].concat();
    let start = stem.tokens.len();
    let last = whole.len() - 1;
    let mut total = log_probs_of(stem_logits)?(whole[start]);
    context.feed(
        0,
        &whole[..last],
        start,
        &Vec::from_iter(start..last),
        |positions, rows| {
            for (position, row) in positions.iter().zip(rows) {
                total += log_probs_of(row)?(whole[position + 1]);
            }
            Ok(())
        },
    )?;
    Ok(total)
}

/// Gives any token's log-probability after these logits.
pub(super) fn log_probs_of(logits: &[f32]) -> Result<impl Fn(u32) -> f64> {
    // This fails on a logit that is not finite.
    arg_max(logits)?;
    let log_total = log_sum_exp(logits);
    Ok(move |token: u32| f64::from(logits[token as usize]) - log_total)
}

#[derive(Default)]
struct Writing {
    text: String,
    ended: bool,
}

fn write(
    context: &mut Context,
    stem: &Stem,
    mut logits: Vec<f32>,
    n_predict: usize,
    stop: Option<&Regex>,
) -> Result<Writing> {
    let model = context.model().clone();
    let mut tokens = stem.tokens.clone();
    let mut writing = Writing::default();
    for step in 0..n_predict {
        if step > 0 {
            logits = context.prefill(0, &tokens, tokens.len() - 1)?;
        }
        let token = model.vocab().greedy(&logits)?;
        if model.vocab().ends_generation(token) {
            writing.ended = true;
            break;
        }
        tokens.push(token);
        writing.text = model.vocab().text(&tokens[stem.tokens.len()..]);
        if stop.is_some_and(|stop| stop.is_match(&writing.text)) {
            break;
        }
    }
    Ok(writing)
}
