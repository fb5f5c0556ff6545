//! Gates on a task, of which a side at `env.KNOWS=k` gets k% right.

use super::{against, gate, rules};
use crate::axis::AxisName;
use crate::record::{GateVerdict, Outcome, Record};
use crate::run::testing::{MockSetup, choice_task};
use crate::verdict::Rules;

fn on_items(items: usize) -> MockSetup {
    let mut setup = MockSetup::on(&[AxisName::Task]);
    setup.material.tasks.tasks = vec![choice_task(items)];
    setup
}

fn gated(setup: &MockSetup, spec: &str, rules: &Rules) -> (Record, GateVerdict) {
    let mut run = setup.start(&[spec]);
    let record = run.measure_while(|record| rules.wanted(record)).unwrap();
    let verdict = gate(&record, rules);
    (record, verdict)
}

fn items_run(record: &Record) -> usize {
    record.candidates[0].tasks().unwrap().items()
}

#[test]
fn a_clear_verdict_needs_few_items() {
    let setup = on_items(4000);
    let rules = rules("max-accuracy-drop", 2.0);

    let (record, verdict) = gated(&setup, "env.KNOWS=50", &rules);
    assert_eq!(verdict.outcome, Outcome::Fail);
    assert_eq!(verdict.checks[0].task.as_deref(), Some("quiz"));
    assert_eq!(items_run(&record), 64);

    // With no flip at all, 512 items still leave room for 2.3 points at that look's error rate.
    let (record, verdict) = gated(&setup, "env.P=0.7", &rules);
    assert_eq!(verdict.outcome, Outcome::Pass);
    assert_eq!(items_run(&record), 1024);
}

#[test]
fn too_few_items_are_inconclusive_and_the_number_that_is_advised_decides() {
    let rules = rules("max-accuracy-drop", 2.0);
    let (_, verdict) = gated(&on_items(50), "env.P=0.7", &rules);
    assert_eq!(verdict.outcome, Outcome::Inconclusive);
    let check = &verdict.checks[0];
    assert!(
        check
            .note
            .as_ref()
            .unwrap()
            .contains("the task has only 50")
    );

    let (_, verdict) = gated(
        &on_items(check.items_to_decide.unwrap()),
        "env.P=0.7",
        &rules,
    );
    assert_eq!(verdict.outcome, Outcome::Pass);
}

#[test]
fn a_gain_passes_a_limit_on_the_drop_but_counts_as_flips() {
    let mut setup = on_items(400);
    setup.reference = "env.KNOWS=80".parse().unwrap();
    let outcome = |flag| gated(&setup, "env.KNOWS=100", &rules(flag, 5.0)).1.outcome;
    assert_eq!(outcome("max-accuracy-drop"), Outcome::Pass);
    assert_eq!(outcome("max-flips"), Outcome::Fail);
}

#[test]
fn an_uninformative_task_never_passes() {
    for reference in ["env.KNOWS=0", "env.KNOWS=50"] {
        let mut setup = on_items(400);
        setup.reference = reference.parse().unwrap();
        let spec = format!("{reference},env.P=0.7");
        let (_, verdict) = gated(&setup, &spec, &rules("max-accuracy-drop", 50.0));
        assert_eq!(verdict.outcome, Outcome::Inconclusive);
        assert!(
            verdict.checks[0]
                .note
                .as_ref()
                .unwrap()
                .contains("uninformative")
        );
    }
}

#[test]
fn chunks_stop_once_kld_is_decided_though_items_go_on() {
    let mut setup = MockSetup::on_chunks(32);
    setup.settings.axes.push(AxisName::Task);
    setup.material.tasks.tasks = vec![choice_task(300)];
    let mut both = rules("max-kld", 1.0);
    both.limits.extend(rules("max-flips", 2.0).limits);

    let (record, verdict) = gated(&setup, "env.P=0.7", &both);
    assert_eq!(verdict.outcome, Outcome::Pass);
    assert_eq!(items_run(&record), 300);
    assert!(record.candidates[0].kld().unwrap().stopped_early);
}

#[test]
fn a_baseline_is_paired_item_by_item() {
    let setup = on_items(400);
    let against_baseline = against(setup.record(&["env.KNOWS=90"]));
    let outcome = |spec| gated(&setup, spec, &against_baseline).1.outcome;
    assert_eq!(outcome("env.KNOWS=90"), Outcome::Pass);
    assert_eq!(outcome("env.KNOWS=90,env.P=0.7"), Outcome::Pass);
    assert_eq!(outcome("env.KNOWS=80"), Outcome::Fail);
}

#[test]
fn a_task_that_the_baseline_lacks_is_named_as_not_judged() {
    let mut setup = on_items(400);
    let rules = against(setup.record(&["env.KNOWS=90"]));
    let mut exam = choice_task(40);
    exam.name = "exam".into();
    for item in &mut exam.items {
        item.hash += " of the exam";
    }
    setup.material.tasks.tasks.push(exam);
    assert_eq!(
        gated(&setup, "env.KNOWS=90", &rules).1.not_judged,
        ["a regression on the task exam, which the baseline lacks"]
    );
}
