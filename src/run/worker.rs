//! The child process that runs variants, so that whatever llama.cpp does costs only one cell.

use super::job::{Job, MeasureJob, Measurement, Message, Operation, Workload};
use super::store::Stamp;
use super::{forecast, offloading, tokenizing, trial_load};
use crate::backend::{
    Backend, Batching, Content, Description, Launch, Loaded, Progress, Recorder, Sample,
};
use crate::disk;
use crate::disk::container::Writer;
use crate::disk::pinned::{self, PinnedFile};
use crate::failure::{Broke, SavedError, Unsupported};
use crate::llama;
use crate::model::Outline;
use crate::stats::NonFiniteLogit;
use crate::weights::ternary::Ternary;
use crate::weights::{Resources, WeightsFile};
use crate::wording::without_home;
use crate::{interrupt, sys};
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

/// Time to stop a program and remove temporary files, before the worker ends wherever it is.
const GRACE: Duration = Duration::from_millis(1500);

/// What the store holds of how a variant runs.
#[derive(Serialize, Deserialize)]
pub(super) struct DescribedVariant {
    pub description: Description,
    pub ternary: Option<Ternary>,
}

/// Returns whether all its jobs are done.
///
/// Unless it is `detached`, each line of its stdin says that the file holds a further job, with the
/// same model, and it ends when its stdin does.
pub fn main(job_file: &Path, detached: bool) -> bool {
    let (announcer, further_jobs) = mpsc::channel();
    if detached {
        drop(announcer);
    } else {
        std::thread::spawn(|| watch_stdin(announcer));
    }
    match carry_out(job_file, &further_jobs) {
        Ok(()) => true,
        Err(error) => {
            message_of(&error).send();
            false
        }
    }
}

pub(super) fn message_of(error: &anyhow::Error) -> Message {
    Message::Failed {
        error: SavedError::of(error),
        unsupported: error.is::<Unsupported>(),
    }
}

fn watch_stdin(announcer: Sender<()>) {
    for _ in std::io::stdin().lines().map_while(Result::ok) {
        // Nobody listens once a job has failed.
        let _ = announcer.send(());
    }
    drop(announcer);
    interrupt::set(true);
    std::thread::sleep(GRACE);
    sys::exit_now(interrupt::EXIT_CODE);
}

fn carry_out(job_file: &Path, further_jobs: &Receiver<()>) -> Result<()> {
    match Job::read(job_file)? {
        Job::Tokenize(job) => tokenizing::carry_out(&job),
        Job::TryLoading { model, variant } => trial_load::carry_out(&model, &variant),
        Job::Fit(job) => {
            let workload = Workload::read_from(disk::folder_of(job_file))?;
            offloading::carry_out(&job, &workload)
        }
        Job::Forecast(job) => {
            let workload = Workload::read_from(disk::folder_of(job_file))?;
            forecast::carry_out(&job, &workload, &Message::send)
        }
        Job::Measure(job) => {
            rayon::ThreadPoolBuilder::new()
                .num_threads(job.threads)
                .build_global()?;
            measure_each(job_file, further_jobs)
        }
    }
}

fn measure_each(job_file: &Path, further_jobs: &Receiver<()>) -> Result<()> {
    let loaded = Rc::default();
    let workload = Workload::read_from(disk::folder_of(job_file))?;
    while let Job::Measure(job) = Job::read(job_file)? {
        measure(&job, &workload, &loaded, &Message::send)?;
        Message::Done.send();
        if further_jobs.recv().is_err() {
            break;
        }
    }
    Ok(())
}

/// Puts the result of each of the job's measurements into the store.
pub(super) fn measure(
    job: &MeasureJob,
    workload: &Workload,
    loaded: &Rc<Loaded>,
    send: &dyn Fn(Message),
) -> Result<()> {
    ensure!(
        llama::code_hash()? == job.variant.program_sha256,
        Broke("refract itself was replaced during the run; run the command again".into())
    );
    let mut outline = None;
    if job.needs_only_outline() {
        outline = Some(job.variant.weights.outline()?);
    }
    let weights = weights_for(job, outline.as_ref(), send)?;
    send(Message::Doing(job.title.clone()));
    let mut worker = Worker::start(job, workload, weights, loaded)?;
    worker.announce_chunks();
    let mut cost_done = 0;
    for (place, measurement) in job.measurements.iter().enumerate() {
        interrupt::check()?;
        send(Message::Starting(place));
        let progress = &mut |share: f64| {
            let part = share.min(1.0) * measurement.cost as f64;
            send(Message::Progress(cost_done + part as u64));
        };
        let had_weights = loaded.has_weights();
        // Another run that shares the store may have got there first.
        if !job.store.has(&measurement.key) {
            job.store.put(&measurement.key, |frames| {
                worker.fill_entry(measurement, frames, progress)
            })?;
        }
        if loaded.has_weights() && !had_weights {
            send(Message::Loaded);
        }
        cost_done += measurement.cost;
        send(Message::Progress(cost_done));
    }
    Ok(())
}

/// The outline if there is one, or else the job's weights, made if need be.
fn weights_for(
    job: &MeasureJob,
    outline: Option<&Outline>,
    send: &dyn Fn(Message),
) -> Result<WeightsFile> {
    if let Some(outline) = outline {
        return Ok(WeightsFile {
            file: outline.open()?,
            warnings: Vec::new(),
        });
    }
    let resolved = &job.variant;
    if resolved.weights.are_missing() {
        let title = &job.title;
        send(Message::Doing(format!("making the weights of {title}")));
    }
    resolved.weights.ensure(Resources {
        threads: job.threads,
        ram: resolved.variant.placement.ram,
    })
}

struct Worker<'a> {
    job: &'a MeasureJob,
    workload: &'a Workload<'a>,
    backend: Box<dyn Backend>,
    /// From making the weights.
    weight_warnings: Vec<String>,
    /// Every file that the results depend on.
    inputs: Vec<PinnedFile>,
    /// For the stamps.
    origin: String,
}

impl<'a> Worker<'a> {
    fn start(
        job: &'a MeasureJob,
        workload: &'a Workload,
        weights: WeightsFile,
        loaded: &Rc<Loaded>,
    ) -> Result<Self> {
        let resolved = &job.variant;
        let mut inputs = weights.file.pins()?.to_vec();
        inputs.extend(pinned::confirm_all(&resolved.passed_files)?);
        inputs.extend(pinned::confirm_all(&resolved.installation.pins)?);
        let driver = resolved.backend.driver();
        // This process has the variant's environment already.
        let hardware = driver.devices(&resolved.installation, &BTreeMap::new())?;
        let backend = driver.open(Launch {
            installation: &resolved.installation,
            file: weights.file,
            variant: resolved.variant.clone(),
            fitted_gpu_layers: resolved.fitted_gpu_layers,
            threads: job.threads,
            timeout: resolved.timeout,
            loaded: loaded.clone(),
            server: job.server.clone(),
            template_variables: workload.settings.chat_template_kwargs.clone(),
        })?;
        let origin = format!(
            "{} with refract build {:.12}",
            hardware.devices.join("; "),
            resolved.program_sha256
        );
        Ok(Self {
            job,
            workload,
            backend,
            weight_warnings: weights.warnings,
            inputs,
            origin,
        })
    }

    fn announce_chunks(&mut self) {
        let operations = self
            .job
            .measurements
            .iter()
            .map(|measurement| &measurement.operation);
        let places = operations.filter_map(Operation::portion);
        let chunks = places.filter_map(|place| self.workload.portions[place].content.chunk());
        self.backend.expect(&Vec::from_iter(chunks));
    }

    fn fill_entry(
        &mut self,
        measurement: &Measurement,
        frames: &mut Writer,
        progress: Progress,
    ) -> Result<Stamp> {
        let performed = self.perform(measurement, frames, progress);
        // A file that changed is the cause of any error too.
        pinned::check_all_untouched(&self.inputs)?;
        let result = performed.map_err(|error| self.with_place(error, measurement))?;
        frames.push_bytes(&result)?;
        Ok(Stamp {
            origin: self.origin.clone(),
            pager: self.backend.take_pager_counts(),
        })
    }

    /// Says where in the inputs a non-finite logit came up.
    fn with_place(&self, error: anyhow::Error, measurement: &Measurement) -> anyhow::Error {
        match measurement.operation.portion() {
            Some(portion) if error.is::<NonFiniteLogit>() => {
                error.context(format!("in {}", self.workload.portions[portion].in_words))
            }
            _ => error,
        }
    }

    /// Returns the result as JSON.
    fn perform(
        &mut self,
        measurement: &Measurement,
        frames: &mut Writer,
        progress: Progress,
    ) -> Result<Vec<u8>> {
        let workload = self.workload;
        let content = |portion: &usize| &*workload.portions[*portion].content;
        match &measurement.operation {
            Operation::Describe => json(&self.describe()?),
            Operation::DescribeOutline => json(&self.describe_outline()?),
            Operation::Speed => json(&self.backend.speed()?),
            Operation::Record { portion } => {
                let mut recorder = Recorder {
                    frames,
                    exact: workload.settings.exact,
                    seed: workload.settings.seed,
                };
                self.record(content(portion), &mut recorder, progress)
            }
            Operation::Compare {
                portion,
                reference,
                batching,
            } => self.compare(content(portion), reference, *batching, progress),
            Operation::Answer { portion } => self.answer(content(portion), progress),
            Operation::Sample { portion } => {
                let group = content(portion).group()?;
                json(
                    &self
                        .backend
                        .sample(group, workload.settings.seed, progress)?,
                )
            }
            Operation::Rescore { portion, samples } => {
                let samples: Vec<Sample> = self.job.store.get(samples)?;
                json(
                    &self
                        .backend
                        .rescore(content(portion).group()?, &samples, progress)?,
                )
            }
        }
    }

    fn describe(&mut self) -> Result<DescribedVariant> {
        let mut description = self.backend.describe(&self.workload.demand())?;
        description
            .warnings
            .extend_from_slice(&self.weight_warnings);
        Ok(DescribedVariant {
            description,
            ternary: self.job.variant.weights.ternary_report(),
        })
    }

    /// As it would be described once its weights are there, but for a hash that nobody knows yet.
    fn describe_outline(&mut self) -> Result<DescribedVariant> {
        let mut described = self.describe()?;
        let weights = &self.job.variant.weights;
        if let Some(effective) = &mut described.description.effective {
            // The header of a file that is yet to be made may turn out a little longer.
            effective.file_bytes = effective.file_bytes.filter(|_| weights.are_awaited());
            effective.model_path = without_home(&weights.path().to_string_lossy());
            effective.model_sha256 = weights.known_hash().unwrap_or_default().into();
        }
        Ok(described)
    }

    fn record(
        &mut self,
        content: &Content,
        recorder: &mut Recorder,
        progress: Progress,
    ) -> Result<Vec<u8>> {
        match content {
            Content::Chunk(chunk) => json(&self.backend.record_corpus(chunk, recorder, progress)?),
            Content::Group(group) => json(&self.backend.answer(group, Some(recorder), progress)?),
            Content::Stems(_) => bail!("stems can only be answered"),
        }
    }

    fn compare(
        &mut self,
        content: &Content,
        reference_key: &str,
        batching: Batching,
        progress: Progress,
    ) -> Result<Vec<u8>> {
        let store = &self.job.store;
        match content {
            Content::Chunk(chunk) => {
                let reference = store.open(reference_key)?.frames;
                json(&self.backend.score_corpus(chunk, &reference, progress)?)
            }
            Content::Group(group) => {
                let reference = store.recording(reference_key)?;
                json(&self.backend.follow(group, &reference, batching, progress)?)
            }
            Content::Stems(_) => bail!("stems can only be answered"),
        }
    }

    fn answer(&mut self, content: &Content, progress: Progress) -> Result<Vec<u8>> {
        match content {
            Content::Chunk(_) => bail!("a chunk can only be recorded or compared"),
            Content::Group(group) => json(&self.backend.answer(group, None, progress)?),
            Content::Stems(stems) => json(&self.backend.continue_stems(stems, progress)?),
        }
    }
}

fn json(result: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(result)?)
}
