#![cfg(target_os = "linux")]

use crate::sandbox::*;
use refract::internals::generate::{Engine, Options};
use refract::internals::model::ModelFile;
use std::io::Write;
use std::process::Stdio;

fn experts() -> Tiny {
    Tiny {
        family: Family::Experts,
        layers: 4,
        shards: 3,
        ..Tiny::default()
    }
}

#[test]
fn eviction_never_changes_a_logit() {
    for model in [
        experts(),
        Tiny {
            layers: 6,
            ..Tiny::default()
        },
    ] {
        let sandbox = Sandbox::new();
        let file = ModelFile::open(sandbox.model("paged", model).as_ref()).unwrap();
        let [resident, paged] = ["repack=0", "ram=64G"].map(|spec| {
            let mut engine = Engine::open(&file, &spec.parse().unwrap(), 512, 1, 1).unwrap();
            engine
                .context
                .model()
                .pager()
                .inspect(|pager| pager.borrow_mut().limit_to_share(0.55));
            let generated = engine
                .generate(
                    &Vec::from_iter(300..340),
                    &Options {
                        max_tokens: Some(256),
                        ignore_end: true,
                        ..Options::default()
                    },
                    &mut |_| true,
                )
                .unwrap();
            (generated, engine.logits().to_vec())
        });
        assert_eq!(
            (&paged.0.tokens, &paged.1),
            (&resident.0.tokens, &resident.1)
        );
        assert!(
            paged.0.pager.unwrap().evictions > 20
                && paged.0.tokens.len() == 256
                && paged.0.hit_rate < Some(1.0)
        );
    }
}

#[test]
fn a_budget_scores_exactly_zero_and_one_too_small_names_the_minimum() {
    let sandbox = Sandbox::new();
    let line = |spec: &str| {
        format!(
            "score -m {} -t 1 -c 128 --chunks 2 --n-predict 8 --prompts prompts.txt --no-floor --candidate {spec}",
            sandbox.model("split", experts())
        )
    };
    let refusal = sandbox.exits(2, &line("ram=8MiB")).stderr;
    let minimum = refusal
        .split("the minimum is ")
        .nth(1)
        .unwrap()
        .split(':')
        .next()
        .unwrap();
    let ran = sandbox.exits(0, &line(&format!("ram={minimum} --json")));
    assert_says(&ran.stderr, "will read about");
    let cell = &ran.json()["candidates"][0];
    assert_eq!(
        [&cell["kld"]["max"], &cell["trajectory"]["mean_kld"]].map(number),
        [0.0; 2]
    );
    assert!(number(&cell["pager"]["bytes_read"]) > 0.0);
}

#[test]
fn a_profile_warms_experts_without_changing_the_answer() {
    let sandbox = Sandbox::with(Tiny {
        shards: 1,
        ..experts()
    });
    assert_eq!(
        sandbox.json("profile -m m.gguf -t 1 -n 2 --out p")["firing"]["coding"]["1"]
            .as_array()
            .unwrap()
            .len(),
        8
    );
    assert_eq!(
        sandbox.json(
            "profile --profile p/profile.json --route 'Write a Python function to sort a list'"
        )["topic"],
        "coding"
    );
    let chat = |flags: &str| {
        sandbox.json(&format!(
            "chat -m m.gguf -t 1 -p Hello -n 24 --temp 0.9 --ram 1G {flags}"
        ))
    };
    let (cold, warm) = (chat(""), chat("--profile p/profile.json"));
    assert!(
        cold["text"] == warm["text"]
            && warm["pager"]["misses"] == 0
            && number(&cold["pager"]["misses"]) > 0.0
    );
    assert_ne!(chat("--seed 7")["text"], cold["text"]);
}

#[test]
fn chat_keeps_its_history_until_it_is_cleared() {
    let sandbox = Sandbox::new();
    let mut child = sandbox
        .command("chat -m m.gguf -t 1 -n 4 --json")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(b"Hello\nHello\n/clear\nHello\n")
        .unwrap();
    let output = child.wait_with_output().unwrap().stdout;
    let lengths: Vec<f64> = serde_json::Deserializer::from_slice(&output)
        .into_iter::<serde_json::Value>()
        .map(|turn| number(&turn.unwrap()["prompt_tokens"]))
        .collect();
    assert!(
        lengths[1] > 1.8 * lengths[0] && lengths[2] == lengths[0],
        "{lengths:?}"
    );
}
