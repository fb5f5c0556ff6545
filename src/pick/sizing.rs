//! Which cells can run, and fit, at the context that is asked for.

use crate::backend::Effective;
use crate::record::Candidate;
use crate::wording::size;

/// Cells that a reason names. The record has them all.
const MOST_LISTED: usize = 40;

/// A cell that can run, with the memory that it takes.
struct SizedCell<'a> {
    cell: usize,
    name: &'a str,
    weight_bytes: u64,
    /// A RAM budget only caps what a cell takes.
    needed_bytes: u64,
    unpaged_bytes: u64,
}

impl<'a> SizedCell<'a> {
    fn of(cell: usize, candidate: &'a Candidate, at_ctx: usize) -> Option<Self> {
        let effective = how_it_runs(candidate)?;
        if effective.attention_fell_back || !has_room_for_its_cache(effective, at_ctx) {
            return None;
        }
        let unpaged_bytes = effective.unpaged_bytes(at_ctx)?;
        Some(Self {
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
    max_memory: Option<u64>,
    at_ctx: usize,
) -> Result<Vec<usize>, String> {
    let numbered = described.iter().enumerate();
    let mut sized: Vec<SizedCell> = numbered
        .filter_map(|(cell, candidate)| SizedCell::of(cell, candidate, at_ctx))
        .collect();
    sized.sort_by_key(|cell| (cell.needed_bytes, cell.unpaged_bytes));
    let most = max_memory.unwrap_or(u64::MAX);
    match sized.first() {
        None => Err(why_none_runs(described, at_ctx)),
        Some(smallest) if smallest.needed_bytes > most => Err(why_none_fits(&sized, at_ctx)),
        Some(_) => {
            sized.retain(|cell| cell.needed_bytes <= most);
            Ok(sized.iter().map(|sized| sized.cell).collect())
        }
    }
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
    let beside_weights = effective.unpaged_bytes(at_ctx)? - effective.weight_bytes;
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
         --max-memory, lower --at-ctx or try smaller weights ({})",
        size(smallest.needed_bytes),
        size(smallest.weight_bytes),
        listed(smallest_first.iter().map(need).collect())
    )
}
