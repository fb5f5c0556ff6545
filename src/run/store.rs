//! Finished measurements, each in a file named by the key of all that went into it.
//!
//! An entry's frames are its sketches, if any, then its result and its stamp, both in JSON. Every
//! key holds the hash of refract itself, so no release reads another's entries.

use crate::backend::{PagerCounts, Recording};
use crate::disk::container::{Format, Reader, Writer};
use crate::failure::OrBroke;
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::SystemTime;

const FORMAT: Format = Format {
    magic: b"RFRTSTOR",
    version: 1,
    name: "store entry",
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Store {
    folder: PathBuf,
}

/// How an entry came about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stamp {
    /// The device and build that measured it; empty if that is not known.
    pub origin: String,
    pub pager: Option<PagerCounts>,
}

/// One open entry.
pub struct Entry {
    pub frames: Reader,
    /// How many of its first frames are sketches.
    pub sketches: usize,
}

impl Entry {
    pub fn result<T: DeserializeOwned>(&self) -> Result<T> {
        self.frames.get_json(self.sketches)
    }

    fn stamp(&self) -> Result<Stamp> {
        self.frames.get_json(self.sketches + 1)
    }
}

impl Store {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(&key[..2]).join(format!("{key}.entry"))
    }

    /// Without reading it: only for showing progress.
    pub fn seems_to_have(&self, key: &str) -> bool {
        self.path(key).exists()
    }

    /// Whether the entry is there and undamaged. A damaged one is overwritten when it is computed
    /// again.
    pub fn has(&self, key: &str) -> bool {
        let Ok(entry) = self.open(key) else {
            return false;
        };
        // Pruning goes by last use. In a cache that others own this fails, and costs nothing.
        let _ = entry.frames.file().set_modified(SystemTime::now());
        entry.stamp().is_ok()
    }

    pub fn open(&self, key: &str) -> Result<Entry> {
        let frames = Reader::open(&self.path(key), &FORMAT)
            .context(
                "a stored result vanished or was damaged during the run; run the command again",
            )
            .or_broke()?;
        ensure!(frames.frame_count() >= 2, "a stored result is incomplete");
        Ok(Entry {
            sketches: frames.frame_count() - 2,
            frames,
        })
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.open(key)?.result()
    }

    pub fn result_json(&self, key: &str) -> Result<Vec<u8>> {
        let entry = self.open(key)?;
        entry.frames.bytes(entry.sketches)
    }

    pub fn stamp(&self, key: &str) -> Result<Stamp> {
        self.open(key)?.stamp()
    }

    pub fn recording(&self, key: &str) -> Result<Recording> {
        let entry = self.open(key)?;
        Ok(Recording {
            answers: entry.result()?,
            frames: entry.frames,
        })
    }

    /// `fill` pushes any sketches and then the result.
    pub fn put(&self, key: &str, fill: impl FnOnce(&mut Writer) -> Result<Stamp>) -> Result<()> {
        let mut writer = Writer::create(&self.path(key), &FORMAT)?;
        let stamp = fill(&mut writer)?;
        writer.push_json(&stamp)?;
        writer.finish_unsynced()
    }

    /// For a result that has no sketches, and that no device had a part in.
    pub fn put_result(&self, key: &str, result: &impl Serialize) -> Result<()> {
        self.put(key, |frames| {
            frames.push_json(result)?;
            Ok(Stamp::default())
        })
    }
}
