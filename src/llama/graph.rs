//! Watching llama.cpp compute, node by node, through its evaluation callback.

use super::sys;
use crate::ggml::TensorType;
use anyhow::{Context, Result, anyhow, ensure};
use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

pub trait Observer {
    /// Asked before anything has run: should computation pause after this node?
    fn wants(&mut self, node: &Node) -> Result<bool>;
    /// Called in that pause. The node holds its result, and no later node has run.
    fn visit(&mut self, node: &Node) -> Result<()>;
}

/// A tensor of the running graph.
pub struct Node<'call> {
    raw: *mut sys::ggml_tensor,
    call: PhantomData<&'call ()>,
}

impl Node<'_> {
    pub(super) fn tensor(&self) -> &sys::ggml_tensor {
        // SAFETY: nodes exist only during a callback, while the graph is live and paused.
        unsafe { &*self.raw }
    }

    pub fn name(&self) -> &str {
        CStr::from_bytes_until_nul(bytemuck::cast_slice(&self.tensor().name))
            .ok()
            .and_then(|name| name.to_str().ok())
            .unwrap_or("")
    }

    pub fn shape(&self) -> [usize; 4] {
        self.tensor().ne.map(|length| length as usize)
    }

    pub fn source(&self, index: usize) -> Option<Self> {
        self.tensor()
            .src
            .get(index)
            .filter(|raw| !raw.is_null())
            .map(|&raw| Self {
                raw,
                call: PhantomData,
            })
    }

    pub fn sources(&self) -> impl Iterator<Item = Self> {
        (0..self.tensor().src.len()).filter_map(|index| self.source(index))
    }

    /// Tells nodes apart within one graph.
    pub fn address(&self) -> usize {
        self.raw as usize
    }

    /// The layer whose choice of experts this node holds.
    pub fn routed_layer(&self) -> Option<usize> {
        self.name().strip_prefix("ffn_moe_topk-")?.parse().ok()
    }

    /// Makes llama.cpp pass over this node, or compute it again: a graph is used for many batches.
    pub(super) fn set_skipped(&self, skipped: bool) {
        const WAS_COMPUTED: i32 = 1 << 30;
        let (computed, flags) = (sys::GGML_TENSOR_FLAG_COMPUTE as i32, self.tensor().flags);
        if flags & (computed | WAS_COMPUTED) != 0 {
            // SAFETY: the graph is live and paused, and ggml leaves the high flags alone.
            unsafe {
                (*self.raw).flags = flags & !(computed | WAS_COMPUTED)
                    | if skipped { WAS_COMPUTED } else { computed }
            };
        }
    }

    /// A product with the weights of routed experts: sources are the weights, the inputs and the experts' ids.
    pub fn is_expert_product(&self) -> bool {
        self.tensor().op == sys::GGML_OP_MUL_MAT_ID
    }

    /// A write of rows into a cache: sources are the rows, their indices and the cache.
    pub fn is_row_write(&self) -> bool {
        self.tensor().op == sys::GGML_OP_SET_ROWS
    }

    /// Where each row starts. Views step by their own strides.
    fn rows(&self, kind: sys::ggml_type) -> Result<impl Iterator<Item = *mut u8>> {
        let tensor = self.tensor();
        // SAFETY: the buffer of a node in a running graph is null or live.
        let in_memory =
            !tensor.buffer.is_null() && unsafe { sys::ggml_backend_buffer_is_host(tensor.buffer) };
        ensure!(
            in_memory && !tensor.data.is_null(),
            "{} is not in main memory; run on the CPU",
            self.name()
        );
        let size = TensorType::from_id(kind)
            .and_then(|kind| kind.bytes(1))
            .context("not a plain type")?;
        ensure!(
            tensor.type_ == kind && tensor.nb[0] as u64 == size,
            "{} has an unexpected layout",
            self.name()
        );
        let ([_, rows, planes, cubes], step) = (self.shape(), tensor.nb);
        Ok((0..rows * planes * cubes).map(move |row| {
            let offset = row % rows * step[1]
                + row / rows % planes * step[2]
                + row / (rows * planes) * step[3];
            tensor.data.cast::<u8>().wrapping_add(offset)
        }))
    }

    fn read<T: Copy>(&self, kind: sys::ggml_type) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(self.shape().iter().product());
        for row in self.rows(kind)? {
            // SAFETY: `rows` checked that each row is a packed run of `T` in main memory.
            values.extend_from_slice(unsafe {
                std::slice::from_raw_parts(row.cast::<T>(), self.shape()[0])
            });
        }
        Ok(values)
    }

    fn write<T: Copy>(&self, kind: sys::ggml_type, values: &[T]) -> Result<()> {
        ensure!(
            values.len() == self.shape().iter().product::<usize>(),
            "{} has another size",
            self.name()
        );
        for (row, values) in self.rows(kind)?.zip(values.chunks(self.shape()[0].max(1))) {
            // SAFETY: as in `read`; nothing computes during a callback, and results are writable.
            unsafe {
                std::ptr::copy_nonoverlapping(values.as_ptr(), row.cast::<T>(), values.len())
            };
        }
        Ok(())
    }

    pub fn floats(&self) -> Result<Vec<f32>> {
        self.read(sys::GGML_TYPE_F32)
    }

    pub fn indices(&self) -> Result<Vec<u32>> {
        self.read(sys::GGML_TYPE_I32)
    }

    /// After a write of rows into an f16 cache: puts `values` there in place of those that were written.
    pub fn rewrite_rows(&self, values: &[f32]) -> Result<()> {
        let indices: Vec<i64> = self
            .source(1)
            .context("the write has no indices")?
            .read(sys::GGML_TYPE_I64)?;
        let (rows, width): (Vec<_>, _) =
            (self.rows(sys::GGML_TYPE_F16)?.collect(), self.shape()[0]);
        ensure!(
            values.len() == indices.len() * width,
            "{} has another size",
            self.name()
        );
        for (index, values) in indices.into_iter().zip(values.chunks(width)) {
            let (row, encoded) = (
                rows.get(index as usize)
                    .context("a row lies outside the cache")?,
                TensorType::F16.encode(values)?,
            );
            // SAFETY: `rows` checked that each is a packed run of `width` f16 in main memory, and nothing computes during a callback.
            unsafe { std::ptr::copy_nonoverlapping(encoded.as_ptr(), *row, encoded.len()) };
        }
        Ok(())
    }

    /// Replaces a computed result, so that later nodes see these values.
    pub fn set_floats(&self, values: &[f32]) -> Result<()> {
        self.write(sys::GGML_TYPE_F32, values)
    }
}

pub type SharedObserver = Rc<RefCell<dyn Observer>>;

/// What a context hands to llama.cpp as the callback's user data.
pub(super) struct Hook {
    observers: Vec<SharedObserver>,
    /// Who wanted the node that was last asked about, which is the one that a pause follows.
    interested: Vec<bool>,
    pub failure: Option<anyhow::Error>,
}

impl Hook {
    pub fn new(observers: Vec<SharedObserver>) -> Self {
        Self {
            interested: vec![false; observers.len()],
            observers,
            failure: None,
        }
    }

    fn step(&mut self, node: &Node, ask: bool) -> Result<bool> {
        for (observer, interested) in self.observers.iter().zip(&mut self.interested) {
            if ask {
                *interested = observer.borrow_mut().wants(node)?;
            } else if *interested {
                observer.borrow_mut().visit(node)?;
            }
        }
        Ok(!ask || self.interested.contains(&true))
    }
}

/// Returning false from a pause makes llama.cpp skip the rest and report success, so `failure` must be checked.
pub(super) unsafe extern "C" fn callback(
    raw: *mut sys::ggml_tensor,
    ask: bool,
    hook: *mut c_void,
) -> bool {
    // SAFETY: the user data is the context's boxed hook, which outlives it and is not borrowed during a decode.
    let mut hook = unsafe { &*hook.cast::<RefCell<Hook>>() }.borrow_mut();
    if hook.failure.is_some() {
        return ask;
    }
    let node = Node {
        raw,
        call: PhantomData,
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| hook.step(&node, ask)));
    outcome
        .unwrap_or_else(|_| Err(anyhow!("an observer of the graph panicked")))
        .unwrap_or_else(|error| {
            hook.failure = Some(error);
            ask
        })
}
