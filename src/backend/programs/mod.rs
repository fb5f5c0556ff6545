//! Any llama.cpp build or fork, through its own unpatched programs.

pub mod base_file;
mod build;
mod flags;
pub mod output;
pub mod process;

pub use build::{Build, Program};
pub use flags::{check as check_flags, variant_flags};

use super::{
    Answer, Attempt, Backend, CorpusScores, Description, Group, Keep, Kept, Passage, Progress,
    RecordedCorpus,
};
use crate::axis::haystack::{ANSWER_ROOM, Trial};
use crate::disk::{self, digest};
use crate::llama::readback::{self, Readback};
use crate::llama::{self, Model};
use crate::model::ModelFile;
use crate::record::{Effective, Speed};
use crate::spec::Variant;
use anyhow::{Context, Result, ensure};
use base_file::BaseFile;
use process::Finished;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// llama-perplexity prints no summary below this many scored tokens.
pub const LEAST_SCORED_TOKENS: usize = 100;

/// A run that lost its output is repeated this often and for this long: the quickest runs lose it most.
const LEAST_RETRIES: usize = 2;
const RETRYING_TIME: Duration = Duration::from_secs(4);

pub struct Programs {
    pub build: Build,
    pub file: ModelFile,
    /// Only its vocabulary is loaded, to tokenize what the programs write.
    pub tokenizer: Rc<Model>,
    pub variant: Variant,
    pub threads: usize,
    pub timeout: Option<Duration>,
}

impl Programs {
    /// Runs a program on a context of `ctx`, with about `tokens` of work ahead, and reads its output.
    fn run<T>(
        &self,
        program: &Program,
        ctx: usize,
        tokens: usize,
        own: &[&str],
        read: impl Fn(&Finished) -> Result<T>,
    ) -> Result<T> {
        let mut words = flags::common(program, self.file.path(), &self.variant, self.threads, ctx)?;
        words.extend(own.iter().map(|word| word.to_string()));
        // Five minutes, loading at 10 MB/s, and each token at a slow 0.2 s for each GB of weights, more when deep.
        let gigabytes = self.file.weight_bytes() as f64 / 1e9;
        let default = 300.0
            + 100.0 * gigabytes
            + tokens as f64 * (0.05 + 0.2 * gigabytes) * (1.0 + ctx as f64 / 4096.0);
        let (words, mut retries) = ([&program.words[..], &words].concat(), 0..LEAST_RETRIES);
        let started = Instant::now();
        loop {
            let finished = process::run(
                &words,
                self.timeout.unwrap_or(Duration::from_secs_f64(default)),
            )?;
            let result = read(&finished);
            // Newer builds can exit before their logging thread has written everything, stdout included.
            let may_be_cut =
                result.is_err() && finished.succeeded && !output::has_timings(&finished.stderr);
            if !may_be_cut || (retries.next().is_none() && started.elapsed() > RETRYING_TIME) {
                return result.map_err(|cause| finished.explain(&format!("{cause:#}")));
            }
        }
    }

    fn complete<T>(
        &self,
        prompt: &str,
        ctx: usize,
        n_predict: usize,
        more: &[&str],
        read: impl Fn(&Finished) -> Result<T>,
    ) -> Result<T> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, prompt)?;
        let (program, count) = (&self.build.completion, n_predict.to_string());
        let mut own = vec![
            "-no-cnv",
            "--no-display-prompt",
            "--no-escape",
            "--temp",
            "0",
            "-n",
            &count,
            "-bf",
            text_of(file.path())?,
        ];
        own.extend(more);
        self.run(
            program,
            ctx,
            prompt.len() / 2 + 4 * n_predict,
            &own,
            |finished| {
                ensure!(finished.succeeded, "it failed");
                let result = read(finished)?;
                // An answer that was cut at a blank line would look whole.
                ensure!(
                    output::has_timings(&finished.stderr),
                    "its output ends before its timings"
                );
                Ok(result)
            },
        )
    }

    fn answer_text(
        &self,
        prompt: &str,
        tokens: usize,
        n_predict: usize,
    ) -> Result<output::Completion> {
        // Room to spare, in case the program cuts the text into more tokens than we did.
        self.complete(
            prompt,
            (tokens + tokens / 16 + n_predict + 16).next_multiple_of(256),
            n_predict,
            &[],
            |finished| output::completion(&finished.stdout),
        )
    }
}

fn text_of(path: &Path) -> Result<&str> {
    path.to_str()
        .with_context(|| format!("{} is not UTF-8; use another folder", path.display()))
}

impl Backend for Programs {
    fn describe(&mut self, at_ctx: usize, _: &[llama::Shape]) -> Result<Description> {
        let log = self
            .complete("a", at_ctx, 1, &[], |finished| Ok(finished.stderr.clone()))
            .map_err(|error| {
                let refused = crate::pattern!(
                    "Unsupported cache type|error while handling argument|invalid argument"
                )
                .is_match(&error.to_string());
                if refused {
                    crate::failure::Unsupported(error.to_string()).into()
                } else {
                    error
                }
            })?;
        let (measured, gpu_layers) = (Readback::of(&log), readback::gpu_layers(&log));
        let plain = self.variant.with_plain_cache();
        let mut attention_fell_back = false;
        if gpu_layers > 0 && plain != self.variant {
            let asked = std::mem::replace(&mut self.variant, plain);
            let splits = self.complete("a", 256, 1, &[], |finished| {
                Ok(Readback::of(&finished.stderr).graph_splits)
            });
            self.variant = asked;
            attention_fell_back = measured.graph_splits > splits?;
        }
        let processor = llama::devices()?
            .into_iter()
            .filter(|device| device.name == "CPU")
            .map(|device| format!("CPU: {}", device.description));
        let facts = Effective {
            device: output::gpus(&log)
                .into_iter()
                .chain(processor)
                .collect::<Vec<_>>()
                .join("; "),
            gpu_layers,
            attention_fell_back,
            cpu_features: readback::features(&log),
            threads: self.threads,
            build: self.build.version.clone(),
            build_sha256: self.build.sha256.clone(),
            ..Effective::default()
        };
        super::description::describe(
            &self.file,
            &self.variant,
            at_ctx,
            &measured,
            &measured,
            facts,
        )
    }

    fn speed(&mut self) -> Result<Speed> {
        let vocab = self.tokenizer.vocab();
        let tokens = vocab.fragment(&crate::input::corpus::embedded_text(), false)?;
        let prompt = vocab.text(&tokens[..super::SPEED_PREFILL_TOKENS]);
        super::repeated_speed(|| {
            self.complete(
                &prompt,
                512,
                super::SPEED_DECODE_TOKENS,
                &["--ignore-eos"],
                |finished| output::speeds(&finished.stderr),
            )
        })
    }

    fn record_corpus(
        &mut self,
        passage: &Passage,
        keep: &mut Keep,
        _: Progress,
    ) -> Result<RecordedCorpus> {
        let (ctx, chunks, vocabulary) = (
            passage.chunks[0].tokens.len(),
            passage.chunks.len(),
            self.file.vocabulary().len(),
        );
        disk::check_free_space(
            &keep.attachment,
            base_file::length(ctx, vocabulary, chunks),
            "llama-perplexity's base file",
        )?;
        let (corpus, base) = (
            tempfile::NamedTempFile::new()?,
            disk::partial_beside(&keep.attachment)?,
        );
        // The program drops one final newline.
        std::fs::write(
            &corpus,
            format!(
                "{}\n",
                passage
                    .text
                    .as_deref()
                    .context("the corpus's text is missing")?
            ),
        )?;
        let own = [
            "--no-escape",
            "-f",
            text_of(corpus.path())?,
            "--chunks",
            &chunks.to_string(),
            "--kl-divergence-base",
            text_of(base.path())?,
        ];
        let recorded = self.run(
            &self.build.perplexity,
            ctx,
            ctx * chunks,
            &own,
            |finished| {
                let running_ppl = output::running_estimates(&finished.stdout, chunks);
                let ppl =
                    output::final_estimate(&finished.stderr).map_err(
                        |error| match &running_ppl {
                            Err(cause) if finished.stdout.contains('[') => {
                                anyhow::anyhow!("{error}: {cause}")
                            }
                            _ => error,
                        },
                    )?;
                BaseFile::open(base.path())?.expect(ctx, vocabulary, chunks)?;
                Ok(RecordedCorpus {
                    ppl: Some(ppl),
                    running_ppl: running_ppl?,
                })
            },
        )?;
        disk::commit(base, &keep.attachment)?;
        Ok(recorded)
    }

    fn score_corpus(
        &mut self,
        passage: &Passage,
        reference: &Kept<RecordedCorpus>,
        _: Progress,
    ) -> Result<CorpusScores> {
        let (ctx, count) = (passage.chunks[0].tokens.len(), passage.chunks.len());
        let base = BaseFile::open(&reference.attachment)?;
        // The program always scores a whole base file, so fewer chunks need a shorter one.
        let shorter = (count < base.chunks())
            .then(|| base.write_start(count, disk::partial_beside(&reference.attachment)?))
            .transpose()?;
        let path = shorter
            .as_ref()
            .map_or(&*reference.attachment, |file| file.path());
        BaseFile::open(path)?.expect(ctx, self.file.vocabulary().len(), count)?;

        let own = ["--kl-divergence", "--kl-divergence-base", text_of(path)?];
        let table = self.run(&self.build.perplexity, ctx, ctx * count, &own, |finished| {
            output::divergence(&finished.stdout, count)
        })?;
        let bos = self.tokenizer.vocab().added_bos();
        let mut chunks = table.chunks(
            |index| digest::of_tokens(&base.chunk(index, bos).tokens),
            base.rows_per_chunk(),
        );
        output::unclip_reference(&mut chunks, &reference.result.running_ppl);
        let mut figures = table.figures;
        figures.extend(
            reference
                .result
                .ppl
                .filter(|_| shorter.is_none())
                .map(|ppl| ("Final estimate".to_string(), ppl)),
        );
        Ok(CorpusScores::Summary {
            figures,
            chunks,
            resolution: table.resolution,
        })
    }

    fn answer(
        &mut self,
        group: &Group,
        _: Option<&mut Keep>,
        progress: Progress,
    ) -> Result<Vec<Answer>> {
        let (vocab, mut answers) = (self.tokenizer.vocab(), Vec::new());
        for question in &group.questions {
            let completion =
                self.answer_text(&question.rendered, question.tokens.len(), group.n_predict)?;
            let mut tokens = vocab.fragment(&completion.text, false)?;
            tokens.extend(vocab.eos().filter(|_| completion.ended));
            answers.push(Answer {
                tokens,
                text: completion.text,
                retokenized: true,
                ..Answer::default()
            });
            progress(answers.len() as f64 / group.questions.len() as f64);
        }
        Ok(answers)
    }

    /// A program cannot be fed the reference's tokens, so it answers freely.
    fn follow(
        &mut self,
        group: &Group,
        _: &Kept<Vec<Answer>>,
        _: bool,
        progress: Progress,
    ) -> Result<Vec<Answer>> {
        self.answer(group, None, progress)
    }

    fn retrieve(&mut self, trials: &[Trial], progress: Progress) -> Result<Vec<Attempt>> {
        let (vocab, mut attempts) = (self.tokenizer.vocab(), Vec::new());
        for trial in trials {
            attempts.push(
                match self.answer_text(
                    vocab.without_opening(&vocab.text(&trial.tokens)),
                    trial.tokens.len(),
                    ANSWER_ROOM,
                ) {
                    Ok(completion) => Attempt::Answered {
                        text: completion.text,
                        ended: completion.ended,
                        log_prob: None,
                    },
                    // A build that cannot answer at all has failed, and must not be stored.
                    Err(error) if attempts.is_empty() || crate::interrupt::raised() => {
                        return Err(error);
                    }
                    Err(error) => Attempt::Failed(format!("{error:#}")),
                },
            );
            progress(attempts.len() as f64 / trials.len() as f64);
        }
        Ok(attempts)
    }
}
