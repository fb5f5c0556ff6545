//! Heat maps of KLD by K and V type: one for each set of variants that differ only in those.

use super::log_shades::LogShades;
use crate::document::plot::{Body, Heat, HeatCell, Plot};
use crate::document::{THREE_DIGITS, TWO_DIGITS};
use crate::ggml::TensorType;
use crate::record::{Candidate, Record, Status};
use std::collections::{BTreeMap, BTreeSet};

const MOST_MAPS: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CacheTypes<'a> {
    k: &'a str,
    v: &'a str,
}

/// What the variants of one map share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OtherSettings {
    title: String,
    /// In full, since publishers give their files the same names.
    model: Option<String>,
}

type Cells<'a> = BTreeMap<CacheTypes<'a>, &'a Candidate>;

pub fn plots(record: &Record) -> Vec<Plot> {
    let mut sets = by_other_settings(&record.candidates);
    sets.retain(|_, cells| is_grid(cells));
    let all_cells = sets.values().flat_map(|cells| cells.values().copied());
    let klds = all_cells.filter_map(Candidate::mean_kld);
    let Some(scale) = LogShades::of(klds.map(|kld| kld.value)) else {
        return Vec::new();
    };
    let caption_end = match sets.len() {
        1 => String::new(),
        ..=MOST_MAPS => " All maps share one scale.".into(),
        all => format!(
            " All maps share one scale. Only {MOST_MAPS} of {all} are drawn; the table has every figure."
        ),
    };
    let mut plots = Vec::new();
    for (other_settings, cells) in sets.iter().take(MOST_MAPS) {
        let mut plot = plot(heat(cells, &scale), &other_settings.title, plots.len() + 1);
        plot.how_to_read += &caption_end;
        plots.push(plot);
    }
    plots
}

fn by_other_settings(candidates: &[Candidate]) -> BTreeMap<OtherSettings, Cells<'_>> {
    let mut sets = BTreeMap::<OtherSettings, Cells>::new();
    for candidate in candidates {
        let Some(variant) = candidate.label.variant() else {
            continue;
        };
        let plain_title = variant.with_plain_cache().title().replace("f16/f16", "");
        let mut title = plain_title.trim().to_string();
        let model = variant.source.model.clone();
        if let (Some(_), Some(group)) = (&model, &candidate.group)
            && !title.starts_with(&format!("{group}/"))
        {
            title = format!("{group}/{title}");
        }
        if model.is_some() || variant.recipe.quant.is_some() {
            title.insert_str(0, "weights=");
        }
        let types = CacheTypes {
            k: &variant.cache.k_type,
            v: &variant.cache.v_type,
        };
        sets.entry(OtherSettings { title, model })
            .or_default()
            .insert(types, candidate);
    }
    sets
}

/// A type that only a fork knows comes last.
fn most_bits_first(types: BTreeSet<&str>) -> Vec<&str> {
    let bits = |name| TensorType::named(name).map_or(0.0, TensorType::bits);
    let mut types = Vec::from_iter(types);
    types.sort_by(|a, b| bits(b).total_cmp(&bits(a)));
    types
}

/// Those of K, and those of V.
fn types_in<'a>(cells: &Cells<'a>) -> [Vec<&'a str>; 2] {
    [
        most_bits_first(cells.keys().map(|types| types.k).collect()),
        most_bits_first(cells.keys().map(|types| types.v).collect()),
    ]
}

/// Whether the cells fill most of one.
fn is_grid(cells: &Cells) -> bool {
    let [rows, columns] = types_in(cells).map(|types| types.len());
    rows >= 2 && columns >= 2 && 2 * cells.len() > rows * columns
}

fn heat(cells: &Cells, scale: &LogShades) -> Heat {
    let [k_types, v_types] = types_in(cells);
    let mut shaded = Vec::new();
    for &k in &k_types {
        let cell = |&v| heat_cell(cells.get(&CacheTypes { k, v }).copied(), scale);
        shaded.push(v_types.iter().map(cell).collect());
    }
    Heat {
        columns: v_types.into_iter().map(String::from).collect(),
        rows: k_types.into_iter().map(String::from).collect(),
        cells: shaded,
        ends: scale.ends().map(THREE_DIGITS),
    }
}

fn heat_cell(cell: Option<&Candidate>, scale: &LogShades) -> HeatCell {
    let Some(kld) = cell.and_then(Candidate::mean_kld) else {
        let text = match cell.map(|cell| cell.status) {
            Some(Status::Failed) => "failed",
            Some(Status::Unsupported) => "n/a",
            Some(Status::Ok) | None => "not run",
        };
        return HeatCell {
            shade: None,
            text: text.into(),
        };
    };
    HeatCell {
        shade: Some(scale.shade(kld.value)),
        text: TWO_DIGITS(kld.value),
    }
}

/// Maps are numbered from 1.
fn plot(heat: Heat, other_settings: &str, number: usize) -> Plot {
    let mut name = "kv-heatmap".to_string();
    if number > 1 {
        name += &format!("-{number}");
    }
    let mut title = "Mean KLD (nats) by K and V type".to_string();
    if !other_settings.is_empty() {
        title += &format!(": {other_settings}");
    }
    Plot::new(
        &name,
        title,
        ["V cache type", "K cache type"],
        "Darker is worse, on a log scale. If it darkens faster downward, \
         K needs the bits more than V.",
        Body::Heat(heat),
    )
}
