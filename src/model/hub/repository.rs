//! One revision of a repository: its URLs, and its place in the cache.

use super::{RepositoryKind, percent_encoded, settings};
use crate::disk;
use crate::spec::hub_name::{SHORT_COMMIT_DIGITS, is_commit};
use crate::wording::file_name;
use anyhow::Result;
use std::fmt;
use std::path::PathBuf;

const DEFAULT_REVISION: &str = "main";

/// A repository at a branch, a tag or a commit.
#[derive(Clone, PartialEq)]
pub struct Repository {
    kind: RepositoryKind,
    name: String,
    revision: String,
    root: PathBuf,
}

impl Repository {
    /// The name and the revision become paths, so they must have been checked.
    pub(super) fn new(kind: RepositoryKind, name: &str, revision: Option<&str>) -> Result<Self> {
        let folder_name = format!("{}--{}", kind.plural(), name.replace('/', "--"));
        Ok(Self {
            kind,
            name: name.into(),
            revision: revision.unwrap_or(DEFAULT_REVISION).into(),
            root: settings::cache()?.join(folder_name),
        })
    }

    /// The commit that the revision was last seen at.
    pub fn cached_commit(&self) -> Option<String> {
        match std::fs::read_to_string(self.ref_file()) {
            Ok(commit) => Some(commit.trim().into()),
            Err(_) => self.snapshot_named_by_revision(),
        }
    }

    /// The only cached commit that starts with the revision. It may have come by way of a branch.
    fn snapshot_named_by_revision(&self) -> Option<String> {
        if self.revision.len() < SHORT_COMMIT_DIGITS {
            return None;
        }
        let start = self.revision.to_ascii_lowercase();
        let snapshots = self.root.join("snapshots").read_dir().ok()?;
        let commits = snapshots.flatten().map(|entry| file_name(&entry.path()));
        let mut matching = commits.filter(|commit| commit.starts_with(&start));
        let first = matching.next()?;
        matching.next().is_none().then_some(first)
    }

    /// Notes where the revision is now, for use offline. A whole commit needs no note.
    pub fn remember(&self, commit: &str) -> Result<()> {
        if is_commit(&self.revision) || self.cached_commit().as_deref() == Some(commit) {
            return Ok(());
        }
        disk::write(&self.ref_file(), commit)
    }

    fn ref_file(&self) -> PathBuf {
        self.root.join("refs").join(&self.revision)
    }

    pub fn snapshot_folder(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    pub fn blobs_folder(&self) -> PathBuf {
        self.root.join("blobs")
    }

    pub fn listing_url(&self) -> String {
        let endpoint = settings::endpoint();
        let plural = self.kind.plural();
        let revision = percent_encoded(&self.revision).replace('/', "%2F");
        format!("{endpoint}/api/{plural}/{}/revision/{revision}", self.name)
    }

    pub fn files_url(&self, commit: &str) -> String {
        let endpoint = settings::endpoint();
        let prefix = self.kind.url_prefix();
        format!("{endpoint}/{prefix}{}/resolve/{commit}", self.name)
    }
}

/// What messages call it.
impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if self.revision != DEFAULT_REVISION {
            write!(f, "@{}", self.revision)?;
        }
        Ok(())
    }
}
