//! What a server was found to do. Records hold these types.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a server showed when it was probed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Server {
    /// As far as its list of models tells.
    pub engine: Engine,
    /// The name that requests give for the model.
    pub model: Option<String>,
    /// Its route for conversations; null if it has none.
    pub chat: Option<Route>,
    /// Its route for plain text; null if it has none.
    pub completions: Option<Route>,
    /// Whether it gives the log-probabilities of a prompt's own tokens.
    pub scores_prompts: bool,
    /// Whether a conversation may have tools. Null if none of the run's has.
    pub takes_tools: Option<bool>,
    /// Whether it cuts a test text into as many tokens as the reference. Null if it does not say.
    pub has_same_tokenizer: Option<bool>,
    /// Whether it renders the first prompt as the reference does. Null if that could not be told.
    pub has_same_template: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    LlamaServer,
    Ollama,
    Vllm,
    Sglang,
    MlxLm,
    /// Anything else that speaks OpenAI's protocol.
    #[default]
    #[serde(other)]
    Other,
}

impl Engine {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::LlamaServer => "llama-server",
            Self::Ollama => "Ollama",
            Self::Vllm => "vLLM",
            Self::Sglang => "SGLang",
            Self::MlxLm => "mlx_lm",
            Self::Other => "an OpenAI-compatible server",
        }
    }
}

/// What one route takes and gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Route {
    /// The alternatives that it is asked for at each token; null if it gives no log-probabilities.
    pub alternatives: Option<usize>,
    /// Whether it takes the settings beyond OpenAI's that switch off top-k, min-p and penalties.
    pub takes_sampler_settings: bool,
}
