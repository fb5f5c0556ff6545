//! What refract sends, and what it makes of a server that misbehaves.

use super::{RUN, with_prompts};
use crate::sandbox::http::{Request, listen, response, serve};
use crate::sandbox::*;
use crate::serve::server::API_KEY;
use serde_json::json;
use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

fn saying(text: &str) -> Vec<u8> {
    let completion = json!({ "choices": [{ "text": text, "finish_reason": "stop" }] });
    response(200, "", completion.to_string().as_bytes())
}

/// Starts a server that deals with each connection on a thread of its own.
fn serve_at_once(deal: impl Fn(Request, TcpStream) + Send + Sync + 'static) -> String {
    let deal = Arc::new(deal);
    listen(move |listener| {
        for stream in listener.incoming().flatten() {
            let deal = deal.clone();
            std::thread::spawn(move || deal(Request::read(&stream), stream));
        }
    })
}

/// It gets through the probes, and then does this to each prompt.
fn assert_breaks(cause: &str, misbehave: fn(TcpStream)) {
    let url = serve_at_once(move |request, mut stream| {
        if String::from_utf8_lossy(&request.body).contains(r#""max_tokens":48"#) {
            misbehave(stream);
        } else {
            stream.write_all(&saying("Fine.")).unwrap();
        }
    });
    let gate =
        format!("gate {RUN} --no-floor --timeout 3 --min-greedy-match 0 --on-inconclusive pass");
    let ran = with_prompts().exits(exit::BROKE, &format!("{gate} --candidate url={url}"));
    assert_says(ran.stderr, cause);
    assert_never_says(ran.stdout, "PASS");
}

fn send(mut stream: TcpStream, bytes: &[u8]) {
    // The client leaves at the first failure.
    let _ = stream.write_all(bytes);
}

#[test]
fn a_server_that_hangs_or_drips_times_out() {
    assert_breaks("did not answer in 3 s", |_stream| {
        std::thread::sleep(Duration::from_secs(30))
    });
    assert_breaks("did not answer in 3 s", |mut stream| {
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
        while stream.write_all(b" ").is_ok() {
            std::thread::sleep(Duration::from_millis(100));
        }
    });
}

#[test]
fn a_server_that_drops_every_connection_is_given_up() {
    assert_breaks("dropped the connection", |stream| {
        send(stream, &saying("Cut short.")[..70])
    });
}

#[test]
fn a_flood_nan_or_nothing_is_an_error() {
    assert_breaks("far more than was asked for", |mut stream| {
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
        while stream.write_all(&[b' '; 1 << 16]).is_ok() {}
    });
    assert_breaks("holds NaN", |stream| {
        send(stream, &response(200, "", br#"{"logprob": NaN}"#))
    });
    assert_breaks("reply is empty", |stream| {
        send(stream, &response(200, "", b""))
    });
    assert_breaks("holds no answer", |stream| {
        send(stream, &response(200, "", br#"{"choices": []}"#))
    });
    assert_breaks("wrote nothing", |stream| send(stream, &saying("")));
}

#[test]
fn prompts_follow_no_redirect_and_take_no_proxy() {
    let visits = Arc::new(AtomicUsize::new(0));
    let counted = visits.clone();
    let elsewhere = serve(move |_| {
        counted.fetch_add(1, Ordering::SeqCst);
        saying("Caught.")
    });
    let location = format!("Location: {elsewhere}/v1/models\r\n");
    let url = serve(move |_| response(307, &location, b""));
    let mut sandbox = with_prompts();
    sandbox.set_variable("http_proxy", &elsewhere);
    sandbox.set_variable("no_proxy", "");
    sandbox.set_variable("NO_PROXY", "");
    let ran = sandbox.exits(exit::BROKE, &format!("score {RUN} --candidate url={url}"));
    assert_says(ran.stderr, "prompts go only to the URL");
    assert_eq!(visits.load(Ordering::SeqCst), 0);
}

#[test]
fn only_its_own_key_is_sent_and_none_is_ever_written() {
    let keys = Arc::new(Mutex::new(Vec::new()));
    let seen = keys.clone();
    let url = serve(move |request| {
        seen.lock().unwrap().push(request.token.clone());
        saying(&format!("Your key is {:?}.", request.token))
    });
    let mut sandbox = with_prompts();
    let line = format!("score {RUN} -v --no-floor --candidate url={url} --out out");
    let ran = sandbox.succeeds(&line);
    assert_says(sandbox.text("out/run.json"), "[key]");
    assert_never_says(ran.stdout + &ran.stderr, API_KEY);
    for file in walkdir::WalkDir::new(sandbox.path(""))
        .into_iter()
        .flatten()
    {
        let bytes = std::fs::read(file.path()).unwrap_or_default();
        assert!(
            !String::from_utf8_lossy(&bytes).contains(API_KEY),
            "{file:?}"
        );
    }
    assert!(
        keys.lock()
            .unwrap()
            .drain(..)
            .all(|key| key.as_deref() == Some(API_KEY))
    );

    sandbox.set_variable("REFRACT_ENDPOINT_KEY", "");
    sandbox.set_variable("OPENAI_API_KEY", "another-programs-key");
    sandbox.succeeds(&line);
    assert!(keys.lock().unwrap().iter().all(Option::is_none));
}

#[test]
fn a_retry_waits_as_long_as_it_is_told() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let seen = times.clone();
    let url = serve(move |_| {
        let mut times = seen.lock().unwrap();
        times.push(Instant::now());
        if times.len() == 1 {
            response(429, "Retry-After: 2\r\n", b"")
        } else {
            saying("Fine.")
        }
    });
    with_prompts().succeeds(&format!("score {RUN} --no-floor --candidate url={url}"));
    let times = times.lock().unwrap();
    assert_within(times[1] - times[0], Duration::from_secs(2)..);
}

#[test]
fn no_more_requests_are_open_than_was_asked() {
    let open = Arc::new(AtomicUsize::new(0));
    let most = Arc::new(AtomicUsize::new(0));
    let seen = most.clone();
    let url = serve_at_once(move |_, stream| {
        seen.fetch_max(open.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        std::thread::sleep(Duration::from_millis(100));
        open.fetch_sub(1, Ordering::SeqCst);
        send(stream, &saying("Fine."));
    });
    with_prompts().succeeds(&format!(
        "score {RUN} --no-floor --candidate url={url},concurrency=3"
    ));
    assert_within(most.load(Ordering::SeqCst), 2..=3);
}
