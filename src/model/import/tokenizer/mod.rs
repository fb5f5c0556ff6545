//! BPE tokenizers, from `tokenizer.json` to GGUF keys.

mod byte_level;
mod json;
mod sentencepiece;

use super::config::Checkpoint;
use super::unsupported;
use crate::disk::text::{self, read_json};
use crate::model::gguf::{self, Kind, Metadata, TokenType};
use crate::wording::{count, shortened};
use anyhow::{Context, Result, bail, ensure};
use json::{items, steps};
use serde_json::Value;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 128 << 20;
/// How much of a token a warning quotes.
const QUOTED_CHARACTERS: usize = 20;
/// Each special token's name in transformers, and then in GGUF.
const SPECIAL_TOKENS: [(&str, &str); 4] = [
    ("bos", "bos"),
    ("eos", "eos"),
    ("unk", "unknown"),
    ("pad", "padding"),
];

/// Adds the keys under `tokenizer.`, and returns warnings of where llama.cpp will give other tokens
/// than transformers.
pub fn describe(checkpoint: &Checkpoint, metadata: &mut Metadata) -> Result<Vec<String>> {
    let files = TokenizerFiles::read(checkpoint.folder)?;
    let model = &files.tokenizer["model"];
    ensure!(
        model["type"] == "BPE",
        unsupported("this tokenizer, which is not BPE")
    );
    let mut vocabulary = files.vocabulary(checkpoint.config.vocab_size as usize)?;
    let mut warnings = if model["byte_fallback"] == true {
        describe_sentencepiece(&files, &mut vocabulary, metadata)?
    } else {
        let gpt2_name = checkpoint.architecture.gpt2_splitter_name;
        describe_byte_level(&files, &vocabulary, gpt2_name, metadata)?
    };
    warnings.extend(files.warning_of_added_tokens());

    for (role, gguf_role) in SPECIAL_TOKENS {
        if let Some(id) = files.special_token(role, &vocabulary.tokens, &checkpoint.config.rest) {
            metadata.set(format!("tokenizer.ggml.{gguf_role}_token_id"), id);
        }
    }
    metadata.set("tokenizer.ggml.add_bos_token", files.adds_bos());
    metadata.set("tokenizer.ggml.add_eos_token", files.adds_eos());
    if let Some(template) = files.chat_template(checkpoint.folder)? {
        metadata.set("tokenizer.chat_template", template.as_str());
    }
    Ok(warnings)
}

fn describe_byte_level(
    files: &TokenizerFiles,
    vocabulary: &Vocabulary,
    gpt2_name: &'static str,
    metadata: &mut Metadata,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    byte_level::check_normalizer(&files.tokenizer, &mut warnings)?;
    let splitter = byte_level::splitter_name(&files.tokenizer, gpt2_name, &mut warnings)?;
    let merges = files.merges()?;
    let merges = gguf::Value::texts(merges.iter().map(Merge::with_space));

    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", splitter);
    vocabulary.describe(metadata);
    metadata.set("tokenizer.ggml.merges", merges);
    Ok(warnings)
}

fn describe_sentencepiece(
    files: &TokenizerFiles,
    vocabulary: &mut Vocabulary,
    metadata: &mut Metadata,
) -> Result<Vec<String>> {
    ensure!(
        files.tokenizer["model"]["ignore_merges"] != true,
        unsupported("a tokenizer that falls back on bytes and ignores merges")
    );
    let mut warnings = Vec::new();
    let adds_space = sentencepiece::adds_space(&files.tokenizer, &mut warnings)?;
    sentencepiece::mark_bytes(vocabulary)?;
    let merges = files.merges()?;
    warnings.extend(sentencepiece::warning_of_merges(vocabulary, &merges));
    let scores = sentencepiece::scores(vocabulary, &merges);
    let scores = gguf::Value::Array(Kind::F32, scores.into_iter().map(Into::into).collect());

    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.pre", "default");
    vocabulary.describe(metadata);
    metadata.set("tokenizer.ggml.scores", scores);
    metadata.set("tokenizer.ggml.add_space_prefix", adds_space);
    Ok(warnings)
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

    /// `token` is an entry as both tokenizer files have them.
    fn set_added(&mut self, id: &Value, token: &Value) -> Result<()> {
        let text = token["content"].as_str().unwrap_or("");
        let looks_special = text.starts_with("<|") && text.ends_with("|>");
        let kind = if token["special"] == true || looks_special {
            TokenType::Control
        } else {
            TokenType::UserDefined
        };
        self.set(id, text, kind)
    }

    /// Whether a token's id is still free, and no other has its text.
    fn lacks(&self, id: usize, token: &Value) -> bool {
        let is_free = matches!(self.types.get(id), Some(TokenType::Unused));
        is_free && !self.tokens.iter().any(|text| token["content"] == *text)
    }

    fn describe(&self, metadata: &mut Metadata) {
        let types = gguf::Value::token_types(self.types.iter().copied());
        metadata.set("tokenizer.ggml.tokens", gguf::Value::texts(&self.tokens));
        metadata.set("tokenizer.ggml.token_type", types);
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

    fn vocabulary(&self, size: usize) -> Result<Vocabulary> {
        let mut vocabulary = Vocabulary::of_placeholders(size);
        let plain_tokens = self.tokenizer["model"]["vocab"]
            .as_object()
            .context("tokenizer.json has no vocabulary")?;
        for (text, id) in plain_tokens {
            vocabulary.set(id, text, TokenType::Normal)?;
        }
        for token in items(&self.tokenizer["added_tokens"]) {
            vocabulary.set_added(&token["id"], token)?;
        }
        // transformers also adds the tokens that only the settings list.
        let listed = self.settings["added_tokens_decoder"].as_object();
        for (id, token) in listed.into_iter().flatten() {
            if let Ok(id) = id.parse()
                && vocabulary.lacks(id, token)
            {
                vocabulary.set_added(&id.into(), token)?;
            }
        }
        Ok(vocabulary)
    }

    fn merges(&self) -> Result<Vec<Merge<'_>>> {
        let merges = items(&self.tokenizer["model"]["merges"]);
        let parsed: Option<Vec<Merge>> = merges.iter().map(Merge::parse).collect();
        parsed.ok_or_else(|| unsupported("this form of BPE merge"))
    }

    /// A warning, if what stands around an added token decides how transformers matches it.
    fn warning_of_added_tokens(&self) -> Option<String> {
        let normalizers = steps(&self.tokenizer["normalizer"], "normalizers");
        // A token that is normalized then matches only after a space.
        let prepends = normalizers.iter().any(|step| step["type"] == "Prepend");
        let mut affected = Vec::new();
        for token in items(&self.tokenizer["added_tokens"]) {
            let strips = token["lstrip"] == true || token["rstrip"] == true;
            let needs_space = prepends && token["normalized"] == true;
            if strips || needs_space || token["single_word"] == true {
                affected.push(token["content"].as_str().unwrap_or(""));
            }
        }
        let example = shortened(affected.first()?, QUOTED_CHARACTERS);
        Some(format!(
            "llama.cpp ignores the rules for the spaces around {}, such as `{example}`, so text \
             that holds one can get other tokens than in transformers",
            count(affected.len(), "added token")
        ))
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

/// Two tokens that BPE joins.
#[derive(PartialEq, Eq, Hash)]
struct Merge<'a> {
    left: &'a str,
    right: &'a str,
}

impl<'a> Merge<'a> {
    /// Older files have the two parts with a space between, and newer ones list them apart.
    fn parse(merge: &'a Value) -> Option<Self> {
        let (left, right) = match merge.as_str() {
            Some(text) => text.split_once(' ')?,
            None => (merge[0].as_str()?, merge[1].as_str()?),
        };
        let has_space = left.contains(' ') || right.contains(' ');
        (!has_space).then_some(Self { left, right })
    }

    /// The token that it gives.
    fn joined(&self) -> String {
        format!("{}{}", self.left, self.right)
    }

    /// As GGUF has it.
    fn with_space(&self) -> String {
        format!("{} {}", self.left, self.right)
    }
}

fn is_special_token(template_item: &Value) -> bool {
    template_item.get("SpecialToken").is_some()
}
