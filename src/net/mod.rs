//! What refract's HTTP clients share.

pub mod agent;
pub mod retry;

pub type Response = ureq::http::Response<ureq::Body>;

/// A header's value, if it is there and is text.
pub fn header_of<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
