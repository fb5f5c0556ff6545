//! Greedy answers to a group of prompts, decoded together, and their exact replay.
//!
//! The number of sequences in a batch changes its logits, so a candidate must see the reference's
//! very batches.

use super::rows;
use crate::backend::{Answer, Group, Progress, Recorder};
use crate::disk::container::Reader;
use crate::input::{Question, shared_start};
use crate::llama::{Batch, Context, Vocab, likeliest_allowed};
use crate::{interrupt, seeded};
use anyhow::{Context as _, Result, ensure};

/// Fewer are not worth copying a cache for.
const LEAST_SHARED_TOKENS: usize = 8;
const OTHER_END_TOKENS: &str = "this model has other end tokens than the reference; use --axes kld";

/// The reference's answers to some prompts, and the frames that they point into.
pub(super) struct Recorded<'a> {
    pub answers: Vec<Answer>,
    pub frames: &'a Reader,
}

/// What a side made of one step of the reference's answer.
#[derive(Clone, Copy)]
struct FollowedStep {
    own_token: u32,
    kld: f64,
}

/// Decodes all prompts of a group until each has ended.
///
/// `choose` gets a step, the prompts that reached it and their logits, and gives the token that
/// each goes on with.
pub fn decode_group(
    context: &mut Context,
    group: &Group,
    progress: Progress,
    mut choose: impl FnMut(usize, &[usize], &[&[f32]]) -> Result<Vec<u32>>,
) -> Result<()> {
    let model = context.model().clone();
    // For each sequence: the prompt that it holds, and its next token.
    let mut prompts = Vec::from_iter(0..group.questions.len());
    let mut next_tokens = Vec::new();
    let shared = prefill_shared_prefix(context, group)?;
    for (prompt, question) in group.questions.iter().enumerate() {
        let logits = context.prefill(prompt, &question.tokens, shared)?;
        next_tokens.extend(choose(0, &[prompt], &[&logits])?);
    }
    let is_end = |token: &u32| model.vocab().ends_generation(*token);
    for step in 1..group.n_predict {
        interrupt::check()?;
        // llama.cpp splits a batch at every gap in its sequence numbers, so the last sequence fills
        // each gap.
        while let Some(ended) = next_tokens.iter().rposition(is_end) {
            context.renumber(next_tokens.len() - 1, ended);
            prompts.swap_remove(ended);
            next_tokens.swap_remove(ended);
        }
        if next_tokens.is_empty() {
            break;
        }
        let mut batch = Batch::default();
        for (sequence, &prompt) in prompts.iter().enumerate() {
            let position = group.questions[prompt].tokens.len() + step - 1;
            batch.push(next_tokens[sequence], position, sequence, true);
        }
        let logits = context.decode(batch)?;
        next_tokens = choose(step, &prompts, &logits)?;
        progress(step as f64 / group.n_predict as f64);
    }
    Ok(())
}

/// Gives every sequence the tokens that all prompts start with. Returns how many those are.
fn prefill_shared_prefix(context: &mut Context, group: &Group) -> Result<usize> {
    let [first, others @ ..] = &group.questions[..] else {
        return Ok(0);
    };
    // Each prompt keeps a token of its own, for its logits.
    let shared_with = |other: &Question| {
        shared_start(&first.tokens, &other.tokens)
            .min(first.tokens.len() - 1)
            .min(other.tokens.len() - 1)
    };
    let shared = others.iter().map(shared_with).min().unwrap_or(0);
    // A sliding window drops cells that other sequences would still need.
    if !group.shares_prefix || shared < LEAST_SHARED_TOKENS || context.model().window().is_some() {
        return Ok(0);
    }
    context.feed(0, &first.tokens[..shared], 0, &[], |_, _| Ok(()))?;
    for sequence in 1..group.questions.len() {
        context.copy_sequence(0, sequence);
    }
    Ok(shared)
}

/// `next_frame` counts the frames that the recorder has been given.
pub(super) fn generate(
    context: &mut Context,
    group: &Group,
    mut recorder: Option<&mut Recorder>,
    next_frame: &mut usize,
    progress: Progress,
) -> Result<Vec<Answer>> {
    let model = context.model().clone();
    let vocab = model.vocab();
    let suppressed = suppressed_in(group, vocab);
    let seed = recorder.as_ref().map_or(0, |recorder| recorder.seed);
    let mut rng = seeded::stream(seed, "answers");
    let mut answers = vec![Answer::default(); group.questions.len()];
    decode_group(context, group, progress, |_, prompts, logits| {
        let mut chosen = Vec::new();
        for (row, &prompt) in logits.iter().zip(prompts) {
            let token = likeliest_allowed(row, &suppressed)?;
            answers[prompt].tokens.push(token);
            chosen.push(token);
        }
        if let Some(recorder) = &mut recorder {
            let next_tokens: Vec<_> = chosen.iter().copied().map(Some).collect();
            let sketches = rows::sketch(logits, &next_tokens, &mut rng, recorder.exact)?;
            for (sketch, &prompt) in sketches.iter().zip(prompts) {
                recorder.frames.push(sketch)?;
                answers[prompt].frames.push(*next_frame);
                *next_frame += 1;
            }
        }
        Ok(chosen)
    })?;
    for answer in &mut answers {
        let end = answer
            .tokens
            .iter()
            .position(|&token| vocab.ends_generation(token));
        answer.ended = end.is_some();
        answer.text = vocab.text(&answer.tokens[..end.unwrap_or(answer.tokens.len())]);
    }
    Ok(answers)
}

pub(super) fn replay(
    context: &mut Context,
    group: &Group,
    reference: &Recorded,
    progress: Progress,
) -> Result<Vec<Answer>> {
    let model = context.model().clone();
    let suppressed = suppressed_in(group, model.vocab());
    let mut steps_by_prompt = vec![Vec::new(); group.questions.len()];
    decode_group(context, group, progress, |step, prompts, logits| {
        let mut frames = Vec::new();
        let mut next_tokens = Vec::new();
        for &prompt in prompts {
            let answer = &reference.answers[prompt];
            frames.push(*answer.frames.get(step).context(OTHER_END_TOKENS)?);
            next_tokens.push(*answer.tokens.get(step).context(OTHER_END_TOKENS)?);
        }
        let compared = compare(&suppressed, logits, &frames, reference)?;
        for (&prompt, followed_step) in prompts.iter().zip(compared) {
            steps_by_prompt[prompt].push(followed_step);
        }
        Ok(next_tokens)
    })?;
    for (steps, answer) in steps_by_prompt.iter().zip(&reference.answers) {
        ensure!(steps.len() == answer.tokens.len(), OTHER_END_TOKENS);
    }
    Ok(steps_by_prompt
        .iter()
        .map(|steps| followed(steps))
        .collect())
}

pub(super) fn follow_in_one_piece(
    context: &mut Context,
    group: &Group,
    reference: &Recorded,
    progress: Progress,
) -> Result<Vec<Answer>> {
    let model = context.model().clone();
    let suppressed = suppressed_in(group, model.vocab());
    let mut answers = Vec::new();
    for (question, answer) in group.questions.iter().zip(&reference.answers) {
        let all_but_last = &answer.tokens[..answer.tokens.len() - 1];
        let tokens = [&question.tokens, all_but_last].concat();
        let positions = Vec::from_iter(question.tokens.len() - 1..tokens.len());
        let mut steps = Vec::new();
        context.clear();
        context.feed(0, &tokens, 0, &positions, |_, logits| {
            let frames = &answer.frames[steps.len()..][..logits.len()];
            steps.extend(compare(&suppressed, logits, frames, reference)?);
            Ok(())
        })?;
        answers.push(followed(&steps));
        progress(answers.len() as f64 / group.questions.len() as f64);
    }
    Ok(answers)
}

fn suppressed_in(group: &Group, vocab: Vocab) -> Vec<u32> {
    if group.follows_protocol_1 {
        return Vec::new();
    }
    vocab.suppressed().to_vec()
}

/// The KLD is that of the model's own distribution, suppressed tokens included, as on a corpus.
fn compare(
    suppressed: &[u32],
    logits: &[&[f32]],
    frames: &[usize],
    reference: &Recorded,
) -> Result<Vec<FollowedStep>> {
    let comparisons = rows::compare(logits, frames, reference.frames)?;
    let mut steps = Vec::new();
    for (comparison, row) in comparisons.iter().zip(logits) {
        let mut own_token = comparison.candidate_top;
        if suppressed.contains(&own_token) {
            own_token = likeliest_allowed(row, suppressed)?;
        }
        steps.push(FollowedStep {
            own_token,
            kld: comparison.kld,
        });
    }
    Ok(steps)
}

fn followed(steps: &[FollowedStep]) -> Answer {
    Answer {
        tokens: steps.iter().map(|step| step.own_token).collect(),
        klds: Some(steps.iter().map(|step| step.kld).collect()),
        ..Answer::default()
    }
}
