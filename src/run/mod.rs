//! From a request to a record: the plan, the workers that carry it out, and the store between them.

pub mod cache;
mod environment;
mod executor;
mod job;
mod plan;
pub mod portable;
mod results;
mod slurm;
mod store;
mod tasks;
mod tokenizing;
pub mod trial_load;
pub mod worker;
mod workload;

pub use executor::Executor;
pub use plan::{MAX_CELLS, Request};
pub use tasks::Extent;

use crate::axis::Prepared;
use crate::failure::Broke;
use crate::input::distinct::Unit;
use crate::input::{Chunk, Pieces};
use crate::notice;
use crate::record::pairing::{ChunkIdentity, ChunkSet};
use crate::record::{Record, Status};
use crate::spec::settings::{AxisName, BackendKind, Settings};
use crate::stats::sequential;
use crate::wording::{size, without_home};
use anyhow::{Result, bail};
use executor::Failure;
use job::{Measure, Work};
use plan::Plan;
use std::collections::{HashMap, HashSet};
use store::Store;
use tasks::Role;
use workload::Workload;

pub struct Run {
    request: Request,
    plan: Plan,
    store: Store,
    workload: Workload,
    pieces: Pieces,
    corpus_hashes: crate::input::corpus::Hashes,
    /// Holds job files, and the whole store under `--no-cache`.
    scratch: crate::disk::Scratch,
    reached: HashMap<Role, Extent>,
    failures: HashMap<Role, Failure>,
    chunk_passes: usize,
}

/// What a run would do for one variant.
#[derive(serde::Serialize)]
pub struct Outlook {
    pub name: String,
    pub unsupported: Option<String>,
    pub tasks: usize,
    pub stored: usize,
    pub disk_bytes: u64,
}

impl Run {
    /// Checks everything that can be checked without inference, and tokenizes the inputs.
    pub fn start(mut request: Request) -> Result<Self> {
        let plan = Plan::new(&mut request)?;
        let scratch = crate::disk::Scratch::new()?;
        let store = Store::at(if request.no_cache {
            scratch.path().join("store")
        } else {
            crate::disk::cache_subfolder(cache::STORE)?
        });
        let corpus_hashes = request.inputs.corpus.hashes();
        let mut to_tokenize = request.settings.clone();
        if request.reference_file.is_some() {
            to_tokenize.axes.clear();
        }
        let inputs = std::mem::take(&mut request.inputs);
        let Prepared {
            mut material,
            pieces,
            program_text,
            warnings,
        } = tokenizing::prepared(
            inputs,
            &plan.reference_model,
            &to_tokenize,
            &store,
            scratch.path(),
        )?;
        request.warnings.extend(warnings);
        if let Some(file) = &request.reference_file {
            material = file.material(
                &request.model,
                &request.settings,
                &pieces,
                &mut request.warnings,
            )?;
        }
        let workload = Workload::new(material, program_text, request.settings.clone());
        request
            .warnings
            .extend(workload.beyond_training(plan.reference_model.trained_context()));
        // Now, while stopping still saves the whole run.
        request
            .warnings
            .iter()
            .map(|warning| without_home(warning))
            .for_each(notice::warn);
        std::fs::write(
            scratch.path().join(job::WORKLOAD_FILE),
            serde_json::to_vec(&workload)?,
        )?;
        Ok(Self {
            request,
            plan,
            store,
            workload,
            pieces,
            corpus_hashes,
            scratch,
            reached: HashMap::new(),
            failures: HashMap::new(),
            chunk_passes: 0,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.request.settings
    }

    pub fn cells(&self) -> Vec<usize> {
        (0..self.plan.cells.len()).collect()
    }

    /// `None` for programs, which tokenize the text themselves.
    pub fn planned_chunks(&self) -> Option<ChunkSet> {
        let identity = |chunk: &Chunk| ChunkIdentity {
            tokens_hash: chunk.identity(),
            scored_tokens: chunk.positions().len(),
        };
        let is_native = self.settings().backend == BackendKind::Native;
        is_native.then(|| ChunkSet::whole(self.workload.material.chunks.iter().map(identity)))
    }

    pub fn full_extent(&self) -> Extent {
        Extent {
            chunks: self.workload.order.len(),
            other_axes: true,
            speed: self.settings().speed,
        }
    }

    /// The numbers of chunks after which a verdict may be sought. Programs run a cell whole.
    pub fn looks(&self, early_stop: bool) -> Vec<usize> {
        let planned = self.full_extent().chunks;
        if early_stop && self.settings().backend == BackendKind::Native {
            sequential::looks(planned)
        } else {
            vec![planned]
        }
    }

    /// Measures every cell, and stops at the first look after which `is_sure` holds.
    pub fn measure_until(
        &mut self,
        early_stop: bool,
        mut is_sure: impl FnMut(&Record) -> Result<bool>,
    ) -> Result<Record> {
        self.vet()?;
        for chunks in self.looks(early_stop) {
            self.measure(
                &self.cells(),
                Extent {
                    chunks,
                    ..self.full_extent()
                },
            )?;
            if chunks < self.full_extent().chunks && is_sure(&self.record()?)? {
                break;
            }
        }
        self.record()
    }

    pub fn measure_all(&mut self) -> Result<Record> {
        self.measure_until(false, |_| Ok(false))
    }

    /// Asks llama.cpp about the variants before any inference, where a refusal or a cost should come first.
    fn vet(&mut self) -> Result<()> {
        let paged = self
            .plan
            .subjects()
            .any(|subject| subject.variant.placement.ram.is_some());
        if !(self.request.all_must_run || paged) {
            return Ok(());
        }
        self.measure(&self.cells(), Extent::default())?;
        for role in self.roles(&self.cells()) {
            match self.failures.get(&role) {
                Some(failure)
                    if failure.status == Status::Unsupported
                        && (self.request.all_must_run || role == Role::Reference) =>
                {
                    bail!("{}: {}", self.name(role), failure.reason)
                }
                _ => {}
            }
            if let Some(streamed) = self
                .description(role)?
                .and_then(|description| description.streamed_bytes)
            {
                let reads = self
                    .batches_by_axis(role)
                    .into_iter()
                    .map(|(axis, batches)| {
                        format!("{} for {}", size(streamed * batches), axis.name())
                    });
                notice::note(format!(
                    "once loaded, {} will read about {}",
                    self.name(role),
                    reads.collect::<Vec<_>>().join(", ")
                ));
            }
        }
        Ok(())
    }

    fn roles(&self, cells: &[usize]) -> Vec<Role> {
        [Role::Reference, Role::Floor]
            .into_iter()
            .chain(cells.iter().map(|&cell| Role::Cell(cell)))
            .collect()
    }

    fn name(&self, role: Role) -> String {
        match role {
            Role::Reference => "the reference".into(),
            Role::Floor => "the floor".into(),
            Role::Cell(cell) => self.plan.cells[cell].variant.title(),
        }
    }

    /// Brings these cells, and the reference and floor with them, at least as far as `extent`.
    pub fn measure(&mut self, cells: &[usize], extent: Extent) -> Result<()> {
        let (mut jobs, mut owners, mut queued) =
            (Vec::<Measure>::new(), Vec::new(), HashSet::new());
        for role in self.roles(cells) {
            let extent = self
                .reached
                .get(&role)
                .map_or(extent, |reached| reached.union(extent));
            self.reached.insert(role, extent);
            if self.failures.contains_key(&role) || self.failures.contains_key(&Role::Reference) {
                continue;
            }
            if let (Role::Reference, Some(file)) = (role, &self.request.reference_file) {
                file.import(
                    &self.store,
                    self.works(role, extent)
                        .into_iter()
                        .map(|work| (self.key(role, &work), work)),
                    &self.workload,
                )?;
            }
            for (subject, task) in self.tasks(role, extent) {
                if self.store.has(&task.key) || !queued.insert((role, task.key.clone())) {
                    continue;
                }
                match jobs
                    .last_mut()
                    .filter(|job| owners.last() == Some(&role) && job.subject.key == subject.key)
                {
                    Some(job) => job.tasks.push(task),
                    None => {
                        jobs.push(Measure {
                            title: self.name(role),
                            subject: subject.clone(),
                            store: self.store.clone(),
                            tasks: vec![task],
                        });
                        owners.push(role);
                    }
                }
            }
        }
        let leading = owners
            .iter()
            .take_while(|role| **role == Role::Reference)
            .count();
        let failures = self
            .request
            .executor
            .run(&jobs, leading, self.scratch.path())?;
        let finished = jobs
            .iter()
            .flat_map(|job| &job.tasks)
            .filter(|task| self.store.has(&task.key));
        self.chunk_passes += finished
            .map(|task| task.work.slot().map_or(0, |slot| slot.chunks().len()))
            .sum::<usize>();
        for (role, failure) in owners.into_iter().zip(failures) {
            if let Some(failure) = failure {
                self.failures.entry(role).or_insert(failure);
            }
        }
        Ok(())
    }

    pub fn outlook(&self) -> Vec<Outlook> {
        let mut counted = HashSet::new();
        let outlook = |role| {
            let tasks = self.tasks(role, self.full_extent());
            let missing: Vec<_> = tasks
                .iter()
                .filter(|(_, task)| !self.store.has(&task.key))
                .collect();
            let vocabulary = self.plan.reference_model.vocabulary().len();
            let results: u64 = missing
                .iter()
                .map(|(_, task)| self.workload.stored_bytes(&task.work, vocabulary))
                .sum();
            let weights = missing
                .first()
                .map(|(subject, _)| &subject.weights)
                .filter(|weights| counted.insert(weights.identity.clone()));
            let unsupported = if let Role::Cell(cell) = role {
                self.plan.cells[cell].subject.as_ref().err().cloned()
            } else {
                None
            };
            Outlook {
                name: self.name(role),
                unsupported,
                tasks: tasks.len(),
                stored: tasks.len() - missing.len(),
                disk_bytes: results + weights.map_or(0, |weights| weights.bytes_to_make()),
            }
        };
        self.roles(&self.cells())
            .into_iter()
            .map(outlook)
            .filter(|outlook| outlook.tasks > 0 || outlook.unsupported.is_some())
            .collect()
    }

    /// Runs the reference over all inputs, and writes it as one file.
    pub fn save_reference(&mut self, path: &std::path::Path) -> Result<()> {
        self.measure(&[], self.full_extent())?;
        if let Some(failure) = self.failures.get(&Role::Reference) {
            bail!(Broke(format!(
                "the reference failed, so it was not saved: {}",
                failure.reason
            )));
        }
        let works = self
            .works(Role::Reference, self.full_extent())
            .into_iter()
            .filter(|work| work.slot().is_some());
        let entries: Vec<(String, Work)> = works
            .map(|work| (self.key(Role::Reference, &work), work))
            .collect();
        portable::save(
            path,
            self.record()?,
            &self.plan.reference_model,
            &self.workload.material,
            &self.store,
            &entries,
        )
    }

    fn batches_by_axis(&self, role: Role) -> Vec<(AxisName, u64)> {
        let mut batches = std::collections::BTreeMap::new();
        for (subject, task) in self.tasks(role, self.full_extent()) {
            if let Some(slot) = task.work.slot() {
                *batches.entry(slot.axis(self.settings())).or_default() +=
                    self.workload.batches(slot, subject.variant.micro_batch());
            }
        }
        batches.into_iter().collect()
    }
}
