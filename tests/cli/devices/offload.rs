//! Full, partial and no offload, and what the record says of each.

use super::{KLD, four_layers, on_gpus, on_host, sandbox_with};
use crate::sandbox::*;
use refract::internals::llama::memory::{Footprint, Simulation};
use refract::internals::llama::readback::Readback;
use refract::internals::llama::{self, Context, Load, Model, Shape};
use refract::internals::spec::Variant;
use serde_json::Value;

fn names_a_gpu(effective: &Value) -> bool {
    let devices = llama::devices().unwrap();
    let mut gpus = devices.iter().filter(|device| device.is_gpu);
    gpus.any(|gpu| effective["device"].to_string().contains(&gpu.name))
}

#[test]
fn the_record_says_where_each_variant_ran() {
    let sandbox = sandbox_with(four_layers());
    let cells = "--candidate ngl=99 --candidate ngl=3 --candidate ngl=0";
    let record = sandbox.json(&format!("sweep {KLD} --no-speed {cells}"));
    let [full, partial, none] = &column(&record["candidates"], "effective")[..] else {
        panic!("not three candidates");
    };
    assert_eq!(mean_kld(&record, 0), 0.0);
    assert_within(mean_kld(&record, 1), 0.0..1e-3);
    assert_within(mean_kld(&record, 2), f64::MIN_POSITIVE..1e-3);

    for (effective, gpu_layers) in [(full, 5), (partial, 3), (none, 0)] {
        assert_eq!(effective["gpu_layers"], gpu_layers);
        assert_eq!(names_a_gpu(effective), gpu_layers > 0);
        assert_eq!(effective["attention_fell_back"], false);
        let weights = on_host(effective, "weight_bytes") + on_gpus(effective, "weight_bytes");
        assert_eq!(weights, number(&effective["weight_bytes"]));
        let total = on_host(effective, "total_bytes") + on_gpus(effective, "total_bytes");
        assert_eq!(total, number(&effective["memory_bytes"]));
    }
    // The output takes one of the three places, which leaves two of the four layers.
    assert_eq!(on_gpus(partial, "kv_bytes"), on_host(partial, "kv_bytes"));
    assert_eq!(on_gpus(full, "kv_bytes"), on_host(none, "kv_bytes"));
    assert_eq!(on_gpus(none, "total_bytes"), 0.0);

    let report = sandbox.succeeds(&format!("score {KLD} --candidate {Q4} -ngl 3 --out out"));
    assert_says(report.stdout, "on the host");
    assert_says(sandbox.text("out/report.md"), "3 of 5 layers on the GPU");
}

/// Paged weights never leave the host, so that side is surely the CPU's.
#[test]
#[cfg(target_os = "linux")]
fn no_offload_gives_the_cpus_own_logits_and_floor() {
    let sandbox = sandbox_with(Tiny::default());
    let record = sandbox.json(&format!(
        "score {KLD} --reference ngl=0 --candidate ram=8GiB"
    ));
    assert_eq!(number(&record["candidates"][0]["kld"]["max"]), 0.0);
    assert_eq!(record["floor"]["effective"]["micro_batch"], 32);
}

#[test]
fn the_floor_changes_kernels_under_any_offload() {
    let sandbox = sandbox_with(four_layers());
    for (flags, micro_batch) in [("", 8), ("-ngl 3", 8), ("-ub 8", 64)] {
        let floor = &sandbox.json(&format!("score {KLD} --candidate {Q4} {flags}"))["floor"];
        assert_eq!(floor["effective"]["micro_batch"], micro_batch, "{flags}");
        assert_within(number(&floor["kld"]["mean"]), f64::MIN_POSITIVE..1e-3);
    }
}

#[test]
fn every_axis_finds_nothing_between_the_reference_and_itself() {
    let sandbox = sandbox_with(Tiny::default());
    let record = sandbox.json(
        "score -m m.gguf -t 1 -c 128 --chunks 2 --at-ctx 1024 --full --n-predict 4 \
         --needle-lengths 256 --needle-trials 1 --no-cache --candidate ctk=f16",
    );
    let itself = &record["candidates"][0];
    assert_eq!(itself["status"], "ok");
    assert_eq!(record["floor"]["status"], "ok");
    assert_eq!(number(&itself["trajectory"]["mean_kld"]), 0.0);
    assert_eq!(number(&itself["perturbation"]["score"]), 100.0);
}

#[test]
fn the_simulated_memory_is_what_a_real_load_allocates() {
    /// The log rounds to 0.01 MiB, and a device pads each tensor.
    const TOLERANCE_BYTES: f64 = 40_000.0;
    let sandbox = sandbox_with(of_family(Family::Qwen35Moe));
    let file = sandbox.open_model("m.gguf");
    let shape = Shape::single(4096, 1, 1);
    for spec in ["ctk=f16", "ngl=3,ctk=q8_0,ctv=q8_0", "n-cpu-moe=2"] {
        let variant: Variant = spec.parse().unwrap();
        let model = Model::load(file.path(), &variant, Load::Simulated).unwrap();
        let simulation = Simulation::of(&file, &model, &variant, shape).unwrap();
        let simulated = simulation.footprint.unwrap();

        let model = Model::open(&file, &variant).unwrap();
        let readback = Readback::of(&Context::new(&model, &variant, shape).unwrap().log.text);
        let real = Footprint::logged(&file, &model.report(), &readback).unwrap();
        assert!(!real.gpus.is_empty(), "{spec}");
        let pairs = real
            .gpus
            .iter()
            .map(|(gpu, real)| (real, &simulated.gpus[gpu]));
        for (real, simulated) in pairs.chain([(&real.host, &simulated.host)]) {
            assert_near(
                simulated.total() as f64,
                real.total() as f64,
                TOLERANCE_BYTES,
            );
        }
    }
}

#[test]
fn attention_that_leaves_the_gpu_is_noticed() {
    // No GPU has a flash attention kernel for heads that are not a multiple of 8.
    let sandbox = sandbox_with(Tiny {
        head_size: 20,
        width: 160,
        ..Tiny::default()
    });
    let record = sandbox.json(&format!("score {KLD} --no-floor --candidate fa=off"));
    assert_eq!(
        record["reference"]["effective"]["attention_fell_back"],
        true
    );
    assert_says(&record["warnings"], "fa=off keeps it on the GPU");
    let unfused = &record["candidates"][0]["effective"];
    assert_eq!(unfused["attention_fell_back"], false);
}

#[test]
#[cfg(not(feature = "metal"))]
fn unequal_types_for_k_and_v_stay_on_the_gpu() {
    let sandbox = sandbox_with(Tiny::default());
    let record = sandbox.json(&format!(
        "score {KLD} --no-floor --candidate ctk=q8_0,ctv=q4_0"
    ));
    let effective = &record["candidates"][0]["effective"];
    assert_eq!(effective["attention_fell_back"], false);
    assert_never_says(&record["warnings"], "on the CPU");
}
