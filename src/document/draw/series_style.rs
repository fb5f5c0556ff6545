//! The colours and markers that tell one series from another.

use super::canvas::Canvas;
use super::geometry::Place;
use anyhow::Result;
use plotters::prelude::{DrawingBackend, RGBColor};

/// Okabe and Ito's colours, which people with any common colour blindness can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x56, 0xb4, 0xe9),
];

/// Shapes differ too. There is one more than there are colours, so pairs take long to repeat.
const SHAPES: [Shape; 7] = [
    Shape::Circle,
    // A square, a triangle, a diamond, then triangles that point down, right and left.
    Shape::Polygon(&[[-4.0, -4.0], [4.0, -4.0], [4.0, 4.0], [-4.0, 4.0]]),
    Shape::Polygon(&[[0.0, -5.0], [5.0, 4.0], [-5.0, 4.0]]),
    Shape::Polygon(&[[0.0, -5.0], [5.0, 0.0], [0.0, 5.0], [-5.0, 0.0]]),
    Shape::Polygon(&[[0.0, 5.0], [5.0, -4.0], [-5.0, -4.0]]),
    Shape::Polygon(&[[5.0, 0.0], [-4.0, 5.0], [-4.0, -5.0]]),
    Shape::Polygon(&[[-5.0, 0.0], [4.0, 5.0], [4.0, -5.0]]),
];

/// About how far a marker extends from its centre.
pub const MARKER_RADIUS: f64 = 4.0;

#[derive(Clone, Copy)]
enum Shape {
    Circle,
    /// How far each corner lies to the right of the centre, and how far below it.
    Polygon(&'static [[f64; 2]]),
}

/// The colour and the marker of one series.
#[derive(Clone, Copy)]
pub struct SeriesStyle {
    pub colour: RGBColor,
    shape: Shape,
}

impl SeriesStyle {
    /// The style of a plot's series, counted from 0.
    pub fn nth(index: usize) -> Self {
        Self {
            colour: COLOURS[index % COLOURS.len()],
            shape: SHAPES[index % SHAPES.len()],
        }
    }

    pub fn draw_marker(self, canvas: &Canvas<impl DrawingBackend>, centre: Place) -> Result<()> {
        match self.shape {
            Shape::Circle => canvas.circle(centre, MARKER_RADIUS, self.colour),
            Shape::Polygon(offsets) => {
                let corners: Vec<Place> = offsets
                    .iter()
                    .map(|&[right, down]| centre.moved(right, down))
                    .collect();
                canvas.polygon(&corners, self.colour)
            }
        }
    }
}
