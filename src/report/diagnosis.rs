//! Which axis suffers, and what to try next.

use crate::record::{Candidate, Record, pairing};
use crate::spec::Variant;
use crate::spec::settings::AxisName;
use crate::wording::significant;
use std::collections::HashMap;

/// Points below the floor's score at which an axis is said to suffer.
const SUFFERING: f64 = 10.0;

pub fn findings(record: &Record) -> Option<String> {
    match &record.candidates[..] {
        [only] => weakest_axis(only, record.floor.as_ref()),
        cells => k_against_v(cells),
    }
}

fn weakest_axis(candidate: &Candidate, floor: Option<&Candidate>) -> Option<String> {
    let loss = |axis| {
        Some((
            floor
                .and_then(|floor| floor.score(axis))
                .map_or(100.0, |floor| floor.value)
                - candidate.score(axis)?.high(),
            axis,
        ))
    };
    let (_, axis) = AxisName::ALL
        .into_iter()
        .filter_map(loss)
        .filter(|(loss, _)| *loss > SUFFERING && candidate.is_ok())
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    let symptom = match axis {
        AxisName::Kld => "The KLD axis suffers most: the next-token distribution itself has moved.",
        AxisName::Trajectory => {
            "The trajectory axis suffers most: greedy answers leave the reference's early, though they need not be worse."
        }
        AxisName::Needle => "The needle axis suffers most: facts deep in the context get lost.",
        AxisName::Perturbation => {
            "The perturbation axis suffers most: small changes to a prompt move the answers more than they should."
        }
    };
    let variant: Variant = candidate.label.parse().ok()?;
    let is_quantized = |name: &str| !["f32", "f16", "bf16"].contains(&name);
    let advice = match (
        is_quantized(&variant.cache.k_type),
        is_quantized(&variant.cache.v_type),
    ) {
        _ if variant.cache.rotation_disabled == Some(true) => "Try it with rotation on.",
        (true, true) if variant.cache.k_type != "q8_0" => {
            "Try ctk=q8_0 first, or sweep --ctk and --ctv to see which side costs more."
        }
        (false, false)
            if variant.recipe.quant.is_some()
                || variant.source.model.is_some()
                || variant.recipe.ternary_pct.is_some() =>
        {
            "Try weights with more bits."
        }
        (false, false) => {
            "The cache is not quantized, so look at the build and the other settings."
        }
        _ => "`refract kv diff --attribute` shows which layers need more bits.",
    };
    Some(format!("{symptom} {advice}"))
}

/// Compares each cell with its mirror image, which takes the same memory.
fn k_against_v(cells: &[Candidate]) -> Option<String> {
    let variants: Vec<(Variant, &Candidate)> = cells
        .iter()
        .filter(|cell| cell.is_ok())
        .filter_map(|cell| Some((cell.label.parse::<Variant>().ok()?, cell)))
        .collect();
    let by_spec: HashMap<String, &Candidate> = variants
        .iter()
        .map(|(variant, cell)| (variant.to_string(), *cell))
        .collect();
    let bits = |name: &str| crate::ggml::TensorType::named(name).map(|kind| kind.bits());
    let ratios: Vec<f64> = variants
        .iter()
        .filter_map(|(variant, cell)| {
            let mirror = by_spec.get(
                &variant
                    .with_cache_types(&variant.cache.v_type, &variant.cache.k_type)
                    .to_string(),
            )?;
            let ratio = cell.mean_kld()?.value / mirror.mean_kld()?.value;
            (bits(&variant.cache.k_type)? < bits(&variant.cache.v_type)?
                && ratio > 0.0
                && ratio.is_finite())
            .then(|| {
                if pairing::indistinguishable(cell, mirror) {
                    1.0
                } else {
                    ratio
                }
            })
        })
        .collect();
    let typical = (!ratios.is_empty())
        .then(|| crate::stats::median(ratios.clone()))
        .filter(|typical| typical.ln().abs() > 0.2)?;
    let [more, less] = if typical > 1.0 {
        ["K", "V"]
    } else {
        ["V", "K"]
    };
    Some(format!(
        "{more} is hurting more than {less}: giving {more} the smaller of two types costs {} times the KLD of giving it to {less} (the median of {}). Keep the bits in {more}.",
        significant(typical.max(typical.recip()), 2),
        crate::wording::count(ratios.len(), "mirrored pair")
    ))
}
