//! The plots of a run.

use crate::axis::perturb::Change;
use crate::document::frame::Frame;
use crate::document::plot::{Body, Heat, Lines, Mark, Plot, Point, Series};
use crate::document::{THREE_DIGITS, TWO_DIGITS};
use crate::ggml::TensorType;
use crate::record::{Bin, Breakdown, Candidate, Record};
use crate::spec::Variant;
use crate::stats::Estimate;
use std::collections::BTreeMap;

const MOST_LINES: usize = 6;
const MOST_HEAT_MAPS: usize = 4;
const KLD: &str = "mean KLD (nats, log scale)";

type Curve = Option<Vec<(f64, Estimate)>>;

/// Where there are too many for one plot: some from the best to the worst.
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
        sound
    } else {
        (0..MOST_LINES)
            .map(|index| sound[index * (sound.len() - 1) / (MOST_LINES - 1)])
            .collect()
    }
}

pub fn plots(record: &Record, variants: &Frame) -> Vec<Plot> {
    let shown = representatives(record);
    let choice = if shown.len() == MOST_LINES && record.candidates.len() > MOST_LINES {
        " Six variants are shown, from the best to the worst."
    } else {
        ""
    };
    let curves = |name,
                  title: &str,
                  labels,
                  reading: &str,
                  lines: Lines,
                  curve: &dyn Fn(&Candidate) -> Curve| {
        let mut series: Vec<Series> = shown
            .iter()
            .filter_map(|candidate| {
                Some(Series::new(&candidate.name, Mark::Line, curve(candidate)?))
            })
            .collect();
        let any = series.iter().any(|series| !series.points.is_empty());
        series.extend(
            record
                .floor
                .iter()
                .filter_map(|floor| Some(Series::new("floor", Mark::Guide, curve(floor)?))),
        );
        any.then(|| {
            Plot::new(
                name,
                title,
                labels,
                format!("{reading}{choice}"),
                Body::Lines(Lines { series, ..lines }),
            )
        })
    };
    let binned = |bins: fn(&Breakdown) -> &Vec<Bin>, scale: f64| {
        move |candidate: &Candidate| {
            Some(
                bins(candidate.kld.ok()?.breakdown.as_ref()?)
                    .iter()
                    .map(|bin| (scale * (bin.from + bin.to) / 2.0, bin.mean))
                    .collect(),
            )
        }
    };
    let by_step = |values: &[f64]| {
        (1..)
            .zip(values)
            .map(|(step, value)| (f64::from(step), Estimate::bare(*value)))
            .collect()
    };
    let (log, steps) = (
        || Lines {
            log_y: true,
            ..Lines::default()
        },
        || Lines {
            whole_x: true,
            ..Lines::default()
        },
    );
    let tail = [50.0, 90.0, 95.0, 99.0, 99.9, 100.0];
    let place = |pct: f64| -(1.0 - pct.min(99.99) / 100.0).log10();
    let x_ticks = tail
        .iter()
        .map(|&pct| {
            (
                place(pct),
                if pct == 100.0 {
                    "max".into()
                } else {
                    pct.to_string()
                },
            )
        })
        .collect();
    let found = [
        curves(
            "kld-tail",
            "The tail of KLD",
            ["percentile of scored tokens", "KLD (nats, log scale)"],
            "A steep climb on the right means that a few tokens take most of the damage.",
            Lines { x_ticks, ..log() },
            &|candidate| {
                Some(
                    candidate
                        .kld
                        .ok()?
                        .percentiles
                        .iter()
                        .filter(|found| tail.contains(&found.pct))
                        .map(|found| (place(found.pct), found.estimate))
                        .collect(),
                )
            },
        ),
        curves(
            "kld-confidence",
            "KLD by the reference's confidence",
            ["probability of the reference's likeliest token (%)", KLD],
            "Damage on the right changes tokens that the reference was sure of.",
            log(),
            &binned(|breakdown| &breakdown.by_confidence, 100.0),
        ),
        curves(
            "kld-depth",
            "KLD by depth in the context",
            ["position in the context (tokens)", KLD],
            "A rising line means that damage grows with the context; nothing deeper was measured.",
            log(),
            &binned(|breakdown| &breakdown.by_depth, 1.0),
        ),
        curves(
            "agreement",
            "Answers that still agree with the reference's",
            ["generated token", "prompts not yet diverged (%)"],
            "Each step down is an answer that takes another token than the reference's.",
            steps(),
            &|candidate| Some(by_step(&candidate.trajectory.ok()?.agreeing_pct_by_step)),
        ),
        curves(
            "decode-kld",
            "Decode-path KLD by step",
            ["generated token", KLD],
            "A lasting jump points to a kernel that is wrong only when decoding.",
            Lines {
                log_y: true,
                ..steps()
            },
            &|candidate| Some(by_step(candidate.trajectory.ok()?.kld_by_step.as_ref()?)),
        ),
        curves(
            "perturbation",
            "Added drift under small changes to the prompt",
            [
                "kind of change",
                "drift beyond the reference's (share of tokens)",
            ],
            "Above 0, a changed prompt moves this variant's answers more than the reference's.",
            Lines {
                x_ticks: (0..)
                    .zip(Change::ALL)
                    .map(|(index, change)| (f64::from(index), change.name().into()))
                    .collect(),
                ..Lines::default()
            },
            &excess_drift,
        ),
    ];
    let ternary = record
        .candidates
        .iter()
        .find_map(|candidate| candidate.ternary.as_ref())
        .map(super::ternary::plots);
    memory(record, variants)
        .into_iter()
        .chain(cache_maps(record, variants))
        .chain(found.into_iter().flatten())
        .chain(needle_grid(record, &shown))
        .chain(ternary.into_iter().flatten())
        .collect()
}

fn excess_drift(candidate: &Candidate) -> Curve {
    let pairs = &candidate.perturbation.ok()?.pairs;
    let of_change = |(index, change): (u8, Change)| {
        let excess: Vec<f64> = pairs
            .iter()
            .filter(|pair| pair.change == change)
            .map(|pair| pair.drift - pair.reference_drift)
            .collect();
        (!excess.is_empty()).then(|| {
            (
                f64::from(index),
                crate::stats::interval::Mean::of(excess).symmetric(),
            )
        })
    };
    Some((0..).zip(Change::ALL).filter_map(of_change).collect())
}

fn memory(record: &Record, variants: &Frame) -> Option<Plot> {
    let in_gib = variants
        .rows()
        .any(|row| variants.number("memory_bytes", row) > Some(8e9));
    let (mut groups, mut front) = (BTreeMap::<&str, Vec<Point>>::new(), Vec::new());
    for row in 0..record.candidates.len() {
        let Some((bytes, y)) = variants
            .number("memory_bytes", row)
            .zip(variants.estimate("kld", row))
        else {
            continue;
        };
        let (x, on_front) = (
            bytes / if in_gib { 2f64.powi(30) } else { 2f64.powi(20) },
            variants.flag("pareto", row),
        );
        front.extend(on_front.then_some((x, y.value)));
        let label = variants
            .text("name", row)
            .filter(|_| on_front || record.candidates.len() <= 16)
            .map(|name| (usize::from(!on_front), name.into()));
        groups
            .entry(variants.text("group", row).unwrap_or(""))
            .or_default()
            .push(Point { x, y, label });
    }
    let is_grouped = groups.len() > 1;
    let mut series: Vec<Series> = groups
        .into_iter()
        .map(|(name, points)| Series {
            name: if name.is_empty() && is_grouped {
                "others"
            } else {
                name
            }
            .into(),
            mark: Mark::Points,
            points,
        })
        .collect();
    series.first()?;
    series.extend((front.len() > 1).then(|| Series {
        mark: Mark::Guide,
        ..Series::line("Pareto front", front)
    }));
    let floor = record
        .floor
        .as_ref()
        .and_then(Candidate::mean_kld)
        .map(|floor| floor.value)
        .filter(|floor| *floor > 0.0);
    let x_label = format!(
        "memory at {} tokens ({})",
        record.settings.at_ctx,
        if in_gib { "GiB" } else { "MiB" }
    );
    let reading = "Lower is more faithful, and left is smaller in weights, KV cache and buffers. Bars are 95% intervals.";
    Some(Plot::new(
        "kld-memory",
        format!("KLD against memory: {}", record.provenance.model.name),
        [&x_label, KLD],
        reading,
        Body::Lines(Lines {
            series,
            log_y: true,
            floor,
            ..Lines::default()
        }),
    ))
}

/// One map for each set of variants that differ only in their cache types.
fn cache_maps(record: &Record, variants: &Frame) -> Vec<Plot> {
    let mut sets: BTreeMap<String, BTreeMap<(String, String), usize>> = BTreeMap::new();
    for (row, variant) in record
        .candidates
        .iter()
        .enumerate()
        .filter_map(|(row, candidate)| Some((row, candidate.label.parse::<Variant>().ok()?)))
    {
        let rest = variant
            .with_plain_cache()
            .unlabelled()
            .title()
            .replace("f16/f16", "");
        sets.entry(rest.trim().into())
            .or_default()
            .insert((variant.cache.k_type, variant.cache.v_type), row);
    }
    let maps = sets.iter().filter_map(|(rest, cells)| {
        let types = |side: fn(&(String, String)) -> &String| {
            let mut names = Vec::from_iter(
                cells
                    .keys()
                    .map(side)
                    .cloned()
                    .collect::<std::collections::BTreeSet<_>>(),
            );
            names.sort_by_key(|name| {
                TensorType::named(name).map_or(0, |kind| -(100.0 * kind.bits()) as i64)
            });
            names
        };
        let (rows, columns) = (types(|pair| &pair.0), types(|pair| &pair.1));
        let klds = || {
            cells
                .values()
                .filter_map(|&row| variants.number("kld", row))
                .filter(|kld| *kld > 0.0)
        };
        let (least, most) = (klds().reduce(f64::min)?, klds().reduce(f64::max)?);
        let cell = |k: &String, v: &String| match cells
            .get(&(k.clone(), v.clone()))
            .map(|&row| (variants.number("kld", row), variants.text("status", row)))
        {
            Some((Some(kld), _)) => (
                Some((kld.max(least) / least).ln() / (most / least).ln().max(1e-9)),
                TWO_DIGITS(kld),
            ),
            Some((None, Some("failed"))) => (None, "failed".into()),
            _ => (None, "n/a".into()),
        };
        (rows.len() > 1 && columns.len() > 1 && 2 * cells.len() > rows.len() * columns.len()).then(
            || {
                let cells = rows
                    .iter()
                    .map(|k| columns.iter().map(|v| cell(k, v)).collect())
                    .collect();
                (
                    rest,
                    Heat {
                        columns: columns.clone(),
                        rows: rows.clone(),
                        cells,
                        ends: [least, most].map(THREE_DIGITS),
                    },
                )
            },
        )
    });
    maps.take(MOST_HEAT_MAPS).enumerate().map(|(index, (rest, heat))| {
        let (name, title) = (if index == 0 { "kv-heatmap".into() } else { format!("kv-heatmap-{}", index + 1) }, format!("Mean KLD (nats) by K and V type{}{rest}", if rest.is_empty() { "" } else { ": " }));
        Plot::new(&name, title, ["V cache type", "K cache type"], "Darker is worse, on a log scale. If it darkens faster downward, K needs the bits more than V.", Body::Heat(heat))
    }).collect()
}

fn needle_grid(record: &Record, shown: &[&Candidate]) -> Option<Plot> {
    let needles: Vec<_> = record
        .floor
        .iter()
        .chain(shown.iter().copied())
        .filter_map(|side| Some((side.name.clone(), side.needle.ran()?)))
        .collect();
    let cell = |hits: usize, trials: usize| {
        (
            (trials > 0).then(|| 1.0 - hits as f64 / trials as f64),
            format!("{hits}/{trials}"),
        )
    };
    let first = &needles.first()?.1.cells;
    let mut cells: Vec<Vec<_>> = first
        .iter()
        .map(|found| vec![cell(found.tally().1, found.tally().2)])
        .collect();
    for (_, needle) in &needles {
        cells
            .iter_mut()
            .zip(&needle.cells)
            .for_each(|(row, found)| row.push(cell(found.tally().0, found.tally().2)));
    }
    let heat = Heat {
        columns: ["reference".to_string()]
            .into_iter()
            .chain(needles.iter().map(|(name, _)| name.clone()))
            .collect(),
        rows: first
            .iter()
            .map(|cell| format!("{} at {}%", cell.length, cell.depth_pct))
            .collect(),
        cells,
        ends: ["all found".into(), "none".into()],
    };
    Some(Plot::new(
        "needle",
        "Needles found",
        ["variant", "context (tokens) and depth"],
        "Needles found over trials. Only a cell darker than the reference's is the variant's fault.",
        Body::Heat(heat),
    ))
}
