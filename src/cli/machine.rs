//! Flags for how llama.cpp uses this machine, and for the one variant that a runtime command runs.

use super::whole;
use crate::model::{self, ModelFile};
use crate::run::trial_load;
use crate::spec::config::with_home;
use crate::spec::{Variant, quantity};
use crate::weights::Weights;
use anyhow::{Context, Result};
use clap::Args;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Machine")]
pub struct Machine {
    /// Threads [default: the physical cores]
    #[arg(short, long, value_name = "N", value_parser = whole::<1, 1024>)]
    pub threads: Option<usize>,
    /// Page the weights within this much memory, such as 900MiB
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    pub ram: Option<u64>,
    /// Layers on the GPU (-ngl) [default: all]
    #[arg(
        long,
        alias = "n-gpu-layers",
        alias = "gpu-layers",
        value_name = "N",
        allow_negative_numbers = true
    )]
    ngl: Option<String>,
    /// Micro-batch size (-ub) [default: 512]
    #[arg(long, alias = "ubatch-size", value_name = "N")]
    ub: Option<String>,
    /// Keep the experts of the first N layers on the CPU
    #[arg(long, alias = "ncmoe", value_name = "N", hide_short_help = true)]
    n_cpu_moe: Option<String>,
    /// Place tensors by name (-ot)
    #[arg(
        long,
        alias = "ot",
        value_name = "PATTERN=BUFFER",
        hide_short_help = true
    )]
    override_tensor: Vec<String>,
    /// Shares of the model for each GPU (-ts)
    #[arg(long, alias = "ts", value_name = "A,B", hide_short_help = true)]
    tensor_split: Option<String>,
}

impl Machine {
    pub fn threads(&self) -> usize {
        self.threads
            .unwrap_or_else(crate::spec::settings::default_threads)
    }

    pub fn shared(&self) -> Result<Variant> {
        let mut shared = Variant::default();
        shared.placement.ram = self.ram;
        let overrides = Some(self.override_tensor.join(",")).filter(|rules| !rules.is_empty());
        for (key, value) in [
            ("ngl", &self.ngl),
            ("ub", &self.ub),
            ("n-cpu-moe", &self.n_cpu_moe),
            ("override-tensor", &overrides),
            ("tensor-split", &self.tensor_split),
        ] {
            value.iter().try_for_each(|value| shared.set(key, value))?;
        }
        Ok(shared)
    }

    /// For work in this process.
    pub fn start_pool(&self) {
        // It fails only if the pool has been started before.
        let _ = rayon::ThreadPoolBuilder::new()
            .num_threads(self.threads())
            .build_global();
    }

    /// The variant's weights, made from `source` if need be, and the variant as it runs in this process.
    pub fn weights(&self, source: ModelFile, variant: &Variant) -> Result<(ModelFile, Variant)> {
        let variant = variant.over(&self.shared()?);
        for (name, value) in &variant.placement.env {
            crate::llama::environment::set_for_process(name, value)?;
        }
        crate::llama::compatibility::check_native(&source, &variant)?;
        trial_load::check(&source, &variant)?;
        model::tokenizer_settings::warning_of_missing_splitter(&source)
            .iter()
            .for_each(crate::notice::warn);
        variant
            .placement
            .ram
            .and_then(crate::llama::pager::shortage)
            .iter()
            .for_each(crate::notice::warn);
        self.start_pool();
        if variant.recipe.quant.is_none() && variant.recipe.ternary_pct.is_none() {
            return Ok((source, variant));
        }
        let (made, warnings) =
            Weights::of(&source, &variant.recipe)?.ensure(self.threads(), variant.placement.ram)?;
        warnings.iter().for_each(crate::notice::warn);
        Ok((made, variant))
    }
}

pub fn locate(model: Option<&str>) -> Result<ModelFile> {
    model::locate(&with_home(
        model.context("no model was given; add -m MODEL")?,
    ))
}

#[derive(Args, Clone)]
pub struct Runtime {
    /// A GGUF, a folder of safetensors, hf:owner/name[/file.gguf] or ollama:name[:tag]
    #[arg(short, long, value_name = "MODEL")]
    pub model: Option<String>,
    /// The variant to run, such as ctk=q8_0,ctv=q8_0
    #[arg(long, value_name = "SPEC")]
    pub kv: Option<Variant>,
    #[command(flatten)]
    pub machine: Machine,
}

impl Runtime {
    pub fn open(&self) -> Result<(ModelFile, Variant)> {
        let variant = self.kv.clone().unwrap_or_default();
        self.machine.weights(
            locate(variant.source.model.as_deref().or(self.model.as_deref()))?,
            &variant,
        )
    }
}
