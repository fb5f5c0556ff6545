//! One file into the hub's cache, going on from wherever an earlier try stopped.

use super::http::{self, Passing, Patience, Response, Want, header_of};
use crate::disk::{self, digest};
use crate::failure::OrBroke;
use crate::{interrupt, notice};
use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

const SHA256_DIGITS: usize = 64;

pub struct Download<'a> {
    pub url: &'a str,
    pub repository: &'a str,
    pub title: &'a str,
    pub blobs: &'a Path,
}

/// What the hub says of a file.
struct Metadata {
    etag: String,
    sha256: Option<String>,
    bytes: Option<u64>,
}

impl Download<'_> {
    /// The blob, which is named by the file's ETag.
    pub fn run(&self) -> Result<PathBuf> {
        let metadata = self.metadata()?;
        let blob = self.blobs.join(&metadata.etag);
        if blob.is_file() {
            return Ok(blob);
        }
        std::fs::create_dir_all(self.blobs).with_context(|| {
            format!(
                "cannot write in {}; set HF_HUB_CACHE to a writable folder",
                self.blobs.display()
            )
        })?;
        // Under a name of our own, since Hugging Face's tools do not honour this lock.
        let partial_path = blob.with_added_extension("refract-incomplete");
        let mut partial = File::options()
            .create(true)
            .append(true)
            .open(&partial_path)?;
        let _ = partial.lock();
        if blob.is_file() {
            return Ok(blob);
        }
        let missing = metadata
            .bytes
            .unwrap_or(0)
            .saturating_sub(partial.metadata()?.len());
        disk::check_free_space(&blob, missing, self.title)?;
        self.fill(&mut partial, metadata.bytes)?;
        if metadata.sha256.is_some() && metadata.sha256 != Some(digest::of_file(&partial_path)?) {
            std::fs::remove_file(&partial_path)?;
            bail!("its checksum is wrong; run the command again");
        }
        partial.sync_data()?;
        std::fs::rename(&partial_path, &blob)?;
        Ok(blob)
    }

    fn metadata(&self) -> Result<Metadata> {
        let mut patience = Patience::default();
        let response = loop {
            match http::request(self.url, Want::Headers, self.repository) {
                Ok(response) => break response,
                Err(error) => patience.wait_out(error)?,
            }
        };
        let tag = header_of(&response, "x-linked-etag").or(header_of(&response, "etag"));
        let tag = tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"').to_string());
        let etag = tag
            .filter(|tag| super::is_hexadecimal(tag))
            .context("the server sent no usable ETag; check HF_ENDPOINT")?;
        let own_length =
            header_of(&response, "content-length").filter(|_| response.status().is_success());
        let bytes = header_of(&response, "x-linked-size")
            .or(own_length)
            .and_then(|text| text.parse().ok());
        // The hub tags large files by their SHA-256. Its storage has hashes of its own, of the same length.
        let is_hubs_tag = header_of(&response, "x-linked-etag").is_some()
            || http::is_answered_by(&response, self.url);
        let sha256 = Some(etag.clone()).filter(|tag| is_hubs_tag && tag.len() == SHA256_DIGITS);
        Ok(Metadata {
            etag,
            sha256,
            bytes,
        })
    }

    fn fill(&self, partial: &mut File, bytes: Option<u64>) -> Result<()> {
        let bar = notice::byte_bar(self.title, bytes.unwrap_or(0));
        let mut patience = Patience::default();
        let mut furthest = partial.metadata()?.len();
        loop {
            let Err(error) = self.fetch_rest(partial, bytes, &bar) else {
                return Ok(());
            };
            let held = partial.metadata()?.len();
            if held > furthest {
                furthest = held;
                patience.reset();
            }
            let is_passing = error.is::<Passing>();
            let waited = bar.suspend(|| patience.wait_out(error));
            if is_passing {
                waited.or_broke()?
            } else {
                waited?
            }
        }
    }

    /// One try at the bytes that `partial` lacks.
    fn fetch_rest(&self, partial: &mut File, bytes: Option<u64>, bar: &ProgressBar) -> Result<()> {
        let held = partial.metadata()?.len();
        if bytes == Some(held) {
            return Ok(());
        }
        let response = http::request(self.url, Want::Bytes { from: held }, self.repository)?;
        if first_byte(&response) != Some(held) {
            partial.set_len(0)?;
            if first_byte(&response) != Some(0) {
                bail!(Passing::broken_transfer(
                    "the server cannot go on from there"
                ));
            }
        }
        bar.set_position(partial.metadata()?.len());
        let mut body = response.into_body().into_reader();
        let mut block = vec![0; 1 << 18];
        while let length @ 1.. = body.read(&mut block).map_err(Passing::broken_transfer)? {
            partial.write_all(&block[..length])?;
            bar.inc(length as u64);
            interrupt::check()?;
        }
        let held = partial.metadata()?.len();
        match bytes {
            Some(bytes) if held != bytes => {
                bail!(Passing::broken_transfer(format!(
                    "it gave {held} of {bytes} bytes"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Where in the file the body starts. A server without ranges sends all of it.
fn first_byte(response: &Response) -> Option<u64> {
    match response.status().as_u16() {
        200 => Some(0),
        206 => header_of(response, "content-range")?
            .strip_prefix("bytes ")?
            .split('-')
            .next()?
            .parse()
            .ok(),
        _ => None,
    }
}
