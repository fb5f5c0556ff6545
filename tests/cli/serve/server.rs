//! A running `refract serve`, and a client that speaks plain HTTP to it.

use crate::sandbox::{Sandbox, signal};
use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

pub const API_KEY: &str = "a-secret-key";

/// A server of `m.gguf` on a free port. Dropping it kills it.
pub struct Server {
    child: Child,
    address: String,
}

impl Drop for Server {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Server {
    /// Returns once it listens.
    pub fn start(sandbox: &Sandbox, flags: &str) -> Self {
        let line = format!("serve -m m.gguf -t 1 --port 0 --api-key {API_KEY} {flags}");
        let mut command = sandbox.command(&line);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        let announcement = log
            .lines()
            .map(Result::unwrap)
            .find(|line| line.contains("listening"))
            .unwrap();
        // It holds a URL, `http://ADDRESS/...`.
        let address = announcement.split('/').nth(2).unwrap().into();
        Self { child, address }
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// Asks it to end, and gives its exit code.
    pub fn terminate(&mut self) -> Option<i32> {
        signal(self.child.id(), "TERM");
        self.child.wait().unwrap().code()
    }

    /// Opens a connection, and sends this text as it is.
    pub fn send_raw(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    /// Sends a POST, or a GET if there is no body, and leaves the reply unread. It speaks HTTP/1.0,
    /// so that the reply is not chunked and ends with the connection.
    pub fn send(&self, route: &str, key: &str, body: &str) -> TcpStream {
        let method = if body.is_empty() { "GET" } else { "POST" };
        let length = body.len();
        self.send_raw(&format!(
            "{method} {route} HTTP/1.0\r\n\
             Authorization: Bearer {key}\r\n\
             Content-Length: {length}\r\n\
             \r\n\
             {body}"
        ))
    }

    /// Sends a request with the right key, and reads the reply.
    pub fn ask(&self, route: &str, body: &str) -> Reply {
        Reply::read(self.send(route, API_KEY, body))
    }

    /// The JSON of a GET that must succeed.
    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        self.ask(route, "").successful_json()
    }

    /// The JSON of a POST that must succeed.
    #[track_caller]
    pub fn post(&self, route: &str, body: &Value) -> Value {
        self.ask(route, &body.to_string()).successful_json()
    }
}

pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        // A server that refuses a body unread resets the connection after its reply.
        let _ = stream.read_to_string(&mut text);
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap();
        Self {
            status: status.parse().unwrap(),
            body: body.into(),
        }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    fn successful_json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.json()
    }

    /// The JSON of each event of a stream, which must be whole.
    pub fn events(&self) -> Vec<Value> {
        let events = self.body.strip_suffix("data: [DONE]\n\n").unwrap();
        events
            .split("data: ")
            .skip(1)
            .map(|event| serde_json::from_str(event).unwrap())
            .collect()
    }
}
