//! From the paths of `--corpus` to documents.

use super::recognizing::{Contents, are_data, contents_of};
use super::{Body, Corpus, Document, folder};
use crate::disk::text::{self, NotText};
use crate::input::data::{Item, Leftovers, has_extension, json, layouts, parquet, release_1};
use crate::input::unusable::Unusable;
use crate::wording::{count, file_name, size};
use anyhow::{Context, Result, anyhow, ensure};
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 256 << 20;

/// `is_own_output` tells the files in a folder that refract itself wrote.
pub fn read(
    paths: &[PathBuf],
    is_own_output: &mut dyn FnMut(&Path) -> bool,
    warnings: &mut Vec<String>,
) -> Result<Corpus> {
    let mut corpus = Corpus::default();
    let mut bytes_read = 0;
    for (index, path) in paths.iter().enumerate() {
        let shares_name = paths
            .iter()
            .filter(|other| other.file_name() == path.file_name())
            .count()
            > 1;
        let name = if shares_name {
            path.to_string_lossy().into()
        } else {
            file_name(path)
        };
        let mut source = Source {
            bytes_read,
            ..Source::default()
        };
        if path.is_dir() {
            source.read_folder(path, is_own_output)?;
        } else {
            source.read_named_file(path, &name)?;
        }
        source
            .warnings
            .extend(source.unusable.warning_or_error(source.items, "items")?);
        ensure!(
            !source.documents.is_empty(),
            "the corpus {} is empty; give it some text, or drop --corpus for the embedded one",
            path.display()
        );
        bytes_read = source.bytes_read;
        warnings.extend(source.warnings);
        corpus.sources.push(name);
        corpus
            .documents
            .extend(source.documents.into_iter().map(|document| Document {
                source: index,
                ..document
            }));
    }
    Ok(corpus)
}

/// The documents of one JSON or JSONL text.
#[cfg_attr(
    not(feature = "internals"),
    allow(dead_code, reason = "only the fuzz tests call it")
)]
pub fn parse_documents(text: &str, file: &str) -> Result<Vec<Document>> {
    let mut source = Source::default();
    source.add_items(json::items(text)?, file.as_ref(), file);
    source.unusable.warning_or_error(source.items, "items")?;
    Ok(source.documents)
}

/// What one `--corpus` has given so far.
#[derive(Default)]
struct Source {
    documents: Vec<Document>,
    /// Of the whole corpus, earlier sources included.
    bytes_read: u64,
    items: usize,
    unusable: Unusable,
    warnings: Vec<String>,
}

/// A folder's files that did not come out as what they seem to hold.
#[derive(Default)]
struct Doubts {
    not_text: usize,
    /// Data files that could not be understood.
    unread: Vec<UnreadFile>,
    /// Tables, and JSON that is no data set, with their sizes.
    scored_with_syntax: Vec<(PathBuf, u64)>,
}

struct UnreadFile {
    cause: anyhow::Error,
    bytes: u64,
}

fn in_no_known_layout(path: &Path) -> anyhow::Error {
    anyhow!(
        "{}: its items have none of {}; rename their keys",
        path.display(),
        layouts::KNOWN_LAYOUTS
    )
}

impl Source {
    fn count_bytes(&mut self, bytes: u64) -> Result<()> {
        self.bytes_read += bytes;
        ensure!(
            self.bytes_read <= MAX_BYTES,
            "the corpus is larger than the limit of {}; use a part of it",
            size(MAX_BYTES)
        );
        Ok(())
    }

    fn read_text(&mut self, path: &Path) -> Result<String> {
        let text = text::read(path, MAX_BYTES)?;
        self.count_bytes(text.len() as u64)?;
        Ok(text)
    }

    fn read_parquet(&mut self, path: &Path, name: &str) -> Result<()> {
        let (items, bytes) = parquet::items(path, MAX_BYTES)?;
        self.count_bytes(bytes)?;
        self.add_items(items, path, name);
        Ok(())
    }

    fn read_named_file(&mut self, path: &Path, name: &str) -> Result<()> {
        if parquet::is_parquet(path) {
            return self.read_parquet(path, name);
        }
        let text = self.read_text(path)?;
        if has_extension(path, &["json", "jsonl", "ndjson"]) {
            return self.add_json(text, path, name);
        }
        match contents_of(&text) {
            Contents::Data(items) => {
                self.add_items(items, path, name);
                return Ok(());
            }
            Contents::Broken(error) => return Err(error.context(path.display().to_string())),
            Contents::UnknownRows => self.warnings.push(format!(
                "{name} is scored as plain text, its JSON syntax included, since its items have none of {}",
                layouts::KNOWN_LAYOUTS
            )),
            _ if has_extension(path, &["csv", "tsv"]) => self.warnings.push(format!(
                "{name} is scored as plain text, its header and separators included; save a table as JSONL or Parquet to score what is in it"
            )),
            Contents::OtherJson | Contents::Text => {}
        }
        self.add_text(text, name);
        Ok(())
    }

    fn read_folder(
        &mut self,
        root: &Path,
        is_own_output: &mut dyn FnMut(&Path) -> bool,
    ) -> Result<()> {
        let mut files = folder::files_in(root)?;
        files.retain(|path| !is_own_output(path));
        let papers = folder::remove_data_set_papers(&mut files);
        if !papers.is_empty() {
            self.warnings.push(format!(
                "skipped {} in {}, which only describes the data set",
                papers.join(" and "),
                root.display()
            ));
        }
        let mut doubts = Doubts::default();
        let mut folder_bytes = 0;
        for path in files {
            let name = path.strip_prefix(root)?.to_string_lossy().into_owned();
            match self.read_file_of_folder(&path, &name, &mut doubts) {
                Ok(()) => folder_bytes += folder::size_of(&path),
                Err(error) if error.is::<NotText>() => doubts.not_text += 1,
                Err(error) => return Err(error),
            }
        }
        self.warnings
            .extend(doubts.warnings_or_error(root, folder_bytes)?);
        Ok(())
    }

    fn read_file_of_folder(&mut self, path: &Path, name: &str, doubts: &mut Doubts) -> Result<()> {
        let bytes = folder::size_of(path);
        if parquet::is_parquet(path) {
            match parquet::items(path, MAX_BYTES) {
                Ok((items, text_bytes)) if are_data(&items) => {
                    self.count_bytes(text_bytes)?;
                    self.add_items(items, path, name);
                }
                Ok(_) => doubts.unread.push(UnreadFile {
                    cause: in_no_known_layout(path),
                    bytes,
                }),
                Err(cause) => doubts.unread.push(UnreadFile { cause, bytes }),
            }
            return Ok(());
        }
        let text = self.read_text(path)?;
        if has_extension(path, &["jsonl", "ndjson"]) {
            return self.add_json(text, path, name);
        }
        match contents_of(&text) {
            Contents::Data(items) => self.add_items(items, path, name),
            Contents::UnknownRows => doubts.unread.push(UnreadFile {
                cause: in_no_known_layout(path),
                bytes,
            }),
            Contents::Broken(error) => {
                doubts.unread.push(UnreadFile {
                    cause: error.context(path.display().to_string()),
                    bytes,
                });
            }
            Contents::OtherJson | Contents::Text => {
                if has_extension(path, &["json", "csv", "tsv"]) {
                    doubts.scored_with_syntax.push((path.into(), bytes));
                }
                self.add_text(text, name);
            }
        }
        Ok(())
    }

    fn add_text(&mut self, text: String, name: &str) {
        if !text.trim().is_empty() {
            self.documents.push(Document::plain(name, text));
        }
    }

    fn add_json(&mut self, text: String, path: &Path, name: &str) -> Result<()> {
        let items = json::items(&text).with_context(|| path.display().to_string())?;
        drop(text);
        self.add_items(items, path, name);
        Ok(())
    }

    fn add_items(&mut self, items: Vec<Item>, path: &Path, name: &str) {
        let mut leftovers = Leftovers::default();
        self.items += items.len();
        for item in items {
            let place = item.place.clone();
            match document_of(item, name, &mut leftovers) {
                Ok(document) if document.text() == Some("") => {}
                Ok(document) => self.documents.push(document),
                Err(error) => self
                    .unusable
                    .add(error.context(format!("{}: {place}", path.display()))),
            }
        }
        self.warnings.extend(leftovers.warning(name));
    }
}

fn document_of(item: Item, file: &str, leftovers: &mut Leftovers) -> Result<Document> {
    let earlier_body = release_1::hashed_form(&item.value);
    let mut fields = layouts::fields_of(item.value)?;
    let keys = crate::wording::shortened(&fields.keys().collect::<Vec<_>>().join(", "), 120);
    let body = match layouts::take_conversation(&mut fields)? {
        Some(conversation) => Body::Conversation(conversation),
        None => Body::Text(fields.take_text(&["text"])?.with_context(|| {
            format!(
                "it has none of {}; its keys are: {keys}",
                layouts::KNOWN_LAYOUTS
            )
        })?),
    };
    let category = fields.take_label("category");
    fields.take_label("id");
    leftovers.add(fields);
    let earlier_body = earlier_body
        .filter(|earlier| serde_json::to_vec(earlier).ok() != serde_json::to_vec(&body).ok());
    Ok(Document {
        file: file.into(),
        place: item.place,
        source: 0,
        category,
        body,
        earlier_body,
    })
}

impl Doubts {
    /// A few unread files are a source tree's fixtures. Where they are most of a folder, they are its data.
    fn warnings_or_error(mut self, root: &Path, folder_bytes: u64) -> Result<Vec<String>> {
        let root = root.display();
        let mut warnings = Vec::new();
        if self.not_text > 0 {
            let verb = if self.not_text == 1 { "is" } else { "are" };
            let files = count(self.not_text, "file");
            warnings.push(format!(
                "skipped {files} in {root} that {verb} not UTF-8 text"
            ));
        }
        let unread_bytes: u64 = self.unread.iter().map(|file| file.bytes).sum();
        let unread = count(self.unread.len(), "data file");
        self.unread.sort_by_key(|file| file.bytes);
        if let Some(largest) = self.unread.pop() {
            if 2 * unread_bytes > folder_bytes {
                return Err(largest.cause);
            }
            warnings.push(format!(
                "skipped {unread} in {root} that could not be used, such as {:#}",
                largest.cause
            ));
        }
        let syntax_bytes: u64 = self.scored_with_syntax.iter().map(|(_, bytes)| bytes).sum();
        let largest = self
            .scored_with_syntax
            .iter()
            .max_by_key(|(_, bytes)| bytes);
        // Every source tree has some settings, which are part of its text.
        if let Some((largest, _)) = largest.filter(|_| 10 * syntax_bytes > folder_bytes) {
            warnings.push(format!(
                "{} of JSON or CSV in {root}, such as {}, counted as plain text, syntax included",
                count(self.scored_with_syntax.len(), "file"),
                largest.display()
            ));
        }
        Ok(warnings)
    }
}
