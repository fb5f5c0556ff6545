//! The routes, and who may call them: the API key and CORS.

use super::completion::complete;
use super::job::Job;
use super::refusal::refuse;
use super::request::Kind;
use super::status::SharedStatus;
use super::{Admission, key};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

/// What every route can reach.
pub struct Shared {
    /// The queue to the model's thread.
    pub jobs: SyncSender<Job>,
    pub status: SharedStatus,
    pub admission: Arc<Admission>,
}

/// Every route of the server.
pub fn router(shared: Shared) -> Router {
    let cors = cors_layer(&shared.admission.cors_origins);
    let shared = Arc::new(shared);
    let router = Router::new()
        .route("/v1/models", get(models))
        .route("/v1/chat/completions", post(complete_chat))
        .route("/v1/completions", post(complete_text))
        .route("/status", get(status))
        // Only the routes above this layer ask for the key.
        .layer(from_fn_with_state(shared.clone(), authorise))
        .route("/health", get(health))
        .fallback(no_such_route)
        .method_not_allowed_fallback(wrong_method)
        // Each connection bounds a body as it reads it.
        .layer(DefaultBodyLimit::disable())
        .with_state(shared);
    match cors {
        Some(cors) => router.layer(cors),
        None => router,
    }
}

fn cors_layer(origins: &[HeaderValue]) -> Option<CorsLayer> {
    if origins.is_empty() {
        return None;
    }
    let allowed = if origins.iter().any(|origin| origin == "*") {
        AllowOrigin::any()
    } else {
        AllowOrigin::list(origins.to_vec())
    };
    let layer = CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request());
    Some(layer)
}

async fn authorise(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    if !key::admits(shared.admission.api_key.as_deref(), request.headers()) {
        return refuse(
            StatusCode::UNAUTHORIZED,
            "the API key is missing or wrong; send it as `Authorization: Bearer KEY`",
        );
    }
    next.run(request).await
}

async fn models(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let model = json!({
        "id": shared.status.model_name(),
        "object": "model",
        "created": 0,
        "owned_by": "refract",
    });
    Json(json!({ "object": "list", "data": [model] }))
}

async fn complete_chat(State(shared): State<Arc<Shared>>, body: Bytes) -> Response {
    complete(Kind::Chat, body, &shared.jobs, &shared.status).await
}

async fn complete_text(State(shared): State<Arc<Shared>>, body: Bytes) -> Response {
    complete(Kind::Completion, body, &shared.jobs, &shared.status).await
}

async fn status(State(shared): State<Arc<Shared>>) -> Json<Value> {
    Json(shared.status.to_json())
}

async fn health() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

async fn no_such_route() -> Response {
    refuse(StatusCode::NOT_FOUND, "there is no such route")
}

async fn wrong_method() -> Response {
    refuse(
        StatusCode::METHOD_NOT_ALLOWED,
        "this route takes another method",
    )
}
