//! Draws a plot on any of plotters' backends. Places and sizes are in CSS pixels.

mod canvas;
mod geometry;
mod heat;
mod labels;
mod legend;
mod lines;
mod scale;
mod series_style;
mod target;

pub use target::Target;

use super::plot::{Body, Plot, Size};
use anyhow::Result;
use canvas::{Canvas, INK, TEXT_SIZE};
use geometry::{Place, Rect};
use plotters::coord::Shift;
use plotters::prelude::{DrawingArea, DrawingBackend, FontTransform, WHITE};
use plotters::style::text_anchor::HPos;

/// The room that a plot in a file of its own needs for its title.
pub const TITLE_HEIGHT: u32 = 36;
const TITLE_SIZE: f64 = 16.0;
/// The margins to the left and right of the title, and of the rest, in a file.
const TITLE_MARGIN: f64 = 12.0;
const FILE_MARGIN: f64 = 8.0;
/// The room for the y axis's name.
const LEFT_MARGIN: f64 = 22.0;
/// The room for the x axis's name, and for the labels of its ticks.
const BOTTOM_MARGIN: f64 = 46.0;

/// Fills `area`, which has `scale` of its own pixels to a CSS pixel, with the plot.
pub fn plot<B: DrawingBackend>(
    plot: &Plot,
    size: Size,
    area: DrawingArea<B, Shift>,
    scale: f64,
) -> Result<Vec<Target>> {
    let canvas = Canvas::new(area, scale)?;
    let room = match size {
        Size::File => background_and_title(&canvas, &plot.title)?,
        Size::Wide | Size::Narrow => canvas.bounds(),
    };
    let room = axis_names(&canvas, plot, room)?;
    let mut targets = Vec::new();
    match &plot.body {
        Body::Lines(body) => targets = lines::draw(&canvas, body, room)?,
        Body::Heat(body) => heat::draw(&canvas, body, room)?,
    }
    canvas.finish()?;
    Ok(targets)
}

/// Draws what a page would otherwise supply, and returns the room that is left.
fn background_and_title(canvas: &Canvas<impl DrawingBackend>, title: &str) -> Result<Rect> {
    let bounds = canvas.bounds();
    canvas.rectangle(bounds, WHITE)?;

    // Text is measured at the usual size, so the larger title is fitted into less room.
    let title_room = (bounds.right - 2.0 * TITLE_MARGIN) * TEXT_SIZE / TITLE_SIZE;
    let title = canvas.fitted(title, title_room);
    let style = canvas.font(TITLE_SIZE).color(&INK);
    canvas.styled_text(&title, Place::new(TITLE_MARGIN, 20.0), HPos::Left, style)?;
    Ok(Rect {
        left: FILE_MARGIN,
        top: f64::from(TITLE_HEIGHT),
        right: bounds.right - FILE_MARGIN,
        bottom: bounds.bottom,
    })
}

/// Names the axes along the bottom and the left, and returns the room that is left.
fn axis_names(canvas: &Canvas<impl DrawingBackend>, plot: &Plot, room: Rect) -> Result<Rect> {
    let centre = room.centre();

    let x_name = canvas.fitted(&plot.x_label, room.right - 10.0);
    let below = Place::new(centre.x, room.bottom - 12.0);
    canvas.text(&x_name, below, HPos::Center, INK)?;

    let y_name = canvas.fitted(&plot.y_label, room.height() - 20.0);
    let beside = Place::new(room.left + 9.0, centre.y);
    let upright = canvas.font(TEXT_SIZE).transform(FontTransform::Rotate270);
    canvas.styled_text(&y_name, beside, HPos::Center, upright.color(&INK))?;

    Ok(Rect {
        left: room.left + LEFT_MARGIN,
        bottom: room.bottom - BOTTOM_MARGIN,
        ..room
    })
}
