//! Models that come from Ollama's folder and from the real hub.

use crate::hub::fetched;
use crate::sandbox::*;
use refract::internals::input::data::layouts;
use refract::internals::input::template::Template;
use refract::internals::model::hub::Snapshot;
use serde_json::{Value, json};

pub const SMOL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// Flags for two short needle trials.
const NEEDLES: &str = "--needle-lengths 256 --needle-depths 50 --needle-trials 2";
const OLLAMA_BLOB: &str = "ollama/blobs/sha256-01";

/// A sandbox in which Ollama holds `m.gguf` as `tiny:latest`.
fn with_ollama() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set_variable("OLLAMA_MODELS", sandbox.path("ollama"));
    let manifest = json!({ "layers": [
        { "mediaType": "application/vnd.ollama.image.model", "digest": "sha256:01" },
    ] });
    let manifest_path = "ollama/manifests/registry.ollama.ai/library/tiny/latest";
    sandbox.write(manifest_path, manifest.to_string());
    sandbox.write(OLLAMA_BLOB, sandbox.bytes("m.gguf"));
    sandbox
}

#[test]
fn ollamas_models_are_found_on_disk() {
    let sandbox = with_ollama();
    assert_same_bytes(&fetched(&sandbox, "ollama:tiny"), &sandbox.bytes("m.gguf"));
    sandbox.refuses("fetch ollama:tiny:7b", "ollama pull tiny:7b");

    sandbox.with_header(OLLAMA_BLOB, |header| {
        header
            .entries
            .retain(|(key, _)| key != "tokenizer.ggml.pre");
    });
    let record = sandbox.json(&format!(
        "score -m ollama:Tiny -t 1 -c 64 --chunks 2 --axes kld --candidate {Q4}"
    ));
    assert_eq!(record["provenance"]["model"]["name"], "ollama:Tiny");
    assert_says(&record["warnings"], "lacks tokenizer.ggml.pre");

    // Only Ollama's own llama.cpp knows this architecture.
    sandbox.with_header(OLLAMA_BLOB, |header| {
        header.set("general.architecture", "gptoss")
    });
    sandbox.refuses("chat -m ollama:tiny -p Hi", "Ollama");
}

/// A file of a model on the real hub. It is downloaded once, to the user's own cache.
fn download(repository: &str, file: &str) -> Vec<u8> {
    let snapshot = Snapshot::of_model(&repository.parse().unwrap()).unwrap();
    std::fs::read(snapshot.get(file).unwrap()).unwrap()
}

fn download_json(repository: &str, file: &str) -> Value {
    serde_json::from_slice(&download(repository, file)).unwrap()
}

#[test]
#[ignore = "needs a download; run make test"]
fn the_importer_refuses_what_it_does_not_know() {
    let sandbox = Sandbox::new();
    sandbox.write("folder/tokenizer.json", download(SMOL, "tokenizer.json"));
    let impossible_header_length = (1u64 << 60).to_le_bytes();
    let damaged_weights = [&impossible_header_length[..], b"{}"].concat();
    sandbox.write("folder/model.safetensors", damaged_weights);

    let real_config = download_json(SMOL, "config.json");
    let assert_refused_with = |key: &str, value: Value, cause: &str| {
        let mut config = real_config.clone();
        config[key] = value;
        sandbox.write("folder/config.json", config.to_string());
        sandbox.refuses("fetch folder", cause);
    };
    let gemma = json!(["Gemma3ForCausalLM"]);
    assert_refused_with("architectures", gemma, "convert_hf_to_gguf.py");
    let yarn = json!({ "rope_type": "yarn", "factor": 4 });
    assert_refused_with("rope_scaling", yarn, "RoPE scaling yarn");
    assert_refused_with("vocab_size", json!(4_000_000_000u32), "impossible");
    // This config is sound, so the importer gets as far as the weights.
    assert_refused_with("model_type", json!("llama"), "truncated or damaged");
}

#[test]
#[ignore = "needs a download; run make test"]
fn templates_render_as_in_transformers() {
    let captured: Value = serde_json::from_slice(&fixture("templates.json")).unwrap();
    for case in items(&captured["cases"]) {
        let model = case["model"].as_str().unwrap();
        let settings = download_json(model, "tokenizer_config.json");
        let source = settings["chat_template"].as_str().unwrap();
        let template = Template::new(source, Default::default()).unwrap();
        let mut fields = layouts::fields_of(case.clone()).unwrap();
        let conversation = layouts::take_conversation(&mut fields).unwrap().unwrap();
        let rendered = if case["add_generation_prompt"] == true {
            template.prompt(&conversation)
        } else {
            template.render(&conversation)
        };
        assert_eq!(rendered.unwrap(), case["rendered"], "{model}");
    }
}

#[test]
#[ignore = "needs a download; run make test"]
fn the_real_smollm2_reads_well_and_shows_what_q4_0_costs() {
    let record = Sandbox::new().json(&format!(
        "sweep -m hf:{SMOL} -t 1 --chunks 2 -c 256 --axes kld,needle {NEEDLES} --no-floor \
         --no-speed --candidate ctk=f16 --candidate {Q4}"
    ));
    assert_within(
        number(&record["provenance"]["corpus"]["tokens"]),
        17_000.0..,
    );

    let same = &record["candidates"][0];
    // An import with a wrong layout gives a perplexity in the hundreds.
    assert_within(number(&same["kld"]["ppl"]), 5.0..40.0);
    assert_eq!(number(&same["needle"]["score"]), 100.0, "{same}");

    let damaged = &record["candidates"][1];
    assert_within(number(&damaged["kld"]["mean"]), 0.01..0.1);
    assert_eq!(damaged["effective"]["kv_bytes"]["per_token"], 6480);
}

#[test]
#[ignore = "needs a download; run make test"]
fn needles_that_are_all_found_claim_nothing_else() {
    let ran = Sandbox::new().succeeds(&format!(
        "sweep -m hf:{SMOL} -t 1 --axes needle {NEEDLES} --no-floor --no-speed --ctk f16,q8_0"
    ));
    assert_says(&ran.stdout, "100");
    assert_never_says(&ran.stdout, "exactly");
}

#[cfg(unix)]
#[test]
fn no_output_replaces_a_model_or_a_device() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("kv save -m m.gguf -t 1 -p hello -o a.kv");
    std::os::unix::net::UnixListener::bind(sandbox.path("socket")).unwrap();
    let score = format!("score {SHORT} --candidate {Q4}");
    let lines_that_await_a_path = [
        &format!("{score} --save-reference"),
        &format!("{score} --json-out"),
        &format!("{score} --html-out"),
        "profile -m m.gguf -o",
        "kv save -m m.gguf --kv quant=q8_0 -p hello -o",
        "kv export a.kv -o",
    ];
    for line in lines_that_await_a_path {
        sandbox.refuses(&format!("{line} m.gguf"), "is a model");
        sandbox.refuses(&format!("{line} socket"), "a device");
    }
}
