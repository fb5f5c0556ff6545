//! Greedy answers to a group of prompts, decoded together, and their exact replay.
//!
//! The number of sequences in a batch changes its logits, so a candidate must see the reference's very batches.

use super::{compare_rows, sketch_rows};
use crate::backend::{Answer, Group, Keep, Kept, Progress};
use crate::llama::{Batch, Context, Shape};
use crate::stats::arg_max;
use crate::stats::sketch::Comparison;
use anyhow::{Context as _, Result};
use rand::Rng;

/// Above this, giving every sequence the room of the longest would waste much memory.
const LONGEST_SEPARATE_CACHE: usize = 1024;

pub fn group_shape(group: &Group, threads: usize) -> Shape {
    let rooms = || {
        group
            .questions
            .iter()
            .map(|question| question.tokens.len() + group.n_predict)
    };
    let longest = rooms().max().unwrap_or(0);
    let (unified, sequences) = (longest > LONGEST_SEPARATE_CACHE, group.questions.len());
    Shape {
        tokens: if unified { rooms().sum() } else { longest }.next_multiple_of(256),
        sequences,
        unified,
        outputs: sequences,
        threads,
    }
}

/// `choose` gets a step, the prompts that reached it and their logits, and gives the token that each goes on with.
pub fn decode_group(
    context: &mut Context,
    group: &Group,
    progress: Progress,
    mut choose: impl FnMut(usize, &[usize], &[&[f32]]) -> Result<Vec<u32>>,
) -> Result<()> {
    let model = context.model().clone();
    // The prompt that each sequence holds, and its next token.
    let (mut prompts, mut next) = (Vec::from_iter(0..group.questions.len()), Vec::new());
    for (prompt, question) in group.questions.iter().enumerate() {
        next.extend(choose(
            0,
            &[prompt],
            &[&context.prefill(prompt, &question.tokens, 0)?],
        )?);
    }
    for step in 1..group.n_predict {
        crate::interrupt::check()?;
        // llama.cpp splits a batch at every gap in its sequence numbers, so the last sequence fills each gap.
        while let Some(ended) = next
            .iter()
            .rposition(|&token| model.vocab().ends_generation(token))
        {
            context.renumber(next.len() - 1, ended);
            prompts.swap_remove(ended);
            next.swap_remove(ended);
        }
        if next.is_empty() {
            break;
        }
        let mut batch = Batch::default();
        for (sequence, (&prompt, &token)) in prompts.iter().zip(&next).enumerate() {
            batch.push(
                token,
                group.questions[prompt].tokens.len() + step - 1,
                sequence,
                true,
            );
        }
        next = choose(step, &prompts, &context.decode(batch)?)?;
        progress(step as f64 / group.n_predict as f64);
    }
    Ok(())
}

pub fn generate(
    context: &mut Context,
    group: &Group,
    mut keep: Option<&mut Keep>,
    progress: Progress,
) -> Result<Vec<Answer>> {
    let (mut answers, mut frames) = (vec![Answer::default(); group.questions.len()], 0..);
    let mut rng = crate::seeded::stream(keep.as_ref().map_or(0, |keep| keep.seed), "answers");
    decode_group(context, group, progress, |_, prompts, rows| {
        if let Some(keep) = &mut keep {
            let offsets: Vec<f64> = rows.iter().map(|_| rng.random()).collect();
            for (sketch, &prompt) in
                sketch_rows(rows, &vec![None; rows.len()], &offsets, keep.exact)?
                    .iter()
                    .zip(prompts)
            {
                keep.frames.push(sketch)?;
                answers[prompt].frames.extend(frames.next());
            }
        }
        let tops = rows
            .iter()
            .map(|row| arg_max(row))
            .collect::<Result<Vec<_>, _>>()?;
        prompts
            .iter()
            .zip(&tops)
            .for_each(|(&prompt, &top)| answers[prompt].tokens.push(top));
        Ok(tops)
    })?;
    let vocab = context.model().vocab();
    for answer in &mut answers {
        answer.text = vocab.text(
            answer
                .tokens
                .split(|&token| vocab.ends_generation(token))
                .next()
                .unwrap_or(&[]),
        );
    }
    Ok(answers)
}

pub fn replay(
    context: &mut Context,
    group: &Group,
    reference: &Kept<Vec<Answer>>,
    progress: Progress,
) -> Result<Vec<Answer>> {
    let mut steps = vec![Vec::new(); group.questions.len()];
    decode_group(context, group, progress, |step, prompts, rows| {
        let frames: Option<Vec<usize>> = prompts
            .iter()
            .map(|&prompt| reference.result.get(prompt)?.frames.get(step).copied())
            .collect();
        let compared = compare_rows(
            rows,
            &frames
                .context("this model has other end tokens than the reference; use --axes kld")?,
            &reference.frames,
        )?;
        prompts
            .iter()
            .zip(&compared)
            .for_each(|(&prompt, &comparison)| steps[prompt].push(comparison));
        Ok(compared
            .iter()
            .map(|comparison| comparison.reference_top)
            .collect())
    })?;
    let complete = steps
        .iter()
        .zip(&reference.result)
        .all(|(steps, answer)| steps.len() == answer.tokens.len());
    anyhow::ensure!(
        complete,
        "this model has other end tokens than the reference; use --axes kld"
    );
    Ok(steps.iter().map(|steps| followed(steps)).collect())
}

pub fn follow_in_one_piece(
    context: &mut Context,
    group: &Group,
    reference: &Kept<Vec<Answer>>,
    progress: Progress,
) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    for (question, answer) in group.questions.iter().zip(&reference.result) {
        let tokens = [
            &question.tokens[..],
            &answer.tokens[..answer.tokens.len() - 1],
        ]
        .concat();
        let mut steps = Vec::new();
        context.clear();
        context.feed(
            0,
            &tokens,
            0,
            &Vec::from_iter(question.tokens.len() - 1..tokens.len()),
            |_, rows| {
                steps.extend(compare_rows(
                    rows,
                    &answer.frames[steps.len()..][..rows.len()],
                    &reference.frames,
                )?);
                Ok(())
            },
        )?;
        answers.push(followed(&steps));
        progress(answers.len() as f64 / group.questions.len() as f64);
    }
    Ok(answers)
}

fn followed(steps: &[Comparison]) -> Answer {
    Answer {
        tokens: steps.iter().map(|step| step.candidate_top).collect(),
        klds: Some(steps.iter().map(|step| step.kld).collect()),
        ..Answer::default()
    }
}
