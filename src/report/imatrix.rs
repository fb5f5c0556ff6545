//! What `refract imatrix` says of the matrix that it made.

use crate::document::{Block, Cell, Document};
use crate::model::ModelFile;
use crate::weights::imatrix::{Collected, Coverage, LayerCoverage};
use crate::wording::{command_line, count, without_home};
use serde::Serialize;
use std::path::Path;

#[derive(Serialize)]
pub struct Summary<'a> {
    model: String,
    path: String,
    datasets: &'a [String],
    tensors: usize,
    chunks: usize,
    tokens: usize,
    /// Null for a dense model.
    experts: Option<&'a Coverage>,
    warnings: &'a [String],
}

impl<'a> Summary<'a> {
    pub fn of(collected: &'a Collected, model: &ModelFile, target: &Path) -> Self {
        Self {
            model: model.name(),
            path: without_home(&target.to_string_lossy()),
            datasets: &collected.datasets,
            tensors: collected.tensors(),
            chunks: collected.chunks,
            tokens: collected.tokens,
            experts: collected.experts.as_ref(),
            warnings: &collected.warnings,
        }
    }

    pub fn document(&self) -> Document {
        let mut blocks = vec![
            Block::Lead(format!(
                "Wrote {}: the importance of {}, from {} ({}).",
                self.path,
                count(self.tensors, "tensor"),
                count(self.tokens, "token"),
                self.datasets.join(", ")
            )),
            Block::Text(format!(
                "Give it to refract quantize or llama-quantize with {}.",
                command_line(["--imatrix", &self.path])
            )),
        ];
        blocks.extend(self.experts.into_iter().flat_map(coverage_blocks));
        Document {
            title: format!("An importance matrix for {}", self.model),
            blocks,
        }
    }
}

fn coverage_blocks(coverage: &Coverage) -> Vec<Block> {
    let least = coverage.least_tokens;
    if coverage.seldom_reached == 0 {
        let experts = coverage.experts;
        let text = format!("Each of the {experts} experts got at least {least} tokens.");
        return vec![Block::Text(text)];
    }
    let rows = coverage.layers.iter();
    vec![
        Block::Heading(format!("Experts that got fewer than {least} tokens")),
        Block::table(
            &["Layer", "Expert (tokens)"],
            rows.filter_map(|layer| seldom_reached_row(layer, least)),
        ),
    ]
}

fn seldom_reached_row(layer: &LayerCoverage, least: u64) -> Option<Vec<Cell>> {
    let mut experts = Vec::new();
    for (expert, &tokens) in layer.tokens.iter().enumerate() {
        if tokens < least {
            experts.push(format!("{expert} ({tokens})"));
        }
    }
    (!experts.is_empty()).then(|| vec![Cell::count(layer.layer), experts.join(", ").into()])
}
