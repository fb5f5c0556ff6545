//! A gate's verdict on a whole run, with all that the run did not show.

use super::baseline::{CHUNK_CHECK_IDS, REFERENCE_DRIFT, TASK_REGRESSION};
use super::{Baseline, Criterion, Rules};
use crate::axis::{AxisName, is_known_protocol};
use crate::backend::Effective;
use crate::input::tasks::embedded::EMBEDDED;
use crate::record::{self, Candidate, Check, GateVerdict, Outcome, Record, Verdict};
use crate::spec::Variant;
use anyhow::Result;

/// Why the run's candidates are there.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Each was named in order to be judged.
    Gate,
    /// The run was saved, and may be a sweep whose grid takes in the reference.
    Saved,
}

/// The record with its verdict. Its own figures stay as they are, though today's protocol judges
/// them.
pub fn judged(mut record: Record, rules: &Rules, purpose: Purpose) -> Result<Record> {
    if !is_known_protocol(record.protocol) {
        record::audit(&record)?;
    }
    let floor = record.floor.as_ref();
    let mut warnings: Vec<String> = rules
        .limits
        .iter()
        .filter_map(|limit| limit.warning_if_below_floor(floor))
        .collect();
    if let Some(baseline) = &rules.baseline {
        baseline.check_comparable(&record)?;
        warnings.extend(baseline.warnings(&record));
    }
    let today = record.restated();
    if counted_units(&today) < counted_units(&record) {
        warnings.push(
            "the run's figures count identical chunks, prompts or trials several times; \
             the verdict counts each once"
                .into(),
        );
    }
    for warning in warnings {
        if !record.warnings.contains(&warning) {
            record.warnings.push(warning);
        }
    }
    record.verdict = Some(Verdict::Gate(verdict(&today, rules, purpose)));
    Ok(record)
}

fn counted_units(record: &Record) -> usize {
    let findings = record
        .candidates
        .iter()
        .flat_map(|candidate| candidate.results.scored());
    findings.map(|findings| findings.counted_units()).sum()
}

fn verdict(record: &Record, rules: &Rules, purpose: Purpose) -> GateVerdict {
    let mut checks = Vec::new();
    for candidate in &record.candidates {
        let mut own = rules.checks(candidate, record);
        if rules.baseline.is_none()
            && is_the_reference_itself(candidate, record)
            && !is_control(candidate, record, purpose)
        {
            withhold_passes(&mut own, rules, candidate);
        }
        checks.extend(own);
    }
    for check in &mut checks {
        add_where_to_get_chunks(check, record, rules);
        add_where_to_get_items(check, record);
    }
    let mut not_judged = unjudged_axes(record, rules);
    for task in rules
        .baseline
        .iter()
        .flat_map(|baseline| baseline.unpaired_tasks(record))
    {
        not_judged.push(format!(
            "a regression on the task {task}, which the baseline lacks"
        ));
    }
    // A stored reference cannot have drifted, so that check only ever shows a file to be another's.
    let is_idle = |check: &Check| check.id == REFERENCE_DRIFT && check.outcome == Outcome::Pass;
    if record.provenance.reference_file_sha256.is_some() && checks.iter().any(is_idle) {
        checks.retain(|check| !is_idle(check));
        not_judged.push(
            "the reference's drift, which was not checked since a reference file never runs".into(),
        );
    }
    GateVerdict {
        not_judged,
        ..rules.conclude(checks)
    }
}

/// Such a candidate is compared with its own stored results, and so cannot differ.
fn is_the_reference_itself(candidate: &Candidate, record: &Record) -> bool {
    let provenance = &record.provenance;
    // Only its command says so in a record of protocol 1.
    let ran_apart = provenance.no_cache || provenance.command.contains(" --no-cache");
    if ran_apart || provenance.reference_file_sha256.is_some() {
        return false;
    }
    let (Some(ours), Some(theirs)) = (&candidate.effective, &record.reference.effective) else {
        return false;
    };
    ours.model_sha256 == theirs.model_sha256
        && ours.build_sha256 == theirs.build_sha256
        && runtime_settings(ours) == runtime_settings(theirs)
}

/// With the micro-batch spelled out, since naming the default changes nothing.
fn runtime_settings(effective: &Effective) -> Option<Variant> {
    let variant = effective.spec.variant()?;
    Some(
        variant
            .runtime_keys()
            .with_micro_batch(variant.micro_batch()),
    )
}

/// A saved sweep's grid may take in the reference, beside the cells that are worth judging.
fn is_control(candidate: &Candidate, record: &Record, purpose: Purpose) -> bool {
    let mut words = record.provenance.command.split(' ');
    let is_sweep = words.any(|word| ["sweep", "pick", "demo"].contains(&word));
    let has_others = record
        .candidates
        .iter()
        .any(|other| !is_the_reference_itself(other, record));
    purpose == Purpose::Saved && is_sweep && has_others && !has_swallowed_a_setting(candidate)
}

/// As in `name=small ctk=q4_0`. A name that is made from the spec shows only settings that it has.
fn has_swallowed_a_setting(candidate: &Candidate) -> bool {
    let mut words = candidate.name.split([' ', ',']);
    words.any(|word| word.contains('=') && !candidate.label.as_str().contains(word))
}

fn withhold_passes(checks: &mut [Check], rules: &Rules, candidate: &Candidate) {
    let remedy = if has_swallowed_a_setting(candidate) {
        "its name has swallowed a setting, so separate the keys with commas"
    } else {
        "check its spec, or add --no-cache to test that the reference repeats itself"
    };
    let why = format!("the candidate is the same as the reference, so it could not fail; {remedy}");
    for check in checks {
        let is_distance =
            rules.has_limit(|criterion| criterion.terms.id == check.id && criterion.is_distance());
        if is_distance && check.outcome != Outcome::Fail {
            check.items_to_decide = None;
            check.overrule(Outcome::Inconclusive, &why);
            check.chunks_to_decide = None;
        }
    }
}

/// Raising `--chunks` alone does not help where something else fixes the chunks.
fn add_where_to_get_chunks(check: &mut Check, record: &Record, rules: &Rules) {
    let (Some(chunks), Some(note)) = (check.chunks_to_decide, &mut check.note) else {
        return;
    };
    let planned = record.planned_chunks();
    let is_paired = CHUNK_CHECK_IDS.contains(&check.id.as_str());
    let is_baseline_short = is_paired
        && rules
            .baseline
            .as_ref()
            .is_some_and(|baseline| baseline.chunks() < chunks);
    if chunks <= planned && !is_baseline_short {
        *note += "; run all that were planned, with --no-early-stop";
        return;
    }
    let mut steps = Vec::new();
    let is_corpus_used_up = record.settings.chunks.is_none_or(|asked| planned < asked);
    if record.provenance.reference_file_sha256.is_some() {
        steps.push(format!("use a reference file saved with --chunks {chunks}"));
    } else if is_corpus_used_up {
        steps.push("give a longer corpus".into());
    }
    if is_baseline_short {
        steps.push(format!("make the baseline again with --chunks {chunks}"));
    }
    steps.push(format!("run with --chunks {chunks}"));
    *note += &format!("; {}", steps.join(", and "));
}

fn add_where_to_get_items(check: &mut Check, record: &Record) {
    let ran = record
        .candidates
        .iter()
        .filter_map(|candidate| candidate.results.task.ran());
    let mut tasks = ran.flat_map(|found| &found.tasks);
    let task = tasks.find(|task| Some(&task.name) == check.task.as_ref());
    let (Some(items), Some(task), Some(note)) = (check.items_to_decide, task, &mut check.note)
    else {
        return;
    };

    let advice = if items > task.items_held && task.source != EMBEDDED {
        format!(
            "the task has only {}, so add items or raise the limit",
            task.items_held
        )
    } else if check.id == TASK_REGRESSION {
        format!("make the baseline and this run with --items {items}")
    } else if record.provenance.reference_file_sha256.is_some() && items > task.items_planned {
        format!("use a reference file saved with --items {items}")
    } else if items > task.items_planned {
        format!("run with --items {items}")
    } else {
        "run all that were planned, with --no-early-stop".into()
    };
    *note += &format!("; {advice}");
}

/// The axes that ran without any limit on them, each with the flag that would set one.
fn unjudged_axes(record: &Record, rules: &Rules) -> Vec<String> {
    let mut unjudged = Vec::new();
    let limits_composite = rules.has_limit(Criterion::is_composite);
    let all_results = record.results();
    for name in AxisName::all() {
        let score = Criterion::score_of(name);
        let has_figures = all_results
            .iter()
            .any(|results| results.has_figures_on(name));
        if !has_figures || rules.needs_axis(name) || (limits_composite && score.is_some()) {
            continue;
        }
        let advice = name.axis().unjudged_advice(&all_results).map(String::from);
        let on_score =
            score.map(|score| format!("the {} axis (add --{})", name.name(), score.terms.flag));
        unjudged.extend(advice.or(on_score));
    }

    let paired_axes = rules.baseline.iter().flat_map(Baseline::axes);
    for name in paired_axes.filter(|&name| !record.settings.runs(name)) {
        unjudged.push(format!(
            "the baseline's {} axis, which did not run",
            name.name()
        ));
    }
    unjudged
}
