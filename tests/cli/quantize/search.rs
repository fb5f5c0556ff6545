//! Choosing types for a size or for a limit on KLD.

use super::*;
use serde_json::Value;

fn first_file(result: &Value) -> &Value {
    &result["quantize"]["files"][0]
}

#[test]
fn it_beats_stock_in_no_more_bytes_and_says_so() {
    let sandbox = wide_sandbox();
    let line = format!("{SEARCH} {SCORE_BRIEFLY} --like q4_0 -o q.gguf --out report");
    let ran = sandbox.succeeds(&line);
    assert_says(&ran.stdout, "times the mean KLD of stock q4_0");
    assert_says(&ran.stdout, "tokens a second");
    assert_says(&ran.stdout, "KLD saved");
    assert!(sandbox.path("report/quantize-sensitivity.svg").exists());
    assert!(sandbox.path("report/quantize-curve.png").exists());

    let record: Value = serde_json::from_str(&sandbox.text("report/run.json")).unwrap();
    assert_eq!(
        column(&record["candidates"], "name"),
        ["q.gguf", "stock q4_0"]
    );
    assert_below(mean_kld(&record, 0), mean_kld(&record, 1));
    assert_eq!(first_file(&record)["preset"], "q4_0");
    let stock = record["candidates"][1]["effective"]["model_path"]
        .as_str()
        .unwrap();
    assert_within(
        file_bytes(&sandbox, "q.gguf"),
        ..=file_bytes(&sandbox, stock),
    );
    assert_eq!(
        sandbox.succeeds("report report/run.json").stdout,
        ran.stdout
    );
}

#[test]
fn each_size_of_a_family_is_kept_and_filled_and_the_probes_run_once() {
    let sandbox = wide_sandbox();
    let sizes = "--size 1100KiB,900KiB --types q4_0,q4_1,q5_0,q5_1,q8_0";
    let result = sandbox.json(&format!("{SEARCH} --no-score {sizes} -o family"));
    for (file, kib) in items(&result["quantize"]["files"]).iter().zip([900, 1100]) {
        let bytes = file_bytes(&sandbox, file["paths"][0].as_str().unwrap());
        assert_eq!(file["bytes"], bytes);
        assert_within(bytes, (kib << 10) * 99 / 100..=kib << 10);
        assert_never_says(&file["types"], "_k");
    }
    assert_eq!(sandbox.listing("family").len(), 4);

    let later = sandbox.succeeds(&format!("{SEARCH} --no-score --bits 6 -o q.gguf"));
    assert_says(later.stderr, ": 0 probes to run");
    let afresh = sandbox.succeeds(&format!(
        "{SEARCH} --no-score --no-cache --bits 6 -o q.gguf"
    ));
    assert_says(afresh.stderr, ", 0 stored");
    assert_within(sandbox.open_model("q.gguf").bits_per_weight(), 5.94..=6.0);
}

#[test]
fn shards_together_keep_to_the_size() {
    let sandbox = Sandbox::new();
    sandbox.succeeds(&format!(
        "{SEARCH} --no-score --size 600KiB --split-size 250KiB -o out/q.gguf"
    ));
    let mut shards = sandbox.listing("out");
    shards.retain(|name| name.ends_with(".gguf"));
    assert_above(shards.len(), 2);
    let sizes = shards
        .iter()
        .map(|name| file_bytes(&sandbox, &format!("out/{name}")));
    assert_within(sizes.sum::<u64>(), ..=600 << 10);
}

#[test]
fn a_size_that_cannot_be_reached_names_the_smallest_that_can() {
    let sandbox = Sandbox::new();
    let line = format!("{SEARCH} --no-score -o q.gguf");
    let message = sandbox
        .exits(exit::BAD_INPUT, &format!("{line} --size 100KiB"))
        .stderr;
    assert!(sandbox.listing("cache/models").is_empty());

    let (_, from_size_on) = message.split_once("ask for ").unwrap();
    let (by_size, by_bits) = from_size_on.trim().split_once(" or ").unwrap();
    sandbox.succeeds(&format!("{line} {by_size}"));
    sandbox.succeeds(&format!("{line} {by_bits}"));
    let smallest = file_bytes(&sandbox, "q.gguf");
    sandbox.refuses(
        &format!("{line} --size {}B", smallest * 99 / 100),
        "the smallest file",
    );
}

#[test]
fn stock_is_written_where_it_measures_better() {
    let sandbox = Sandbox::new();
    // Its own record makes a searched file a little larger, so it must give up q8_0 somewhere.
    let result = sandbox.json(&format!(
        "{SEARCH} --no-score --like q8_0 --types q8_0,q4_0 -o q.gguf"
    ));
    let file = first_file(&result);
    assert_eq!(file["made_by"], "stock_won");
    assert_below(
        number(&file["check"]["stock"]),
        number(&file["check"]["searched"]),
    );
    assert_never_says(format!("{:?}", types_in(&sandbox, "q.gguf")), "q4_0");
}

#[test]
fn a_limit_on_kld_is_kept_and_a_looser_one_gives_a_smaller_file() {
    let sandbox = Sandbox::new();
    let mut sizes = Vec::new();
    for limit in [0.003, 0.02] {
        let record = sandbox.json(&format!(
            "{SEARCH} {SCORE_BRIEFLY} --max-kld {limit} -o q.gguf"
        ));
        assert_within(mean_kld(&record, 0), limit / 3.0..=limit);
        sizes.push(file_bytes(&sandbox, "q.gguf"));
    }
    assert_below(sizes[1], sizes[0]);
    sandbox.refuses(
        &format!("{SEARCH} --no-score --max-kld 0.0001 --types q4_0 -o q.gguf"),
        "raise --max-kld",
    );
    let line = format!("{SEARCH} --max-kld 0.02 -o q.gguf");
    sandbox.refuses(&format!("{line} --chunks 1"), "one chunk gives none");
    sandbox.refuses(
        &format!("{line} --reference ctk=q8_0"),
        "cannot be used with",
    );
}

#[test]
fn a_dry_run_writes_nothing_and_foretells_the_size() {
    let sandbox = Sandbox::new();
    let forecast = sandbox.json(&format!("{SEARCH} --like q5_0 -o out/q.gguf --dry-run"));
    assert_eq!(forecast["probes"]["count"], 16);
    assert!(!sandbox.path("out").exists());
    assert!(sandbox.listing("cache/models").is_empty());

    let stock = "quantize -m m.gguf --quant q5_0 --no-score -o q.gguf";
    let forecast = sandbox.json(&format!("{stock} --dry-run"));
    sandbox.succeeds(stock);
    assert_eq!(
        forecast["files"][0]["bytes"],
        file_bytes(&sandbox, "q.gguf")
    );
}

#[test]
fn a_killed_search_resumes_and_gives_the_same_file() {
    let line = format!("{SEARCH} --no-score --bits 5.5 -o q.gguf");
    let undisturbed = wide_sandbox();
    undisturbed.succeeds(&line);

    let sandbox = wide_sandbox();
    let mut child = sandbox.spawn_silent(&line);
    // Each probe stores one tensor first, so a few of the probes are done by then.
    wait_until(|| {
        let folders = sandbox.listing("cache/tensors");
        let tensors_in = |folder| sandbox.listing(&format!("cache/tensors/{folder}")).len();
        folders.iter().map(tensors_in).sum::<usize>() > 4
    });
    child.kill().unwrap();
    child.wait().unwrap();
    let resumed = sandbox.succeeds(&line).stderr;
    assert_says(&resumed, " stored");
    assert_never_says(&resumed, ", 0 stored");
    assert_same_bytes(&sandbox.bytes("q.gguf"), &undisturbed.bytes("q.gguf"));
    assert!(sandbox.listing("cache/tensors").is_empty());
}

#[test]
fn calibrating_on_the_scored_text_is_warned_of() {
    let sandbox = Sandbox::new();
    sandbox.write("text.txt", prose(6000));
    let record = sandbox.json(&format!(
        "{SEARCH} {SCORE_BRIEFLY} --calibration text.txt --corpus text.txt --bits 6 -o q.gguf"
    ));
    let warnings = items(&record["warnings"]).iter();
    let of_overlap = warnings.filter(|warning| warning.to_string().contains("overlaps"));
    assert_eq!(of_overlap.count(), 1);
}

#[test]
fn error_feedback_betters_a_preset_in_its_own_types() {
    let sandbox = wide_sandbox();
    let record = sandbox.json(&format!(
        "{SEARCH} {SCORE_BRIEFLY} --quant q3_k_m --imatrix auto --rounding feedback -o q.gguf"
    ));
    let stock = record["candidates"][1]["effective"]["model_path"].as_str();
    assert_eq!(
        types_in(&sandbox, "q.gguf"),
        types_in(&sandbox, stock.unwrap())
    );
    assert_eq!(first_file(&record)["error_feedback"], true);
    assert_below(mean_kld(&record, 0), 0.9 * mean_kld(&record, 1));
}

#[test]
fn a_search_that_would_not_fit_in_memory_is_refused_before_it_begins() {
    let sandbox = Sandbox::new();
    let line = format!("{SEARCH} --no-score --bits 6 -o q.gguf");
    sandbox.refuses(&format!("{line} --run-memory 1MiB"), "--run-memory");
    sandbox.refuses(&format!("{line} --ram 1GiB"), "cannot be paged");
    assert!(sandbox.listing("cache/models").is_empty());
}

#[test]
fn moments_are_the_same_whether_or_not_they_share_the_matrixs_pass() {
    let line = format!("{SEARCH} --quant q4_0 --imatrix auto --no-score -o q.gguf");
    let shared = Sandbox::new();
    shared.succeeds(&format!("{line} --rounding feedback"));
    let apart = Sandbox::new();
    apart.succeeds(&line);
    apart.succeeds(&format!("{line} --rounding feedback"));
    assert_same_bytes(&apart.bytes("q.gguf"), &shared.bytes("q.gguf"));
}
