//! Tokenizing runs in a worker too, since llama.cpp's tokenizer can crash on odd text.

use super::executor::{Ending, Failure, local};
use super::job::{Job, Message, TokenizeJob};
use super::store::Store;
use super::trial_load;
use crate::axis::{self, AxisName, FULL_GROUP, Host, Inputs, Prepared, Settings};
use crate::disk::{digest, pinned};
use crate::failure::Broke;
use crate::input::corpus::Corpus;
use crate::input::{Census, usable_bytes};
use crate::llama;
use crate::model::ModelFile;
use anyhow::{Result, anyhow};
use serde::Serialize;
use std::cell::RefCell;
use std::path::Path;

/// What is to be tokenized, and where the work can be kept.
pub struct Texts<'a> {
    pub inputs: Inputs,
    pub model: &'a ModelFile,
    pub settings: Settings,
    pub store: &'a Store,
    /// Takes the worker's job.
    pub scratch: &'a Path,
}

/// The inputs as tokens, from the store or from a worker.
pub fn prepared(texts: Texts) -> Result<Prepared> {
    let Texts {
        mut inputs,
        model,
        settings,
        store,
        scratch,
    } = texts;
    // These settings change no token, and so stay out of the key.
    let settings = Settings {
        threads: 1,
        at_ctx: 0,
        group_size: FULL_GROUP,
        floor: false,
        exact: false,
        speed: false,
        per_token: false,
        free_answers: false,
        ..settings
    };
    if !settings.runs(AxisName::Kld) && !settings.runs(AxisName::Perplexity) {
        inputs.corpus = Corpus::default();
    }
    inputs
        .corpus
        .truncate_single_document(usable_bytes(model, &settings.chunking()));
    let census_key = digest::of_value(&(
        llama::code_hash()?,
        model.hash()?,
        &inputs.corpus,
        &inputs.chat_template,
        &settings.chat_template_kwargs,
        settings.ctx,
        settings.parse_special,
    ));
    let key = digest::of_value(&(&census_key, &inputs.prompts, &inputs.of_axes, &settings));
    if !store.has(&key) {
        let job = Job::Tokenize(Box::new(TokenizeJob {
            model: model.path().into(),
            shards: model.pins()?.to_vec(),
            inputs,
            settings,
            store: store.clone(),
            key: key.clone(),
            census_key,
        }));
        if let Some(failure) = local::run(&job, &scratch.join("prepare.json"), |_| {})? {
            return Err(explained(failure, model));
        }
    }
    store.get(&key)
}

fn explained(failure: Failure, model: &ModelFile) -> anyhow::Error {
    let reason = &failure.reason;
    let message = match (failure.ending, &failure.doing) {
        (Ending::Refused, _) => return anyhow!(failure.reason),
        (Ending::Crashed, None) => return trial_load::refusal(model, &failure),
        (Ending::Broke, _) => failure.reason,
        (Ending::Crashed, Some(text)) => format!(
            "llama.cpp crashed while tokenizing {text} ({reason}); \
             look there for a very long run of one character"
        ),
        (Ending::Killed | Ending::OutOfMemory, text) => format!(
            "tokenizing {} stopped: {reason}; free some memory or give less text, \
             and run the command again",
            text.as_deref().unwrap_or("the texts")
        ),
    };
    Broke(message).into()
}

/// The worker's side.
pub fn carry_out(job: &TokenizeJob) -> Result<()> {
    let file = ModelFile::open_pinned(&job.model, &job.shards)?;
    let model = job.settings.backend.driver().load_tokenizer(&file)?;
    let host = WorkerHost {
        job,
        file: &file,
        announced: RefCell::default(),
    };
    let prepared = axis::prepare(&file, model.vocab(), &job.inputs, &job.settings, &host)?;
    host.store(&job.key, &prepared)
}

struct WorkerHost<'a> {
    job: &'a TokenizeJob,
    file: &'a ModelFile,
    /// What the parent was last told.
    announced: RefCell<String>,
}

impl WorkerHost<'_> {
    fn store(&self, key: &str, result: &impl Serialize) -> Result<()> {
        pinned::check_all_untouched(self.file.pins()?)?;
        self.job.store.put_result(key, result)
    }
}

impl Host for WorkerHost<'_> {
    fn announce(&self, what: &str) {
        if *self.announced.borrow() != what {
            self.announced.replace(what.into());
            Message::Doing(what.into()).send();
        }
    }

    fn census(&self, take: &dyn Fn() -> Result<Census>) -> Result<Census> {
        let TokenizeJob {
            store, census_key, ..
        } = self.job;
        if store.has(census_key) {
            return store.get(census_key);
        }
        let census = take()?;
        self.store(census_key, &census)?;
        Ok(census)
    }
}
