//! How an axis declares its figures, for frames, tables and gates.
//!
//! A [`Figure`] is shown through a [`Row`] or a [`Column`]. A [`Limitable`] is one that a gate can
//! limit: its [`Terms`] give the flag and the words, and its [`Evidence`] gives the interval. The
//! gate gathers those of all axes, with a few of its own, as its criteria.

use super::Results;
use crate::document::Format;
use crate::stats::Estimate;
use crate::stats::paired::Rate;
use crate::stats::sequential::{
    CHUNK_LOOKS, FINAL_ERROR, Scale, deciding_interval, is_plain_at_a_glance, units_to_decide,
};

/// All the figures of one axis, and where each appears.
pub struct Declared {
    /// What it looks at, in a few plain words.
    pub subject: &'static str,
    /// Its columns in the frame of variants. The column of its score is added for it.
    pub figures: &'static [Figure],
    /// Its rows in the table of a single candidate.
    pub rows: &'static [Row],
    /// Its columns in the table of several.
    pub columns: &'static [Column],
    /// What a gate can limit, beside its score.
    pub limitable: &'static [Limitable],
    /// `None` for an axis that has no part in the composite.
    pub score: Option<Limitable>,
    /// Whether its score's interval can be wider than resampling gives.
    pub has_widened_score: bool,
    /// What a report says when this axis suffers most.
    pub symptom: &'static str,
}

/// One number about a candidate.
#[derive(Clone, Copy)]
pub struct Figure {
    /// Its column's name in frames, which never changes.
    pub name: &'static str,
    pub kind: FigureKind,
    pub read: fn(&Results) -> Option<Estimate>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FigureKind {
    /// With an interval, where the units allow one.
    Estimate,
    /// Never with an interval.
    Value,
    Count,
}

impl Figure {
    pub const fn estimate(name: &'static str, read: fn(&Results) -> Option<Estimate>) -> Self {
        Self {
            name,
            kind: FigureKind::Estimate,
            read,
        }
    }
}

/// A figure as a row of a table, with its interval and the floor's value.
pub struct Row {
    pub heading: &'static str,
    pub figure: Figure,
    pub format: Format,
    pub shows_floor: bool,
}

impl Row {
    pub const fn new(heading: &'static str, figure: Figure, format: Format) -> Self {
        Self {
            heading,
            figure,
            format,
            shows_floor: true,
        }
    }
}

/// A figure as a column of a table.
pub struct Column {
    pub heading: &'static str,
    pub figure: Figure,
    pub format: Format,
    /// Whether it holds the figure's interval in place of its value.
    pub is_interval: bool,
}

impl Column {
    pub const fn new(heading: &'static str, figure: Figure, format: Format) -> Self {
        Self {
            heading,
            figure,
            format,
            is_interval: false,
        }
    }
}

/// A figure of an axis that a limit can be set on.
pub struct Limitable {
    pub terms: Terms,
    pub kind: LimitKind,
    /// From a candidate's results and the floor's: one for each part that is judged by itself, and
    /// none if it was not measured.
    pub evidence: fn(&Results, Option<&Results>) -> Vec<Evidence>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LimitKind {
    /// A mean or a rate over all units.
    Mean,
    Percentile,
    /// A multiple of the floor's own figure.
    OverFloor,
}

/// How a limit is typed, recorded and shown.
pub struct Terms {
    /// Records store it, so it never changes.
    pub id: &'static str,
    /// Without its dashes.
    pub flag: &'static str,
    pub help: &'static str,
    /// The figure in words.
    pub name: &'static str,
    pub bound: Bound,
}

/// Which side of a limit passes.
#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    AtMost,
    AtLeast,
    /// For a figure that runs from 0 to 100.
    AtLeastOutOf100,
    /// For a percentage, or a difference of two.
    AtMostOutOf100,
}

/// A figure's value, with what is needed to decide on it.
pub struct Evidence {
    pub estimate: Estimate,
    /// The independent units behind it.
    pub units: usize,
    /// What those are called, in the plural.
    pub unit: &'static str,
    /// For a figure on the corpus: how many chunks a run must have for each of these units.
    pub chunks_per_unit: Option<usize>,
    /// For a percentile with too few tokens beyond it: about how many chunks would give enough.
    pub chunks_for_tail: Option<usize>,
    /// What a decision on it may err by, on each side.
    pub error_rate: f64,
    /// Whether it rests on so few chunks that only a mean far from its limit may be decided.
    pub is_glance: bool,
    pub scale: Scale,
    /// For a figure that is counted: what gives its interval at any error rate.
    pub rate: Option<Rate>,
    /// The task that it is of.
    pub task: Option<String>,
    /// Why it must not pass, whatever its interval.
    pub withheld: Option<String>,
    /// Whether its estimate is only of a lower bound on the figure.
    pub is_lower_bound: bool,
}

impl Evidence {
    /// For a figure whose units all run before any decision.
    pub fn of_all(estimate: Estimate, units: usize, unit: &'static str, scale: Scale) -> Self {
        Self {
            estimate,
            units,
            unit,
            chunks_per_unit: None,
            chunks_for_tail: None,
            error_rate: FINAL_ERROR,
            is_glance: false,
            scale,
            rate: None,
            task: None,
            withheld: None,
            is_lower_bound: false,
        }
    }

    /// The same, after `seen` of a run's `planned` chunks.
    pub fn after_chunks(self, seen: usize, planned: usize) -> Self {
        Self {
            chunks_per_unit: Some(1),
            error_rate: CHUNK_LOOKS.error_rate(seen, planned),
            is_glance: CHUNK_LOOKS.is_glance(seen, planned),
            ..self
        }
    }

    /// Whether it is too early to decide on this limit, whatever the interval says.
    pub fn is_premature_for(&self, limit: f64) -> bool {
        let is_plain =
            self.scale == Scale::Logarithmic && is_plain_at_a_glance(self.estimate.value, limit);
        self.is_glance && !is_plain
    }

    /// The interval that errs at its error rate on each side. `None` if it has no interval.
    pub fn deciding_interval(&self) -> Option<[f64; 2]> {
        self.estimate.ci95?;
        match self.rate {
            Some(rate) => Some(rate.interval(self.error_rate)),
            None => deciding_interval(&self.estimate, self.units, self.error_rate, self.scale),
        }
    }

    /// About how many units would put that interval clear of `limit`. `None` past any practical
    /// number.
    pub fn units_to_decide(&self, limit: f64) -> Option<usize> {
        match self.rate {
            Some(rate) => rate.items_to_decide(limit),
            None => units_to_decide(&self.estimate, self.units, limit, self.scale),
        }
    }
}
