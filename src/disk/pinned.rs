//! Files that a key was made from, and proof that they still are what was hashed.

use super::digest::{self, Memo};
use crate::failure::Broke;
use crate::sys::FileStatus;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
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
        Ok(Self::all([path])?.swap_remove(0))
    }

    /// Pins each of these files, hashing them in parallel.
    pub fn all(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Self>> {
        let given = Vec::from_iter(paths);
        let paths: Vec<&Path> = given.iter().map(AsRef::as_ref).collect();
        let mut fingerprints = Vec::new();
        for path in &paths {
            let unreadable = || format!("cannot read {}", path.display());
            fingerprints.push(fingerprint(path).with_context(unreadable)?);
        }
        let hashes = digest::of_files(&paths)?;
        let mut pinned = Vec::new();
        for ((path, sha256), fingerprint) in paths.into_iter().zip(hashes).zip(fingerprints) {
            pinned.push(Self {
                path: path.into(),
                sha256,
                fingerprint,
            });
        }
        check_all_untouched(&pinned)?;
        Ok(pinned)
    }

    /// Spares this process from hashing the file, if it is as another process pinned it.
    fn lend_hash(&self) {
        if let Ok(memo) = Memo::of_path(&self.path)
            && self.check_untouched().is_ok()
        {
            memo.keep_in_process(&self.sha256);
        }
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

/// Pins the files anew, and fails if their contents differ. They may have been touched since, or
/// be seen from another machine.
pub fn confirm_all(files: &[PinnedFile]) -> Result<Vec<PinnedFile>> {
    let mut confirmed = files.to_vec();
    let mut touched = Vec::new();
    for file in &mut confirmed {
        if file.check_untouched().is_ok() {
            file.lend_hash();
        } else {
            ensure!(file.path.exists(), file.changed());
            touched.push(file);
        }
    }
    let repinned = PinnedFile::all(touched.iter().map(|file| &file.path))?;
    for (file, now) in touched.into_iter().zip(repinned) {
        ensure!(now.sha256 == file.sha256, file.changed());
        *file = now;
    }
    Ok(confirmed)
}

/// [`PinnedFile::check_untouched`] for each file.
pub fn check_all_untouched(files: &[PinnedFile]) -> Result<()> {
    files.iter().try_for_each(PinnedFile::check_untouched)
}

/// One file's own hash, or the hash of several files' hashes.
pub fn joint_hash(files: &[PinnedFile]) -> String {
    let hashes: Vec<&str> = files.iter().map(|file| file.sha256.as_str()).collect();
    joined(&hashes)
}

/// As [`joint_hash`], from the hashes alone.
pub fn joined(hashes: &[&str]) -> String {
    match *hashes {
        [only] => only.into(),
        _ => digest::of_value(&hashes),
    }
}

/// Changes with any write to the file, any rename of it, and any new target of a link to it.
fn fingerprint(path: &Path) -> std::io::Result<String> {
    let file = describe(FileStatus::of_path(path)?);
    let link = describe(FileStatus::of_link(path)?);
    Ok(format!("{file} {link}"))
}

fn describe(status: FileStatus) -> String {
    let FileStatus {
        device,
        inode,
        length,
        changed_seconds,
        changed_nanoseconds,
        ..
    } = status;
    format!("{device} {inode} {length} {changed_seconds}.{changed_nanoseconds}")
}
