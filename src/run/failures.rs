//! What has failed in a run, and how much each failure costs.

use super::executor::Failure;
use crate::axis::{AxisName, Role};
use std::collections::HashMap;

/// What a side loses when one of its measurements fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// All that it has not finished.
    Side,
    Axis(AxisName),
    Speed,
}

/// Each role's failures, in the order in which they happened.
#[derive(Default)]
pub struct Failures(HashMap<Role, Vec<(Loss, Failure)>>);

impl Failures {
    pub fn add(&mut self, role: Role, loss: Loss, failure: Failure) {
        self.0.entry(role).or_default().push((loss, failure));
    }

    /// The role's first failure of any kind.
    pub fn first(&self, role: Role) -> Option<&Failure> {
        let (_, failure) = self.0.get(&role)?.first()?;
        Some(failure)
    }

    /// The role's failure that cost it exactly this.
    pub fn of(&self, role: Role, loss: Loss) -> Option<&Failure> {
        let (_, failure) = self.0.get(&role)?.iter().find(|(lost, _)| *lost == loss)?;
        Some(failure)
    }

    /// Whether there is no point in measuring this part of a side. No axis can do without the
    /// reference's part in it.
    pub fn rule_out(&self, role: Role, part: Loss) -> bool {
        let has_lost = |role, loss| self.of(role, loss).is_some();
        let needs_reference = part != Loss::Speed;
        has_lost(role, Loss::Side)
            || has_lost(role, part)
            || has_lost(Role::Reference, Loss::Side)
            || (needs_reference && has_lost(Role::Reference, part))
    }
}
