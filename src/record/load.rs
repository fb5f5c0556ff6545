//! Opens a saved record, and refuses one whose summary does not follow from its own values.

use super::{
    Candidate, ChunkFigures, Kld, Record, SCHEMA, Scores, is_known_protocol, kld_score, pairing,
};
use crate::stats::Estimate;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::path::Path;

pub const MAX_BYTES: u64 = 2 << 30;

pub fn load(path: &Path) -> Result<Record> {
    parse(&crate::disk::text::read(path, MAX_BYTES)?).with_context(|| path.display().to_string())
}

pub fn parse(text: &str) -> Result<Record> {
    #[derive(Deserialize)]
    struct Versioned {
        schema: Option<String>,
    }
    let damaged = "it is truncated or is not a run record; copy it again, or make it with --out";
    match serde_json::from_str::<Versioned>(text)
        .context(damaged)?
        .schema
    {
        Some(schema) if schema == SCHEMA => {}
        Some(schema) if schema.starts_with("refract.run.") => {
            bail!("its format is {schema}, and this refract reads {SCHEMA}; upgrade refract")
        }
        _ => bail!("it is not a run record; give the run.json that --out writes"),
    }
    let mut record: Record = serde_json::from_str(text).context(damaged)?;
    match audit(&record) {
        Ok(()) => {}
        Err(error) if is_known_protocol(record.protocol) => return Err(error),
        Err(error) => record.warnings.push(error.to_string()),
    }
    Ok(record)
}

/// Checks each summary by the formulas of the protocol that the record follows.
pub fn audit(record: &Record) -> Result<()> {
    for candidate in record.candidates.iter().chain(&record.floor) {
        audit_candidate(candidate, record).with_context(|| {
            if is_known_protocol(record.protocol) {
                format!("the summary of {} disagrees with its per-chunk and per-prompt values, so the record was edited or damaged; run it again", candidate.name)
            } else {
                format!("the record follows protocol {}, whose figures this refract can neither check nor judge; upgrade refract", record.protocol)
            }
        })?;
    }
    Ok(())
}

/// How far a stored figure may be from the recomputed one.
#[derive(Clone, Copy)]
struct Tolerance {
    relative: f64,
    absolute: f64,
    /// Of the interval's width. Another release may draw other bootstrap samples.
    ends: f64,
}

const EXACT: Tolerance = Tolerance {
    relative: 1e-9,
    absolute: 1e-15,
    ends: 1e-6,
};
const RESAMPLED: Tolerance = Tolerance { ends: 0.3, ..EXACT };

fn agree(
    name: &str,
    stored: Option<Estimate>,
    expected: Option<Estimate>,
    tolerance: Tolerance,
) -> Result<()> {
    let same = match (stored, expected) {
        (Some(stored), Some(expected)) => {
            let slack = tolerance.absolute + tolerance.relative * expected.value.abs();
            let end_slack = slack + tolerance.ends * (expected.high() - expected.low());
            (stored.value - expected.value).abs() <= slack
                && stored.ci95.is_some() == expected.ci95.is_some()
                && (stored.low() - expected.low()).abs() <= end_slack
                && (stored.high() - expected.high()).abs() <= end_slack
        }
        (stored, expected) => stored.is_none() && expected.is_none(),
    };
    ensure!(same, "`{name}` differs");
    Ok(())
}

fn audit_candidate(candidate: &Candidate, record: &Record) -> Result<()> {
    let scores = Scores {
        seed: record.settings.seed,
        protocol: record.protocol,
    };
    let floor = record.floor.as_ref();
    if let Some(kld) = candidate.kld.ran() {
        audit_kld(kld, scores)?;
        if let (Some(stored), Some(floor)) =
            (kld.floor_multiple, floor.and_then(|floor| floor.kld.ok()))
        {
            agree(
                "kld.floor_multiple",
                Some(stored),
                pairing::floor_multiple(kld, floor),
                EXACT,
            )?;
        }
    }
    if let Some(trajectory) = candidate.trajectory.ran() {
        ensure!(
            trajectory
                .per_prompt
                .iter()
                .all(|prompt| prompt.agreeing_steps <= prompt.reference_steps),
            "`agreeing_steps` is impossible"
        );
        agree(
            "trajectory.score",
            Some(trajectory.score),
            Some(scores.trajectory(&trajectory.per_prompt)),
            RESAMPLED,
        )?;
        agree(
            "trajectory.mean_kld",
            trajectory.mean_kld,
            Scores::decode_kld(&trajectory.per_prompt),
            EXACT,
        )?;
    }
    if let Some(needle) = candidate.needle.ok() {
        ensure!(
            needle.cells.iter().any(|cell| cell.tally().2 > 0),
            "`needle` has no trials"
        );
        agree(
            "needle.score",
            needle.score,
            Some(scores.needle(&needle.cells)),
            EXACT,
        )?;
    }
    if let Some(perturbation) = candidate.perturbation.ok() {
        agree(
            "perturbation.score",
            perturbation.score,
            Some(scores.perturbation(&perturbation.pairs)),
            RESAMPLED,
        )?;
    }
    agree(
        "composite",
        candidate.composite,
        scores.composite(candidate),
        RESAMPLED,
    )?;
    ensure!(
        candidate.band
            == candidate
                .composite
                .map(|composite| super::Band::of(composite.value)),
        "`band` differs"
    );
    Ok(())
}

fn audit_kld(kld: &Kld, scores: Scores) -> Result<()> {
    let tokens = kld
        .per_chunk
        .iter()
        .map(|chunk| chunk.tokens)
        .fold(0, usize::saturating_add);
    ensure!(
        kld.chunks == kld.per_chunk.len() && kld.tokens == tokens && tokens > 0,
        "the numbers of chunks or tokens differ"
    );
    ensure!(
        kld.chunks <= kld.chunks_planned && kld.stopped_early == (kld.chunks < kld.chunks_planned),
        "`stopped_early` differs"
    );
    let figures = ChunkFigures::of(&kld.per_chunk, kld.resolution, scores);
    // llama-perplexity's summary has more digits than its rows.
    let allowing = |tolerance: Tolerance, relative, absolute| {
        if kld.resolution.is_some() {
            Tolerance {
                relative,
                absolute,
                ends: 0.3,
            }
        } else {
            tolerance
        }
    };
    let mean = crate::stats::interval::Mean {
        value: kld.mean.value,
        ..figures.mean
    };
    agree(
        "kld.mean",
        Some(Estimate::bare(kld.mean.value)),
        Some(Estimate::bare(figures.mean.value)),
        allowing(EXACT, 0.0, 1e-5),
    )?;
    agree(
        "kld.mean",
        Some(kld.mean),
        Some(mean.multiplicative()),
        EXACT,
    )?;
    agree(
        "kld.score",
        Some(kld.score),
        Some(kld.mean.map(kld_score)),
        EXACT,
    )?;
    let summaries = [
        ("kld.ppl", kld.ppl, figures.ppl, allowing(EXACT, 2e-4, 0.0)),
        (
            "kld.ppl_reference",
            kld.ppl_reference,
            figures.ppl_reference,
            allowing(EXACT, 2e-4, 0.0),
        ),
        (
            "kld.ppl_ratio",
            kld.ppl_ratio,
            figures.ppl_ratio,
            allowing(EXACT, 2e-4, 0.0),
        ),
        (
            "kld.same_top_pct",
            kld.same_top_pct,
            figures.same_top_pct,
            allowing(RESAMPLED, 0.0, 2e-3),
        ),
        (
            "kld.rms_dp_pct",
            kld.rms_dp_pct,
            figures.rms_dp_pct,
            allowing(RESAMPLED, 0.0, 2e-3),
        ),
    ];
    for (name, stored, expected, tolerance) in summaries {
        agree(name, Some(stored), Some(expected), tolerance)?;
    }
    if let Some(largest) = kld
        .per_chunk
        .iter()
        .filter_map(|chunk| chunk.max_kld)
        .reduce(f64::max)
    {
        agree(
            "kld.max",
            Some(kld.max),
            Some(Estimate::bare(largest)),
            EXACT,
        )?;
    }
    let mut tails = vec![
        (50.0, kld.median),
        (99.0, kld.p99),
        (99.9, kld.p999),
        (100.0, kld.max),
    ];
    tails.splice(1..1, kld.p90.map(|p90| (90.0, p90)));
    let listed = |&(pct, tail): &(f64, Estimate)| {
        kld.percentiles
            .iter()
            .any(|listed| listed.pct == pct && listed.estimate == tail)
    };
    let well_formed =
        |(_, tail): &(f64, Estimate)| tail.low() <= tail.value && tail.value <= tail.high();
    ensure!(
        tails.iter().all(listed)
            && tails.iter().all(well_formed)
            && tails.is_sorted_by_key(|tail| tail.1.value),
        "the percentiles differ"
    );
    Ok(())
}
