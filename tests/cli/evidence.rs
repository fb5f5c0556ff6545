//! A gate never passes on what shows nothing.

use crate::sandbox::*;

#[test]
fn a_repeated_conversation_counts_once() {
    let sandbox = Sandbox::new();
    let greeting = chat("Hello", "Good day to you.");
    sandbox.write_lines("same.jsonl", vec![greeting.clone(); 20]);
    let line = format!("gate {SHORT} --candidate {Q4} --max-kld 9 --corpus same.jsonl");
    let ran = sandbox.exits(exit::INCONCLUSIVE, &line);
    assert_says(ran.stderr, "identical conversations count once");

    let farewell = chat("Bye", "Farewell.");
    sandbox.write_lines("two.jsonl", [greeting.clone(), farewell, greeting]);
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --corpus two.jsonl"
    ));
    assert_eq!(record["candidates"][0]["kld"]["chunks"], 2);
    assert_says(&record["warnings"], "1 of 3 conversations repeat");
}

#[test]
fn a_repeated_text_counts_once_wherever_the_chunks_fall() {
    let sandbox = Sandbox::new();
    let sentence = "The ferry left at nine, and nobody waved. ";
    sandbox.write("same.txt", sentence.repeat(400));
    let flags = format!("--candidate {Q4} --max-kld 9 --corpus same.txt");
    let record = sandbox.gate(exit::INCONCLUSIVE, &flags);
    assert_eq!(record["candidates"][0]["kld"]["chunks"], 1);
    assert_says(&record["warnings"], "identical chunks count once");
}

#[test]
fn prompts_that_render_alike_count_once() {
    let sandbox = Sandbox::new();
    let misspelt = "{% for m in messages %}Say {{ m.contnet }}{% endfor %}";
    sandbox.write("typo.jinja", misspelt);
    let flags = format!("--candidate {Q4} --max-decode-kld 9 --chat-template typo.jinja");
    let record = sandbox.gate(exit::INCONCLUSIVE, &flags);
    assert_says(&record["warnings"], "2 of 3 prompts repeat");
    assert_says(&record["warnings"], "the role `user` is missing");
}

#[test]
fn a_repeated_needle_depth_counts_once() {
    let record = Sandbox::new().json(&format!(
        "score -m m.gguf -t 1 --candidate {Q4} --axes needle --needle-lengths 256 \
         --needle-depths 50,50 --needle-trials 2 --no-floor"
    ));
    let cells = items(&record["candidates"][0]["needle"]["cells"]);
    assert_eq!(cells.len(), 1);
    assert_eq!(items(&cells[0]["trials"]).len(), 2);
}

#[test]
fn no_rate_is_certain_from_a_few_tokens() {
    let line = "gate -m m.gguf -t 1 --candidate fa=off --min-same-top 99.99 -c 16 --chunks 2";
    let record = Sandbox::new().json_exiting(exit::INCONCLUSIVE, line);
    let same_top = &record["candidates"][0]["kld"]["same_top_pct"];
    assert_eq!(number(same_top), 100.0);
    assert_below(number(&same_top["ci95"][0]), 90.0);
}

#[test]
fn the_reference_does_not_pass_against_itself() {
    let sandbox = Sandbox::new();
    let limit = "--max-kld 9 --chunks 2";
    sandbox.refuses(&format!("gate {SHORT} {limit} --candidate ''"), "empty");
    let gate_of = |code, candidate| sandbox.gate(code, &format!("{limit} --candidate {candidate}"));

    let same = gate_of(exit::INCONCLUSIVE, "ctk=f16 --out same");
    assert_says(
        &same["verdict"],
        "the candidate is the same as the reference",
    );
    sandbox.exits(exit::INCONCLUSIVE, "gate same/run.json --max-kld 9");

    let lacks_a_comma = gate_of(exit::INCONCLUSIVE, "'name=small ctk=q4_0'");
    assert_says(&lacks_a_comma["verdict"], "swallowed a setting");

    // Without the store, the candidate does run a second time, and that shows something.
    gate_of(exit::DONE, "ctk=f16 --no-cache");
}

#[test]
fn a_fraction_is_not_taken_for_a_percentage() {
    let sandbox = Sandbox::new();
    for flag in ["--min-same-top", "--min-score", "--min-needle-score"] {
        let line = format!("gate {SHORT} --candidate {Q4} {flag} 0.99");
        sandbox.refuses(&line, "0.99%");
    }
    let with_percent_sign = format!("--candidate {Q4} --min-same-top 0.99%");
    sandbox.gate(exit::DONE, &with_percent_sign);
}

#[test]
fn a_build_that_was_named_is_tested_or_the_gate_stops() {
    let mut sandbox = Sandbox::new();
    sandbox.set_variable("LLAMA_CPP_BIN_DIR", "no-such-folder");
    let line = format!("gate {SHORT} --chunks 4 --candidate {Q4} --max-kld 9 --exact");
    let cause = "the build in LLAMA_CPP_BIN_DIR (no-such-folder) is not tested";
    sandbox.refuses(&line, cause);
    sandbox.succeeds(&format!("{line} --backend native"));
}

#[test]
fn a_baseline_of_another_model_is_named() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --chunks 8 --axes kld --out old"
    ));
    let flags = format!("--candidate {Q4} --chunks 8 --baseline old/run.json");

    let other_shape = Tiny {
        layers: 3,
        ..Tiny::default()
    };
    sandbox.model("m", other_shape);
    sandbox.refuses(&format!("gate {SHORT} {flags}"), "differ in the model");

    sandbox.model("m", other_weights());
    let record = sandbox.gate(exit::FAILED, &flags);
    assert_says(
        &record["verdict"],
        "the baseline was made from another model file",
    );
}

#[test]
fn a_reference_that_never_ran_is_not_said_to_have_held() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --chunks 8 --axes kld --save-reference a.ref --out old"
    ));
    let record = sandbox.json(&format!(
        "gate -m m.gguf -t 1 --candidate {Q4} --reference-file a.ref --baseline old/run.json"
    ));
    assert_never_says(&record["verdict"]["checks"], "reference_drift");
    assert_says(&record["verdict"]["not_judged"], "not checked");
}

/// Writes a copy of `m.gguf` with a sliding window of this many tokens.
fn write_with_window(sandbox: &Sandbox, name: &str, tokens: u32) {
    sandbox.with_header(name, |header| {
        let architecture = header.text("general.architecture").unwrap();
        let key = format!("{architecture}.attention.sliding_window");
        header.set(key, tokens);
    });
}

#[test]
fn a_candidate_that_is_wrong_only_in_decoding_is_not_called_idle() {
    let sandbox = Sandbox::with(of_family(Family::Window));
    // A window that is longer than a chunk changes nothing on the corpus, but it changes every
    // answer that outgrows it.
    write_with_window(&sandbox, "wide.gguf", 4096);
    write_with_window(&sandbox, "narrow.gguf", 64);
    let line = "gate -m wide.gguf -t 1 -c 32 --chunks 4 --n-predict 100 --prompts prompts.txt \
                --axes kld,trajectory --candidate model=narrow.gguf";
    let ran = sandbox.succeeds(&format!("{line} --max-kld 0.001"));
    assert_says(&ran.stderr, "decode-path KLD");
    assert_never_says(&ran.stderr, "had no effect");
    assert_says(&ran.stdout, "Not judged: decoding (add --max-decode-kld)");
    sandbox.exits(exit::FAILED, &format!("{line} --max-decode-kld 1e-6"));
}
