//! A backend whose every answer can be worked out by hand, for the tests of all that lies above.
//!
//! Its model predicts one of two tokens. A variant steers it with these variables:
//!
//! | `env.` | Default | Effect |
//! |---|---|---|
//! | `P` | 0.8 | The probability that it gives token 0, everywhere in a corpus |
//! | `P_AFTER_1` | `P` | The same in a chunk that starts with token 1 |
//! | `DIVERGE_AT` | never | From this step on it answers token 0, at a KLD of 1 |
//! | `ROUNDING` | 0.01 | How much another micro-batch size than the default lowers `P` |
//! | `ONE_PIECE_KLD` | 0 | What it adds to each step's KLD when fed an answer in one piece |
//! | `BRITTLE` | 0 | With 1, it adds a prompt's last token to each token of its answer |
//! | `REACH` | any | The longest stem that it still continues rightly |
//! | `KNOWS` | 100 | It prefers a stem's first continuation if the stem's first token is below this |
//! | `KV_BYTES` | 1000 | What its cache takes for each token |
//! | `SIMULATED_CELLS` | any | The most cells with which its memory can still be forecast |
//! | `SPEED` | 10 | Its tokens a second |
//! | `FAIL_IN` | nothing | `describe`, `corpus` or `answers` |
//!
//! Otherwise it answers a prompt by repeating its tokens.

use super::speed::{self, Rates};
use super::{
    Answer, Backend, Batching, Capabilities, Content, Continued, Demand, Description, Detail,
    Driver, Duties, Effective, Fact, Forecaster, Group, Hardware, Installation, KvBytes, Launch,
    MemoryNeed, PeakMemory, Progress, Recorder, Recording, Speed, Stem, Stems,
};
use crate::disk::container::Reader;
use crate::failure::Unsupported;
use crate::input::{Chunk, Question};
use crate::model::ModelFile;
use crate::spec::{RecordedSpec, Variant};
use crate::stats::sketch::Comparison;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;

pub const WEIGHT_BYTES: u64 = 5000;

pub struct MockDriver;

impl Driver for MockDriver {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            detail: Detail::WholeLogits,
            teacher_forcing: true,
            scores_texts: true,
            continues_texts: true,
            timing: true,
            sampling: false,
            takes_tokens: true,
            fitting: false,
            paging: false,
        }
    }

    fn in_words(&self) -> &'static str {
        "the mock"
    }

    fn kld_method(&self, _: bool) -> &'static str {
        "mock"
    }

    fn check(&self, _: &Installation, _: &ModelFile, variant: &Variant) -> Result<()> {
        variant.check_known_keys()
    }

    fn check_variable(&self, _: &Installation, name: &str) -> Result<Option<String>> {
        Ok(Some(format!("the mock never reads {name}")))
    }

    fn devices(&self, _: &Installation, _: &BTreeMap<String, String>) -> Result<Hardware> {
        Ok(Hardware {
            devices: vec!["pencil and paper".into()],
            ..Hardware::default()
        })
    }

    fn recorded_bytes(&self, content: &Content, _: usize, _: bool) -> u64 {
        content.chunk().map_or(0, |_| size_of::<f64>() as u64)
    }

    fn forecaster(&self) -> Option<Box<dyn Forecaster>> {
        Some(Box::new(Self))
    }

    fn open(&self, launch: Launch) -> Result<Box<dyn Backend>> {
        Ok(Box::new(Mock {
            variant: launch.variant,
        }))
    }

    fn survey(&self, _: &Installation) -> Result<Vec<Fact>> {
        Ok(Vec::new())
    }
}

/// Each sequence of a content takes the room of the deepest, and a stem or a chunk runs alone.
impl Forecaster for MockDriver {
    fn peak_memory(
        &mut self,
        _: &ModelFile,
        variant: &Variant,
        duties: &Duties,
    ) -> Result<PeakMemory> {
        let cells = |content: &&Content| match content {
            Content::Group(group) => group.questions.len() * content.depth(),
            Content::Chunk(_) | Content::Stems(_) => content.depth(),
        };
        let most_cells = duties.demand.contents.iter().map(cells).max().unwrap_or(0);
        let mock = Mock {
            variant: variant.clone(),
        };
        let can_be_simulated = most_cells as f64 <= mock.variable("SIMULATED_CELLS", f64::MAX);
        anyhow::ensure!(can_be_simulated, "the simulation ran out of memory");
        Ok(PeakMemory {
            host: MemoryNeed {
                weight_bytes: WEIGHT_BYTES,
                working_bytes: most_cells as u64 * mock.variable("KV_BYTES", 1000.0) as u64,
            },
            ..PeakMemory::default()
        })
    }
}

struct Mock {
    variant: Variant,
}

impl Mock {
    fn variable(&self, name: &str, default: f64) -> f64 {
        let value = self.variant.placement.env.get(name);
        value.map_or(default, |value| value.parse().unwrap())
    }

    fn fail_if_in(&self, part: &str) -> Result<()> {
        let failing = self.variant.placement.env.get("FAIL_IN");
        ensure!(
            failing.is_none_or(|failing| failing != part),
            "it was told to fail in {part}"
        );
        Ok(())
    }

    fn probability_of_0(&self, chunk: &Chunk) -> f64 {
        let mut probability = self.variable("P", 0.8);
        if chunk.tokens[0] == 1 {
            probability = self.variable("P_AFTER_1", probability);
        }
        if self.variant.placement.micro_batch.is_some() {
            probability -= self.variable("ROUNDING", 0.01);
        }
        probability
    }

    fn has_diverged(&self, step: usize) -> bool {
        step as f64 >= self.variable("DIVERGE_AT", f64::INFINITY)
    }

    fn answer_to(&self, question: &Question, n_predict: usize) -> Answer {
        let prompt = &question.tokens;
        let shift = self.variable("BRITTLE", 0.0) as u32 * prompt[prompt.len() - 1];
        let token_at = |step| {
            if self.has_diverged(step) {
                0
            } else {
                prompt[step % prompt.len()] + shift
            }
        };
        Answer {
            tokens: (0..n_predict).map(token_at).collect(),
            ..Answer::default()
        }
    }

    fn chosen(&self, stem: &Stem) -> Continued {
        let is_known = f64::from(stem.tokens[0]) < self.variable("KNOWS", 100.0);
        let mut log_probs = vec![-2.0; stem.continuations.len()];
        log_probs[0] = if is_known {
            self.variable("P", 0.8).ln()
        } else {
            -3.0
        };
        Continued::scored(log_probs)
    }

    /// The right continuation is written as its tokens' numbers.
    fn continued(&self, stem: &Stem) -> Continued {
        if stem.tokens.len() as f64 > self.variable("REACH", f64::INFINITY) {
            return Continued::Written {
                text: " unknown".into(),
                ended: true,
                log_probs: vec![-5.0],
            };
        }
        Continued::Written {
            text: stem.continuations[0].iter().map(u32::to_string).collect(),
            ended: true,
            log_probs: vec![-1.0],
        }
    }
}

/// Two sides' predictions at one position, from the probability that each gives token 0.
fn compared(reference: f64, candidate: f64, next: u32) -> Comparison {
    let of_next = |probability: f64| {
        if next == 0 {
            probability
        } else {
            1.0 - probability
        }
    };
    let term = |p: f64, q: f64| p * (p / q).ln();
    Comparison {
        kld: term(reference, candidate) + term(1.0 - reference, 1.0 - candidate),
        reference_log_prob: of_next(reference).ln(),
        candidate_log_prob: of_next(candidate).ln(),
        confidence: reference.max(1.0 - reference) as f32,
        candidate_confidence: None,
        reference_top: u32::from(reference < 0.5),
        candidate_top: u32::from(candidate < 0.5),
    }
}

impl Backend for Mock {
    fn describe(&mut self, demand: &Demand) -> Result<Description> {
        self.fail_if_in("describe")
            .map_err(|error| Unsupported(error.to_string()))?;
        let mut effective = Effective {
            spec: RecordedSpec::of(&self.variant),
            model_path: "mock.gguf".into(),
            weight_bytes: WEIGHT_BYTES,
            kv_bytes: Some(KvBytes {
                fixed: 0,
                per_token: self.variable("KV_BYTES", 1000.0) as u64,
            }),
            buffer_bytes: Some(0),
            ..Effective::default()
        };
        effective.memory_bytes = effective.unpaged_bytes(demand.at_ctx);
        Ok(Description {
            effective: Some(effective),
            server: None,
            warnings: Vec::new(),
            streamed_bytes: None,
        })
    }

    fn speed(&mut self) -> Result<Speed> {
        let rate = self.variable("SPEED", 10.0);
        speed::repeated(|| {
            Ok(Rates {
                prefill: rate,
                decode: rate,
            })
        })
    }

    fn record_corpus(&mut self, chunk: &Chunk, recorder: &mut Recorder, _: Progress) -> Result<()> {
        self.fail_if_in("corpus")?;
        recorder.frames.push(&self.probability_of_0(chunk))
    }

    fn score_corpus(
        &mut self,
        chunk: &Chunk,
        reference: &Reader,
        _: Progress,
    ) -> Result<Vec<Comparison>> {
        self.fail_if_in("corpus")?;
        let theirs = reference.get(0)?;
        let ours = self.probability_of_0(chunk);
        let at = |position: usize| compared(theirs, ours, chunk.tokens[position + 1]);
        Ok(chunk.positions().into_iter().map(at).collect())
    }

    fn answer(
        &mut self,
        group: &Group,
        _: Option<&mut Recorder>,
        _: Progress,
    ) -> Result<Vec<Answer>> {
        self.fail_if_in("answers")?;
        Ok(group
            .questions
            .iter()
            .map(|question| self.answer_to(question, group.n_predict))
            .collect())
    }

    fn follow(
        &mut self,
        group: &Group,
        _: &Recording,
        batching: Batching,
        progress: Progress,
    ) -> Result<Vec<Answer>> {
        let mut answers = self.answer(group, None, progress)?;
        let added = match batching {
            Batching::AsRecorded => 0.0,
            Batching::InOnePiece => self.variable("ONE_PIECE_KLD", 0.0),
        };
        let kld_at = |step| f64::from(self.has_diverged(step)) + added;
        for answer in &mut answers {
            answer.klds = Some((0..group.n_predict).map(kld_at).collect());
        }
        Ok(answers)
    }

    fn continue_stems(&mut self, stems: &Stems, _: Progress) -> Result<Vec<Continued>> {
        let continued = |stem| match stems.n_predict {
            0 => self.chosen(stem),
            _ => self.continued(stem),
        };
        Ok(stems.stems.iter().map(continued).collect())
    }
}
