//! Types for single tensors: in specs, and in recipe files.

use super::*;
use std::process::Command;

/// The file that a spec makes, and the run's warnings.
fn made_by(sandbox: &Sandbox, spec: &str) -> (String, String) {
    let record = sandbox.json(&format!(
        "score {SHORT} --axes kld --chunks 2 --no-floor --candidate '{spec}'"
    ));
    let path = record["candidates"][0]["effective"]["model_path"].as_str();
    (path.unwrap().into(), record["warnings"].to_string())
}

#[test]
fn types_in_a_spec_work_as_in_llama_quantize() {
    let sandbox = Sandbox::new();
    let (path, warnings) = made_by(
        &sandbox,
        r"quant=q4_0,tensor-type=blk\.1\.attn_v=q5_1,tensor-type=attn_v=q8_0,tensor-type=atn_k=q8_0,token-embedding-type=q5_0,output-tensor-type=f16",
    );
    let types = types_in(&sandbox, &path);
    assert_eq!(types["blk.1.attn_v.weight"], "q5_1");
    assert_eq!(types["blk.0.attn_v.weight"], "q8_0");
    assert_eq!(types["blk.0.attn_k.weight"], "q4_0");
    assert_eq!(types["token_embd.weight"], "q5_0");
    assert_eq!(types["output.weight"], "f16");
    assert_says(warnings, "`atn_k`");
}

#[test]
fn types_that_could_not_apply_are_refused() {
    let sandbox = Sandbox::new();
    let faults = [
        ("tensor-type=attn_v=q8_0", "without `quant`"),
        (
            "quant=f16,tensor-type=attn_v=q8_0",
            "ignores types for single tensors",
        ),
        (
            "quant=q4_0,tensor-type=attn_v=q4_k_m",
            "not a type of one tensor",
        ),
        (
            "quant=q4_0,output-tensor-type=q6_k",
            "not whole q6_k blocks",
        ),
        ("recipe=missing.txt", "missing.txt"),
    ];
    for (spec, cause) in faults {
        sandbox.refuses(&format!("score {SHORT} --candidate {spec}"), cause);
    }
    sandbox.write("broken.txt", "blk.(=q8_0");
    sandbox.refuses(
        "quantize -m m.gguf --recipe broken.txt -o q.gguf",
        "cannot quantize",
    );
}

#[test]
fn a_written_recipe_gives_the_same_file_again() {
    let sandbox = wide_sandbox();
    sandbox.succeeds("imatrix -m m.gguf -t 1 --calibration-tokens 2048 -o i.gguf");
    sandbox.succeeds(&format!(
        "{SEARCH} --imatrix i.gguf --bits 5.2 --no-score -o fed.gguf"
    ));
    sandbox.succeeds(&format!(
        "{SEARCH} --imatrix i.gguf --recipe fed.recipe.txt --rounding feedback --no-score \
         -o fed-again.gguf"
    ));
    assert_same_tensors(&sandbox, "fed-again.gguf", "fed.gguf");

    sandbox.succeeds(&format!(
        "{SEARCH} --imatrix i.gguf --bits 5.2 --rounding plain --no-score -o q.gguf"
    ));

    sandbox.succeeds(
        "quantize -m m.gguf -t 1 --imatrix i.gguf --recipe q.recipe.txt --no-score -o again.gguf",
    );
    assert_same_tensors(&sandbox, "again.gguf", "q.gguf");
    let (from_spec, warnings) = made_by(&sandbox, "recipe=q.recipe.txt,imatrix=i.gguf");
    assert_same_tensors(&sandbox, &from_spec, "q.gguf");
    assert_never_says(warnings, "tensor");
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn llama_quantize_reads_a_recipe_and_a_released_build_runs_the_file() {
    let sandbox = wide_sandbox();
    let bin = llama_build("9222");
    sandbox.succeeds("imatrix -m m.gguf -t 1 --calibration-tokens 2048 -o i.gguf");
    let record = sandbox.json(&format!(
        "{SEARCH} --imatrix i.gguf --bits 5.2 -o q.gguf -c 256 --chunks 2 --no-floor --bin-dir {bin}"
    ));
    assert_eq!(record["candidates"][0]["status"], "ok");

    let arguments = "--imatrix i.gguf --tensor-type-file q.recipe.txt m.gguf theirs.gguf q8_0 1";
    let mut command = Command::new(format!("{bin}/llama-quantize"));
    assert_succeeds(
        command
            .args(arguments.split(' '))
            .current_dir(sandbox.path("")),
    );
    assert_eq!(
        types_in(&sandbox, "theirs.gguf"),
        types_in(&sandbox, "q.gguf")
    );
}
