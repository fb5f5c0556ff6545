//! What the linked llama.cpp can do, and what it refuses.

use super::forecasting::NativeForecaster;
use super::{Native, offloading};
use crate::backend::description::reads_variable;
use crate::backend::{
    Backend, Capabilities, Content, Demand, Detail, Driver, Fact, Forecaster, Hardware,
    Installation, Launch, Occupant, SKETCH_BYTES,
};
use crate::ggml::KV_TYPES;
use crate::llama::{self, Load, Model, compatibility};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::rc::Rc;

pub struct NativeDriver;

impl Driver for NativeDriver {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            detail: Detail::WholeLogits,
            teacher_forcing: true,
            scores_texts: true,
            continues_texts: true,
            timing: true,
            sampling: true,
            takes_tokens: true,
            paging: true,
            fitting: true,
        }
    }

    fn in_words(&self) -> &'static str {
        "the linked llama.cpp"
    }

    fn kld_method(&self, exact: bool) -> &'static str {
        if exact { "exact" } else { "sketched" }
    }

    fn check(&self, _: &Installation, model: &ModelFile, variant: &Variant) -> Result<()> {
        compatibility::check_native(model, variant)
    }

    fn check_variable(&self, _: &Installation, name: &str) -> Result<Option<String>> {
        ensure!(
            reads_variable(&llama::code_files()?, name)?,
            "this build never reads {name}; drop it, or run the fork that does with --bin-dir"
        );
        Ok(None)
    }

    fn devices(&self, _: &Installation, _: &BTreeMap<String, String>) -> Result<Hardware> {
        let gpus = llama::devices()?.into_iter().filter(|device| device.is_gpu);
        Ok(Hardware {
            gpus: gpus.map(|gpu| gpu.to_string()).collect(),
            devices: vec![llama::hardware()?],
            has_gpu: llama::has_gpu()?,
        })
    }

    fn is_built_for_gpu(&self) -> Option<bool> {
        Some(llama::IS_BUILT_FOR_GPU)
    }

    fn most_gpu_layers(
        &self,
        occupants: &[Occupant],
        demand: &Demand,
        vram: Option<u64>,
    ) -> Result<Option<u32>> {
        offloading::most_gpu_layers(occupants, demand, vram)
    }

    fn recorded_bytes(&self, content: &Content, vocabulary: usize, exact: bool) -> u64 {
        let whole_row = if exact {
            vocabulary * size_of::<f32>()
        } else {
            0
        };
        content.compared_positions() as u64 * (SKETCH_BYTES + whole_row as u64)
    }

    /// All of the header is read here, so that a crash on it is told from one on the text.
    fn load_tokenizer(&self, file: &ModelFile) -> Result<Rc<Model>> {
        let load = |depth| Model::load(file.path(), &Variant::default().on_cpu(), depth);
        load(Load::Simulated).or_else(|_| load(Load::Vocabulary))
    }

    fn forecaster(&self) -> Option<Box<dyn Forecaster>> {
        Some(Box::new(NativeForecaster::default()))
    }

    fn open(&self, launch: Launch) -> Result<Box<dyn Backend>> {
        let mut native = Native::new(launch.file, launch.variant, launch.threads);
        native.fitted_gpu_layers = launch.fitted_gpu_layers;
        native.loaded = launch.loaded;
        Ok(Box::new(native))
    }

    fn survey(&self, _: &Installation) -> Result<Vec<Fact>> {
        Ok(vec![
            Fact::new("llama.cpp", llama::version()),
            Fact::new("cache types", KV_TYPES.join(" ")),
            Fact::new("devices", llama::hardware()?),
            Fact::new("CPU features", llama::cpu_features()?.join(" ")),
        ])
    }
}
