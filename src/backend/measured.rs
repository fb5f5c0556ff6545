//! What a backend's measurements give. The store holds these.

use super::{Effective, Server};
use crate::input::conversation::Call;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a variant really runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// `None` for a server, which does not say.
    pub effective: Option<Effective>,
    pub server: Option<Server>,
    /// One for each setting that had no effect, or a bad one.
    pub warnings: Vec<String>,
    /// Under a RAM budget: the weights that do not fit, which a batch that touches them all must
    /// read.
    pub streamed_bytes: Option<u64>,
}

/// A figure of llama-perplexity's summary.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Printed {
    pub value: f64,
    /// llama-perplexity's ±, which takes tokens to be independent.
    pub standard_error: Option<f64>,
}

/// Means over one chunk's scored tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ChunkValues")]
pub struct ChunkSummary {
    pub chunk: usize,
    pub tokens_hash: String,
    pub tokens: usize,
    pub kld: f64,
    pub nll: f64,
    pub nll_reference: f64,
    /// The same from llama-perplexity's base file, whose clipping lowers it. Protocol 1 has only that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nll_reference_clipped: Option<f64>,
    pub same_top_pct: f64,
    /// Of delta p as a share, not a percentage.
    pub mean_square_dp: f64,
    pub max_kld: Option<f64>,
}

/// A greedy answer to one prompt, or a model's own choices along the reference's answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// The likeliest token at each step, the closing one included.
    pub tokens: Vec<u32>,
    /// Without the closing token. Empty when following the reference's tokens.
    pub text: String,
    /// Whether the model ended it itself.
    pub ended: bool,
    /// Whether the backend gave only text, so that the tokens are our own cut of it.
    pub retokenized: bool,
    /// The calls that a server read in it, and took out of the text.
    pub calls: Vec<Call>,
    /// As the reference: the frame that holds each step's sketch.
    pub frames: Vec<usize>,
    /// When following the reference's tokens: each step's divergence.
    pub klds: Option<Vec<f64>>,
}

/// What a model made of one stem.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Continued {
    Written {
        text: String,
        /// Whether the model ended the text itself.
        ended: bool,
        /// Of each given continuation, in nats. Empty without teacher forcing.
        log_probs: Vec<f64>,
    },
    Failed(String),
}

impl Continued {
    /// Of a stem whose given continuations were scored, and after which nothing was written.
    pub fn scored(log_probs: Vec<f64>) -> Self {
        Self::Written {
            text: String::new(),
            ended: false,
            log_probs,
        }
    }
}
