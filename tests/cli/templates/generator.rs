//! Random conversations, in which each word shows who wrote it.

use rand::Rng;
use refract::internals::input::Part;
use refract::internals::input::conversation::{Call, Conversation, Message};
use refract::internals::input::omissions::Omission;
use refract::internals::seeded;
use serde_json::json;

/// A word that stands once in a generated conversation.
pub struct Word {
    pub text: String,
    /// What it should be scored as. `None` for what the assistant did not write.
    pub part: Option<Part>,
    /// What should be reported if a template drops it.
    pub if_missing: Omission,
}

/// A conversation, and every word in it.
pub struct Sample {
    pub conversation: Conversation,
    pub words: Vec<Word>,
}

impl Sample {
    pub fn draw(rng: seeded::Rng) -> Self {
        let mut generator = Generator {
            rng,
            words: Vec::new(),
        };
        let conversation = generator.conversation();
        Self {
            conversation,
            words: generator.words,
        }
    }
}

struct Generator {
    rng: seeded::Rng,
    words: Vec<Word>,
}

impl Generator {
    fn new_word(&mut self, part: Option<Part>, if_missing: Omission) -> String {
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
        let content = self.new_word(part, Omission::Content(role.into()));
        Message::new(role, content)
    }

    fn assistants_turn(&mut self, calls: usize) -> Message {
        let has_content = calls == 0 || self.rng.random_bool(0.4);
        let mut turn = if has_content {
            self.said_by("assistant")
        } else {
            Message::assistant("")
        };
        if self.rng.random_bool(0.5) {
            turn.reasoning = self.new_word(Some(Part::Reasoning), Omission::Reasoning);
        }
        for _ in 0..calls {
            let city = self.new_word(Some(Part::ToolCall), Omission::Call);
            let call = Call::new("weather", json!({ "city": city }));
            turn.tool_calls.push(call);
        }
        turn
    }

    /// A question, up to two rounds of calls with their replies, and an answer.
    fn exchange(&mut self) -> Vec<Message> {
        let mut messages = vec![self.said_by("user")];
        for _ in 0..self.rng.random_range(0..3) {
            let calls = self.rng.random_range(1..3);
            messages.push(self.assistants_turn(calls));
            for _ in 0..calls {
                messages.push(self.said_by("tool"));
            }
        }
        messages.push(self.assistants_turn(0));
        messages
    }

    fn conversation(&mut self) -> Conversation {
        let mut conversation = Conversation::default();
        match self.rng.random_range(0..3) {
            0 => conversation.messages.push(self.said_by("system")),
            1 => conversation.messages.push(self.said_by("developer")),
            _ => {}
        }
        for _ in 0..self.rng.random_range(1..4) {
            conversation.messages.extend(self.exchange());
        }
        if self.rng.random_bool(0.5) {
            let name = self.new_word(None, Omission::Tools);
            let tool = json!({ "type": "function", "function": { "name": name } });
            conversation.tools = Some(vec![tool]);
        }
        conversation
    }
}
