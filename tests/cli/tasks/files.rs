//! Tasks' files, as data sets and people save them.

use super::{TASK, questions, task};
use crate::sandbox::*;
use refract::internals::input::data::json;
use refract::internals::input::tasks::{Body, Choice, items_of};
use serde_json::{Value, json};

fn choice(row: Value) -> Choice {
    let rows = json::items(&row.to_string()).unwrap();
    match items_of(rows, "", &mut Vec::new()).unwrap().remove(0).body {
        Body::Choice(choice) => choice,
        Body::Written(_) => panic!("{row} is no choice"),
    }
}

/// What is scored for the right answer, with a bar where its context ends.
fn right_text(row: Value) -> String {
    let choice = choice(row);
    let right = &choice.options[choice.right];
    format!("{}|{}", right.context, right.ending)
}

#[test]
fn each_data_set_gets_the_harnesss_texts() {
    let arc = json!({
        "question": "Why?", "choices": { "text": ["so", "no"], "label": ["1", "2"] }, "answerKey": "2",
    });
    assert_eq!(right_text(arc), "Question: Why?\nAnswer:|no");

    let piqa = json!({ "goal": "Dry it", "sol1": "wet", "sol2": "heat ", "label": 1 });
    assert_eq!(right_text(piqa), "Question: Dry it\nAnswer:|heat ");

    let hellaswag = json!({
        "activity_label": "Tea", "ctx_a": "[header] Boil [title] Pour.", "ctx_b": "then TOM",
        "endings": ["a", " waits [step] a bit"], "label": "1",
    });
    assert_eq!(
        right_text(hellaswag),
        "Tea: Boil. Pour. Then tom|waits a bit"
    );

    let mmlu = json!({ "question": " 1+1? ", "subject": "basic_sums", "choices": ["1", "2"], "answer": 1 });
    assert_eq!(
        right_text(mmlu),
        "The following are multiple choice questions (with answers) about basic sums.\n\n\
         1+1?\nA. 1\nB. 2\nAnswer:|B"
    );

    let winogrande =
        json!({ "sentence": "So _ won. ", "option1": "Al", "option2": "Bo", "answer": "2" });
    assert_eq!(right_text(winogrande), "So Bo|won.");
}

#[test]
fn an_answer_is_a_text_a_letter_or_a_number() {
    for answer in [
        json!("blue"),
        json!("B"),
        json!("b"),
        json!(1),
        json!("1.0"),
    ] {
        let row = json!({ "question": "Sky?", "choices": ["red", "blue"], "answer": answer });
        assert_eq!(choice(row).right, 1, "{answer}");
    }
}

fn score(file: &str) -> String {
    format!("score {TASK} --no-floor --candidate {Q4} --task {file}")
}

#[test]
fn every_format_gives_the_same_figures() {
    let sandbox = Sandbox::new();
    let rows = [
        json!({ "question": "Is it \"big\", é?", "choices": ["it's so", "no"], "answer": "B" }),
        json!({ "question": "Two\nlines?", "choices": ["a; b", "c", "d"], "answer": 2 }),
    ];
    sandbox.write_lines("t.jsonl", rows.clone());
    sandbox.write("t.json", format!("{:#}", json!({ "data": rows })));
    let as_pandas = "question,choices,answer\n\"Is it \"\"big\"\", é?\",\"[\"\"it's so\"\", 'no']\",B\n\
                     \"Two\nlines?\",\"['a; b', 'c', 'd']\",2\n";
    sandbox.write("t.csv", as_pandas);
    let as_spreadsheet = "\u{feff}Question;A;B;C;Answer\r\n\"Is it \"\"big\"\", é?\";it's so;no;;no\r\n\
                          \"Two\nlines?\";\"a; b\";c;d;C\r\n;;;;\r\n";
    sandbox.write("sheet.CSV", as_spreadsheet);

    let expected = task(&sandbox.json(&score("t.jsonl"))).clone();
    for file in ["t.json", "t.csv", "sheet.CSV"] {
        let record = sandbox.json(&score(file));
        assert_eq!(task(&record)["per_item"], expected["per_item"], "{file}");
        assert_eq!(task(&record)["sha256"], expected["sha256"], "{file}");
    }
}

#[test]
fn a_faulty_item_is_reported_with_its_file_and_row() {
    let sandbox = Sandbox::new();
    let sound = json!({ "goal": "a", "sol1": "b", "sol2": "c", "label": 0 });
    let faults = [
        (
            json!({ "goal": "a", "sol1": "b", "label": 0 }),
            "it has no `sol2`",
        ),
        (
            json!({ "goal": "d", "sol1": "b", "sol2": "c", "label": 2 }),
            "`label` is `2`, which is out of range",
        ),
        (
            json!({ "goal": "d", "sol1": "b", "sol2": "c", "label": -1 }),
            "`label` is `-1`, which is out of range",
        ),
        (
            json!({ "goal": prose(40_000), "sol1": "b", "sol2": "c", "label": 0 }),
            "it takes",
        ),
    ];
    for (row, cause) in faults {
        sandbox.write_lines("t.jsonl", [sound.clone(), row]);
        sandbox.refuses(&score("t.jsonl"), &format!("t.jsonl: line 2: {cause}"));
    }

    let others = [
        (json!({ "title": "a" }), "its columns (title) are no task's"),
        (
            json!({ "question": "a", "choices": ["1", "2"], "answer": 1 }),
            "one choice's text and another's place",
        ),
        (
            json!({ "prompt": "a", "pattern": "(" }),
            "not a regular expression",
        ),
        (
            json!({ "question": "a", "subject": "b", "choices": ["1", "2"], "answer": "1" }),
            "one choice's text and another's place",
        ),
        (json!({ "prompt": "a", "number": "1,5" }), "not a number"),
        (
            json!({ "prompt": "a", "number": 1, "exact": "1" }),
            "keep one",
        ),
        (
            json!({ "prompt": "a", "call": { "name": "f" } }),
            "has no `tools`",
        ),
        (
            json!({ "prompt": "a", "schema": { "$ref": "other.json" } }),
            "stands alone",
        ),
        (
            json!({ "question": "a", "function": [{ "name": "f" }] }),
            "t-answers.jsonl",
        ),
    ];
    for (row, cause) in others {
        sandbox.write_lines("t.jsonl", [row]);
        sandbox.refuses(&score("t.jsonl"), cause);
    }
    sandbox.refuses(&score("embedded:jsno"), "did you mean `json`?");
}

#[test]
fn duplicates_count_once_and_fewer_items_are_a_sample_of_more() {
    let sandbox = Sandbox::new();
    sandbox.write_lines("t.jsonl", questions(40).into_iter().chain(questions(5)));
    let ran = sandbox.succeeds(&format!("{} --json", score("t.jsonl")));
    assert_eq!(task(&ran.json())["items"], 40);
    assert_says(
        ran.stderr,
        "5 of 45 items repeat an earlier one, first at t.jsonl: line 41",
    );

    let drawn = |count: usize| {
        let record = sandbox.json(&format!("{} --items {count}", score("t.jsonl")));
        column(&task(&record)["per_item"], "index")
    };
    let few = drawn(5);
    let more = drawn(20);
    assert!(
        few.iter().all(|index| more.contains(index)),
        "{few:?} {more:?}"
    );
    assert_ne!(few, [0, 1, 2, 3, 4]);
}

#[test]
fn the_leaderboards_answers_are_found_beside_its_questions() {
    let sandbox = Sandbox::new();
    let function = json!([{ "name": "add", "parameters": { "type": "dict" } }]);
    let question = json!([[{ "role": "user", "content": "Add 2." }]]);
    sandbox.write_lines(
        "b.jsonl",
        [json!({ "id": "x", "question": question, "function": function })],
    );
    let answer = json!({ "id": "x", "ground_truth": [{ "add": { "n": [2, ""] } }] });
    sandbox.write_lines("b-answers.jsonl", [answer]);

    for files in ["b.jsonl", "b.jsonl --task b-answers.jsonl"] {
        let record = sandbox.json(&score(files));
        assert_eq!(
            task(&record)["per_item"][0]["texts"]["expected"],
            "add(n=2 or absent)"
        );
    }
}
