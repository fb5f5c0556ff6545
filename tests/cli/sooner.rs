//! What makes a verdict come sooner: fewer loads, an earlier look, prediction and several workers.

use crate::sandbox::*;
use serde_json::{Value, json};

/// At a short context, buffers outweigh a tiny model's cache.
const ROOMY: &str = "-m m.gguf -t 1 -c 128 --at-ctx 8192";
const GRID: &str = "--ctk f16,q8_0,q5_1,q4_1,q4_0 --ctv f16,q8_0,q5_1,q4_1,q4_0";

fn loads(record: &Value) -> f64 {
    number(&record["provenance"]["model_loads"])
}

/// All of a candidate that was measured.
fn figures(record: &Value, cell: usize) -> Value {
    let candidate = &record["candidates"][cell];
    json!([
        candidate["kld"],
        candidate["trajectory"],
        candidate["effective"]
    ])
}

#[test]
fn cells_share_one_load_and_keep_the_figures_of_a_run_alone() {
    let sandbox = Sandbox::new();
    let cells = [Q4, "ctk=q8_0,fa=off", "ctk=q8_0,ctv=q5_1,ub=16"];
    let run = format!("{SHORT} --chunks 4 --no-cache");
    let all = sandbox.json(&format!(
        "sweep {run} --no-speed --candidate {}",
        cells.join(" --candidate ")
    ));
    assert_eq!(loads(&all), 1.0);
    for (place, cell) in cells.iter().enumerate() {
        // Another variable is another worker.
        let alone = sandbox.json(&format!(
            "score {run} --reference env.APART=1 --candidate {cell}"
        ));
        assert_eq!(figures(&all, place), figures(&alone, 0), "{cell}");
    }
}

#[test]
fn other_weights_load_once_whatever_the_order_of_their_cells() {
    let sandbox = Sandbox::new();
    sandbox.model("other", other_weights());
    let cells =
        format!("--candidate model=other.gguf --candidate {Q4} --candidate model=other.gguf,{Q4}");
    let record = sandbox.json(&format!(
        "sweep {SHORT} --chunks 2 --axes kld --no-speed {cells}"
    ));
    assert_eq!(loads(&record), 2.0);
}

#[test]
fn a_gate_loads_once_and_stops_after_four_chunks_only_when_that_is_plain() {
    let sandbox = Sandbox::new();
    let gate = |code, flags: &str| {
        sandbox.gate(
            code,
            &format!("--no-floor --no-cache --candidate {Q4} {flags}"),
        )
    };
    let whole = gate(exit::DONE, "--max-kld 9 --no-early-stop");
    let kld = mean_kld(&whole, 0);
    let limit = |times: f64| format!("--max-kld {}", times * kld);

    assert_eq!(chunk_passes(&gate(exit::DONE, &limit(8.0))), 8);
    assert_eq!(chunk_passes(&gate(exit::FAILED, &limit(0.2))), 8);
    assert_eq!(chunk_passes(&gate(exit::FAILED, &limit(0.5))), 16);
    let closer = gate(exit::DONE, &limit(3.0));
    assert_eq!(chunk_passes(&closer), 16);
    assert_eq!(loads(&closer), 1.0);

    assert_eq!(chunk_passes(&gate(exit::DONE, "--min-same-top 2")), 16);
    assert_eq!(
        chunk_passes(&gate(exit::DONE, "--max-kld 9 --min-chunks 9")),
        32
    );
}

#[test]
fn the_floor_runs_only_for_a_record_or_a_limit() {
    let sandbox = Sandbox::new();
    let says_floor = |flags: &str| {
        let ran = sandbox.succeeds(&format!(
            "gate {SHORT} --candidate {Q4} --max-kld 9 {flags}"
        ));
        ran.stdout.to_lowercase().contains("floor")
    };
    assert!(!says_floor(""));
    assert!(says_floor("--out out"));
    assert!(says_floor("--max-floor-multiple 1e12"));
}

#[test]
fn prediction_saves_passes_and_leaves_the_choice_as_it_was() {
    let sandbox = Sandbox::new();
    let middle = sandbox.json(&format!(
        "score {ROOMY} --axes kld --candidate ctk=q8_0,ctv=q5_1"
    ));
    let size = number(&middle["candidates"][0]["effective"]["memory_bytes"]);
    for goal in [
        format!("--max-kld {}", 1.3 * mean_kld(&middle, 0)),
        format!("--max-memory {size}B"),
    ] {
        let pick = format!("pick {ROOMY} --no-floor --no-depth-check {GRID} {goal}");
        let quick = sandbox.json(&format!("{pick} --no-cache"));
        let verdict = &quick["verdict"];
        let thorough = sandbox.json(&format!("{pick} --no-early-stop"));
        assert_eq!(verdict["label"], thorough["verdict"]["label"]);
        assert_eq!(thorough["verdict"]["predicted"], json!([]));

        assert_eq!(verdict["damage_added_up"], true);
        let predicted = column(&verdict["predicted"], "label");
        assert_above(predicted.len(), 5);
        assert!(!predicted.contains(&verdict["label"]));
        assert_eq!(loads(&quick), 1.0);
    }
}

#[test]
fn only_the_quants_that_are_measured_are_made_and_no_single_factor_is_the_answer() {
    let sandbox = Sandbox::new();
    let pick =
        format!("pick {SHORT} --no-floor --quant q8_0,q5_0,q4_0 --ctk q8_0,q4_0 --ctv q8_0,q4_0");
    let record = sandbox.json(&format!("{pick} --max-kld 9"));
    assert_eq!(record["verdict"]["label"], format!("{Q4},quant=q4_0"));
    assert_eq!(sandbox.listing("cache/models").len(), 1);
    assert_eq!(
        column(&record["candidates"], "group").last().unwrap(),
        "single factors"
    );
}

#[test]
fn several_workers_give_the_figures_of_one() {
    let sandbox = Sandbox::new();
    let sweep =
        format!("sweep {SHORT} --chunks 5 --no-cache --candidate {Q4} --candidate ctk=q8_0");
    let one = sandbox.json(&sweep);
    let three = sandbox.json(&format!("{sweep} --jobs 3"));
    assert_eq!(loads(&three), 3.0);
    for cell in 0..2 {
        assert_eq!(figures(&three, cell), figures(&one, cell));
        assert_above(
            number(&three["candidates"][cell]["speed"]["decode_tokens_per_s"]),
            0.0,
        );
    }

    let plan = sandbox.json(&format!("{sweep} --dry-run"));
    let room_for_two = 2.5 * number(&plan["peak"]["memory_bytes"]);
    let cramped = sandbox.json(&format!("{sweep} --jobs 3 --run-memory {room_for_two:.0}B"));
    assert_eq!(loads(&cramped), 2.0);
    assert_says(&cramped["warnings"], "only 2 of --jobs 3");
    sandbox.refuses(
        &format!("{sweep} --jobs 2 --executor slurm"),
        "--jobs has no effect",
    );
}

#[test]
fn a_shared_prefix_changes_answers_only_by_rounding() {
    let sandbox = Sandbox::new();
    // With the second, the prompts share one cache.
    for bytes in [200, 2400] {
        let prompt = |ending: &str| json!({ "system": prose(bytes), "prompt": ending });
        sandbox.write_lines("prompts.jsonl", ["One?", "Two more.", "Three!"].map(prompt));
        let record = sandbox.json(&format!(
            "score -m m.gguf -t 1 --axes trajectory --n-predict 8 --prompts prompts.jsonl --candidate {Q4}"
        ));
        // The floor feeds each prompt whole, and by itself.
        assert_below(number(&record["floor"]["trajectory"]["mean_kld"]), 1e-3);
    }
}
