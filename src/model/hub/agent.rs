//! The HTTP client: its certificates, time limits and proxy.

use super::settings::variable;
use anyhow::{Context, Result};
use std::time::Duration;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// How long a server may take over a response's headers.
const HEADERS_LIMIT: Duration = Duration::from_secs(300);
/// How long a transfer may go without a byte.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// A client for one request to `url`. It leaves redirects and error statuses to the caller.
#[allow(
    deprecated,
    reason = "the other provider, AWS-LC, adds minutes to the first build"
)]
pub fn agent_for(url: &Uri, total_limit: Option<Duration>) -> Result<Agent> {
    let crypto = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crypto.into());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("refract/", env!("CARGO_PKG_VERSION")))
        .proxy(proxy_for(url)?)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_LIMIT))
        .timeout_recv_response(Some(HEADERS_LIMIT))
        .timeout_per_read(Some(SILENCE_LIMIT))
        .timeout_global(total_limit);
    Ok(config.build().into())
}

/// The scheme's own variable comes before `ALL_PROXY`, as in curl. ureq alone has it the other way
/// round.
fn proxy_for(url: &Uri) -> Result<Option<Proxy>> {
    // Only a proxy that ureq reads from the environment knows of NO_PROXY.
    let Some(ureqs_choice) = Proxy::try_from_env() else {
        return Ok(None);
    };
    if ureqs_choice.is_no_proxy(url) {
        return Ok(None);
    }
    let name = match url.scheme_str() {
        Some("http") => "HTTP_PROXY",
        _ => "HTTPS_PROXY",
    };
    let Some(address) = variable(&[&name.to_lowercase(), name]) else {
        return Ok(Some(ureqs_choice));
    };
    let proxy = Proxy::new(&address).with_context(|| format!("{name} is not a proxy's address"))?;
    Ok(Some(proxy))
}
