//! How a run fits itself to its memory. On the mock, a prompt's cache takes 8,000 bytes here.

use crate::axis::AxisName;
use crate::backend::mock::WEIGHT_BYTES;
use crate::record::{Record, Status, pairing};
use crate::run::Request;
use crate::run::reference_file::ReferenceFile;
use crate::run::testing::{MockSetup, question};

const PROMPT_BYTES: u64 = 8000;

fn twenty_prompts() -> MockSetup {
    let mut setup = MockSetup::on(&AxisName::USUAL);
    let questions = (0..20).map(|number| question([1, 2, number / 8, number % 8]));
    setup.material.prompts.questions = questions.collect();
    setup
}

fn with_room_for(prompts: u64, setup: &MockSetup, specs: &[&str]) -> Request {
    let mut request = setup.request(specs);
    request.allowance.run_memory = Some(WEIGHT_BYTES + prompts * PROMPT_BYTES);
    request
}

fn measured(setup: &MockSetup, request: Request) -> Record {
    setup.start_on(request).measure_all().unwrap()
}

fn refusal(setup: &MockSetup, request: Request) -> String {
    setup.try_start_on(request).err().unwrap().to_string()
}

#[test]
fn groups_are_the_largest_that_fit() {
    let setup = twenty_prompts();
    for (room, size) in [(20, 32), (19, 16), (8, 8), (7, 4), (1, 1)] {
        let record = measured(&setup, with_room_for(room, &setup, &["env.P=0.6"]));
        assert_eq!(record.settings.group_size.get(), size);
        let says_so = record.warnings.join("\n").contains("--group-size");
        assert_eq!(says_so, size < 32);
        let trajectory = record.candidates[0].results.trajectory.ok().unwrap();
        assert_eq!(trajectory.per_prompt.len(), 20);
    }
}

#[test]
fn the_hungriest_cell_that_can_fit_decides_for_all() {
    let setup = twenty_prompts();
    let specs = ["env.P=0.6", "env.KV_BYTES=4000", "env.KV_BYTES=21000"];
    let record = measured(&setup, with_room_for(20, &setup, &specs));
    assert_eq!(record.settings.group_size.get(), 4);
    assert_eq!(
        super::statuses(&record),
        [Status::Ok, Status::Ok, Status::Unsupported]
    );
    let reason = record.candidates[2].reason_or_nothing();
    assert!(reason.contains("raise --run-memory"), "{reason}");

    let without_second = [specs[0], specs[2]];
    let record = measured(&setup, with_room_for(20, &setup, &without_second));
    assert_eq!(record.settings.group_size.get(), 32);
}

#[test]
fn a_reference_that_cannot_fit_is_refused() {
    let setup = twenty_prompts();
    let reason = refusal(&setup, with_room_for(0, &setup, &["env.P=0.6"]));
    assert!(reason.starts_with("the reference: it needs"), "{reason}");
}

#[test]
fn a_group_size_that_was_asked_for_never_shrinks() {
    let setup = twenty_prompts();
    let mut request = with_room_for(8, &setup, &["env.P=0.6"]);
    request.may_regroup = false;
    assert!(refusal(&setup, request).contains("lower --group-size"));
}

#[test]
fn a_reference_file_keeps_its_groups() {
    let setup = twenty_prompts();
    let path = setup.folder.path().join("saved.ref");
    let mut saving = setup.start_on(with_room_for(8, &setup, &[]));
    saving.save_reference(&path).unwrap();
    let file = ReferenceFile::open(&path).unwrap();
    assert_eq!(file.settings(&setup.settings).group_size.get(), 8);
}

#[test]
fn runs_in_other_groups_pair_on_chunks_only() {
    let setup = twenty_prompts();
    let usual = setup.record(&["env.P=0.6"]);
    let shrunk = measured(&setup, with_room_for(8, &setup, &["env.P=0.6"]));
    assert_eq!(pairing::differences(&usual, &shrunk), [""; 0]);
    assert_eq!(pairing::difference_in_groups(&usual, &usual), None);
    let difference = pairing::difference_in_groups(&usual, &shrunk).unwrap();
    assert!(difference.contains("32 against 8"), "{difference}");
}

#[test]
fn groups_shrink_for_a_side_too_large_even_to_simulate() {
    let record = twenty_prompts().record(&["env.SIMULATED_CELLS=40"]);
    assert_eq!(record.settings.group_size.get(), 4);
}

#[test]
fn only_layers_that_refract_chose_set_two_runs_apart() {
    let usual = twenty_prompts().record(&["env.P=0.6"]);
    let difference_if = |is_fitted: bool| {
        let mut other = usual.clone();
        let effective = other.candidates[0].effective.as_mut().unwrap();
        effective.gpu_layers = 7;
        effective.gpu_layers_fitted = is_fitted;
        pairing::difference_in_fitted_layers(&usual, &other)
    };
    assert_eq!(difference_if(false), None);
    assert!(difference_if(true).unwrap().contains("0 against 7"));
}
