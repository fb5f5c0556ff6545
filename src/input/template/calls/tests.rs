//! Templates in each style that models use, written for these tests.

use super::*;
use crate::input::conversation::{Conversation, Message};
use crate::input::template::Template;
use serde_json::json;

/// How each template spells `call`, whose arguments are `given`.
const STYLES: [&str; 8] = [
    r#"<tool_call>
{"name": "{{ call.name }}", "arguments": {{ given | tojson }}}
</tool_call>"#,
    r#"{"name": "{{ call.name }}", "parameters": {{ given | tojson }}}"#,
    r#"<|ACT|>[{"tool_name": "{{ call.name }}", "with": {{ given | tojson }}}]<|END|>"#,
    r#"[CALLS]{{ call.name }}[ARGS]{{ given | tojson }}"#,
    r#"<call>
<function={{ call.name }}>
{% for key, value in given.items() %}<parameter={{ key }}>
{{ value if value is string else value | tojson }}
</parameter>
{% endfor %}</function>
</call>"#,
    r#"<invoke name="{{ call.name }}">{% for key, value in given.items() %}
<parameter name="{{ key }}">{{ value if value is string else value | tojson }}</parameter>
{%- endfor %}</invoke>"#,
    r#"<|calls|>[{{ call.name }}({% for key, value in given.items() %}{{ key }}={{ value | tojson }}
{{- ", " if not loop.last }}{% endfor %})]<|end|>"#,
    r#"<|call>call:{{ call.name }}{{ "{" }}{% for key, value in given.items() %}{{ key }}:
{%- if value is string %}<|q|>{{ value }}<|q|>{% else %}{{ value | tojson }}{% endif %}
{{- "," if not loop.last }}{% endfor %}}<call|>"#,
];

fn template(style: &str) -> Template {
    let source = format!(
        "{{% for message in messages %}}<|{{{{ message.role }}}}|>{{{{ message.content }}}}\
         {{% for whole in message.tool_calls %}}\
         {{% set call = whole.function %}}{{% set given = call.arguments %}}{style}\
         {{% endfor %}}<|over|>{{% endfor %}}"
    );
    Template::new(&source, Default::default()).unwrap()
}

/// What a model would write to make these calls.
fn written(template: &Template, calls: &[Call]) -> String {
    let turn = Message {
        tool_calls: calls.into(),
        ..Message::assistant("")
    };
    let rendered = template.render(&Conversation::of([turn])).unwrap();
    rendered
        .replace("<|assistant|>", "")
        .replace("<|over|>", "")
}

fn weather(days: Value, hours: Value) -> Call {
    let arguments = json!({ "city": "San José, CR", "days": days, "hours": hours });
    Call::new("weather.get", arguments)
}

#[test]
fn what_a_template_writes_is_read_back() {
    let calls = [
        weather(json!(3), json!([6, 18])),
        Call::new("now", json!({})),
    ];
    for style in STYLES {
        let template = template(style);
        let shape = CallShape::learn(&template).unwrap();
        assert_ne!(shape, CallShape::AnyJson, "{style}");

        let mut expected = calls.to_vec();
        if shape.has_untyped_arguments() {
            expected[0] = weather(json!("3"), json!("[6, 18]"));
        }
        let answer = written(&template, &calls);
        assert_eq!(shape.read(&answer), Called::Calls(expected), "{shape:?}");
    }
}

#[test]
fn a_call_that_is_cut_off_is_unreadable_and_prose_is_no_call() {
    for style in STYLES {
        let template = template(style);
        let shape = CallShape::learn(&template).unwrap();
        let answer = written(&template, &[weather(json!(3), json!(18))]);
        let cut_off = &answer[..answer.rfind("18").unwrap() + 1];
        assert_eq!(shape.read(cut_off), Called::Unreadable, "{cut_off}");
        assert_eq!(shape.read("It is sunny."), Called::Nothing, "{style}");
    }
}

#[test]
fn json_without_the_templates_marker_is_unreadable() {
    let shape = CallShape::learn(&template(STYLES[0])).unwrap();
    let bare = r#"{"name": "now", "arguments": {}}"#;
    assert_eq!(shape.read(bare), Called::Unreadable);
}

#[test]
fn a_template_without_calls_takes_the_json_after_any_marker() {
    let shape = CallShape::learn(&template("")).unwrap();
    assert_eq!(shape, CallShape::AnyJson);

    let now = Called::Calls(vec![Call::new("now", json!({ "zone": 1 }))]);
    let call = r#"{"name": "now", "arguments": {"zone": 1}}"#;
    assert_eq!(shape.read(&format!("I use {{x}}: <|go|>[{call}]")), now);
    assert_eq!(shape.read(&format!("Sure:\n```json\n{call}\n```")), now);
    assert_eq!(shape.read(&format!("<|go|>[{call}")), Called::Unreadable);
}

#[test]
fn a_call_that_a_server_would_reject_is_unreadable() {
    let shape = CallShape::learn(&template(STYLES[0])).unwrap();
    for json in [
        r#"{"name": "f", "arguments": {"a": 1}}}"#,
        r#"{"name": "f", "args": {"a": 1}}"#,
        r#"{name: "f"}"#,
    ] {
        let answer = format!("<tool_call>\n{json}\n</tool_call>");
        assert_eq!(shape.read(&answer), Called::Unreadable, "{json}");
    }
}

#[test]
fn braces_in_prose_start_no_call() {
    let prose = r"The area is \frac{1}{2} of \boxed{50}.";
    assert_eq!(CallShape::AnyJson.read(prose), Called::Nothing);
    let then_call = format!(r#"{prose} {{"name": "now"}}"#);
    assert_eq!(
        CallShape::AnyJson.read(&then_call),
        Called::Calls(vec![Call::new("now", json!({}))])
    );
}

#[test]
fn one_opening_may_list_several_calls() {
    let shape = CallShape::learn(&template(STYLES[6])).unwrap();
    let calls = vec![
        Call::new("f", json!({ "a": "x" })),
        Call::new("now", json!({})),
        Call::new("g", json!({ "b": 1 })),
    ];
    let answer = r#"<|calls|>[f(a="x"), now(), g(b=1)]<|end|>"#;
    assert_eq!(shape.read(answer), Called::Calls(calls));
}

#[test]
fn a_name_may_stand_only_in_the_id() {
    let style = "<|begin|>{{ whole.id }}<|with|>{{ given | tojson }}<|end|>";
    let shape = CallShape::learn(&template(style)).unwrap();
    let answer = r#"<|begin|>functions.greet:0<|with|>{"name": "Al"}<|end|>"#;
    let call = Call::new("greet", json!({ "name": "Al" }));
    assert_eq!(shape.read(answer), Called::Calls(vec![call]));
}
