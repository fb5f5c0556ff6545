//! The type of the imported weights, and values that it cannot hold.

use super::folder::Folder;
use crate::sandbox::*;
use refract::internals::ggml::TensorType;
use refract::internals::model::ModelFile;
use safetensors::Dtype;

const SOURCE: &str = "model.layers.1.mlp.up_proj.weight";
const TARGET: &str = "blk.1.ffn_up.weight";

fn with_weight(value: f32) -> Folder {
    let folder = Folder::of("llama");
    folder.edit_weights(|weights| weights.get_mut(SOURCE).unwrap().values[7] = value);
    folder
}

/// The values of [`TARGET`], which must be bf16.
fn bf16_values(file: &ModelFile) -> Vec<f32> {
    let tensor = file.tensors().find(|tensor| tensor.name == TARGET).unwrap();
    assert_eq!(tensor.kind(), Some(TensorType::BF16));
    let bytes = std::fs::read(file.path()).unwrap();
    let data = &bytes[tensor.offset as usize..][..tensor.bytes as usize];
    TensorType::BF16.decode(data).unwrap()
}

#[test]
fn bf16_keeps_values_that_f16_cannot_hold() {
    let folder = with_weight(1e6);
    folder.is_refused(&format!("{SOURCE} holds values that f16 cannot"));
    folder.is_refused("add --import-type bf16");

    let imported = folder.import("--import-type bf16");
    assert_eq!(imported.file.name(), "folder-bf16.gguf");
    assert_eq!(imported.file.metadata.count("general.file_type"), Some(32));
    assert!(bf16_values(&imported.file) == folder.weights()[SOURCE].values);
    assert_never_says(imported.stderr, "warning");
}

#[test]
fn bf16_can_be_asked_for_by_a_variable_or_a_config() {
    let mut folder = Folder::of("llama");
    let f16 = folder.import("").file;
    folder.sandbox.write("run.toml", "import-type = 'bf16'");
    let record = folder.score("--config run.toml");
    let path = &record["reference"]["effective"]["model_path"];
    assert_says(path, "folder-bf16.gguf");

    folder.sandbox.set_variable("REFRACT_IMPORT_TYPE", "bf16");
    assert_eq!(folder.import("").file.name(), "folder-bf16.gguf");
    assert_eq!(folder.import("--import-type f16").file.path(), f16.path());
}

#[test]
fn rounding_to_bf16_is_warned_of() {
    let folder = Folder::of("llama");
    folder.save("model.safetensors", &folder.weights(), Dtype::F32);
    let imported = folder.import("--import-type bf16");
    assert_says(imported.stderr, "--import-type bf16 rounds them");
}

#[test]
fn a_weight_that_is_no_number_is_reported_as_that() {
    for kind in ["f16", "bf16"] {
        let line = format!("fetch folder --import-type {kind}");
        let refused = |value: f32, cause: &str| with_weight(value).sandbox.refuses(&line, cause);
        refused(f32::NAN, &format!("{SOURCE} holds NaN"));
        refused(f32::NEG_INFINITY, "holds an infinite value");
    }
}

#[test]
fn a_damaged_expert_is_named() {
    let folder = Folder::of("qwen3-moe");
    let name = "model.layers.1.mlp.experts.10.down_proj.weight";
    folder.edit_weights(|weights| weights.get_mut(name).unwrap().values[0] = f32::NAN);
    folder.is_refused(&format!("{name} holds NaN"));
}

#[test]
fn a_flag_that_met_no_safetensors_is_warned_of_but_not_its_variable() {
    let mut sandbox = Sandbox::new();
    let typed = sandbox.succeeds("fetch m.gguf --import-type bf16");
    assert_says(typed.stderr, "--import-type had no effect");
    sandbox.set_variable("REFRACT_IMPORT_TYPE", "bf16");
    sandbox.set_variable("REFRACT_CONVERTER", "");
    assert_eq!(sandbox.succeeds("fetch m.gguf").stderr, "");
}
