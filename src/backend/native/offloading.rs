//! How many layers the GPUs have room for, with the contexts that a run will make.

use super::forecasting::largest_shapes;
use super::shapes;
use crate::backend::speed::{DECODE_TOKENS, PREFILL_TOKENS};
use crate::backend::{Demand, Duties, Occupant};
use crate::ggml::TensorType;
use crate::llama::fitting::{GpuRoom, Tenant};
use anyhow::Result;

/// Threads do not change what a GPU holds.
const THREADS: usize = 1;

pub fn most_gpu_layers(
    occupants: &[Occupant],
    demand: &Demand,
    vram: Option<u64>,
) -> Result<Option<u32>> {
    let duties = Duties {
        demand: demand.clone(),
        threads: THREADS,
        records_exactly: false,
        follows_in_one_piece: true,
    };
    let mut tenants = Vec::new();
    for (index, occupant) in occupants.iter().enumerate() {
        let mut earlier = occupants[..index].iter();
        if earlier.any(|other| is_no_smaller(other, occupant)) {
            continue;
        }
        let mut shapes = largest_shapes(&occupant.file, &duties);
        let timed_tokens = PREFILL_TOKENS + DECODE_TOKENS;
        shapes.push(shapes::one_sequence(timed_tokens, 1, THREADS));
        tenants.push(Tenant {
            file: &occupant.file,
            variant: &occupant.variant,
            shapes,
        });
    }
    Ok(GpuRoom::now(vram)?.most_layers(&tenants))
}

/// Whether `other` differs only by a cache that is at least as wide. That spares a sweep a
/// simulation for each of its cells.
fn is_no_smaller(other: &Occupant, occupant: &Occupant) -> bool {
    let theirs = &other.variant.cache;
    let ours = &occupant.variant.cache;
    let bits = |name: &str| TensorType::named(name).map(TensorType::bits);
    other.file.path() == occupant.file.path()
        && other.variant.placement == occupant.variant.placement
        && theirs.flash_attention == ours.flash_attention
        && bits(&theirs.k_type) >= bits(&ours.k_type)
        && bits(&theirs.v_type) >= bits(&ours.v_type)
}
