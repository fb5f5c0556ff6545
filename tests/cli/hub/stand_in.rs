//! Two servers that answer as the Hugging Face hub and the storage behind it do.

use crate::sandbox::Sandbox;
use crate::sandbox::http::{Request, response, serve};
use refract::internals::disk::digest;
use serde_json::{Value, json};
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

/// The only token that the hub accepts.
pub const TOKEN: &str = "secret";

/// The commit of every repository that nothing was published to.
const DEFAULT_COMMIT: &str = "abc";

/// What goes wrong with one request for a file's bytes.
#[derive(Clone, Copy)]
pub enum Mishap {
    CutHalfway,
    RateLimit,
}

/// A file of a repository.
#[derive(Clone)]
pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
    commit: String,
}

impl File {
    pub fn new(name: &str, bytes: Vec<u8>) -> Self {
        Self {
            name: name.into(),
            bytes,
            commit: DEFAULT_COMMIT.into(),
        }
    }
}

/// What the servers hold, and what they have seen.
#[derive(Default)]
pub struct State {
    files: Vec<File>,
    /// By the path of their listing.
    commits: HashMap<String, String>,
    pub listings_sent: usize,
    /// For the next requests, in order.
    pub mishaps: VecDeque<Mishap>,
    pub file_bytes_sent: usize,
    pub storage_saw_token: bool,
}

impl State {
    /// The owner `old` is now called `owner`. A request for a file is sent on to `storage`.
    fn answer_as_hub(&mut self, request: &Request, storage: &str) -> Vec<u8> {
        if request.token.as_deref() != Some(TOKEN) {
            return response(401, "", b"");
        }
        if request.path.contains("/old/") {
            let moved = request.path.replace("/old/", "/owner/");
            return response(307, &format!("Location: {moved}\r\n"), b"");
        }
        if request.path.starts_with("/api/") {
            return self.listing(&request.path);
        }
        let is_asked_for = |file: &File| {
            let ending = format!("/resolve/{}/{}", file.commit, file.name);
            request.path.ends_with(&ending)
        };
        match self.files.iter().position(is_asked_for) {
            Some(index) => self.redirection(index, storage),
            None => response(404, "", b""),
        }
    }

    fn listing(&mut self, path: &str) -> Vec<u8> {
        self.listings_sent += 1;
        let commit = match self.commits.get(path) {
            Some(commit) => commit,
            None if path.ends_with("/revision/main") => DEFAULT_COMMIT,
            None => return response(404, "", b""),
        };
        let siblings: Value = self
            .files
            .iter()
            .filter(|file| file.commit == commit)
            .map(|file| json!({ "rfilename": file.name }))
            .collect();
        let body = json!({ "sha": commit, "siblings": siblings });
        response(200, "", body.to_string().as_bytes())
    }

    /// The storage knows a file by its index.
    fn redirection(&self, index: usize, storage: &str) -> Vec<u8> {
        let bytes = &self.files[index].bytes;
        let hash = digest::of_bytes(bytes);
        let size = bytes.len();
        let headers = format!(
            "Location: {storage}/{index}\r\nX-Linked-Etag: \"{hash}\"\r\nX-Linked-Size: {size}\r\n"
        );
        response(302, &headers, b"")
    }

    fn answer_as_storage(&mut self, request: &Request) -> Vec<u8> {
        self.storage_saw_token |= request.token.is_some();
        // It looks like the file's hash, but is not.
        let own_tag = format!("ETag: \"{}\"\r\n", "f".repeat(64));
        if request.is_head {
            return response(200, &own_tag, b"");
        }
        let index: usize = request.path[1..].parse().unwrap();
        let file = &self.files[index].bytes;
        let first = request.first_byte;
        let rest = &file[first..];
        let withheld = match self.mishaps.pop_front() {
            Some(Mishap::RateLimit) => return response(429, "Retry-After: 1\r\n", b""),
            Some(Mishap::CutHalfway) => rest.len() / 2,
            None => 0,
        };
        let mut answer = if first == 0 {
            response(200, &own_tag, rest)
        } else {
            let size = file.len();
            let last = size - 1;
            let headers = format!("{own_tag}Content-Range: bytes {first}-{last}/{size}\r\n");
            response(206, &headers, rest)
        };
        answer.truncate(answer.len() - withheld);
        self.file_bytes_sent += rest.len() - withheld;
        answer
    }
}

/// The running servers. A repository holds the files that they started with, until others are
/// published to it.
#[derive(Clone)]
pub struct Hub {
    state: Arc<Mutex<State>>,
}

impl Hub {
    /// Starts the servers, and points the sandbox's commands at them.
    pub fn start(sandbox: &mut Sandbox, files: Vec<File>) -> Self {
        let state = State {
            files,
            ..State::default()
        };
        let hub = Self {
            state: Arc::new(Mutex::new(state)),
        };
        let shared = hub.clone();
        let storage = serve(move |request| shared.state().answer_as_storage(request));
        let shared = hub.clone();
        let endpoint = serve(move |request| shared.state().answer_as_hub(request, &storage));
        sandbox.set_variable("HF_ENDPOINT", endpoint);
        sandbox.set_variable("HF_HUB_CACHE", sandbox.path("hf"));
        sandbox.set_variable("HF_TOKEN", TOKEN);
        // Someone who runs the tests offline may have set these.
        sandbox.set_variable("HF_HUB_OFFLINE", "");
        sandbox.set_variable("TRANSFORMERS_OFFLINE", "");
        hub
    }

    /// Starts a hub that holds the sandbox's `m.gguf` alone.
    pub fn with_one_model(sandbox: &mut Sandbox) -> Self {
        let model = File::new("m.gguf", sandbox.bytes("m.gguf"));
        Self::start(sandbox, vec![model])
    }

    /// Moves a branch or a tag to a new commit that holds these files, and gives the commit.
    pub fn publish(&self, repository: &str, revision: &str, files: Vec<File>) -> String {
        let mut state = self.state();
        let commit = format!("{:.40}", digest::of_value(&state.files.len()));
        for name in [&revision.replace('/', "%2F"), &commit] {
            let path = format!("/api/models/{repository}/revision/{name}");
            state.commits.insert(path, commit.clone());
        }
        for mut file in files {
            file.commit = commit.clone();
            state.files.push(file);
        }
        commit
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}
