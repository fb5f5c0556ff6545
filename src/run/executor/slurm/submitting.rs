//! Submits tasks as job arrays, as far as Slurm's limits allow.

use super::array::Array;
use super::commands::{self, ArrayId};
use super::queue::Queue;
use super::task::Task;
use super::{PATIENCE, scripts};
use crate::failure::OrBroke;
use crate::notice;
use crate::wording::count;
use anyhow::Result;
use std::ops::Range;
use std::time::Instant;

/// Slurm's default limit on the tasks of an array.
const MOST_ARRAY_TASKS: usize = 1000;

impl Queue<'_> {
    /// Submits arrays until no task is left or the rest must wait. Each task counts against a
    /// user's limit on submitted jobs, so an array that is refused is halved.
    pub fn submit_what_fits(&mut self) -> Result<()> {
        let mut most_tasks = MOST_ARRAY_TASKS;
        while self.unsubmitted() > 0 {
            let tasks = self.next_tasks(most_tasks);
            let Some(dependency) = self.dependency() else {
                return Ok(());
            };
            match commands::submit(&self.sbatch_arguments(&tasks, dependency)) {
                Ok(id) => self.note_submitted(id, tasks),
                Err(error) if !commands::is_over_limit(&error) => return Err(error),
                Err(_) if tasks.len() > 1 => most_tasks = tasks.len() / 2,
                Err(error) => return self.wait_for_places(error),
            }
        }
        Ok(())
    }

    /// The tasks of the next array, which never mixes the reference's with cells.
    fn next_tasks(&self, most_tasks: usize) -> Range<usize> {
        let start = self.submitted();
        let end = if self.is_of_reference(start) {
            self.reference_tasks
        } else {
            self.tasks.len()
        };
        start..end.min(start + most_tasks)
    }

    /// The flags that make the next array wait for the reference, if it has to. `None` while it is
    /// unclear how the reference ended.
    fn dependency(&self) -> Option<Vec<String>> {
        if self.is_of_reference(self.submitted()) {
            return Some(Vec::new());
        }
        let in_queue: Vec<&Array> = self
            .reference_arrays()
            .filter(|array| array.is_in_queue())
            .collect();
        let reference_tasks = &self.tasks[..self.reference_tasks];
        match in_queue[..] {
            [only] => Some(only.id.as_dependency()),
            [] if reference_tasks.iter().all(Task::seems_done) => Some(Vec::new()),
            _ => None,
        }
    }

    fn sbatch_arguments(&self, tasks: &Range<usize>, dependency: Vec<String>) -> Vec<String> {
        let threads = self.tasks[tasks.start].job.threads;
        let name = if self.is_of_reference(tasks.start) {
            "reference"
        } else {
            "cells"
        };
        let mut words = vec![
            "--parsable".into(),
            "--output=/dev/null".into(),
            format!("--cpus-per-task={threads}"),
            format!("--array=0-{}", tasks.len() - 1),
            format!("--job-name=refract-{name}"),
        ];
        words.extend_from_slice(self.user_arguments);
        words.extend(dependency);
        words.push(scripts::wrap_flag(self.folder, tasks.start));
        words
    }

    fn note_submitted(&mut self, id: ArrayId, tasks: Range<usize>) {
        let what = if self.is_of_reference(tasks.start) {
            "the reference".into()
        } else {
            count(tasks.len(), "task")
        };
        self.tell(&format!("submitted Slurm job {}: {what}", id.number));
        self.refused_since = None;
        self.arrays.push(Array::submitted_now(id, tasks));
    }

    /// Bears Slurm's refusal of a single task, since our own jobs will free places. With none of
    /// them in the queue, perhaps nothing will, so in time the refusal ends the run.
    fn wait_for_places(&mut self, refusal: anyhow::Error) -> Result<()> {
        let Some(refused_since) = self.refused_since else {
            self.tell("Slurm takes no more jobs for now; the rest follow as places come free");
            self.refused_since = Some(Instant::now());
            return Ok(());
        };
        if self.arrays.iter().any(Array::is_in_queue) {
            self.refused_since = Some(Instant::now());
        } else if refused_since.elapsed() > PATIENCE {
            return Err(refusal).or_broke();
        }
        Ok(())
    }

    /// Prints a note above the progress bar.
    fn tell(&self, text: &str) {
        self.bar.suspend(|| notice::note(text));
    }
}
