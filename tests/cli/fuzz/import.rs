//! Folders of safetensors. One file of a folder is mutated at a time, and the whole is imported.

use super::driver::fuzz;
use crate::sandbox::*;
use refract::internals::model::{MatrixType, import};
use serde_json::json;
use tempfile::TempDir;

const WEIGHTS: &str = "model.safetensors";
const FILES: [&str; 4] = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    WEIGHTS,
];

fn file_of(model: &str, file: &str) -> Vec<u8> {
    fixture(&format!("import/{model}/{file}"))
}

/// A copy of one of the models in `tests/fixtures/import`.
struct Folder(TempDir);

impl Folder {
    fn of(model: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for file in FILES {
            folder.write(file, &file_of(model, file));
        }
        folder
    }

    fn write(&self, file: &str, contents: &[u8]) {
        std::fs::write(self.0.path().join(file), contents).unwrap();
    }

    /// Whether it is imported once `file` has these contents. The cache is not involved.
    fn imports_with(&self, file: &str, contents: &[u8]) -> bool {
        self.write(file, contents);
        let folder = self.0.path();
        let weights = [folder.join(WEIGHTS)];
        let target = tempfile::NamedTempFile::new().unwrap();
        import::write_gguf(folder, "m", MatrixType::F16, &weights, target.path()).is_ok()
    }
}

fn fuzz_settings(model: &str, file: &str, sound: &[u8]) {
    let folder = Folder::of(model);
    fuzz(&format!("{model}-{file}"), sound, |bytes| {
        folder.imports_with(file, bytes)
    });
}

/// Only the header's JSON is mutated. Its length is kept true, or hardly any would be read.
fn fuzz_header_of_weights(model: &str) {
    let weights = file_of(model, WEIGHTS);
    let (length, rest) = weights.split_first_chunk::<8>().unwrap();
    let (sound, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let folder = Folder::of(model);
    fuzz("safetensors", sound, |header| {
        let length = (header.len() as u64).to_le_bytes();
        folder.imports_with(WEIGHTS, &[length.as_slice(), header, data].concat())
    });
}

#[test]
fn safetensors_folders() {
    let cases = [
        // RoPE's factors, and a byte-level tokenizer.
        ("llama", "config.json"),
        ("llama", "tokenizer.json"),
        // Experts.
        ("granite-moe", "config.json"),
        // A SentencePiece tokenizer.
        ("mistral", "tokenizer.json"),
    ];
    for (model, file) in cases {
        fuzz_settings(model, file, &file_of(model, file));
    }

    // No fixture lists tokens or templates in these settings.
    let settings = json!({
        "bos_token": { "content": "<|end_of_text|>" },
        "added_tokens_decoder": { "607": { "content": "<|é|>", "special": true } },
        "chat_template": [{ "name": "default", "template": "{{ messages }}" }],
    });
    let sound = settings.to_string();
    fuzz_settings("granite-moe", "tokenizer_config.json", sound.as_bytes());

    fuzz_header_of_weights("granite-moe");
}
