//! Temporary files and folders, and removing those that a killed process left.
//!
//! Each is locked while it is in use. A lock may not reach other machines, so each name also says
//! which machine made it, and another's is left alone until it is old.

use super::{MODELS_FOLDER, STORE_FOLDER, cache_folder, cache_subfolder, digest, folder_of};
use crate::{sys, wording};
use anyhow::{Context, Result};
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use tempfile::{NamedTempFile, TempDir};

/// Starts the name of every file that is still being written.
pub const PARTIAL_PREFIX: &str = ".refract-partial-";
const SCRATCH_FOLDER: &str = "scratch";
const SCRATCH_PREFIX: &str = "run-";
const SCRATCH_LOCK: &str = "run.lock";
/// The file that marks a scratch folder which others need after its owner has gone.
const OUTLIVES_OWNER: &str = "shared";

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long a partial file may lie untouched, when no lock tells whether its writer is gone.
const PARTIAL_LIFE: Duration = DAY;
/// Longer than jobs wait in a cluster's queue.
const SHARED_SCRATCH_LIFE: Duration = DAY.saturating_mul(14);

/// A folder in the cache for what a run removes when it ends.
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    /// Makes an empty folder. Also removes what killed runs left in the cache.
    pub fn new() -> Result<Self> {
        let parent = cache_subfolder(SCRATCH_FOLDER)?;
        sweep_cache();
        loop {
            if let Some(scratch) = Self::try_create(&parent)? {
                return Ok(scratch);
            }
        }
    }

    /// `None` if another run swept the folder away before it was locked.
    fn try_create(parent: &Path) -> io::Result<Option<Self>> {
        let folder = tempfile::Builder::new()
            .prefix(&with_machine_tag(SCRATCH_PREFIX))
            .tempdir_in(parent)?;
        let lock_path = folder.path().join(SCRATCH_LOCK);
        let lock = match File::create(&lock_path) {
            Ok(lock) => lock,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error),
        };
        if !lock_new_file(&lock, &lock_path) {
            return Ok(None);
        }
        Ok(Some(Self {
            folder,
            _lock: lock,
        }))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Scratch {
    /// Sweeps again: the workers of a run that was killed just before this one have ended by now,
    /// and so have this one's.
    fn drop(&mut self) {
        sweep_cache();
    }
}

/// Keeps a scratch folder for jobs that go on if this process is killed.
pub fn let_outlive_owner(scratch: &Path) -> Result<()> {
    Ok(std::fs::write(scratch.join(OUTLIVES_OWNER), "")?)
}

/// A temporary file that can be renamed to `path`. It vanishes when dropped.
pub fn partial_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = folder_of(path);
    create_partial(folder).with_context(|| {
        format!(
            "cannot write in {}; choose a writable folder",
            folder.display()
        )
    })
}

fn create_partial(folder: &Path) -> io::Result<NamedTempFile> {
    std::fs::create_dir_all(folder)?;
    let prefix = with_machine_tag(PARTIAL_PREFIX);
    let mut builder = tempfile::Builder::new();
    builder.prefix(&prefix);
    // Caches are shared between users.
    sys::leave_to_umask(&mut builder);
    loop {
        let partial = builder.tempfile_in(folder)?;
        if lock_new_file(partial.as_file(), partial.path()) {
            return Ok(partial);
        }
    }
}

/// How the names of one kind of temporary start when this machine makes them.
fn with_machine_tag(prefix: &str) -> String {
    const TAG_DIGITS: usize = 6;
    static HOST_HASH: LazyLock<String> =
        LazyLock::new(|| digest::of_bytes(sysinfo::System::host_name().unwrap_or_default()));
    format!("{prefix}{}", &HOST_HASH[..TAG_DIGITS])
}

/// False if a sweep removed the file before it was locked.
fn lock_new_file(file: &File, path: &Path) -> bool {
    // Where the file system has no locks, sweeps cannot take them either, and go by age.
    let _ = sys::lock(file);
    path.exists()
}

/// Removes the partial files in `folder` whose writers are gone.
pub fn remove_abandoned(folder: &Path) {
    for path in entries_starting_with(folder, PARTIAL_PREFIX) {
        let Ok(file) = File::options().write(true).open(&path) else {
            continue;
        };
        if is_abandoned(&path, PARTIAL_PREFIX, &file, PARTIAL_LIFE) {
            let _ = std::fs::remove_file(&path);
        }
    }
}

/// Removes every abandoned scratch folder and partial file in the cache.
fn sweep_cache() {
    let Ok(cache) = cache_folder() else { return };
    for scratch in entries_starting_with(&cache.join(SCRATCH_FOLDER), SCRATCH_PREFIX) {
        remove_scratch_if_abandoned(&scratch);
    }
    for folder in entries(&cache) {
        if folder.ends_with(SCRATCH_FOLDER) {
            continue;
        }
        remove_abandoned(&folder);
        let has_subfolders = folder.ends_with(STORE_FOLDER) || folder.ends_with(MODELS_FOLDER);
        if has_subfolders {
            for subfolder in entries(&folder) {
                remove_abandoned(&subfolder);
            }
        }
    }
}

fn remove_scratch_if_abandoned(folder: &Path) {
    let lock_path = folder.join(SCRATCH_LOCK);
    let Ok(lock) = File::options().create(true).append(true).open(lock_path) else {
        return;
    };
    let is_awaited =
        folder.join(OUTLIVES_OWNER).exists() && idle_time(folder) < SHARED_SCRATCH_LIFE;
    if !is_awaited && is_abandoned(folder, SCRATCH_PREFIX, &lock, SHARED_SCRATCH_LIFE) {
        let _ = std::fs::remove_dir_all(folder);
    }
}

/// Whether the owner of `path` is gone. Where the lock cannot tell, it is once `life` has passed.
///
/// Takes `lock` if it can, so that nobody starts to use what is about to be removed.
fn is_abandoned(path: &Path, prefix: &str, lock: &File, life: Duration) -> bool {
    let is_from_here = wording::file_name(path).starts_with(&with_machine_tag(prefix));
    match sys::try_lock(lock) {
        Ok(()) if is_from_here => true,
        Err(TryLockError::WouldBlock) => false,
        _ => idle_time(path) > life,
    }
}

/// The time since the last write, or zero if that is not known.
fn idle_time(path: &Path) -> Duration {
    match std::fs::metadata(path).and_then(|metadata| metadata.modified()) {
        Ok(modified) => modified.elapsed().unwrap_or_default(),
        Err(_) => Duration::ZERO,
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries_starting_with(folder, "")
}

/// Whatever cannot be listed is left out.
fn entries_starting_with(
    folder: &Path,
    prefix: &'static str,
) -> impl Iterator<Item = PathBuf> + use<> {
    let listing = std::fs::read_dir(folder).into_iter().flatten();
    listing
        .filter_map(Result::ok)
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
}
