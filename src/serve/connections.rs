//! Accepting connections, within bounds on their number, their time and the uploads that they hold.
//!
//! Past a bound, the connection that has been reading for longest gives way. So clients that stall
//! can keep nobody else out.

use super::refusal::refuse;
use super::{Admission, key};
use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::Response;
use http_body_util::{BodyExt, Limited};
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

/// How long a client has to send the whole of one request, and how long a connection may idle.
const READING_TIME: Duration = Duration::from_secs(30);
/// The connections allowed beyond those of the requests that may wait in the queue.
const SPARE_CONNECTIONS: usize = 256;
/// All the uploads under way may together hold this many of the largest body.
const UPLOADS_HELD: usize = 16;
/// The longest time between two looks for overdue connections.
const SWEEP_PAUSE: Duration = Duration::from_millis(250);

struct Connection {
    task: AbortHandle,
    /// Since when it has waited for a whole request. `None` while one is being answered.
    reading_since: Option<Instant>,
    /// How much of a body it has read so far.
    upload_bytes: usize,
}

impl Connection {
    fn is_overdue(&self) -> bool {
        self.reading_since
            .is_some_and(|since| since.elapsed() > READING_TIME)
    }

    fn is_uploading(&self) -> bool {
        self.upload_bytes > 0
    }

    fn is_answering(&self) -> bool {
        self.reading_since.is_none()
    }
}

/// The open connections. Clones share them.
#[derive(Clone, Default)]
pub struct Connections {
    by_number: Arc<Mutex<HashMap<u64, Connection>>>,
}

impl Connections {
    /// Accepts connections and serves `router` on each. It never returns.
    pub async fn accept_all(
        &self,
        listener: TcpListener,
        router: Router,
        admission: Arc<Admission>,
    ) {
        for number in 0.. {
            self.close_overdue();
            match tokio::time::timeout(SWEEP_PAUSE, listener.accept()).await {
                Ok(Ok((stream, _))) => {
                    let is_full = self.lock().len() >= admission.queue_length + SPARE_CONNECTIONS;
                    if !is_full || self.close_slowest() {
                        self.admit(number, stream, router.clone(), admission.clone());
                    }
                }
                Ok(Err(_cannot_accept)) => {
                    // As a rule the process is out of descriptors.
                    if !self.close_slowest() {
                        tokio::time::sleep(SWEEP_PAUSE).await;
                    }
                }
                Err(_nobody_came) => {}
            }
            // Lets a closed connection free its descriptor, and a new one read what has come.
            tokio::task::yield_now().await;
        }
    }

    /// Whether any connection is in the middle of an answer.
    pub fn are_answering(&self) -> bool {
        self.lock().values().any(Connection::is_answering)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Connection>> {
        self.by_number
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn admit(&self, number: u64, stream: TcpStream, router: Router, admission: Arc<Admission>) {
        let client = Client {
            connections: self.clone(),
            number,
            admission,
            router,
        };
        let task = tokio::spawn(client.serve(stream));
        let connection = Connection {
            task: task.abort_handle(),
            reading_since: Some(Instant::now()),
            upload_bytes: 0,
        };
        self.lock().insert(number, connection);
    }

    fn close_overdue(&self) {
        while self.close_slowest_where(Connection::is_overdue) {}
    }

    /// Closes the slowest uploads until the rest hold no more than `most_bytes`.
    fn limit_uploads(&self, most_bytes: usize) {
        while self.upload_bytes() > most_bytes {
            if !self.close_slowest_where(Connection::is_uploading) {
                break;
            }
        }
    }

    fn upload_bytes(&self) -> usize {
        let open = self.lock();
        open.values()
            .map(|connection| connection.upload_bytes)
            .sum()
    }

    /// Closes the connection that has been reading for longest. Returns whether there was one.
    fn close_slowest(&self) -> bool {
        self.close_slowest_where(|_| true)
    }

    /// As [`Self::close_slowest`], among the connections for which `may_close` holds.
    fn close_slowest_where(&self, may_close: impl Fn(&Connection) -> bool) -> bool {
        let mut open = self.lock();
        let slowest = open
            .iter()
            .filter(|(_, connection)| !connection.is_answering() && may_close(connection))
            .min_by_key(|(_, connection)| connection.reading_since);
        let Some((&number, connection)) = slowest else {
            return false;
        };
        connection.task.abort();
        open.remove(&number);
        true
    }
}

/// One connection, as its requests see it.
#[derive(Clone)]
struct Client {
    connections: Connections,
    number: u64,
    admission: Arc<Admission>,
    router: Router,
}

/// Why a request's body could not be read.
enum BadBody {
    BrokeOff,
    TooLarge,
}

impl Client {
    /// Answers requests until the connection ends.
    async fn serve(self, stream: TcpStream) {
        let service = hyper::service::service_fn(|request| self.clone().handle(request));
        // A client's own errors are nothing to report.
        let _ = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service)
            .await;
        self.connections.lock().remove(&self.number);
    }

    /// Reads a request's whole body, and only then hands the request to its route. One that lacks
    /// the key goes there at once with no body, since no route that is open to it takes one.
    async fn handle(self, request: Request<Incoming>) -> Result<Response, Infallible> {
        let (head, body) = request.into_parts();
        let body = if key::admits(self.admission.api_key.as_deref(), &head.headers) {
            self.read_body(body).await
        } else {
            tokio::spawn(discard(body, self.admission.max_body_bytes));
            Ok(Vec::new())
        };
        self.update(|connection| {
            connection.reading_since = None;
            connection.upload_bytes = 0;
        });
        let response = match body {
            Ok(bytes) => {
                let request = Request::from_parts(head, Body::from(bytes));
                let routes = TowerToHyperService::new(self.router.clone());
                routes.call(request).await?
            }
            Err(BadBody::BrokeOff) => refuse(StatusCode::BAD_REQUEST, "the body broke off"),
            Err(BadBody::TooLarge) => refuse(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is larger than the server's --max-body",
            ),
        };
        let answering = Answering { client: self };
        Ok(response.map(|body| answering.attach_to(body)))
    }

    async fn read_body(&self, mut body: Incoming) -> Result<Vec<u8>, BadBody> {
        let max_body_bytes = self.admission.max_body_bytes;
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| BadBody::BrokeOff)?;
            if let Some(data) = frame.data_ref() {
                bytes.extend_from_slice(data);
            }
            if bytes.len() > max_body_bytes {
                return Err(BadBody::TooLarge);
            }
            self.update(|connection| connection.upload_bytes = bytes.len());
            self.connections
                .limit_uploads(UPLOADS_HELD * max_body_bytes);
        }
        Ok(bytes)
    }

    /// Changes this connection's entry, unless it has been closed.
    fn update(&self, change: impl FnOnce(&mut Connection)) {
        if let Some(connection) = self.connections.lock().get_mut(&self.number) {
            change(connection);
        }
    }
}

/// Takes what a client goes on sending, and keeps none of it. Closing the connection instead would
/// reset it, and the client might never see why it was refused.
async fn discard(body: Incoming, most_bytes: usize) {
    let mut body = Limited::new(body, most_bytes);
    while let Some(Ok(_)) = body.frame().await {}
}

/// Lives as long as a response's body. Then the connection waits for its next request.
struct Answering {
    client: Client,
}

impl Answering {
    /// The same body, which drops this when it is itself dropped.
    fn attach_to(self, body: Body) -> Body {
        Body::new(body.map_frame(move |frame| {
            let _held_by_the_body = &self;
            frame
        }))
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        self.client
            .update(|connection| connection.reading_since = Some(Instant::now()));
    }
}
