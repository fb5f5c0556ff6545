//! Heat maps of KLD by K and V type: one for each set of variants that differ only in those.

use crate::document::plot::{Body, Heat, HeatCell, Plot};
use crate::document::{THREE_DIGITS, TWO_DIGITS};
use crate::ggml::TensorType;
use crate::record::{Candidate, Record, Status};
use std::collections::{BTreeMap, BTreeSet};

const MOST_MAPS: usize = 4;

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
    let mut plots = Vec::new();
    for (other_settings, cells) in by_other_settings(&record.candidates) {
        if let Some(heat) = heat(&cells) {
            plots.push(plot(heat, &other_settings.title, plots.len() + 1));
        }
        if plots.len() == MOST_MAPS {
            break;
        }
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

/// `None` unless the cells fill most of a grid, and some KLD is above 0.
fn heat(cells: &Cells) -> Option<Heat> {
    let k_types = most_bits_first(cells.keys().map(|types| types.k).collect());
    let v_types = most_bits_first(cells.keys().map(|types| types.v).collect());
    let fills_most = 2 * cells.len() > k_types.len() * v_types.len();
    if k_types.len() < 2 || v_types.len() < 2 || !fills_most {
        return None;
    }
    let scale = Scale::of(cells)?;
    let mut shaded = Vec::new();
    for &k in &k_types {
        let cell = |&v| scale.shade(cells.get(&CacheTypes { k, v }).copied());
        shaded.push(v_types.iter().map(cell).collect());
    }
    Some(Heat {
        columns: v_types.into_iter().map(String::from).collect(),
        rows: k_types.into_iter().map(String::from).collect(),
        cells: shaded,
        ends: [scale.least, scale.most].map(THREE_DIGITS),
    })
}

/// Logarithmic, over the KLDs above 0.
struct Scale {
    least: f64,
    most: f64,
}

impl Scale {
    fn of(cells: &Cells) -> Option<Self> {
        let klds = cells.values().filter_map(|cell| cell.mean_kld());
        let positive = klds.map(|kld| kld.value).filter(|kld| *kld > 0.0);
        Some(Self {
            least: positive.clone().reduce(f64::min)?,
            most: positive.reduce(f64::max)?,
        })
    }

    fn shade(&self, cell: Option<&Candidate>) -> HeatCell {
        let Some(kld) = cell.and_then(Candidate::mean_kld) else {
            let has_failed = cell.is_some_and(|cell| cell.status == Status::Failed);
            let text = if has_failed { "failed" } else { "n/a" };
            return HeatCell {
                shade: None,
                text: text.into(),
            };
        };
        let above_least = (kld.value.max(self.least) / self.least).ln();
        let span = (self.most / self.least).ln().max(1e-9);
        HeatCell {
            shade: Some(above_least / span),
            text: TWO_DIGITS(kld.value),
        }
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
