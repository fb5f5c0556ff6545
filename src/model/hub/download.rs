//! One file into the hub's cache, going on from wherever an earlier try stopped.

use super::http::{self, Want};
use super::is_hexadecimal;
use crate::disk::{self, digest};
use crate::failure::OrBroke;
use crate::model::gguf::Header;
use crate::net::retry::{Retries, Transient};
use crate::net::{Response, header_of};
use crate::{interrupt, notice};
use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

const BUFFER_BYTES: usize = 1 << 18;

/// One file to download.
pub struct Download<'a> {
    pub url: &'a str,
    /// The repository's name, for messages.
    pub repository: &'a str,
    /// The file's name, for messages and the progress bar.
    pub title: &'a str,
    /// The repository's folder of blobs.
    pub blobs: &'a Path,
}

/// What is known of a GGUF before it is downloaded.
pub struct Peeked {
    pub header: Header,
    pub sha256: String,
    pub bytes: u64,
    /// Where downloading would put it.
    pub blob: PathBuf,
}

impl Download<'_> {
    /// Reads only the header. `None` if the hub gives no hash or size, or the header is unusable.
    pub fn peek(&self) -> Result<Option<Peeked>> {
        let remote = self.remote_file()?;
        let (Some(sha256), Some(bytes)) = (remote.sha256, remote.bytes) else {
            return Ok(None);
        };
        let body = self.request(Want::Bytes { from: 0 })?.into_body();
        let header = Header::parse(BufReader::new(body.into_reader()), bytes).ok();
        Ok(header.map(|header| Peeked {
            header,
            sha256,
            bytes,
            blob: self.blobs.join(remote.etag),
        }))
    }

    /// Downloads the file unless it is there, and returns its blob, which is named by its ETag.
    pub fn run(&self) -> Result<PathBuf> {
        let remote = self.remote_file()?;
        let blob = self.blobs.join(&remote.etag);
        if blob.is_file() {
            return Ok(blob);
        }
        // Under a name of our own, since Hugging Face's tools do not honour its lock.
        let partial_path = blob.with_added_extension("refract-incomplete");
        let mut partial = self.open_and_lock(&partial_path)?;
        // Another process may have finished it while this one waited for the lock.
        if blob.is_file() {
            return Ok(blob);
        }

        let missing = remote.bytes.unwrap_or(0).saturating_sub(length(&partial)?);
        disk::check_free_space(&blob, missing, self.title)?;
        self.fill(&mut partial, remote.bytes)?;
        if let Some(expected) = &remote.sha256
            && digest::of_file(&partial_path)? != *expected
        {
            std::fs::remove_file(&partial_path)?;
            bail!("its checksum is wrong; run the command again");
        }
        partial.sync_data()?;
        std::fs::rename(&partial_path, &blob)?;
        if let Some(checked) = &remote.sha256 {
            digest::remember_finished(&blob, checked)?;
        }
        Ok(blob)
    }

    fn remote_file(&self) -> Result<RemoteFile> {
        RemoteFile::of(&self.request(Want::Headers)?, self.url)
    }

    /// Waits for a hub that is busy.
    fn request(&self, want: Want) -> Result<Response> {
        let mut retries = Retries::default();
        loop {
            match http::request(self.url, want, self.repository) {
                Ok(response) => return Ok(response),
                Err(error) => retries.wait_out(error)?,
            }
        }
    }

    fn open_and_lock(&self, partial_path: &Path) -> Result<File> {
        std::fs::create_dir_all(self.blobs).with_context(|| {
            format!(
                "cannot write in {}; set HF_HUB_CACHE to a writable folder",
                self.blobs.display()
            )
        })?;
        let partial = File::options()
            .create(true)
            .append(true)
            .open(partial_path)?;
        // Not every file system has locks.
        let _ = crate::sys::lock(&partial);
        Ok(partial)
    }

    /// Tries until `partial` is whole, or until too many tries in a row have gained nothing.
    fn fill(&self, partial: &mut File, total: Option<u64>) -> Result<()> {
        let bar = notice::byte_bar(self.title, total.unwrap_or(0));
        let mut retries = Retries::default();
        let mut furthest = length(partial)?;
        while let Err(error) = self.fetch_rest(partial, total, &bar) {
            let held = length(partial)?;
            if held > furthest {
                furthest = held;
                retries.reset();
            }
            if !error.is::<Transient>() {
                return Err(error);
            }
            bar.suspend(|| retries.wait_out(error)).or_broke()?;
        }
        Ok(())
    }

    /// One try at the bytes that `partial` lacks.
    fn fetch_rest(&self, partial: &mut File, total: Option<u64>, bar: &ProgressBar) -> Result<()> {
        let held = length(partial)?;
        if total == Some(held) {
            return Ok(());
        }
        let response = http::request(self.url, Want::Bytes { from: held }, self.repository)?;
        let start = first_byte(&response);
        if start != Some(held) {
            // What is held cannot be continued, so the file starts over.
            partial.set_len(0)?;
            if start != Some(0) {
                let cause = "the server cannot go on from there";
                bail!(Transient::broken_transfer(cause));
            }
        }
        bar.set_position(length(partial)?);
        append_body(response, partial, bar)?;

        let held = length(partial)?;
        if let Some(total) = total
            && held != total
        {
            let cause = format!("it gave {held} of {total} bytes");
            bail!(Transient::broken_transfer(cause));
        }
        Ok(())
    }
}

/// What the hub says of a file.
struct RemoteFile {
    etag: String,
    sha256: Option<String>,
    bytes: Option<u64>,
}

impl RemoteFile {
    /// Reads the answer to a request for the headers of `url`.
    fn of(response: &Response, url: &str) -> Result<Self> {
        let linked_tag = header_of(response, "x-linked-etag");
        let quoted_tag = linked_tag.or(header_of(response, "etag")).unwrap_or("");
        let etag = quoted_tag.trim_start_matches("W/").trim_matches('"');
        if !is_hexadecimal(etag) {
            bail!("the server sent no usable ETag; check HF_ENDPOINT");
        }
        // The hub tags large files by their SHA-256. Its storage has hashes of its own, of the
        // same length.
        let is_hubs_tag = linked_tag.is_some() || http::is_answered_by(response, url);
        let is_sha256 = is_hubs_tag && etag.len() == digest::HASH_DIGITS;
        Ok(Self {
            etag: etag.into(),
            sha256: is_sha256.then(|| etag.into()),
            bytes: file_size(response),
        })
    }
}

pub fn file_size(response: &Response) -> Option<u64> {
    let size = match header_of(response, "x-linked-size") {
        Some(size) => size,
        None if response.status().is_success() => header_of(response, "content-length")?,
        // The length of a redirect is not that of the file.
        None => return None,
    };
    size.parse().ok()
}

/// Where in the file the body starts. A server without ranges sends all of it.
pub fn first_byte(response: &Response) -> Option<u64> {
    match response.status().as_u16() {
        200 => Some(0),
        206 => {
            let range = header_of(response, "content-range")?.strip_prefix("bytes ")?;
            range.split('-').next()?.parse().ok()
        }
        _ => None,
    }
}

fn append_body(response: Response, partial: &mut File, bar: &ProgressBar) -> Result<()> {
    let mut body = response.into_body().into_reader();
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let count = body.read(&mut buffer).map_err(Transient::broken_transfer)?;
        if count == 0 {
            return Ok(());
        }
        partial.write_all(&buffer[..count])?;
        bar.inc(count as u64);
        interrupt::check()?;
    }
}

fn length(file: &File) -> Result<u64> {
    Ok(file.metadata()?.len())
}
