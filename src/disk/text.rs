//! The one place where a user's file becomes text.

use crate::wording::size;
use anyhow::{Context, Result, bail, ensure};
use std::io::Read;
use std::path::Path;

/// The named file is binary, or in an encoding that cannot be told.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not text in UTF-8, or in UTF-16 with a byte-order mark; save it as UTF-8")]
pub struct NotText(String);

/// Decodes a file of at most `limit` bytes, and gives it [`normalised`].
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let bytes = read_at_most(path, limit)?;
    // A byte-order mark makes this decode UTF-16 instead.
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        bail!(NotText(path.display().to_string()));
    }
    Ok(normalised(&text))
}

fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let name = path.display();
    let unreadable = || format!("cannot read {name}; check the path");
    let too_large = || {
        let limit = size(limit);
        format!("{name} is larger than the limit of {limit}; use a part of it")
    };
    let file = std::fs::File::open(path).with_context(unreadable)?;
    ensure!(file.metadata()?.len() <= limit, too_large());
    // A pipe has no length, and a file can grow, so the read is bounded too.
    let mut bytes = Vec::new();
    file.take(limit + 1)
        .read_to_end(&mut bytes)
        .with_context(unreadable)?;
    ensure!(bytes.len() as u64 <= limit, too_large());
    Ok(bytes)
}

/// `text` with LF for CRLF, and without one final newline.
pub fn normalised(text: &str) -> String {
    let mut text = text.replace("\r\n", "\n");
    if text.ends_with('\n') {
        text.pop();
    }
    text
}

/// Parses a JSON file of at most `limit` bytes.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path, limit: u64) -> Result<T> {
    let text = read(path, limit)?;
    serde_json::from_str(&text)
        .with_context(|| format!("{} is not the JSON expected", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_bytes(bytes: &[u8], limit: u64) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path(), limit)
    }

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
            "\u{feff}é\r\n\r\nb\r\n"
                .encode_utf16()
                .flat_map(to_bytes)
                .collect()
        };
        let saved: [Vec<u8>; 5] = [
            "é\n\nb".into(),
            "é\n\nb\n".into(),
            "\u{feff}é\r\n\r\nb\r\n".into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for bytes in saved {
            assert_eq!(read_bytes(&bytes, 99).unwrap(), "é\n\nb");
        }
    }

    #[test]
    fn binary_and_oversized_files_are_refused() {
        assert!(read_bytes(b"caf\xe9", 99).unwrap_err().is::<NotText>());
        assert!(read_bytes(b"a\0b\0", 99).unwrap_err().is::<NotText>());
        let too_large = read_bytes(b"abcd", 3).unwrap_err();
        assert!(too_large.to_string().contains("limit of 3 B"));
    }
}
