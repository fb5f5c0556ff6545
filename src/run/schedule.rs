//! Which measurements each side of a run needs, and their keys in the store.

use super::Run;
use super::failures::Loss;
use super::job::{Measurement, Operation};
use super::reference_file::KeyedStep;
use super::resolver::ResolvedVariant;
use crate::axis::{Action, AxisName, Coverage, Portion, Role, Side, Step};
use crate::backend::{Batching, Content};
use crate::disk::digest;
use std::collections::HashSet;

/// For progress bars, in tokens of prefill.
const DESCRIBING_COST: u64 = 50;
const SPEED_COST: u64 = 1200;
const DECODE_STEP_COST: usize = 2;

/// A measurement, and the variant that makes it.
pub struct Scheduled<'a> {
    pub variant: &'a ResolvedVariant,
    pub measurement: Measurement,
    /// What fails with it. If that is an axis, it is the first that asked for it.
    pub part: Loss,
}

struct AxisStep {
    axis: AxisName,
    step: Step,
}

impl Run {
    /// Empty for a role that nothing runs for.
    pub(super) fn schedule(&self, role: Role, coverage: Coverage) -> Vec<Scheduled<'_>> {
        let Some(own) = self.plan.resolved(role) else {
            return Vec::new();
        };
        // The floor differs from the reference only in batch shape, so it is not asked about ahead.
        if role == Role::Floor && coverage.chunks == 0 && !coverage.other_axes {
            return Vec::new();
        }
        let of_no_axis = |key, operation, cost, part| Scheduled {
            variant: own,
            measurement: Measurement {
                key,
                operation,
                cost,
            },
            part,
        };
        let description = if coverage == Coverage::default() && self.goes_by_outline(own) {
            let key = self.outline_key(own);
            of_no_axis(key, Operation::DescribeOutline, DESCRIBING_COST, Loss::Side)
        } else {
            let key = self.description_key(own);
            of_no_axis(key, Operation::Describe, DESCRIBING_COST, Loss::Side)
        };
        let mut schedule = vec![description];
        for AxisStep { axis, step } in self.steps(self.side(role, coverage)) {
            schedule.push(Scheduled {
                variant: self.performer(role, &step).unwrap_or(own),
                measurement: self.measurement(role, &step),
                part: Loss::Axis(axis),
            });
        }
        if coverage.speed && role != Role::Floor && self.capabilities_of(role).timing {
            let key = speed_key(own);
            schedule.push(of_no_axis(key, Operation::Speed, SPEED_COST, Loss::Speed));
        }
        schedule
    }

    /// Weights are not made or downloaded only to be described.
    fn goes_by_outline(&self, resolved: &ResolvedVariant) -> bool {
        resolved.weights.are_missing()
            && resolved.weights.has_exact_outline()
            && resolved.can_be_forecast()
            && !self.store.has(&self.description_key(resolved))
    }

    /// Each once, though several axes may need it. An axis that has failed needs none.
    fn steps(&self, side: Side) -> Vec<AxisStep> {
        let mut seen = HashSet::new();
        let mut steps = Vec::new();
        for axis in self.axes_of(side.role, side.coverage) {
            if self.failures.rule_out(side.role, Loss::Axis(axis)) {
                continue;
            }
            for step in axis.axis().steps(side, &self.experiment) {
                if seen.insert(step) {
                    steps.push(AxisStep { axis, step });
                }
            }
        }
        steps
    }

    pub(super) fn keyed_reference_steps(&self, coverage: Coverage) -> Vec<KeyedStep> {
        let role = Role::Reference;
        let keyed = |AxisStep { step, .. }| KeyedStep {
            key: self.key(role, &step),
            step,
        };
        self.steps(self.side(role, coverage))
            .into_iter()
            .map(keyed)
            .collect()
    }

    /// The variant that carries a step out. `None` for a reference that is a file.
    fn performer(&self, role: Role, step: &Step) -> Option<&ResolvedVariant> {
        match step.action {
            // What is fed in one piece must not be cut up again by the floor's small micro-batches.
            Action::Compare(Batching::InOnePiece) => self.plan.resolved(Role::Reference),
            Action::Rescore => self.plan.resolved(Role::Reference),
            _ => self.plan.resolved(role),
        }
    }

    fn measurement(&self, role: Role, step: &Step) -> Measurement {
        let portion = self.experiment.place_of(step.portion);
        let operation = match step.action {
            Action::Record => Operation::Record { portion },
            Action::Compare(batching) => Operation::Compare {
                portion,
                reference: self.key(Role::Reference, &Step::record(step.portion)),
                batching,
            },
            Action::Answer => Operation::Answer { portion },
            Action::Sample => Operation::Sample { portion },
            Action::Rescore => Operation::Rescore {
                portion,
                samples: self.key_of_samples(role, step),
            },
        };
        Measurement {
            key: self.key(role, step),
            operation,
            cost: cost(&self.experiment.portion(step.portion).content),
        }
    }

    /// Of all that goes into a step's result.
    pub(super) fn key(&self, role: Role, step: &Step) -> String {
        let performer = self.performer(role, step);
        let variant = performer.map_or(&self.plan.reference_key, |performer| &performer.key);
        let portion = self.experiment.portion(step.portion);
        let content = portion.hash();
        match step.action {
            Action::Record => {
                let settings = self.settings();
                digest::of_value(&(variant, "record", content, settings.seed, settings.exact))
            }
            Action::Compare(batching) => {
                let recorded = self.key(Role::Reference, &Step::record(step.portion));
                digest::of_value(&(variant, "compare", content, recorded, batching))
            }
            // A stem that timed out is stored as an error, which a longer limit must retry.
            Action::Answer if matches!(portion.content, Content::Stems(_)) => {
                let timeout = performer.and_then(|performer| performer.timeout);
                digest::of_value(&(variant, "continue", content, timeout))
            }
            Action::Answer => digest::of_value(&(variant, "answer", content)),
            Action::Sample => digest::of_value(&(variant, "sample", content, self.settings().seed)),
            Action::Rescore => {
                digest::of_value(&(variant, "rescore", self.key_of_samples(role, step)))
            }
        }
    }

    fn key_of_samples(&self, role: Role, rescoring: &Step) -> String {
        self.key(
            role,
            &Step {
                action: Action::Sample,
                ..*rescoring
            },
        )
    }

    pub(super) fn outline_key(&self, resolved: &ResolvedVariant) -> String {
        digest::of_value(&(self.description_key(resolved), "outline"))
    }

    /// A description shows the spec and the path as they were given, so those count too.
    pub(super) fn description_key(&self, resolved: &ResolvedVariant) -> String {
        let settings = self.settings();
        // A RAM budget is checked against all that the run will ask, and so is a server.
        let mut demand = Vec::new();
        if resolved.variant.placement.ram.is_some() || resolved.variant.is_served() {
            demand.extend(self.experiment.portions().iter().map(Portion::hash));
        }
        let chunk_ctx = resolved.variant.placement.ram.map(|_| settings.ctx);
        digest::of_value(&(
            &resolved.key,
            &resolved.variant,
            &resolved.weights.source,
            settings.at_ctx,
            chunk_ctx,
            demand,
        ))
    }
}

pub(super) fn speed_key(resolved: &ResolvedVariant) -> String {
    digest::of_value(&(&resolved.key, "speed"))
}

fn cost(content: &Content) -> u64 {
    let decoding = DECODE_STEP_COST * content.decode_steps();
    let lengths = content.prefill_lengths().into_iter();
    lengths.map(|length| (length + decoding) as u64).sum()
}
