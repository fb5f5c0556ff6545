//! Tokenizes all of a run's texts once, with the reference's vocabulary and chat template.

use crate::axis::material::Twin;
use crate::axis::perturb::Change;
use crate::axis::{Material, haystack};
use crate::input::corpus::Corpus;
use crate::input::cutting::{self, Census, Cutter, program_text};
use crate::input::distinct::{self, Unit};
use crate::input::omissions::{self, Tally};
use crate::input::prompts::Prompt;
use crate::input::template::{Template, ThinkingMarkers};
use crate::input::{Pieces, Question};
use crate::llama::Vocab;
use crate::model::ModelFile;
use crate::spec::settings::{AxisName, BackendKind, Settings};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    pub corpus: Corpus,
    pub prompts: Vec<Prompt>,
    pub haystack: Option<String>,
    pub chat_template: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Prepared {
    pub material: Material,
    pub pieces: Pieces,
    /// The text that the chunks were cut from, for a backend that tokenizes it itself.
    pub program_text: Option<String>,
    pub warnings: Vec<String>,
}

/// What the process that tokenizes can do for the work.
pub trait Host {
    /// Told what is tokenized next, so that a crash can be laid at its door.
    fn announce(&self, _what: &str) {}

    /// The corpus's census, which `take` makes unless an earlier run left it.
    fn census(&self, take: &dyn Fn() -> Result<Census>) -> Result<Census> {
        take()
    }
}

pub fn prepare(
    model: &ModelFile,
    vocab: Vocab,
    inputs: &Inputs,
    settings: &Settings,
    host: &dyn Host,
) -> Result<Prepared> {
    let scores_conversations = settings.runs(AxisName::Kld) && inputs.corpus.has_conversations();
    let frames_prompts = !settings.raw && settings.axes.iter().any(|axis| *axis != AxisName::Kld);
    let template = (scores_conversations || frames_prompts)
        .then(|| {
            Template::of_model(
                model,
                vocab,
                inputs.chat_template.as_deref(),
                &settings.chat_template_kwargs,
            )
        })
        .transpose()?;
    let mut preparer = Preparer {
        vocab,
        settings,
        host,
        prepared: Prepared {
            material: Material {
                thinking_markers: ThinkingMarkers::usual(),
                ..Material::default()
            },
            pieces: Pieces::of(vocab),
            program_text: None,
            warnings: idle_template_flags(template.as_ref(), inputs, settings),
        },
    };
    if settings.runs(AxisName::Kld) {
        preparer.add_corpus(
            &inputs.corpus,
            model,
            template.as_ref().filter(|_| scores_conversations),
        )?;
    }
    let frame = template.as_ref().filter(|_| frames_prompts);
    if settings.runs(AxisName::Trajectory) || settings.runs(AxisName::Perturbation) {
        host.announce("the prompts");
        preparer.add_questions(&inputs.prompts, frame)?;
    }
    if settings.runs(AxisName::Perturbation) {
        preparer.add_twins(frame)?;
    }
    if settings.runs(AxisName::Needle) {
        host.announce("the haystack");
        preparer.add_needles(inputs.haystack.as_deref(), frame)?;
    }
    Ok(preparer.prepared)
}

fn idle_template_flags(
    template: Option<&Template>,
    inputs: &Inputs,
    settings: &Settings,
) -> Vec<String> {
    let names = settings.chat_template_kwargs.keys();
    let unread = names.filter(|name| !template.is_some_and(|template| template.reads(name)));
    let mut warnings: Vec<String> = match template {
        Some(_) => unread
            .map(|name| format!("the chat template never reads `{name}`, so that entry of --chat-template-kwargs has no effect"))
            .collect(),
        None => unread.map(|name| format!("`{name}` in --chat-template-kwargs has no effect, since nothing goes through the chat template")).collect(),
    };
    if template.is_none() && inputs.chat_template.is_some() {
        warnings.push(
            "--chat-template has no effect, since nothing goes through the chat template".into(),
        );
    }
    // Under a reference file nothing is tokenized, and its own settings are in force.
    if settings.axes.is_empty() {
        Vec::new()
    } else {
        warnings
    }
}

struct Preparer<'a> {
    vocab: Vocab<'a>,
    settings: &'a Settings,
    host: &'a dyn Host,
    prepared: Prepared,
}

impl Preparer<'_> {
    fn add_corpus(
        &mut self,
        given: &Corpus,
        model: &ModelFile,
        template: Option<&Template>,
    ) -> Result<()> {
        let Self {
            vocab,
            settings,
            host,
            ..
        } = *self;
        let chunking = &settings.chunking();
        let announce = |file: &str| host.announce(file);
        let cut = if settings.backend == BackendKind::Llamacpp {
            host.announce(&given.sources.join(", "));
            let mut corpus =
                program_text::compose(given, vocab, chunking, &mut self.prepared.warnings)?;
            corpus.keep_start(cutting::usable_bytes(model, chunking));
            self.prepared.program_text = Some(corpus.joined());
            let cutter = Cutter {
                corpus: &corpus,
                vocab,
                template,
                chunking,
                announce: &announce,
            };
            cutter.cut_in_order(&cutter.census()?)?
        } else {
            let cutter = Cutter {
                corpus: given,
                vocab,
                template,
                chunking,
                announce: &announce,
            };
            // How much of an excerpt is counted depends on the chunks wanted.
            let census = if given.is_excerpt {
                cutter.census()?
            } else {
                host.census(&|| cutter.census())?
            };
            cutter.cut(&census)?
        };
        self.prepared.material.chunks = cut.chunks;
        self.prepared.material.origins = cut.origins;
        self.prepared.material.corpus_tokens = cut.tokens;
        self.prepared.warnings.extend(cut.warnings);
        if let Some(marker) = chat_marker(given, vocab).filter(|_| !settings.parse_special) {
            self.prepared.warnings.push(format!(
                "the plain text holds the chat marker {marker}, which is read as ordinary characters; pass --parse-special to read it as a token, or give conversations as JSONL"
            ));
        }
        Ok(())
    }

    fn question(
        &self,
        prompt: Prompt,
        place: Option<usize>,
        template: Option<&Template>,
    ) -> Result<Question> {
        let rendered = match template {
            Some(template) => template
                .prompt(&prompt.conversation())
                .with_context(|| format!("prompt {}", prompt.id))?,
            None => prompt.text.clone(),
        };
        let tokens = self.vocab.prompt(&rendered)?;
        ensure!(
            !tokens.is_empty(),
            "prompt {} has no tokens after the chat template; use --raw",
            prompt.id
        );
        Ok(Question {
            prompt,
            rendered: self.vocab.without_opening(&rendered).into(),
            tokens,
            place,
        })
    }

    fn add_questions(&mut self, prompts: &[Prompt], template: Option<&Template>) -> Result<()> {
        let mut questions = Vec::new();
        let mut omissions = Tally::default();
        for (place, prompt) in prompts.iter().enumerate() {
            questions.push(self.question(prompt.clone(), Some(place), template)?);
            if let Some(template) = template {
                omissions.add(
                    omissions::find(template, &prompt.conversation(), Template::prompt)?,
                    &prompt.id,
                );
            }
        }
        let warnings = &mut self.prepared.warnings;
        warnings.extend(omissions.warnings(prompts.len(), "prompts"));
        warnings.extend(distinct::drop_repeats(&mut questions, "prompts"));
        match template {
            Some(template) => self.prepared.material.thinking_markers = template.thinking_markers()?,
            None if prompts.iter().any(|prompt| prompt.context.is_some()) => warnings.push(
                "--raw gives only the user's last message, so the prompts' `system`, `tools` and other `messages` are ignored".into(),
            ),
            None => {}
        }
        self.prepared.material.questions = questions;
        Ok(())
    }

    fn add_twins(&mut self, template: Option<&Template>) -> Result<()> {
        let mut twins = Vec::new();
        for (of, original) in self.prepared.material.questions.iter().enumerate() {
            // A change that the template or the tokenizer undoes would count as perfect steadiness.
            let mut seen = HashSet::from([original.identity()]);
            let prompt = &original.prompt;
            for change in Change::ALL {
                let mut rng = crate::seeded::stream(
                    self.settings.seed,
                    &format!("{} {}", change.name(), prompt.text),
                );
                let Some(text) = change.apply(&prompt.text, &mut rng) else {
                    continue;
                };
                let question = self.question(
                    Prompt {
                        text,
                        ..prompt.clone()
                    },
                    original.place,
                    template,
                )?;
                if seen.insert(question.identity()) {
                    twins.push(Twin {
                        of,
                        change,
                        question,
                    });
                }
            }
        }
        self.prepared.material.twins = twins;
        Ok(())
    }

    fn add_needles(&mut self, haystack: Option<&str>, template: Option<&Template>) -> Result<()> {
        let mut by_length = haystack::trials(
            haystack,
            self.vocab,
            template,
            &self.settings.needle,
            self.settings.seed,
        )?;
        for trials in &mut by_length {
            self.prepared
                .warnings
                .extend(distinct::drop_repeats(trials, "needle trials"));
        }
        self.prepared.material.needles = by_length;
        Ok(())
    }
}

/// A control token of a chat template that the plain text spells out.
fn chat_marker(corpus: &Corpus, vocab: Vocab) -> Option<String> {
    let shape = crate::pattern!(r"<[|｜][^\s<>]{1,40}[|｜]>|<(?:start|end)_of_turn>|\[/?INST\]");
    let mut seen = HashSet::new();
    let shaped = corpus
        .texts()
        .flat_map(|text| shape.find_iter(text))
        .map(|found| found.as_str());
    let is_control = |marker: &&str| matches!(vocab.fragment(marker, true).as_deref(), Ok(&[token]) if vocab.is_control(token));
    shaped
        .filter(|marker| seen.insert(*marker))
        .find(is_control)
        .map(Into::into)
}
