//! Downloads, against a stand-in on loopback that answers as the Hugging Face hub does.

use crate::sandbox::*;
use refract::internals::disk::digest;
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// What goes wrong with one request for a file's bytes.
#[derive(Clone, Copy)]
enum Mishap {
    CutHalfway,
    RateLimit,
}

#[derive(Default)]
struct State {
    files: Vec<(String, Vec<u8>)>,
    mishaps: VecDeque<Mishap>,
    file_bytes_sent: usize,
    storage_saw_token: bool,
}

struct Request {
    is_head: bool,
    path: String,
    first_byte: usize,
    token: Option<String>,
}

impl Request {
    fn read(stream: &TcpStream) -> Self {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let after = |start: &str| lines.iter().find_map(|line| line.strip_prefix(start));
        Self {
            is_head: lines[0].starts_with("HEAD"),
            path: lines[0].split(' ').nth(1).unwrap().into(),
            first_byte: after("range: bytes=")
                .map_or(0, |range| range.trim_end_matches('-').parse().unwrap()),
            token: after("authorization: Bearer ").map(Into::into),
        }
    }
}

fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    [head.as_bytes(), body].concat()
}

impl State {
    /// The repository `old/name` was renamed. Files lie in a storage at another address.
    fn answer_as_hub(&mut self, request: &Request, storage: &str) -> Vec<u8> {
        if request.token.as_deref() != Some("secret") {
            return response(401, "", b"");
        }
        if request.path.contains("/old/") {
            let moved = request.path.replace("/old/", "/owner/");
            return response(307, &format!("Location: {moved}\r\n"), b"");
        }
        let Some(index) = self
            .files
            .iter()
            .position(|(name, _)| request.path.ends_with(name))
        else {
            let siblings: Value = self
                .files
                .iter()
                .map(|(name, _)| json!({ "rfilename": name }))
                .collect();
            return response(
                200,
                "",
                json!({ "sha": "abc", "siblings": siblings })
                    .to_string()
                    .as_bytes(),
            );
        };
        let bytes = &self.files[index].1;
        let headers = format!(
            "Location: {storage}/{index}\r\nX-Linked-Etag: \"{}\"\r\nX-Linked-Size: {}\r\n",
            digest::of_bytes(bytes),
            bytes.len()
        );
        response(302, &headers, b"")
    }

    fn answer_as_storage(&mut self, request: &Request) -> Vec<u8> {
        self.storage_saw_token |= request.token.is_some();
        let own_tag = format!("ETag: \"{}\"\r\n", "f".repeat(64));
        if request.is_head {
            return response(200, &own_tag, b"");
        }
        let file = &self.files[request.path[1..].parse::<usize>().unwrap()].1;
        let rest = &file[request.first_byte..];
        let withheld = match self.mishaps.pop_front() {
            Some(Mishap::RateLimit) => return response(429, "Retry-After: 1\r\n", b""),
            Some(Mishap::CutHalfway) => rest.len() / 2,
            None => 0,
        };
        self.file_bytes_sent += rest.len() - withheld;
        let range = format!(
            "Content-Range: bytes {}-{}/{}\r\n",
            request.first_byte,
            file.len() - 1,
            file.len()
        );
        let mut answer = match request.first_byte {
            0 => response(200, &own_tag, rest),
            _ => response(206, &(own_tag + &range), rest),
        };
        answer.truncate(answer.len() - withheld);
        answer
    }
}

/// Returns the server's URL.
fn serve(mut answer: impl FnMut(&Request) -> Vec<u8> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request = Request::read(&stream);
            // A client may leave early.
            let _ = stream.write_all(&answer(&request));
        }
    });
    url
}

/// Serves one repository of these files, to those who send the token `secret`.
fn hub(sandbox: &mut Sandbox, files: Vec<(&str, Vec<u8>)>) -> Arc<Mutex<State>> {
    let files = files
        .into_iter()
        .map(|(name, bytes)| (name.to_string(), bytes))
        .collect();
    let state = Arc::new(Mutex::new(State {
        files,
        ..State::default()
    }));
    let of_storage = state.clone();
    let storage = serve(move |request| of_storage.lock().unwrap().answer_as_storage(request));
    let of_hub = state.clone();
    let endpoint = serve(move |request| of_hub.lock().unwrap().answer_as_hub(request, &storage));
    let cache = sandbox.path("hf").display().to_string();
    sandbox.variables.extend([
        ("HF_ENDPOINT", endpoint),
        ("HF_HUB_CACHE", cache),
        ("HF_TOKEN", "secret".into()),
    ]);
    state
}

fn hub_with_one_model(sandbox: &mut Sandbox) -> Arc<Mutex<State>> {
    let model = sandbox.bytes("m.gguf");
    hub(sandbox, vec![("m.gguf", model)])
}

pub fn fetched(sandbox: &Sandbox, model: &str) -> Vec<u8> {
    std::fs::read(
        sandbox
            .exits(0, &format!("fetch {model}"))
            .stdout
            .trim_end(),
    )
    .unwrap()
}

#[test]
fn a_download_that_is_redirected_cut_and_limited_fetches_no_byte_twice() {
    let mut sandbox = Sandbox::new();
    let state = hub_with_one_model(&mut sandbox);
    state.lock().unwrap().mishaps =
        [Mishap::CutHalfway, Mishap::RateLimit, Mishap::CutHalfway].into();
    let model = sandbox.bytes("m.gguf");
    assert!(fetched(&sandbox, "hf:old/name") == model);
    let state = state.lock().unwrap();
    assert!(state.mishaps.is_empty());
    assert_eq!(state.file_bytes_sent, model.len());
    assert!(!state.storage_saw_token);
}

#[test]
fn a_download_that_gives_up_names_the_limit_and_is_resumed_later() {
    let mut sandbox = Sandbox::new();
    let state = hub_with_one_model(&mut sandbox);
    state.lock().unwrap().mishaps = [Mishap::CutHalfway]
        .into_iter()
        .chain([Mishap::RateLimit; 5])
        .collect();
    assert_says(
        sandbox.exits(4, "fetch hf:owner/name").stderr,
        "limits the rate of your requests",
    );
    let model = sandbox.bytes("m.gguf");
    assert!(fetched(&sandbox, "hf:owner/name") == model);
    assert_eq!(state.lock().unwrap().file_bytes_sent, model.len());
}

#[test]
fn the_variables_of_hugging_faces_own_tools_are_read() {
    let mut sandbox = Sandbox::new();
    hub_with_one_model(&mut sandbox);
    sandbox.write("home/key", "secret\n");
    sandbox.variables.extend([
        ("HOME", sandbox.path("home").display().to_string()),
        ("HF_TOKEN", String::new()),
        ("HF_TOKEN_PATH", "~/key".into()),
        ("HF_HUB_CACHE", String::new()),
        ("HUGGINGFACE_HUB_CACHE", "~/models".into()),
    ]);
    sandbox.exits(0, "fetch hf:owner/name");
    assert_eq!(sandbox.listing("home/models"), ["models--owner--name"]);
}

#[test]
fn the_schemes_own_proxy_comes_before_all_proxy() {
    let mut sandbox = Sandbox::new();
    hub_with_one_model(&mut sandbox);
    let asked = Arc::new(Mutex::new(false));
    let noted = asked.clone();
    let proxy = serve(move |_| {
        *noted.lock().unwrap() = true;
        response(403, "", b"")
    });
    let unanswered = TcpListener::bind("127.0.0.1:0").unwrap();
    let socks = format!("socks5://{}", unanswered.local_addr().unwrap());
    let mut command = sandbox.command("fetch hf:owner/name");
    command
        .env("http_proxy", proxy)
        .env("ALL_PROXY", socks)
        .env_remove("NO_PROXY")
        .env_remove("no_proxy");
    assert!(!command.output().unwrap().status.success());
    assert!(*asked.lock().unwrap());
}

#[test]
fn drafters_and_importance_matrices_are_no_models() {
    let mut sandbox = Sandbox::new();
    let model = sandbox.bytes("m.gguf");
    let files = vec![
        ("mtp-a.gguf", vec![1]),
        ("imatrix.gguf", vec![2]),
        ("b-imatrix-Q8_0.gguf", model.clone()),
    ];
    for (name, bytes) in &files {
        sandbox.write(&format!("folder/{name}"), bytes);
    }
    hub(&mut sandbox, files);
    assert!(fetched(&sandbox, "hf:owner/name") == model);
    assert!(fetched(&sandbox, "folder") == model);
}

#[test]
fn wikitext_is_fetched_and_unpacked() {
    let (mut sandbox, mut archive) = (
        Sandbox::new(),
        zip::ZipWriter::new(std::io::Cursor::new(Vec::new())),
    );
    for split in ["test", "valid", "train"] {
        archive
            .start_file(
                format!("wikitext-2-raw/wiki.{split}.raw"),
                zip::write::SimpleFileOptions::default(),
            )
            .unwrap();
        archive.write_all(split.as_bytes()).unwrap();
    }
    hub(
        &mut sandbox,
        vec![(
            "wikitext-2-raw-v1.zip",
            archive.finish().unwrap().into_inner(),
        )],
    );
    assert_eq!(fetched(&sandbox, ""), b"test");
}

#[test]
fn a_split_model_is_downloaded_whole_and_then_found_offline() {
    let (mut sandbox, shards) = (
        Sandbox::new(),
        ["s-00001-of-00002.gguf", "s-00002-of-00002.gguf"],
    );
    sandbox.model(
        "s",
        Tiny {
            shards: 2,
            ..Tiny::default()
        },
    );
    let files = shards.map(|name| (name, sandbox.bytes(name))).into();
    hub(&mut sandbox, files);
    assert!(fetched(&sandbox, "hf:owner/name") == sandbox.bytes(shards[0]));
    sandbox.refuses("fetch hf:owner/name/other.gguf", "has no file");
    sandbox.variables.push(("HF_TOKEN", "wrong".into()));
    sandbox.refuses("fetch hf:owner/gated", "HF_TOKEN");
    sandbox.variables.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(
        sandbox.json("chat -m hf:owner/name -t 1 -p Hello -n 2")["finish_reason"],
        "length"
    );
    sandbox.refuses("fetch hf:owner/absent", "HF_HUB_OFFLINE");
}
