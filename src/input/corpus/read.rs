//! From the paths of `--corpus` to documents.

use super::{Body, Corpus, Document, folder};
use crate::disk::text::{self, NotText};
use crate::input::data::{Item, Leftovers, has_extension, json, layouts, parquet, release_1};
use crate::input::unusable::Unusable;
use crate::wording::{count, file_name, size};
use anyhow::{Context, Result, bail, ensure};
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
        let shares_name = paths.iter().filter(|other| other.file_name() == path.file_name()).count() > 1;
        let name = if shares_name { path.to_string_lossy().into() } else { file_name(path) };
        let mut source = Source { bytes_read, ..Source::default() };
        if path.is_dir() {
            source.read_folder(path, is_own_output)?;
        } else {
            source.read_named_file(path, &name)?;
        }
        source.warnings.extend(source.unusable.warning_or_error(source.items, "items")?);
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
            .extend(source.documents.into_iter().map(|document| Document { source: index, ..document }));
    }
    Ok(corpus)
}

/// The documents of one JSON or JSONL text.
#[cfg_attr(not(feature = "internals"), allow(dead_code, reason = "only the fuzz tests call it"))]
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

/// What a `.json` file in a folder turns out to be.
enum JsonFile {
    Data(Vec<Item>),
    /// A list of objects in no layout that is known.
    UnknownRows,
    /// Such as a source tree's settings.
    Other,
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
        if has_extension(path, &["json", "jsonl", "ndjson"]) || holds_data(&text) {
            return self.add_json(text, path, name);
        }
        if has_extension(path, &["csv", "tsv"]) {
            self.warnings.push(format!(
                "{name} is scored as plain text, its header and separators included; save a table as JSONL or Parquet to score what is in it"
            ));
        }
        self.add_text(text, name);
        Ok(())
    }

    fn read_folder(&mut self, root: &Path, is_own_output: &mut dyn FnMut(&Path) -> bool) -> Result<()> {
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
        let bytes_before = self.bytes_read;
        let mut not_text = 0;
        let mut unknown_rows = Vec::new();
        for path in files {
            let name = path.strip_prefix(root)?.to_string_lossy().into_owned();
            let before = self.bytes_read;
            match self.read_file_of_folder(&path, &name) {
                Ok(true) => {}
                Ok(false) => unknown_rows.push((path, self.bytes_read - before)),
                Err(error) if error.is::<NotText>() => not_text += 1,
                Err(error) => return Err(error),
            }
        }
        if not_text > 0 {
            let verb = if not_text == 1 { "is" } else { "are" };
            self.warnings.push(format!(
                "skipped {} in {} that {verb} not UTF-8 text",
                count(not_text, "file"),
                root.display()
            ));
        }
        self.judge_unknown_rows(&unknown_rows, self.bytes_read - bytes_before)
    }

    /// Returns whether the file was understood. One that was not is added as plain text.
    fn read_file_of_folder(&mut self, path: &Path, name: &str) -> Result<bool> {
        if parquet::is_parquet(path) {
            return self.read_parquet(path, name).map(|()| true);
        }
        let text = self.read_text(path)?;
        if has_extension(path, &["jsonl", "ndjson"]) {
            return self.add_json(text, path, name).map(|()| true);
        }
        let kind = if has_extension(path, &["json"]) { classify(&text) } else { Ok(JsonFile::Other) };
        let kind = kind.with_context(|| path.display().to_string())?;
        let is_understood = !matches!(kind, JsonFile::UnknownRows);
        match kind {
            JsonFile::Data(items) => self.add_items(items, path, name),
            JsonFile::UnknownRows | JsonFile::Other => self.add_text(text, name),
        }
        Ok(is_understood)
    }

    /// A few such files are a source tree's fixtures. Where they are most of a folder, they are its data.
    fn judge_unknown_rows(&mut self, files: &[(PathBuf, u64)], folder_bytes: u64) -> Result<()> {
        let Some((first, _)) = files.first() else { return Ok(()) };
        if 2 * files.iter().map(|(_, bytes)| bytes).sum::<u64>() > folder_bytes {
            bail!(
                "{}: its items have none of {}; rename their keys",
                first.display(),
                layouts::KNOWN_LAYOUTS
            );
        }
        self.warnings.push(format!(
            "{} of JSON in no known layout, such as {}, counted as plain text, syntax included",
            count(files.len(), "file"),
            first.display()
        ));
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
                Err(error) => self.unusable.add(error.context(format!("{}: {place}", path.display()))),
            }
        }
        self.warnings.extend(leftovers.warning(name));
    }
}

fn document_of(item: Item, file: &str, leftovers: &mut Leftovers) -> Result<Document> {
    let earlier_body = release_1::hashed_form(&item.value);
    let mut fields = layouts::fields_of(item.value)?;
    let keys = crate::wording::shortened(&fields.keys().collect::<Vec<_>>().join(", "), 120);
    let body =
        match layouts::take_conversation(&mut fields)? {
            Some(conversation) => Body::Conversation(conversation),
            None => Body::Text(fields.take_text(&["text"])?.with_context(|| {
                format!("it has none of {}; its keys are: {keys}", layouts::KNOWN_LAYOUTS)
            })?),
        };
    let category = fields.take_label("category");
    fields.take_label("id");
    leftovers.add(fields);
    let earlier_body =
        earlier_body.filter(|earlier| serde_json::to_vec(earlier).ok() != serde_json::to_vec(&body).ok());
    Ok(Document { file: file.into(), place: item.place, source: 0, category, body, earlier_body })
}

/// Whether these are rows of a data set. One object may be anything, unless it holds messages.
fn are_data(items: &[Item]) -> bool {
    let is_known = |item: &Item| {
        let Ok(mut fields) = layouts::fields_of(item.value.clone()) else { return false };
        let has_messages = fields
            .first_of(&["messages", "conversations"])
            .is_some_and(|key| fields.get(key).is_some_and(|turns| turns[0].is_object()));
        let is_row = items.len() > 1 || item.place.starts_with("item");
        let has_layout =
            fields.get("text").is_some() || matches!(layouts::take_conversation(&mut fields), Ok(Some(_)));
        if item.value.is_object() {
            has_messages || (is_row && has_layout)
        } else {
            item.value[0].is_object() && has_layout
        }
    };
    items.iter().any(is_known)
}

/// For a file whose name does not say that it is JSON. Its first line decides if a later one is broken.
fn holds_data(text: &str) -> bool {
    let start = json::after_opening_comments(text);
    if !start.starts_with(['{', '[']) {
        return false;
    }
    let first_line = start.lines().next().unwrap_or(start);
    json::items(text).or_else(|_| json::items(first_line)).is_ok_and(|items| are_data(&items))
}

fn classify(text: &str) -> Result<JsonFile> {
    let start = json::after_opening_comments(text);
    let opens_list_of_objects =
        start.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
    match json::items(text) {
        Ok(items) if are_data(&items) => Ok(JsonFile::Data(items)),
        Ok(items) if items.len() > 1 && items[0].value.is_object() => Ok(JsonFile::UnknownRows),
        Err(error) if opens_list_of_objects || holds_data(text) => Err(error),
        _ => Ok(JsonFile::Other),
    }
}
