//! Any llama.cpp build or fork, through its own unpatched programs.

pub mod base_file;
mod build;
mod corpus;
mod describing;
mod driver;
mod flags;
pub mod output;
pub mod process;
mod runner;
pub mod spelling;

pub use build::{Build, Program};
pub use driver::ProgramsDriver;
pub use flags::{Flag, needs_no_device, variant_flags};

use super::speed::{self, DECODE_TOKENS, PREFILL_TOKENS};
use super::{
    Answer, Backend, Continued, Demand, Description, Group, Progress, Recorder, Speed, Stems,
};
use crate::disk::container::Reader;
use crate::input::corpus::embedded_text;
use crate::input::{Chunk, Question};
use crate::interrupt;
use crate::llama::Model;
use crate::llama::ROOM_STEP;
use crate::spec::Variant;
use crate::stats::sketch::Comparison;
use anyhow::Result;
use output::Completion;
use runner::{Prompting, Runner};
use std::rc::Rc;

/// One variant on one build.
struct Programs {
    runner: Runner,
    variant: Variant,
    /// Only its vocabulary is loaded, to tokenize what the programs write.
    tokenizer: Rc<Model>,
    /// The chunks that it will be asked for, and that no piece has had yet.
    upcoming: Vec<Chunk>,
    piece: Option<corpus::Piece>,
}

impl Programs {
    /// `tokens` is the prompt's length by our own tokenizer.
    fn prompting<'a>(&'a self, prompt: &'a str, tokens: usize, n_predict: usize) -> Prompting<'a> {
        // In case the program cuts the text into more tokens than we did.
        let spare = tokens / 16 + 16;
        Prompting {
            variant: &self.variant,
            prompt,
            ctx: (tokens + spare + n_predict).next_multiple_of(ROOM_STEP),
            n_predict,
            ignores_end_tokens: false,
            spells_markers: false,
        }
    }

    fn complete(&self, prompting: &Prompting) -> Result<Completion> {
        self.runner
            .complete(prompting, |finished| output::completion(&finished.stdout))
    }

    fn answer_to(&self, question: &Question, group: &Group) -> Result<Answer> {
        let vocab = self.tokenizer.vocab();
        let Completion { mut text, ended } = self.complete(&Prompting {
            spells_markers: group.is_graded,
            ..self.prompting(&question.rendered, question.tokens.len(), group.n_predict)
        })?;
        let mut tokens = vocab.fragment(&text, group.is_graded)?;
        match tokens.last() {
            Some(&last) if vocab.ends_generation(last) => {
                text = text.trim_end_matches(&vocab.text(&[last])).into();
            }
            _ if ended => tokens.extend(vocab.eos()),
            _ => {}
        }
        Ok(Answer {
            tokens,
            text,
            ended,
            retokenized: true,
            ..Answer::default()
        })
    }
}

impl Backend for Programs {
    fn describe(&mut self, demand: &Demand) -> Result<Description> {
        self.describe_at(demand.at_ctx)
    }

    fn speed(&mut self) -> Result<Speed> {
        let vocab = self.tokenizer.vocab();
        let tokens = vocab.fragment(&embedded_text(), false)?;
        let prompting = Prompting {
            variant: &self.variant,
            prompt: &vocab.text(&tokens[..PREFILL_TOKENS]),
            ctx: (PREFILL_TOKENS + DECODE_TOKENS).next_multiple_of(ROOM_STEP),
            n_predict: DECODE_TOKENS,
            ignores_end_tokens: true,
            spells_markers: false,
        };
        speed::repeated(|| {
            self.runner
                .complete(&prompting, |finished| output::speeds(&finished.stderr))
        })
    }

    fn expect(&mut self, chunks: &[&Chunk]) {
        self.upcoming = chunks.iter().copied().cloned().collect();
    }

    fn record_corpus(&mut self, chunk: &Chunk, recorder: &mut Recorder, _: Progress) -> Result<()> {
        self.record_chunk(chunk, recorder)
    }

    fn score_corpus(
        &mut self,
        chunk: &Chunk,
        reference: &Reader,
        _: Progress,
    ) -> Result<Vec<Comparison>> {
        self.score_chunk(chunk, reference)
    }

    fn answer(
        &mut self,
        group: &Group,
        _: Option<&mut Recorder>,
        progress: Progress,
    ) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        for question in &group.questions {
            answers.push(self.answer_to(question, group)?);
            progress(answers.len() as f64 / group.questions.len() as f64);
        }
        Ok(answers)
    }

    fn continue_stems(&mut self, stems: &Stems, progress: Progress) -> Result<Vec<Continued>> {
        let vocab = self.tokenizer.vocab();
        let mut results = Vec::new();
        for stem in &stems.stems {
            let text = vocab.text(&stem.tokens);
            let prompt = vocab.without_opening(&text);
            let completion =
                self.complete(&self.prompting(prompt, stem.tokens.len(), stems.n_predict));
            let result = match completion {
                Ok(Completion { text, ended }) => Continued::Written {
                    text,
                    ended,
                    log_probs: Vec::new(),
                },
                // A build that cannot answer at all has failed, and must not be stored.
                Err(error) if results.is_empty() || interrupt::raised() => return Err(error),
                Err(error) => Continued::Failed(format!("{error:#}")),
            };
            results.push(result);
            progress(results.len() as f64 / stems.stems.len() as f64);
        }
        Ok(results)
    }
}
