//! Values, filters and tests as Python's Jinja has them, where minijinja's differ.

use minijinja::value::{Kwargs, Value, ValueKind};
use minijinja::{Environment, Error, State};
use std::fmt::Write;

/// The name of a filter that turns lists and dictionaries into text, and leaves all else as it is.
pub const SPELL_CONTAINERS: &str = "spell_containers";

pub fn install(environment: &mut Environment) {
    environment.set_formatter(|out, _, value| Ok(out.write_str(&text(value))?));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter(SPELL_CONTAINERS, |value: Value| {
        if is_container(&value) {
            text(&value).into()
        } else {
            value
        }
    });
    environment.add_filter("string", |value: Value| text(&value));
    environment.add_filter("safe", |value: Value| text(&value));
    environment.add_filter("pprint", |value: Value| representation(&value));
    environment.add_filter("upper", |value: Value| text(&value).to_uppercase());
    environment.add_filter("lower", |value: Value| text(&value).to_lowercase());
    environment.add_filter("replace", replace);
    environment.add_filter("trim", trim);
    environment.add_filter("join", join);
    environment.add_filter("indent", indent);
    environment.add_filter("tojson", to_json);
    for name in ["e", "escape"] {
        environment.add_filter(name, escape);
    }
    for name in ["length", "count"] {
        environment.add_filter(name, length);
    }
    environment.add_filter("items", |value: Value| {
        if value.is_undefined() {
            Ok(Vec::<Value>::new().into())
        } else {
            minijinja::filters::items(&value)
        }
    });
    for name in ["iterable", "sequence"] {
        environment.add_test(name, |value: Value| {
            is_container(&value) || matches!(value.kind(), ValueKind::String | ValueKind::Undefined)
        });
    }
    environment.add_test("number", |value: Value| {
        matches!(value.kind(), ValueKind::Number | ValueKind::Bool)
    });
}

fn is_container(value: &Value) -> bool {
    matches!(
        value.kind(),
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map
    )
}

fn as_float(value: &Value) -> Option<f64> {
    let is_float = value.is_number() && !value.is_integer();
    f64::try_from(value.clone()).ok().filter(|_| is_float)
}

/// A list's items, or a dictionary's keys.
fn members(value: &Value) -> impl Iterator<Item = Value> + use<> {
    value.try_iter().into_iter().flatten()
}

/// Python's `str`.
fn text(value: &Value) -> String {
    match value.as_str() {
        Some(text) => text.into(),
        None => representation(value),
    }
}

/// Python's `repr`.
fn representation(value: &Value) -> String {
    match value.kind() {
        ValueKind::String => quoted(value.as_str().unwrap_or_default()),
        ValueKind::Seq | ValueKind::Iterable => {
            let items: Vec<String> = members(value).map(|item| representation(&item)).collect();
            format!("[{}]", items.join(", "))
        }
        ValueKind::Map => {
            let entry = |key: Value| {
                let item = value.get_item(&key).unwrap_or_default();
                format!("{}: {}", representation(&key), representation(&item))
            };
            format!(
                "{{{}}}",
                members(value).map(entry).collect::<Vec<_>>().join(", ")
            )
        }
        _ => as_float(value).map_or_else(|| value.to_string(), float),
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    let unprintable = crate::pattern!(r"[\p{C}\p{Z}--[ ]]");
    let escaped = text
        .replace('\\', r"\\")
        .replace(quote, &format!(r"\{quote}"));
    let escaped = unprintable.replace_all(&escaped, |found: &regex::Captures| {
        match found[0].chars().next().map_or(0, u32::from) {
            0x09 => r"\t".into(),
            0x0a => r"\n".into(),
            0x0d => r"\r".into(),
            code @ ..=0xff => format!(r"\x{code:02x}"),
            code @ ..=0xffff => format!(r"\u{code:04x}"),
            code => format!(r"\U{code:08x}"),
        }
    });
    format!("{quote}{escaped}{quote}")
}

/// Rust changes to an exponent at the same sizes, but Python writes it with a sign and two digits.
fn float(number: f64) -> String {
    let shortest = format!("{number:?}").to_lowercase();
    match shortest.split_once('e') {
        Some((digits, exponent)) => {
            format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
        }
        None => shortest,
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

fn join(value: Value, separator: Option<String>, options: Kwargs) -> Result<String, Error> {
    let attribute: Option<&str> = options.get("attribute")?;
    let mut texts = Vec::new();
    for item in value.try_iter()? {
        let item = attribute.map_or(Ok(item.clone()), |name| item.get_attr(name))?;
        texts.push(text(&item));
    }
    Ok(texts.join(&separator.unwrap_or_default()))
}

/// Unlike minijinja's, it keeps a last line break.
fn indent(
    value: Value,
    width: Option<usize>,
    first: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let margin = " ".repeat(width.or(options.get("width")?).unwrap_or(4));
    let indents_first = first.or(options.get("first")?).unwrap_or(false);
    let indents_blank = options.get::<Option<bool>>("blank")?.unwrap_or(false);
    let mut lines = Vec::new();
    for (number, line) in text(&value).split('\n').enumerate() {
        let is_indented = if number == 0 {
            indents_first
        } else {
            indents_blank || !line.is_empty()
        };
        lines.push(if is_indented {
            format!("{margin}{line}")
        } else {
            line.into()
        });
    }
    Ok(lines.join("\n"))
}

fn escape(_: &State, value: Value) -> String {
    let entities = [
        ("&", "&amp;"),
        ("<", "&lt;"),
        (">", "&gt;"),
        ("\"", "&#34;"),
        ("'", "&#39;"),
    ];
    entities.iter().fold(text(&value), |text, (sign, entity)| {
        text.replace(sign, entity)
    })
}

fn length(value: Value) -> Result<usize, Error> {
    if value.is_undefined() {
        Ok(0)
    } else {
        minijinja::filters::length(&value)
    }
}

/// The options of Python's `json.dumps`, with the defaults that transformers gives them.
pub struct JsonStyle {
    indent: Option<usize>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
    ensure_ascii: bool,
}

impl Default for JsonStyle {
    fn default() -> Self {
        Self {
            indent: None,
            item_separator: ", ".into(),
            key_separator: ": ".into(),
            sort_keys: false,
            ensure_ascii: false,
        }
    }
}

fn to_json(value: Value, options: Kwargs) -> Result<String, Error> {
    let mut style = JsonStyle {
        indent: options.get("indent")?,
        sort_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        ensure_ascii: options
            .get::<Option<bool>>("ensure_ascii")?
            .unwrap_or(false),
        ..JsonStyle::default()
    };
    if let Some([between_items, after_keys]) =
        options.get::<Option<Vec<String>>>("separators")?.as_deref()
    {
        style.item_separator = between_items.clone();
        style.key_separator = after_keys.clone();
    } else if style.indent.is_some() {
        style.item_separator = ",".into();
    }
    Ok(style.dump(&value, 0))
}

impl JsonStyle {
    pub fn dump(&self, value: &Value, depth: usize) -> String {
        match value.kind() {
            ValueKind::None | ValueKind::Undefined => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => representation(value),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = members(value)
                    .map(|item| self.dump(&item, depth + 1))
                    .collect();
                format!("[{}]", self.laid_out(items, depth))
            }
            ValueKind::Map => {
                let mut keys: Vec<Value> = members(value).collect();
                if self.sort_keys {
                    keys.sort();
                }
                let entry = |key: &Value| {
                    let item = self.dump(&value.get_item(key).unwrap_or_default(), depth + 1);
                    format!("{}{}{item}", self.string(&text(key)), self.key_separator)
                };
                format!(
                    "{{{}}}",
                    self.laid_out(keys.iter().map(entry).collect(), depth)
                )
            }
            _ => self.string(&text(value)),
        }
    }

    fn laid_out(&self, items: Vec<String>, depth: usize) -> String {
        let Some(indent) = self.indent.filter(|_| !items.is_empty()) else {
            return items.join(&self.item_separator);
        };
        let outer = format!("\n{}", " ".repeat(indent * depth));
        let inner = format!("{outer}{}", " ".repeat(indent));
        let separator = format!("{}{inner}", self.item_separator);
        format!("{inner}{}{outer}", items.join(&separator))
    }

    fn string(&self, text: &str) -> String {
        let json = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return json;
        }
        let mut ascii = String::new();
        for unit in json.encode_utf16() {
            match u8::try_from(unit).ok().filter(u8::is_ascii) {
                Some(byte) => ascii.push(byte.into()),
                None => drop(write!(ascii, r"\u{unit:04x}")),
            }
        }
        ascii
    }
}

#[cfg(test)]
mod tests {
    use super::super::jinja::Jinja;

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
                r#"{{ {"b": "é", "a": 1}|tojson(sort_keys=true, ensure_ascii=true, separators=(",", ":")) }}"#,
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
        for (source, printed) in cases {
            let template = Jinja::compile(source).unwrap();
            assert_eq!(
                template.render(&Default::default()).unwrap(),
                printed,
                "{source}"
            );
        }
    }
}
