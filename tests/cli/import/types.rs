//! The type of the imported weights, and values that it cannot hold.

use super::folder::Folder;

const SOURCE: &str = "model.layers.1.mlp.up_proj.weight";
const TARGET: &str = "blk.1.ffn_up.weight";

fn with_weight(value: f32) -> Folder {
    let folder = Folder::of("llama");
    folder.edit_weights(|weights| weights.get_mut(SOURCE).unwrap().values[7] = value);
    folder
}

#[test]
fn a_weight_that_is_no_number_is_reported_as_that() {
    with_weight(f32::NAN).is_refused(&format!("{TARGET} holds NaN"));
    with_weight(f32::NEG_INFINITY).is_refused("holds an infinite value");
}
