//! Where a candidate's cache loses precision: the same tokens through it and a reference's.

use super::attribution::{self, Attribution};
use super::file::Header;
use super::shape::CacheShape;
use super::tensors::{self, LayerDifference};
use super::{Runner, layout};
use crate::input::Chunk;
use crate::llama::{Vocab, compatibility};
use crate::model::ModelFile;
use crate::notice;
use crate::spec::Variant;
use anyhow::{Result, ensure};
use serde::Serialize;

/// How much of the embedded corpus is compared, and the length of a chunk for attribution.
const DEFAULT_TOKENS: usize = 512;
const LEAST_CHUNK_TOKENS: usize = 8;

/// What to compare the caches on.
pub struct Options<'a> {
    /// `None` for the embedded corpus.
    pub prompt: Option<&'a str>,
    /// The most tokens to compare, and the length of a chunk for attribution.
    pub tokens: Option<usize>,
    /// The most chunks for attribution. `None` leaves attribution out.
    pub attribution_chunks: Option<usize>,
}

/// A candidate's cache against the reference's.
#[derive(Debug, Serialize)]
pub struct Diff {
    /// Of the candidate's weights.
    #[serde(skip)]
    pub model_name: String,
    pub reference: Variant,
    pub candidate: Variant,
    pub tokens: usize,
    /// Whether the layers hold MLA's compressed rows, which are then listed as K.
    pub mla: bool,
    /// Whether the model also keeps recurrent state, which is not compared.
    pub recurrent_state_left_out: bool,
    pub layers: Vec<LayerDifference>,
    pub attribution: Option<Attribution>,
}

/// A cache that is copied out of llama.cpp, so that its model can go.
struct Captured {
    state: Vec<u8>,
    header: Header,
}

/// Refuses variants that could only run in separate processes.
pub fn check_variants(reference: &Variant, candidate: &Variant) -> Result<()> {
    ensure!(
        reference.placement.env == candidate.placement.env,
        "both sides run in this one process, so they cannot differ in `env.` keys; compare them \
         with `refract score`"
    );
    Ok(())
}

/// Refuses models whose caches cannot be compared, and warns of a poor reference.
pub fn check_models(reference: &ModelFile, candidate: &ModelFile) -> Result<()> {
    compatibility::check_same_vocabulary(reference, candidate)?;
    if reference.is_quantized() && reference.path() != candidate.path() {
        let name = reference.name();
        notice::warn(format!("the reference, {name}, is itself quantized"));
    }
    for file in [reference, candidate] {
        CacheShape::of(file)?.attention_sections()?;
    }
    Ok(())
}

/// Runs the reference and then the candidate, so that only one model is in memory.
pub fn compare(
    reference: Runner,
    candidate_file: ModelFile,
    candidate_variant: Variant,
    options: &Options,
) -> Result<Diff> {
    let text = reference.tokens_or_corpus(options.prompt)?;
    let most_tokens = match (options.tokens, options.prompt) {
        (Some(given), _) => given,
        (None, Some(_)) => text.len(),
        (None, None) => DEFAULT_TOKENS,
    };
    let tokens = &text[..text.len().min(most_tokens)];
    let chunks = attribution_chunks(reference.model.vocab(), &text, options)?;

    let of_reference = capture(&reference, tokens)?;
    drop(reference.model);
    let candidate = Runner::load(candidate_file, candidate_variant, reference.threads)?;
    let of_candidate = capture(&candidate, tokens)?;

    let layers = differences(&of_reference, &of_candidate)?;
    let shape = &of_candidate.header.shape;
    let attribution = match chunks {
        Some(chunks) => Some(attribution::attribute(&candidate, shape, &chunks)?),
        None => None,
    };
    Ok(Diff {
        mla: shape.mla,
        recurrent_state_left_out: shape.recurrent,
        layers,
        attribution,
        model_name: candidate.file.name(),
        reference: reference.variant,
        candidate: candidate.variant,
        tokens: tokens.len(),
    })
}

fn capture(runner: &Runner, tokens: &[u32]) -> Result<Captured> {
    let mut cache = runner.prefilled(tokens)?;
    Ok(Captured {
        state: cache.engine.context.state()?,
        header: cache.header,
    })
}

fn differences(reference: &Captured, candidate: &Captured) -> Result<Vec<LayerDifference>> {
    let reference_sections = layout::parse(&reference.state, reference.header.outline()?)?;
    let candidate_sections = layout::parse(&candidate.state, candidate.header.outline()?)?;
    tensors::differences(
        &tensors::layers(&reference.header, &reference_sections)?,
        &tensors::layers(&candidate.header, &candidate_sections)?,
    )
}

/// If attribution is asked for: whole chunks of `text`, each scored in its second half.
fn attribution_chunks(vocab: Vocab, text: &[u32], options: &Options) -> Result<Option<Vec<Chunk>>> {
    let Some(most_chunks) = options.attribution_chunks else {
        return Ok(None);
    };
    let length = options.tokens.unwrap_or(DEFAULT_TOKENS).min(text.len());
    ensure!(
        length >= LEAST_CHUNK_TOKENS,
        "--attribute needs a prompt of at least {LEAST_CHUNK_TOKENS} tokens"
    );
    let bos = vocab.added_bos();
    let chunks: Vec<Chunk> = text
        .chunks_exact(length)
        .take(most_chunks)
        .map(|tokens| Chunk::plain(tokens, length / 2, bos))
        .collect();
    Ok(Some(chunks))
}
