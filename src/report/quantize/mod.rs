//! What reports say of the files that `quantize` wrote.

mod curve;
mod forecast;
mod gain;
mod sensitivity;

pub use forecast::forecast;

use crate::document::plot::Plot;
use crate::document::{BYTES, Block, Cell, Document, THREE_DIGITS, TWO_DECIMALS, with_interval};
use crate::model::ModelFile;
use crate::record::Record;
use crate::weights::quantize::{MadeBy, Quantization, QuantizedFile};
use crate::wording::{count, size};

/// The groups of the candidates, which plots draw as two curves.
pub const OUR_GROUP: &str = "refract quantize";
pub const STOCK_GROUP: &str = "stock";

/// What a stock quant is called among the candidates.
pub fn stock_name(preset: &str) -> String {
    format!("stock {preset}")
}

/// For each file, what was gained.
pub fn conclusions(record: &Record) -> Vec<Block> {
    let files = record.quantize.iter().flat_map(|made| &made.files);
    let sentences = files.filter_map(|file| gain::sentence(record, file));
    sentences.map(Block::Lead).collect()
}

/// The files, and where bits matter.
pub fn details(made: &Quantization) -> Vec<Block> {
    let mut blocks = vec![Block::Heading("Files".into()), files_table(&made.files)];
    blocks.extend(made.files.iter().filter_map(check_note).map(Block::Note));
    blocks.extend(made.sensitivity.iter().flat_map(sensitivity::blocks));
    blocks
}

pub fn plots(record: &Record) -> Vec<Plot> {
    let Some(made) = &record.quantize else {
        return Vec::new();
    };
    let mut plots = Vec::from_iter(curve::plot(record));
    plots.extend(made.sensitivity.as_ref().and_then(sensitivity::heat_map));
    plots
}

/// The report of files that were not scored.
pub fn unscored(made: &Quantization, source: &ModelFile) -> Document {
    let wrote = |file: &QuantizedFile| {
        Block::Lead(format!(
            "Wrote {} ({}), and did not score it.",
            file.name,
            size(file.bytes)
        ))
    };
    let mut blocks: Vec<Block> = made.files.iter().map(wrote).collect();
    blocks.extend(details(made));
    let heat_map = made.sensitivity.as_ref().and_then(sensitivity::heat_map);
    blocks.extend(heat_map.map(Block::Plot));
    Document {
        title: format!("Quants of {}", source.name()),
        blocks,
    }
}

fn files_table(files: &[QuantizedFile]) -> Block {
    let row = |file: &QuantizedFile| {
        vec![
            file.paths.join(", ").into(),
            Cell::number(file.bytes as f64, BYTES),
            Cell::number(file.bits_per_weight, TWO_DECIMALS),
            main_types(file).into(),
        ]
    };
    Block::table(
        &["File", "Size", "Bits a\nweight", "Types, by bytes"],
        files.iter().map(row),
    )
}

/// The types that take at least a hundredth of a file.
fn main_types(file: &QuantizedFile) -> String {
    let all_bytes: u64 = file.types.iter().map(|share| share.bytes).sum();
    let mut shown = Vec::new();
    for share in &file.types {
        let pct = 100.0 * share.bytes as f64 / all_bytes.max(1) as f64;
        if pct >= 1.0 {
            shown.push(format!("{} {pct:.0}%", share.kind));
        }
    }
    shown.join(", ")
}

/// How the search and stock compared, and where the recipe is.
fn check_note(file: &QuantizedFile) -> Option<String> {
    let recipe = file.recipe_path.as_ref()?;
    let mut note = format!("The recipe of {} is {recipe}.", file.name);
    if file.error_feedback {
        note += " It gives these tensors again with --rounding feedback and the same calibration; \
                 llama-quantize rounds them otherwise.";
    }
    let Some(check) = &file.check else {
        return Some(note);
    };
    note += &format!(
        " On {} that no probe used, the search's best of {} had a mean KLD of {}",
        count(check.chunks, "chunk"),
        count(check.tries.len(), "file"),
        with_interval(check.searched, THREE_DIGITS)
    );
    if let (Some(preset), Some(kld)) = (&check.stock_preset, check.stock) {
        note += &format!(", and stock {preset} {}", with_interval(kld, THREE_DIGITS));
    }
    if file.made_by == MadeBy::StockWon {
        note += ", so the file is the stock one";
    }
    Some(note + ".")
}
