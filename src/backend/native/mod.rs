//! The linked llama.cpp, which gives whole rows of logits.

mod answers;
mod corpus;
pub mod needle;

use super::{
    Answer, Attempt, Backend, CorpusScores, Description, Group, Keep, Kept, Passage, Progress,
    RecordedCorpus,
};
use crate::axis::haystack::{ANSWER_ROOM, Trial};
use crate::disk::container::Reader;
use crate::llama::readback::{self, Readback};
use crate::llama::{self, Context, Load, Model, Shape, pager};
use crate::model::ModelFile;
use crate::record::{Effective, Speed};
use crate::spec::Variant;
use crate::stats::sketch::{Comparison, Sketch};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use std::rc::Rc;
use std::time::{Duration, Instant};

#[cfg(feature = "internals")]
pub use answers::decode_group;
pub use answers::group_shape;
pub use corpus::{compare_with, sketch_chunk};

/// At this many cells, sizes logged to 0.01 MiB give the bytes of one cell exactly.
const EXACT_SIZE_CELLS: usize = 1 << 16;

pub struct Native {
    file: ModelFile,
    variant: Variant,
    threads: usize,
    model: Option<Rc<Model>>,
    context: Option<Context>,
    busy_before: Duration,
}

impl Native {
    pub fn new(file: ModelFile, variant: Variant, threads: usize) -> Self {
        Self {
            file,
            variant,
            threads,
            model: None,
            context: None,
            busy_before: Duration::ZERO,
        }
    }

    /// Time spent inside llama.cpp's decode so far.
    #[cfg(feature = "internals")]
    pub fn busy(&self) -> Duration {
        self.busy_before
            + self
                .context
                .as_ref()
                .map_or(Duration::ZERO, |context| context.busy)
    }

    /// An empty context of this shape. Only one is alive at a time.
    pub fn context(&mut self, shape: Shape) -> Result<&mut Context> {
        let model = match &self.model {
            Some(model) => model.clone(),
            None => self
                .model
                .insert(Model::open(&self.file, &self.variant)?)
                .clone(),
        };
        let context = match self.context.take() {
            Some(context) if context.shape == shape => context,
            stale => {
                self.busy_before += stale.map_or(Duration::ZERO, |context| context.busy);
                Context::new(&model, &self.variant, shape)?
            }
        };
        let context = self.context.insert(context);
        context.clear();
        Ok(context)
    }

    fn single(&mut self, tokens: usize, outputs: usize) -> Result<&mut Context> {
        self.context(Shape::single(
            tokens.next_multiple_of(256),
            outputs,
            self.threads,
        ))
    }
}

impl Backend for Native {
    fn describe(&mut self, at_ctx: usize, shapes: &[Shape]) -> Result<Description> {
        let model =
            Model::load(self.file.path(), &self.variant, Load::Simulated).map_err(unsupported)?;
        let simulate = |variant: &Variant, tokens| -> Result<Readback> {
            Ok(Readback::of(
                &Context::new(
                    &model,
                    variant,
                    Shape::single(tokens, variant.micro_batch(), self.threads),
                )
                .map_err(unsupported)?
                .log
                .text,
            ))
        };
        let measured = simulate(&self.variant, at_ctx)?;
        let gpu_layers = readback::gpu_layers(&model.log.text);
        // Attention that leaves the GPU splits the graph more often than it does with an f16 cache.
        let attention_fell_back = gpu_layers > 0
            && measured.graph_splits
                > simulate(&self.variant.with_plain_cache(), at_ctx)?.graph_splits;
        let in_use = llama::devices()?
            .into_iter()
            .filter(|device| gpu_layers > 0 || !device.is_gpu);
        let facts = Effective {
            device: in_use
                .map(|device| format!("{}: {}", device.name, device.description))
                .collect::<Vec<_>>()
                .join("; "),
            gpu_layers,
            attention_fell_back,
            cpu_features: llama::cpu_features()?,
            threads: self.threads,
            build: llama::version(),
            build_sha256: crate::disk::digest::of_this_program()?,
            ..Effective::default()
        };
        let mut description = super::description::describe(
            &self.file,
            &self.variant,
            at_ctx,
            &measured,
            &simulate(&self.variant, EXACT_SIZE_CELLS)?,
            facts,
        )?;
        if let Some(budget) = self.variant.placement.ram {
            description.streamed_bytes = Some(pager::streamed_bytes(
                &self.file,
                &model,
                &self.variant,
                shapes,
            )?);
            description.warnings.extend(pager::shortage(budget));
        }
        Ok(description)
    }

    fn take_pager_counts(&mut self) -> Option<pager::Counts> {
        self.model
            .as_ref()?
            .pager()
            .map(|pager| pager.borrow_mut().take_counts())
    }

    fn speed(&mut self) -> Result<Speed> {
        let (prefill, total) = (
            super::SPEED_PREFILL_TOKENS,
            super::SPEED_PREFILL_TOKENS + super::SPEED_DECODE_TOKENS,
        );
        let context = self.single(total, 1)?;
        // Real text, since the tokens decide which experts run.
        let text = context
            .model()
            .vocab()
            .document(&crate::input::corpus::embedded_text(), false)?;
        let tokens: Vec<u32> = text.into_iter().cycle().take(total).collect();
        // The first decode reads the weights in, which is not the variant's cost.
        context.prefill(0, &tokens[..32], 0)?;
        super::repeated_speed(|| {
            context.clear();
            let started = Instant::now();
            context.prefill(0, &tokens[..prefill], 0)?;
            let prefilled = Instant::now();
            for position in prefill..total {
                context.prefill(0, &tokens[..=position], position)?;
            }
            Ok((
                prefill as f64 / (prefilled - started).as_secs_f64(),
                (total - prefill) as f64 / prefilled.elapsed().as_secs_f64(),
            ))
        })
    }

    fn record_corpus(
        &mut self,
        passage: &Passage,
        keep: &mut Keep,
        progress: Progress,
    ) -> Result<RecordedCorpus> {
        for chunk in &passage.chunks {
            corpus::record(
                self.single(chunk.tokens.len(), chunk.positions().len())?,
                chunk,
                keep,
                progress,
            )?;
        }
        Ok(RecordedCorpus::default())
    }

    fn score_corpus(
        &mut self,
        passage: &Passage,
        reference: &Kept<RecordedCorpus>,
        progress: Progress,
    ) -> Result<CorpusScores> {
        let mut frames = 0..;
        let scores = passage.chunks.iter().map(|chunk| {
            corpus::score(
                self.single(chunk.tokens.len(), chunk.positions().len())?,
                chunk,
                &reference.frames,
                &mut frames,
                progress,
            )
        });
        Ok(CorpusScores::Tokens(scores.collect::<Result<_>>()?))
    }

    fn answer(
        &mut self,
        group: &Group,
        keep: Option<&mut Keep>,
        progress: Progress,
    ) -> Result<Vec<Answer>> {
        answers::generate(
            self.context(group_shape(group, self.threads))?,
            group,
            keep,
            progress,
        )
    }

    fn follow(
        &mut self,
        group: &Group,
        reference: &Kept<Vec<Answer>>,
        in_one_piece: bool,
        progress: Progress,
    ) -> Result<Vec<Answer>> {
        if in_one_piece {
            let longest = group
                .questions
                .iter()
                .map(|question| question.tokens.len())
                .max()
                .unwrap_or(0);
            answers::follow_in_one_piece(
                self.single(longest + group.n_predict, group.n_predict)?,
                group,
                reference,
                progress,
            )
        } else {
            answers::replay(
                self.context(group_shape(group, self.threads))?,
                group,
                reference,
                progress,
            )
        }
    }

    fn retrieve(&mut self, trials: &[Trial], progress: Progress) -> Result<Vec<Attempt>> {
        let longest = trials
            .iter()
            .map(|trial| trial.tokens.len())
            .max()
            .unwrap_or(0);
        needle::retrieve(
            self.single(longest + ANSWER_ROOM, ANSWER_ROOM)?,
            trials,
            true,
            progress,
        )
    }
}

fn unsupported(error: anyhow::Error) -> crate::failure::Unsupported {
    crate::failure::Unsupported(format!("{error:#}"))
}

/// Sketches rows on all threads. `next` and `offsets` go row by row.
fn sketch_rows(
    rows: &[&[f32]],
    next: &[Option<u32>],
    offsets: &[f64],
    exact: bool,
) -> Result<Vec<Sketch>> {
    (rows, next, offsets)
        .into_par_iter()
        .map(|(row, next, offset)| Ok(Sketch::new(row, *next, *offset, exact)?))
        .collect()
}

/// Compares each row with the sketch in its frame, on all threads.
fn compare_rows(rows: &[&[f32]], frames: &[usize], reference: &Reader) -> Result<Vec<Comparison>> {
    (rows, frames)
        .into_par_iter()
        .map(|(row, frame)| {
            let sketch: Sketch = reference.get(*frame)?;
            ensure!(
                sketch.fits(row.len()),
                "the reference was made with another vocabulary; use a candidate of the same model"
            );
            Ok(sketch.compare(row)?)
        })
        .collect()
}
