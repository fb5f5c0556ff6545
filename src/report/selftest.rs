//! What `selftest` shows.

use crate::document::{Block, Document};
use crate::run::selftest::{Check, Selftest};
use serde_json::{Value, json};

pub fn json(selftest: &Selftest) -> Value {
    let facts = selftest
        .facts
        .iter()
        .map(|fact| (fact.name, fact.value.as_str()));
    json!({
        "passed": selftest.passed(),
        "found": facts.collect::<Value>(),
        "checks": selftest.checks,
    })
}

pub fn document(selftest: &Selftest) -> Document {
    let facts = selftest
        .facts
        .iter()
        .map(|fact| format!("{}: {}", fact.name, fact.value));
    let lead = if selftest.passed() {
        "This backend can be trusted to measure."
    } else {
        "The self-test failed. Trust no figure from this backend until the checks below pass."
    };
    Document {
        title: String::new(),
        blocks: vec![
            Block::Lead(lead.into()),
            Block::List(selftest.checks.iter().map(line).collect()),
            Block::List(facts.collect()),
        ],
    }
}

fn line(check: &Check) -> String {
    let outcome = if check.passed { "ok" } else { "FAILED" };
    format!("{outcome}: {}", check.text)
}
