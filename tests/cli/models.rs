use crate::sandbox::*;
use refract::internals::input::data::layouts;
use refract::internals::input::template::Template;
use refract::internals::model::hub::{Kind, Snapshot};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};

const SMOL: &str = "hf:HuggingFaceTB/SmolLM2-135M-Instruct";

/// Serves one repository of these files on loopback, to those who send the token `secret`.
fn hub(sandbox: &mut Sandbox, files: Vec<(&'static str, Vec<u8>)>) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let home = sandbox.path("hf").display().to_string();
    sandbox.variables.extend([
        ("HF_ENDPOINT", format!("http://{}", listener.local_addr().unwrap())),
        ("HF_HUB_CACHE", home),
        ("HF_TOKEN", "secret".into()),
    ]);
    let listing = json!({ "sha": "abc", "siblings": files.iter().map(|file| json!({ "rfilename": file.0 })).collect::<Value>() }).to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request: Vec<String> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let found = files.iter().position(|file| request[0].contains(file.0));
            let body = found.map_or(listing.as_bytes(), |index| &files[index].1);
            let status = if request.iter().any(|line| line.ends_with("Bearer secret")) { 200 } else { 401 };
            let head = format!(
                "HTTP/1.1 {status} X\r\nETag: \"{:040}\"\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                found.unwrap_or(0),
                body.len()
            );
            let _ = stream.write_all(
                &[head.as_bytes(), if request[0].starts_with("HEAD") { &[] } else { body }].concat(),
            );
        }
    });
}

fn fetched(sandbox: &Sandbox, model: &str) -> Vec<u8> {
    std::fs::read(sandbox.exits(0, &format!("fetch {model}")).stdout.trim_end()).unwrap()
}

#[test]
fn wikitext_is_fetched_and_unpacked() {
    let (mut sandbox, mut archive) = (Sandbox::new(), zip::ZipWriter::new(std::io::Cursor::new(Vec::new())));
    for split in ["test", "valid", "train"] {
        archive
            .start_file(format!("wikitext-2-raw/wiki.{split}.raw"), zip::write::SimpleFileOptions::default())
            .unwrap();
        archive.write_all(split.as_bytes()).unwrap();
    }
    hub(&mut sandbox, vec![("wikitext-2-raw-v1.zip", archive.finish().unwrap().into_inner())]);
    assert_eq!(fetched(&sandbox, ""), b"test");
}

#[test]
fn a_split_model_is_downloaded_whole_and_then_found_offline() {
    let (mut sandbox, shards) = (Sandbox::new(), ["s-00001-of-00002.gguf", "s-00002-of-00002.gguf"]);
    sandbox.model("s", Tiny { shards: 2, ..Tiny::default() });
    let files = shards.map(|name| (name, sandbox.bytes(name))).into();
    hub(&mut sandbox, files);
    assert!(fetched(&sandbox, "hf:owner/name") == sandbox.bytes(shards[0]));
    sandbox.refuses("fetch hf:owner/name/other.gguf", "has no file");
    sandbox.variables.push(("HF_TOKEN", "wrong".into()));
    sandbox.refuses("fetch hf:owner/gated", "HF_TOKEN");
    sandbox.variables.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(sandbox.json("chat -m hf:owner/name -t 1 -p Hello -n 2")["finish_reason"], "length");
    sandbox.refuses("fetch hf:owner/absent", "HF_HUB_OFFLINE");
}

#[test]
fn ollamas_models_are_found_on_disk() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.push(("OLLAMA_MODELS", sandbox.path("ollama").display().to_string()));
    let manifest =
        json!({ "layers": [{ "mediaType": "application/vnd.ollama.image.model", "digest": "sha256:01" }] });
    sandbox.write("ollama/manifests/registry.ollama.ai/library/tiny/latest", manifest.to_string());
    sandbox.write("ollama/blobs/sha256-01", sandbox.bytes("m.gguf"));
    assert!(fetched(&sandbox, "ollama:tiny") == sandbox.bytes("m.gguf"));
    sandbox.refuses("fetch ollama:tiny:7b", "ollama pull tiny:7b");
}

#[test]
fn the_importer_refuses_what_it_does_not_know() {
    let (sandbox, real) = (Sandbox::new(), Snapshot::open(Kind::Model, &SMOL[3..]).unwrap());
    let read = |name| std::fs::read(real.get(name).unwrap()).unwrap();
    sandbox.write("folder/tokenizer.json", read("tokenizer.json"));
    sandbox.write("folder/model.safetensors", [&(1u64 << 60).to_le_bytes()[..], b"{}"].concat());
    let cases = [
        ("architectures", json!(["Qwen2ForCausalLM"]), "convert_hf_to_gguf.py"),
        ("rope_scaling", json!({ "rope_type": "yarn", "factor": 4 }), "RoPE scaling yarn"),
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
        let template =
            Template::new(settings["chat_template"].as_str().unwrap(), Default::default()).unwrap();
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
    let record =
        Sandbox::new().json(&format!("sweep -m {SMOL} {flags} --candidate ctk=f16 --candidate {Q4}"));
    let [same, damaged] = [0, 1].map(|cell| &record["candidates"][cell]);
    assert!(number(&record["provenance"]["corpus"]["tokens"]) >= 17_000.0);
    // An import with a wrong layout gives a perplexity in the hundreds.
    assert!(
        (5.0..40.0).contains(&number(&same["kld"]["ppl"])) && number(&same["needle"]["score"]) == 100.0,
        "{same}"
    );
    assert!(
        (0.01..0.1).contains(&mean_kld(&record, 1)) && damaged["effective"]["kv_bytes"]["per_token"] == 6480
    );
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
