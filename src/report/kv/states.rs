//! What is said once a state has been saved, restored or exported.

use super::scope;
use crate::generate::Generated;
use crate::kv_state::export::Exported;
use crate::kv_state::file::Header;
use crate::kv_state::shape::CacheShape;
use crate::wording::{printable, size};
use serde_json::{Value, json};
use std::path::Path;

/// The line for a state of `bytes` that was written to `path`.
pub fn saved(header: &Header, bytes: u64, path: &Path) -> String {
    let line = format!(
        "saved {} tokens with {} to {} ({}); `refract kv restore` goes on from there",
        header.tokens.len(),
        header.variant.name_beside(&Default::default()),
        path.display(),
        size(bytes)
    );
    printable(&line) + "\n"
}

/// What `kv save --json` prints.
pub fn saved_json(header: &Header, bytes: u64) -> Value {
    json!({
        "tokens": header.tokens.len(),
        "bytes": bytes,
        "variant": header.variant,
    })
}

/// The note on how much of the prompt a restored state spared.
pub fn restored(generated: &Generated) -> String {
    let reused = generated.reused_tokens;
    let recomputed = recomputed_tokens(generated);
    format!("[{reused} tokens reused, {recomputed} recomputed]")
}

/// What `kv restore --json` prints.
pub fn restored_json(generated: &Generated) -> Value {
    let mut value = json!(generated);
    value["recomputed_tokens"] = recomputed_tokens(generated).into();
    value
}

fn recomputed_tokens(generated: &Generated) -> usize {
    generated.prompt_tokens - generated.reused_tokens
}

/// A line for each tensor of an export, and one for each thing that is special about the `cache`.
pub fn exported(tensors: &[Exported], cache: &CacheShape) -> String {
    let mut lines = String::new();
    for tensor in tensors {
        let Exported { name, shape, .. } = tensor;
        lines += &format!("{name}: f32 {shape:?} (layers, KV heads, tokens, head size)");
        if tensor.layers.len() != cache.layers {
            lines += &format!(", of layers {:?}", tensor.layers);
        }
        lines += "\n";
    }
    if cache.mla {
        lines += &format!("{} It is exported as k.\n", scope::MLA);
    }
    if cache.recurrent {
        lines += &format!("{}\n", scope::HYBRID);
    }
    lines
}
