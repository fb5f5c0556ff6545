//! Heat maps, in one hue from light to dark, which reads the same to every eye and in grey print.

use super::{Canvas, Frame, RULE, SOFT, TEXT};
use crate::document::plot::Heat;
use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

fn colour(shade: f64) -> RGBColor {
    let [red, green, blue] = [(236.0, 8.0), (244.0, 62.0), (251.0, 128.0)]
        .map(|(light, dark): (f64, f64)| (light + (dark - light) * shade.clamp(0.0, 1.0)) as u8);
    RGBColor(red, green, blue)
}

impl<B: DrawingBackend> Canvas<'_, B> {
    pub(super) fn heat(&self, heat: &Heat, frame: Frame) -> Result<()> {
        let names: Vec<String> = heat
            .rows
            .iter()
            .map(|name| self.fitted(name, (frame.right - frame.left) / 3.5))
            .collect();
        let left = frame.left
            + names
                .iter()
                .map(|name| self.width(name))
                .fold(0.0, f64::max)
            + 8.0;
        let (key, y) = (left + self.width(&heat.ends[0]) + 6.0, frame.top + 12.0);
        self.text(&heat.ends[0], (left, y), HPos::Left, SOFT)?;
        (0..20).map(f64::from).try_for_each(|step| {
            self.rectangle(
                Frame {
                    left: key + 5.0 * step,
                    top: y - 5.0,
                    right: key + 5.0 * step + 5.0,
                    bottom: y + 5.0,
                },
                colour(step / 19.0),
            )
        })?;
        self.text(&heat.ends[1], (key + 106.0, y), HPos::Left, SOFT)?;

        let frame = Frame {
            left,
            top: frame.top + 28.0,
            right: frame.right - 4.0,
            ..frame
        };
        let (width, height) = (
            (frame.right - frame.left) / heat.columns.len() as f64,
            (frame.bottom - frame.top) / heat.rows.len() as f64,
        );
        let gap = if width.min(height) > 12.0 { 1.0 } else { 0.0 };
        let widest = heat
            .cells
            .iter()
            .flatten()
            .map(|(_, text)| self.width(text))
            .fold(1.0, f64::max);
        let size = (TEXT * (width - 4.0) / widest).min(TEXT).min(height - 2.0);
        for (row, cells) in heat.cells.iter().enumerate() {
            let top = frame.top + row as f64 * height;
            if row.is_multiple_of((14.0 / height).ceil() as usize) {
                self.text(
                    &names[row],
                    (left - 6.0, top + height / 2.0),
                    HPos::Right,
                    SOFT,
                )?;
            }
            for (column, (shade, text)) in cells.iter().enumerate() {
                let left = left + column as f64 * width;
                self.rectangle(
                    Frame {
                        left,
                        top,
                        right: left + width - gap,
                        bottom: top + height - gap,
                    },
                    shade.map_or(RULE, colour),
                )?;
                if size >= 8.0 && !text.is_empty() {
                    let ink = shade.map_or(SOFT, |shade| if shade > 0.6 { WHITE } else { BLACK });
                    self.styled_text(
                        text,
                        (left + width / 2.0, top + height / 2.0),
                        HPos::Center,
                        self.font(size).color(&ink),
                    )?;
                }
            }
        }
        // Names too long for their columns alternate between two lines. Numbers are thinned out instead.
        let lines = if heat
            .columns
            .iter()
            .any(|name| self.width(name) > width.max(40.0) - 7.0)
        {
            2
        } else {
            1
        };
        (0..lines).try_for_each(|line| {
            let names = heat
                .columns
                .iter()
                .enumerate()
                .skip(line)
                .step_by(lines)
                .map(|(column, name)| {
                    (
                        left + (column as f64 + 0.5) * width,
                        self.fitted(name, (lines as f64 * width).max(40.0) - 7.0),
                    )
                });
            self.x_labels(
                names,
                Frame {
                    bottom: frame.bottom + (12 * line) as f64 - (6 * (lines - 1)) as f64,
                    ..frame
                },
            )
        })
    }
}
