//! One request to the hub: its redirects, the token, and what its status means.

use super::settings;
use crate::net::agent;
use crate::net::retry::{Transient, retry_after, was_dropped};
use crate::net::{Response, header_of};
use anyhow::{Context, Result, bail};
use std::time::Duration;
use ureq::ResponseExt;
use ureq::http::{Method, Request, Uri, header};

const MAX_REDIRECTS: usize = 10;
/// How long a server may take over a response's headers.
const HEADERS_LIMIT: Duration = Duration::from_secs(300);
/// How long a transfer may go without a byte.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// A listing is small, so its whole request has a time limit. A file's has none.
const LISTING_LIMIT: Duration = Duration::from_secs(30);

/// What is asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Want {
    /// A small answer of the API.
    Listing,
    /// A file's headers as the hub gives them, which a redirect to its storage carries and the
    /// storage does not.
    Headers,
    /// A file from this byte on.
    Bytes { from: u64 },
}

/// One try, through any redirects. `repository` is for messages.
pub fn request(url: &str, want: Want, repository: &str) -> Result<Response> {
    let mut url: Uri = url
        .parse()
        .with_context(|| format!("{url} is not a URL; check HF_ENDPOINT"))?;
    let hub = origin(&url);
    for _ in 0..MAX_REDIRECTS {
        let response = send(&url, want, &hub)?;
        let Some(location) = redirect_location(&response) else {
            return check_status(response, repository);
        };
        if want == Want::Headers && header_of(&response, "x-linked-etag").is_some() {
            return Ok(response);
        }
        url = resolve(&url, location)?;
        let leaves_hub = origin(&url) != hub;
        if want == Want::Headers && leaves_hub && header_of(&response, "etag").is_some() {
            return Ok(response);
        }
    }
    bail!("the hub redirects without end; check HF_ENDPOINT")
}

/// Whether the server at `url` answered itself, and not one that it redirected to.
pub fn is_answered_by(response: &Response, url: &str) -> bool {
    url.parse()
        .is_ok_and(|url| origin(&url) == origin(response.get_uri()))
}

fn scheme(url: &Uri) -> &str {
    url.scheme_str().unwrap_or("https")
}

/// The scheme, host and port.
fn origin(url: &Uri) -> String {
    let host = url.authority().map_or("", |host| host.as_str());
    format!("{}://{host}", scheme(url))
}

fn redirect_location(response: &Response) -> Option<&str> {
    if !response.status().is_redirection() {
        return None;
    }
    header_of(response, "location")
}

/// Where a redirect leads. A renamed repository, and any small file, is redirected by a bare path.
pub fn resolve(from: &Uri, location: &str) -> Result<Uri> {
    let absolute = if location.starts_with("http://") || location.starts_with("https://") {
        location.to_string()
    } else if location.starts_with("//") {
        format!("{}:{location}", scheme(from))
    } else if location.starts_with('/') {
        format!("{}{location}", origin(from))
    } else {
        let (folder, _file) = from.path().rsplit_once('/').unwrap_or_default();
        format!("{}{folder}/{location}", origin(from))
    };
    absolute
        .parse()
        .context("the hub redirects to something that is not a URL")
}

/// Sends one request, and follows no redirect. `hub` is the hub's origin.
fn send(url: &Uri, want: Want, hub: &str) -> Result<Response> {
    let method = match want {
        Want::Headers => Method::HEAD,
        Want::Listing | Want::Bytes { .. } => Method::GET,
    };
    let mut request = Request::builder()
        .method(method)
        .uri(url)
        .header(header::ACCEPT_ENCODING, "identity");
    // The token is the hub's alone, and never goes to its storage.
    if origin(url) == hub
        && let Some(token) = settings::token()
    {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    if let Want::Bytes { from: from @ 1.. } = want {
        request = request.header(header::RANGE, format!("bytes={from}-"));
    }
    let request = request
        .body(())
        .context("the hub's token holds a character that cannot be sent")?;

    let total_limit = (want == Want::Listing).then_some(LISTING_LIMIT);
    let config = agent::builder(agent::proxy_for(url)?)
        .timeout_recv_response(Some(HEADERS_LIMIT))
        .timeout_per_read(Some(SILENCE_LIMIT))
        .timeout_global(total_limit);
    let agent = config.build().new_agent();
    Ok(agent.run(request).map_err(no_answer)?)
}

fn no_answer(error: ureq::Error) -> Transient {
    Transient {
        message: format!("cannot reach the hub ({error}); check the network and HF_ENDPOINT"),
        asked_pause: None,
        was_reached: was_dropped(&error),
    }
}

/// Turns a status of failure into an error, which is [`Transient`] where another try may help.
fn check_status(response: Response, repository: &str) -> Result<Response> {
    let code = response.status().as_u16();
    let message = match code {
        // A range past the end is the caller's to deal with.
        200..300 | 416 => return Ok(response),
        401 | 403 | 404 => bail!(
            "the hub has no {repository}, or does not let you read it (HTTP {code}); \
             check the name, and set HF_TOKEN if it is gated"
        ),
        429 => format!(
            "the hub limits the rate of your requests (HTTP {code}); \
             wait some minutes, or set HF_TOKEN for a higher limit"
        ),
        408 | 500.. => format!("the hub is in trouble (HTTP {code}); try again later"),
        _ => bail!("the hub refuses the request (HTTP {code}); check HF_ENDPOINT"),
    };
    bail!(Transient {
        message,
        asked_pause: retry_after(&response).or_else(|| rate_limit_reset(&response)),
        was_reached: true,
    })
}

/// The seconds in the hub's own `RateLimit: "api";r=0;t=30`, where no requests remain.
pub fn rate_limit_reset(response: &Response) -> Option<Duration> {
    let header = header_of(response, "ratelimit")?;
    let found = crate::pattern!(r"\br=0;\s*t=(\d+)").captures(header)?;
    found[1].parse().ok().map(Duration::from_secs)
}
