//! Finds out how a variant runs from the log of a one-token completion.

use super::runner::Prompting;
use super::{Programs, output};
use crate::backend::description::Observed;
use crate::backend::effective::CELL_STEP;
use crate::backend::{Description, Effective};
use crate::failure::Unsupported;
use crate::llama;
use crate::llama::readback::{self, Readback};
use crate::spec::Variant;
use anyhow::Result;

impl Programs {
    pub(super) fn describe_at(&self, at_ctx: usize) -> Result<Description> {
        let log = self
            .log_of(&self.variant, at_ctx)
            .map_err(unsupported_if_refused)?;
        let readback = Readback::of(&log);
        let gpu_layers = readback::gpu_layers(&log);
        let observed = Observed {
            model: &self.runner.file,
            variant: &self.variant,
            at_ctx,
            readback: &readback,
            largest_readback: &readback,
            machine: Effective {
                device: devices_in_use(&log)?,
                gpu_layers,
                attention_fell_back: gpu_layers > 0 && self.splits_more_than_f16(&readback)?,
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
        };
        self.runner
            .complete(&prompting, |finished| Ok(finished.stderr.clone()))
    }

    /// Attention that leaves the GPU splits the graph more often than it does with an f16 cache.
    fn splits_more_than_f16(&self, readback: &Readback) -> Result<bool> {
        let plain = self.variant.with_plain_cache();
        if plain == self.variant {
            return Ok(false);
        }
        let plain_readback = Readback::of(&self.log_of(&plain, CELL_STEP)?);
        Ok(readback.graph_splits > plain_readback.graph_splits)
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

fn devices_in_use(log: &str) -> Result<String> {
    let mut names = output::gpus(log);
    for device in llama::devices()? {
        if device.name == "CPU" {
            names.push(format!("CPU: {}", device.description));
        }
    }
    Ok(names.join("; "))
}
