//! One table for each architecture that the importer knows.
//!
//! To add one, write its [`Architecture`] and list it in [`ALL`]. Keys and tensors are written in
//! the order in which they are listed here.

use Length::{FeedForward, GateAndUp, Head, Keys, Queries, Setting, Vocabulary, Width};

const ALL: &[Architecture] = &[LLAMA, MISTRAL, GRANITE_MOE, QWEN2, QWEN3, QWEN3_MOE];

const LLAMA: Architecture = Architecture {
    classes: &["LlamaForCausalLM"],
    gguf_name: "llama",
    permutes_q_and_k: true,
    takes_rope_factors: true,
    window: Window::Never,
    layer_tensors: &[ATTENTION, DENSE_FEED_FORWARD],
    layer_biases: &[QKV_BIASES, ATTENTION_OUTPUT_BIAS, FEED_FORWARD_BIASES],
    fixed_settings: &[],
    extra_counts: &[],
    extra_scales: &[],
    gpt2_splitter_name: "gpt-2",
};

const MISTRAL: Architecture = Architecture {
    classes: &["MistralForCausalLM"],
    window: Window::UnlessNull,
    layer_biases: &[],
    ..LLAMA
};

const GRANITE_MOE: Architecture = Architecture {
    classes: &["GraniteMoeForCausalLM"],
    gguf_name: "granitemoe",
    permutes_q_and_k: true,
    takes_rope_factors: true,
    window: Window::Never,
    layer_tensors: &[ATTENTION, GRANITE_EXPERTS],
    layer_biases: &[QKV_BIASES, ATTENTION_OUTPUT_BIAS],
    fixed_settings: &[],
    extra_counts: &[
        key(EXPERT_COUNT, "expert_count"),
        key("num_experts_per_tok", "expert_used_count"),
    ],
    extra_scales: &[
        key("attention_multiplier", "attention.scale"),
        key("embedding_multiplier", "embedding_scale"),
        key("residual_multiplier", "residual_scale"),
        key("logits_scaling", "logit_scale"),
    ],
    // llama.cpp's converter names Granite's tokenizer so, and published figures use that.
    gpt2_splitter_name: "refact",
};

const QWEN2: Architecture = Architecture {
    classes: &["Qwen2ForCausalLM"],
    gguf_name: "qwen2",
    permutes_q_and_k: false,
    takes_rope_factors: false,
    window: Window::IfSwitchedOn,
    layer_tensors: &[ATTENTION, DENSE_FEED_FORWARD],
    layer_biases: &[QKV_BIASES],
    fixed_settings: &[],
    extra_counts: &[],
    extra_scales: &[],
    gpt2_splitter_name: "gpt-2",
};

const QWEN3: Architecture = Architecture {
    classes: &["Qwen3ForCausalLM"],
    gguf_name: "qwen3",
    layer_tensors: &[ATTENTION, HEAD_NORMS, DENSE_FEED_FORWARD],
    ..QWEN2
};

const QWEN3_MOE: Architecture = Architecture {
    classes: &["Qwen3MoeForCausalLM"],
    gguf_name: "qwen3moe",
    layer_tensors: &[ATTENTION, HEAD_NORMS, QWEN_EXPERTS],
    // llama.cpp always makes the chosen experts' weights sum to 1, and has experts in every layer.
    fixed_settings: &[
        fixed("norm_topk_prob", "true", "false"),
        fixed("decoder_sparse_step", "1", "1"),
        fixed("mlp_only_layers", "[]", "[]"),
    ],
    extra_counts: &[
        key(EXPERT_COUNT, "expert_count"),
        key("num_experts_per_tok", "expert_used_count"),
        key("moe_intermediate_size", "expert_feed_forward_length"),
    ],
    ..QWEN2
};

/// The setting that counts a layer's experts.
pub const EXPERT_COUNT: &str = "num_local_experts";
const EXPERTS: Length = Setting(EXPERT_COUNT);

// The tensors outside the layers, which every architecture has.
pub const EMBEDDINGS: TensorRule = tensor("model.embed_tokens", "token_embd", &[Vocabulary, Width]);
pub const OUTPUT_NORM: TensorRule = tensor("model.norm", "output_norm", &[Width]);

/// The output matrix, which a model has unless its embeddings serve as that too.
pub const OUTPUT: TensorRule = tensor("lm_head", "output", &[Vocabulary, Width]);

/// Attention, with the norms before and after it.
const ATTENTION: &[TensorRule] = &[
    tensor("input_layernorm", "attn_norm", &[Width]),
    tensor("self_attn.q_proj", "attn_q", &[Queries, Width]).with(Rows::RotatedHeads),
    tensor("self_attn.k_proj", "attn_k", &[Keys, Width]).with(Rows::RotatedHeads),
    tensor("self_attn.v_proj", "attn_v", &[Keys, Width]),
    tensor("self_attn.o_proj", "attn_output", &[Width, Queries]),
    tensor("post_attention_layernorm", "ffn_norm", &[Width]),
];

/// The norms of each query and key head, before RoPE.
const HEAD_NORMS: &[TensorRule] = &[
    tensor("self_attn.q_norm", "attn_q_norm", &[Head]),
    tensor("self_attn.k_norm", "attn_k_norm", &[Head]),
];

const DENSE_FEED_FORWARD: &[TensorRule] = &[
    tensor("mlp.gate_proj", "ffn_gate", &[FeedForward, Width]),
    tensor("mlp.up_proj", "ffn_up", &[FeedForward, Width]),
    tensor("mlp.down_proj", "ffn_down", &[Width, FeedForward]),
];

/// Granite keeps all experts in one tensor, with each expert's gate rows before its up rows.
const GRANITE_EXPERTS: &[TensorRule] = {
    const ROUTER: &str = "block_sparse_moe.router.layer";
    const FUSED: &str = "block_sparse_moe.input_linear";
    const DOWN: &str = "block_sparse_moe.output_linear";
    &[
        tensor(ROUTER, "ffn_gate_inp", &[EXPERTS, Width]),
        tensor(FUSED, "ffn_gate_exps", &[EXPERTS, GateAndUp, Width]).with(Rows::FirstHalves),
        tensor(FUSED, "ffn_up_exps", &[EXPERTS, GateAndUp, Width]).with(Rows::SecondHalves),
        tensor(DOWN, "ffn_down_exps", &[EXPERTS, Width, FeedForward]),
    ]
};

/// Qwen keeps a tensor for each expert.
const QWEN_EXPERTS: &[TensorRule] = {
    const UNITS: Length = Setting("moe_intermediate_size");
    const GATE: &str = "mlp.experts.*.gate_proj";
    const UP: &str = "mlp.experts.*.up_proj";
    const DOWN: &str = "mlp.experts.*.down_proj";
    &[
        tensor("mlp.gate", "ffn_gate_inp", &[EXPERTS, Width]),
        tensor(GATE, "ffn_gate_exps", &[UNITS, Width]).with(Rows::OfEachExpert),
        tensor(UP, "ffn_up_exps", &[UNITS, Width]).with(Rows::OfEachExpert),
        tensor(DOWN, "ffn_down_exps", &[Width, UNITS]).with(Rows::OfEachExpert),
    ]
};

const QKV_BIASES: &[&str] = &["attn_q", "attn_k", "attn_v"];
const ATTENTION_OUTPUT_BIAS: &[&str] = &["attn_output"];
const FEED_FORWARD_BIASES: &[&str] = &["ffn_gate", "ffn_up", "ffn_down"];

/// All that differs between the architectures that the importer knows.
pub struct Architecture {
    /// Its names under `architectures` in `config.json`.
    classes: &'static [&'static str],
    /// llama.cpp's name for it, which also starts its metadata keys.
    pub gguf_name: &'static str,
    /// Whether the rows of Q and K are reordered. In transformers, RoPE pairs each value of a
    /// head's first half with one of its second half. For some architectures llama.cpp pairs
    /// neighbours instead.
    pub permutes_q_and_k: bool,
    /// Whether llama.cpp reads a factor for each of RoPE's frequencies.
    pub takes_rope_factors: bool,
    pub window: Window,
    /// The tensors of each layer, in groups that architectures can share.
    pub layer_tensors: &'static [&'static [TensorRule]],
    /// The targets beside which llama.cpp reads a bias, in groups. All are plain matrices.
    layer_biases: &'static [&'static [&'static str]],
    /// The settings of which llama.cpp implements only one value.
    pub fixed_settings: &'static [FixedSetting],
    /// The whole numbers that it needs beyond the metadata that all architectures have.
    pub extra_counts: &'static [KeyRule],
    /// The floats that it needs beyond the metadata that all architectures have.
    pub extra_scales: &'static [KeyRule],
    /// Its `tokenizer.ggml.pre` for a tokenizer that splits text as GPT-2 does.
    pub gpt2_splitter_name: &'static str,
}

impl Architecture {
    /// The architecture of a Hugging Face model class, such as `LlamaForCausalLM`.
    pub fn of_class(class: &str) -> Option<&'static Self> {
        ALL.iter().find(|known| known.classes.contains(&class))
    }

    /// Whether llama.cpp has a place for a bias of this rule's tensor.
    pub fn takes_bias(&self, rule: &TensorRule) -> bool {
        let mut groups = self.layer_biases.iter();
        groups.any(|group| group.contains(&rule.target))
    }
}

/// When transformers limits attention to the last `sliding_window` tokens. llama.cpp has no window
/// for any of these architectures.
#[derive(Clone, Copy)]
pub enum Window {
    Never,
    UnlessNull,
    /// If `use_sliding_window` is true too.
    IfSwitchedOn,
}

/// A setting of `config.json` that must have one value. Values are written as JSON.
pub struct FixedSetting {
    pub key: &'static str,
    pub needed: &'static str,
    /// What transformers takes if the setting is missing.
    pub default: &'static str,
}

const fn fixed(key: &'static str, needed: &'static str, default: &'static str) -> FixedSetting {
    FixedSetting {
        key,
        needed,
        default,
    }
}

/// Which setting of `config.json` becomes which GGUF key.
pub struct KeyRule {
    pub source: &'static str,
    /// Without the architecture's prefix.
    pub target: &'static str,
}

const fn key(source: &'static str, target: &'static str) -> KeyRule {
    KeyRule { source, target }
}

/// Which safetensors tensor becomes which GGUF tensor. The names leave out the layer's prefix and
/// the ending: a rule covers `.weight`, and `.bias` where the model and llama.cpp have one.
pub struct TensorRule {
    pub source: &'static str,
    pub target: &'static str,
    /// The shape of the source's weight, with the row length last.
    pub shape: &'static [Length],
    pub rows: Rows,
}

const fn tensor(
    source: &'static str,
    target: &'static str,
    shape: &'static [Length],
) -> TensorRule {
    TensorRule {
        source,
        target,
        shape,
        rows: Rows::All,
    }
}

impl TensorRule {
    const fn with(self, rows: Rows) -> Self {
        Self { rows, ..self }
    }
}

/// The length of one dimension of a tensor, as it follows from `config.json`.
#[derive(Clone, Copy)]
pub enum Length {
    /// `hidden_size`.
    Width,
    /// `vocab_size`.
    Vocabulary,
    /// `intermediate_size`.
    FeedForward,
    /// Twice `intermediate_size`.
    GateAndUp,
    /// The values of one head.
    Head,
    /// The values of all query heads.
    Queries,
    /// The values of all key heads, which are as many as those of all value heads.
    Keys,
    /// A setting that only some architectures have.
    Setting(&'static str),
}

/// Which rows of the source make up the target.
#[derive(Clone, Copy)]
pub enum Rows {
    All,
    /// All rows, which are heads that RoPE rotates: see [`Architecture::permutes_q_and_k`].
    RotatedHeads,
    /// The first half of each expert's rows.
    FirstHalves,
    /// The second half of each expert's rows.
    SecondHalves,
    /// All rows of one source for each expert, whose number stands for the `*` in its name.
    OfEachExpert,
}
