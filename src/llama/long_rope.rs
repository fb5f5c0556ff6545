//! LongRoPE: two sets of RoPE factors, between which llama.cpp chooses by the context's size.
//!
//! It goes by the room that a sequence has, and not by how much of it is used. So the same tokens
//! give other logits in a larger context, and keys that were cached in one are wrong in the other.

use super::context::ROOM_STEP;
use crate::model::ModelFile;

/// Where a model changes from its short RoPE factors to its long ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LongRope {
    /// The largest context that has the short factors. `None` if the model has only one set.
    pub short_context: Option<usize>,
}

impl LongRope {
    pub fn of(file: &ModelFile) -> Self {
        let mut names = file.tensors().map(|tensor| tensor.name.as_str());
        let has_two_sets = names.any(|name| name == "rope_factors_long.weight");
        let original = file.count("rope.scaling.original_context_length");
        let original = original.map(|tokens| tokens as usize);
        Self {
            short_context: original.or(file.trained_context()).filter(|_| has_two_sets),
        }
    }

    /// Whether a context that is asked for this much room has the long factors.
    pub fn is_long(self, room: usize) -> bool {
        let given = room.next_multiple_of(ROOM_STEP);
        self.short_context.is_some_and(|short| given > short)
    }
}
