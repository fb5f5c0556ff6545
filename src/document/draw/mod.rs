//! Draws a plot on any of plotters' backends. Places are in CSS pixels.

mod heat;
mod lines;
mod scale;

use super::plot::{Body, Plot};
use crate::wording::{printable, shortened};
use anyhow::{Result, anyhow};
use plotters::coord::Shift;
use plotters::element::{Drawable, PointCollection};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

/// The page's style sheet restyles these, and the first colour of the series, by their values.
const INK: RGBColor = RGBColor(0x1b, 0x1f, 0x24);
const SOFT: RGBColor = RGBColor(0x59, 0x63, 0x6e);
const RULE: RGBColor = RGBColor(0xdf, 0xe3, 0xe8);
const TEXT: f64 = 12.0;

type Place = (f64, f64);

#[derive(Clone, Copy)]
struct Frame {
    left: f64,
    top: f64,
    right: f64,
    bottom: f64,
}

pub struct Canvas<'a, B: DrawingBackend> {
    area: &'a DrawingArea<B, Shift>,
    scale: f64,
}

impl<'a, B: DrawingBackend> Canvas<'a, B> {
    pub fn new(area: &'a DrawingArea<B, Shift>, scale: f64) -> Result<Self> {
        static FONT: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            plotters::style::register_font("sans-serif", FontStyle::Normal, dejavu::sans::regular())
                .is_ok()
        });
        anyhow::ensure!(*FONT, "the built-in font cannot be read");
        Ok(Self { area, scale })
    }

    pub fn plot(&self, plot: &Plot, standalone: bool) -> Result<()> {
        let (width, height) = self.area.dim_in_pixel();
        let mut frame = Frame {
            left: 0.0,
            top: 0.0,
            right: f64::from(width) / self.scale,
            bottom: f64::from(height) / self.scale,
        };
        if standalone {
            self.rectangle(frame, WHITE)?;
            self.styled_text(
                &self.fitted(&plot.title, (frame.right - 24.0) * TEXT / 16.0),
                (12.0, 20.0),
                HPos::Left,
                self.font(16.0).color(&INK),
            )?;
            frame = Frame {
                left: 8.0,
                top: 36.0,
                right: frame.right - 8.0,
                ..frame
            };
        }
        self.text(
            &self.fitted(&plot.x_label, frame.right - 10.0),
            ((frame.left + frame.right) / 2.0, frame.bottom - 12.0),
            HPos::Center,
            INK,
        )?;
        let upright = self
            .font(TEXT)
            .transform(FontTransform::Rotate270)
            .color(&INK);
        self.styled_text(
            &self.fitted(&plot.y_label, frame.bottom - frame.top - 20.0),
            (frame.left + 9.0, (frame.top + frame.bottom) / 2.0),
            HPos::Center,
            upright,
        )?;
        let frame = Frame {
            left: frame.left + 22.0,
            bottom: frame.bottom - 46.0,
            ..frame
        };
        match &plot.body {
            Body::Lines(lines) => self.lines(lines, frame),
            Body::Heat(heat) => self.heat(heat, frame),
        }
    }

    fn pixel(&self, (x, y): Place) -> (i32, i32) {
        (
            (x * self.scale).round() as i32,
            (y * self.scale).round() as i32,
        )
    }

    fn draw<E>(&self, element: &E) -> Result<()>
    where
        E: Drawable<B>,
        for<'b> &'b E: PointCollection<'b, (i32, i32)>,
    {
        self.area
            .draw(element)
            .map_err(|error| anyhow!("cannot draw: {error}"))
    }

    /// plotters takes a line's height, which its SVG backend divides by 1.24.
    fn font(&self, size: f64) -> FontDesc<'static> {
        ("sans-serif", size * 1.24 * self.scale).into_font()
    }

    fn width(&self, text: &str) -> f64 {
        self.font(TEXT)
            .box_size(&printable(text))
            .map_or(0.0, |(width, _)| f64::from(width) / self.scale)
    }

    fn fitted(&self, text: &str, room: f64) -> String {
        let text = printable(text);
        (1..=text.chars().count().min(200))
            .rev()
            .map(|length| shortened(&text, length))
            .find(|shown| self.width(shown) <= room)
            .unwrap_or_default()
    }

    fn styled_text(&self, text: &str, place: Place, anchor: HPos, style: TextStyle) -> Result<()> {
        self.draw(&Text::new(
            printable(text),
            self.pixel(place),
            style.pos(Pos::new(anchor, VPos::Center)),
        ))
    }

    fn text(&self, text: &str, place: Place, anchor: HPos, colour: RGBColor) -> Result<()> {
        self.styled_text(text, place, anchor, self.font(TEXT).color(&colour))
    }

    fn path(&self, places: &[Place], colour: RGBColor, width: f64) -> Result<()> {
        // Segment by segment in a bitmap, where plotters' wide lines grow spikes at sharp corners.
        let style = colour.stroke_width((width * self.scale) as u32);
        let length = if self.scale > 1.0 {
            2
        } else {
            places.len().max(1)
        };
        places.windows(length).try_for_each(|part| {
            self.draw(&PathElement::new(
                part.iter()
                    .map(|&place| self.pixel(place))
                    .collect::<Vec<_>>(),
                style,
            ))
        })
    }

    fn rectangle(&self, frame: Frame, colour: impl Color) -> Result<()> {
        self.draw(&Rectangle::new(
            [
                self.pixel((frame.left, frame.top)),
                self.pixel((frame.right, frame.bottom)),
            ],
            colour.filled(),
        ))
    }

    /// Centred under their places, or as near as the edge allows. One that would touch the one before is left out.
    fn x_labels(
        &self,
        labels: impl IntoIterator<Item = (f64, String)>,
        frame: Frame,
    ) -> Result<()> {
        let (mut taken, edge) = (f64::MIN, f64::from(self.area.dim_in_pixel().0) / self.scale);
        for (x, label) in labels {
            let half = self.width(&label) / 2.0;
            let x = x.min(edge - half - 1.0);
            if x - half > taken + 6.0 {
                self.text(&label, (x, frame.bottom + 14.0), HPos::Center, SOFT)?;
                taken = x + half;
            }
        }
        Ok(())
    }
}
