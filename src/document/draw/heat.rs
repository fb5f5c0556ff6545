//! Heat maps, in one hue from light to dark, which reads the same to every eye and in grey print.

use super::canvas::{AxisLabel, Canvas, HALF_LINE, LABEL_GAP, RULE, SOFT, TEXT_SIZE};
use super::geometry::{Place, Rect};
use crate::document::plot::Heat;
use anyhow::Result;
use plotters::prelude::{BLACK, DrawingBackend, RGBColor, WHITE};
use plotters::style::text_anchor::HPos;

const LIGHTEST: [f64; 3] = [236.0, 244.0, 251.0];
const DARKEST: [f64; 3] = [8.0, 62.0, 128.0];
/// Text on a darker shade than this is white.
const DARK_SHADE: f64 = 0.6;

/// The room for the key, which is a bar of shades between what its ends stand for.
const KEY_HEIGHT: f64 = 28.0;
const KEY_STEPS: u32 = 20;
const KEY_STEP_WIDTH: f64 = 5.0;
const KEY_BAR_HALF_HEIGHT: f64 = 5.0;

/// The room between the widest name of a row and the grid.
const ROW_NAME_MARGIN: f64 = 8.0;
const RIGHT_MARGIN: f64 = 4.0;
/// Cells have gaps between them only if both their sides are longer than this.
const SMALL_CELL: f64 = 12.0;
/// Cells are left without text if it would have to be smaller than this.
const LEAST_TEXT_SIZE: f64 = 8.0;
/// A column's name may be this wide however narrow the column is, so that numbers stay whole.
const LEAST_NAME_WIDTH: f64 = 40.0;
/// The room between the names of two columns.
const NAME_GAP: f64 = 7.0;
/// The distance between two lines of columns' names.
const NAME_LINE_HEIGHT: f64 = 12.0;

/// Draws the key, the cells and the names of rows and columns into `room`.
pub fn draw(canvas: &Canvas<impl DrawingBackend>, heat: &Heat, room: Rect) -> Result<()> {
    // Names leave most of the width to the cells.
    let name_room = room.width() / 3.5;
    let row_names: Vec<String> = heat
        .rows
        .iter()
        .map(|name| canvas.fitted(name, name_room))
        .collect();
    let area = Rect {
        left: room.left + canvas.widest(&row_names) + ROW_NAME_MARGIN,
        top: room.top + KEY_HEIGHT,
        right: room.right - RIGHT_MARGIN,
        bottom: room.bottom,
    };
    draw_key(canvas, &heat.ends, Place::new(area.left, room.top + 12.0))?;

    let grid = Grid::new(canvas, heat, area);
    for (row, cells) in heat.cells.iter().enumerate() {
        if grid.has_room_to_name(row) {
            grid.draw_row_name(row, &row_names[row])?;
        }
        for (column, cell) in cells.iter().enumerate() {
            grid.draw_cell(grid.corner(row, column), cell.shade, &cell.text)?;
        }
    }
    grid.draw_column_names(&heat.columns)
}

fn colour_of(shade: f64) -> RGBColor {
    let shade = shade.clamp(0.0, 1.0);
    let channel = |index: usize| {
        let light = LIGHTEST[index];
        (light + (DARKEST[index] - light) * shade) as u8
    };
    RGBColor(channel(0), channel(1), channel(2))
}

fn text_colour_on(shade: Option<f64>) -> RGBColor {
    match shade {
        Some(shade) if shade > DARK_SHADE => WHITE,
        Some(_) => BLACK,
        None => SOFT,
    }
}

fn draw_key(
    canvas: &Canvas<impl DrawingBackend>,
    [lightest, darkest]: &[String; 2],
    start: Place,
) -> Result<()> {
    canvas.text(lightest, start, HPos::Left, SOFT)?;

    let bar_left = start.x + canvas.text_width(lightest) + LABEL_GAP;
    for step in (0..KEY_STEPS).map(f64::from) {
        let left = bar_left + KEY_STEP_WIDTH * step;
        let swatch = Rect {
            left,
            top: start.y - KEY_BAR_HALF_HEIGHT,
            right: left + KEY_STEP_WIDTH,
            bottom: start.y + KEY_BAR_HALF_HEIGHT,
        };
        canvas.rectangle(swatch, colour_of(step / f64::from(KEY_STEPS - 1)))?;
    }

    let bar_width = KEY_STEP_WIDTH * f64::from(KEY_STEPS);
    let after_bar = Place::new(bar_left + (bar_width + LABEL_GAP), start.y);
    canvas.text(darkest, after_bar, HPos::Left, SOFT)
}

/// The area that the cells fill, and the sizes that they share.
struct Grid<'a, B: DrawingBackend> {
    canvas: &'a Canvas<B>,
    area: Rect,
    cell_width: f64,
    cell_height: f64,
    /// The room between two cells.
    gap: f64,
    /// The font size at which every cell's text fits.
    text_size: f64,
}

impl<'a, B: DrawingBackend> Grid<'a, B> {
    fn new(canvas: &'a Canvas<B>, heat: &Heat, area: Rect) -> Self {
        let cell_width = area.width() / heat.columns.len() as f64;
        let cell_height = area.height() / heat.rows.len() as f64;
        let has_gaps = cell_width.min(cell_height) > SMALL_CELL;

        let texts = heat.cells.iter().flatten().map(|cell| &cell.text);
        let widest_text = canvas.widest(texts).max(1.0);
        // A text keeps two pixels from its cell's sides, and one from its top and bottom.
        let size_for_width = TEXT_SIZE * (cell_width - 4.0) / widest_text;
        let size_for_height = cell_height - 2.0;
        Self {
            canvas,
            area,
            cell_width,
            cell_height,
            gap: if has_gaps { 1.0 } else { 0.0 },
            text_size: size_for_width.min(TEXT_SIZE).min(size_for_height),
        }
    }

    /// The top left corner of a cell.
    fn corner(&self, row: usize, column: usize) -> Place {
        Place {
            x: self.area.left + column as f64 * self.cell_width,
            y: self.area.top + row as f64 * self.cell_height,
        }
    }

    /// Of rows that are thinner than a line of text, only every few are named.
    fn has_room_to_name(&self, row: usize) -> bool {
        let rows_per_name = (2.0 * HALF_LINE / self.cell_height).ceil();
        row.is_multiple_of(rows_per_name as usize)
    }

    fn draw_row_name(&self, row: usize, name: &str) -> Result<()> {
        let y = self.corner(row, 0).y + self.cell_height / 2.0;
        let end = Place::new(self.area.left - LABEL_GAP, y);
        self.canvas.text(name, end, HPos::Right, SOFT)
    }

    fn draw_cell(&self, corner: Place, shade: Option<f64>, text: &str) -> Result<()> {
        let canvas = self.canvas;
        let cell = Rect {
            left: corner.x,
            top: corner.y,
            right: corner.x + self.cell_width - self.gap,
            bottom: corner.y + self.cell_height - self.gap,
        };
        canvas.rectangle(cell, shade.map_or(RULE, colour_of))?;

        if self.text_size >= LEAST_TEXT_SIZE && !text.is_empty() {
            let centre = corner.moved(self.cell_width / 2.0, self.cell_height / 2.0);
            let colour = text_colour_on(shade);
            let style = canvas.font(self.text_size).color(&colour);
            canvas.styled_text(text, centre, HPos::Center, style)?;
        }
        Ok(())
    }

    /// Names too long for their columns alternate between two lines. Numbers are thinned out
    /// instead.
    fn draw_column_names(&self, names: &[String]) -> Result<()> {
        let canvas = self.canvas;
        let room_over =
            |columns: usize| (columns as f64 * self.cell_width).max(LEAST_NAME_WIDTH) - NAME_GAP;
        let lines = if canvas.widest(names) > room_over(1) {
            2
        } else {
            1
        };
        // Two lines are centred on the place of one.
        let lift = NAME_LINE_HEIGHT / 2.0 * (lines - 1) as f64;

        for line in 0..lines {
            let columns = (line..names.len()).step_by(lines);
            let labels = columns.map(|column| AxisLabel {
                x: self.area.left + (column as f64 + 0.5) * self.cell_width,
                text: canvas.fitted(&names[column], room_over(lines)),
            });
            let axis_y = self.area.bottom + NAME_LINE_HEIGHT * line as f64 - lift;
            canvas.x_labels(labels, axis_y)?;
        }
        Ok(())
    }
}
