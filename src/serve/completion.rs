//! The HTTP side of a completion: it is queued, and then answered whole or as a stream.

use super::job::{Job, Update, Updates};
use super::refusal::{STOPPING, error_body, refuse};
use super::reply::Reply;
use super::request::{Delivery, Kind, Request};
use super::status::SharedStatus;
use axum::Json;
use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use std::convert::Infallible;
use std::sync::mpsc::{SyncSender, TrySendError};

/// The last event of every stream.
const END_OF_STREAM: &str = "[DONE]";
/// When a client that found the queue full should try again.
const RETRY_AFTER_SECONDS: &str = "1";

/// Answers the body of a completion request, once the model has got to it.
pub async fn complete(
    kind: Kind,
    body: Bytes,
    jobs: &SyncSender<Job>,
    status: &SharedStatus,
) -> Response {
    let request = match Request::parse(kind, &body) {
        Ok(request) => request,
        Err(error) => return refuse(StatusCode::BAD_REQUEST, &format!("{error:#}")),
    };
    // The wait may be long, and the body large.
    drop(body);
    let reply = Reply::new(kind, &request, &status.model_name());
    let delivery = request.delivery;
    let total_choices = request.total_choices();
    let (job, updates) = Job::new(request);
    match jobs.try_send(job) {
        Ok(()) => respond(reply, updates, delivery, total_choices).await,
        Err(TrySendError::Full(_)) => queue_is_full(),
        Err(TrySendError::Disconnected(_)) => refuse(StatusCode::SERVICE_UNAVAILABLE, STOPPING),
    }
}

fn queue_is_full() -> Response {
    let refusal = refuse(
        StatusCode::TOO_MANY_REQUESTS,
        "the queue is full; try again shortly",
    );
    ([(header::RETRY_AFTER, RETRY_AFTER_SECONDS)], refusal).into_response()
}

/// Gathers every choice into one response. A stream starts instead as soon as the job is accepted,
/// and no sooner, so that a refusal still gets its own HTTP status.
async fn respond(
    mut reply: Reply,
    mut updates: Updates,
    delivery: Delivery,
    total_choices: usize,
) -> Response {
    let mut choices = Vec::new();
    while choices.len() < total_choices {
        let Some(update) = updates.recv().await else {
            return refuse(StatusCode::SERVICE_UNAVAILABLE, STOPPING);
        };
        match update {
            Update::Accepted => {
                if let Delivery::Streamed { with_usage } = delivery {
                    return Chunks::new(reply, updates, with_usage).into_event_stream();
                }
            }
            Update::Refused(why) => return refuse(StatusCode::BAD_REQUEST, &why),
            Update::Failed(why) => return refuse(StatusCode::INTERNAL_SERVER_ERROR, &why),
            Update::Text { text, .. } => reply.push_text(&text),
            Update::Token(token) => reply.push_token(token),
            Update::Done { choice, generated } => {
                choices.push(reply.finish_choice(choice, &generated));
            }
        }
    }
    Json(reply.body_with_usage(choices)).into_response()
}

/// The chunks of a streamed reply, made from a job's updates as they arrive.
struct Chunks {
    reply: Reply,
    updates: Updates,
    /// Whether a last chunk gives the counts of tokens.
    with_usage: bool,
    has_ended: bool,
}

impl Chunks {
    fn new(reply: Reply, updates: Updates, with_usage: bool) -> Self {
        Self {
            reply,
            updates,
            with_usage,
            has_ended: false,
        }
    }

    /// A response with one server-sent event for each chunk.
    fn into_event_stream(self) -> Response {
        let lines = stream::unfold(self, |mut chunks| async move {
            let chunk = chunks.next().await?;
            Some((chunk.to_string(), chunks))
        });
        let events = lines
            .chain(stream::iter([END_OF_STREAM.to_string()]))
            .map(|line| Ok::<_, Infallible>(Event::default().data(line)));
        Sse::new(events).into_response()
    }

    async fn next(&mut self) -> Option<Value> {
        if self.has_ended {
            return None;
        }
        while let Some(update) = self.updates.recv().await {
            if let Some(chunk) = self.chunk_for(update) {
                return Some(chunk);
            }
        }
        self.has_ended = true;
        self.with_usage
            .then(|| self.reply.body_with_usage(Vec::new()))
    }

    /// `None` for an update that makes no chunk of its own.
    fn chunk_for(&mut self, update: Update) -> Option<Value> {
        let entry = match update {
            Update::Accepted => return None,
            Update::Token(token) => {
                self.reply.push_token(token);
                return None;
            }
            Update::Failed(why) | Update::Refused(why) => {
                self.has_ended = true;
                return Some(error_body(StatusCode::INTERNAL_SERVER_ERROR, &why));
            }
            Update::Text { choice, text } => self.reply.continue_choice(choice, text),
            Update::Done { choice, generated } => self.reply.finish_choice(choice, &generated),
        };
        Some(self.reply.body(vec![entry]))
    }
}
