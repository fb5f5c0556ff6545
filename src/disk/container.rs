//! The checksummed envelope of store entries, reference files and KV states.
//!
//! Little-endian: 8 magic bytes, a u32 version, frames (each a u64 length and its bytes), then the
//! XXH3-64 of all that came before. Frames are read one at a time, so size costs no memory.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3;

const MAX_FRAMES: usize = 1 << 26;

pub struct Format {
    pub magic: &'static [u8; 8],
    pub version: u32,
    pub name: &'static str,
}

pub struct Writer {
    out: BufWriter<NamedTempFile>,
    checksum: Xxh3,
    path: PathBuf,
}

impl Writer {
    pub fn create(path: &Path, format: &Format) -> Result<Self> {
        let out = BufWriter::with_capacity(1 << 18, super::partial_beside(path)?);
        let mut writer = Self {
            out,
            checksum: Xxh3::new(),
            path: path.into(),
        };
        writer.append(format.magic)?;
        writer.append(&format.version.to_le_bytes())?;
        Ok(writer)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.checksum.update(bytes);
        self.out
            .write_all(bytes)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn push_bytes(&mut self, frame: &[u8]) -> Result<()> {
        self.append(&(frame.len() as u64).to_le_bytes())?;
        self.append(frame)
    }

    pub fn push(&mut self, value: &impl Serialize) -> Result<()> {
        self.push_bytes(&postcard::to_stdvec(value)?)
    }

    /// For frames whose fields may grow from one release to the next.
    pub fn push_json(&mut self, value: &impl Serialize) -> Result<()> {
        self.push_bytes(&serde_json::to_vec(value)?)
    }

    fn sealed(mut self) -> Result<(NamedTempFile, PathBuf)> {
        self.append(&self.checksum.digest().to_le_bytes())?;
        let partial = self.out.into_inner().map_err(|failed| failed.into_error());
        Ok((
            partial.with_context(|| format!("cannot write {}", self.path.display()))?,
            self.path,
        ))
    }

    pub fn finish(self) -> Result<()> {
        let (partial, path) = self.sealed()?;
        super::commit(partial, &path)
    }

    /// For what can be computed again: the checksum stands in for a sync to disk.
    pub fn finish_unsynced(self) -> Result<()> {
        let (partial, path) = self.sealed()?;
        partial
            .persist(&path)
            .map(drop)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A container whose checksum has been verified.
pub struct Reader {
    file: File,
    frames: Vec<Range<u64>>,
}

impl Reader {
    pub fn open(path: &Path, format: &Format) -> Result<Self> {
        Self::verified(path, format, |file| {
            Self::scan(
                BufReader::with_capacity(1 << 18, file),
                file.metadata()?.len(),
            )
        })
    }

    /// With a view of the whole file, which spares copying one that is needed whole.
    pub fn open_mapped(path: &Path, format: &Format) -> Result<(Self, memmap2::Mmap)> {
        let mut view = None;
        let reader = Self::verified(path, format, |file| {
            let bytes = view.insert(crate::sys::map_whole(file)?);
            Self::scan(&bytes[..], bytes.len() as u64)
        })?;
        Ok((reader, view.context("the file was not mapped")?))
    }

    fn verified(
        path: &Path,
        format: &Format,
        scan: impl FnOnce(&File) -> Result<Vec<Range<u64>>>,
    ) -> Result<Self> {
        let (name, kind) = (path.display(), format.name);
        let file =
            File::open(path).with_context(|| format!("cannot read {name}; check the path"))?;
        let mut head = [0; 12];
        ensure!(
            file.read_exact_at(&mut head, 0).is_ok() && head.starts_with(format.magic),
            "{name} is not a {kind}, or its start is damaged"
        );
        let version = u32::from_le_bytes(head[8..].try_into()?);
        ensure!(
            (1..=format.version).contains(&version),
            "{name} is a {kind} of format version {version}, and this refract reads up to version {}; upgrade refract",
            format.version
        );
        match scan(&file) {
            Ok(frames) => Ok(Self { file, frames }),
            Err(cause) => bail!("{name} is truncated or damaged ({cause}); copy or make it again"),
        }
    }

    fn scan(mut input: impl BufRead, length: u64) -> Result<Vec<Range<u64>>> {
        let end = length.saturating_sub(8);
        let (mut checksum, mut frames, mut word) = (Xxh3::new(), Vec::new(), [0; 8]);
        hash_next(&mut input, 12, &mut checksum)?;
        let mut at = 12;
        while at < end {
            input.read_exact(&mut word)?;
            checksum.update(&word);
            let length = u64::from_le_bytes(word);
            let frame = at + 8..(at + 8).saturating_add(length);
            ensure!(
                frame.end <= end && frames.len() < MAX_FRAMES,
                "it ends in the middle of a part"
            );
            hash_next(&mut input, length, &mut checksum)?;
            at = frame.end;
            frames.push(frame);
        }
        input.read_exact(&mut word)?;
        ensure!(
            u64::from_le_bytes(word) == checksum.digest(),
            "its checksum does not match"
        );
        Ok(frames)
    }

    pub fn frames(&self) -> usize {
        self.frames.len()
    }

    pub fn span(&self, index: usize) -> Result<Range<u64>> {
        self.frames
            .get(index)
            .cloned()
            .context("the file lacks a part that it should have")
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn bytes(&self, index: usize) -> Result<Vec<u8>> {
        let span = self.span(index)?;
        let mut bytes = vec![0; (span.end - span.start) as usize];
        self.file.read_exact_at(&mut bytes, span.start)?;
        Ok(bytes)
    }

    pub fn get<T: DeserializeOwned>(&self, index: usize) -> Result<T> {
        Ok(postcard::from_bytes(&self.bytes(index)?)?)
    }

    pub fn get_json<T: DeserializeOwned>(&self, index: usize) -> Result<T> {
        Ok(serde_json::from_slice(&self.bytes(index)?)?)
    }
}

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
        assert_eq!(
            Reader::open(&path, &FORMAT)
                .unwrap()
                .get::<Vec<u32>>(0)
                .unwrap(),
            [7, 9]
        );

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
