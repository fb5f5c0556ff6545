//! The observer that lets only one layer's nodes run, and reads their weights as they are needed.

use super::{Experts, Product, Step};
use crate::llama::graph::{Node, Observer, expert_source};
use crate::llama::pager::memory::{Memory, ReadTag};
use crate::model::gguf::{is_down_projection, layer_of};
use anyhow::{Context, Result};
use std::collections::HashSet;

pub struct LayerFilter {
    memory: Memory,
    /// The names of the weights that are in memory.
    resident: HashSet<String>,
    pass: Pass,
}

impl LayerFilter {
    pub fn new(memory: Memory) -> Self {
        Self {
            memory,
            resident: HashSet::new(),
            pass: Pass::default(),
        }
    }

    /// Makes the next decode run `layer` alone, on the state `hidden`.
    /// `output` is what this architecture calls the state after a layer.
    pub fn begin(&mut self, output: &str, layer: usize, hidden: &[f32], experts: Experts) {
        let output_of = |layer: usize| format!("{output}-{layer}");
        self.pass = Pass {
            layer,
            entry: layer.checked_sub(1).map(output_of),
            exit: output_of(layer),
            hidden: hidden.to_vec(),
            experts,
            ..Pass::default()
        };
    }

    /// As [`Self::begin`], but the decode reads no weights and computes nothing.
    pub fn rehearse(&mut self, output: &str, layer: usize) {
        self.begin(output, layer, &[], Experts::Run);
        self.pass.is_rehearsal = true;
    }

    /// Whether the last decode found its way from the state before its layer to the one after it.
    pub fn has_reached_exit(&self) -> bool {
        self.pass.is_done
    }

    /// What the last decode gave.
    pub fn take_step(&mut self) -> Step {
        std::mem::take(&mut self.pass.step)
    }

    pub fn release_weights(&mut self) {
        for name in self.resident.drain() {
            if let Some(span) = self.memory.span(&name) {
                self.memory.release(&span, None);
            }
        }
    }

    /// Reads those of a node's weights that are not in memory yet.
    fn read_weights(&mut self, node: &Node) -> Result<()> {
        for source in node.sources() {
            let Some(span) = self.memory.span(source.name()) else {
                continue;
            };
            let was_absent = self.resident.insert(source.name().into());
            if was_absent {
                self.memory.read(&span, ReadTag::UNNAMED);
                self.memory.wait_for_all()?;
            }
        }
        Ok(())
    }
}

impl Observer for LayerFilter {
    fn wants(&mut self, node: &Node) -> Result<bool> {
        let part = self.pass.advance_to(node);
        if self.pass.is_rehearsal {
            node.set_skipped(true);
            return Ok(false);
        }
        node.set_skipped(part != Part::Computed);
        match part {
            Part::Outside => Ok(false),
            Part::Boundary => Ok(true),
            Part::Computed => {
                self.read_weights(node)?;
                Ok(self.pass.is_done || self.pass.keeps(node))
            }
        }
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        let pass = &mut self.pass;
        if pass.is_entry(node) {
            node.set_floats(&pass.hidden)?;
        } else if node.name() == pass.exit {
            pass.step.hidden = node.floats()?;
        } else if holds_route_weights(node) {
            pass.step.route_weights = node.floats()?;
        } else {
            pass.visit_product(node)?;
        }
        Ok(())
    }
}

/// What a node is to a pass.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Outside,
    /// It is not computed, yet gets a pause: to put the caller's hidden state there, or to keep
    /// only its inputs, so that its weights are never read.
    Boundary,
    Computed,
}

/// One decode: what it is to do, and how far it has got.
#[derive(Default)]
struct Pass {
    layer: usize,
    /// The name of the node that holds the state before the layer. The first layer has none.
    entry: Option<String>,
    /// The name of the node that holds the state after the layer.
    exit: String,
    /// The state before the layer.
    hidden: Vec<f32>,
    experts: Experts,
    /// The addresses of the nodes that hold no result.
    skipped: HashSet<usize>,
    is_rehearsal: bool,
    has_entered: bool,
    is_done: bool,
    step: Step,
}

impl Pass {
    /// Takes the graph's next node into account.
    fn advance_to(&mut self, node: &Node) -> Part {
        if self.is_entry(node) {
            self.has_entered = true;
            return Part::Boundary;
        }
        if self.is_outside_layer(node) {
            self.skipped.insert(node.address());
            return Part::Outside;
        }
        if self.stops_before(node) {
            self.is_done = true;
            return Part::Boundary;
        }
        self.is_done = node.name() == self.exit;
        Part::Computed
    }

    fn is_entry(&self, node: &Node) -> bool {
        self.entry.as_deref() == Some(node.name())
    }

    /// Whether a node comes after the layer, or needs something that this pass lacks.
    fn is_outside_layer(&self, node: &Node) -> bool {
        let is_lacking = |source: Node| {
            self.is_weight_of_another_step(&source) || self.skipped.contains(&source.address())
        };
        self.is_done || node.sources().any(is_lacking)
    }

    fn is_weight_of_another_step(&self, source: &Node) -> bool {
        if let Some(layer) = layer_of(source.name()) {
            return layer != self.layer;
        }
        // After the entry the embeddings can be needed again, as the weights of the output head.
        let is_before_entry = self.entry.is_some() && !self.has_entered;
        is_before_entry && source.name() == "token_embd.weight"
    }

    /// Whether this is the layer's last expert product, in a pass that needs only its inputs.
    fn stops_before(&self, node: &Node) -> bool {
        let is_last_product = node
            .expert_weights()
            .is_some_and(|weights| is_down_projection(weights.name()));
        is_last_product && matches!(self.experts, Experts::Inputs)
    }

    /// Whether the step is to hold something of this node, or replace its result.
    fn keeps(&self, node: &Node) -> bool {
        let concerns_experts = || node.is_expert_product() || holds_route_weights(node);
        !matches!(self.experts, Experts::Run) && concerns_experts()
    }

    /// Keeps an expert product, or replaces its result.
    fn visit_product(&mut self, node: &Node) -> Result<()> {
        let product = self.read_product(node)?;
        if let Experts::Replace(replacements) = &self.experts
            && let Some(outputs) = replacements.get(&product.weights)
        {
            return node.set_floats(outputs);
        }
        self.step.products.push(product);
        Ok(())
    }

    fn read_product(&self, node: &Node) -> Result<Product> {
        let source = |index| {
            node.source(index)
                .context("an expert product lacks a source")
        };
        let inputs = source(expert_source::INPUTS)?;
        let outputs = match self.experts {
            Experts::Watch => node.floats()?,
            _ => Vec::new(),
        };
        Ok(Product {
            weights: source(expert_source::WEIGHTS)?.name().into(),
            experts: source(expert_source::IDS)?.indices()?,
            width: inputs.shape()[0],
            inputs: inputs.floats()?,
            outputs,
        })
    }
}

fn holds_route_weights(node: &Node) -> bool {
    node.name().starts_with("ffn_moe_weights") && !node.name().contains("_sum")
}
