//! The plots of a run: KLD against memory, and then those of each axis.

use super::{quantize, ternary};
use crate::axis::{AxisName, Lineup, MEAN_KLD_LABEL};
use crate::document::Block;
use crate::document::plot::{Body, Label, Lines, Mark, Plot, Point, Series};
use crate::record::{Candidate, Record, pareto};
use std::collections::BTreeMap;

const MOST_LINES: usize = 6;
/// With more candidates, only those on the Pareto front get a label.
const MOST_LABELLED: usize = 16;
/// From this many bytes on, memory is shown in GiB.
const LARGE_MEMORY: u64 = 8_000_000_000;

/// All candidates that show a loss or, of too many for one plot, some from the best to the worst.
pub fn representatives(record: &Record) -> Vec<&Candidate> {
    let mut sound: Vec<&Candidate> = record
        .candidates
        .iter()
        .filter(|candidate| candidate.has_result())
        .collect();
    sound.sort_by(|a, b| a.loss().total_cmp(&b.loss()));
    if sound.iter().any(|candidate| candidate.loss() != 0.0) {
        sound.retain(|candidate| candidate.loss() != 0.0);
    }
    if sound.len() <= MOST_LINES {
        return sound;
    }
    let evenly_spaced = |index| sound[index * (sound.len() - 1) / (MOST_LINES - 1)];
    (0..MOST_LINES).map(evenly_spaced).collect()
}

/// `cache_maps` go after the first.
pub fn plots(record: &Record, cache_maps: Vec<Plot>) -> Vec<Block> {
    let mut plots = quantize::plots(record);
    plots.extend(kld_against_memory(record));
    plots.extend(cache_maps);
    plots.extend(of_axes(record));
    if let Some(conversion) = record.first_ternary() {
        plots.extend(ternary::plots(conversion));
    }
    plots.into_iter().map(Block::Plot).collect()
}

/// Curves first, then heat maps.
fn of_axes(record: &Record) -> Vec<Plot> {
    let shown = representatives(record);
    let is_selection = shown.len() == MOST_LINES && record.candidates.len() > MOST_LINES;
    let lineup = Lineup {
        candidates: shown.into_iter().map(Candidate::named_results).collect(),
        floor: record.floor.as_ref().map(Candidate::named_results),
        caption_end: if is_selection {
            " Six variants are shown, from the best to the worst."
        } else {
            ""
        },
    };
    let mut plots: Vec<Plot> = AxisName::all()
        .flat_map(|name| name.axis().plots(&lineup))
        .collect();
    plots.sort_by_key(|plot| matches!(plot.body, Body::Heat(_)));
    plots
}

struct MemoryUnit {
    name: &'static str,
    bytes: f64,
}

impl MemoryUnit {
    fn suited_to(record: &Record) -> Self {
        let mut sizes = record.sides().filter_map(Candidate::memory_bytes);
        if sizes.any(|bytes| bytes > LARGE_MEMORY) {
            Self {
                name: "GiB",
                bytes: 2f64.powi(30),
            }
        } else {
            Self {
                name: "MiB",
                bytes: 2f64.powi(20),
            }
        }
    }
}

fn kld_against_memory(record: &Record) -> Option<Plot> {
    let unit = MemoryUnit::suited_to(record);
    let series = memory_series(&record.candidates, &unit);
    if series.is_empty() {
        return None;
    }
    let floor = record.floor.as_ref().and_then(Candidate::mean_kld);
    let lines = Lines {
        series,
        log_y: true,
        floor: floor.map(|floor| floor.value).filter(|floor| *floor > 0.0),
        ..Lines::default()
    };
    let x_label = format!(
        "memory at {} tokens ({})",
        record.settings.at_ctx, unit.name
    );
    Some(Plot::new(
        "kld-memory",
        format!("KLD against memory: {}", record.provenance.model.name),
        [&x_label, MEAN_KLD_LABEL],
        "Lower is more faithful, and left is smaller in weights, KV cache and buffers. \
         Bars are 95% intervals.",
        Body::Lines(lines),
    ))
}

/// The points of each group, and then the Pareto front.
fn memory_series(candidates: &[Candidate], unit: &MemoryUnit) -> Vec<Series> {
    let mut groups = BTreeMap::<&str, Vec<Point>>::new();
    let mut front = Vec::new();
    for (candidate, is_on_front) in candidates.iter().zip(pareto::front(candidates)) {
        let (Some(bytes), Some(y)) = (candidate.memory_bytes(), candidate.mean_kld()) else {
            continue;
        };
        let x = bytes as f64 / unit.bytes;
        if is_on_front {
            front.push((x, y.value));
        }
        let rank = if is_on_front { 0 } else { 1 };
        let is_labelled = is_on_front || candidates.len() <= MOST_LABELLED;
        let label = is_labelled.then(|| Label {
            rank,
            text: candidate.name.clone(),
        });
        let group = candidate.group.as_deref().unwrap_or("");
        groups.entry(group).or_default().push(Point { x, y, label });
    }
    let has_groups = groups.len() > 1;
    let mut series = Vec::new();
    for (group, points) in groups {
        let name = if group.is_empty() && has_groups {
            "others"
        } else {
            group
        };
        series.push(Series {
            name: name.into(),
            mark: Mark::Points,
            points,
        });
    }
    if front.len() > 1 {
        series.push(Series {
            mark: Mark::Guide,
            ..Series::line("Pareto front", front)
        });
    }
    series
}
