//! The candidates that no other beats in both memory and mean KLD.

use super::Candidate;

pub fn front(candidates: &[Candidate]) -> Vec<bool> {
    let mut points: Vec<_> = candidates
        .iter()
        .enumerate()
        .filter_map(|(index, candidate)| {
            Some((
                candidate.memory_bytes()?,
                candidate.mean_kld()?.value,
                index,
            ))
        })
        .collect();
    points.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let (mut front, mut best) = (vec![false; candidates.len()], (0, f64::INFINITY));
    for (memory, kld, index) in points {
        if kld < best.1 || (memory, kld) == best {
            (front[index], best) = (true, (memory, kld));
        }
    }
    front
}
