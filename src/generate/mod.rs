//! Text generation, shared by chat, the server and restored KV states.

pub mod chat;
mod context_size;
mod conversing;
mod engine;
mod options;
mod outcome;
pub mod profile;
mod sampling;
mod scoring;
mod text_stream;
pub mod topics;

pub use context_size::{default_context, warn_if_past_training};
pub use conversing::ConversationSetup;
pub use engine::{Engine, Event, tokenize_prompt};
pub use options::Options;
pub use outcome::{Finish, Generated};
pub use sampling::Sampling;
pub use scoring::ScoredToken;
