//! Makes an importance matrix, by watching what goes into each product with the model's weights.

use crate::llama::graph::{Node, Observer, ProductInputs};
use crate::model::ModelFile;
use crate::model::gguf::{Tensor, layer_of};
use crate::spec::Variant;
use crate::weights::calibration::Calibration;
use crate::weights::overlap::Fingerprint;
use crate::weights::watching::{SharedWatcher, Watched, Watcher, watch};
use crate::wording::count;
use anyhow::{Result, ensure};
use serde::Serialize;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// With fewer tokens than this, what is known of an expert's inputs is mostly noise.
const LEAST_TOKENS_PER_EXPERT: u64 = 32;

/// A matrix that has been measured, and is yet to be written.
pub struct Collected {
    pub(super) by_tensor: BTreeMap<String, Sums>,
    pub(super) fingerprint: Fingerprint,
    /// The names of the texts.
    pub datasets: Vec<String>,
    pub chunks: usize,
    /// The most tokens in a chunk.
    pub chunk_tokens: usize,
    pub tokens: usize,
    /// `None` for a dense model.
    pub experts: Option<Coverage>,
    pub warnings: Vec<String>,
}

/// What one weight tensor was given.
pub(super) struct Sums {
    /// Of each input, for one matrix after another.
    pub squares: Vec<f64>,
    /// How many rows each matrix was given.
    pub counts: Vec<u64>,
}

/// How well the text reached a model's routed experts.
#[derive(Serialize)]
pub struct Coverage {
    /// In all layers together.
    pub experts: usize,
    /// An expert that got fewer tokens than this was seldom reached.
    pub least_tokens: u64,
    pub seldom_reached: usize,
    /// Those of the seldom reached that got no token at all.
    pub never_reached: usize,
    pub layers: Vec<LayerCoverage>,
}

#[derive(Serialize)]
pub struct LayerCoverage {
    pub layer: usize,
    /// For each expert.
    pub tokens: Vec<u64>,
}

/// Runs the calibration text through the model, which is placed as `variant` says. A `companion`
/// watches the same pass.
pub fn collect(
    file: &ModelFile,
    variant: &Variant,
    calibration: &Calibration,
    threads: usize,
    companion: Option<SharedWatcher>,
) -> Result<Collected> {
    let cut = calibration.cut(file)?;
    let lengths = cut.chunks.iter().map(|chunk| chunk.tokens.len());
    let chunk_tokens = lengths.clone().max().unwrap_or(1);
    let tokens: usize = lengths.sum();

    let collector = Rc::new(RefCell::new(Collector {
        watched: Watched::of(file),
        by_tensor: BTreeMap::new(),
    }));
    let mut watchers: Vec<SharedWatcher> = vec![collector.clone()];
    watchers.extend(companion);
    let title = "measuring importance";
    watch(file, variant, &cut.chunks, threads, title, &watchers)?;

    let by_tensor = std::mem::take(&mut collector.borrow_mut().by_tensor);
    check_finite(&by_tensor)?;
    let experts = Coverage::of(file, &by_tensor);
    let mut warnings = [&calibration.warnings[..], &cut.warnings].concat();
    warnings.extend(experts.as_ref().and_then(Coverage::warning));
    Ok(Collected {
        by_tensor,
        fingerprint: calibration.fingerprint(),
        datasets: calibration.sources().to_vec(),
        chunks: cut.chunks.len(),
        chunk_tokens,
        tokens,
        experts,
        warnings,
    })
}

impl Collected {
    /// How many weight tensors it covers.
    pub fn tensors(&self) -> usize {
        self.by_tensor.len()
    }
}

fn check_finite(by_tensor: &BTreeMap<String, Sums>) -> Result<()> {
    for (name, sums) in by_tensor {
        ensure!(
            sums.squares.iter().all(|&sum| (sum as f32).is_finite()),
            "the inputs of {name} are not finite; if the model is f16, convert it to bf16, \
             and otherwise download it again"
        );
    }
    Ok(())
}

struct Collector {
    watched: Watched,
    by_tensor: BTreeMap<String, Sums>,
}

impl Watcher for Collector {}

impl Observer for Collector {
    fn wants(&mut self, node: &Node) -> Result<bool> {
        Ok(self.watched.weights_of(node).is_some())
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        let Some(tensor) = self.watched.weights_of(node) else {
            return Ok(());
        };
        let sums = self.by_tensor.entry(tensor.name.clone());
        let sums = sums.or_insert_with(|| Sums::empty(tensor));
        sums.add(&node.product_inputs()?);
        Ok(())
    }
}

impl Sums {
    fn empty(tensor: &Tensor) -> Self {
        Self {
            squares: vec![0.0; (tensor.row_length() * tensor.matrices()) as usize],
            counts: vec![0; tensor.matrices() as usize],
        }
    }

    fn add(&mut self, inputs: &ProductInputs) {
        for (matrix_in_graph, row) in inputs.rows() {
            // The graph may view one matrix of the file as several.
            let matrix = matrix_in_graph * self.counts.len() / inputs.matrices;
            self.counts[matrix] += 1;
            let sums = &mut self.squares[matrix * inputs.width..];
            for (sum, &input) in sums.iter_mut().zip(row) {
                *sum += f64::from(input * input);
            }
        }
    }
}

impl Coverage {
    fn of(file: &ModelFile, by_tensor: &BTreeMap<String, Sums>) -> Option<Self> {
        // A layer's projections all follow the same routes, so any of them will do.
        let mut seen_layers = BTreeSet::new();
        let mut layers = Vec::new();
        for tensor in file.tensors().filter(|tensor| tensor.is_routed_experts()) {
            if let Some(sums) = by_tensor.get(&tensor.name)
                && let Some(layer) = layer_of(&tensor.name)
                && seen_layers.insert(layer)
            {
                let tokens = sums.counts.clone();
                layers.push(LayerCoverage { layer, tokens });
            }
        }
        if layers.is_empty() {
            return None;
        }
        layers.sort_by_key(|layer| layer.layer);

        let all_tokens = || layers.iter().flat_map(|layer| &layer.tokens);
        let with_fewer_than = |least: u64| all_tokens().filter(|&&tokens| tokens < least).count();
        Some(Self {
            experts: all_tokens().count(),
            least_tokens: LEAST_TOKENS_PER_EXPERT,
            seldom_reached: with_fewer_than(LEAST_TOKENS_PER_EXPERT),
            never_reached: with_fewer_than(1),
            layers,
        })
    }

    fn warning(&self) -> Option<String> {
        (self.seldom_reached > 0).then(|| {
            format!(
                "the calibration text seldom reached {} of {} (fewer than {} tokens each; {} got \
                 none), so those are rounded almost blindly; give more text, or more varied text, \
                 with --calibration",
                self.seldom_reached,
                count(self.experts, "expert"),
                self.least_tokens,
                self.never_reached
            )
        })
    }
}
