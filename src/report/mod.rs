//! Everything that people read. Each report is first a document, which every format renders.

mod charts;
pub mod compare;
mod details;
pub mod diagnosis;
pub mod folder;
mod junit;
pub mod kv;
pub mod profile;
mod summary;
pub mod ternary;
mod verdict;

pub use verdict::blocks as verdict_blocks;

use crate::document::{Block, Document, frame::Frame, html, markdown, plot};
use crate::record::Record;
use crate::record::frames::{self, variants};
use anyhow::Result;
use folder::OutputFile;

/// Past this many, reasons are in the record alone.
const MOST_REASONS: usize = 20;

/// What a tired person reads in ten seconds.
pub fn brief(record: &Record) -> Result<Document> {
    let mut blocks = summary::blocks(record, &variants(record)?);
    blocks.extend(record.verdict.iter().flat_map(verdict_blocks));
    Ok(Document {
        title: title(record),
        blocks,
    })
}

pub fn full(record: &Record) -> Result<Document> {
    let variants = variants(record)?;
    let mut blocks: Vec<Block> = record.verdict.iter().flat_map(verdict_blocks).collect();
    // A terminal ends with the verdict, and a page opens with it.
    let lead = blocks
        .iter()
        .position(|block| matches!(block, Block::Lead(_)))
        .unwrap_or(0);
    blocks.rotate_left(lead);
    blocks.extend(summary::blocks(record, &variants));
    blocks.extend(Block::titled_list("Warnings", record.warnings.clone()));
    blocks.extend(
        charts::plots(record, &variants)
            .into_iter()
            .map(Block::Plot),
    );
    blocks.extend(details::blocks(record));
    Ok(Document {
        title: title(record),
        blocks,
    })
}

fn title(record: &Record) -> String {
    format!(
        "What compression costs {}",
        record.provenance.subject().name
    )
}

/// The record, and every format of it.
pub fn files(record: &Record) -> Result<Vec<OutputFile>> {
    let mut files = vec![OutputFile::new(
        "run.json",
        serde_json::to_string(record)? + "\n",
    )];
    files.extend(document_files(&full(record)?, "report")?);
    files.extend(all_frame_files(record)?);
    files.push(OutputFile::new("junit.xml", junit::render(record)));
    Ok(files)
}

pub fn all_frame_files(record: &Record) -> Result<Vec<OutputFile>> {
    let mut files = frame_files(&variants(record)?, "variants")?;
    for (name, frame) in frames::details(record)? {
        files.extend(frame_files(&frame, name)?);
    }
    Ok(files)
}

pub fn frame_files(frame: &Frame, name: &str) -> Result<Vec<OutputFile>> {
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
            files.push(OutputFile::new(
                format!("{}.svg", plot.name),
                plot.svg(plot::Size::File)?,
            ));
            files.push(OutputFile::new(format!("{}.png", plot.name), plot.png()?));
        }
    }
    Ok(files)
}
