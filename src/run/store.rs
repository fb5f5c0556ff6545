//! Finished measurements, each in a file named by the key of all that went into it.
//!
//! An entry's frames are its sketches, if any, then its result and its stamp, both in JSON.

use crate::backend::Kept;
use crate::disk::container::{Format, Reader, Writer};
use crate::disk::digest;
use crate::failure::OrBroke;
use crate::llama::pager::Counts;
use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

const FORMAT: Format = Format {
    magic: b"RFRTSTOR",
    version: 1,
    name: "store entry",
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Store {
    folder: PathBuf,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stamp {
    /// The device and build that measured it; empty if that is not known.
    pub origin: String,
    pub attachment_sha256: Option<String>,
    pub pager: Option<Counts>,
}

impl Store {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(&key[..2]).join(format!("{key}.entry"))
    }

    pub fn attachment(&self, key: &str) -> PathBuf {
        self.path(key).with_extension("base")
    }

    /// Without reading it: only for showing progress.
    pub fn seems_to_have(&self, key: &str) -> bool {
        self.path(key).exists()
    }

    /// Whether the entry is there and undamaged. A damaged one is overwritten when it is computed again.
    pub fn has(&self, key: &str) -> bool {
        let Ok((reader, stamp)) = self.open(key) else {
            return false;
        };
        // Pruning goes by last use. In a cache that others own this fails, and costs nothing.
        let _ = reader.file().set_modified(std::time::SystemTime::now());
        stamp.attachment_sha256.is_none_or(|hash| {
            digest::of_file(&self.attachment(key)).is_ok_and(|found| found == hash)
        })
    }

    pub fn open(&self, key: &str) -> Result<(Reader, Stamp)> {
        let reader = Reader::open(&self.path(key), &FORMAT)
            .context(
                "a stored result vanished or was damaged during the run; run the command again",
            )
            .or_broke()?;
        let stamp = reader.get_json(reader.frames().wrapping_sub(1))?;
        Ok((reader, stamp))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<(T, Stamp)> {
        let (reader, stamp) = self.open(key)?;
        Ok((reader.get_json(reader.frames().wrapping_sub(2))?, stamp))
    }

    pub fn kept<T: DeserializeOwned>(&self, key: &str) -> Result<Kept<T>> {
        let (frames, _) = self.open(key)?;
        Ok(Kept {
            result: frames.get_json(frames.frames().wrapping_sub(2))?,
            frames,
            attachment: self.attachment(key),
        })
    }

    /// `fill` pushes any sketches and then the result.
    pub fn put(&self, key: &str, fill: impl FnOnce(&mut Writer) -> Result<Stamp>) -> Result<()> {
        let mut writer = Writer::create(&self.path(key), &FORMAT)?;
        let stamp = fill(&mut writer)?;
        writer.push_json(&stamp)?;
        writer.finish_unsynced()
    }
}
