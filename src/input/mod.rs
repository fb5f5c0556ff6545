//! Texts, from users' files to the tokens that every variant is given.

mod breaks;
mod chunks;
pub mod conversation;
pub mod corpus;
mod cutting;
pub mod data;
pub mod distinct;
pub mod haystack;
mod material;
pub mod omissions;
pub mod perturb;
mod preparing;
pub mod prompts;
pub mod spans;
pub mod template;
mod unusable;

pub use breaks::check_breaks;
pub use chunks::{Chunk, Origin, Part, Scored};
pub use cutting::{Census, usable_bytes};
pub use material::{Material, Pieces, Question};
pub use preparing::{Host, Inputs, Prepared, prepare};
