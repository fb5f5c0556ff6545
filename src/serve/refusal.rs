//! Errors, in the shape that OpenAI's clients expect.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

/// What a client is told whose request was cut short by Ctrl-C or SIGTERM.
pub const STOPPING: &str = "the server is stopping";

/// A whole response that reports an error.
pub fn refuse(status: StatusCode, message: &str) -> Response {
    (status, Json(error_body(status, message))).into_response()
}

/// The JSON of an error, for a response or for a chunk of a stream.
pub fn error_body(status: StatusCode, message: &str) -> Value {
    let kind = match status {
        StatusCode::UNAUTHORIZED => "authentication_error",
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
        _ if status.is_server_error() => "server_error",
        _ => "invalid_request_error",
    };
    json!({ "error": { "message": message, "type": kind, "param": null, "code": null } })
}
