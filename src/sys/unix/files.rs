//! Links, permissions, paths, and what the file system knows about a file.

use crate::sys::FileStatus;
use std::ffi::CString;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

/// `stat` counts in blocks of this size, whatever the file system's own is.
const STAT_BLOCK_BYTES: u64 = 512;

impl FileStatus {
    pub fn of_file(file: &File) -> io::Result<Self> {
        Ok(Self::of(&file.metadata()?))
    }

    /// Of a file or a folder.
    pub fn of_path(path: &Path) -> io::Result<Self> {
        Ok(Self::of(&path.metadata()?))
    }

    /// As [`Self::of_path`], but of a symbolic link itself.
    pub fn of_link(path: &Path) -> io::Result<Self> {
        Ok(Self::of(&path.symlink_metadata()?))
    }

    fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            length: metadata.len(),
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
            modified_seconds: metadata.mtime(),
        }
    }
}

/// The space that a file takes up, which is less than its length if it has holes.
pub fn bytes_on_disk(path: &Path) -> io::Result<u64> {
    Ok(path.metadata()?.blocks() * STAT_BLOCK_BYTES)
}

/// Makes `link` a symbolic link to the file `target`.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Locks a file until it is closed, and waits for that if need be.
pub fn lock(file: &File) -> io::Result<()> {
    file.lock()
}

/// As [`lock`], without waiting.
pub fn try_lock(file: &File) -> Result<(), std::fs::TryLockError> {
    file.try_lock()
}

/// Lets the umask decide who may read a temporary file, as for any other file.
/// Otherwise only its owner may.
pub fn leave_to_umask(builder: &mut tempfile::Builder) {
    builder.permissions(Permissions::from_mode(0o666));
}

/// A path as C functions take it.
pub fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Whether the disk or its driver failed. The standard library has no error kind for that.
pub fn is_device_fault(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EIO)
}
