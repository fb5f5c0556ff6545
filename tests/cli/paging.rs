//! Running a model under a RAM budget, which needs Linux, and the chats that do so.

#![cfg(target_os = "linux")]

use crate::sandbox::*;
use refract::internals::generate::{Engine, Generated, Options};
use refract::internals::model::ModelFile;
use serde_json::Value;
use std::io::Write;
use std::process::Stdio;

const ANSWER_TOKENS: usize = 256;

fn split_experts() -> Tiny {
    Tiny {
        layers: 4,
        shards: 3,
        ..of_family(Family::Experts)
    }
}

fn engine(file: &ModelFile, spec: &str) -> Engine {
    Engine::open(file, &spec.parse().unwrap(), 512, 1, 1).unwrap()
}

fn long_answer(engine: &mut Engine) -> Generated {
    let prompt = Vec::from_iter(300..340);
    let options = Options {
        max_tokens: Some(ANSWER_TOKENS),
        ignore_end: true,
        ..Options::default()
    };
    engine.generate(&prompt, &options, &mut |_| true).unwrap()
}

fn assert_eviction_changes_nothing(model: Tiny) {
    let sandbox = Sandbox::new();
    let file = sandbox.open_model(&sandbox.model("paged", model));
    let mut resident = engine(&file, "repack=0");
    let expected = long_answer(&mut resident);
    let expected_logits = resident.logits().to_vec();
    drop(resident);

    // Any budget that the process fits in holds all of a tiny model, so its cache is shrunk after.
    let mut paged = engine(&file, "ram=64G");
    let pager = paged.context.model().pager().unwrap();
    pager.borrow_mut().limit_to_share(0.55);
    let answer = long_answer(&mut paged);

    assert_eq!(answer.tokens, expected.tokens);
    assert_eq!(paged.logits(), expected_logits);
    assert_eq!(answer.tokens.len(), ANSWER_TOKENS);
    assert_above(answer.pager.unwrap().evictions, 20);
    assert_below(answer.hit_rate.unwrap(), 1.0);
}

#[test]
fn eviction_never_changes_a_logit() {
    assert_eviction_changes_nothing(split_experts());
    assert_eviction_changes_nothing(Tiny {
        layers: 6,
        ..Tiny::default()
    });
}

#[test]
fn a_budget_scores_exactly_zero_and_one_too_small_names_the_minimum() {
    let sandbox = Sandbox::new();
    let model = sandbox.model("split", split_experts());
    let score = format!(
        "score -m {model} -t 1 -c 128 --chunks 2 --n-predict 8 --prompts prompts.txt --no-floor"
    );
    let refusal = sandbox.exits(exit::BAD_INPUT, &format!("{score} --candidate ram=8MiB"));
    let (_, from_minimum_on) = refusal.stderr.split_once("the minimum is ").unwrap();
    let minimum = from_minimum_on.split(':').next().unwrap();

    let ran = sandbox.succeeds(&format!("{score} --candidate ram={minimum} --json"));
    assert_says(&ran.stderr, "will read about");
    let cell = &ran.json()["candidates"][0];
    assert_eq!(number(&cell["kld"]["max"]), 0.0);
    assert_eq!(number(&cell["trajectory"]["mean_kld"]), 0.0);
    assert_above(number(&cell["pager"]["bytes_read"]), 0.0);
}

#[test]
fn a_profile_warms_experts_without_changing_the_answer() {
    let sandbox = Sandbox::with(Tiny {
        shards: 1,
        ..split_experts()
    });
    let profile = sandbox.json("profile -m m.gguf -t 1 -n 2 --out p");
    let experts_of_one_layer = items(&profile["firing"]["coding"]["1"]);
    assert_eq!(experts_of_one_layer.len(), 8);
    let question = "Write a Python function to sort a list";
    let routed = sandbox.json(&format!(
        "profile --profile p/profile.json --route '{question}'"
    ));
    assert_eq!(routed["topic"], "coding");

    let chat = "chat -m m.gguf -t 1 -p Hello -n 24 --temp 0.9 --ram 1G";
    let cold = sandbox.json(chat);
    let warm = sandbox.json(&format!("{chat} --profile p/profile.json"));
    assert_eq!(warm["text"], cold["text"]);
    assert_above(number(&cold["pager"]["misses"]), 0.0);
    assert_eq!(warm["pager"]["misses"], 0);
    let other_seed = sandbox.json(&format!("{chat} --seed 7"));
    assert_ne!(other_seed["text"], cold["text"]);
}

/// Types the input into a chat, and gives the JSON of each of its turns.
fn turns_of_chat(sandbox: &Sandbox, input: &str) -> Vec<Value> {
    let mut chat = sandbox
        .command("chat -m m.gguf -t 1 -n 4 --json")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut stdin = chat.stdin.take().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    drop(stdin);
    let output = chat.wait_with_output().unwrap();
    let turns = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    turns.map(Result::unwrap).collect()
}

#[test]
fn chat_keeps_its_history_until_it_is_cleared() {
    let turns = turns_of_chat(&Sandbox::new(), "Hello\nHello\n/clear\nHello\n");
    let [first, second, after_clearing] =
        [0, 1, 2].map(|turn| number(&turns[turn]["prompt_tokens"]));
    assert_above(second, 1.8 * first);
    assert_eq!(after_clearing, first);
}
