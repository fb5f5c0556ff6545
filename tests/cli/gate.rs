//! The verdicts of `gate` and `pick`, on live runs, saved records, baselines and reference files.

use crate::sandbox::*;
use serde_json::{Value, json};

/// Saves a run of q4_0 on all chunks in `whole/`, and gives a limit that lies inside its interval.
fn save_whole_run(sandbox: &Sandbox) -> String {
    let flags = format!("--candidate {Q4} --max-kld 9 --no-early-stop --out whole");
    let record = sandbox.gate(exit::DONE, &flags);
    format!("--max-kld {}", 1.005 * mean_kld(&record, 0))
}

#[test]
fn the_interval_decides_and_a_clear_case_stops_early() {
    let mut sandbox = Sandbox::new();
    sandbox.set_variable("GITHUB_STEP_SUMMARY", sandbox.path("summary.md"));
    let passed = sandbox.gate(exit::DONE, "--candidate ctk=q8_0,ctv=q8_0 --max-kld 0.005");
    assert_eq!(chunk_passes(&passed), 12);
    assert_eq!(passed["candidates"][0]["trajectory"]["status"], "skipped");

    let flags = format!("--candidate {Q4} --max-kld 0.005 --out failed");
    let failed = sandbox.gate(exit::FAILED, &flags);
    assert_eq!(failed["verdict"]["outcome"], "fail");
    assert_eq!(failed["candidates"][0]["kld"]["stopped_early"], true);
    let junit = sandbox.text("failed/junit.xml");
    assert_says(&junit, "failures=\"1\"");
    // GitLab shows a failure's body, and not its message.
    assert_says(&junit, ">fail: mean KLD is 0.0");
    assert_says(sandbox.text("summary.md"), "Gate: FAIL");

    let close_limit = save_whole_run(&sandbox);
    let flags = format!("--candidate {Q4} {close_limit}");
    let undecided = sandbox.gate(exit::INCONCLUSIVE, &flags);
    assert_says(&undecided["verdict"], "chunks would decide it");
}

#[test]
fn a_saved_record_is_judged_by_new_limits() {
    let sandbox = Sandbox::new();
    let close_limit = save_whole_run(&sandbox);
    for (code, flags) in [
        (exit::INCONCLUSIVE, ""),
        (exit::DONE, "--on-inconclusive pass"),
        (exit::FAILED, "--on-inconclusive fail"),
        (exit::FAILED, "--min-needle-score 0 --on-inconclusive pass"),
        (exit::FAILED, "--min-same-top 99.9"),
    ] {
        sandbox.exits(code, &format!("gate whole/run.json {close_limit} {flags}"));
    }
    let too_strict = sandbox.exits(exit::FAILED, "gate whole/run.json --max-kld 1e-12");
    assert_says(too_strict.stderr, "below the floor");
    sandbox.refuses("gate whole/run.json", "needs a limit");
    sandbox.refuses(
        "gate whole/run.json --max-kld 9 -c 64",
        "cannot be used with",
    );

    sandbox.write("gate.toml", "baseline = 'whole/run.json'");
    sandbox.succeeds("gate whole/run.json --config gate.toml --max-regression 5%");
}

#[test]
fn a_candidate_that_is_too_slow_fails() {
    let flags = "--candidate ctk=q8_0 --min-decode-speed 1e12";
    Sandbox::new().gate(exit::FAILED, flags);
}

#[test]
fn a_candidate_that_breaks_fails_whatever_the_limit() {
    let sandbox = Sandbox::new();
    sandbox.poisoned("nan.gguf", "output.weight");
    let record = sandbox.gate(exit::BROKE, "--candidate model=nan.gguf --max-kld 9");
    assert_eq!(record["verdict"]["outcome"], "fail");
}

#[test]
fn a_regression_fails_and_a_change_of_rounding_passes() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!(
        "score {SHORT} --candidate ctk=q5_1,ctv=q5_1 --chunks 16 --axes kld --out old"
    ));
    let gate = format!("gate {SHORT} --chunks 16 --baseline old/run.json --max-regression 10%");
    sandbox.exits(exit::FAILED, &format!("{gate} --candidate {Q4}"));
    sandbox.succeeds(&format!(
        "{gate} --candidate ctk=q5_1,ctv=q5_1 --no-cache -ub 48"
    ));
    let other_method = format!("{gate} --candidate ctk=q5_1 --exact");
    sandbox.refuses(&other_method, "--exact (true against false)");

    // Damage to both sides leaves KLD as it was, so another check has to catch it.
    sandbox.model("m", other_weights());
    let record = sandbox.json_exiting(exit::FAILED, &format!("{gate} --candidate ctk=f16"));
    let checks = &record["verdict"]["checks"];
    assert_eq!(checks[0]["outcome"], "pass", "{checks}");
    assert_eq!(checks[2]["outcome"], "fail", "{checks}");
}

/// Saves a run's reference in `a.ref` and its reports in `live/`, and gives its record.
fn save_live_run(sandbox: &Sandbox) -> Value {
    sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --chunks 8 --save-reference a.ref --out live"
    ))
}

#[test]
fn memory_is_not_set_against_that_of_a_reference_file() {
    let sandbox = Sandbox::new();
    let score = format!("score -m m.gguf -t 1 --axes kld --candidate {Q4}");
    let live = sandbox.succeeds(&format!(
        "{score} -c 64 --chunks 2 --at-ctx 256 --save-reference a.ref"
    ));
    assert_says(live.stdout, "MiB), against the reference's");
    let saved = sandbox.succeeds(&format!("{score} --at-ctx 1024 --reference-file a.ref"));
    assert_says(&saved.stdout, "Memory at 1024 tokens");
    assert_never_says(saved.stdout, "MiB), against the reference's");
}

#[test]
fn a_reference_that_is_saved_alone_still_gets_its_page() {
    let sandbox = Sandbox::new();
    sandbox.succeeds(&format!(
        "score {SHORT} --axes kld --chunks 2 --save-reference a.ref --html-out page.html"
    ));
    assert_says(sandbox.text("page.html"), "m.gguf");
}

#[test]
fn a_config_holds_before_two_dashes_too() {
    let sandbox = Sandbox::new();
    save_live_run(&sandbox);
    sandbox.write("limits.toml", "max-kld = 1e-9");
    sandbox.exits(exit::FAILED, "gate --config limits.toml -- live/run.json");
}

#[test]
fn a_reference_file_stands_in_for_the_reference() {
    const VERSION_OFFSET: usize = 8;
    let sandbox = Sandbox::new();
    let live = save_live_run(&sandbox);
    let score_against =
        format!("score -m m.gguf -t 1 --no-cache --candidate {Q4} --reference-file");
    let saved = sandbox.json(&format!("{score_against} a.ref --out saved"));
    for axis in ["kld", "trajectory"] {
        assert_eq!(
            saved["candidates"][0][axis], live["candidates"][0][axis],
            "{axis}"
        );
    }
    sandbox.succeeds("gate saved/run.json --baseline live/run.json");
    sandbox.refuses(&format!("{score_against} a.ref -c 64"), "another --ctx");

    let mut bytes = sandbox.bytes("a.ref");
    sandbox.write("cut.ref", &bytes[..bytes.len() - 9]);
    sandbox.refuses(&format!("{score_against} cut.ref"), "truncated");
    bytes[VERSION_OFFSET] = 2;
    sandbox.write("new.ref", bytes);
    sandbox.refuses(&format!("{score_against} new.ref"), "upgrade refract");
}

#[test]
fn a_record_that_is_edited_cut_or_newer_is_refused() {
    let sandbox = Sandbox::new();
    let mut edited = save_live_run(&sandbox);
    let assert_refused = |contents: &str, cause: &str| {
        sandbox.write("bad.json", contents);
        sandbox.refuses("gate bad.json --max-kld 9", cause);
    };
    edited["candidates"][0]["kld"]["mean"] = json!({ "value": 1e-9, "ci95": [1e-10, 1e-8] });
    assert_refused(&edited.to_string(), "disagrees");
    let text = sandbox.text("live/run.json");
    assert_refused(&text[..text.len() / 2], "truncated");
    let newer = text.replace("refract.run.v1", "refract.run.v2");
    assert_refused(&newer, "upgrade refract");
}

fn memory_bytes(cell: &Value) -> u64 {
    cell["effective"]["memory_bytes"].as_u64().unwrap()
}

#[test]
fn pick_agrees_with_the_whole_grid_for_less_work() {
    /// The reference and nine cells, on 32 chunks each.
    const PASSES_OF_WHOLE_GRID: u64 = 320;
    let sandbox = Sandbox::new();
    let model = "-m m.gguf -t 1 -c 128";
    let grid = "--ctk f16,q8_0,q4_0 --ctv f16,q8_0,q4_0 --no-floor";
    let picked = sandbox.json(&format!("pick {model} {grid} --max-kld 0.002"));
    let whole = sandbox.json(&format!("sweep {model} {grid} --axes kld --no-speed"));
    let best = items(&whole["candidates"])
        .iter()
        .filter(|cell| number(&cell["kld"]["mean"]) < 0.002)
        .min_by_key(|cell| memory_bytes(cell))
        .unwrap();
    assert_eq!(picked["verdict"]["label"], best["label"]);
    assert_within(chunk_passes(&picked), ..=PASSES_OF_WHOLE_GRID / 4);
    assert_says(&picked["verdict"]["settings"], "-ctk q8_0 -ctv q8_0 -fa on");

    let budget = memory_bytes(best);
    let by_memory = sandbox.json(&format!("pick {model} {grid} --max-memory {budget}B"));
    assert_eq!(by_memory["verdict"]["label"], best["label"]);
    let for_ollama = sandbox.succeeds(&format!("pick {model} --max-kld 0.002 --for ollama"));
    assert_says(for_ollama.stdout, "OLLAMA_KV_CACHE_TYPE=q8_0");
    let nothing_fits = sandbox.exits(exit::FAILED, &format!("pick {model} --max-memory 1MiB"));
    assert_says(nothing_fits.stdout, "even the smallest");
}

#[test]
fn little_evidence_never_passes() {
    let sandbox = Sandbox::new();
    let near_tail = sandbox.gate(exit::DONE, &format!("--candidate {Q4} --max-p99-kld 99"));
    assert_eq!(near_tail["verdict"]["checks"][0]["id"], "p99_kld");
    let flags = format!("--candidate {Q4} --max-p999-kld 99");
    let far_tail = sandbox.gate(exit::INCONCLUSIVE, &flags);
    assert_says(&far_tail["verdict"], "about 80 chunks");

    // Three answers that all match say little, unless the logits are the very same.
    for limit in ["--min-trajectory-score 99", "--min-score 99"] {
        let flags = format!("--candidate fa=off {limit}");
        let close = sandbox.gate(exit::INCONCLUSIVE, &flags);
        let score = number(&close["candidates"][0]["trajectory"]["score"]);
        assert_eq!(score, 100.0);
        sandbox.succeeds(&format!(
            "gate {SHORT} --candidate ctk=f16 --no-cache {limit}"
        ));
    }
}

/// Saves a baseline in `old/`, and gives the start of a gate against it.
fn gate_against_new_baseline(sandbox: &Sandbox) -> String {
    sandbox.json(&format!(
        "score {SHORT} --candidate ctk=q8_0 --chunks 4 --axes kld --out old"
    ));
    format!("gate {SHORT} --chunks 4 --baseline old/run.json")
}

#[test]
fn a_baseline_is_neither_replaced_nor_dodged() {
    let sandbox = Sandbox::new();
    let gate = gate_against_new_baseline(&sandbox);
    let same_folder = format!("{gate} --candidate {Q4} --out ./old");
    sandbox.refuses(&same_folder, "would replace the baseline");
    let other_reference = format!("{gate} --candidate {Q4} --reference {Q4}");
    sandbox.refuses(&other_reference, "the reference (ctk=q4_0");
    let build_that_never_runs = "gate old/run.json --max-kld 9 --bin-dir new";
    sandbox.refuses(build_that_never_runs, "cannot be used with");
}

#[cfg(target_os = "linux")]
#[test]
fn a_paged_candidate_is_gated_and_picked() {
    let sandbox = Sandbox::new();
    let gate = gate_against_new_baseline(&sandbox);
    sandbox.succeeds(&format!(
        "{gate} --candidate ram=400MiB --no-cache --save-reference a.ref --on-inconclusive pass"
    ));
    let pick = "pick -m m.gguf -t 1 -c 128 --chunks 2 --candidate ram=400MiB --max-memory 1G";
    let fits = sandbox.succeeds(&format!("{pick} --at-ctx 256"));
    assert_says(fits.stdout, "refract serve");
    let too_long = sandbox.exits(exit::FAILED, &format!("{pick} --at-ctx 1024K"));
    assert_says(too_long.stdout, "no variant can run");
}
