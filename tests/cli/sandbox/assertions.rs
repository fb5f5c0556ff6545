//! Assertions that show the values that they failed on.

use std::fmt::Debug;
use std::ops::RangeBounds;

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "`{part}` is not in: {text}");
}

#[track_caller]
pub fn assert_never_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "`{part}` is in: {text}");
}

#[track_caller]
pub fn assert_above<T: PartialOrd + Debug>(value: T, bound: T) {
    assert!(value > bound, "{value:?} is not above {bound:?}");
}

#[track_caller]
pub fn assert_below<T: PartialOrd + Debug>(value: T, bound: T) {
    assert!(value < bound, "{value:?} is not below {bound:?}");
}

#[track_caller]
pub fn assert_within<T: PartialOrd + Debug>(value: T, range: impl RangeBounds<T> + Debug) {
    assert!(range.contains(&value), "{value:?} is outside {range:?}");
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64, tolerance: f64) {
    let is_near = (value - expected).abs() < tolerance;
    assert!(is_near, "{value} is not within {tolerance} of {expected}");
}

/// Unlike `assert_eq!`, this does not print whole files.
#[track_caller]
pub fn assert_same_bytes(found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len(), "the lengths differ");
    if let Some(at) = (0..found.len()).find(|&at| found[at] != expected[at]) {
        panic!("the bytes differ, first at {at}");
    }
}
