//! Where bits matter, on every architecture.

use super::*;
use refract::internals::llama::replay::{Passage, Replay};
use refract::internals::spec::Variant;
use serde_json::Value;

fn costs_by_tensor(result: &Value) -> BTreeMap<String, f64> {
    let tensors = items(&result["quantize"]["sensitivity"]["tensors"]).iter();
    let named_cost = |tensor: &Value| {
        (
            tensor["name"].as_str().unwrap().into(),
            number(&tensor["kld"]),
        )
    };
    tensors.map(named_cost).collect()
}

#[test]
fn probes_add_up_to_the_whole_and_a_fit_finds_the_same_sums() {
    let sandbox = Sandbox::new();
    let line = format!("{SEARCH} --no-score --rounding plain --types q4_0 --bits 8 -o q.gguf");
    let result = sandbox.json(&line);
    let probed = costs_by_tensor(&result);
    let whole = number(&result["quantize"]["files"][0]["check"]["searched"]);
    assert_within(probed.values().sum::<f64>() / whole, 0.7..1.4);

    let result = sandbox.json(&format!("{line} --probes layers"));
    assert_eq!(result["quantize"]["sensitivity"]["probes"], 2 + 9);
    let fitted = costs_by_tensor(&result);
    for group in [
        "blk.0.",
        "blk.1.",
        "attn_v",
        "attn_q",
        "ffn_down",
        "token_embd",
    ] {
        let sum = |costs: &BTreeMap<String, f64>| -> f64 {
            let members = costs.iter().filter(|(name, _)| name.contains(group));
            members.map(|(_, cost)| cost).sum()
        };
        assert_within(sum(&fitted) / sum(&probed), 0.6..1.6);
    }
}

/// Changes each layer's first matrix in turn. A run from that layer must give what a whole run does.
fn assert_skipping_layers_changes_nothing(sandbox: &Sandbox) {
    let model = sandbox.open_model("m.gguf");
    let data = TensorData::open(&model).unwrap();
    let mut replay = Replay::open(&model, &Variant::default(), 32, 1).unwrap();
    let passage = |tokens: std::ops::Range<u32>| Passage {
        tokens: tokens.collect(),
        first_wanted: 8,
    };
    let copied = |rows: &[&[f32]]| Ok(rows.concat());
    let (recorded, undisturbed) = replay.record(passage(40..72), copied).unwrap();
    let (other, _) = replay.record(passage(90..122), copied).unwrap();

    for layer in 0..model.layers_run().unwrap() {
        let mut of_layer = model
            .tensors()
            .filter(|tensor| tensor.layer() == Some(layer));
        let is_matrix = |bytes, values| bytes == 2 * values;
        let tensor = of_layer
            .find(|one| is_matrix(one.bytes, one.values()))
            .unwrap();
        let original = data.read_whole(tensor).unwrap();
        let mut shifted = original.clone();
        shifted.rotate_left(2);
        replay.replace(&tensor.name, &shifted).unwrap();

        let whole = replay.repeat(&recorded, 0, copied).unwrap();
        // Whatever that run left in the buffers must not be what makes the next one right.
        replay.repeat(&other, 0, copied).unwrap();
        assert!(replay.repeat(&recorded, layer, copied).unwrap() == whole);
        assert!(whole != undisturbed, "{} changes nothing", tensor.name);
        replay.replace(&tensor.name, &original).unwrap();
    }
    assert!(replay.repeat(&recorded, 0, copied).unwrap() == undisturbed);
}

fn assert_quantizes(family: Family) {
    let sandbox = Sandbox::with(of_family(family));
    assert_skipping_layers_changes_nothing(&sandbox);

    let result = sandbox.json(&format!(
        "{SEARCH} --probes layers --types q4_0,q5_0,q8_0 --like q5_0 --no-score -o q.gguf"
    ));
    let check = &result["quantize"]["files"][0]["check"];
    assert_within(
        number(&check["searched"]) / number(&check["stock"]),
        0.1..1.5,
    );
}

macro_rules! for_each_family {
    ($($test:ident: $family:ident,)*) => {$(
        #[test]
        fn $test() {
            assert_quantizes(Family::$family);
        }
    )*};
}

for_each_family! {
    dense: Dense,
    experts: Experts,
    window: Window,
    recurrent: Recurrent,
    granite: Granite,
    qwen35_moe: Qwen35Moe,
    gemma4: Gemma4,
    gpt_oss: GptOss,
    deepseek2: DeepSeek2,
    nemotron_h_moe: NemotronHMoe,
    lfm2: Lfm2,
    deepseek4: DeepSeek4,
    phi3: Phi3,
}
