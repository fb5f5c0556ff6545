//! Every released family of tiny models, through the commands that measure and that write.

use crate::sandbox::*;
use refract::internals::axis::needle::{self, Trial};
use refract::internals::backend::native::Native;
use refract::internals::backend::native::stems::{Reuse, continue_all};
use refract::internals::backend::{Backend, Continued, KvBytes, Stem, Stems};
use refract::internals::llama::{Context, Model, Shape};
use serde_json::{Value, json};

/// Every fault that these tests guard against gives a floor above 0.05.
const ROUNDING_KLD: f64 = 2e-3;
const MIB: f64 = 1_048_576.0;
const FEW_CHUNKS: &str = "-m m.gguf -t 1 -c 64 --chunks 4";

/// Makes a module for each family, so that each check runs and fails on its own.
macro_rules! for_each_family {
    ($($module:ident: $family:ident, $kv_bytes:expr;)*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn only_rounding_moves_any_axis() {
                assert_sound_on_every_axis(Family::$family);
            }

            #[test]
            fn long_prompts_leave_the_floor_at_rounding() {
                assert_sound_on_long_prompts(Family::$family);
            }

            #[test]
            fn kv_bytes_are_what_llama_cpp_allocates() {
                assert_true_kv_bytes(Family::$family, $kv_bytes);
            }

            #[test]
            fn weights_are_quantized_and_paged() {
                assert_quantizes_and_pages(Family::$family);
            }

            #[test]
            fn pick_and_gate_decide() {
                assert_picks_and_gates(Family::$family);
            }

            #[test]
            fn it_repeats_itself_in_runs_and_in_chat() {
                assert_repeats_itself(Family::$family);
            }

            #[test]
            fn choices_that_share_a_batch_score_as_they_do_alone() {
                assert_choices_score_as_alone(Family::$family);
            }

            #[test]
            fn a_needle_is_prefilled_once() {
                assert_stems_are_prefilled_once(Family::$family);
            }
        }
    )*};
}

// Each with the values that a token adds to its cache, over the layers that have no window.
for_each_family! {
    qwen35_moe: Qwen35Moe, 2 * (64 + 64);
    gemma4: Gemma4, 2 * (128 + 128);
    gpt_oss: GptOss, 2 * (64 + 64);
    deepseek2: DeepSeek2, 4 * 96;
    nemotron_h_moe: NemotronHMoe, 64 + 64;
    lfm2: Lfm2, 2 * (64 + 64);
    deepseek4: DeepSeek4, 2 * (128 + 64) / 4 + 128 / 128;
    phi3: Phi3, 4 * (128 + 128);
}

/// Writes `prompts.txt` with stretches of prose that have this many bytes, about 1.6 to a token.
fn write_prompts(sandbox: &Sandbox, lengths: &[usize]) {
    let text = prose(20_000).replace(|letter: char| !letter.is_ascii_graphic(), " ");
    let prompt = |(place, &length): (usize, &usize)| text[place * 700..][..length].trim();
    let prompts: Vec<&str> = lengths.iter().enumerate().map(prompt).collect();
    sandbox.write("prompts.txt", prompts.join("\n"));
}

fn per_prompt(side: &Value, key: &str) -> Vec<Value> {
    column(&side["trajectory"]["per_prompt"], key)
}

/// Some answers must end while later prompts go on, or no sequence is ever renumbered.
#[track_caller]
fn assert_answers_end_apart(record: &Value) {
    let steps = per_prompt(&record["floor"], "reference_steps");
    let is_outlived = |pair: &[Value]| number(&pair[0]) < number(&pair[1]);
    assert!(steps.windows(2).any(is_outlived), "{steps:?}");
}

#[track_caller]
fn assert_decodes_as_the_reference(record: &Value) {
    let floor_kld = number(&record["floor"]["trajectory"]["mean_kld"]);
    assert_within(floor_kld, 0.0..ROUNDING_KLD);
    let same = &record["candidates"][0]["trajectory"];
    assert_eq!(number(&same["mean_kld"]), 0.0);
    assert_eq!(number(&same["score"]), 100.0);
    assert_never_says(&record["warnings"], "more than rounding");
}

fn assert_sound_on_every_axis(family: Family) {
    let sandbox = Sandbox::with(of_family(family));
    write_prompts(&sandbox, &[30, 90, 50, 250, 40, 70]);
    let record = sandbox.json(
        "score -m m.gguf -t 1 -c 160 --chunks 2 --prompts prompts.txt --n-predict 24 --full \
         --needle-lengths 256 --needle-trials 1 --no-cache --candidate ctk=f16",
    );
    assert_answers_end_apart(&record);
    assert_decodes_as_the_reference(&record);

    let same = &record["candidates"][0];
    assert_eq!(number(&same["kld"]["max"]), 0.0);
    assert_eq!(number(&same["needle"]["log_prob_change"]), 0.0);
    assert_eq!(number(&same["perturbation"]["score"]), 100.0);

    let floor = &record["floor"];
    assert_below(number(&floor["kld"]["mean"]), ROUNDING_KLD);
    assert_near(number(&floor["needle"]["log_prob_change"]), 0.0, 0.05);
    assert_above(number(&floor["perturbation"]["score"]), 90.0);
}

/// The record of the reference against itself, on the trajectory axis alone. Without a template
/// the prompts end in different tokens, and so their answers differ in length.
fn own_trajectory(sandbox: &Sandbox) -> Value {
    sandbox.json(
        "score -m m.gguf -t 1 --axes trajectory --prompts prompts.txt --raw --n-predict 24 \
         --no-cache --candidate ctk=f16",
    )
}

fn assert_sound_on_long_prompts(family: Family) {
    let sandbox = Sandbox::with(of_family(family));
    // These share one cache, and together they pass Phi-3's 4,096 tokens.
    write_prompts(&sandbox, &[1900, 60, 1700, 1500, 40, 1700]);
    let record = own_trajectory(&sandbox);
    assert_answers_end_apart(&record);
    assert_decodes_as_the_reference(&record);
}

fn real_context(sandbox: &Sandbox, spec: &str, shape: Shape) -> Context {
    let variant = spec.parse().unwrap();
    let model = Model::open(&sandbox.open_model("m.gguf"), &variant).unwrap();
    Context::new(&model, &variant, shape).unwrap()
}

/// The size of each buffer that llama.cpp really allocates for a cache, to the nearest 0.01 MiB.
fn cache_buffers(sandbox: &Sandbox, spec: &str, tokens: usize) -> Vec<f64> {
    let context = real_context(sandbox, spec, Shape::single(tokens, 1, 1));
    let buffer = regex::Regex::new(r"(?:KV|RS|state) buffer size = *([\d.]+) MiB").unwrap();
    let found = buffer.captures_iter(&context.log.text);
    found
        .map(|fields| fields[1].parse::<f64>().unwrap() * MIB)
        .collect()
}

fn assert_true_kv_bytes(family: Family, values_per_token: u64) {
    let sandbox = Sandbox::with(of_family(family));
    let q8 = "ctk=q8_0,ctv=q8_0";
    for tokens in [700, 40_000] {
        let record = sandbox.json(&format!(
            "score -m m.gguf -t 1 -c 32 --chunks 2 --axes kld --no-floor --at-ctx {tokens} \
             --candidate {q8}"
        ));
        // q8_0 takes 34 bytes for 32 values.
        let sides = [
            ("ctk=f16", &record["reference"], 2.0),
            (q8, &record["candidates"][0], 34.0 / 32.0),
        ];
        for (spec, side, bytes_per_value) in sides {
            let stated = side["effective"]["kv_bytes"].clone();
            let stated: KvBytes = serde_json::from_value(stated).unwrap();
            let per_token = values_per_token as f64 * bytes_per_value;
            assert_eq!(stated.per_token, per_token.round() as u64);

            let buffers = cache_buffers(&sandbox, spec, tokens);
            let rounding = 0.005 * MIB * buffers.len() as f64;
            assert_near(stated.at(tokens) as f64, buffers.iter().sum(), rounding);
        }
        let is_rotated = family != Family::DeepSeek2;
        let quantized = &record["candidates"][0]["effective"];
        assert_eq!(quantized["k_rotated"], is_rotated);
        assert_eq!(record["reference"]["effective"]["k_rotated"], false);
    }
}

fn assert_quantizes_and_pages(family: Family) {
    let sandbox = Sandbox::with(of_family(family));
    let mut specs = vec!["quant=q8_0", "quant=q4_0"];
    if cfg!(target_os = "linux") {
        specs.push("ram=2G");
    }
    let record = sandbox.json(&format!(
        "sweep {FEW_CHUNKS} --axes kld --no-floor --no-speed --candidate {}",
        specs.join(" --candidate ")
    ));
    assert_above(mean_kld(&record, 0), 0.0);
    assert_above(mean_kld(&record, 1), 3.0 * mean_kld(&record, 0));
    if cfg!(target_os = "linux") {
        assert_eq!(mean_kld(&record, 2), 0.0);
    }
}

fn assert_picks_and_gates(family: Family) {
    let sandbox = Sandbox::with(of_family(family));
    let picked = sandbox.json(&format!(
        "pick {FEW_CHUNKS} --ctk q8_0,q4_0 --ctv q8_0,q4_0 --max-kld 9"
    ));
    assert_eq!(picked["verdict"]["label"], Q4);
    let gate = format!("gate {FEW_CHUNKS} --candidate {Q4} --max-kld 1e-9");
    sandbox.exits(exit::FAILED, &gate);
}

fn assert_repeats_itself(family: Family) {
    let sandbox = Sandbox::with(of_family(family));
    assert_eq!(sandbox.json("selftest -m m.gguf -t 1")["passed"], true);
    let repeated = sandbox.json(&format!(
        "repeatability {SHORT} --axes trajectory --candidate {Q4} --runs 2"
    ));
    assert_eq!(repeated["identical"], true);

    // Chat takes another way to the answers that a run gives.
    let record = sandbox.json(&format!(
        "score {SHORT} --axes trajectory --no-floor --candidate ctk=f16"
    ));
    let chat = sandbox.json("chat -m m.gguf -t 1 -n 8 -p 'What is a big house?'");
    let answers = per_prompt(&record["candidates"][0], "agreed_text");
    assert_eq!(chat["text"], answers[0]);
}

fn assert_stems_are_prefilled_once(family: Family) {
    let sandbox = Sandbox::with(of_family(family));
    let trial = Trial {
        depth_pct: 50.0,
        tokens: Vec::from_iter(300..550),
        code: "1".into(),
        answer: Vec::from_iter(50..60),
    };
    let mut stems = needle::stems(&[trial]);
    stems.stems[0].continuations.push(Vec::from_iter(70..80));
    let mut context = real_context(&sandbox, "ctk=f16", Shape::single(512, 24, 1));
    let mut continued = |stems: &Stems| {
        context.decoded = 0;
        let mut results = continue_all(&mut context, stems, Reuse::Nothing, &mut |_| {}).unwrap();
        assert_within(context.decoded, 250..300);
        let Continued::Written {
            text, log_probs, ..
        } = results.remove(0)
        else {
            panic!("it failed")
        };
        json!({ "text": text, "last_log_prob": log_probs.last() })
    };
    let after_both = continued(&stems);

    // Neither the second continuation nor the answer may feel what was scored before it.
    stems.stems[0].continuations.remove(0);
    assert_eq!(continued(&stems), after_both);
    stems.stems[0].continuations.clear();
    assert_eq!(continued(&stems)["text"], after_both["text"]);
}

#[test]
fn every_layer_with_experts_is_profiled() {
    let layers_with_experts = [
        (Family::Qwen35Moe, 4),
        (Family::Gemma4, 4),
        (Family::GptOss, 4),
        (Family::DeepSeek2, 3),
        (Family::NemotronHMoe, 2),
        (Family::DeepSeek4, 4),
        (Family::Lfm2, 0),
        (Family::Phi3, 0),
    ];
    let prompts = [
        ("soup", "Boil the soup"),
        ("soup", "Salt the soup"),
        ("ships", "Count the ships"),
        ("ships", "Name the ships"),
    ];
    let line = "profile -m m.gguf -t 1 -n 2 --prompts topics.jsonl";
    for (family, layers) in layers_with_experts {
        let sandbox = Sandbox::with(of_family(family));
        let lines = prompts.map(|(topic, text)| json!({ "category": topic, "prompt": text }));
        sandbox.write_lines("topics.jsonl", lines);
        if layers == 0 {
            sandbox.refuses(line, "is a dense model");
            continue;
        }
        let firing = &sandbox.json(line)["firing"]["soup"];
        assert_eq!(firing.as_object().unwrap().len(), layers, "{family:?}");
    }
}

#[test]
fn a_compressed_cache_has_one_type() {
    let sandbox = Sandbox::with(of_family(Family::DeepSeek4));
    let line = format!("score {SHORT} --candidate ctk=q8_0");
    sandbox.refuses(&line, "give ctk and ctv the same type");
}

#[test]
fn a_rotation_that_is_only_announced_is_not_recorded() {
    // Its rows have 192 values, which llama.cpp could rotate. Those of the real models have 576.
    let mla = Sandbox::with(Tiny {
        width: 256,
        head_size: 128,
        ..of_family(Family::DeepSeek2)
    });
    let hybrid = Sandbox::with(of_family(Family::Lfm2));
    hybrid.with_header("m.gguf", |metadata| {
        metadata.set("lfm2.attention.sliding_window", 32u32);
    });
    for sandbox in [mla, hybrid] {
        let record = sandbox.json(&format!(
            "sweep {FEW_CHUNKS} --axes kld --no-floor --no-speed --candidate {Q4} \
             --candidate {Q4},attn_rot_disable=1"
        ));
        assert_eq!(record["candidates"][0]["effective"]["k_rotated"], false);
        assert_eq!(mean_kld(&record, 0), mean_kld(&record, 1));
    }
}

/// A Phi-3 that takes its long RoPE factors above 256 tokens.
fn phi3_with_a_short_context() -> Sandbox {
    let sandbox = Sandbox::with(of_family(Family::Phi3));
    sandbox.with_header("m.gguf", |header| {
        header.set("phi3.rope.scaling.original_context_length", 256u32);
    });
    sandbox
}

#[test]
fn a_prompts_rope_factors_do_not_depend_on_the_other_prompts() {
    let sandbox = phi3_with_a_short_context();
    write_prompts(&sandbox, &[60, 200, 100]);
    let among_short = own_trajectory(&sandbox);
    write_prompts(&sandbox, &[60, 900, 100]);
    let beside_long = own_trajectory(&sandbox);

    assert_decodes_as_the_reference(&beside_long);
    let answers = |record: &Value| per_prompt(&record["candidates"][0], "agreed_text");
    assert_eq!(answers(&beside_long)[0], answers(&among_short)[0]);
    assert_eq!(answers(&beside_long)[2], answers(&among_short)[2]);
}

#[test]
fn the_warning_of_other_rope_factors_goes_once_its_advice_is_taken() {
    let sandbox = phi3_with_a_short_context();
    let warnings = |ctx: usize| {
        let line = "score -m m.gguf -t 1 --candidate ctk=q8_0 --axes kld --chunks 2 --no-floor";
        sandbox.json(&format!("{line} -c {ctx}"))["warnings"].take()
    };
    assert_says(warnings(256), "give -c more than 256");
    assert_never_says(warnings(512), "RoPE");
}

fn assert_choices_score_as_alone(family: Family) {
    let sandbox = Sandbox::with(of_family(family));
    let stem = |number: u32| Stem {
        tokens: (40..45).chain(number..number + 9 * number).collect(),
        continuations: vec![vec![60, 61, 62], vec![60, 61, 63 + number, 64], vec![70]],
    };
    let stems = Stems {
        stems: (1..12).map(stem).collect(),
        n_predict: 0,
        stop_pattern: None,
    };
    let log_probs = |results: Vec<Continued>| -> Vec<f64> {
        let of_stem = |result| match result {
            Continued::Written { log_probs, .. } => log_probs,
            Continued::Failed(reason) => panic!("{reason}"),
        };
        results.into_iter().flat_map(of_stem).collect()
    };

    let mut context = real_context(&sandbox, "ctk=f16", Shape::single(256, 4, 1));
    let alone = log_probs(continue_all(&mut context, &stems, Reuse::Nothing, &mut |_| {}).unwrap());
    // The smaller micro-batch cuts through the questions.
    for spec in ["ctk=f16", "ub=24"] {
        let mut native = Native::new(sandbox.open_model("m.gguf"), spec.parse().unwrap(), 1);
        let together = log_probs(native.continue_stems(&stems, &mut |_| {}).unwrap());
        assert_eq!(together.len(), 33);
        for (together, alone) in together.iter().zip(&alone) {
            assert_near(*together, *alone, 0.15);
        }
    }
}
