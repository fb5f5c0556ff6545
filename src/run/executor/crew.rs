//! The workers of this machine. Each keeps its model between jobs, until another is wanted.

use super::Failure;
use super::local::Worker;
use crate::failure::OrBroke;
use crate::run::job::{Job, MeasureJob, Message};
use crate::wording::{printable, shortened};
use anyhow::Result;
use indicatif::ProgressBar;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

const TITLE_CHARACTERS: usize = 48;

pub struct Crew {
    seats: Vec<Seat>,
}

/// The place of one worker.
#[derive(Default)]
struct Seat {
    number: usize,
    idle: Option<Idle>,
    /// How often a model's weights were loaded in it.
    loads: usize,
}

/// A worker that waits for a job.
struct Idle {
    loading_key: String,
    worker: Worker,
}

/// A job, and its place among all.
type Placed<'a> = (usize, &'a MeasureJob);

impl Crew {
    pub fn with_seats(seats: usize) -> Self {
        Self {
            seats: (0..seats)
                .map(|number| Seat {
                    number,
                    ..Seat::default()
                })
                .collect(),
        }
    }

    pub fn seats(&self) -> usize {
        self.seats.len()
    }

    pub fn loads(&self) -> usize {
        self.seats.iter().map(|seat| seat.loads).sum()
    }

    /// Frees the memory that its workers hold.
    pub fn dismiss(&mut self) {
        for seat in &mut self.seats {
            seat.idle = None;
        }
    }

    /// Gives each job's failure, if it had one. A timing has the machine to itself.
    pub(super) fn run(
        &mut self,
        jobs: &[MeasureJob],
        folder: &Path,
        bar: &ProgressBar,
    ) -> Result<Vec<Option<Failure>>> {
        let seats = if jobs.iter().any(MeasureJob::has_timing) {
            1
        } else {
            self.seats()
        };
        let waiting = Mutex::new(Vec::from_iter(jobs.iter().enumerate()));
        let mut failures = vec![None; jobs.len()];
        std::thread::scope(|scope| {
            let seats = self.seats[..seats].iter_mut();
            let threads = Vec::from_iter(
                seats.map(|seat| scope.spawn(|| seat.work_off(&waiting, folder, bar))),
            );
            for thread in threads {
                for (place, failure) in thread
                    .join()
                    .expect("waiting for a worker does not panic")?
                {
                    failures[place] = Some(failure);
                }
            }
            Ok(failures)
        })
    }
}

impl Seat {
    /// Returns the failures, each with its job's place.
    fn work_off(
        &mut self,
        waiting: &Mutex<Vec<Placed>>,
        folder: &Path,
        bar: &ProgressBar,
    ) -> Result<Vec<(usize, Failure)>> {
        let mut failures = Vec::new();
        while let Some((place, job)) = self.take_next(waiting) {
            let failure = self.measure(job, folder, bar).or_broke()?;
            failures.extend(failure.map(|failure| (place, failure)));
        }
        Ok(failures)
    }

    /// One for the model that it has loaded, or else the first.
    fn take_next<'a>(&self, waiting: &Mutex<Vec<Placed<'a>>>) -> Option<Placed<'a>> {
        let mut waiting = waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let suits = |(_, job): &Placed| self.idle.as_ref().is_some_and(|idle| idle.suits(job));
        let place = waiting.iter().position(suits).unwrap_or(0);
        (!waiting.is_empty()).then(|| waiting.remove(place))
    }

    /// Moves the bar on by the job's cost.
    fn measure(
        &mut self,
        job: &MeasureJob,
        folder: &Path,
        bar: &ProgressBar,
    ) -> Result<Option<Failure>> {
        let mut worker = self.worker_at(job, folder)?;
        let mut cost_shown = 0;
        let failure = worker.wait(|message| match message {
            Message::Progress(cost) => {
                bar.inc(cost.saturating_sub(cost_shown));
                cost_shown = cost_shown.max(*cost);
            }
            Message::Doing(what) => bar.set_message(shortened(&printable(what), TITLE_CHARACTERS)),
            Message::Loaded => self.loads += 1,
            Message::Starting(_) | Message::Done | Message::Failed { .. } => {}
        })?;
        bar.inc(job.cost().saturating_sub(cost_shown));
        if failure.is_none() {
            self.idle = job.loading_key().map(|loading_key| Idle {
                loading_key,
                worker,
            });
        }
        Ok(failure)
    }

    /// A worker that has started on the job.
    fn worker_at(&mut self, job: &MeasureJob, folder: &Path) -> Result<Worker> {
        let file = folder.join(format!("job-{}.json", self.number));
        let whole_job = Job::Measure(Box::new(job.clone()));
        if let Some(mut idle) = self.idle.take().filter(|idle| idle.suits(job))
            && idle.worker.go_on_with(&whole_job, &file)?
        {
            return Ok(idle.worker);
        }
        Worker::start(&whole_job, &file, self.number)
    }
}

impl Idle {
    fn suits(&self, job: &MeasureJob) -> bool {
        job.loading_key().as_ref() == Some(&self.loading_key)
    }
}
