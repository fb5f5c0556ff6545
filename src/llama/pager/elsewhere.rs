//! In place of `linux.rs`. A RAM budget is refused on these systems before any of this is reached.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

pub fn open_uncached(_: &Path) -> io::Result<File> {
    Err(ErrorKind::Unsupported.into())
}

pub unsafe fn read_into(_: &File, _: u64, _: Range<usize>) -> io::Result<usize> {
    Err(ErrorKind::Unsupported.into())
}

pub unsafe fn discard(_: &Range<usize>) {}

pub unsafe fn move_pages(_: &Range<usize>, _: usize) -> bool {
    false
}
