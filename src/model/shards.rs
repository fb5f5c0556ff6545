//! A split model's files: their names, `STEM-00001-of-00003.gguf` and so on, and their keys.

use super::gguf::Metadata;
use crate::wording::file_name;
use std::path::{Path, PathBuf};

const DIGITS: usize = 5;
/// Starts each key of the metadata that describes a shard, and not the model.
pub const KEY_PREFIX: &str = "split.";
pub(super) const COUNT_KEY: &str = "split.count";

/// Marks metadata as that of the shard at `index`, from 0, of `count` that hold so many `tensors`.
pub fn set_keys(metadata: &mut Metadata, index: u16, count: u16, tensors: usize) {
    metadata.set("split.no", index);
    metadata.set(COUNT_KEY, count);
    metadata.set("split.tensors.count", tensors as i32);
}

/// The name of shard `number`, from 1, of `count`.
pub fn name_of(stem: &str, number: usize, count: usize) -> String {
    format!("{stem}-{number:0DIGITS$}-of-{count:0DIGITS$}.gguf")
}

/// How the name of the first shard starts, however many there are.
pub fn start_of_first_name(stem: &str) -> String {
    format!("{stem}-{:0DIGITS$}-of-", 1)
}

/// The names of all shards, if `name` is that of one.
fn sibling_names(name: &str) -> Option<Vec<String>> {
    let (front, total) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = front.rsplit_once('-')?;
    parse_number(number)?;
    let count = usize::from(parse_number(total)?);
    let names = (1..=count).map(|number| name_of(stem, number, count));
    Some(names.collect())
}

fn parse_number(digits: &str) -> Option<u16> {
    let number = digits.parse().ok()?;
    (digits.len() == DIGITS && number > 0).then_some(number)
}

/// The names of all files of the model that `name` is a file of, in order. There is at least one.
pub fn all_names(name: &str) -> Vec<String> {
    sibling_names(name).unwrap_or_else(|| vec![name.into()])
}

/// The paths of all files of the model that `path` is a file of, in order. There is at least one.
pub fn all_paths(path: &Path) -> Vec<PathBuf> {
    match sibling_names(&file_name(path)) {
        Some(names) => names.iter().map(|name| path.with_file_name(name)).collect(),
        None => vec![path.into()],
    }
}

/// The file's name without its folders, its shard's number and its extension.
pub fn stem(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    let ending = crate::pattern!(r"(-\d{5}-of-\d{5})?\.gguf$").find(name);
    ending.map_or(name, |ending| &name[..ending.start()])
}

/// Whether this is the name of a whole model or of its first shard.
pub fn is_first(name: &str) -> bool {
    all_names(name)[0] == name
}
