//! Chooses how many prompts are answered together: one number for all sides, and the usual one
//! wherever it fits.

use super::memory::Fit;
use crate::axis::Role;
use crate::backend::Content;
use crate::run::forecast::Forecasts;
use crate::run::job::Workload;
use crate::run::resolver::ResolvedVariant;
use crate::run::{Run, offloading, roles};
use anyhow::Result;
use std::collections::HashMap;
use std::num::NonZeroUsize;

/// Only powers of two are tried, so that a little more or less free memory seldom changes a figure.
fn sizes_below(largest_group: usize) -> Vec<NonZeroUsize> {
    let powers = (0..usize::BITS).rev().map(|exponent| 1 << exponent);
    let smaller = powers.filter(|&size| size < largest_group);
    smaller.filter_map(NonZeroUsize::new).collect()
}

impl Run {
    /// Settles the groups and the layers on the GPUs. Returns the forecasts for those.
    pub(super) fn fit_groups(&mut self) -> Result<Forecasts> {
        let asked_size = self.settings().group_size;
        let layers = self.fit_groups_to_gpus()?;
        let of_offloading = offloading::fit(&mut self.plan, &self.request, layers);
        self.request.warnings.extend(of_offloading);
        self.fit_groups_to_host()?;
        let size = self.settings().group_size;
        if size != asked_size {
            self.request.warnings.push(warning(size, asked_size));
        }
        self.forecasts_of_work()
    }

    /// Shrinks the groups if that keeps every layer on the GPUs. Otherwise they stay, since the CPU
    /// gains the most from them. Returns the layers that there is room for, unless that is all.
    fn fit_groups_to_gpus(&mut self) -> Result<Option<u32>> {
        let usual_size = self.settings().group_size;
        let layers = self.room_for_layers()?;
        let smaller_sizes = sizes_below(self.experiment.largest_group());
        if layers.is_none() || !self.request.may_regroup || smaller_sizes.is_empty() {
            return Ok(layers);
        }
        self.regroup(NonZeroUsize::MIN)?;
        if self.room_for_layers()?.is_none() {
            for size in self.begun_first(smaller_sizes) {
                self.regroup(size)?;
                if self.room_for_layers()?.is_none() {
                    return Ok(None);
                }
            }
        }
        self.regroup(usual_size)?;
        Ok(layers)
    }

    fn room_for_layers(&self) -> Result<Option<u32>> {
        offloading::room_for_layers(&self.plan, &self.request, self.scratch.path())
    }

    /// Shrinks the groups if that helps any side to fit in main memory.
    fn fit_groups_to_host(&mut self) -> Result<()> {
        let usual_size = self.settings().group_size;
        let smaller_sizes = sizes_below(self.experiment.largest_group());
        let can_forecast = self.plan.sides().any(ResolvedVariant::can_be_forecast);
        if !can_forecast || !self.request.may_regroup || smaller_sizes.is_empty() {
            return Ok(());
        }
        if self.fits()?.values().all(|&fit| fit == Fit::Whole) {
            return Ok(());
        }

        // A side that would not fit even so has no say.
        self.regroup(NonZeroUsize::MIN)?;
        let best_fits = self.fits()?;
        let is_at_its_best = |(role, fit): (&Role, &Fit)| {
            // One that has nothing left to measure in the smallest groups fits in them.
            fit >= best_fits.get(role).unwrap_or(&Fit::Whole)
        };
        let mut sizes = vec![usual_size];
        sizes.extend(self.begun_first(smaller_sizes));
        for size in sizes {
            self.regroup(size)?;
            if self.fits()?.iter().all(is_at_its_best) {
                return Ok(());
            }
        }
        self.regroup(usual_size)
    }

    /// Of each side that has to run, in the present groups. A simulation really allocates any
    /// recurrent state, so one that fails may have run out of memory.
    fn fits(&self) -> Result<HashMap<Role, Fit>> {
        let forecasts = self.forecasts_of_work()?;
        let mut fits = HashMap::new();
        for role in self.with_work(&roles(&self.cells())) {
            let fit = match forecasts.get(&role) {
                Some(forecast) => self.room.memory.fit_of(&forecast.peak_memory),
                None if self
                    .plan
                    .resolved(role)
                    .is_some_and(ResolvedVariant::can_be_forecast) =>
                {
                    Fit::None
                }
                None => Fit::Whole,
            };
            fits.insert(role, fit);
        }
        Ok(fits)
    }

    /// Puts the sizes in which an earlier run has begun first, so that this one resumes it.
    fn begun_first(&mut self, sizes: Vec<NonZeroUsize>) -> Vec<NonZeroUsize> {
        let size_before = self.experiment.settings.group_size;
        let (mut begun, others): (Vec<_>, Vec<_>) = sizes.into_iter().partition(|&size| {
            self.experiment.regroup(size);
            self.has_references_first_group()
        });
        self.experiment.regroup(size_before);
        begun.extend(others);
        begun
    }

    fn has_references_first_group(&self) -> bool {
        let schedule = self.schedule(Role::Reference, self.full_coverage());
        let first = schedule
            .iter()
            .find(|scheduled| matches!(self.content_of(scheduled), Some(Content::Group(_))));
        first.is_some_and(|scheduled| self.store.has(&scheduled.measurement.key))
    }

    fn forecasts_of_work(&self) -> Result<Forecasts> {
        self.forecasts(&self.with_work(&roles(&self.cells())))
    }

    fn regroup(&mut self, size: NonZeroUsize) -> Result<()> {
        if size != self.settings().group_size {
            self.request.settings.group_size = size;
            self.experiment.regroup(size);
            Workload::of(&self.experiment).write_into(self.scratch.path())?;
        }
        Ok(())
    }

    /// What might be done about the groups of a side that does not fit, as the start of a list.
    pub(super) fn remedy_in_groups(&self) -> String {
        let size = self.experiment.largest_group();
        if size == 0 {
            String::new()
        } else if self.request.reference_file.is_some() {
            format!(
                "the reference file fixes groups of {size} prompts, so save it again with a \
                 smaller --group-size, use --axes kld, "
            )
        } else if !self.request.may_regroup && size > 1 {
            "lower --group-size or --n-predict, use --axes kld, ".into()
        } else {
            "lower --n-predict, use --axes kld, ".into()
        }
    }
}

fn warning(size: NonZeroUsize, usual_size: NonZeroUsize) -> String {
    format!(
        "to fit in memory, every side answers the prompts in groups of {size}, not {usual_size}, \
         which rounds differently; to get these figures elsewhere, give --group-size {size}"
    )
}
