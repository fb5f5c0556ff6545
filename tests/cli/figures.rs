//! Figures, choices and advice claim only what was measured.

use crate::sandbox::*;

#[cfg(target_os = "linux")]
#[test]
fn under_a_budget_pick_ranks_by_what_each_cell_needs() {
    let line = "pick -m m.gguf -t 1 -c 128 --chunks 4 --ctk f16,q8_0 --ctv f16,q8_0 --ram 8G \
                --max-kld 0.5";
    let record = Sandbox::new().json(line);
    assert_says(&record["verdict"]["label"], "ctk=q8_0,ctv=q8_0");
}

#[test]
fn when_nothing_fits_pick_shows_what_each_cell_needs() {
    let line = "pick -m m.gguf -t 1 -c 128 --quant q8_0,q4_0 --ctk q8_0 --max-memory 1MiB";
    let record = Sandbox::new().json_exiting(exit::FAILED, line);
    let reason = record["verdict"]["reason"].to_string();
    assert_eq!(reason.matches(" needs ").count(), 2, "{reason}");
    assert_never_says(reason, "--quant");
}

#[test]
fn a_quantized_reference_is_named_wherever_it_is_one() {
    let sandbox = Sandbox::new();
    sandbox.model("q", quantized_to("q4_0"));
    let warnings = |flags: &str| {
        let line = format!("score -t 1 --axes kld --candidate {Q4} {flags}");
        sandbox.json(&line)["warnings"].take()
    };
    assert_never_says(warnings("-c 64 --chunks 2 -m m.gguf"), "itself quantized");
    for flags in [
        "-c 64 --chunks 2 -m q.gguf --save-reference q.ref",
        "-c 64 --chunks 2 -m m.gguf --reference quant=q8_0",
        "-m m.gguf --reference-file q.ref",
    ] {
        assert_says(warnings(flags), "itself quantized");
    }
}

#[test]
fn intervals_stay_inside_what_a_figure_can_be() {
    let sandbox = Sandbox::new();
    let unlike_answers = [
        chat("A", "1"),
        chat("B", "Quite another answer, and longer."),
    ];
    sandbox.write_lines("two.jsonl", unlike_answers);
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --corpus two.jsonl"
    ));
    let ranges = [
        ("mean", 0.0, f64::MAX),
        ("ppl", 1.0, f64::MAX),
        ("same_top_pct", 0.0, 100.0),
    ];
    for (figure, least, most) in ranges {
        let interval = &record["candidates"][0]["kld"][figure]["ci95"];
        let low = number(&interval[0]);
        let high = number(&interval[1]);
        assert!(low >= least, "{figure} reaches down to {low}");
        assert!(high <= most, "{figure} reaches up to {high}");
    }
}

#[test]
fn the_chunks_that_are_said_to_decide_a_gate_do() {
    let sandbox = Sandbox::new();
    let line = |chunks: u64| {
        format!("gate -m m.gguf -t 1 -c 64 --candidate {Q4} --max-kld 0.1 --chunks {chunks} --json")
    };
    let advice_after = |chunks| {
        let output = sandbox.command(&line(chunks)).output().unwrap();
        let record = Ran::of(output).json();
        record["verdict"]["checks"][0]["chunks_to_decide"].as_u64()
    };
    let first_advice = advice_after(2).unwrap();
    // Two chunks give only a rough spread, so the advice may have to be followed twice.
    let advised = advice_after(first_advice).unwrap_or(first_advice);
    assert!(advised <= 16, "{advised}");
    sandbox.exits(0, &line(advised));
}

#[test]
fn advice_says_where_more_chunks_come_from() {
    let sandbox = Sandbox::new();
    let saved = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --chunks 4 --axes kld --save-reference a.ref"
    ));
    let too_close = 1.05 * mean_kld(&saved, 0);
    let line = format!(
        "gate -m m.gguf -t 1 --candidate {Q4} --reference-file a.ref --max-kld {too_close}"
    );
    let ran = sandbox.exits(exit::INCONCLUSIVE, &line);
    assert_says(ran.stdout, "use a reference file saved with --chunks");
}

#[test]
fn the_model_that_was_tested_is_named_beside_a_reference_files() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!(
        "score {SHORT} --chunks 2 --axes kld --save-reference a.ref"
    ));
    sandbox.model("other", other_weights());
    let line = "score -m other.gguf -t 1 --candidate ctk=f16 --reference-file a.ref";
    assert_says(sandbox.succeeds(line).stdout, "other.gguf");
    let record = sandbox.json(line);
    assert_eq!(record["provenance"]["tested_model"]["name"], "other.gguf");
}

#[test]
fn a_context_past_the_trained_one_draws_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.with_header("short.gguf", |header| {
        header.set("llama.context_length", 256u32)
    });
    let picked = sandbox.json("pick -m short.gguf -t 1 -c 64 --chunks 4 --max-kld 9 --at-ctx 16K");
    assert_says(&picked["warnings"], "--at-ctx 16384 is past the 256 tokens");

    sandbox.write("long.txt", "7".repeat(300));
    let scored = sandbox.json(&format!(
        "score -m short.gguf -t 1 --candidate {Q4} --axes trajectory --n-predict 2 \
         --prompts long.txt"
    ));
    assert_says(&scored["warnings"], "trained");
}

#[test]
fn names_are_made_distinct() {
    let record = Sandbox::new().json(&format!(
        "gate {SHORT} --chunks 4 --max-kld 9 --candidate ctk=q8_0,name=x \
         --candidate ctk=q4_0,name=x --candidate ctk=q5_1,name=floor"
    ));
    let names = column(&record["candidates"], "name");
    assert_eq!(names, ["x", "x (2)", "floor (2)"]);
}
