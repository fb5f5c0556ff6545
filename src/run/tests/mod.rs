//! What a run measures, and what it makes of failures.

mod axes;
mod room;

use super::Wanted;
use super::reference_file::ReferenceFile;
use super::testing::{KLD_AT_0_4, KLD_AT_0_6, MockSetup};
use crate::axis::kld::testing::assert_close;
use crate::axis::{AxisName, AxisResult};
use crate::record::{Candidate, Record, Status};
use serde_json::json;

/// The others are for servers.
fn local_axes() -> Vec<AxisName> {
    let is_local = |name: &AxisName| name.axis().can_be_saved();
    AxisName::all().filter(is_local).collect()
}

fn every_axis() -> MockSetup {
    MockSetup::on(&local_axes())
}

fn statuses(record: &Record) -> Vec<Status> {
    record.candidates.iter().map(|cell| cell.status).collect()
}

#[test]
fn the_reference_runs_once_and_the_floor_on_a_quarter_of_the_chunks() {
    let record = MockSetup::on_chunks(32).record(&["env.P=0.6", "env.P=0.4"]);
    assert_eq!(record.provenance.chunk_passes, 32 + 8 + 32 + 32);
    assert_eq!(record.floor.unwrap().kld().unwrap().chunks, 8);
}

#[test]
fn nothing_is_measured_twice() {
    let setup = MockSetup::on_chunks(4);
    let mut run = setup.start(&["env.P=0.6,name=one", "env.P=0.6,name=its double"]);
    run.measure_all().unwrap();
    assert!(run.outlook().iter().all(|side| side.stored == side.tasks));
    let passes = run.chunk_passes;
    assert_eq!(run.measure_all().unwrap().provenance.chunk_passes, passes);
}

#[test]
fn equal_chunks_count_once() {
    let mut setup = MockSetup::on_chunks(4);
    setup.material.corpus.chunks.extend_from_within(..2);
    let record = setup.record(&["env.P=0.6"]);
    assert_eq!(record.candidates[0].kld().unwrap().chunks, 4);
}

#[test]
fn a_run_stops_at_the_first_look_that_is_sure() {
    let setup = MockSetup::on_chunks(32);
    let wants_16_chunks = |record: &Record| Wanted {
        chunks: record.candidates[0].kld().unwrap().chunks < 16,
        items: false,
    };
    let record = setup
        .start(&["env.P=0.6"])
        .measure_while(wants_16_chunks)
        .unwrap();
    let kld = record.candidates[0].kld().unwrap();
    assert!(kld.stopped_early);
    assert_eq!(kld.chunks_planned, 32);
    assert_eq!(record.provenance.chunk_passes, 16 + 4 + 16);
}

#[test]
fn a_cell_that_is_added_later_costs_only_its_own_chunks() {
    let setup = MockSetup::on_chunks(4);
    let mut run = setup.start(&["env.P=0.6,name=cell"]);
    let passes_before = run.measure_all().unwrap().provenance.chunk_passes;
    let added = run
        .add_cell("env.P=0.4,name=cell".parse().unwrap())
        .unwrap();
    let record = run.measure_all().unwrap();
    assert_eq!(record.provenance.chunk_passes, passes_before + 4);
    assert_eq!(record.candidates[added].name, "cell (2)");
    assert_close(record.candidates[added].loss(), KLD_AT_0_4);
    assert!(run.add_cell("ram=1G".parse().unwrap()).is_err());
}

#[test]
fn a_cell_that_cannot_run_costs_no_other() {
    let specs = [
        "unknown-key=1",
        "env.FAIL_IN=describe",
        "env.FAIL_IN=corpus",
        "env.P=0.6",
    ];
    let record = MockSetup::on_chunks(4).record(&specs);
    assert_eq!(
        statuses(&record),
        [
            Status::Unsupported,
            Status::Unsupported,
            Status::Failed,
            Status::Ok
        ]
    );
    assert_eq!(
        record.candidates[2].reason_or_nothing(),
        "it was told to fail in corpus"
    );
    assert_close(record.candidates[3].loss(), KLD_AT_0_6);
}

fn failed_axes(cell: &Candidate) -> Vec<AxisName> {
    cell.results.failed_axes().collect()
}

#[test]
fn a_cell_goes_on_to_its_other_axes_after_a_failure() {
    let specs = ["env.FAIL_IN=corpus", "env.FAIL_IN=answers"];
    let record = every_axis().record(&specs);
    let [no_corpus, no_answers] = &record.candidates[..] else {
        panic!("there are two cells")
    };
    assert_eq!(failed_axes(no_corpus), [AxisName::Kld]);
    assert_eq!(no_corpus.results.scored().count(), 4);
    assert_eq!(
        failed_axes(no_answers),
        [AxisName::Trajectory, AxisName::Perturbation]
    );
    assert_eq!(no_answers.results.scored().count(), 3);
}

#[test]
fn an_axis_that_fails_on_the_reference_costs_no_other() {
    let mut setup = MockSetup::on(&AxisName::USUAL);
    setup.reference = "env.FAIL_IN=answers".parse().unwrap();
    let record = setup.record(&["env.P=0.6"]);
    let cell = &record.candidates[0];
    assert_eq!(failed_axes(cell), [AxisName::Trajectory]);
    assert_eq!(
        cell.reason_or_nothing(),
        "the reference failed: it was told to fail in answers"
    );
    let kld = cell.results.kld.ok().unwrap();
    assert_close(kld.mean.value, KLD_AT_0_6);
    assert!(kld.floor_multiple.is_some());
    crate::record::audit(&record).unwrap();
}

#[test]
fn a_cell_that_fails_keeps_the_axes_that_it_finished_but_is_not_ranked() {
    let record = MockSetup::on(&AxisName::USUAL).record(&["env.P=0.6,env.FAIL_IN=answers"]);
    let cell = &record.candidates[0];
    assert_close(cell.results.kld.ok().unwrap().mean.value, KLD_AT_0_6);
    let AxisResult::Failed { reason } = &cell.results.trajectory else {
        panic!("the trajectory did not fail")
    };
    assert_eq!(reason, "it was told to fail in answers");
    assert_eq!(cell.mean_kld(), None);
    assert_eq!(cell.composite, None);
}

#[test]
fn nothing_runs_after_a_reference_that_failed() {
    let mut setup = MockSetup::on_chunks(4);
    setup.reference = "env.FAIL_IN=corpus".parse().unwrap();
    let record = setup.record(&["env.P=0.6"]);
    assert_eq!(statuses(&record), [Status::Failed]);
    assert!(
        record.candidates[0]
            .reason_or_nothing()
            .starts_with("the reference failed")
    );
    assert_eq!(record.provenance.chunk_passes, 0);
}

#[test]
fn a_setting_without_effect_is_warned_of() {
    let record = MockSetup::on_chunks(4).record(&["env.IDLE=1,name=idle", "env.P=0.6"]);
    let of_equal_figures: Vec<_> = record
        .warnings
        .iter()
        .filter(|warning| warning.contains("exactly the figures"))
        .collect();
    assert_eq!(of_equal_figures.len(), 1);
    assert!(of_equal_figures[0].starts_with("idle gives exactly the figures of the reference"));
}

#[test]
fn a_reference_file_gives_the_results_of_the_reference_itself() {
    let setup = every_axis();
    let spec = ["env.P=0.6,env.DIVERGE_AT=3,env.REACH=150"];
    let path = setup.folder.path().join("saved.ref");
    let mut run = setup.start(&spec);
    run.save_reference(&path).unwrap();
    let live = run.measure_all().unwrap();

    let mut request = setup.request(&spec);
    request.reference_file = Some(ReferenceFile::open(&path).unwrap());
    let from_file = setup.start_on(request).measure_all().unwrap();
    assert_eq!(
        from_file.candidates[0].results.scored().count(),
        local_axes().len()
    );
    assert_eq!(json!(from_file.candidates), json!(live.candidates));
    assert_eq!(from_file.provenance.chunk_passes, 4);
}
