//! Reads what llama.cpp's programs print. They exit 0 on most errors, so only a complete, finite
//! result counts.

use crate::backend::Printed;
use crate::backend::speed::Rates;
use anyhow::{Context, Result, ensure};

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

fn positive(text: &str) -> Option<f64> {
    finite(text).filter(|number| *number > 0.0)
}

/// The perplexity that a base run prints after each chunk.
pub fn running_estimates(stdout: &str, chunks: usize) -> Result<Vec<f64>> {
    let mut estimates = Vec::new();
    for found in pattern!(r"\[(\d+)\]([^,\s]+),").captures_iter(stdout) {
        let (_, [number, ppl]) = found.extract();
        let chunk = estimates.len();
        ensure!(
            number.parse() == Ok(chunk + 1),
            "its estimates are out of order"
        );
        let estimate = positive(ppl)
            .with_context(|| format!("its estimate after chunk {chunk} is not finite"))?;
        estimates.push(estimate);
    }
    ensure!(
        estimates.len() == chunks,
        "it printed estimates for {} of {chunks} chunks",
        estimates.len()
    );
    Ok(estimates)
}

/// The perplexity with which a base run ends. A model with NaN logits still writes a whole base
/// file, but prints no finite estimate.
pub fn final_estimate(stderr: &str) -> Result<Printed> {
    let line =
        pattern!(r"Final estimate: PPL (?:over \d+ chunks for n_ctx=\d+ )?= (\S+) \+/- (\S+)");
    let found = line
        .captures(stderr)
        .context("it printed no final estimate")?;
    Ok(Printed {
        value: finite(&found[1]).context("its final estimate is not finite")?,
        standard_error: finite(&found[2]),
    })
}

/// What a model wrote after a prompt.
#[derive(Debug, PartialEq)]
pub struct Completion {
    pub text: String,
    /// Whether the model ended the text itself.
    pub ended: bool,
}

/// Reads the output of a completion. Only the program's own ending is removed, and output without
/// it is no plain completion.
pub fn completion(stdout: &str) -> Result<Completion> {
    let is_chat = stdout.contains("is not supported by llama-cli")
        || pattern!(r"(?m)^build +: b\d.*\nmodel +: ").is_match(stdout);
    ensure!(
        !is_chat,
        "it started a chat instead of completing the prompt; build llama-completion too"
    );
    let text = stdout
        .strip_suffix("\n\n")
        .context("its output does not end as a completion does")?;
    let before_end_mark = text.strip_suffix(" [end of text]\n");
    Ok(Completion {
        text: before_end_mark.unwrap_or(text).into(),
        ended: before_end_mark.is_some(),
    })
}

/// Whether a program got as far as its timings, which are the last thing that it prints.
pub fn has_timings(stderr: &str) -> bool {
    stderr.contains("total time")
}

/// Tokens a second in prefill and in decoding.
pub fn speeds(stderr: &str) -> Result<Rates> {
    let rate = |line: &regex::Regex| {
        line.captures(stderr)
            .and_then(|found| positive(&found[1]))
            .context("it printed no timings")
    };
    let prefill = rate(pattern!(r"prompt eval time =.* (\S+) tokens per second"))?;
    let decode = rate(pattern!(r":\s+eval time =.* (\S+) tokens per second"))?;
    Ok(Rates { prefill, decode })
}
