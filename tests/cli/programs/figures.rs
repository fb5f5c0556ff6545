//! The figures that come from a build's own base files.

use super::{KLD, NEWEST, before_scoring, score_on_fork, with_fork};
use crate::sandbox::*;
use refract::internals::backend::programs::spelling::spell;
use refract::internals::input::Chunk;
use refract::internals::llama::tokenizer;
use std::process::Command;

/// Runs the newest llama-perplexity on two chunks of `text.txt`, and gives what it printed.
fn perplexity(sandbox: &Sandbox, flags: &str) -> String {
    let line =
        format!("-m m.gguf -t 1 -c 128 -b 128 --chunks 2 -fa on --no-escape -f text.txt {flags}");
    let mut program = Command::new(format!("{}/llama-perplexity", llama_build(NEWEST)));
    program.args(line.split(' ')).current_dir(sandbox.path(""));
    let mut printed = String::new();
    // It can exit before its output is written.
    wait_until(|| {
        let ran = Ran::of(program.output().unwrap());
        printed = ran.stdout + &ran.stderr;
        printed.contains("Final estimate") || printed.contains("Same top p:")
    });
    printed
}

fn printed_figure(printed: &str, label: &str) -> f64 {
    let (_, rest) = printed.split_once(label).unwrap();
    let mut words = rest.split([' ', ':', '%', '\n']);
    words.find_map(|word| word.parse().ok()).unwrap()
}

fn on_newest(flags: &str) -> String {
    format!("{SHORT} --bin-dir {} {flags}", llama_build(NEWEST))
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn the_figures_are_those_that_the_build_prints_and_more() {
    let sandbox = Sandbox::new();
    sandbox.write("text.txt", prose(3000));
    perplexity(&sandbox, "--kl-divergence-base f16.base");
    let printed = perplexity(
        &sandbox,
        "--kl-divergence-base f16.base --kl-divergence -ctk q4_0 -ctv q4_0",
    );

    let flags = format!("{KLD} --corpus text.txt --per-token --candidate {Q4}");
    let record = sandbox.json(&format!("score {}", on_newest(&flags)));
    let kld = &record["candidates"][0]["kld"];
    for (label, theirs) in [
        ("Mean KLD", "Mean    KLD"),
        ("Mean PPL(Q)", "Mean PPL(Q)"),
        ("RMS Δp", "RMS Δp"),
    ] {
        let ratio = number(&kld["printed"][label]) / printed_figure(&printed, theirs);
        assert_near(ratio, 1.0, 0.02);
    }
    assert_eq!(items(&kld["per_token"]).len(), 2 * 63);
    assert_eq!(items(&kld["breakdown"]["worst_tokens"]).len(), 10);
    assert!(kld["p99"]["ci95"].is_array());

    let from_base = sandbox.json(&format!(
        "score -m m.gguf -t 1 --candidate {Q4} --reference-file f16.base"
    ));
    assert_near(mean_kld(&from_base, 0) / mean_kld(&record, 0), 1.0, 0.1);
    assert_says(&from_base["warnings"], "clipped");
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn the_reference_against_itself_is_exact() {
    let flags = format!("{KLD} --no-cache --candidate ctk=f16");
    let record = Sandbox::new().json(&format!("score {}", on_newest(&flags)));
    assert_eq!(mean_kld(&record, 0), 0.0);
    assert_near(
        number(&record["candidates"][0]["kld"]["ppl_ratio"]),
        1.0,
        1e-5,
    );
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn either_backends_reference_file_serves_the_other() {
    let sandbox = Sandbox::new();
    let bin = llama_build(NEWEST);
    let linked = sandbox.json(&format!(
        "score {SHORT} --chunks 4 --candidate {Q4} --save-reference linked.ref"
    ));
    sandbox.succeeds(&format!(
        "score {}",
        on_newest("--chunks 4 --save-reference built.ref")
    ));
    for flags in [
        format!("--reference-file linked.ref --bin-dir {bin}"),
        format!("--reference-file built.ref --bin-dir {bin}"),
        "--reference-file built.ref".into(),
    ] {
        let record = sandbox.json(&format!("score -m m.gguf -t 1 --candidate {Q4} {flags}"));
        assert_near(mean_kld(&record, 0) / mean_kld(&linked, 0), 1.0, 0.25);
        assert_eq!(record["candidates"][0]["trajectory"]["status"], "ok");
    }
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn one_run_mixes_the_linked_build_with_another() {
    let bin = llama_build(NEWEST);
    let record = Sandbox::new().json(&format!(
        "sweep {SHORT} {KLD} --no-speed --candidate {Q4} --candidate {Q4},bin={bin} --reference bin=linked"
    ));
    let builds = column(&column(&record["candidates"], "effective").into(), "build");
    assert_eq!(builds[0], record["reference"]["effective"]["build"]);
    assert_ne!(builds[1], builds[0]);
    assert_near(mean_kld(&record, 1) / mean_kld(&record, 0), 1.0, 0.1);
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn a_gate_stops_early_and_a_later_run_resumes() {
    let sandbox = Sandbox::new();
    let flags = on_newest(&format!(
        "--chunks 20 --axes kld --no-floor --candidate {Q4}"
    ));
    let early = sandbox.json(&format!("gate {flags} --max-kld 9 --max-p99-kld 9"));
    assert_eq!(chunk_passes(&early), 16);
    assert_eq!(chunk_passes(&sandbox.json(&format!("score {flags}"))), 24);
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn a_build_that_tokenizes_otherwise_is_never_scored() {
    let sandbox = with_fork();
    let shift_text = r#"previous=; for word; do
        [ "$previous" = -f ] && sed -i '1s/^/~/' "$word"; previous=$word; done"#;
    before_scoring(&sandbox, shift_text);
    let ran = sandbox.exits(exit::BROKE, &score_on_fork());
    assert_says(ran.stderr, "tokenizes otherwise than the reference");
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn a_baseline_of_printed_figures_still_pairs() {
    let sandbox = Sandbox::new();
    sandbox.write("model.gguf", fixture("formats/model.gguf"));
    sandbox.write("old.json", fixture("formats/programs-run-v1.json"));
    let record = sandbox.json(&format!(
        "gate -m model.gguf -t 1 -c 128 --chunks 4 --no-floor --candidate {Q4} --baseline old.json \
         --on-inconclusive pass --bin-dir {}",
        llama_build(NEWEST)
    ));
    let checks = &record["verdict"]["checks"];
    assert_eq!(column(checks, "id"), ["regression", "reference_drift"]);
    // Nothing has changed, so all of the 10% that is allowed is left.
    assert_near(
        number(&checks[0]["value"]) / mean_kld(&record, 0),
        -0.1,
        0.02,
    );
    assert_near(number(&checks[1]["value"]), 0.0, 0.01);
}

#[test]
fn chunks_that_start_inside_a_word_or_a_character_are_spelled() {
    let sandbox = Sandbox::new();
    sandbox.with_header("bare.gguf", |metadata| {
        metadata.set("tokenizer.ggml.add_bos_token", false)
    });
    let text = prose(400) + &"日本語の文🙂 и ещё. ".repeat(8);
    for name in ["m.gguf", "bare.gguf"] {
        let model = tokenizer::load(&sandbox.open_model(name)).unwrap();
        let vocab = model.vocab();
        let tokens = vocab.document(&text, false).unwrap();
        let cut = |tokens| Chunk::plain(tokens, 16, vocab.added_bos());
        let chunks = Vec::from_iter(tokens.chunks_exact(32).map(cut));
        for first in 0..chunks.len() {
            let wanted = Vec::from_iter(chunks[first..].iter().step_by(2));
            let spelled = spell(&wanted, vocab).unwrap();
            assert!(spelled.slots.contains(&Some(0)));
            let again = vocab.document(&spelled.text, false).unwrap();
            for (tokens, slot) in again.chunks_exact(32).zip(&spelled.slots) {
                if let Some(slot) = *slot {
                    let found = Chunk::plain(tokens, 16, vocab.added_bos());
                    assert_eq!(
                        found.tokens, wanted[slot].tokens,
                        "{name}, from chunk {first}"
                    );
                }
            }
        }
    }
}
