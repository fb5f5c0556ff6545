//! What a backend can do, and what a run may need of one.

/// Axes and runs go by these, never by a backend's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capabilities {
    pub detail: Detail,
    /// Whether it can be led along the reference's answers, and say what it makes of each token.
    pub teacher_forcing: bool,
    /// Whether it gives the log-probability of a given text.
    pub scores_texts: bool,
    /// Whether it can go on from any text, and not only answer a conversation.
    pub continues_texts: bool,
    /// Whether its speed is the model's own, with no network or other users in it.
    pub timing: bool,
    /// Whether it can draw answers at random, and say what it drew.
    pub sampling: bool,
    /// Whether a chunk may hold any tokens. Otherwise it must be plain text.
    pub takes_tokens: bool,
    /// Whether it can keep to a RAM budget.
    pub paging: bool,
    /// Whether it can tell ahead how many layers the GPUs have room for.
    pub fitting: bool,
}

/// How much a backend tells of a model's predictions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    /// Every logit at every position.
    WholeLogits,
    /// The same in 16 bits, and with the unlikeliest tokens clipped.
    ClippedLogits,
    /// At most the few likeliest tokens.
    LikeliestTokens,
}

/// Something that a command asks for and that not every backend can do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    RamBudget,
    Vram,
    Exact,
    ParseSpecial,
    Conversations,
    /// Scoring more than the second half of a chunk.
    ShallowDepth,
    MultipleChoice,
    /// Of the reference, which scores what a server wrote.
    Rescoring,
}

impl Need {
    pub(super) fn is_met_by(self, capabilities: Capabilities) -> bool {
        match self {
            Self::RamBudget => capabilities.paging,
            Self::Vram => capabilities.fitting,
            Self::MultipleChoice => capabilities.scores_texts,
            Self::Exact | Self::Rescoring => capabilities.detail == Detail::WholeLogits,
            Self::ParseSpecial | Self::Conversations | Self::ShallowDepth => {
                capabilities.takes_tokens
            }
        }
    }

    /// As the user asked for it.
    pub(super) fn in_words(self) -> &'static str {
        match self {
            Self::RamBudget => "a RAM budget",
            Self::Vram => "--vram",
            Self::Exact => "--exact",
            Self::ParseSpecial => "--parse-special",
            Self::Conversations => "a corpus of conversations",
            Self::ShallowDepth => "a --depth below half the context",
            Self::MultipleChoice => "a multiple-choice task",
            Self::Rescoring => "the reference of a server",
        }
    }
}
