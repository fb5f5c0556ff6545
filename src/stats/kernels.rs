//! Passes over one row of logits, written lane by lane so that they compile to vector instructions.
//! `pulp` picks the widest that the CPU has, at run time.
//!
//! Only code that is inlined into [`vectorised`] gets those instructions, which is why the closures
//! and helpers here are `#[inline(always)]`.

/// The f32 values in the widest vector register.
const LANES: usize = 16;
/// Sums restart in f32 this often and accumulate in f64.
pub const BLOCK: usize = 128;

/// A row of logits holds a NaN or an infinity.
#[derive(Debug, thiserror::Error)]
#[error("the model gave a non-finite logit (NaN or infinity)")]
pub struct NonFiniteLogit;

/// Runs `work` with the widest vector instructions that this CPU has.
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

/// Unlike `f32::max` this makes no promise about NaN, and so is a single instruction.
#[inline(always)]
fn larger(best: f32, value: f32) -> f32 {
    if value > best { value } else { best }
}

/// Like `Iterator::any`, but without the early exit that would keep it from being vectorised.
#[inline(always)]
fn any_passes(values: &[f32], test: impl Fn(f32) -> bool) -> bool {
    let mut found = false;
    for &value in values {
        found |= test(value);
    }
    found
}

/// e^x for x <= 0, within 3e-7 relative, and 0 below the range of f32.
#[inline(always)]
fn exp_non_positive(x: f32) -> f32 {
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // ln 2 in two parts. The first has so few bits that its multiples are exact.
    const LN2_HIGH: f32 = 355.0 / 512.0;
    const LN2_LOW: f32 = -2.121_944_4e-4;
    const EXPONENT_BIAS: u32 = 127;
    const MANTISSA_BITS: u32 = 23;
    // About the log of the smallest normal f32.
    const UNDERFLOW: f32 = -87.0;

    // x = doublings * ln 2 + r, so e^x = 2^doublings * e^r, with r close to 0.
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let doublings = shifted - ROUNDER;
    let r = x - doublings * LN2_HIGH - doublings * LN2_LOW;

    // The Taylor series of e^r, by Horner's rule.
    let series = 1.0 / 120.0 + r * (1.0 / 720.0);
    let series = 1.0 / 24.0 + r * series;
    let series = 1.0 / 6.0 + r * series;
    let series = 0.5 + r * series;
    let series = 1.0 + r * series;
    let series = 1.0 + r * series;

    let exponent = shifted.to_bits().wrapping_add(EXPONENT_BIAS);
    let value = series * f32::from_bits(exponent << MANTISSA_BITS);
    if x > UNDERFLOW { value } else { 0.0 }
}

/// The largest value, or minus infinity if there is none.
#[inline(always)]
pub fn maximum(values: &[f32]) -> f32 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut lanes = [f32::NEG_INFINITY; LANES];
    for group in groups {
        for (best, &value) in lanes.iter_mut().zip(group) {
            *best = larger(*best, value);
        }
    }
    let finalists = lanes.iter().chain(rest).copied();
    finalists.fold(f32::NEG_INFINITY, larger)
}

/// Replaces each value by e^(value - shift), and returns the sum of each block.
#[inline(always)]
pub fn exponentiate(values: &mut [f32], shift: f32) -> Vec<f64> {
    let mut sums = Vec::with_capacity(values.len().div_ceil(BLOCK));
    for block in values.chunks_mut(BLOCK) {
        for value in block.iter_mut() {
            *value = exp_non_positive(*value - shift);
        }
        sums.push(f64::from(sum_by_lanes(block)));
    }
    sums
}

#[inline(always)]
fn sum_by_lanes(values: &[f32]) -> f32 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut lanes = [0f32; LANES];
    for group in groups {
        for (lane, value) in lanes.iter_mut().zip(group) {
            *lane += value;
        }
    }
    lanes.iter().chain(rest).sum()
}

/// The first token with the largest logit. It also checks that all logits are finite.
pub fn arg_max(logits: &[f32]) -> Result<u32, NonFiniteLogit> {
    vectorised(
        #[inline(always)]
        || {
            if any_passes(logits, |logit| !logit.is_finite()) {
                return Err(NonFiniteLogit);
            }
            let token = position_of(maximum(logits), logits).ok_or(NonFiniteLogit)?;
            Ok(token as u32)
        },
    )
}

/// The first index of `wanted`. Whole blocks are ruled out before single values are looked at.
#[inline(always)]
fn position_of(wanted: f32, values: &[f32]) -> Option<usize> {
    let is_wanted = |value: f32| value == wanted;
    let mut blocks = values.chunks(BLOCK);
    let start = BLOCK * blocks.position(|block| any_passes(block, is_wanted))?;
    let within_block = values[start..].iter().copied().position(is_wanted)?;
    Some(start + within_block)
}

/// The log of the summed exponentials. Taking it from a logit gives a log-probability.
pub fn log_sum_exp(logits: &[f32]) -> f64 {
    vectorised(
        #[inline(always)]
        || {
            let top = maximum(logits);
            let block_sums = exponentiate(&mut logits.to_vec(), top);
            let sum: f64 = block_sums.iter().sum();
            f64::from(top) + sum.ln()
        },
    )
}

/// The `count` likeliest tokens, likeliest first; among equals, the lowest id first.
pub fn likeliest(logits: &[f32], count: usize) -> Vec<u32> {
    let floor = floor_under_likeliest(logits, count);
    let mut contenders = Vec::with_capacity(count * 2);
    let (groups, rest) = logits.as_chunks::<LANES>();
    for (index, group) in groups.iter().enumerate() {
        if any_passes(group, |logit| logit >= floor) {
            add_contenders(&mut contenders, group, index * LANES, floor);
        }
    }
    add_contenders(&mut contenders, rest, groups.len() * LANES, floor);

    contenders.sort_unstable_by(|a, b| b.logit.total_cmp(&a.logit).then(a.token.cmp(&b.token)));
    let winners = contenders.iter().take(count);
    winners.map(|contender| contender.token).collect()
}

/// A token that may be among the likeliest.
struct Contender {
    logit: f32,
    token: u32,
}

/// Adds the tokens whose logits reach `floor`. The first of `logits` is that of `first_token`.
fn add_contenders(contenders: &mut Vec<Contender>, logits: &[f32], first_token: usize, floor: f32) {
    for (&logit, token) in logits.iter().zip(first_token as u32..) {
        if logit >= floor {
            // Adding 0 turns -0 into 0, which `total_cmp` would rank apart.
            let logit = logit + 0.0;
            contenders.push(Contender { logit, token });
        }
    }
}

/// A logit that the `count` likeliest tokens all reach, and few others do: the count-th largest of
/// many groups' maxima.
fn floor_under_likeliest(logits: &[f32], count: usize) -> f32 {
    // With this many, few of the likeliest tokens share a group, so the floor is a tight one.
    let groups = count * 4;
    if logits.len() <= groups {
        return f32::NEG_INFINITY;
    }
    let mut maxima = vec![f32::NEG_INFINITY; groups];
    vectorised(
        #[inline(always)]
        || {
            for stripe in logits.chunks(groups) {
                for (best, &logit) in maxima.iter_mut().zip(stripe) {
                    *best = larger(*best, logit);
                }
            }
        },
    );
    let (_, floor, _) = maxima.select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a));
    *floor
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    proptest! {
        #![proptest_config(crate::seeded::cases(128))]

        #[test]
        fn kernels_agree_with_plain_f64(levels in vec(-300i32..60, 1..3000)) {
            // So few levels give many ties.
            let logits: Vec<f32> = levels.iter().map(|&level| level as f32 * 0.37).collect();
            let mut order: Vec<u32> = (0..logits.len() as u32).collect();
            order.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
            order.truncate(256);
            prop_assert_eq!(arg_max(&logits).unwrap(), order[0]);
            prop_assert_eq!(likeliest(&logits, 256), order);

            let sum: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
            prop_assert!((log_sum_exp(&logits) - sum.ln()).abs() < 2e-6);
        }

        #[test]
        fn a_non_finite_logit_is_found_anywhere(
            at in 0usize..700,
            bad in select(vec![f32::NAN, f32::INFINITY, f32::NEG_INFINITY]),
        ) {
            let mut logits = vec![1.0; 700];
            logits[at] = bad;
            prop_assert!(arg_max(&logits).is_err());
        }
    }
}
