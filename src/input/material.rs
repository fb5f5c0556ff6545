//! Tokenizes all of a run's texts once, with the reference's vocabulary and chat template.

use super::corpus::{self, Document};
use super::haystack::{self, Trial};
use super::perturb::Change;
use super::prompts::Prompt;
use super::template::Template;
use super::{Chunk, Origin, chunks};
use crate::llama::Vocab;
use crate::model::ModelFile;
use crate::spec::settings::{AxisName, Settings};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    pub corpus: Vec<Document>,
    pub prompts: Vec<Prompt>,
    pub haystack: Option<String>,
    pub chat_template: Option<String>,
}

/// What every variant is given. Reference files store it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Material {
    pub chunks: Vec<Chunk>,
    pub origins: Vec<Origin>,
    pub corpus_tokens: usize,
    pub questions: Vec<Question>,
    pub twins: Vec<Twin>,
    pub needles: Vec<Vec<Trial>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub prompt: Prompt,
    /// After the chat template, without an opening token that the tokenizer adds itself.
    pub rendered: String,
    pub tokens: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Twin {
    /// The index of the question that it was made from.
    pub of: usize,
    pub change: Change,
    pub question: Question,
}

/// Every token's bytes, so that results can be shown without a model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pieces {
    bytes: Vec<Vec<u8>>,
    pub added_bos: Option<u32>,
}

impl Pieces {
    pub fn text(&self, tokens: &[u32]) -> String {
        let bytes: Vec<u8> =
            tokens.iter().filter_map(|&token| self.bytes.get(token as usize)).flatten().copied().collect();
        String::from_utf8_lossy(&bytes).into()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Prepared {
    pub material: Material,
    pub pieces: Pieces,
    pub warnings: Vec<String>,
}

pub fn prepare(model: &ModelFile, vocab: Vocab, inputs: &Inputs, settings: &Settings) -> Result<Prepared> {
    let (mut material, mut warnings) = (Material::default(), Vec::new());
    let template =
        || Template::of_model(model, vocab, inputs.chat_template.as_deref(), &settings.chat_template_kwargs);
    let pieces = Pieces {
        bytes: (0..vocab.size() as u32).map(|token| vocab.piece(token)).collect(),
        added_bos: vocab.added_bos(),
    };

    if settings.runs(AxisName::Kld) {
        let cut = chunks::cut(&inputs.corpus, vocab, &template, settings, &mut warnings)?;
        (material.chunks, material.origins, material.corpus_tokens) = (cut.chunks, cut.origins, cut.tokens);
        if let Some(marker) =
            chat_marker(&corpus::joined(&inputs.corpus), vocab).filter(|_| !settings.parse_special)
        {
            warnings.push(format!(
                "the plain text holds the chat marker {marker}, which is read as ordinary characters; pass --parse-special to read it as a token, or give conversations as JSONL"
            ));
        }
    }
    let asks = settings.axes.iter().any(|axis| *axis != AxisName::Kld);
    let chat = if asks && !settings.raw { Some(template()?) } else { None };
    for name in settings
        .chat_template_kwargs
        .keys()
        .filter(|name| !template().is_ok_and(|template| template.reads(name)))
    {
        warnings.push(format!(
            "the chat template never reads `{name}`, so that entry of --chat-template-kwargs has no effect"
        ));
    }
    let question = |prompt: Prompt| -> Result<Question> {
        let rendered = chat.as_ref().map_or(Ok(prompt.text.clone()), |chat| chat.ask(&prompt.text))?;
        let tokens = vocab.prompt(&rendered)?;
        ensure!(!tokens.is_empty(), "prompt {} has no tokens after the chat template; use --raw", prompt.id);
        Ok(Question { prompt, rendered: vocab.without_opening(&rendered).into(), tokens })
    };
    if settings.runs(AxisName::Trajectory) || settings.runs(AxisName::Perturbation) {
        material.questions = inputs.prompts.iter().cloned().map(question).collect::<Result<_>>()?;
    }
    if settings.runs(AxisName::Perturbation) {
        for (of, prompt) in inputs.prompts.iter().enumerate() {
            for change in Change::ALL {
                let mut rng =
                    crate::seeded::stream(settings.seed, &format!("{} {}", change.name(), prompt.text));
                if let Some(text) = change.apply(&prompt.text, &mut rng) {
                    material.twins.push(Twin {
                        of,
                        change,
                        question: question(Prompt { text, ..prompt.clone() })?,
                    });
                }
            }
        }
    }
    if settings.runs(AxisName::Needle) {
        material.needles = haystack::trials(
            inputs.haystack.as_deref(),
            vocab,
            chat.as_ref(),
            &settings.needle,
            settings.seed,
        )?;
    }
    Ok(Prepared { material, pieces, warnings })
}

/// A control token of a chat template that the text spells out.
fn chat_marker(text: &str, vocab: Vocab) -> Option<String> {
    let mut seen = std::collections::HashSet::new();
    let shaped = crate::pattern!(r"<[|｜][^\s<>]{1,40}[|｜]>|<(?:start|end)_of_turn>|\[/?INST\]")
        .find_iter(text)
        .map(|found| found.as_str());
    shaped.filter(|marker| seen.insert(*marker))
        .find(|marker| matches!(vocab.fragment(marker, true).as_deref(), Ok(&[token]) if vocab.is_control(token)))
        .map(Into::into)
}
