//! Runs calibration text through a model while an observer watches its products with weights.

use crate::input::Chunk;
use crate::llama::graph::{Node, Observer};
use crate::llama::{Context, Model, Shape};
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use crate::notice;
use crate::spec::Variant;
use anyhow::Result;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

/// A model's tensors, as a graph names them.
pub struct Watched {
    by_name: HashMap<String, Tensor>,
}

impl Watched {
    pub fn of(file: &ModelFile) -> Self {
        let with_name = |tensor: &Tensor| (tensor.name.clone(), tensor.clone());
        Self {
            by_name: file.tensors().map(with_name).collect(),
        }
    }

    /// The tensor of the file whose rows a node multiplies by. Tied embeddings are one too.
    pub fn weights_of(&self, node: &Node) -> Option<&Tensor> {
        let weights = node.product_weights()?;
        let tensor = self.by_name.get(weights.name_in_file())?;
        (weights.shape()[0] as u64 == tensor.row_length()).then_some(tensor)
    }
}

/// An observer of a pass over calibration text. Several can share one pass.
pub trait Watcher: Observer {
    /// Says which chunk the next nodes belong to.
    fn begin(&mut self, _chunk: &Chunk) {}
}

pub type SharedWatcher = Rc<RefCell<dyn Watcher>>;

/// Feeds each chunk to the model, which is placed as `variant` says.
pub fn watch(
    file: &ModelFile,
    variant: &Variant,
    chunks: &[Chunk],
    threads: usize,
    title: &str,
    watchers: &[SharedWatcher],
) -> Result<()> {
    let lengths = chunks.iter().map(|chunk| chunk.tokens.len());
    let longest = lengths.clone().max().unwrap_or(1);
    let as_observer = |watcher: &SharedWatcher| -> Rc<RefCell<dyn Observer>> { watcher.clone() };
    let observers = watchers.iter().map(as_observer).collect();
    let model = Model::open(file, variant)?;
    let shape = Shape::single(longest, longest, threads);
    let mut context = Context::observed(&model, variant, shape, observers)?;

    let bar = notice::work_bar(title, lengths.sum::<usize>() as u64);
    for chunk in chunks {
        for watcher in watchers {
            watcher.borrow_mut().begin(chunk);
        }
        // The last layer and the head see only the tokens whose logits are wanted.
        let every_position = Vec::from_iter(0..chunk.tokens.len());
        context.clear();
        context.feed(0, &chunk.tokens, 0, &every_position, |_, _| Ok(()))?;
        bar.inc(chunk.tokens.len() as u64);
    }
    Ok(())
}
