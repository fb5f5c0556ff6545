//! The candidates that no other beats in both memory and mean KLD.

use super::Candidate;

#[derive(Clone, Copy, PartialEq)]
struct Cost {
    memory: u64,
    kld: f64,
}

/// For each candidate, whether it is on the front. Equal ones share their place.
pub fn front(candidates: &[Candidate]) -> Vec<bool> {
    let mut smallest_first = Vec::new();
    for (index, candidate) in candidates.iter().enumerate() {
        if let (Some(memory), Some(kld)) = (candidate.memory_bytes(), candidate.mean_kld()) {
            smallest_first.push((
                index,
                Cost {
                    memory,
                    kld: kld.value,
                },
            ));
        }
    }
    smallest_first.sort_by(|(_, a), (_, b)| a.memory.cmp(&b.memory).then(a.kld.total_cmp(&b.kld)));

    let mut is_on_front = vec![false; candidates.len()];
    let mut closest: Option<Cost> = None;
    for (index, cost) in smallest_first {
        if closest.is_none_or(|closest| cost.kld < closest.kld || cost == closest) {
            is_on_front[index] = true;
            closest = Some(cost);
        }
    }
    is_on_front
}
