//! Which measurements each side of a run needs, and their store keys.

use super::Run;
use super::job::{Task, Work};
use super::plan::Subject;
use super::workload::Slot;
use crate::disk::digest;
use crate::spec::settings::{AxisName, BackendKind, CHUNKS_PER_FLOOR_CHUNK};

const LEAST_FLOOR_CHUNKS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Reference,
    Floor,
    Cell(usize),
}

/// How far to measure. The default only asks what would run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extent {
    pub chunks: usize,
    pub other_axes: bool,
    pub speed: bool,
}

impl Extent {
    pub(super) fn union(self, other: Self) -> Self {
        Self {
            chunks: self.chunks.max(other.chunks),
            other_axes: self.other_axes || other.other_axes,
            speed: self.speed || other.speed,
        }
    }
}

impl Run {
    fn is_native(&self) -> bool {
        self.settings().backend == BackendKind::Native
    }

    pub(super) fn subject(&self, role: Role) -> Option<&Subject> {
        match role {
            Role::Reference => self.plan.reference.as_ref(),
            Role::Floor => self.plan.floor.as_ref(),
            Role::Cell(cell) => self.plan.cells[cell].subject.as_ref().ok(),
        }
    }

    /// Answers fed in one piece must not be cut up again by the floor's small micro-batches.
    fn subject_for(&self, role: Role, work: &Work) -> Option<&Subject> {
        let own = self.subject(role)?;
        if matches!(
            work,
            Work::Compare {
                in_one_piece: true,
                ..
            }
        ) {
            self.plan.reference.as_ref()
        } else {
            Some(own)
        }
    }

    pub(super) fn key(&self, role: Role, work: &Work) -> String {
        let (settings, subject) = (
            self.settings(),
            self.subject_for(role, work)
                .map_or(&self.plan.reference_key, |subject| &subject.key),
        );
        let content = work.slot().map(|slot| self.workload.hash(slot));
        match work {
            Work::Describe => {
                let subject = self.subject(role);
                let shapes = subject
                    .and_then(|subject| subject.variant.placement.ram)
                    .map(|_| self.workload.shapes());
                digest::of_value(&(
                    subject
                        .map(|subject| (&subject.key, &subject.variant, &subject.weights.source)),
                    settings.at_ctx,
                    shapes,
                ))
            }
            Work::Speed => digest::of_value(&(subject, "speed")),
            Work::Keep(_) => {
                digest::of_value(&(subject, "keep", content, settings.seed, settings.exact))
            }
            Work::Compare {
                reference,
                in_one_piece,
                ..
            } => digest::of_value(&(subject, "compare", content, reference, in_one_piece)),
            // A trial that timed out is stored as an error, which a longer limit must retry.
            Work::Answer(Slot::Needles(_)) => digest::of_value(&(
                subject,
                "needles",
                content,
                self.subject(role).and_then(|subject| subject.timeout),
            )),
            Work::Answer(_) => digest::of_value(&(subject, "answer", content)),
        }
    }

    /// The reference keeps a slot; every other side compares with what it kept.
    fn against_reference(&self, role: Role, slot: Slot) -> Work {
        if role == Role::Reference {
            return Work::Keep(slot);
        }
        let kept = if let Slot::FirstChunks(_) = slot {
            Slot::FirstChunks(self.workload.order.len())
        } else {
            slot
        };
        let in_one_piece =
            role == Role::Floor && self.is_native() && matches!(slot, Slot::Questions(_));
        Work::Compare {
            slot,
            reference: self.key(Role::Reference, &Work::Keep(kept)),
            in_one_piece,
        }
    }

    pub(super) fn corpus_works(&self, role: Role, chunks: usize) -> Vec<Work> {
        let chunks = if role == Role::Floor {
            (chunks / CHUNKS_PER_FLOOR_CHUNK)
                .max(LEAST_FLOOR_CHUNKS)
                .min(chunks)
        } else {
            chunks
        };
        let slots = match chunks {
            0 => Vec::new(),
            _ if self.is_native() => self.workload.order[..chunks]
                .iter()
                .copied()
                .map(Slot::Chunk)
                .collect(),
            _ => vec![Slot::FirstChunks(chunks)],
        };
        slots
            .into_iter()
            .map(|slot| self.against_reference(role, slot))
            .collect()
    }

    pub(super) fn followed_works(&self, role: Role) -> Vec<Work> {
        self.workload
            .question_slots()
            .map(|slot| self.against_reference(role, slot))
            .collect()
    }

    /// The reference's kept answers are its own, and a program always answers freely.
    pub(super) fn own_answer_works(&self, role: Role) -> Vec<Work> {
        if role == Role::Reference || !self.is_native() {
            self.followed_works(role)
        } else {
            self.workload.question_slots().map(Work::Answer).collect()
        }
    }

    pub(super) fn answers_freely(&self, role: Role) -> bool {
        self.settings().runs(AxisName::Perturbation)
            || (self.settings().free_answers && role != Role::Floor)
    }

    pub(super) fn works(&self, role: Role, extent: Extent) -> Vec<Work> {
        let mut works = vec![Work::Describe];
        works.extend(self.corpus_works(role, extent.chunks));
        if extent.other_axes {
            works.extend(
                self.workload
                    .needle_slots()
                    .chain(self.workload.twin_slots())
                    .map(Work::Answer),
            );
            if self.answers_freely(role) {
                works.extend(self.own_answer_works(role));
            }
            if self.settings().runs(AxisName::Trajectory) {
                let followed: Vec<_> = self
                    .followed_works(role)
                    .into_iter()
                    .filter(|work| !works.contains(work))
                    .collect();
                works.extend(followed);
            }
        }
        works.extend((extent.speed && role != Role::Floor).then_some(Work::Speed));
        works
    }

    pub(super) fn tasks(&self, role: Role, extent: Extent) -> Vec<(&Subject, Task)> {
        // The floor differs from the reference only in batch shape, so it need not be asked about ahead.
        if role == Role::Floor && extent.chunks == 0 && !extent.other_axes {
            return Vec::new();
        }
        let task = |work: Work| {
            Some((
                self.subject_for(role, &work)?,
                Task {
                    key: self.key(role, &work),
                    cost: self.workload.cost(&work),
                    work,
                },
            ))
        };
        self.works(role, extent)
            .into_iter()
            .filter_map(task)
            .collect()
    }
}
