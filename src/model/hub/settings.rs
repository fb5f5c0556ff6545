//! The environment variables of Hugging Face's tools, read as huggingface_hub reads them.

use crate::spec::config::with_home;
use anyhow::{Context, Result};
use std::path::PathBuf;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const MAX_TOKEN_FILE_BYTES: u64 = 1 << 16;

/// The value of the first of these variables that is set and not empty.
pub fn variable(names: &[&str]) -> Option<String> {
    let mut values = names.iter().filter_map(|name| std::env::var(name).ok());
    values.find(|value| !value.is_empty())
}

/// No shell expands `~` in a variable that a `.env` file or a workflow sets.
fn path_variable(names: &[&str]) -> Option<PathBuf> {
    variable(names).map(|path| with_home(&path).into())
}

fn is_on(names: &[&str]) -> bool {
    let value = variable(names).unwrap_or_default().to_lowercase();
    matches!(value.as_str(), "1" | "on" | "yes" | "true")
}

/// The hub's URL, with no slash at its end.
pub fn endpoint() -> String {
    match variable(&["HF_ENDPOINT"]) {
        Some(url) => url.trim_end_matches('/').into(),
        None => DEFAULT_ENDPOINT.into(),
    }
}

pub fn is_offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

/// The folder of Hugging Face's tools. They use `~/.cache` on every system.
fn home() -> Result<PathBuf> {
    if let Some(home) = path_variable(&["HF_HOME"]) {
        return Ok(home);
    }
    if let Some(caches) = path_variable(&["XDG_CACHE_HOME"]) {
        return Ok(caches.join("huggingface"));
    }
    let users_home = dirs::home_dir().context("there is no home folder; set HF_HOME")?;
    Ok(users_home.join(".cache").join("huggingface"))
}

/// The folder that holds the downloaded repositories.
pub fn cache() -> Result<PathBuf> {
    let folder = match path_variable(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]) {
        Some(folder) => folder,
        None => home()?.join("hub"),
    };
    Ok(std::path::absolute(folder)?)
}

/// The user's access token, from a variable or else from the file that logging in saves.
pub fn token() -> Option<String> {
    if is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]) {
        return None;
    }
    let text = variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(saved_token)?;
    let token = text.trim();
    (!token.is_empty()).then(|| token.into())
}

fn saved_token() -> Option<String> {
    let file = match path_variable(&["HF_TOKEN_PATH"]) {
        Some(file) => file,
        None => home().ok()?.join("token"),
    };
    crate::disk::text::read(&file, MAX_TOKEN_FILE_BYTES).ok()
}
