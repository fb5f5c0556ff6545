//! Texts, from users' files to the tokens that every variant is given.

mod breaks;
mod chunks;
pub mod conversation;
pub mod corpus;
pub mod haystack;
mod json_lines;
mod material;
pub mod perturb;
pub mod prompts;
pub mod template;

pub use breaks::check_breaks;
pub use chunks::{Chunk, Origin, Part, Scored};
pub use material::{Inputs, Material, Pieces, Prepared, Question, prepare};
