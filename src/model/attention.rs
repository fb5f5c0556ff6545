//! The two halves of a KV cache, and the two kinds of layer that fill it.

use serde::Serialize;

/// Keys or values. It is written `k` or `v`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    K,
    V,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::K, Self::V];

    /// Its name in a sentence or a table.
    pub fn capital(self) -> &'static str {
        match self {
            Self::K => "K",
            Self::V => "V",
        }
    }
}

/// How far back a layer attends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// To every token.
    Global,
    /// To a sliding window of tokens.
    Window,
}
