//! Values as Python and some chat templates spell them: JSON, but with other quotes, bare keys and
//! `True`. They are only ever read, never run.

use serde_json::{Map, Value};

/// As deep as serde_json goes.
const MOST_DEPTH: usize = 128;

/// The value that is the whole of `text`.
pub fn parse(text: &str) -> Option<Value> {
    let (value, rest) = take(text, None)?;
    rest.trim().is_empty().then_some(value)
}

/// The value at the start of `text`, and what follows it. `raw_quote` is a further mark that may
/// stand around a text, and inside which nothing is escaped.
pub fn take<'a>(text: &'a str, raw_quote: Option<&str>) -> Option<(Value, &'a str)> {
    let mut scanner = Scanner {
        rest: text,
        raw_quote,
    };
    let value = scanner.value(MOST_DEPTH)?;
    Some((value, scanner.rest))
}

struct Scanner<'text, 'quote> {
    rest: &'text str,
    raw_quote: Option<&'quote str>,
}

impl<'text> Scanner<'text, '_> {
    /// Takes `mark` if it comes next, after any spaces.
    fn skips(&mut self, mark: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(mark) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        let depth = depth.checked_sub(1)?;
        if let Some(text) = self.quoted() {
            return Some(text.into());
        }
        if self.skips("[") {
            return self.list("]", depth);
        }
        if self.skips("(") {
            return self.list(")", depth);
        }
        if self.skips("{") {
            return self.object(depth);
        }
        match self.word()? {
            "true" | "True" => Some(true.into()),
            "false" | "False" => Some(false.into()),
            "null" | "None" => Some(Value::Null),
            number => number.parse().ok().map(Value::Number),
        }
    }

    fn word(&mut self) -> Option<&'text str> {
        let text = self.rest.trim_start();
        let word = crate::pattern!(r"^[\w.+-]+").find(text)?.as_str();
        self.rest = &text[word.len()..];
        Some(word)
    }

    /// Takes nothing unless a whole text in quotes comes next.
    fn quoted(&mut self) -> Option<String> {
        let text = self.rest.trim_start();
        if let Some(quote) = self.raw_quote
            && let Some(inside) = text.strip_prefix(quote)
        {
            let (contents, rest) = inside.split_once(quote)?;
            self.rest = rest;
            return Some(contents.into());
        }

        let in_quotes = crate::pattern!(r#"(?s)^(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"#);
        let whole = in_quotes.find(text)?.as_str();
        let contents = unescaped(&whole[1..whole.len() - 1])?;
        self.rest = &text[whole.len()..];
        Some(contents)
    }

    fn list(&mut self, closing: &str, depth: usize) -> Option<Value> {
        let mut members = Vec::new();
        while !self.skips(closing) {
            members.push(self.value(depth)?);
            self.end_member(closing)?;
        }
        Some(members.into())
    }

    fn object(&mut self, depth: usize) -> Option<Value> {
        let mut fields = Map::new();
        while !self.skips("}") {
            let key = self.quoted().or_else(|| self.word().map(String::from))?;
            self.skips(":").then_some(())?;
            fields.insert(key, self.value(depth)?);
            self.end_member("}")?;
        }
        Some(fields.into())
    }

    /// Takes the comma after a member. Only the last may lack one.
    fn end_member(&mut self, closing: &str) -> Option<()> {
        let is_last = self.rest.trim_start().starts_with(closing);
        (is_last || self.skips(",")).then_some(())
    }
}

/// The text between two quotes. Its escapes are JSON's, and `\'`.
fn unescaped(inside: &str) -> Option<String> {
    let needs_respelling = crate::pattern!(r#"(?s)\\.|["\n\t]"#);
    let as_json = needs_respelling.replace_all(inside, |found: &regex::Captures| match &found[0] {
        r"\'" => "'".to_string(),
        "\"" => r#"\""#.into(),
        "\n" => r"\n".into(),
        "\t" => r"\t".into(),
        escape => escape.into(),
    });
    serde_json::from_str(&format!("\"{as_json}\"")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn pythons_spelling_is_read() {
        let parsed = parse(r#"{'a': ['it\'s', "b", (1, -2.5e3,)], c: True, 'd': None}"#);
        let expected = json!({ "a": ["it's", "b", [1, -2500.0]], "c": true, "d": null });
        assert_eq!(parsed, Some(expected));
    }

    #[test]
    fn a_templates_own_quote_escapes_nothing() {
        let taken = take(r#"[<q>a"\n<q>,2]}"#, Some("<q>"));
        assert_eq!(taken, Some((json!([r#"a"\n"#, 2]), "}")));
    }

    #[test]
    fn what_is_not_a_literal_is_refused() {
        let deep = "[".repeat(100_000);
        for text in [
            "['a' 'b']",
            "[1,",
            "{'a' 1}",
            "f(1)",
            "1 + 2",
            "'a",
            "",
            &deep,
        ] {
            assert_eq!(parse(text), None, "{text:.20}");
        }
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<i32>().prop_map(Value::from),
            any::<bool>().prop_map(Value::from),
            r#"[a'"\\\né ]{0,6}"#.prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                ("[a'\"]{0,2}", inner).prop_map(|(key, value)| json!({ key: value })),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(256))]

        #[test]
        fn all_json_reads_back(value in any_json()) {
            prop_assert_eq!(parse(&value.to_string()), Some(value.clone()));
            prop_assert_eq!(parse(&format!("{value:#}")), Some(value));
        }
    }
}
