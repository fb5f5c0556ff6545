use crate::sandbox::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

struct Server {
    child: Child,
    address: String,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl Server {
    fn start(sandbox: &Sandbox, flags: &str) -> Self {
        let mut child = sandbox
            .command(&format!(
                "serve -m m.gguf -t 1 --port 0 --api-key secret {flags}"
            ))
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map(Result::unwrap)
            .find(|line| line.contains("listening"))
            .unwrap();
        Self {
            child,
            address: line.split('/').nth(2).unwrap().into(),
        }
    }

    /// HTTP/1.0, so that the answer is not chunked and ends with the connection.
    fn send(&self, route: &str, key: &str, body: &str) -> TcpStream {
        let (mut stream, method) = (
            TcpStream::connect(&self.address).unwrap(),
            if body.is_empty() { "GET" } else { "POST" },
        );
        stream.write_all(format!("{method} {route} HTTP/1.0\r\nAuthorization: Bearer {key}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
        stream
    }

    fn ask(&self, route: &str, body: &str) -> (u16, String) {
        answer(self.send(route, "secret", body))
    }

    fn json(&self, route: &str, body: Value) -> Value {
        let (status, text) = self.ask(
            route,
            &if body.is_null() {
                String::new()
            } else {
                body.to_string()
            },
        );
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }
}

fn answer(mut stream: TcpStream) -> (u16, String) {
    let mut text = String::new();
    let _ = stream.read_to_string(&mut text);
    (
        text[9..12].parse().unwrap(),
        text.split_once("\r\n\r\n").unwrap().1.into(),
    )
}

#[test]
fn chat_and_completions_speak_openais_shapes() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "--kv ctk=q8_0");
    let mut request = json!({ "messages": [{ "role": "user", "content": "Hello" }], "max_tokens": 12, "temperature": 0 });
    let whole = server.json("/v1/chat/completions", request.clone());
    assert!(
        whole["usage"]["completion_tokens"] == 12
            && whole["choices"][0]["finish_reason"] == "length"
    );
    (request["stream"], request["stream_options"]) =
        (true.into(), json!({ "include_usage": true }));
    let events = server.ask("/v1/chat/completions", &request.to_string()).1;
    let chunks: Vec<Value> = events
        .strip_suffix("data: [DONE]\n\n")
        .unwrap()
        .split("data: ")
        .skip(1)
        .map(|chunk| serde_json::from_str(chunk).unwrap())
        .collect();
    assert_eq!(
        whole["choices"][0]["message"]["content"],
        chunks
            .iter()
            .filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str())
            .collect::<String>()
    );
    assert!(
        number(&chunks.last().unwrap()["usage"]["prompt_tokens_details"]["cached_tokens"]) > 10.0
    );

    let scored = server.json("/v1/completions", json!({ "prompt": [Vec::from_iter(300..340), vec![5, 6]], "echo": true, "logprobs": 2, "max_tokens": 1, "temperature": 0 }));
    let found = &scored["choices"][0]["logprobs"];
    assert!(
        found["token_logprobs"][0].is_null()
            && found["tokens"].as_array().unwrap().len() == 41
            && scored["usage"]["prompt_tokens"] == 42
    );
    assert_eq!(
        found["top_logprobs"][40]
            .as_object()
            .unwrap()
            .values()
            .map(number)
            .reduce(f64::max),
        found["token_logprobs"][40].as_f64()
    );
    for _ in 0..2 {
        assert_eq!(
            server.json(
                "/v1/completions",
                json!({ "prompt": "12", "echo": true, "max_tokens": 0 })
            )["choices"][0]["text"],
            "12"
        );
    }
    assert_eq!(
        server.json("/v1/models", Value::Null)["data"][0]["id"],
        "m.gguf"
    );
}

#[test]
fn offsets_count_in_the_clients_own_text() {
    let sandbox = Sandbox::new();
    let request = json!({ "prompt": "12", "echo": true, "logprobs": 1, "max_tokens": 0 });
    let answer = Server::start(&sandbox, "").json("/v1/completions", request);
    let found = &answer["choices"][0]["logprobs"];
    assert_eq!(found["tokens"], json!(["1", "2"]));
    assert_eq!(found["text_offset"], json!([0, 1]));
}

#[test]
fn penalties_see_the_whole_answer() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "");
    let complete = |window: usize| {
        let request = json!({
            "prompt": "a", "max_tokens": 300, "temperature": 0, "ignore_eos": true,
            "presence_penalty": 2, "repeat_last_n": window,
        });
        server.json("/v1/completions", request)["choices"][0]["text"].take()
    };
    assert_eq!(complete(64), complete(1000));
}

#[test]
fn what_openai_clients_send_is_taken() {
    let sandbox = Sandbox::new();
    let template = "{% for m in messages if m.role not in ['system', 'user'] %}{{ raise_exception('role') }}{% endfor %}1{{ '234' if verbose }}";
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
    let (status, refusal) = server.ask("/v1/chat/completions", &request.to_string());
    assert_eq!(status, 400);
    assert_says(refusal, "Open WebUI");
    request["tool_choice"] = "none".into();
    let usage = server.json("/v1/chat/completions", request.clone())["usage"].take();
    assert!(number(&usage["total_tokens"]) >= 31.0);
    request["chat_template_kwargs"] = json!({ "verbose": true });
    let verbose = server.json("/v1/chat/completions", request)["usage"].take();
    assert_eq!(
        number(&verbose["prompt_tokens"]),
        number(&usage["prompt_tokens"]) + 3.0
    );
}

#[test]
fn only_an_origin_that_was_named_is_allowed() {
    let sandbox = Sandbox::new();
    let is_allowed = |flags: &str, origin: &str| {
        let server = Server::start(&sandbox, flags);
        let mut stream = TcpStream::connect(&server.address).unwrap();
        let headers = format!("Origin: {origin}\r\nAccess-Control-Request-Method: POST");
        write!(
            stream,
            "OPTIONS /v1/completions HTTP/1.0\r\n{headers}\r\n\r\n"
        )
        .unwrap();
        std::io::read_to_string(stream)
            .unwrap()
            .contains("access-control-allow-origin")
    };
    assert!(is_allowed("--cors http://app.test", "http://app.test"));
    assert!(!is_allowed("--cors http://app.test", "http://other.test"));
    assert!(!is_allowed("", "http://app.test"));
}

#[test]
fn clients_that_stall_give_way() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "--queue 1 --max-body 40KiB");
    let stall = |sent: &str| {
        let mut stream = TcpStream::connect(&server.address).unwrap();
        stream.write_all(sent.as_bytes()).unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    };
    let still_open = |streams: &[TcpStream]| {
        let would_block = |error: std::io::Error| error.kind() == std::io::ErrorKind::WouldBlock;
        streams
            .iter()
            .filter(|stream| stream.peek(&mut [0]).is_err_and(would_block))
            .count()
    };
    let upload = format!(
        "POST /v1/completions HTTP/1.1\r\nContent-Length: 40000\r\n\r\n{}",
        " ".repeat(39_000)
    );
    let uploads: Vec<TcpStream> = (0..50).map(|_| stall(&upload)).collect();
    wait_until(|| still_open(&uploads) <= 17);
    let idle: Vec<TcpStream> = (0..300).map(|_| stall("")).collect();
    server.json("/health", Value::Null);
    assert!(still_open(&idle) <= 257);
}

#[test]
fn bad_and_many_clients_leave_it_healthy() {
    let sandbox = Sandbox::new();
    let mut server = Server::start(&sandbox, "-c 8000 --queue 4 --max-body 40KiB");
    let long = json!({ "prompt": vec![7; 9000] }).to_string();
    let cases = [
        ("{", 400),
        ("{\"prompt\": [99999]}", 400),
        ("{\"prompt\": \"a\", \"temperature\": -1}", 400),
        (&long, 400),
        (&" ".repeat(42_000), 413),
        ("", 405),
    ];
    for (body, expected) in cases {
        let (status, text) = server.ask("/v1/completions", body);
        assert!(
            status == expected
                && serde_json::from_str::<Value>(&text).unwrap()["error"]["message"].is_string(),
            "{status} {text}"
        );
    }
    assert_eq!(
        [
            answer(server.send("/status", "wrong", "")).0,
            answer(server.send("/health", "", "")).0
        ],
        [401, 200]
    );

    let mut endless = server.send(
        "/v1/completions",
        "secret",
        r#"{"prompt": "a", "max_tokens": 7000, "n": 200, "ignore_eos": true, "stream": true}"#,
    );
    endless.read_exact(&mut [0; 400]).unwrap();
    let crowd: Vec<TcpStream> = (0..32)
        .map(|_| {
            server.send(
                "/v1/completions",
                "secret",
                r#"{"prompt": "a", "max_tokens": 2}"#,
            )
        })
        .collect();
    server.json("/health", Value::Null);
    drop(endless);
    let statuses: Vec<u16> = crowd.into_iter().map(|stream| answer(stream).0).collect();
    assert!(
        statuses.contains(&200)
            && statuses.contains(&429)
            && statuses.iter().all(|status| [200, 429].contains(status))
    );
    assert_eq!(server.json("/status", Value::Null)["cancelled"], 1);
    signal(server.child.id(), "TERM");
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
}
