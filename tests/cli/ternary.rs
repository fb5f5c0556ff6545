use crate::sandbox::*;
use refract::internals::ggml::TensorType;
use refract::internals::model::ModelFile;
use std::collections::BTreeMap;
use std::process::Stdio;

const QUICK: &str = "-t 1 -c 128 --chunks 4 --no-floor --calibration-tokens 1024";

fn experts() -> Tiny {
    Tiny {
        family: Family::Experts,
        width: 256,
        layers: 4,
        ..Tiny::default()
    }
}

fn tensors(path: &std::path::Path) -> BTreeMap<String, (String, Vec<u8>)> {
    let mut all = BTreeMap::new();
    for shard in ModelFile::open(path).unwrap().shards {
        let bytes = std::fs::read(&shard.path).unwrap();
        all.extend(shard.tensors.iter().map(|tensor| {
            (
                tensor.name.clone(),
                (
                    tensor.kind().unwrap().to_string(),
                    bytes[tensor.offset as usize..][..tensor.bytes as usize].to_vec(),
                ),
            )
        }));
    }
    all
}

#[test]
fn a_split_quantized_model_converts_with_its_other_weights_untouched() {
    let sandbox = Sandbox::new();
    let source = sandbox.model(
        "k",
        Tiny {
            shards: 2,
            types: ["q2_k", "q3_k"].map(|name| TensorType::named(name).unwrap()),
            ..experts()
        },
    );
    let record = sandbox.json(&format!(
        "ternary -m {source} -o t.gguf {QUICK} --out report"
    ));
    assert_says(&record["warnings"], "itself quantized");
    assert!(
        mean_kld(&record, 0) > 0.0
            && record["candidates"][0]["ternary"]["layers"]
                .as_array()
                .unwrap()
                .len()
                == 3
    );
    let converted = tensors(&sandbox.path("t.gguf"));
    for (name, before) in tensors(source.as_ref()) {
        assert!(
            if name.contains("_exps") {
                converted[&name].0 == "tq2_0"
            } else {
                converted[&name] == before
            },
            "{name}"
        );
    }
    assert!((0.0..200_000.0).contains(
        &(number(&sandbox.json(&format!("ternary -m {source} --dry-run"))["output_bytes"])
            - sandbox.bytes("t.gguf").len() as f64)
    ));
}

#[test]
fn calibration_and_a_smaller_share_both_lower_the_kld() {
    let sandbox = Sandbox::with(experts());
    // Random weights have little structure that would carry over to other text.
    let text = refract::internals::input::corpus::embedded_text();
    sandbox.write("text.txt", &text[..text.floor_char_boundary(8000)]);
    let convert = |flags: &str| {
        sandbox.json(&format!(
            "ternary -m m.gguf -o t.gguf -t 1 --chunks 4 --no-floor {flags}"
        ))
    };
    let (plain, calibrated, share) = (
        convert("--no-calibration --type tq1_0"),
        convert("--calibration text.txt --calibration-tokens 2048"),
        convert("--no-calibration --share 33% --type q2_0"),
    );
    let klds = [&plain, &calibrated, &share].map(|record| mean_kld(record, 0));
    assert!(
        klds[1] < 0.9 * klds[0] && klds[2] < 0.5 * klds[0],
        "{klds:?}"
    );
    assert_says(&calibrated["warnings"], "overlaps the scoring corpus");
    let found = &share["candidates"][0]["ternary"];
    assert_eq!(found["layers"][0]["layer"], found["ranking"][0]["layer"]);
    // The ranking runs layer by layer, and must foresee what the whole converted model then gives.
    assert!((0.5..2.0).contains(&(number(&found["ranking"][0]["kld"]) / mean_kld(&share, 0))));
    assert!(
        number(
            &convert("--layers 2 --no-calibration --rest q8_0")["candidates"][0]["effective"]["bits_per_weight"]
        ) < 8.0
    );
}

#[test]
fn an_interrupted_conversion_resumes_to_the_same_file() {
    let (sandbox, line) = (Sandbox::with(experts()), |name| {
        format!("ternary -m m.gguf -o {name} {QUICK} --no-score")
    });
    sandbox.json(&line("whole.gguf"));
    let mut child = sandbox
        .command(&line("t.gguf"))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(|| {
        std::fs::read_to_string(sandbox.path("t.gguf.resume"))
            .is_ok_and(|progress| progress.contains("cosine"))
    });
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_says(sandbox.exits(0, &line("t.gguf")).stderr, "resuming after");
    assert!(sandbox.bytes("t.gguf") == sandbox.bytes("whole.gguf"));
}

#[test]
fn proxies_never_pass_and_impossible_sources_are_refused() {
    let sandbox = Sandbox::with(experts());
    sandbox.exits(3, "ternary -m m.gguf -o t.gguf -t 1 --no-calibration --no-score --min-chain-cosine 0.1 --on-inconclusive pass");
    assert_says(
        sandbox
            .exits(1, "ternary -m m.gguf -o t.gguf -t 1 -c 128 --no-calibration --max-kld 1e-6 --compare quant=q5_1")
            .stderr,
        "both smaller",
    );
    assert_eq!(
        sandbox.json("ternary -m m.gguf --sample 3")["experts"][2]["layer"],
        3
    );
    sandbox.write("header.gguf", &sandbox.bytes("m.gguf")[..100_000]);
    let projection = &sandbox
        .json("ternary -m header.gguf -t 1 --bench --memory-bandwidth 100 --link-bandwidth 1")["projection"];
    assert!(number(&projection[0]["tokens_per_s"]) < number(&projection[6]["tokens_per_s"]) / 2.0);

    sandbox.model("dense", Tiny::default());
    sandbox.model(
        "narrow",
        Tiny {
            width: 128,
            ..experts()
        },
    );
    sandbox.poisoned("nan.gguf", "blk.2.ffn_up_exps.weight");
    assert_says(
        sandbox
            .exits(
                0,
                "ternary -m narrow.gguf -o n.gguf -t 1 --type q2_0 --rest q4_k --no-calibration --no-score",
            )
            .stderr,
        "not whole q4_k blocks",
    );
    let before = sandbox.bytes("m.gguf");
    let cases = [
        ("dense.gguf -o x.gguf", "dense model"),
        ("narrow.gguf -o x.gguf", "use --type q2_0"),
        ("nan.gguf -o x.gguf", "not finite"),
        (
            "m.gguf -o x.gguf --rest q8_1",
            "not a type for the other weights",
        ),
        ("m.gguf -o dense.gguf --bench", "is a dense model"),
        ("m.gguf -o ./m.gguf", "is an input"),
        ("m.gguf -o x.gguf --ram 9MiB", "converting needs"),
    ];
    cases.iter().for_each(|(flags, cause)| {
        sandbox.refuses(&format!("ternary -m {flags} {QUICK} --no-score"), cause)
    });
    assert!(
        sandbox.bytes("m.gguf") == before
            && !sandbox.path("x.gguf").exists()
            && !sandbox.path("x.gguf.partial").exists()
    );
}

#[test]
fn a_spec_converts_through_the_cache() {
    let record = Sandbox::with(experts()).json(&format!(
        "score {SHORT} --chunks 2 --axes kld --candidate experts=ternary:33%,quant=q8_0"
    ));
    assert!(
        record["candidates"][0]["ternary"]["layers"]
            .as_array()
            .unwrap()
            .len()
            == 1
            && mean_kld(&record, 0) > 0.0
    );
}
