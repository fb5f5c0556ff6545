//! The metadata of a ternary GGUF: every key that a conversion adds to its source's, or drops.

use crate::model::gguf::Metadata;
use crate::model::shards;

/// Raised when the same recipe would give another model.
pub const ENCODER_VERSION: u32 = 1;

/// Released files hold this key, so it never changes.
const ENCODER_VERSION_KEY: &str = "refract.ternary.encoder_version";
/// It names the source's preset, which no longer describes the weights.
const FILE_TYPE_KEY: &str = "general.file_type";

/// The metadata of the model that is converted from one with `source`.
pub fn of_output(source: &Metadata) -> Metadata {
    let mut metadata = source.clone();
    // The output is one file, however many shards its source has.
    let is_kept = |key: &str| !key.starts_with(shards::KEY_PREFIX) && key != FILE_TYPE_KEY;
    metadata.entries.retain(|(key, _)| is_kept(key));
    metadata.set(ENCODER_VERSION_KEY, ENCODER_VERSION);
    metadata
}
