//! Files: decoding text, hashing, checksummed containers, and writes that cannot lose anything.

mod cache;
mod checks;
pub mod container;
pub mod digest;
mod leftovers;
mod locks;
pub mod pinned;
pub mod text;
mod writing;

pub use cache::{MODELS_FOLDER, STORE_FOLDER, cache_folder, cache_subfolder};
pub use checks::{Disk, check_free_space, check_output, check_writable, is_same_file};
pub use leftovers::{PARTIAL_PREFIX, Scratch, let_outlive_owner, partial_beside, remove_abandoned};
pub use locks::{claim, lock_for};
pub use writing::{commit, write, write_with};

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The folder that `path` lies in, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}

/// Whether a file can be read, and starts with these bytes.
pub fn opens_with(path: &Path, opening: &[u8]) -> bool {
    let Ok(mut file) = File::open(path) else {
        return false;
    };
    let mut start = vec![0; opening.len()];
    file.read_exact(&mut start).is_ok() && start == opening
}
