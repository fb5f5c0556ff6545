//! Points and lines, with intervals, a legend, and labels where there is room.

use super::scale::Scale;
use super::{Canvas, Frame, INK, Place, RULE, SOFT};
use crate::document::plot::{Lines, Mark};
use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

/// Okabe and Ito's colours, which people with any common colour blindness can tell apart. Shapes differ too.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x56, 0xb4, 0xe9),
];
const MOST_IN_LEGEND: usize = 12;
const MOST_LABELS: usize = 60;
/// A line of more points than this has a marker on only some of them.
const MOST_MARKERS: usize = 14;

/// Dots along a line, for labels to keep clear of.
fn footprint(from: Place, to: Place) -> impl Iterator<Item = Frame> {
    let steps = ((to.0 - from.0).hypot(to.1 - from.1) / 4.0).ceil();
    (0..steps as u32).map(move |step| {
        let share = f64::from(step) / steps;
        let (x, y) = (
            from.0 + share * (to.0 - from.0),
            from.1 + share * (to.1 - from.1),
        );
        Frame {
            left: x,
            top: y,
            right: x,
            bottom: y,
        }
    })
}

impl<B: DrawingBackend> Canvas<'_, B> {
    fn marker(&self, (x, y): Place, style: usize) -> Result<()> {
        let colour = COLOURS[style % COLOURS.len()].filled();
        let corners: &[Place] = match style % 7 {
            0 => {
                return self.draw(&Circle::new(
                    self.pixel((x, y)),
                    (4.0 * self.scale) as i32,
                    colour,
                ));
            }
            1 => &[(-4.0, -4.0), (4.0, -4.0), (4.0, 4.0), (-4.0, 4.0)],
            2 => &[(0.0, -5.0), (5.0, 4.0), (-5.0, 4.0)],
            3 => &[(0.0, -5.0), (5.0, 0.0), (0.0, 5.0), (-5.0, 0.0)],
            4 => &[(0.0, 5.0), (5.0, -4.0), (-5.0, -4.0)],
            5 => &[(5.0, 0.0), (-4.0, 5.0), (-4.0, -5.0)],
            _ => &[(-5.0, 0.0), (4.0, 5.0), (4.0, -5.0)],
        };
        self.draw(&Polygon::new(
            corners
                .iter()
                .map(|(dx, dy)| self.pixel((x + dx, y + dy)))
                .collect::<Vec<_>>(),
            colour,
        ))
    }

    /// Returns where the plot can start below it.
    fn legend(&self, entries: &[(&str, Option<usize>)], frame: Frame) -> Result<f64> {
        let (mut x, mut y) = (frame.left, frame.top + 10.0);
        let more = format!("and {} more", entries.len().saturating_sub(MOST_IN_LEGEND));
        for (index, (name, style)) in entries.iter().take(MOST_IN_LEGEND + 1).enumerate() {
            let name = self.fitted(
                if index == MOST_IN_LEGEND { &more } else { name },
                frame.right - frame.left - 30.0,
            );
            if x > frame.left && x + 20.0 + self.width(&name) > frame.right {
                (x, y) = (frame.left, y + 18.0);
            }
            match style {
                _ if index == MOST_IN_LEGEND => {}
                Some(style) => self.marker((x + 7.0, y), *style)?,
                None => self.path(&[(x, y), (x + 14.0, y)], SOFT, 1.0)?,
            }
            self.text(&name, (x + 19.0, y), HPos::Left, INK)?;
            x += 34.0 + self.width(&name);
        }
        Ok(if entries.is_empty() {
            frame.top + 10.0
        } else {
            y + 20.0
        })
    }

    pub(super) fn lines(&self, lines: &Lines, frame: Frame) -> Result<()> {
        let mut styles = 0..;
        let styled: Vec<_> = lines
            .series
            .iter()
            .filter(|series| !series.points.is_empty())
            .map(|series| {
                (
                    series,
                    if series.mark == Mark::Guide {
                        None
                    } else {
                        styles.next()
                    },
                )
            })
            .collect();
        let top = self.legend(
            &styled
                .iter()
                .filter(|(series, _)| !series.name.is_empty())
                .map(|(series, style)| (series.name.as_str(), *style))
                .collect::<Vec<_>>(),
            frame,
        )?;
        let points = || lines.series.iter().flat_map(|series| &series.points);
        // An interval that reaches down to nothing must not stretch a logarithmic axis.
        let heights = points()
            .flat_map(|point| {
                [
                    point.y.value,
                    point.y.high(),
                    if lines.log_y {
                        point.y.low().max(point.y.value / 10.0)
                    } else {
                        point.y.low()
                    },
                ]
            })
            .chain(lines.floor);
        let y_scale = if lines.log_y {
            Scale::logarithmic(heights)
        } else {
            Scale::linear(heights, 0.0)
        };
        let x_scale = Scale::linear(
            points()
                .map(|point| point.x)
                .chain(lines.x_ticks.iter().map(|tick| tick.0)),
            if lines.whole_x { 1.0 } else { 0.0 },
        );
        let margin = y_scale
            .ticks
            .iter()
            .map(|tick| self.width(&tick.1))
            .fold(0.0, f64::max)
            + 8.0;
        let frame = Frame {
            left: frame.left + margin,
            top,
            right: frame.right - 12.0,
            ..frame
        };
        let (across, up) = (
            |x| frame.left + x_scale.share(x) * (frame.right - frame.left),
            |y| frame.bottom - y_scale.share(y) * (frame.bottom - frame.top),
        );

        let mut taken = Vec::new();
        for (value, label) in &y_scale.ticks {
            self.path(
                &[(frame.left, up(*value)), (frame.right, up(*value))],
                RULE,
                1.0,
            )?;
            self.text(label, (frame.left - 6.0, up(*value)), HPos::Right, SOFT)?;
        }
        if let Some(floor) = lines.floor {
            self.rectangle(
                Frame {
                    top: up(floor),
                    ..frame
                },
                SOFT.mix(0.16),
            )?;
            let (y, name) = (
                (up(floor) + 9.0).min(frame.bottom - 8.0),
                "floor: rounding alone",
            );
            self.text(name, (frame.left + 6.0, y), HPos::Left, SOFT)?;
            taken.push(Frame {
                left: frame.left,
                top: y - 7.0,
                right: frame.left + 8.0 + self.width(name),
                bottom: y + 7.0,
            });
        }
        let x_ticks = if lines.x_ticks.is_empty() {
            &x_scale.ticks
        } else {
            &lines.x_ticks
        };
        x_ticks.iter().try_for_each(|(x, _)| {
            self.path(
                &[(across(*x), frame.bottom), (across(*x), frame.bottom + 4.0)],
                SOFT,
                1.0,
            )
        })?;
        self.x_labels(
            x_ticks.iter().map(|(x, label)| (across(*x), label.clone())),
            frame,
        )?;
        self.path(
            &[(frame.left, frame.bottom), (frame.right, frame.bottom)],
            SOFT,
            1.0,
        )?;

        let mut labels = Vec::new();
        for (series, style) in styled.iter().rev() {
            let (colour, places) = (
                style.map_or(SOFT, |style| COLOURS[style % COLOURS.len()]),
                series
                    .points
                    .iter()
                    .map(|point| (across(point.x), up(point.y.value)))
                    .collect::<Vec<_>>(),
            );
            if series.mark != Mark::Points {
                self.path(&places, colour, if style.is_some() { 2.0 } else { 1.0 })?;
            }
            let Some(style) = *style else {
                taken.extend(
                    places
                        .windows(2)
                        .flat_map(|ends| footprint(ends[0], ends[1])),
                );
                continue;
            };
            let stride = if series.mark == Mark::Points {
                1
            } else {
                places.len().div_ceil(MOST_MARKERS)
            };
            for (point, &(x, y)) in series.points.iter().zip(&places).step_by(stride) {
                self.path(
                    &[(x, up(point.y.low())), (x, up(point.y.high()))],
                    colour,
                    1.0,
                )?;
                self.marker((x, y), style)?;
                taken.push(Frame {
                    left: x - 4.0,
                    top: y - 4.0,
                    right: x + 4.0,
                    bottom: y + 4.0,
                });
                labels.extend(
                    point
                        .label
                        .as_ref()
                        .map(|(rank, text)| (*rank, text, (x, y))),
                );
            }
        }
        labels.sort_by_key(|label| label.0);
        labels
            .into_iter()
            .take(MOST_LABELS)
            .try_for_each(|(_, text, place)| self.label(text, place, frame, &mut taken))
    }

    /// Beside its point, on the first side that is free. With none free it is left out.
    fn label(&self, text: &str, (x, y): Place, frame: Frame, taken: &mut Vec<Frame>) -> Result<()> {
        let text = self.fitted(text, (frame.right - frame.left) / 2.0);
        let width = self.width(&text);
        let corners = [
            (8.0, -4.0),
            (-8.0 - width, 4.0),
            (5.0, -12.0),
            (-5.0 - width, 12.0),
            (5.0, 12.0),
            (-5.0 - width, -12.0),
            (-8.0 - width, 0.0),
        ];
        let is_free = |spot: &Frame| {
            let is_inside = spot.left >= frame.left
                && spot.right <= frame.right + 10.0
                && spot.top >= frame.top - 8.0
                && spot.bottom <= frame.bottom;
            is_inside
                && taken.iter().all(|other| {
                    spot.right <= other.left
                        || other.right <= spot.left
                        || spot.bottom <= other.top
                        || other.bottom <= spot.top
                })
        };
        let Some(spot) = corners
            .map(|(dx, dy)| Frame {
                left: x + dx,
                top: y + dy - 7.0,
                right: x + dx + width,
                bottom: y + dy + 7.0,
            })
            .into_iter()
            .find(is_free)
        else {
            return Ok(());
        };
        taken.push(spot);
        // Anchored at the end nearer to the point, since a browser's font may be narrower.
        if spot.left < x {
            self.text(&text, (spot.right, spot.top + 7.0), HPos::Right, INK)
        } else {
            self.text(&text, (spot.left, spot.top + 7.0), HPos::Left, INK)
        }
    }
}
