//! Scoring one candidate: its figures, the store behind them, and what is refused.

use crate::sandbox::*;
use serde_json::{Value, json};

#[test]
fn the_reference_matches_itself_exactly_on_every_axis() {
    let record = Sandbox::new().json(&format!(
        "score {SHORT} --candidate ctk=f16 --chunks 4 --no-cache --full --needle-lengths 256 \
         --needle-trials 1"
    ));
    assert_eq!(chunk_passes(&record), 12);
    let cell = &record["candidates"][0];
    assert_eq!(number(&cell["kld"]["max"]), 0.0);
    assert_eq!(number(&cell["kld"]["ppl_ratio"]), 1.0);
    assert_eq!(number(&cell["trajectory"]["score"]), 100.0);
    assert_eq!(number(&cell["perturbation"]["score"]), 100.0);
    // Random weights find no needle, so that axis must stay out of the composite.
    assert_eq!(cell["needle"]["status"], "uninformative");
    assert_eq!(number(&cell["composite"]), 100.0);
    assert_above(number(&record["floor"]["kld"]["mean"]), 0.0);
}

#[test]
fn fewer_bits_cost_more_and_the_sketch_is_close_to_exact() {
    let sandbox = Sandbox::new();
    let cell_of = |candidate: &str| {
        let line =
            format!("score {SHORT} --chunks 4 --axes kld --per-token --candidate {candidate}");
        sandbox.json(&line)["candidates"][0].take()
    };
    let kld = |cell: &Value| number(&cell["kld"]["mean"]);
    let q8 = cell_of("ctk=q8_0,ctv=q8_0");
    let q4 = cell_of(Q4);
    let exact = cell_of(&format!("{Q4} --exact"));
    assert_above(kld(&q4), 20.0 * kld(&q8));
    assert_near(kld(&q4) / kld(&exact), 1.0, 0.01);

    assert_eq!(number(&q4["effective"]["kv_bytes"]["per_token"]), 288.0);
    assert_eq!(q4["effective"]["k_rotated"], true);
    let tokens = items(&q4["kld"]["per_token"]);
    assert_eq!(tokens.len(), 4 * 63);
    for token in tokens {
        assert_within(number(&token["kld"]), 0.0..);
    }

    let quantized = cell_of("quant=q4_0");
    assert_below(number(&quantized["effective"]["bits_per_weight"]), 7.0);
}

/// The passes of a run on two chunks: 4 if both sides run, and 2 if only the candidate does.
fn passes(sandbox: &Sandbox, candidate: &str) -> u64 {
    chunk_passes(&sandbox.json(&format!(
        "score -m m.gguf -c 64 --chunks 2 --axes kld --no-floor --candidate {candidate}"
    )))
}

fn damage_store(sandbox: &Sandbox) {
    for entry in sandbox.stored() {
        let mut bytes = std::fs::read(&entry).unwrap();
        bytes[30] ^= 1;
        std::fs::write(entry, bytes).unwrap();
    }
}

#[test]
fn the_store_answers_until_an_input_changes() {
    let mut sandbox = Sandbox::new();
    let first = "ctk=q8_0 -t 1";
    for (candidate, expected) in [
        (first, 4),
        ("ctk=q8_0,name=x -t 1", 0),
        ("ctk=q4_0 -t 1", 2),
        ("ctk=q4_0,attn_rot_disable=1 -t 1", 2),
        ("ctk=q8_0 -t 2", 4),
        ("ctk=q8_0 -t 1 -ub 16", 4),
        ("ctk=q8_0 -t 1 --seed 7", 4),
    ] {
        assert_eq!(passes(&sandbox, candidate), expected, "{candidate}");
    }
    sandbox.model("m", other_weights());
    assert_eq!(passes(&sandbox, first), 4, "with other weights");
    sandbox.set_variable("GGML_SOMETHING", "1");
    assert_eq!(passes(&sandbox, first), 4, "with a new variable");
    damage_store(&sandbox);
    assert_eq!(passes(&sandbox, first), 4, "with a damaged store");
}

fn with_bad_inputs() -> Sandbox {
    let sandbox = Sandbox::new();
    let model = sandbox.bytes("m.gguf");
    sandbox.write("cut.gguf", &model[..model.len() / 2]);
    sandbox.write("empty.txt", "");
    sandbox.write("binary.txt", [0xc3, 0x28, 0, 1]);
    let narrow_heads = Tiny {
        head_size: 16,
        ..Tiny::default()
    };
    sandbox.model("narrow", narrow_heads);
    sandbox.model("other", other_vocabulary());
    sandbox
}

#[test]
fn bad_input_exits_2_with_its_cause() {
    let sandbox = with_bad_inputs();
    for (model, cause) in [
        ("none.gguf", "no model at"),
        ("cut.gguf", "truncated"),
        ("prompts.txt", "GGUF"),
        ("narrow.gguf", "head size"),
    ] {
        sandbox.refuses(&format!("score -m {model} --candidate ctk=q8_0"), cause);
    }
    for (candidate, cause) in [
        ("q8_0", "key=value"),
        ("ctv=q8_0,fa=off", "flash attention"),
        ("ctk=turbo4", "not a KV cache type"),
        ("attn_rot_k=1", "ignores"),
        ("env.GGML_UNHEARD_OF=1", "never reads"),
        ("model=other.gguf", "another vocabulary"),
    ] {
        sandbox.refuses(&format!("score -m m.gguf --candidate {candidate}"), cause);
    }
    for (flag, cause) in [
        ("--corpus empty.txt", "empty"),
        ("--corpus binary.txt", "not text"),
        ("--corpus prompts.txt", "too short"),
        ("--out m.gguf/report", "cannot write"),
        ("--out=", "path is empty"),
        ("--corpus=", "path is empty"),
        ("--backend vllm", "no vllm backend"),
    ] {
        let line = format!("score -m m.gguf --candidate ctk=q8_0 {flag}");
        sandbox.refuses(&line, cause);
    }
}

#[test]
fn a_short_corpus_is_scored_as_far_as_it_goes_and_depth_moves_what_is_scored() {
    let sandbox = Sandbox::new();
    sandbox.write("short.txt", prose(1000));
    let short = sandbox.json(&format!(
        "score {SHORT} --candidate ctk=q8_0 --corpus short.txt --axes kld"
    ));
    assert_says(&short["warnings"], "of the 32 chunks asked for");
    let deep = sandbox.json(&format!(
        "score {SHORT} --candidate ctk=q8_0 --depth 600 --chunks 2 --axes kld --no-floor"
    ));
    assert_eq!(deep["candidates"][0]["kld"]["depth"], json!([600, 662]));
}

#[test]
fn non_finite_logits_fail_the_cell() {
    let sandbox = Sandbox::new();
    sandbox.poisoned("nan.gguf", "output.weight");
    for flags in [
        "--candidate model=nan.gguf",
        "--candidate ctk=q8_0 --reference model=nan.gguf",
    ] {
        let record =
            sandbox.json_exiting(exit::BROKE, &format!("score {SHORT} --chunks 2 {flags}"));
        let cell = &record["candidates"][0];
        assert_eq!(cell["status"], "failed", "{flags}");
        assert_eq!(cell["kld"]["mean"], Value::Null, "{flags}");
        assert_eq!(cell["composite"], Value::Null, "{flags}");
    }
}

#[test]
fn a_rotated_cache_fits_the_graph_of_a_deep_granite() {
    let sandbox = Sandbox::with(Tiny {
        layers: 24,
        width: 64,
        ..of_family(Family::Granite)
    });
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --chunks 2 --axes kld --no-floor"
    ));
    assert_above(mean_kld(&record, 0), 0.0);
}

#[test]
fn selftest_passes_and_runs_repeat() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.json("selftest -t 1")["passed"], true);
    let without_build = sandbox.exits(exit::FAILED, "selftest --bin-dir nowhere");
    assert_says(without_build.stdout, "point --bin-dir");
    let repeated = sandbox.json(&format!(
        "repeatability {SHORT} --candidate {Q4} --chunks 2 --runs 2"
    ));
    assert_eq!(repeated["identical"], true);
    assert!(sandbox.stored().is_empty(), "one of them used the store");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = sandbox.command("completions bash");
    let ran = Ran::of(command.stdout(writer).output().unwrap());
    assert_eq!(ran.stderr, "");
    assert_eq!(ran.code, exit::DONE);
}

#[test]
fn a_setting_without_effect_is_never_silent() {
    let sandbox = Sandbox::new();
    let without_needles = sandbox.json(&format!(
        "score {SHORT} --chunks 2 --candidate {Q4} --needle-trials 5"
    ));
    assert_says(
        &without_needles["warnings"],
        "--needle-trials has no effect",
    );
    for variable in ["LLAMA_ATTN_ROT=0", "LLAMA_ATTN_ROT_K_OVERRIDE=1"] {
        let line = format!("score -m m.gguf --candidate env.{variable}");
        sandbox.refuses(&line, "never reads");
    }
    for (line, cause) in [
        ("kv diff -m m.gguf --kv env.GGML_X=1", "cannot differ"),
        ("kv diff -m m.gguf --kv ctk=q8_0 --chunks 2", "--attribute"),
        ("chat -m m.gguf -p a --cache-policy lru", "without --ram"),
        ("pick -m m.gguf --max-kld 1 --speed", "KLD alone"),
    ] {
        sandbox.refuses(line, cause);
    }
}
