//! The text that importance matrices and probes are measured on.

use super::overlap::Fingerprint;
use crate::disk::{digest, text};
use crate::input::Chunk;
use crate::input::corpus::{self, Corpus};
use crate::input::cutting::{self, Chunking, Cutter};
use crate::input::template::{self, Template};
use crate::llama::{Load, Model};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Map;
use std::path::PathBuf;

/// The tokens in a chunk, as llama-imatrix has it.
pub const DEFAULT_CTX: usize = 512;
/// Of a longer text, only this many tokens are used unless the user asks for more.
const MOST_DEFAULT_TOKENS: usize = 64 << 10;

/// The calibration text that is built into refract.
pub fn embedded_text() -> String {
    text::normalised(include_str!("../../corpora/calibration.txt"))
}

/// Which text to calibrate on, and how to cut it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// Whatever `--corpus` takes. With none, the embedded text.
    pub paths: Vec<PathBuf>,
    /// `None` for all of them, up to a limit.
    pub tokens: Option<usize>,
    pub ctx: usize,
    /// Replaces the model's, for conversations.
    pub chat_template: Option<PathBuf>,
    pub parse_special: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            paths: Vec::new(),
            tokens: None,
            ctx: DEFAULT_CTX,
            chat_template: None,
            parse_special: false,
        }
    }
}

/// A calibration text that has been read, but not yet tokenized.
pub struct Calibration {
    options: Options,
    corpus: Corpus,
    chat_template: Option<String>,
    /// From reading it.
    pub warnings: Vec<String>,
}

/// A calibration text as tokens.
pub struct CalibrationChunks {
    pub chunks: Vec<Chunk>,
    /// The token that the model wants at the start of every text.
    pub bos: Option<u32>,
    pub warnings: Vec<String>,
}

impl Calibration {
    pub fn read(options: &Options) -> Result<Self> {
        let mut warnings = Vec::new();
        let corpus = match &options.paths[..] {
            [] => Corpus::of_text("embedded", embedded_text()),
            paths => corpus::read(paths, &mut |_| false, &mut warnings)
                .context("in the calibration text")?,
        };
        let mut chat_template = None;
        if let Some(file) = &options.chat_template
            && corpus.has_conversations()
        {
            chat_template = Some(text::read(file, template::MAX_BYTES)?);
        }
        Ok(Self {
            options: options.clone(),
            corpus,
            chat_template,
            warnings,
        })
    }

    /// The name of each file or folder that it came from.
    pub fn sources(&self) -> &[String] {
        &self.corpus.sources
    }

    /// A hash of all that decides its tokens, beside the model.
    pub fn identity(&self) -> String {
        digest::of_value(&(
            self.corpus.hashes().sha256,
            &self.chat_template,
            self.options.tokens,
            self.options.ctx,
            self.options.parse_special,
        ))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.corpus)
    }

    /// Distinct chunks, chosen as those of a corpus are.
    pub fn cut(&self, model: &ModelFile) -> Result<CalibrationChunks> {
        self.try_cut(model).context("in the calibration text")
    }

    fn try_cut(&self, model: &ModelFile) -> Result<CalibrationChunks> {
        let tokenizer = Model::load(model.path(), &Variant::default(), Load::Vocabulary)?;
        let vocab = tokenizer.vocab();
        let mut template = None;
        if self.corpus.has_conversations() {
            let replacement = self.chat_template.as_deref();
            template = Some(Template::of_model(model, vocab, replacement, &Map::new())?);
        }

        let asked = self.chunking();
        let mut corpus = self.corpus.clone();
        corpus.truncate_single_document(cutting::usable_bytes(model, &asked));
        let cutter = Cutter {
            corpus: &corpus,
            vocab,
            template: template.as_ref(),
            chunking: &asked,
            announce: &|_| {},
        };
        let census = cutter.census()?;

        // A text that is shorter than the default limit deserves no warning.
        let mut chunking = asked;
        if self.options.tokens.is_none() {
            let available = cutter.available_chunks(&census)?;
            chunking.chunks = asked.chunks.min(Some(available.max(1)));
        }
        let cut = Cutter {
            chunking: &chunking,
            ..cutter
        }
        .cut(&census)?;
        let about_calibration = |warning| format!("in the calibration text: {warning}");
        Ok(CalibrationChunks {
            chunks: cut.chunks,
            bos: vocab.added_bos(),
            warnings: cut.warnings.into_iter().map(about_calibration).collect(),
        })
    }

    fn chunking(&self) -> Chunking {
        let ctx = self.options.ctx;
        let tokens = self.options.tokens.unwrap_or(MOST_DEFAULT_TOKENS);
        Chunking {
            ctx,
            depth: ctx / 2,
            chunks: Some(tokens.div_ceil(ctx)),
            parse_special: self.options.parse_special,
        }
    }
}
