//! Texts, from users' files to the tokens that every variant is given.
//!
//! [`corpus`], [`prompts`] and [`tasks`] read the files, with [`data`] for JSON, CSV and Parquet.
//! [`template`] renders a [`conversation`] as text, in which [`spans`] finds what the assistant
//! wrote and [`omissions`] finds what was left out. [`cutting`] turns a corpus into [`Chunk`]s.

mod breaks;
mod chunks;
pub mod conversation;
pub mod corpus;
pub mod cutting;
pub mod data;
pub mod distinct;
pub mod omissions;
mod pieces;
pub mod prompts;
mod question;
pub mod spans;
pub mod tasks;
pub mod template;
mod unusable;

pub use breaks::check_breaks;
pub use chunks::{Chunk, Origin, Part, Scored};
pub use cutting::{Census, usable_bytes};
pub use pieces::{Pieces, shared_start};
pub use question::Question;
