//! Files that a key was made from, and proof that they still are what was hashed.

use super::digest;
use crate::failure::Broke;
use crate::sys::FileStatus;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fs::Metadata;
use std::path::{Path, PathBuf};

/// A path, with the hash of the file that it led to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedFile {
    path: PathBuf,
    pub sha256: String,
    /// The state that the file was in when it was hashed.
    fingerprint: String,
}

impl PinnedFile {
    /// Hashes a file. Fails if it changes meanwhile.
    pub fn of(path: &Path) -> Result<Self> {
        let fingerprint =
            fingerprint(path).with_context(|| format!("cannot read {}", path.display()))?;
        let pinned = Self {
            path: path.into(),
            sha256: digest::of_file(path)?,
            fingerprint,
        };
        pinned.check_untouched()?;
        Ok(pinned)
    }

    /// Pins each of these files.
    pub fn all(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Self>> {
        paths
            .into_iter()
            .map(|path| Self::of(path.as_ref()))
            .collect()
    }

    /// Pins the file anew, and fails if its contents differ. It may have been touched since, or be
    /// seen from another machine.
    pub fn confirmed(&self) -> Result<Self> {
        if self.check_untouched().is_ok() {
            return Ok(self.clone());
        }
        ensure!(self.path.exists(), self.changed());
        let now = Self::of(&self.path)?;
        ensure!(now.sha256 == self.sha256, self.changed());
        Ok(now)
    }

    /// Fails if anything happened to the file since it was pinned, even if it was put back.
    pub fn check_untouched(&self) -> Result<()> {
        let is_same = fingerprint(&self.path).is_ok_and(|now| now == self.fingerprint);
        ensure!(is_same, self.changed());
        Ok(())
    }

    fn changed(&self) -> Broke {
        Broke(format!(
            "{} changed during the run, so nothing from it was stored; \
             run the command again once it stays as it is",
            self.path.display()
        ))
    }
}

/// [`PinnedFile::confirmed`] for each file.
pub fn confirm_all(files: &[PinnedFile]) -> Result<Vec<PinnedFile>> {
    files.iter().map(PinnedFile::confirmed).collect()
}

/// [`PinnedFile::check_untouched`] for each file.
pub fn check_all_untouched(files: &[PinnedFile]) -> Result<()> {
    files.iter().try_for_each(PinnedFile::check_untouched)
}

/// One file's own hash, or the hash of several files' hashes.
pub fn joint_hash(files: &[PinnedFile]) -> String {
    let hashes: Vec<&str> = files.iter().map(|file| file.sha256.as_str()).collect();
    match hashes[..] {
        [only] => only.into(),
        _ => digest::of_value(&hashes),
    }
}

/// Changes with any write to the file, any rename of it, and any new target of a link to it.
fn fingerprint(path: &Path) -> std::io::Result<String> {
    let file = describe(&std::fs::metadata(path)?);
    let link = describe(&std::fs::symlink_metadata(path)?);
    Ok(format!("{file} {link}"))
}

fn describe(metadata: &Metadata) -> String {
    let FileStatus {
        device,
        inode,
        length,
        changed_seconds,
        changed_nanoseconds,
        ..
    } = FileStatus::of(metadata);
    format!("{device} {inode} {length} {changed_seconds}.{changed_nanoseconds}")
}
