//! The merge: stored measurements become the record.

use super::job::Work;
use super::tasks::Role;
use super::worker::Described;
use super::{Extent, Run, environment};
use crate::axis::{self, Basis, doubts};
use crate::backend::{Answer, Attempt, Description};
use crate::disk::digest;
use crate::record::{
    Axis, Candidate, ModelIdentity, PROTOCOL, Provenance, Record, Reference, SCHEMA, Status,
    TextIdentity,
};
use crate::spec::Variant;
use crate::spec::settings::AxisName;
use crate::wording::{count, without_home};
use anyhow::Result;
use serde::de::DeserializeOwned;
use std::collections::{BTreeSet, HashMap, HashSet};

/// From names and their warnings to each warning once, after the names that it concerns.
fn each_once(named: &[(String, String)]) -> Vec<String> {
    let mut names = HashMap::<_, Vec<&str>>::new();
    named
        .iter()
        .for_each(|(name, warning)| names.entry(warning).or_default().push(name));
    let first_mentions = named
        .iter()
        .filter_map(|(_, warning)| Some((names.remove(warning)?, warning)));
    first_mentions
        .map(|(names, warning)| match names.len() {
            ..=4 => format!("{}: {warning}", names.join(", ")),
            all => format!("{} and {} more: {warning}", names[..3].join(", "), all - 3),
        })
        .collect()
}

fn identity_of(model: &crate::model::ModelFile) -> Result<ModelIdentity> {
    Ok(ModelIdentity {
        name: model.name(),
        sha256: model.hash()?,
        architecture: model.architecture().into(),
        parameters: model.parameters(),
        trained_ctx: model.trained_context(),
        quantized: model.is_quantized(),
    })
}

impl Run {
    fn basis(&self) -> Basis<'_> {
        Basis {
            material: &self.workload.material,
            pieces: &self.pieces,
            settings: self.settings(),
        }
    }

    fn result<T: DeserializeOwned>(&self, role: Role, work: &Work) -> Result<T> {
        Ok(self.store.get(&self.key(role, work))?.0)
    }

    fn is_stored(&self, role: Role, work: &Work) -> bool {
        self.subject(role).is_some() && self.store.has(&self.key(role, work))
    }

    fn if_stored<T: DeserializeOwned>(&self, role: Role, work: &Work) -> Result<Option<T>> {
        self.is_stored(role, work)
            .then(|| self.result(role, work))
            .transpose()
    }

    fn joined<T: DeserializeOwned>(
        &self,
        role: Role,
        works: impl IntoIterator<Item = Work>,
    ) -> Result<Vec<T>> {
        Ok(works
            .into_iter()
            .map(|work| self.result::<Vec<T>>(role, &work))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect())
    }

    pub(super) fn description(&self, role: Role) -> Result<Option<Description>> {
        Ok(self
            .if_stored::<Described>(role, &Work::Describe)?
            .map(|described| described.description))
    }

    fn extent(&self, role: Role) -> Extent {
        self.reached.get(&role).copied().unwrap_or_default()
    }

    /// One cell as far as it has been measured, without the floor beside it.
    pub fn cell(&self, cell: usize) -> Result<Candidate> {
        self.candidate(
            Role::Cell(cell),
            &self.plan.cells[cell].variant,
            &mut Vec::new(),
        )
    }

    fn candidate(
        &self,
        role: Role,
        variant: &Variant,
        warnings: &mut Vec<String>,
    ) -> Result<Candidate> {
        if let Role::Cell(cell) = role
            && let Err(reason) = &self.plan.cells[cell].subject
        {
            return Ok(Candidate::unmeasured(
                variant,
                Status::Unsupported,
                Some(reason.clone()),
            ));
        }
        let mut candidate = Candidate::unmeasured(variant, Status::Ok, None);
        if let Some(Described {
            description,
            ternary,
        }) = self.if_stored(role, &Work::Describe)?
        {
            (candidate.effective, candidate.ternary) = (Some(description.effective), ternary);
            warnings.extend(description.warnings);
        }
        if let Some(failure) = self.failures.get(&Role::Reference) {
            return Ok(Candidate {
                status: Status::Failed,
                reason: Some(format!("the reference failed: {}", failure.reason)),
                log: failure.log.clone(),
                ..candidate
            });
        }
        if let Some(failure) = self.failures.get(&role) {
            (candidate.status, candidate.reason, candidate.log) = (
                failure.status,
                Some(failure.reason.clone()),
                failure.log.clone(),
            );
        }
        if candidate.status != Status::Unsupported {
            self.fill_axes(role, &mut candidate);
        }
        if candidate.is_ok() {
            candidate.speed = if self.extent(role).speed {
                self.if_stored(role, &Work::Speed)?
            } else {
                None
            };
            warnings.extend(self.read_stamps(role, &mut candidate)?);
        }
        axis::add_composite(&mut candidate, self.basis());
        warnings.extend(doubts::about_candidate(&candidate));
        Ok(candidate)
    }

    /// A cell that failed keeps the axes that it finished.
    fn fill_axes(&self, role: Role, candidate: &mut Candidate) {
        let (extent, basis, known_cause) =
            (self.extent(role), self.basis(), candidate.reason.clone());
        let runs = |axis| extent.other_axes && self.settings().runs(axis);
        let mut first_error = None;
        let mut failed = |error: anyhow::Error| {
            first_error
                .get_or_insert(known_cause.clone().unwrap_or(format!("{error:#}")))
                .clone()
        };
        if extent.chunks > 0 {
            let parts = self
                .corpus_works(role, extent.chunks)
                .into_iter()
                .map(|work| {
                    Ok((
                        work.slot().iter().flat_map(|slot| slot.chunks()).collect(),
                        self.result(role, &work)?,
                    ))
                });
            let planned = if role == Role::Floor {
                self.corpus_works(role, extent.chunks)
                    .iter()
                    .filter_map(Work::slot)
                    .map(|slot| slot.chunks().len())
                    .sum()
            } else {
                self.workload.order.len()
            };
            let kld = parts
                .collect::<Result<_>>()
                .and_then(|parts| axis::kld::summarise(parts, planned, basis));
            candidate.kld = kld.map_or_else(
                |error| Axis::Failed {
                    reason: failed(error),
                },
                Axis::Ok,
            );
        }
        if runs(AxisName::Trajectory) {
            let summarise = || {
                let free: Option<Vec<Answer>> = self
                    .answers_freely(role)
                    .then(|| self.joined(role, self.own_answer_works(role)))
                    .transpose()?;
                axis::trajectory::summarise(
                    &self.reference_answers()?,
                    &self.joined(role, self.followed_works(role))?,
                    free.as_deref(),
                    basis,
                )
            };
            candidate.trajectory = summarise().map_or_else(
                |error| Axis::Failed {
                    reason: failed(error),
                },
                Axis::Ok,
            );
        }
        if runs(AxisName::Needle) {
            let attempts =
                |role| self.joined::<Attempt>(role, self.workload.needle_slots().map(Work::Answer));
            let summarise =
                || axis::needle::summarise(&attempts(Role::Reference)?, &attempts(role)?, basis);
            candidate.needle = summarise().unwrap_or_else(|error| Axis::Failed {
                reason: failed(error),
            });
        }
        if runs(AxisName::Perturbation) {
            let answers = |role| {
                self.joined::<Answer>(
                    role,
                    self.own_answer_works(role)
                        .into_iter()
                        .chain(self.workload.twin_slots().map(Work::Answer)),
                )
            };
            let summarise = || {
                Ok(axis::perturbation::summarise(
                    &answers(Role::Reference)?,
                    &answers(role)?,
                    basis,
                ))
            };
            candidate.perturbation = summarise().unwrap_or_else(|error| Axis::Failed {
                reason: failed(error),
            });
        }
        if first_error.is_some() {
            (candidate.status, candidate.reason) = (Status::Failed, first_error);
        }
    }

    fn reference_answers(&self) -> Result<Vec<Answer>> {
        self.joined(Role::Reference, self.followed_works(Role::Reference))
    }

    /// Adds the pager's counts, and warns if another device or build than the reference's had a part.
    fn read_stamps(&self, role: Role, candidate: &mut Candidate) -> Result<Option<String>> {
        let is_plain = self.request.executor == super::Executor::Local
            && self
                .subject(role)
                .is_none_or(|subject| subject.variant.placement.ram.is_none());
        if is_plain || !self.reached.contains_key(&role) {
            return Ok(None);
        }
        let reference = self
            .store
            .open(&self.key(Role::Reference, &Work::Describe))
            .ok()
            .map(|(_, stamp)| stamp.origin);
        let mut others = BTreeSet::new();
        for (_, task) in self.tasks(role, self.extent(role)) {
            let (_, stamp) = self.store.open(&task.key)?;
            if let Some(counts) = stamp.pager {
                candidate.pager = Some(candidate.pager.unwrap_or_default().plus(counts));
            }
            let kept = if let Work::Compare { reference, .. } = &task.work {
                Some(self.store.open(reference)?.1.origin)
            } else {
                reference.clone()
            };
            others.extend(
                kept.filter(|kept| !kept.is_empty() && *kept != stamp.origin)
                    .map(|kept| (stamp.origin, kept)),
            );
        }
        Ok(others.first().map(|(ours, theirs)| format!("it ran on {ours} but the reference on {theirs}, so some drift may be theirs; pin both with --slurm-arg")))
    }

    pub fn record(&self) -> Result<Record> {
        let mut warnings = self.request.warnings.clone();
        let mut of_sides = Vec::new();
        let mut named = |name: &str, found: Vec<String>| {
            of_sides.extend(found.into_iter().map(|warning| (name.to_string(), warning)))
        };
        let saved = self
            .request
            .reference_file
            .as_ref()
            .and_then(|file| file.saved());
        let description = self.description(Role::Reference)?;
        named(
            "the reference",
            description
                .iter()
                .flat_map(|description| description.warnings.clone())
                .collect(),
        );
        let reference = match &self.request.reference_file {
            Some(file) => file.reference(),
            None => {
                let Candidate { label, name, .. } =
                    Candidate::unmeasured(&self.request.reference, Status::Ok, None);
                let speed = if self.extent(Role::Reference).speed {
                    self.if_stored(Role::Reference, &Work::Speed)?
                } else {
                    None
                };
                Reference {
                    label,
                    name,
                    effective: description.map(|description| description.effective),
                    speed,
                }
            }
        };
        let floor = match &self.plan.floor {
            Some(floor) => Some(
                self.candidate(
                    Role::Floor,
                    &self
                        .request
                        .reference
                        .named(super::plan::FLOOR_NAME)
                        .with_micro_batch(floor.variant.micro_batch()),
                    &mut Vec::new(),
                )?,
            ),
            None => {
                let floor = saved
                    .and_then(|saved| saved.floor.as_ref())
                    .filter(|_| self.settings().floor);
                floor.map(|floor| crate::record::restated(floor, None, self.settings().seed))
            }
        };
        let mut candidates = Vec::new();
        for (index, cell) in self.plan.cells.iter().enumerate() {
            let mut found = Vec::new();
            let mut candidate = self.candidate(Role::Cell(index), &cell.variant, &mut found)?;
            if let Some(floor) = floor.as_ref().filter(|floor| floor.is_ok()) {
                axis::add_floor_multiples(&mut candidate, floor);
            }
            named(&candidate.name, found);
            candidates.push(candidate);
        }
        warnings.extend(each_once(&of_sides));
        if !self.failures.contains_key(&Role::Reference) {
            warnings.extend(
                floor
                    .iter()
                    .filter_map(|floor| floor.reason.as_ref())
                    .map(|reason| format!("the floor could not be measured: {reason}")),
            );
            warnings.extend(self.doubts(&candidates)?);
        }
        let mut seen = HashSet::new();
        let warnings = warnings
            .iter()
            .map(|warning| without_home(warning))
            .filter(|warning| seen.insert(warning.clone()))
            .collect();
        Ok(Record {
            schema: SCHEMA.into(),
            protocol: PROTOCOL,
            provenance: self.provenance()?,
            settings: self.settings().clone(),
            reference,
            floor,
            candidates,
            verdict: None,
            warnings,
        })
    }

    fn doubts(&self, candidates: &[Candidate]) -> Result<Vec<String>> {
        let mut found = Vec::from_iter(doubts::about_reference(candidates));
        if self.request.reference_file.is_none() {
            found.extend(doubts::about_twins(
                &self.request.reference,
                &self
                    .plan
                    .cells
                    .iter()
                    .map(|cell| &cell.variant)
                    .zip(candidates)
                    .collect::<Vec<_>>(),
            ));
        }
        if self.extent(Role::Reference).other_axes && self.settings().runs(AxisName::Trajectory) {
            let unfinished =
                axis::trajectory::unfinished_thoughts(&self.reference_answers()?, self.basis());
            found.extend((unfinished > 0).then(|| format!(
                "the reference never finished thinking in {}, so only its reasoning is compared there; raise --n-predict, or pass --chat-template-kwargs '{{\"enable_thinking\":false}}'",
                count(unfinished, "answer")
            )));
        }
        Ok(found)
    }

    fn provenance(&self) -> Result<Provenance> {
        let model = &self.plan.reference_model;
        let material = &self.workload.material;
        let scored_files = material.origins.iter().map(|origin| origin.file.as_str());
        let corpus = TextIdentity {
            name: without_home(&crate::input::corpus::name_of(scored_files)),
            sha256: self.corpus_hashes.sha256.clone(),
            earlier_sha256: self.corpus_hashes.earlier_sha256.clone(),
            tokens: material.corpus_tokens,
        };
        let asked = material
            .questions
            .iter()
            .map(|question| match &question.prompt.context {
                Some(conversation) => serde_json::json!(conversation),
                None => question.prompt.text.as_str().into(),
            });
        let prompts = TextIdentity {
            name: self.request.prompts_name.clone(),
            sha256: digest::of_value(&asked.collect::<Vec<_>>()),
            earlier_sha256: None,
            tokens: Some(
                material
                    .questions
                    .iter()
                    .map(|question| question.tokens.len())
                    .sum(),
            ),
        };
        let mut provenance = Provenance {
            refract: env!("CARGO_PKG_VERSION").into(),
            created: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
            command: self.request.command.clone(),
            model: identity_of(model)?,
            tested_model: None,
            no_cache: self.request.no_cache,
            corpus: (!material.chunks.is_empty()).then_some(corpus),
            prompts: (!material.questions.is_empty()).then_some(prompts),
            environment: environment::kept()
                .into_iter()
                .map(|(name, value)| (name, without_home(&value)))
                .collect(),
            chunk_passes: self.chunk_passes,
            reference_file_sha256: self
                .request
                .reference_file
                .as_ref()
                .map(|file| file.sha256.clone()),
        };
        if let Some(file) = &self.request.reference_file {
            file.stamp(&mut provenance);
        }
        let named = &self.request.model;
        let is_tested = self
            .plan
            .cells
            .iter()
            .any(|cell| cell.variant.source.model.is_none());
        if is_tested && named.hash()? != provenance.model.sha256 {
            provenance.tested_model = Some(identity_of(named)?);
        }
        Ok(provenance)
    }
}
