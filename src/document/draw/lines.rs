//! Points and lines, with intervals, a legend, and labels where there is room.

use super::Target;
use super::canvas::{AxisLabel, Canvas, HALF_LINE, INK, LABEL_GAP, RULE, SOFT};
use super::geometry::{Place, Rect};
use super::labels::Labels;
use super::legend::{self, Symbol};
use super::scale::Scale;
use super::series_style::{MARKER_RADIUS, SeriesStyle};
use crate::document::TWO_DIGITS;
use crate::document::plot::{Lines, Mark, Point, Series};
use anyhow::Result;
use plotters::prelude::{Color, DrawingBackend};
use plotters::style::text_anchor::HPos;

/// A line of more points than this has a marker on only some of them.
const MOST_MARKERS: usize = 14;
const LINE_WIDTH: f64 = 2.0;
const GUIDE_WIDTH: f64 = 1.0;
const TICK_LENGTH: f64 = 4.0;
/// The room between the widest label of the y axis and the plot area.
const Y_LABEL_MARGIN: f64 = 8.0;
const RIGHT_MARGIN: f64 = 12.0;
const FLOOR_NAME: &str = "floor: rounding alone";
const FLOOR_OPACITY: f64 = 0.16;
const RING_RADIUS: f64 = 2.0 * MARKER_RADIUS + 1.0;

/// Draws the legend, the axes and every series into `room`.
pub fn draw(
    canvas: &Canvas<impl DrawingBackend>,
    lines: &Lines,
    room: Rect,
) -> Result<Vec<Target>> {
    let all_series = with_styles(&lines.series);
    let mut entries = legend_entries(&all_series);
    if let Some(floor) = lines.floor.filter(|&floor| lines.is_far_below(floor)) {
        entries.push(legend::Entry {
            name: format!("(rounding alone: {}, off the scale)", TWO_DIGITS(floor)),
            symbol: Symbol::Nothing,
        });
    }
    let below_legend = legend::draw(canvas, entries, room)?;
    let chart = Chart::new(
        canvas,
        lines,
        Rect {
            top: below_legend,
            ..room
        },
    );

    let mut labels = Labels::default();
    chart.draw_y_axis()?;
    if let Some(floor) = floor_in_view(lines) {
        chart.draw_floor(floor, &mut labels)?;
    }
    chart.draw_x_axis()?;
    chart.draw_limits(lines, &mut labels)?;
    let mut targets = Vec::new();
    // The first series is drawn last, so that it lies on top.
    for &StyledSeries { series, style } in all_series.iter().rev() {
        match style {
            Some(style) => targets.extend(chart.draw_series(series, style, &mut labels)?),
            None => chart.draw_guide(series, &mut labels)?,
        }
    }
    labels.draw(canvas, chart.area)?;
    Ok(targets)
}

fn floor_in_view(lines: &Lines) -> Option<f64> {
    lines.floor.filter(|&floor| !lines.is_far_below(floor))
}

struct StyledSeries<'a> {
    series: &'a Series,
    /// `None` for a guide.
    style: Option<SeriesStyle>,
}

/// Deals out the styles in order, to the series that have points.
fn with_styles(all_series: &[Series]) -> Vec<StyledSeries<'_>> {
    let mut styles = (0..).map(SeriesStyle::nth);
    let mut styled = Vec::new();
    for series in all_series.iter().filter(|series| !series.points.is_empty()) {
        let style = match series.mark {
            Mark::Guide => None,
            Mark::Points | Mark::Line => styles.next(),
        };
        styled.push(StyledSeries { series, style });
    }
    styled
}

fn legend_entries(all_series: &[StyledSeries]) -> Vec<legend::Entry> {
    let entry = |styled: &StyledSeries| legend::Entry {
        name: styled.series.name.clone(),
        symbol: styled.style.map_or(Symbol::GuideLine, Symbol::Marker),
    };
    all_series
        .iter()
        .filter(|styled| !styled.series.name.is_empty())
        .map(entry)
        .collect()
}

/// A scale that holds every point and named tick.
fn x_scale(lines: &Lines) -> Scale {
    let mut values: Vec<f64> = lines.points().map(|point| point.x).collect();
    values.extend(
        lines
            .x_ticks
            .iter()
            .chain(&lines.x_limit)
            .map(|tick| tick.value),
    );
    let least_step = if lines.whole_x { 1.0 } else { 0.0 };
    let mut scale = Scale::linear(&values, least_step);
    if !lines.x_ticks.is_empty() {
        scale.ticks = lines.x_ticks.clone();
    }
    scale
}

/// A scale that holds every point with its interval, and the floor.
fn y_scale(lines: &Lines) -> Scale {
    let mut values = Vec::new();
    for Point { y, .. } in lines.points() {
        // An interval that reaches down to nothing must not stretch a logarithmic axis.
        let low = if lines.log_y {
            y.low().max(y.value / 10.0)
        } else {
            y.low()
        };
        values.extend([y.value, y.high(), low]);
    }
    values.extend(floor_in_view(lines));
    values.extend(lines.y_limit.iter().map(|limit| limit.value));
    if lines.log_y {
        Scale::logarithmic(&values)
    } else {
        Scale::linear(&values, 0.0)
    }
}

/// The area between the axes, with the scales that place values in it.
struct Chart<'a, B: DrawingBackend> {
    canvas: &'a Canvas<B>,
    area: Rect,
    x_scale: Scale,
    y_scale: Scale,
}

impl<'a, B: DrawingBackend> Chart<'a, B> {
    fn new(canvas: &'a Canvas<B>, lines: &Lines, room: Rect) -> Self {
        let y_scale = y_scale(lines);
        let y_labels = y_scale.ticks.iter().map(|tick| &tick.label);
        let left_margin = canvas.widest(y_labels) + Y_LABEL_MARGIN;
        Self {
            canvas,
            area: Rect {
                left: room.left + left_margin,
                right: room.right - RIGHT_MARGIN,
                ..room
            },
            x_scale: x_scale(lines),
            y_scale,
        }
    }

    fn x_of(&self, value: f64) -> f64 {
        self.area.left + self.x_scale.share(value) * self.area.width()
    }

    fn y_of(&self, value: f64) -> f64 {
        self.area.bottom - self.y_scale.share(value) * self.area.height()
    }

    fn place_of(&self, point: &Point) -> Place {
        Place::new(self.x_of(point.x), self.y_of(point.y.value))
    }

    fn places_of(&self, series: &Series) -> Vec<Place> {
        let points = series.points.iter();
        points.map(|point| self.place_of(point)).collect()
    }

    /// A grid line and a label for each tick.
    fn draw_y_axis(&self) -> Result<()> {
        let canvas = self.canvas;
        for tick in &self.y_scale.ticks {
            let start = Place::new(self.area.left, self.y_of(tick.value));
            let end = Place::new(self.area.right, start.y);
            canvas.hairline(start, end, RULE)?;
            canvas.text(&tick.label, start.moved(-LABEL_GAP, 0.0), HPos::Right, SOFT)?;
        }
        Ok(())
    }

    fn draw_x_axis(&self) -> Result<()> {
        let canvas = self.canvas;
        let y = self.area.bottom;
        for tick in &self.x_scale.ticks {
            let top = Place::new(self.x_of(tick.value), y);
            canvas.hairline(top, top.moved(0.0, TICK_LENGTH), SOFT)?;
        }
        let labels = self.x_scale.ticks.iter().map(|tick| AxisLabel {
            x: self.x_of(tick.value),
            text: tick.label.clone(),
        });
        canvas.x_labels(labels, y)?;

        let start = Place::new(self.area.left, y);
        let end = Place::new(self.area.right, y);
        canvas.hairline(start, end, SOFT)
    }

    /// Shades everything below `floor`, and names the band.
    fn draw_floor(&self, floor: f64, labels: &mut Labels) -> Result<()> {
        let canvas = self.canvas;
        let band = Rect {
            top: self.y_of(floor),
            ..self.area
        };
        canvas.rectangle(band, SOFT.mix(FLOOR_OPACITY))?;

        // Just inside the band, but above the x axis however thin the band is.
        let y = (band.top + 9.0).min(band.bottom - 8.0);
        let start = Place::new(band.left + LABEL_GAP, y);
        self.write_clear(FLOOR_NAME, start, labels)
    }

    /// Writes a text from `start` on, which labels then avoid.
    fn write_clear(&self, text: &str, start: Place, labels: &mut Labels) -> Result<()> {
        labels.keep_clear_of(Rect {
            left: start.x,
            top: start.y - HALF_LINE,
            right: start.x + self.canvas.text_width(text),
            bottom: start.y + HALF_LINE,
        });
        self.canvas.text(text, start, HPos::Left, SOFT)
    }

    /// A named line of dashes at each limit.
    fn draw_limits(&self, lines: &Lines, labels: &mut Labels) -> Result<()> {
        let area = self.area;
        let mut ends = Vec::new();
        if let Some(limit) = &lines.x_limit {
            let x = self.x_of(limit.value);
            let width = self.canvas.text_width(&limit.label) + 2.0 * LABEL_GAP;
            let left = if x + width > area.right { x - width } else { x };
            self.write_clear(
                &limit.label,
                Place::new(left + LABEL_GAP, area.top + HALF_LINE),
                labels,
            )?;
            ends.push([Place::new(x, area.top), Place::new(x, area.bottom)]);
        }
        if let Some(limit) = &lines.y_limit {
            let y = self.y_of(limit.value);
            let left = area.right - self.canvas.text_width(&limit.label);
            self.write_clear(&limit.label, Place::new(left, y - HALF_LINE - 1.0), labels)?;
            ends.push([Place::new(area.left, y), Place::new(area.right, y)]);
        }
        for [from, to] in ends {
            self.canvas.dashes(from, to, INK)?;
            labels.keep_clear_of_line(from, to);
        }
        Ok(())
    }

    fn draw_guide(&self, series: &Series, labels: &mut Labels) -> Result<()> {
        let places = self.places_of(series);
        self.canvas.path(&places, SOFT, GUIDE_WIDTH)?;
        for &[from, to] in places.array_windows() {
            labels.keep_clear_of_line(from, to);
        }
        Ok(())
    }

    fn draw_series<'s>(
        &self,
        series: &'s Series,
        style: SeriesStyle,
        labels: &mut Labels<'s>,
    ) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        let mut stride = 1;
        if series.mark == Mark::Line {
            let places = self.places_of(series);
            self.canvas.path(&places, style.colour, LINE_WIDTH)?;
            stride = places.len().div_ceil(MOST_MARKERS);
        }
        for point in series.points.iter().step_by(stride) {
            let place = self.place_of(point);
            let low = Place::new(place.x, self.y_of(point.y.low()));
            let high = Place::new(place.x, self.y_of(point.y.high()));
            self.canvas.hairline(low, high, style.colour)?;
            style.draw_marker(self.canvas, place)?;

            if point.is_chosen {
                self.canvas.ring(place, RING_RADIUS, INK)?;
                labels.keep_text_clear_of(Rect::around(place, RING_RADIUS));
            }
            labels.add_marker(place, point.label.as_ref());
            let subject = point.subject.as_ref().unwrap_or(&series.name);
            if !subject.is_empty() {
                targets.push(Target {
                    place,
                    subject: subject.clone(),
                    value: point.y,
                });
            }
        }
        Ok(targets)
    }
}
