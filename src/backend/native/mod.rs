//! The linked llama.cpp, which gives whole rows of logits.

pub mod answers;
mod corpus;
mod describing;
mod driver;
mod forecasting;
mod offloading;
mod parts;
mod rows;
mod sampling;
pub mod shapes;
pub mod stems;
pub mod trees;

pub use driver::NativeDriver;

use super::speed::{self, DECODE_TOKENS, PREFILL_TOKENS, Rates};
use super::{
    Answer, Backend, Batching, Continued, Demand, Description, Group, Loaded, PagerCounts,
    Progress, Recorder, Recording, Rescored, Sample, Speed, Stems,
};
use crate::disk::container::Reader;
use crate::input::Chunk;
use crate::input::corpus::embedded_text;
use crate::llama::{Context, Model, Shape};
use crate::model::ModelFile;
use crate::spec::Variant;
use crate::stats::sketch::Comparison;
use anyhow::{Result, ensure};
use parts::Divider;
use std::rc::Rc;
use std::time::{Duration, Instant};
use stems::Reuse;

/// The first decode reads the weights in, which is not the variant's cost.
const WARM_UP_TOKENS: usize = 32;

/// One variant in this process. Its model is loaded when it is first needed.
pub struct Native {
    file: ModelFile,
    variant: Variant,
    /// If the run has room for only so many layers on the GPUs.
    fitted_gpu_layers: Option<u32>,
    threads: usize,
    loaded: Rc<Loaded>,
    context: Option<Context>,
    /// Time that earlier contexts spent decoding.
    busy_before: Duration,
}

impl Native {
    pub fn new(file: ModelFile, variant: Variant, threads: usize) -> Self {
        Self {
            file,
            variant,
            fitted_gpu_layers: None,
            threads,
            loaded: Rc::default(),
            context: None,
            busy_before: Duration::ZERO,
        }
    }

    /// Time spent inside llama.cpp's decode so far.
    #[cfg(feature = "internals")]
    pub fn busy(&self) -> Duration {
        let current = self.context.as_ref().map(|context| context.busy);
        self.busy_before + current.unwrap_or_default()
    }

    /// The variant as it is loaded.
    fn placed_variant(&self) -> Variant {
        self.variant.with_gpu_layers(self.fitted_gpu_layers)
    }

    fn model(&mut self) -> Result<Rc<Model>> {
        if let Some(model) = self.loaded.weights.get() {
            return Ok(model.clone());
        }
        let model = Model::open(&self.file, &self.placed_variant())?;
        Ok(self.loaded.weights.get_or_init(|| model).clone())
    }

    /// An empty context of this shape. Only one is alive at a time.
    fn context(&mut self, shape: Shape) -> Result<&mut Context> {
        let model = self.model()?;
        if let Some(stale) = self.context.take_if(|context| context.shape != shape) {
            self.busy_before += stale.busy;
        }
        let mut context = match self.context.take() {
            Some(context) => context,
            None => Context::new(&model, &self.variant, shape)?,
        };
        context.clear();
        Ok(self.context.insert(context))
    }

    fn divider(&self) -> Divider {
        Divider::new(&self.file, self.threads)
    }

    fn context_for_chunk(&mut self, chunk: &Chunk) -> Result<&mut Context> {
        self.context_for_one_sequence(chunk.tokens.len(), chunk.positions().len())
    }

    fn context_for_one_sequence(&mut self, tokens: usize, outputs: usize) -> Result<&mut Context> {
        self.context(shapes::one_sequence(tokens, outputs, self.threads))
    }
}

impl Backend for Native {
    fn describe(&mut self, demand: &Demand) -> Result<Description> {
        self.description(demand)
    }

    fn speed(&mut self) -> Result<Speed> {
        let total = PREFILL_TOKENS + DECODE_TOKENS;
        let context = self.context_for_one_sequence(total, 1)?;
        // Real text, since the tokens decide which experts run.
        let text = context.model().vocab().document(&embedded_text(), false)?;
        let tokens: Vec<u32> = text.into_iter().cycle().take(total).collect();
        context.prefill(0, &tokens[..WARM_UP_TOKENS], 0)?;
        speed::repeated(|| timed_run(context, &tokens))
    }

    fn record_corpus(
        &mut self,
        chunk: &Chunk,
        recorder: &mut Recorder,
        progress: Progress,
    ) -> Result<()> {
        corpus::record(self.context_for_chunk(chunk)?, chunk, recorder, progress)
    }

    fn score_corpus(
        &mut self,
        chunk: &Chunk,
        reference: &Reader,
        progress: Progress,
    ) -> Result<Vec<Comparison>> {
        corpus::score(self.context_for_chunk(chunk)?, chunk, reference, progress)
    }

    fn answer(
        &mut self,
        group: &Group,
        mut recorder: Option<&mut Recorder>,
        progress: Progress,
    ) -> Result<Vec<Answer>> {
        let mut next_frame = 0;
        parts::measure_each(&self.divider().group(group), progress, |part, progress| {
            let context = self.context(part.shape)?;
            let recorder = recorder.as_deref_mut();
            answers::generate(context, &part.content, recorder, &mut next_frame, progress)
        })
    }

    fn follow(
        &mut self,
        group: &Group,
        reference: &Recording,
        batching: Batching,
        progress: Progress,
    ) -> Result<Vec<Answer>> {
        // A reference that gave only text has no distributions to be compared with.
        if reference.answers.iter().any(|answer| answer.retokenized) {
            return self.answer(group, None, progress);
        }
        ensure!(
            reference.answers.len() == group.questions.len(),
            "the reference has not one answer for each prompt; make it again"
        );
        parts::measure_each(&self.divider().group(group), progress, |part, progress| {
            let group = &part.content;
            let recorded = answers::Recorded {
                answers: parts::pick(&reference.answers, &part.places),
                frames: &reference.frames,
            };
            match batching {
                Batching::AsRecorded => {
                    let context = self.context(part.shape)?;
                    answers::replay(context, group, &recorded, progress)
                }
                Batching::InOnePiece => {
                    let room = shapes::longest_room(group);
                    let context = self.context_for_one_sequence(room, group.n_predict)?;
                    answers::follow_in_one_piece(context, group, &recorded, progress)
                }
            }
        })
    }

    fn sample(&mut self, group: &Group, seed: u64, progress: Progress) -> Result<Vec<Sample>> {
        parts::measure_each(&self.divider().group(group), progress, |part, progress| {
            sampling::sample(self.context(part.shape)?, &part.content, seed, progress)
        })
    }

    fn rescore(
        &mut self,
        group: &Group,
        samples: &[Sample],
        progress: Progress,
    ) -> Result<Vec<Rescored>> {
        parts::measure_each(&self.divider().group(group), progress, |part, progress| {
            let room = shapes::longest_room(&part.content);
            let context = self.context_for_one_sequence(room, group.n_predict)?;
            let mut rescored = Vec::new();
            for &place in &part.places {
                rescored.push(sampling::rescore(
                    context,
                    &group.questions[place],
                    &samples[place],
                )?);
                progress(rescored.len() as f64 / part.places.len() as f64);
            }
            Ok(rescored)
        })
    }

    fn continue_stems(&mut self, stems: &Stems, progress: Progress) -> Result<Vec<Continued>> {
        parts::measure_each(&self.divider().stems(stems), progress, |part, progress| {
            let context = self.context(part.shape)?;
            if part.shape.unified && !context.model().has_recurrent_state() {
                return trees::score_all(context, &part.content.stems, progress);
            }
            stems::continue_all(context, &part.content, Reuse::SharedStart, progress)
        })
    }

    fn take_pager_counts(&mut self) -> Option<PagerCounts> {
        let counts = self
            .loaded
            .weights
            .get()?
            .pager()?
            .borrow_mut()
            .take_counts();
        Some(PagerCounts {
            hits: counts.hits,
            misses: counts.misses,
            loads: counts.loads,
            evictions: counts.evictions,
            bytes_read: counts.bytes_read,
        })
    }
}

fn timed_run(context: &mut Context, tokens: &[u32]) -> Result<Rates> {
    context.clear();
    let prefill_start = Instant::now();
    context.prefill(0, &tokens[..PREFILL_TOKENS], 0)?;
    let prefill_time = prefill_start.elapsed();

    let decode_start = Instant::now();
    for position in PREFILL_TOKENS..tokens.len() {
        context.prefill(0, &tokens[..=position], position)?;
    }
    Ok(Rates {
        prefill: PREFILL_TOKENS as f64 / prefill_time.as_secs_f64(),
        decode: DECODE_TOKENS as f64 / decode_start.elapsed().as_secs_f64(),
    })
}
