//! What a plot shows, and its two file formats. The font is built in, so no system font is needed.

use super::draw::Canvas;
use crate::stats::Estimate;
use anyhow::{Result, anyhow};
use plotters::prelude::{BitMapBackend, IntoDrawingArea, SVGBackend};

const PNG_SCALE: u32 = 2;

pub struct Plot {
    /// The stem of its files.
    pub name: String,
    pub title: String,
    pub how_to_read: String,
    pub x_label: String,
    pub y_label: String,
    pub body: Body,
}

pub enum Body {
    Lines(Lines),
    Heat(Heat),
}

#[derive(Default)]
pub struct Lines {
    pub series: Vec<Series>,
    /// A value of 0 then gets a lane of its own, below the axis's first step.
    pub log_y: bool,
    /// Named places in place of round numbers.
    pub x_ticks: Vec<(f64, String)>,
    /// Whether x takes only whole numbers.
    pub whole_x: bool,
    /// The top of the floor's band.
    pub floor: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Points,
    Line,
    /// A grey line that is no candidate.
    Guide,
}

pub struct Series {
    pub name: String,
    pub mark: Mark,
    pub points: Vec<Point>,
}

pub struct Point {
    pub x: f64,
    pub y: Estimate,
    /// With its rank: where labels would collide, the lower rank stays.
    pub label: Option<(usize, String)>,
}

impl Series {
    pub fn new(
        name: impl Into<String>,
        mark: Mark,
        points: impl IntoIterator<Item = (f64, Estimate)>,
    ) -> Self {
        Self {
            name: name.into(),
            mark,
            points: points
                .into_iter()
                .map(|(x, y)| Point { x, y, label: None })
                .collect(),
        }
    }

    pub fn line(name: impl Into<String>, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let mut series = Self::new(
            name,
            Mark::Line,
            points.into_iter().map(|(x, y)| (x, Estimate::bare(y))),
        );
        series.points.sort_by(|a, b| a.x.total_cmp(&b.x));
        series
    }
}

pub struct Heat {
    pub columns: Vec<String>,
    pub rows: Vec<String>,
    /// Row by row: a shade from 0 to 1, if there is a value, and a text.
    pub cells: Vec<Vec<(Option<f64>, String)>>,
    /// What the lightest and the darkest shade stand for.
    pub ends: [String; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    /// With its title and a background.
    File,
    Wide,
    Narrow,
}

impl Plot {
    pub fn new(
        name: &str,
        title: impl Into<String>,
        [x_label, y_label]: [&str; 2],
        how_to_read: impl Into<String>,
        body: Body,
    ) -> Self {
        Self {
            name: name.into(),
            title: title.into(),
            how_to_read: how_to_read.into(),
            x_label: x_label.into(),
            y_label: y_label.into(),
            body,
        }
    }

    fn pixels(&self, size: Size) -> (u32, u32) {
        let height = match &self.body {
            Body::Lines(_) => 440,
            Body::Heat(heat) => 120 + (44 * heat.rows.len() as u32).min(400),
        };
        (
            if size == Size::Narrow { 370 } else { 800 },
            height + if size == Size::File { 36 } else { 0 },
        )
    }

    pub fn svg(&self, size: Size) -> Result<String> {
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, self.pixels(size)).into_drawing_area();
        Canvas::new(&area, 1.0)?.plot(self, size == Size::File)?;
        area.present()
            .map_err(|error| anyhow!("cannot draw: {error}"))?;
        drop(area);
        Ok(svg)
    }

    pub fn png(&self) -> Result<Vec<u8>> {
        let (width, height) = self.pixels(Size::File);
        let (width, height) = (PNG_SCALE * width, PNG_SCALE * height);
        let (mut pixels, mut file) = (vec![0; (3 * width * height) as usize], Vec::new());
        Canvas::new(
            &BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area(),
            PNG_SCALE.into(),
        )?
        .plot(self, true)?;
        let mut encoder = png::Encoder::new(&mut file, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(&pixels)?;
        Ok(file)
    }
}
