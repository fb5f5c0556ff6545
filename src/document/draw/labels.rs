//! Labels beside points, wherever they cover nothing else.

use super::canvas::{Canvas, HALF_LINE, INK};
use super::geometry::{Place, Rect};
use crate::document::plot::Label;
use anyhow::Result;
use plotters::prelude::DrawingBackend;
use plotters::style::text_anchor::HPos;

const MOST_LABELS: usize = 60;
/// The distance between the dots that stand for a line when labels keep clear of it.
const DOT_SPACING: f64 = 4.0;

/// A label, and the place of the point that it belongs to.
struct Wanted<'a> {
    label: &'a Label,
    point: Place,
}

/// Collects labels, and what they must keep clear of, while a plot is drawn.
#[derive(Default)]
pub struct Labels<'a> {
    wanted: Vec<Wanted<'a>>,
    taken: Vec<Rect>,
}

impl<'a> Labels<'a> {
    pub fn add(&mut self, label: &'a Label, point: Place) {
        self.wanted.push(Wanted { label, point });
    }

    pub fn keep_clear_of(&mut self, rect: Rect) {
        self.taken.push(rect);
    }

    pub fn keep_clear_of_line(&mut self, from: Place, to: Place) {
        let right = to.x - from.x;
        let down = to.y - from.y;
        let dots = (right.hypot(down) / DOT_SPACING).ceil();
        for dot in 0..dots as u32 {
            let share = f64::from(dot) / dots;
            let place = from.moved(share * right, share * down);
            self.keep_clear_of(Rect::around(place, 0.0));
        }
    }

    /// Writes each label on the first side of its point that is free. With none free it is left
    /// out.
    pub fn draw(mut self, canvas: &Canvas<impl DrawingBackend>, plot_area: Rect) -> Result<()> {
        // A label may reach into the margins that hold nothing else.
        let allowed = Rect {
            top: plot_area.top - 8.0,
            right: plot_area.right + 10.0,
            ..plot_area
        };
        self.wanted.sort_by_key(|wanted| wanted.label.rank);
        for &Wanted { label, point } in self.wanted.iter().take(MOST_LABELS) {
            let text = canvas.fitted(&label.text, plot_area.width() / 2.0);
            let is_free = |spot: &Rect| {
                allowed.contains(spot) && self.taken.iter().all(|other| spot.is_clear_of(other))
            };
            let spots = spots_beside(point, canvas.text_width(&text));
            if let Some(spot) = spots.into_iter().find(is_free) {
                write_label(canvas, &text, spot, point)?;
                self.taken.push(spot);
            }
        }
        Ok(())
    }
}

/// The spots that a label of this width could take, the best first.
fn spots_beside(point: Place, width: f64) -> [Rect; 7] {
    let starting_at = |start: Place| Rect {
        left: start.x,
        top: start.y - HALF_LINE,
        right: start.x + width,
        bottom: start.y + HALF_LINE,
    };
    let to_the_right = |gap: f64, down: f64| starting_at(point.moved(gap, down));
    let to_the_left = |gap: f64, down: f64| starting_at(point.moved(-gap - width, down));
    [
        to_the_right(8.0, -4.0),
        to_the_left(8.0, 4.0),
        to_the_right(5.0, -12.0),
        to_the_left(5.0, 12.0),
        to_the_right(5.0, 12.0),
        to_the_left(5.0, -12.0),
        to_the_left(8.0, 0.0),
    ]
}

/// The text is anchored at the end nearer to its point, since a browser's font may be narrower.
fn write_label(
    canvas: &Canvas<impl DrawingBackend>,
    text: &str,
    spot: Rect,
    point: Place,
) -> Result<()> {
    let y = spot.top + HALF_LINE;
    if spot.left < point.x {
        canvas.text(text, Place::new(spot.right, y), HPos::Right, INK)
    } else {
        canvas.text(text, Place::new(spot.left, y), HPos::Left, INK)
    }
}
