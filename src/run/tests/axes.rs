//! Each axis through a whole run, with figures that are worked out by hand.

use crate::axis::kld::testing::assert_close;
use crate::axis::{AxisName, AxisResult, Results};
use crate::record::Band;
use crate::run::testing::{KLD_AT_0_4, KLD_AT_0_6, KLD_AT_0_79, MockSetup, choice_task};

fn results_on(axis: AxisName, spec: &str) -> Results {
    let mut record = MockSetup::on(&[axis]).record(&[spec]);
    record.candidates.remove(0).results
}

#[test]
fn kld_perplexity_and_agreement_follow_from_the_probabilities() {
    let results = results_on(AxisName::Kld, "env.P=0.6");
    let kld = results.kld.ok().unwrap();
    assert_eq!(kld.tokens, 12);
    assert_eq!(kld.depth, [1, 3]);
    assert_close(kld.mean.value, KLD_AT_0_6);
    assert_close(kld.ppl.value, 1.0 / 0.6);
    assert_close(kld.ppl_reference.value, 1.0 / 0.8);
    assert_close(kld.ppl_ratio.value, 0.8 / 0.6);
    assert_close(kld.mean_dp_pct.value, -20.0);
    assert_close(kld.rms_dp_pct.value, 20.0);
    assert_close(kld.same_top_pct.value, 100.0);
    assert_close(kld.floor_multiple.unwrap().value, KLD_AT_0_6 / KLD_AT_0_79);
}

#[test]
fn the_chunks_are_the_units_of_klds_interval() {
    let results = results_on(AxisName::Kld, "env.P_AFTER_1=0.4");
    let kld = results.kld.ok().unwrap();
    assert_close(kld.mean.value, KLD_AT_0_4 / 2.0);
    assert_close(kld.max.value, KLD_AT_0_4);
    assert_close(kld.same_top_pct.value, 50.0);
    // Of 0, k, 0, k the standard error is the mean over the root of 3, and t is 3.18245.
    let factor = (3.18245 / 3f64.sqrt()).exp();
    assert_close(kld.mean.high(), kld.mean.value * factor);
    assert_close(kld.mean.low(), kld.mean.value / factor);
}

#[test]
fn a_trajectory_counts_the_steps_before_the_first_divergence() {
    let results = results_on(AxisName::Trajectory, "env.DIVERGE_AT=3");
    let trajectory = results.trajectory.ok().unwrap();
    assert_close(trajectory.score.value, 75.0);
    assert_close(trajectory.mean_kld.unwrap().value, 0.25);
    assert_eq!(trajectory.full_match_pct.value, 0.0);
    assert_eq!(trajectory.agreeing_pct_by_step, [100.0, 100.0, 100.0, 0.0]);
    assert_eq!(trajectory.kld_by_step, Some(vec![0.0, 0.0, 0.0, 1.0]));
    let first = &trajectory.per_prompt[0];
    assert_eq!(first.agreed_text, "abc");
    assert_eq!(first.divergence.as_ref().unwrap().reference_token, "d");
    assert_eq!(first.divergence.as_ref().unwrap().candidate_token, "_");
}

#[test]
fn needles_beyond_reach_are_lost() {
    let results = results_on(AxisName::Needle, "env.REACH=150");
    let needle = results.needle.ok().unwrap();
    assert_close(needle.reference_accuracy_pct.value, 100.0);
    assert_close(needle.accuracy_pct.value, 50.0);
    assert_close(needle.score.unwrap().value, 50.0);
    // One right answer of two falls from -1 to -5.
    assert_close(needle.log_prob_change.unwrap().value, -2.0);
}

#[test]
fn needles_that_the_reference_misses_give_no_score() {
    let mut setup = MockSetup::on(&[AxisName::Needle]);
    setup.reference = "env.REACH=0".parse().unwrap();
    let cell = &setup.record(&["env.REACH=150"]).candidates[0];
    assert!(matches!(cell.results.needle, AxisResult::Uninformative(_)));
    assert_eq!(cell.composite, None);
}

#[test]
fn only_drift_beyond_the_references_costs_points() {
    let steady = results_on(AxisName::Perturbation, "env.P=0.6");
    assert_close(steady.score(AxisName::Perturbation).unwrap().value, 100.0);

    let brittle = results_on(AxisName::Perturbation, "env.BRITTLE=1");
    let perturbation = brittle.perturbation.ok().unwrap();
    assert_eq!(perturbation.pairs[0].reference_drift, 0.25);
    assert_eq!(perturbation.pairs[0].drift, 1.0);
    // 100 e^(-5 x 0.75)
    assert_close(perturbation.score.unwrap().value, 2.35177);
}

#[test]
fn one_answer_to_everything_gives_no_score() {
    let results = results_on(AxisName::Perturbation, "env.DIVERGE_AT=0");
    assert!(matches!(results.perturbation, AxisResult::Uninformative(_)));
}

#[test]
fn the_composite_is_the_harmonic_mean_of_the_scores() {
    let record = MockSetup::on(&AxisName::USUAL).record(&["env.P=0.6,env.DIVERGE_AT=3"]);
    let cell = &record.candidates[0];
    // KLD scores 100 e^-0.0915162.
    assert_close(
        cell.composite.unwrap().value,
        2.0 / (1.0 / 91.2547 + 1.0 / 75.0),
    );
    assert_eq!(cell.band, Some(Band::Pass));
}

/// The warnings about the floor of a run with this reference.
fn floor_warnings(reference: &str) -> Vec<String> {
    let mut setup = MockSetup::on(&AxisName::USUAL);
    setup.reference = reference.parse().unwrap();
    let mut warnings = setup.record(&["env.P=0.6"]).warnings;
    warnings.retain(|warning| warning.contains("far more than rounding"));
    warnings
}

#[test]
fn a_floor_far_above_rounding_draws_a_warning_that_names_its_path() {
    let [of_corpus] = floor_warnings("env.ROUNDING=0.2").try_into().unwrap();
    assert!(of_corpus.contains("corpus KLD is 0.0915"), "{of_corpus}");

    let [of_decoding] = floor_warnings("env.ONE_PIECE_KLD=0.15").try_into().unwrap();
    assert!(
        of_decoding.contains("decode-path KLD is 0.15"),
        "{of_decoding}"
    );
}

#[test]
fn the_floor_of_a_quantized_reference_draws_none() {
    // At P = 0.75 the corpus KLD is 0.007.
    let warnings = floor_warnings("env.ROUNDING=0.05,env.ONE_PIECE_KLD=0.007");
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn a_task_counts_flips_and_the_floor_runs_a_quarter_of_its_items() {
    let mut setup = MockSetup::on(&[AxisName::Task]);
    setup.material.tasks.tasks = vec![choice_task(200)];
    setup.reference = "env.KNOWS=90".parse().unwrap();
    let record = setup.record(&["env.KNOWS=80"]);
    crate::record::audit(&record).unwrap();

    let task = &record.candidates[0].tasks().unwrap().tasks[0];
    assert_close(task.accuracy.accuracy_reference_pct.value, 90.0);
    assert_close(task.accuracy.change_pct.value, -10.0);
    assert_eq!(task.accuracy.right_to_wrong, 20);
    assert_eq!(task.accuracy.wrong_to_right, 0);
    assert_close(task.accuracy.mcnemar_p, 2.0 * 0.5f64.powi(20));
    // A tenth of the right answers fall from ln 0.8 to -3.
    assert_close(
        task.log_prob_change.unwrap().value,
        (-3.0 - 0.8f64.ln()) / 10.0,
    );
    assert_eq!(record.candidates[0].composite, None);

    let of_floor = &record.floor.as_ref().unwrap().tasks().unwrap().tasks[0];
    assert_eq!(of_floor.items, 64);
    assert_eq!(of_floor.accuracy.flips().count(), 0);
}

#[test]
fn a_task_leaves_the_composite_as_it_was() {
    let composite = |axes: &[AxisName]| {
        MockSetup::on(axes)
            .record(&["env.P=0.6,env.KNOWS=70"])
            .candidates[0]
            .composite
    };
    assert_eq!(
        composite(&[AxisName::Kld, AxisName::Task]),
        composite(&[AxisName::Kld])
    );
}
