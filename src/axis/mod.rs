//! The axes: each is one way of asking how far a candidate is from the reference.
//!
//! An axis's folder holds its inputs, its work, its figures, its part of the record and its
//! sections of a report, behind [`Axis`] and [`Findings`]. This file lists the axes. Everything
//! else goes through them in a loop.

pub mod kld;
pub mod needle;
pub mod perplexity;
pub mod perturbation;
pub mod sampled;
pub mod task;
pub mod trajectory;

mod audit;
mod choices;
mod composite;
mod degeneration;
mod figure;
mod floor;
mod interface;
mod preparation;
pub mod prompts;
mod protocol;
mod result;
mod sections;
mod settings;
mod work;

pub use audit::{Tolerance, agree};
pub use choices::{Choices, ChunkCount};
pub use figure::{
    Bound, Column, Declared, Evidence, Figure, FigureKind, LimitKind, Limitable, Row, Terms,
};
pub use interface::{Axis, Findings, Likeness};
pub use preparation::{Host, Inputs, Prepared, prepare};
pub use protocol::{PROTOCOL, Protocol, is_known_protocol};
pub use result::AxisResult;
pub use sections::{AnswerPairs, DetailTable, Lineup, MEAN_KLD_LABEL, Named, NamedFrame, Scope};
pub use settings::{FULL_GROUP, Settings};
pub use work::{Action, Coverage, Experiment, Measured, Portion, PortionId, Role, Side, Step};

use crate::input::tasks::{self, TaskSource};
use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// The axes, by the names that `--axes` and records use, in the order in which they are shown.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AxisName {
    Kld,
    Trajectory,
    Needle,
    Perturbation,
    Task,
    Sampled,
    Perplexity,
}

impl AxisName {
    /// What runs unless axes are chosen.
    pub const USUAL: [Self; 2] = [Self::Kld, Self::Trajectory];

    /// What runs on servers unless axes are chosen.
    pub const USUAL_ON_SERVERS: [Self; 2] = [Self::Sampled, Self::Perplexity];

    /// What `--full` runs: the axes that have a score, and so make up the composite.
    pub fn scored() -> impl Iterator<Item = Self> {
        Self::all().filter(|name| name.axis().declared().score.is_some())
    }

    /// The one place that leads from an axis's name to its code.
    pub fn axis(self) -> &'static dyn Axis {
        match self {
            Self::Kld => &kld::KldAxis,
            Self::Trajectory => &trajectory::TrajectoryAxis,
            Self::Needle => &needle::NeedleAxis,
            Self::Perturbation => &perturbation::PerturbationAxis,
            Self::Task => &task::TaskAxis,
            Self::Sampled => &sampled::SampledAxis,
            Self::Perplexity => &perplexity::PerplexityAxis,
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

// A later axis needs `#[serde(default)]` here, since earlier records lack it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Results {
    pub kld: AxisResult<kld::Kld>,
    pub trajectory: AxisResult<trajectory::Trajectory>,
    pub needle: AxisResult<needle::Needle>,
    pub perturbation: AxisResult<perturbation::Perturbation>,
    #[serde(default)]
    pub task: AxisResult<task::Tasks>,
    #[serde(default)]
    pub sampled: AxisResult<sampled::Sampled>,
    #[serde(default)]
    pub perplexity: AxisResult<perplexity::Perplexity>,
}

/// A run's texts as tokens, which every variant is given. An axis that does not run has none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Material {
    pub corpus: kld::CutCorpus,
    pub prompts: prompts::Prompts,
    /// The trials of each length.
    pub needles: Vec<Vec<needle::Trial>>,
    pub twins: Vec<perturbation::Twin>,
    pub tasks: task::TaskSet,
}

/// The flags that belong to one axis.
#[derive(Clone, Default, clap::Args)]
pub struct AxisFlags {
    #[command(flatten)]
    pub task: task::TaskFlags,
    #[command(flatten)]
    pub needle: needle::NeedleFlags,
}

// The settings that those flags give. A later axis needs `#[serde(default)]` here too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AxisSettings {
    pub needle: needle::NeedleGrid,
    #[serde(default)]
    pub task: task::TaskSettings,
}

/// The contents of the files that those flags name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AxisInputs {
    pub haystack: Option<String>,
    /// Empty for the embedded ones.
    pub tasks: Vec<TaskSource>,
}

impl AxisFlags {
    /// `n_predict` is that flag, if it was typed.
    fn settings(&self, trained_ctx: usize, n_predict: Option<usize>) -> AxisSettings {
        AxisSettings {
            needle: self.needle.grid(trained_ctx),
            task: self.task.settings(n_predict),
        }
    }

    fn read_inputs(&self, warnings: &mut Vec<String>) -> Result<AxisInputs> {
        Ok(AxisInputs {
            haystack: self.needle.read_haystack()?,
            tasks: tasks::read_all(&self.task.task, warnings)?,
        })
    }
}
