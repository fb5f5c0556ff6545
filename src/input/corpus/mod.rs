//! A corpus: plain documents and conversations, in the order in which they were given.

mod doubts;
mod folder;
mod items;
mod read;
mod recognizing;

pub use folder::is_read_from;
#[cfg(feature = "internals")]
pub use read::parse_documents;
pub use read::read;

use super::conversation::Conversation;
use crate::disk::{digest, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The blank line that stands between plain documents where they are joined.
pub(super) const DOCUMENT_SEPARATOR: &str = "\n\n";
/// The name of a text from more files than this names only the first.
const MOST_FILES_NAMED: usize = 3;

/// All the text that the `--corpus` arguments gave.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Corpus {
    pub documents: Vec<Document>,
    /// The name of each `--corpus`.
    pub sources: Vec<String>,
    /// Whether only the start of its one document is here, so that its tokens cannot be counted.
    pub is_excerpt: bool,
}

/// A plain text file, or one item of a data file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub file: String,
    /// Where in the file it stands, such as `line 3`. Empty if it is the whole file.
    pub place: String,
    /// An index into the corpus's sources.
    pub source: usize,
    pub category: Option<String>,
    pub body: Body,
    /// What protocol 1 hashed in place of the body, where that differs.
    #[serde(skip)]
    earlier_body: Option<Value>,
}

/// What a document holds. Records store the hash of its JSON, so that may not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Text(String),
    Conversation(Conversation),
}

/// A body as protocol 1 hashed it.
#[derive(Serialize)]
#[serde(untagged)]
enum EarlierBody<'a> {
    Same(&'a Body),
    Other(&'a Value),
}

/// What records know a corpus by.
pub struct Hashes {
    pub sha256: String,
    /// As protocol 1 hashed the same files, where that differs.
    pub earlier_sha256: Option<String>,
}

impl Document {
    /// A whole file of plain text, in the first source.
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

    /// Its text, unless it is a conversation.
    pub fn text(&self) -> Option<&str> {
        match &self.body {
            Body::Text(text) => Some(text),
            Body::Conversation(_) => None,
        }
    }

    /// Its conversation, unless it is plain text.
    pub fn conversation(&self) -> Option<&Conversation> {
        match &self.body {
            Body::Conversation(conversation) => Some(conversation),
            Body::Text(_) => None,
        }
    }

    /// How a message names it, such as `chats.jsonl: line 3`.
    pub fn location(&self) -> String {
        format!("{}: {}", self.file, self.place)
    }

    fn body_in_protocol_1(&self) -> EarlierBody<'_> {
        match &self.earlier_body {
            Some(other) => EarlierBody::Other(other),
            None => EarlierBody::Same(&self.body),
        }
    }
}

/// The text of the corpus that is built into refract.
pub fn embedded_text() -> String {
    text::normalised(include_str!("../../../corpora/corpus.txt"))
}

impl Corpus {
    /// The corpus that is built into refract.
    pub fn embedded() -> Self {
        Self::of_text("embedded", embedded_text())
    }

    /// A corpus of one plain document.
    pub fn of_text(name: &str, text: String) -> Self {
        Self {
            documents: vec![Document::plain(name, text)],
            sources: vec![name.into()],
            is_excerpt: false,
        }
    }

    /// The text of each plain document.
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
        let texts: Vec<&str> = self.texts().collect();
        texts.join(DOCUMENT_SEPARATOR)
    }

    /// Hashes of what the documents hold. The names of their files play no part.
    pub fn hashes(&self) -> Hashes {
        let bodies: Vec<&Body> = self
            .documents
            .iter()
            .map(|document| &document.body)
            .collect();
        Hashes {
            sha256: digest::of_value(&bodies),
            earlier_sha256: self.earlier_sha256(),
        }
    }

    fn earlier_sha256(&self) -> Option<String> {
        let was_the_same = |document: &Document| document.earlier_body.is_none();
        if self.documents.iter().all(was_the_same) {
            return None;
        }
        let bodies: Vec<EarlierBody> = self
            .documents
            .iter()
            .map(Document::body_in_protocol_1)
            .collect();
        Some(digest::of_value(&bodies))
    }

    /// Drops all but the first `bytes` of a corpus that is one plain document, since only its first
    /// chunks are scored. Any other corpus stays whole.
    pub fn truncate_single_document(&mut self, bytes: usize) {
        if let [only] = &mut self.documents[..]
            && let Body::Text(text) = &mut only.body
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
    if files.len() > MOST_FILES_NAMED {
        format!("{} and {} more files", files[0], files.len() - 1)
    } else {
        files.join(", ")
    }
}
