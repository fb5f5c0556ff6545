//! Chat templates of every style, each shown by a small one in `tests/fixtures/templates`.

use crate::sandbox::*;
use rand::Rng;
use refract::internals::input::conversation::{Call, Conversation, Message};
use refract::internals::input::omissions::{self, Omission};
use refract::internals::input::template::Template;
use refract::internals::input::{Part, spans};
use refract::internals::seeded;
use serde_json::json;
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
    Template::new(
        &fixture_text(&format!("templates/{style}.jinja")),
        Default::default(),
    )
    .unwrap()
}

/// A word that stands once in a generated conversation.
struct Word {
    text: String,
    /// `None` for what the assistant did not write.
    part: Option<Part>,
    if_missing: Omission,
}

struct Generator {
    rng: seeded::Rng,
    words: Vec<Word>,
}

impl Generator {
    fn word(&mut self, part: Option<Part>, if_missing: Omission) -> String {
        let text = format!("w{}x", self.words.len());
        self.words.push(Word {
            text: text.clone(),
            part,
            if_missing,
        });
        text
    }

    fn said_by(&mut self, role: &str) -> Message {
        let part = (role == "assistant").then_some(Part::Answer);
        Message::new(role, self.word(part, Omission::Content(role.into())))
    }

    fn assistants_turn(&mut self, calls: usize) -> Message {
        let has_content = calls == 0 || self.rng.random_bool(0.4);
        let mut turn = if has_content {
            self.said_by("assistant")
        } else {
            Message::assistant("")
        };
        if self.rng.random_bool(0.5) {
            turn.reasoning = self.word(Some(Part::Reasoning), Omission::Reasoning);
        }
        for _ in 0..calls {
            let city = self.word(Some(Part::ToolCall), Omission::Call);
            turn.tool_calls
                .push(Call::new("weather", json!({ "city": city })));
        }
        turn
    }

    fn conversation(&mut self) -> Conversation {
        let mut conversation = Conversation::default();
        match self.rng.random_range(0..3) {
            0 => conversation.messages.push(self.said_by("system")),
            1 => conversation.messages.push(self.said_by("developer")),
            _ => {}
        }
        for _ in 0..self.rng.random_range(1..4) {
            conversation.messages.push(self.said_by("user"));
            for _ in 0..self.rng.random_range(0..3) {
                let calls = self.rng.random_range(1..3);
                conversation.messages.push(self.assistants_turn(calls));
                for _ in 0..calls {
                    conversation.messages.push(self.said_by("tool"));
                }
            }
            conversation.messages.push(self.assistants_turn(0));
        }
        if self.rng.random_bool(0.5) {
            let name = self.word(None, Omission::Tools);
            conversation.tools = Some(vec![
                json!({ "type": "function", "function": { "name": name } }),
            ]);
        }
        conversation
    }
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
        let mut parts = vec![None; text.len()];
        for span in
            spans::of_assistant(template, &markers, conversation, &text, text.len()).unwrap()
        {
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
            assert!(
                parts.iter().all(|part| *part == expected),
                "{word} is {parts:?} in {}",
                self.text
            );
        }
    }
}

#[test]
fn all_that_the_assistant_wrote_is_scored_and_nothing_else_and_what_is_missing_is_reported() {
    for (style, others_markup) in STYLES {
        let template = template(style);
        for seed in 0..200 {
            let mut generator = Generator {
                rng: seeded::stream(seed, style),
                words: Vec::new(),
            };
            let conversation = generator.conversation();
            let scored = Scored::of(&template, &conversation);
            let mut missing = BTreeSet::new();
            for word in generator.words {
                scored.assert_scored_as(&word.text, word.part);
                if scored.places_of(&word.text).is_empty() {
                    missing.insert(word.if_missing);
                }
            }
            for markup in others_markup {
                scored.assert_scored_as(markup, None);
            }
            let reported = omissions::find(&template, &conversation, Template::render).unwrap();
            assert_eq!(reported, missing, "{style}: {}", scored.text);
        }
    }
}

fn question_with_call() -> Conversation {
    let call = Call::new("weather", json!({ "city": "Oslo" }));
    Conversation::of([
        Message::new("developer", "Rules"),
        Message::user("Question"),
        Message {
            reasoning: "Thought".into(),
            tool_calls: vec![call],
            ..Message::assistant("")
        },
        Message::new("tool", "Reply"),
        Message::assistant("Answer"),
    ])
}

#[test]
fn each_template_gets_roles_calls_and_reasoning_as_it_wants_them() {
    for (style, _) in STYLES {
        let scored = Scored::of(&template(style), &question_with_call());
        for text in [
            "Rules",
            "Question",
            r#"{"city": "Oslo"}"#,
            "Reply",
            "Answer",
        ] {
            assert_says(&scored.text, text);
        }
        let shows_reasoning = !["text-arguments", "strict"].contains(&style);
        assert_eq!(scored.text.contains("Thought"), shows_reasoning, "{style}");
        assert_eq!(
            scored.text.contains("developer"),
            style == "channels",
            "{style}"
        );
        let name = scored.places_of("weather").remove(0);
        assert_eq!(scored.parts[name.start], Some(Part::ToolCall), "{style}");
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
    assert_eq!(
        template.up_to_answer("Question").unwrap(),
        "Question<think></think>\n"
    );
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
        let prompt = template
            .prompt(&Conversation::of([Message::user("Question")]))
            .unwrap();
        let markers = template.thinking_markers().unwrap();
        let is_open = |answer: &str| {
            markers
                .iter()
                .any(|markers| markers.is_open_after(&prompt, answer))
        };
        assert!(is_open(thought), "{style}");
        assert!(!is_open(&format!("{thought}{rest}")), "{style}");
    }
}

#[test]
fn a_run_scores_calls_and_warns_of_text_that_the_template_drops() {
    let sandbox = Sandbox::new();
    let line = |number: u32| {
        let call =
            json!({ "function": { "name": "add", "arguments": format!(r#"{{"a":{number}}}"#) } });
        json!({ "messages": [
            { "role": "user", "content": "Go" },
            { "role": "assistant", "thinking": "66", "tool_calls": [call] },
            { "role": "tool", "content": "77" },
            { "role": "assistant", "content": "88" },
        ] })
    };
    sandbox.write_lines("calls.jsonl", [line(1), line(2)]);
    sandbox.write("t.jinja", fixture("templates/text-arguments.jinja"));
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --corpus calls.jsonl --chat-template t.jinja --per-token"
    ));
    let scored = scored_text(&record);
    assert_says(&scored, r#"<call>add<sep>{"a":1}</call>"#);
    assert!(scored.contains("88") && !scored.contains('7'), "{scored}");
    assert_says(
        &record["warnings"],
        "in 2 of 2 conversations, reasoning is missing",
    );
}

#[test]
fn a_long_conversation_is_searched_only_as_far_as_it_is_kept() {
    let exchange = |number| {
        [
            Message::user(format!("Q{number}")),
            Message::assistant(format!("A{number}")),
        ]
    };
    let conversation = Conversation::of((0..1000).flat_map(exchange));
    let template = template("tags");
    let text = template.render(&conversation).unwrap();
    let reach = text.find("Q3").unwrap();
    let found = spans::of_assistant(&template, &[], &conversation, &text, reach).unwrap();
    let answers: Vec<&str> = found.iter().map(|span| &text[span.bytes.clone()]).collect();
    assert_eq!(answers, ["A0", "A1", "A2"]);
}

#[test]
fn a_template_that_runs_away_is_stopped() {
    let sandbox = Sandbox::new();
    let repeated = |step: &str, times: u32| {
        format!(
            "{{% set s = namespace(x='ab') %}}{{% for _ in range({times}) %}}{{% set s.x = {step} %}}{{% endfor %}}{{{{ s.x }}}}"
        )
    };
    let endless =
        "{% set x = 'a' * 1000000 %}{% for a in x %}{% for b in x %}{% endfor %}{% endfor %}";
    for source in [
        repeated("s.x + s.x", 60),
        repeated("[s.x]", 100_000),
        endless.into(),
    ] {
        sandbox.write("t.jinja", source);
        let line =
            format!("score {SHORT} --candidate {Q4} --axes trajectory --chat-template t.jinja");
        sandbox.refuses(&line, "the chat template");
    }
}
