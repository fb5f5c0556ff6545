//! Tells a floor that is rounding from one that shows a fault.

use crate::wording::significant;

/// The highest mean KLD that rounding is believed to give.
///
/// Healthy floors reach a few thousandths where the weights are quantized, since activations are
/// then rounded too. Faults in the cache or in the RoPE factors have given 0.15 and more.
const HIGHEST_ROUNDING_KLD: f64 = 0.02;

/// A warning if the floor's mean KLD is too high to be rounding. `figure` names that KLD.
///
/// It goes by the value, since a fault in a few units also makes the interval wide.
pub(super) fn doubt(figure: &str, mean_kld: f64) -> Option<String> {
    if mean_kld <= HIGHEST_ROUNDING_KLD {
        return None;
    }
    Some(format!(
        "the floor's {figure} is {}, far more than rounding gives: the reference disagrees with \
         itself in another batch shape, so distrust this axis's figures; compare with fa=off, on \
         the CPU, or with a reference that is not quantized",
        significant(mean_kld, 3)
    ))
}
