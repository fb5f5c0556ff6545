//! Corpora: plain text, JSONL documents and conversations, from files and folders.

use super::conversation::Conversation;
use super::json_lines::{self, has_json_extension, label};
use crate::disk::text::{self, NotText};
use crate::wording::{count, file_name, size};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 256 << 20;
/// Folders of a source tree that hold no one's writing.
const GENERATED_FOLDERS: &[&str] = &["node_modules", "target", "__pycache__"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub file: String,
    /// Where in the file it stands, for messages.
    pub place: String,
    pub category: Option<String>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Text(String),
    Conversation(Conversation),
}

impl Document {
    fn plain(file: &str, text: String) -> Self {
        Self { file: file.into(), place: String::new(), category: None, body: Body::Text(text) }
    }

    pub fn text(&self) -> Option<&str> {
        if let Body::Text(text) = &self.body { Some(text) } else { None }
    }
}

pub fn embedded_text() -> String {
    text::normalised(include_str!("../../corpora/corpus.txt"))
}

pub fn embedded() -> Vec<Document> {
    vec![Document::plain("embedded", embedded_text())]
}

/// The plain documents as one text, with a blank line between them.
pub fn joined(documents: &[Document]) -> String {
    documents.iter().filter_map(Document::text).collect::<Vec<_>>().join("\n\n")
}

/// The plain documents as a single one, which is all that llama-perplexity can be given.
pub fn as_one(documents: &[Document]) -> Vec<Document> {
    documents.first().map(|first| Document::plain(&first.file, joined(documents))).into_iter().collect()
}

pub fn read(paths: &[PathBuf], warnings: &mut Vec<String>) -> Result<Vec<Document>> {
    let (mut documents, mut bytes) = (Vec::new(), 0);
    let mut read_text = |path: &Path| -> Result<String> {
        let text = text::read(path, MAX_BYTES)?;
        bytes += text.len() as u64;
        ensure!(
            bytes <= MAX_BYTES,
            "the corpus is larger than the limit of {}; use a part of it",
            size(MAX_BYTES)
        );
        Ok(text)
    };
    for path in paths {
        let before = documents.len();
        if path.is_dir() {
            let mut skipped = 0;
            for file in files_in(path)? {
                match read_text(&file) {
                    Err(error) if error.is::<NotText>() => skipped += 1,
                    text => documents.extend(from_file(
                        &file,
                        &file.strip_prefix(path)?.to_string_lossy(),
                        text?,
                    )?),
                }
            }
            if skipped > 0 {
                warnings.push(format!(
                    "skipped {} in {} that {} not UTF-8 text",
                    count(skipped, "file"),
                    path.display(),
                    if skipped == 1 { "is" } else { "are" }
                ));
            }
        } else {
            let shares_name = paths.iter().filter(|other| other.file_name() == path.file_name()).count() > 1;
            let name = if shares_name { path.to_string_lossy().into() } else { file_name(path) };
            documents.extend(from_file(path, &name, read_text(path)?)?);
        }
        ensure!(
            documents.len() > before,
            "the corpus {} is empty; give it some text, or drop --corpus for the embedded one",
            path.display()
        );
    }
    Ok(documents)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_content = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0
            || !(name.starts_with('.') || (entry.file_type().is_dir() && GENERATED_FOLDERS.contains(&&*name)))
    };
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_content);
    let paths = entries.map(|entry| entry.map(walkdir::DirEntry::into_path)).collect::<Result<Vec<_>, _>>();
    Ok(paths
        .with_context(|| format!("cannot list {}", folder.display()))?
        .into_iter()
        .filter(|path| path.is_file())
        .collect())
}

fn from_file(path: &Path, name: &str, text: String) -> Result<Vec<Document>> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    // A `.json` file is data if it opens like a list of documents; in a source tree it is mostly just text.
    let opens_like_data = || {
        crate::pattern!(r#"(?i)\A\s*(\[\s*)?\{[^\[\{]*"(text|messages|conversations)"\s*:"#).is_match(&text)
    };
    if has_json_extension(path, &["jsonl", "ndjson"])
        || (has_json_extension(path, &["json"]) && opens_like_data())
    {
        parse_documents(&text, name).with_context(|| path.display().to_string())
    } else {
        Ok(vec![Document::plain(name, text)])
    }
}

pub fn parse_documents(text: &str, file: &str) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for (place, item) in json_lines::parse(text)? {
        let body = match Conversation::from_json(&item).with_context(|| place.clone())? {
            Some(conversation) => Body::Conversation(conversation),
            None => Body::Text(
                item["text"]
                    .as_str()
                    .with_context(|| {
                        format!("{place}: it has none of `text`, `messages` and `conversations`")
                    })?
                    .into(),
            ),
        };
        if body != Body::Text(String::new()) {
            documents.push(Document { file: file.into(), place, category: label(&item["category"]), body });
        }
    }
    Ok(documents)
}
