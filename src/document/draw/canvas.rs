//! Shapes and text in CSS pixels, on one of plotters' drawing areas.

use super::geometry::{Place, Rect};
use crate::wording::{printable, shortened};
use anyhow::{Result, anyhow, ensure};
use plotters::coord::Shift;
use plotters::element::{Drawable, PointCollection};
use plotters::prelude::*;
use plotters::style::register_font;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use std::sync::LazyLock;

// The page's style sheet restyles these, and the first colour of the series, by their values.
/// The colour of text.
pub const INK: RGBColor = RGBColor(0x1b, 0x1f, 0x24);
/// The colour of axes, their labels and guides.
pub const SOFT: RGBColor = RGBColor(0x59, 0x63, 0x6e);
/// The colour of grid lines and empty cells.
pub const RULE: RGBColor = RGBColor(0xdf, 0xe3, 0xe8);

/// The usual font size.
pub const TEXT_SIZE: f64 = 12.0;
/// Half the height of a line of text at that size.
pub const HALF_LINE: f64 = 7.0;
/// The room between a label and what it labels, or the next label.
pub const LABEL_GAP: f64 = 6.0;

const DASH_LENGTH: f64 = 5.0;
const FONT_FAMILY: &str = "sans-serif";
/// plotters takes a line's height, which its SVG backend divides by this to get the font size.
const LINE_HEIGHT: f64 = 1.24;
/// No plot has room for a longer text, and each length that is tried must be measured.
const MOST_CHARACTERS: usize = 200;

/// A drawing area on which places and sizes are in CSS pixels, whatever its own resolution.
pub struct Canvas<B: DrawingBackend> {
    area: DrawingArea<B, Shift>,
    /// The area's pixels to a CSS pixel.
    scale: f64,
}

/// A text to centre under a place on the x axis.
pub struct AxisLabel {
    pub x: f64,
    pub text: String,
}

impl<B: DrawingBackend> Canvas<B> {
    pub fn new(area: DrawingArea<B, Shift>, scale: f64) -> Result<Self> {
        static HAS_FONT: LazyLock<bool> = LazyLock::new(|| {
            register_font(FONT_FAMILY, FontStyle::Normal, dejavu::sans::regular()).is_ok()
        });
        ensure!(*HAS_FONT, "the built-in font cannot be read");
        Ok(Self { area, scale })
    }

    /// Completes the output of the area's backend.
    pub fn finish(self) -> Result<()> {
        self.area.present().map_err(cannot_draw)
    }

    /// The whole canvas.
    pub fn bounds(&self) -> Rect {
        let (width, height) = self.area.dim_in_pixel();
        Rect {
            left: 0.0,
            top: 0.0,
            right: f64::from(width) / self.scale,
            bottom: f64::from(height) / self.scale,
        }
    }

    /// A filled rectangle.
    pub fn rectangle(&self, rect: Rect, colour: impl Color) -> Result<()> {
        let top_left = self.pixel(Place::new(rect.left, rect.top));
        let bottom_right = self.pixel(Place::new(rect.right, rect.bottom));
        self.draw(&Rectangle::new([top_left, bottom_right], colour.filled()))
    }

    /// A filled circle.
    pub fn circle(&self, centre: Place, radius: f64, colour: RGBColor) -> Result<()> {
        let radius = (radius * self.scale) as i32;
        self.draw(&Circle::new(self.pixel(centre), radius, colour.filled()))
    }

    /// A circle's outline.
    pub fn ring(&self, centre: Place, radius: f64, colour: RGBColor) -> Result<()> {
        let radius = (radius * self.scale) as i32;
        let style = colour.stroke_width((2.0 * self.scale) as u32);
        self.draw(&Circle::new(self.pixel(centre), radius, style))
    }

    /// A straight line of dashes.
    pub fn dashes(&self, from: Place, to: Place, colour: RGBColor) -> Result<()> {
        for dash in from.steps_to(to, DASH_LENGTH).chunks_exact(2) {
            self.hairline(dash[0], dash[1], colour)?;
        }
        Ok(())
    }

    /// A filled polygon.
    pub fn polygon(&self, corners: &[Place], colour: RGBColor) -> Result<()> {
        self.draw(&Polygon::new(self.pixels(corners), colour.filled()))
    }

    /// A straight line, one pixel wide.
    pub fn hairline(&self, from: Place, to: Place, colour: RGBColor) -> Result<()> {
        self.path(&[from, to], colour, 1.0)
    }

    /// A line through all the places.
    pub fn path(&self, places: &[Place], colour: RGBColor, width: f64) -> Result<()> {
        let style = colour.stroke_width((width * self.scale) as u32);
        // Segment by segment in a bitmap, where plotters' wide lines grow spikes at sharp corners.
        let is_bitmap = self.scale > 1.0;
        let places_at_once = if is_bitmap { 2 } else { places.len().max(1) };
        for part in places.windows(places_at_once) {
            self.draw(&PathElement::new(self.pixels(part), style))?;
        }
        Ok(())
    }

    /// The built-in font at a size.
    pub fn font(&self, size: f64) -> FontDesc<'static> {
        (FONT_FAMILY, size * LINE_HEIGHT * self.scale).into_font()
    }

    /// The width of a text at the usual size.
    pub fn text_width(&self, text: &str) -> f64 {
        match self.font(TEXT_SIZE).box_size(&printable(text)) {
            Ok((width, _height)) => f64::from(width) / self.scale,
            Err(_) => 0.0,
        }
    }

    /// The width of the widest text at the usual size, or 0 if there is none.
    pub fn widest<'a>(&self, texts: impl IntoIterator<Item = &'a String>) -> f64 {
        let widths = texts.into_iter().map(|text| self.text_width(text));
        widths.fold(0.0, f64::max)
    }

    /// The text, shortened until it is no wider than `room` at the usual size.
    pub fn fitted(&self, text: &str, room: f64) -> String {
        let text = printable(text);
        let longest = text.chars().count().min(MOST_CHARACTERS);
        (1..=longest)
            .rev()
            .map(|length| shortened(&text, length))
            .find(|shown| self.text_width(shown) <= room)
            .unwrap_or_default()
    }

    /// Text at the usual size. `anchor` says whether its start, middle or end lies at `place`.
    pub fn text(&self, text: &str, place: Place, anchor: HPos, colour: RGBColor) -> Result<()> {
        self.styled_text(text, place, anchor, self.font(TEXT_SIZE).color(&colour))
    }

    /// As [`Self::text`], in any size or direction.
    pub fn styled_text(
        &self,
        text: &str,
        place: Place,
        anchor: HPos,
        style: TextStyle,
    ) -> Result<()> {
        let style = style.pos(Pos::new(anchor, VPos::Center));
        self.draw(&Text::new(printable(text), self.pixel(place), style))
    }

    /// Writes labels below an axis at height `axis_y`, centred under their places or as near as the
    /// edge allows. One that would touch the one before is left out.
    pub fn x_labels(&self, labels: impl Iterator<Item = AxisLabel>, axis_y: f64) -> Result<()> {
        let edge = self.bounds().right;
        let y = axis_y + 2.0 * HALF_LINE;
        let mut previous_end = f64::MIN;
        for label in labels {
            let half_width = self.text_width(&label.text) / 2.0;
            let x = label.x.min(edge - half_width - 1.0);
            if x - half_width > previous_end + LABEL_GAP {
                self.text(&label.text, Place::new(x, y), HPos::Center, SOFT)?;
                previous_end = x + half_width;
            }
        }
        Ok(())
    }

    fn pixel(&self, place: Place) -> (i32, i32) {
        let x = (place.x * self.scale).round() as i32;
        let y = (place.y * self.scale).round() as i32;
        (x, y)
    }

    fn pixels(&self, places: &[Place]) -> Vec<(i32, i32)> {
        places.iter().map(|&place| self.pixel(place)).collect()
    }

    fn draw<E>(&self, element: &E) -> Result<()>
    where
        E: Drawable<B>,
        for<'b> &'b E: PointCollection<'b, (i32, i32)>,
    {
        self.area.draw(element).map_err(cannot_draw)
    }
}

fn cannot_draw(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot draw: {error}")
}
