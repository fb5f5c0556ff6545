//! What the importer cannot reproduce is refused or warned of.

use super::folder::{Folder, Weight};

#[test]
fn a_bias_that_llama_cpp_has_no_place_for_is_refused() {
    let refused = |name: &str, tensor: &str, shape: &[usize]| {
        let folder = Folder::of(name);
        let bias = format!("model.layers.0.{tensor}.bias");
        folder.edit_weights(|weights| {
            weights.insert(bias.clone(), Weight::ones(shape));
        });
        folder.is_refused(&format!("does not know the tensor {bias}"));
    };
    // A value for each expert, and one for each row of each expert.
    refused("granite-moe", "block_sparse_moe.input_linear", &[4]);
    refused("granite-moe", "block_sparse_moe.input_linear", &[4, 48]);
}
