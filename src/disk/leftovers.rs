//! Temporary files and folders, and removing those that a killed process left.
//!
//! Each is locked while it is in use. A lock may not reach other machines, so each name also says which
//! machine made it, and another's is left alone until it is old.

use super::{cache_folder, cache_subfolder, digest, folder_of};
use anyhow::{Context, Result};
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;
use tempfile::{NamedTempFile, TempDir};

/// Starts the name of every file that is still being written.
pub const PARTIAL_PREFIX: &str = ".refract-partial-";
const SCRATCH_FOLDER: &str = "scratch";
const SCRATCH_PREFIX: &str = "run-";
const SCRATCH_LOCK: &str = "run.lock";
/// In a scratch folder that others need after its owner has gone.
const OUTLIVES_OWNER: &str = "shared";

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Longer than jobs wait in a cluster's queue.
const SHARED_SCRATCH_LIFE: Duration = DAY.saturating_mul(14);

static MACHINE_TAG: LazyLock<String> = LazyLock::new(|| {
    digest::of_bytes(sysinfo::System::host_name().unwrap_or_default())[..6].into()
});

/// A folder in the cache for what a run removes when it ends.
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    /// Also removes what killed runs left in the cache.
    pub fn new() -> Result<Self> {
        let parent = cache_subfolder(SCRATCH_FOLDER)?;
        sweep_cache();
        loop {
            let prefix = format!("{SCRATCH_PREFIX}{}", *MACHINE_TAG);
            let folder = tempfile::Builder::new()
                .prefix(&prefix)
                .tempdir_in(&parent)?;
            let lock_path = folder.path().join(SCRATCH_LOCK);
            match File::create(&lock_path) {
                Ok(lock) if hold(&lock, &lock_path) => {
                    return Ok(Self {
                        folder,
                        _lock: lock,
                    });
                }
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    return Err(error.into());
                }
                // Another run swept it away before it was locked.
                _ => {}
            }
        }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Scratch {
    /// The workers of a run that was killed just before this one have ended by now, and so have this one's.
    fn drop(&mut self) {
        sweep_cache();
    }
}

/// Keeps a scratch folder for jobs that go on if this process is killed.
pub fn let_outlive_owner(scratch: &Path) -> Result<()> {
    Ok(std::fs::write(scratch.join(OUTLIVES_OWNER), "")?)
}

/// A temporary file from which a rename reaches `path`. It vanishes when dropped.
pub fn partial_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = folder_of(path);
    let create = || -> std::io::Result<NamedTempFile> {
        std::fs::create_dir_all(folder)?;
        loop {
            // The umask decides who may read it, as for any other file; caches are shared.
            let partial = tempfile::Builder::new()
                .prefix(&format!("{PARTIAL_PREFIX}{}", *MACHINE_TAG))
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            if hold(partial.as_file(), partial.path()) {
                return Ok(partial);
            }
        }
    };
    create().with_context(|| {
        format!(
            "cannot write in {}; choose a writable folder",
            folder.display()
        )
    })
}

/// Locks a new file. False if a sweep got to it first.
fn hold(file: &File, path: &Path) -> bool {
    // Where the file system has no locks, sweeps cannot take them either, and go by age.
    let _ = file.lock();
    path.exists()
}

/// Removes the partial files in `folder` whose writers are gone.
pub fn remove_abandoned(folder: &Path) {
    for path in entries(folder, PARTIAL_PREFIX) {
        let Ok(file) = File::options().write(true).open(&path) else {
            continue;
        };
        if is_abandoned(&path, PARTIAL_PREFIX, &file, DAY) {
            let _ = std::fs::remove_file(&path);
        }
    }
}

fn sweep_cache() {
    let Ok(cache) = cache_folder() else { return };
    for folder in entries(&cache.join(SCRATCH_FOLDER), SCRATCH_PREFIX) {
        let lock = File::options()
            .create(true)
            .append(true)
            .open(folder.join(SCRATCH_LOCK));
        let Ok(lock) = lock else { continue };
        let is_awaited =
            folder.join(OUTLIVES_OWNER).exists() && idle_time(&folder) < SHARED_SCRATCH_LIFE;
        if !is_awaited && is_abandoned(&folder, SCRATCH_PREFIX, &lock, SHARED_SCRATCH_LIFE) {
            let _ = std::fs::remove_dir_all(&folder);
        }
    }
    for kind in entries(&cache, "").filter(|folder| !folder.ends_with(SCRATCH_FOLDER)) {
        remove_abandoned(&kind);
        if kind.ends_with("store") || kind.ends_with("models") {
            entries(&kind, "").for_each(|folder| remove_abandoned(&folder));
        }
    }
}

/// Takes `lock` if it can, so that nobody starts to use what is about to be removed.
fn is_abandoned(path: &Path, prefix: &str, lock: &File, life: Duration) -> bool {
    let is_from_here =
        crate::wording::file_name(path).starts_with(&format!("{prefix}{}", *MACHINE_TAG));
    match lock.try_lock() {
        Ok(()) if is_from_here => true,
        Err(std::fs::TryLockError::WouldBlock) => false,
        _ => idle_time(path) > life,
    }
}

fn idle_time(path: &Path) -> Duration {
    let modified = std::fs::metadata(path).and_then(|meta| meta.modified());
    modified
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default()
}

fn entries(
    folder: &Path,
    prefix: &'static str,
) -> impl Iterator<Item = std::path::PathBuf> + use<> {
    let listed = std::fs::read_dir(folder).into_iter().flatten().flatten();
    listed
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
}
