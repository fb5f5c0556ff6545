use crate::hub::fetched;
use crate::sandbox::*;
use refract::internals::input::data::layouts;
use refract::internals::input::template::Template;
use refract::internals::model::hub::{Kind, Snapshot};
use serde_json::{Value, json};

const SMOL: &str = "hf:HuggingFaceTB/SmolLM2-135M-Instruct";

#[test]
fn ollamas_models_are_found_on_disk() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.push((
        "OLLAMA_MODELS",
        sandbox.path("ollama").display().to_string(),
    ));
    let manifest = json!({ "layers": [{ "mediaType": "application/vnd.ollama.image.model", "digest": "sha256:01" }] });
    sandbox.write(
        "ollama/manifests/registry.ollama.ai/library/tiny/latest",
        manifest.to_string(),
    );
    sandbox.write("ollama/blobs/sha256-01", sandbox.bytes("m.gguf"));
    assert!(fetched(&sandbox, "ollama:tiny") == sandbox.bytes("m.gguf"));
    sandbox.refuses("fetch ollama:tiny:7b", "ollama pull tiny:7b");

    sandbox.with_header("ollama/blobs/sha256-01", |header| {
        header.0.retain(|(key, _)| key != "tokenizer.ggml.pre")
    });
    let record = sandbox.json(&format!(
        "score -m ollama:Tiny -t 1 -c 64 --chunks 2 --axes kld --candidate {Q4}"
    ));
    assert_eq!(record["provenance"]["model"]["name"], "ollama:Tiny");
    assert_says(&record["warnings"], "lacks tokenizer.ggml.pre");
    sandbox.with_header("ollama/blobs/sha256-01", |header| {
        header.set("general.architecture", "gptoss")
    });
    sandbox.refuses("chat -m ollama:tiny -p Hi", "Ollama");
}

#[test]
fn the_importer_refuses_what_it_does_not_know() {
    let (sandbox, real) = (
        Sandbox::new(),
        Snapshot::open(Kind::Model, &SMOL[3..]).unwrap(),
    );
    let read = |name| std::fs::read(real.get(name).unwrap()).unwrap();
    sandbox.write("folder/tokenizer.json", read("tokenizer.json"));
    sandbox.write(
        "folder/model.safetensors",
        [&(1u64 << 60).to_le_bytes()[..], b"{}"].concat(),
    );
    let cases = [
        (
            "architectures",
            json!(["Qwen2ForCausalLM"]),
            "convert_hf_to_gguf.py",
        ),
        (
            "rope_scaling",
            json!({ "rope_type": "yarn", "factor": 4 }),
            "RoPE scaling yarn",
        ),
        ("vocab_size", json!(4_000_000_000u32), "impossible"),
        ("model_type", json!("llama"), "truncated or damaged"),
    ];
    for (key, value, cause) in cases {
        let mut config: Value = serde_json::from_slice(&read("config.json")).unwrap();
        config[key] = value;
        sandbox.write("folder/config.json", config.to_string());
        sandbox.refuses("fetch folder", cause);
    }
}

#[test]
fn templates_render_as_in_transformers() {
    let captured: Value = serde_json::from_slice(&fixture("templates.json")).unwrap();
    for case in captured["cases"].as_array().unwrap() {
        let settings = Snapshot::open(Kind::Model, case["model"].as_str().unwrap())
            .unwrap()
            .get("tokenizer_config.json")
            .unwrap();
        let settings: Value = serde_json::from_slice(&std::fs::read(settings).unwrap()).unwrap();
        let template = Template::new(
            settings["chat_template"].as_str().unwrap(),
            Default::default(),
        )
        .unwrap();
        let mut fields = layouts::fields_of(case.clone()).unwrap();
        let conversation = layouts::take_conversation(&mut fields).unwrap().unwrap();
        let rendered = if case["add_generation_prompt"] == true {
            template.prompt(&conversation)
        } else {
            template.render(&conversation)
        };
        assert_eq!(rendered.unwrap(), case["rendered"]);
    }
}

#[test]
fn the_real_smollm2_reads_well_and_shows_what_q4_0_costs() {
    let flags = "-t 1 --chunks 2 -c 256 --axes kld,needle --needle-lengths 256 --needle-depths 50 --needle-trials 2 --no-floor --no-speed";
    let record = Sandbox::new().json(&format!(
        "sweep -m {SMOL} {flags} --candidate ctk=f16 --candidate {Q4}"
    ));
    let [same, damaged] = [0, 1].map(|cell| &record["candidates"][cell]);
    assert!(number(&record["provenance"]["corpus"]["tokens"]) >= 17_000.0);
    // An import with a wrong layout gives a perplexity in the hundreds.
    assert!(
        (5.0..40.0).contains(&number(&same["kld"]["ppl"]))
            && number(&same["needle"]["score"]) == 100.0,
        "{same}"
    );
    assert!(
        (0.01..0.1).contains(&mean_kld(&record, 1))
            && damaged["effective"]["kv_bytes"]["per_token"] == 6480
    );
}

#[test]
fn needles_that_are_all_found_claim_nothing_else() {
    let flags = "-t 1 --axes needle --needle-lengths 256 --needle-depths 50 --needle-trials 2 --no-floor --no-speed";
    let ran = Sandbox::new().exits(0, &format!("sweep -m {SMOL} {flags} --ctk f16,q8_0"));
    assert_says(&ran.stdout, "100");
    assert_never_says(&ran.stdout, "exactly");
}

#[test]
fn no_output_replaces_a_model_or_a_device() {
    let (sandbox, score) = (Sandbox::new(), format!("score {SHORT} --candidate {Q4}"));
    sandbox.exits(0, "kv save -m m.gguf -t 1 -p hello -o a.kv");
    std::os::unix::net::UnixListener::bind(sandbox.path("socket")).unwrap();
    let writers = [
        format!("{score} --save-reference"),
        format!("{score} --json-out"),
        format!("{score} --html-out"),
        "profile -m m.gguf -o".into(),
        "kv save -m m.gguf --kv quant=q8_0 -p hello -o".into(),
        "kv export a.kv -o".into(),
    ];
    for writer in writers {
        sandbox.refuses(&format!("{writer} m.gguf"), "is a model");
        sandbox.refuses(&format!("{writer} socket"), "a device");
    }
}
