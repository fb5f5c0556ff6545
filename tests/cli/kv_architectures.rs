//! The `kv` commands on each released architecture: right, or refused with a true reason.

use crate::sandbox::*;
use refract::internals::disk::container::{Reader, Writer};
use refract::internals::generate::{Engine, Options};
use refract::internals::kv_state::file::{FORMAT, Saved};
use refract::internals::stats::closeness::Closeness;
use safetensors::SafeTensors;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ops::Range;

const Q8: &str = "ctk=q8_0,ctv=q8_0";
/// The relative error of rounding normal values to q8_0 is 0.0054.
const Q8_ROUNDING: Range<f64> = 0.003..0.008;
const ANSWER_TOKENS: usize = 16;

/// What a family's cache is known to hold.
struct Expected {
    attention_layers: &'static [usize],
    sides: &'static [&'static str],
    is_hybrid: bool,
}

const PLAIN: Expected = Expected {
    attention_layers: &[0, 1, 2, 3],
    sides: &["k", "v"],
    is_hybrid: false,
};
const MLA: Expected = Expected {
    sides: &["k"],
    ..PLAIN
};

const fn hybrid(attention_layers: &'static [usize]) -> Expected {
    Expected {
        attention_layers,
        is_hybrid: true,
        ..PLAIN
    }
}

impl Expected {
    /// Each stored layer and side, as `0k`, in order.
    fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for layer in self.attention_layers {
            names.extend(self.sides.iter().map(|side| format!("{layer}{side}")));
        }
        names
    }
}

/// The layers and sides of a report's rows, as in [`Expected::names`].
fn names_in(rows: &Value) -> Vec<String> {
    let name = |row: &Value| format!("{}{}", row["layer"], row["side"].as_str().unwrap());
    let mut names: Vec<String> = items(rows).iter().map(name).collect();
    names.sort();
    names
}

/// Saves a prompt that outgrows every window, and fills a row of every compressed cache.
fn save(sandbox: &Sandbox, name: &str, spec: &str) {
    sandbox.write("text.txt", prose(400));
    let saved = sandbox.json(&format!(
        "kv save -m m.gguf -t 1 --kv {spec} -f text.txt -o {name}"
    ));
    assert_within(number(&saved["tokens"]), 129.0..400.0);
}

/// The answer of an engine that goes through the batches of `save`, and never stops.
fn unbroken_answer(sandbox: &Sandbox, spec: &str, prompt: &[u32], room: usize) -> Value {
    let file = sandbox.open_model("m.gguf");
    let mut engine = Engine::open(&file, &spec.parse().unwrap(), room, 1, 1).unwrap();
    let options = Options {
        max_tokens: Some(ANSWER_TOKENS),
        ignore_end: true,
        ..Options::default()
    };
    let generated = engine.generate(prompt, &options, &mut |_| true).unwrap();
    json!(generated.tokens)
}

fn saved_tokens(sandbox: &Sandbox, name: &str) -> Vec<u32> {
    Saved::open(&sandbox.path(name)).unwrap().header.tokens
}

fn assert_restores(sandbox: &Sandbox, name: &str, spec: &str) {
    save(sandbox, name, spec);
    let prompt = saved_tokens(sandbox, name);
    let restored = sandbox.json(&format!(
        "kv restore {name} -t 1 -n {ANSWER_TOKENS} --ignore-eos"
    ));
    assert_eq!(restored["reused_tokens"], prompt.len());
    let expected = unbroken_answer(sandbox, spec, &prompt, prompt.len() + ANSWER_TOKENS);
    assert_eq!(restored["tokens"], expected, "{spec}");
}

/// Holds `inspect` against the states that `ttft` writes. Two types differ only in their rows.
fn assert_sizes_are_those_of_a_state(sandbox: &Sandbox) {
    const TOKENS: f64 = 256.0;
    /// The headers name the types and their rotations.
    const HEADER_BYTES: f64 = 32.0;
    let shape = sandbox.json("kv inspect -m m.gguf");
    let mut saving = 0.0;
    for section in items(&shape["sections"]) {
        let bytes = &section["bytes_per_token"];
        let tokens = section["window_tokens"].as_f64().unwrap_or(TOKENS);
        saving += tokens * (number(&bytes["f16"]) - number(&bytes["q8_0"]));
    }
    let timings = sandbox.json("kv ttft -m m.gguf -t 1 --lengths 257 --types f16,q8_0 --runs 1");
    let sizes = column(&timings["rows"], "state_bytes");
    assert_near(number(&sizes[0]) - number(&sizes[1]), saving, HEADER_BYTES);

    let of_state = sandbox.json("kv inspect f16.kv");
    assert_eq!(of_state["sections"], shape["sections"]);
}

/// What every architecture can do. It leaves the states `f16.kv` and `q8.kv`.
fn assert_saves_and_restores(sandbox: &Sandbox) {
    assert_restores(sandbox, "f16.kv", "ctk=f16");
    assert_restores(sandbox, "q8.kv", Q8);
    assert_sizes_are_those_of_a_state(sandbox);
}

/// The values of each layer and side, named as in [`Expected::names`].
fn export(sandbox: &Sandbox, state: &str, expected: &Expected) -> BTreeMap<String, Vec<f32>> {
    let said = sandbox.succeeds(&format!("kv export {state} -o e.safetensors"));
    let says_left_out = said.stdout.contains("the recurrent state is left out");
    assert_eq!(says_left_out, expected.is_hybrid);

    let bytes = sandbox.bytes("e.safetensors");
    let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
    let metadata = header.metadata().as_ref().unwrap();
    let mut layers = BTreeMap::new();
    for (name, view) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
        let numbers = &metadata[&format!("{name}.layers")];
        let numbers: Vec<usize> = serde_json::from_str(numbers).unwrap();
        let values: Vec<f32> = bytemuck::pod_collect_to_vec(view.data());
        let by_layer = values.chunks(values.len() / view.shape()[0]);
        for (number, values) in numbers.iter().zip(by_layer) {
            layers.insert(format!("{number}{}", &name[..1]), values.to_vec());
        }
    }
    assert_eq!(Vec::from_iter(layers.keys().cloned()), expected.names());
    layers
}

fn assert_exports(sandbox: &Sandbox, expected: &Expected) {
    let plain = export(sandbox, "f16.kv", expected);
    let rounded = export(sandbox, "q8.kv", expected);
    // Only the first attention layer has the same input whatever the cache.
    for name in &expected.names()[..expected.sides.len()] {
        let closeness = Closeness::between(&plain[name], &rounded[name]).unwrap();
        assert_within(closeness.relative_error, Q8_ROUNDING);
    }
}

fn diff(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.json(&format!("kv diff -m m.gguf -t 1 -c 96 --kv {flags}"))
}

fn assert_diffs(sandbox: &Sandbox, expected: &Expected) {
    let same = diff(sandbox, "ctk=f16");
    assert_eq!(names_in(&same["layers"]), expected.names());
    assert_eq!(same["recurrent_state_left_out"], expected.is_hybrid);
    for error in column(&same["layers"], "relative_error") {
        assert_eq!(error, 0.0);
    }

    let rounded = column(&diff(sandbox, Q8)["layers"], "relative_error");
    let transposed = column(&diff(sandbox, "fa=off")["layers"], "relative_error");
    for side in 0..expected.sides.len() {
        assert_within(number(&rounded[side]), Q8_ROUNDING);
        assert_eq!(transposed[side], 0.0);
    }
}

fn assert_attributes(sandbox: &Sandbox, expected: &Expected) {
    let attribution = &diff(sandbox, &format!("{Q4} --attribute --chunks 3"))["attribution"];
    assert_eq!(names_in(&attribution["layers"]), expected.names());
    for cost in column(&attribution["layers"], "mean_kld") {
        assert_above(number(&cost), number(&attribution["floor"]));
    }
    let ratio = number(&attribution["all_layers"]) / number(&attribution["real"]);
    // On so little text, a few tokens that change their experts make much of either figure.
    assert_within(ratio, 0.5..2.0);
}

fn assert_all_works(sandbox: &Sandbox, expected: &Expected) {
    assert_saves_and_restores(sandbox);
    assert_exports(sandbox, expected);
    assert_diffs(sandbox, expected);
    assert_attributes(sandbox, expected);
}

fn sandbox_of(family: Family) -> Sandbox {
    Sandbox::with(of_family(family))
}

#[test]
fn qwen35moe() {
    assert_all_works(&sandbox_of(Family::Qwen35Moe), &hybrid(&[1, 3]));
}

#[test]
fn nemotron_h_moe() {
    assert_all_works(&sandbox_of(Family::NemotronHMoe), &hybrid(&[2]));
}

#[test]
fn lfm2() {
    let sandbox = sandbox_of(Family::Lfm2);
    assert_all_works(&sandbox, &hybrid(&[1, 3]));
    let report = sandbox.succeeds(&format!("kv diff -m m.gguf -t 1 -c 16 --kv {Q8}"));
    assert_says(report.stdout, "left out");
}

#[test]
fn gemma4() {
    assert_all_works(&sandbox_of(Family::Gemma4), &PLAIN);
}

#[test]
fn gpt_oss() {
    assert_all_works(&sandbox_of(Family::GptOss), &PLAIN);
}

#[test]
fn phi3() {
    assert_all_works(&sandbox_of(Family::Phi3), &PLAIN);
}

#[test]
fn deepseek2() {
    let sandbox = sandbox_of(Family::DeepSeek2);
    assert_all_works(&sandbox, &MLA);
    let report = sandbox.succeeds(&format!(
        "kv diff -m m.gguf -t 1 -c 16 --kv {Q8} --attribute --chunks 1 --out diff"
    ));
    assert_says(report.stdout, "compressed row");
    assert!(sandbox.path("diff/kv-diff-k.png").exists());
    assert!(!sandbox.path("diff/kv-diff-v.png").exists());
}

#[test]
fn deepseek4() {
    let sandbox = sandbox_of(Family::DeepSeek4);
    assert_saves_and_restores(&sandbox);
    let sections = &sandbox.json("kv inspect -m m.gguf")["sections"];
    assert_eq!(column(sections, "tokens_per_row"), [1, 4, 128, 4]);
    assert_says(sandbox.succeeds("kv inspect q8.kv").stdout, "indexer 4:1");
    for command in [
        "export q8.kv -o e.safetensors",
        &format!("diff -m m.gguf --kv {Q8}"),
        &format!("diff -m m.gguf --kv {Q8} --attribute"),
    ] {
        sandbox.refuses(&format!("kv {command}"), "several tokens into each row");
    }
}

/// llama.cpp says that it rotates these caches, and then does not.
fn assert_announced_rotation_is_ignored(sandbox: &Sandbox, expected: &Expected) {
    save(sandbox, "f16.kv", "ctk=f16");
    save(sandbox, "q8.kv", Q8);
    let rotations = &sandbox.json("kv inspect q8.kv")["state"]["rotations"];
    assert_eq!(items(rotations).last().unwrap()[0], 64);
    assert_exports(sandbox, expected);
    assert_attributes(sandbox, expected);
}

#[test]
fn mla_rows_of_whole_rotations_are_stored_unrotated() {
    // Its rows have 192 values. Those of the real models have 576.
    let wide = Tiny {
        width: 256,
        head_size: 128,
        ..of_family(Family::DeepSeek2)
    };
    assert_announced_rotation_is_ignored(&Sandbox::with(wide), &MLA);
}

#[test]
fn a_hybrids_window_is_stored_unrotated() {
    let sandbox = sandbox_of(Family::Lfm2);
    sandbox.with_header("m.gguf", |metadata| {
        metadata.set("lfm2.attention.sliding_window", 32u32);
    });
    assert_announced_rotation_is_ignored(&sandbox, &hybrid(&[1, 3]));
}

/// Takes fields out of a state's header, to give one as written before they existed.
fn forget_fields(sandbox: &Sandbox, name: &str, fields: &[&str]) {
    let reader = Reader::open(&sandbox.path(name), &FORMAT).unwrap();
    let mut header = String::from_utf8(reader.bytes(0).unwrap()).unwrap();
    for field in fields {
        assert_says(&header, field);
        header = header.replace(field, "unknown");
    }
    let mut writer = Writer::create(&sandbox.path(name), &FORMAT).unwrap();
    writer.push_bytes(header.as_bytes()).unwrap();
    for frame in 1..3 {
        writer.push_bytes(&reader.bytes(frame).unwrap()).unwrap();
    }
    // Windows does not replace a file that is open.
    drop(reader);
    writer.finish().unwrap();
}

#[test]
fn a_state_is_rebuilt_where_the_context_takes_other_rope_factors() {
    let sandbox = sandbox_of(Family::Phi3);
    sandbox.with_header("m.gguf", |metadata| {
        metadata.set("phi3.rope.scaling.original_context_length", 512u32);
    });
    save(&sandbox, "a.kv", "ctk=f16");
    let prompt = saved_tokens(&sandbox, "a.kv");
    let expected = unbroken_answer(&sandbox, "ctk=f16", &prompt, 1024);

    let assert_only_a_long_answer_rebuilds = || {
        let short = sandbox.json("kv restore a.kv -t 1 -n 1");
        assert_eq!(short["recomputed_tokens"], 0);
        let long = sandbox.succeeds("kv restore a.kv -t 1 -n 400 --ignore-eos --json");
        assert_says(&long.stderr, "other RoPE factors");
        let answer = &long.json()["tokens"];
        assert_eq!(&items(answer)[..ANSWER_TOKENS], items(&expected));
    };
    assert_only_a_long_answer_rebuilds();
    forget_fields(&sandbox, "a.kv", &["long_rope"]);
    assert_only_a_long_answer_rebuilds();
}

#[test]
fn a_state_that_does_not_say_how_it_is_compressed_restores_but_gives_no_sizes() {
    let sandbox = sandbox_of(Family::DeepSeek4);
    save(&sandbox, "a.kv", "ctk=f16");
    forget_fields(&sandbox, "a.kv", &["tokens_per_row", "indexer"]);
    assert_eq!(sandbox.json("kv inspect a.kv")["sections"], Value::Null);
    let appended = sandbox.json("kv restore a.kv -t 1 -p ' Then' -n 1");
    assert_within(number(&appended["recomputed_tokens"]), 1.0..5.0);
}
