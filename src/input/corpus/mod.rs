//! A corpus: plain documents and conversations, in the order in which they were given.

mod folder;
mod read;
mod recognizing;

pub use folder::is_read_from;
pub use read::{parse_documents, read};

use super::conversation::Conversation;
use crate::disk::{digest, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Corpus {
    pub documents: Vec<Document>,
    /// The name of each `--corpus`.
    pub sources: Vec<String>,
    /// Whether only the start of its one document is here, so that its tokens cannot be counted.
    pub is_excerpt: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub file: String,
    /// Where in the file it stands, for messages.
    pub place: String,
    /// An index into the corpus's sources.
    pub source: usize,
    pub category: Option<String>,
    pub body: Body,
    /// What protocol 1 hashed in place of the body, where that differs.
    #[serde(skip)]
    earlier_body: Option<Value>,
}

/// Records store the hash of these, so their JSON may not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Text(String),
    Conversation(Conversation),
}

/// What records know a corpus by.
pub struct Hashes {
    pub sha256: String,
    /// As protocol 1 hashed the same files, where that differs.
    pub earlier_sha256: Option<String>,
}

impl Document {
    pub fn plain(file: &str, text: String) -> Self {
        Self {
            file: file.into(),
            place: String::new(),
            source: 0,
            category: None,
            body: Body::Text(text),
            earlier_body: None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Body::Text(text) = &self.body {
            Some(text)
        } else {
            None
        }
    }

    pub fn conversation(&self) -> Option<&Conversation> {
        if let Body::Conversation(conversation) = &self.body {
            Some(conversation)
        } else {
            None
        }
    }

    /// Such as `chats.jsonl: line 3`.
    pub fn location(&self) -> String {
        format!("{}: {}", self.file, self.place)
    }
}

pub fn embedded_text() -> String {
    text::normalised(include_str!("../../../corpora/corpus.txt"))
}

impl Corpus {
    pub fn embedded() -> Self {
        Self::of_text("embedded", embedded_text())
    }

    pub fn of_text(name: &str, text: String) -> Self {
        Self {
            documents: vec![Document::plain(name, text)],
            sources: vec![name.into()],
            is_excerpt: false,
        }
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.documents.iter().filter_map(Document::text)
    }

    pub fn has_conversations(&self) -> bool {
        self.documents
            .iter()
            .any(|document| document.conversation().is_some())
    }

    /// The plain documents as one text, with a blank line between them.
    pub fn joined(&self) -> String {
        self.texts().collect::<Vec<_>>().join("\n\n")
    }

    pub fn hashes(&self) -> Hashes {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum EarlierBody<'a> {
            Same(&'a Body),
            Other(&'a Value),
        }
        let bodies: Vec<&Body> = self
            .documents
            .iter()
            .map(|document| &document.body)
            .collect();
        let mut hashes = Hashes {
            sha256: digest::of_value(&bodies),
            earlier_sha256: None,
        };
        if self
            .documents
            .iter()
            .any(|document| document.earlier_body.is_some())
        {
            let earlier = self.documents.iter().map(|document| {
                document
                    .earlier_body
                    .as_ref()
                    .map_or(EarlierBody::Same(&document.body), EarlierBody::Other)
            });
            hashes.earlier_sha256 = Some(digest::of_value(&earlier.collect::<Vec<_>>()));
        }
        hashes
    }

    /// A corpus of one plain document gives its first chunks, so nothing past `bytes` need be kept.
    pub fn keep_start(&mut self, bytes: usize) {
        if let [
            Document {
                body: Body::Text(text),
                ..
            },
        ] = &mut self.documents[..]
            && text.len() > bytes
        {
            text.truncate(text.floor_char_boundary(bytes));
            text.shrink_to_fit();
            self.is_excerpt = true;
        }
    }
}

/// What a report calls the text from these files.
pub fn name_of<'a>(files: impl IntoIterator<Item = &'a str>) -> String {
    let mut files = Vec::from_iter(files);
    files.dedup();
    if files.len() > 3 {
        format!("{} and {} more files", files[0], files.len() - 1)
    } else {
        files.join(", ")
    }
}
