//! Chat templates of every style, each shown by a small one in `tests/fixtures/templates`.

mod generator;

use crate::sandbox::*;
use generator::Sample;
use refract::internals::input::conversation::{Call, Conversation, Message};
use refract::internals::input::template::Template;
use refract::internals::input::{Part, omissions, spans};
use refract::internals::seeded;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::ops::Range;

/// Each template, with markup that it writes only around other speakers.
const STYLES: [(&str, &[&str]); 6] = [
    ("tags", &["<|im_start|>"]),
    ("channels", &["<|from|>user", "<|from|>tool"]),
    ("inner-replies", &["<turn>", "<reply>", "<replied>"]),
    ("text-arguments", &["<User>", "<Assistant>", "<output>"]),
    ("strict", &["[INST]", "[/INST]", "[RESULT]", "[/RESULT]"]),
    ("trailer", &["<OTHER>", "Be brief."]),
];

fn template(style: &str) -> Template {
    let source = fixture_text(&format!("templates/{style}.jinja"));
    Template::new(&source, Default::default()).unwrap()
}

/// A rendered conversation, with the part that each byte is scored as.
struct Scored {
    text: String,
    parts: Vec<Option<Part>>,
}

impl Scored {
    fn of(template: &Template, conversation: &Conversation) -> Self {
        let text = template.render(conversation).unwrap();
        let markers = template.thinking_markers().unwrap();
        let spans = spans::of_assistant(template, &markers, conversation, &text, text.len());
        let mut parts = vec![None; text.len()];
        for span in spans.unwrap() {
            parts[span.bytes].fill(Some(span.part));
        }
        Self { text, parts }
    }

    fn places_of(&self, word: &str) -> Vec<Range<usize>> {
        self.text
            .match_indices(word)
            .map(|(at, _)| at..at + word.len())
            .collect()
    }

    #[track_caller]
    fn assert_scored_as(&self, word: &str, expected: Option<Part>) {
        for place in self.places_of(word) {
            let parts = &self.parts[place];
            let all_match = parts.iter().all(|part| *part == expected);
            assert!(all_match, "{word} is {parts:?} in {}", self.text);
        }
    }
}

#[test]
fn all_that_the_assistant_wrote_is_scored_and_nothing_else_and_what_is_missing_is_reported() {
    for (style, others_markup) in STYLES {
        let template = template(style);
        for seed in 0..200 {
            let sample = Sample::draw(seeded::stream(seed, style));
            let scored = Scored::of(&template, &sample.conversation);
            let mut missing = BTreeSet::new();
            for word in sample.words {
                scored.assert_scored_as(&word.text, word.part);
                if !scored.text.contains(&word.text) {
                    missing.insert(word.if_missing);
                }
            }
            for markup in others_markup {
                scored.assert_scored_as(markup, None);
            }
            let reported = omissions::find(&template, &sample.conversation, Template::render);
            assert_eq!(reported.unwrap(), missing, "{style}: {}", scored.text);
        }
    }
}

fn question_with_call() -> Conversation {
    let calling = Message {
        reasoning: "Thought".into(),
        tool_calls: vec![Call::new("weather", json!({ "city": "Oslo" }))],
        ..Message::assistant("")
    };
    Conversation::of([
        Message::new("developer", "Rules"),
        Message::user("Question"),
        calling,
        Message::new("tool", "Reply"),
        Message::assistant("Answer"),
    ])
}

#[test]
fn each_template_gets_roles_calls_and_reasoning_as_it_wants_them() {
    for (style, _) in STYLES {
        let scored = Scored::of(&template(style), &question_with_call());
        let text = &scored.text;
        for said in [
            "Rules",
            "Question",
            r#"{"city": "Oslo"}"#,
            "Reply",
            "Answer",
        ] {
            assert_says(text, said);
        }
        let shows_reasoning = !["text-arguments", "strict"].contains(&style);
        assert_eq!(text.contains("Thought"), shows_reasoning, "{style}");
        let knows_developers = style == "channels";
        assert_eq!(text.contains("developer"), knows_developers, "{style}");
        let name_of_tool = text.find("weather").unwrap();
        assert_eq!(scored.parts[name_of_tool], Some(Part::ToolCall), "{style}");
    }
}

#[test]
fn a_needles_answer_starts_where_the_template_puts_an_answer() {
    let endings = [
        ("tags", "<|im_start|>assistant\n"),
        ("channels", "<|from|>assistant<|on|>answer<|says|>"),
        ("text-arguments", "<User>Question<Assistant>"),
        ("trailer", "<BOT><PLAN></PLAN>"),
    ];
    for (style, ending) in endings {
        let prompt = template(style).up_to_answer("Question").unwrap();
        assert!(prompt.ends_with(ending), "{style}: {prompt}");
    }
    let always_thinks =
        "{% for m in messages %}{{ m.content }}{{ '<think>' if m.role == 'user' }}{% endfor %}";
    let template = Template::new(always_thinks, Default::default()).unwrap();
    let prompt = template.up_to_answer("Question").unwrap();
    assert_eq!(prompt, "Question<think></think>\n");
}

/// Whether an answer to a plain question ends in the middle of its thinking.
fn is_still_thinking(template: &Template, answer: &str) -> bool {
    let question = Conversation::of([Message::user("Question")]);
    let prompt = template.prompt(&question).unwrap();
    let pairs = template.thinking_markers().unwrap();
    pairs.iter().any(|pair| pair.is_open_after(&prompt, answer))
}

#[test]
fn unfinished_thinking_is_known_by_the_templates_own_markers() {
    let cases = [
        ("tags", "<think>\nHm", "\n</think>\nYes"),
        (
            "channels",
            "<|on|>musing<|says|>Hm",
            "<|done|><|from|>assistant<|on|>answer<|says|>Yes",
        ),
        ("inner-replies", "<muse>Hm", "<mused>Yes"),
        ("text-arguments", "Hm", "</think>Yes"),
        ("trailer", "Hm", "</PLAN>Yes"),
    ];
    for (style, thought, rest) in cases {
        let template = template(style);
        assert!(is_still_thinking(&template, thought), "{style}");
        let finished = format!("{thought}{rest}");
        assert!(!is_still_thinking(&template, &finished), "{style}");
    }
}

/// A line of a data set. Its reasoning is 66, the tool's reply 77 and the answer 88.
fn conversation_with_call(argument: u32) -> Value {
    let arguments = format!(r#"{{"a":{argument}}}"#);
    let call = json!({ "function": { "name": "add", "arguments": arguments } });
    json!({ "messages": [
        { "role": "user", "content": "Go" },
        { "role": "assistant", "thinking": "66", "tool_calls": [call] },
        { "role": "tool", "content": "77" },
        { "role": "assistant", "content": "88" },
    ] })
}

#[test]
fn a_run_scores_calls_and_warns_of_text_that_the_template_drops() {
    let sandbox = Sandbox::new();
    sandbox.write_lines("calls.jsonl", [1, 2].map(conversation_with_call));
    sandbox.write("t.jinja", fixture("templates/text-arguments.jinja"));
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --corpus calls.jsonl --chat-template t.jinja \
         --per-token"
    ));
    let scored = scored_text(&record);
    assert_says(&scored, r#"<call>add<sep>{"a":1}</call>"#);
    assert_says(&scored, "88");
    assert_never_says(&scored, "7");
    let warnings = &record["warnings"];
    assert_says(warnings, "in 2 of 2 conversations, reasoning is missing");
}

#[test]
fn a_long_conversation_is_searched_only_as_far_as_it_is_kept() {
    let mut messages = Vec::new();
    for number in 0..1000 {
        messages.push(Message::user(format!("Q{number}")));
        messages.push(Message::assistant(format!("A{number}")));
    }
    let conversation = Conversation::of(messages);
    let template = template("tags");
    let text = template.render(&conversation).unwrap();
    let kept_bytes = text.find("Q3").unwrap();
    let found = spans::of_assistant(&template, &[], &conversation, &text, kept_bytes).unwrap();
    let answers: Vec<&str> = found.iter().map(|span| &text[span.bytes.clone()]).collect();
    assert_eq!(answers, ["A0", "A1", "A2"]);
}

#[test]
fn a_template_that_runs_away_is_stopped() {
    let sandbox = Sandbox::new();
    let ever_longer = "{% set s = namespace(x='ab') %}\
                       {% for _ in range(60) %}{% set s.x = s.x + s.x %}{% endfor %}{{ s.x }}";
    let ever_deeper = "{% set s = namespace(x='ab') %}\
                       {% for _ in range(100000) %}{% set s.x = [s.x] %}{% endfor %}{{ s.x }}";
    let endless = "{% set x = 'a' * 1000000 %}\
                   {% for a in x %}{% for b in x %}{% endfor %}{% endfor %}";
    let line = format!("score {SHORT} --candidate {Q4} --axes trajectory --chat-template t.jinja");
    for source in [ever_longer, ever_deeper, endless] {
        sandbox.write("t.jinja", source);
        sandbox.refuses(&line, "the chat template");
    }
}
