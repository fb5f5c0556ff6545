//! Multiple choice, against what llama.cpp alone needs for the distinct tokens.

use crate::bench::{Bench, DENSE};
use crate::limit::InProcess;
use crate::ratio::Target::AtMost;
use crate::ratio::{print_ratio, timed};
use anyhow::Result;
use refract::internals::axis::{self, Inputs};
use refract::internals::backend::Stem;
use refract::internals::input::tasks;
use refract::internals::llama::{Context, Load, Model, Shape};
use refract::internals::model::ModelFile;
use refract::internals::spec::Variant;
use std::collections::BTreeMap;

const ITEMS: usize = 200;
/// The tokens of one batch of the limit.
const BATCH_TOKENS: usize = 256;

/// On the task that `TASK` names, or else PIQA.
pub fn choices(bench: &Bench) -> Result<()> {
    let task = std::env::var("TASK").ok().filter(|task| !task.is_empty());
    let task = task.unwrap_or("hf:baber/piqa".into());
    let model = bench.model(DENSE, None)?;
    // The candidate is the reference, so the model runs once.
    let ran = bench.ours(&format!(
        "score -m {:?} --axes task --task {task:?} --items {ITEMS} --candidate ctk=f16 --no-floor --json",
        model.path()
    ))?;

    let mut inputs = Inputs::default();
    inputs.of_axes.tasks = tasks::read_all(&[task], &mut Vec::new())?;
    let settings = serde_json::from_value(ran.json["settings"].clone())?;
    let tokenizer = Model::load(model.path(), &Variant::default(), Load::Vocabulary)?;
    let prepared = axis::prepare(&model, tokenizer.vocab(), &inputs, &settings, &InProcess)?;

    let items = &prepared.material.tasks.tasks[0].items;
    let tokens = Vec::from_iter(items.iter().flat_map(|item| distinct_tokens(&item.stems)));
    println!(
        "  {} items have {} distinct tokens",
        items.len(),
        tokens.len()
    );
    let limit = timed(|| decode(&model, &tokens, bench.threads))?;
    print_ratio(
        "ours over the limit, s",
        ran.seconds,
        limit.seconds,
        AtMost(1.1),
    );
    Ok(())
}

struct Token {
    id: u32,
    needs_logits: bool,
}

/// The last token of each distinct start of one item's texts, but for those that predict nothing.
fn distinct_tokens(stems: &[Stem]) -> Vec<Token> {
    let mut starts = BTreeMap::<Vec<u32>, bool>::new();
    for stem in stems {
        for continuation in &stem.continuations {
            let whole = [&stem.tokens[..], continuation].concat();
            for end in 1..whole.len() {
                *starts.entry(whole[..end].into()).or_default() |= end >= stem.tokens.len();
            }
        }
    }
    let token = |(start, needs_logits): (Vec<u32>, bool)| Token {
        id: start[start.len() - 1],
        needs_logits,
    };
    starts.into_iter().map(token).collect()
}

/// Loads the model, and decodes the tokens as plain text in full batches.
fn decode(file: &ModelFile, tokens: &[Token], threads: usize) -> Result<()> {
    let variant = Variant::default();
    let model = Model::open(file, &variant)?;
    let shape = Shape::single(BATCH_TOKENS, BATCH_TOKENS, threads);
    let mut context = Context::new(&model, &variant, shape)?;
    for batch in tokens.chunks(BATCH_TOKENS) {
        let ids = Vec::from_iter(batch.iter().map(|token| token.id));
        let wanted = Vec::from_iter((0..batch.len()).filter(|&place| batch[place].needs_logits));
        context.clear();
        context.feed(0, &ids, 0, &wanted, |_, _| Ok(()))?;
    }
    Ok(())
}
