//! A ternary model beside the variants that it was asked to be compared with.

use super::{Purpose, Rules, judged};
use crate::record::{Candidate, Record, pairing};
use crate::wording::{significant, size};
use anyhow::Result;

/// For a run whose first candidate is the ternary model: warns of each other one that beats it,
/// and holds it alone to the rules.
pub fn judge_first(mut record: Record, rules: &Rules) -> Result<Record> {
    let rivals = record.candidates.split_off(1);
    for rival in &rivals {
        record
            .warnings
            .extend(warning_if_beaten(&record.candidates[0], rival));
    }
    if !rules.is_empty() {
        record = judged(record, rules, Purpose::Gate)?;
    }
    record.candidates.extend(rivals);
    Ok(record)
}

fn warning_if_beaten(ours: &Candidate, rival: &Candidate) -> Option<String> {
    let our_bytes = ours.effective.as_ref()?.weight_bytes;
    let our_kld = ours.mean_kld()?.value;
    let bytes = rival.effective.as_ref()?.weight_bytes;
    let kld = rival.mean_kld()?.value;
    let is_beaten = bytes <= our_bytes && kld < our_kld && !pairing::indistinguishable(rival, ours);
    is_beaten.then(|| {
        format!(
            "{} is both smaller ({} against {}) and closer (mean KLD {} against {}) than the \
             ternary model; use it instead",
            rival.name,
            size(bytes),
            size(our_bytes),
            significant(kld, 3),
            significant(our_kld, 3)
        )
    })
}
