//! Corrects the costs by probing a recipe's tensors in the very types that it gave them.
//!
//! Cost does not always follow error. A few tensors break down at two or three bits, and a search
//! that trusts its prediction is drawn to just those.

use super::costs::Costs;
use super::parts::Allocation;
use super::prober::Prober;
use super::sensitivity::grouped;
use super::tensor_store::TensorStore;
use crate::model::gguf::Tensor;
use crate::notice;
use crate::stats::median;
use anyhow::Result;

/// A group that costs this many times more than the others, for its prediction, hides a culprit.
const SUSPECT_RATIO: f64 = 2.0;
/// It is worth finding only if its excess is this share of the whole.
const LEAST_EXCESS_SHARE: f64 = 0.03;
/// The first probes and these rest on about as much text, so ordinary differences count half.
const TRUST: f64 = 0.5;

/// Tensors that were probed together.
struct Group {
    members: Vec<usize>,
    predicted: f64,
    measured: f64,
}

impl Group {
    fn ratio(&self) -> f64 {
        self.measured / self.predicted
    }
}

struct Corrector<'a, 'b> {
    /// For each part, in its chosen type.
    planned: Vec<Tensor>,
    predicted: Vec<f64>,
    prober: &'a mut Prober<'b>,
    store: &'a TensorStore<'a>,
}

/// Probes each role's tensors of each type together, and scales their sensitivities by what it
/// finds.
pub fn correct(
    costs: &mut Costs,
    allocation: &Allocation,
    prober: &mut Prober,
    store: &TensorStore,
) -> Result<()> {
    let parts = costs.parts;
    let mut planned = Vec::new();
    for (part, &kind) in parts.iter().zip(allocation) {
        planned.push(part.tensor.in_type(kind)?);
    }
    let names: Vec<&str> = parts.iter().map(|part| part.tensor.name.as_str()).collect();
    let is_run = prober.which_are_run(&names)?;
    let mut corrector = Corrector {
        planned,
        predicted: costs.of_each(allocation)?,
        prober,
        store,
    };

    // At eight bits a tensor's own cost is lost in the rounding of the arithmetic.
    let is_worth_probing = |&index: &usize| {
        is_run[index] && allocation[index].bits() < 8.0 && corrector.predicted[index] > 0.0
    };
    let indices: Vec<usize> = (0..parts.len()).filter(is_worth_probing).collect();
    let by_role_and_type = grouped(&indices, |index| (parts[index].role(), allocation[index]));

    let bar = notice::work_bar("probing the recipe", by_role_and_type.len() as u64);
    let mut groups = Vec::new();
    for members in by_role_and_type.into_values() {
        groups.push(corrector.probe(members)?);
        bar.inc(1);
    }
    if groups.is_empty() {
        return Ok(());
    }

    // Other text makes every cost larger or smaller alike, which is no news.
    let usual_ratio = median(groups.iter().map(Group::ratio).collect());
    let whole: f64 = groups.iter().map(|group| group.measured).sum();
    while let Some(group) = groups.pop() {
        let surprise = group.ratio() / usual_ratio;
        let excess = group.measured - usual_ratio * group.predicted;
        let is_suspect = surprise > SUSPECT_RATIO && excess > LEAST_EXCESS_SHARE * whole;

        if is_suspect && group.members.len() > 1 {
            let (first_half, second_half) = group.members.split_at(group.members.len() / 2);
            groups.push(corrector.probe(first_half.to_vec())?);
            groups.push(corrector.probe(second_half.to_vec())?);
            continue;
        }
        let factor = if is_suspect {
            surprise
        } else {
            surprise.powf(TRUST)
        };
        for &member in &group.members {
            costs.sensitivities[member] *= factor;
        }
    }
    Ok(())
}

impl Corrector<'_, '_> {
    fn probe(&mut self, members: Vec<usize>) -> Result<Group> {
        let planned: Vec<Tensor> = members
            .iter()
            .map(|&index| self.planned[index].clone())
            .collect();
        let kld = self
            .prober
            .kld_of(&planned, |tensor| self.store.get(tensor))?;
        Ok(Group {
            predicted: members.iter().map(|&index| self.predicted[index]).sum(),
            measured: kld.value,
            members,
        })
    }
}
