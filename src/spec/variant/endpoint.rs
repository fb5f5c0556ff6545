//! The keys of a variant that a server runs.

use anyhow::{Result, ensure};

pub(super) const KEYS: [&str; 4] = ["url", "served-model", "deployment", "concurrency"];

/// Where a server is. The default is no server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Endpoint {
    /// What its routes follow, such as `http://localhost:8080/v1`.
    pub url: Option<String>,
    pub served_model: Option<String>,
    /// The user's name for what is behind the URL. Only with one are results reused.
    pub deployment: Option<String>,
    /// The most requests at one time.
    pub concurrency: Option<usize>,
}

/// The URL that routes follow, from a server's address or one of its routes.
///
/// No error repeats the text, which may hold a secret.
pub(super) fn base_url(typed: &str) -> Result<String> {
    ensure!(
        !typed.contains(['@', '?', '#']),
        "`url` may hold no user, password or query, since records are published; put a key in \
         REFRACT_ENDPOINT_KEY"
    );
    let has_scheme = typed.starts_with("http://") || typed.starts_with("https://");
    let parsed = typed.parse::<ureq::http::Uri>().ok();
    ensure!(
        has_scheme && parsed.is_some_and(|url| url.host().is_some_and(|host| !host.is_empty())),
        "`url` is not an address; write it like http://localhost:8080/v1"
    );
    let base = typed.trim_end_matches('/');
    let base = base
        .trim_end_matches("/completions")
        .trim_end_matches("/chat");
    let has_path = base.matches('/').count() > 2;
    Ok(if has_path {
        base.into()
    } else {
        format!("{base}/v1")
    })
}

#[cfg(test)]
mod tests {
    use crate::spec::Variant;

    #[test]
    fn an_address_and_a_route_give_one_label() {
        for url in [
            "http://h:1",
            "http://h:1/",
            "http://h:1/v1/",
            "http://h:1/v1/chat/completions",
        ] {
            let variant: Variant = format!("url={url},served_model=a").parse().unwrap();
            assert_eq!(variant.to_string(), "url=http://h:1/v1,served-model=a");
        }
    }

    #[test]
    fn secrets_and_idle_keys_are_refused() {
        let faults = [
            ("url=http://me:hunter2@h/v1", "REFRACT_ENDPOINT_KEY"),
            ("url=http://h/v1?key=hunter2", "REFRACT_ENDPOINT_KEY"),
            ("url=localhost:8080", "not an address"),
            ("url=http://h,ctk=q8_0", "`ctk` has no effect beside `url`"),
            ("url=http://h,model=a", "served-model"),
            ("deployment=a", "without `url`"),
        ];
        for (spec, fault) in faults {
            let message = spec.parse::<Variant>().unwrap_err().to_string();
            assert!(
                message.contains(fault) && !message.contains("hunter2"),
                "{message}"
            );
        }
    }
}
