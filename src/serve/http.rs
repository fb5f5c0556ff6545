//! Routes, the API key, and the bound on the queue.

use super::connections::{Bounds, Connections};
use super::request::{Kind, Request};
use super::response::{self, Response as Reply};
use super::{Job, Settings, Status, Update};
use crate::disk::digest;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use serde_json::{Value, json};
use std::sync::mpsc::{SyncSender, TrySendError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

/// For the answers under way to say that the server is stopping.
const STOPPING_TIME: Duration = Duration::from_secs(3);
const POLLING_PAUSE: Duration = Duration::from_millis(50);

pub const STOPPING: &str = "the server is stopping";

pub struct Shared {
    pub jobs: SyncSender<Job>,
    pub status: Arc<Mutex<Status>>,
    pub settings: Settings,
}

impl Shared {
    fn status(&self) -> Status {
        self.status
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

pub fn serve(listener: std::net::TcpListener, shared: Shared) -> anyhow::Result<()> {
    let bounds = Bounds {
        queue: shared.settings.queue,
        max_body_bytes: shared.settings.max_body_bytes,
    };
    let cors = cors_layer(&shared.settings.cors_origins);
    let shared = Arc::new(shared);
    let mut routes = Router::new()
        .route("/v1/models", get(models))
        .route(
            "/v1/chat/completions",
            post(|shared, body| complete(Kind::Chat, shared, body)),
        )
        .route(
            "/v1/completions",
            post(|shared, body| complete(Kind::Completion, shared, body)),
        )
        .route("/status", get(status))
        .layer(from_fn_with_state(shared.clone(), authorise))
        .route("/health", get(|| async { Json(json!({ "status": "ok" })) }))
        .fallback(|| async { refuse(StatusCode::NOT_FOUND, "there is no such route") })
        .method_not_allowed_fallback(|| async {
            refuse(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route takes another method",
            )
        })
        // Each connection bounds a body as it reads it.
        .layer(DefaultBodyLimit::disable())
        .with_state(shared);
    if let Some(cors) = cors {
        routes = routes.layer(cors);
    }
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let connections = Connections::default();
            let listener = tokio::net::TcpListener::from_std(listener)?;
            tokio::select! {
                () = connections.accept_all(listener, routes, bounds) => {}
                () = until(crate::interrupt::raised) => {}
            }
            let _ =
                tokio::time::timeout(STOPPING_TIME, until(|| !connections.are_answering())).await;
            Ok(())
        })
}

async fn until(condition: impl Fn() -> bool) {
    loop {
        tokio::time::sleep(POLLING_PAUSE).await;
        if condition() {
            return;
        }
    }
}

fn cors_layer(origins: &[HeaderValue]) -> Option<CorsLayer> {
    let allowed = match origins {
        [] => return None,
        _ if origins.iter().any(|origin| origin == "*") => AllowOrigin::any(),
        _ => AllowOrigin::list(origins.to_vec()),
    };
    let layer = CorsLayer::new().allow_origin(allowed);
    Some(
        layer
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request()),
    )
}

pub fn refuse(status: StatusCode, message: &str) -> Response {
    (status, Json(response::error(message, status.as_u16()))).into_response()
}

async fn authorise(
    State(shared): State<Arc<Shared>>,
    request: axum::extract::Request,
    next: Next,
) -> Response {
    let given = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "))
        .unwrap_or_default();
    // Comparing hashes takes a time that says nothing about the key.
    if shared
        .settings
        .api_key
        .as_ref()
        .is_some_and(|key| digest::of_bytes(key) != digest::of_bytes(given))
    {
        return refuse(
            StatusCode::UNAUTHORIZED,
            "the API key is missing or wrong; send it as `Authorization: Bearer KEY`",
        );
    }
    next.run(request).await
}

async fn models(State(shared): State<Arc<Shared>>) -> Json<Value> {
    Json(
        json!({ "object": "list", "data": [{ "id": shared.status().model, "object": "model", "created": 0, "owned_by": "refract" }] }),
    )
}

async fn status(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let status = shared.status();
    let mut body = json!(status);
    body["resident_bytes"] = crate::llama::pager::resident_bytes().into();
    body["hit_rate"] = status.pager.and_then(|counts| counts.hit_rate()).into();
    Json(body)
}

async fn complete(kind: Kind, State(shared): State<Arc<Shared>>, body: Bytes) -> Response {
    let request = match Request::parse(kind, &body) {
        Ok(request) => request,
        Err(error) => return refuse(StatusCode::BAD_REQUEST, &format!("{error:#}")),
    };
    drop(body);
    let mut reply = Reply::new(kind, &request, &shared.status().model);
    let (stream, with_usage, total) = (
        request.stream,
        request.stream_usage,
        request.prompts.len() * request.choices,
    );
    // Dropping the receiver, as happens when the client leaves, stops the generation.
    let (updates, mut receiver) = unbounded_channel();
    match shared.jobs.try_send(Job { request, updates }) {
        Err(TrySendError::Full(_)) => {
            return (
                [(header::RETRY_AFTER, "1")],
                refuse(
                    StatusCode::TOO_MANY_REQUESTS,
                    "the queue is full; try again shortly",
                ),
            )
                .into_response();
        }
        Err(TrySendError::Disconnected(_)) => {
            return refuse(StatusCode::SERVICE_UNAVAILABLE, STOPPING);
        }
        Ok(()) => {}
    }
    let mut choices = Vec::new();
    while choices.len() < total {
        match receiver.recv().await {
            Some(Update::Accepted) if stream => return streamed(reply, receiver, with_usage),
            Some(Update::Accepted) => {}
            Some(Update::Refused(why)) => return refuse(StatusCode::BAD_REQUEST, &why),
            Some(Update::Failed(why)) => return refuse(StatusCode::INTERNAL_SERVER_ERROR, &why),
            Some(Update::Text(_, text)) => reply.text += &text,
            Some(Update::Token(token)) => reply.tokens.push(token),
            Some(Update::Done(index, done)) => choices.push(reply.choice(index, Some(&done))),
            None => return refuse(StatusCode::SERVICE_UNAVAILABLE, STOPPING),
        }
    }
    Json(reply.body(choices, true)).into_response()
}

fn streamed(reply: Reply, receiver: UnboundedReceiver<Update>, with_usage: bool) -> Response {
    let chunks = futures_util::stream::unfold(Some((reply, receiver)), move |state| async move {
        let (mut reply, mut receiver) = state?;
        loop {
            let choice = match receiver.recv().await {
                Some(Update::Accepted) => continue,
                Some(Update::Token(token)) => {
                    reply.tokens.push(token);
                    continue;
                }
                Some(Update::Text(index, text)) => {
                    reply.text = text;
                    reply.choice(index, None)
                }
                Some(Update::Done(index, done)) => reply.choice(index, Some(&done)),
                Some(Update::Failed(why) | Update::Refused(why)) => {
                    return Some((response::error(&why, 500), None));
                }
                None => return with_usage.then(|| (reply.body(Vec::new(), true), None)),
            };
            return Some((reply.body(vec![choice], false), Some((reply, receiver))));
        }
    });
    let lines = chunks
        .map(|chunk| chunk.to_string())
        .chain(futures_util::stream::iter(["[DONE]".to_string()]));
    Sse::new(lines.map(|line| Ok::<_, std::convert::Infallible>(Event::default().data(line))))
        .into_response()
}
