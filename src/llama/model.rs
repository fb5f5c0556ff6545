//! A loaded model.

use super::log::{self, Log};
use super::pager::Pager;
use super::placement::RawPlacement;
use super::{LoadReport, Vocab, ffi, graph_room};
use crate::model::ModelFile;
use crate::spec::{ALL_LAYERS, Kernels, Variant};
use anyhow::{Context, Result};
use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;

/// How much of a model to load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    /// All of it.
    Weights,
    /// All of it, as a copy that may be changed.
    Writable,
    /// Allocates nothing, yet contexts report the buffers that they would need. They cannot decode.
    Simulated,
    /// Only the tokenizer.
    Vocabulary,
}

/// A model that llama.cpp has loaded.
pub struct Model {
    pub(super) raw: Rc<RawModel>,
    pub(super) load: Load,
    /// What llama.cpp logged while it loaded the model.
    pub log: Log,
    path: PathBuf,
    pager: OnceCell<Rc<RefCell<Pager>>>,
    graph_enlarged: OnceCell<()>,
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

    /// Loads a model with the variant's placement, and without a pager.
    pub fn load(path: &Path, variant: &Variant, load: Load) -> Result<Rc<Self>> {
        super::start()?;
        let placement = RawPlacement::of(variant)?;
        let mut params = parameters(variant, &placement, load);
        let mut no_devices = [null_mut()];
        // llama.cpp opens every GPU that it is given, and sends it large batches even if it holds
        // no layer.
        if variant.placement.shuns_gpus() || load == Load::Vocabulary {
            params.devices = no_devices.as_mut_ptr();
            params.n_gpu_layers = 0;
        }
        if variant.placement.ram.is_some() {
            // Only weights that stay as they are in the file can be paged.
            params.use_extra_bufts = false;
        }
        let c_path = crate::sys::c_path(path)?;
        // SAFETY: the path and the devices outlive the call, and `placement` outlives the model.
        let (raw, log) =
            log::capture(|| unsafe { ffi::llama_model_load_from_file(c_path.as_ptr(), params) });
        let pointer = NonNull::new(raw).with_context(|| refusal(path, &log))?;
        let raw = Rc::new(RawModel {
            pointer,
            _placement: placement,
        });
        Ok(Rc::new(Self {
            raw,
            load,
            log,
            path: path.into(),
            pager: OnceCell::new(),
            graph_enlarged: OnceCell::new(),
        }))
    }

    /// Leaves later contexts room for the nodes that rotate a quantized cache.
    pub(super) fn make_room_for_rotation(&self) {
        self.graph_enlarged.get_or_init(|| {
            // Few models need the room, so the others must run even if it cannot be had.
            if let Err(error) = graph_room::enlarge(&self.raw, &self.path) {
                log::echo(&format!("the graph keeps its usual room: {error:#}\n"));
            }
        });
    }

    /// Refuses placement keys that loading would refuse.
    pub fn check_placement(variant: &Variant) -> Result<()> {
        super::start()?;
        RawPlacement::of(variant)?;
        Ok(())
    }

    /// Where llama.cpp put the weights.
    pub fn report(&self) -> LoadReport {
        LoadReport::of(&self.log.text)
    }

    /// Whose kernels compute it.
    pub fn kernels(&self) -> Kernels {
        Kernels::of_gpu_if(!self.report().gpus.is_empty())
    }

    /// The pager, if the model was opened with a RAM budget.
    pub fn pager(&self) -> Option<&Rc<RefCell<Pager>>> {
        self.pager.get()
    }

    pub fn vocab(&self) -> Vocab<'_> {
        // SAFETY: the model is live, and owns a vocabulary for as long as it is borrowed.
        unsafe { Vocab::new(ffi::llama_model_get_vocab(self.raw.as_ptr())) }
    }

    /// The sliding window in tokens, if any layer has one.
    pub fn window(&self) -> Option<usize> {
        // SAFETY: the model is live.
        let tokens = unsafe { ffi::llama_model_n_swa(self.raw.as_ptr()) };
        (tokens > 0).then_some(tokens as usize)
    }

    /// Whether any layer keeps a running state in place of a KV cache.
    pub fn has_recurrent_state(&self) -> bool {
        let model = self.raw.as_ptr();
        // SAFETY: the model is live.
        unsafe { ffi::llama_model_is_recurrent(model) || ffi::llama_model_is_hybrid(model) }
    }
}

/// The result points into `placement`.
fn parameters(variant: &Variant, placement: &RawPlacement, load: Load) -> ffi::llama_model_params {
    // SAFETY: it returns plain data.
    let mut params = unsafe { ffi::llama_model_default_params() };
    params.vocab_only = load == Load::Vocabulary;
    params.use_extra_bufts = variant.placement.repack;
    params.n_gpu_layers = variant.placement.gpu_layers.unwrap_or(ALL_LAYERS);
    params.tensor_buft_overrides = placement.overrides();
    params.tensor_split = placement.split();
    if load == Load::Writable {
        params.load_mode = ffi::LLAMA_LOAD_MODE_NONE;
        params.lazy_mode = ffi::LLAMA_LAZY_MODE_OFF;
    }
    if load == Load::Simulated {
        params.no_alloc = true;
        params.load_mode = ffi::LLAMA_LOAD_MODE_NONE;
    }
    params
}

/// The message for a model that did not load.
fn refusal(path: &Path, log: &Log) -> String {
    let mut message = format!("llama.cpp cannot load {}: {}", path.display(), log.cause());
    // Ollama names its files by their hashes.
    if crate::wording::file_name(path).starts_with("sha256-") {
        message += "; some of Ollama's models load only with Ollama's own patches, \
                    so use a GGUF of it from the hub (hf:owner/name)";
    }
    message
}

/// llama.cpp's own model, with its memory.
/// It is freed once neither a [`Model`] nor a pager holds it.
pub(super) struct RawModel {
    pointer: NonNull<ffi::llama_model>,
    /// llama.cpp keeps pointers into this.
    _placement: RawPlacement,
}

impl RawModel {
    pub fn as_ptr(&self) -> *mut ffi::llama_model {
        self.pointer.as_ptr()
    }
}

impl Drop for RawModel {
    fn drop(&mut self) {
        // SAFETY: every context and every pager holds an `Rc` that leads here, so none is left.
        unsafe { ffi::llama_model_free(self.as_ptr()) };
    }
}
