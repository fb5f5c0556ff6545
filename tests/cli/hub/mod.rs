//! Downloads, against a stand-in on loopback that answers as the Hugging Face hub does.

mod names;
pub mod stand_in;
mod turns;

use crate::sandbox::*;
use stand_in::Mishap::{CutHalfway, RateLimit};
use stand_in::{File, Hub, TOKEN};
use std::io::{Cursor, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use zip::write::SimpleFileOptions;

/// The bytes of the file whose path `fetch` prints.
pub fn fetched(sandbox: &Sandbox, model: &str) -> Vec<u8> {
    let ran = sandbox.succeeds(&format!("fetch {model}"));
    std::fs::read(ran.stdout.trim_end()).unwrap()
}

#[test]
fn a_download_that_is_redirected_cut_and_limited_fetches_no_byte_twice() {
    let mut sandbox = Sandbox::new();
    let hub = Hub::with_one_model(&mut sandbox);
    hub.state().mishaps = [CutHalfway, RateLimit, CutHalfway].into();
    let model = sandbox.bytes("m.gguf");
    assert_same_bytes(&fetched(&sandbox, "hf:old/name"), &model);

    let state = hub.state();
    assert!(state.mishaps.is_empty(), "not every mishap happened");
    assert_eq!(state.file_bytes_sent, model.len());
    assert!(!state.storage_saw_token, "the token left the hub");
}

#[test]
fn a_download_that_gives_up_names_the_limit_and_is_resumed_later() {
    let mut sandbox = Sandbox::new();
    let hub = Hub::with_one_model(&mut sandbox);
    hub.state().mishaps.push_back(CutHalfway);
    hub.state().mishaps.extend([RateLimit; 5]);
    let gave_up = sandbox.exits(exit::BROKE, "fetch hf:owner/name");
    assert_says(gave_up.stderr, "limits the rate of your requests");

    let model = sandbox.bytes("m.gguf");
    assert_same_bytes(&fetched(&sandbox, "hf:owner/name"), &model);
    assert_eq!(hub.state().file_bytes_sent, model.len());
}

#[test]
#[cfg_attr(windows, ignore = "HOME does not name the home folder there")]
fn the_variables_of_hugging_faces_own_tools_are_read() {
    let mut sandbox = Sandbox::new();
    Hub::with_one_model(&mut sandbox);
    sandbox.write("home/key", format!("{TOKEN}\n"));
    sandbox.set_variable("HOME", sandbox.path("home"));
    sandbox.set_variable("HF_TOKEN", "");
    sandbox.set_variable("HF_TOKEN_PATH", "~/key");
    sandbox.set_variable("HF_HUB_CACHE", "");
    sandbox.set_variable("HUGGINGFACE_HUB_CACHE", "~/models");
    sandbox.succeeds("fetch hf:owner/name");
    assert_eq!(sandbox.listing("home/models"), ["models--owner--name"]);
}

#[test]
fn the_schemes_own_proxy_comes_before_all_proxy() {
    let mut sandbox = Sandbox::new();
    Hub::with_one_model(&mut sandbox);
    let was_asked = Arc::new(AtomicBool::new(false));
    let shared = was_asked.clone();
    let refusing_proxy = http::serve(move |_| {
        shared.store(true, Ordering::SeqCst);
        http::response(403, "", b"")
    });
    let unanswered = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_proxy = format!("socks5://{}", unanswered.local_addr().unwrap());

    let mut command = sandbox.command("fetch hf:owner/name");
    command
        .env("http_proxy", refusing_proxy)
        .env("ALL_PROXY", silent_proxy)
        .env_remove("NO_PROXY")
        .env_remove("no_proxy");
    let ran = Ran::of(command.output().unwrap());
    assert_ne!(ran.code, exit::DONE);
    assert!(was_asked.load(Ordering::SeqCst), "{}", ran.stderr);
}

#[test]
fn drafters_and_importance_matrices_are_no_models() {
    let mut sandbox = Sandbox::new();
    let model = sandbox.bytes("m.gguf");
    let files = vec![
        File::new("mtp-a.gguf", vec![1]),
        File::new("imatrix.gguf", vec![2]),
        File::new("b-imatrix-Q8_0.gguf", model.clone()),
    ];
    for file in &files {
        sandbox.write(&format!("folder/{}", file.name), &file.bytes);
    }
    Hub::start(&mut sandbox, files);
    assert_same_bytes(&fetched(&sandbox, "hf:owner/name"), &model);
    assert_same_bytes(&fetched(&sandbox, "folder"), &model);
}

/// An archive laid out as WikiText-2 is, in which each split holds its own name.
fn wikitext_archive() -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for split in ["test", "valid", "train"] {
        let name = format!("wikitext-2-raw/wiki.{split}.raw");
        archive
            .start_file(name, SimpleFileOptions::default())
            .unwrap();
        archive.write_all(split.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn wikitext_is_fetched_and_unpacked() {
    let mut sandbox = Sandbox::new();
    let archive = File::new("wikitext-2-raw-v1.zip", wikitext_archive());
    Hub::start(&mut sandbox, vec![archive]);
    assert_eq!(fetched(&sandbox, ""), b"test");
}

#[test]
fn a_split_model_is_downloaded_whole_and_then_found_offline() {
    let mut sandbox = Sandbox::new();
    let split = Tiny {
        shards: 2,
        ..Tiny::default()
    };
    sandbox.model("s", split);
    let shards = ["s-00001-of-00002.gguf", "s-00002-of-00002.gguf"];
    let files = shards.map(|name| File::new(name, sandbox.bytes(name)));
    Hub::start(&mut sandbox, files.into());
    let first_shard = sandbox.bytes(shards[0]);
    assert_same_bytes(&fetched(&sandbox, "hf:owner/name"), &first_shard);
    sandbox.refuses("fetch hf:owner/name/other.gguf", "has no file");

    sandbox.set_variable("HF_TOKEN", "wrong");
    sandbox.refuses("fetch hf:owner/gated", "HF_TOKEN");

    sandbox.set_variable("HF_HUB_OFFLINE", "1");
    let answer = sandbox.json("chat -m hf:owner/name -t 1 -p Hello -n 2");
    assert_eq!(answer["finish_reason"], "length");
    sandbox.refuses("fetch hf:owner/absent", "HF_HUB_OFFLINE");
}

#[test]
fn a_task_is_fetched_from_a_data_set() {
    let mut sandbox = Sandbox::new();
    let split = |name: &str, count| {
        let rows = serde_json::Value::from(crate::tasks::questions(count));
        File::new(name, rows.to_string().into())
    };
    let files = vec![
        split("easy/train.json", 9),
        split("easy/test-0.json", 2),
        split("hard/test.json", 4),
    ];
    Hub::start(&mut sandbox, files);

    let score = format!(
        "score -m m.gguf -t 1 --axes task --no-floor --candidate {Q4} --task hf:owner/quiz"
    );
    let record = sandbox.json(&format!("{score}:easy"));
    assert_eq!(crate::tasks::task(&record)["name"], "quiz/easy");
    assert_eq!(crate::tasks::task(&record)["items"], 2);
    sandbox.refuses(&score, "add one of :easy, :hard");
}
