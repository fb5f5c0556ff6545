//! From a request to a record: the plan, the workers that carry it out, and the store between them.
//!
//! An axis names the `Step`s that a side needs. Each becomes a `Measurement`, which has a key in
//! the store and an `Operation` that a worker can carry out knowing nothing of axes. One variant's
//! missing measurements are one `Job`.

mod abilities;
pub mod cache;
mod environment;
mod executor;
mod failures;
mod forecast;
mod gpus;
mod grid;
pub mod in_process;
mod job;
mod looks;
mod measuring;
mod naming;
mod offloading;
mod outlook;
mod plan;
mod provenance;
pub mod reference_file;
mod request;
mod resolver;
mod results;
mod room;
mod schedule;
pub mod selftest;
mod store;
mod supply;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod tokenizing;
pub mod trial_load;
mod warnings;
pub mod worker;

pub use executor::Executor;
pub use grid::Grid;
pub use looks::Wanted;
pub use outlook::Outlook;
pub use request::{Asked, Request, locate_model};
pub use room::{Allowance, Peak};

use crate::axis::task::TaskSet;
use crate::axis::{Coverage, Experiment, Prepared, Role, Settings, kld};
use crate::backend::Server;
use crate::disk::{self, Scratch};
use crate::failure::Broke;
use crate::input::Chunk;
use crate::input::corpus;
use crate::input::corpus::Corpus;
use crate::llama::LongRope;
use crate::notice;
use crate::record::Status;
use crate::record::pairing::ChunkSet;
use crate::spec::{Naming, Variant};
use crate::wording::without_home;
use anyhow::{Result, bail};
use executor::Crew;
use failures::Failures;
use job::Workload;
use plan::Plan;
use room::Room;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::Path;
use store::Store;
use supply::Supply;

/// A reference and its candidates, which are measured as far as they are asked to be.
pub struct Run {
    request: Request,
    plan: Plan,
    store: Store,
    experiment: Experiment,
    corpus_hashes: corpus::Hashes,
    naming: OnceCell<Naming>,
    /// It comes before the folder that its workers read, and so is dropped first.
    crew: Crew,
    /// Holds job files, and the whole store under `--no-cache`.
    scratch: Scratch,
    room: Room,
    supply: Supply,
    /// How far each role has been asked to go.
    reached: HashMap<Role, Coverage>,
    failures: Failures,
    /// What probing found of each side that is a server.
    servers: HashMap<Role, Server>,
    /// The chunks that this run's workers decoded.
    chunk_passes: usize,
}

impl Run {
    /// Plans a run and says what it will take, or refuses it.
    pub fn start(request: Request) -> Result<Self> {
        Self::plan(request)?.announced()
    }

    /// Checks all that can be checked without inference, tokenizes the inputs, and fits the run to
    /// its memory and disk. One that does not fit can still be looked at.
    pub fn plan(request: Request) -> Result<Self> {
        Self::plan_with(request, tokenizing::prepared)
    }

    fn plan_with(
        mut request: Request,
        tokenize: impl FnOnce(tokenizing::Texts) -> Result<Prepared>,
    ) -> Result<Self> {
        let scratch = Scratch::new()?;
        let plan = Plan::new(&mut request, scratch.path())?;
        let store = if request.no_cache {
            Store::at(scratch.path().join(disk::STORE_FOLDER))
        } else {
            Store::at(disk::cache_subfolder(disk::STORE_FOLDER)?)
        };
        let corpus_hashes = request.inputs.corpus.hashes();
        let mut settings = request.settings.clone();
        if request.reference_file.is_some() {
            // The file holds the tokens, so only the vocabulary is wanted.
            settings.axes.clear();
        }
        let Prepared {
            mut material,
            pieces,
            warnings,
        } = tokenize(tokenizing::Texts {
            inputs: std::mem::take(&mut request.inputs),
            model: &plan.reference_model,
            settings,
            store: &store,
            scratch: scratch.path(),
        })?;
        request.warnings.extend(warnings);
        if let Some(file) = &request.reference_file {
            material = file.material(
                &request.model,
                &request.settings,
                &pieces,
                &mut request.warnings,
            )?;
        }
        let experiment = Experiment::new(material, pieces, request.settings.clone());
        let trained_ctx = plan.reference_model.trained_context();
        request
            .warnings
            .extend(warning_beyond_training(&experiment, trained_ctx));
        request.warnings.extend(warning_of_other_rope_factors(
            LongRope::of(&plan.reference_model),
            &request.settings,
        ));
        Workload::of(&experiment).write_into(scratch.path())?;
        let mut run = Self {
            room: Room::of(&request),
            supply: Supply::default(),
            crew: Crew::with_seats(1),
            request,
            plan,
            store,
            experiment,
            corpus_hashes,
            naming: OnceCell::new(),
            scratch,
            reached: HashMap::new(),
            failures: Failures::default(),
            servers: HashMap::new(),
            chunk_passes: 0,
        };
        run.check_axes_can_run()?;
        run.check_contents()?;
        run.make_room()?;
        // Now, while stopping still saves the whole run.
        let naming = run.naming();
        for warning in &run.request.warnings {
            notice::warn(naming.reworded(&without_home(warning)));
        }
        Ok(run)
    }

    pub fn settings(&self) -> &Settings {
        &self.request.settings
    }

    /// What people see its cells by.
    pub fn naming(&self) -> &Naming {
        self.naming.get_or_init(|| self.name_cells())
    }

    fn name_cells(&self) -> Naming {
        let saved = self.request.saved_record();
        let reference = saved.and_then(|record| record.reference.label.variant());
        let cells = Vec::from_iter(self.plan.cells.iter().map(|cell| cell.variant.titled()));
        let tested_model = self
            .provenance()
            .ok()
            .and_then(|provenance| provenance.tested_model);
        Naming::new(
            &reference.unwrap_or(&self.request.reference).titled(),
            &cells,
            tested_model.as_ref().map(|model| model.name.as_str()),
        )
    }

    /// From now on, memory is given at this context.
    pub fn set_at_ctx(&mut self, tokens: usize) -> Result<()> {
        self.request.settings.at_ctx = tokens;
        self.experiment.settings.at_ctx = tokens;
        // A worker reads the settings only as it starts.
        self.crew.dismiss();
        Workload::of(&self.experiment).write_into(self.scratch.path())
    }

    /// Frees the memory that its workers hold, for another run's.
    pub fn unload(&mut self) {
        self.crew.dismiss();
    }

    pub fn trained_ctx(&self) -> Option<usize> {
        self.plan.reference_model.trained_context()
    }

    /// `None` if it is so long that only its start was tokenized.
    pub fn corpus_tokens(&self) -> Option<usize> {
        self.experiment.material.corpus.tokens
    }

    pub fn reference_variant(&self) -> &Variant {
        &self.request.reference
    }

    pub fn variant_of(&self, cell: usize) -> &Variant {
        &self.plan.cells[cell].variant
    }

    /// The numbers of all its cells.
    pub fn cells(&self) -> Vec<usize> {
        (0..self.plan.cells.len()).collect()
    }

    /// Adds a candidate to a run that has started, as a search does. Returns the cell's number.
    pub fn add_cell(&mut self, variant: Variant) -> Result<usize> {
        let Experiment {
            material, pieces, ..
        } = &self.experiment;
        let scored_text = || {
            let chunks = material.corpus.chunks.iter();
            let text = chunks.map(|chunk| pieces.text(&chunk.tokens)).collect();
            Corpus::of_text("scored chunks", text)
        };
        let warnings = self
            .plan
            .add_cells(vec![variant], &self.request, &scored_text)?;
        self.request.warnings.extend(warnings);
        self.naming.take();
        let cell = self.plan.cells.len() - 1;
        self.make_room_for_cell(cell)?;
        Ok(cell)
    }

    /// The chunks of the corpus that it scores.
    pub fn chunks(&self) -> &[Chunk] {
        &self.experiment.material.corpus.chunks
    }

    pub fn tasks(&self) -> &TaskSet {
        &self.experiment.material.tasks
    }

    pub fn planned_chunks(&self) -> ChunkSet {
        ChunkSet::planned(self.chunks())
    }

    fn full_coverage(&self) -> Coverage {
        Coverage {
            chunks: kld::planned_chunks(&self.experiment),
            items: self.tasks().most_items(),
            other_axes: true,
            speed: self.settings().speed,
        }
    }

    /// Asks llama.cpp about the variants before any inference, so that a refusal or a cost comes
    /// first.
    fn vet(&mut self) -> Result<()> {
        self.probe_servers()?;
        if !self.request.all_must_run && !self.plan.has_ram_budget() {
            return Ok(());
        }
        self.measure(&self.cells(), Coverage::default())?;
        for role in roles(&self.cells()) {
            let must_run = self.request.all_must_run || role == Role::Reference;
            if let Some(failure) = self.failures.first(role)
                && failure.status == Status::Unsupported
                && must_run
            {
                bail!("{}: {}", self.plan.name_of(role), failure.reason);
            }
            if let Some(forecast) = self.forecast_of_reads(role)? {
                notice::note(forecast);
            }
        }
        Ok(())
    }

    fn coverage_of(&self, role: Role) -> Coverage {
        self.reached.get(&role).copied().unwrap_or_default()
    }

    /// Runs the reference over all inputs, and writes it as one file.
    pub fn save_reference(&mut self, path: &Path) -> Result<()> {
        let steps = self.keyed_reference_steps(self.full_coverage());
        reference_file::check_can_hold(&steps)?;
        let recorded = steps.iter().map(|keyed| self.recorded_bytes(&keyed.step));
        disk::check_free_space(path, recorded.sum(), "the reference file")?;
        self.measure(&[], self.full_coverage())?;
        if let Some(failure) = self.failures.first(Role::Reference) {
            bail!(Broke(format!(
                "the reference failed, so it was not saved: {}",
                failure.reason
            )));
        }
        let contents = reference_file::ToSave {
            record: self.record()?,
            model: &self.plan.reference_model,
            material: &self.experiment.material,
            steps: &steps,
            store: &self.store,
        };
        let written = contents.write(path);
        self.crew.dismiss();
        written
    }
}

/// The reference first, since all others depend on it.
fn roles(cells: &[usize]) -> Vec<Role> {
    let mut roles = vec![Role::Reference, Role::Floor];
    roles.extend(cells.iter().copied().map(Role::Cell));
    roles
}

fn warning_beyond_training(experiment: &Experiment, trained_ctx: Option<usize>) -> Option<String> {
    let trained_ctx = trained_ctx?;
    let depths = experiment
        .portions()
        .iter()
        .map(|portion| portion.content.depth());
    let deepest = depths.max()?;
    (deepest > trained_ctx).then(|| {
        format!(
            "this run reaches {deepest} tokens, past the {trained_ctx} that the model was trained \
             on; there the reference itself may be unreliable"
        )
    })
}

/// Says so if the corpus is measured with other RoPE factors than a context of `--at-ctx` has.
fn warning_of_other_rope_factors(rope: LongRope, settings: &Settings) -> Option<String> {
    let short = rope.short_context?;
    (rope.is_long(settings.at_ctx) && !rope.is_long(settings.ctx)).then(|| {
        format!(
            "this model takes other RoPE factors in a context of more than {short} tokens, such as \
             --at-ctx {}, and only texts of such a length are measured with them; to judge that \
             context, give -c more than {short}",
            settings.at_ctx
        )
    })
}
