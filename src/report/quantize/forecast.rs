//! What `quantize --dry-run` says.

use crate::document::{BYTES, Block, Cell, Document};
use crate::model::ModelFile;
use crate::weights::quantize::{Forecast, ProbeUnit};
use crate::wording::{count, size};

pub fn forecast(forecast: &Forecast, source: &ModelFile) -> Document {
    let rows = forecast.files.iter().map(|file| {
        vec![
            file.path.as_deref().unwrap_or("named by its result").into(),
            Cell::number(file.bytes.map(|bytes| bytes as f64), BYTES),
            file.preset.unwrap_or_default().into(),
        ]
    });
    let mut blocks = vec![
        Block::Lead(format!(
            "This would write {} of at most {} in all, with {} of weights in memory. Drop --dry-run to do it.",
            count(forecast.files.len(), "model"),
            size(forecast.output_bytes),
            size(forecast.memory_bytes)
        )),
        Block::table(&["File", "At most", "Nearest stock"], rows),
    ];
    if let Some(probes) = &forecast.probes {
        let unit = match probes.unit {
            ProbeUnit::Tensor => "each tensor",
            ProbeUnit::LayerAndRole => "each layer and each role",
        };
        blocks.push(Block::Text(format!(
            "The search takes {} of {} tokens, one for {unit}, unless they are stored. Meanwhile \
             the cache needs about {}. The smallest file that it could make is {}.",
            count(probes.count, "probe"),
            probes.tokens_each,
            size(forecast.cache_bytes),
            size(forecast.smallest_bytes)
        )));
    }
    Document {
        title: format!("Quants of {}", source.name()),
        blocks,
    }
}
