//! Weights that are made only when they are measured, and go when the disk is short.

use crate::sandbox::*;
use serde_json::Value;
use std::ffi::OsStr;

const QUICK: &str = "-m m.gguf -t 1 -c 64 --at-ctx 256 --axes kld";
const QUANTS: &str = "--quant q8_0,q5_1,q5_0,q4_1,q4_0 --ctk f16";

/// The names of the models in the cache.
fn made(sandbox: &Sandbox) -> Vec<String> {
    let mut names = Vec::new();
    for entry in walkdir::WalkDir::new(sandbox.path("cache/models")) {
        if let Ok(entry) = entry
            && entry.path().extension() == Some(OsStr::new("gguf"))
        {
            names.push(entry.file_name().to_str().unwrap().into());
        }
    }
    names.sort();
    names
}

/// `--run-disk` with room for the results of a command and for any one of its quants.
fn room_for_one(sandbox: &Sandbox, line: &str) -> String {
    let plan = sandbox.json(&format!("{line} --dry-run"));
    let all = plan["disk_bytes"].as_u64().unwrap();
    let plan = sandbox.json(&format!("{line} --dry-run --run-disk {}B", all - 1));
    assert_eq!(plan["peak"]["drops_weights"], true);
    format!("--run-disk {}B", plan["peak"]["disk_bytes"])
}

#[test]
fn a_sweep_on_a_short_disk_holds_one_quant_at_a_time() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("fetch m.gguf --quant q5_0");
    let sweep = format!("sweep {QUICK} {QUANTS} --ctv f16,q8_0 --chunks 2 --no-speed");
    let room = room_for_one(&sandbox, &sweep);

    let mut running = sandbox.spawn_silent(&format!("{sweep} {room} --out report"));
    let mut most_at_once = 0;
    wait_until(|| {
        most_at_once = most_at_once.max(made(&sandbox).len());
        running.try_wait().unwrap().is_some()
    });
    assert!(running.wait().unwrap().success());
    assert_eq!(most_at_once, 2);
    assert_eq!(made(&sandbox), ["m-q5_0.gguf"]);

    // What is stored needs no weights.
    assert_eq!(chunk_passes(&sandbox.json(&sweep)), 0);
    assert_eq!(made(&sandbox), ["m-q5_0.gguf"]);

    let short: Value = serde_json::from_str(&sandbox.text("report/run.json")).unwrap();
    let roomy = sandbox.json(&format!("{sweep} --no-cache"));
    for key in ["effective", "status"] {
        assert_eq!(
            column(&short["candidates"], key),
            column(&roomy["candidates"], key)
        );
    }
    for cell in 0..10 {
        assert_near(mean_kld(&short, cell), mean_kld(&roomy, cell), 1e-15);
    }
    assert_eq!(made(&sandbox).len(), 5);
}

#[test]
fn a_quant_with_no_room_even_alone_is_left_out() {
    let sandbox = Sandbox::new();
    let sweep = format!("sweep {QUICK} --chunks 2 --no-speed");
    let room = room_for_one(&sandbox, &format!("{sweep} --quant q8_0,q4_0"));
    let record = sandbox.json(&format!("{sweep} --quant f32,q4_0 {room}"));
    let cells = &record["candidates"];
    assert_eq!(column(cells, "status"), ["unsupported", "ok"]);
    assert_says(&cells[0]["reason"], "raise --run-disk");
}

#[test]
fn pick_makes_only_the_quants_that_it_measures_and_sizes_the_others_exactly() {
    // Rows of 256 take the k-quants, whose presets mix types.
    let sandbox = Sandbox::with(Tiny {
        width: 256,
        shards: 2,
        ..of_family(Family::Experts)
    });
    let flags = "-m m-00001-of-00002.gguf -t 1 -c 64 --at-ctx 256 --axes kld --chunks 2 \
                 --quant q8_0,q5_k_m,q4_k_m,q3_k_s --ctk f16";
    let picked = sandbox.json(&format!("pick {flags} --max-kld 100"));
    assert_eq!(made(&sandbox), ["m-q3_k_s.gguf"]);

    let swept = sandbox.json(&format!("sweep {flags} --no-speed"));
    let sized = column(&picked["candidates"], "effective");
    for (mut sized, real) in sized
        .into_iter()
        .zip(column(&swept["candidates"], "effective"))
    {
        sized["model_sha256"] = real["model_sha256"].clone();
        sized["file_bytes"] = real["file_bytes"].clone();
        assert_eq!(sized, real);
    }
}

#[test]
fn pick_on_a_short_disk_gives_the_same_verdict_and_leaves_its_choice() {
    let sandbox = Sandbox::new();
    let pick = format!("pick {QUICK} {QUANTS} --chunks 16 --max-memory 1G");
    let room = room_for_one(&sandbox, &pick);
    let short = sandbox.json(&format!("{pick} {room}"));
    assert_eq!(made(&sandbox), ["m-q8_0.gguf"]);
    let roomy = sandbox.json(&format!("{pick} --no-cache"));
    assert_eq!(short["verdict"], roomy["verdict"]);
    assert_eq!(
        column(&short["candidates"], "kld"),
        column(&roomy["candidates"], "kld")
    );
}

#[test]
fn pick_under_a_budget_reports_cells_whose_weights_were_made_for_another() {
    let sandbox = Sandbox::new();
    let record = sandbox.json(&format!(
        "pick {QUICK} --quant q4_0 --chunks 2 --max-kld 100 --ram 2G"
    ));
    assert_says(&record["verdict"]["settings"], "q4_0");
}
