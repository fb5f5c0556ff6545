//! A task on the Hugging Face hub: `hf:owner/name`, with `:CONFIG`, `:SPLIT` or `/FILE` after it.

use crate::input::data::{JSON_EXTENSIONS, TABLE_EXTENSIONS, has_extension};
use crate::model::hub::Snapshot;
use crate::spec::HubName;
use crate::spec::hub_name::{self, Part};
use crate::wording::{file_name, suggestion};
use anyhow::{Result, anyhow, bail, ensure};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// From the one that is taken first.
const SPLITS: [&str; 5] = ["test", "validation", "val", "dev", "train"];

/// The config and the split that lm-evaluation-harness takes, where they are not simply the only
/// config and its first split.
const USUAL_PARTS: [(&str, &[&str]); 6] = [
    ("allenai/ai2_arc", &["ARC-Easy"]),
    ("baber/piqa", &["validation"]),
    ("Rowan/hellaswag", &["validation"]),
    ("cais/mmlu", &["all"]),
    ("allenai/winogrande", &["winogrande_xl", "validation"]),
    ("openai/gsm8k", &["main"]),
];

pub struct Dataset {
    /// Of the whole repository, or of one file.
    named: HubName,
    /// A config, a split, or both.
    words: Vec<String>,
}

/// The files of one split.
pub struct Fetched {
    /// What reports call the task.
    pub name: String,
    pub files: Vec<PathBuf>,
}

impl Dataset {
    /// `None` if `typed` is not meant as a name on the hub.
    pub fn named(typed: &str) -> Result<Option<Self>> {
        if !typed.starts_with(hub_name::PREFIX) {
            return Ok(None);
        }
        let shape = crate::pattern!(r"^(hf:[^:@]*)((?::[^:@]+){0,2})(@.*)?$");
        let read = || {
            let found = shape.captures(typed)?;
            let revision = found.get(3).map_or("", |revision| revision.as_str());
            Some(Self {
                named: format!("{}{revision}", &found[1]).parse().ok()?,
                words: found[2].split(':').skip(1).map(String::from).collect(),
            })
        };
        let dataset = read().ok_or_else(|| {
            anyhow!("{typed} names no data set; write hf:owner/name, hf:owner/name:CONFIG:SPLIT or hf:owner/name/FILE")
        })?;
        Ok(Some(dataset))
    }

    pub fn fetch(&self) -> Result<Fetched> {
        let snapshot = Snapshot::of_named_dataset(&self.named)?;
        if let Part::File(file) = &self.named.part {
            return Ok(Fetched {
                name: file_name(&Path::new(file).with_extension("")),
                files: vec![snapshot.get(file)?],
            });
        }

        let chosen = self.choose(&snapshot.files)?;
        let files = chosen.iter().map(|file| snapshot.get(file.path));
        let mut name = self.named.name.clone();
        if !["", "data"].contains(&chosen[0].config) {
            name += &format!("/{}", chosen[0].config);
        }
        Ok(Fetched {
            name,
            files: files.collect::<Result<_>>()?,
        })
    }

    /// The files of one split of one config, in order. There is at least one.
    pub fn choose<'a>(&self, listed: &'a [String]) -> Result<Vec<DataFile<'a>>> {
        let repository = self.named.repository();
        let mut files = Vec::from_iter(listed.iter().filter_map(|path| DataFile::of(path)));
        ensure!(
            !files.is_empty(),
            "{repository} has no split in Parquet, JSON or CSV; name a file, as in \
             hf:{repository}/FILE"
        );

        for word in &self.words {
            let known = names_of(&files, |file| [file.config, file.split]);
            files.retain(|file| file.is_named(word));
            ensure!(
                !files.is_empty(),
                "{repository} has no config or split `{word}`; {}",
                suggestion(word, &known)
            );
        }
        let usual = USUAL_PARTS
            .iter()
            .filter(|(name, _)| name.eq_ignore_ascii_case(&repository));
        for word in usual.flat_map(|(_, words)| *words).chain(&SPLITS) {
            keep_if_any(&mut files, |file| file.is_named(word));
        }
        // The same rows may be there in several formats.
        keep_if_any(&mut files, |file| {
            has_extension(Path::new(file.path), &["parquet"])
        });

        let configs = names_of(&files, |file| [file.config]);
        if configs.len() > 1 {
            bail!(
                "{repository} has several configs; add one of :{}",
                configs.join(", :")
            );
        }
        files.sort_by_key(|file| file.path);
        Ok(files)
    }
}

pub struct DataFile<'a> {
    path: &'a str,
    /// Its first folder, unless that is its split's.
    config: &'a str,
    split: &'static str,
}

impl<'a> DataFile<'a> {
    fn of(path: &'a str) -> Option<Self> {
        let extensions = [JSON_EXTENSIONS, TABLE_EXTENSIONS, &["parquet"]].concat();
        if !has_extension(Path::new(path), &extensions) {
            return None;
        }
        let words = Vec::from_iter(path.split(['/', '-', '_', '.']));
        let split = words
            .iter()
            .rev()
            .find_map(|word| SPLITS.into_iter().find(|split| split == word))?;
        let folder = path.split_once('/').map_or("", |(folder, _)| folder);
        Some(Self {
            path,
            config: if folder == split { "" } else { folder },
            split,
        })
    }

    fn is_named(&self, word: &str) -> bool {
        self.config.eq_ignore_ascii_case(word) || self.split == word
    }
}

fn keep_if_any(files: &mut Vec<DataFile>, is_preferred: impl Fn(&DataFile) -> bool) {
    if files.iter().any(&is_preferred) {
        files.retain(is_preferred);
    }
}

/// Each once, and without the empty one.
fn names_of<'a, const N: usize>(
    files: &[DataFile<'a>],
    names: impl Fn(&DataFile<'a>) -> [&'a str; N],
) -> Vec<&'a str> {
    let distinct: BTreeSet<&str> = files.iter().flat_map(names).collect();
    distinct
        .into_iter()
        .filter(|name| !name.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(typed: &str, listed: &str) -> Result<Vec<String>> {
        let listed = Vec::from_iter(listed.split(' ').map(String::from));
        let files = Dataset::named(typed)?.unwrap().choose(&listed)?;
        Ok(files.iter().map(|file| file.path.to_string()).collect())
    }

    #[test]
    fn the_usual_split_is_taken_unless_another_is_named() {
        let arc = "README.md ARC-Easy/test-0.parquet ARC-Easy/validation-0.parquet \
                   ARC-Challenge/test-1.parquet ARC-Challenge/test-0.parquet";
        assert_eq!(
            chosen("hf:allenai/ai2_arc", arc).unwrap(),
            ["ARC-Easy/test-0.parquet"]
        );
        assert_eq!(
            chosen("hf:allenai/ai2_arc:arc-challenge@v1", arc).unwrap(),
            [
                "ARC-Challenge/test-0.parquet",
                "ARC-Challenge/test-1.parquet"
            ]
        );
        let piqa = "piqa_test.parquet piqa_validation.parquet piqa_validation.jsonl";
        assert_eq!(
            chosen("hf:baber/piqa", piqa).unwrap(),
            ["piqa_validation.parquet"]
        );
        assert_eq!(
            chosen("hf:baber/piqa:test", piqa).unwrap(),
            ["piqa_test.parquet"]
        );
    }

    #[test]
    fn a_choice_that_is_open_or_misspelt_lists_what_there_is() {
        let listed = "easy/test.csv hard/test.csv";
        for (typed, said) in [
            ("hf:o/n", "add one of :easy, :hard"),
            ("hf:o/n:hart", "did you mean `hard`?"),
            ("hf:o", "names no data set"),
        ] {
            let error = chosen(typed, listed).unwrap_err().to_string();
            assert!(error.contains(said), "{error}");
        }
    }
}
