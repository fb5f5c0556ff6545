//! The memory that a record states: what a server would need, and nothing where that is unknown.

use crate::sandbox::*;
use refract::internals::ggml::TensorType;
use refract::internals::llama::readback::Readback;
use refract::internals::model::gguf::{Header, Tensor, Writer};
use serde_json::Value;

const KLD: &str = "-t 1 -c 128 --chunks 2 --axes kld --no-floor";

fn effective(sandbox: &Sandbox, flags: &str) -> Value {
    let record = sandbox.json(&format!("score {KLD} --candidate {Q4} {flags}"));
    record["candidates"][0]["effective"].clone()
}

#[test]
fn the_parts_add_up_and_hold_one_row_of_logits() {
    // So narrow that its logits would be by far its largest tensor.
    let sandbox = Sandbox::with(Tiny {
        width: 64,
        ..Tiny::default()
    });
    let effective = effective(&sandbox, "-m m.gguf -ngl 0 --at-ctx 512");
    let [host] = items(&effective["memory"]) else {
        panic!("not the host alone: {effective}");
    };
    assert_eq!(host["device"], "host");
    assert_eq!(host["weight_bytes"], effective["weight_bytes"]);
    assert_eq!(host["buffer_bytes"], effective["buffer_bytes"]);
    let per_token = number(&effective["kv_bytes"]["per_token"]);
    assert_eq!(number(&host["kv_bytes"]), 512.0 * per_token);
    let parts = ["weight_bytes", "kv_bytes", "buffer_bytes", "program_bytes"];
    let sum: f64 = parts.iter().map(|part| number(&host[part])).sum();
    assert_eq!(number(&host["total_bytes"]), sum);
    assert_eq!(effective["memory_bytes"], host["total_bytes"]);

    let vocabulary = sandbox.open_model("m.gguf").vocabulary().len();
    let logits_of_a_batch = 512 * vocabulary * size_of::<f32>();
    assert_below(number(&host["buffer_bytes"]), logits_of_a_batch as f64);
}

/// Writes a copy of `m.gguf` whose fourth layer only drafts further tokens.
fn write_with_prediction_layer(sandbox: &Sandbox, name: &str) {
    let source = sandbox.bytes("m.gguf");
    let mut header = Header::read(&sandbox.path("m.gguf")).unwrap();
    header.metadata.set("qwen35moe.nextn_predict_layers", 1u32);
    let width = Tiny::default().width;
    let mut tensors = header.tensors.clone();
    for (part, shape) in [
        ("eh_proj", vec![2 * width, width]),
        ("enorm", vec![width]),
        ("hnorm", vec![width]),
    ] {
        let name = format!("blk.3.nextn.{part}.weight");
        tensors.push(Tensor::planned(name, shape, TensorType::F32).unwrap());
    }
    let file = std::fs::File::create(sandbox.path(name)).unwrap();
    let writer = Writer::start(&file, &header.metadata, tensors).unwrap();
    for tensor in &header.tensors {
        let data = &source[tensor.offset as usize..][..tensor.bytes as usize];
        writer.write(&tensor.name, 0, data).unwrap();
    }
}

#[test]
fn a_prediction_layer_takes_no_memory() {
    let sandbox = Sandbox::with(of_family(Family::Qwen35Moe));
    write_with_prediction_layer(&sandbox, "drafting.gguf");
    let file = sandbox.open_model("drafting.gguf");
    let loaded = file.tensors().filter(|tensor| tensor.layer() != Some(3));
    let loaded_bytes: u64 = loaded.map(|tensor| tensor.bytes).sum();

    let effective = effective(&sandbox, "-m drafting.gguf -ngl 0");
    assert_eq!(effective["weight_bytes"], file.weight_bytes());
    assert_eq!(effective["memory"][0]["weight_bytes"], loaded_bytes);
}

#[test]
fn a_size_that_cannot_be_read_is_not_taken_for_zero() {
    let log = fixture_text("programs/9222/completion.stderr");
    let readback = Readback::of(&log);
    assert_eq!(readback.unread, [""; 0]);
    assert_near(
        readback.buffer_bytes().unwrap() as f64,
        51.42 * 1048576.0,
        2.0,
    );
    for (sound, damaged) in [
        ("51.23 MiB", "51,23 MiB"),
        ("51.23 MiB", "0.05 GiB"),
        ("1.58 MiB (", "1.5.8 MiB ("),
        ("cells,", "slots,"),
    ] {
        let readback = Readback::of(&log.replace(sound, damaged));
        assert_says(readback.unread.concat(), damaged);
        assert_eq!(readback.buffer_bytes(), None);
    }
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn every_build_gives_the_weights_and_cache_that_the_linked_one_does() {
    let sandbox = Sandbox::with(quantized_to("q4_0"));
    let flags = "-m m.gguf -ngl 0 --at-ctx 8192";
    let native = effective(&sandbox, flags);
    for build in ["6191", "7423", "9222"] {
        let bin = llama_build(build);
        let theirs = effective(&sandbox, &format!("{flags} --bin-dir {bin}"));
        assert_eq!(theirs["device"], native["device"], "{build}");
        for part in ["weight_bytes", "kv_bytes"] {
            let ratio = number(&theirs["memory"][0][part]) / number(&native["memory"][0][part]);
            assert_near(ratio, 1.0, 0.03);
        }
    }
}

#[test]
fn pick_prints_the_server_whose_memory_it_states() {
    let sandbox = Sandbox::with(quantized_to("q4_0"));
    let record = sandbox.json("pick -m m.gguf -t 1 -c 128 -ngl 0 --ctk q8_0 --max-memory 1GiB");
    let verdict = &record["verdict"];
    assert_says(&verdict["reason"], "MiB at ");
    assert_says(&verdict["settings"], "-ngl 0 -dev none -np 1 --cache-ram 0");
    // q4_0 is repacked on every processor that refract runs on.
    assert_eq!(record["candidates"][0]["effective"]["repacked"], true);
    assert_says(&verdict["settings"], "NO_MMAP=1");
}

#[test]
fn limits_on_a_gpu_that_is_not_used_are_not_passed_over() {
    let sandbox = Sandbox::new();
    let line = "pick -m m.gguf -t 1 -ngl 0 --ctk q8_0 --max-vram 8GiB";
    sandbox.refuses(line, "no variant runs on a GPU");
    let record = sandbox.json(&format!(
        "score -m m.gguf {KLD} --candidate {Q4} -ngl 0 --vram 1GiB"
    ));
    assert_says(&record["warnings"], "--vram had no effect");
}

#[test]
fn pick_warns_of_a_choice_that_can_abort_llama_server() {
    let sandbox = Sandbox::with(of_family(Family::Granite));
    let warnings = |cache: &str| {
        let line = "pick -m m.gguf -t 1 -c 64 --chunks 2 --no-floor --max-memory 1GiB";
        sandbox.json(&format!("{line} --candidate {cache}"))["warnings"].to_string()
    };
    assert_says(warnings(Q4), "can abort");
    assert_never_says(warnings("ctk=q4_0"), "can abort");
}
