//! What llama.cpp does differently for some kinds of cache, and does not say in its log.

use crate::model::ModelFile;

/// Whether its cache has cells that each stand for several tokens. llama.cpp never unifies such a
/// cache: asked to, it gives every sequence the room that was meant for all.
pub fn has_compressed_cache(model: &ModelFile) -> bool {
    model.architecture() == "deepseek4"
}
