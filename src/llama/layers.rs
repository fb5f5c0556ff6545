//! Runs one layer of a model at a time, on a hidden state that the caller keeps.
//!
//! Every node that does not belong to the layer is skipped, and the hidden state is put in place of the
//! layer before. Only the weights that a step uses are in memory.

use super::graph::{Node, Observer};
use super::pager::memory::Memory;
use super::{Batch, Context, Shape};
use crate::model::ModelFile;
use crate::model::gguf::layer_of;
use crate::spec::Variant;
use anyhow::{Context as _, Result, ensure};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// One product with a layer's routed experts. A route is one token's use of one expert, token by token.
pub struct Product {
    pub weights: String,
    /// For each route.
    pub experts: Vec<u32>,
    /// One row for each route, or one for each token where all of its routes share it.
    pub inputs: Vec<f32>,
    pub width: usize,
    /// One row for each route.
    pub outputs: Vec<f32>,
}

impl Product {
    pub fn input(&self, route: usize) -> &[f32] {
        let sharing = self.experts.len() * self.width / self.inputs.len();
        &self.inputs[route / sharing * self.width..][..self.width]
    }
}

#[derive(Clone, Default)]
pub enum Experts {
    #[default]
    Run,
    /// Keep every product.
    Watch,
    /// Keep only the products' inputs, and stop before the last product: the step then has no hidden state.
    Inputs,
    /// Put these outputs, by the name of their weights, in place of the products, and keep the inputs of the others.
    Replace(HashMap<String, Vec<f32>>),
}

#[derive(Default)]
pub struct Step {
    pub hidden: Vec<f32>,
    pub products: Vec<Product>,
    /// For each route, the weight that the router gave it.
    pub route_weights: Vec<f32>,
}

pub struct Stepper {
    gate: Rc<RefCell<Gate>>,
    context: Context,
    pub layers: usize,
}

impl Stepper {
    pub fn open(file: &ModelFile, tokens: usize, threads: usize) -> Result<Self> {
        let (model, memory) = Memory::load(file, &Variant::default())?;
        let gate = Rc::new(RefCell::new(Gate {
            memory,
            resident: HashSet::new(),
            pass: Pass::default(),
        }));
        let context = Context::observed(
            &model,
            &Variant::default().with_micro_batch(tokens),
            Shape::single(tokens, tokens, threads),
            vec![gate.clone()],
        )?;
        let layers = file
            .layers_run()
            .context("the model does not say how many layers it has")?;
        Ok(Self {
            gate,
            context,
            layers,
        })
    }

    pub fn vocab(&self) -> super::Vocab<'_> {
        self.context.model().vocab()
    }

    /// `hidden` is the state after the layer before; the first layer starts from the tokens.
    pub fn step(
        &mut self,
        layer: usize,
        tokens: &[u32],
        hidden: &[f32],
        experts: Experts,
    ) -> Result<Step> {
        let stops_early = matches!(experts, Experts::Inputs);
        self.decode(layer, tokens, hidden, experts, |_| Ok(()))?;
        let step = std::mem::take(&mut self.gate.borrow_mut().pass.step);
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

    /// Gives `receive` the logits that follow from the state after the last layer.
    pub fn finish<T>(
        &mut self,
        tokens: &[u32],
        hidden: &[f32],
        receive: impl FnOnce(&[&[f32]]) -> Result<T>,
    ) -> Result<T> {
        self.decode(self.layers, tokens, hidden, Experts::Run, receive)
    }

    fn decode<T>(
        &mut self,
        layer: usize,
        tokens: &[u32],
        hidden: &[f32],
        experts: Experts,
        receive: impl FnOnce(&[&[f32]]) -> Result<T>,
    ) -> Result<T> {
        crate::interrupt::check()?;
        let entry = layer.checked_sub(1).map(|before| format!("l_out-{before}"));
        self.gate.borrow_mut().pass = Pass {
            layer,
            entry,
            exit: format!("l_out-{layer}"),
            hidden: hidden.to_vec(),
            experts,
            ..Pass::default()
        };
        let mut batch = Batch::default();
        // The last layer computes only the rows whose logits are wanted.
        tokens.iter().enumerate().for_each(|(position, &token)| {
            batch.push(
                token,
                position,
                0,
                layer + 1 >= self.layers || position == 0,
            )
        });
        self.context.clear();
        receive(&self.context.decode(batch)?)
    }

    /// Frees the weights. They are read again when needed, so this also picks up changes to the file.
    pub fn release(&mut self) {
        let Gate {
            memory, resident, ..
        } = &mut *self.gate.borrow_mut();
        for span in resident
            .drain()
            .filter_map(|name| memory.span(&name).cloned())
            .collect::<Vec<_>>()
        {
            memory.release(&span, None);
        }
    }
}

struct Gate {
    memory: Memory,
    resident: HashSet<String>,
    pass: Pass,
}

#[derive(Default)]
struct Pass {
    layer: usize,
    entry: Option<String>,
    exit: String,
    hidden: Vec<f32>,
    experts: Experts,
    /// Nodes that hold no result.
    skipped: HashSet<usize>,
    entered: bool,
    done: bool,
    step: Step,
}

fn holds_route_weights(node: &Node) -> bool {
    node.name().starts_with("ffn_moe_weights") && !node.name().contains("_sum")
}

impl Observer for Gate {
    fn wants(&mut self, node: &Node) -> Result<bool> {
        let pass = &mut self.pass;
        if pass.entry.as_deref() == Some(node.name()) {
            pass.entered = true;
            node.set_skipped(true);
            return Ok(true);
        }
        let is_foreign = |source: &Node| match layer_of(source.name()) {
            Some(layer) => layer != pass.layer,
            None => source.name() == "token_embd.weight" && pass.entry.is_some() && !pass.entered,
        };
        let skipped = pass.done
            || node
                .sources()
                .any(|source| is_foreign(&source) || pass.skipped.contains(&source.address()));
        let is_last_product = node.is_expert_product()
            && node
                .source(0)
                .is_some_and(|weights| weights.name().contains("ffn_down"));
        let stops_here = !skipped && is_last_product && matches!(pass.experts, Experts::Inputs);
        node.set_skipped(skipped || stops_here);
        if skipped {
            pass.skipped.insert(node.address());
            return Ok(false);
        }
        pass.done = stops_here || node.name() == pass.exit;
        for source in node.sources().filter(|_| !stops_here) {
            if let Some(span) = self
                .memory
                .span(source.name())
                .cloned()
                .filter(|_| self.resident.insert(source.name().into()))
            {
                self.memory.read(&span, 0);
                self.memory.wait(None)?;
            }
        }
        Ok(pass.done
            || (!matches!(pass.experts, Experts::Run)
                && (node.is_expert_product() || holds_route_weights(node))))
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        let pass = &mut self.pass;
        if pass.entry.as_deref() == Some(node.name()) {
            node.set_floats(&pass.hidden)?;
        } else if node.name() == pass.exit {
            pass.step.hidden = node.floats()?;
        } else if holds_route_weights(node) {
            pass.step.route_weights = node.floats()?;
        } else {
            let [weights, inputs, ids] = [0, 1, 2].map(|index| {
                node.source(index)
                    .context("an expert product lacks a source")
            });
            let (inputs, outputs) = (
                inputs?,
                if matches!(pass.experts, Experts::Watch) {
                    node.floats()?
                } else {
                    Vec::new()
                },
            );
            let product = Product {
                weights: weights?.name().into(),
                experts: ids?.indices()?,
                width: inputs.shape()[0],
                inputs: inputs.floats()?,
                outputs,
            };
            match &pass.experts {
                Experts::Replace(outputs) if outputs.contains_key(&product.weights) => {
                    node.set_floats(&outputs[&product.weights])?
                }
                _ => pass.step.products.push(product),
            }
        }
        Ok(())
    }
}
