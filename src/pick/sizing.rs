//! Which cells can run, and fit, at the context that is asked for.

use crate::backend::Effective;
use crate::record::{Candidate, TooLarge};
use crate::wording::size;
use anyhow::ensure;

/// Cells that a reason names. The record has them all.
const MOST_LISTED: usize = 40;

/// The most memory that the choice may take.
#[derive(Clone, Copy)]
pub struct Budget {
    /// On the host and the GPUs together.
    pub memory: Option<u64>,
    /// On the GPUs together.
    pub vram: Option<u64>,
}

impl Budget {
    /// Refuses a limit on the GPUs that every cell would pass by using none.
    pub(super) fn check_applies(self, described: &[Candidate]) -> anyhow::Result<()> {
        let running: Vec<&Effective> = described.iter().filter_map(how_it_runs).collect();
        let uses_gpu = running.iter().any(|cell| cell.layers.is_some());
        ensure!(
            self.vram.is_none() || running.is_empty() || uses_gpu,
            "--max-vram limits nothing, since no variant runs on a GPU here; use --max-memory, or \
             a build that finds one (`refract selftest` lists its devices)"
        );
        Ok(())
    }

    /// The bytes that a cell leaves of the tighter limit, which are negative if it does not fit.
    /// `None` if it cannot run.
    pub(super) fn slack(self, candidate: &Candidate, at_ctx: usize) -> Option<f64> {
        let cell = SizedCell::of(0, candidate, at_ctx)?;
        let left = |most: Option<u64>, taken: u64| {
            most.map_or(f64::MAX, |most| most as f64 - taken as f64)
        };
        Some(left(self.memory, cell.needed_bytes).min(left(self.vram, cell.vram_bytes)))
    }

    pub(super) fn too_large(self, described: &[Candidate], at_ctx: usize) -> Vec<TooLarge> {
        let mut found = Vec::new();
        for candidate in described {
            let Some(cell) = SizedCell::of(0, candidate, at_ctx) else {
                continue;
            };
            let is_on_gpus = !self.has_vram_for(&cell);
            if is_on_gpus || !self.has_memory_for(&cell) {
                found.push(TooLarge {
                    label: candidate.label.to_string(),
                    bytes: if is_on_gpus {
                        cell.vram_bytes
                    } else {
                        cell.needed_bytes
                    },
                    is_on_gpus,
                });
            }
        }
        found.sort_by_key(|need| need.bytes);
        found
    }

    fn has_vram_for(self, cell: &SizedCell) -> bool {
        self.vram.is_none_or(|most| cell.vram_bytes <= most)
    }

    fn has_memory_for(self, cell: &SizedCell) -> bool {
        self.memory.is_none_or(|most| cell.needed_bytes <= most)
    }
}

/// A cell that can run, with the memory that it takes.
struct SizedCell<'a> {
    cell: usize,
    name: &'a str,
    weight_bytes: u64,
    /// A RAM budget only caps what a cell takes.
    needed_bytes: u64,
    unpaged_bytes: u64,
    vram_bytes: u64,
}

impl<'a> SizedCell<'a> {
    fn of(cell: usize, candidate: &'a Candidate, at_ctx: usize) -> Option<Self> {
        let effective = how_it_runs(candidate)?;
        if effective.attention_fell_back || !has_room_for_its_cache(effective, at_ctx) {
            return None;
        }
        let unpaged_bytes = effective.unpaged_bytes(at_ctx)?;
        let vram_bytes = match effective.vram_bytes() {
            Some(bytes) => bytes,
            // Without sizes for each device, all of it might be on the GPU.
            None if effective.gpu_layers > 0 && effective.memory.is_empty() => unpaged_bytes,
            None => 0,
        };
        Some(Self {
            vram_bytes,
            cell,
            name: &candidate.name,
            weight_bytes: effective.weight_bytes,
            needed_bytes: effective.memory_bytes?.min(unpaged_bytes),
            unpaged_bytes,
        })
    }
}

/// The numbers of the cells that fit, or why none does. `described` holds all cells, in order.
pub fn smallest_first(
    described: &[Candidate],
    budget: Budget,
    at_ctx: usize,
) -> Result<Vec<usize>, String> {
    let numbered = described.iter().enumerate();
    let mut sized: Vec<SizedCell> = numbered
        .filter_map(|(cell, candidate)| SizedCell::of(cell, candidate, at_ctx))
        .collect();
    sized.sort_by_key(|cell| (cell.needed_bytes, cell.unpaged_bytes));
    if sized.is_empty() {
        return Err(why_none_runs(described, at_ctx));
    }
    if !sized.iter().any(|cell| budget.has_vram_for(cell)) {
        return Err(why_none_fits_the_gpus(sized, at_ctx));
    }
    sized.retain(|cell| budget.has_vram_for(cell));
    if !budget.has_memory_for(&sized[0]) {
        return Err(why_none_fits(&sized, at_ctx));
    }
    sized.retain(|cell| budget.has_memory_for(cell));
    Ok(sized.iter().map(|sized| sized.cell).collect())
}

/// The memory that a cell takes.
pub fn in_words(cell: &Candidate, at_ctx: usize) -> Option<String> {
    let sized = SizedCell::of(0, cell, at_ctx)?;
    let mut words = format!("{} at {at_ctx} tokens", size(sized.needed_bytes));
    if let Some(bytes) = how_it_runs(cell)?.vram_bytes() {
        words += &format!(", {} of it on the GPU", size(bytes));
    }
    Some(words)
}

fn how_it_runs(candidate: &Candidate) -> Option<&Effective> {
    if candidate.is_ok() {
        candidate.effective.as_ref()
    } else {
        None
    }
}

/// Only weights are paged, and a RAM budget was checked at the depth of the measurement alone.
fn has_room_for_its_cache(effective: &Effective, at_ctx: usize) -> bool {
    let budget = effective
        .spec
        .variant()
        .and_then(|variant| variant.placement.ram);
    let cache_bytes = effective.kv_bytes.map_or(0, |kv| kv.at(at_ctx));
    let beside_weights = cache_bytes + effective.buffer_bytes.unwrap_or(0);
    budget.is_none_or(|budget| beside_weights < budget)
}

fn listed(mut items: Vec<String>) -> String {
    if items.len() > MOST_LISTED {
        let more = items.drain(MOST_LISTED..).count();
        items.push(format!("and {more} more"));
    }
    items.join("; ")
}

fn hindrance(cell: &Candidate, at_ctx: usize) -> Option<String> {
    let effective = how_it_runs(cell)?;
    if effective.attention_fell_back {
        return Some(format!("{} would run attention on the CPU", cell.name));
    }
    let beside_weights = effective.kv_bytes?.at(at_ctx) + effective.buffer_bytes?;
    Some(format!(
        "{} needs {} for its cache and buffers alone",
        cell.name,
        size(beside_weights)
    ))
}

fn why_none_runs(cells: &[Candidate], at_ctx: usize) -> String {
    let mut reason =
        format!("no variant can run as it should here at {at_ctx} tokens, with a known size");
    let hindrances: Vec<String> = cells
        .iter()
        .filter_map(|cell| hindrance(cell, at_ctx))
        .collect();
    if !hindrances.is_empty() {
        reason += &format!(" ({})", listed(hindrances));
    }
    reason
}

fn why_none_fits(smallest_first: &[SizedCell], at_ctx: usize) -> String {
    let need = |cell: &SizedCell| format!("{} needs {}", cell.name, size(cell.needed_bytes));
    let smallest = &smallest_first[0];
    format!(
        "even the smallest variant takes {} at {at_ctx} tokens, with {} of weights, so raise \
         --max-memory, lower any --at-ctx or try smaller weights ({})",
        size(smallest.needed_bytes),
        size(smallest.weight_bytes),
        listed(smallest_first.iter().map(need).collect())
    )
}

fn why_none_fits_the_gpus(mut cells: Vec<SizedCell>, at_ctx: usize) -> String {
    cells.sort_by_key(|cell| cell.vram_bytes);
    let need = |cell: &SizedCell| format!("{} needs {}", cell.name, size(cell.vram_bytes));
    format!(
        "even the smallest variant takes {} on the GPU at {at_ctx} tokens, so raise --max-vram, \
         lower any --at-ctx, try smaller weights, or leave some on the host with -ngl or --n-cpu-moe \
         ({})",
        size(cells[0].vram_bytes),
        listed(cells.iter().map(need).collect())
    )
}
