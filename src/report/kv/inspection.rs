//! The shape of a cache, its size for each token, and what a saved state holds.

use crate::document::{Block, Cell, Document, TWO_DECIMALS};
use crate::ggml::KV_TYPES;
use crate::kv_state::file::Saved;
use crate::kv_state::shape::{CacheShape, SectionShape};
use crate::wording::{count, size};
use serde_json::{Value, json};

/// The report on a model's cache, or on the `saved` state that `shape` is from.
pub fn inspection(shape: &CacheShape, saved: Option<&Saved>) -> Document {
    let mut blocks = vec![lead(shape)];
    match shape.sections.as_deref() {
        None if saved.is_some() => blocks.push(Block::Text(
            "The state does not give the sizes of its cache; inspect the model instead.".into(),
        )),
        None => blocks.push(Block::Text(
            "Its metadata does not say which layers have a cache or a window, and this llama.cpp \
             cannot load it to find out."
                .into(),
        )),
        Some([]) => {}
        Some(sections) => {
            blocks.push(sections_table(sections));
            blocks.push(sizes_table(sections));
        }
    }
    blocks.extend(saved.map(contents));
    Document {
        title: "The KV cache".into(),
        blocks,
    }
}

fn lead(shape: &CacheShape) -> Block {
    let mut text = format!("{}, {}.", shape.architecture, count(shape.layers, "layer"));
    if shape.mla {
        text += " It uses MLA, so it caches one compressed row in place of K and V.";
    }
    if shape.recurrent {
        text += " It keeps recurrent state, which does not grow with the tokens.";
    }
    Block::Lead(
        text + " To see what a smaller cache type costs, run `refract pick` or `refract sweep`.",
    )
}

fn sections_table(sections: &[SectionShape]) -> Block {
    let head = [
        "Section",
        "Layers",
        "KV heads",
        "K head size",
        "V head size",
        "Window",
    ];
    Block::table(&head, sections.iter().map(section_row))
}

fn section_row(section: &SectionShape) -> Vec<Cell> {
    let window = if section.sliding {
        or_unknown(section.window_tokens).into()
    } else {
        Cell::default()
    };
    vec![
        label(section).into(),
        Cell::count(section.layers.len()),
        kv_heads(section).into(),
        or_unknown(section.k_head_size).into(),
        or_unknown(section.v_head_size).into(),
        window,
    ]
}

/// Its name, and how many tokens share a row if any do.
fn label(section: &SectionShape) -> String {
    match section.tokens_per_row {
        Some(tokens) => format!("{} {tokens}:1", section.name()),
        None => section.name().into(),
    }
}

/// One number if all layers agree, or else one for each.
fn kv_heads(section: &SectionShape) -> String {
    let mut by_layer: Vec<String> = section.kv_heads.iter().copied().map(or_unknown).collect();
    if by_layer.iter().all(|heads| *heads == by_layer[0]) {
        by_layer.truncate(1);
    }
    by_layer.join(",")
}

fn or_unknown(value: Option<u64>) -> String {
    match value {
        Some(value) => value.to_string(),
        None => "unknown".into(),
    }
}

/// The bytes for each token: a row for each type, and a column for each section.
fn sizes_table(sections: &[SectionShape]) -> Block {
    let mut head = vec!["K and V type".to_string()];
    for section in sections {
        head.push(format!("Bytes a token\n({})", label(section)));
    }
    let head: Vec<&str> = head.iter().map(String::as_str).collect();

    let mut rows = Vec::new();
    for type_name in KV_TYPES {
        let mut row = vec![Cell::from(type_name)];
        for section in sections {
            row.push(match section.bytes_per_token(type_name) {
                Some(bytes) if bytes.fract() == 0.0 => Cell::count(bytes as usize),
                Some(bytes) => Cell::number(bytes, TWO_DECIMALS),
                None => "n/a".into(),
            });
        }
        rows.push(row);
    }
    Block::table(&head, rows)
}

fn contents(saved: &Saved) -> Block {
    let header = &saved.header;
    Block::Text(format!(
        "The state holds {} tokens as {} in {}, from {} (SHA-256 {:.12}) and llama.cpp {}.",
        header.tokens.len(),
        header.variant,
        size(saved.bytes()),
        header.model,
        header.model_sha256,
        header.llama_cpp
    ))
}

/// What `kv inspect --json` prints.
pub fn inspection_json(shape: &CacheShape, saved: Option<&Saved>) -> Value {
    let sections = match &shape.sections {
        Some(sections) => sections.iter().map(section_json).collect(),
        None => Value::Null,
    };
    let mut value = json!({
        "architecture": shape.architecture,
        "layers": shape.layers,
        "sections": sections,
        "mla": shape.mla,
        "recurrent": shape.recurrent,
    });
    if let Some(saved) = saved {
        value["state"] = state_json(saved);
    }
    value
}

fn section_json(section: &SectionShape) -> Value {
    let bytes_by_type: Value = KV_TYPES
        .iter()
        .map(|&type_name| (type_name, bytes_json(section, type_name)))
        .collect();
    json!({
        "sliding": section.sliding,
        "window_tokens": section.window_tokens,
        "layers": section.layers,
        "kv_heads": section.kv_heads,
        "k_head_size": section.k_head_size,
        "v_head_size": section.v_head_size,
        "tokens_per_row": section.tokens_per_row.unwrap_or(1),
        "indexer": section.indexer,
        "bytes_per_token": bytes_by_type,
    })
}

/// An integer, unless tokens share a row unevenly.
fn bytes_json(section: &SectionShape, type_name: &str) -> Value {
    match section.bytes_per_token(type_name) {
        Some(bytes) if bytes.fract() == 0.0 => json!(bytes as u64),
        other => json!(other),
    }
}

fn state_json(saved: &Saved) -> Value {
    let header = &saved.header;
    json!({
        "tokens": header.tokens.len(),
        "bytes": saved.bytes(),
        "variant": header.variant,
        "rotations": header.rotations,
        "rope": header.rope,
        "model": header.model,
        "model_sha256": header.model_sha256,
        "llama_cpp": header.llama_cpp,
    })
}
