//! Downloads from the Hugging Face hub into its standard cache, which other tools share.
//!
//! The hf-hub crate either cannot use the system's certificates (0.5) or brings a whole async and
//! Xet stack (1.0), so the few requests needed are made here.

pub mod download;
pub mod http;
mod listing;
mod repository;
mod settings;

pub use download::Peeked;

use crate::spec::HubName;
use crate::wording::suggestion;
use crate::{disk, interrupt, notice};
use anyhow::{Context, Result, bail, ensure};
use download::Download;
use listing::Listing;
use repository::Repository;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// What a repository holds.
#[derive(Clone, Copy, PartialEq)]
enum RepositoryKind {
    Model,
    Dataset,
}

impl RepositoryKind {
    /// The word for it in the hub's API and in the cache.
    fn plural(self) -> &'static str {
        match self {
            Self::Model => "models",
            Self::Dataset => "datasets",
        }
    }

    /// What comes before a repository's name in the URLs of its files.
    fn url_prefix(self) -> &'static str {
        match self {
            Self::Model => "",
            Self::Dataset => "datasets/",
        }
    }
}

/// One commit of a repository.
#[derive(Clone)]
pub struct Snapshot {
    /// The names of its files. Offline, only those in the cache.
    pub files: Vec<String>,
    /// Where its files lie once they are downloaded.
    pub folder: PathBuf,
    repository: Repository,
    /// `None` when offline.
    files_url: Option<String>,
}

impl Snapshot {
    /// The commit that a model's name stands for.
    pub fn of_model(named: &HubName) -> Result<Self> {
        let revision = named.revision.as_deref();
        Self::open_once(Repository::new(
            RepositoryKind::Model,
            &named.repository(),
            revision,
        )?)
    }

    /// The head of a data set that the program itself names.
    pub fn of_dataset(name: &'static str) -> Result<Self> {
        Self::open_once(Repository::new(RepositoryKind::Dataset, name, None)?)
    }

    /// The commit that a data set's name stands for.
    pub fn of_named_dataset(named: &HubName) -> Result<Self> {
        let revision = named.revision.as_deref();
        Self::open_once(Repository::new(
            RepositoryKind::Dataset,
            &named.repository(),
            revision,
        )?)
    }

    /// Asks the hub once in a command, so that all of its cells see the same commit.
    fn open_once(repository: Repository) -> Result<Self> {
        static OPENED: Mutex<Vec<Snapshot>> = Mutex::new(Vec::new());
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = opened.iter().find(|known| known.repository == repository) {
            return Ok(known.clone());
        }
        let snapshot = Self::open(repository)?;
        opened.push(snapshot.clone());
        Ok(snapshot)
    }

    /// The revision as the hub has it, or as it is cached when the hub is out of reach.
    fn open(repository: Repository) -> Result<Self> {
        let Some(cached_commit) = repository.cached_commit() else {
            return Self::open_uncached(repository);
        };
        if settings::is_offline() {
            interrupt::check()?;
            return Ok(Self::from_cache(repository, &cached_commit));
        }
        // A busy hub is not waited for, since there is a copy to use instead.
        match Listing::fetch_once(&repository.listing_url(), &repository.to_string()) {
            Ok(listing) => {
                repository.remember(&listing.commit)?;
                Ok(Self::from_listing(repository, listing))
            }
            Err(error) => {
                interrupt::check()?;
                notice::note(format!("using the cached copy of {repository}: {error:#}"));
                Ok(Self::from_cache(repository, &cached_commit))
            }
        }
    }

    fn open_uncached(repository: Repository) -> Result<Self> {
        let name = repository.to_string();
        ensure!(
            !settings::is_offline(),
            "HF_HUB_OFFLINE is set and {name} is not in the cache; unset it to download"
        );
        let listing = Listing::fetch_with_retries(&repository.listing_url(), &name)?;
        repository.remember(&listing.commit)?;
        Ok(Self::from_listing(repository, listing))
    }

    fn from_listing(repository: Repository, listing: Listing) -> Self {
        Self {
            files: listing.files,
            folder: repository.snapshot_folder(&listing.commit),
            files_url: Some(repository.files_url(&listing.commit)),
            repository,
        }
    }

    fn from_cache(repository: Repository, commit: &str) -> Self {
        let folder = repository.snapshot_folder(commit);
        Self {
            files: names_below(&folder),
            folder,
            files_url: None,
            repository,
        }
    }

    /// Whether the hub was not asked, so that it may have more files than are listed.
    pub fn is_from_cache(&self) -> bool {
        self.files_url.is_none()
    }

    /// Whether a file has been downloaded.
    pub fn has(&self, file: &str) -> bool {
        self.folder.join(file).is_file()
    }

    /// What can be known of a GGUF without downloading it, if that is enough to plan with.
    pub fn peek(&self, file: &str) -> Result<Option<Peeked>> {
        check_stays_inside(file)?;
        self.with_download(file, |download| download.peek())
    }

    /// The path of one file, downloaded first if need be.
    pub fn get(&self, file: &str) -> Result<PathBuf> {
        check_stays_inside(file)?;
        let path = self.folder.join(file);
        if !path.is_file() {
            let blob = self.with_download(file, |download| download.run())?;
            let depth = file.matches('/').count();
            link_blob(&blob, &path, depth)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(path)
    }

    /// Hands `act` the download of one file, if the hub has it.
    fn with_download<T>(&self, file: &str, act: fn(&Download) -> Result<T>) -> Result<T> {
        let name = &self.repository.to_string();
        let Some(files_url) = &self.files_url else {
            bail!("{file} of {name} is not in the cache; go online to download it");
        };
        let listed: Vec<&str> = self.files.iter().map(String::as_str).collect();
        ensure!(
            listed.contains(&file),
            "{name} has no file {file}; {}",
            suggestion(file, &listed)
        );
        let download = Download {
            url: &format!("{files_url}/{}", percent_encoded(file)),
            repository: name,
            title: file,
            blobs: &self.repository.blobs_folder(),
        };
        act(&download).with_context(|| format!("cannot download {file} of {name}"))
    }
}

/// The files in a folder and below it, by their paths from there.
fn names_below(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in walkdir::WalkDir::new(folder).into_iter().flatten() {
        if entry.path().is_file()
            && let Ok(relative) = entry.path().strip_prefix(folder)
            && let Some(name) = relative.to_str()
        {
            names.push(name.into());
        }
    }
    names
}

fn percent_encoded(path: &str) -> String {
    let mut encoded = String::new();
    for byte in path.bytes() {
        if byte.is_ascii_alphanumeric() || b"/.-_".contains(&byte) {
            encoded.push(byte.into());
        } else {
            encoded += &format!("%{byte:02X}");
        }
    }
    encoded
}

/// Puts a blob at `path`, which lies `depth` folders below its snapshot's.
fn link_blob(blob: &Path, path: &Path, depth: usize) -> std::io::Result<()> {
    std::fs::create_dir_all(disk::folder_of(path))?;
    if path.is_symlink() && !path.is_file() {
        // Its blob was deleted.
        std::fs::remove_file(path)?;
    }
    // A snapshot's folder is `snapshots/COMMIT`, two below the repository's.
    let to_root = "../".repeat(2 + depth);
    let blob_name = blob.file_name().unwrap_or_default();
    let target = Path::new(&to_root).join("blobs").join(blob_name);
    // What counts is that a link leads to the blob, be it this one or another process's.
    let _ = crate::sys::symlink(target, path);
    if path.is_file() {
        return Ok(());
    }
    // Some file systems have no symbolic links, and some no links at all.
    std::fs::hard_link(blob, path).or_else(|_| std::fs::rename(blob, path))
}

/// Refuses a path that, joined to a folder, would name something outside it.
fn check_stays_inside(name: &str) -> Result<()> {
    let mut parts = Path::new(name).components();
    ensure!(
        !name.is_empty() && parts.all(|part| matches!(part, Component::Normal(_))),
        "`{name}` is not a file name inside a repository"
    );
    Ok(())
}

/// Commits and ETags become file names, so a server may send nothing else for them.
fn is_hexadecimal(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_hexdigit())
}
