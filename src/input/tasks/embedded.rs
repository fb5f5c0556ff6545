//! Tasks that are made up from a seed, and whose answers are right by construction.
//!
//! Baselines pair on the items' texts, so a change to one leaves them fewer items to pair.

use super::{Body, Expected, ExpectedCall, Item, TaskFile, Written};
use crate::input::conversation::{Conversation, Message};
use crate::seeded;
use crate::wording::suggestion;
use anyhow::{Context, Result};
use rand::Rng;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::HashSet;
use strum::{IntoStaticStr, VariantArray};

/// How `--task` names all of them, and starts the name of one.
pub const EMBEDDED: &str = "embedded";
/// Items of each task, unless `--items` says otherwise: one group of prompts.
pub const DEFAULT_ITEMS: usize = 32;
/// Each task has several times as many distinct items.
pub const MOST_ITEMS: usize = 5000;

const NAMES: [&str; 16] = [
    "Amara", "Bruno", "Chen", "Dalia", "Emil", "Farah", "Goran", "Hana", "Ivo", "Jonas", "Keiko",
    "Leon", "Mira", "Nadia", "Omar", "Priya",
];
const CITIES: [&str; 16] = [
    "Oslo", "Lima", "Cairo", "Osaka", "Porto", "Denver", "Nairobi", "Perth", "Quito", "Riga",
    "Seoul", "Turin", "Dakar", "Hanoi", "Leeds", "Ottawa",
];
const GOODS: [&str; 12] = [
    "apples", "pencils", "candles", "stamps", "bricks", "spoons", "tickets", "lemons", "buttons",
    "nails", "plates", "ropes",
];
/// The lines of a list that a code is copied from.
const LISTED_CODES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Embedded {
    Arithmetic,
    Json,
    Tools,
    Copying,
}

impl Embedded {
    pub fn all() -> &'static [Self] {
        Self::VARIANTS
    }

    fn name(self) -> &'static str {
        self.into()
    }

    /// Those that `embedded` or `embedded:NAME` stands for. `None` for anything else.
    pub fn named(typed: &str) -> Result<Option<Vec<Self>>> {
        if typed == EMBEDDED {
            return Ok(Some(Self::all().into()));
        }
        let Some((EMBEDDED, name)) = typed.split_once(':') else {
            return Ok(None);
        };
        let found = Self::all().iter().find(|kind| kind.name() == name);
        let kind = found.with_context(|| {
            let known = Vec::from_iter(Self::all().iter().map(|kind| kind.name()));
            format!("there is no task {typed}; {}", suggestion(name, &known))
        })?;
        Ok(Some(vec![*kind]))
    }

    /// So many distinct items, at most [`MOST_ITEMS`]. Fewer are the start of more.
    pub fn make(self, count: usize, seed: u64) -> TaskFile {
        let mut rng = seeded::stream(seed, &format!("task {}", self.name()));
        let mut seen = HashSet::new();
        let mut items = Vec::new();
        while items.len() < count.min(MOST_ITEMS) {
            let body = Body::Written(match self {
                Self::Arithmetic => arithmetic(&mut rng),
                Self::Json => extraction(&mut rng),
                Self::Tools => tool_call(&mut rng),
                Self::Copying => copying(&mut rng),
            });
            if seen.insert(body.identity()) {
                items.push(Item {
                    index: items.len(),
                    location: format!("{EMBEDDED}:{}: item {}", self.name(), items.len() + 1),
                    body,
                });
            }
        }
        TaskFile {
            name: self.name().into(),
            source: EMBEDDED.into(),
            items,
        }
    }
}

fn one_of(words: &[&'static str], rng: &mut impl Rng) -> &'static str {
    words[rng.random_range(0..words.len())]
}

fn asking(question: String) -> Conversation {
    Conversation::of([Message::user(question)])
}

/// From one digit to three, so that models of any size get some right and some wrong.
fn arithmetic(rng: &mut impl Rng) -> Written {
    let largest = [9, 99, 999][rng.random_range(0..3)];
    let first: u32 = rng.random_range(2..=largest);
    let second: u32 = rng.random_range(2..=largest);
    let (sum, result) = match rng.random_range(0..3) {
        0 => (format!("{first} + {second}"), first + second),
        1 => (format!("{} - {second}", first + second), first),
        _ => {
            let factor = second % 11 + 2;
            (format!("{first} * {factor}"), first * factor)
        }
    };
    Written {
        conversation: asking(format!("What is {sum}? Reply with the number only.")),
        expected: Expected::Number(result.into()),
        right_text: Some(result.to_string()),
    }
}

fn extraction(rng: &mut impl Rng) -> Written {
    let name = one_of(&NAMES, rng);
    let city = one_of(&CITIES, rng);
    let age: u32 = rng.random_range(18..=95);
    let sentence = match rng.random_range(0..3) {
        0 => format!("{name} is {age} years old and lives in {city}."),
        1 => format!("At {age}, {name} has just moved to {city}."),
        _ => format!("The oldest guest from {city} was {name}, aged {age}."),
    };
    Written {
        conversation: asking(format!(
            "{sentence}\n\nWrite this as one JSON object with the keys \"name\", \"age\" (a \
             number) and \"city\". Reply with the JSON only."
        )),
        expected: Expected::Json {
            schema: None,
            value: Some(json!({ "name": name, "age": age, "city": city })),
        },
        right_text: Some(format!(
            r#"{{"name": "{name}", "age": {age}, "city": "{city}"}}"#
        )),
    }
}

/// A tool that takes one text and one whole number.
struct Tool {
    name: &'static str,
    description: &'static str,
    text_key: &'static str,
    texts: &'static [&'static str],
    number_key: &'static str,
    largest_number: u32,
    /// What a user says to have it called with a text and a number.
    request: fn(&str, u32) -> String,
}

const TOOLS: [Tool; 3] = [
    Tool {
        name: "get_forecast",
        description: "Gives the weather in a city for some days ahead.",
        text_key: "city",
        texts: &CITIES,
        number_key: "days",
        largest_number: 14,
        request: |city, days| {
            format!("What will the weather be in {city} for the next {days} days?")
        },
    },
    Tool {
        name: "place_order",
        description: "Orders a quantity of one product.",
        text_key: "product",
        texts: &GOODS,
        number_key: "quantity",
        largest_number: 999,
        request: |product, quantity| format!("Please order {quantity} {product}."),
    },
    Tool {
        name: "send_money",
        description: "Sends an amount of money to a person.",
        text_key: "recipient",
        texts: &NAMES,
        number_key: "amount",
        largest_number: 999,
        request: |recipient, amount| format!("Send {amount} dollars to {recipient}."),
    },
];

impl Tool {
    fn definition(&self) -> Value {
        json!({ "type": "function", "function": {
            "name": self.name,
            "description": self.description,
            "parameters": {
                "type": "object",
                "properties": {
                    self.text_key: { "type": "string", "description": format!("The {}.", self.text_key) },
                    self.number_key: { "type": "integer", "description": format!("The {}.", self.number_key) },
                },
                "required": [self.text_key, self.number_key],
            },
        }})
    }
}

/// Two tools are offered, of which one is right.
fn tool_call(rng: &mut impl Rng) -> Written {
    let offered = Vec::from_iter(TOOLS.choose_multiple(rng, 2));
    let tool = offered[rng.random_range(0..offered.len())];
    let text = one_of(tool.texts, rng);
    let number = rng.random_range(2..=tool.largest_number);

    let mut arguments = Map::new();
    arguments.insert(tool.text_key.into(), text.into());
    arguments.insert(tool.number_key.into(), number.into());
    Written {
        conversation: Conversation {
            tools: Some(offered.iter().map(|tool| tool.definition()).collect()),
            ..asking((tool.request)(text, number))
        },
        expected: Expected::Calls(vec![ExpectedCall::exactly(tool.name, arguments)]),
        right_text: None,
    }
}

fn copying(rng: &mut impl Rng) -> Written {
    let owners = Vec::from_iter(NAMES.choose_multiple(rng, LISTED_CODES));
    let codes = Vec::from_iter(owners.iter().map(|_| code(rng)));
    let wanted = rng.random_range(0..LISTED_CODES);

    let mut question = String::new();
    for (owner, code) in owners.iter().zip(&codes) {
        question += &format!("{owner}'s locker code is {code}.\n");
    }
    question += &format!(
        "\nWhat is {}'s locker code? Reply with the code only.",
        owners[wanted]
    );

    // An answer that repeats the whole list holds the right code too.
    let without_digits = r"\D*";
    let pattern = format!(r"^{without_digits}\b{}\b{without_digits}$", codes[wanted]);
    Written {
        conversation: asking(question),
        expected: Expected::Pattern(pattern),
        right_text: Some(codes[wanted].clone()),
    }
}

/// Such as `KD-4821`.
fn code(rng: &mut impl Rng) -> String {
    let letters: String = (0..2).map(|_| rng.random_range('A'..='Z')).collect();
    format!("{letters}-{}", rng.random_range(1000..=9999))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bodies(kind: Embedded, count: usize, seed: u64) -> Vec<Body> {
        let items = kind.make(count, seed).items.into_iter();
        items.map(|item| item.body).collect()
    }

    #[test]
    fn every_task_has_enough_items_and_fewer_are_the_start_of_more() {
        for &kind in Embedded::all() {
            let all = bodies(kind, MOST_ITEMS, 1);
            assert_eq!(all.len(), MOST_ITEMS);
            assert_eq!(bodies(kind, 10, 1), all[..10]);
            assert_ne!(bodies(kind, 10, 2), all[..10]);
        }
    }

    #[test]
    fn each_sum_has_the_result_that_is_expected() {
        let sum = crate::pattern!(r"(\d+) (.) (\d+)");
        for body in bodies(Embedded::Arithmetic, 500, 1) {
            let Body::Written(written) = body else {
                panic!("it is no choice")
            };
            let found = sum
                .captures(&written.conversation.messages[0].content)
                .unwrap();
            let [first, second] = [1, 3].map(|place| found[place].parse::<f64>().unwrap());
            let result = match &found[2] {
                "+" => first + second,
                "-" => first - second,
                _ => first * second,
            };
            assert_eq!(written.expected, Expected::Number(result));
        }
    }
}
