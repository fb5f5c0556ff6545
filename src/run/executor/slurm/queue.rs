//! The loop that submits a run's tasks and waits for them.

use super::array::Array;
use super::task::Task;
use super::{PATIENCE, commands};
use crate::failure::{Broke, OrBroke};
use crate::interrupt;
use anyhow::Result;
use indicatif::ProgressBar;
use std::path::Path;
use std::time::{Duration, Instant};

/// A pause between two queries is the time so far divided by this: short jobs end quickly, and long
/// ones do not load the controller.
const PAUSE_DIVISOR: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// How often a pause looks for Ctrl-C.
const INTERRUPT_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// The tasks on their way through Slurm. Whatever is still in Slurm's queue is cancelled when this
/// is dropped.
pub struct Queue<'a> {
    pub tasks: Vec<Task<'a>>,
    /// How many tasks, from the first on, are the reference's.
    pub reference_tasks: usize,
    /// Where the tasks' scripts are.
    pub folder: &'a Path,
    /// The user's further arguments for sbatch.
    pub user_arguments: &'a [String],
    pub bar: &'a ProgressBar,
    /// What has been submitted, in the order of the tasks.
    pub arrays: Vec<Array>,
    /// Since when Slurm has had no place for another task, with none of ours left to free one.
    pub refused_since: Option<Instant>,
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        for array in &self.arrays {
            if !array.is_settled {
                commands::cancel(&array.id);
            }
        }
    }
}

impl Queue<'_> {
    /// Submits and waits until every task has ended, or the reference has failed.
    pub fn work_through(&mut self) -> Result<()> {
        let started = Instant::now();
        let mut last_answer = Instant::now();
        loop {
            if self.unsubmitted() > 0 && !self.has_reference_failed() {
                self.submit_what_fits()?;
            } else if self.arrays.iter().all(|array| array.is_settled) {
                return Ok(());
            }
            let pause_time = started.elapsed() / PAUSE_DIVISOR;
            pause(pause_time.clamp(SHORTEST_PAUSE, LONGEST_PAUSE))?;
            match self.refresh() {
                Ok(()) => last_answer = Instant::now(),
                Err(error) if error.is::<Broke>() || last_answer.elapsed() > PATIENCE => {
                    return Err(error).or_broke();
                }
                // The next query may get through.
                Err(_) => {}
            }
            self.show_progress();
        }
    }

    /// How many tasks, from the first on, have been submitted.
    pub fn submitted(&self) -> usize {
        self.arrays.last().map_or(0, |array| array.tasks.end)
    }

    /// How many tasks are yet to be submitted.
    pub fn unsubmitted(&self) -> usize {
        self.tasks.len() - self.submitted()
    }

    /// Whether the task with this index is the reference's.
    pub fn is_of_reference(&self, index: usize) -> bool {
        index < self.reference_tasks
    }

    pub fn reference_arrays(&self) -> impl Iterator<Item = &Array> {
        let arrays = self.arrays.iter();
        arrays.filter(|array| self.is_of_reference(array.tasks.start))
    }

    fn has_reference_failed(&self) -> bool {
        self.reference_arrays().any(|array| {
            let tasks = &self.tasks[array.tasks.clone()];
            array.is_settled && !tasks.iter().all(Task::seems_done)
        })
    }

    fn refresh(&mut self) -> Result<()> {
        for array in &mut self.arrays {
            if !array.is_settled {
                array.refresh(&mut self.tasks)?;
            }
        }
        Ok(())
    }

    fn show_progress(&self) {
        let running = self.tasks.iter().filter(|task| task.is_running()).count();
        let pending = self.tasks.iter().filter(|task| task.is_pending()).count();
        let waiting = pending + self.unsubmitted();
        let message = format!("Slurm: {running} running, {waiting} waiting");
        self.bar.set_message(message);
        if !self.bar.is_hidden() {
            let finished_cost = self.tasks.iter().map(Task::finished_cost).sum();
            self.bar.set_position(finished_cost);
        }
    }
}

/// Sleeps, unless the user interrupts.
fn pause(time: Duration) -> Result<()> {
    let until = Instant::now() + time;
    while Instant::now() < until {
        interrupt::check()?;
        std::thread::sleep(INTERRUPT_CHECK_INTERVAL);
    }
    Ok(())
}
