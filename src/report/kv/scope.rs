//! What a diff or an export holds, where that is not simply K and V of every layer.

use crate::model::Side;

pub const HYBRID: &str = "Only the attention layers are listed, by their numbers in the model; \
                          the recurrent state is left out.";
pub const MLA: &str = "With MLA, each token has one compressed row that serves as both K and V.";

/// What tables and plots call one side of a layer's cache.
pub fn side_name(side: Side, is_mla: bool) -> &'static str {
    if is_mla { "KV" } else { side.capital() }
}
