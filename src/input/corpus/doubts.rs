//! The files of a folder that did not come out as what they seem to hold.

use super::folder::size_of;
use crate::wording::count;
use anyhow::Result;
use std::path::{Path, PathBuf};

/// Every source tree has some settings, which are part of its text. So JSON and CSV that were
/// scored as plain text get a warning only if they are more than one in this many of its bytes.
const USUAL_SYNTAX_ONE_IN: u64 = 10;

/// What went amiss in one folder. Whether that matters shows only once all of it is read.
#[derive(Default)]
pub struct Doubts {
    not_text: usize,
    unread: Vec<UnreadFile>,
    scored_with_syntax: Vec<FileWithSyntax>,
}

struct UnreadFile {
    cause: anyhow::Error,
    bytes: u64,
}

struct FileWithSyntax {
    path: PathBuf,
    bytes: u64,
}

impl Doubts {
    /// Notes a file that was skipped because it is not UTF-8.
    pub fn add_not_text(&mut self) {
        self.not_text += 1;
    }

    /// Notes a data file that was skipped because it could not be understood.
    pub fn add_unread(&mut self, path: &Path, cause: anyhow::Error) {
        let bytes = size_of(path);
        self.unread.push(UnreadFile { cause, bytes });
    }

    /// Notes a table, or JSON that is no data set, which is scored as plain text.
    pub fn add_scored_with_syntax(&mut self, path: &Path) {
        self.scored_with_syntax.push(FileWithSyntax {
            path: path.into(),
            bytes: size_of(path),
        });
    }

    /// What there is to say of the folder `root`, whose text and data files hold `folder_bytes`.
    pub fn warnings_or_error(self, root: &Path, folder_bytes: u64) -> Result<Vec<String>> {
        let warnings = [
            warning_of_not_text(self.not_text, root),
            warning_of_unread(self.unread, root, folder_bytes)?,
            warning_of_syntax(&self.scored_with_syntax, root, folder_bytes),
        ];
        Ok(warnings.into_iter().flatten().collect())
    }
}

fn warning_of_not_text(files: usize, root: &Path) -> Option<String> {
    let verb = match files {
        0 => return None,
        1 => "is",
        _ => "are",
    };
    Some(format!(
        "skipped {} in {} that {verb} not UTF-8 text",
        count(files, "file"),
        root.display()
    ))
}

/// A few unread files are a source tree's fixtures. Where they are most of a folder they are its
/// data, and the folder is refused.
fn warning_of_unread(
    files: Vec<UnreadFile>,
    root: &Path,
    folder_bytes: u64,
) -> Result<Option<String>> {
    let skipped = count(files.len(), "data file");
    let unread_bytes: u64 = files.iter().map(|file| file.bytes).sum();
    let Some(largest) = files.into_iter().max_by_key(|file| file.bytes) else {
        return Ok(None);
    };
    if 2 * unread_bytes > folder_bytes {
        return Err(largest.cause);
    }
    Ok(Some(format!(
        "skipped {skipped} in {} that could not be used, such as {:#}",
        root.display(),
        largest.cause
    )))
}

fn warning_of_syntax(files: &[FileWithSyntax], root: &Path, folder_bytes: u64) -> Option<String> {
    let syntax_bytes: u64 = files.iter().map(|file| file.bytes).sum();
    if USUAL_SYNTAX_ONE_IN * syntax_bytes <= folder_bytes {
        return None;
    }
    let largest = files.iter().max_by_key(|file| file.bytes)?;
    Some(format!(
        "{} of JSON or CSV in {}, such as {}, counted as plain text, syntax included",
        count(files.len(), "file"),
        root.display(),
        largest.path.display()
    ))
}
