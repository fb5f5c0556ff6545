//! Copies of the tiny models that transformers saved, to import as they are or after an edit.
//! `scripts/import_goldens.py` makes them.

use crate::sandbox::*;
use half::bf16;
use refract::internals::model::ModelFile;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

/// A model's tensors, by name.
pub type Weights = BTreeMap<String, Weight>;

#[derive(Clone)]
pub struct Weight {
    /// The row length comes last.
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Weight {
    pub fn ones(shape: &[usize]) -> Self {
        Self {
            shape: shape.into(),
            values: vec![1.0; shape.iter().product()],
        }
    }

    fn bytes(&self, dtype: Dtype) -> Vec<u8> {
        if dtype == Dtype::F32 {
            return bytemuck::cast_slice(&self.values).to_vec();
        }
        let narrowed = self.values.iter().map(|&value| bf16::from_f32(value));
        narrowed.flat_map(bf16::to_le_bytes).collect()
    }
}

/// A sandbox that holds one of the models as `folder`.
pub struct Folder {
    pub sandbox: Sandbox,
    /// What transformers made of it.
    pub golden: Value,
}

impl Folder {
    pub fn of(name: &str) -> Self {
        let sandbox = Sandbox::new();
        let source = project("tests/fixtures/import").join(name);
        for entry in source.read_dir().unwrap() {
            let entry = entry.unwrap();
            let copy = format!("folder/{}", entry.file_name().display());
            sandbox.write(&copy, std::fs::read(entry.path()).unwrap());
        }
        sandbox.write("text.txt", fixture("import/text.txt"));
        let golden = serde_json::from_str(&sandbox.text("folder/golden.json")).unwrap();
        Self { sandbox, golden }
    }

    pub fn edit_json(&self, file: &str, edit: impl FnOnce(&mut Value)) {
        let name = format!("folder/{file}");
        let mut json = serde_json::from_str(&self.sandbox.text(&name)).unwrap();
        edit(&mut json);
        self.sandbox.write(&name, json.to_string());
    }

    /// Sets a key of `config.json`.
    pub fn set(&self, key: &str, value: Value) {
        self.edit_json("config.json", |config| config[key] = value);
    }

    /// The weights, which must still be bf16.
    pub fn weights(&self) -> Weights {
        let bytes = self.sandbox.bytes("folder/model.safetensors");
        let mut weights = Weights::new();
        for (name, view) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
            assert_eq!(view.dtype(), Dtype::BF16);
            let values: Vec<bf16> = bytemuck::pod_collect_to_vec(view.data());
            let weight = Weight {
                shape: view.shape().into(),
                values: values.into_iter().map(bf16::to_f32).collect(),
            };
            weights.insert(name, weight);
        }
        weights
    }

    pub fn edit_weights(&self, edit: impl FnOnce(&mut Weights)) {
        let mut weights = self.weights();
        edit(&mut weights);
        self.save("model.safetensors", &weights, Dtype::BF16);
    }

    /// Writes weights as bf16 or f32.
    pub fn save(&self, file: &str, weights: &Weights, dtype: Dtype) {
        let encoded: Vec<Vec<u8>> = weights.values().map(|weight| weight.bytes(dtype)).collect();
        let views = weights.iter().zip(&encoded).map(|((name, weight), bytes)| {
            let view = TensorView::new(dtype, weight.shape.clone(), bytes);
            (name, view.unwrap())
        });
        let bytes = safetensors::serialize(views, None).unwrap();
        self.sandbox.write(&format!("folder/{file}"), bytes);
    }

    pub fn import(&self, flags: &str) -> Imported {
        let ran = self.sandbox.succeeds(&format!("fetch folder {flags}"));
        Imported {
            file: ModelFile::open(Path::new(ran.stdout.trim_end())).unwrap(),
            stderr: ran.stderr,
        }
    }

    #[track_caller]
    pub fn is_refused(&self, cause: &str) {
        self.sandbox.refuses("fetch folder", cause);
    }

    /// The record of a run on the text and the chunks that transformers was given.
    pub fn score(&self, flags: &str) -> Value {
        let ctx = &self.golden["ctx"];
        self.sandbox.json(&format!(
            "score -m folder --corpus text.txt -c {ctx} --chunks all --axes kld --no-floor -t 1 \
             --candidate ub=16 {flags}"
        ))
    }
}

pub struct Imported {
    pub file: ModelFile,
    pub stderr: String,
}
