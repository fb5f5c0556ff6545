//! Sweeps: their grids and configs, the cache that they fill, and how they resume.

#[cfg(target_os = "linux")]
mod cluster;

use crate::sandbox::*;
use rand::Rng;
use refract::internals::seeded;
use serde_json::{Value, json};

const GRID: &str = "--ctk q8_0,q4_0 --ctv f16,q4_0 --chunks 6 --no-speed";
/// Six chunks for the reference, four for the floor, and six for each of four cells.
const PASSES_OF_GRID: u64 = 6 + 4 + 4 * 6;

fn sweep_of_grid() -> String {
    format!("sweep {SHORT} {GRID}")
}

/// What must not depend on how a cell was run.
fn figures_of_cell(cell: &Value) -> Value {
    json!([
        cell["label"],
        cell["kld"],
        cell["trajectory"],
        cell["composite"]
    ])
}

fn figures(record: &Value) -> Vec<Value> {
    items(&record["candidates"])
        .iter()
        .map(figures_of_cell)
        .collect()
}

#[test]
fn the_reference_runs_once_and_each_cell_equals_its_own_score() {
    let sandbox = Sandbox::new();
    let sweep = sweep_of_grid();
    let plan_before = sandbox.json(&format!("{sweep} --dry-run"));
    assert_eq!(plan_before["cells"][2]["stored"], 0);

    let record = sandbox.json(&sweep);
    assert_eq!(chunk_passes(&record), PASSES_OF_GRID);
    for cell in items(&record["candidates"]) {
        let label = &cell["label"];
        let alone = sandbox.json(&format!(
            "score {SHORT} --chunks 6 --no-cache --candidate {label}"
        ));
        assert_eq!(figures(&alone), [figures_of_cell(cell)]);
    }

    let plan_after = sandbox.json(&format!("{sweep} --dry-run"));
    assert_eq!(plan_after["disk_bytes"], 0);
}

/// Starts the sweep, signals it once it has stored this many more entries, and gives its exit code.
fn stop_sweep_after(sandbox: &Sandbox, entries: usize, signal_name: &str) -> Option<i32> {
    let goal = sandbox.stored().len() + entries;
    let mut running = sandbox.spawn_silent(&sweep_of_grid());
    wait_until(|| sandbox.stored().len() >= goal);
    signal(running.id(), signal_name);
    let status = running.wait().unwrap();
    wait_until(|| !sandbox.has_processes());
    status.code()
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_sweep_that_is_killed_or_shared_gives_the_same_figures() {
    let sandbox = Sandbox::new();
    let sweep = sweep_of_grid();
    let unbroken = sandbox.json(&format!("{sweep} --no-cache"));

    let mut rng = seeded::stream(1, "kills");
    for (signal_name, code) in [
        ("KILL", None),
        ("INT", Some(exit::INTERRUPTED)),
        ("KILL", None),
    ] {
        let entries = rng.random_range(2..7);
        assert_eq!(stop_sweep_after(&sandbox, entries, signal_name), code);
    }

    let both_resumed = std::thread::scope(|scope| {
        let first = scope.spawn(|| sandbox.json(&sweep));
        let second = scope.spawn(|| sandbox.json(&sweep));
        [first.join().unwrap(), second.join().unwrap()]
    });
    for resumed in both_resumed {
        assert_eq!(figures(&resumed), figures(&unbroken));
        assert_below(chunk_passes(&resumed), PASSES_OF_GRID);
    }
}

#[test]
fn a_folder_gives_a_result_or_a_reason_for_each_model() {
    let sandbox = Sandbox::new();
    let split = Tiny {
        shards: 3,
        ..quantized_to("q4_0")
    };
    sandbox.model("quants/a", quantized_to("q8_0"));
    sandbox.model("quants/b", split);
    sandbox.model("quants/c", quantized_to("q5_1"));
    sandbox.write("quants/d.gguf", &sandbox.bytes("m.gguf")[..200_000]);
    sandbox.model("quants/e", other_vocabulary());
    sandbox.poisoned("nan.gguf", "output.weight");

    let line =
        format!("sweep {SHORT} --models quants --candidate model=nan.gguf --chunks 2 --axes kld");
    let record = sandbox.json_exiting(exit::BROKE, &line);
    let cells = &record["candidates"];
    assert_eq!(
        column(cells, "status"),
        ["ok", "ok", "ok", "unsupported", "unsupported", "failed"]
    );
    assert_eq!(cells[0]["group"], "quants");
    assert_above(number(&cells[0]["speed"]["decode_tokens_per_s"]), 0.0);
    assert_says(&cells[3]["reason"], "truncated");
    assert_says(&cells[4]["reason"], "another vocabulary");
}

#[test]
fn a_warning_that_cells_share_is_given_once() {
    let record = Sandbox::new().json(&format!(
        "sweep {SHORT} --quant q6_k --ctk f16,q8_0 --chunks 2 --axes kld --no-speed"
    ));
    let warnings = record["warnings"].to_string();
    assert_eq!(warnings.matches("fell back").count(), 1, "{warnings}");
    assert_says(warnings, "q6_k f16/f16, q6_k q8_0/f16: ");
}

#[test]
fn a_config_is_its_flags() {
    let sandbox = Sandbox::new();
    let saved_on_windows = [
        "\u{feff}# note",
        r#"Model = "../m.gguf""#,
        r#"ctk = ["q8_0"]"#,
        "chunks = 9",
        "ctx = 64",
        "no_floor = true",
        r#"axes = "kld""#,
    ];
    sandbox.write("configs/a.toml", saved_on_windows.join("\r\n"));
    let record = sandbox.json("sweep --config configs/a.toml --chunks 2 -t 1 --no-speed");
    assert_eq!(record["floor"], Value::Null);
    // The typed two chunks, each with 31 scored tokens of the config's 64.
    assert_eq!(record["candidates"][0]["kld"]["tokens"], 62);

    sandbox.write("b.toml", "\nchunk = 2");
    let cause = "line 2: unknown key `chunk`; did you mean `chunks`?";
    sandbox.refuses("sweep --config b.toml", cause);
    sandbox.write("b.toml", "\n\nchunks = \"many\"");
    sandbox.refuses("sweep --config b.toml", "line 3: `chunks`");
}

#[test]
fn a_grid_of_too_many_cells_is_refused() {
    let types = ["f16"; 101].join(",");
    let line = format!("sweep -m m.gguf --ctk {types} --ctv {types}");
    Sandbox::new().refuses(&line, "limit of 10000");
}

#[test]
fn the_example_configs_plan_a_sweep() {
    let sandbox = Sandbox::new();
    for name in ["demo", "sweep", "weights"] {
        let config = project(&format!("configs/{name}.toml"));
        let plan = sandbox.json(&format!("sweep --config {config:?} -m m.gguf --dry-run"));
        assert!(number(&plan["disk_bytes"]) > 0.0, "{name}: {plan}");
    }
}

#[test]
fn the_cache_removes_only_what_it_wrote() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!("score {SHORT} --chunks 2 --candidate quant=q8_0"));
    let users_files = ["cache/store/notes.txt", "cache/models/mine.gguf"];
    for name in users_files {
        sandbox.write(name, "mine");
    }
    assert_above(number(&sandbox.json("cache")["bytes"]), 300_000.0);

    let by_age = sandbox.json("cache prune --older-than 1h");
    assert_eq!(by_age["removed_bytes"], 0);
    let by_size = sandbox.json("cache prune --max-size 200KiB");
    assert_within(number(&by_size["bytes"]), ..=200.0 * 1024.0);
    assert_eq!(sandbox.json("cache clear")["bytes"], 0);
    for name in users_files {
        assert_eq!(sandbox.text(name), "mine", "{name}");
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs Slurm; run make test"]
fn slurm_gives_the_same_figures_and_resubmits_only_what_is_missing() {
    let mut sandbox = Sandbox::new();
    let cluster = cluster::Cluster::start(&mut sandbox);
    let on_slurm = format!("{} --executor slurm", sweep_of_grid());
    let all_are_submitted = || cluster.queued() > 4;

    // Jobs that wait keep their files, and an interrupt cancels them.
    let mut held = sandbox.spawn_silent(&format!("{on_slurm} --slurm-arg=--hold"));
    wait_until(all_are_submitted);
    sandbox.json("cache clear");
    let bytes_left = number(&sandbox.json("cache")["bytes"]);
    assert!(bytes_left > 0.0, "the waiting jobs lost their files");
    signal(held.id(), "INT");
    assert_eq!(held.wait().unwrap().code(), Some(exit::INTERRUPTED));
    wait_until(|| cluster.queued() == 0);

    // A task that is cancelled from outside costs its own cell.
    let running = sandbox.spawn(&format!("{on_slurm} --json"));
    wait_until(all_are_submitted);
    cluster.cancel_last_cell();
    let broken = Ran::of_child(running, exit::BROKE);
    assert_says(broken.stdout.to_lowercase(), "cancelled");

    // The next run computes only that cell's six chunks.
    let resumed = sandbox.json(&format!("{on_slurm} --slurm-arg=--time=9"));
    assert_eq!(chunk_passes(&resumed), 6);
    let local = sandbox.json(&sweep_of_grid());
    assert_eq!(figures(&resumed), figures(&local));

    let no_such_partition = format!("{on_slurm} --slurm-arg=--partition=none");
    sandbox.refuses(&no_such_partition, "sbatch failed");
}
