//! Accepting connections, within bounds on their number, their time and the uploads that they hold.
//!
//! Past a bound, the connection that has been reading for longest gives way. So clients that stall can keep
//! nobody else out.

use super::http::refuse;
use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;

/// For the whole of one request, and for an idle connection.
const READING_TIME: Duration = Duration::from_secs(30);
/// Beyond those of the requests that may wait in the queue.
const SPARE_CONNECTIONS: usize = 256;
/// All the uploads under way may hold this many of the largest body.
const UPLOADS_HELD: usize = 16;
const SWEEP_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Bounds {
    pub queue: usize,
    pub max_body_bytes: usize,
}

struct Connection {
    task: AbortHandle,
    /// `None` while a request is being answered.
    reading_since: Option<Instant>,
    upload_bytes: usize,
}

/// The open connections, by number.
#[derive(Clone, Default)]
pub struct Connections(Arc<Mutex<HashMap<u64, Connection>>>);

impl Connections {
    fn open(&self) -> MutexGuard<'_, HashMap<u64, Connection>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Never returns.
    pub async fn accept_all(&self, listener: TcpListener, routes: Router, bounds: Bounds) {
        for number in 0.. {
            self.close_overdue();
            match tokio::time::timeout(SWEEP_PAUSE, listener.accept()).await {
                Ok(Ok((stream, _))) => {
                    let is_full = self.open().len() >= bounds.queue + SPARE_CONNECTIONS;
                    if !is_full || self.close_slowest(|_| true) {
                        self.admit(number, stream, routes.clone(), bounds);
                    }
                }
                // As a rule the process is out of descriptors.
                Ok(Err(_)) if self.close_slowest(|_| true) => {}
                Ok(Err(_)) => tokio::time::sleep(SWEEP_PAUSE).await,
                Err(_) => {}
            }
            // Lets a closed connection free its descriptor, and a new one read what has come.
            tokio::task::yield_now().await;
        }
    }

    pub fn are_answering(&self) -> bool {
        self.open()
            .values()
            .any(|connection| connection.reading_since.is_none())
    }

    fn admit(&self, number: u64, stream: TcpStream, routes: Router, bounds: Bounds) {
        let client = Client {
            connections: self.clone(),
            number,
            bounds,
            routes,
        };
        let connections = self.clone();
        let task = tokio::spawn(async move {
            let service = hyper::service::service_fn(move |request| client.clone().handle(request));
            // A client's own errors are nothing to report.
            let _ = hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service)
                .await;
            connections.open().remove(&number);
        });
        let connection = Connection {
            task: task.abort_handle(),
            reading_since: Some(Instant::now()),
            upload_bytes: 0,
        };
        self.open().insert(number, connection);
    }

    fn close_overdue(&self) {
        let is_overdue = |connection: &Connection| {
            connection
                .reading_since
                .is_some_and(|since| since.elapsed() > READING_TIME)
        };
        while self.close_slowest(is_overdue) {}
    }

    /// Of those that are reading and pass the test. Returns whether there was one.
    fn close_slowest(&self, may_go: impl Fn(&Connection) -> bool) -> bool {
        let mut open = self.open();
        let reading = open
            .iter()
            .filter(|(_, connection)| connection.reading_since.is_some() && may_go(connection));
        let slowest = reading
            .min_by_key(|(_, connection)| connection.reading_since)
            .map(|(number, _)| *number);
        let Some(connection) = slowest.and_then(|number| open.remove(&number)) else {
            return false;
        };
        connection.task.abort();
        true
    }
}

/// One connection, as its requests see it.
#[derive(Clone)]
struct Client {
    connections: Connections,
    number: u64,
    bounds: Bounds,
    routes: Router,
}

impl Client {
    fn update(&self, change: impl FnOnce(&mut Connection)) {
        if let Some(connection) = self.connections.open().get_mut(&self.number) {
            change(connection);
        }
    }

    async fn handle(self, request: Request<Incoming>) -> Result<Response, Infallible> {
        let (head, body) = request.into_parts();
        let body = self.read_body(body).await;
        self.update(|connection| {
            connection.reading_since = None;
            connection.upload_bytes = 0;
        });
        let response = match body {
            Ok(bytes) => {
                let routes = TowerToHyperService::new(self.routes.clone());
                routes
                    .call(Request::from_parts(head, Body::from(bytes)))
                    .await?
            }
            Err((status, message)) => refuse(status, message),
        };
        let answering = Answering(self);
        Ok(response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                let _held_by_the_body = &answering;
                frame
            }))
        }))
    }

    async fn read_body(&self, mut body: Incoming) -> Result<Vec<u8>, (StatusCode, &'static str)> {
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| (StatusCode::BAD_REQUEST, "the body broke off"))?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            if bytes.len() > self.bounds.max_body_bytes {
                return Err((
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "the body is larger than the server's --max-body",
                ));
            }
            self.update(|connection| connection.upload_bytes = bytes.len());
            self.make_room_for_uploads();
        }
        Ok(bytes)
    }

    fn make_room_for_uploads(&self) {
        let held = || {
            self.connections
                .open()
                .values()
                .map(|connection| connection.upload_bytes)
                .sum::<usize>()
        };
        while held() > UPLOADS_HELD * self.bounds.max_body_bytes
            && self
                .connections
                .close_slowest(|connection| connection.upload_bytes > 0)
        {}
    }
}

/// Lives as long as a response's body. Then the connection waits for its next request.
struct Answering(Client);

impl Drop for Answering {
    fn drop(&mut self) {
        self.0
            .update(|connection| connection.reading_since = Some(Instant::now()));
    }
}
