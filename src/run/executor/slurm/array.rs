//! Follows a job array from its submission until its files can be read.

use super::PATIENCE;
use super::commands::{self, ArrayId};
use super::task::{ENDED, Task};
use crate::failure::Broke;
use anyhow::{Result, ensure};
use std::ops::Range;
use std::time::{Duration, Instant};

/// NFS hides a new file from other machines for up to 60 s.
const FILE_DELAY: Duration = Duration::from_secs(75);

/// A job array that was submitted.
pub struct Array {
    pub id: ArrayId,
    /// The indices of its tasks among all of the run's.
    pub tasks: Range<usize>,
    submitted_at: Instant,
    /// Whether squeue has ever listed one of its tasks.
    was_listed: bool,
    /// When it was first found to have no task that runs or waits.
    left_queue_at: Option<Instant>,
    /// Whether all that it wrote can be seen from here, or never will be.
    pub is_settled: bool,
}

impl Array {
    pub fn submitted_now(id: ArrayId, tasks: Range<usize>) -> Self {
        Self {
            id,
            tasks,
            submitted_at: Instant::now(),
            was_listed: false,
            left_queue_at: None,
            is_settled: false,
        }
    }

    /// Whether some of its tasks may still run or wait.
    pub fn is_in_queue(&self) -> bool {
        self.left_queue_at.is_none()
    }

    /// Asks squeue about the array, and brings it and its own among `all_tasks` up to date.
    pub fn refresh(&mut self, all_tasks: &mut [Task]) -> Result<()> {
        let listed = commands::task_states(&self.id)?;
        let tasks = &mut all_tasks[self.tasks.clone()];
        if !listed.is_empty() {
            self.was_listed = true;
            for (number, task) in tasks.iter_mut().enumerate() {
                match listed.get(&number) {
                    Some(state) => task.note_state(state),
                    None => task.note_unlisted(),
                }
            }
        }

        let are_files_in = tasks.iter().all(Task::has_left_its_files);
        let have_all_ended = listed.values().all(|state| ENDED.contains(&state.as_str()));
        if !have_all_ended {
            self.left_queue_at = None;
            return Ok(());
        }
        // An empty listing alone proves nothing: the jobs may be queued where squeue does not look.
        if !self.was_listed && !are_files_in {
            return self.check_not_lost();
        }
        let left_queue_at = self.left_queue_at.get_or_insert(Instant::now());
        self.is_settled = are_files_in || left_queue_at.elapsed() > FILE_DELAY;
        Ok(())
    }

    /// Gives up on an array of which there has long been no sign.
    fn check_not_lost(&self) -> Result<()> {
        ensure!(
            self.submitted_at.elapsed() <= PATIENCE,
            Broke(format!(
                "squeue does not list Slurm job {}, and it has left no result; check that \
                 `squeue --jobs` finds your jobs",
                self.id.number
            ))
        );
        Ok(())
    }
}
