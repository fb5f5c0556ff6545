//! Reports on a KV cache.

mod attribution;
mod diff;
mod inspection;
mod scope;
mod states;
mod ttft;

pub use diff::diff;
pub use inspection::{inspection, inspection_json};
pub use states::{exported, restored, restored_json, saved, saved_json};
pub use ttft::first_token;
