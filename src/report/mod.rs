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
pub mod verdict;

use crate::document::frame::Frame;
use crate::document::{Block, Document, html, markdown, plot};
use crate::record::Record;
use anyhow::Result;
use folder::OutputFile;

/// Past this many, reasons are in the record alone.
const MOST_REASONS: usize = 20;

/// What a tired person reads in ten seconds.
pub fn brief(record: &Record) -> Document {
    let mut blocks = summary::blocks(record);
    blocks.extend(verdict_blocks(record));
    Document {
        title: title(record),
        blocks,
    }
}

/// All that a page shows.
pub fn full(record: &Record) -> Document {
    let mut blocks = verdict_blocks(record);
    // A terminal ends with the verdict, and a page opens with it.
    if let Some(lead) = blocks
        .iter()
        .position(|block| matches!(block, Block::Lead(_)))
    {
        blocks.rotate_left(lead);
    }
    blocks.extend(summary::blocks(record));
    blocks.extend(Block::titled_list("Warnings", record.warnings.clone()));
    blocks.extend(charts::plots(record, cache_maps::plots(record)));
    blocks.extend(details::blocks(record));
    Document {
        title: title(record),
        blocks,
    }
}

fn verdict_blocks(record: &Record) -> Vec<Block> {
    record.verdict.iter().flat_map(verdict::blocks).collect()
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
    let mut files = vec![OutputFile::new("run.json", json)];
    files.extend(document_files(&full(record), "report")?);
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
    let mut files = vec![
        OutputFile::new(format!("{name}.html"), html::render(document)?),
        OutputFile::new(format!("{name}.md"), markdown::render(document)),
    ];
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
