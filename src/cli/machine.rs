//! Flags for how llama.cpp uses this machine, and for the one variant that a runtime command runs.

use crate::generate::default_context;
use crate::model::ModelFile;
use crate::run::{in_process, locate_model};
use crate::spec::flag::whole;
use crate::spec::{Variant, quantity};
use crate::sys;
use crate::weights::Resources;
use anyhow::Result;
use clap::Args;

/// The help of an argument that takes a model in any form.
pub const MODEL_HELP: &str = "A GGUF, a folder of safetensors, \
                              hf:owner/name[:QUANT|/file.gguf][@revision] or ollama:name[:tag]";

/// A variant that is ready to be loaded in this process.
pub struct Runnable {
    /// Its weights.
    pub file: ModelFile,
    /// With the machine's flags applied.
    pub variant: Variant,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Machine")]
pub struct Machine {
    /// Threads [default: the physical cores, shared among any --jobs]
    #[arg(short, long, value_name = "N", value_parser = whole::<1, 1024>)]
    pub threads: Option<usize>,
    /// Page the weights within this much memory, such as 900MiB
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    pub ram: Option<u64>,
    /// Layers on the GPU (-ngl); 0 leaves the GPU unused [default: all that fit]
    #[arg(long, alias = "n-gpu-layers", alias = "gpu-layers", value_name = "N")]
    #[arg(allow_negative_numbers = true)]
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
        // A second thread on one core slows llama.cpp down.
        self.threads.unwrap_or_else(sys::usable_physical_cores)
    }

    /// What making weights may use.
    pub fn resources(&self) -> Resources {
        Resources {
            threads: self.threads(),
            ram: self.ram,
        }
    }

    /// What these flags set for every variant.
    pub fn shared(&self) -> Result<Variant> {
        let overrides = Some(self.override_tensor.join(",")).filter(|rules| !rules.is_empty());
        let settings = [
            ("ngl", &self.ngl),
            ("ub", &self.ub),
            ("n-cpu-moe", &self.n_cpu_moe),
            ("override-tensor", &overrides),
            ("tensor-split", &self.tensor_split),
        ];
        let mut shared = Variant::default();
        shared.placement.ram = self.ram;
        for (key, value) in settings {
            if let Some(value) = value {
                shared.set(key, value)?;
            }
        }
        Ok(shared)
    }

    /// The variant's weights, made from `source` if need be, and the variant as it runs here.
    pub fn weights(&self, source: ModelFile, variant: &Variant) -> Result<Runnable> {
        let variant = variant.over(&self.shared()?);
        let file = in_process::prepare(source, &variant, self.threads())?;
        Ok(Runnable { file, variant })
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Machine")]
pub struct Offloading {
    /// Put only as many layers on the GPUs as fit in this much memory [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size, hide_short_help = true)]
    pub vram: Option<u64>,
}

#[derive(Args, Clone)]
pub struct Runtime {
    #[arg(short, long, value_name = "MODEL", help = MODEL_HELP, display_order = 0)]
    pub model: Option<String>,
    /// The variant to run, such as ctk=q8_0,ctv=q8_0
    #[arg(long, value_name = "SPEC")]
    pub kv: Option<Variant>,
    #[command(flatten)]
    pub machine: Machine,
}

impl Runtime {
    /// The weights and the variant that these flags name.
    pub fn open(&self) -> Result<Runnable> {
        let variant = self.kv.clone().unwrap_or_default();
        let name = variant.source.model.as_deref().or(self.model.as_deref());
        self.machine.weights(locate_model(name)?, &variant)
    }

    /// As [`Self::open`], with the layers on the GPUs that leave room for a conversation's context.
    pub fn open_fitted(&self, tokens: Option<usize>, offloading: &Offloading) -> Result<Runnable> {
        let Runnable { file, variant } = self.open()?;
        let tokens = tokens.unwrap_or_else(|| default_context(&file, &variant));
        let variant = in_process::fitted(&file, &variant, tokens, offloading.vram)?;
        Ok(Runnable { file, variant })
    }
}
