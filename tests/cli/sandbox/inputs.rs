//! Files of the project, and small inputs that are made on the spot.

use refract::internals::input::corpus::embedded_text;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// A path inside the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The bytes of a file in `tests/fixtures`.
pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(project("tests/fixtures").join(name)).unwrap()
}

pub fn fixture_text(name: &str) -> String {
    String::from_utf8(fixture(name)).unwrap()
}

/// The folder with the programs of a released llama.cpp. Fails if they are not installed.
pub fn llama_build(build: &str) -> String {
    let folder = project(&format!(".tools/llama-{build}/bin"));
    assert!(folder.is_dir(), "run `make llama-builds`");
    folder.display().to_string()
}

/// About `bytes` of English that does not repeat itself.
pub fn prose(bytes: usize) -> String {
    let text = embedded_text();
    text[..text.floor_char_boundary(bytes)].into()
}

/// A conversation of one exchange, as a line of a data set.
pub fn chat(question: &str, answer: &str) -> Value {
    json!({ "messages": [
        { "role": "user", "content": question },
        { "role": "assistant", "content": answer },
    ] })
}

/// An importance matrix for one tensor, in llama.cpp's `.dat` layout.
pub fn importance_matrix_of(tensor: &str, calls: u32, sums: &[f32]) -> Vec<u8> {
    let entries = 1u32;
    let mut bytes = Vec::new();
    bytes.extend(entries.to_le_bytes());
    bytes.extend((tensor.len() as u32).to_le_bytes());
    bytes.extend(tensor.as_bytes());
    bytes.extend(calls.to_le_bytes());
    bytes.extend((sums.len() as u32).to_le_bytes());
    bytes.extend_from_slice(bytemuck::cast_slice(sums));
    bytes
}
