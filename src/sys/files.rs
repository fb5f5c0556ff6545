//! Links, and what the file system knows about a file.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// `stat` counts in blocks of this size, whatever the file system's own is.
const STAT_BLOCK_BYTES: u64 = 512;

/// Makes `link` a symbolic link to the file `target`.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// The space that a file takes up, which is less than its length if it has holes.
pub fn bytes_on_disk(metadata: &Metadata) -> u64 {
    metadata.blocks() * STAT_BLOCK_BYTES
}
