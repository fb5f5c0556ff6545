//! The time to the first new token, cold against restored.

use crate::document::plot::{Body, Lines, Plot, Series};
use crate::document::{BYTES, Block, Cell, Document, ONE_DECIMAL, TWO_DIGITS, WHOLE};
use crate::kv_state::ttft::Row;

const HOW_TO_READ: &str =
    "Medians. Restoring includes the checksum and reading the file, which is in the page cache.";

/// The report of `kv ttft`.
pub fn first_token(model_name: &str, rows: &[Row]) -> Document {
    Document {
        title: format!("Time to the first token of {model_name}"),
        blocks: vec![
            Block::Lead(
                "Where restoring is faster, save the prompt with `refract kv save`.".into(),
            ),
            table(rows),
            Block::Note(HOW_TO_READ.into()),
            Block::Plot(plot(rows)),
        ],
    }
}

fn table(rows: &[Row]) -> Block {
    let head = [
        "K/V",
        "Tokens",
        "State",
        "Cold\nms",
        "Restored\nms",
        "Times\nfaster",
    ];
    let cells = rows.iter().map(|row| {
        vec![
            Cell::from(&row.kv),
            Cell::count(row.tokens),
            Cell::number(row.state_bytes as f64, BYTES),
            Cell::number(row.cold_ms, WHOLE),
            Cell::number(row.restored_ms, ONE_DECIMAL),
            Cell::number(row.speedup, TWO_DIGITS),
        ]
    });
    Block::table(&head, cells)
}

/// Two lines for each kind of cache.
fn plot(rows: &[Row]) -> Plot {
    let mut series = Vec::new();
    for rows in rows.chunk_by(|a, b| a.kv == b.kv) {
        let kv = &rows[0].kv;
        let cold = rows.iter().map(|row| (row.tokens as f64, row.cold_ms));
        series.push(Series::line(format!("{kv} cold"), cold));
        let restored = rows.iter().map(|row| (row.tokens as f64, row.restored_ms));
        series.push(Series::line(format!("{kv} restored"), restored));
    }
    Plot::new(
        "ttft",
        "Time to the first new token",
        ["prompt (tokens)", "milliseconds (log scale)"],
        HOW_TO_READ,
        Body::Lines(Lines {
            series,
            log_y: true,
            whole_x: true,
            ..Lines::default()
        }),
    )
}
