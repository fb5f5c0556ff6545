//! Reads the Python REFRACT's reports.

use serde_json::Value;

pub struct Foreign {
    pub model: String,
    pub candidate: String,
    pub mean_kld: Option<f64>,
    /// In the order KLD, trajectory, needle, perturbation.
    pub scores: [Option<f64>; 4],
    pub composite: Option<f64>,
    pub band: Option<String>,
}

impl Foreign {
    /// `None` if the text is not in their layout.
    pub fn parse(text: &str) -> Option<Self> {
        text.contains("refract.report.").then_some(())?;
        // Python writes NaN and Infinity, which are not JSON.
        let json = crate::pattern!(r#"("(?:[^"\\]|\\.)*")|NaN|-?Infinity"#).replace_all(
            text,
            |found: &regex::Captures| {
                found
                    .get(1)
                    .map_or("null", |string| string.as_str())
                    .to_string()
            },
        );
        let report: Value = serde_json::from_str(&json).ok().filter(|report: &Value| {
            report["schema"]
                .as_str()
                .is_some_and(|schema| schema.starts_with("refract.report."))
        })?;
        // They give a skipped axis a score of 100.
        let figure = |axis: &str, key: &str| {
            Some(&report["axes"][axis]).filter(|axis| axis["skipped"] != true)?[key].as_f64()
        };
        let text = |key: &str| report[key].as_str().map(String::from);
        Some(Self {
            model: crate::wording::file_name(text("model")?.as_ref()),
            candidate: text("candidate")?,
            mean_kld: figure("kld", "mean_kld"),
            scores: ["kld", "gtm", "rniah", "plad"].map(|axis| figure(axis, "score")),
            composite: report["composite"].as_f64(),
            band: text("band"),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn bare_nan_and_skipped_axes_are_no_values() {
        let text = r#"{"schema": "refract.report.v0.2.0", "model": "a/NaN.gguf", "candidate": "c", "composite": NaN, "axes": {"gtm": {"score": 100, "skipped": true}, "kld": {"score": 98.5}}}"#;
        let report = super::Foreign::parse(text).unwrap();
        assert_eq!(
            (report.model.as_str(), report.composite, report.scores),
            ("NaN.gguf", None, [Some(98.5), None, None, None])
        );
    }
}
