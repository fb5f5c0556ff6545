//! Requests to one server, and to nowhere else: their key, limits and retries.

use crate::net::retry::{Retries, Transient, retry_after, was_dropped};
use crate::net::{Response, agent, header_of};
use crate::wording::{printable, shortened, size};
use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use ureq::Agent;
use ureq::http::{Method, Request, Uri, header};

const KEY_VARIABLE: &str = "REFRACT_ENDPOINT_KEY";
/// A shorter key, such as `EMPTY`, is no secret, and may well be a word of an answer.
const LEAST_SECRET_BYTES: usize = 8;
const HIDDEN_KEY: &str = "[key]";
/// A reply may take this much, and more for each token with its alternatives.
const REPLY_BYTES: u64 = 4 << 20;
const REPLY_BYTES_PER_TOKEN: u64 = 8 << 10;
const QUOTED_CHARACTERS: usize = 300;

/// The server does not take this request, and may take a plainer one.
#[derive(Debug, thiserror::Error)]
#[error("the server refuses {route} (HTTP {status}): {message}")]
pub struct Refused {
    route: String,
    pub status: u16,
    message: String,
}

/// `None` if the server refused it.
pub fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is::<Refused>() => Ok(None),
        other => other.map(Some),
    }
}

/// A reply's JSON, and the program that sent it.
pub struct Received {
    pub json: Value,
    pub software: String,
}

pub struct Client {
    agent: Agent,
    /// What OpenAI's routes follow.
    pub base: String,
    key: Option<String>,
    time_limit: Duration,
    /// Whether the key would cross a network in the clear.
    pub exposes_key: bool,
}

impl Client {
    pub fn new(base: &str, time_limit: Duration) -> Result<Self> {
        let url: Uri = base.parse()?;
        let is_encrypted = url.scheme_str() == Some("https");
        let is_remote = !is_loopback(&url);
        // A proxy would read whatever is not encrypted.
        let proxy = if is_encrypted && is_remote {
            agent::proxy_for(&url)?
        } else {
            None
        };
        let config = agent::builder(proxy).timeout_global(Some(time_limit));
        let key = std::env::var(KEY_VARIABLE).unwrap_or_default();
        let key = Some(key.trim().to_string()).filter(|key| !key.is_empty());
        Ok(Self {
            agent: config.build().new_agent(),
            base: base.into(),
            exposes_key: key.is_some() && is_remote && !is_encrypted,
            key,
            time_limit,
        })
    }

    /// The URL of one of OpenAI's routes.
    pub fn route(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    /// The URL of one of an engine's own routes, which stand beside `/v1`.
    pub fn own_route(&self, path: &str) -> String {
        format!("{}{path}", self.base.trim_end_matches("/v1"))
    }

    pub fn get(&self, url: &str) -> Result<Received> {
        self.with_retries(url, None, REPLY_BYTES)
    }

    /// `tokens` is the most that the reply may tell of.
    pub fn post(&self, url: &str, body: &Value, tokens: usize) -> Result<Value> {
        let most_bytes = REPLY_BYTES + REPLY_BYTES_PER_TOKEN * tokens as u64;
        Ok(self.with_retries(url, Some(body), most_bytes)?.json)
    }

    fn with_retries(&self, url: &str, body: Option<&Value>, most_bytes: u64) -> Result<Received> {
        let mut retries = Retries::default();
        loop {
            match self.try_once(url, body, most_bytes) {
                Ok(received) => return Ok(received),
                Err(error) => retries.wait_out(error)?,
            }
        }
    }

    fn try_once(&self, url: &str, body: Option<&Value>, most_bytes: u64) -> Result<Received> {
        let method = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let mut request = Request::builder().method(method).uri(url);
        if let Some(key) = &self.key {
            request = request.header(header::AUTHORIZATION, format!("Bearer {key}"));
        }
        let unsendable = || format!("{KEY_VARIABLE} holds a character that cannot be sent");
        let sent = match body {
            Some(body) => {
                let request = request.header(header::CONTENT_TYPE, "application/json");
                self.agent
                    .run(request.body(body.to_string()).with_context(unsendable)?)
            }
            None => self.agent.run(request.body(()).with_context(unsendable)?),
        };
        let mut response = sent.map_err(|error| self.explain(error))?;
        let reader = response.body_mut().with_config().limit(most_bytes);
        let bytes = reader.read_to_vec().map_err(|error| self.explain(error))?;
        let text = self.without_key(&String::from_utf8_lossy(&bytes));
        check_status(&response, url, &self.without_short_key(&text))?;
        let json = serde_json::from_str(&text)
            .map_err(|error| not_json(&error, &self.without_short_key(&text)))?;
        Ok(Received {
            json,
            software: header_of(&response, "server").unwrap_or_default().into(),
        })
    }

    /// A server may repeat the key, and what it says goes into records.
    fn without_key(&self, text: &str) -> String {
        match &self.key {
            Some(key) if key.len() >= LEAST_SECRET_BYTES => {
                let as_escaped = key.replace('/', "\\/");
                text.replace(key, HIDDEN_KEY)
                    .replace(&as_escaped, HIDDEN_KEY)
            }
            _ => text.into(),
        }
    }

    /// For an error's text, in which a word too many may be hidden.
    fn without_short_key(&self, text: &str) -> String {
        match &self.key {
            Some(key) => text.replace(key, HIDDEN_KEY),
            None => text.into(),
        }
    }

    fn explain(&self, error: ureq::Error) -> anyhow::Error {
        let base = &self.base;
        match error {
            ureq::Error::Timeout(ureq::Timeout::Connect) => {
                anyhow!("cannot reach {base} (timed out); check the address")
            }
            ureq::Error::Timeout(_) => anyhow!(
                "the server did not answer in {:.0} s; raise --timeout, or lower concurrency=",
                self.time_limit.as_secs_f64()
            ),
            ureq::Error::BodyExceedsLimit(bytes) => anyhow!(
                "the server's reply is larger than {}, far more than was asked for; check what is at {base}",
                size(bytes)
            ),
            error if was_dropped(&error) => Transient {
                message: format!("the server dropped the connection ({error}); see its log"),
                asked_pause: None,
                was_reached: true,
            }
            .into(),
            error => anyhow!(
                "cannot reach {base} ({error}); check the address, and that the server runs"
            ),
        }
    }
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

fn quoted(text: &str) -> String {
    printable(&shortened(text.trim(), QUOTED_CHARACTERS))
}

fn not_json(error: &serde_json::Error, text: &str) -> anyhow::Error {
    if text.trim().is_empty() {
        return anyhow!("the server's reply is empty; see its log");
    }
    if crate::pattern!(r"[:,\[]\s*-?(NaN|Infinity)\s*[,\]}]").is_match(text) {
        return anyhow!(
            "the server's reply holds NaN or an infinity, so its model gives non-finite logits"
        );
    }
    anyhow!("the server's reply is not JSON ({error}): {}", quoted(text))
}

fn check_status(response: &Response, url: &str, text: &str) -> Result<()> {
    let status = response.status().as_u16();
    match status {
        200..=299 => Ok(()),
        300..=399 => bail!(
            "the server redirects {url} (HTTP {status}), and prompts go only to the URL that was \
             given; give the one that it leads to"
        ),
        401 | 403 => bail!("the server wants another key (HTTP {status}); set {KEY_VARIABLE}"),
        408 | 429 | 500 | 502.. => bail!(Transient {
            message: format!(
                "the server answers HTTP {status}; it says: {}",
                message_in(text)
            ),
            asked_pause: retry_after(response),
            was_reached: true,
        }),
        _ => bail!(Refused {
            route: url.into(),
            status,
            message: message_in(text)
        }),
    }
}

/// Each engine has its own place for an error's text.
pub fn message_in(text: &str) -> String {
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    let places = ["/error/message", "/error", "/message", "/detail"];
    let found = places
        .iter()
        .find_map(|place| json.pointer(place)?.as_str());
    quoted(found.unwrap_or(text))
}

/// What `ask` gives for each item, with at most `concurrency` at work. None starts after a failure.
pub fn ask_all<T: Sync, R: Send>(
    items: &[T],
    concurrency: usize,
    progress: &mut dyn FnMut(f64),
    ask: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(concurrency)
        .build()?;
    let has_failed = AtomicBool::new(false);
    let mut placed = Vec::new();
    pool.in_place_scope_fifo(|scope| {
        let (sender, results) = mpsc::channel();
        for (place, item) in items.iter().enumerate() {
            let sender = sender.clone();
            let has_failed = &has_failed;
            let ask = &ask;
            scope.spawn_fifo(move |_| {
                if !has_failed.load(Ordering::Relaxed) {
                    let result = ask(item);
                    has_failed.fetch_or(result.is_err(), Ordering::Relaxed);
                    // Nobody listens after the first failure.
                    let _ = sender.send((place, result));
                }
            });
        }
        drop(sender);
        for (place, result) in results {
            placed.push((place, result?));
            progress(placed.len() as f64 / items.len() as f64);
        }
        anyhow::Ok(())
    })?;
    placed.sort_by_key(|(place, _)| *place);
    Ok(placed.into_iter().map(|(_, result)| result).collect())
}
