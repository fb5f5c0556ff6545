//! Passes over one row of logits, written lane by lane so that they compile to vector instructions.
//! `pulp` picks the widest that the CPU has, at run time.

const LANES: usize = 16;
/// Sums restart in f32 this often and accumulate in f64.
pub const BLOCK: usize = 128;

#[derive(Debug, thiserror::Error)]
#[error("the model gave a non-finite logit (NaN or infinity)")]
pub struct NonFiniteLogit;

pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

/// e^x for x <= 0, within 3e-7 relative, and 0 below the range of f32.
#[inline(always)]
fn exp_non_positive(x: f32) -> f32 {
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    const LN2_HIGH: f32 = 355.0 / 512.0;
    const LN2_LOW: f32 = -2.121_944_4e-4;
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let doublings = shifted - ROUNDER;
    let r = x - doublings * LN2_HIGH - doublings * LN2_LOW;
    let series = 1.0
        + r * (1.0
            + r * (0.5
                + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0))))));
    let value = series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x > -87.0 { value } else { 0.0 }
}

#[inline(always)]
pub fn maximum(values: &[f32]) -> f32 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut best = [f32::NEG_INFINITY; LANES];
    for group in groups {
        for (best, &value) in best.iter_mut().zip(group) {
            *best = if value > *best { value } else { *best };
        }
    }
    best.iter().chain(rest).fold(
        f32::NEG_INFINITY,
        |best, &value| if value > best { value } else { best },
    )
}

/// Replaces each value by e^(value - shift), and returns the sum of each block.
#[inline(always)]
pub fn exponentiate(values: &mut [f32], shift: f32) -> Vec<f64> {
    let mut sums = Vec::with_capacity(values.len().div_ceil(BLOCK));
    for block in values.chunks_mut(BLOCK) {
        for value in block.iter_mut() {
            *value = exp_non_positive(*value - shift);
        }
        let (groups, rest) = block.as_chunks::<LANES>();
        let mut lanes = [0f32; LANES];
        for group in groups {
            for (lane, value) in lanes.iter_mut().zip(group) {
                *lane += value;
            }
        }
        sums.push(f64::from(lanes.iter().chain(rest).sum::<f32>()));
    }
    sums
}

/// The first token with the largest logit.
pub fn arg_max(logits: &[f32]) -> Result<u32, NonFiniteLogit> {
    vectorised(
        #[inline(always)]
        || {
            if logits
                .iter()
                .fold(false, |bad, logit| bad | !logit.is_finite())
            {
                return Err(NonFiniteLogit);
            }
            let top = maximum(logits);
            let holds_top = |block: &[f32]| {
                block
                    .iter()
                    .fold(false, |found, &logit| found | (logit == top))
            };
            let start = logits
                .chunks(BLOCK)
                .position(holds_top)
                .ok_or(NonFiniteLogit)?
                * BLOCK;
            Ok((start
                + logits[start..]
                    .iter()
                    .position(|&logit| logit == top)
                    .ok_or(NonFiniteLogit)?) as u32)
        },
    )
}

pub fn log_sum_exp(logits: &[f32]) -> f64 {
    vectorised(
        #[inline(always)]
        || {
            let top = maximum(logits);
            f64::from(top)
                + exponentiate(&mut logits.to_vec(), top)
                    .iter()
                    .sum::<f64>()
                    .ln()
        },
    )
}

/// The `count` likeliest tokens, likeliest first; among equals, the lowest id first.
pub fn likeliest(logits: &[f32], count: usize) -> Vec<u32> {
    // The count-th largest of many groups' maxima is a floor that few tokens reach.
    let groups = count * 4;
    let mut floor = f32::NEG_INFINITY;
    if logits.len() > groups {
        let mut maxima = vec![f32::NEG_INFINITY; groups];
        vectorised(
            #[inline(always)]
            || {
                for stripe in logits.chunks(groups) {
                    for (best, &logit) in maxima.iter_mut().zip(stripe) {
                        *best = if logit > *best { logit } else { *best };
                    }
                }
            },
        );
        floor = *maxima
            .select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a))
            .1;
    }
    let mut ranked: Vec<(f32, u32)> = Vec::with_capacity(count * 2);
    for (group, start) in logits.chunks(LANES).zip((0u32..).step_by(LANES)) {
        if group
            .iter()
            .fold(false, |found, &logit| found | (logit >= floor))
        {
            // Adding 0 turns -0 into 0, which `total_cmp` would rank apart.
            ranked.extend(
                group
                    .iter()
                    .zip(start..)
                    .filter(|(logit, _)| **logit >= floor)
                    .map(|(logit, id)| (logit + 0.0, id)),
            );
        }
    }
    ranked.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    ranked.iter().take(count).map(|&(_, id)| id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded::cases(128))]
        #[test]
        fn kernels_agree_with_plain_f64(halves in prop::collection::vec(-300i32..60, 1..3000)) {
            let logits: Vec<f32> = halves.iter().map(|&half| half as f32 * 0.37).collect();
            let mut order: Vec<u32> = (0..logits.len() as u32).collect();
            order.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
            order.truncate(256);
            prop_assert_eq!(arg_max(&logits).unwrap(), order[0]);
            prop_assert_eq!(likeliest(&logits, 256), order);
            let oracle = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
            prop_assert!((log_sum_exp(&logits) - oracle).abs() < 2e-6);
        }

        #[test]
        fn a_non_finite_logit_is_found_anywhere(at in 0usize..700, bad in prop::sample::select(vec![f32::NAN, f32::INFINITY, f32::NEG_INFINITY])) {
            let mut logits = vec![1.0; 700];
            logits[at] = bad;
            prop_assert!(arg_max(&logits).is_err());
        }
    }
}
