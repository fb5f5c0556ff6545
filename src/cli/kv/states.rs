//! The commands on saved states.

use super::{Prompt, engine, prefilled};
use crate::cli::Exit;
use crate::cli::generation::{Generation, stream};
use crate::cli::machine::{Runtime, locate};
use crate::cli::output::{Output, json, print};
use crate::document::{Block, Document};
use crate::failure::OrBroke;
use crate::kv_state::file::{self, Saved};
use crate::kv_state::shape::CacheShape;
use crate::kv_state::{export, tensors};
use crate::llama::Model;
use crate::model::ModelFile;
use crate::notice;
use crate::report::kv as report;
use crate::wording::size;
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::path::{Path, PathBuf};

pub fn save(state: &Path, as_json: bool, prompt: &Prompt, runtime: &Runtime) -> Result<Exit> {
    let text = prompt
        .text()?
        .context("no prompt was given; add -p TEXT or -f FILE")?;
    let (file, variant) = runtime.open()?;
    let model = Model::open(&file, &variant)?;
    let (mut engine, header) = prefilled(
        &model,
        &file,
        &variant,
        &model.vocab().prompt(&text)?,
        runtime,
    )?;
    let (bytes, tokens) = (
        file::save(state, &header, &mut engine).or_broke()?,
        header.tokens.len(),
    );
    let said = crate::wording::printable(&format!(
        "saved {tokens} tokens of {} to {} ({})",
        header.variant.title(),
        state.display(),
        size(bytes)
    )) + "\n";
    print(&if as_json {
        json(&json!({ "tokens": tokens, "bytes": bytes, "variant": header.variant }))?
    } else {
        said
    })
    .map(|()| Exit::Done)
}

pub fn restore(
    saved: &Saved,
    whole_prompt: bool,
    as_json: bool,
    prompt: &Prompt,
    runtime: &Runtime,
    generation: &Generation,
) -> Result<Exit> {
    let (options, text) = (generation.options()?, prompt.text()?.unwrap_or_default());
    let named = runtime
        .kv
        .as_ref()
        .and_then(|variant| variant.source.model.as_ref())
        .or(runtime.model.as_ref());
    let source = locate(Some(named.unwrap_or(&saved.header.model)))?;
    // The model that is named may be the weights that ran, or the source that they were made from.
    let as_saved = if source.hash()? == saved.header.model_sha256 {
        file::cache_keys(&saved.header.variant)
    } else {
        saved.header.variant.clone()
    };
    let (file, variant) = runtime
        .machine
        .weights(source, runtime.kv.as_ref().unwrap_or(&as_saved))?;
    let model = Model::open(&file, &variant)?;
    let (vocab, held) = (model.vocab(), &saved.header.tokens);
    let (before, typed) = (vocab.text(held), vocab.without_opening(&text));
    let before = vocab.without_opening(&before).trim_start();
    let is_whole = whole_prompt || (!before.is_empty() && typed.trim_start().starts_with(before));
    let tokens = if is_whole {
        vocab.prompt(&text)?
    } else {
        [&held[..], &vocab.fragment(&text, true)?].concat()
    };
    let (mut engine, ours) = engine(
        &model,
        &file,
        &variant,
        held.len().max(tokens.len() + generation.n_predict),
        runtime,
    )?;
    if !saved.restore(&ours, &mut engine)? {
        notice::warn(format!(
            "the state was saved by llama.cpp {}, not {}, so it is rebuilt from its tokens; save it again to restore it quickly",
            saved.header.llama_cpp, ours.llama_cpp
        ));
    }
    engine.check_prompt(&tokens)?;
    let generated = stream(&mut engine, &tokens, &options, as_json)?;
    let (mut value, recomputed) = (
        json!(generated),
        generated.prompt_tokens - generated.reused_tokens,
    );
    value["recomputed_tokens"] = recomputed.into();
    if as_json {
        print(&json(&value)?)?
    } else {
        notice::note(format!(
            "[{} tokens reused, {recomputed} recomputed]",
            generated.reused_tokens
        ))
    }
    Ok(Exit::Done)
}

fn shape_of(model: &ModelFile) -> Result<CacheShape> {
    crate::run::trial_load::check(model, &Default::default())?;
    CacheShape::of(model)
}

pub fn inspect(state: Option<PathBuf>, model: Option<String>, output: &Output) -> Result<Exit> {
    let is_model = |path: &PathBuf| {
        path.extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
    };
    let saved = state
        .as_ref()
        .filter(|path| !is_model(path))
        .map(|path| Saved::open(path))
        .transpose()?;
    let shape = match (
        &saved,
        state
            .or(model.clone().map(PathBuf::from))
            .filter(|path| path.is_file()),
    ) {
        (Some(saved), _) => saved.header.shape.clone(),
        (_, Some(path)) => shape_of(&ModelFile::open_headers(&path)?)?,
        _ => shape_of(&locate(model.as_deref())?)?,
    };
    let (mut value, mut blocks) = (json!(shape), report::shape(&shape));
    for (index, section) in shape.sections.iter().flatten().enumerate() {
        value["sections"][index]["bytes_per_token"] =
            section.bytes_per_token().into_iter().collect();
    }
    if let Some(Saved { header, .. }) = &saved {
        let bytes = saved.as_ref().map_or(0, Saved::bytes);
        value["state"] = json!({ "tokens": header.tokens.len(), "bytes": bytes, "variant": header.variant, "rotations": header.rotations, "rope": header.rope, "model": header.model, "model_sha256": header.model_sha256, "llama_cpp": header.llama_cpp });
        blocks.push(Block::Text(format!(
            "The state holds {} tokens as {} in {}, from {} (SHA-256 {:.12}) and llama.cpp {}.",
            header.tokens.len(),
            header.variant,
            size(bytes),
            header.model,
            header.model_sha256,
            header.llama_cpp
        )));
    }
    output.show(
        "inspect",
        &value,
        &Document {
            title: "The KV cache".into(),
            blocks,
        },
    )
}

pub fn export(state: &Path, file: &Path, model: Option<String>, gguf_order: bool) -> Result<Exit> {
    let saved = Saved::open(state)?;
    if let Some(model) = model {
        ensure!(
            locate(Some(&model))?.hash()? == saved.header.model_sha256,
            "the state was saved from another model, {}; drop -m",
            saved.header.model
        );
    }
    saved.header.shape.plain_sections()?;
    let written = export::write(
        &saved.header,
        &tensors::layers(&saved.header, &saved.sections()?)?,
        file,
        gguf_order,
    )?;
    print(
        &written
            .iter()
            .map(|(name, shape)| {
                format!("{name}: f32 {shape:?} (layers, KV heads, tokens, head size)\n")
            })
            .collect::<String>(),
    )
    .map(|()| Exit::Done)
}
