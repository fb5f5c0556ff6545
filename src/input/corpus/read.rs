//! From the paths of `--corpus` to documents.
//!
//! A file that the user named must be usable, or the corpus is refused. A file that was found in a
//! folder may be anything, so most trouble with it is only noted among the folder's [`Doubts`].

use super::doubts::Doubts;
use super::items::document_of;
use super::recognizing::{Contents, are_data, contents_of};
use super::{Corpus, Document, folder};
use crate::disk::text::{self, NotText};
use crate::input::data::layouts::KNOWN_LAYOUTS;
use crate::input::data::{
    Item, JSON_EXTENSIONS, Leftovers, TABLE_EXTENSIONS, has_extension, json, parquet,
};
use crate::input::unusable::Unusable;
use crate::wording::{file_name, size};
use anyhow::{Context, Result, anyhow, ensure};
use std::path::{Path, PathBuf};

/// The limit on the text of a whole corpus, and so on that of each file.
const MAX_BYTES: u64 = 256 << 20;

/// Reads files and folders as one corpus, in which each path is a source.
///
/// `is_own_output` tells the files in a folder that refract itself wrote, which are left out.
pub fn read(
    paths: &[PathBuf],
    is_own_output: &mut dyn FnMut(&Path) -> bool,
    warnings: &mut Vec<String>,
) -> Result<Corpus> {
    let mut corpus = Corpus::default();
    let mut corpus_bytes = 0;
    for (index, path) in paths.iter().enumerate() {
        let name = name_among(path, paths);
        let mut source = Source {
            corpus_bytes,
            ..Source::default()
        };
        if path.is_dir() {
            source.read_folder(path, is_own_output)?;
        } else {
            source.read_named_file(path, &name)?;
        }
        source.check_unusable()?;
        ensure!(
            !source.documents.is_empty(),
            "the corpus {} is empty; give it some text, or drop --corpus for the embedded one",
            path.display()
        );

        for document in &mut source.documents {
            document.source = index;
        }
        corpus.documents.extend(source.documents);
        corpus.sources.push(name);
        corpus_bytes = source.corpus_bytes;
        warnings.extend(source.warnings);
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
    source.add_items(json::items(text)?, Path::new(file), file);
    source.check_unusable()?;
    Ok(source.documents)
}

/// A source's name: the last part of its path, or the whole path if another ends the same.
fn name_among(path: &Path, paths: &[PathBuf]) -> String {
    let namesakes = paths
        .iter()
        .filter(|other| other.file_name() == path.file_name());
    if namesakes.count() > 1 {
        path.to_string_lossy().into()
    } else {
        file_name(path)
    }
}

/// What one `--corpus` has given so far.
///
/// Its methods take a file's `path`, which errors show, and its `name`, which reports show.
#[derive(Default)]
struct Source {
    documents: Vec<Document>,
    /// The bytes of text read for the whole corpus, earlier sources included.
    corpus_bytes: u64,
    /// The items of data files, whether they could be used or not.
    items_seen: usize,
    unusable: Unusable,
    warnings: Vec<String>,
}

impl Source {
    fn read_named_file(&mut self, path: &Path, name: &str) -> Result<()> {
        if parquet::is_parquet(path) {
            let rows = parquet::items(path, MAX_BYTES)?;
            return self.add_rows(rows, path, name);
        }
        let text = self.read_text(path)?;
        if has_extension(path, JSON_EXTENSIONS) {
            return self.add_json(text, path, name);
        }
        match contents_of(&text) {
            Contents::Data(items) => self.add_items(items, path, name),
            Contents::Broken(error) => return Err(error.context(path.display().to_string())),
            Contents::UnknownRows => {
                self.warnings.push(format!(
                    "{name} is scored as plain text, its JSON syntax included, since its items \
                     have none of {KNOWN_LAYOUTS}"
                ));
                self.add_text(text, name);
            }
            Contents::Text => {
                if has_extension(path, TABLE_EXTENSIONS) {
                    self.warnings.push(format!(
                        "{name} is scored as plain text, its header and separators included; \
                         save a table as JSONL or Parquet to score what is in it"
                    ));
                }
                self.add_text(text, name);
            }
        }
        Ok(())
    }

    fn read_folder(
        &mut self,
        root: &Path,
        is_own_output: &mut dyn FnMut(&Path) -> bool,
    ) -> Result<()> {
        let mut files = folder::files_in(root)?;
        files.retain(|path| !is_own_output(path));
        let descriptions = folder::remove_data_set_descriptions(&mut files);
        if !descriptions.is_empty() {
            self.warnings.push(format!(
                "skipped {} in {}, which only describes the data set",
                descriptions.join(" and "),
                root.display()
            ));
        }

        let mut doubts = Doubts::default();
        let mut folder_bytes = 0;
        for path in files {
            let name = path.strip_prefix(root)?.to_string_lossy();
            let outcome = if parquet::is_parquet(&path) {
                self.read_found_parquet(&path, &name, &mut doubts)
            } else {
                self.read_found_text(&path, &name, &mut doubts)
            };
            match outcome {
                Ok(()) => folder_bytes += folder::size_of(&path),
                Err(error) if error.is::<NotText>() => doubts.add_not_text(),
                Err(error) => return Err(error),
            }
        }
        let warnings = doubts.warnings_or_error(root, folder_bytes)?;
        self.warnings.extend(warnings);
        Ok(())
    }

    fn read_found_parquet(&mut self, path: &Path, name: &str, doubts: &mut Doubts) -> Result<()> {
        match parquet::items(path, MAX_BYTES) {
            Ok(rows) if are_data(&rows.items) => self.add_rows(rows, path, name)?,
            Ok(_) => doubts.add_unread(path, in_no_known_layout(path)),
            Err(error) => doubts.add_unread(path, error),
        }
        Ok(())
    }

    fn read_found_text(&mut self, path: &Path, name: &str, doubts: &mut Doubts) -> Result<()> {
        let text = self.read_text(path)?;
        // A `.json` in a folder may be a source tree's settings, so its contents decide.
        if has_extension(path, &["jsonl", "ndjson"]) {
            return self.add_json(text, path, name);
        }
        match contents_of(&text) {
            Contents::Data(items) => self.add_items(items, path, name),
            Contents::UnknownRows => doubts.add_unread(path, in_no_known_layout(path)),
            Contents::Broken(error) => {
                doubts.add_unread(path, error.context(path.display().to_string()));
            }
            Contents::Text => {
                if has_extension(path, &["json"]) || has_extension(path, TABLE_EXTENSIONS) {
                    doubts.add_scored_with_syntax(path);
                }
                self.add_text(text, name);
            }
        }
        Ok(())
    }

    fn read_text(&mut self, path: &Path) -> Result<String> {
        let text = text::read(path, MAX_BYTES)?;
        self.count_bytes(text.len() as u64)?;
        Ok(text)
    }

    fn count_bytes(&mut self, bytes: u64) -> Result<()> {
        self.corpus_bytes += bytes;
        ensure!(
            self.corpus_bytes <= MAX_BYTES,
            "the corpus is larger than the limit of {}; use a part of it",
            size(MAX_BYTES)
        );
        Ok(())
    }

    fn add_text(&mut self, text: String, name: &str) {
        if !text.trim().is_empty() {
            self.documents.push(Document::plain(name, text));
        }
    }

    fn add_json(&mut self, text: String, path: &Path, name: &str) -> Result<()> {
        let items = json::items(&text).with_context(|| path.display().to_string())?;
        // The text may be large, and the items hold all of it again.
        drop(text);
        self.add_items(items, path, name);
        Ok(())
    }

    fn add_rows(&mut self, rows: parquet::Rows, path: &Path, name: &str) -> Result<()> {
        self.count_bytes(rows.bytes)?;
        self.add_items(rows.items, path, name);
        Ok(())
    }

    fn add_items(&mut self, items: Vec<Item>, path: &Path, name: &str) {
        let mut leftovers = Leftovers::default();
        self.items_seen += items.len();
        for item in items {
            let place = item.place;
            match document_of(item, name, &mut leftovers) {
                Ok(document) if document.text() == Some("") => {}
                Ok(document) => self.documents.push(document),
                Err(error) => {
                    let location = format!("{}: {place}", path.display());
                    self.unusable.add(error.context(location));
                }
            }
        }
        self.warnings.extend(leftovers.warning(name));
    }

    /// Warns of the items that were skipped, or fails if most were.
    fn check_unusable(&mut self) -> Result<()> {
        let warning = self.unusable.warning_or_error(self.items_seen, "items")?;
        self.warnings.extend(warning);
        Ok(())
    }
}

fn in_no_known_layout(path: &Path) -> anyhow::Error {
    anyhow!(
        "{}: its items have none of {KNOWN_LAYOUTS}; rename their keys",
        path.display()
    )
}
