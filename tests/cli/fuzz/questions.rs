//! Tasks' files, and the answers that models write.

use super::driver::{fuzz_text, fuzz_texts};
use refract::internals::axis::task::grading::grade;
use refract::internals::input::tasks::{Body, Item, items_of, read_all};
use refract::internals::input::template::{AnswerForm, Template};
use refract::internals::input::{self, data};
use serde_json::json;

#[test]
fn tasks() {
    let sound = concat!(
        "question,choices,answer\n\"é, 1?\",\"['a', \"\"b\"\"]\",B\n|",
        r#"{"prompt": "a", "schema": {"type": "object"}, "json": "{'é': (1, None)}"}"#,
        "\n",
        r#"{"prompt": "b", "tools": [{"name": "f"}], "call": {"name": "f", "arguments": {"k": 1}}}"#,
    );
    fuzz_text("tasks", sound, |text| {
        let (table, lines) = text.split_once('|').unwrap_or((text, text));
        let read = |rows| items_of(rows, "f", &mut Vec::new());
        let of_table = data::table::items(table).and_then(read);
        let of_lines = data::json::items(lines).and_then(read);
        of_table.is_ok() && of_lines.is_ok()
    });
    fuzz_choices();
    fuzz_leaderboard();
}

fn items_in(text: &str) -> anyhow::Result<Vec<Item>> {
    items_of(data::json::items(text)?, "f", &mut Vec::new())
}

/// The layouts of ARC, PIQA, HellaSwag, MMLU, Winogrande and a spreadsheet.
fn fuzz_choices() {
    let choices = json!({ "text": ["so", "no"], "label": ["1", "2"] });
    let rows = [
        json!({ "question": "Why?", "choices": choices, "answerKey": "2" }),
        json!({ "goal": "Dry it", "sol1": "wet", "sol2": "heat", "label": 1 }),
        json!({
            "activity_label": "Tea", "ctx_a": "[header] Boil [title] Pour.", "ctx_b": "é TOM",
            "endings": ["a", " waits [step] a bit"], "label": "1",
        }),
        json!({ "question": "1+1?", "subject": "a_b", "choices": ["1", "2"], "answer": 1 }),
        json!({ "sentence": "So _ won.", "option1": "Al", "option2": "é", "answer": "2" }),
        json!({ "question": "Sky?", "A": "red", "B": "blue", "answer": "1.0" }),
    ];
    let sounds = rows.map(|row| row.to_string());
    fuzz_texts("choices", &sounds, |text| items_in(text).is_ok());
}

/// The Berkeley Function Calling Leaderboard's questions, with their answers in a second file.
fn fuzz_leaderboard() {
    let question = json!({
        "id": "q_0",
        "question": [[{ "role": "user", "content": "Add 2." }]],
        "function": [{ "name": "add", "parameters": { "type": "dict", "required": ["n"] } }],
    });
    let answer = json!({ "id": "q_0", "ground_truth": [{ "add": { "n": [2, ""] } }] });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("b.jsonl");
    let named = [path.display().to_string()];
    fuzz_text("bfcl", &format!("{question}|{answer}"), |text| {
        let (questions, answers) = text.split_once('|').unwrap_or((text, text));
        std::fs::write(&path, questions).unwrap();
        std::fs::write(folder.path().join("b-answers.jsonl"), answers).unwrap();
        read_all(&named, &mut Vec::new()).is_ok()
    });
}

#[test]
fn tool_calls() {
    let source = "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}\
                  <|c|>{{ c.function.name }}({% for k, v in c.function.arguments.items() %}\
                  {{ k }}={{ v | tojson }}{{ ',' if not loop.last }}{% endfor %}){% endfor %}{% endfor %}";
    let template = Template::new(source, Default::default()).unwrap();
    let learned = AnswerForm::learn(&template).unwrap().calls;
    let sound = r#"<|c|>f(é='é',b=[1, {"c": None}]) <|j|>[{"name": "f", "arguments": {}}]"#;
    fuzz_text("calls", sound, |text| {
        let _ = input::template::CallShape::AnyJson.read(text);
        matches!(learned.read(text), input::template::Called::Calls(_))
    });
}

/// Whether an item is followed by a bar and its right answer.
fn is_answered_rightly(text: &str) -> bool {
    let (item, answer) = text.split_once('|').unwrap_or((text, text));
    let Ok(items) = items_in(item) else {
        return false;
    };
    let Body::Written(written) = &items[0].body else {
        return false;
    };
    let graded = grade(answer, "", &written.expected, &AnswerForm::default());
    graded.is_ok_and(|found| found.name() == "right")
}

#[test]
fn grading() {
    let schema = json!({
        "$defs": { "count": { "type": "integer", "minimum": 0, "multipleOf": 1 } },
        "properties": { "age": { "$ref": "#/$defs/count" }, "name": { "pattern": "^A" } },
        "required": ["age"],
    });
    let of_leaderboard = json!({
        "question": "?",
        "function": [{ "name": "f" }],
        "ground_truth": [{ "f": { "to": ["New York", 2], "by": ["", { "way": ["rail", ""] }] } }],
    });
    let cases = [
        (
            json!({ "question": "?", "answer": "9 * 2\n#### -1,070.5" }),
            r"<think>17</think>é 3, so \boxed{-1{,}070.50}",
        ),
        (json!({ "prompt": "?", "exact": "é 1" }), " é 1"),
        (
            json!({ "prompt": "?", "pattern": "(?i)paris" }),
            "In Paris.",
        ),
        (
            json!({ "prompt": "?", "schema": schema, "json": { "age": 7, "name": "Al" } }),
            "Here:\n```json\n{\"age\": 7.0, \"name\": \"Al\"}\n```",
        ),
        (
            of_leaderboard,
            r#"{"name": "f", "arguments": {"to": "new-york", "by": {"way": "Rail"}}}"#,
        ),
    ];
    let sounds = cases.map(|(item, answer)| format!("{item}|{answer}"));
    fuzz_texts("grading", &sounds, is_answered_rightly);
}
