//! Links, permissions, paths, and what the file system knows about a file.

use std::ffi::{CString, NulError};
use std::fs::{Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// `stat` counts in blocks of this size, whatever the file system's own is.
const STAT_BLOCK_BYTES: u64 = 512;

/// Which file this is and when it last changed, for noticing a change without reading it.
pub struct FileStatus {
    pub device: u64,
    pub inode: u64,
    pub length: u64,
    /// The last change to its contents, name or permissions. No program can set this time.
    pub changed_seconds: i64,
    pub changed_nanoseconds: i64,
    /// The last write to its contents.
    pub modified_seconds: i64,
}

impl FileStatus {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            length: metadata.len(),
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
            modified_seconds: metadata.mtime(),
        }
    }

    /// The time of the last change.
    pub fn changed(&self) -> SystemTime {
        let seconds = self.changed_seconds.max(0) as u64;
        UNIX_EPOCH + Duration::new(seconds, self.changed_nanoseconds as u32)
    }
}

/// The space that a file takes up, which is less than its length if it has holes.
pub fn bytes_on_disk(metadata: &Metadata) -> u64 {
    metadata.blocks() * STAT_BLOCK_BYTES
}

/// Makes `link` a symbolic link to the file `target`.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Lets the umask decide who may read a temporary file, as for any other file.
/// Otherwise only its owner may.
pub fn leave_to_umask(builder: &mut tempfile::Builder) {
    builder.permissions(Permissions::from_mode(0o666));
}

/// A path as C functions take it.
pub fn c_path(path: &Path) -> Result<CString, NulError> {
    CString::new(path.as_os_str().as_bytes())
}

/// Whether the disk or its driver failed. The standard library has no error kind for that.
pub fn is_device_fault(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EIO)
}
