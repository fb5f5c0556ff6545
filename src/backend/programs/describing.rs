//! Finds out how a variant runs from the log of a one-token completion.

use super::Programs;
use super::runner::Prompting;
use crate::backend::description::Observed;
use crate::backend::{Description, Effective};
use crate::failure::Unsupported;
use crate::llama::ROOM_STEP;
use crate::llama::memory::Footprint;
use crate::llama::readback::{self, Readback};
use crate::llama::{self, LoadReport};
use crate::spec::Variant;
use anyhow::Result;

impl Programs {
    pub(super) fn describe_at(&self, at_ctx: usize) -> Result<Description> {
        let log = self
            .log_of(&self.variant, at_ctx)
            .map_err(unsupported_if_refused)?;
        let readback = Readback::of(&log);
        let load = LoadReport::of(&log);
        let model = &self.runner.file;
        let observed = Observed {
            model,
            variant: &self.variant,
            at_ctx,
            load: &load,
            readback: &readback,
            largest_readback: &readback,
            footprint: Footprint::logged(model, &load, &readback),
            host_devices: the_cpu()?,
            machine: Effective {
                repacked: Some(load.has_repacked()),
                attention_fell_back: load.gpu_layers > 0 && self.attention_fell_back(&readback)?,
                cpu_features: readback::features(&log),
                threads: self.runner.threads,
                build: self.runner.build.version.clone(),
                build_sha256: self.runner.build.sha256.clone(),
                ..Effective::default()
            },
        };
        observed.describe()
    }

    fn log_of(&self, variant: &Variant, ctx: usize) -> Result<String> {
        let prompting = Prompting {
            variant,
            prompt: "a",
            ctx,
            n_predict: 1,
            ignores_end_tokens: false,
            spells_markers: false,
        };
        self.runner
            .complete(&prompting, |finished| Ok(finished.stderr.clone()))
    }

    /// A build asks the GPU for a flash attention kernel only if that is left to it, and never for
    /// a quantized V. So it is asked about an f16 cache, and another type has left the GPU if it
    /// splits the graph more often than that.
    fn attention_fell_back(&self, readback: &Readback) -> Result<bool> {
        let mut plain = self.variant.with_plain_cache();
        let is_forced = readback.flash_attention == Some(true);
        if is_forced && self.runner.build.completion.flash_attention_takes_value {
            // It comes after `-fa on`, and so holds.
            let passed_on = &mut plain.placement.passed_on;
            passed_on.insert("flash-attn".into(), "auto".into());
        }
        if plain == self.variant {
            return Ok(false);
        }
        let plain_readback = Readback::of(&self.log_of(&plain, ROOM_STEP)?);
        let was_declined = is_forced && plain_readback.flash_attention == Some(false);
        Ok(was_declined || readback.graph_splits > plain_readback.graph_splits)
    }
}

fn unsupported_if_refused(error: anyhow::Error) -> anyhow::Error {
    let refusals =
        crate::pattern!("Unsupported cache type|error while handling argument|invalid argument");
    let message = error.to_string();
    if refusals.is_match(&message) {
        Unsupported(message).into()
    } else {
        error
    }
}

/// As the linked llama.cpp describes it, since a build's log does not.
fn the_cpu() -> Result<Vec<String>> {
    let devices = llama::devices()?;
    let cpus = devices.iter().filter(|device| device.name == "CPU");
    Ok(cpus.map(ToString::to_string).collect())
}
