//! The quants among a repository's files, known by their names alone.

use super::folder::is_named_as_accessory;
use super::shards;
use crate::wording::file_name;
use anyhow::{Result, bail};
use std::path::Path;

/// The GGUF models of a repository, each by its first file, in the order of their paths.
pub struct Quants<'a> {
    files: Vec<&'a str>,
}

impl<'a> Quants<'a> {
    pub fn among(files: &'a [String]) -> Self {
        let is_model = |file: &&str| {
            file.ends_with(".gguf") && shards::is_first(file) && !is_named_as_accessory(file)
        };
        let mut files: Vec<&str> = files.iter().map(String::as_str).filter(is_model).collect();
        files.sort_unstable();
        Self { files }
    }

    pub fn files(&self) -> &[&'a str] {
        &self.files
    }

    /// The file that `tag` names. Where llama.cpp takes the first file that holds the tag, this
    /// takes the one whose whole quant it is, and refuses to guess between equals.
    pub fn pick(&self, tag: &str) -> Result<&'a str> {
        match self.matches(tag)[..] {
            [only] => Ok(only),
            [] => bail!("no file is tagged {tag}; choose from {}", self.endings()),
            ref several => {
                let endings: Vec<String> = several.iter().map(|file| self.ending(file)).collect();
                bail!(
                    "several files are tagged {tag}; choose from {}",
                    endings.join(", ")
                )
            }
        }
    }

    /// What to put after the repository's name for each model, as a list for a message.
    pub fn endings(&self) -> String {
        let endings: Vec<String> = self.files.iter().map(|file| self.ending(file)).collect();
        endings.join(", ")
    }

    /// The least that tells a model from the others: its quant, else its name, else its path.
    pub fn short_name(&self, file: &str) -> String {
        if let Some(tag) = self.tag_that_picks(file) {
            return tag;
        }
        let stem = shards::stem(file);
        let has_same_stem = |other: &&&str| shards::stem(other) == stem;
        if self.files.iter().filter(has_same_stem).count() > 1 {
            return file.into();
        }
        stem.into()
    }

    fn ending(&self, file: &str) -> String {
        match self.tag_that_picks(file) {
            Some(tag) => format!(":{tag}"),
            None => format!("/{file}"),
        }
    }

    fn tag_that_picks(&self, file: &str) -> Option<String> {
        quant_of(file).filter(|tag| self.matches(tag) == [file])
    }

    /// The files that match a tag best.
    fn matches(&self, tag: &str) -> Vec<&'a str> {
        let mut found = self.files.clone();
        found.retain(|file| holds_tag(file, tag) && !is_of_another_quant(file, tag));
        prefer(&mut found, |file| !is_skipped_by_llama_cpp(file));
        prefer(&mut found, |file| is_whole_quant(file, tag));
        found
    }
}

/// Keeps only the preferred files, if there are any.
fn prefer(files: &mut Vec<&str>, is_preferred: impl Fn(&str) -> bool) {
    if files.iter().any(|file| is_preferred(file)) {
        files.retain(|file| is_preferred(file));
    }
}

/// Whether the tag stands in a path as a word, in any case. So `Q4_K` is not in `Q4_K_M`, as in
/// llama.cpp, and `F16` is not in `BF16`, where llama.cpp finds it.
fn holds_tag(file: &str, tag: &str) -> bool {
    let path = file.to_ascii_uppercase();
    let tag = tag.to_ascii_uppercase();
    path.match_indices(&tag).any(|(start, _)| {
        let continues_a_word = path[..start].ends_with(|c: char| c.is_ascii_alphanumeric());
        let is_ended = path[start + tag.len()..].starts_with(['.', '-', '/']);
        is_ended && !continues_a_word
    })
}

/// Whether the tag is a quant that only names what the file was made from, as in `m-F16-Q4_K_M`.
fn is_of_another_quant(file: &str, tag: &str) -> bool {
    match (quant_of(tag), quant_of(file)) {
        (Some(wanted), Some(held)) => !held.ends_with(&wanted),
        _ => false,
    }
}

/// llama.cpp never picks such a file. Some are models, so here they only come last.
fn is_skipped_by_llama_cpp(file: &str) -> bool {
    let name = file_name(Path::new(file));
    crate::pattern!(r"imatrix|(mtp|eagle3|dflash|dspark)-").is_match(&name)
}

/// Whether the tag is all of the file's quant, as `Q4_K_M` is not of `UD-Q4_K_M`.
pub fn is_whole_quant(file: &str, tag: &str) -> bool {
    quant_of(file).is_some_and(|quant| quant.eq_ignore_ascii_case(tag))
}

/// The last quant that a path names, in capitals, such as `IQ4_XS`, `BF16` or `UD-Q4_K_XL`.
fn quant_of(file: &str) -> Option<String> {
    let path = file.to_ascii_uppercase();
    let quants =
        crate::pattern!(r"(?:\b|_)((?:UD-)?(?:[IT]?Q\d|BF16|FP?16|FP?32|MXFP\d|NVFP\d)\w*)");
    let last = quants.captures_iter(&path).last()?;
    Some(last[1].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 16] = [
        "BF16/Qwen3-BF16-00001-of-00002.gguf",
        "BF16/Qwen3-BF16-00002-of-00002.gguf",
        "IQ1_S/model.gguf",
        "Q2.5-Veltha.q6_k.gguf",
        "Qwen3-IQ2_K.gguf",
        "Qwen3-Q4_K_M.gguf",
        "Qwen3-Q4_K_S.gguf",
        "Qwen3-UD-Q4_K_M.gguf",
        "Qwen3-UD-Q4_K_XL.gguf",
        "Qwen3-imatrix-Q4_K_S.gguf",
        "README.md",
        "imatrix.gguf",
        "mmproj-F16.gguf",
        "new/qwen3_q8_0.gguf",
        "old/qwen3_q8_0.gguf",
        "tq1_0.gguf",
    ];

    #[test]
    fn a_tag_picks_the_file_whose_quant_it_is() {
        let files = FILES.map(String::from);
        let quants = Quants::among(&files);
        for (tag, file) in [
            ("q4_k_m", "Qwen3-Q4_K_M.gguf"),
            ("UD-Q4_K_M", "Qwen3-UD-Q4_K_M.gguf"),
            ("Q4_K_XL", "Qwen3-UD-Q4_K_XL.gguf"),
            ("Q4_K_S", "Qwen3-Q4_K_S.gguf"),
            ("imatrix-Q4_K_S", "Qwen3-imatrix-Q4_K_S.gguf"),
            ("bf16", "BF16/Qwen3-BF16-00001-of-00002.gguf"),
            ("Q6_K", "Q2.5-Veltha.q6_k.gguf"),
            ("IQ1_S", "IQ1_S/model.gguf"),
        ] {
            assert_eq!(quants.pick(tag).unwrap(), file);
        }
    }

    #[test]
    fn a_tag_never_picks_another_quant_or_one_of_two() {
        let files = FILES.map(String::from);
        let quants = Quants::among(&files);
        for tag in ["Q4_K", "F16", "Q2_K", "Q1_0", "Q4.K.M"] {
            let message = quants.pick(tag).unwrap_err().to_string();
            assert!(message.contains("choose from :BF16, :IQ1_S"), "{message}");
        }
        assert_eq!(
            quants.pick("Q8_0").unwrap_err().to_string(),
            "several files are tagged Q8_0; choose from /new/qwen3_q8_0.gguf, /old/qwen3_q8_0.gguf"
        );
    }

    #[test]
    fn a_tag_does_not_pick_a_quant_by_what_it_was_made_from() {
        let files = ["Model-BF16-Q4_K_M.gguf".to_string()];
        let quants = Quants::among(&files);
        assert!(quants.pick("bf16").is_err());
        assert_eq!(quants.pick("q4_k_m").unwrap(), files[0]);
    }

    #[test]
    fn short_names_are_as_short_as_tells_them_apart() {
        let files = FILES.map(String::from);
        let quants = Quants::among(&files);
        let names = quants.files().iter().map(|file| quants.short_name(file));
        assert_eq!(
            Vec::from_iter(names).join(" "),
            "BF16 IQ1_S Q6_K IQ2_K Q4_K_M Q4_K_S UD-Q4_K_M UD-Q4_K_XL Qwen3-imatrix-Q4_K_S \
             new/qwen3_q8_0.gguf old/qwen3_q8_0.gguf TQ1_0"
        );
    }
}
