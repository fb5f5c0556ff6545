use crate::sandbox::*;

#[test]
fn the_reference_matches_itself_exactly_on_every_axis() {
    let record = Sandbox::new().json(&format!("score {SHORT} --candidate ctk=f16 --chunks 4 --no-cache --full --needle-lengths 256 --needle-trials 1"));
    let cell = &record["candidates"][0];
    assert_eq!(record["provenance"]["chunk_passes"], 12);
    assert_eq!(
        [
            &cell["kld"]["max"],
            &cell["kld"]["ppl_ratio"],
            &cell["trajectory"]["score"],
            &cell["perturbation"]["score"]
        ]
        .map(number),
        [0.0, 1.0, 100.0, 100.0]
    );
    // Random weights find no needle, so that axis must stay out of the composite.
    assert_eq!(
        (
            cell["needle"]["status"].as_str(),
            number(&cell["composite"])
        ),
        (Some("uninformative"), 100.0)
    );
    assert!(mean_kld(&serde_json::json!({ "candidates": [record["floor"]] }), 0) > 0.0);
}

#[test]
fn fewer_bits_cost_more_and_the_sketch_is_close_to_exact() {
    let sandbox = Sandbox::new();
    let score = |flags: &str| {
        sandbox.json(&format!(
            "score {SHORT} --chunks 4 --axes kld --per-token --candidate {flags}"
        ))
    };
    let (q8, q4, exact) = (
        score("ctk=q8_0,ctv=q8_0"),
        score(Q4),
        score(&format!("{Q4} --exact")),
    );
    assert!(mean_kld(&q4, 0) > 20.0 * mean_kld(&q8, 0));
    assert!((mean_kld(&q4, 0) / mean_kld(&exact, 0) - 1.0).abs() < 0.01);
    let cell = &q4["candidates"][0];
    assert_eq!(
        (
            number(&cell["effective"]["kv_bytes"]["per_token"]),
            &cell["effective"]["k_rotated"]
        ),
        (288.0, &true.into())
    );
    let tokens = cell["kld"]["per_token"].as_array().unwrap();
    assert!(tokens.len() == 4 * 63 && tokens.iter().all(|token| number(&token["kld"]) >= 0.0));
    assert!(number(&score("quant=q4_0")["candidates"][0]["effective"]["bits_per_weight"]) < 7.0);
}

#[test]
fn the_store_answers_until_an_input_changes() {
    let mut sandbox = Sandbox::new();
    let passes = |sandbox: &Sandbox, flags: &str| {
        sandbox.json(&format!(
            "score -m m.gguf -c 64 --chunks 2 --axes kld --no-floor --candidate {flags}"
        ))["provenance"]["chunk_passes"]
            .as_u64()
            .unwrap()
    };
    let flags = [
        "ctk=q8_0 -t 1",
        "ctk=q8_0,name=x -t 1",
        "ctk=q4_0 -t 1",
        "ctk=q4_0,attn_rot_disable=1 -t 1",
        "ctk=q8_0 -t 2",
        "ctk=q8_0 -t 1 -ub 16",
        "ctk=q8_0 -t 1 --seed 7",
    ];
    assert_eq!(
        flags.map(|flags| passes(&sandbox, flags)),
        [4, 0, 2, 2, 4, 4, 4]
    );
    sandbox.model(
        "m",
        Tiny {
            seed: 2,
            ..Tiny::default()
        },
    );
    assert_eq!(passes(&sandbox, flags[0]), 4);
    sandbox.variables.push(("GGML_SOMETHING", "1".into()));
    assert_eq!(passes(&sandbox, flags[0]), 4);
    for entry in sandbox.stored() {
        let mut bytes = std::fs::read(&entry).unwrap();
        bytes[30] ^= 1;
        std::fs::write(entry, bytes).unwrap();
    }
    assert_eq!(passes(&sandbox, flags[0]), 4);
}

#[test]
fn bad_input_exits_2_with_its_cause() {
    let sandbox = Sandbox::new();
    let model = sandbox.bytes("m.gguf");
    sandbox.write("cut.gguf", &model[..model.len() / 2]);
    sandbox.write("empty.txt", "");
    sandbox.write("binary.txt", [0xc3, 0x28, 0, 1]);
    sandbox.model(
        "narrow",
        Tiny {
            head_size: 16,
            ..Tiny::default()
        },
    );
    sandbox.model(
        "other",
        Tiny {
            merges: 900,
            ..Tiny::default()
        },
    );
    let cases = [
        ("-m none.gguf --candidate ctk=q8_0", "no model at"),
        ("-m cut.gguf --candidate ctk=q8_0", "truncated"),
        ("-m prompts.txt --candidate ctk=q8_0", "GGUF"),
        ("-m narrow.gguf --candidate ctk=q8_0", "head size"),
        ("-m m.gguf --candidate q8_0", "key=value"),
        ("-m m.gguf --candidate ctv=q8_0,fa=off", "flash attention"),
        ("-m m.gguf --candidate ctk=turbo4", "not a KV cache type"),
        ("-m m.gguf --candidate attn_rot_k=1", "ignores"),
        ("-m m.gguf --candidate env.GGML_UNHEARD_OF=1", "never reads"),
        (
            "-m m.gguf --candidate model=other.gguf",
            "another vocabulary",
        ),
        ("-m m.gguf --candidate ctk=q8_0 --corpus empty.txt", "empty"),
        (
            "-m m.gguf --candidate ctk=q8_0 --corpus binary.txt",
            "not text",
        ),
        (
            "-m m.gguf --candidate ctk=q8_0 --corpus prompts.txt",
            "too short",
        ),
        (
            "-m m.gguf --candidate ctk=q8_0 --out m.gguf/report",
            "cannot write",
        ),
        ("-m m.gguf --candidate ctk=q8_0 --out=", "path is empty"),
        ("-m m.gguf --candidate ctk=q8_0 --corpus=", "path is empty"),
        (
            "-m m.gguf --candidate ctk=q8_0 --backend vllm",
            "no vllm backend",
        ),
    ];
    cases
        .iter()
        .for_each(|(flags, cause)| sandbox.refuses(&format!("score {flags}"), cause));
}

#[test]
fn a_short_corpus_is_scored_as_far_as_it_goes_and_depth_moves_what_is_scored() {
    let sandbox = Sandbox::new();
    sandbox.write("short.txt", prose(1000));
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate ctk=q8_0 --corpus short.txt --axes kld"
    ));
    assert_says(&record["warnings"], "of the 32 chunks asked for");
    let deep = sandbox.json(&format!(
        "score {SHORT} --candidate ctk=q8_0 --depth 600 --chunks 2 --axes kld --no-floor"
    ));
    assert_eq!(
        deep["candidates"][0]["kld"]["depth"],
        serde_json::json!([600, 662])
    );
}

#[test]
fn non_finite_logits_fail_the_cell() {
    let sandbox = Sandbox::new();
    sandbox.poisoned("nan.gguf", "output.weight");
    for flags in [
        "--candidate model=nan.gguf",
        "--candidate ctk=q8_0 --reference model=nan.gguf",
    ] {
        let cell = &sandbox
            .exits(4, &format!("score {SHORT} --chunks 2 {flags} --json"))
            .json()["candidates"][0];
        assert!(
            cell["status"] == "failed"
                && cell["kld"]["mean"].is_null()
                && cell["composite"].is_null(),
            "{cell}"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_rotated_cache_fits_the_graph_of_a_deep_granite() {
    let sandbox = Sandbox::with(Tiny {
        family: Family::Granite,
        layers: 24,
        width: 64,
        ..Tiny::default()
    });
    assert!(
        mean_kld(
            &sandbox.json(&format!(
                "score {SHORT} --candidate {Q4} --chunks 2 --axes kld --no-floor"
            )),
            0
        ) > 0.0
    );
}

#[test]
fn selftest_passes_and_runs_repeat() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.json("selftest -t 1")["passed"], true);
    assert_says(
        sandbox.exits(1, "selftest --bin-dir nowhere").stdout,
        "point --bin-dir",
    );
    assert_eq!(
        sandbox.json(&format!(
            "repeatability {SHORT} --candidate {Q4} --chunks 2 --runs 2"
        ))["identical"],
        true
    );
    assert!(sandbox.stored().is_empty());
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Sandbox::new()
        .command("completions bash")
        .stdout(writer)
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn a_setting_without_effect_is_never_silent() {
    let sandbox = Sandbox::new();
    let idle = sandbox.json(&format!(
        "score {SHORT} --chunks 2 --candidate {Q4} --needle-trials 5"
    ));
    assert_says(&idle["warnings"], "--needle-trials has no effect");
    for (line, cause) in [
        (
            "score -m m.gguf --candidate env.LLAMA_ATTN_ROT=0",
            "never reads",
        ),
        (
            "score -m m.gguf --candidate env.LLAMA_ATTN_ROT_K_OVERRIDE=1",
            "never reads",
        ),
        ("kv diff -m m.gguf --kv env.GGML_X=1", "cannot differ"),
        ("kv diff -m m.gguf --kv ctk=q8_0 --chunks 2", "--attribute"),
        ("chat -m m.gguf -p a --cache-policy lru", "without --ram"),
        ("pick -m m.gguf --max-kld 1 --speed", "KLD alone"),
    ] {
        sandbox.refuses(line, cause);
    }
}
