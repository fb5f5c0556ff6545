//! The checksummed envelope of store entries, reference files and KV states.
//!
//! Little-endian: 8 magic bytes, a u32 version, frames (each a u64 length and its bytes), then the
//! XXH3-64 of all that came before. Frames are read one at a time, so size costs no memory.

use anyhow::{Context, Result, anyhow, ensure};
use memmap2::Mmap;
use positioned_io::ReadAt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3;

const MAGIC_BYTES: usize = 8;
/// The magic bytes and the version.
const HEADER_BYTES: usize = MAGIC_BYTES + size_of::<u32>();
/// The size of a frame's length, and of the checksum.
const WORD_BYTES: u64 = 8;
/// Bounds the memory that the index of a damaged file can take.
const MAX_FRAMES: usize = 1 << 26;
const BUFFER_BYTES: usize = 256 << 10;

/// One kind of container.
pub struct Format {
    pub magic: &'static [u8; MAGIC_BYTES],
    /// The version that is written. Every earlier one is read too.
    pub version: u32,
    /// What messages call a file of this kind.
    pub name: &'static str,
}

/// Writes a container, which appears at its path only once it is finished.
pub struct Writer {
    out: BufWriter<NamedTempFile>,
    checksum: Xxh3,
    path: PathBuf,
}

impl Writer {
    pub fn create(path: &Path, format: &Format) -> Result<Self> {
        let partial = super::partial_beside(path)?;
        let mut writer = Self {
            out: BufWriter::with_capacity(BUFFER_BYTES, partial),
            checksum: Xxh3::new(),
            path: path.into(),
        };
        writer.append(format.magic)?;
        writer.append(&format.version.to_le_bytes())?;
        Ok(writer)
    }

    /// Adds a frame of raw bytes.
    pub fn push_bytes(&mut self, frame: &[u8]) -> Result<()> {
        let length = frame.len() as u64;
        self.append(&length.to_le_bytes())?;
        self.append(frame)
    }

    /// Adds a frame that holds a value in postcard's compact encoding.
    pub fn push(&mut self, value: &impl Serialize) -> Result<()> {
        self.push_bytes(&postcard::to_stdvec(value)?)
    }

    /// Adds a frame of JSON, for a value whose fields may grow from one release to the next.
    pub fn push_json(&mut self, value: &impl Serialize) -> Result<()> {
        self.push_bytes(&serde_json::to_vec(value)?)
    }

    /// Syncs the file to disk, and puts it at its path.
    pub fn finish(self) -> Result<()> {
        let (partial, path) = self.sealed()?;
        super::commit(partial, &path)
    }

    /// As [`Self::finish`], for what can be computed again: the checksum stands in for the sync.
    pub fn finish_unsynced(self) -> Result<()> {
        let (partial, path) = self.sealed()?;
        partial.persist(&path).with_context(|| unwritable(&path))?;
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.checksum.update(bytes);
        self.out
            .write_all(bytes)
            .with_context(|| unwritable(&self.path))
    }

    /// Appends the checksum. Returns the whole file, and the path that it is meant for.
    fn sealed(mut self) -> Result<(NamedTempFile, PathBuf)> {
        let checksum = self.checksum.digest();
        self.append(&checksum.to_le_bytes())?;
        let flushed = self.out.into_inner().map_err(|failed| failed.into_error());
        let partial = flushed.with_context(|| unwritable(&self.path))?;
        Ok((partial, self.path))
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// A container whose checksum has been verified.
pub struct Reader {
    file: File,
    frames: Vec<Range<u64>>,
}

impl Reader {
    /// Reads the file through once, to verify it and find its frames.
    pub fn open(path: &Path, format: &Format) -> Result<Self> {
        let file = open_of_format(path, format)?;
        let frames = scan_file(&file).map_err(|cause| damaged(path, cause))?;
        Ok(Self { file, frames })
    }

    /// As [`Self::open`], with a view of the file, which spares copying one that is needed whole.
    pub fn open_mapped(path: &Path, format: &Format) -> Result<(Self, Mmap)> {
        let file = open_of_format(path, format)?;
        let view = crate::sys::map_whole(&file).map_err(|cause| damaged(path, cause))?;
        let frames = scan(&view[..], view.len() as u64).map_err(|cause| damaged(path, cause))?;
        Ok((Self { file, frames }, view))
    }

    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }

    /// Where a frame's bytes lie in the file.
    pub fn span(&self, index: usize) -> Result<Range<u64>> {
        self.frames
            .get(index)
            .cloned()
            .context("the file lacks a part that it should have")
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Reads a frame's raw bytes.
    pub fn bytes(&self, index: usize) -> Result<Vec<u8>> {
        let span = self.span(index)?;
        let mut bytes = vec![0; (span.end - span.start) as usize];
        self.file.read_exact_at(span.start, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads a frame that [`Writer::push`] wrote.
    pub fn get<T: DeserializeOwned>(&self, index: usize) -> Result<T> {
        Ok(postcard::from_bytes(&self.bytes(index)?)?)
    }

    /// Reads a frame that [`Writer::push_json`] wrote.
    pub fn get_json<T: DeserializeOwned>(&self, index: usize) -> Result<T> {
        Ok(serde_json::from_slice(&self.bytes(index)?)?)
    }
}

/// Opens a file, and checks its magic bytes and its version.
fn open_of_format(path: &Path, format: &Format) -> Result<File> {
    let name = path.display();
    let kind = format.name;
    let file = File::open(path).with_context(|| format!("cannot read {name}; check the path"))?;
    let mut header = [0; HEADER_BYTES];
    ensure!(
        file.read_exact_at(0, &mut header).is_ok() && header.starts_with(format.magic),
        "{name} is not a {kind}, or its start is damaged"
    );
    let version = u32::from_le_bytes(header[MAGIC_BYTES..].try_into()?);
    ensure!(
        (1..=format.version).contains(&version),
        "{name} is a {kind} of format version {version}, \
         and this refract reads up to version {}; upgrade refract",
        format.version
    );
    Ok(file)
}

fn damaged(path: &Path, cause: anyhow::Error) -> anyhow::Error {
    let name = path.display();
    anyhow!("{name} is truncated or damaged ({cause}); copy or make it again")
}

fn scan_file(file: &File) -> Result<Vec<Range<u64>>> {
    let input = BufReader::with_capacity(BUFFER_BYTES, file);
    scan(input, file.metadata()?.len())
}

/// Verifies the checksum of a whole container, and returns where its frames lie.
fn scan(mut input: impl BufRead, file_bytes: u64) -> Result<Vec<Range<u64>>> {
    let frames_end = file_bytes.saturating_sub(WORD_BYTES);
    let mut checksum = Xxh3::new();
    let mut frames = Vec::new();
    hash_next(&mut input, HEADER_BYTES as u64, &mut checksum)?;
    let mut position = HEADER_BYTES as u64;
    while position < frames_end {
        let length = read_word(&mut input)?;
        checksum.update(&length.to_le_bytes());
        let start = position + WORD_BYTES;
        let end = start.saturating_add(length);
        ensure!(
            end <= frames_end && frames.len() < MAX_FRAMES,
            "it ends in the middle of a part"
        );
        hash_next(&mut input, length, &mut checksum)?;
        frames.push(start..end);
        position = end;
    }
    let stored_checksum = read_word(&mut input)?;
    ensure!(
        stored_checksum == checksum.digest(),
        "its checksum does not match"
    );
    Ok(frames)
}

fn read_word(input: &mut impl BufRead) -> Result<u64> {
    let mut word = [0; WORD_BYTES as usize];
    input.read_exact(&mut word)?;
    Ok(u64::from_le_bytes(word))
}

/// Passes over the next `bytes` of the input, and adds them to the checksum.
fn hash_next(input: &mut impl BufRead, mut bytes: u64, checksum: &mut Xxh3) -> Result<()> {
    while bytes > 0 {
        let block = input.fill_buf()?;
        ensure!(!block.is_empty(), "it ends early");
        let taken = bytes.min(block.len() as u64) as usize;
        checksum.update(&block[..taken]);
        input.consume(taken);
        bytes -= taken as u64;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format {
        magic: b"RFRTTEST",
        version: 1,
        name: "test file",
    };

    #[test]
    fn every_cut_and_every_flipped_bit_is_detected() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let mut writer = Writer::create(&path, &FORMAT).unwrap();
        writer.push(&vec![7u32, 9]).unwrap();
        writer.push_bytes(b"").unwrap();
        writer.finish().unwrap();
        let reader = Reader::open(&path, &FORMAT).unwrap();
        assert_eq!(reader.get::<Vec<u32>>(0).unwrap(), [7, 9]);

        let sound = std::fs::read(&path).unwrap();
        let cuts = (0..sound.len()).map(|length| sound[..length].to_vec());
        let flips = (0..sound.len() * 8).map(|bit| {
            let mut bytes = sound.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        });
        for damaged in cuts.chain(flips) {
            std::fs::write(&path, &damaged).unwrap();
            assert!(Reader::open(&path, &FORMAT).is_err(), "{damaged:?}");
        }
    }
}
