//! Byte-level BPE tokenizers, from `tokenizer.json` to GGUF keys.

use super::config::Config;
use super::unsupported;
use crate::disk::text::{self, read_json};
use crate::model::gguf::{self, Kind, Metadata};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::path::Path;

const MAX_BYTES: u64 = 128 << 20;
const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;
const LLAMA3_SPLIT: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub fn describe(folder: &Path, config: &Config, metadata: &mut Metadata) -> Result<()> {
    ensure!(
        folder.join("tokenizer.json").exists(),
        unsupported("a tokenizer without tokenizer.json")
    );
    let tokenizer: Value = read_json(&folder.join("tokenizer.json"), MAX_BYTES)?;
    let settings_path = folder.join("tokenizer_config.json");
    let settings: Value = if settings_path.exists() {
        read_json(&settings_path, MAX_BYTES)?
    } else {
        Value::Null
    };

    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", pre_tokenizer(&tokenizer, config)?);
    let (tokens, kinds): (Vec<_>, Vec<_>) = vocabulary(&tokenizer, config.vocab_size as usize)?
        .into_iter()
        .unzip();
    metadata.set("tokenizer.ggml.tokens", gguf::Value::texts(&tokens));
    metadata.set(
        "tokenizer.ggml.token_type",
        gguf::Value::Array(Kind::I32, kinds.into_iter().map(Into::into).collect()),
    );
    let merges = items(&tokenizer["model"]["merges"]).iter().map(|merge| {
        match (merge.as_str(), merge[0].as_str(), merge[1].as_str()) {
            (Some(merge), ..) => Ok(merge.to_string()),
            (_, Some(left), Some(right)) if !left.contains(' ') && !right.contains(' ') => {
                Ok(format!("{left} {right}"))
            }
            _ => Err(unsupported("this form of BPE merge")),
        }
    });
    metadata.set(
        "tokenizer.ggml.merges",
        gguf::Value::texts(merges.collect::<Result<Vec<_>>>()?),
    );

    for (ours, theirs) in [
        ("bos", "bos"),
        ("eos", "eos"),
        ("unknown", "unk"),
        ("padding", "pad"),
    ] {
        let named = &settings[format!("{theirs}_token")];
        let by_text = named
            .as_str()
            .or(named["content"].as_str())
            .and_then(|text| tokens.iter().position(|token| token == text));
        let by_number = config.rest[format!("{theirs}_token_id")]
            .as_u64()
            .map(|id| id as usize);
        if let Some(id) = by_text.or(by_number).filter(|id| *id < tokens.len()) {
            metadata.set(format!("tokenizer.ggml.{ours}_token_id"), id as u32);
        }
    }
    // Where a post-processor adds tokens, it is what transformers really runs.
    let template = steps(&tokenizer["post_processor"], "processors")
        .iter()
        .find(|step| step["type"] == "TemplateProcessing")
        .map(|step| items(&step["single"]));
    let adds = |key: &str, end: fn(&[Value]) -> Option<&Value>| match template {
        Some(template) => end(template).is_some_and(|item| item.get("SpecialToken").is_some()),
        None => settings[key] == true,
    };
    metadata.set(
        "tokenizer.ggml.add_bos_token",
        adds("add_bos_token", <[_]>::first),
    );
    metadata.set(
        "tokenizer.ggml.add_eos_token",
        adds("add_eos_token", <[_]>::last),
    );

    let (template_path, templates) = (
        folder.join("chat_template.jinja"),
        &settings["chat_template"],
    );
    let default = items(templates)
        .iter()
        .find(|template| template["name"] == "default")
        .map_or(templates, |template| &template["template"]);
    if template_path.exists() {
        metadata.set(
            "tokenizer.chat_template",
            text::read(&template_path, MAX_BYTES)?.as_str(),
        );
    } else if let Some(template) = default.as_str() {
        metadata.set("tokenizer.chat_template", template);
    }
    Ok(())
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The steps of a `Sequence`, or the one step that stands in its place.
fn steps<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    if value["type"] == "Sequence" {
        items(&value[key])
    } else {
        std::slice::from_ref(value)
    }
}

/// llama.cpp's name for the way text is split before merging. A wrong one gives other tokens, silently.
fn pre_tokenizer(tokenizer: &Value, config: &Config) -> Result<&'static str> {
    let model = &tokenizer["model"];
    ensure!(
        model["type"] == "BPE"
            && model["byte_fallback"] != true
            && tokenizer["normalizer"].is_null(),
        unsupported("this tokenizer, which is not plain byte-level BPE")
    );
    let bytes = |step: &Value, splits: bool| {
        step["type"] == "ByteLevel"
            && step["add_prefix_space"] == false
            && step["use_regex"].as_bool().unwrap_or(true) == splits
    };
    let merges_all = model["ignore_merges"] != true;
    Ok(match steps(&tokenizer["pre_tokenizer"], "pretokenizers") {
        // llama.cpp's converter names Granite's tokenizer so, and published figures use that.
        [only] if merges_all && bytes(only, true) && config.is_granite_moe => "refact",
        [only] if merges_all && bytes(only, true) => "gpt-2",
        [digits, last]
            if merges_all
                && digits["type"] == "Digits"
                && digits["individual_digits"] == true
                && bytes(last, true) =>
        {
            "smollm"
        }
        [split, last]
            if !merges_all && split["pattern"]["Regex"] == LLAMA3_SPLIT && bytes(last, false) =>
        {
            "llama-bpe"
        }
        _ => bail!(unsupported("this pre-tokenizer")),
    })
}

fn vocabulary(tokenizer: &Value, size: usize) -> Result<Vec<(String, i32)>> {
    let mut tokens: Vec<_> = (0..size).map(|id| (format!("[PAD{id}]"), UNUSED)).collect();
    let plain = tokenizer["model"]["vocab"]
        .as_object()
        .context("tokenizer.json has no vocabulary")?
        .iter()
        .map(|(text, id)| (text.as_str(), id, NORMAL));
    let added = items(&tokenizer["added_tokens"]).iter().map(|token| {
        let text = token["content"].as_str().unwrap_or("");
        let is_control =
            token["special"] == true || (text.starts_with("<|") && text.ends_with("|>"));
        (
            text,
            &token["id"],
            if is_control { CONTROL } else { USER_DEFINED },
        )
    });
    for (text, id, kind) in plain.chain(added) {
        let slot = id.as_u64().and_then(|id| tokens.get_mut(id as usize));
        *slot.with_context(|| {
            format!("token {id} lies outside the vocab_size of {size} in config.json")
        })? = (text.into(), kind);
    }
    Ok(tokens)
}
