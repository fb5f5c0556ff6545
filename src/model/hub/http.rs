//! Requests to the hub: redirects, the token, proxies, and waiting out what passes.

use super::settings::{self, variable};
use crate::{interrupt, notice};
use anyhow::{Context, Result, bail};
use std::time::{Duration, Instant};
use ureq::http::{Method, Request, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Proxy, ResponseExt};

pub type Response = ureq::http::Response<ureq::Body>;

const MOST_REDIRECTS: usize = 10;
/// Failures in a row, with no byte gained between them.
const MOST_RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// The hub counts requests over five minutes.
const LONGEST_PAUSE: Duration = Duration::from_secs(310);
const LISTING_TIME: Duration = Duration::from_secs(30);
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// What is asked for.
#[derive(Clone, Copy)]
pub enum Want {
    /// A small answer of the API.
    Listing,
    /// A file's headers as the hub gives them, which a redirect to its storage carries and the storage does not.
    Headers,
    /// A file from this byte on.
    Bytes { from: u64 },
}

/// A failure that may pass by itself.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Passing {
    reason: String,
    /// How long the server asked us to wait.
    pause: Option<Duration>,
    /// Whether the server was there at all.
    pub was_reached: bool,
}

impl Passing {
    pub fn broken_transfer(cause: impl std::fmt::Display) -> Self {
        let reason =
            format!("the transfer broke off ({cause}); the same command goes on from there");
        Self {
            reason,
            pause: None,
            was_reached: true,
        }
    }
}

/// Counts failures, and waits between tries.
#[derive(Default)]
pub struct Patience {
    failures: u32,
}

impl Patience {
    /// Waits if the error may pass and tries are left. Otherwise gives the error back.
    pub fn wait_out(&mut self, error: anyhow::Error) -> Result<()> {
        let Some(passing) = error.downcast_ref::<Passing>() else {
            return Err(error);
        };
        let pause = passing
            .pause
            .unwrap_or(FIRST_PAUSE * 2u32.pow(self.failures));
        if self.failures == MOST_RETRIES || pause > LONGEST_PAUSE {
            return Err(error);
        }
        self.failures += 1;
        let cause = passing.reason.split(';').next().unwrap_or_default();
        notice::note(format!(
            "{cause}; trying again in {:.0} s",
            pause.as_secs_f64().ceil()
        ));
        let until = Instant::now() + pause;
        while Instant::now() < until {
            interrupt::check()?;
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// One try, through any redirects. `repository` is for messages.
pub fn request(url: &str, want: Want, repository: &str) -> Result<Response> {
    let mut url: Uri = url
        .parse()
        .with_context(|| format!("{url} is not a URL; check HF_ENDPOINT"))?;
    let hub = origin(&url);
    for _ in 0..MOST_REDIRECTS {
        let response = send(&url, want, origin(&url) == hub)?;
        let location =
            header_of(&response, "location").filter(|_| response.status().is_redirection());
        let Some(location) = location else {
            return checked(response, repository);
        };
        if matches!(want, Want::Headers) && header_of(&response, "x-linked-etag").is_some() {
            return Ok(response);
        }
        let next = resolved(&url, location)?;
        if matches!(want, Want::Headers)
            && origin(&next) != hub
            && header_of(&response, "etag").is_some()
        {
            return Ok(response);
        }
        url = next;
    }
    bail!("the hub redirects without end; check HF_ENDPOINT")
}

/// Whether the server at `url` answered itself, and not one that it redirected to.
pub fn is_answered_by(response: &Response, url: &str) -> bool {
    url.parse()
        .is_ok_and(|url| origin(&url) == origin(response.get_uri()))
}

pub fn header_of<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn origin(url: &Uri) -> String {
    format!(
        "{}://{}",
        url.scheme_str().unwrap_or("https"),
        url.authority().map_or("", |host| host.as_str())
    )
}

/// A renamed repository, and any small file, is redirected by a bare path.
fn resolved(from: &Uri, location: &str) -> Result<Uri> {
    let absolute = if location.starts_with("http://") || location.starts_with("https://") {
        location.to_string()
    } else if location.starts_with("//") {
        format!("{}:{location}", from.scheme_str().unwrap_or("https"))
    } else if location.starts_with('/') {
        format!("{}{location}", origin(from))
    } else {
        let folder = from
            .path()
            .rsplit_once('/')
            .map_or("", |(folder, _)| folder);
        format!("{}{folder}/{location}", origin(from))
    };
    absolute
        .parse()
        .context("the hub redirects to something that is not a URL")
}

/// The token is the hub's alone, and never goes to its storage.
fn send(url: &Uri, want: Want, is_hub: bool) -> Result<Response> {
    let method = if matches!(want, Want::Headers) {
        Method::HEAD
    } else {
        Method::GET
    };
    let mut request = Request::builder()
        .method(method)
        .uri(url)
        .header(header::ACCEPT_ENCODING, "identity");
    if let Some(token) = settings::token().filter(|_| is_hub) {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    if let Want::Bytes { from: from @ 1.. } = want {
        request = request.header(header::RANGE, format!("bytes={from}-"));
    }
    let request = request
        .body(())
        .context("the hub's token holds a character that cannot be sent")?;
    agent(url, want)?.run(request).map_err(|error| {
        let reason = format!("cannot reach the hub ({error}); check the network and HF_ENDPOINT");
        Passing {
            reason,
            pause: None,
            was_reached: was_dropped(&error),
        }
        .into()
    })
}

fn was_dropped(error: &ureq::Error) -> bool {
    use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let ureq::Error::Io(cause) = error else {
        return false;
    };
    matches!(
        cause.kind(),
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
    )
}

fn checked(response: Response, repository: &str) -> Result<Response> {
    let code = response.status().as_u16();
    let reason = match code {
        // A range past the end is the caller's to deal with.
        200..300 | 416 => return Ok(response),
        401 | 403 | 404 => bail!(
            "the hub has no {repository}, or does not let you read it (HTTP {code}); check the name, and set HF_TOKEN if it is gated"
        ),
        429 => "the hub limits the rate of your requests (HTTP 429); wait some minutes, or set HF_TOKEN for a higher limit".into(),
        408 | 500.. => format!("the hub is in trouble (HTTP {code}); try again later"),
        _ => bail!("the hub refuses the request (HTTP {code}); check HF_ENDPOINT"),
    };
    Err(Passing {
        reason,
        pause: asked_pause(&response),
        was_reached: true,
    }
    .into())
}

/// From `Retry-After: 30`, or the hub's own `RateLimit: "api";r=0;t=30`.
fn asked_pause(response: &Response) -> Option<Duration> {
    let from_rate_limit = || {
        let found =
            crate::pattern!(r"\br=0;\s*t=(\d+)").captures(header_of(response, "ratelimit")?)?;
        found[1].parse().ok()
    };
    let seconds = header_of(response, "retry-after").and_then(|text| text.trim().parse().ok());
    seconds.or_else(from_rate_limit).map(Duration::from_secs)
}

#[allow(
    deprecated,
    reason = "the other provider, AWS-LC, adds minutes to the first build"
)]
fn agent(url: &Uri, want: Want) -> Result<ureq::Agent> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("refract/", env!("CARGO_PKG_VERSION")))
        .proxy(proxy_for(url)?)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .timeout_per_read(Some(SILENCE_LIMIT))
        .timeout_global(matches!(want, Want::Listing).then_some(LISTING_TIME));
    Ok(config.build().into())
}

/// The scheme's own variable comes before `ALL_PROXY`, as in curl. ureq alone has it the other way round.
fn proxy_for(url: &Uri) -> Result<Option<Proxy>> {
    let own = if url.scheme_str() == Some("http") {
        ["http_proxy", "HTTP_PROXY"]
    } else {
        ["https_proxy", "HTTPS_PROXY"]
    };
    // Only a proxy that ureq reads from the environment knows of NO_PROXY.
    let Some(ureqs_choice) = Proxy::try_from_env() else {
        return Ok(None);
    };
    match variable(&own) {
        _ if ureqs_choice.is_no_proxy(url) => Ok(None),
        Some(address) => Proxy::new(&address)
            .map(Some)
            .with_context(|| format!("{} is not a proxy's address", own[1])),
        None => Ok(Some(ureqs_choice)),
    }
}
