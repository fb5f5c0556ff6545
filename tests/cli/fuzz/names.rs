//! From a name to files, by the hub's listings and Ollama's manifests.

use super::driver::{fuzz_file, fuzz_text, fuzz_texts};
use refract::internals::input::tasks::hub::Dataset;
use refract::internals::model::ollama;
use refract::internals::model::quants::Quants;
use refract::internals::spec::hub_name::{HubName, Part};
use serde_json::json;

/// The first word is a name as it was typed, and the others are its repository's files.
fn name_and_files(text: &str) -> (&str, Vec<String>) {
    let (typed, files) = text.split_once(' ').unwrap_or((text, ""));
    (typed, files.split(' ').map(String::from).collect())
}

fn finds_model(text: &str) -> bool {
    let (typed, files) = name_and_files(text);
    let quants = Quants::among(&files);
    for file in quants.files() {
        let _ = quants.short_name(file);
    }
    let Ok(named) = typed.parse::<HubName>() else {
        return false;
    };
    let _ = named.revision_suffix();
    match &named.part {
        Part::Quant(tag) => quants.pick(tag).is_ok(),
        Part::File(file) => files.contains(file),
        Part::Whole => false,
    }
}

fn finds_split(text: &str) -> bool {
    let (typed, files) = name_and_files(text);
    let Ok(Some(dataset)) = Dataset::named(typed) else {
        return false;
    };
    dataset.choose(&files).is_ok()
}

#[test]
fn names_and_listings() {
    let models = [
        "hf:o/n@fix%2Frope:q4_k_m m-Q4_K_M.gguf m-UD-Q4_K_M.gguf mmproj-F16.gguf \
         BF16/é-BF16-00001-of-00002.gguf BF16/é-BF16-00002-of-00002.gguf",
        "hf:o/n@refs/pr/12/a.gguf a.gguf",
        "hf:o/n/Q8_0/é.gguf@0123456789abcdef0123456789abcdef01234567 Q8_0/é.gguf",
    ];
    fuzz_texts("hub", &models.map(String::from), finds_model);

    let dataset = "hf:allenai/ai2_arc:arc-challenge:test@v1 README.md ARC-Easy/test-0.parquet \
                   ARC-Challenge/test-0.parquet ARC-Challenge/test.jsonl ARC-Challenge/train.csv";
    fuzz_text("dataset", dataset, finds_split);

    let manifest = json!({ "schemaVersion": 2, "layers": [
        { "mediaType": "application/vnd.ollama.image.template", "digest": "sha256:0a", "size": 1 },
        { "mediaType": "application/vnd.ollama.image.model", "digest": "sha256:1b", "size": 2 },
    ] });
    fuzz_file("manifest", manifest.to_string().as_bytes(), |path| {
        ollama::weights_blob(path, "m").is_ok()
    });
}
