//! Asks the hub for a revision's commit and its files.

use super::http::{self, Want};
use super::is_hexadecimal;
use crate::net::retry::{Retries, Transient};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// A commit, and the names of its files.
pub struct Listing {
    pub commit: String,
    pub files: Vec<String>,
}

/// The API's answer.
#[derive(Deserialize)]
struct Revision {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl Listing {
    /// Waits for a hub that is busy, but not for one that is out of reach.
    pub fn fetch_with_retries(url: &str, repository: &str) -> Result<Self> {
        let mut retries = Retries::default();
        loop {
            match Self::fetch_once(url, repository) {
                Ok(listing) => return Ok(listing),
                Err(error) if is_out_of_reach(&error) => return Err(error),
                Err(error) => retries.wait_out(error)?,
            }
        }
    }

    /// One try. `repository` is for messages.
    pub fn fetch_once(url: &str, repository: &str) -> Result<Self> {
        let mut body = http::request(url, Want::Listing, repository)?.into_body();
        let json = body.read_to_vec().map_err(Transient::broken_transfer)?;
        let Revision { sha, siblings } = serde_json::from_slice(&json)
            .context("the hub's answer makes no sense; check HF_ENDPOINT")?;
        ensure!(
            is_hexadecimal(&sha),
            "the hub named no commit; check HF_ENDPOINT"
        );
        Ok(Self {
            commit: sha,
            files: siblings.into_iter().map(|file| file.rfilename).collect(),
        })
    }
}

fn is_out_of_reach(error: &anyhow::Error) -> bool {
    let transient = error.downcast_ref::<Transient>();
    transient.is_some_and(|transient| !transient.was_reached)
}
