//! Stock quants, and what makes a file fit to upload.

use super::*;

const STOCK: &str = "quantize -m m.gguf -t 1 --no-score";

#[test]
fn a_preset_has_the_very_tensors_that_llama_cpp_writes() {
    let experts = Tiny {
        width: 256,
        ..of_family(Family::Experts)
    };
    let sandbox = Sandbox::with(experts);
    sandbox.succeeds("imatrix -m m.gguf -t 1 -c 128 --chunks 4 -o i.gguf");
    for flags in [
        "--quant q4_k_m --imatrix i.gguf",
        "--quant q3_k_s",
        "--quant bf16",
    ] {
        sandbox.succeeds(&format!("{STOCK} {flags} -o ours.gguf"));
        let theirs = sandbox.succeeds(&format!("fetch m.gguf {flags}")).stdout;
        assert_same_tensors(&sandbox, "ours.gguf", theirs.trim());
    }
}

#[test]
fn an_output_says_how_it_was_made_and_names_no_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("texts/mine.txt", prose(3000));
    sandbox.succeeds(
        "imatrix -m m.gguf -t 1 -c 128 --chunks 3 --calibration texts/mine.txt -o in/i.gguf",
    );
    sandbox.succeeds(&format!(
        "{STOCK} --quant Q4_0 --imatrix in/i.gguf -o q.gguf"
    ));

    let metadata = sandbox.open_model("q.gguf").metadata;
    assert_eq!(metadata.text("quantize.imatrix.file"), Some("i.gguf"));
    assert_eq!(metadata.text("quantize.imatrix.dataset"), Some("mine.txt"));
    assert_eq!(metadata.count("quantize.imatrix.chunks_count"), Some(3));
    assert_eq!(metadata.count("quantize.imatrix.entries_count"), Some(15));
    assert_eq!(metadata.count("general.file_type"), Some(2));
    assert_eq!(metadata.text("refract.quantize.method"), Some("preset"));
    let source_hash = sandbox.open_model("m.gguf").hash().unwrap();
    assert_eq!(
        metadata.text("refract.quantize.source_sha256"),
        Some(&*source_hash)
    );
}

#[test]
fn a_folder_gets_conventional_names_and_shards_load() {
    let sandbox = Sandbox::new();
    sandbox.succeeds(&format!("{STOCK} --quant q8_0,q4_0 -o whole/"));
    assert_eq!(sandbox.listing("whole"), ["m-Q4_0.gguf", "m-Q8_0.gguf"]);

    sandbox.succeeds(&format!(
        "{STOCK} --quant q8_0 --split-size 300KiB -o split/"
    ));
    let shards = sandbox.listing("split");
    assert_above(shards.len(), 2);
    assert_eq!(
        shards[0],
        format!("m-Q8_0-00001-of-{:05}.gguf", shards.len())
    );
    for shard in &shards {
        assert_within(
            file_bytes(&sandbox, &format!("split/{shard}")),
            ..=300 << 10,
        );
    }
    let first_shard = format!("split/{}", shards[0]);
    let record = sandbox.json(&format!(
        "score {SHORT} --axes kld --chunks 2 --no-floor --reference model=whole/m-Q8_0.gguf \
         --candidate model={first_shard}"
    ));
    assert_eq!(mean_kld(&record, 0), 0.0);

    sandbox.refuses(
        &format!("{STOCK} --quant q8_0 --split-size 100KiB -o split/"),
        "raise --split-size",
    );
}

#[test]
fn the_source_is_never_overwritten_and_a_quantized_one_is_warned_of() {
    let sandbox = Sandbox::new();
    sandbox.model("q/m-Q4_0", quantized_to("q8_0"));
    let before = sandbox.bytes("m.gguf");
    sandbox.refuses(&format!("{STOCK} --quant q8_0 -o m.gguf"), "is an input");
    std::fs::create_dir(sandbox.path("links")).unwrap();
    std::fs::hard_link(sandbox.path("m.gguf"), sandbox.path("links/m-Q8_0.gguf")).unwrap();
    sandbox.succeeds(&format!("{STOCK} --quant q8_0 -o links"));
    assert_eq!(sandbox.listing("links"), ["m-Q8_0-2.gguf", "m-Q8_0.gguf"]);
    assert_same_bytes(&sandbox.bytes("m.gguf"), &before);

    let ran = sandbox.succeeds(
        "quantize -m q/m-Q4_0.gguf -t 1 --calibration-tokens 2048 --no-score --bits 6 -o x.gguf",
    );
    assert_says(ran.stderr, "already quantized");

    // Its rows are too short for any type below the four bits that it has.
    let coarse = project("tests/fixtures/formats/model.gguf");
    std::fs::copy(coarse, sandbox.path("coarse.gguf")).unwrap();
    let line = "quantize -m coarse.gguf -t 1 --no-score -o x.gguf";
    sandbox.refuses(&format!("{line} --bits 4"), "could be made smaller");
    let ran = sandbox.succeeds(&format!("{line} --quant q5_0"));
    assert_says(ran.stderr, "already quantized");
}

#[test]
fn a_sweep_keeps_what_it_made() {
    let sandbox = Sandbox::new();
    let sweep = format!("sweep {SHORT} --axes kld --chunks 2 --no-speed --no-floor --keep kept");
    let record = sandbox.json(&format!("{sweep} --quant q8_0,q4_0 --ctk f16,q8_0"));
    assert_eq!(sandbox.listing("kept"), ["m-Q4_0.gguf", "m-Q8_0.gguf"]);
    let in_cache = record["candidates"][0]["effective"]["model_path"]
        .as_str()
        .unwrap();
    assert_same_tensors(&sandbox, "kept/m-Q8_0.gguf", in_cache);

    sandbox.refuses(&format!("{sweep} --ctk q8_0"), "--keep has no effect");
}

#[test]
fn a_name_that_refract_chooses_replaces_only_its_own_earlier_output() {
    let sandbox = Sandbox::new();
    sandbox.model("d/m-Q4_0", other_weights());
    let theirs = sandbox.bytes("d/m-Q4_0.gguf");
    sandbox.succeeds(&format!("{STOCK} --quant q4_0 -o d"));
    sandbox.succeeds(&format!(
        "sweep {SHORT} --axes kld --chunks 2 --no-speed --no-floor --quant q4_0 --keep d"
    ));
    assert_eq!(sandbox.listing("d"), ["m-Q4_0-2.gguf", "m-Q4_0.gguf"]);
    assert_same_bytes(&sandbox.bytes("d/m-Q4_0.gguf"), &theirs);

    sandbox.succeeds(&format!(
        "quantize -m m.gguf -t 1 {SCORE_BRIEFLY} --quant q4_0 -o d --compare model=d/m-Q4_0-2.gguf"
    ));
    assert!(sandbox.path("d/m-Q4_0-3.gguf").exists());
}

#[test]
fn a_recipe_beside_its_output_stays_as_it_was_written() {
    let sandbox = Sandbox::new();
    let recipe = "# By hand.\nffn_up=q4_0\n";
    sandbox.write("q.recipe.txt", recipe);
    sandbox.succeeds(&format!("{STOCK} --recipe q.recipe.txt -o q.gguf"));
    assert_eq!(sandbox.text("q.recipe.txt"), recipe);
}
