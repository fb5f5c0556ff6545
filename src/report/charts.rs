//! The plots of a run: KLD against size, and then those of each axis.

use super::footprint::Footprint;
use super::summary::choices;
use super::{pick, quantize, standing, ternary};
use crate::axis::{AxisName, Lineup, MEAN_KLD_LABEL};
use crate::document::Block;
use crate::document::plot::{Body, Label, Lines, Mark, Plot, Point, Series, Tick};
use crate::record::{Candidate, PickVerdict, Record, Verdict};
use crate::wording::size;
use std::collections::BTreeMap;

const MOST_LINES: usize = 6;
/// With more candidates, only those on the Pareto front get a label.
const MOST_LABELLED: usize = 16;
/// As a multiple of the largest size.
const FURTHEST_BUDGET: f64 = 3.0;
/// From this many bytes on, memory is shown in GiB.
const LARGE_MEMORY: u64 = 8_000_000_000;

/// All candidates that show a loss or, of too many for one plot, some from the best to the worst.
pub fn representatives(record: &Record) -> Vec<&Candidate> {
    let mut sound = standing::closest_first(record);
    if sound.iter().any(|candidate| candidate.loss() != 0.0) {
        sound.retain(|candidate| candidate.loss() != 0.0);
    }
    if sound.len() <= MOST_LINES {
        return sound;
    }
    let evenly_spaced = |index| sound[index * (sound.len() - 1) / (MOST_LINES - 1)];
    (0..MOST_LINES).map(evenly_spaced).collect()
}

/// `cache_maps` go after the first. The points of the `chosen` get rings.
pub fn plots(record: &Record, cache_maps: Vec<Plot>, chosen: &[&Candidate]) -> Vec<Block> {
    let mut plots = quantize::plots(record);
    plots.extend(kld_against_size(record, chosen));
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
    fn suited_to(record: &Record, footprint: Footprint) -> Self {
        let mut sizes = record
            .candidates
            .iter()
            .filter_map(|cell| footprint.of(cell));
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

pub fn kld_against_size(record: &Record, chosen: &[&Candidate]) -> Option<Plot> {
    let footprint = Footprint::among_candidates(record);
    let unit = MemoryUnit::suited_to(record, footprint);
    let series = size_series(record, footprint, &unit, chosen);
    if series.is_empty() {
        return None;
    }
    let floor = record.floor.as_ref().and_then(Candidate::mean_kld);
    let mut lines = Lines {
        series,
        log_y: true,
        floor: floor.map(|floor| floor.value).filter(|floor| *floor > 0.0),
        ..Lines::default()
    };
    if let Some(Verdict::Pick(pick)) = &record.verdict {
        mark_budget(&mut lines, pick, &unit);
    }
    let x_label = format!("{} ({})", footprint.in_words(), unit.name);
    Some(Plot::new(
        "kld-memory",
        format!(
            "KLD against {}: {}",
            footprint.noun(),
            record.provenance.model.name
        ),
        [&x_label, MEAN_KLD_LABEL],
        "Lower is closer to the reference, and left is smaller. Bars are 95% intervals, and a ring marks a choice.",
        Body::Lines(lines),
    ))
}

/// A budget far beyond the data would squeeze them.
fn mark_budget(lines: &mut Lines, pick: &PickVerdict, unit: &MemoryUnit) {
    let largest = lines.points().map(|point| point.x).fold(0.0, f64::max);
    let budget = pick
        .max_memory_bytes
        .or(pick.max_vram_bytes)
        .map(|bytes| Tick {
            value: bytes as f64 / unit.bytes,
            label: format!("budget: {}", size(bytes)),
        });
    lines.x_limit = budget.filter(|budget| budget.value <= FURTHEST_BUDGET * largest);
    lines.y_limit = pick.max_kld.filter(|kld| *kld > 0.0).map(|kld| Tick {
        value: kld,
        label: format!("limit: {kld}"),
    });
}

/// What the report recommends.
pub fn chosen(record: &Record) -> Vec<&Candidate> {
    match &record.verdict {
        Some(Verdict::Pick(verdict)) => Vec::from_iter(pick::choice(record, verdict)),
        None => choices::chosen(record),
        Some(Verdict::Gate(_)) => Vec::new(),
    }
}

/// The points of each group, and then the Pareto front.
fn size_series(
    record: &Record,
    footprint: Footprint,
    unit: &MemoryUnit,
    chosen: &[&Candidate],
) -> Vec<Series> {
    let has_few = record.klds().count() <= MOST_LABELLED;
    let mut groups = BTreeMap::<&str, Vec<Point>>::new();
    let mut front = Vec::new();
    for (candidate, standing) in record.candidates.iter().zip(standing::of_all(record)) {
        let (Some(bytes), Some(y)) = (footprint.of(candidate), candidate.mean_kld()) else {
            continue;
        };
        let x = bytes as f64 / unit.bytes;
        if standing.is_starred {
            front.push((x, y.value));
        }
        let is_chosen = chosen.iter().any(|choice| choice.name == candidate.name);
        let reasons_to_label = [is_chosen, standing.is_starred, has_few];
        let label = reasons_to_label
            .iter()
            .position(|&holds| holds)
            .map(|rank| Label {
                rank,
                text: candidate.name.clone(),
            });
        let group = candidate.group.as_deref().unwrap_or("");
        groups.entry(group).or_default().push(Point {
            x,
            y,
            label,
            subject: Some(candidate.name.clone()),
            is_chosen,
        });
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
