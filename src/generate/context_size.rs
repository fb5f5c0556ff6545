//! How many tokens of context a conversation gets.

use crate::model::ModelFile;
use crate::notice;
use crate::spec::Variant;

/// llama.cpp is never given less room than this.
const LEAST_TOKENS: usize = 256;
/// Enough for a conversation, without the memory that a long trained context would take.
const USUAL_TOKENS: usize = 4096;
/// Under a RAM budget the KV cache takes its room from the weights.
const PAGED_TOKENS: usize = 1024;

/// The context when none is asked for: the one that the model was trained on, within bounds.
pub fn default_context(file: &ModelFile, variant: &Variant) -> usize {
    let is_paged = variant.placement.ram.is_some();
    let most = if is_paged { PAGED_TOKENS } else { USUAL_TOKENS };
    let trained = file.trained_context().unwrap_or(most);
    trained.clamp(LEAST_TOKENS, most)
}

/// Warns if a context of `tokens` is longer than the one that the model was trained on.
pub fn warn_if_past_training(file: &ModelFile, tokens: usize) {
    if let Some(trained) = file.trained_context()
        && tokens > trained
    {
        notice::warn(format!(
            "{tokens} tokens are more than the {trained} that the model was trained on"
        ));
    }
}
