//! Runs that are short of memory or of disk, and what a failure costs them.

mod disk;

use crate::sandbox::*;
use serde_json::{Value, json};

/// Eight prompts whose answers may be long, so that their caches are most of the memory.
const LONG_ANSWERS: &str = "-m m.gguf -t 1 -c 64 --chunks 2 --n-predict 200 --prompts eight.txt";

fn with_eight_prompts(family: Family) -> Sandbox {
    let sandbox = Sandbox::with(of_family(family));
    let prompts: String = (0..8).map(|n| format!("What follows {n}?\n")).collect();
    sandbox.write("eight.txt", prompts);
    sandbox
}

/// The memory that a dry run states for a sweep of one cell with these flags.
fn stated_memory(sandbox: &Sandbox, flags: &str) -> u64 {
    let plan = sandbox.json(&format!("sweep {flags} --no-speed --dry-run"));
    plan["peak"]["memory_bytes"].as_u64().unwrap()
}

fn figures(record: &Value) -> Value {
    let cell = &record["candidates"][0];
    json!([
        cell["kld"],
        cell["trajectory"],
        record["floor"]["trajectory"]
    ])
}

#[test]
fn groups_shrink_to_fit_and_give_the_figures_of_that_group_size() {
    let sandbox = with_eight_prompts(Family::Qwen35Moe);
    // Small micro-batches keep the other contexts smaller than a group's.
    let flags = format!("{LONG_ANSWERS} -ub 16 --candidate {Q4}");
    let for_two = stated_memory(&sandbox, &format!("{flags} --group-size 2"));
    let for_four = stated_memory(&sandbox, &format!("{flags} --group-size 4"));
    assert_below(for_two, for_four);

    let ran = sandbox.succeeds(&format!("score {flags} --run-memory {for_two}B --json"));
    assert_says(&ran.stderr, "of main memory and");
    let shrunk = ran.json();
    assert_eq!(shrunk["settings"]["group_size"], 2);
    assert_says(&shrunk["warnings"], "in groups of 2, not 32");
    let asked = sandbox.json(&format!("score {flags} --group-size 2 --no-cache"));
    assert_eq!(figures(&shrunk), figures(&asked));

    // Room for four does not throw away what was measured in twos.
    let resumed = sandbox.json(&format!("score {flags} --run-memory {for_four}B"));
    assert_eq!(resumed["settings"]["group_size"], 2);

    // With room for all, what was stored in twos is not taken for the usual groups.
    let roomy = sandbox.json(&format!("score {flags}"));
    assert_eq!(roomy["settings"]["group_size"], 32);
    assert_ne!(figures(&roomy), figures(&shrunk));
}

#[test]
fn a_reference_file_keeps_its_groups_or_the_run_is_refused() {
    let sandbox = with_eight_prompts(Family::Gemma4);
    let flags = format!("{LONG_ANSWERS} --no-floor");
    sandbox.succeeds(&format!(
        "score {flags} --group-size 3 --save-reference saved.ref"
    ));
    let on_file = "score -m m.gguf -t 1 --reference-file saved.ref --candidate ctk=f16";
    let record = sandbox.json(on_file);
    assert_eq!(record["settings"]["group_size"], 3);
    let trajectory = &record["candidates"][0]["trajectory"];
    assert_eq!(number(&trajectory["mean_kld"]), 0.0);

    sandbox.refuses(&format!("{on_file} --group-size 4"), "another --group-size");
    sandbox.refuses(
        &format!("{on_file} --no-cache --run-memory 1MiB"),
        "the reference file fixes groups of 3",
    );
}

#[test]
fn a_run_that_cannot_fit_is_refused_before_any_inference() {
    let sandbox = Sandbox::new();
    let flags = format!("{SHORT} --chunks 4 --candidate {Q4}");
    sandbox.refuses(
        &format!("score {flags} --run-memory 10MiB"),
        "--run-memory allows 10.0 MiB",
    );
    let ran = sandbox.exits(exit::BROKE, &format!("score {flags} --run-disk 100KiB"));
    assert_says(ran.stderr, "lower --chunks");

    let plan = sandbox.json(&format!("sweep {flags} --run-disk 100KiB --dry-run"));
    assert_says(&plan["peak"]["refusal"], "--run-disk allows");
    assert_eq!(column(&plan["cells"], "stored"), [0, 0, 0]);
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_crash_of_the_reference_on_one_axis_keeps_the_other() {
    let sandbox = Sandbox::new();
    sandbox.write("long.txt", prose(40_000).repeat(20));
    let running = sandbox.spawn(&format!(
        "score {SHORT} --candidate {Q4} --corpus long.txt --chunks 2000 --out report"
    ));
    // More entries than come before the reference's first chunk.
    wait_until(|| sandbox.stored().len() > 10);
    signal(worker_of(&running).unwrap(), "KILL");
    let ran = Ran::of_child(running, exit::BROKE);
    assert_says(&ran.stdout, "only a part of its result (failed on kld)");
    assert_says(&ran.stdout, "Trajectory");

    let record: Value = serde_json::from_str(&sandbox.text("report/run.json")).unwrap();
    let cell = &record["candidates"][0];
    assert_says(
        &cell["kld"]["reason"],
        "the reference failed: its worker was killed",
    );
    assert_above(number(&cell["trajectory"]["mean_kld"]), 0.0);
    assert_eq!(record["floor"]["trajectory"]["status"], "ok");
    assert_eq!(cell["composite"], Value::Null);
    sandbox.succeeds("report report/run.json");
}
