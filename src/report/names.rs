//! A record with the names that people see.

use crate::record::{Record, Verdict};
use crate::spec::{Naming, Titled};

pub fn naming_of(record: &Record) -> Naming {
    let reference = Titled {
        title: record.reference.name.clone(),
        variant: record.reference.label.variant(),
    };
    let cells = record.candidates.iter().map(|cell| Titled {
        title: cell.name.clone(),
        variant: cell.label.variant(),
    });
    let tested_model = record.provenance.tested_model.as_ref();
    Naming::new(
        &reference,
        &Vec::from_iter(cells),
        tested_model.map(|model| model.name.as_str()),
    )
}

/// Only for showing: programs go by the record's own names.
pub(super) fn renamed(record: &Record) -> Record {
    let naming = naming_of(record);
    let mut shown = record.clone();
    shown.reference.name = naming.reference.clone();
    for cell in &mut shown.candidates {
        cell.name = naming.of(&cell.name);
    }
    for warning in &mut shown.warnings {
        *warning = naming.reworded(warning);
    }
    match &mut shown.verdict {
        Some(Verdict::Gate(gate)) => {
            for check in &mut gate.checks {
                check.candidate = naming.of(&check.candidate);
            }
        }
        Some(Verdict::Pick(pick)) => pick.reason = naming.reworded(&pick.reason),
        None => {}
    }
    shown
}
