//! Finds out how a variant would run by simulating it, which reads no weights.

use super::parts::Divider;
use super::{Native, shapes};
use crate::backend::description::Observed;
use crate::backend::{Demand, Description, Effective};
use crate::failure::Unsupported;
use crate::llama::memory::Simulation;
use crate::llama::readback::Readback;
use crate::llama::{self, Context, Load, LoadReport, Model, Shape, pager};
use crate::spec::Variant;
use anyhow::Result;
use std::rc::Rc;

/// At this many cells, sizes logged to 0.01 MiB give the bytes of one cell exactly.
const EXACT_SIZE_CELLS: usize = 1 << 16;
/// A server asks for the logits of a sequence's last token only.
const SERVER_OUTPUTS: usize = 1;

impl Native {
    pub(super) fn description(&self, demand: &Demand) -> Result<Description> {
        let Self { file, variant, .. } = self;
        let model = match self.loaded.simulated.get() {
            Some(model) => model.clone(),
            None => self.simulated(variant)?,
        };
        self.loaded.simulated.get_or_init(|| model.clone());
        let shape = |tokens| Shape::single(tokens, SERVER_OUTPUTS, self.threads);
        let served =
            Simulation::of(file, &model, variant, shape(demand.at_ctx)).map_err(unsupported)?;
        let largest =
            Context::new(&model, variant, shape(EXACT_SIZE_CELLS)).map_err(unsupported)?;
        let observed = Observed {
            model: file,
            variant,
            at_ctx: demand.at_ctx,
            load: &self.load_report(&model)?,
            readback: &served.readback,
            largest_readback: &Readback::of(&largest.log.text),
            footprint: served.footprint,
            machine: Effective {
                gpu_layers_fitted: self.fitted_gpu_layers.is_some(),
                repacked: Some(model.report().has_repacked()),
                attention_fell_back: served.attention_fell_back,
                cpu_features: llama::cpu_features()?,
                threads: self.threads,
                build: llama::version(),
                build_sha256: llama::code_hash()?,
                ..Effective::default()
            },
            host_devices: host_devices()?,
        };
        drop(largest);
        let mut description = observed.describe()?;
        if let Some(budget) = variant.placement.ram {
            let shapes = shapes::largest(demand, Divider::new(file, self.threads));
            let streamed = pager::streamed_bytes(file, &model, variant, &shapes)?;
            description.streamed_bytes = Some(streamed);
            description.warnings.extend(pager::shortage(budget));
        }
        Ok(description)
    }

    fn simulated(&self, variant: &Variant) -> Result<Rc<Model>> {
        Ok(Model::load(self.file.path(), variant, Load::Simulated).map_err(unsupported)?)
    }

    /// Of the model as it is measured, which may have fewer layers on a GPU than `as_asked`.
    fn load_report(&self, as_asked: &Model) -> Result<LoadReport> {
        let mut report = as_asked.report();
        if self.fitted_gpu_layers.is_some() {
            let measured = self.simulated(&self.placed_variant())?.report();
            report.gpus = measured.gpus;
            report.gpu_layers = measured.gpu_layers;
        }
        Ok(report)
    }
}

/// The CPU, and any library that helps it.
fn host_devices() -> Result<Vec<String>> {
    let devices = llama::devices()?;
    let on_host = devices.iter().filter(|device| !device.is_gpu);
    Ok(on_host.map(ToString::to_string).collect())
}

fn unsupported(error: anyhow::Error) -> Unsupported {
    Unsupported(format!("{error:#}"))
}
