//! The environment variables of Hugging Face's tools, read as huggingface_hub reads them.

use crate::spec::config::with_home;
use anyhow::{Context, Result};
use std::path::PathBuf;

/// The first of these variables that is set.
pub fn variable(names: &[&str]) -> Option<String> {
    names
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// No shell expands `~` in a variable that a `.env` file or a workflow sets.
fn path_variable(names: &[&str]) -> Option<PathBuf> {
    variable(names).map(|path| with_home(&path).into())
}

fn is_on(names: &[&str]) -> bool {
    variable(names)
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

pub fn endpoint() -> String {
    variable(&["HF_ENDPOINT"])
        .unwrap_or("https://huggingface.co".into())
        .trim_end_matches('/')
        .into()
}

pub fn is_offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

/// Hugging Face's tools use `~/.cache` on every system.
fn home() -> Result<PathBuf> {
    let caches =
        path_variable(&["XDG_CACHE_HOME"]).or(dirs::home_dir().map(|home| home.join(".cache")));
    let usual = caches.map(|caches| caches.join("huggingface"));
    path_variable(&["HF_HOME"])
        .or(usual)
        .context("there is no home folder; set HF_HOME")
}

pub fn cache() -> Result<PathBuf> {
    let folder = match path_variable(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]) {
        Some(folder) => folder,
        None => home()?.join("hub"),
    };
    Ok(std::path::absolute(folder)?)
}

pub fn token() -> Option<String> {
    if is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]) {
        return None;
    }
    let saved = || {
        let file =
            path_variable(&["HF_TOKEN_PATH"]).or_else(|| Some(home().ok()?.join("token")))?;
        crate::disk::text::read(&file, 1 << 16).ok()
    };
    let token = variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(saved)?;
    Some(token.trim().to_string()).filter(|token| !token.is_empty())
}
