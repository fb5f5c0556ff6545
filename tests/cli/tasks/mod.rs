//! The task axis, through real llama.cpp.

mod files;

use crate::sandbox::*;
use serde_json::{Value, json};

const TASK: &str = "-m m.gguf -t 1 --axes task --n-predict 6";

/// The first task of the first candidate.
pub fn task(record: &Value) -> &Value {
    &record["candidates"][0]["task"]["tasks"][0]
}

/// Distinct questions whose choices are equally long, so that a model's weights decide.
pub fn questions(count: usize) -> Vec<Value> {
    let question = |number: usize| {
        let letter = |choice: usize| char::from(b'A' + ((number * 5 + choice * 7) % 26) as u8);
        let choices =
            [1, 2, 3].map(|choice| format!("{}{}", letter(choice), (number * choice) % 10));
        json!({ "question": format!("What follows {number}?"), "choices": choices, "label": 0 })
    };
    (0..count).map(question).collect()
}

fn likeliest(log_probs: &Value) -> usize {
    let numbered = items(log_probs).iter().map(number).enumerate();
    numbered.max_by(|(_, a), (_, b)| a.total_cmp(b)).unwrap().0
}

/// A sandbox whose `quiz.jsonl` has the model's own choices for its answers.
fn with_quiz(count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut quiz = questions(count);
    sandbox.write_lines("quiz.jsonl", quiz.clone());
    let first = sandbox.json(&format!(
        "score {TASK} --task quiz.jsonl --no-floor --candidate ctk=f16"
    ));
    for (question, item) in quiz.iter_mut().zip(items(&task(&first)["per_item"])) {
        question["label"] = likeliest(&item["log_probs_reference"]).into();
    }
    sandbox.write_lines("quiz.jsonl", quiz);
    sandbox.model("other", other_weights());
    sandbox
}

/// Writes `written.jsonl`, whose right answers are the model's own.
fn write_own_answers(sandbox: &Sandbox, count: usize) {
    let prompt = |number| format!("<b>Say</b> {number}");
    let any_answer = |number| json!({ "prompt": prompt(number), "pattern": "." });
    sandbox.write_lines("written.jsonl", (0..count).map(any_answer));
    let first = sandbox.json(&format!(
        "score {TASK} --raw --task written.jsonl --no-floor --candidate ctk=f16"
    ));
    let own_answer = |(number, item): (usize, &Value)| json!({ "prompt": prompt(number), "exact": item["texts"]["answer"] });
    let per_item = items(&task(&first)["per_item"]);
    sandbox.write_lines("written.jsonl", per_item.iter().enumerate().map(own_answer));
}

#[test]
fn the_reference_against_itself_has_no_flips_and_another_model_has_many() {
    let sandbox = with_quiz(60);
    write_own_answers(&sandbox, 8);
    let record = sandbox.json(&format!(
        "sweep {TASK} --raw --task quiz.jsonl --task written.jsonl --no-cache --no-speed \
         --candidate ctk=f16 --candidate model=other.gguf --out out"
    ));
    for same in items(&record["candidates"][0]["task"]["tasks"]) {
        assert_eq!(number(&same["accuracy_pct"]), 100.0);
        assert_eq!(number(&same["flips_pct"]), 0.0);
        assert_eq!(number(&same["log_prob_change"]), 0.0);
    }
    for other in items(&record["candidates"][1]["task"]["tasks"]) {
        assert_below(number(&other["change_pct"]), -30.0);
        assert_below(number(&other["mcnemar_p"]), 0.01);
    }
    assert_eq!(record["floor"]["task"]["tasks"][0]["items"], 32);
    assert!(record["candidates"][0]["composite"].is_null());

    let page = sandbox.text("out/report.html");
    assert_says(&page, "8 of 8, now 0");
    assert_says(&page, "&lt;b&gt;Say&lt;/b&gt; 3");
    assert_says(&page, "<mark>");
    assert_says(sandbox.text("out/task-items.csv"), "written,7,wrong,right");
    sandbox.succeeds("report out/run.json");
}

#[test]
fn a_gate_fails_a_broken_model_early_and_waits_for_enough_items() {
    let sandbox = with_quiz(100);
    let gate = "gate -m m.gguf -t 1 --task quiz.jsonl --no-floor";
    let broken = format!("{gate} --candidate model=other.gguf --max-accuracy-drop 2");
    let failed = sandbox.json_exiting(exit::FAILED, &broken);
    assert_eq!(task(&failed)["items"], 32);
    assert_eq!(failed["settings"]["axes"], json!(["task"]));

    let sound = format!("{gate} --candidate ctk=q8_0");
    sandbox.succeeds(&format!("{sound} --max-accuracy-drop 20 --max-flips 20%"));
    let too_few = sandbox.exits(
        exit::INCONCLUSIVE,
        &format!("{sound} --items 20 --max-flips 15"),
    );
    assert_says(too_few.stdout, "items would decide it; run with --items");
}

#[test]
fn a_reference_file_and_a_baseline_hold_tasks() {
    let sandbox = with_quiz(40);
    write_own_answers(&sandbox, 20);
    let tasks = "--raw --task quiz.jsonl --task written.jsonl";
    let live = sandbox.json(&format!(
        "score {TASK} {tasks} --candidate {Q4} --save-reference r.ref --out base"
    ));
    let from_file = format!("-m m.gguf -t 1 --reference-file r.ref --no-cache --candidate {Q4}");
    let again = sandbox.json(&format!("score {from_file}"));
    assert_eq!(
        again["candidates"][0]["task"],
        live["candidates"][0]["task"]
    );
    sandbox.refuses(&format!("score {from_file} --items 5"), "another --items");

    let gate = "gate -m m.gguf -t 1 --n-predict 6 --baseline base/run.json";
    sandbox.succeeds(&format!("{gate} {tasks} --candidate {Q4}"));
    sandbox.exits(
        exit::FAILED,
        &format!("{gate} {tasks} --candidate model=other.gguf"),
    );
    sandbox.refuses(
        &format!("{gate} --raw --task quiz.jsonl --candidate {Q4}"),
        "no item of written",
    );
}

#[test]
fn an_edited_grade_is_refused() {
    let sandbox = with_quiz(10);
    let sound = sandbox.json(&format!(
        "score {TASK} --task quiz.jsonl --candidate model=other.gguf"
    ));
    for (place, value) in [
        ("/right_to_wrong", json!(0)),
        ("/per_item/0/grade_reference", json!("wrong")),
    ] {
        let mut edited = sound.clone();
        *edited["candidates"][0]["task"]["tasks"][0]
            .pointer_mut(place)
            .unwrap() = value;
        sandbox.write("edited.json", edited.to_string());
        sandbox.refuses("report edited.json", "edited or damaged");
    }
}

#[test]
fn the_embedded_tasks_run_offline_and_a_model_that_never_succeeds_is_uninformative() {
    let sandbox = Sandbox::new();
    let ran = sandbox.succeeds(&format!("score {TASK} --items 3 --candidate {Q4} --json"));
    let found = &ran.json()["candidates"][0]["task"];
    assert_eq!(
        column(&found["tasks"], "name"),
        ["arithmetic", "json", "tools", "copying"]
    );
    assert_eq!(found["status"], "uninformative");
    assert_eq!(found["tasks"][1]["valid_json"]["right_reference"], 0);
    assert_eq!(
        found["tasks"][2]["degeneration"]["unfinished"]["reference"],
        3
    );
    assert_says(ran.stderr, "the task tools is uninformative");
}

#[test]
fn a_task_joins_the_usual_axes_and_full_stays_as_it_was() {
    let sandbox = Sandbox::new();
    sandbox.write_lines("quiz.jsonl", questions(3));
    let short = format!("score {SHORT} --chunks 2 --no-floor --candidate {Q4}");
    let plain = sandbox.json(&short);
    let with_task = sandbox.json(&format!("{short} --task quiz.jsonl"));
    assert_eq!(
        with_task["settings"]["axes"],
        json!(["kld", "trajectory", "task"])
    );
    assert_eq!(
        with_task["candidates"][0]["composite"],
        plain["candidates"][0]["composite"]
    );

    let full = sandbox.json(&format!(
        "{short} --full --needle-lengths 256 --needle-trials 1"
    ));
    assert_eq!(full["candidates"][0]["task"]["status"], "skipped");
    let idle = sandbox.succeeds(&format!("{short} --axes kld --task quiz.jsonl"));
    assert_says(idle.stderr, "--task has no effect");
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn a_builds_programs_write_answers_and_refuse_multiple_choice_ahead() {
    let sandbox = with_quiz(3);
    let score = format!(
        "score {TASK} --no-floor --candidate ctk=f16 --bin-dir {}",
        llama_build("9222")
    );
    sandbox.refuses(
        &format!("{score} --task quiz.jsonl"),
        "a multiple-choice task needs the native backend",
    );

    let record = sandbox.json(&format!("{score} --task embedded:copying --items 2"));
    let first = &task(&record)["per_item"][0];
    assert_ne!(first["texts"]["answer"], "");
    assert!(first["log_probs"].is_null());
}

#[test]
fn equal_texts_show_no_change_only_on_a_rerun() {
    let sandbox = Sandbox::new();
    let any_answer = |number| json!({ "prompt": format!("Say {number}"), "pattern": "." });
    sandbox.write_lines("any.jsonl", (0..20).map(any_answer));
    let run = format!("{TASK} --raw --task any.jsonl --no-floor --candidate ctk=q8_0");
    sandbox.succeeds(&format!("score {run} --out base"));
    sandbox.succeeds(&format!("gate {run} --baseline base/run.json"));
    let changed = format!("gate {run},env.SOMETHING=1 --baseline base/run.json");
    sandbox.exits(exit::INCONCLUSIVE, &changed);
}

#[test]
fn what_has_no_effect_on_a_task_draws_a_warning() {
    let sandbox = Sandbox::new();
    let item = json!({ "system": "Be brief.", "prompt": "Say a", "exact": "a" });
    sandbox.write_lines("t.jsonl", [item]);
    let ran = sandbox.succeeds(&format!(
        "score {TASK} --raw --task t.jsonl --free-answers --no-floor --candidate env.TYPO=1"
    ));
    assert_says(&ran.stderr, "t: --raw gives only the user's last message");
    assert_says(&ran.stderr, "--free-answers has no effect");
    assert_says(&ran.stderr, "gives exactly the figures of the reference");
}

#[test]
fn an_answer_that_is_cut_off_has_no_last_number() {
    let sandbox = Sandbox::new();
    sandbox.write_lines("t.jsonl", [json!({ "prompt": "1 + 1?", "number": 2 })]);
    let record = sandbox.json(&format!(
        "score {TASK} --task t.jsonl --no-floor --candidate {Q4}"
    ));
    assert_eq!(task(&record)["per_item"][0]["grade"], "no_answer");
}
