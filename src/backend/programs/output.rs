//! Reads what llama.cpp's programs print. They exit 0 on most errors, so only a complete, finite result counts.

use crate::record::{ChunkValues, Printed};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;

/// The summary's figures that the record cannot do without.
const REQUIRED: &[&str] = &[
    "Mean PPL(Q)",
    "Mean PPL(base)",
    "Mean PPL(Q)/PPL(base)",
    "Mean KLD",
    "Maximum KLD",
    "99.9% KLD",
    "99.0% KLD",
    "Median KLD",
    "Mean Δp",
    "RMS Δp",
    "Same top p",
];

#[derive(Debug)]
pub struct Divergence {
    pub figures: BTreeMap<String, Printed>,
    /// Running means of PPL, the log of the PPL ratio, KLD, RMS delta p and same-top.
    rows: Vec<[f64; 5]>,
    /// The last printed digit of the rows' KLD.
    pub resolution: f64,
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Numbered from 0, as in the record. A row's ± may be undefined, but never its perplexity.
fn first_broken_chunk(table: &str) -> Option<usize> {
    let row = pattern!(r"(?m)^ *(\d+) +-?(?:nan|inf)\b").captures(table)?;
    row[1].parse::<usize>().ok()?.checked_sub(1)
}

pub fn divergence(stdout: &str, chunks: usize) -> Result<Divergence> {
    let (table, summary) = stdout
        .split_once("====== Perplexity statistics")
        .context("it printed no summary")?;
    let mut figures = BTreeMap::new();
    for found in
        pattern!(r"(?m)^([^:\n=]+): *([^\s%±]+)%?(?: *± *([^\s%]+))?").captures_iter(summary)
    {
        let label = found[1].split_whitespace().collect::<Vec<_>>().join(" ");
        // A correlation or a ± is undefined when both sides are equal, and neither is a measurement.
        match finite(&found[2]) {
            Some(value) => drop(figures.insert(
                label,
                Printed {
                    value,
                    standard_error: found.get(3).and_then(|error| finite(error.as_str())),
                },
            )),
            None => ensure!(
                label.starts_with("Cor("),
                "`{label}` is {}, so one side gave non-finite logits{}",
                &found[2],
                first_broken_chunk(table)
                    .map_or(String::new(), |chunk| format!(", first in chunk {chunk}"))
            ),
        }
    }
    if let Some(label) = REQUIRED.iter().find(|label| !figures.contains_key(**label)) {
        anyhow::bail!("its summary lacks `{label}`");
    }

    let (mut rows, mut resolution) = (Vec::new(), 0.0);
    for row in pattern!(r"(?m)^ *(\d+)((?: +\S+ +± +\S+(?: %)?){5}) *$").captures_iter(table) {
        let cells: Vec<&str> = pattern!(r"(\S+) +± +\S+")
            .captures_iter(&row[2])
            .map(|cell| cell.extract::<1>().1[0])
            .collect();
        let values = cells
            .iter()
            .map(|cell| finite(cell))
            .collect::<Option<Vec<_>>>()
            .and_then(|values| <[f64; 5]>::try_from(values).ok());
        ensure!(
            row[1].parse() == Ok(rows.len() + 1),
            "its rows are out of order"
        );
        rows.push(
            values
                .filter(|values| values[0] > 0.0)
                .with_context(|| format!("the row of chunk {} is not finite", &row[1]))?,
        );
        resolution = 1.0
            / 10f64.powi(
                cells[2]
                    .split_once('.')
                    .map_or(0, |(_, decimals)| decimals.len().min(17) as i32),
            );
    }
    ensure!(
        rows.len() == chunks,
        "it printed {} of {chunks} chunks",
        rows.len()
    );
    Ok(Divergence {
        figures,
        rows,
        resolution,
    })
}

impl Divergence {
    /// Each chunk's own values, by differencing the running means.
    pub fn chunks(&self, hash: impl Fn(usize) -> String, tokens: usize) -> Vec<ChunkValues> {
        let totals = |count: usize| {
            let [ppl, log_ratio, kld, rms, same] = count
                .checked_sub(1)
                .map_or([1.0; 5], |last| self.rows[last]);
            [ppl.ln(), log_ratio, kld, (rms / 100.0).powi(2), same].map(|mean| mean * count as f64)
        };
        (0..self.rows.len())
            .map(|chunk| {
                let (before, after) = (totals(chunk), totals(chunk + 1));
                let [nll, log_ratio, kld, mean_square_dp, same_top_pct] =
                    std::array::from_fn(|column| after[column] - before[column]);
                ChunkValues {
                    chunk,
                    tokens_hash: hash(chunk),
                    tokens,
                    kld,
                    nll,
                    nll_reference: nll - log_ratio,
                    nll_reference_clipped: None,
                    same_top_pct,
                    mean_square_dp,
                    max_kld: None,
                }
            })
            .collect()
    }
}

/// The perplexity that a base run prints after each chunk.
pub fn running_estimates(stdout: &str, chunks: usize) -> Result<Vec<f64>> {
    let mut estimates = Vec::new();
    for found in pattern!(r"\[(\d+)\]([^,\s]+),").captures_iter(stdout) {
        ensure!(
            found[1].parse() == Ok(estimates.len() + 1),
            "its estimates are out of order"
        );
        let estimate = finite(&found[2]).filter(|ppl| *ppl > 0.0);
        estimates.push(estimate.with_context(|| {
            format!("its estimate after chunk {} is not finite", estimates.len())
        })?);
    }
    ensure!(
        estimates.len() == chunks,
        "it printed estimates for {} of {chunks} chunks",
        estimates.len()
    );
    Ok(estimates)
}

/// Gives each chunk the reference's loss from its `running_ppl`, in place of the clipped one.
pub fn unclip_reference(chunks: &mut [ChunkValues], running_ppl: &[f64]) {
    let mut total_before = 0.0;
    for ((count, chunk), ppl) in (1..).zip(chunks).zip(running_ppl) {
        let total = f64::from(count) * ppl.ln();
        chunk.nll_reference_clipped = Some(chunk.nll_reference);
        chunk.nll_reference = total - total_before;
        total_before = total;
    }
}

/// A reference with NaN logits still writes a whole base file, but prints no finite estimate.
pub fn final_estimate(stderr: &str) -> Result<Printed> {
    let found =
        pattern!(r"Final estimate: PPL (?:over \d+ chunks for n_ctx=\d+ )?= (\S+) \+/- (\S+)")
            .captures(stderr)
            .context("it printed no final estimate")?;
    Ok(Printed {
        value: finite(&found[1]).context("its final estimate is not finite")?,
        standard_error: finite(&found[2]),
    })
}

#[derive(Debug, PartialEq)]
pub struct Completion {
    pub text: String,
    /// Whether the model ended the text itself.
    pub ended: bool,
}

/// Only the program's own ending is removed. Anything else means that it is no plain completion.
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
    let ended = text.strip_suffix(" [end of text]\n");
    Ok(Completion {
        text: ended.unwrap_or(text).into(),
        ended: ended.is_some(),
    })
}

/// They are the last thing that a program prints.
pub fn has_timings(stderr: &str) -> bool {
    stderr.contains("total time")
}

/// Tokens a second in prefill and in decoding.
pub fn speeds(stderr: &str) -> Result<(f64, f64)> {
    let rate = |found: Option<regex::Captures>| {
        found
            .and_then(|found| finite(&found[1]))
            .filter(|rate| *rate > 0.0)
            .context("it printed no timings")
    };
    Ok((
        rate(pattern!(r"prompt eval time =.* (\S+) tokens per second").captures(stderr))?,
        rate(pattern!(r":\s+eval time =.* (\S+) tokens per second").captures(stderr))?,
    ))
}

pub fn gpus(stderr: &str) -> Vec<String> {
    let found = pattern!(r"using device (\w+) \(([^\n]+?)\)(?: \(| -)")
        .captures_iter(stderr)
        .map(|found| format!("{}: {}", &found[1], &found[2]));
    std::collections::BTreeSet::from_iter(found)
        .into_iter()
        .collect()
}
