//! Saving, restoring, exporting and comparing KV caches.

use crate::sandbox::*;
use refract::internals::disk::container::{Reader, Writer};
use refract::internals::generate::Engine;
use refract::internals::kv_state::file::{FORMAT, Header, Restoration, Saved};
use refract::internals::stats::closeness::Closeness;
use safetensors::SafeTensors;

const TEXT: &str = "The lighthouse keeper counted the ships each evening, and wrote their names in \
                    a green book that nobody else had ever read.";

/// Saves the state after `TEXT`, in a cache of this spec.
fn save(sandbox: &Sandbox, name: &str, spec: &str) {
    sandbox.json(&format!(
        "kv save -m m.gguf -t 1 --kv {spec} -p '{TEXT}' -o {name}"
    ));
}

fn relative_error(reference: &[f32], other: &[f32]) -> f64 {
    Closeness::between(reference, other).unwrap().relative_error
}

/// The logits after three more tokens, from an engine that must reuse all that it `held`.
fn logits_after_more(mut engine: Engine, held: &[u32]) -> Vec<f32> {
    let longer = [held, &[300, 400, 500]].concat();
    let reused = engine.prefill(&longer, None, &mut |_| true).unwrap();
    assert_eq!(reused, Some(held.len()));
    engine.logits().to_vec()
}

/// How far the logits after a restored state lie from those of an engine that never stopped.
fn error_of_restoring(family: Family, spec: &str) -> f64 {
    let sandbox = Sandbox::with(of_family(family));
    save(&sandbox, "a.kv", spec);
    let saved = Saved::open(&sandbox.path("a.kv")).unwrap();
    let tokens = &saved.header.tokens;
    let file = sandbox.open_model("m.gguf");
    let variant = spec.parse().unwrap();
    let new_engine = || Engine::open(&file, &variant, 256, 1, 1).unwrap();

    let mut unbroken = new_engine();
    unbroken.prefill(tokens, None, &mut |_| true).unwrap();
    let expected = logits_after_more(unbroken, tokens);

    let mut restored = new_engine();
    let ours = Header::of(&file, &variant, &restored).unwrap();
    let restoration = saved.restore(&ours, &mut restored).unwrap();
    assert_eq!(restoration, Restoration::Loaded, "{family:?} {spec}");
    relative_error(&expected, &logits_after_more(restored, tokens))
}

#[test]
fn another_process_restores_the_very_same_logits() {
    for spec in ["ctk=f16", "ctk=q8_0,ctv=q8_0", Q4, "fa=off"] {
        assert_eq!(error_of_restoring(Family::Dense, spec), 0.0, "{spec}");
    }
    assert_eq!(error_of_restoring(Family::Recurrent, "ctk=f16"), 0.0);
    // Restoring moves a window's cells, which changes rounding.
    assert_within(error_of_restoring(Family::Window, "ctk=f16"), ..=2e-3);
}

#[test]
fn a_restored_state_computes_only_what_is_new() {
    let sandbox = Sandbox::new();
    save(&sandbox, "a.kv", Q4);
    let appended = sandbox.json("kv restore a.kv -t 1 -p ' Then' -n 6");
    assert_above(number(&appended["reused_tokens"]), 50.0);
    assert_within(number(&appended["recomputed_tokens"]), 1.0..5.0);
    let written_out = sandbox.json(&format!("kv restore a.kv -t 1 -p '{TEXT} Then' -n 6"));
    assert_eq!(written_out["tokens"], appended["tokens"]);

    save(&sandbox, "q.kv", "quant=q8_0");
    let of_made_weights = sandbox.json("kv restore q.kv -m m.gguf -t 1 -n 1");
    assert_eq!(of_made_weights["recomputed_tokens"], 0);
}

/// Writes a copy of `a.kv` that claims to come from another version of llama.cpp.
fn write_older_state(sandbox: &Sandbox, name: &str) {
    let reader = Reader::open(&sandbox.path("a.kv"), &FORMAT).unwrap();
    let header = Header {
        llama_cpp: "older".into(),
        ..reader.get_json(0).unwrap()
    };
    let mut writer = Writer::create(&sandbox.path(name), &FORMAT).unwrap();
    writer.push_json(&header).unwrap();
    for frame in 1..3 {
        writer.push_bytes(&reader.bytes(frame).unwrap()).unwrap();
    }
    writer.finish().unwrap();
}

#[test]
fn a_wrong_or_damaged_state_is_refused_and_an_old_one_is_rebuilt() {
    let sandbox = Sandbox::new();
    save(&sandbox, "a.kv", Q4);
    sandbox.model("other", other_weights());
    let mut bytes = sandbox.bytes("a.kv");
    sandbox.write("cut.kv", &bytes[..bytes.len() - 100]);
    let middle = bytes.len() / 2;
    bytes[middle] ^= 4;
    sandbox.write("flipped.kv", bytes);
    let cases = [
        ("a.kv -m other.gguf", "another model"),
        ("a.kv --kv ctk=q8_0", "saved with ctk=q4_0"),
        (&format!("a.kv --kv {Q4},attn_rot_disable=1"), "rotation"),
        ("cut.kv", "truncated"),
        ("flipped.kv", "checksum"),
    ];
    for (flags, cause) in cases {
        sandbox.refuses(&format!("kv restore {flags} -n 1"), cause);
    }

    write_older_state(&sandbox, "old.kv");
    let rebuilt = sandbox.succeeds("kv restore old.kv -t 1 -n 1 --json");
    assert_says(&rebuilt.stderr, "rebuilt from its tokens");
    assert_eq!(rebuilt.json()["reused_tokens"], 0);
}

/// One tensor of an exported state.
struct Exported {
    layers: usize,
    heads: usize,
    tokens: usize,
    head_size: usize,
    values: Vec<f32>,
}

fn export(sandbox: &Sandbox, spec: &str, tensor: &str) -> Exported {
    save(sandbox, "e.kv", spec);
    export_state(sandbox, "e.kv", tensor)
}

/// `state` may be followed by flags.
fn export_state(sandbox: &Sandbox, state: &str, tensor: &str) -> Exported {
    sandbox.succeeds(&format!("kv export {state} -o e.safetensors"));
    let bytes = sandbox.bytes("e.safetensors");
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let view = tensors.tensor(tensor).unwrap();
    let [layers, heads, tokens, head_size] = view.shape().try_into().unwrap();
    Exported {
        layers,
        heads,
        tokens,
        head_size,
        values: bytemuck::pod_collect_to_vec(view.data()),
    }
}

#[test]
fn exports_undo_rotation_and_transposition() {
    let sandbox = Sandbox::new();
    for side in ["k", "v"] {
        let plain = export(&sandbox, "ctk=f16", side);
        assert_eq!([plain.layers, plain.heads, plain.head_size], [2, 2, 64]);
        // Only the first layer has the same input whatever the cache.
        let first_layer = &plain.values[..plain.values.len() / plain.layers];
        let transposed = export(&sandbox, "fa=off", side);
        assert_eq!(relative_error(first_layer, &transposed.values), 0.0);
        let rotated = export(&sandbox, "ctk=q8_0,ctv=q8_0", side);
        assert_within(relative_error(first_layer, &rotated.values), 0.001..0.008);
    }
}

/// The first layer's first K head at two neighbouring positions that hold the same token. Only one
/// step of RoPE lies between them.
fn keys_of_a_repeated_token(sandbox: &Sandbox, flags: &str) -> [Vec<f32>; 2] {
    sandbox.succeeds("kv save -m m.gguf -t 1 -p '~~~~' -o r.kv");
    let tokens = Saved::open(&sandbox.path("r.kv")).unwrap().header.tokens;
    let first = tokens.windows(2).position(|pair| pair[0] == pair[1]);
    let first = first.unwrap();
    let k = export_state(sandbox, &format!("r.kv {flags}"), "k");
    [first, first + 1].map(|position| k.values[position * k.head_size..][..k.head_size].to_vec())
}

/// A head one position later. `places` gives the two values that turn at each frequency.
fn after_one_step_of_rope(head: &[f32], places: fn(usize) -> [usize; 2]) -> Vec<f32> {
    /// llama.cpp's default, since the model names none.
    const BASE: f32 = 10_000.0;
    let frequencies = head.len() / 2;
    let mut turned = head.to_vec();
    for frequency in 0..frequencies {
        let angle = BASE.powf(-(frequency as f32) / frequencies as f32);
        let [x, y] = places(frequency);
        turned[x] = head[x] * angle.cos() - head[y] * angle.sin();
        turned[y] = head[x] * angle.sin() + head[y] * angle.cos();
    }
    turned
}

#[test]
fn exported_keys_are_paired_as_the_chosen_order_pairs_them_for_rope() {
    let sandbox = Sandbox::new();
    let halves = |frequency| [frequency, frequency + 32];
    let neighbours = |frequency| [2 * frequency, 2 * frequency + 1];
    let misfit = |flags: &str, places: fn(usize) -> [usize; 2]| {
        let [earlier, later] = keys_of_a_repeated_token(&sandbox, flags);
        relative_error(&later, &after_one_step_of_rope(&earlier, places))
    };
    assert_below(misfit("", halves), 0.002);
    assert_below(misfit("--gguf-order", neighbours), 0.002);
    assert_above(misfit("--gguf-order", halves), 0.1);
}

#[test]
fn a_sliding_window_is_exported_and_inspected_apart() {
    let sandbox = Sandbox::with(of_family(Family::Window));
    assert_eq!(export(&sandbox, "ctk=f16", "k.window").tokens, 32);
    assert_above(export(&sandbox, "ctk=f16", "v.global").tokens, 50);
    let sections = &sandbox.json("kv inspect -m m.gguf")["sections"];
    assert_eq!(sections[0]["bytes_per_token"]["q4_0"], 144, "{sections}");
    assert_eq!(sections[1]["window_tokens"], 32, "{sections}");
}

#[test]
fn a_recurrent_state_is_not_exported() {
    let sandbox = Sandbox::with(of_family(Family::Recurrent));
    save(&sandbox, "r.kv", "ctk=f16");
    sandbox.refuses("kv export r.kv -o r.safetensors", "recurrent state");
}

#[test]
fn simulated_rounding_tracks_the_real_cache() {
    let sandbox = Sandbox::new();
    let diff = sandbox.json(&format!(
        "kv diff -m m.gguf -t 1 --kv {Q4} --attribute -c 128 --chunks 4 --out diff"
    ));
    assert_within(number(&diff["layers"][0]["relative_error"]), 0.06..0.12);
    assert!(sandbox.path("diff/kv-attribution.png").exists());

    let attribution = &diff["attribution"];
    let simulated = number(&attribution["all_layers"]);
    assert_near(simulated / number(&attribution["real"]), 1.0, 0.25);
    let layers = items(&attribution["layers"]);
    assert_eq!(layers.len(), 4);
    assert_below(number(&layers[0]["mean_kld"]), simulated);
}

#[test]
fn attribution_is_refused_before_anything_is_prefilled() {
    let sandbox = Sandbox::new();
    sandbox.poisoned("nan.gguf", "blk.0.attn_k.weight");
    let cases = [
        // Any case that got as far as this one would fail as it does.
        ("ctk=bf16 -c 16", "not finite"),
        ("ctk=bf16,fa=off", "needs flash attention"),
        ("ctk=bf16 -p Hi", "at least 8 tokens"),
        ("ctk=f32", "rounds neither"),
    ];
    for (flags, cause) in cases {
        let ran = sandbox.run(&format!(
            "kv diff -m nan.gguf -t 1 --attribute --kv {flags}"
        ));
        assert_says(ran.stderr, cause);
    }
}

#[test]
fn a_missing_model_is_called_missing() {
    Sandbox::new().refuses("kv inspect missing.gguf", "no model at missing.gguf");
}

#[test]
fn the_time_to_the_first_token_comes_with_each_states_size() {
    let line = "kv ttft -m m.gguf -t 1 --lengths 64,256 --types f16,q4_0 --runs 1";
    let timings = Sandbox::new().json(line);
    let long_f16 = &timings["rows"][1];
    let long_q4_0 = &timings["rows"][3];
    assert_eq!(long_q4_0["tokens"], 256);
    let f16_bytes = number(&long_f16["state_bytes"]);
    assert_below(number(&long_q4_0["state_bytes"]), f16_bytes / 3.0);
}

#[test]
fn a_word_that_would_crash_the_tokenizer_is_refused() {
    let sandbox = Sandbox::new();
    let word = "a".repeat(9000);
    for command in ["kv save -o a.kv", "chat"] {
        sandbox.refuses(&format!("{command} -m m.gguf -p {word}"), "without a break");
    }
}
