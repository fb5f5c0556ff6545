//! Tokenizing runs in a worker too, since llama.cpp's tokenizer can crash on odd text.

use super::executor::{self, Ending, Failure};
use super::job::{Job, Message, Prepare};
use super::store::{Stamp, Store};
use super::trial_load;
use crate::axis::{Inputs, Prepared};
use crate::disk::{digest, pinned};
use crate::failure::Broke;
use crate::input::{self, Census};
use crate::llama::{Load, Model, tokenizer};
use crate::model::ModelFile;
use crate::spec::settings::{AxisName, BackendKind, Settings};
use anyhow::Result;
use std::cell::RefCell;
use std::path::Path;

/// The inputs as tokens, from the store or from a worker. `scratch` takes the worker's job.
pub fn prepared(
    mut inputs: Inputs,
    model: &ModelFile,
    settings: &Settings,
    store: &Store,
    scratch: &Path,
) -> Result<Prepared> {
    // These settings change no token, and so stay out of the key.
    let settings = Settings {
        threads: 1,
        at_ctx: 0,
        floor: false,
        exact: false,
        speed: false,
        per_token: false,
        ..settings.clone()
    };
    if !settings.runs(AxisName::Kld) {
        inputs.corpus = Default::default();
    }
    inputs
        .corpus
        .keep_start(input::usable_bytes(model, &settings.chunking()));
    let census_key = digest::of_value(&(
        digest::of_this_program()?,
        model.hash()?,
        &inputs.corpus,
        &inputs.chat_template,
        &settings.chat_template_kwargs,
        settings.ctx,
        settings.parse_special,
    ));
    let key = digest::of_value(&(&census_key, &inputs.prompts, &inputs.haystack, &settings));
    if !store.has(&key) {
        let job = Job::Prepare(Box::new(Prepare {
            model: model.path().into(),
            shards: model.pins()?.to_vec(),
            inputs,
            settings,
            store: store.clone(),
            key: key.clone(),
            census_key,
        }));
        if let Some(failure) = executor::run_here(&job, &scratch.join("prepare.json"), |_| {})? {
            return Err(explained(failure, model));
        }
    }
    Ok(store.get(&key)?.0)
}

fn explained(failure: Failure, model: &ModelFile) -> anyhow::Error {
    let reason = &failure.reason;
    let message = match (failure.ending, &failure.doing) {
        (Ending::Refused, _) => return anyhow::anyhow!(failure.reason),
        (Ending::Broke, _) => failure.reason,
        (Ending::Crashed, None) => return trial_load::refusal(model, &failure),
        (Ending::Crashed, Some(text)) => format!(
            "llama.cpp crashed while tokenizing {text} ({reason}); look there for a very long run of one character"
        ),
        (Ending::Killed | Ending::OutOfMemory, text) => format!(
            "tokenizing {} stopped: {reason}; free some memory or give less text, and run the command again",
            text.as_deref().unwrap_or("the texts")
        ),
    };
    Broke(message).into()
}

/// The worker's side.
pub fn carry_out(job: &Prepare) -> Result<()> {
    let file = ModelFile::open_pinned(&job.model, &job.shards)?;
    let model = match job.settings.backend {
        // All of the header is read here, so that a crash on it is told from one on the text.
        BackendKind::Native => Model::load(file.path(), &Default::default(), Load::Simulated)
            .or_else(|_| Model::load(file.path(), &Default::default(), Load::Vocabulary))?,
        BackendKind::Llamacpp => tokenizer::load(&file)?,
    };
    let host = WorkerHost {
        job,
        file: &file,
        announced: RefCell::default(),
    };
    let prepared = crate::axis::prepare(&file, model.vocab(), &job.inputs, &job.settings, &host)?;
    host.store(&job.key, &prepared)
}

struct WorkerHost<'a> {
    job: &'a Prepare,
    file: &'a ModelFile,
    announced: RefCell<String>,
}

impl WorkerHost<'_> {
    fn store(&self, key: &str, result: &impl serde::Serialize) -> Result<()> {
        pinned::check_all_untouched(self.file.pins()?)?;
        self.job.store.put(key, |frames| {
            frames.push_json(result).map(|()| Stamp::default())
        })
    }
}

impl crate::axis::Host for WorkerHost<'_> {
    fn announce(&self, what: &str) {
        if *self.announced.borrow() != what {
            self.announced.replace(what.into());
            Message::Doing(what.into()).send();
        }
    }

    fn census(&self, take: &dyn Fn() -> Result<Census>) -> Result<Census> {
        let Prepare {
            store, census_key, ..
        } = self.job;
        if store.has(census_key) {
            return Ok(store.get(census_key)?.0);
        }
        let census = take()?;
        self.store(census_key, &census)?;
        Ok(census)
    }
}
