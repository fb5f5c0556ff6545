//! Everything that people read. Each report is first a document, which every format renders.

mod charts;
pub mod compare;
mod details;
pub mod diagnosis;
pub mod document;
mod draw;
pub mod html;
mod junit;
pub mod kv;
pub mod markdown;
pub mod plot;
pub mod profile;
mod summary;
pub mod terminal;
pub mod ternary;
mod verdict;

pub use verdict::blocks as verdict_blocks;

use crate::disk;
use crate::record::Record;
use crate::record::frames::{self, variants};
use anyhow::Result;
use document::{Block, Document};
use std::path::Path;

/// Past this many, reasons are in the record alone.
const MOST_REASONS: usize = 20;

/// What a tired person reads in ten seconds.
pub fn brief(record: &Record) -> Result<Document> {
    let mut blocks = summary::blocks(record, &variants(record)?);
    blocks.extend(record.verdict.iter().flat_map(verdict_blocks));
    Ok(Document { title: title(record), blocks })
}

pub fn full(record: &Record) -> Result<Document> {
    let variants = variants(record)?;
    let mut blocks: Vec<Block> = record.verdict.iter().flat_map(verdict_blocks).collect();
    // A terminal ends with the verdict, and a page opens with it.
    let lead = blocks.iter().position(|block| matches!(block, Block::Lead(_))).unwrap_or(0);
    blocks.rotate_left(lead);
    blocks.extend(summary::blocks(record, &variants));
    blocks.extend(Block::titled_list("Warnings", record.warnings.clone()));
    blocks.extend(charts::plots(record, &variants).into_iter().map(Block::Plot));
    blocks.extend(details::blocks(record));
    Ok(Document { title: title(record), blocks })
}

fn title(record: &Record) -> String {
    format!("What compression costs {}", record.provenance.subject().name)
}

/// Every format but the record itself.
pub fn write_all(record: &Record, folder: &Path) -> Result<()> {
    write_document(&full(record)?, folder, "report")?;
    write_frames(record, folder)?;
    disk::write(&folder.join("junit.xml"), junit::render(record))
}

pub fn write_frames(record: &Record, folder: &Path) -> Result<()> {
    variants(record)?.write(folder, "variants")?;
    frames::details(record)?.iter().try_for_each(|(name, frame)| frame.write(folder, name))
}

/// `NAME.html`, `NAME.md`, and each plot as SVG and PNG.
pub fn write_document(document: &Document, folder: &Path, name: &str) -> Result<()> {
    disk::write(&folder.join(format!("{name}.html")), html::render(document)?)?;
    disk::write(&folder.join(format!("{name}.md")), markdown::render(document))?;
    for block in &document.blocks {
        if let Block::Plot(plot) = block {
            disk::write(&folder.join(format!("{}.svg", plot.name)), plot.svg(plot::Size::File)?)?;
            disk::write(&folder.join(format!("{}.png", plot.name)), plot.png()?)?;
        }
    }
    Ok(())
}
