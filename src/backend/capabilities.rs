//! What a backend can do, and what a run may need of one.

/// Axes and runs go by these, never by a backend's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capabilities {
    pub detail: Detail,
    /// Whether it can be fed given tokens, and say what it makes of each.
    pub teacher_forcing: bool,
    pub corpus_unit: CorpusUnit,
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
    /// Figures over many positions, which it works out itself.
    Summary,
}

/// How much of a corpus a backend measures in one go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CorpusUnit {
    /// Any one chunk, given as tokens. A run can then stop early.
    Chunk,
    /// A whole text from its start, which it tokenizes and cuts itself.
    WholeText,
}

/// Something that a command asks for and that not every backend can do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    RamBudget,
    Vram,
    Exact,
    Depth,
    PerToken,
    ParseSpecial,
    SaveReference,
    ReferenceFile,
    Conversations,
    MultipleChoice,
}

impl Need {
    pub(super) fn is_met_by(self, capabilities: Capabilities) -> bool {
        match self {
            Self::RamBudget => capabilities.paging,
            Self::Vram => capabilities.fitting,
            Self::MultipleChoice => capabilities.teacher_forcing,
            Self::Exact | Self::PerToken | Self::SaveReference | Self::ReferenceFile => {
                capabilities.detail == Detail::WholeLogits
            }
            Self::Depth | Self::ParseSpecial | Self::Conversations => {
                capabilities.corpus_unit == CorpusUnit::Chunk
            }
        }
    }

    /// As the user asked for it.
    pub(super) fn in_words(self) -> &'static str {
        match self {
            Self::RamBudget => "a RAM budget",
            Self::Vram => "--vram",
            Self::Exact => "--exact",
            Self::Depth => "--depth",
            Self::PerToken => "--per-token",
            Self::ParseSpecial => "--parse-special",
            Self::SaveReference => "--save-reference",
            Self::ReferenceFile => "--reference-file",
            Self::Conversations => "a corpus of conversations",
            Self::MultipleChoice => "a multiple-choice task",
        }
    }
}
