//! Times llama.cpp's CPU kernels on experts alone, with no model.

use super::ffi;
use crate::ggml::TensorType;
use crate::seeded;
use anyhow::{Context, Result, ensure};
use rand::Rng;
use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null, null_mut};
use std::time::{Duration, Instant};

/// Several times the cache that one core can reach, so that every expert comes from memory.
const POOL_BYTES: u64 = 384 << 20;
/// The pool's limit, for experts that are tiny.
const MOST_EXPERTS: u64 = 4096;
/// Runs go on until they have taken this long, and there are this many.
const LEAST_TIME: Duration = Duration::from_millis(700);
const LEAST_RUNS: usize = 5;
/// Ample room in the arena for ggml's record of one node, and for all else that it keeps there.
const NODE_BYTES: u64 = 2048;
const SPARE_BYTES: u64 = 1 << 20;
const NORM_EPSILON: f32 = 1e-5;

type Tensor = *mut ffi::ggml_tensor;

/// The size and the types of one gated expert.
#[derive(Clone, Copy)]
pub struct ExpertShape {
    /// The length of its input and of its output.
    pub width: u64,
    /// The length of its inner activation.
    pub hidden: u64,
    /// The type of the gate and up projections.
    pub up_type: TensorType,
    /// The type of the down projection.
    pub down_type: TensorType,
}

/// The median time of one token through `layers` layers that each run `used` gated experts, drawn
/// at random.
pub fn microseconds(shape: ExpertShape, layers: usize, used: usize, threads: usize) -> Result<f64> {
    super::start()?;
    let mut rng = seeded::stream(0, "kernel timing");
    let workload = Workload::new(shape, layers, used, &mut rng)?;
    let mut graph = ExpertGraph::build(&workload, Cpu::new(threads)?);
    let started = Instant::now();
    let mut times = Vec::new();
    while started.elapsed() < LEAST_TIME || times.len() < LEAST_RUNS {
        let time = graph.time_one_run(&mut rng)?;
        times.push(time.as_secs_f64() * 1e6);
    }
    Ok(crate::stats::median(times))
}

/// What is timed. Each tensor repeats one row.
struct Workload {
    shape: ExpertShape,
    layers: usize,
    /// How many experts each layer runs.
    used: usize,
    up_row: Vec<u8>,
    down_row: Vec<u8>,
    input_row: Vec<u8>,
}

impl Workload {
    fn new(shape: ExpertShape, layers: usize, used: usize, rng: &mut seeded::Rng) -> Result<Self> {
        Ok(Self {
            shape,
            layers,
            used,
            up_row: random_row(shape.up_type, shape.width, rng)?,
            down_row: random_row(shape.down_type, shape.hidden, rng)?,
            input_row: random_row(TensorType::F32, shape.width, rng)?,
        })
    }

    fn expert_bytes(&self) -> u64 {
        let up_bytes = self.shape.hidden * self.up_row.len() as u64;
        let down_bytes = self.shape.width * self.down_row.len() as u64;
        // The gate is as large as the up projection.
        2 * up_bytes + down_bytes
    }

    /// How many experts there are to draw from. All layers share them.
    fn pool(&self) -> u64 {
        let fitting = POOL_BYTES / self.expert_bytes();
        fitting.min(MOST_EXPERTS).max(self.used as u64)
    }

    /// An upper bound. Each expert that is used takes a view and a sum.
    fn nodes(&self) -> usize {
        self.layers * (8 + 2 * self.used) + 8
    }

    /// An upper bound on the memory that the graph takes.
    fn arena_bytes(&self) -> u64 {
        let weights = self.pool() * self.expert_bytes();
        let floats_per_expert = 3 * self.shape.hidden + 3 * self.shape.width;
        let floats_per_layer = (self.used as u64 + 2) * floats_per_expert;
        let results = self.layers as u64 * floats_per_layer * size_of::<f32>() as u64;
        weights + results + self.nodes() as u64 * NODE_BYTES + SPARE_BYTES
    }
}

fn random_row(kind: TensorType, length: u64, rng: &mut seeded::Rng) -> Result<Vec<u8>> {
    let bytes = kind
        .bytes(length)
        .context("the rows are not whole blocks")?;
    let values: Vec<f32> = (0..length).map(|_| rng.random_range(-0.05..0.05)).collect();
    // The kernels take as long on any values, so a type that ggml cannot encode gets zeros.
    Ok(kind.encode(&values).unwrap_or(vec![0; bytes as usize]))
}

/// A workload as a ggml graph, ready to run.
struct ExpertGraph {
    graph: *mut ffi::ggml_cgraph,
    cpu: Cpu,
    /// For each layer, the tensor of the `used` experts that it runs.
    ids: Vec<Tensor>,
    used: usize,
    pool: i64,
    /// The graph and its tensors lie in this.
    _arena: Arena,
}

impl ExpertGraph {
    fn build(workload: &Workload, cpu: Cpu) -> Self {
        let arena = Arena::new(workload.arena_bytes());
        // SAFETY: the arena has room for the workload's tensors and graph, and outlives them.
        let (graph, ids) = unsafe { arena.add_graph(workload) };
        Self {
            graph,
            cpu,
            ids,
            used: workload.used,
            pool: workload.pool() as i64,
            _arena: arena,
        }
    }

    /// Gives each layer a run of neighbouring experts, from a random place in the pool.
    fn draw_experts(&mut self, rng: &mut seeded::Rng) {
        for &ids in &self.ids {
            // SAFETY: the tensor holds `used` i32, and nothing computes meanwhile.
            let ids = unsafe { std::slice::from_raw_parts_mut((*ids).data.cast(), self.used) };
            let first = rng.random_range(0..self.pool);
            for (id, expert) in ids.iter_mut().zip(first..) {
                *id = (expert % self.pool) as i32;
            }
        }
    }

    /// Draws experts, and runs the graph on them. Only the run is timed.
    fn time_one_run(&mut self, rng: &mut seeded::Rng) -> Result<Duration> {
        self.draw_experts(rng);
        let started = Instant::now();
        // SAFETY: both are live, and the ids just drawn are below the number of experts.
        let status = unsafe { ffi::ggml_backend_graph_compute(self.cpu.0.as_ptr(), self.graph) };
        ensure!(
            status == ffi::GGML_STATUS_SUCCESS,
            "ggml could not run the experts"
        );
        Ok(started.elapsed())
    }
}

/// ggml's CPU backend. It is reached through the registry, since its code may lie in a module.
struct Cpu(NonNull<ffi::ggml_backend>);

impl Cpu {
    fn new(threads: usize) -> Result<Self> {
        // SAFETY: null asks for the default settings.
        let raw =
            unsafe { ffi::ggml_backend_init_by_type(ffi::GGML_BACKEND_DEVICE_TYPE_CPU, null()) };
        let cpu = Self(NonNull::new(raw).context("ggml has no CPU backend")?);
        // SAFETY: the backend is live, and its registry gives null or a function of this type.
        let set_threads = unsafe {
            let registry = ffi::ggml_backend_dev_backend_reg(ffi::ggml_backend_get_device(raw));
            let name = c"ggml_backend_set_n_threads";
            let address = ffi::ggml_backend_reg_get_proc_address(registry, name.as_ptr());
            std::mem::transmute::<*mut c_void, ffi::ggml_backend_set_n_threads_t>(address)
        };
        let set_threads = set_threads.context("ggml's CPU backend takes no number of threads")?;
        // SAFETY: the function is this backend's own.
        unsafe { set_threads(raw, threads as c_int) };
        Ok(cpu)
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        // SAFETY: this is the only handle.
        unsafe { ffi::ggml_backend_free(self.0.as_ptr()) };
    }
}

/// The weights of a pool of experts.
struct Projections {
    gate: Tensor,
    up: Tensor,
    down: Tensor,
}

/// A ggml context: a block of memory that tensors and graphs are made in.
struct Arena(*mut ffi::ggml_context);

impl Arena {
    fn new(bytes: u64) -> Self {
        let params = ffi::ggml_init_params {
            mem_size: bytes as usize,
            mem_buffer: null_mut(),
            no_alloc: false,
        };
        // SAFETY: given no buffer, ggml allocates its own.
        Self(unsafe { ffi::ggml_init(params) })
    }

    /// Returns the workload's graph, and each layer's tensor of expert ids.
    ///
    /// # Safety
    /// The arena must have room for the workload.
    unsafe fn add_graph(&self, workload: &Workload) -> (*mut ffi::ggml_cgraph, Vec<Tensor>) {
        let up_type = workload.shape.up_type.raw();
        let down_type = workload.shape.down_type.raw();
        let width = workload.shape.width as i64;
        let hidden = workload.shape.hidden as i64;
        let pool = workload.pool() as i64;
        let used = workload.used as i64;
        // SAFETY: the caller's promise. Each tensor is filled with rows of its own type and length.
        unsafe {
            let weights = Projections {
                gate: ffi::ggml_new_tensor_3d(self.0, up_type, width, hidden, pool),
                up: ffi::ggml_new_tensor_3d(self.0, up_type, width, hidden, pool),
                down: ffi::ggml_new_tensor_3d(self.0, down_type, hidden, width, pool),
            };
            fill(weights.gate, &workload.up_row);
            fill(weights.up, &workload.up_row);
            fill(weights.down, &workload.down_row);
            let mut state = ffi::ggml_new_tensor_1d(self.0, ffi::GGML_TYPE_F32, width);
            fill(state, &workload.input_row);

            let ids: Vec<Tensor> = (0..workload.layers)
                .map(|_| ffi::ggml_new_tensor_1d(self.0, ffi::GGML_TYPE_I32, used))
                .collect();
            for &layer_ids in &ids {
                state = self.add_layer(workload, &weights, state, layer_ids);
            }
            let graph = ffi::ggml_new_graph_custom(self.0, workload.nodes(), false);
            ffi::ggml_build_forward_expand(graph, state);
            (graph, ids)
        }
    }

    /// Adds the nodes of one layer, and returns the state after it.
    ///
    /// # Safety
    /// The tensors must be the workload's, in this arena, which must have room for the layer.
    unsafe fn add_layer(
        &self,
        workload: &Workload,
        weights: &Projections,
        mut state: Tensor,
        ids: Tensor,
    ) -> Tensor {
        let width = workload.shape.width as usize;
        // SAFETY: the caller's promise. The outputs have one row for each expert that is used.
        unsafe {
            let input = ffi::ggml_rms_norm(self.0, state, NORM_EPSILON);
            let gate = ffi::ggml_mul_mat_id(self.0, weights.gate, input, ids);
            let up = ffi::ggml_mul_mat_id(self.0, weights.up, input, ids);
            let active = ffi::ggml_swiglu_split(self.0, gate, up);
            let outputs = ffi::ggml_mul_mat_id(self.0, weights.down, active, ids);
            for slot in 0..workload.used {
                let offset = slot * width * size_of::<f32>();
                let output = ffi::ggml_view_1d(self.0, outputs, width as i64, offset);
                state = ffi::ggml_add(self.0, state, output);
            }
        }
        state
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: this is the only handle, and its tensors are dropped with it.
        unsafe { ffi::ggml_free(self.0) };
    }
}

/// Copies `row` into every row of a tensor.
///
/// # Safety
/// `tensor` must be live, packed and in main memory, and nothing else may be using it.
unsafe fn fill(tensor: Tensor, row: &[u8]) {
    // SAFETY: the caller's promise.
    let bytes: &mut [u8] =
        unsafe { std::slice::from_raw_parts_mut((*tensor).data.cast(), ffi::ggml_nbytes(tensor)) };
    for target in bytes.chunks_mut(row.len()) {
        target.copy_from_slice(row);
    }
}
