//! `refract serve`.

use super::Exit;
use super::generation::Conversing;
use super::machine::{Offloading, Runnable, Runtime};
use crate::failure::OrBroke;
use crate::notice;
use crate::serve::{Admission, Server, Settings};
use crate::spec::flag::{MOST_TOKENS, whole};
use anyhow::{Result, ensure};
use axum::http::HeaderValue;
use clap::Args;

/// A larger `--max-body` is taken for a size whose unit was forgotten.
const LARGEST_BODY_BYTES: u64 = 1 << 30;

#[derive(Args)]
pub struct Serve {
    /// 0 takes any free port
    #[arg(long, value_name = "N", default_value_t = 8080)]
    port: u16,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// Ask every client but /health for this key
    #[arg(
        long,
        value_name = "KEY",
        env = "REFRACT_API_KEY",
        hide_env_values = true,
        value_parser = clap::builder::NonEmptyStringValueParser::new()
    )]
    api_key: Option<String>,
    /// Tokens of context [default: 4096, or 1024 under --ram]
    #[arg(short, long, value_name = "N", value_parser = whole::<8, MOST_TOKENS>)]
    ctx: Option<usize>,
    /// Requests that may wait; more get 429
    #[arg(long, value_name = "N", value_parser = whole::<1, 65536>, default_value = "64")]
    queue: usize,
    /// The largest request body; a larger one gets 413
    #[arg(
        long,
        value_name = "SIZE",
        value_parser = crate::spec::quantity::size,
        default_value = "2MiB"
    )]
    max_body: u64,
    /// Let web pages from this origin call the server, or from any if none is named; repeatable
    #[arg(
        long,
        alias = "cors-origins",
        value_name = "ORIGIN",
        value_delimiter = ',',
        value_parser = origin,
        num_args = 0..=1,
        default_missing_value = "*"
    )]
    cors: Vec<HeaderValue>,
    #[command(flatten)]
    conversing: Conversing,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    offloading: Offloading,
}

fn origin(text: &str) -> Result<HeaderValue> {
    let origin = text.trim().trim_end_matches('/');
    ensure!(
        origin == "*" || origin.contains("://"),
        "write an origin like http://localhost:3000, or '*' for any"
    );
    Ok(origin.parse()?)
}

impl Serve {
    pub fn run(self) -> Result<Exit> {
        ensure!(
            self.max_body <= LARGEST_BODY_BYTES,
            "--max-body is above 1 GiB, and a bare number means GiB; write it like 2MiB"
        );
        let Runnable { file, variant } = self.runtime.open_fitted(self.ctx, &self.offloading)?;
        let settings = Settings {
            host: self.host,
            port: self.port,
            admission: Admission {
                api_key: self.api_key,
                queue_length: self.queue,
                max_body_bytes: self.max_body as usize,
                cors_origins: self.cors,
            },
            setup: self.conversing.setup(),
            context_tokens: self.ctx,
            threads: self.runtime.machine.threads(),
        };
        let server = Server::open(&file, &variant, settings)?;
        notice::note(format!("listening on http://{}/v1", server.address()));
        server.run().or_broke()?;
        Ok(Exit::Done)
    }
}
