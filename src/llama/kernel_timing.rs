//! Times llama.cpp's CPU kernels on experts alone, with no model.

use super::sys;
use crate::ggml::TensorType;
use anyhow::{Context, Result, ensure};
use rand::Rng;
use std::time::{Duration, Instant};

/// Several times the cache that one core can reach, so that every expert comes from memory.
const POOL_BYTES: u64 = 384 << 20;
const TIMED: Duration = Duration::from_millis(700);

#[derive(Clone, Copy)]
pub struct ExpertShape {
    pub width: u64,
    pub hidden: u64,
    /// Of the gate and up projections, and of the down projection.
    pub types: [TensorType; 2],
}

struct Arena(*mut sys::ggml_context);

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the only handle, and no tensor of it outlives `microseconds`.
        unsafe { sys::ggml_free(self.0) };
    }
}

/// The median time of one token through `layers` layers that each run `used` gated experts, drawn at random.
pub fn microseconds(shape: ExpertShape, layers: usize, used: usize, threads: usize) -> Result<f64> {
    super::start()?;
    let ExpertShape {
        width,
        hidden,
        types,
    } = shape;
    let mut rng = crate::seeded::stream(0, "kernel timing");
    // The kernels take as long on any values, so a type that ggml cannot encode directly gets zeros.
    let mut row = |kind: TensorType, length: u64| {
        let bytes = kind
            .bytes(length)
            .context("the rows are not whole blocks")? as usize;
        anyhow::Ok(
            kind.encode(
                &(0..length)
                    .map(|_| rng.random_range(-0.05..0.05))
                    .collect::<Vec<f32>>(),
            )
            .unwrap_or(vec![0; bytes]),
        )
    };
    let rows = [
        row(types[0], width)?,
        row(types[1], hidden)?,
        row(TensorType::F32, width)?,
    ];
    let expert_bytes = 2 * hidden * rows[0].len() as u64 + width * rows[1].len() as u64;
    let experts = (POOL_BYTES / expert_bytes).clamp(used as u64, 4096.max(used as u64));
    let nodes = layers * (8 + 2 * used) + 8;
    let arena_bytes = experts * expert_bytes
        + layers as u64 * (used as u64 + 2) * 4 * (3 * hidden + 3 * width)
        + nodes as u64 * 2048
        + (1 << 20);
    let [width, hidden, pool, used_count] =
        [width, hidden, experts, used as u64].map(|count| count as i64);

    // SAFETY: the arena has room for every tensor made here, and outlives them. Each tensor is filled with whole
    // rows of its own type, the ids stay below the number of experts, and the work buffer has the size asked for.
    unsafe {
        let arena = Arena(sys::ggml_init(sys::ggml_init_params {
            mem_size: arena_bytes as usize,
            mem_buffer: std::ptr::null_mut(),
            no_alloc: false,
        }));
        let filled = |tensor: *mut sys::ggml_tensor, row: &[u8]| {
            std::slice::from_raw_parts_mut((*tensor).data.cast::<u8>(), sys::ggml_nbytes(tensor))
                .chunks_mut(row.len())
                .for_each(|target| target.copy_from_slice(row));
            tensor
        };
        let [gate, up] = [(); 2].map(|()| {
            filled(
                sys::ggml_new_tensor_3d(arena.0, types[0].id(), width, hidden, pool),
                &rows[0],
            )
        });
        let down = filled(
            sys::ggml_new_tensor_3d(arena.0, types[1].id(), hidden, width, pool),
            &rows[1],
        );
        let mut state = filled(
            sys::ggml_new_tensor_1d(arena.0, sys::GGML_TYPE_F32, width),
            &rows[2],
        );
        let ids: Vec<_> = (0..layers)
            .map(|_| sys::ggml_new_tensor_1d(arena.0, sys::GGML_TYPE_I32, used_count))
            .collect();
        for &ids in &ids {
            let input = sys::ggml_rms_norm(arena.0, state, 1e-5);
            let active = sys::ggml_swiglu_split(
                arena.0,
                sys::ggml_mul_mat_id(arena.0, gate, input, ids),
                sys::ggml_mul_mat_id(arena.0, up, input, ids),
            );
            let outputs = sys::ggml_mul_mat_id(arena.0, down, active, ids);
            for slot in 0..used {
                state = sys::ggml_add(
                    arena.0,
                    state,
                    sys::ggml_view_1d(arena.0, outputs, width, slot * 4 * width as usize),
                );
            }
        }
        let graph = sys::ggml_new_graph_custom(arena.0, nodes, false);
        sys::ggml_build_forward_expand(graph, state);
        let mut plan = sys::ggml_graph_plan(graph, threads as i32, std::ptr::null_mut());
        let mut work = vec![0u64; plan.work_size.div_ceil(8) + 8];
        plan.work_data = work.as_mut_ptr().cast();

        let (started, mut times) = (Instant::now(), Vec::new());
        while started.elapsed() < TIMED || times.len() < 5 {
            for &ids in &ids {
                let first = rng.random_range(0..pool);
                (0..used).for_each(|slot| {
                    *(*ids).data.cast::<i32>().add(slot) = ((first + slot as i64) % pool) as i32
                });
            }
            let before = Instant::now();
            ensure!(
                sys::ggml_graph_compute(graph, &mut plan) == sys::GGML_STATUS_SUCCESS,
                "ggml could not run the experts"
            );
            times.push(before.elapsed().as_secs_f64() * 1e6);
        }
        Ok(crate::stats::median(times))
    }
}
