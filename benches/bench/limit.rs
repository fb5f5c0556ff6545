//! The limit: a run's very batches through llama.cpp, with nothing else done.

use crate::bench::{Q4, timed};
use anyhow::Result;
use refract::internals::axis::{Inputs, Material};
use refract::internals::backend::native::{Native, decode_group, group_shape};
use refract::internals::backend::{Backend, Group, Keep, Kept, Passage};
use refract::internals::disk::container::{Format, Reader, Writer};
use refract::internals::generate::{Engine, Options};
use refract::internals::input::{corpus, prompts};
use refract::internals::llama::{Context, Load, Model, Shape};
use refract::internals::model::ModelFile;
use refract::internals::spec::Variant;
use refract::internals::spec::settings::Settings;
use refract::internals::stats::arg_max;
use std::path::{Path, PathBuf};

/// What a run of f16 against q4_0 was given.
pub struct Work {
    pub file: ModelFile,
    pub settings: Settings,
    pub material: Material,
}

struct InProcess;

impl refract::internals::axis::Host for InProcess {}

fn sides() -> Result<[Variant; 2]> {
    Ok([Variant::default(), Q4.parse()?])
}

impl Work {
    pub fn of(file: ModelFile, record: &serde_json::Value, text: PathBuf) -> Result<Self> {
        let settings = serde_json::from_value(record["settings"].clone())?;
        let inputs = Inputs {
            corpus: corpus::read(&[text], &mut |_| false, &mut Vec::new())?,
            prompts: prompts::embedded()?,
            ..Inputs::default()
        };
        let model = Model::load(file.path(), &Variant::default(), Load::Vocabulary)?;
        Ok(Self {
            material: refract::internals::axis::prepare(
                &file,
                model.vocab(),
                &inputs,
                &settings,
                &InProcess,
            )?
            .material,
            file,
            settings,
        })
    }

    /// Seconds for the corpus, and for the prompts. Loading the model counts.
    pub fn limit(&self) -> Result<[f64; 2]> {
        let (threads, mut seconds) = (self.settings.threads, [0.0; 2]);
        let group = Group {
            questions: self.material.questions.clone(),
            n_predict: self.settings.n_predict,
        };
        let mut answers = vec![Vec::new(); group.questions.len()];
        for variant in sides()? {
            let (corpus_seconds, model) = timed(|| {
                let model = Model::open(&self.file, &variant)?;
                let mut context = Context::new(
                    &model,
                    &variant,
                    Shape::single(self.settings.ctx, self.settings.ctx / 2, threads),
                )?;
                for chunk in &self.material.chunks {
                    context.clear();
                    context.feed(0, &chunk.tokens, 0, &chunk.positions(), |_, _| Ok(()))?;
                }
                Ok(model)
            })?;
            let (answer_seconds, ()) = timed(|| {
                let mut context = Context::new(&model, &variant, group_shape(&group, threads))?;
                decode_group(&mut context, &group, &mut |_| {}, |step, prompts, rows| {
                    let mut next = |(&prompt, row): (&usize, &&[f32])| {
                        if answers[prompt].len() == step {
                            answers[prompt].push(arg_max(row)?);
                        }
                        Ok(answers[prompt][step])
                    };
                    prompts.iter().zip(rows).map(&mut next).collect()
                })
            })?;
            seconds = [seconds[0] + corpus_seconds, seconds[1] + answer_seconds];
        }
        Ok(seconds)
    }

    pub fn one_prompt_at_a_time(&self) -> Result<()> {
        let options = Options {
            max_tokens: Some(self.settings.n_predict),
            ..Options::default()
        };
        for variant in sides()? {
            let mut engine = Engine::open(&self.file, &variant, 512, 1, self.settings.threads)?;
            for question in &self.material.questions {
                engine.assume(Vec::new(), Vec::new());
                engine.generate(&question.tokens, &options, &mut |_| true)?;
            }
        }
        Ok(())
    }

    /// Seconds outside and inside llama.cpp's decode, as the backend keeps and then compares the first chunk.
    pub fn own_work(&self, scratch: &Path) -> Result<[f64; 2]> {
        const FORMAT: Format = Format {
            magic: b"RFRTBNCH",
            version: 1,
            name: "benchmark file",
        };
        let passage = Passage {
            chunks: self.material.chunks[..1].to_vec(),
            text: None,
        };
        let side = || {
            ModelFile::open(self.file.path())
                .map(|file| Native::new(file, Variant::default(), self.settings.threads))
        };
        let (mut reference, mut candidate) = (side()?, side()?);
        let (seconds, _) = timed(|| {
            let mut frames = Writer::create(scratch, &FORMAT)?;
            let mut keep = Keep {
                frames: &mut frames,
                attachment: PathBuf::new(),
                exact: false,
                seed: 1,
            };
            let result = reference.record_corpus(&passage, &mut keep, &mut |_| {})?;
            frames.finish_unsynced()?;
            let kept = Kept {
                result,
                frames: Reader::open(scratch, &FORMAT)?,
                attachment: PathBuf::new(),
            };
            candidate.score_corpus(&passage, &kept, &mut |_| {})
        })?;
        let inside = (reference.busy() + candidate.busy()).as_secs_f64();
        Ok([seconds - inside, inside])
    }
}
