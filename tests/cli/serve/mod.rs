//! The HTTP server, as OpenAI's clients and careless ones meet it.

pub mod server;

use crate::sandbox::*;
use crate::suppression::{allow_only_small_letters, assert_small_letters};
use serde_json::{Value, json};
use server::{API_KEY, Reply, Server};
use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";

fn assert_chat_streams_what_it_answers_whole(server: &Server) {
    let mut request = json!({
        "messages": [{ "role": "user", "content": "Hello" }],
        "max_tokens": 12,
        "temperature": 0,
    });
    let whole = server.post(CHAT, &request);
    assert_eq!(whole["usage"]["completion_tokens"], 12);
    assert_eq!(whole["choices"][0]["finish_reason"], "length");

    request["stream"] = true.into();
    request["stream_options"] = json!({ "include_usage": true });
    let events = server.ask(CHAT, &request.to_string()).events();
    let streamed: String = events
        .iter()
        .filter_map(|event| event["choices"][0]["delta"]["content"].as_str())
        .collect();
    assert_eq!(whole["choices"][0]["message"]["content"], streamed);
    let usage = &events.last().unwrap()["usage"];
    assert_above(
        number(&usage["prompt_tokens_details"]["cached_tokens"]),
        10.0,
    );
}

fn assert_prompts_of_tokens_are_scored(server: &Server) {
    let request = json!({
        "prompt": [Vec::from_iter(300..340), vec![5, 6]],
        "echo": true,
        "logprobs": 2,
        "max_tokens": 1,
        "temperature": 0,
    });
    let scored = server.post(COMPLETIONS, &request);
    assert_eq!(scored["usage"]["prompt_tokens"], 42);
    let logprobs = &scored["choices"][0]["logprobs"];
    assert_eq!(logprobs["token_logprobs"][0], Value::Null);
    assert_eq!(items(&logprobs["tokens"]).len(), 41);

    // The one token after the prompt's forty was chosen greedily.
    let alternatives = logprobs["top_logprobs"][40].as_object().unwrap();
    let best = alternatives.values().map(number).reduce(f64::max);
    assert_eq!(logprobs["token_logprobs"][40].as_f64(), best);
}

#[test]
fn chat_and_completions_speak_openais_shapes() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "--kv ctk=q8_0");
    assert_chat_streams_what_it_answers_whole(&server);
    assert_prompts_of_tokens_are_scored(&server);
    // The second time, the prompt is in the cache.
    let echo = json!({ "prompt": "12", "echo": true, "max_tokens": 0 });
    for _ in 0..2 {
        assert_eq!(server.post(COMPLETIONS, &echo)["choices"][0]["text"], "12");
    }
    assert_eq!(server.get("/v1/models")["data"][0]["id"], "m.gguf");
}

#[test]
fn offsets_count_in_the_clients_own_text() {
    let sandbox = Sandbox::new();
    let request = json!({ "prompt": "12", "echo": true, "logprobs": 1, "max_tokens": 0 });
    let answer = Server::start(&sandbox, "").post(COMPLETIONS, &request);
    let logprobs = &answer["choices"][0]["logprobs"];
    assert_eq!(logprobs["tokens"], json!(["1", "2"]));
    assert_eq!(logprobs["text_offset"], json!([0, 1]));
}

#[test]
fn suppressed_tokens_are_never_served() {
    let sandbox = Sandbox::new();
    allow_only_small_letters(&sandbox);
    let request = json!({ "prompt": "Hello", "max_tokens": 20, "temperature": 1 });
    let answer = Server::start(&sandbox, "").post(COMPLETIONS, &request);
    assert_small_letters(&answer["choices"][0]["text"], 20);
}

#[test]
fn each_architecture_answers_alike_whatever_its_cache_held_before() {
    for family in Family::RELEASED {
        let sandbox = Sandbox::with(of_family(family));
        let server = Server::start(&sandbox, "");
        let first_log_prob = |prompt: &[u32]| {
            let request =
                json!({ "prompt": prompt, "max_tokens": 8, "temperature": 0, "logprobs": 1 });
            let answer = server.post(COMPLETIONS, &request);
            number(&answer["choices"][0]["logprobs"]["token_logprobs"][0])
        };
        let prompt = Vec::from_iter(300..450);
        let afresh = first_log_prob(&prompt);
        // These leave the cache with less of the prompt, with more, and with another end.
        let other_end = [&prompt[..140], &[7; 20]].concat();
        for before in [&prompt[..100], &Vec::from_iter(300..500), &other_end] {
            first_log_prob(before);
            assert_near(first_log_prob(&prompt), afresh, 0.05);
        }
    }
}

#[test]
fn penalties_see_the_whole_answer() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "");
    let text_with_window = |window: usize| {
        let request = json!({
            "prompt": "a",
            "max_tokens": 300,
            "temperature": 0,
            "ignore_eos": true,
            "presence_penalty": 2,
            "repeat_last_n": window,
        });
        server.post(COMPLETIONS, &request)["choices"][0]["text"].take()
    };
    assert_eq!(text_with_window(64), text_with_window(1000));
}

#[test]
fn what_openai_clients_send_is_taken() {
    let sandbox = Sandbox::new();
    // It knows no role `developer`, and writes three more tokens if it is told to be verbose.
    let template = "{% for m in messages if m.role not in ['system', 'user'] %}\
                    {{ raise_exception('role') }}\
                    {% endfor %}\
                    1{{ '234' if verbose }}";
    sandbox.with_header("m.gguf", |header| {
        header.set("tokenizer.chat_template", template)
    });
    let server = Server::start(&sandbox, "-c 32");
    let mut request = json!({
        "messages": [{ "role": "developer", "content": "a" }, { "role": "user", "content": "b" }],
        "tools": [{ "type": "function", "function": { "name": "f" } }],
        "max_tokens": -1,
        "ignore_eos": true,
    });
    let refusal = server.ask(CHAT, &request.to_string());
    assert_eq!(refusal.status, 400);
    assert_says(refusal.body, "Open WebUI");

    request["tool_choice"] = "none".into();
    let usage = server.post(CHAT, &request)["usage"].take();
    // Without a limit, the answer fills the context.
    assert_within(number(&usage["total_tokens"]), 31.0..);

    request["chat_template_kwargs"] = json!({ "verbose": true });
    let verbose = server.post(CHAT, &request)["usage"].take();
    let more_tokens = number(&verbose["prompt_tokens"]) - number(&usage["prompt_tokens"]);
    assert_eq!(more_tokens, 3.0);
}

/// Whether a browser at `origin` would be let in.
fn allows(server: &Server, origin: &str) -> bool {
    let preflight = server.send_raw(&format!(
        "OPTIONS {COMPLETIONS} HTTP/1.0\r\n\
         Origin: {origin}\r\n\
         Access-Control-Request-Method: POST\r\n\
         \r\n"
    ));
    let reply = std::io::read_to_string(preflight).unwrap();
    reply.contains("access-control-allow-origin")
}

#[test]
fn only_an_origin_that_was_named_is_allowed() {
    let sandbox = Sandbox::new();
    let with_origin = Server::start(&sandbox, "--cors http://app.test");
    assert!(allows(&with_origin, "http://app.test"));
    assert!(!allows(&with_origin, "http://other.test"));
    let without = Server::start(&sandbox, "");
    assert!(!allows(&without, "http://app.test"));
}

/// Clients that each send this text, and then nothing more.
fn stalled_clients(server: &Server, count: usize, text: &str) -> Vec<TcpStream> {
    let mut clients = Vec::new();
    for _ in 0..count {
        let client = server.send_raw(text);
        client.set_nonblocking(true).unwrap();
        clients.push(client);
    }
    clients
}

/// How many clients the server has neither answered nor dropped.
fn still_waiting(clients: &[TcpStream]) -> usize {
    let is_waiting = |client: &&TcpStream| match client.peek(&mut [0]) {
        Ok(_) => false,
        Err(error) => error.kind() == ErrorKind::WouldBlock,
    };
    clients.iter().filter(is_waiting).count()
}

/// All that comes before the body of a completion request.
fn head_of_upload(key: &str, length: usize) -> String {
    format!(
        "POST {COMPLETIONS} HTTP/1.1\r\n\
         Authorization: Bearer {key}\r\n\
         Content-Length: {length}\r\n\
         \r\n"
    )
}

#[test]
fn a_wrong_key_is_refused_before_the_body_is_read() {
    const BODY_BYTES: usize = 1 << 20;
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "");
    let mut client = server.send_raw(&head_of_upload("wrong", BODY_BYTES));
    let mut opening = [0; 12];
    client.read_exact(&mut opening).unwrap();
    assert_eq!(&opening, b"HTTP/1.1 401");

    // A client that sends its body all the same keeps its connection.
    client.write_all(&vec![b' '; BODY_BYTES]).unwrap();
    client.write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
    let rest = std::io::read_to_string(client).unwrap();
    assert_says(&rest, "the API key is missing or wrong");
    assert_says(&rest, r#"{"status":"ok"}"#);
}

#[test]
fn clients_that_stall_give_way() {
    const MOST_UPLOADS: usize = 17;
    const MOST_CONNECTIONS: usize = 257;
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "--queue 1 --max-body 40KiB");
    let most_of_a_body = " ".repeat(39_000);
    let upload = head_of_upload(API_KEY, 40_000) + &most_of_a_body;
    let uploading = stalled_clients(&server, 50, &upload);
    wait_until(|| still_waiting(&uploading) <= MOST_UPLOADS);

    let idle = stalled_clients(&server, 300, "");
    server.get("/health");
    assert_within(still_waiting(&idle), ..=MOST_CONNECTIONS);
}

fn assert_bad_requests_are_explained(server: &Server) {
    let past_the_context = json!({ "prompt": vec![7; 9000] }).to_string();
    let past_the_body_limit = " ".repeat(42_000);
    let cases = [
        ("{", 400),
        (r#"{"prompt": [99999]}"#, 400),
        (r#"{"prompt": "a", "temperature": -1}"#, 400),
        (&past_the_context, 400),
        (&past_the_body_limit, 413),
        ("", 405),
    ];
    for (body, status) in cases {
        let reply = server.ask(COMPLETIONS, body);
        assert_eq!(reply.status, status, "{}", reply.body);
        assert!(
            reply.json()["error"]["message"].is_string(),
            "{}",
            reply.body
        );
    }
}

/// A crowd arrives while one client holds the model. Some wait until that client leaves, and the
/// rest are turned away.
fn assert_a_crowd_is_queued_or_turned_away(server: &Server) {
    let endless =
        r#"{"prompt": "a", "max_tokens": 7000, "n": 200, "ignore_eos": true, "stream": true}"#;
    let mut hog = server.send(COMPLETIONS, API_KEY, endless);
    hog.read_exact(&mut [0; 400]).unwrap();
    let short = r#"{"prompt": "a", "max_tokens": 2}"#;
    let crowd: Vec<TcpStream> = (0..32)
        .map(|_| server.send(COMPLETIONS, API_KEY, short))
        .collect();
    server.get("/health");
    drop(hog);

    let statuses: BTreeSet<u16> = crowd
        .into_iter()
        .map(|client| Reply::read(client).status)
        .collect();
    assert_eq!(statuses, BTreeSet::from([200, 429]));
    assert_eq!(server.get("/status")["cancelled"], 1);
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn bad_and_many_clients_leave_it_healthy() {
    let sandbox = Sandbox::new();
    let mut server = Server::start(&sandbox, "-c 8000 --queue 4 --max-body 40KiB");
    assert_bad_requests_are_explained(&server);
    let with_wrong_key = Reply::read(server.send("/status", "wrong", ""));
    assert_eq!(with_wrong_key.status, 401);
    let health_without_key = Reply::read(server.send("/health", "", ""));
    assert_eq!(health_without_key.status, 200);
    assert_a_crowd_is_queued_or_turned_away(&server);
    assert_eq!(server.terminate(), Some(exit::DONE));
}
