//! Values, filters and tests as Python's Jinja has them, where minijinja's differ.

mod arguments;
mod json;
mod printing;

pub use json::JsonStyle;

use minijinja::value::{Rest, Value, ValueKind, from_args};
use minijinja::{Environment, Error};
use printing::{representation, text};

/// The name of a filter that turns lists and dictionaries into text, and leaves all else as it is.
pub const SPELL_CONTAINERS: &str = "spell_containers";
/// How many spaces Jinja's `indent` puts in, unless it is told otherwise.
const DEFAULT_INDENT: usize = 4;

/// Makes an environment print, filter and test values as Python's Jinja does.
pub fn install(environment: &mut Environment) {
    environment.set_formatter(|out, _, value| Ok(out.write_str(&text(value))?));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);

    environment.add_filter(SPELL_CONTAINERS, spell_containers);
    environment.add_filter("string", |value: Value| text(&value));
    environment.add_filter("safe", |value: Value| text(&value));
    environment.add_filter("pprint", |value: Value| representation(&value));
    environment.add_filter("upper", |value: Value| text(&value).to_uppercase());
    environment.add_filter("lower", |value: Value| text(&value).to_lowercase());
    environment.add_filter("replace", replace);
    environment.add_filter("trim", trim);
    environment.add_filter("join", join);
    environment.add_filter("indent", indent);
    environment.add_filter("tojson", json::to_json);
    environment.add_filter("e", escape);
    environment.add_filter("escape", escape);
    environment.add_filter("length", length);
    environment.add_filter("count", length);
    environment.add_filter("items", items);

    environment.add_test("iterable", is_iterable);
    environment.add_test("sequence", is_iterable);
    environment.add_test("number", is_number);
}

fn is_container(value: &Value) -> bool {
    matches!(
        value.kind(),
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map
    )
}

fn is_iterable(value: Value) -> bool {
    is_container(&value) || matches!(value.kind(), ValueKind::String | ValueKind::Undefined)
}

/// In Python, `True` and `False` are numbers too.
fn is_number(value: Value) -> bool {
    matches!(value.kind(), ValueKind::Number | ValueKind::Bool)
}

fn spell_containers(value: Value) -> Value {
    if is_container(&value) {
        text(&value).into()
    } else {
        value
    }
}

fn replace(value: Value, old: String, new: Value, most: Option<usize>) -> String {
    text(&value).replacen(&old, &text(&new), most.unwrap_or(usize::MAX))
}

fn trim(value: Value, characters: Option<String>) -> String {
    let text = text(&value);
    match characters {
        Some(characters) => text.trim_matches(|c| characters.contains(c)).into(),
        None => text.trim().into(),
    }
}

fn join(value: Value, given: Rest<Value>) -> Result<String, Error> {
    let arguments = arguments::in_order(&given, &["d", "attribute"])?;
    let (separator, attribute): (Option<String>, Option<&str>) = from_args(&arguments)?;
    let mut texts = Vec::new();
    for item in value.try_iter()? {
        let shown = match attribute {
            Some(name) => item.get_attr(name)?,
            None => item,
        };
        texts.push(text(&shown));
    }
    Ok(texts.join(&separator.unwrap_or_default()))
}

/// Unlike minijinja's, it keeps a last line break.
fn indent(value: Value, given: Rest<Value>) -> Result<String, Error> {
    let arguments = arguments::in_order(&given, &["width", "first", "blank"])?;
    let (width, first, blank): (Option<usize>, Value, Value) = from_args(&arguments)?;

    let margin = " ".repeat(width.unwrap_or(DEFAULT_INDENT));
    let mut lines = Vec::new();
    for (number, line) in text(&value).split('\n').enumerate() {
        let is_indented = match number {
            0 => first.is_true(),
            _ => blank.is_true() || !line.is_empty(),
        };
        if is_indented {
            lines.push(format!("{margin}{line}"));
        } else {
            lines.push(line.into());
        }
    }
    Ok(lines.join("\n"))
}

fn escape(value: Value) -> String {
    // The ampersand goes first, since every entity holds one.
    text(&value)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&#34;")
        .replace('\'', "&#39;")
}

/// Unlike minijinja's, it takes an undefined value for an empty one.
fn length(value: Value) -> Result<usize, Error> {
    if value.is_undefined() {
        return Ok(0);
    }
    minijinja::filters::length(&value)
}

/// Unlike minijinja's, it takes an undefined value for an empty one.
fn items(value: Value) -> Result<Value, Error> {
    if value.is_undefined() {
        return Ok(Vec::<Value>::new().into());
    }
    minijinja::filters::items(&value)
}

#[cfg(test)]
mod tests {
    use crate::input::template::jinja::Jinja;

    /// The right-hand sides are what Jinja 3.1 prints in Python.
    #[test]
    fn values_print_as_in_python() {
        let cases = [
            (r#"{{ {"a": "b"}|string }}"#, "{'a': 'b'}"),
            (
                r#"{{ ["it's", 'a"\'', none, true, 1.0, "é\n"] }}"#,
                r#"["it's", 'a"\'', None, True, 1.0, 'é\n']"#,
            ),
            (
                r#"{{ "x" ~ {"a": [1]}.a ~ ["b"]|list ~ 2 * 3 if true }}"#,
                "x[1]['b']6",
            ),
            (
                r#"{{ [["a"], 0.00001, 1e20]|join("; ") }}"#,
                "['a']; 1e-05; 1e+20",
            ),
            (r#"{{ {"a": "b"}|trim|upper }}"#, "{'A': 'B'}"),
            (
                r#"{{ {"b": [0.00001, "é"], "a": {}}|tojson }}"#,
                r#"{"b": [1e-05, "é"], "a": {}}"#,
            ),
            (
                concat!(
                    r#"{{ {"b": "é", "a": 1}"#,
                    r#"|tojson(sort_keys=true, ensure_ascii=true, separators=(",", ":")) }}"#,
                ),
                r#"{"a":1,"b":"\u00e9"}"#,
            ),
            (
                r#"{{ {"a": [1]}|tojson(indent=1) }}"#,
                "{\n \"a\": [\n  1\n ]\n}",
            ),
            (
                "{{ none is iterable }} {{ 'a' is sequence }} {{ absent|length }}",
                "False True 0",
            ),
            (r#"{{ "a/'<"|e }}"#, "a/&#39;&lt;"),
            (
                r#"{{ "a\n\nb\n"|indent(2) }}|{{ "c"|indent(first=true) }}"#,
                "a\n\n  b\n|    c",
            ),
        ];
        for (source, in_python) in cases {
            let template = Jinja::compile(source).unwrap();
            let printed = template.render(&Default::default()).unwrap();
            assert_eq!(printed, in_python, "{source}");
        }
    }

    /// The right-hand sides are what Jinja 3.1 prints with the `tojson` of transformers.
    #[test]
    fn arguments_go_by_place_or_by_name() {
        let cases = [
            (r#"[1, 2]|join(d="-")"#, Some("1-2")),
            (r#"[{"a": 1}, {"a": 2}]|join("-", "a")"#, Some("1-2")),
            (r#"[{"a": 1}, {"a": 2}]|join(attribute="a")"#, Some("12")),
            (r#"["é"]|tojson(2)"#, Some(r#"["\u00e9"]"#)),
            (r#"["é"]|tojson(false, 1)"#, Some("[\n \"é\"\n]")),
            (r#"["é"]|tojson(indent=none)"#, Some(r#"["é"]"#)),
            (
                r#"{"b": 1, "a": 2}|tojson(0, none, (";", "="), 1)"#,
                Some(r#"{"a"=2;"b"=1}"#),
            ),
            (r#""a\n\nb"|indent(1, true, true)"#, Some(" a\n \n b")),
            (r#"[1, 2]|join("-", d="+")"#, None),
            (r#"[1, 2]|join(separator="-")"#, None),
            ("1|tojson(0, none, none, 0, 0)", None),
        ];
        for (expression, in_python) in cases {
            let template = Jinja::compile(&format!("{{{{ {expression} }}}}")).unwrap();
            let printed = template.render(&Default::default()).ok();
            assert_eq!(printed.as_deref(), in_python, "{expression}");
        }
    }
}
