//! Where bits matter: what rounding each tensor costs in KLD.

use super::fitting::{self, Total};
use super::options::ProbeChoice;
use super::parts::{Part, fallback_for};
use super::prober::Prober;
use super::record::{ProbeUnit, Sensitivity, TensorCost};
use super::tensor_store::TensorStore;
use super::texts::PASSAGE_TOKENS;
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use crate::notice;
use crate::stats::{Estimate, median};
use crate::wording::count;
use anyhow::Result;
use std::collections::BTreeMap;

/// How many weights all probes together may multiply by, counted for each token: minutes on a few
/// cores. It is no time, so that every machine of a kind makes the same file.
const WORK_ON_CPU: f64 = 4e13;
const WORK_ON_GPU: f64 = 4e15;
/// Two give an interval. Beyond four, more text no longer changes which types are chosen.
const LEAST_PASSAGES: usize = 2;
const MOST_PASSAGES: usize = 4;

/// How finely a model is probed, and on how much text.
#[derive(Clone, Copy)]
pub struct ProbePlan {
    pub unit: ProbeUnit,
    pub probes: usize,
    pub passages: usize,
}

impl ProbePlan {
    pub fn of(source: &ModelFile, parts: &[Part], choice: ProbeChoice, has_gpu: bool) -> Self {
        let work = if has_gpu { WORK_ON_GPU } else { WORK_ON_CPU };
        let work_per_passage = active_weights(source, parts) * PASSAGE_TOKENS as f64;
        let affordable_passages = |probes: usize| (work / work_per_passage) as usize / probes;

        let is_quick = affordable_passages(parts.len()) >= LEAST_PASSAGES;
        let unit = match choice {
            ProbeChoice::Tensors => ProbeUnit::Tensor,
            ProbeChoice::Auto if is_quick => ProbeUnit::Tensor,
            ProbeChoice::Auto | ProbeChoice::Layers => ProbeUnit::LayerAndRole,
        };
        let all = Vec::from_iter(0..parts.len());
        let probes = match unit {
            ProbeUnit::Tensor => parts.len(),
            ProbeUnit::LayerAndRole => by_layer(parts, &all).len() + by_role(parts, &all).len(),
        };
        // A probe of many tensors evens out their noise, and is only fitted anyway.
        let most_passages = match unit {
            ProbeUnit::LayerAndRole if !has_gpu => LEAST_PASSAGES,
            _ => MOST_PASSAGES,
        };
        Self {
            unit,
            probes,
            passages: affordable_passages(probes).clamp(LEAST_PASSAGES, most_passages),
        }
    }
}

/// How many weights one token is multiplied by.
fn active_weights(source: &ModelFile, parts: &[Part]) -> f64 {
    let experts_used = source.count("expert_used_count").unwrap_or(1) as f64;
    let active_in = |tensor: &Tensor| {
        let mut weights = tensor.values() as f64;
        if tensor.is_routed_experts() {
            weights *= experts_used / tensor.matrices() as f64;
        }
        weights
    };
    parts.iter().map(|part| active_in(&part.tensor)).sum()
}

/// Probes the model as planned.
pub fn measure(
    parts: &[Part],
    plan: ProbePlan,
    prober: &mut Prober,
    store: &TensorStore,
) -> Result<Sensitivity> {
    let names: Vec<&str> = parts.iter().map(|part| part.tensor.name.as_str()).collect();
    let is_run = prober.which_are_run(&names)?;
    let run: Vec<usize> = (0..parts.len()).filter(|&index| is_run[index]).collect();

    let groups = match plan.unit {
        ProbeUnit::Tensor => run.iter().map(|&index| vec![index]).collect(),
        ProbeUnit::LayerAndRole => [by_layer(parts, &run), by_role(parts, &run)].concat(),
    };
    let klds = probe_groups(parts, &groups, prober, store)?;
    let by_part = match plan.unit {
        ProbeUnit::Tensor => run.iter().copied().zip(klds).collect(),
        ProbeUnit::LayerAndRole => fitted(&groups, &klds, by_layer(parts, &run).len()),
    };

    let mut tensors = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        tensors.push(tensor_cost(part, by_part.get(&index).copied())?);
    }
    Ok(Sensitivity {
        unit: plan.unit,
        probes: groups.len(),
        tokens: prober.scored_tokens(),
        tensors,
    })
}

fn by_layer(parts: &[Part], indices: &[usize]) -> Vec<Vec<usize>> {
    let mut groups = grouped(indices, |index| parts[index].tensor.layer());
    groups.remove(&None);
    groups.into_values().collect()
}

fn by_role(parts: &[Part], indices: &[usize]) -> Vec<Vec<usize>> {
    let groups = grouped(indices, |index| parts[index].role());
    groups.into_values().collect()
}

/// The indices that share each key.
pub fn grouped<K: Ord>(indices: &[usize], key_of: impl Fn(usize) -> K) -> BTreeMap<K, Vec<usize>> {
    let mut groups = BTreeMap::<K, Vec<usize>>::new();
    for &index in indices {
        groups.entry(key_of(index)).or_default().push(index);
    }
    groups
}

/// The KLD of each group, with its members in their probe's types.
fn probe_groups(
    parts: &[Part],
    groups: &[Vec<usize>],
    prober: &mut Prober,
    store: &TensorStore,
) -> Result<Vec<Estimate>> {
    let in_probe_type = |&index: &usize| parts[index].tensor.in_type(parts[index].probe_type);
    let mut probes: Vec<Vec<Tensor>> = Vec::new();
    for group in groups {
        probes.push(group.iter().map(in_probe_type).collect::<Result<_>>()?);
    }

    let new = probes.iter().filter(|probe| prober.is_new(probe)).count();
    notice::note(format!(
        "finding where bits matter: {} to run, {} stored",
        count(new, "probe"),
        probes.len() - new
    ));
    let bar = notice::work_bar("probing", new as u64);
    let mut klds = Vec::new();
    for probe in &probes {
        let is_new = prober.is_new(probe);
        klds.push(prober.kld_of(probe, |tensor| store.get(tensor))?);
        bar.inc(is_new.into());
    }
    Ok(klds)
}

/// The first `layers` groups are layers, and the rest are roles.
fn fitted(groups: &[Vec<usize>], klds: &[Estimate], layers: usize) -> BTreeMap<usize, Estimate> {
    let as_total = |(members, kld): (&Vec<usize>, &Estimate)| Total {
        members: members.clone(),
        cost: kld.value,
    };
    let totals: Vec<Total> = groups.iter().zip(klds).map(as_total).collect();
    let costs = fitting::fit(&totals[..layers], &totals[layers..]);
    let as_estimate = |(index, cost)| (index, Estimate::bare(cost));
    costs.into_iter().map(as_estimate).collect()
}

fn tensor_cost(part: &Part, kld: Option<Estimate>) -> Result<TensorCost> {
    let fine_type = fallback_for(&part.tensor)?;
    Ok(TensorCost {
        name: part.tensor.name.clone(),
        role: part.role().into(),
        layer: part.tensor.layer(),
        probe_type: part.probe_type.to_string(),
        kld,
        bytes_to_undo: part.bytes_in(fine_type) - part.bytes_in(part.probe_type),
    })
}

impl Sensitivity {
    /// Each tensor's KLD for the search. One that was not run, as in a layer that only drafts
    /// tokens, is taken to be typical of its role, or else as costly as the costliest.
    pub(super) fn for_search(&self) -> Vec<f64> {
        let known_where = |belongs: &dyn Fn(&TensorCost) -> bool| -> Vec<f64> {
            let members = self.tensors.iter().filter(|tensor| belongs(tensor));
            members
                .filter_map(|tensor| Some(tensor.kld?.value))
                .collect()
        };
        let costliest = known_where(&|_| true).into_iter().fold(0.0, f64::max);
        let assumed_for = |role: &str| {
            let of_role = known_where(&|tensor| tensor.role == role);
            if of_role.is_empty() {
                costliest
            } else {
                median(of_role)
            }
        };
        let kld_of = |tensor: &TensorCost| match tensor.kld {
            Some(kld) => kld.value,
            None => assumed_for(&tensor.role),
        };
        self.tensors.iter().map(kld_of).collect()
    }
}
