//! Opens a saved record, and refuses one whose summary does not follow from its own values.

use super::{Band, Candidate, Record, SCHEMA};
use crate::axis::{Protocol, Tolerance, agree, is_known_protocol};
use crate::disk::text;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::path::Path;

/// The largest file that is read as a record.
pub const MAX_BYTES: u64 = 2 << 30;
const DAMAGED: &str =
    "it is truncated or is not a run record; copy it again, or make it with --out";

pub fn load(path: &Path) -> Result<Record> {
    let json = text::read(path, MAX_BYTES)?;
    parse(&json).with_context(|| path.display().to_string())
}

pub fn parse(json: &str) -> Result<Record> {
    check_schema(json)?;
    let mut record: Record = serde_json::from_str(json).context(DAMAGED)?;
    match audit(&record) {
        Ok(()) => {}
        Err(error) if is_known_protocol(record.protocol) => return Err(error),
        // A later protocol's record can still be shown.
        Err(error) => record.warnings.push(error.to_string()),
    }
    Ok(record)
}

fn check_schema(json: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        schema: Option<String>,
    }

    let versioned: Versioned = serde_json::from_str(json).context(DAMAGED)?;
    match versioned.schema {
        Some(schema) if schema == SCHEMA => Ok(()),
        Some(schema) if schema.starts_with("refract.run.") => {
            bail!("its format is {schema}, and this refract reads {SCHEMA}; upgrade refract")
        }
        _ => bail!("it is not a run record; give the run.json that --out writes"),
    }
}

/// Checks each summary by the formulas of the protocol that the record follows.
pub fn audit(record: &Record) -> Result<()> {
    for candidate in record.sides() {
        audit_candidate(candidate, record).with_context(|| why_audit_failed(candidate, record))?;
    }
    Ok(())
}

fn audit_candidate(candidate: &Candidate, record: &Record) -> Result<()> {
    let protocol = Protocol {
        version: record.protocol,
        seed: record.settings.seed,
    };
    let floor = record.floor.as_ref().map(|floor| &floor.results);
    candidate.results.audit(floor, protocol)?;
    let composite = candidate.expected_composite(protocol);
    agree(
        "composite",
        candidate.composite,
        composite,
        Tolerance::RESAMPLED,
    )?;
    let band = candidate
        .composite
        .map(|composite| Band::of(composite.value));
    ensure!(candidate.band == band, "`band` differs");
    Ok(())
}

fn why_audit_failed(candidate: &Candidate, record: &Record) -> String {
    if is_known_protocol(record.protocol) {
        format!(
            "the summary of {} disagrees with its per-chunk and per-prompt values, so the record \
             was edited or damaged; run it again",
            candidate.name
        )
    } else {
        format!(
            "the record follows protocol {}, whose figures this refract can neither check nor \
             judge; upgrade refract",
            record.protocol
        )
    }
}
