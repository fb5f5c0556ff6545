//! Items as their files have them, against answers as models write them.

use super::*;
use crate::input::data::json;
use crate::input::tasks::{Body, items_of};
use serde_json::json;

#[track_caller]
fn assert_grades(item: Value, cases: &[(&str, Grade)]) {
    let rows = json::items(&item.to_string()).unwrap();
    let Body::Written(written) = items_of(rows, "", &mut Vec::new()).unwrap().remove(0).body else {
        panic!("it is no choice")
    };
    for (answer, expected) in cases {
        let found = grade(answer, "", &written.expected, &AnswerForm::default()).unwrap();
        assert_eq!(found, *expected, "{answer}");
    }
}

#[test]
fn the_last_number_counts_however_it_is_written() {
    let cases = [
        ("It costs $1,250.50.", 1250.5),
        ("16 - 3 = 13, so 13-4", 4.0),
        ("a loss of -$20", -20.0),
        ("\\boxed{-7}", -7.0),
        ("(2+3)-1", 1.0),
        (r"\boxed{1{,}070{,}000}", 1_070_000.0),
        (r"\$70,\!000", 70_000.0),
        (r"70\,000", 70_000.0),
        ("1,2,3", 3.0),
        ("12,3456", 3456.0),
        ("about .5", 0.5),
        ("Done.18", 18.0),
    ];
    for (text, number) in cases {
        assert_eq!(last_number(text), Some(number), "{text}");
    }
    assert_eq!(last_number("none"), None);
}

#[test]
fn only_what_follows_the_reasoning_is_an_answer() {
    assert_grades(
        json!({ "question": "?", "answer": "9 * 2 = 18\n#### 1,800" }),
        &[
            ("<think>17</think>1800.00", Grade::Right),
            ("<think>1800</think>I cannot say.", Grade::Wrong),
            ("<think>1800", Grade::NoAnswer),
        ],
    );
}

#[test]
fn a_text_must_be_whole_and_a_pattern_may_be_anywhere() {
    let cases = [(" Paris\n", Grade::Right), ("It is Paris", Grade::Wrong)];
    assert_grades(json!({ "prompt": "?", "answer": "Paris" }), &cases);
    let cases = [("It is paris.", Grade::Right), ("Parisian", Grade::Wrong)];
    assert_grades(
        json!({ "prompt": "?", "pattern": r"(?i)\bparis\b" }),
        &cases,
    );
}

#[test]
fn json_is_valid_then_fits_its_schema_then_is_right() {
    let schema = json!({ "required": ["age"], "properties": { "age": { "type": "integer" } } });
    assert_grades(
        json!({ "prompt": "?", "schema": schema, "json": { "age": 7 } }),
        &[
            ("Here:\n```json\n{\"age\": 7.0}\n```\nBye", Grade::Right),
            (r#"{"age": 8}"#, Grade::Wrong),
            (r#"{"age": "7"}"#, Grade::BreaksSchema),
            (r#"{"age": 7,}"#, Grade::InvalidJson),
            (r#"Sure: {"age": 7}"#, Grade::InvalidJson),
        ],
    );
    let cases = [(r#"["```a```"]"#, Grade::Right), ("42", Grade::InvalidJson)];
    assert_grades(json!({ "prompt": "?", "json": true }), &cases);
}

#[test]
fn a_call_needs_its_name_and_exactly_its_arguments() {
    let call = json!({ "name": "f", "arguments": { "city": "Oslo", "days": 3 } });
    let twice = format!("[{call}, {call}]");
    assert_grades(
        json!({ "prompt": "?", "tools": [{ "name": "f" }], "call": call }),
        &[
            (
                r#"{"name": "f", "arguments": {"days": 3.0, "city": "Oslo"}}"#,
                Grade::Right,
            ),
            (
                r#"{"name": "g", "arguments": {"days": 3, "city": "Oslo"}}"#,
                Grade::Wrong,
            ),
            (
                r#"{"name": "f", "arguments": {"days": "3", "city": "Oslo"}}"#,
                Grade::Wrong,
            ),
            (
                r#"{"name": "f", "arguments": {"days": 3, "city": "oslo"}}"#,
                Grade::Wrong,
            ),
            (
                r#"{"name": "f", "arguments": {"city": "Oslo"}}"#,
                Grade::Wrong,
            ),
            (&twice, Grade::Wrong),
            (r#"{"name": "f", "arguments": {"#, Grade::UnreadableCall),
            ("It will rain.", Grade::NoCall),
        ],
    );
}

#[test]
fn the_leaderboards_answers_allow_several_values_and_spellings() {
    let item = json!({
        "question": [[{ "role": "user", "content": "?" }]],
        "function": [{ "name": "f", "parameters": { "type": "dict", "required": ["to"] } }],
        "ground_truth": [{ "f": {
            "to": ["New York", "NYC", ""], "unit": ["", "km"], "by": ["", { "way": ["rail", ""] }],
        } }],
    });
    let call = |arguments: &str| format!(r#"{{"name": "f", "arguments": {{{arguments}}}}}"#);
    assert_grades(
        item,
        &[
            (&call(r#""to": "new-york""#), Grade::Right),
            (
                &call(r#""to": "NYC", "unit": "KM", "by": {"way": "Rail"}"#),
                Grade::Right,
            ),
            (&call(r#""to": "NYC", "by": {"way": "air"}"#), Grade::Wrong),
            (&call(r#""to": "NYC", "fast": true"#), Grade::Wrong),
            (&call(r#""unit": "km""#), Grade::Wrong),
        ],
    );
}
