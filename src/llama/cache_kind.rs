//! What llama.cpp does differently for some kinds of cache, and does not say in its log.

use crate::model::ModelFile;

/// The traits of a cache that decide which of llama.cpp's graphs writes it.
pub struct CacheKind {
    pub is_mla: bool,
    pub has_window: bool,
    /// Whether some layers keep recurrent state in place of K and V.
    pub is_hybrid: bool,
}

impl CacheKind {
    /// Whether the rotation that llama.cpp announces for a quantized cache is really applied.
    ///
    /// Its graphs for MLA without a window, and for a hybrid with one, store rows as they are.
    pub fn is_rotation_applied(&self) -> bool {
        if self.has_window {
            !self.is_hybrid
        } else {
            !self.is_mla
        }
    }
}

/// Whether its cache has cells that each stand for several tokens. llama.cpp never unifies such a
/// cache: asked to, it gives every sequence the room that was meant for all.
pub fn has_compressed_cache(model: &ModelFile) -> bool {
    model.architecture() == "deepseek4"
}
