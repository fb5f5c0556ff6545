//! The child process that runs one variant, so that whatever llama.cpp does to it costs only that cell.

use super::job::{Job, Measure, Message, Task, WORKLOAD_FILE, Work};
use super::store::Stamp;
use super::workload::{Slot, Workload};
use crate::backend::native::Native;
use crate::backend::programs::Programs;
use crate::backend::{Backend, Description, Keep, Progress};
use crate::disk::container::Writer;
use crate::disk::{digest, pinned};
use crate::failure::{self, Broke, Unsupported};
use crate::llama::{self, Context, Load, Model, Shape, tokenizer};
use crate::spec::Variant;
use crate::weights::ternary::Ternary;
use anyhow::{Context as _, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::time::Duration;

/// Time to stop a program and remove temporary files, before the worker ends wherever it is.
const GRACE: Duration = Duration::from_millis(1500);

#[derive(Serialize, Deserialize)]
pub(super) struct Described {
    pub description: Description,
    pub ternary: Option<Ternary>,
}

/// Returns whether the whole job is done. Unless `detached`, the worker ends when its stdin does.
pub fn main(job_file: &Path, detached: bool) -> bool {
    if !detached {
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            crate::interrupt::set(true);
            std::thread::sleep(GRACE);
            crate::sys::exit_now(130);
        });
    }
    let Err(error) = carry_out(job_file) else {
        return true;
    };
    Message::Failed {
        error: failure::Described::of(&error),
        unsupported: error.is::<Unsupported>(),
    }
    .send();
    false
}

fn carry_out(job_file: &Path) -> Result<()> {
    match read_handed_over(job_file)? {
        Job::Prepare(job) => super::tokenizing::carry_out(&job),
        Job::Measure(job) => measure(
            &job,
            &read_handed_over(&job_file.with_file_name(WORKLOAD_FILE))?,
        ),
        Job::TryLoading { model, variant } => try_loading(&model, &variant),
    }
}

fn read_handed_over<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let file = std::fs::File::open(path).with_context(|| {
        Broke(format!(
            "{} vanished during the run; run the command again",
            path.display()
        ))
    })?;
    Ok(serde_json::from_reader(std::io::BufReader::new(file))?)
}

fn try_loading(path: &Path, variant: &Variant) -> Result<()> {
    let model = Model::load(path, variant, Load::Simulated)?;
    model.vocab().prompt("A short text.\n")?;
    Context::new(&model, variant, Shape::single(256, 1, 1)).map(drop)
}

fn measure(job: &Measure, workload: &Workload) -> Result<()> {
    let subject = &job.subject;
    let threads = workload.settings.threads;
    ensure!(
        digest::of_this_program()? == subject.program_sha256,
        Broke("refract itself was replaced during the run; run the command again".into())
    );
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build_global()?;
    if subject.weights.bytes_to_make() > 0 {
        Message::Doing(format!("making the weights of {}", job.title)).send();
    }
    let (file, weight_warnings) = subject
        .weights
        .ensure(threads, subject.variant.placement.ram)?;
    Message::Doing(job.title.clone()).send();
    let mut inputs = file.pins()?.to_vec();
    inputs.extend(pinned::confirm_all(&subject.passed_files)?);
    let mut hardware = vec![llama::hardware()?];
    if let Some(build) = &subject.build {
        inputs.extend(pinned::confirm_all(&build.pins)?);
        hardware.extend(build.devices(&Default::default())?);
    }
    let variant = subject.variant.clone();
    let backend: Box<dyn Backend> = match subject.build.clone() {
        Some(build) => Box::new(Programs {
            build,
            tokenizer: tokenizer::load(&file)?,
            file,
            variant,
            threads,
            timeout: subject.timeout,
        }),
        None => Box::new(Native::new(file, variant, threads)),
    };
    let origin = format!(
        "{} with refract build {}",
        hardware.join("; "),
        &subject.program_sha256[..12]
    );
    let mut worker = Worker {
        job,
        workload,
        backend,
        weight_warnings,
    };
    let mut done = 0;
    for task in &job.tasks {
        crate::interrupt::check()?;
        // Another run that shares the store may have got there first.
        if !job.store.has(&task.key) {
            job.store.put(&task.key, |frames| {
                let performed = worker.perform(task, frames, &mut |share| {
                    Message::Progress(done + (share.min(1.0) * task.cost as f64) as u64).send()
                });
                // A file that changed is the cause of any error too.
                pinned::check_all_untouched(&inputs)?;
                performed.map_err(|error| placed(error, task, workload))?;
                let attachment_sha256 = matches!(task.work, Work::Keep(Slot::FirstChunks(_)))
                    .then(|| digest::of_file(&job.store.attachment(&task.key)))
                    .transpose()?;
                Ok(Stamp {
                    origin: origin.clone(),
                    attachment_sha256,
                    pager: worker.backend.take_pager_counts(),
                })
            })?;
        }
        done += task.cost;
        Message::Progress(done).send();
    }
    Ok(())
}

/// Says where in the inputs a non-finite logit came up.
fn placed(error: anyhow::Error, task: &Task, workload: &Workload) -> anyhow::Error {
    match task.work.slot() {
        Some(slot) if error.is::<crate::stats::NonFiniteLogit>() => {
            error.context(format!("in {}", workload.describe(slot)))
        }
        _ => error,
    }
}

struct Worker<'a> {
    job: &'a Measure,
    workload: &'a Workload,
    backend: Box<dyn Backend>,
    weight_warnings: Vec<String>,
}

impl Worker<'_> {
    fn perform(&mut self, task: &Task, frames: &mut Writer, progress: Progress) -> Result<()> {
        let (workload, store, backend) = (self.workload, &self.job.store, &mut self.backend);
        let on_corpus = task
            .work
            .slot()
            .is_some_and(|slot| !slot.chunks().is_empty());
        let mut keep = Keep {
            frames,
            attachment: store.attachment(&task.key),
            exact: workload.settings.exact,
            seed: workload.settings.seed,
        };
        let result = match &task.work {
            Work::Describe => {
                let mut description =
                    backend.describe(workload.settings.at_ctx, &workload.shapes())?;
                description
                    .warnings
                    .extend(self.weight_warnings.iter().cloned());
                serde_json::to_vec(&Described {
                    description,
                    ternary: self.job.subject.weights.ternary_report(),
                })
            }
            Work::Speed => serde_json::to_vec(&backend.speed()?),
            Work::Keep(slot) if on_corpus => serde_json::to_vec(&backend.record_corpus(
                &workload.passage(*slot),
                &mut keep,
                progress,
            )?),
            Work::Keep(slot) => serde_json::to_vec(&backend.answer(
                &workload.group(*slot),
                Some(&mut keep),
                progress,
            )?),
            Work::Compare {
                slot, reference, ..
            } if on_corpus => serde_json::to_vec(&backend.score_corpus(
                &workload.passage(*slot),
                &store.kept(reference)?,
                progress,
            )?),
            Work::Compare {
                slot,
                reference,
                in_one_piece,
            } => serde_json::to_vec(&backend.follow(
                &workload.group(*slot),
                &store.kept(reference)?,
                *in_one_piece,
                progress,
            )?),
            Work::Answer(Slot::Needles(length)) => serde_json::to_vec(
                &backend.retrieve(&workload.material.needles[*length], progress)?,
            ),
            Work::Answer(slot) => {
                serde_json::to_vec(&backend.answer(&workload.group(*slot), None, progress)?)
            }
        };
        frames.push_bytes(&result?)
    }
}
