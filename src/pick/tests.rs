//! Both searches on the mock backend, whose KLDs and sizes are known.

use super::*;
use crate::backend::mock::WEIGHT_BYTES;
use crate::run::testing::MockSetup;

/// From the smallest and coarsest to the largest and closest.
const CELLS: [&str; 3] = [
    "env.KV_BYTES=1,env.P=0.4",
    "env.KV_BYTES=2,env.P=0.6",
    "env.KV_BYTES=3,env.P=0.79",
];

struct Picked {
    verdict: PickVerdict,
    /// For each cell, the chunks that it was measured on.
    chunks: Vec<usize>,
}

fn picked(cells: &[&str], max_kld: Option<f64>, max_memory: Option<u64>) -> Picked {
    let setup = MockSetup::on_chunks(32);
    let goal = Goal {
        max_kld,
        budget: Budget {
            memory: max_memory,
            vram: None,
        },
        seeks_longest_context: false,
        may_predict: true,
        program: Program::LlamaCpp,
    };
    let record = pick(&mut setup.start(cells), goal, None).unwrap();
    let chunks = record
        .candidates
        .iter()
        .map(|cell| cell.kld().map_or(0, |kld| kld.chunks))
        .collect();
    let Some(Verdict::Pick(verdict)) = record.verdict else {
        panic!("nothing was picked")
    };
    Picked { verdict, chunks }
}

#[test]
fn pick_stops_at_the_smallest_cell_under_the_limit() {
    let Picked { verdict, chunks } = picked(&CELLS, Some(0.1), None);
    assert!(verdict.label.unwrap().ends_with(CELLS[1]));
    // The first is over three times the limit, and the second only just under it.
    assert_eq!(chunks, [4, 8, 0]);
    assert_eq!(
        picked(&CELLS, Some(1e-9), None).verdict.outcome,
        Outcome::Fail
    );
}

#[test]
fn pick_takes_the_closest_cell_that_fits() {
    let room_for_the_second = WEIGHT_BYTES + 2 * 256;
    let Picked { verdict, chunks } = picked(&CELLS, None, Some(room_for_the_second));
    assert!(verdict.label.unwrap().ends_with(CELLS[1]));
    assert_eq!(chunks, [4, 4, 0]);
    assert_eq!(
        picked(&CELLS, None, Some(WEIGHT_BYTES)).verdict.outcome,
        Outcome::Fail
    );
}

#[test]
fn the_faster_of_two_equal_cells_is_picked() {
    let cells = ["env.P=0.6,env.SPEED=30", "env.P=0.601,env.SPEED=20"];
    let verdict = picked(&cells, None, Some(u64::MAX)).verdict;
    assert!(verdict.label.unwrap().ends_with(cells[0]));
}

#[test]
fn a_cell_that_fails_at_depth_is_passed_over() {
    let mut setup = MockSetup::on_chunks(32);
    setup.settings.at_ctx = 64 * setup.settings.ctx;
    let goal = Goal {
        max_kld: Some(0.1),
        budget: Budget {
            memory: None,
            vram: None,
        },
        seeks_longest_context: false,
        may_predict: true,
        program: Program::LlamaCpp,
    };
    let worse_at_depth = |deep: DeepRun| {
        let spec = deep.variant.to_string().replace("P=0.6", "P=0.4");
        Ok(MockSetup::on_chunks(deep.chunks as u32).record(&[&spec]))
    };
    let record = pick(&mut setup.start(&CELLS), goal, Some(&worse_at_depth)).unwrap();
    let Some(Verdict::Pick(verdict)) = record.verdict else {
        panic!("nothing was picked")
    };
    assert!(verdict.label.unwrap().ends_with(CELLS[2]));
    assert_eq!(verdict.at_depth.len(), 2);
}
