//! All that has been measured on one model with one matrix, kept in the cache. A second size, or a
//! run that was stopped, measures only what is new.

use crate::disk::{self, digest};
use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The cache's folder for ledgers.
pub const FOLDER: &str = "probes";
/// Far more than the figures of any model take.
const MAX_BYTES: u64 = 256 << 20;
/// How much of a question's hash stands for it: 128 bits, too many to collide.
const KEY_DIGITS: usize = 32;

pub struct Ledger {
    path: PathBuf,
    answers: RefCell<BTreeMap<String, Value>>,
}

impl Ledger {
    /// `identity` is a hash of all that every figure depends on. A damaged ledger counts as empty.
    pub fn open(folder: &Path, identity: &str) -> Self {
        let path = folder.join(format!("{identity}.json"));
        let answers = disk::text::read_json(&path, MAX_BYTES).unwrap_or_default();
        Self {
            path,
            answers: RefCell::new(answers),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, question: &impl Serialize) -> Option<T> {
        let answers = self.answers.borrow();
        T::deserialize(answers.get(&key_of(question))?).ok()
    }

    /// Notes an answer, which is on disk only after [`Self::save`].
    pub fn note(&self, question: &impl Serialize, answer: &impl Serialize) -> Result<()> {
        let answer = serde_json::to_value(answer)?;
        self.answers.borrow_mut().insert(key_of(question), answer);
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        disk::write(&self.path, serde_json::to_vec(&*self.answers.borrow())?)
    }

    /// The known answer, or else a new one, which is saved at once.
    pub fn get_or_measure<T: Serialize + DeserializeOwned>(
        &self,
        question: &impl Serialize,
        measure: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(answer) = self.get(question) {
            return Ok(answer);
        }
        let answer = measure()?;
        self.note(question, &answer)?;
        self.save()?;
        Ok(answer)
    }
}

fn key_of(question: &impl Serialize) -> String {
    digest::of_value(question)[..KEY_DIGITS].into()
}
