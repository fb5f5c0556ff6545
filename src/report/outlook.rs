//! What `--dry-run` shows.

use crate::document::{BYTES, Block, Cell, Document};
use crate::run::{Outlook, Run};
use crate::wording::{count, size};
use serde::Serialize;

/// What a run would do.
#[derive(Serialize)]
pub struct DryRun {
    /// The reference and the floor too.
    cells: Vec<Outlook>,
    disk_bytes: u64,
    #[serde(skip)]
    candidates: usize,
}

impl DryRun {
    pub fn of(run: &Run) -> Self {
        let cells = run.outlook();
        Self {
            disk_bytes: cells.iter().map(|cell| cell.disk_bytes).sum(),
            cells,
            candidates: run.cells().len(),
        }
    }

    pub fn document(&self) -> Document {
        let table = Block::table(
            &["Variant", "Disk needed", "Measurements stored"],
            self.cells.iter().map(row),
        );
        let lead = format!(
            "{}; what is not yet stored needs about {} of disk.",
            count(self.candidates, "cell"),
            size(self.disk_bytes)
        );
        Document {
            title: String::new(),
            blocks: vec![table, Block::Lead(lead)],
        }
    }
}

fn row(side: &Outlook) -> Vec<Cell> {
    let stored = match &side.unsupported {
        Some(reason) => format!("unsupported: {reason}"),
        None => format!("{} of {}", side.stored, side.tasks),
    };
    vec![
        Cell::from(&side.name),
        Cell::number(side.disk_bytes as f64, BYTES),
        Cell::from(stored),
    ]
}
