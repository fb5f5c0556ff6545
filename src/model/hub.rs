//! Downloads from the Hugging Face hub into its standard cache, which other tools share.
//!
//! The hf-hub crate either cannot use the system's certificates (0.5) or brings a whole async and
//! Xet stack (1.0), so the two requests needed are made here.

use crate::disk::{self, digest};
use crate::notice;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::io::{Read, Write};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};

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
        let well_formed =
            name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)) && stays_inside(name);
        ensure!(well_formed, "`{name}` is not a repository name such as owner/name");
        let (plural, url_prefix) =
            if kind == Kind::Model { ("models", "") } else { ("datasets", "datasets/") };
        let root = cache()?.join(format!("{plural}--{}", name.replace('/', "--")));
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let endpoint = endpoint.trim_end_matches('/');
        let at = |commit: &str, files, files_url| Self {
            files,
            folder: root.join("snapshots").join(commit),
            name: name.into(),
            blobs: root.join("blobs"),
            files_url,
        };

        let offline = variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()));
        let listing = if offline {
            Err(anyhow::anyhow!("HF_HUB_OFFLINE is set and {name} is not in the cache; unset it to download"))
        } else {
            list(&format!("{endpoint}/api/{plural}/{name}/revision/main"), name)
        };
        match (listing, std::fs::read_to_string(root.join("refs/main"))) {
            (Ok(Listing { sha, siblings }), cached) => {
                if cached.ok().as_ref() != Some(&sha) {
                    disk::write(&root.join("refs/main"), &sha)?;
                }
                let files = siblings.into_iter().map(|file| file.rfilename).collect();
                Ok(at(&sha, files, Some(format!("{endpoint}/{url_prefix}{name}/resolve/{sha}"))))
            }
            (Err(error), Ok(commit)) => {
                if !offline {
                    notice::note(format!("using the cached copy of {name}: {error:#}"));
                }
                let folder = root.join("snapshots").join(commit.trim());
                let paths = walkdir::WalkDir::new(&folder)
                    .into_iter()
                    .flatten()
                    .filter(|entry| entry.path().is_file());
                let files = paths
                    .filter_map(|entry| Some(entry.path().strip_prefix(&folder).ok()?.to_str()?.to_string()))
                    .collect();
                Ok(at(commit.trim(), files, None))
            }
            (Err(error), Err(_)) => Err(error),
        }
    }

    /// The path of one file, downloaded first if need be.
    pub fn get(&self, file: &str) -> Result<PathBuf> {
        ensure!(stays_inside(file), "`{file}` is not a file name inside a repository");
        let path = self.folder.join(file);
        if path.is_file() {
            return Ok(path);
        }
        let files_url = self.files_url.as_ref().with_context(|| {
            format!("{file} of {} is not in the cache; go online to download it", self.name)
        })?;
        if !self.files.iter().any(|listed| listed == file) {
            let names: Vec<_> = self.files.iter().map(String::as_str).collect();
            bail!("{} has no file {file}; {}", self.name, crate::wording::suggestion(file, &names));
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
        let blob = self
            .download(&format!("{files_url}/{escaped}"), file)
            .with_context(|| format!("cannot download {file} of {}", self.name))?;
        std::fs::create_dir_all(disk::folder_of(&path))?;
        let target = Path::new(&"../".repeat(2 + file.matches('/').count())).join("blobs").join(blob);
        if std::os::unix::fs::symlink(&target, &path).is_err() && !path.is_file() {
            // A link whose blob was deleted.
            std::fs::remove_file(&path)?;
            std::os::unix::fs::symlink(&target, &path)?;
        }
        Ok(path)
    }

    /// Returns the blob's name, which is the file's ETag.
    fn download(&self, url: &str, title: &str) -> Result<String> {
        // The ETag of a large file is on the hub's redirect, not on the storage server's answer.
        let head =
            checked(authorised(agent().head(url)).config().max_redirects(0).build().call(), &self.name)?;
        let response = checked(authorised(agent().get(url)).call(), &self.name)?;
        let tag = [(&head, "x-linked-etag"), (&response, "etag"), (&head, "etag")]
            .into_iter()
            .find_map(|(answer, name)| answer.headers().get(name)?.to_str().ok());
        let tag = tag
            .map(|tag| tag.trim_start_matches("W/").trim_matches('"').to_string())
            .filter(|tag| is_hexadecimal(tag));
        let tag = tag.context("the server sent no usable ETag; check HF_ENDPOINT")?;
        let blob = self.blobs.join(&tag);
        if blob.is_file() {
            return Ok(tag);
        }
        let length = response.body().content_length().unwrap_or(0);
        disk::remove_abandoned(&self.blobs);
        let mut partial = disk::partial_beside(&blob)?;
        disk::check_free_space(&blob, length, title)?;
        let mut body = notice::byte_bar(title, length).wrap_read(response.into_body().into_reader());
        while std::io::copy(&mut body.by_ref().take(1 << 20), &mut partial)
            .context("the transfer broke off; run the command again")?
            > 0
        {
            crate::interrupt::check()?;
        }
        partial.flush()?;
        // Only large files are tagged by their SHA-256.
        ensure!(
            tag.len() != 64 || digest::of_file(partial.path())? == tag,
            "its checksum is wrong; run the command again"
        );
        disk::commit(partial, &blob)?;
        Ok(tag)
    }
}

fn list(url: &str, name: &str) -> Result<Listing> {
    let request = authorised(agent().get(url)).config().timeout_global(Some(Duration::from_secs(30))).build();
    let listing: Listing = serde_json::from_slice(&checked(request.call(), name)?.body_mut().read_to_vec()?)
        .context("the hub's answer makes no sense; check HF_ENDPOINT")?;
    ensure!(is_hexadecimal(&listing.sha), "the hub named no commit; check HF_ENDPOINT");
    Ok(listing)
}

#[allow(deprecated, reason = "the other provider, AWS-LC, adds minutes to the first build")]
fn agent() -> ureq::Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("refract/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .timeout_per_read(Some(Duration::from_secs(300)))
        .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
        .build()
        .into()
}

fn authorised<B>(request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
    match variable("HF_TOKEN").or_else(|| std::fs::read_to_string(home().ok()?.join("token")).ok()) {
        Some(token) => request.header("Authorization", format!("Bearer {}", token.trim())),
        None => request,
    }
}

fn checked(response: Result<Response<ureq::Body>, ureq::Error>, name: &str) -> Result<Response<ureq::Body>> {
    match response {
        Err(ureq::Error::StatusCode(code @ (401 | 403 | 404))) => {
            bail!(
                "the hub has no {name}, or does not let you read it (HTTP {code}); check the name, and set HF_TOKEN if it is gated"
            )
        }
        other => other.context("cannot reach the hub; check the network and HF_ENDPOINT"),
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Hugging Face's tools use `~/.cache` on every system.
fn home() -> Result<PathBuf> {
    let caches =
        || variable("XDG_CACHE_HOME").map(PathBuf::from).or(dirs::home_dir().map(|home| home.join(".cache")));
    variable("HF_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(caches()?.join("huggingface")))
        .context("there is no home folder; set HF_HOME")
}

fn cache() -> Result<PathBuf> {
    Ok(std::path::absolute(
        variable("HF_HUB_CACHE")
            .map_or_else(|| home().map(|home| home.join("hub")), |folder| Ok(folder.into()))?,
    )?)
}

fn stays_inside(name: &str) -> bool {
    !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

fn is_hexadecimal(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_hexdigit())
}
