//! The moments of the inputs of each weight tensor: measured once, and kept in the cache.

use super::spread::Spread;
use crate::disk::container::{Format, Reader, Writer};
use crate::input::Chunk;
use crate::llama::graph::{Node, Observer, ProductInputs};
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use crate::spec::Variant;
use crate::weights::watching::{SharedWatcher, Watched, Watcher, watch};
use anyhow::Result;
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, MatRef, Par};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Errors pass only among this many neighbouring inputs, so that time and memory grow with a
/// model's width and not with its square.
const MOST_INPUTS_IN_WINDOW: usize = 1024;

/// The first frame is the [`Index`]. The lower triangle of each window follows, column by column.
const FORMAT: Format = Format {
    magic: b"RFRTMOM\0",
    version: 1,
    name: "file of moments",
};

/// A model's moments, which are read one tensor at a time.
pub struct Moments {
    index: Index,
    frames: Reader,
}

/// By the name of the weight tensor. Tensors with one input, such as Q, K and V, share its frames.
type Index = BTreeMap<String, Entry>;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Entry {
    first_frame: usize,
    uses: usize,
}

/// Divides a row into windows of about equal width.
fn windows(width: usize) -> Vec<Range<usize>> {
    let count = width.div_ceil(MOST_INPUTS_IN_WINDOW);
    let window = |number: usize| number * width / count..(number + 1) * width / count;
    (0..count).map(window).collect()
}

/// Moments that are in the cache, or are yet to be measured.
pub struct WantedMoments<'a> {
    path: PathBuf,
    chunks: &'a [Chunk],
    stored: Option<Moments>,
    collector: Rc<RefCell<Collector>>,
}

impl<'a> WantedMoments<'a> {
    /// A damaged file at `path` counts as absent.
    pub fn new(path: PathBuf, model: &ModelFile, chunks: &'a [Chunk]) -> Self {
        Self {
            stored: Moments::open(&path).ok(),
            collector: Rc::new(RefCell::new(Collector::new(model, chunks))),
            path,
            chunks,
        }
    }

    /// Measures them in a pass that runs anyway, over these chunks and others.
    pub fn companion(&self) -> Option<SharedWatcher> {
        let watcher: SharedWatcher = self.collector.clone();
        self.stored.is_none().then_some(watcher)
    }

    /// Measures whatever no other pass has shown it.
    pub fn finish(self, model: &ModelFile, placed: &Variant, threads: usize) -> Result<Moments> {
        if let Some(moments) = self.stored {
            return Ok(moments);
        }
        if !self.collector.borrow().unseen.is_empty() {
            let title = "measuring how inputs go together";
            let watcher: SharedWatcher = self.collector.clone();
            watch(model, placed, self.chunks, threads, title, &[watcher])?;
        }
        self.collector.borrow().write(&self.path)?;
        Moments::open(&self.path)
    }
}

impl Moments {
    fn open(path: &Path) -> Result<Self> {
        let frames = Reader::open(path, &FORMAT)?;
        Ok(Self {
            index: frames.get_json(0)?,
            frames,
        })
    }

    /// About the most memory that measuring them takes. On disk they take half.
    pub fn rough_bytes(model: &ModelFile) -> u64 {
        let mut bytes = 0;
        for tensor in model.tensors() {
            let shares_an_input = crate::pattern!(r"\.(attn_[kv]|ffn_gate\w*)\.");
            if tensor.shape.len() > 1 && !shares_an_input.is_match(&tensor.name) {
                let windows = windows(tensor.row_length() as usize).into_iter();
                let values: usize = windows.map(|window| window.len().pow(2)).sum();
                bytes += (values * size_of::<f32>()) as u64;
            }
        }
        bytes
    }

    /// How errors pass along a tensor's rows. `None` if that is not known.
    pub fn spread_of(&self, tensor: &Tensor) -> Result<Option<Spread>> {
        let Some(entry) = self.index.get(&tensor.name) else {
            return Ok(None);
        };
        let mut by_window = Vec::new();
        for (number, window) in windows(tensor.row_length() as usize).iter().enumerate() {
            let bytes = self.frames.bytes(entry.first_frame + number)?;
            let triangle: Vec<f32> = bytemuck::pod_collect_to_vec(&bytes);
            by_window.push(symmetric(&triangle, window.len()));
        }
        Ok(Spread::new(by_window, entry.uses))
    }
}

fn lower_triangle(matrix: &Mat<f32>) -> Vec<f32> {
    let from_diagonal = |column: usize| &matrix.col_as_slice(column)[column..];
    (0..matrix.ncols())
        .flat_map(from_diagonal)
        .copied()
        .collect()
}

fn symmetric(triangle: &[f32], width: usize) -> Mat<f32> {
    let mut matrix = Mat::zeros(width, width);
    let places = (0..width).flat_map(|column| (column..width).map(move |row| (row, column)));
    for ((row, column), &value) in places.zip(triangle) {
        matrix[(row, column)] = value;
        matrix[(column, row)] = value;
    }
    matrix
}

/// The moments of one input so far.
struct Sums {
    /// Only their lower triangles are filled.
    by_window: Vec<Mat<f32>>,
    uses: usize,
    /// The weights that multiply by it.
    tensors: Vec<String>,
}

struct Collector {
    watched: Watched,
    /// The tokens of each chunk that it still wants.
    unseen: HashSet<Vec<u32>>,
    wants_this_chunk: bool,
    /// By the name of the first of its tensors.
    by_input: BTreeMap<String, Sums>,
    previous: Option<SeenInput>,
}

/// The input of the last product with weights.
struct SeenInput {
    address: usize,
    first_tensor: String,
}

impl Collector {
    fn new(model: &ModelFile, chunks: &[Chunk]) -> Self {
        Self {
            unseen: chunks.iter().map(|chunk| chunk.tokens.clone()).collect(),
            wants_this_chunk: false,
            watched: Watched::of(model),
            by_input: BTreeMap::new(),
            previous: None,
        }
    }

    fn write(&self, path: &Path) -> Result<()> {
        let mut index = Index::new();
        let mut first_frame = 1;
        for sums in self.by_input.values() {
            let uses = sums.uses;
            for tensor in &sums.tensors {
                index.insert(tensor.clone(), Entry { first_frame, uses });
            }
            first_frame += sums.by_window.len();
        }
        let mut writer = Writer::create(path, &FORMAT)?;
        writer.push_json(&index)?;
        for window in self.by_input.values().flat_map(|sums| &sums.by_window) {
            writer.push_bytes(bytemuck::cast_slice(&lower_triangle(window)))?;
        }
        writer.finish_unsynced()
    }
}

impl Watcher for Collector {
    fn begin(&mut self, chunk: &Chunk) {
        self.wants_this_chunk = self.unseen.remove(&chunk.tokens);
    }
}

impl Observer for Collector {
    /// An expert's own inputs are too few to show how they go together.
    fn wants(&mut self, node: &Node) -> Result<bool> {
        let has_weights = self.watched.weights_of(node).is_some();
        Ok(self.wants_this_chunk && has_weights && node.shared_product_input().is_some())
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        let tensor = self.watched.weights_of(node);
        let (Some(tensor), Some(input)) = (tensor, node.shared_product_input()) else {
            return Ok(());
        };
        let name = tensor.name.clone();
        if let Some(previous) = &self.previous
            && previous.address == input.address()
            && let Some(sums) = self.by_input.get_mut(&previous.first_tensor)
        {
            if !sums.tensors.contains(&name) {
                sums.tensors.push(name);
            }
            return Ok(());
        }
        let inputs = node.product_inputs()?;
        let sums = self.by_input.entry(name.clone());
        let sums = sums.or_insert_with(|| Sums::empty(&name, inputs.width));
        sums.add(&inputs);
        self.previous = Some(SeenInput {
            address: input.address(),
            first_tensor: name,
        });
        Ok(())
    }
}

impl Sums {
    fn empty(tensor: &str, width: usize) -> Self {
        let zeros = |window: &Range<usize>| Mat::zeros(window.len(), window.len());
        Self {
            by_window: windows(width).iter().map(zeros).collect(),
            uses: 0,
            tensors: vec![tensor.into()],
        }
    }

    fn add(&mut self, inputs: &ProductInputs) {
        let uses = inputs.values.len() / inputs.width;
        let columns = MatRef::from_column_major_slice(&inputs.values, inputs.width, uses);
        for (sum, window) in self.by_window.iter_mut().zip(windows(inputs.width)) {
            let in_window = columns.get(window, ..);
            matmul(
                sum,
                BlockStructure::TriangularLower,
                Accum::Add,
                in_window,
                BlockStructure::Rectangular,
                in_window.transpose(),
                BlockStructure::Rectangular,
                1.0,
                Par::Seq,
            );
        }
        self.uses += uses;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_cover_a_row_evenly() {
        assert_eq!(windows(1024).len(), 1);
        assert_eq!(windows(1536), [0..768, 768..1536]);
        assert_eq!(windows(2050), [0..683, 683..1366, 1366..2050]);
    }

    #[test]
    fn a_triangle_holds_all_of_a_symmetric_matrix() {
        let matrix = Mat::from_fn(5, 5, |row, column| (row * column + row + column) as f32);
        assert_eq!(symmetric(&lower_triangle(&matrix), 5), matrix);
    }
}
