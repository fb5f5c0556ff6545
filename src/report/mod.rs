//! What reports say. Each is first a document, which every format renders.

mod cache_maps;
mod card;
mod charts;
pub mod compare;
mod cost;
mod details;
pub mod diagnosis;
pub mod folder;
mod footprint;
mod frames;
pub mod gate;
pub mod imatrix;
mod junit;
pub mod kv;
mod log_shades;
pub mod names;
pub mod outlook;
mod pick;
pub mod profile;
pub mod quantize;
pub mod repeatability;
pub mod selftest;
mod standing;
mod summary;
pub mod ternary;
mod yardstick;

use crate::document::frame::Frame;
use crate::document::{Block, Document, html, markdown, plot};
use crate::record::{Candidate, Record, Verdict};
use anyhow::Result;
use folder::{OutputFile, PAGE_FILE, RECORD_FILE};

/// Past this many, reasons are in the record alone.
const MOST_REASONS: usize = 20;

/// What a tired person reads in ten seconds.
pub fn brief(record: &Record) -> Document {
    opening(&names::renamed(record))
}

/// The HTML page of a run.
pub fn page(record: &Record) -> Result<String> {
    let shown = names::renamed(record);
    html::render(&full(&shown, Vec::from_iter(&shown.candidates)))
}

fn opening(record: &Record) -> Document {
    let mut blocks = match &record.verdict {
        Some(Verdict::Gate(verdict)) => gate::blocks(verdict),
        Some(Verdict::Pick(verdict)) => pick::blocks(record, verdict),
        None => Vec::new(),
    };
    blocks.extend(summary::blocks(record));
    Document {
        title: title(record),
        blocks,
    }
}

/// With the details of some candidates.
fn full(record: &Record, detailed: Vec<&Candidate>) -> Document {
    let mut document = opening(record);
    let blocks = &mut document.blocks;
    blocks.extend(Block::titled_list("Warnings", record.warnings.clone()));
    blocks.extend(charts::plots(
        record,
        cache_maps::plots(record),
        &charts::chosen(record),
    ));
    blocks.extend(details::blocks(record, detailed));
    document
}

fn title(record: &Record) -> String {
    format!(
        "What compression costs {}",
        record.provenance.model_under_test().name
    )
}

/// The record, and every format of it.
pub fn files(record: &Record) -> Result<Vec<OutputFile>> {
    let json = serde_json::to_string(record)? + "\n";
    let mut files = vec![OutputFile::new(RECORD_FILE, json)];
    files.push(OutputFile::new(PAGE_FILE, page(record)?));
    // Markdown goes into comments, whose length is limited.
    let shown = names::renamed(record);
    let mut detailed = charts::representatives(&shown);
    detailed.extend(
        shown
            .candidates
            .iter()
            .filter(|cell| !cell.is_ok())
            .take(MOST_REASONS),
    );
    files.extend(markdown_and_plots(&full(&shown, detailed), "report")?);
    files.extend(card::render(&shown).map(|card| OutputFile::new("card.md", card)));
    files.extend(all_frame_files(record)?);
    files.push(OutputFile::new("junit.xml", junit::render(record)));
    Ok(files)
}

fn all_frame_files(record: &Record) -> Result<Vec<OutputFile>> {
    let mut files = Vec::new();
    for named in frames::all(record)? {
        files.extend(frame_files(&named.frame, named.name)?);
    }
    Ok(files)
}

fn frame_files(frame: &Frame, name: &str) -> Result<Vec<OutputFile>> {
    Ok(vec![
        OutputFile::new(format!("{name}.parquet"), frame.to_parquet()?),
        OutputFile::new(format!("{name}.csv"), frame.to_csv()?),
    ])
}

/// `NAME.html`, `NAME.md`, and each plot as SVG and PNG.
pub fn document_files(document: &Document, name: &str) -> Result<Vec<OutputFile>> {
    let mut files = vec![OutputFile::new(
        format!("{name}.html"),
        html::render(document)?,
    )];
    files.extend(markdown_and_plots(document, name)?);
    Ok(files)
}

fn markdown_and_plots(document: &Document, name: &str) -> Result<Vec<OutputFile>> {
    let mut files = vec![OutputFile::new(
        format!("{name}.md"),
        markdown::render(document),
    )];
    for block in &document.blocks {
        if let Block::Plot(plot) = block {
            let stem = &plot.name;
            files.push(OutputFile::new(
                format!("{stem}.svg"),
                plot.svg(plot::Size::File)?,
            ));
            files.push(OutputFile::new(format!("{stem}.png"), plot.png()?));
        }
    }
    Ok(files)
}
