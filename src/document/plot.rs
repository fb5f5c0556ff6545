//! What a plot shows, and its two file formats. The font is built in, so no system font is needed.

use super::draw::{self, TITLE_HEIGHT, Target};
use crate::stats::Estimate;
use anyhow::Result;
use plotters::prelude::{BitMapBackend, IntoDrawingArea, SVGBackend};

/// A PNG has this many pixels to a CSS pixel, to look sharp on dense screens.
const PNG_SCALE: u32 = 2;
const RGB_BYTES: u32 = 3;

// Sizes are in CSS pixels.
const WIDE_WIDTH: u32 = 800;
const NARROW_WIDTH: u32 = 370;
const LINES_HEIGHT: u32 = 440;
/// The height of a heat map's key and labels.
const HEAT_MARGINS: u32 = 120;
const HEAT_ROW_HEIGHT: u32 = 44;
/// Rows get thinner once they would together be higher than this.
const MOST_HEAT_ROWS_HEIGHT: u32 = 400;

/// A plot with the words around it.
pub struct Plot {
    /// The stem of its files.
    pub name: String,
    pub title: String,
    /// Its caption.
    pub how_to_read: String,
    pub x_label: String,
    pub y_label: String,
    pub body: Body,
}

/// What a plot shows between its axes.
pub enum Body {
    Lines(Lines),
    Heat(Heat),
}

/// Series of points or lines on shared axes.
#[derive(Default)]
pub struct Lines {
    pub series: Vec<Series>,
    /// Whether y is logarithmic. A value of 0 then gets a lane of its own, below the axis's first
    /// step.
    pub log_y: bool,
    /// Values of x with their names, to mark in place of round numbers.
    pub x_ticks: Vec<Tick>,
    /// Whether x takes only whole numbers.
    pub whole_x: bool,
    /// The top of the band that shows what rounding alone would give.
    pub floor: Option<f64>,
    /// The most that x may be, and y.
    pub x_limit: Option<Tick>,
    pub y_limit: Option<Tick>,
}

/// A floor may take this share of the decades that the data take, and this many more.
const FLOOR_REACH: f64 = 0.2;
const LEAST_FLOOR_DECADES: f64 = 0.2;

impl Lines {
    /// The points of all series.
    pub fn points(&self) -> impl Iterator<Item = &Point> + Clone {
        self.series.iter().flat_map(|series| &series.points)
    }

    /// Whether a logarithmic axis that reached down to this value would squeeze the data.
    pub fn is_far_below(&self, value: f64) -> bool {
        let positive = self
            .points()
            .map(|point| point.y.value)
            .filter(|y| *y > 0.0);
        let least = positive.clone().fold(f64::INFINITY, f64::min);
        let most = positive.fold(0.0, f64::max);
        let reach = FLOOR_REACH * (most / least).log10() + LEAST_FLOOR_DECADES;
        self.log_y && least.is_finite() && (least / value).log10() > reach
    }
}

/// A marked value on an axis.
#[derive(Clone)]
pub struct Tick {
    pub value: f64,
    pub label: String,
}

/// How a series is drawn.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Points,
    /// Points joined by a line.
    Line,
    /// A grey line that is no candidate.
    Guide,
}

/// Points that share a colour and a marker.
pub struct Series {
    /// A series with an empty name stays out of the legend.
    pub name: String,
    pub mark: Mark,
    pub points: Vec<Point>,
}

/// A point, which is drawn with its interval.
pub struct Point {
    pub x: f64,
    pub y: Estimate,
    pub label: Option<Label>,
    /// What it stands for, if that is not its whole series.
    pub subject: Option<String>,
    /// Whether it gets a ring.
    pub is_chosen: bool,
}

impl Point {
    pub fn new(x: f64, y: Estimate) -> Self {
        Self {
            x,
            y,
            label: None,
            subject: None,
            is_chosen: false,
        }
    }
}

/// A text to write beside a point.
pub struct Label {
    /// Where labels would collide, the one of lower rank stays.
    pub rank: usize,
    pub text: String,
}

impl Series {
    /// A series of points without labels, each given as `(x, y)`.
    pub fn new(
        name: impl Into<String>,
        mark: Mark,
        points: impl IntoIterator<Item = (f64, Estimate)>,
    ) -> Self {
        let unlabelled = |(x, y)| Point::new(x, y);
        Self {
            name: name.into(),
            mark,
            points: points.into_iter().map(unlabelled).collect(),
        }
    }

    /// A line from left to right through points that have no intervals.
    pub fn line(name: impl Into<String>, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let points = points.into_iter().map(|(x, y)| (x, Estimate::bare(y)));
        let mut series = Self::new(name, Mark::Line, points);
        series.points.sort_by(|a, b| a.x.total_cmp(&b.x));
        series
    }
}

/// A heat map: a grid of shaded cells, with a name for each column and row.
pub struct Heat {
    pub columns: Vec<String>,
    pub rows: Vec<String>,
    /// Row by row.
    pub cells: Vec<Vec<HeatCell>>,
    /// What the lightest and the darkest shade stand for.
    pub ends: [String; 2],
}

/// One cell of a heat map.
pub struct HeatCell {
    /// From 0, the lightest, to 1. `None` if there is no value.
    pub shade: Option<f64>,
    pub text: String,
}

impl HeatCell {
    pub fn without_text(shade: Option<f64>) -> Self {
        Self {
            shade,
            text: String::new(),
        }
    }
}

/// Where a plot will be seen.
#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    /// In a file of its own, with its title and a background.
    File,
    /// In a page on a wide screen.
    Wide,
    /// In a page on a phone.
    Narrow,
}

impl Plot {
    /// A plot whose files are called `name`, with labels for its x and y axes.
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

    /// The plot as an `<svg>` element.
    pub fn svg(&self, size: Size) -> Result<String> {
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, self.dimensions(size)).into_drawing_area();
        let targets = draw::plot(self, size, area, 1.0)?;
        let end = svg.rfind("</svg>").unwrap_or(svg.len());
        svg.insert_str(end, &String::from_iter(targets.iter().map(Target::to_svg)));
        Ok(svg)
    }

    /// The bytes of a PNG file of the plot.
    pub fn png(&self) -> Result<Vec<u8>> {
        let (css_width, css_height) = self.dimensions(Size::File);
        let width = PNG_SCALE * css_width;
        let height = PNG_SCALE * css_height;
        let mut pixels = vec![0; (RGB_BYTES * width * height) as usize];
        let area = BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area();
        draw::plot(self, Size::File, area, PNG_SCALE.into())?;

        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(&pixels)?;
        Ok(file)
    }

    /// Width and height, in CSS pixels.
    fn dimensions(&self, size: Size) -> (u32, u32) {
        let height = match &self.body {
            Body::Lines(_) => LINES_HEIGHT,
            Body::Heat(heat) => {
                let rows_height = HEAT_ROW_HEIGHT * heat.rows.len() as u32;
                HEAT_MARGINS + rows_height.min(MOST_HEAT_ROWS_HEIGHT)
            }
        };
        match size {
            Size::File => (WIDE_WIDTH, height + TITLE_HEIGHT),
            Size::Wide => (WIDE_WIDTH, height),
            Size::Narrow => (NARROW_WIDTH, height),
        }
    }
}
