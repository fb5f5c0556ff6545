//! The commands that measure a cache: where it loses precision, and what restoring it saves.

use super::{Prompt, engine, prefilled};
use crate::cli::Exit;
use crate::cli::machine::Runtime;
use crate::cli::output::Output;
use crate::document::{Block, Document};
use crate::failure::OrBroke;
use crate::input::Chunk;
use crate::kv_state::shape::CacheShape;
use crate::kv_state::{attribution, layout, tensors, ttft};
use crate::llama::Model;
use crate::notice;
use crate::report::kv as report;
use anyhow::{Result, ensure};
use serde_json::json;
use std::rc::Rc;

pub fn diff(
    reference: &Runtime,
    candidate: &Runtime,
    prompt: &Prompt,
    ctx: Option<usize>,
    attribute: Option<usize>,
    output: &Output,
) -> Result<Exit> {
    let variables = |side: &Runtime| side.kv.clone().unwrap_or_default().placement.env;
    ensure!(
        variables(reference) == variables(candidate),
        "both sides run in this one process, so they cannot differ in `env.` keys; compare them with `refract score`"
    );
    let (their_file, theirs) = reference.open()?;
    let (file, ours) = candidate.open()?;
    crate::llama::compatibility::check_same_vocabulary(&their_file, &file)?;
    if their_file.is_quantized() && their_file.path() != file.path() {
        notice::warn(format!(
            "the reference, {}, is itself quantized",
            their_file.name()
        ));
    }
    CacheShape::of(&file)?.plain_sections()?;
    let model = Model::open(&their_file, &theirs)?;
    let all = prompt.tokens_or_corpus(model.vocab())?;
    let tokens = &all[..all.len().min(ctx.unwrap_or(if prompt.text()?.is_some() {
        usize::MAX
    } else {
        512
    }))];
    let state = |model: &Rc<Model>, file, variant| {
        prefilled(model, file, variant, tokens, candidate)
            .and_then(|(mut engine, header)| Ok((engine.context.state()?, header)))
    };
    let (their_state, their_header) = state(&model, &their_file, &theirs)?;
    drop(model);
    let model = Model::open(&file, &ours)?;
    let (our_state, header) = state(&model, &file, &ours)?;
    let (a, b) = (
        layout::parse(&their_state, header.cell_extra_bytes)?,
        layout::parse(&our_state, header.cell_extra_bytes)?,
    );
    let differences = tensors::differences(
        &tensors::layers(&their_header, &a)?,
        &tensors::layers(&header, &b)?,
    )?;
    let length = ctx.unwrap_or(512).min(all.len());
    ensure!(
        attribute.is_none() || length >= 8,
        "--attribute needs a prompt of at least 8 tokens"
    );
    let chunks = |most| {
        all.chunks_exact(length)
            .take(most)
            .map(|tokens| Chunk::plain(tokens, length / 2, model.vocab().added_bos()))
            .collect::<Vec<_>>()
    };
    let attribution = attribute
        .map(|most| {
            attribution::attribute(&model, &ours, &chunks(most), candidate.machine.threads())
        })
        .transpose()?;
    let mut blocks = vec![Block::Lead(format!(
        "The cache of {} against {}, over {} tokens.",
        ours.title(),
        theirs.title(),
        tokens.len()
    ))];
    blocks.extend(
        report::differences(&differences)
            .into_iter()
            .chain(attribution.iter().flat_map(report::attribution)),
    );
    output.show("diff", &json!({ "reference": theirs, "candidate": ours, "tokens": tokens.len(), "layers": differences, "attribution": attribution }), &Document { title: format!("Where {} loses precision", file.name()), blocks })
}

pub fn first_token(
    lengths: &[usize],
    types: &[String],
    runs: usize,
    prompt: &Prompt,
    runtime: &Runtime,
    output: &Output,
) -> Result<Exit> {
    let (file, variant) = runtime.open()?;
    let model = Model::open(&file, &variant)?;
    let typed = types.iter().map(|name| {
        let name = name.trim().to_lowercase();
        variant.with_cache_types(&name, &name)
    });
    let variants = if types.is_empty() {
        vec![variant.clone()]
    } else {
        typed.collect()
    };
    variants
        .iter()
        .try_for_each(|variant| crate::llama::compatibility::check_native(&file, variant))?;
    let (text, mut rows) = (prompt.tokens_or_corpus(model.vocab())?, Vec::new());
    ensure!(!text.is_empty(), "the prompt is empty; give it some text");
    let bar = notice::work_bar(
        "timing",
        (variants.len() * lengths.iter().sum::<usize>()) as u64,
    );
    for (variant, &length) in variants
        .iter()
        .flat_map(|variant| lengths.iter().map(move |length| (variant, length)))
    {
        let (mut engine, header) = engine(&model, &file, variant, length, runtime)?;
        // The time does not depend on the words, so a short text is repeated.
        rows.push(
            ttft::measure(
                &mut engine,
                &header,
                &text
                    .iter()
                    .copied()
                    .cycle()
                    .take(length)
                    .collect::<Vec<_>>(),
                runs,
            )
            .or_broke()?,
        );
        bar.inc(length as u64);
    }
    drop(bar);
    output.show(
        "ttft",
        &json!({ "rows": rows }),
        &Document {
            title: format!("Time to the first token of {}", file.name()),
            blocks: report::first_token(&rows),
        },
    )
}
