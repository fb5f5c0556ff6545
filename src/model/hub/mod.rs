//! Downloads from the Hugging Face hub into its standard cache, which other tools share.
//!
//! The hf-hub crate either cannot use the system's certificates (0.5) or brings a whole async and
//! Xet stack (1.0), so the few requests needed are made here.

mod download;
mod http;
mod settings;

use crate::{disk, notice};
use anyhow::{Context, Result, bail, ensure};
use download::Download;
use http::{Passing, Patience, Want};
use serde::Deserialize;
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Model,
    Dataset,
}

/// One commit of a repository.
pub struct Snapshot {
    pub files: Vec<String>,
    pub folder: PathBuf,
    name: String,
    blobs: PathBuf,
    /// `None` when offline.
    files_url: Option<String>,
}

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl Snapshot {
    /// The head of `main`, or the cached one when the hub is out of reach.
    pub fn open(kind: Kind, name: &str) -> Result<Self> {
        let well_formed = name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
            && stays_inside(name);
        ensure!(
            well_formed,
            "`{name}` is not a repository name such as owner/name"
        );
        let (plural, url_prefix) = if kind == Kind::Model {
            ("models", "")
        } else {
            ("datasets", "datasets/")
        };
        let root = settings::cache()?.join(format!("{plural}--{}", name.replace('/', "--")));
        let endpoint = settings::endpoint();
        let at = |commit: &str, files, files_url| Self {
            files,
            folder: root.join("snapshots").join(commit),
            name: name.into(),
            blobs: root.join("blobs"),
            files_url,
        };

        let offline = settings::is_offline();
        let cached_commit = std::fs::read_to_string(root.join("refs/main"));
        let listing = if offline {
            Err(anyhow::anyhow!(
                "HF_HUB_OFFLINE is set and {name} is not in the cache; unset it to download"
            ))
        } else {
            list(
                &format!("{endpoint}/api/{plural}/{name}/revision/main"),
                name,
                cached_commit.is_ok(),
            )
        };
        match (listing, cached_commit) {
            (Ok(Listing { sha, siblings }), cached) => {
                if cached.ok().as_ref() != Some(&sha) {
                    disk::write(&root.join("refs/main"), &sha)?;
                }
                let files = siblings.into_iter().map(|file| file.rfilename).collect();
                Ok(at(
                    &sha,
                    files,
                    Some(format!("{endpoint}/{url_prefix}{name}/resolve/{sha}")),
                ))
            }
            (Err(error), Ok(commit)) => {
                crate::interrupt::check()?;
                if !offline {
                    notice::note(format!("using the cached copy of {name}: {error:#}"));
                }
                let folder = root.join("snapshots").join(commit.trim());
                let paths = walkdir::WalkDir::new(&folder)
                    .into_iter()
                    .flatten()
                    .filter(|entry| entry.path().is_file());
                let files = paths
                    .filter_map(|entry| {
                        Some(
                            entry
                                .path()
                                .strip_prefix(&folder)
                                .ok()?
                                .to_str()?
                                .to_string(),
                        )
                    })
                    .collect();
                Ok(at(commit.trim(), files, None))
            }
            (Err(error), Err(_)) => Err(error),
        }
    }

    /// The path of one file, downloaded first if need be.
    pub fn get(&self, file: &str) -> Result<PathBuf> {
        ensure!(
            stays_inside(file),
            "`{file}` is not a file name inside a repository"
        );
        let path = self.folder.join(file);
        if path.is_file() {
            return Ok(path);
        }
        let files_url = self.files_url.as_ref().with_context(|| {
            format!(
                "{file} of {} is not in the cache; go online to download it",
                self.name
            )
        })?;
        if !self.files.iter().any(|listed| listed == file) {
            let names: Vec<_> = self.files.iter().map(String::as_str).collect();
            bail!(
                "{} has no file {file}; {}",
                self.name,
                crate::wording::suggestion(file, &names)
            );
        }
        let escaped: String = file
            .bytes()
            .map(|byte| match byte {
                b'/' | b'.' | b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
                    char::from(byte).to_string()
                }
                _ => format!("%{byte:02X}"),
            })
            .collect();
        let url = format!("{files_url}/{escaped}");
        let download = Download {
            url: &url,
            repository: &self.name,
            title: file,
            blobs: &self.blobs,
        };
        let blob = download
            .run()
            .with_context(|| format!("cannot download {file} of {}", self.name))?;
        place(&blob, &path, file.matches('/').count())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

/// Puts a blob at `path`, which lies `depth` folders below its snapshot's.
fn place(blob: &Path, path: &Path, depth: usize) -> std::io::Result<()> {
    std::fs::create_dir_all(disk::folder_of(path))?;
    if path.is_symlink() && !path.is_file() {
        // Its blob was deleted.
        std::fs::remove_file(path)?;
    }
    let target = Path::new(&"../".repeat(2 + depth))
        .join("blobs")
        .join(blob.file_name().unwrap_or_default());
    if crate::sys::symlink(target, path).is_ok() || path.is_file() {
        return Ok(());
    }
    // Some file systems have no symbolic links, and some no links at all.
    std::fs::hard_link(blob, path).or_else(|_| std::fs::rename(blob, path))
}

/// A busy hub is waited for only if there is no cached copy to use instead.
fn list(url: &str, name: &str, has_cached_copy: bool) -> Result<Listing> {
    let mut patience = Patience::default();
    let body = loop {
        let answer = http::request(url, Want::Listing, name).and_then(|mut response| {
            Ok(response
                .body_mut()
                .read_to_vec()
                .map_err(Passing::broken_transfer)?)
        });
        match answer {
            Ok(body) => break body,
            Err(error) if has_cached_copy => return Err(error),
            Err(error)
                if error
                    .downcast_ref::<Passing>()
                    .is_some_and(|passing| !passing.was_reached) =>
            {
                return Err(error);
            }
            Err(error) => patience.wait_out(error)?,
        }
    };
    let listing: Listing = serde_json::from_slice(&body)
        .context("the hub's answer makes no sense; check HF_ENDPOINT")?;
    ensure!(
        is_hexadecimal(&listing.sha),
        "the hub named no commit; check HF_ENDPOINT"
    );
    Ok(listing)
}

fn stays_inside(name: &str) -> bool {
    !name.is_empty()
        && Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
}

fn is_hexadecimal(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_hexdigit())
}
