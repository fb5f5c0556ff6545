//! Reads what llama.cpp's programs print. They exit 0 on most errors, so only a complete, finite
//! result counts.

use crate::backend::speed::Rates;
use crate::backend::{ChunkSummary, Printed};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;

/// The summary's figures that the record cannot do without.
const REQUIRED_FIGURES: &[&str] = &[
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

/// An f64 holds no more decimals than this.
const MOST_DECIMALS: usize = 17;

/// What `llama-perplexity --kl-divergence` prints: a row after each chunk, then a summary.
#[derive(Debug)]
pub struct Divergence {
    /// The summary, by label.
    pub figures: BTreeMap<String, Printed>,
    rows: Vec<Row>,
    /// The last printed digit of the rows' KLD.
    pub resolution: f64,
}

/// The running means over all chunks so far.
#[derive(Debug)]
struct Row {
    ppl: f64,
    log_ppl_ratio: f64,
    kld: f64,
    /// The last printed digit of `kld`.
    kld_resolution: f64,
    rms_dp_pct: f64,
    same_top_pct: f64,
}

/// The chunks' own values, summed over all chunks so far.
#[derive(Default)]
struct Totals {
    nll: f64,
    log_ppl_ratio: f64,
    kld: f64,
    mean_square_dp: f64,
    same_top_pct: f64,
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

fn positive(text: &str) -> Option<f64> {
    finite(text).filter(|number| *number > 0.0)
}

/// Reads the output of a `--kl-divergence` run on `chunks` chunks.
pub fn divergence(stdout: &str, chunks: usize) -> Result<Divergence> {
    let (table, summary) = stdout
        .split_once("====== Perplexity statistics")
        .context("it printed no summary")?;
    let figures = summary_figures(summary, table)?;
    let rows = table_rows(table)?;
    ensure!(
        rows.len() == chunks,
        "it printed {} of {chunks} chunks",
        rows.len()
    );
    Ok(Divergence {
        figures,
        resolution: rows.last().map_or(0.0, |row| row.kld_resolution),
        rows,
    })
}

/// Reads lines of the form `label: value ± error`. The `table` only helps to explain a failure.
fn summary_figures(summary: &str, table: &str) -> Result<BTreeMap<String, Printed>> {
    let line = pattern!(r"(?m)^([^:\n=]+): *([^\s%±]+)%?(?: *± *([^\s%]+))?");
    let mut figures = BTreeMap::new();
    for found in line.captures_iter(summary) {
        let label = found[1].split_whitespace().collect::<Vec<_>>().join(" ");
        let printed = &found[2];
        // A correlation or a ± is undefined when both sides are equal, and neither is a
        // measurement.
        if let Some(value) = finite(printed) {
            let figure = Printed {
                value,
                standard_error: found.get(3).and_then(|error| finite(error.as_str())),
            };
            figures.insert(label, figure);
        } else if !label.starts_with("Cor(") {
            let place = match first_broken_chunk(table) {
                Some(chunk) => format!(", first in chunk {chunk}"),
                None => String::new(),
            };
            bail!("`{label}` is {printed}, so one side gave non-finite logits{place}");
        }
    }
    for label in REQUIRED_FIGURES {
        ensure!(figures.contains_key(*label), "its summary lacks `{label}`");
    }
    Ok(figures)
}

/// The first chunk whose perplexity is not finite, numbered from 0 as in the record. A row's ± may
/// be undefined, but never its perplexity.
fn first_broken_chunk(table: &str) -> Option<usize> {
    let row = pattern!(r"(?m)^ *(\d+) +-?(?:nan|inf)\b").captures(table)?;
    row[1].parse::<usize>().ok()?.checked_sub(1)
}

/// Reads lines that hold a chunk's number and five cells of the form `value ± error`.
fn table_rows(table: &str) -> Result<Vec<Row>> {
    let line = pattern!(r"(?m)^ *(\d+)((?: +\S+ +± +\S+(?: %)?){5}) *$");
    let mut rows = Vec::new();
    for found in line.captures_iter(table) {
        let (_, [number, cells]) = found.extract();
        ensure!(
            number.parse() == Ok(rows.len() + 1),
            "its rows are out of order"
        );
        let row = Row::parse(cells)
            .with_context(|| format!("the row of chunk {number} is not finite"))?;
        rows.push(row);
    }
    Ok(rows)
}

impl Row {
    fn parse(cells: &str) -> Option<Self> {
        let mut values = Vec::new();
        for cell in pattern!(r"(\S+) +± +\S+").captures_iter(cells) {
            let (_, [value]) = cell.extract();
            values.push(value);
        }
        let [ppl, log_ppl_ratio, kld, rms_dp_pct, same_top_pct] = values[..] else {
            return None;
        };
        Some(Self {
            ppl: positive(ppl)?,
            log_ppl_ratio: finite(log_ppl_ratio)?,
            kld: finite(kld)?,
            kld_resolution: last_digit(kld),
            rms_dp_pct: finite(rms_dp_pct)?,
            same_top_pct: finite(same_top_pct)?,
        })
    }

    /// The sums behind these means, which are over `chunks` chunks.
    fn totals(&self, chunks: usize) -> Totals {
        let count = chunks as f64;
        Totals {
            nll: self.ppl.ln() * count,
            log_ppl_ratio: self.log_ppl_ratio * count,
            kld: self.kld * count,
            mean_square_dp: (self.rms_dp_pct / 100.0).powi(2) * count,
            same_top_pct: self.same_top_pct * count,
        }
    }
}

/// The value of a printed number's last digit: 0.01 for `2.50`.
fn last_digit(number: &str) -> f64 {
    let decimals = match number.split_once('.') {
        Some((_, decimals)) => decimals.len().min(MOST_DECIMALS),
        None => 0,
    };
    1.0 / 10f64.powi(decimals as i32)
}

impl Divergence {
    /// Each chunk's own values, by differencing the running means. `hash` gives the hash of a
    /// chunk's tokens, and `tokens` is how many of them were scored.
    pub fn chunks(&self, hash: impl Fn(usize) -> String, tokens: usize) -> Vec<ChunkSummary> {
        let mut chunks = Vec::with_capacity(self.rows.len());
        let mut before = Totals::default();
        for (chunk, row) in self.rows.iter().enumerate() {
            let after = row.totals(chunk + 1);
            let nll = after.nll - before.nll;
            let log_ppl_ratio = after.log_ppl_ratio - before.log_ppl_ratio;
            chunks.push(ChunkSummary {
                chunk,
                tokens_hash: hash(chunk),
                tokens,
                kld: after.kld - before.kld,
                nll,
                nll_reference: nll - log_ppl_ratio,
                nll_reference_clipped: None,
                same_top_pct: after.same_top_pct - before.same_top_pct,
                mean_square_dp: after.mean_square_dp - before.mean_square_dp,
                max_kld: None,
            });
            before = after;
        }
        chunks
    }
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

/// Gives each chunk the reference's loss from its `running_ppl`, in place of the clipped one.
pub fn unclip_reference(chunks: &mut [ChunkSummary], running_ppl: &[f64]) {
    let mut total_before = 0.0;
    for (index, (chunk, ppl)) in chunks.iter_mut().zip(running_ppl).enumerate() {
        let total = (index + 1) as f64 * ppl.ln();
        chunk.nll_reference_clipped = Some(chunk.nll_reference);
        chunk.nll_reference = total - total_before;
        total_before = total;
    }
}

/// The perplexity with which a base run ends. A reference with NaN logits still writes a whole base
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
