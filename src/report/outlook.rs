//! What `--dry-run` shows.

use crate::document::{BYTES, Block, Cell, Document};
use crate::run::{Outlook, Peak, Run};
use crate::spec::Naming;
use crate::wording::count;
use serde::Serialize;

/// What a run would do.
#[derive(Serialize)]
pub struct DryRun {
    /// The reference and the floor too.
    cells: Vec<Outlook>,
    /// Of all cells together, though their weights may not all be kept.
    disk_bytes: u64,
    peak: Peak,
    group_size: usize,
    #[serde(skip)]
    candidates: usize,
    #[serde(skip)]
    naming: Naming,
}

impl DryRun {
    pub fn of(run: &Run) -> Self {
        let cells = run.outlook();
        Self {
            disk_bytes: cells.iter().map(|cell| cell.disk_bytes).sum(),
            cells,
            peak: run.peak(),
            group_size: run.settings().group_size.get(),
            candidates: run.cells().len(),
            naming: run.naming().clone(),
        }
    }

    pub fn document(&self) -> Document {
        let table = Block::table(
            &[
                "Variant",
                "Memory needed",
                "Disk needed",
                "Measurements stored",
            ],
            self.cells.iter().map(|side| row(side, &self.naming)),
        );
        let cells = count(self.candidates, "cell");
        let lead = match &self.peak.refusal {
            Some(reason) => format!("{cells}; the run would be refused: {reason}."),
            None => format!(
                "{cells}; what is not yet stored {}. Drop --dry-run to run it.",
                self.peak.in_words()
            ),
        };
        let mut blocks = vec![Block::Lead(lead), table];
        blocks.extend(self.cells.iter().filter_map(traffic).map(Block::Text));
        Document {
            title: String::new(),
            blocks,
        }
    }
}

fn traffic(side: &Outlook) -> Option<String> {
    let traffic = side.traffic?;
    Some(format!(
        "{} would get up to {} with {} tokens, and write at most {}. Retries come on top, and it is \
         asked each prompt twice if its chat template is not the reference's, or if it is mlx_lm.",
        side.name,
        count(traffic.requests, "request"),
        traffic.prompt_tokens,
        traffic.answer_tokens
    ))
}

fn row(side: &Outlook, naming: &Naming) -> Vec<Cell> {
    let stored = match &side.unsupported {
        Some(reason) => format!("unsupported: {reason}"),
        None => format!("{} of {}", side.stored, side.tasks),
    };
    vec![
        Cell::from(naming.of(&side.name)),
        Cell::number(side.memory_bytes.map(|bytes| bytes as f64), BYTES),
        Cell::number(side.disk_bytes as f64, BYTES),
        Cell::from(stored),
    ]
}
