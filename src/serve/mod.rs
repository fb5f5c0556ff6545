//! An OpenAI-compatible server. One thread speaks HTTP, and the calling thread owns the model.
//!
//! The HTTP thread queues each request as a job. The model's thread takes the jobs one at a time,
//! and sends updates back, from which the HTTP thread builds the reply.

mod answering;
mod completion;
mod connections;
mod echo;
mod http;
mod job;
mod key;
mod log_probs;
mod refusal;
mod reply;
pub mod request;
mod routes;
mod status;

use crate::generate::{ConversationSetup, default_context, warn_if_past_training};
use crate::model::ModelFile;
use crate::spec::Variant;
use crate::{interrupt, notice};
use answering::Answerer;
use anyhow::{Context, Result};
use axum::http::HeaderValue;
use status::SharedStatus;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

/// How long the model's thread waits for a job before it looks for an interrupt again.
const POLLING_PAUSE: Duration = Duration::from_millis(100);

/// What a [`Server`] is opened with.
pub struct Settings {
    pub host: String,
    /// 0 takes any free port.
    pub port: u16,
    pub admission: Admission,
    pub setup: ConversationSetup,
    /// `None` takes the default for the model.
    pub context_tokens: Option<usize>,
    pub threads: usize,
}

/// Which requests the server takes, and how many.
pub struct Admission {
    /// `None` asks for no key.
    pub api_key: Option<String>,
    /// How many requests may wait for the model.
    pub queue_length: usize,
    pub max_body_bytes: usize,
    /// The origins of the web pages that may call the server; `*` for any.
    pub cors_origins: Vec<HeaderValue>,
}

/// A bound port and a loaded model, ready to [`run`](Self::run).
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    admission: Admission,
    answerer: Answerer,
    status: SharedStatus,
}

impl Server {
    /// Binds the port and then loads the model, so that a port in use is found at once.
    pub fn open(file: &ModelFile, variant: &Variant, settings: Settings) -> Result<Self> {
        let listener = listen(&settings.host, settings.port)?;
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() && settings.admission.api_key.is_none() {
            notice::warn("anyone who can reach this address can use the model; set --api-key");
        }
        let context_tokens = settings
            .context_tokens
            .unwrap_or_else(|| default_context(file, variant));
        warn_if_past_training(file, context_tokens);
        let answerer = Answerer::open(
            file,
            variant,
            &settings.setup,
            context_tokens,
            settings.threads,
        )?;
        Ok(Self {
            listener,
            address,
            admission: settings.admission,
            answerer,
            status: SharedStatus::new(file, variant, context_tokens),
        })
    }

    /// Where the server listens, with the port that was in fact taken.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until Ctrl-C or SIGTERM.
    pub fn run(mut self) -> Result<()> {
        let (jobs, queue) = sync_channel(self.admission.queue_length);
        let shared = routes::Shared {
            jobs,
            status: self.status.clone(),
            admission: Arc::new(self.admission),
        };
        let http_thread = std::thread::spawn(move || http::serve(self.listener, shared));
        while !interrupt::raised() {
            match queue.recv_timeout(POLLING_PAUSE) {
                Ok(job) if job.is_abandoned() => {}
                Ok(job) => self.answerer.answer(&job, &self.status),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        // Those who still wait are told that the server is stopping.
        drop(queue);
        let served = http_thread.join().ok();
        served.context("the HTTP thread panicked")?
    }
}

fn listen(host: &str, port: u16) -> Result<TcpListener> {
    TcpListener::bind((host, port))
        .with_context(|| format!("cannot listen on {host}:{port}; choose another --port or --host"))
}
