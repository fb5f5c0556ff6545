//! Tasks' files, and the answers that models write.

use super::driver::fuzz_text;
use refract::internals::input::template::Template;
use refract::internals::input::{self, data};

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
        let read = |rows| input::tasks::items_of(rows, "f", &mut Vec::new());
        let of_table = data::table::items(table).and_then(read);
        let of_lines = data::json::items(lines).and_then(read);
        of_table.is_ok() && of_lines.is_ok()
    });
}

#[test]
fn tool_calls() {
    let source = "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}\
                  <|c|>{{ c.function.name }}({% for k, v in c.function.arguments.items() %}\
                  {{ k }}={{ v | tojson }}{{ ',' if not loop.last }}{% endfor %}){% endfor %}{% endfor %}";
    let template = Template::new(source, Default::default()).unwrap();
    let learned = input::template::AnswerForm::learn(&template).unwrap().calls;
    let sound = r#"<|c|>f(é='é',b=[1, {"c": None}]) <|j|>[{"name": "f", "arguments": {}}]"#;
    fuzz_text("calls", sound, |text| {
        let _ = input::template::CallShape::AnyJson.read(text);
        matches!(learned.read(text), input::template::Called::Calls(_))
    });
}
