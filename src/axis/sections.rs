//! What an axis is given to make its sections of a report, and what it gives back.

use super::Results;
use crate::document::frame::{Columns, Frame};
use crate::document::plot::{Body, Lines, Mark, Plot, Series};
use crate::document::{Cell, SideBySide};
use crate::stats::{Estimate, median};
use crate::wording::shortened;

/// For the y axis of a plot.
pub const MEAN_KLD_LABEL: &str = "mean KLD (nats, log scale)";

/// A candidate's results, or the floor's.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub name: &'a str,
    /// Its canonical spec.
    pub label: &'a str,
    pub results: &'a Results,
}

/// What a plot shows.
pub struct Lineup<'a> {
    pub candidates: Vec<Named<'a>>,
    pub floor: Option<Named<'a>>,
    /// Ends each caption, and says so where these are not all the candidates.
    pub caption_end: &'static str,
}

/// A plot with one curve for each side.
pub(super) struct CurvePlot {
    /// The stem of its files.
    pub name: &'static str,
    pub title: &'static str,
    pub x_label: &'static str,
    pub y_label: &'static str,
    pub how_to_read: &'static str,
    /// Without any series.
    pub axes: Lines,
}

/// The x and the y of each point.
pub(super) type Curve = Vec<(f64, Estimate)>;

/// The share of a category's width over which its points are spread.
const CATEGORY_SPREAD: f64 = 0.5;

impl Lineup<'_> {
    /// As [`Self::curves`], where x is no quantity. Each side's points lie beside the others'.
    pub(super) fn points_by_category(
        &self,
        plot: CurvePlot,
        curve_of: impl Fn(&Results) -> Option<Curve>,
    ) -> Option<Plot> {
        let mut plot = self.curves(plot, curve_of)?;
        if let Body::Lines(lines) = &mut plot.body {
            let sides = lines.series.len() as f64;
            for (place, series) in lines.series.iter_mut().enumerate() {
                series.mark = Mark::Points;
                let offset = CATEGORY_SPREAD * ((place as f64 + 0.5) / sides - 0.5);
                for point in &mut series.points {
                    point.x += offset;
                }
            }
        }
        Some(plot)
    }

    /// `None` if no candidate has any point.
    pub(super) fn curves(
        &self,
        plot: CurvePlot,
        curve_of: impl Fn(&Results) -> Option<Curve>,
    ) -> Option<Plot> {
        let mut series = Vec::new();
        for candidate in &self.candidates {
            if let Some(curve) = curve_of(candidate.results) {
                series.push(Series::new(candidate.name, Mark::Line, curve));
            }
        }
        if series.iter().all(|series| series.points.is_empty()) {
            return None;
        }
        let mut lines = Lines {
            series,
            ..plot.axes
        };
        if let Some(curve) = self.floor.and_then(|floor| curve_of(floor.results)) {
            add_floor(&mut lines, curve);
        }
        let caption = format!("{}{}", plot.how_to_read, self.caption_end);
        let body = Body::Lines(lines);
        Some(Plot::new(
            plot.name,
            plot.title,
            [plot.x_label, plot.y_label],
            caption,
            body,
        ))
    }
}

/// As a curve or, where that would squeeze the others, as its middle value.
fn add_floor(lines: &mut Lines, curve: Curve) {
    let values = Vec::from_iter(curve.iter().map(|(_, y)| y.value));
    if values.is_empty() {
        return;
    }
    let typical = median(values);
    if lines.is_far_below(typical) {
        lines.floor = Some(typical);
    } else {
        lines.series.push(Series::new("floor", Mark::Guide, curve));
    }
}

/// Answers of one candidate beside the reference's, which a page shows folded.
pub struct AnswerPairs {
    pub title: String,
    pub pairs: Vec<SideBySide>,
}

/// What a run's figures rest on.
pub struct Scope<'a> {
    pub candidates: Vec<&'a Results>,
    pub corpus_name: Option<&'a str>,
    pub n_predict: usize,
}

/// A table about one candidate, which a page shows folded.
pub struct DetailTable {
    pub title: String,
    pub head: &'static [&'static str],
    pub rows: Vec<Vec<Cell>>,
}

pub struct NamedFrame {
    /// The stem of its files.
    pub name: &'static str,
    pub frame: Frame,
}

/// A row of a frame: one unit of one side.
pub(super) struct UnitRow<'a, T> {
    side: Named<'a>,
    pub unit: &'a T,
}

pub(super) fn unit_rows<'a, T>(
    sides: &[Named<'a>],
    units_of: impl Fn(&'a Results) -> Option<&'a Vec<T>>,
) -> Vec<UnitRow<'a, T>> {
    let mut rows = Vec::new();
    for &side in sides {
        let units = units_of(side.results).into_iter().flatten();
        rows.extend(units.map(|unit| UnitRow { side, unit }));
    }
    rows
}

/// The columns that say whose each row is.
pub(super) fn side_columns<'a, T>(rows: &'a [UnitRow<'a, T>]) -> Columns<'a, UnitRow<'a, T>> {
    Columns::of(rows)
        .with("name", |row| row.side.name.to_string())
        .with("label", |row| row.side.label.to_string())
}

/// The last characters of a text, after an ellipsis if there were more.
pub(super) fn ending(text: &str, characters: usize) -> String {
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    reversed(&shortened(&reversed(text), characters))
}
