//! Mapping files into memory.

use anyhow::Result;
use memmap2::{Mmap, MmapOptions};
use std::fs::File;

/// A read-only view of a file, whose pages are read as they are touched.
pub fn map(file: &File) -> Result<Mmap> {
    map_with(&MmapOptions::new(), file)
}

/// As [`map`], and quicker for a file that is needed whole.
pub fn map_whole(file: &File) -> Result<Mmap> {
    map_with(MmapOptions::new().populate(), file)
}

fn map_with(options: &MmapOptions, file: &File) -> Result<Mmap> {
    // SAFETY: this crate replaces files by rename and never changes one in place.
    let view = unsafe { options.map(file) }?;
    Ok(view)
}
