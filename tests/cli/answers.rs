//! What the first lines of a report tell someone who must decide.

use crate::sandbox::*;
use serde_json::json;
use std::process::Command;

const GRID: &str = "--ctk f16,q8_0,q4_0 --ctv f16,q8_0,q4_0";

fn opening(text: &str) -> String {
    Vec::from_iter(text.lines().take(10)).join("\n")
}

#[test]
fn a_sweep_opens_with_choices_their_savings_costs_and_flags() {
    let sandbox = Sandbox::new();
    let sweep = format!("sweep {SHORT} --chunks 8 --axes kld --no-speed {GRID}");
    let text = sandbox.succeeds(&format!("{sweep} --out out")).stdout;
    for part in [
        "choose",
        "K=q8_0 V=q8_0 saves",
        "(47%) of KV cache",
        "token",
        "-ctk q8_0 -ctv q8_0 -fa on",
    ] {
        assert_says(opening(&text), part);
    }
    assert_says(&text, "Not measured: trajectory");
    assert!(!text.contains("q8_0/q8_0"), "{text}");
    assert_says(sandbox.text("out/variants.csv"), "q8_0/q8_0");
    assert_says(sandbox.text("out/kld-memory.svg"), "KV cache at 256 tokens");
    for part in [
        "| m.gguf |",
        "Recommended",
        "](kld-memory.png)",
        "Measured on m.gguf",
    ] {
        assert_says(sandbox.text("out/card.md"), part);
    }
}

#[test]
fn a_variant_that_is_larger_and_further_is_said_to_be_beaten() {
    let sandbox = Sandbox::new();
    sandbox.model("other", other_weights());
    let text = sandbox
        .succeeds(&format!("sweep {SHORT} --chunks 4 --axes kld --no-speed --quant q8_0 --models other.gguf --out out"))
        .stdout;
    assert_says(
        opening(&text),
        "Skip weights=other: weights=q8_0 is smaller",
    );
    assert_says(sandbox.text("out/kld-memory.svg"), "file size (MiB)");
}

#[test]
fn a_twin_within_rounding_earns_no_star_though_the_frame_has_it_on_the_front() {
    let sandbox = Sandbox::new();
    let twins = format!("--candidate {Q4},name=first --candidate {Q4},name=second,env.TWIN=1");
    let text = sandbox
        .succeeds(&format!(
            "sweep {SHORT} --chunks 4 --axes kld --no-speed {twins} --out out"
        ))
        .stdout;
    assert_eq!(text.matches(" * ").count(), 1, "{text}");
    assert!(
        text.lines()
            .any(|row| row.starts_with("second") && row.ends_with("first")),
        "{text}"
    );
    assert_eq!(
        sandbox.text("out/variants.csv").matches(",true,4,").count(),
        2
    );
}

#[test]
fn bands_stay_in_the_record_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("run.json", fixture("formats/run-v1.json"));
    assert_says(sandbox.text("run.json"), "EXCELLENT");
    sandbox.succeeds("report run.json --out out");
    let compared = sandbox.succeeds("compare run.json out/run.json").stdout;
    for text in [
        compared,
        sandbox.text("out/report.html"),
        sandbox.text("out/card.md"),
    ] {
        assert!(!text.contains("EXCELLENT"), "{text}");
    }
}

#[test]
fn a_baseline_supplies_its_settings_and_a_regression_reads_as_a_sentence() {
    let sandbox = Sandbox::new();
    sandbox.write("text.txt", prose(9000));
    sandbox.succeeds(
        "score -m m.gguf -t 1 --corpus text.txt -c 64 --depth 80 --chunks 9 --seed 7 --exact --axes kld \
         --candidate ctk=q8_0,ctv=q8_0 --out old",
    );
    let gate = "gate -t 1 --baseline old/run.json";
    let same = sandbox.json(gate);
    let old: serde_json::Value = serde_json::from_slice(&sandbox.bytes("old/run.json")).unwrap();
    for setting in ["ctx", "depth", "chunks", "seed", "exact"] {
        assert_eq!(
            same["settings"][setting], old["settings"][setting],
            "{setting}"
        );
    }
    assert_says(sandbox.succeeds(gate).stdout, "KLD stayed at");

    let worse = sandbox
        .exits(exit::FAILED, &format!("{gate} --candidate {Q4}"))
        .stdout;
    assert!(worse.starts_with("Gate: FAIL"), "{worse}");
    let sentence =
        regex::Regex::new(r"KLD rose \d+ times, from [\d.]+ to [\d.]+; 10% was allowed").unwrap();
    assert!(sentence.is_match(&opening(&worse)), "{worse}");
    sandbox.refuses(&format!("{gate} --depth 16"), "--depth");
}

#[test]
fn a_baseline_never_brings_its_own_variables_or_programs() {
    let sandbox = Sandbox::new();
    sandbox.succeeds(&format!(
        "score {SHORT} --chunks 2 --axes kld --candidate {Q4},env.ANY=1 --out old"
    ));
    sandbox.refuses("gate --baseline old/run.json", "nothing to judge");
}

#[test]
fn the_command_of_a_report_needs_no_config() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "my.toml",
        "model = 'm.gguf'\nctk = ['q8_0', 'q4_0']\naxes = ['kld']\nchunks = 2\nctx = 64",
    );
    let first = sandbox.json("sweep --config my.toml -t 1 --no-speed");
    std::fs::remove_file(sandbox.path("my.toml")).unwrap();
    let sources = &first["provenance"]["sources"];
    assert_eq!(sources["local_files"], json!(["m.gguf"]));
    let command = sources["command"].as_str().unwrap();
    let again = sandbox
        .succeeds(command.strip_prefix("refract ").unwrap())
        .json();
    assert_eq!(again["candidates"], first["candidates"]);
}

#[test]
fn worst_tokens_have_both_chances_and_no_lost_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "text.txt",
        "Größe über Ärger, 大きな家。".repeat(9) + &prose(90),
    );
    let record = sandbox.json(&format!(
        "score {SHORT} --corpus text.txt --axes kld --candidate {Q4}"
    ));
    let worst = &record["candidates"][0]["kld"]["breakdown"]["worst_tokens"];
    assert_says(worst.to_string(), "<0x");
    assert!(!worst.to_string().contains('\u{fffd}'));
    assert_ne!(
        number(&worst[0]["probability_pct"]),
        number(&worst[0]["probability_reference_pct"])
    );
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn picks_command_keeps_the_template_and_outlives_the_cache() {
    let sandbox = Sandbox::new();
    sandbox.write("my template.jinja", "{{ messages[0].content }}");
    let record = sandbox.json(&format!(
        "pick {SHORT} --chunks 8 --quant q4_0 --max-kld 99 --chat-template 'my template.jinja'"
    ));
    sandbox.succeeds("cache clear");
    sandbox.script(
        "bin/llama-server",
        r#"printf '%s\n' "$@" > arguments; cp "$2" served.gguf"#,
    );
    refract::internals::sys::symlink(&sandbox.program, sandbox.path("bin/refract")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", record["verdict"]["settings"].as_str().unwrap()]);
    shell
        .current_dir(sandbox.path(""))
        .env("REFRACT_CACHE", sandbox.path("cache"));
    assert_succeeds(shell.env("PATH", "bin:/usr/bin:/bin"));

    let arguments = sandbox.text("arguments");
    assert_says(
        &arguments,
        "--cache-ram\n0\n--jinja\n--chat-template-file\nmy template.jinja\n",
    );
    assert!(!arguments.contains("cache/"), "{arguments}");
    let chosen = column(&record["candidates"], "label")
        .iter()
        .position(|label| *label == record["verdict"]["label"]);
    let measured = &record["candidates"][chosen.unwrap()]["effective"]["model_sha256"];
    assert_eq!(
        *measured,
        refract::internals::disk::digest::of_bytes(sandbox.bytes("served.gguf"))
    );

    assert_succeeds(&mut shell);
    sandbox.refuses(
        "fetch m.gguf --quant q8_0 -o served.gguf",
        "is another file",
    );
}

#[test]
fn pick_finds_the_longest_context_that_fits_and_shows_what_does_not() {
    let sandbox = Sandbox::new();
    let pick =
        "pick -m m.gguf -t 1 -c 64 --chunks 4 --no-depth-check --ctk f16,q8_0 --ctv f16,q8_0";
    let roomy = sandbox.json(&format!("{pick} --at-ctx 4096 --max-memory 1T"));
    let budget = format!(
        "--max-memory {}B",
        roomy["candidates"][3]["effective"]["memory_bytes"]
    );

    let longest = sandbox.json(&format!("{pick} {budget} --longest-context"));
    let verdict = &longest["verdict"];
    assert_eq!(verdict["label"], "ctk=q8_0,ctv=q8_0");
    assert_eq!(verdict["longest_contexts"][0]["tokens"], 4096);
    assert_below(number(&verdict["longest_contexts"][3]["tokens"]), 4096.0);
    assert_says(&verdict["settings"], "-c 4096");
    assert_eq!(
        longest["candidates"][3]["effective"],
        roomy["candidates"][3]["effective"]
    );

    let text = sandbox
        .succeeds(&format!("{pick} {budget} --at-ctx 4096"))
        .stdout;
    assert_says(opening(&text), "Did not fit: K=");
    assert_says(opening(&text), "K=f16 V=f16 needs");
    sandbox.refuses(
        &format!("{pick} --max-kld 1 --longest-context"),
        "needs a budget",
    );
}

#[test]
fn a_choice_for_a_long_context_is_checked_there() {
    let sandbox = Sandbox::new();
    let pick = format!(
        "pick -m m.gguf -t 1 -c 16 --chunks 32 --at-ctx 2048 --candidate {Q4} --candidate ctk=f16"
    );
    let loose = sandbox.json(&format!("{pick} --max-kld 9 --no-early-stop"));
    let deep = &loose["verdict"]["at_depth"][0];
    assert_eq!(deep["depth"], 2048);
    assert_eq!(deep["label"], Q4);
    assert!(!loose["warnings"].to_string().contains("depth"));

    assert_says(
        sandbox.succeeds(&format!("{pick} --max-kld 9")).stdout,
        "at a depth of 2048 tokens",
    );

    let unchecked = sandbox.json(&format!("{pick} --max-kld 9 --no-depth-check"));
    assert_eq!(unchecked["verdict"]["at_depth"], json!([]));
    assert_says(&unchecked["warnings"], "measured only to a depth of 16");
}
