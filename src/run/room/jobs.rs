//! Chooses how many workers run side by side.

use super::memory::MemoryLimit;
use crate::axis::Role;
use crate::model::ModelFile;
use crate::run::executor::Crew;
use crate::run::resolver::ResolvedVariant;
use crate::run::{Run, roles};
use crate::spec::Kernels;
use crate::wording::{count, size};
use anyhow::{Result, ensure};

/// What a side whose memory cannot be forecast is taken to need beside its weights.
const UNKNOWN_WORKING_BYTES: u64 = 1 << 30;

/// The workers that something has room for.
struct Cap {
    workers: usize,
    cause: String,
}

impl Run {
    pub(super) fn hire_crew(&mut self) -> Result<()> {
        let asked = self.request.jobs;
        ensure!(
            asked == 1 || self.request.executor.is_local(),
            "--jobs has no effect on a cluster, which runs all cells at once; drop it"
        );
        let caps = [self.cap_by_memory(), self.cap_by_gpus(), self.cap_by_vram()]
            .into_iter()
            .flatten();
        let threads = count(self.settings().threads, "thread");
        let mut seats = asked;
        if let Some(Cap { workers, cause }) = caps
            .min_by_key(|cap| cap.workers)
            .filter(|cap| cap.workers < asked)
        {
            seats = workers;
            self.request.warnings.push(format!(
                "only {workers} of --jobs {asked} can run at a time, since {cause}; each has \
                 {threads}, so give --jobs {workers} to use all cores"
            ));
        }
        if asked > 1 && self.settings().speed {
            self.request.warnings.push(format!(
                "under --jobs, speeds are those of one worker, with {threads}"
            ));
        }
        self.crew = Crew::with_seats(seats);
        Ok(())
    }

    fn cap_by_memory(&self) -> Option<Cap> {
        let (MemoryLimit::Stated(bytes) | MemoryLimit::Free(bytes)) = self.room.memory else {
            return None;
        };
        let need_of = |role: Role| {
            let side = self
                .plan
                .resolved(role)
                .filter(|side| !side.variant.is_served())?;
            let by_file = || {
                let source = ModelFile::open_headers(&side.weights.source);
                source.map_or(0, |file| file.weight_bytes()) + UNKNOWN_WORKING_BYTES
            };
            Some(self.memory_of(role).unwrap_or_else(by_file))
        };
        let each = self
            .with_work(&roles(&self.cells()))
            .into_iter()
            .filter_map(need_of)
            .max()?;
        Some(Cap {
            workers: (bytes / each.max(1)).max(1) as usize,
            cause: format!(
                "each takes about {} of the {} that there is room for",
                size(each),
                size(bytes)
            ),
        })
    }

    fn cap_by_vram(&self) -> Option<Cap> {
        let limit = self.request.vram?;
        let forecasts = self.room.forecasts.values();
        let each = forecasts
            .map(|forecast| forecast.peak_memory.gpu_bytes)
            .max()?;
        Some(Cap {
            workers: limit.checked_div(each)?.max(1) as usize,
            cause: format!("each takes about {} of --vram", size(each)),
        })
    }

    fn cap_by_gpus(&self) -> Option<Cap> {
        let on_gpus = self
            .plan
            .sides()
            .filter(|side| side.kernels == Kernels::Gpu);
        let count = |side: &ResolvedVariant| side.lone_gpus.as_ref().map_or(1, |gpus| gpus.count());
        Some(Cap {
            workers: on_gpus.map(count).min()?,
            cause: "each needs a GPU of its own, and all must be alike".into(),
        })
    }
}
