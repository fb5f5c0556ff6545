//! Candidates that a server runs.

mod client;
mod engines;
mod stand_in;

use crate::sandbox::*;
use crate::serve::server::{API_KEY, Server};
use refract::internals::llama::Context;
use serde_json::{Value, json};
use stand_in::{context_of, log_softmax};

/// Flags for a run on the sandbox's eight prompts.
const RUN: &str = "-m m.gguf -t 1 --prompts prompts.txt --n-predict 48";

fn with_prompts() -> Sandbox {
    let mut sandbox = Sandbox::new();
    let topics = [
        "rivers", "bread", "chess", "rain", "bees", "trains", "sleep", "glass",
    ];
    sandbox.write(
        "prompts.txt",
        topics
            .map(|topic| format!("Tell me about {topic}.\n"))
            .concat(),
    );
    sandbox.set_variable("REFRACT_ENDPOINT_KEY", API_KEY);
    sandbox
}

fn sampled(record: &Value) -> &Value {
    &record["candidates"][0]["sampled"]
}

fn flaws(record: &Value) -> Vec<Value> {
    column(&sampled(record)["flaws"], "kind")
}

/// Over the tokens that a run with `--raw` scored, from both sides' whole rows.
fn exact_reverse_kld(record: &Value, candidate: &mut Context, reference: &mut Context) -> f64 {
    let mut klds = Vec::new();
    for prompt in items(&sampled(record)["per_prompt"]) {
        let mut tokens = reference
            .model()
            .vocab()
            .prompt(prompt["prompt"].as_str().unwrap())
            .unwrap();
        candidate.clear();
        reference.clear();
        let mut fed = 0;
        for token in items(&prompt["answer_tokens"]) {
            let ours = log_softmax(&candidate.prefill(0, &tokens, fed).unwrap(), 1.0);
            let theirs = log_softmax(&reference.prefill(0, &tokens, fed).unwrap(), 1.0);
            klds.push(
                ours.iter()
                    .zip(theirs)
                    .map(|(q, p)| q.exp() * (q - p))
                    .sum::<f64>(),
            );
            fed = tokens.len();
            tokens.push(number(token) as u32);
        }
    }
    klds.iter().sum::<f64>() / klds.len() as f64
}

fn assert_intervals_cover_the_exact_figure(sandbox: &Sandbox) {
    sandbox.succeeds("quantize -m m.gguf -o q4.gguf --quant q4_0 --no-score");
    for (model, cache) in [
        ("m.gguf", Q4),
        ("m.gguf", "ctk=q5_0,ctv=q5_0"),
        ("q4.gguf", "ctk=f16"),
    ] {
        let server = Server::start(sandbox, &format!("--kv model={model},{cache}"));
        let url = server.url();
        let record = sandbox.json(&format!(
            "score {RUN} --raw --axes sampled --no-floor --candidate url={url}"
        ));
        let exact = exact_reverse_kld(
            &record,
            &mut context_of(&sandbox.path(model), cache),
            &mut context_of(&sandbox.path("m.gguf"), ""),
        );
        let found = &sampled(&record)["reverse_kld"];
        println!("{model}, {cache}: {found} against {exact}");
        assert_within(exact, number(&found["ci95"][0])..number(&found["ci95"][1]));
        assert_below(number(&sampled(&record)["reverse_kld_lower_bound"]), exact);
    }
}

#[test]
fn the_interval_covers_the_exact_reverse_kld() {
    assert_intervals_cover_the_exact_figure(&with_prompts());
}

#[test]
#[ignore = "downloads a model; run make test"]
fn the_interval_covers_the_exact_reverse_kld_of_a_real_model() {
    assert_intervals_cover_the_exact_figure(&engines::with_real_model());
}

#[test]
fn a_server_gets_perplexity_tasks_and_a_report_by_default() {
    let sandbox = with_prompts();
    sandbox.write_lines("quiz.jsonl", crate::tasks::questions(4));
    let server = Server::start(&sandbox, &format!("--kv {Q4}"));
    let inputs = format!("{RUN} -c 128 --chunks 4 --task quiz.jsonl");
    let served = sandbox.json(&format!(
        "score {inputs} --candidate url={} --out out",
        server.url()
    ));
    assert_eq!(
        served["settings"]["axes"],
        json!(["sampled", "perplexity", "task"])
    );
    let cell = &served["candidates"][0];
    assert_eq!(cell["server"]["has_same_template"], true);
    assert_eq!(cell["label"], format!("url={}", server.url()));
    assert_below(
        100.0 * number(&served["floor"]["sampled"]["reverse_kld"]),
        number(&cell["sampled"]["reverse_kld"]),
    );

    let local = sandbox.json(&format!("score {inputs} --axes kld,task --candidate {Q4}"));
    let ratio = number(&local["candidates"][0]["kld"]["ppl_ratio"]);
    assert_near(number(&cell["perplexity"]["ppl_ratio"]), ratio, 2e-3);
    let first_choice = |record| number(&crate::tasks::task(record)["per_item"][0]["log_probs"][0]);
    assert_near(first_choice(&served), first_choice(&local), 0.3);

    assert_says(
        sandbox.text("out/report.html"),
        "The worst tokens of its answers",
    );
    assert_says(sandbox.text("out/samples.csv"), "Tell me about bees.");
    assert_says(sandbox.text("out/reverse-kld.svg"), "Reverse KLD by step");
    sandbox.succeeds("gate out/run.json --max-reverse-kld 9 --min-same-top 2 --max-ppl-ratio 9");
    let edited = sandbox
        .text("out/run.json")
        .replace(r#""reverse_kld":{"value":"#, r#""reverse_kld":{"value":-"#);
    sandbox.write("edited.json", edited);
    sandbox.refuses("report edited.json", "edited or damaged");
}

#[test]
fn a_sweep_mixes_servers_with_local_variants() {
    let sandbox = with_prompts();
    let server = Server::start(&sandbox, &format!("--kv {Q4}"));
    let url = server.url();
    let record = sandbox.json(&format!(
        "sweep {RUN} -c 128 --chunks 2 --candidate url={url} --candidate {Q4} --out out"
    ));
    for candidate in [&format!("url={url}"), Q4] {
        sandbox.succeeds(&format!("gate {RUN} -c 128 --chunks 2 --baseline out/run.json --on-inconclusive pass --candidate {candidate}"));
    }
    let reverse_kld = |cell: usize| number(&record["candidates"][cell]["sampled"]["reverse_kld"]);
    assert_near(reverse_kld(0) / reverse_kld(1), 1.0, 0.4);
    assert_eq!(record["candidates"][0]["kld"]["status"], "skipped");
    assert_eq!(
        record["candidates"][0]["trajectory"]["compared_on"],
        "retokenized_text"
    );
    assert_says(&record["warnings"], "the kld axis did not run");
}

#[test]
fn a_baseline_catches_a_server_that_got_worse() {
    let sandbox = with_prompts();
    let before = Server::start(&sandbox, "--kv ctk=q8_0,ctv=q8_0");
    sandbox.succeeds(&format!(
        "score {RUN} --axes sampled --candidate url={} --out base",
        before.url()
    ));
    let gate = |server: &Server| {
        format!(
            "gate {RUN} --baseline base/run.json --candidate url={}",
            server.url()
        )
    };
    sandbox.succeeds(&gate(&before));
    sandbox.exits(
        exit::FAILED,
        &gate(&Server::start(&sandbox, &format!("--kv {Q4}"))),
    );
    sandbox.refuses(
        &format!("{} --raw", gate(&before)),
        "--raw (true against false)",
    );
}

#[test]
fn only_a_named_deployment_is_reused() {
    let sandbox = with_prompts();
    let server = Server::start(&sandbox, "");
    let unnamed = format!(
        "score {RUN} --axes sampled --no-floor --candidate url={}",
        server.url()
    );
    let named = format!("{unnamed},deployment=v1");
    sandbox.succeeds(&unnamed);
    let first = sandbox.json(&named);
    drop(server);
    assert_eq!(sandbox.json(&named)["candidates"], first["candidates"]);
    for line in [unnamed.clone(), format!("{unnamed},deployment=v2")] {
        assert_says(sandbox.exits(exit::BROKE, &line).stderr, "cannot reach");
    }
}

#[test]
fn what_a_server_cannot_be_is_refused_before_any_request() {
    let sandbox = with_prompts();
    let url = format!("url={}", http::serve(|_| panic!("it was asked")));
    for (flags, cause) in [
        (
            format!("gate --max-kld 1 --candidate {url}"),
            "--max-reverse-kld",
        ),
        (
            format!("score --reference {url} --candidate {Q4}"),
            "cannot be the reference",
        ),
        (
            format!("score --candidate {url} --save-reference r.ref"),
            "cannot hold the sampled axis",
        ),
        (format!("pick --max-kld 1 --candidate {url}"), "pick"),
    ] {
        sandbox.refuses(&format!("{flags} {RUN}"), cause);
    }
    let plan = sandbox.json(&format!(
        "gate {RUN} --max-reverse-kld 1 --candidate {url} --dry-run"
    ));
    let traffic = &items(&plan["cells"]).last().unwrap()["traffic"];
    assert_eq!(traffic["requests"], 8 + 20);
    assert_eq!(traffic["answer_tokens"], 8 * 48 + 20);
}
