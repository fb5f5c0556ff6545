//! `refract quantize`, recipes, and the files that come of them.

mod files;
mod probes;
mod recipes;
mod search;

use crate::sandbox::*;
use refract::internals::model::TensorData;
use std::collections::BTreeMap;

/// Flags that keep a search short: the least calibration text, and only quick types.
const SEARCH: &str = "quantize -m m.gguf -t 1 --calibration-tokens 2048";
const SCORE_BRIEFLY: &str = "-c 128 --at-ctx 256 --chunks 4 --no-floor";

/// A sandbox whose model has rows that K-quants fit.
fn wide_sandbox() -> Sandbox {
    Sandbox::with(Tiny {
        width: 256,
        merges: 100,
        ..Tiny::default()
    })
}

fn file_bytes(sandbox: &Sandbox, name: &str) -> u64 {
    sandbox.path(name).metadata().unwrap().len()
}

/// Each tensor's type, by its name.
fn types_in(sandbox: &Sandbox, name: &str) -> BTreeMap<String, String> {
    let mut types = BTreeMap::new();
    for tensor in sandbox.open_model(name).tensors() {
        types.insert(tensor.name.clone(), tensor.kind().unwrap().to_string());
    }
    types
}

#[track_caller]
fn assert_same_tensors(sandbox: &Sandbox, name: &str, other_name: &str) {
    assert_eq!(types_in(sandbox, name), types_in(sandbox, other_name));
    let model = sandbox.open_model(name);
    let data = TensorData::open(&model).unwrap();
    let other_data = TensorData::open(&sandbox.open_model(other_name)).unwrap();
    for tensor in model.tensors() {
        let other_tensor = other_data.tensor(&tensor.name).unwrap();
        let other_bytes = other_data.read_whole(other_tensor).unwrap();
        assert_same_bytes(&data.read_whole(tensor).unwrap(), &other_bytes);
    }
}
