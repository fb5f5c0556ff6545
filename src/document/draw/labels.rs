//! Labels where they cover nothing else, each with a line to its own marker.

use super::canvas::{Canvas, HALF_LINE, INK, SOFT};
use super::geometry::{Place, Rect};
use super::series_style::MARKER_RADIUS;
use crate::document::plot::Label;
use anyhow::Result;
use plotters::prelude::DrawingBackend;
use plotters::style::text_anchor::HPos;

const MOST_LABELS: usize = 60;
/// The distance between the dots that stand for a line when labels keep clear of it.
const DOT_SPACING: f64 = 3.0;
/// How far from its marker a label may start, the best first.
const DISTANCES: [f64; 5] = [15.0, 22.0, 32.0, 46.0, 64.0];
/// In which directions, as degrees clockwise from the right.
const DIRECTIONS: [f64; 12] = [
    -30.0, 150.0, 0.0, 180.0, -60.0, 120.0, 30.0, -150.0, 60.0, -120.0, -85.0, 95.0,
];
/// Between a label and the end of its line.
const GAP: f64 = 2.0;

/// A label, and the place of the point that it belongs to.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    label: &'a Label,
    marker: Place,
}

/// Where a label could go.
struct Spot {
    text: Rect,
    /// From the marker's edge to the text.
    line: [Place; 2],
}

impl Spot {
    fn new(marker: Place, distance: f64, degrees: f64, width: f64) -> Self {
        let (down, right) = degrees.to_radians().sin_cos();
        let towards = |length: f64| marker.moved(length * right, length * down);
        let end = towards(distance);
        let left = if right > 0.0 {
            end.x + GAP
        } else {
            end.x - GAP - width
        };
        Self {
            text: Rect {
                left,
                top: end.y - HALF_LINE,
                right: left + width,
                bottom: end.y + HALF_LINE,
            },
            line: [towards(MARKER_RADIUS), end],
        }
    }

    fn dots(&self) -> impl Iterator<Item = Rect> + use<> {
        dots(self.line[0], self.line[1])
    }
}

fn dots(from: Place, to: Place) -> impl Iterator<Item = Rect> {
    let places = from.steps_to(to, DOT_SPACING).into_iter();
    places.map(|place| Rect::around(place, 0.5))
}

/// Collects labels, and what they must keep clear of, while a plot is drawn.
#[derive(Default)]
pub struct Labels<'a> {
    wanted: Vec<Wanted<'a>>,
    markers: Vec<Place>,
    /// What neither a label nor its line may cross.
    taken: Vec<Rect>,
    /// What only its line may cross.
    strokes: Vec<Rect>,
}

impl<'a> Labels<'a> {
    pub fn add_marker(&mut self, marker: Place, label: Option<&'a Label>) {
        self.markers.push(marker);
        self.wanted
            .extend(label.map(|label| Wanted { label, marker }));
    }

    pub fn keep_clear_of(&mut self, rect: Rect) {
        self.taken.push(rect);
    }

    pub fn keep_clear_of_line(&mut self, from: Place, to: Place) {
        self.strokes.extend(dots(from, to));
    }

    /// Lines may still lead into it.
    pub fn keep_text_clear_of(&mut self, rect: Rect) {
        self.strokes.push(rect);
    }

    /// Writes each label on the first spot that is free. With none free it is left out.
    pub fn draw(mut self, canvas: &Canvas<impl DrawingBackend>, plot_area: Rect) -> Result<()> {
        // A label may reach into the margins that hold nothing else.
        let allowed = Rect {
            top: plot_area.top - 8.0,
            right: plot_area.right + 10.0,
            ..plot_area
        };
        let mut wanted = std::mem::take(&mut self.wanted);
        wanted.sort_by_key(|wanted| wanted.label.rank);
        for Wanted { label, marker } in wanted.into_iter().take(MOST_LABELS) {
            let text = canvas.fitted(&label.text, 0.6 * plot_area.width());
            let mut spots = spots_around(marker, canvas.text_width(&text));
            let is_free = |spot: &Spot| allowed.contains(&spot.text) && self.is_free(spot, marker);
            if let Some(spot) = spots.find(is_free) {
                write_label(canvas, &text, &spot)?;
                self.taken.extend(spot.dots());
                self.taken.push(spot.text);
            }
        }
        Ok(())
    }

    fn is_free(&self, spot: &Spot, own: Place) -> bool {
        let is_untaken = |rect: &Rect| self.taken.iter().all(|other| rect.is_clear_of(other));
        let spares_marker = |&marker: &Place| {
            let clearance = spot.text.nearest_to(marker).distance_to(marker);
            clearance > MARKER_RADIUS + GAP
        };
        // A line that passed nearer to another marker than to its own would seem to point there.
        let leads_to_own = |dot: Rect| {
            let place = dot.centre();
            let least = place.distance_to(own).min(MARKER_RADIUS + GAP) - 0.01;
            self.markers
                .iter()
                .all(|&marker| place.distance_to(marker) >= least)
        };
        is_untaken(&spot.text)
            && self.markers.iter().all(spares_marker)
            && self.strokes.iter().all(|dot| spot.text.is_clear_of(dot))
            && spot.dots().all(|dot| is_untaken(&dot) && leads_to_own(dot))
    }
}

fn spots_around(marker: Place, width: f64) -> impl Iterator<Item = Spot> {
    DISTANCES.into_iter().flat_map(move |distance| {
        DIRECTIONS.map(|degrees| Spot::new(marker, distance, degrees, width))
    })
}

/// The text is anchored at its line's end, since a browser's font may be narrower.
fn write_label(canvas: &Canvas<impl DrawingBackend>, text: &str, spot: &Spot) -> Result<()> {
    let [start, end] = spot.line;
    canvas.hairline(start, end, SOFT)?;
    if spot.text.left < end.x {
        canvas.text(text, Place::new(spot.text.right, end.y), HPos::Right, INK)
    } else {
        canvas.text(text, Place::new(spot.text.left, end.y), HPos::Left, INK)
    }
}
