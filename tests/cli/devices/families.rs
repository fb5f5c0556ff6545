//! Each architecture on the GPU: the figures are the CPU's, and the floor shows real rounding.

use super::{on_gpus, on_host, sandbox_with};
use crate::sandbox::*;
use serde_json::Value;

/// A fault in a cache or a kernel gives a floor far above this.
const ROUNDING_KLD: f64 = 2e-3;
const AT_CTX: f64 = 1024.0;
const RUN: &str = "sweep --no-speed -m m.gguf -t 1 -c 128 --chunks 4 --at-ctx 1024";

macro_rules! for_each_family {
    ($($name:ident: $family:ident;)*) => {$(
        #[test]
        fn $name() {
            assert_sound_on_the_gpu(Family::$family);
        }
    )*};
}

for_each_family! {
    llama: Dense;
    granite: Granite;
    qwen35_moe: Qwen35Moe;
    gemma4: Gemma4;
    gpt_oss: GptOss;
    deepseek2: DeepSeek2;
    nemotron_h_moe: NemotronHMoe;
    lfm2: Lfm2;
    deepseek4: DeepSeek4;
    phi3: Phi3;
}

fn assert_sound_on_the_gpu(family: Family) {
    let sandbox = sandbox_with(of_family(family));
    let on_gpu = sandbox.json(&format!(
        "{RUN} --axes kld,trajectory --prompts prompts.txt --n-predict 8 --no-cache \
         --candidate {Q4} --candidate ctk=f16"
    ));
    let on_cpu = sandbox.json(&format!("{RUN} --axes kld -ngl 0 --candidate {Q4}"));
    let floor = &on_gpu["floor"];
    let floors = [&floor["kld"]["mean"], &floor["trajectory"]["mean_kld"]].map(number);
    let ratio = mean_kld(&on_gpu, 0) / mean_kld(&on_cpu, 0);
    println!("{family:?}: q4_0 has {ratio:.3} times the CPU's KLD; the floors are {floors:?}");

    assert_near(ratio, 1.0, 0.1);
    for kld in floors {
        assert_above(kld, 0.0);
        assert_below(kld, ROUNDING_KLD);
    }
    let itself = &on_gpu["candidates"][1];
    assert_eq!(number(&itself["kld"]["max"]), 0.0);
    assert_eq!(number(&itself["trajectory"]["mean_kld"]), 0.0);
    assert_holds_the_whole_cache(&itself["effective"]);
}

#[track_caller]
fn assert_holds_the_whole_cache(effective: &Value) {
    assert_eq!(effective["gpu_layers"], effective["layers"]);
    assert_eq!(on_host(effective, "kv_bytes"), 0.0);
    let kv = &effective["kv_bytes"];
    let logged = number(&kv["fixed"]) + AT_CTX * number(&kv["per_token"]);
    // The log rounds each of up to seven sizes to 0.01 MiB.
    assert_near(on_gpus(effective, "kv_bytes"), logged, 40_000.0);
}

#[test]
fn attribution_reads_and_writes_the_devices_buffers() {
    let sandbox = sandbox_with(Tiny::default());
    let attribution = |flags: &str| {
        let line = format!("kv diff -m m.gguf -t 1 -c 96 --chunks 3 --attribute --kv {Q4} {flags}");
        sandbox.json(&line)["attribution"].clone()
    };
    let on_cpu = attribution("-ngl 0");
    for flags in ["", "-ngl 2"] {
        let on_gpu = attribution(flags);
        let floor = number(&on_gpu["floor"]);
        assert_above(floor, 0.0);
        let costs = column(&on_gpu["layers"], "mean_kld");
        assert_eq!(costs.len(), 4);
        for cost in &costs {
            assert_above(number(cost), floor);
        }
        let simulated = number(&on_gpu["all_layers"]);
        assert_near(simulated / number(&on_gpu["real"]), 1.0, 0.15);
        assert_near(simulated / number(&on_cpu["all_layers"]), 1.0, 0.15);
    }
}
