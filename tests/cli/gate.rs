use crate::sandbox::*;

#[test]
fn the_interval_decides_and_a_clear_case_stops_early() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.push((
        "GITHUB_STEP_SUMMARY",
        sandbox.path("summary.md").display().to_string(),
    ));
    let gate = |code, flags: &str| {
        sandbox
            .exits(code, &format!("gate {SHORT} {flags} --json"))
            .json()
    };
    let passed = gate(0, "--candidate ctk=q8_0,ctv=q8_0 --max-kld 0.005");
    assert!(
        passed["provenance"]["chunk_passes"] == 20
            && passed["candidates"][0]["trajectory"]["status"] == "skipped"
    );
    let failed = gate(1, &format!("--candidate {Q4} --max-kld 0.005 --out failed"));
    assert!(
        failed["verdict"]["outcome"] == "fail"
            && failed["candidates"][0]["kld"]["stopped_early"] == true
    );
    let junit = sandbox.text("failed/junit.xml");
    assert_says(&junit, "failures=\"1\"");
    // GitLab shows a failure's body, and not its message.
    assert_says(&junit, ">fail: mean KLD is 0.0");
    assert_says(sandbox.text("summary.md"), "Gate: FAIL");

    let kld = mean_kld(
        &gate(
            0,
            &format!("--candidate {Q4} --max-kld 9 --no-early-stop --out whole"),
        ),
        0,
    );
    let close = format!("--max-kld {}", 1.005 * kld);
    assert_says(
        &gate(3, &format!("--candidate {Q4} {close}"))["verdict"],
        "chunks would decide it",
    );
    for (code, flags) in [
        (3, ""),
        (0, "--on-inconclusive pass"),
        (1, "--on-inconclusive fail"),
        (1, "--min-needle-score 0 --on-inconclusive pass"),
        (1, "--min-same-top 99.9"),
    ] {
        sandbox.exits(code, &format!("gate whole/run.json {close} {flags}"));
    }
    assert_says(
        sandbox
            .exits(1, "gate whole/run.json --max-kld 1e-12")
            .stderr,
        "below the floor",
    );
    sandbox.refuses("gate whole/run.json", "needs a limit");
    sandbox.refuses(
        "gate whole/run.json --max-kld 9 -c 64",
        "cannot be used with",
    );
    sandbox.write("gate.toml", "baseline = 'whole/run.json'");
    sandbox.exits(
        0,
        "gate whole/run.json --config gate.toml --max-regression 5%",
    );
    gate(1, "--candidate ctk=q8_0 --min-decode-speed 1e12");
    sandbox.poisoned("nan.gguf", "output.weight");
    assert_eq!(
        gate(4, "--candidate model=nan.gguf --max-kld 9")["verdict"]["outcome"],
        "fail"
    );
}

#[test]
fn a_regression_fails_and_a_change_of_rounding_passes() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!(
        "score {SHORT} --candidate ctk=q5_1,ctv=q5_1 --chunks 16 --axes kld --out old"
    ));
    let gate = |flags: &str| {
        format!("gate {SHORT} --chunks 16 --baseline old/run.json --max-regression 10% {flags}")
    };
    sandbox.exits(1, &gate(&format!("--candidate {Q4}")));
    sandbox.exits(0, &gate("--candidate ctk=q5_1,ctv=q5_1 --no-cache -ub 48"));
    sandbox.refuses(
        &gate("--candidate ctk=q5_1 --exact"),
        "--exact (true against false)",
    );
    // Damage to both sides leaves KLD as it was.
    sandbox.model(
        "m",
        Tiny {
            seed: 2,
            ..Tiny::default()
        },
    );
    let checks = &sandbox.exits(1, &gate("--candidate ctk=f16 --json")).json()["verdict"]["checks"];
    assert_eq!(
        [&checks[0]["outcome"], &checks[2]["outcome"]],
        ["pass", "fail"]
    );
}

#[test]
fn a_reference_file_stands_in_for_the_reference() {
    let sandbox = Sandbox::new();
    let live = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --chunks 8 --save-reference a.ref --out live"
    ));
    let against = |file: &str| {
        format!("score -m m.gguf -t 1 --no-cache --candidate {Q4} --reference-file {file}")
    };
    let saved = sandbox.json(&format!("{} --out saved", against("a.ref")));
    assert!(
        ["kld", "trajectory"]
            .iter()
            .all(|axis| saved["candidates"][0][axis] == live["candidates"][0][axis])
    );
    sandbox.exits(0, "gate saved/run.json --baseline live/run.json");
    sandbox.refuses(&against("a.ref -c 64"), "another --ctx");
    let mut bytes = sandbox.bytes("a.ref");
    sandbox.write("cut.ref", &bytes[..bytes.len() - 9]);
    sandbox.refuses(&against("cut.ref"), "truncated");
    bytes[8] = 2;
    sandbox.write("new.ref", bytes);
    sandbox.refuses(&against("new.ref"), "upgrade refract");

    let (text, mut edited) = (sandbox.text("live/run.json"), live.clone());
    edited["candidates"][0]["kld"]["mean"] =
        serde_json::json!({ "value": 1e-9, "ci95": [1e-10, 1e-8] });
    for (contents, cause) in [
        (edited.to_string(), "disagrees"),
        (text[..text.len() / 2].into(), "truncated"),
        (
            text.replace("refract.run.v1", "refract.run.v2"),
            "upgrade refract",
        ),
    ] {
        sandbox.write("bad.json", contents);
        sandbox.refuses("gate bad.json --max-kld 9", cause);
    }
}

#[test]
fn pick_agrees_with_the_whole_grid_for_less_work() {
    let (sandbox, short) = (Sandbox::new(), "-m m.gguf -t 1 -c 128");
    let grid = "--ctk f16,q8_0,q4_0 --ctv f16,q8_0,q4_0 --no-floor";
    let picked = sandbox.json(&format!("pick {short} {grid} --max-kld 0.002"));
    let whole = sandbox.json(&format!("sweep {short} {grid} --axes kld --no-speed"));
    let memory = |cell: &&serde_json::Value| cell["effective"]["memory_bytes"].as_u64().unwrap();
    let best = whole["candidates"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|cell| number(&cell["kld"]["mean"]) < 0.002)
        .min_by_key(memory)
        .unwrap();
    assert!(
        picked["verdict"]["label"] == best["label"]
            && number(&picked["provenance"]["chunk_passes"]) <= 320.0 / 4.0
    );
    assert_says(&picked["verdict"]["settings"], "-ctk q8_0 -ctv q8_0 -fa on");
    assert_eq!(
        sandbox.json(&format!(
            "pick {short} {grid} --max-memory {}B",
            memory(&best)
        ))["verdict"]["label"],
        best["label"]
    );
    assert_says(
        sandbox
            .exits(0, &format!("pick {short} --max-kld 0.002 --for ollama"))
            .stdout,
        "OLLAMA_KV_CACHE_TYPE=q8_0",
    );
    assert_says(
        sandbox
            .exits(1, &format!("pick {short} --max-memory 1MiB"))
            .stdout,
        "even the smallest",
    );
}

#[test]
fn little_evidence_never_passes() {
    let sandbox = Sandbox::new();
    let tail = |code, flag| {
        sandbox
            .exits(
                code,
                &format!("gate {SHORT} --candidate {Q4} {flag} 99 --json"),
            )
            .json()
    };
    assert_eq!(
        tail(0, "--max-p99-kld")["verdict"]["checks"][0]["id"],
        "p99_kld"
    );
    assert_says(&tail(3, "--max-p999-kld")["verdict"], "about 80 chunks");
    // Three answers that all match say little, unless the logits are the very same.
    for limit in ["--min-trajectory-score 99", "--min-score 99"] {
        let close = sandbox
            .exits(
                3,
                &format!("gate {SHORT} --candidate fa=off {limit} --json"),
            )
            .json();
        assert_eq!(
            number(&close["candidates"][0]["trajectory"]["score"]),
            100.0
        );
        sandbox.exits(
            0,
            &format!("gate {SHORT} --candidate ctk=f16 --no-cache {limit}"),
        );
    }
}

#[test]
fn a_baseline_is_neither_replaced_nor_dodged() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!(
        "score {SHORT} --candidate ctk=q8_0 --chunks 4 --axes kld --out old"
    ));
    let gate = |flags: &str| format!("gate {SHORT} --chunks 4 --baseline old/run.json {flags}");
    sandbox.refuses(
        &gate(&format!("--candidate {Q4} --out ./old")),
        "would replace the baseline",
    );
    sandbox.refuses(
        &gate(&format!("--candidate {Q4} --reference {Q4}")),
        "the reference (ctk=q4_0",
    );
    sandbox.refuses(
        "gate old/run.json --max-kld 9 --bin-dir new",
        "cannot be used with",
    );
    if cfg!(target_os = "linux") {
        sandbox.exits(
            0,
            &gate(
                "--candidate ram=400MiB --no-cache --save-reference a.ref --on-inconclusive pass",
            ),
        );
        let paged = |code, ctx| {
            sandbox.exits(code, &format!("pick -m m.gguf -t 1 -c 128 --chunks 2 --candidate ram=400MiB --max-memory 1G --at-ctx {ctx}"))
        };
        assert_says(paged(0, "256").stdout, "refract serve");
        assert_says(paged(1, "1024K").stdout, "no variant can run");
    }
}
