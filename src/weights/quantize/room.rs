//! Holds a job's forecast against the disk and the memory that there are.

use super::job::Job;
use super::writing::Packaging;
use crate::disk;
use crate::llama::pager;
use crate::weights::output;
use crate::wording::size;
use anyhow::{Result, ensure};

impl Job<'_> {
    /// Refuses what would fail for lack of disk or memory, or would replace the source.
    pub fn check_room(&self) -> Result<()> {
        let Packaging {
            source, options, ..
        } = self.sizing.packaging;
        let forecast = self.forecast()?;
        let any_design = self.sizing.design(&self.sizing.parts.smallest())?;
        let any_target = self.sizing.packaging.target(&any_design);
        output::check_can_write(source, &any_target)?;
        disk::check_free_space(&any_target, forecast.output_bytes, "the output")?;
        if !self.measures_source() {
            return Ok(());
        }
        let in_cache = disk::cache_folder()?.join("quant");
        disk::check_free_space(&in_cache, forecast.cache_bytes, "the search")?;
        let needed = size(forecast.memory_bytes);
        let remedy = "write a preset with --quant or a recipe with --recipe, rounded plainly";
        ensure!(
            options.placed.placement.ram.is_none(),
            "probes and error feedback hold about {needed} in memory, and cannot be paged; drop \
             --ram, or {remedy}"
        );
        let limit = options.run_memory.unwrap_or_else(pager::free_bytes);
        let is_known = limit > 0 && !self.uses_gpu()?;
        ensure!(
            !is_known || forecast.memory_bytes <= limit,
            "probes and error feedback hold about {needed} in memory, and there is {}; state more \
             with --run-memory, or {remedy}",
            size(limit)
        );
        Ok(())
    }
}
