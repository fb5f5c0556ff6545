//! KLD against size, for the files that were written and for stock.

use super::{OUR_GROUP, STOCK_GROUP};
use crate::axis::MEAN_KLD_LABEL;
use crate::document::plot::{Body, Label, Lines, Mark, Plot, Point, Series};
use crate::record::{Candidate, Record};

/// `None` unless there is a stock quant to compare with.
pub fn plot(record: &Record) -> Option<Plot> {
    let ours = series(record, OUR_GROUP)?;
    let stock = series(record, STOCK_GROUP)?;
    let lines = Lines {
        series: vec![ours, stock],
        log_y: true,
        ..Lines::default()
    };
    Some(Plot::new(
        "quantize-curve",
        format!(
            "Searched against stock quants: {}",
            record.provenance.model.name
        ),
        ["bits for each weight", MEAN_KLD_LABEL],
        "Lower is more faithful, and left is smaller. Both use the same importance matrix. \
         Bars are 95% intervals.",
        Body::Lines(lines),
    ))
}

fn series(record: &Record, group: &str) -> Option<Series> {
    let is_member = |candidate: &&Candidate| candidate.group.as_deref() == Some(group);
    let members = record.candidates.iter().filter(is_member);
    let mut points: Vec<Point> = members.filter_map(point).collect();
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    (!points.is_empty()).then(|| Series {
        name: group.into(),
        mark: Mark::Line,
        points,
    })
}

/// A stock quant is labelled with its preset.
fn point(candidate: &Candidate) -> Option<Point> {
    let preset = candidate.label.variant()?.recipe.quant.clone();
    Some(Point {
        x: candidate.effective.as_ref()?.bits_per_weight,
        y: candidate.mean_kld()?,
        label: preset.map(|text| Label { rank: 0, text }),
        subject: Some(candidate.name.clone()),
        is_chosen: false,
    })
}
