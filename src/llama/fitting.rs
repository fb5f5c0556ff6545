//! Finds how many layers the GPUs have room for, by simulating the model there.

use super::devices::{devices, free_bytes};
use super::memory::Simulation;
use super::{Load, Model, Shape};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Context, Result};
use std::collections::BTreeMap;

/// Left free on each GPU for what its driver allocates as it runs. llama.cpp's programs leave as
/// much.
const MARGIN_BYTES: u64 = 1 << 30;

/// A variant, and the contexts that it will make, one at a time.
pub struct Tenant<'a> {
    pub file: &'a ModelFile,
    pub variant: &'a Variant,
    pub shapes: Vec<Shape>,
}

/// The memory of the GPUs that may be used.
pub struct GpuRoom {
    /// By the GPU's name. One that does not say what is free has no entry.
    on_each: BTreeMap<String, u64>,
    on_all: Option<u64>,
}

impl GpuRoom {
    /// What is free now, up to `most` on all GPUs together. This holds the GPUs until the process
    /// ends.
    pub fn now(most: Option<u64>) -> Result<Self> {
        let mut on_each = BTreeMap::new();
        for gpu in devices()?.into_iter().filter(|device| device.is_gpu) {
            if let Some(free) = free_bytes(&gpu) {
                on_each.insert(gpu.name, free.saturating_sub(MARGIN_BYTES));
            }
        }
        Ok(Self {
            on_each,
            on_all: most,
        })
    }

    /// The most layers with which each tenant fits. `None` if each fits whole.
    ///
    /// A tenant that llama.cpp refuses even on the CPU is left out, since it will not run.
    pub fn most_layers(&self, tenants: &[Tenant]) -> Option<u32> {
        let mut most = None;
        for tenant in tenants {
            if self.holds(tenant, most) || needs(tenant, Some(0)).is_err() {
                continue;
            }
            if let Some(too_many) = most.or_else(|| layers_of(tenant)) {
                let fits = |layers| self.holds(tenant, Some(layers));
                most = Some(last_that_holds(too_many, fits));
            }
        }
        most
    }

    /// Even a simulation allocates recurrent state, so one that fails has run out of room too.
    fn holds(&self, tenant: &Tenant, layers: Option<u32>) -> bool {
        let Ok(needs) = needs(tenant, layers) else {
            return false;
        };
        let total: u64 = needs.values().sum();
        let has_room = |(gpu, bytes)| self.on_each.get(gpu).is_none_or(|room| bytes <= room);
        self.on_all.is_none_or(|room| total <= room) && needs.iter().all(has_room)
    }
}

/// The most that each GPU holds at any time, with so many layers on them, or with all.
fn needs(tenant: &Tenant, layers: Option<u32>) -> Result<BTreeMap<String, u64>> {
    let variant = tenant.variant.with_gpu_layers(layers);
    let model = Model::load(tenant.file.path(), &variant, Load::Simulated)?;
    let mut most = BTreeMap::new();
    for &shape in &tenant.shapes {
        let simulation = Simulation::of(tenant.file, &model, &variant, shape)?;
        let footprint = simulation.footprint.context("its size is not known")?;
        for (gpu, holding) in footprint.gpus {
            let bytes = most.entry(gpu).or_default();
            *bytes = holding.total().max(*bytes);
        }
    }
    Ok(most)
}

fn layers_of(tenant: &Tenant) -> Option<u32> {
    let model = Model::load(tenant.file.path(), tenant.variant, Load::Simulated).ok()?;
    model.report().layers
}

/// The highest number below `too_many` that fits, by bisection. 0 always does.
fn last_that_holds(mut too_many: u32, fits: impl Fn(u32) -> bool) -> u32 {
    let mut fitting = 0;
    while fitting + 1 < too_many {
        let middle = fitting.midpoint(too_many);
        if fits(middle) {
            fitting = middle;
        } else {
            too_many = middle;
        }
    }
    fitting
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bisection_finds_every_limit() {
        for layers in 1..40 {
            for limit in 0..layers {
                assert_eq!(last_that_holds(layers, |count| count <= limit), limit);
            }
        }
    }
}
