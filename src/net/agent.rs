//! The HTTP client: its certificates, time limits and proxy.

use anyhow::{Context, Result};
use std::time::Duration;
use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Proxy};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// A client that leaves redirects and error statuses to the caller.
#[allow(
    deprecated,
    reason = "the other provider, AWS-LC, adds minutes to the first build"
)]
pub fn builder(proxy: Option<Proxy>) -> ConfigBuilder<AgentScope> {
    let crypto = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crypto.into());
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("refract/", env!("CARGO_PKG_VERSION")))
        .proxy(proxy)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_LIMIT))
}

/// The scheme's own variable comes before `ALL_PROXY`, as in curl. ureq alone has it the other way
/// round.
pub fn proxy_for(url: &Uri) -> Result<Option<Proxy>> {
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
    let spellings = [name.to_lowercase(), name.into()];
    let mut values = spellings.iter().filter_map(|name| std::env::var(name).ok());
    let Some(address) = values.find(|value| !value.is_empty()) else {
        return Ok(Some(ureqs_choice));
    };
    let proxy = Proxy::new(&address).with_context(|| format!("{name} is not a proxy's address"))?;
    Ok(Some(proxy))
}
