//! A loaded model.

use super::log::{self, Log};
use super::pager::Pager;
use super::{Vocab, c_path, sys};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Context, Result, ensure};
use std::cell::{OnceCell, RefCell};
use std::ffi::CString;
use std::path::Path;
use std::ptr::{NonNull, null, null_mut};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    Weights,
    /// Allocates nothing, yet contexts report the buffers that they would need. They cannot decode.
    Simulated,
    Vocabulary,
}

pub struct Model {
    pub(super) raw: Rc<RawModel>,
    pub(super) load: Load,
    pub log: Log,
    pager: OnceCell<Rc<RefCell<Pager>>>,
}

/// llama.cpp's own model, with its memory. It is freed once neither a [`Model`] nor a pager holds it.
pub(super) struct RawModel {
    pointer: NonNull<sys::llama_model>,
    /// llama.cpp keeps pointers into this.
    _placement: Placement,
}

impl RawModel {
    pub fn as_ptr(&self) -> *mut sys::llama_model {
        self.pointer.as_ptr()
    }
}

impl Model {
    /// Loads the weights, or pages them if the variant has a RAM budget.
    pub fn open(file: &ModelFile, variant: &Variant) -> Result<Rc<Self>> {
        if variant.placement.ram.is_none() {
            return Self::load(file.path(), variant, Load::Weights);
        }
        let (model, pager) = Pager::load(file, variant)?;
        model.pager.get_or_init(|| Rc::new(RefCell::new(pager)));
        Ok(model)
    }

    pub fn pager(&self) -> Option<&Rc<RefCell<Pager>>> {
        self.pager.get()
    }

    pub fn load(path: &Path, variant: &Variant, load: Load) -> Result<Rc<Self>> {
        super::start()?;
        let placement = Placement::of(variant)?;
        // SAFETY: it returns plain data.
        let mut params = unsafe { sys::llama_model_default_params() };
        params.vocab_only = load == Load::Vocabulary;
        params.use_extra_bufts = variant.placement.repack;
        params.n_gpu_layers = variant.placement.gpu_layers.unwrap_or(-1);
        params.tensor_buft_overrides = if placement.patterns.is_empty() {
            null()
        } else {
            placement.overrides.as_ptr()
        };
        params.tensor_split = if placement.split.is_empty() {
            null()
        } else {
            placement.split.as_ptr()
        };
        let mut no_devices = [null_mut()];
        if variant.placement.ram.is_some() {
            (params.devices, params.n_gpu_layers, params.use_extra_bufts) =
                (no_devices.as_mut_ptr(), 0, false);
        }
        if load == Load::Simulated {
            (params.no_alloc, params.load_mode) = (true, sys::LLAMA_LOAD_MODE_NONE);
        }
        let name = c_path(path)?;
        // SAFETY: `name` and the list of devices outlive the call, and `placement` outlives the model.
        let (raw, log) =
            log::capture(|| unsafe { sys::llama_model_load_from_file(name.as_ptr(), params) });
        let pointer = NonNull::new(raw).with_context(|| {
            format!(
                "llama.cpp cannot load {}: {}{}",
                path.display(),
                log.cause(),
                ollama_hint(path)
            )
        })?;
        let raw = Rc::new(RawModel {
            pointer,
            _placement: placement,
        });
        Ok(Rc::new(Self {
            raw,
            load,
            log,
            pager: OnceCell::new(),
        }))
    }

    /// Refuses placement keys that loading would refuse.
    pub fn check_placement(variant: &Variant) -> Result<()> {
        super::start()?;
        Placement::of(variant).map(drop)
    }

    pub fn vocab(&self) -> Vocab<'_> {
        // SAFETY: the model is live, and owns a vocabulary for as long as it is borrowed.
        unsafe { Vocab::new(sys::llama_model_get_vocab(self.raw.as_ptr())) }
    }

    /// The sliding window in tokens, if any layer has one.
    pub fn window(&self) -> Option<usize> {
        // SAFETY: the model is live.
        usize::try_from(unsafe { sys::llama_model_n_swa(self.raw.as_ptr()) })
            .ok()
            .filter(|window| *window > 0)
    }

    pub fn has_recurrent_state(&self) -> bool {
        // SAFETY: the model is live.
        unsafe {
            sys::llama_model_is_recurrent(self.raw.as_ptr())
                || sys::llama_model_is_hybrid(self.raw.as_ptr())
        }
    }
}

impl Drop for RawModel {
    fn drop(&mut self) {
        // SAFETY: every context and every pager holds an `Rc` that leads here, so none is left.
        unsafe { sys::llama_model_free(self.as_ptr()) };
    }
}

/// Ollama names its files by their hashes.
fn ollama_hint(path: &Path) -> &'static str {
    if crate::wording::file_name(path).starts_with("sha256-") {
        "; some of Ollama's models load only with Ollama's own patches, so use a GGUF of it from the hub (hf:owner/name)"
    } else {
        ""
    }
}

/// `override-tensor`, `n-cpu-moe` and `tensor-split`, in the form that llama.cpp reads.
struct Placement {
    patterns: Vec<CString>,
    overrides: Vec<sys::llama_model_tensor_buft_override>,
    split: Vec<f32>,
}

impl Placement {
    fn of(variant: &Variant) -> Result<Self> {
        let buffers = buffer_types();
        let mut rules = Vec::new();
        for rule in variant
            .placement
            .override_tensor
            .iter()
            .flat_map(|rules| rules.split(','))
        {
            let (pattern, buffer) = rule.rsplit_once('=').with_context(|| {
                format!("override-tensor `{rule}` is not PATTERN=BUFFER, such as exps=CPU")
            })?;
            rules.push((pattern.to_string(), buffer));
        }
        rules.extend(
            (0..variant.placement.cpu_moe_layers.unwrap_or(0)).map(|layer| {
                (
                    format!(r"blk\.{layer}\.ffn_(up|down|gate|gate_up)_(ch|)exps"),
                    "CPU",
                )
            }),
        );

        let (mut patterns, mut overrides) = (Vec::new(), Vec::new());
        for (pattern, buffer) in rules {
            let &(_, buft) = buffers
                .iter()
                .find(|(name, _)| name == buffer)
                .with_context(|| {
                    let names: Vec<_> = buffers.iter().map(|(name, _)| name.as_str()).collect();
                    format!(
                        "override-tensor names the buffer `{buffer}`; this build has {}",
                        names.join(", ")
                    )
                })?;
            let pattern = CString::new(pattern)?;
            overrides.push(sys::llama_model_tensor_buft_override {
                pattern: pattern.as_ptr(),
                buft,
            });
            patterns.push(pattern);
        }
        overrides.push(sys::llama_model_tensor_buft_override {
            pattern: null(),
            buft: null_mut(),
        });

        let mut split = Vec::new();
        if let Some(shares) = &variant.placement.tensor_split {
            for share in shares.split([',', '/']) {
                split.push(
                    crate::spec::quantity::non_negative(share).context("in tensor-split")? as f32,
                );
            }
            let most = llama_cpp_2::max_devices();
            ensure!(
                split.len() <= most,
                "tensor-split takes at most {most} shares"
            );
            split.resize(most, 0.0);
        }
        Ok(Self {
            patterns,
            overrides,
            split,
        })
    }
}

fn buffer_types() -> Vec<(String, sys::ggml_backend_buffer_type_t)> {
    // SAFETY: indices stay below the count, and devices, buffer types and their names are static.
    unsafe {
        (0..sys::ggml_backend_dev_count())
            .map(|index| sys::ggml_backend_dev_buffer_type(sys::ggml_backend_dev_get(index)))
            .filter(|buft| !buft.is_null())
            .map(|buft| (super::owned(sys::ggml_backend_buft_name(buft)), buft))
            .collect()
    }
}
