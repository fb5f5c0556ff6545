//! The limit: a run's very batches through llama.cpp, with nothing else done.

use crate::bench::Q4;
use crate::ratio::timed;
use anyhow::Result;
use refract::internals::axis::{self, Inputs, Material, Settings};
use refract::internals::backend::native::{Native, answers::decode_group, shapes};
use refract::internals::backend::{Backend, Group, Recorder};
use refract::internals::disk::container::{Format, Reader, Writer};
use refract::internals::generate::{Engine, Options};
use refract::internals::input::Chunk;
use refract::internals::input::{corpus, prompts};
use refract::internals::llama::{Context, Load, Model, Shape};
use refract::internals::model::ModelFile;
use refract::internals::spec::Variant;
use refract::internals::stats::arg_max;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// The file in which the reference's results wait for the candidate.
const SCRATCH_FORMAT: Format = Format {
    magic: b"RFRTBNCH",
    version: 1,
    name: "benchmark file",
};

/// What a run of f16 against q4_0 was given.
pub struct Workload {
    file: ModelFile,
    settings: Settings,
    material: Material,
}

/// The least time that a workload can take. Loading the model counts towards the corpus.
#[derive(Default)]
pub struct Limit {
    pub corpus_seconds: f64,
    pub prompt_seconds: f64,
}

impl Limit {
    pub fn seconds(&self) -> f64 {
        self.corpus_seconds + self.prompt_seconds
    }
}

/// How a backend's time divides between llama.cpp's decode and everything else.
pub struct TimeSplit {
    pub own_seconds: f64,
    pub llama_cpp_seconds: f64,
}

/// Prepares inputs in this process, where a run would use a worker.
pub struct InProcess;

impl axis::Host for InProcess {}

fn reference_and_candidate() -> Result<[Variant; 2]> {
    Ok([Variant::default(), Q4.parse()?])
}

impl Workload {
    /// Prepares the tokens of the run that printed `record` once more.
    pub fn of(file: ModelFile, record: &serde_json::Value, text: PathBuf) -> Result<Self> {
        let settings = serde_json::from_value(record["settings"].clone())?;
        let inputs = Inputs {
            corpus: corpus::read(&[text], &mut |_| false, &mut Vec::new())?,
            prompts: prompts::embedded()?,
            ..Inputs::default()
        };
        let model = Model::load(file.path(), &Variant::default(), Load::Vocabulary)?;
        let prepared = axis::prepare(&file, model.vocab(), &inputs, &settings, &InProcess)?;
        Ok(Self {
            file,
            settings,
            material: prepared.material,
        })
    }

    pub fn without_corpus(mut self) -> Self {
        self.material.corpus.chunks.clear();
        self
    }

    /// Times the reference's and the candidate's batches.
    pub fn limit(&self) -> Result<Limit> {
        let group = Group {
            questions: self.material.prompts.questions.clone(),
            n_predict: self.settings.n_predict,
            follows_protocol_1: false,
            shares_prefix: true,
            is_graded: false,
        };
        let mut answers = vec![Vec::new(); group.questions.len()];
        let mut limit = Limit::default();
        for variant in reference_and_candidate()? {
            let corpus = timed(|| {
                let model = Model::open(&self.file, &variant)?;
                self.feed_corpus(&model, &variant)?;
                Ok(model)
            })?;
            let model = corpus.value;
            let prompts = timed(|| self.decode_answers(&model, &variant, &group, &mut answers))?;
            limit.corpus_seconds += corpus.seconds;
            limit.prompt_seconds += prompts.seconds;
        }
        Ok(limit)
    }

    fn feed_corpus(&self, model: &Rc<Model>, variant: &Variant) -> Result<()> {
        let ctx = self.settings.ctx;
        let shape = Shape::single(ctx, ctx / 2, self.settings.threads);
        let mut context = Context::new(model, variant, shape)?;
        for chunk in &self.material.corpus.chunks {
            context.clear();
            context.feed(0, &chunk.tokens, 0, &chunk.positions(), |_, _| Ok(()))?;
        }
        Ok(())
    }

    /// Follows `answers` as far as they go, and extends them greedily. So the reference writes
    /// them and the candidate is led along them, as in a run.
    fn decode_answers(
        &self,
        model: &Rc<Model>,
        variant: &Variant,
        group: &Group,
        answers: &mut [Vec<u32>],
    ) -> Result<()> {
        let shape = shapes::of_group(group, self.settings.threads);
        let mut context = Context::new(model, variant, shape)?;
        decode_group(&mut context, group, &mut |_| {}, |step, prompts, rows| {
            let mut chosen = Vec::with_capacity(prompts.len());
            for (&prompt, logits) in prompts.iter().zip(rows) {
                let answer = &mut answers[prompt];
                if answer.len() == step {
                    answer.push(arg_max(logits)?);
                }
                chosen.push(answer[step]);
            }
            Ok(chosen)
        })
    }

    /// Answers the prompts the plain way, with no batching.
    pub fn one_prompt_at_a_time(&self) -> Result<()> {
        let options = Options {
            max_tokens: Some(self.settings.n_predict),
            ..Options::default()
        };
        for variant in reference_and_candidate()? {
            let mut engine = Engine::open(&self.file, &variant, 512, 1, self.settings.threads)?;
            for question in &self.material.prompts.questions {
                // No prompt may reuse the start of the one before it.
                engine.assume(Vec::new(), Vec::new());
                engine.generate(&question.tokens, &options, &mut |_| true)?;
            }
        }
        Ok(())
    }

    /// Times the native backend as it records the first chunk in `scratch`, and then scores it.
    pub fn time_split(&self, scratch: &Path) -> Result<TimeSplit> {
        let chunk = &self.material.corpus.chunks[0];
        let mut reference = self.backend()?;
        let mut candidate = self.backend()?;
        let whole = timed(|| {
            let recording = record(&mut reference, chunk, scratch)?;
            candidate.score_corpus(chunk, &recording, &mut |_| {})
        })?;
        let llama_cpp_seconds = (reference.busy() + candidate.busy()).as_secs_f64();
        Ok(TimeSplit {
            own_seconds: whole.seconds - llama_cpp_seconds,
            llama_cpp_seconds,
        })
    }

    fn backend(&self) -> Result<Native> {
        let file = ModelFile::open(self.file.path())?;
        Ok(Native::new(file, Variant::default(), self.settings.threads))
    }
}

/// Runs the reference over the chunk, and opens what it recorded for a candidate to score against.
fn record(reference: &mut Native, chunk: &Chunk, scratch: &Path) -> Result<Reader> {
    let mut frames = Writer::create(scratch, &SCRATCH_FORMAT)?;
    let mut recorder = Recorder {
        frames: &mut frames,
        exact: false,
        seed: 1,
    };
    reference.record_corpus(chunk, &mut recorder, &mut |_| {})?;
    frames.finish_unsynced()?;
    Reader::open(scratch, &SCRATCH_FORMAT)
}
