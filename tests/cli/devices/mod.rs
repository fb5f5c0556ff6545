//! llama.cpp's GPU code, on whatever device the build's feature finds. `make test-gpu` runs these
//! on Mesa's software device. Without a device they fail.

mod families;
mod fitting;
mod offload;
mod quantizing;

use crate::sandbox::*;
use refract::internals::llama;
use serde_json::Value;

/// Flags for a short run on `m.gguf`, on the KLD axis alone.
const KLD: &str = "-m m.gguf -t 1 -c 128 --at-ctx 1024 --chunks 2 --axes kld";

/// A sandbox whose `m.gguf` is this model, on a machine that must have a GPU.
fn sandbox_with(model: Tiny) -> Sandbox {
    let hardware = llama::hardware().unwrap();
    assert!(llama::has_gpu().unwrap(), "no GPU among {hardware}");
    Sandbox::with(model)
}

/// Four layers, and so five that a GPU can take.
fn four_layers() -> Tiny {
    Tiny {
        layers: 4,
        ..Tiny::default()
    }
}

/// One part of a side's memory, on the host.
fn on_host(effective: &Value, part: &str) -> f64 {
    let host = &effective["memory"][0];
    assert_eq!(host["device"], "host");
    number(&host[part])
}

/// One part of a side's memory, on all GPUs together.
fn on_gpus(effective: &Value, part: &str) -> f64 {
    let gpus = &items(&effective["memory"])[1..];
    gpus.iter().map(|gpu| number(&gpu[part])).sum()
}
