//! As much of an HTTP server as a stand-in needs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

pub struct Request {
    pub is_head: bool,
    pub path: String,
    /// Where the range that it asks for starts, or 0.
    pub first_byte: usize,
    /// Its bearer token.
    pub token: Option<String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn read(stream: &TcpStream) -> Self {
        let mut reader = BufReader::new(stream);
        let head: Vec<String> = (&mut reader)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let header = |start: &str| head.iter().find_map(|line| line.strip_prefix(start));
        let first_byte = match header("range: bytes=") {
            Some(range) => range.trim_end_matches('-').parse().unwrap(),
            None => 0,
        };
        let length = header("content-length: ").map_or(0, |length| length.parse().unwrap());
        let mut body = vec![0; length];
        reader.read_exact(&mut body).unwrap();
        let request_line: Vec<&str> = head[0].split(' ').collect();
        Self {
            is_head: request_line[0] == "HEAD",
            path: request_line[1].into(),
            first_byte,
            token: header("authorization: Bearer ").map(String::from),
            body,
        }
    }
}

/// The bytes of a whole response. Each of the `headers` ends with its own line break.
pub fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    [head.as_bytes(), body].concat()
}

/// Starts a server on a free port of loopback, and gives its URL.
pub fn serve(mut answer: impl FnMut(&Request) -> Vec<u8> + Send + 'static) -> String {
    listen(move |listener| answer_each(&listener, &mut answer))
}

/// As [`serve`], for a server that deals with its connections itself.
pub fn listen(run: impl FnOnce(TcpListener) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || run(listener));
    url
}

pub fn answer_each(listener: &TcpListener, mut answer: impl FnMut(&Request) -> Vec<u8>) {
    for mut stream in listener.incoming().flatten() {
        let request = Request::read(&stream);
        // A client may leave early.
        let _ = stream.write_all(&answer(&request));
    }
}
