//! What llama.cpp does differently for some kinds of cache, and does not say in its log.

use crate::model::ModelFile;

/// The traits of a cache that decide which of llama.cpp's graphs writes it.
pub struct CacheKind {
    pub is_mla: bool,
    pub has_window: bool,
    /// Whether some of its cells stand for several tokens.
    pub is_compressed: bool,
    /// Whether some layers keep recurrent state in place of K and V.
    pub is_hybrid: bool,
}

impl CacheKind {
    /// Whether the rotation that llama.cpp announces for a quantized cache is really applied.
    ///
    /// Its graphs for plain MLA, and for a hybrid with a window, store rows as they are.
    pub fn is_rotation_applied(&self) -> bool {
        let is_plain_mla = self.is_mla && !self.is_compressed;
        let is_windowed_hybrid = self.has_window && self.is_hybrid;
        !is_plain_mla && !is_windowed_hybrid
    }
}

/// Whether any layer keeps a running state, as far as its tensors' names tell.
pub fn has_running_state(model: &ModelFile) -> bool {
    let of_recurrent_layer = crate::pattern!(r"\.(ssm_|shortconv\.|time_mix_)");
    let mut tensors = model.tensors();
    tensors.any(|tensor| of_recurrent_layer.is_match(&tensor.name))
}

/// Whether its cache has cells that each stand for several tokens. llama.cpp never unifies such a
/// cache: asked to, it gives every sequence the room that was meant for all.
pub fn has_compressed_cache(model: &ModelFile) -> bool {
    model.architecture() == "deepseek4"
}
