//! The memory that `pick` states, against what the llama-server command that it prints takes.

use crate::bench::{Bench, DENSE, MIB, MOE, number, tool};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const ANSWER_TOKENS: usize = 8;
/// llama-server listens on a socket file if its name ends like this.
const SOCKET: &str = "server.sock";

/// A model, its preset, its cache and its context. The server's build is slow on experts, and
/// aborts on Granite's if K and V are both quantized.
const CASES: [(&str, Option<&str>, &str, usize); 3] = [
    (DENSE, None, "ctk=f16,ctv=f16", 4096),
    (DENSE, Some("q4_0"), "ctk=q4_0,ctv=q4_0", 1024),
    (MOE, Some("q4_k_m"), "ctk=q8_0,ctv=f16", 768),
];

pub fn server(bench: &Bench) -> Result<()> {
    for (name, quant, cache, ctx) in CASES {
        let model = bench.model(name, quant)?;
        let path = shlex::try_quote(model.path().to_str().context("the path is not UTF-8")?)?;
        let picked = bench.ours(&format!(
            "pick -m {path} --candidate {cache} --at-ctx {ctx} --max-memory 1TiB -c 64 --chunks 2 \
             --no-floor --no-depth-check --json"
        ))?;
        let stated = number(&picked.json["candidates"][0]["effective"]["memory_bytes"])?;
        // Its first line may copy the model out of the cache.
        let command = picked.json["verdict"]["settings"]
            .as_str()
            .and_then(|lines| lines.lines().last());
        let link = bench.folder().join(model.name());
        if !link.exists() {
            std::os::unix::fs::symlink(model.path(), link)?;
        }
        let taken = peak_when_full(bench, command.context("pick chose nothing")?, ctx)?;
        println!(
            "  {}, {cache}, {ctx} tokens: stated over taken, MiB: {:.0} / {:.0} = {:.3}",
            model.name(),
            stated / MIB,
            taken / MIB,
            stated / taken
        );
    }
    Ok(())
}

/// Is ended when it is dropped.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The most that the server has had resident, once it has answered at the end of its context.
fn peak_when_full(bench: &Bench, command: &str, ctx: usize) -> Result<f64> {
    let socket = bench.folder().join(SOCKET);
    let _ = std::fs::remove_file(&socket);
    let child = Command::new("/bin/sh")
        .arg("-c")
        .arg(format!("exec /usr/bin/env {command} --host {SOCKET}"))
        .env("PATH", tool("llama-9222/bin"))
        .current_dir(bench.folder())
        .stderr(Stdio::null())
        .spawn()?;
    let mut server = Server(child);

    // Ordinary tokens, and varied enough to reach every expert.
    let prompt = Vec::from_iter((1..ctx - ANSWER_TOKENS).map(|place| 1000 + 7 * place));
    let request = json!({"prompt": prompt, "n_predict": ANSWER_TOKENS, "ignore_eos": true});
    while !is_answered(&socket, &request) {
        ensure!(server.0.try_wait()?.is_none(), "it ended: {command}");
        std::thread::sleep(Duration::from_millis(500));
    }

    let status = std::fs::read_to_string(format!("/proc/{}/status", server.0.id()))?;
    let mut words = status
        .split_whitespace()
        .skip_while(|word| *word != "VmHWM:");
    let peak_kib: f64 = words.nth(1).context("it has no peak")?.parse()?;
    Ok(1024.0 * peak_kib)
}

/// False while the server is still loading.
fn is_answered(socket: &Path, request: &Value) -> bool {
    let exchange = || -> std::io::Result<String> {
        let mut stream = UnixStream::connect(socket)?;
        let body = request.to_string();
        write!(
            stream,
            "POST /completion HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply)?;
        Ok(String::from_utf8_lossy(&reply).into())
    };
    exchange().is_ok_and(|reply| reply.starts_with("HTTP/1.1 200"))
}
