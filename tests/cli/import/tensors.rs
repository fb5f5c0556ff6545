//! Imports of tiny safetensors folders that the tests write themselves.
//!
//! What is expected follows from transformers' and llama.cpp's conventions, and shares no code
//! with the importer.

use crate::sandbox::*;
use half::{bf16, f16};
use rand::Rng;
use refract::internals::ggml::TensorType;
use refract::internals::model::ModelFile;
use refract::internals::model::gguf::Tensor;
use refract::internals::seeded;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;

const LAYERS: usize = 2;
const WIDTH: usize = 128;
const HEAD_SIZE: usize = 64;
const HEADS: usize = 2;
const KV_HEADS: usize = 1;
/// The units of a feed-forward network, or of one expert.
const HIDDEN: usize = 32;
const EXPERTS: usize = 4;
/// The 256 bytes, one merge and one marker.
const VOCABULARY: usize = 258;

const LLAMA3_SPLIT: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// A model as transformers saves it.
struct Checkpoint {
    config: Value,
    tokenizer: Value,
    weights: BTreeMap<String, Weight>,
}

struct Weight {
    /// The row length comes last.
    shape: Vec<usize>,
    values: Vec<f32>,
}

impl Checkpoint {
    /// The settings and weights that both architectures have: all but the feed-forward networks.
    fn new(class: &str) -> Self {
        let config = json!({
            "architectures": [class],
            "hidden_act": "silu",
            "hidden_size": WIDTH,
            "intermediate_size": HIDDEN,
            "num_hidden_layers": LAYERS,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "max_position_embeddings": 131072,
            "rms_norm_eps": 1e-5,
            "vocab_size": VOCABULARY,
            "tie_word_embeddings": true,
        });
        let mut model = Self {
            config,
            tokenizer: gpt2_tokenizer(),
            weights: BTreeMap::new(),
        };
        model.add("model.embed_tokens.weight", &[VOCABULARY, WIDTH]);
        model.add("model.norm.weight", &[WIDTH]);
        model.add_to_layers("input_layernorm", &[WIDTH]);
        model.add_to_layers("self_attn.q_proj", &[HEADS * HEAD_SIZE, WIDTH]);
        model.add_to_layers("self_attn.k_proj", &[KV_HEADS * HEAD_SIZE, WIDTH]);
        model.add_to_layers("self_attn.v_proj", &[KV_HEADS * HEAD_SIZE, WIDTH]);
        model.add_to_layers("self_attn.o_proj", &[WIDTH, HEADS * HEAD_SIZE]);
        model.add_to_layers("post_attention_layernorm", &[WIDTH]);
        model
    }

    fn granite_moe() -> Self {
        let mut model = Self::new("GraniteMoeForCausalLM");
        model.config["num_local_experts"] = json!(EXPERTS);
        model.config["num_experts_per_tok"] = json!(2);
        model.config["attention_multiplier"] = json!(0.015625);
        model.config["embedding_multiplier"] = json!(12.0);
        model.config["residual_multiplier"] = json!(0.22);
        model.config["logits_scaling"] = json!(6.0);
        let mut add = |name: &str, shape: &[usize]| {
            model.add_to_layers(&format!("block_sparse_moe.{name}"), shape);
        };
        add("router.layer", &[EXPERTS, WIDTH]);
        add("input_linear", &[EXPERTS, 2 * HIDDEN, WIDTH]);
        add("output_linear", &[EXPERTS, WIDTH, HIDDEN]);
        model
    }

    /// With the head size and the RoPE settings of Llama 3.2 1B.
    fn llama3() -> Self {
        let mut model = Self::new("LlamaForCausalLM");
        model.config["rope_theta"] = json!(500000.0);
        model.config["rope_scaling"] = json!({
            "rope_type": "llama3",
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        });
        model.tokenizer["model"]["ignore_merges"] = json!(true);
        model.tokenizer["pre_tokenizer"] = json!({
            "type": "Sequence",
            "pretokenizers": [
                { "type": "Split", "pattern": { "Regex": LLAMA3_SPLIT } },
                { "type": "ByteLevel", "add_prefix_space": false, "use_regex": false },
            ],
        });
        model.add_to_layers("mlp.gate_proj", &[HIDDEN, WIDTH]);
        model.add_to_layers("mlp.up_proj", &[HIDDEN, WIDTH]);
        model.add_to_layers("mlp.down_proj", &[WIDTH, HIDDEN]);
        model
    }

    /// Adds seeded weights. They are small multiples of 1/128, which bf16 and f16 both hold
    /// exactly, so an import must give back the very same numbers.
    fn add(&mut self, name: &str, shape: &[usize]) {
        let mut rng = seeded::stream(1, name);
        let centre = if name.contains("norm") { 1.0 } else { 0.0 };
        let count: usize = shape.iter().product();
        let values = (0..count).map(|_| centre + f32::from(rng.random_range(-24i8..=24)) / 128.0);
        let weight = Weight {
            shape: shape.into(),
            values: values.collect(),
        };
        self.weights.insert(name.into(), weight);
    }

    fn add_to_layers(&mut self, name: &str, shape: &[usize]) {
        for layer in 0..LAYERS {
            self.add(&format!("model.layers.{layer}.{name}.weight"), shape);
        }
    }

    fn values(&self, layer: usize, name: &str) -> &[f32] {
        &self.weights[&format!("model.layers.{layer}.{name}.weight")].values
    }

    fn safetensors(&self) -> Vec<u8> {
        let mut encoded = BTreeMap::new();
        for (name, weight) in &self.weights {
            let numbers = weight.values.iter().map(|&value| bf16::from_f32(value));
            let bytes: Vec<u8> = numbers.flat_map(bf16::to_le_bytes).collect();
            encoded.insert(name, bytes);
        }
        let views = self.weights.iter().map(|(name, weight)| {
            let view = TensorView::new(Dtype::BF16, weight.shape.clone(), &encoded[name]);
            (name, view.unwrap())
        });
        safetensors::serialize(views, None).unwrap()
    }

    /// Saves the model as `folder`, and has the command import that.
    fn import(&self, sandbox: &Sandbox) -> Imported {
        let settings = json!({ "bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>" });
        sandbox.write("folder/config.json", self.config.to_string());
        sandbox.write("folder/tokenizer.json", self.tokenizer.to_string());
        sandbox.write("folder/tokenizer_config.json", settings.to_string());
        sandbox.write("folder/model.safetensors", self.safetensors());
        let printed = sandbox.exits(0, "fetch folder").stdout;
        let path = Path::new(printed.trim_end());
        Imported {
            file: ModelFile::open(path).unwrap(),
            bytes: std::fs::read(path).unwrap(),
        }
    }
}

/// Byte-level BPE with one merge.
fn gpt2_tokenizer() -> Value {
    // A printable byte stands for itself, and the other 68 take the characters from U+0100 on.
    let printable = ('!'..='~').chain('¡'..='¬').chain('®'..='ÿ');
    let stand_ins = ('\u{100}'..).take(68);
    let mut vocabulary = json!({ "Ġt": 256 });
    for (id, character) in printable.chain(stand_ins).enumerate() {
        vocabulary[character.to_string()] = json!(id);
    }
    json!({
        "model": { "type": "BPE", "vocab": vocabulary, "merges": [["Ġ", "t"]] },
        "added_tokens": [{ "id": 257, "content": "<|endoftext|>", "special": true }],
        "pre_tokenizer": { "type": "ByteLevel", "add_prefix_space": false, "use_regex": true },
    })
}

/// The GGUF that an import made.
struct Imported {
    file: ModelFile,
    bytes: Vec<u8>,
}

impl Imported {
    fn setting(&self, key: &str) -> f32 {
        self.file.setting(key).unwrap().as_number().unwrap() as f32
    }

    fn splitter(&self) -> &str {
        self.file.metadata.text("tokenizer.ggml.pre").unwrap()
    }

    fn tensor(&self, name: &str) -> &Tensor {
        let found = self.file.tensors().find(|tensor| tensor.name == name);
        found.unwrap_or_else(|| panic!("there is no tensor {name}"))
    }

    /// The values of a tensor that must have this type and this shape, with the row length first.
    fn values(&self, name: &str, kind: TensorType, shape: &[usize]) -> Vec<f32> {
        let tensor = self.tensor(name);
        let shape: Vec<u64> = shape.iter().map(|&length| length as u64).collect();
        assert_eq!(tensor.kind(), Some(kind), "{name}");
        assert_eq!(tensor.shape, shape, "{name}");
        let data = &self.bytes[tensor.offset as usize..][..tensor.bytes as usize];
        if kind == TensorType::F32 {
            return bytemuck::pod_collect_to_vec(data);
        }
        let halves: Vec<f16> = bytemuck::pod_collect_to_vec(data);
        halves.into_iter().map(f16::to_f32).collect()
    }

    fn matrix(&self, layer: usize, name: &str, shape: &[usize]) -> Vec<f32> {
        let name = format!("blk.{layer}.{name}.weight");
        self.values(&name, TensorType::F16, shape)
    }
}

/// One row of a matrix, or of a stack of them, whose rows are as long as an embedding.
fn row(values: &[f32], index: usize) -> &[f32] {
    &values[index * WIDTH..][..WIDTH]
}

/// transformers rotates value `i` of a head together with value `i + HEAD_SIZE / 2`. llama.cpp
/// rotates values `2i` and `2i + 1` together, so the rows that make them must move there.
fn assert_q_and_k_are_permuted(source: &Checkpoint, imported: &Imported, layer: usize) {
    for (letter, heads) in [("q", HEADS), ("k", KV_HEADS)] {
        let before = source.values(layer, &format!("self_attn.{letter}_proj"));
        let shape = [WIDTH, heads * HEAD_SIZE];
        let after = imported.matrix(layer, &format!("attn_{letter}"), &shape);
        for head in 0..heads {
            let start = head * HEAD_SIZE;
            let middle = start + HEAD_SIZE / 2;
            for i in 0..HEAD_SIZE / 2 {
                assert_eq!(row(&after, start + 2 * i), row(before, start + i));
                assert_eq!(row(&after, start + 2 * i + 1), row(before, middle + i));
            }
        }
    }
    let values = imported.matrix(layer, "attn_v", &[WIDTH, KV_HEADS * HEAD_SIZE]);
    assert!(values == source.values(layer, "self_attn.v_proj"));
}

/// Each expert's `input_linear` gives its gate and then its up projection.
fn assert_experts_are_split(source: &Checkpoint, imported: &Imported, layer: usize) {
    let fused = source.values(layer, "block_sparse_moe.input_linear");
    let gate = imported.matrix(layer, "ffn_gate_exps", &[WIDTH, HIDDEN, EXPERTS]);
    let up = imported.matrix(layer, "ffn_up_exps", &[WIDTH, HIDDEN, EXPERTS]);
    for expert in 0..EXPERTS {
        for unit in 0..HIDDEN {
            let split_row = expert * HIDDEN + unit;
            let fused_row = expert * 2 * HIDDEN + unit;
            assert_eq!(row(&gate, split_row), row(fused, fused_row));
            assert_eq!(row(&up, split_row), row(fused, fused_row + HIDDEN));
        }
    }
    let down = imported.matrix(layer, "ffn_down_exps", &[HIDDEN, WIDTH, EXPERTS]);
    assert!(down == source.values(layer, "block_sparse_moe.output_linear"));
}

/// llama.cpp runs the imported model, and a quantized cache moves its predictions a little.
fn assert_it_scores(sandbox: &Sandbox) {
    let flags = "-t 1 -c 64 --chunks 2 --axes kld";
    let record = sandbox.json(&format!("score -m folder {flags} --candidate {Q4}"));
    let kld = mean_kld(&record, 0);
    assert!(kld > 0.0 && kld < 0.5, "{kld}");
}

#[test]
fn granite_moe_keeps_its_multipliers_and_has_its_experts_split() {
    let sandbox = Sandbox::new();
    let source = Checkpoint::granite_moe();
    let imported = source.import(&sandbox);

    assert_eq!(imported.file.architecture(), "granitemoe");
    assert_eq!(imported.splitter(), "refact");
    assert_eq!(imported.setting("expert_count"), 4.0);
    assert_eq!(imported.setting("expert_used_count"), 2.0);
    assert_eq!(imported.setting("attention.scale"), 0.015625);
    assert_eq!(imported.setting("embedding_scale"), 12.0);
    assert_eq!(imported.setting("residual_scale"), 0.22);
    assert_eq!(imported.setting("logit_scale"), 6.0);

    for layer in 0..LAYERS {
        let name = format!("blk.{layer}.ffn_gate_inp.weight");
        let router = imported.values(&name, TensorType::F32, &[WIDTH, EXPERTS]);
        assert!(router == source.values(layer, "block_sparse_moe.router.layer"));
        assert_experts_are_split(&source, &imported, layer);
        assert_q_and_k_are_permuted(&source, &imported, layer);
    }
    assert_it_scores(&sandbox);
}

/// The numbers follow from `_compute_llama3_parameters` in transformers. Pair `i` has a wavelength
/// of `2π × 500000^(i / 32)` tokens, and llama.cpp divides its frequency by the factor:
///
/// - below 8192 / 4 tokens the factor is 1;
/// - above 8192 / 1 it is 32;
/// - between, it is `1 / ((1 - s) / 32 + s)`, where `s = (8192 / wavelength - 1) / (4 - 1)`.
#[test]
fn llama_3_rope_scaling_becomes_a_factor_for_each_frequency() {
    let sandbox = Sandbox::new();
    let source = Checkpoint::llama3();
    let imported = source.import(&sandbox);

    assert_eq!(imported.file.architecture(), "llama");
    assert_eq!(imported.splitter(), "llama-bpe");
    assert_eq!(imported.setting("rope.freq_base"), 500_000.0);
    // llama.cpp would apply this one to every frequency, on top of the others.
    assert_eq!(imported.file.setting("rope.scaling.factor"), None);

    let factors = imported.values("rope_freqs.weight", TensorType::F32, &[HEAD_SIZE / 2]);
    // Wavelengths of up to 1,956 tokens.
    assert_eq!(factors[..15], [1.0; 15]);
    // Wavelengths of 2,948, 4,443 and 6,695 tokens.
    for (factor, expected) in factors[15..18].iter().zip([1.651329, 3.292262, 9.666729]) {
        assert!((factor - expected).abs() < 1e-5, "{factor} for {expected}");
    }
    // Wavelengths of 10,089 tokens and more.
    assert_eq!(factors[18..], [32.0; 14]);

    for layer in 0..LAYERS {
        assert_q_and_k_are_permuted(&source, &imported, layer);
    }
    assert_it_scores(&sandbox);
}

/// Other bytes would part everyone's models from the reference files that were made from them.
#[test]
fn an_f16_import_keeps_its_bytes() {
    let hash = |source: Checkpoint| {
        let sandbox = Sandbox::new();
        format!("{:.16}", source.import(&sandbox).file.hash().unwrap())
    };
    assert_eq!(hash(Checkpoint::llama3()), "51345c93f00b481e");
    assert_eq!(hash(Checkpoint::granite_moe()), "91eda0b604105648");
}
