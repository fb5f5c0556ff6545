//! `refract serve`.

use super::generation::{Conversing, default_context, warn_if_past_training};
use super::machine::Runtime;
use super::{Exit, MOST_TOKENS, whole};
use crate::failure::OrBroke;
use crate::generate::Engine;
use crate::notice;
use crate::serve::{SCORED_AT_ONCE, Server, Settings, Status};
use anyhow::{Context, Result};
use axum::http::HeaderValue;
use clap::Args;

#[derive(Args)]
pub struct Serve {
    /// 0 takes any free port
    #[arg(long, value_name = "N", default_value_t = 8080)]
    port: u16,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// Ask every client but /health for this key
    #[arg(long, value_name = "KEY", env = "REFRACT_API_KEY", hide_env_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    api_key: Option<String>,
    /// Tokens of context [default: 4096, or 1024 under --ram]
    #[arg(short, long, value_name = "N", value_parser = whole::<8, MOST_TOKENS>)]
    ctx: Option<usize>,
    /// Requests that may wait; more get 429
    #[arg(long, value_name = "N", value_parser = whole::<1, 65536>, default_value = "64")]
    queue: usize,
    /// The largest request body; a larger one gets 413
    #[arg(long, value_name = "SIZE", value_parser = crate::spec::quantity::size, default_value = "2MiB")]
    max_body: u64,
    /// Let web pages from this origin call the server, or from any with '*'; repeatable
    #[arg(long, alias = "cors-origins", value_name = "ORIGIN", value_delimiter = ',', value_parser = origin, num_args = 0..=1, default_missing_value = "*")]
    cors: Vec<HeaderValue>,
    #[command(flatten)]
    conversing: Conversing,
    #[command(flatten)]
    runtime: Runtime,
}

fn origin(text: &str) -> Result<HeaderValue> {
    let origin = text.trim().trim_end_matches('/');
    anyhow::ensure!(
        origin == "*" || origin.contains("://"),
        "write an origin like http://localhost:3000, or '*' for any"
    );
    Ok(origin.parse()?)
}

impl Serve {
    pub fn run(self) -> Result<Exit> {
        anyhow::ensure!(
            self.max_body <= 1 << 30,
            "--max-body is above 1 GiB, and a bare number means GiB; write it like 2MiB"
        );
        let (file, variant) = self.runtime.open()?;
        let listener =
            std::net::TcpListener::bind((self.host.as_str(), self.port)).with_context(|| {
                format!(
                    "cannot listen on {}:{}; choose another --port or --host",
                    self.host, self.port
                )
            })?;
        let (address, context_tokens) = (
            listener.local_addr()?,
            self.ctx
                .unwrap_or(default_context(&file, variant.placement.ram.is_some())),
        );
        if !address.ip().is_loopback() && self.api_key.is_none() {
            notice::warn("anyone who can reach this address can use the model; set --api-key");
        }
        warn_if_past_training(&file, context_tokens);
        let engine = Engine::open(
            &file,
            &variant,
            context_tokens,
            SCORED_AT_ONCE,
            self.runtime.machine.threads(),
        )?;
        let server = Server {
            template: self.conversing.template(&file, engine.vocab())?,
            profile: self
                .conversing
                .profile(&file, variant.placement.ram.is_some())?,
            engine,
        };
        let status = Status {
            model: file.name(),
            variant: crate::wording::without_home(&variant.to_string()),
            context_tokens,
            ram_budget_bytes: variant.placement.ram,
            completions: 0,
            cancelled: 0,
            pager: variant.placement.ram.map(|_| Default::default()),
        };
        notice::note(format!("listening on http://{address}/v1"));
        server
            .run(
                listener,
                Settings {
                    api_key: self.api_key,
                    queue: self.queue,
                    max_body_bytes: self.max_body as usize,
                    cors_origins: self.cors,
                },
                status,
            )
            .or_broke()
            .map(|()| Exit::Done)
    }
}
