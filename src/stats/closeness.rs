//! How close one run of values is to another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Closeness {
    /// The length of the difference over the length of the reference.
    pub relative_error: f64,
    pub cosine: f64,
}

impl Closeness {
    /// Measures pairs of a reference value and the other side's. `None` if the reference is all
    /// zero, or any value is not finite.
    pub fn of(pairs: impl IntoIterator<Item = (f32, f32)>) -> Option<Self> {
        let mut reference_squares = 0.0;
        let mut other_squares = 0.0;
        let mut difference_squares = 0f64;
        let mut dot_product = 0.0;
        for (reference, other) in pairs {
            let reference = f64::from(reference);
            let other = f64::from(other);
            let difference = reference - other;
            reference_squares += reference * reference;
            other_squares += other * other;
            difference_squares += difference * difference;
            dot_product += reference * other;
        }

        let is_defined = reference_squares > 0.0 && difference_squares.is_finite();
        if !is_defined {
            return None;
        }
        let cosine = if other_squares > 0.0 {
            let lengths = f64::sqrt(reference_squares * other_squares);
            (dot_product / lengths).clamp(-1.0, 1.0)
        } else {
            0.0
        };
        Some(Self {
            relative_error: (difference_squares / reference_squares).sqrt(),
            cosine,
        })
    }

    /// As [`Self::of`], for two slices.
    pub fn between(reference: &[f32], other: &[f32]) -> Option<Self> {
        Self::of(reference.iter().copied().zip(other.iter().copied()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scale_moves_the_error_and_direction_moves_the_cosine() {
        let doubled = Closeness::between(&[3.0, 4.0], &[6.0, 8.0]).unwrap();
        assert_eq!(doubled.relative_error, 1.0);
        assert_eq!(doubled.cosine, 1.0);

        let turned = Closeness::between(&[1.0, 0.0], &[0.0, 1.0]).unwrap();
        assert_eq!(turned.relative_error, 2f64.sqrt());
        assert_eq!(turned.cosine, 0.0);
    }

    #[test]
    fn a_zero_reference_or_a_nan_has_no_closeness() {
        assert_eq!(Closeness::between(&[0.0], &[1.0]), None);
        assert_eq!(Closeness::between(&[1.0], &[f32::NAN]), None);
    }
}
