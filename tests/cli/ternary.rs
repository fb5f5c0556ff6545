//! Converting the experts of a model to ternary weights.

use crate::sandbox::*;
use refract::internals::ggml::TensorType;
use refract::internals::llama::layers::{Experts, Stepper};
use refract::internals::llama::{Context, Model, Shape};
use refract::internals::spec::Variant;
use serde_json::Value;
use std::collections::BTreeMap;

/// Flags that keep calibration and scoring short.
const QUICK: &str = "-t 1 -c 128 --chunks 4 --no-floor --calibration-tokens 1024";

/// One dense layer and three of experts, with rows that are wide enough for every ternary type.
fn experts() -> Tiny {
    Tiny {
        width: 256,
        layers: 4,
        ..of_family(Family::Experts)
    }
}

/// Its rows are shorter than a block of 256.
fn narrow_experts() -> Tiny {
    Tiny {
        width: 128,
        ..experts()
    }
}

/// A tensor as a file holds it.
struct StoredTensor {
    type_name: String,
    bytes: Vec<u8>,
}

/// The tensors of all of a model's shards, by name.
fn tensors(sandbox: &Sandbox, model: &str) -> BTreeMap<String, StoredTensor> {
    let mut tensors = BTreeMap::new();
    for shard in sandbox.open_model(model).shards {
        let file = std::fs::read(&shard.path).unwrap();
        for tensor in &shard.tensors {
            let stored = StoredTensor {
                type_name: tensor.kind().unwrap().to_string(),
                bytes: file[tensor.offset as usize..][..tensor.bytes as usize].to_vec(),
            };
            tensors.insert(tensor.name.clone(), stored);
        }
    }
    tensors
}

fn converted_layers(record: &Value) -> &[Value] {
    items(&record["candidates"][0]["ternary"]["layers"])
}

#[test]
fn a_split_quantized_model_converts_with_its_other_weights_untouched() {
    let sandbox = Sandbox::new();
    let split_and_quantized = Tiny {
        shards: 2,
        matrix_type: TensorType::named("q2_k").unwrap(),
        down_type: TensorType::named("q3_k").unwrap(),
        ..experts()
    };
    let source = sandbox.model("k", split_and_quantized);
    let record = sandbox.json(&format!(
        "ternary -m {source} -o t.gguf {QUICK} --out report"
    ));
    assert_says(&record["warnings"], "itself quantized");
    assert_above(mean_kld(&record, 0), 0.0);
    assert_eq!(converted_layers(&record).len(), 3);

    let converted = tensors(&sandbox, "t.gguf");
    for (name, before) in tensors(&sandbox, &source) {
        let after = &converted[&name];
        if name.contains("_exps") {
            assert_eq!(after.type_name, "tq2_0", "{name}");
        } else {
            assert_eq!(after.type_name, before.type_name, "{name}");
            assert!(after.bytes == before.bytes, "{name} has changed");
        }
    }

    let plan = sandbox.json(&format!("ternary -m {source} --dry-run"));
    let written_bytes = sandbox.bytes("t.gguf").len() as f64;
    let overestimate = number(&plan["output_bytes"]) - written_bytes;
    assert_within(overestimate, 0.0..200_000.0);
}

/// Converts `m.gguf`, and gives the record of scoring the result.
fn convert(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.json(&format!(
        "ternary -m m.gguf -o t.gguf -t 1 --chunks 4 --no-floor {flags}"
    ))
}

#[test]
fn calibration_and_a_smaller_share_both_lower_the_kld() {
    let sandbox = Sandbox::with(experts());
    let plain = convert(&sandbox, "--no-calibration --type tq1_0");
    let plain_kld = mean_kld(&plain, 0);

    // It is calibrated on the very text that it is scored on, since random weights have little
    // structure that would carry over to other text.
    sandbox.write("text.txt", prose(8000));
    let calibrated = convert(&sandbox, "--calibration text.txt --calibration-tokens 2048");
    assert_below(mean_kld(&calibrated, 0), 0.9 * plain_kld);
    assert_says(&calibrated["warnings"], "overlaps the scoring corpus");

    let one_layer = convert(&sandbox, "--no-calibration --share 33% --type q2_0");
    let one_layers_kld = mean_kld(&one_layer, 0);
    assert_below(one_layers_kld, 0.5 * plain_kld);
    let ranked_first = &one_layer["candidates"][0]["ternary"]["ranking"][0];
    assert_eq!(
        converted_layers(&one_layer)[0]["layer"],
        ranked_first["layer"]
    );
    // The ranking runs layer by layer, and must foresee what the whole converted model then gives.
    assert_within(number(&ranked_first["kld"]) / one_layers_kld, 0.5..2.0);

    let mixed = convert(&sandbox, "--layers 2 --no-calibration --rest q8_0");
    let bits = number(&mixed["candidates"][0]["effective"]["bits_per_weight"]);
    assert_below(bits, 8.0);
}

#[test]
fn an_interrupted_conversion_resumes_to_the_same_file() {
    let sandbox = Sandbox::with(experts());
    let convert_to = |name: &str| format!("ternary -m m.gguf -o {name} {QUICK} --no-score");
    sandbox.json(&convert_to("whole.gguf"));

    let has_finished_a_layer = || {
        let progress = std::fs::read_to_string(sandbox.path("t.gguf.resume"));
        progress.is_ok_and(|progress| progress.contains("cosine"))
    };
    let mut running = sandbox.spawn_silent(&convert_to("t.gguf"));
    wait_until(has_finished_a_layer);
    running.kill().unwrap();
    running.wait().unwrap();

    let resumed = sandbox.succeeds(&convert_to("t.gguf"));
    assert_says(resumed.stderr, "resuming after");
    assert_same_bytes(&sandbox.bytes("t.gguf"), &sandbox.bytes("whole.gguf"));
}

fn assert_proxies_never_pass(sandbox: &Sandbox) {
    let proxy_alone = "ternary -m m.gguf -o t.gguf -t 1 --no-calibration --no-score \
                       --min-chain-cosine 0.1 --on-inconclusive pass";
    sandbox.exits(exit::INCONCLUSIVE, proxy_alone);
    let measured = "ternary -m m.gguf -o t.gguf -t 1 -c 128 --no-calibration --max-kld 1e-6 \
                    --compare quant=q5_1";
    assert_says(sandbox.exits(exit::FAILED, measured).stderr, "both smaller");
}

fn assert_impossible_sources_are_refused(sandbox: &Sandbox) {
    sandbox.model("dense", Tiny::default());
    sandbox.model("narrow", narrow_experts());
    sandbox.poisoned("nan.gguf", "blk.2.ffn_up_exps.weight");
    let source_before = sandbox.bytes("m.gguf");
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
    for (flags, cause) in cases {
        sandbox.refuses(&format!("ternary -m {flags} {QUICK} --no-score"), cause);
    }
    assert_same_bytes(&sandbox.bytes("m.gguf"), &source_before);
    for name in ["x.gguf", "x.gguf.partial"] {
        assert!(!sandbox.path(name).exists(), "{name} is left");
    }
}

#[test]
fn proxies_never_pass_and_impossible_sources_are_refused() {
    let sandbox = Sandbox::with(experts());
    assert_proxies_never_pass(&sandbox);
    assert_impossible_sources_are_refused(&sandbox);
}

#[test]
fn a_sample_of_experts_reaches_the_last_layer() {
    let sample = Sandbox::with(experts()).json("ternary -m m.gguf --sample 3");
    assert_eq!(sample["experts"][2]["layer"], 3);
}

#[test]
fn speed_is_projected_from_a_header_alone() {
    let sandbox = Sandbox::with(experts());
    sandbox.write("header.gguf", &sandbox.bytes("m.gguf")[..100_000]);
    let line = "ternary -m header.gguf -t 1 --bench --memory-bandwidth 100 --link-bandwidth 1";
    let speeds = column(&sandbox.json(line)["projection"], "tokens_per_s");
    assert_below(number(&speeds[0]), number(&speeds[6]) / 2.0);
}

#[test]
fn other_weights_that_are_too_narrow_for_their_type_draw_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.model("narrow", narrow_experts());
    let ran = sandbox.succeeds(
        "ternary -m narrow.gguf -o n.gguf -t 1 --type q2_0 --rest q4_k --no-calibration --no-score",
    );
    assert_says(ran.stderr, "not whole q4_k blocks");
}

#[test]
fn a_spec_converts_through_the_cache() {
    let record = Sandbox::with(experts()).json(&format!(
        "score {SHORT} --chunks 2 --axes kld --candidate experts=ternary:33%,quant=q8_0"
    ));
    assert_eq!(converted_layers(&record).len(), 1);
    assert_above(mean_kld(&record, 0), 0.0);
}

const FAMILIES_WITH_EXPERTS: [Family; 6] = [
    Family::Qwen35Moe,
    Family::Gemma4,
    Family::GptOss,
    Family::DeepSeek2,
    Family::NemotronHMoe,
    Family::DeepSeek4,
];

fn logits_of_whole_model(sandbox: &Sandbox, tokens: &[u32]) -> Vec<f32> {
    let mut variant = Variant::default();
    // Weights that are read layer by layer are not repacked either.
    variant.placement.repack = false;
    let model = Model::open(&sandbox.open_model("m.gguf"), &variant).unwrap();
    let shape = Shape::single(tokens.len(), tokens.len(), 1);
    let mut context = Context::new(&model, &variant, shape).unwrap();
    let positions = Vec::from_iter(0..tokens.len());
    let mut logits = Vec::new();
    let keep = |_: &[usize], rows: &[&[f32]]| {
        logits.extend(rows.concat());
        Ok(())
    };
    context.feed(0, tokens, 0, &positions, keep).unwrap();
    logits
}

fn logits_layer_by_layer(sandbox: &Sandbox, tokens: &[u32]) -> Vec<f32> {
    let mut stepper = Stepper::open(&sandbox.open_model("m.gguf"), tokens.len(), 1).unwrap();
    let other_text: Vec<u32> = tokens.iter().map(|token| token + 1).collect();
    let mut hidden = Vec::new();
    let mut other_hidden = Vec::new();
    for layer in 0..stepper.layers {
        let step = stepper.step(layer, tokens, &hidden, Experts::Run);
        hidden = step.unwrap().hidden;
        // What another text leaves in the caches must not matter.
        let step = stepper.step(layer, &other_text, &other_hidden, Experts::Run);
        other_hidden = step.unwrap().hidden;
        stepper.release();
    }
    let logits = stepper.finish(tokens, &hidden, |rows| Ok(rows.concat()));
    logits.unwrap()
}

#[test]
fn layer_by_layer_each_architecture_gives_the_whole_models_logits() {
    let tokens = Vec::from_iter(300..460);
    for family in FAMILIES_WITH_EXPERTS {
        let sandbox = Sandbox::with(of_family(family));
        let expected = logits_of_whole_model(&sandbox, &tokens);
        let found = logits_layer_by_layer(&sandbox, &tokens);
        assert!(found == expected, "{family:?}");
    }
}

#[test]
fn each_architecture_with_experts_is_ranked_calibrated_and_converted() {
    for family in FAMILIES_WITH_EXPERTS {
        let sandbox = Sandbox::with(of_family(family));
        let converted = sandbox.json(
            "ternary -m m.gguf -o t.gguf -t 1 --type q2_0 --rest q8_0 --share 50% \
             --calibration-tokens 512 --no-score",
        );
        let conversion = &converted["ternary"];
        assert_below(number(&conversion["fallback_experts"]), 4.0);
        let ranked = items(&conversion["ranking"]);
        assert_eq!(conversion["moe_layers"], ranked.len());
        assert_above(number(&ranked[0]["kld"]), 0.0);
        assert!(!items(&conversion["layers"]).is_empty());
        for fit in items(&conversion["layers"]) {
            assert_within(number(&fit["cosine"]), 0.5..0.99);
        }
        assert_within(number(&conversion["chain"]["cosine"]), 0.7..1.0);
    }
}

#[test]
fn architectures_that_cannot_be_converted_are_refused() {
    let line = "ternary -m m.gguf -o t.gguf -t 1 --type q2_0 --no-score";
    for family in [Family::Lfm2, Family::Phi3] {
        Sandbox::with(of_family(family)).refuses(line, "is a dense model");
    }
    let sandbox = Sandbox::with(of_family(Family::Gemma4));
    sandbox.with_header("m.gguf", |metadata| {
        metadata.set("gemma4.attention.shared_kv_layers", 2u32);
    });
    sandbox.refuses(line, "the KV cache of earlier ones");
}
