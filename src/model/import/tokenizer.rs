//! Byte-level BPE tokenizers, from `tokenizer.json` to GGUF keys.

use super::config::Checkpoint;
use super::unsupported;
use crate::disk::text::{self, read_json};
use crate::model::gguf::{self, Metadata, TokenType};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 128 << 20;
/// The regular expression by which Llama 3 splits text before merging.
const LLAMA3_SPLIT: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
/// Each special token's name in transformers, and then in GGUF.
const SPECIAL_TOKENS: [(&str, &str); 4] = [
    ("bos", "bos"),
    ("eos", "eos"),
    ("unk", "unknown"),
    ("pad", "padding"),
];

/// Adds the keys under `tokenizer.`.
pub fn describe(checkpoint: &Checkpoint, metadata: &mut Metadata) -> Result<()> {
    let files = TokenizerFiles::read(checkpoint.folder)?;
    let splitter = files.splitter_name(checkpoint.architecture.gpt2_splitter_name)?;
    let Vocabulary { tokens, types } = files.vocabulary(checkpoint.config.vocab_size as usize)?;
    let types = gguf::Value::token_types(types);
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", splitter);
    metadata.set("tokenizer.ggml.tokens", gguf::Value::texts(&tokens));
    metadata.set("tokenizer.ggml.token_type", types);
    metadata.set("tokenizer.ggml.merges", gguf::Value::texts(files.merges()?));

    for (role, gguf_role) in SPECIAL_TOKENS {
        if let Some(id) = files.special_token(role, &tokens, &checkpoint.config.rest) {
            metadata.set(format!("tokenizer.ggml.{gguf_role}_token_id"), id);
        }
    }
    metadata.set("tokenizer.ggml.add_bos_token", files.adds_bos());
    metadata.set("tokenizer.ggml.add_eos_token", files.adds_eos());
    if let Some(template) = files.chat_template(checkpoint.folder)? {
        metadata.set("tokenizer.chat_template", template.as_str());
    }
    Ok(())
}

/// The text and the type of each token, by its id.
struct Vocabulary {
    tokens: Vec<String>,
    types: Vec<TokenType>,
}

impl Vocabulary {
    /// A model may have more embeddings than tokens. The rest keep these placeholders.
    fn of_placeholders(size: usize) -> Self {
        Self {
            tokens: (0..size).map(|id| format!("[PAD{id}]")).collect(),
            types: vec![TokenType::Unused; size],
        }
    }

    fn set(&mut self, id: &Value, text: &str, kind: TokenType) -> Result<()> {
        let size = self.tokens.len();
        let index = match id.as_u64() {
            Some(index) if index < size as u64 => index as usize,
            _ => bail!("token {id} lies outside the vocab_size of {size} in config.json"),
        };
        self.tokens[index] = text.into();
        self.types[index] = kind;
        Ok(())
    }
}

struct TokenizerFiles {
    /// `tokenizer.json`.
    tokenizer: Value,
    /// `tokenizer_config.json`, or null if there is none.
    settings: Value,
}

impl TokenizerFiles {
    fn read(folder: &Path) -> Result<Self> {
        let tokenizer_path = folder.join("tokenizer.json");
        ensure!(
            tokenizer_path.exists(),
            unsupported("a tokenizer without tokenizer.json")
        );
        let tokenizer = read_json(&tokenizer_path, MAX_FILE_BYTES)?;
        let settings_path = folder.join("tokenizer_config.json");
        let settings = if settings_path.exists() {
            read_json(&settings_path, MAX_FILE_BYTES)?
        } else {
            Value::Null
        };
        Ok(Self {
            tokenizer,
            settings,
        })
    }

    /// llama.cpp's name for the way text is split before merging. A wrong one gives other tokens,
    /// silently. `gpt2_name` is what this model calls GPT-2's way.
    fn splitter_name(&self, gpt2_name: &'static str) -> Result<&'static str> {
        let model = &self.tokenizer["model"];
        let is_plain = model["type"] == "BPE"
            && model["byte_fallback"] != true
            && self.tokenizer["normalizer"].is_null();
        ensure!(
            is_plain,
            unsupported("this tokenizer, which is not plain byte-level BPE")
        );
        // With this setting, a word that is a token already is taken whole.
        let ignores_merges = model["ignore_merges"] == true;
        let steps = steps(&self.tokenizer["pre_tokenizer"], "pretokenizers");
        let steps: Vec<SplitStep> = steps.iter().map(SplitStep::of).collect();
        match steps[..] {
            [SplitStep::Gpt2] if !ignores_merges => Ok(gpt2_name),
            [SplitStep::SingleDigits, SplitStep::Gpt2] if !ignores_merges => Ok("smollm"),
            [SplitStep::Llama3, SplitStep::OnlyBytes] if ignores_merges => Ok("llama-bpe"),
            _ => bail!(unsupported("this pre-tokenizer")),
        }
    }

    fn vocabulary(&self, size: usize) -> Result<Vocabulary> {
        let mut vocabulary = Vocabulary::of_placeholders(size);
        let plain_tokens = self.tokenizer["model"]["vocab"]
            .as_object()
            .context("tokenizer.json has no vocabulary")?;
        for (text, id) in plain_tokens {
            vocabulary.set(id, text, TokenType::Normal)?;
        }
        for token in items(&self.tokenizer["added_tokens"]) {
            let text = token["content"].as_str().unwrap_or("");
            let looks_special = text.starts_with("<|") && text.ends_with("|>");
            let kind = if token["special"] == true || looks_special {
                TokenType::Control
            } else {
                TokenType::UserDefined
            };
            vocabulary.set(&token["id"], text, kind)?;
        }
        Ok(vocabulary)
    }

    fn merges(&self) -> Result<Vec<String>> {
        let merges = items(&self.tokenizer["model"]["merges"]);
        merges.iter().map(merge_text).collect()
    }

    /// The id of a token such as `bos`: by its text in the settings, or else by its number in the
    /// model's `config`.
    fn special_token(&self, role: &str, tokens: &[String], config: &Value) -> Option<u32> {
        let named = &self.settings[format!("{role}_token")];
        let text = named.as_str().or(named["content"].as_str());
        if let Some(text) = text
            && let Some(id) = tokens.iter().position(|token| token == text)
        {
            return Some(id as u32);
        }
        let id = config[format!("{role}_token_id")].as_u64()?;
        (id < tokens.len() as u64).then_some(id as u32)
    }

    fn adds_bos(&self) -> bool {
        match self.post_processing_template() {
            Some(template) => template.first().is_some_and(is_special_token),
            None => self.settings["add_bos_token"] == true,
        }
    }

    fn adds_eos(&self) -> bool {
        match self.post_processing_template() {
            Some(template) => template.last().is_some_and(is_special_token),
            None => self.settings["add_eos_token"] == true,
        }
    }

    /// A text with the tokens that are put around it. Where a tokenizer has this, it is what
    /// transformers really runs, whatever the settings say.
    fn post_processing_template(&self) -> Option<&[Value]> {
        let steps = steps(&self.tokenizer["post_processor"], "processors");
        let is_template = |step: &&Value| step["type"] == "TemplateProcessing";
        let step = steps.iter().find(is_template)?;
        Some(items(&step["single"]))
    }

    /// The template in a file of its own, or else the settings' only or default one.
    fn chat_template(&self, folder: &Path) -> Result<Option<String>> {
        let path = folder.join("chat_template.jinja");
        if path.exists() {
            return Ok(Some(text::read(&path, MAX_FILE_BYTES)?));
        }
        let setting = &self.settings["chat_template"];
        let is_default = |named: &&Value| named["name"] == "default";
        let template = match items(setting).iter().find(is_default) {
            Some(default) => &default["template"],
            None => setting,
        };
        Ok(template.as_str().map(String::from))
    }
}

/// What one step of a pre-tokenizer does.
#[derive(Clone, Copy)]
enum SplitStep {
    /// Splits by GPT-2's regular expression, and turns text into bytes.
    Gpt2,
    /// Turns text into bytes without splitting it.
    OnlyBytes,
    /// Splits off each digit.
    SingleDigits,
    /// Splits by Llama 3's regular expression.
    Llama3,
    Unknown,
}

impl SplitStep {
    fn of(step: &Value) -> Self {
        if step["type"] == "ByteLevel" && step["add_prefix_space"] == false {
            let splits = step["use_regex"].as_bool().unwrap_or(true);
            if splits { Self::Gpt2 } else { Self::OnlyBytes }
        } else if step["type"] == "Digits" && step["individual_digits"] == true {
            Self::SingleDigits
        } else if step["pattern"]["Regex"] == LLAMA3_SPLIT {
            Self::Llama3
        } else {
            Self::Unknown
        }
    }
}

/// A merge as GGUF has it: its two parts with a space between. Newer files list them apart.
fn merge_text(merge: &Value) -> Result<String> {
    if let Some(text) = merge.as_str() {
        return Ok(text.into());
    }
    match (merge[0].as_str(), merge[1].as_str()) {
        (Some(left), Some(right)) if !left.contains(' ') && !right.contains(' ') => {
            Ok(format!("{left} {right}"))
        }
        _ => Err(unsupported("this form of BPE merge")),
    }
}

fn is_special_token(template_item: &Value) -> bool {
    template_item.get("SpecialToken").is_some()
}

/// The steps of a `Sequence`, or the one step that stands in its place.
fn steps<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    if value["type"] == "Sequence" {
        items(&value[key])
    } else {
        std::slice::from_ref(value)
    }
}

/// The items of an array. Any other value has none.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        _ => &[],
    }
}
