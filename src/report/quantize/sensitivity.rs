//! Where bits matter: rankings by the KLD that a MiB saves, and a map of layers and roles.

use crate::document::plot::{Body, Heat, HeatCell, Plot};
use crate::document::{BYTES, Block, Cell, TWO_DIGITS};
use crate::report::log_shades::LogShades;
use crate::stats::Estimate;
use crate::weights::quantize::{ProbeUnit, Sensitivity, TensorCost};
use crate::wording::count;
use std::collections::{BTreeMap, BTreeSet};

const MIB: f64 = (1 << 20) as f64;
/// How many single tensors are shown before the rest are folded away.
const TOP_TENSORS: usize = 5;

/// One or more tensors in a ranking.
struct Ranked {
    name: String,
    kld: Estimate,
    bytes_to_undo: u64,
}

impl Ranked {
    fn kld_per_mib(&self) -> f64 {
        saved_per_mib(self.kld, self.bytes_to_undo)
    }
}

fn saved_per_mib(kld: Estimate, bytes_to_undo: u64) -> f64 {
    kld.value * MIB / bytes_to_undo.max(1) as f64
}

pub fn blocks(sensitivity: &Sensitivity) -> Vec<Block> {
    let roles = ranking(sensitivity, |tensor| Some(tensor.role.clone()));
    let layers = ranking(sensitivity, |tensor| Some(tensor.layer?.to_string()));
    let tensors = ranking(sensitivity, |tensor| Some(tensor.name.clone()));
    vec![
        Block::Heading("Where bits matter".into()),
        table("Role", &roles),
        table("Tensor", &tensors[..tensors.len().min(TOP_TENSORS)]),
        Block::Note(method(sensitivity)),
        Block::Folded("Every layer".into(), vec![table("Layer", &layers)]),
        Block::Folded("Every tensor".into(), vec![table("Tensor", &tensors)]),
    ]
}

fn method(sensitivity: &Sensitivity) -> String {
    let types = sensitivity
        .tensors
        .iter()
        .map(|tensor| tensor.probe_type.as_str());
    let types = Vec::from_iter(BTreeSet::from_iter(types)).join(" or ");
    let how = match sensitivity.unit {
        ProbeUnit::Tensor => "each tensor alone; a role or a layer is the sum of its tensors",
        ProbeUnit::LayerAndRole => "each layer and each role; the figures here are fitted to those",
    };
    format!(
        "From {} on {} calibration tokens, which rounded to {types} {how}. Routing, if any, was held \
         fixed. The bytes are those of eight bits, which are taken to save all of that KLD.",
        count(sensitivity.probes, "probe"),
        sensitivity.tokens
    )
}

/// The tensors that share each name, those that save most for their bytes first.
fn ranking(
    sensitivity: &Sensitivity,
    name_of: impl Fn(&TensorCost) -> Option<String>,
) -> Vec<Ranked> {
    let mut by_name = BTreeMap::<String, Ranked>::new();
    for tensor in &sensitivity.tensors {
        let (Some(name), Some(kld)) = (name_of(tensor), tensor.kld) else {
            continue;
        };
        let add_to_sum = |sum: &mut Ranked| {
            sum.kld = Estimate::bare(sum.kld.value + kld.value);
            sum.bytes_to_undo = sum.bytes_to_undo.saturating_add(tensor.bytes_to_undo);
        };
        let alone = Ranked {
            name: name.clone(),
            kld,
            bytes_to_undo: tensor.bytes_to_undo,
        };
        by_name.entry(name).and_modify(add_to_sum).or_insert(alone);
    }
    let mut ranked = Vec::from_iter(by_name.into_values());
    ranked.sort_by(|a, b| b.kld_per_mib().total_cmp(&a.kld_per_mib()));
    ranked
}

fn table(heading: &str, ranked: &[Ranked]) -> Block {
    let row = |one: &Ranked| {
        vec![
            Cell::from(&one.name),
            Cell::number(one.kld_per_mib(), TWO_DIGITS),
            Cell::estimate(one.kld, TWO_DIGITS),
            Cell::number(one.bytes_to_undo as f64, BYTES),
        ]
    };
    let head = [
        heading,
        "KLD saved\nper MiB",
        "KLD when\nrounded",
        "Bytes to\nundo it",
    ];
    Block::table(&head, ranked.iter().map(row))
}

/// `None` if no tensor of a layer has a cost.
pub fn heat_map(sensitivity: &Sensitivity) -> Option<Plot> {
    let mut by_role = BTreeMap::<&str, BTreeMap<usize, f64>>::new();
    for tensor in &sensitivity.tensors {
        if let (Some(layer), Some(kld)) = (tensor.layer, tensor.kld)
            && kld.value > 0.0
        {
            let per_mib = saved_per_mib(kld, tensor.bytes_to_undo);
            by_role
                .entry(&tensor.role)
                .or_default()
                .insert(layer, per_mib);
        }
    }
    let all_cells = || by_role.values().flatten();
    let layers: BTreeSet<usize> = all_cells().map(|(&layer, _)| layer).collect();
    let scale = LogShades::of(all_cells().map(|(_, &value)| value))?;

    let shade = |value: &f64| scale.shade(*value);
    let row = |by_layer: &BTreeMap<usize, f64>| {
        let cell = |layer| HeatCell::without_text(by_layer.get(layer).map(shade));
        layers.iter().map(cell).collect()
    };
    let heat = Heat {
        columns: layers.iter().map(usize::to_string).collect(),
        rows: by_role.keys().map(|role| role.to_string()).collect(),
        cells: by_role.values().map(row).collect(),
        ends: scale.ends().map(TWO_DIGITS),
    };
    Some(Plot::new(
        "quantize-sensitivity",
        "KLD saved per MiB, by layer and role",
        ["layer", "role"],
        "Darker tensors repay more bits better, on a log scale.",
        Body::Heat(heat),
    ))
}
