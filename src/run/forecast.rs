//! Asks a worker what each side would take. It reads headers only, but llama.cpp aborts on some.

use super::Run;
use super::executor::Failure;
use super::job::{ForecastJob, Message, ToForecast, Workload};
use super::resolver::ResolvedVariant;
use crate::axis::{AxisName, Portion, Role, Settings};
use crate::backend::{Duties, Forecaster, PeakMemory};
use crate::disk::digest;
use crate::model::{ModelFile, Outline};
use crate::weights::Weights;
use crate::{interrupt, notice};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

/// What one side is going to take.
#[derive(Clone, Serialize, Deserialize)]
pub struct Forecast {
    pub peak_memory: PeakMemory,
    /// The length of the file with its weights.
    pub file_bytes: u64,
}

/// A side that llama.cpp refuses has none. Its own worker will say why.
pub type Forecasts = HashMap<Role, Forecast>;

impl Run {
    /// Of these sides, with the prompts in their present groups.
    pub(super) fn forecasts(&self, roles: &[Role]) -> Result<Forecasts> {
        let mut forecasts = Forecasts::new();
        let sides = self.sides_to_forecast(roles);
        // Each worker has one environment.
        let mut unknown = BTreeMap::<_, Vec<ToForecast>>::new();
        for (_, side) in &sides {
            if !self.store.has(&side.key) {
                let environment = side.variant.variant.environment();
                unknown.entry(environment).or_default().push(side.clone());
            }
        }
        for sides in unknown.into_values() {
            self.have_forecast(sides)?;
        }
        for (role, side) in sides {
            if self.store.has(&side.key) {
                forecasts.insert(role, self.store.get(&side.key)?);
            }
        }
        Ok(forecasts)
    }

    fn sides_to_forecast(&self, roles: &[Role]) -> Vec<(Role, ToForecast)> {
        let settings = self.settings();
        let portions = self.experiment.portions().iter();
        let work = digest::of_value(&(
            Vec::from_iter(portions.map(Portion::hash)),
            settings.ctx,
            settings.exact,
            feeds_answers_in_one_piece(settings),
        ));
        let side = |role, variant: &ResolvedVariant| {
            let is_reference = role == Role::Reference;
            ToForecast {
                key: digest::of_value(&(&variant.key, "forecast", &work, is_reference)),
                variant: variant.clone(),
                is_reference,
            }
        };
        let resolved = |&role: &Role| {
            let variant = self
                .plan
                .resolved(role)
                .filter(|side| side.can_be_forecast())?;
            Some((role, side(role, variant)))
        };
        roles.iter().filter_map(resolved).collect()
    }

    /// Goes on past a side that crashes its worker.
    fn have_forecast(&self, mut sides: Vec<ToForecast>) -> Result<()> {
        let bar = notice::work_bar("sizing the run", sides.len() as u64);
        while !sides.is_empty() {
            let job = ForecastJob {
                sides: sides.clone(),
                store: self.store.clone(),
            };
            let executor = &self.request.executor;
            let Some(Failure {
                measurement: Some(place),
                ..
            }) = executor.forecast(job, self.scratch.path(), &bar)?
            else {
                break;
            };
            sides.drain(..=place);
        }
        Ok(())
    }
}

/// Whether the reference is given whole answers at once: its own for the floor, or sampled ones.
fn feeds_answers_in_one_piece(settings: &Settings) -> bool {
    settings.floor || settings.runs(AxisName::Sampled)
}

/// The worker's side.
pub(super) fn carry_out(
    job: &ForecastJob,
    workload: &Workload,
    send: &dyn Fn(Message),
) -> Result<()> {
    let driver = job.sides[0].variant.backend.driver();
    let mut simulator = Simulator {
        workload,
        forecaster: driver.forecaster().context("it cannot simulate")?,
        last: None,
    };
    for (place, side) in job.sides.iter().enumerate() {
        interrupt::check()?;
        send(Message::Starting(place));
        if let Ok(forecast) = simulator.forecast(side) {
            job.store.put_result(&side.key, &forecast)?;
        }
    }
    Ok(())
}

struct Simulator<'a> {
    workload: &'a Workload<'a>,
    forecaster: Box<dyn Forecaster>,
    /// Neighbours in a grid have the same weights.
    last: Option<Outlined>,
}

struct Outlined {
    identity: String,
    file: ModelFile,
    _outline: Outline,
}

impl Outlined {
    fn of(weights: &Weights) -> Result<Self> {
        let outline = weights.outline()?;
        Ok(Self {
            identity: weights.identity.clone(),
            file: outline.open()?,
            _outline: outline,
        })
    }
}

impl Simulator<'_> {
    fn forecast(&mut self, side: &ToForecast) -> Result<Forecast> {
        let resolved = &side.variant;
        let weights = &resolved.weights;
        let variant = &resolved.variant.with_gpu_layers(resolved.fitted_gpu_layers);
        let outlined = match self.last.take() {
            Some(last) if last.identity == weights.identity => last,
            _ => Outlined::of(weights)?,
        };
        let file = &self.last.insert(outlined).file;
        let settings = &self.workload.settings;
        let duties = Duties {
            demand: self.workload.demand(),
            threads: settings.threads,
            records_exactly: side.is_reference && settings.exact,
            follows_in_one_piece: side.is_reference && feeds_answers_in_one_piece(settings),
        };
        let mut peak_memory = self.forecaster.peak_memory(file, variant, &duties)?;
        let scaled = |bytes: u64| (bytes as f64 * weights.rough_share_of(file)) as u64;
        if variant.placement.ram.is_none() {
            peak_memory.host.weight_bytes = scaled(peak_memory.host.weight_bytes);
        }
        peak_memory.exceeds_own_budget &= weights.has_exact_outline();
        Ok(Forecast {
            peak_memory,
            file_bytes: scaled(file.path().metadata()?.len()),
        })
    }
}
