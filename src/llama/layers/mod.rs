//! Runs one layer of a model at a time, on a hidden state that the caller keeps.
//!
//! Every node that does not belong to the layer is skipped, and the hidden state is put in place of
//! the layer before. Only the weights that a step uses are in memory.

mod filter;

use super::pager::memory::Memory;
use super::{Batch, Context, Shape, Vocab};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Context as _, Result, bail, ensure};
use filter::LayerFilter;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

/// llama.cpp's names for the hidden state after a layer, of which an architecture uses one.
/// Nemotron-H also has an `l_out`, but that lacks the residual.
pub(super) const OUTPUT_NAMES: [&str; 3] = ["nemotron_h_block_out", "l_last", "l_out"];
/// With more than one token, llama.cpp builds the graph that it builds for a prompt.
const REHEARSAL_TOKENS: [u32; 2] = [0, 0];

/// One product with a layer's routed experts.
///
/// A route is one token's use of one expert. Routes are listed token by token.
pub struct Product {
    /// The name of the experts' tensor.
    pub weights: String,
    /// The expert of each route.
    pub experts: Vec<u32>,
    /// One row for each route, or one for each token where all of its routes share it.
    pub inputs: Vec<f32>,
    /// The length of a row of inputs.
    pub width: usize,
    /// One row for each route. Empty except under [`Experts::Watch`].
    pub outputs: Vec<f32>,
}

impl Product {
    /// The row that a route's expert multiplies.
    pub fn input(&self, route: usize) -> &[f32] {
        let routes_per_row = self.experts.len() * self.width / self.inputs.len();
        let start = route / routes_per_row * self.width;
        &self.inputs[start..start + self.width]
    }
}

/// What a step does with the layer's expert products.
#[derive(Clone, Default)]
pub enum Experts {
    /// Only compute them.
    #[default]
    Run,
    /// Keep every product.
    Watch,
    /// Keep only the products' inputs, and stop before the last product.
    /// The step then has no hidden state.
    Inputs,
    /// Put these outputs, by the name of their weights, in place of the products,
    /// and keep the inputs of the others.
    Replace(HashMap<String, Vec<f32>>),
}

/// What running one layer gave.
#[derive(Default)]
pub struct Step {
    /// The state after the layer, one row for each token.
    pub hidden: Vec<f32>,
    pub products: Vec<Product>,
    /// For each route, the weight that the router gave it.
    pub route_weights: Vec<f32>,
}

/// A model that is run layer by layer.
pub struct Stepper {
    filter: Rc<RefCell<LayerFilter>>,
    context: Context,
    /// Which of [`OUTPUT_NAMES`] this architecture uses.
    output_name: &'static str,
    /// How many layers the model runs.
    pub layers: usize,
}

impl Stepper {
    /// Opens a model for steps of at most `tokens` tokens. No weights are read yet.
    ///
    /// Refuses a model whose layers need more of each other than the hidden state.
    pub fn open(file: &ModelFile, tokens: usize, threads: usize) -> Result<Self> {
        // The graph does not show this, since those layers meet only in the cache.
        ensure!(
            file.count("attention.shared_kv_layers").unwrap_or(0) == 0,
            "{} cannot be run one layer at a time, which converting it needs: its last layers use \
             the KV cache of earlier ones; use quant= on it",
            file.name()
        );
        let (model, memory) = Memory::load(file, &Variant::default())?;
        let filter = Rc::new(RefCell::new(LayerFilter::new(memory)));
        let variant = Variant::default().with_micro_batch(tokens);
        let shape = Shape::single(tokens, tokens, threads);
        let context = Context::observed(&model, &variant, shape, vec![filter.clone()])?;
        let layers = file
            .layers_run()
            .context("the model does not say how many layers it has")?;
        let mut stepper = Self {
            filter,
            context,
            output_name: "",
            layers,
        };
        for name in OUTPUT_NAMES {
            stepper.output_name = name;
            if stepper.can_run_each_layer()? {
                return Ok(stepper);
            }
        }
        bail!(
            "{} cannot be run one layer at a time, which converting it needs: not every layer \
             follows from the hidden state of the one before alone; use quant= on it",
            file.name()
        )
    }

    /// Follows the graph through each layer, without computing.
    fn can_run_each_layer(&mut self) -> Result<bool> {
        for layer in 0..self.layers {
            self.filter.borrow_mut().rehearse(self.output_name, layer);
            self.decode(layer, &REHEARSAL_TOKENS)?;
            if !self.filter.borrow().has_reached_exit() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn vocab(&self) -> Vocab<'_> {
        self.context.model().vocab()
    }

    /// Runs one layer on `hidden`, the state after the layer before.
    /// The first layer starts from the tokens instead.
    pub fn step(
        &mut self,
        layer: usize,
        tokens: &[u32],
        hidden: &[f32],
        experts: Experts,
    ) -> Result<Step> {
        let stops_early = matches!(experts, Experts::Inputs);
        self.begin(layer, hidden, experts);
        self.decode(layer, tokens)?;
        let step = self.filter.borrow_mut().take_step();
        ensure!(
            stops_early || !step.hidden.is_empty(),
            "this architecture cannot be run one layer at a time, which converting it needs"
        );
        ensure!(
            step.hidden.iter().all(|value| value.is_finite()),
            "layer {layer} gives values that are not finite"
        );
        Ok(step)
    }

    /// Gives `receive` the logits that follow from `hidden`, the state after the last layer.
    pub fn finish<T>(
        &mut self,
        tokens: &[u32],
        hidden: &[f32],
        receive: impl FnOnce(&[&[f32]]) -> Result<T>,
    ) -> Result<T> {
        self.begin(self.layers, hidden, Experts::Run);
        let logits = self.decode(self.layers, tokens)?;
        receive(&logits)
    }

    /// Frees the weights. They are read again when needed, so changes to the file are picked up.
    pub fn release(&mut self) {
        self.filter.borrow_mut().release_weights();
    }

    fn begin(&self, layer: usize, hidden: &[f32], experts: Experts) {
        let mut filter = self.filter.borrow_mut();
        filter.begin(self.output_name, layer, hidden, experts);
    }

    /// Runs the layer that was begun, or the output head if `layer` is one past the last. Only the
    /// head's logits mean anything.
    fn decode(&mut self, layer: usize, tokens: &[u32]) -> Result<Vec<&[f32]>> {
        crate::interrupt::check()?;
        // The last layer computes only the rows whose logits are wanted.
        let wants_all_logits = layer + 1 >= self.layers;
        let mut batch = Batch::default();
        for (position, &token) in tokens.iter().enumerate() {
            batch.push(token, position, 0, wants_all_logits || position == 0);
        }
        self.context.clear();
        self.context.decode(batch)
    }
}
