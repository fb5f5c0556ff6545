//! Gates on the mock backend, whose KLDs are known.

mod tasks;

use super::*;
use crate::axis::AxisName;
use crate::axis::kld::testing::assert_close;
use crate::record::{GateVerdict, Outcome, Record, Verdict};
use crate::run::testing::{KLD_AT_0_4, KLD_AT_0_6, KLD_AT_0_79, MockSetup};
use std::collections::HashSet;

fn rules(flag: &str, value: f64) -> Rules {
    let mut criteria = Criterion::all().into_iter();
    let criterion = criteria
        .find(|criterion| criterion.terms.flag == flag)
        .unwrap();
    Rules {
        limits: vec![Limit { criterion, value }],
        ..Rules::default()
    }
}

fn gate(record: &Record, rules: &Rules) -> GateVerdict {
    match judged(record.clone(), rules, Purpose::Gate)
        .unwrap()
        .verdict
    {
        Some(Verdict::Gate(verdict)) => verdict,
        other => panic!("{other:?} is no gate"),
    }
}

#[test]
fn every_criterion_has_an_id_and_a_flag_of_its_own() {
    let all = Criterion::all();
    let ids: HashSet<&str> = all.iter().map(|criterion| criterion.terms.id).collect();
    let flags: HashSet<&str> = all.iter().map(|criterion| criterion.terms.flag).collect();
    assert_eq!(ids.len(), all.len());
    assert_eq!(flags.len(), all.len());
}

#[test]
fn the_interval_decides_and_not_the_value() {
    // Of 0, k, 0, k the standard error is the mean over the root of 3, and t at 1% is 4.54070.
    let record = MockSetup::on_chunks(4).record(&["env.P_AFTER_1=0.4"]);
    let mean = KLD_AT_0_4 / 2.0;
    let factor = (4.54070 / 3f64.sqrt()).exp();
    let cases = [
        (mean * factor * 1.01, Outcome::Pass),
        (mean * factor * 0.99, Outcome::Inconclusive),
        (mean / factor * 1.01, Outcome::Inconclusive),
        (mean / factor * 0.99, Outcome::Fail),
    ];
    for (limit, outcome) in cases {
        assert_eq!(
            gate(&record, &rules("max-kld", limit)).outcome,
            outcome,
            "{limit}"
        );
    }
}

#[test]
fn an_inconclusive_gate_can_be_settled_but_a_failed_one_cannot() {
    let record = MockSetup::on_chunks(4).record(&["env.P_AFTER_1=0.4"]);
    let lenient = |limit| Rules {
        on_inconclusive: Some(Outcome::Pass),
        ..rules("max-kld", limit)
    };
    let settled = gate(&record, &lenient(0.2));
    assert_eq!(settled.outcome, Outcome::Pass);
    assert!(settled.settled);
    assert_eq!(gate(&record, &lenient(0.001)).outcome, Outcome::Fail);
}

#[test]
fn what_was_not_measured_never_passes() {
    let setup = MockSetup::on_chunks(4);
    let without_answers = setup.record(&["env.P=0.6"]);
    assert_eq!(
        gate(&without_answers, &rules("max-decode-kld", 1e9)).outcome,
        Outcome::Fail
    );
    let failed = setup.record(&["env.FAIL_IN=corpus"]);
    assert_eq!(gate(&failed, &rules("max-kld", 1e9)).outcome, Outcome::Fail);
    let of_one_chunk = MockSetup::on_chunks(1).record(&["env.P=0.6"]);
    assert_eq!(
        gate(&of_one_chunk, &rules("max-kld", 1e9)).outcome,
        Outcome::Inconclusive
    );
}

#[test]
fn a_percentile_waits_for_five_tokens_beyond_it() {
    let record = MockSetup::on_chunks(4).record(&["env.P=0.6"]);
    let verdict = gate(&record, &rules("max-p99-kld", 1.0));
    assert_eq!(verdict.outcome, Outcome::Inconclusive);
    // That takes 500 tokens, and a chunk has 3.
    assert_eq!(verdict.checks[0].chunks_to_decide, Some(167));
}

#[test]
fn a_gate_names_the_axes_that_it_did_not_judge() {
    let record = MockSetup::on(&[AxisName::Kld, AxisName::Needle]).record(&["env.P=0.6"]);
    let verdict = gate(&record, &rules("max-kld", 1.0));
    assert_eq!(
        verdict.not_judged,
        ["the needle axis (add --min-needle-score)"]
    );
}

/// Rules that allow 10% more KLD than this baseline, and 2 points less accuracy.
fn against(record: Record) -> Rules {
    let baseline = Baseline {
        record,
        max_regression_pct: 10.0,
        max_reference_drift_pct: 1.0,
        max_accuracy_regression: 2.0,
        is_for_servers: false,
    };
    Rules {
        baseline: Some(baseline),
        ..Rules::default()
    }
}

/// Against a baseline of `env.P=0.6`, which is measured now.
fn against_baseline(setup: &MockSetup) -> Rules {
    against(setup.record(&["env.P=0.6"]))
}

#[test]
fn a_regression_is_what_lies_beyond_the_allowance_and_the_floor() {
    let setup = MockSetup::on_chunks(4);
    let rules = against_baseline(&setup);
    let worse = gate(&setup.record(&["env.P=0.4"]), &rules);
    assert_eq!(worse.outcome, Outcome::Fail);
    assert_close(
        worse.checks[0].value.unwrap(),
        KLD_AT_0_4 - 1.1 * KLD_AT_0_6 - KLD_AT_0_79,
    );
    assert_eq!(
        gate(&setup.record(&["env.P=0.6"]), &rules).outcome,
        Outcome::Pass
    );
}

#[test]
fn a_reference_that_has_moved_fails_a_baseline() {
    let mut setup = MockSetup::on_chunks(4);
    let rules = against_baseline(&setup);
    setup.reference = "env.P=0.64".parse().unwrap();
    let verdict = gate(&setup.record(&["env.P=0.6"]), &rules);
    assert_eq!(verdict.outcome, Outcome::Fail);
    // Its perplexity went from 1 / 0.8 to 1 / 0.64.
    assert_close(verdict.checks[1].value.unwrap(), 25.0);
}

#[test]
fn a_faulty_floor_excuses_nothing() {
    let mut setup = MockSetup::on_chunks(8);
    setup.reference = "env.ROUNDING=0.5".parse().unwrap();
    let worse = setup.record(&["env.P=0.4"]);

    let verdict = gate(&worse, &against_baseline(&setup));
    assert_eq!(verdict.outcome, Outcome::Fail);
    assert_close(
        verdict.checks[0].value.unwrap(),
        KLD_AT_0_4 - 1.1 * KLD_AT_0_6,
    );
    let verdict = gate(&worse, &rules("max-floor-multiple", 1e6));
    assert_eq!(verdict.outcome, Outcome::Inconclusive);
}
