//! The profile as a file.
//!
//! The names and the order of the fields here are the format, and released files must keep
//! opening. Another layout is another version, with types of its own.

use super::Profile;
use crate::disk;
use crate::generate::topics::Classifier;
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

const SCHEMA_V1: &str = "refract.profile.v1";
/// A larger file is refused rather than read into memory.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct ProfileV1 {
    schema: String,
    model: String,
    model_sha256: String,
    experts_used: u64,
    /// By topic and then by layer, how often each expert was chosen.
    firing: BTreeMap<String, BTreeMap<usize, Vec<u64>>>,
    classifier: ClassifierV1,
    held_out_accuracy: f64,
}

#[derive(Serialize, Deserialize)]
struct ClassifierV1 {
    topics: Vec<String>,
    /// For each stem, in how many of each topic's prompts it stands.
    words: BTreeMap<String, Vec<u32>>,
    /// Those counts summed over all stems.
    totals: Vec<u32>,
}

impl ProfileV1 {
    fn of(profile: &Profile) -> Self {
        let classifier = &profile.classifier;
        Self {
            schema: SCHEMA_V1.into(),
            model: profile.model_name.clone(),
            model_sha256: profile.model_sha256.clone(),
            experts_used: profile.experts_per_token,
            firing: profile.firing_by_topic.clone(),
            classifier: ClassifierV1 {
                topics: classifier.topics.clone(),
                words: classifier.stem_counts.clone(),
                totals: classifier.topic_totals.clone(),
            },
            held_out_accuracy: profile.held_out_accuracy,
        }
    }

    fn into_profile(self) -> Profile {
        Profile {
            model_name: self.model,
            model_sha256: self.model_sha256,
            experts_per_token: self.experts_used,
            firing_by_topic: self.firing,
            classifier: Classifier {
                topics: self.classifier.topics,
                stem_counts: self.classifier.words,
                topic_totals: self.classifier.totals,
            },
            held_out_accuracy: self.held_out_accuracy,
        }
    }
}

impl Profile {
    /// Reads a saved profile, and refuses one that is damaged or of an unknown format.
    pub fn load(path: &Path) -> Result<Self> {
        let json: Value = disk::text::read_json(path, MAX_BYTES)?;
        ensure!(
            json["schema"] == SCHEMA_V1,
            "{} is not a profile of format {SCHEMA_V1}; \
             make it with `refract profile`, or upgrade refract",
            path.display()
        );
        match serde_json::from_value(json).map(ProfileV1::into_profile) {
            Ok(profile) if profile.classifier.is_sound() => Ok(profile),
            _ => bail!("{} is damaged; make it again", path.display()),
        }
    }

    /// Writes the profile in the current format.
    pub fn save(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(&self.to_stored())?;
        disk::write(path, json + "\n")
    }

    /// The profile in the current format, for output that must match the saved file.
    pub fn to_stored(&self) -> impl Serialize + use<> {
        ProfileV1::of(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_of_version_1_is_saved_as_it_was_read() {
        let project = Path::new(env!("CARGO_MANIFEST_DIR"));
        let released = project.join("tests/fixtures/formats/profile-v1.json");
        let folder = tempfile::tempdir().unwrap();
        let saved = folder.path().join("profile.json");

        Profile::load(&released).unwrap().save(&saved).unwrap();

        let read = |path| std::fs::read_to_string(path).unwrap();
        assert_eq!(read(&saved), read(&released));
    }
}
