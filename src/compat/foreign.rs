//! Reads the Python REFRACT's reports.

use crate::axis::AxisName;
use crate::wording::file_name;
use regex::Captures;
use serde_json::Value;
use std::borrow::Cow;
use std::collections::BTreeMap;

const SCHEMA_PREFIX: &str = "refract.report.";

/// The axes that they have, with their keys.
const THEIR_AXES: [(AxisName, &str); 4] = [
    (AxisName::Kld, "kld"),
    (AxisName::Trajectory, "gtm"),
    (AxisName::Needle, "rniah"),
    (AxisName::Perturbation, "plad"),
];

/// The figures of one of their reports.
pub struct Foreign {
    pub model: String,
    pub candidate: String,
    pub mean_kld: Option<f64>,
    /// Of the axes that have one.
    pub scores: BTreeMap<AxisName, f64>,
    pub composite: Option<f64>,
    pub band: Option<String>,
}

impl Foreign {
    /// `None` if the text is not in their layout.
    pub fn parse(text: &str) -> Option<Self> {
        // One of our own records can be very large, and need not be parsed to be ruled out.
        if !text.contains(SCHEMA_PREFIX) {
            return None;
        }
        let report: Value = serde_json::from_str(&as_strict_json(text)).ok()?;
        if !report["schema"].as_str()?.starts_with(SCHEMA_PREFIX) {
            return None;
        }
        let mut scores = BTreeMap::new();
        for (axis, key) in THEIR_AXES {
            if let Some(score) = figure(&report["axes"][key], "score") {
                scores.insert(axis, score);
            }
        }
        Some(Self {
            model: file_name(report["model"].as_str()?.as_ref()),
            candidate: report["candidate"].as_str()?.into(),
            mean_kld: figure(&report["axes"]["kld"], "mean_kld"),
            scores,
            composite: report["composite"].as_f64(),
            band: report["band"].as_str().map(String::from),
        })
    }
}

/// Python writes NaN and Infinity, which are not JSON. Outside strings, they become null.
fn as_strict_json(text: &str) -> Cow<'_, str> {
    let string_or_non_number = crate::pattern!(r#"("(?:[^"\\]|\\.)*")|NaN|-?Infinity"#);
    string_or_non_number.replace_all(text, |found: &Captures| match found.get(1) {
        Some(string) => string.as_str().to_string(),
        None => "null".into(),
    })
}

/// They give a skipped axis a score of 100.
fn figure(axis: &Value, key: &str) -> Option<f64> {
    if axis["skipped"] == true {
        None
    } else {
        axis[key].as_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_nan_and_skipped_axes_are_no_values() {
        let text = r#"{
            "schema": "refract.report.v0.2.0", "model": "a/NaN.gguf", "candidate": "c",
            "composite": NaN,
            "axes": {"gtm": {"score": 100, "skipped": true}, "kld": {"score": 98.5}}
        }"#;
        let report = Foreign::parse(text).unwrap();
        assert_eq!(report.model, "NaN.gguf");
        assert_eq!(report.composite, None);
        assert_eq!(report.scores, [(AxisName::Kld, 98.5)].into());
    }
}
