//! Models that do not fit the GPU, and choosing among variants by what they take there.

use super::{KLD, on_gpus, sandbox_with};
use crate::sandbox::*;
use serde_json::Value;

const LAYERS: u32 = 9;

/// Its weights outweigh the buffers of a short context, so each layer counts.
fn sandbox_of_a_large_model() -> Sandbox {
    sandbox_with(Tiny {
        layers: LAYERS - 1,
        width: 256,
        ..Tiny::default()
    })
}

/// A flag that leaves room for the reference's weights, and so not for its cache and buffers too.
fn too_little_vram(sandbox: &Sandbox) -> String {
    format!("--vram {}B", sandbox.open_model("m.gguf").weight_bytes())
}

fn sides(record: &Value) -> Vec<Value> {
    let mut sides = column(&record["candidates"], "effective");
    sides.extend(["reference", "floor"].map(|side| record[side]["effective"].clone()));
    sides
}

#[test]
fn all_sides_get_the_layers_that_the_largest_has_room_for() {
    let sandbox = sandbox_of_a_large_model();
    let line = format!("score {KLD} --candidate quant=q4_0");
    let whole = sandbox.json(&line);
    for side in sides(&whole) {
        assert_eq!(side["gpu_layers"], LAYERS);
        assert!(side["gpu_layers_fitted"].is_null());
    }

    let fitted = sandbox.json(&format!("{line} {}", too_little_vram(&sandbox)));
    assert_says(&fitted["warnings"], "no room for all layers");
    assert_above(chunk_passes(&fitted), 0);
    let layers = &fitted["reference"]["effective"]["gpu_layers"];
    assert_within(number(layers), 1.0..f64::from(LAYERS));
    for (side, as_whole) in sides(&fitted).iter().zip(sides(&whole)) {
        assert_eq!(side["gpu_layers"], *layers);
        assert_eq!(side["gpu_layers_fitted"], true);
        assert_eq!(side["memory"], as_whole["memory"]);
    }
    // The floor's small batches stay on the CPU for the layers that are there, which shows them.
    let by_hand = sandbox.json(&format!("{line} -ngl {layers}"));
    assert_eq!(fitted["floor"]["kld"], by_hand["floor"]["kld"]);
    assert_ne!(fitted["floor"]["kld"], whole["floor"]["kld"]);
    assert_eq!(mean_kld(&fitted, 0), mean_kld(&by_hand, 0));
}

#[test]
fn a_saved_reference_passes_its_layers_on() {
    let sandbox = sandbox_of_a_large_model();
    let vram = too_little_vram(&sandbox);
    let line = format!("score {KLD} --candidate ctk=f16");
    let saved = sandbox.json(&format!("{line} --no-floor {vram} --save-reference r.ref"));
    let later = sandbox.json(&format!("{line} --reference-file r.ref"));
    let layers = &later["candidates"][0]["effective"]["gpu_layers"];
    assert_eq!(*layers, saved["reference"]["effective"]["gpu_layers"]);
    assert_eq!(mean_kld(&later, 0), 0.0);
}

#[test]
fn without_room_for_a_layer_the_cpu_does_it_all() {
    let sandbox = sandbox_with(Tiny::default());
    let line = format!("score {KLD} --candidate {Q4}");
    let fitted = sandbox.json(&format!("{line} --vram 1KiB"));
    let on_cpu = sandbox.json(&format!("{line} -ngl 0"));
    for (ours, theirs) in sides(&fitted).iter().zip(sides(&on_cpu)) {
        assert_eq!(ours["gpu_layers"], 0);
        assert_eq!(ours["device"], theirs["device"]);
    }
    assert_eq!(mean_kld(&fitted, 0), mean_kld(&on_cpu, 0));
    assert_above(number(&fitted["floor"]["kld"]["mean"]), 0.0);
}

#[test]
fn chat_offloads_what_fits() {
    let sandbox = sandbox_of_a_large_model();
    let line = "chat -m m.gguf -t 1 -c 256 -ub 32 -n 4 -p Hello";
    assert_never_says(sandbox.succeeds(line).stderr, "no room");
    let fitted = sandbox.succeeds(&format!("{line} {}", too_little_vram(&sandbox)));
    assert_says(fitted.stderr, "no room for all layers");
}

#[test]
fn pick_keeps_to_the_vram() {
    let sandbox = sandbox_with(Tiny::default());
    let cells = format!("--candidate ctk=f16 --candidate ctk=q8_0,ctv=q8_0 --candidate {Q4}");
    let line = format!("pick -m m.gguf -t 1 -c 128 --chunks 4 --at-ctx 4096 --no-floor {cells}");
    let roomy = sandbox.json(&format!("{line} --max-vram 1GiB"));
    let [plain, middle, _] = items(&roomy["candidates"]) else {
        panic!("not three candidates");
    };
    assert_eq!(roomy["verdict"]["label"], plain["label"]);

    // Far less than any of them takes with the host's share.
    let vram = on_gpus(&middle["effective"], "total_bytes");
    let tight = sandbox.json(&format!("{line} --max-vram {vram}B"));
    assert_eq!(tight["verdict"]["label"], middle["label"]);
    assert_says(&tight["verdict"]["reason"], "of it on the GPU");

    let nothing = sandbox.exits(exit::FAILED, &format!("{line} --max-vram 1KiB"));
    assert_says(nothing.stdout, "--max-vram");
}
