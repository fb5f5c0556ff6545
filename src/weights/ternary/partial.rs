//! The unfinished output of a conversion, and the note beside it from which a later run resumes.

use super::{LayerCost, LayerFit};
use crate::disk;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::path::{Path, PathBuf};

/// Far more than the progress of any model takes.
const MAX_PROGRESS_BYTES: u64 = 16 << 20;

/// Kept beside the unfinished output, and written only once what it describes is on disk.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// That of the options and the source. Only the same conversion resumes.
    pub identity: String,
    pub ranking: Vec<LayerCost>,
    /// The layers to convert, in ascending order.
    pub chosen: Vec<usize>,
    /// Whether every tensor but the chosen layers' experts is written.
    pub rest_written: bool,
    /// The layers that are converted so far.
    pub layers: Vec<LayerFit>,
}

impl Progress {
    /// The chosen layers that are not converted yet.
    pub fn layers_to_do(&self) -> &[usize] {
        self.chosen.get(self.layers.len()..).unwrap_or_default()
    }
}

/// The file that becomes the target once it is whole. No other conversion can write it meanwhile.
pub struct PartialOutput {
    pub file: File,
    pub path: PathBuf,
    progress_path: PathBuf,
}

impl PartialOutput {
    /// Where the output lies until it is whole.
    pub fn path_for(target: &Path) -> PathBuf {
        target.with_added_extension("partial")
    }

    /// Opens the file, with whatever an earlier run left in it.
    pub fn claim(target: &Path) -> Result<Self> {
        let path = Self::path_for(target);
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        ensure!(
            disk::claim(&file),
            "another conversion is writing {}; wait for it, or choose another output",
            target.display()
        );
        Ok(Self {
            file,
            path,
            progress_path: target.with_added_extension("resume"),
        })
    }

    /// How far an earlier run of the same conversion came, if its data is still there.
    pub fn earlier_progress(&self, identity: &str) -> Option<Progress> {
        let earlier: Progress =
            disk::text::read_json(&self.progress_path, MAX_PROGRESS_BYTES).ok()?;
        let has_data = self.file.metadata().is_ok_and(|file| file.len() > 0);
        (earlier.identity == identity && has_data).then_some(earlier)
    }

    /// Puts the data on disk, and then the progress that describes it.
    pub fn save(&self, progress: &Progress) -> Result<()> {
        self.file.sync_data()?;
        disk::write(&self.progress_path, serde_json::to_vec(progress)?)
    }

    /// Empties the file.
    pub fn start_over(&self) -> Result<()> {
        // Another conversion's progress must not outlive its data.
        self.save(&Progress::default())?;
        Ok(self.file.set_len(0)?)
    }

    /// Removes both files, as far as it can.
    pub fn discard(&self) {
        let _ = std::fs::remove_file(&self.path);
        let _ = std::fs::remove_file(&self.progress_path);
    }

    /// Gives the finished file its name.
    pub fn commit(&self, target: &Path) -> Result<()> {
        self.file.sync_data()?;
        std::fs::rename(&self.path, target)
            .with_context(|| format!("cannot write {}", target.display()))?;
        Ok(std::fs::remove_file(&self.progress_path)?)
    }
}
