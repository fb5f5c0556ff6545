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
    /// Of pairs of a reference value and the other side's. `None` if the reference is all zero, or any is not finite.
    pub fn of(pairs: impl IntoIterator<Item = (f32, f32)>) -> Option<Self> {
        let [mut reference, mut other, mut product, mut difference] = [0f64; 4];
        for (a, b) in pairs.into_iter().map(|(a, b)| (f64::from(a), f64::from(b))) {
            reference += a * a;
            other += b * b;
            product += a * b;
            difference += (a - b) * (a - b);
        }
        let cosine = if other > 0.0 {
            (product / (reference * other).sqrt()).clamp(-1.0, 1.0)
        } else {
            0.0
        };
        (reference > 0.0 && difference.is_finite()).then(|| Self {
            relative_error: (difference / reference).sqrt(),
            cosine,
        })
    }

    pub fn between(reference: &[f32], other: &[f32]) -> Option<Self> {
        Self::of(reference.iter().copied().zip(other.iter().copied()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scale_moves_the_error_and_direction_moves_the_cosine() {
        assert_eq!(
            Closeness::between(&[3.0, 4.0], &[6.0, 8.0]),
            Some(Closeness {
                relative_error: 1.0,
                cosine: 1.0
            })
        );
        assert_eq!(
            Closeness::between(&[1.0, 0.0], &[0.0, 1.0]),
            Some(Closeness {
                relative_error: 2f64.sqrt(),
                cosine: 0.0
            })
        );
        assert_eq!(
            [
                Closeness::between(&[0.0], &[1.0]),
                Closeness::between(&[1.0], &[f32::NAN])
            ],
            [None; 2]
        );
    }
}
