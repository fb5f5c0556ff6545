//! What a job would write and need, worked out without running the model.

use super::job::{Job, Order};
use super::record::ProbeUnit;
use super::texts::PASSAGE_TOKENS;
use super::writing::shown;
use crate::weights::feedback::Moments;
use anyhow::Result;
use serde::Serialize;

const Q4_0_BYTES_PER_WEIGHT: f64 = 4.5 / 8.0;
/// At its peak the cache holds stock, a trial, and rounded tensors of about one and a half files.
const CACHE_BYTES_PER_OUTPUT_BYTE: f64 = 3.5;

#[derive(Serialize)]
pub struct Forecast {
    pub files: Vec<ForecastFile>,
    /// The smallest file that the allowed types give.
    pub smallest_bytes: u64,
    /// Null where the types are given.
    pub probes: Option<ForecastProbes>,
    /// The disk that all outputs take.
    pub output_bytes: u64,
    /// The disk that the cache takes meanwhile, roughly.
    pub cache_bytes: u64,
    /// The weights and the moments that are in memory at once.
    pub memory_bytes: u64,
}

#[derive(Serialize)]
pub struct ForecastFile {
    /// Null where the search decides the name.
    pub path: Option<String>,
    /// The most that it takes. Null under a limit on KLD, where that is what is to be found.
    pub bytes: Option<u64>,
    /// The stock preset that is nearest in size.
    pub preset: Option<&'static str>,
}

#[derive(Serialize)]
pub struct ForecastProbes {
    pub unit: ProbeUnit,
    pub count: usize,
    pub tokens_each: usize,
}

impl Job<'_> {
    pub fn forecast(&self) -> Result<Forecast> {
        let source = self.sizing.packaging.source;
        let files = self.orders.iter().map(|order| self.forecast_of(order));
        let files: Vec<ForecastFile> = files.collect::<Result<_>>()?;
        // Whatever limit on KLD is worth asking for, eight bits meet it.
        let at_eight_bits = source.parameters().min(source.weight_bytes());
        let sizes = || files.iter().map(|file| file.bytes.unwrap_or(at_eight_bits));

        let largest_tensor = source
            .tensors()
            .map(|tensor| tensor.bytes)
            .max()
            .unwrap_or(0);
        let mut forecast = Forecast {
            smallest_bytes: self.sizing.smallest_bytes()?,
            probes: None,
            output_bytes: sizes().sum(),
            cache_bytes: 0,
            memory_bytes: largest_tensor,
            files: Vec::new(),
        };
        if self.searches() {
            let plan = self.probe_plan()?;
            forecast.probes = Some(ForecastProbes {
                unit: plan.unit,
                count: plan.probes,
                tokens_each: plan.passages * PASSAGE_TOKENS,
            });
            forecast.cache_bytes =
                (CACHE_BYTES_PER_OUTPUT_BYTE * forecast.output_bytes as f64) as u64;
            // The probes' own tensors are stored too.
            forecast.cache_bytes += (source.parameters() as f64 * Q4_0_BYTES_PER_WEIGHT) as u64;
        }
        if self.measures_source() {
            forecast.memory_bytes += source.weight_bytes();
        }
        if self.sizing.packaging.options.has_feedback() {
            forecast.memory_bytes += Moments::rough_bytes(source);
            forecast.cache_bytes += Moments::rough_bytes(source) / 2;
        }
        Ok(Forecast { files, ..forecast })
    }

    fn forecast_of(&self, order: &Order) -> Result<ForecastFile> {
        let packaging = &self.sizing.packaging;
        let mut file = ForecastFile {
            path: packaging.options.destination.as_file().map(shown),
            bytes: None,
            preset: None,
        };
        match order {
            Order::UnderKld(_) => {}
            Order::Within(budget) => {
                let largest = self.sizing.largest_bytes().unwrap_or(u64::MAX);
                let nearest = self.sizing.ladder.nearest_in_bytes(budget.bytes);
                file.bytes = Some(budget.bytes.min(largest));
                file.preset = Some(budget.like.as_ref().unwrap_or(nearest).preset.name);
            }
            Order::Given(design) => {
                file.path = Some(shown(&packaging.target(design)));
                file.bytes = Some(packaging.layout(design)?.bytes());
                file.preset = Some(design.preset.name);
            }
        }
        Ok(file)
    }
}
