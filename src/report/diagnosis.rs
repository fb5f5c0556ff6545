//! Which axis suffers, and what to try next.

use crate::axis::AxisName;
use crate::ggml::TensorType;
use crate::record::{Candidate, Record, pairing};
use crate::spec::{Variant, is_float_type};
use crate::stats::median;
use crate::wording::{count, significant};
use std::collections::HashMap;

/// Points below the floor's score at which an axis is said to suffer.
const SUFFERING: f64 = 10.0;
/// K and V are said to differ when the log of their costs' ratio is larger than this.
const NOTABLE_LOG_RATIO: f64 = 0.2;

pub fn findings(record: &Record) -> Option<String> {
    match &record.candidates[..] {
        [only] => {
            let axis = weakest_axis(only, record.floor.as_ref())?;
            let symptom = axis.axis().declared().symptom;
            Some(match only.label.variant() {
                Some(variant) => format!("{symptom} {}", advice(variant)),
                None => symptom.into(),
            })
        }
        cells => k_against_v(cells),
    }
}

/// A sentence on an axis other than KLD on which a variant does badly.
pub(super) fn weakness(candidate: &Candidate, floor: Option<&Candidate>) -> Option<String> {
    let axis = weakest_axis(candidate, floor).filter(|&axis| axis != AxisName::Kld)?;
    let score = candidate.score(axis)?.value;
    Some(format!(
        "On {} it scores {score:.0} of 100.",
        axis.axis().declared().subject
    ))
}

fn weakest_axis(candidate: &Candidate, floor: Option<&Candidate>) -> Option<AxisName> {
    let mut suffering = Vec::new();
    for axis in AxisName::all() {
        let Some(score) = candidate.score(axis) else {
            continue;
        };
        let of_floor = floor.and_then(|floor| floor.results.score(axis));
        let sure_loss = of_floor.map_or(100.0, |score| score.value) - score.high();
        if sure_loss > SUFFERING {
            suffering.push((axis, sure_loss));
        }
    }
    let (weakest, _) = suffering
        .into_iter()
        .max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    Some(weakest)
}

fn advice(variant: &Variant) -> &'static str {
    let cache = &variant.cache;
    let has_other_weights = variant.recipe.makes_weights() || variant.source.model.is_some();
    match [&cache.k_type, &cache.v_type].map(|name| !is_float_type(name)) {
        _ if cache.rotation_disabled == Some(true) => "Try it with rotation on.",
        [true, true] if cache.k_type != "q8_0" => {
            "Try ctk=q8_0 first, or sweep --ctk and --ctv to see which side costs more."
        }
        [false, false] if has_other_weights => "Try weights with more bits.",
        [false, false] => {
            "The cache is not quantized, so look at the build and the other settings."
        }
        _ => "`refract kv diff --attribute` shows which layers need more bits.",
    }
}

/// Compares each cell with its mirror image, which takes the same memory.
fn k_against_v(cells: &[Candidate]) -> Option<String> {
    let mut by_spec = HashMap::new();
    for cell in cells.iter().filter(|cell| cell.is_ok()) {
        if let Some(variant) = cell.label.variant() {
            by_spec.insert(variant.to_string(), cell);
        }
    }
    let ratios: Vec<f64> = cells
        .iter()
        .filter_map(|cell| cost_of_coarser_k(cell, &by_spec))
        .collect();
    if ratios.is_empty() {
        return None;
    }
    let pairs = count(ratios.len(), "mirrored pair");
    let typical = median(ratios);
    if typical.ln().abs() <= NOTABLE_LOG_RATIO {
        return None;
    }
    let [more, less] = if typical > 1.0 {
        ["K", "V"]
    } else {
        ["V", "K"]
    };
    Some(format!(
        "{more} is hurting more than {less}: giving {more} the smaller of two types costs {} times \
         the KLD of giving it to {less} (the median of {pairs}). Keep the bits in {more}.",
        significant(typical.max(typical.recip()), 2)
    ))
}

/// For a cell whose K has fewer bits than its V: its KLD over that of its mirror image.
fn cost_of_coarser_k(cell: &Candidate, by_spec: &HashMap<String, &Candidate>) -> Option<f64> {
    let variant = cell.label.variant()?;
    let cache = &variant.cache;
    let k_bits = TensorType::named(&cache.k_type)?.bits();
    let v_bits = TensorType::named(&cache.v_type)?.bits();
    let mirrored = variant.with_cache_types(&cache.v_type, &cache.k_type);
    let mirror = by_spec.get(&mirrored.to_string())?;
    let ratio = cell.mean_kld()?.value / mirror.mean_kld()?.value;
    if k_bits >= v_bits || !ratio.is_finite() || ratio <= 0.0 {
        return None;
    }
    Some(if pairing::indistinguishable(cell, mirror) {
        1.0
    } else {
        ratio
    })
}
