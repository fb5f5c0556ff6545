//! The five parts of a variant.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// As the value of `imatrix`: make one.
pub const AUTO: &str = "auto";

/// As the value of `bin`: no build's programs, but the llama.cpp that is linked into refract.
const LINKED: &str = "linked";

/// Where the weights and the programs come from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    /// `None` for the model that the command names.
    pub model: Option<String>,
    /// The folder with llama.cpp's programs.
    pub bin: Option<PathBuf>,
    pub endpoint: super::Endpoint,
}

impl Source {
    /// A folder that is called `linked` wins.
    pub fn names_linked_build(&self) -> bool {
        self.bin
            .as_ref()
            .is_some_and(|bin| bin.as_os_str() == LINKED && !bin.is_dir())
    }

    pub fn names_programs(&self) -> bool {
        self.bin.is_some() && !self.names_linked_build()
    }
}

/// How weights are made from the source's. The default leaves them as they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// A preset of llama-quantize.
    pub quant: Option<String>,
    /// A file, or `auto`.
    pub imatrix: Option<PathBuf>,
    /// Rules of the form `PATTERN=TYPE`, of which the first that matches holds.
    pub tensor_types: Vec<String>,
    /// A file of further such rules.
    pub tensor_type_file: Option<PathBuf>,
    pub token_embedding_type: Option<String>,
    pub output_tensor_type: Option<String>,
    /// The percentage of MoE layers whose experts become ternary.
    pub ternary_pct: Option<f64>,
    /// The tensor type that holds ternary experts.
    pub experts_type: Option<String>,
    /// The text that ternary experts are fitted on, or that `imatrix=auto` is made on.
    pub calibration: Option<PathBuf>,
}

impl Recipe {
    /// Whether it makes a new file.
    pub fn makes_weights(&self) -> bool {
        *self != Self::default()
    }

    /// Whether the weights that it makes are no longer plain floats.
    pub fn quantizes(&self) -> bool {
        let has_block_type = self
            .quant
            .as_deref()
            .is_some_and(|name| !is_float_type(name));
        has_block_type || self.ternary_pct.is_some() || self.overrides_types()
    }

    /// Whether it names the type of any single tensor.
    pub fn overrides_types(&self) -> bool {
        !self.tensor_types.is_empty()
            || self.tensor_type_file.is_some()
            || self.token_embedding_type.is_some()
            || self.output_tensor_type.is_some()
    }

    /// Whether its importance matrix is yet to be made. A file that is called `auto` wins.
    pub fn makes_imatrix(&self) -> bool {
        let is_auto = |path: &PathBuf| path.as_os_str() == AUTO && !path.is_file();
        self.imatrix.as_ref().is_some_and(is_auto)
    }

    /// The files that it reads beside the source.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let files = [&self.imatrix, &self.calibration, &self.tensor_type_file];
        files.into_iter().flatten()
    }
}

/// Whether a cache type or a preset keeps plain floats.
pub fn is_float_type(name: &str) -> bool {
    ["f32", "f16", "bf16"].contains(&name)
}

/// How the KV cache is kept, and how attention reads it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cache {
    pub k_type: String,
    pub v_type: String,
    /// Switches off the rotation that llama.cpp gives a quantized cache.
    pub rotation_disabled: Option<bool>,
    /// Only forks have a switch for each side.
    pub rotate_k: Option<bool>,
    pub rotate_v: Option<bool>,
    pub flash_attention: bool,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            k_type: "f16".into(),
            v_type: "f16".into(),
            rotation_disabled: None,
            rotate_k: None,
            rotate_v: None,
            flash_attention: true,
        }
    }
}

/// How the model lies on the machine and is run there.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// The budget, in bytes, within which the weights are paged.
    pub ram: Option<u64>,
    /// Whether llama.cpp may rearrange weights for faster kernels.
    pub repack: bool,
    pub micro_batch: Option<usize>,
    /// Negative for all.
    pub gpu_layers: Option<i32>,
    /// The layers, from the first on, whose experts stay on the CPU.
    pub cpu_moe_layers: Option<usize>,
    pub override_tensor: Option<String>,
    pub tensor_split: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Keys that are not ours: flags for llama.cpp's programs.
    pub passed_on: BTreeMap<String, String>,
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            ram: None,
            repack: true,
            micro_batch: None,
            gpu_layers: None,
            cpu_moe_layers: None,
            override_tensor: None,
            tensor_split: None,
            env: BTreeMap::new(),
            passed_on: BTreeMap::new(),
        }
    }
}

impl Placement {
    pub(super) fn over(self, shared: &Self) -> Self {
        let mut passed_on = shared.passed_on.clone();
        passed_on.extend(self.passed_on);
        Self {
            ram: self.ram.or(shared.ram),
            repack: self.repack && shared.repack,
            micro_batch: self.micro_batch.or(shared.micro_batch),
            gpu_layers: self.gpu_layers.or(shared.gpu_layers),
            cpu_moe_layers: self.cpu_moe_layers.or(shared.cpu_moe_layers),
            override_tensor: self.override_tensor.or(shared.override_tensor.clone()),
            tensor_split: self.tensor_split.or(shared.tensor_split.clone()),
            env: self.env,
            passed_on,
        }
    }

    /// Whether it puts nothing on a GPU, and so must not be computed on one either.
    pub fn shuns_gpus(&self) -> bool {
        let mut rules = self.override_tensor.iter().flat_map(|list| list.split(','));
        let places_none = self.gpu_layers == Some(0) && rules.all(|rule| rule.ends_with("=CPU"));
        places_none || self.ram.is_some()
    }

    /// Whether it has a setting that only means something with a GPU.
    pub fn assumes_gpu(&self) -> bool {
        self.gpu_layers.is_some_and(|layers| layers != 0)
            || self.tensor_split.is_some()
            || self.cpu_moe_layers.is_some()
            || self.override_tensor.is_some()
    }
}

/// Whose kernels compute a variant. With any layer on a GPU, large batches are the GPU's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kernels {
    Cpu,
    Gpu,
}

impl Kernels {
    pub fn of_gpu_if(uses_gpu: bool) -> Self {
        if uses_gpu { Self::Gpu } else { Self::Cpu }
    }
}

/// What reports call it. It changes no figure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Label {
    pub name: Option<String>,
    /// Variants of one group share a colour in plots.
    pub group: Option<String>,
}
