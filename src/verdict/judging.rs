//! A gate's verdict on a whole run, with all that the run did not show.

use super::baseline::{REFERENCE_DRIFT, REGRESSION, SAME_MODEL};
use super::figure::Figure;
use super::gate::Rules;
use crate::record::{self, Candidate, Check, Outcome, Record, Verdict};
use crate::spec::Variant;
use crate::spec::settings::AxisName;
use anyhow::Result;

/// Why the run's candidates are there.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Each was named in order to be judged.
    Gate,
    /// The run was saved, and may be a sweep whose grid takes in the reference.
    Saved,
}

/// The record with its verdict. Its own figures stay as they are, though today's protocol judges them.
pub fn judged(mut record: Record, rules: &Rules, purpose: Purpose) -> Result<Record> {
    if !record::is_known_protocol(record.protocol) {
        record::audit(&record)?;
    }
    let mut warnings = rules.warnings(record.floor.as_ref());
    if let Some(baseline) = &rules.baseline {
        baseline.check_comparable(&record)?;
        warnings.extend(baseline.warnings(&record));
    }
    let today = restated(&record);
    let mut checks = Vec::new();
    for (candidate, as_stored) in today.candidates.iter().zip(&record.candidates) {
        warnings.extend(warning_of_repeats(candidate, as_stored));
        let mut own = rules.checks(candidate, &today);
        if rules.baseline.is_none()
            && is_the_reference_itself(candidate, &today)
            && !is_control(candidate, &today, purpose)
        {
            withhold_passes(&mut own, rules, candidate);
        }
        checks.extend(own);
    }
    for check in &mut checks {
        add_where_to_get_chunks(check, &today, rules);
    }
    let mut not_judged = unjudged_axes(&today, rules);
    if today.provenance.reference_file_sha256.is_some() && drop_idle_drift_checks(&mut checks) {
        not_judged.push(
            "the reference's drift, which was not checked since a reference file never runs".into(),
        );
    }
    let gate = record::Gate {
        not_judged,
        ..rules.conclude(checks)
    };
    warnings.retain(|warning| !record.warnings.contains(warning));
    warnings.dedup();
    record.warnings.extend(warnings);
    record.verdict = Some(Verdict::Gate(gate));
    Ok(record)
}

fn restated(record: &Record) -> Record {
    let seed = record.settings.seed;
    let floor = record
        .floor
        .as_ref()
        .map(|floor| record::restated(floor, None, seed));
    let candidates = record
        .candidates
        .iter()
        .map(|candidate| record::restated(candidate, floor.as_ref(), seed));
    Record {
        candidates: candidates.collect(),
        floor,
        ..record.clone()
    }
}

fn warning_of_repeats(restated: &Candidate, as_stored: &Candidate) -> Option<String> {
    let units = |candidate: &Candidate| {
        let chunks = candidate.kld.ok().map_or(0, |kld| kld.per_chunk.len());
        let prompts = candidate
            .trajectory
            .ok()
            .map_or(0, |trajectory| trajectory.per_prompt.len());
        let cells = candidate
            .needle
            .ok()
            .into_iter()
            .flat_map(|needle| &needle.cells);
        chunks + prompts + cells.map(|cell| cell.trials.len()).sum::<usize>()
    };
    (units(restated) < units(as_stored)).then(|| {
        "the run's figures count identical chunks, prompts or trials several times; the verdict counts each once".into()
    })
}

/// Such a candidate is compared with its own stored results, and so cannot differ.
fn is_the_reference_itself(candidate: &Candidate, record: &Record) -> bool {
    let provenance = &record.provenance;
    let ran_apart = provenance.no_cache || provenance.command.contains(" --no-cache");
    if ran_apart || provenance.reference_file_sha256.is_some() {
        return false;
    }
    let Some((ours, theirs)) = candidate
        .effective
        .as_ref()
        .zip(record.reference.effective.as_ref())
    else {
        return false;
    };
    let settings = |spec: &str| {
        let variant = spec.parse::<Variant>().ok()?;
        Some(
            variant
                .runtime_keys()
                .with_micro_batch(variant.micro_batch()),
        )
    };
    ours.model_sha256 == theirs.model_sha256
        && ours.build_sha256 == theirs.build_sha256
        && settings(&ours.spec) == settings(&theirs.spec)
}

/// A saved sweep's grid may take in the reference, beside the cells that are worth judging.
fn is_control(candidate: &Candidate, record: &Record, purpose: Purpose) -> bool {
    let is_sweep = record
        .provenance
        .command
        .split(' ')
        .any(|word| ["sweep", "pick", "demo"].contains(&word));
    let has_others = record
        .candidates
        .iter()
        .any(|other| !is_the_reference_itself(other, record));
    purpose == Purpose::Saved && is_sweep && has_others && !has_swallowed_a_setting(candidate)
}

/// As in `name=small ctk=q4_0`. A name that is made from the spec shows only settings that it has.
fn has_swallowed_a_setting(candidate: &Candidate) -> bool {
    let mut settings = candidate
        .name
        .split([' ', ','])
        .filter(|word| word.contains('='));
    settings.any(|setting| !candidate.label.contains(setting))
}

fn withhold_passes(checks: &mut [Check], rules: &Rules, candidate: &Candidate) {
    let remedy = if has_swallowed_a_setting(candidate) {
        "its name has swallowed a setting, so separate the keys with commas"
    } else {
        "check its spec, or add --no-cache to test that the reference repeats itself"
    };
    for (check, (figure, _)) in checks.iter_mut().zip(&rules.limits) {
        if figure.is_distance() && check.outcome != Outcome::Fail {
            check.outcome = Outcome::Inconclusive;
            check.note = Some(format!(
                "the candidate is the same as the reference, so it could not fail; {remedy}"
            ));
            check.chunks_to_decide = None;
        }
    }
}

/// Raising `--chunks` alone does not help where something else fixes the chunks.
fn add_where_to_get_chunks(check: &mut Check, record: &Record, rules: &Rules) {
    let (Some(chunks), Some(note)) = (check.chunks_to_decide, &mut check.note) else {
        return;
    };
    let planned = record
        .candidates
        .iter()
        .filter_map(|candidate| candidate.kld.ok())
        .map(|kld| kld.chunks_planned)
        .max();
    let is_paired = [REGRESSION, REFERENCE_DRIFT, SAME_MODEL].contains(&check.id.as_str());
    let is_baseline_short = is_paired
        && rules
            .baseline
            .as_ref()
            .is_some_and(|baseline| baseline.chunks() < chunks);
    if Some(chunks) <= planned && !is_baseline_short {
        *note += "; run all that were planned, with --no-early-stop";
        return;
    }
    let mut steps = Vec::new();
    if record.provenance.reference_file_sha256.is_some() {
        steps.push(format!("use a reference file saved with --chunks {chunks}"));
    } else if record.settings.chunks.is_none() || planned < record.settings.chunks {
        steps.push("give a longer corpus".into());
    }
    if is_baseline_short {
        steps.push(format!("make the baseline again with --chunks {chunks}"));
    }
    steps.push(format!("run with --chunks {chunks}"));
    *note += &format!("; {}", steps.join(", and "));
}

/// A stored reference cannot have drifted, so these checks only ever show that the file is another's.
/// Returns whether there were any that passed.
fn drop_idle_drift_checks(checks: &mut Vec<Check>) -> bool {
    let before = checks.len();
    checks.retain(|check| check.id != REFERENCE_DRIFT || check.outcome != Outcome::Pass);
    checks.len() < before
}

/// The axes that ran without any limit on them, each with the flag that would set one.
fn unjudged_axes(record: &Record, rules: &Rules) -> Vec<String> {
    let is_limited = |wanted: Figure| rules.limits.iter().any(|(figure, _)| *figure == wanted);
    let has_limit = |axis: AxisName| {
        is_limited(Figure::Composite)
            || rules
                .limits
                .iter()
                .any(|(figure, _)| figure.axis() == Some(axis))
            || (axis == AxisName::Kld && rules.baseline.is_some())
    };
    let has_score = |axis: AxisName| {
        record
            .candidates
            .iter()
            .any(|candidate| candidate.score(axis).is_some())
    };
    let has_decode_kld = record
        .candidates
        .iter()
        .any(|candidate| Figure::DecodeKld.evidence(candidate, None).is_some());
    let described = |axis: AxisName| match axis {
        AxisName::Kld => "KLD on the corpus (add --max-kld)".into(),
        AxisName::Trajectory if has_decode_kld => "decoding (add --max-decode-kld)".into(),
        _ => format!("the {0} axis (add --min-{0}-score)", axis.name()),
    };
    AxisName::ALL
        .into_iter()
        .filter(|&axis| has_score(axis) && !has_limit(axis))
        .map(described)
        .collect()
}
