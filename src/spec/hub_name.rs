//! The name of a model on the Hugging Face hub: `hf:owner/name`, a quant or a file, and a revision.

use anyhow::{Context, Result, ensure};
use std::fmt;
use std::str::FromStr;

/// Starts every name on the hub.
pub const PREFIX: &str = "hf:";
const FORMS: &str = "write hf:owner/name, hf:owner/name:Q4_K_M or hf:owner/name/file.gguf, \
                     with @revision at the end if you want one";
const COMMIT_DIGITS: usize = 40;
/// As git shortens a commit.
pub const SHORT_COMMIT_DIGITS: usize = 7;

/// A model on the hub, as it was named.
#[derive(Clone, Debug, PartialEq)]
pub struct HubName {
    pub owner: String,
    pub name: String,
    pub part: Part,
    /// A branch, a tag or a commit. `None` is `main`.
    pub revision: Option<String>,
}

/// What a name asks for in its repository.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Whole,
    /// A tag such as `Q4_K_M`, as llama.cpp's `-hf` takes it.
    Quant(String),
    /// A path from the repository's root.
    File(String),
}

impl HubName {
    /// `None` if `source` is not meant as a name on the hub.
    pub fn of_source(source: &str) -> Result<Option<Self>> {
        source
            .starts_with(PREFIX)
            .then(|| source.parse())
            .transpose()
    }

    /// `owner/name`.
    pub fn repository(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    /// Another part of the same repository, at the same revision.
    pub fn with_part(&self, part: Part) -> Self {
        Self {
            part,
            ..self.clone()
        }
    }

    /// `@revision` for a title, with a commit shortened. It is empty if none was named.
    pub fn revision_suffix(&self) -> String {
        match &self.revision {
            Some(commit) if is_commit(commit) => format!("@{}", &commit[..SHORT_COMMIT_DIGITS]),
            Some(revision) => format!("@{revision}"),
            None => String::new(),
        }
    }

    /// Reads what follows `hf:`.
    fn read(text: &str) -> Result<Self> {
        let (owner, rest) = text.split_once('/').context("it has no owner")?;
        let name_end = rest.find(['/', ':', '@']).unwrap_or(rest.len());
        let (name, ending) = rest.split_at(name_end);
        ensure!(
            is_word(owner) && is_word(name),
            "`{owner}/{name}` is not a repository name"
        );
        let Ending { part, revision } = Ending::split(ending);
        let named = Self {
            owner: owner.into(),
            name: name.into(),
            part: Part::read(part)?,
            // The hub's own URLs write a revision's slashes like this.
            revision: revision.map(|revision| revision.replace("%2F", "/")),
        };
        if let Some(revision) = &named.revision {
            ensure!(
                is_revision(revision),
                "`{revision}` is not a branch, a tag or a commit"
            );
        }
        Ok(named)
    }
}

impl FromStr for HubName {
    type Err = anyhow::Error;

    fn from_str(source: &str) -> Result<Self> {
        let text = source.strip_prefix(PREFIX).unwrap_or(source);
        Self::read(text).map_err(|why| anyhow::anyhow!("{source} names no model: {why}; {FORMS}"))
    }
}

/// With the revision last, where it cannot be taken for a folder.
impl fmt::Display for HubName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.repository())?;
        match &self.part {
            Part::Whole => {}
            Part::Quant(tag) => write!(f, ":{tag}")?,
            Part::File(file) => write!(f, "/{file}")?,
        }
        match &self.revision {
            Some(revision) => write!(f, "@{revision}"),
            None => Ok(()),
        }
    }
}

impl Part {
    /// `text` is empty, or starts with `:` or `/`.
    fn read(text: &str) -> Result<Self> {
        if let Some(tag) = text.strip_prefix(':') {
            ensure!(is_word(tag), "`{tag}` is not a quant");
            return Ok(Self::Quant(tag.into()));
        }
        if let Some(file) = text.strip_prefix('/') {
            ensure!(!file.is_empty(), "no file follows its last slash");
            return Ok(Self::File(file.into()));
        }
        Ok(Self::Whole)
    }
}

/// What follows a repository's name.
struct Ending<'a> {
    /// With its `:` or `/`.
    part: &'a str,
    revision: Option<&'a str>,
}

impl<'a> Ending<'a> {
    fn split(ending: &'a str) -> Self {
        if let Some(rest) = ending.strip_prefix('@') {
            let (revision, part) = rest.split_at(leading_revision_length(rest));
            let revision = Some(revision);
            return Self { part, revision };
        }
        match trailing_revision_mark(ending) {
            Some(mark) => Self {
                part: &ending[..mark],
                revision: Some(&ending[mark + 1..]),
            },
            None => Self {
                part: ending,
                revision: None,
            },
        }
    }
}

/// How much of `REVISION`, `REVISION:QUANT` or `REVISION/FILE.gguf` is the revision. Before a file
/// it ends at its first slash, unless it is a pull request's, as in Hugging Face's own paths.
fn leading_revision_length(text: &str) -> usize {
    let before_file = crate::pattern!(r"^(refs/pr/\d+|[^/:]*)/.*\.gguf$");
    match before_file.captures(text) {
        Some(found) => found[1].len(),
        None => text.find(':').unwrap_or(text.len()),
    }
}

/// Where the `@` before a revision is. A file's name may hold one too.
fn trailing_revision_mark(ending: &str) -> Option<usize> {
    if ending.starts_with(':') {
        return ending.find('@');
    }
    match ending.find(".gguf@") {
        Some(extension) => Some(extension + ".gguf".len()),
        None if ending.ends_with(".gguf") => None,
        None => ending.rfind('@'),
    }
}

/// Whether it can be an owner, a repository's name or a quant.
fn is_word(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.chars().all(is_allowed) && !matches!(text, "" | "." | "..")
}

/// Git's main rules for a name. They also keep it inside the cache, where it becomes a path.
fn is_revision(text: &str) -> bool {
    let is_forbidden = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    let is_sound_step = |step: &str| !step.is_empty() && !step.starts_with('.');
    !text.contains(is_forbidden) && text.split('/').all(is_sound_step)
}

/// Whether a revision is a commit written in full, which can never move.
pub fn is_commit(revision: &str) -> bool {
    revision.len() == COMMIT_DIGITS && revision.chars().all(|c| c.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::path::{Component, Path};

    #[test]
    fn a_revision_may_come_before_the_quant_or_the_file() {
        for (typed, canonical) in [
            ("hf:o/n@v1:Q4_K_M", "hf:o/n:Q4_K_M@v1"),
            ("hf:o/n@fix/rope:Q4_K_M", "hf:o/n:Q4_K_M@fix/rope"),
            ("hf:o/n@v1/Q8_0/a.gguf", "hf:o/n/Q8_0/a.gguf@v1"),
            ("hf:o/n@refs/pr/12/a.gguf", "hf:o/n/a.gguf@refs/pr/12"),
            ("hf:o/n@fix%2Frope/a.gguf", "hf:o/n/a.gguf@fix/rope"),
        ] {
            assert_eq!(typed.parse::<HubName>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn a_faulty_name_is_refused_with_its_fault() {
        for (typed, fault) in [
            ("hf:", "no owner"),
            ("hf:name:Q4_K_M", "no owner"),
            ("hf:o/", "not a repository name"),
            ("hf:../n", "not a repository name"),
            ("hf:o/n/", "no file follows"),
            ("hf:o/n:", "not a quant"),
            ("hf:o/n:Q4:Q5", "not a quant"),
            ("hf:o/n@v1:Q4@v2", "not a quant"),
            ("hf:o/n@", "not a branch"),
            ("hf:o/n@../x", "not a branch"),
            ("hf:o/n:Q4@%2Fx", "not a branch"),
        ] {
            let message = typed.parse::<HubName>().unwrap_err().to_string();
            assert!(message.contains(fault), "{typed}: {message}");
        }
    }

    fn any_name() -> impl Strategy<Value = HubName> {
        let word = "[a-zA-Z0-9][a-zA-Z0-9_.-]{0,8}";
        let part = prop_oneof![
            Just(Part::Whole),
            word.prop_map(Part::Quant),
            r"([a-c@: ]{1,4}/){0,2}[a-c@:.é -]{1,8}\.gguf".prop_map(Part::File),
        ];
        let revision = proptest::option::of("[a-c0-9][a-c0-9.@-]{0,5}(/[a-c0-9é]{1,4}){0,2}");
        (word, word, part, revision).prop_map(|(owner, name, part, revision)| HubName {
            owner,
            name,
            part,
            revision,
        })
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(1024))]
        #[test]
        fn every_name_reads_back(name in any_name()) {
            prop_assert_eq!(name.to_string().parse::<HubName>().unwrap(), name);
        }

        #[test]
        fn no_text_panics_or_gives_a_revision_that_leaves_its_folder(
            text in r"hf:(o/n)?(@|:|/|\.|\.\.|%2F|\.gguf|refs/pr/1|a|é| ){0,8}"
        ) {
            if let Ok(HubName { revision: Some(revision), .. }) = text.parse() {
                let mut steps = Path::new(&revision).components();
                prop_assert!(steps.all(|step| matches!(step, Component::Normal(_))));
            }
        }
    }
}
