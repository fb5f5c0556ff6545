//! The API key that clients must send.

use crate::disk::digest;
use axum::http::{HeaderMap, header};

/// Whether a request with these headers may use the model. With no `key`, every one may.
pub fn admits(key: Option<&str>, headers: &HeaderMap) -> bool {
    let Some(key) = key else {
        return true;
    };
    let given = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "))
        .unwrap_or_default();
    // Comparing hashes takes a time that says nothing about the key.
    digest::of_bytes(key) == digest::of_bytes(given)
}
