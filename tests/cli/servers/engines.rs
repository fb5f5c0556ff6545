//! Each engine's ways, and each way in which a server's figures can mislead.

use super::stand_in::{Engine, StandIn};
use super::{RUN, flaws, sampled, with_prompts};
use crate::sandbox::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

fn gate(stand_in: StandIn, code: i32, limit: &str) -> Value {
    let sandbox = with_prompts();
    let spec = stand_in.start(&sandbox);
    sandbox.json_exiting(
        code,
        &format!("gate {RUN} -c 64 --chunks 4 --no-floor --candidate {spec} {limit}"),
    )
}

fn first_check(record: &Value) -> &Value {
    &record["verdict"]["checks"][0]
}

fn each_token(completion: &mut Value, change: impl Fn(&mut Value)) {
    let content = completion.pointer_mut("/choices/0/logprobs/content");
    content
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .for_each(change);
}

#[test]
fn vllm_passes_with_the_references_weights() {
    let record = gate(
        StandIn::of(Engine::Vllm),
        exit::DONE,
        "--max-reverse-kld 0.001 --max-ppl-ratio 1.01",
    );
    assert_eq!(record["candidates"][0]["server"]["engine"], "vllm");
    assert_eq!(sampled(&record)["flaws"], json!([]));
    assert_eq!(sampled(&record)["unmatched_tokens"], 0);
}

#[test]
fn bytes_that_sglang_loses_for_good_are_counted() {
    // A random model writes bytes that make no character.
    let record = gate(
        StandIn::of(Engine::Sglang),
        exit::INCONCLUSIVE,
        "--max-reverse-kld 0.001 --max-ppl-ratio 1.01",
    );
    assert_eq!(flaws(&record), ["unmatched_tokens"]);
    assert_below(number(&sampled(&record)["reverse_kld_lower_bound"]), 1e-4);
    assert_eq!(
        column(&record["verdict"]["checks"], "outcome"),
        ["pass", "inconclusive"]
    );
}

#[test]
#[ignore = "downloads a model; run make test"]
fn sglang_passes_with_the_references_weights() {
    let sandbox = with_real_model();
    let stand_in = StandIn {
        preamble: "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by \
                   Hugging Face<|im_end|>\n",
        ..StandIn::of(Engine::Sglang)
    };
    let spec = stand_in.start(&sandbox);
    let record = sandbox.json(&format!(
        "gate {RUN} --no-floor --candidate {spec} --max-reverse-kld 0.001"
    ));
    assert_eq!(record["candidates"][0]["server"]["engine"], "sglang");
}

#[test]
fn answers_that_are_not_what_they_seem_never_pass() {
    let tampered = |tamper, code, limit| {
        gate(
            StandIn {
                tamper,
                ..StandIn::of(Engine::Vllm)
            },
            code,
            limit,
        )
    };
    let counts_more = tampered(
        |completion| completion["usage"]["completion_tokens"] = 51.into(),
        exit::FAILED,
        "--max-reverse-kld 9",
    );
    assert_eq!(flaws(&counts_more), ["missing_tokens"]);

    let other_words =
        |completion: &mut Value| completion["choices"][0]["message"] = json!({ "content": "?" });
    assert_eq!(
        flaws(&tampered(
            other_words,
            exit::INCONCLUSIVE,
            "--min-same-top 50"
        )),
        ["other_tokenizer"]
    );

    let aborted = tampered(
        |completion| completion["choices"][0]["finish_reason"] = "abort".into(),
        exit::BROKE,
        "--max-reverse-kld 9",
    );
    assert_says(&aborted["candidates"][0]["reason"], "broke its answer off");

    let sure_of_all = |completion: &mut Value| {
        let figures = completion.pointer_mut("/choices/0/logprobs/token_logprobs");
        figures
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|figures| figures.fill(0.0.into()));
    };
    assert_says(
        &tampered(sure_of_all, exit::BROKE, "--max-ppl-ratio 1.01")["candidates"][0]["reason"],
        "placeholder",
    );

    let unchecked = gate(
        StandIn {
            cap: 0,
            ..StandIn::of(Engine::Hosted)
        },
        exit::INCONCLUSIVE,
        "--max-reverse-kld 9",
    );
    assert_eq!(flaws(&unchecked), ["no_alternatives"]);
}

#[test]
fn a_hosted_api_is_asked_for_no_more_than_it_takes() {
    let hosted = StandIn {
        cap: 5,
        ..StandIn::of(Engine::Hosted)
    };
    let record = gate(hosted, exit::DONE, "--max-reverse-kld 0.001");
    let server = &record["candidates"][0]["server"];
    assert_eq!(
        server["chat"],
        json!({ "alternatives": 5, "takes_sampler_settings": false })
    );
    assert!(server["completions"].is_null());

    let sandbox = with_prompts();
    sandbox.write_lines("quiz.jsonl", crate::tasks::questions(2));
    let line = format!(
        "score {RUN} --task quiz.jsonl --candidate {}",
        hosted.start(&sandbox)
    );
    sandbox.refuses(&line, "use tasks with written answers");
}

#[test]
fn truncated_sampling_leaves_a_bound_that_can_fail_and_never_pass() {
    let truncated = StandIn {
        forced_top_k: Some(10),
        ..StandIn::of(Engine::Vllm)
    };
    let record = gate(truncated, exit::INCONCLUSIVE, "--max-reverse-kld 1");
    assert_eq!(flaws(&record), ["truncated_sampling"]);
    assert!(sampled(&record)["reverse_kld"].is_null());
    assert_eq!(
        first_check(&record)["figure"],
        "a lower bound on reverse KLD"
    );
    gate(truncated, exit::FAILED, "--max-reverse-kld 1e-12");
}

#[test]
fn figures_after_a_temperature_give_no_kld() {
    let tempered = StandIn {
        forced_temperature: Some(0.6),
        ..StandIn::of(Engine::Sglang)
    };
    let record = gate(tempered, exit::FAILED, "--max-reverse-kld 9");
    assert!(sampled(&record)["reverse_kld_lower_bound"].is_null());
    assert_says(&first_check(&record)["note"], "a temperature of about 0.60");
}

#[test]
fn placeholders_are_counted_and_never_scored() {
    let some = StandIn {
        tamper: |completion| {
            if let Some(figure) = completion.pointer_mut("/choices/0/logprobs/content/3") {
                *figure = json!({ "token": figure["token"], "logprob": 0.0, "top_logprobs": [] });
            }
        },
        ..StandIn::of(Engine::Vllm)
    };
    let record = gate(some, exit::INCONCLUSIVE, "--max-reverse-kld 1");
    assert_eq!(flaws(&record), ["placeholders"]);
    assert_eq!(sampled(&record)["placeholder_tokens"], 8);

    let all = StandIn {
        tamper: |completion| {
            each_token(completion, |token| {
                *token = json!({ "token": token["token"], "logprob": null })
            })
        },
        ..some
    };
    let record = gate(all, exit::BROKE, "--max-reverse-kld 1");
    assert_says(
        &record["candidates"][0]["reason"],
        "null, not finite or placeholders",
    );
}

#[test]
fn without_log_probabilities_greedy_text_is_matched() {
    let silent = StandIn {
        gives_log_probs: false,
        ..StandIn::of(Engine::Hosted)
    };
    let record = gate(silent, exit::FAILED, "--max-reverse-kld 9");
    assert_says(&first_check(&record)["note"], "--min-greedy-match");
    // A random model's text is seldom cut again as it was written.
    let record = gate(silent, exit::DONE, "--min-greedy-match 2");
    assert!(sampled(&record)["same_top_pct"].is_null());
}

#[test]
fn another_template_is_told_from_other_weights() {
    let preamble = "<|im_start|>system\nYou are a pirate.<|im_end|>\n";
    let record = gate(
        StandIn {
            preamble,
            ..StandIn::of(Engine::Vllm)
        },
        exit::FAILED,
        "--max-reverse-kld 0.001",
    );
    assert_says(
        &first_check(&record)["note"],
        "chat template is not the reference's",
    );
    assert_says(&first_check(&record)["note"], "not the weights");
    assert_below(
        number(&sampled(&record)["reverse_kld_on_same_prompt"]),
        1e-4,
    );
}

#[test]
fn another_tokenizer_is_named() {
    let foreign = StandIn {
        tamper: |completion| {
            if let Some(token) = completion.pointer_mut("/choices/0/logprobs/content/2") {
                *token = json!({ "token": " several words", "logprob": -1.0 });
            }
        },
        ..StandIn::of(Engine::Hosted)
    };
    let record = gate(foreign, exit::FAILED, "--max-reverse-kld 9");
    assert_eq!(flaws(&record), ["other_tokenizer"]);
    assert_eq!(sampled(&record)["unmatched_tokens"], 8);
}

#[test]
fn calls_that_a_server_reads_itself_are_graded() {
    let sandbox = with_prompts();
    let item = |city: &str| {
        let call = json!({ "name": "weather", "arguments": { "city": city } });
        json!({ "prompt": city, "tools": [{ "name": "weather" }], "call": call })
    };
    sandbox.write_lines("calls.jsonl", [item("Oslo"), item("Lima")]);
    let calling = StandIn {
        tamper: |completion| {
            let function = json!({ "name": "weather", "arguments": r#"{"city": "Oslo"}"# });
            completion["choices"][0]["message"] =
                json!({ "content": null, "tool_calls": [{ "function": function }] });
        },
        ..StandIn::of(Engine::Hosted)
    };
    let spec = calling.start(&sandbox);
    let record = sandbox.json(&format!(
        "score -m m.gguf -t 1 --n-predict 4 --axes task --task calls.jsonl --candidate {spec}"
    ));
    assert_eq!(
        column(&crate::tasks::task(&record)["per_item"], "grade"),
        ["right", "wrong"]
    );
}

/// A sandbox whose `m.gguf` is SmolLM2.
pub fn with_real_model() -> Sandbox {
    let sandbox = with_prompts();
    let model = crate::hub::fetched(&sandbox, &format!("hf:{}", crate::models::SMOL));
    sandbox.write("m.gguf", model);
    sandbox
}

/// The newest build's llama-server. Dropping it kills it.
struct LlamaServer {
    child: Child,
    spec: String,
}

impl LlamaServer {
    fn start(sandbox: &Sandbox, flags: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let mut command = Command::new(format!("{}/llama-server", llama_build("9222")));
        command.args(format!("--host 127.0.0.1 --port {port} -t 1 -c 1024 {flags}").split(' '));
        let mut child = command
            .current_dir(sandbox.path(""))
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap())
            .split(b'\n')
            .map(Result::unwrap);
        let is_listening = log.any(|line| String::from_utf8_lossy(&line).contains("is listening"));
        assert!(is_listening);
        // A full pipe would stop it.
        std::thread::spawn(move || log.count());
        Self {
            child,
            spec: format!("url=http://127.0.0.1:{port}"),
        }
    }
}

impl Drop for LlamaServer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
#[ignore = "needs llama.cpp builds and downloads a model; run make test"]
fn a_real_llama_server_passes_in_f16_and_fails_in_q4_0_or_with_another_template() {
    let sandbox = with_real_model();
    sandbox.succeeds("quantize -m m.gguf -o q4.gguf --quant q4_0 --no-score");
    let gate = |flags: &str, code| {
        let server = LlamaServer::start(&sandbox, flags);
        sandbox.json_exiting(
            code,
            &format!(
                "gate {RUN} --no-floor --max-reverse-kld 0.02 --candidate {}",
                server.spec
            ),
        )
    };
    let sound = gate("-m m.gguf", exit::DONE);
    assert_eq!(sound["candidates"][0]["server"]["engine"], "llama_server");
    assert_eq!(sampled(&sound)["flaws"], json!([]));
    assert_eq!(
        sampled(&gate("-m q4.gguf", exit::FAILED))["flaws"],
        json!([])
    );

    let mistaken = gate("-m m.gguf --no-jinja --chat-template zephyr", exit::FAILED);
    assert_says(&first_check(&mistaken)["note"], "not the weights");
    assert_says(&mistaken["warnings"], "user|>");
}
