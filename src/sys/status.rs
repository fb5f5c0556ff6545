//! What the file system knows about a file. Each platform has its own way of asking.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Which file this is and when it last changed, for noticing a change without reading it.
pub struct FileStatus {
    pub device: u64,
    pub inode: u64,
    pub length: u64,
    /// The last change to its contents, name or permissions, which copying tools do not keep.
    pub changed_seconds: i64,
    pub changed_nanoseconds: i64,
    /// The last write to its contents.
    pub modified_seconds: i64,
}

impl FileStatus {
    /// The time of the last change.
    pub fn changed(&self) -> SystemTime {
        let seconds = self.changed_seconds.max(0) as u64;
        UNIX_EPOCH + Duration::new(seconds, self.changed_nanoseconds as u32)
    }
}
