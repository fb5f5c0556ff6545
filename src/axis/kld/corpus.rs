//! The axis's input: the corpus, cut into chunks.

use crate::axis::preparation::Preparation;
use crate::input::corpus::Corpus;
use crate::input::cutting::{self, Cutter, program_text};
use crate::input::{Chunk, Origin, distinct};
use crate::llama::Vocab;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

/// The chunks that a run scores.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CutCorpus {
    pub chunks: Vec<Chunk>,
    pub origins: Vec<Origin>,
    /// Of the whole corpus. `None` where only the start of a long document was tokenized.
    pub tokens: Option<usize>,
}

/// Takes the `wanted` chunks of those that `file` holds. Returns warnings.
pub(super) fn adopt(
    saved: &CutCorpus,
    corpus: &mut CutCorpus,
    wanted: Option<usize>,
    file: &str,
) -> Vec<String> {
    let mut warnings = Vec::new();
    let held = saved.chunks.len();
    let wanted = wanted.unwrap_or(held);
    if wanted > held {
        warnings.push(format!(
            "{file} holds only {held} chunks; all of them are scored"
        ));
    }
    *corpus = CutCorpus {
        chunks: saved.chunks[..wanted.min(held)].to_vec(),
        origins: saved.origins.clone(),
        tokens: saved.tokens,
    };
    warnings.extend(distinct::warning_for(&corpus.chunks, "chunks"));
    warnings
}

pub(super) fn prepare(preparation: &mut Preparation) -> Result<()> {
    let Preparation {
        vocab,
        settings,
        host,
        template,
        ..
    } = *preparation;
    let given = &preparation.inputs.corpus;
    let chunking = &settings.chunking();
    let announce = &|file: &str| host.announce(file);
    let cutter_of = |corpus| Cutter {
        corpus,
        vocab,
        template,
        chunking,
        announce,
    };

    let mut composed;
    let cut = if settings.capabilities().takes_tokens {
        let cutter = cutter_of(given);
        // How much of an excerpt is counted depends on the chunks wanted.
        let census = if given.is_excerpt {
            cutter.census()?
        } else {
            host.census(&|| cutter.census())?
        };
        cutter.cut(&census)?
    } else {
        host.announce(&given.sources.join(", "));
        composed = program_text::compose(given, vocab, chunking, preparation.warnings)?;
        composed.truncate_single_document(cutting::usable_bytes(preparation.model, chunking));
        let cutter = cutter_of(&composed);
        cutter.cut_in_order(&cutter.census()?)?
    };

    preparation.material.corpus = CutCorpus {
        chunks: cut.chunks,
        origins: cut.origins,
        tokens: cut.tokens,
    };
    preparation.warnings.extend(cut.warnings);
    if !settings.parse_special
        && let Some(marker) = chat_marker(given, vocab)
    {
        preparation.warnings.push(format!(
            "the plain text holds the chat marker {marker}, which is read as ordinary characters; \
             pass --parse-special to read it as a token, or give conversations as JSONL"
        ));
    }
    Ok(())
}

/// A control token of a chat template that the plain text spells out.
fn chat_marker<'a>(corpus: &'a Corpus, vocab: Vocab) -> Option<&'a str> {
    let shape = crate::pattern!(r"<[|｜][^\s<>]{1,40}[|｜]>|<(?:start|end)_of_turn>|\[/?INST\]");
    let is_control = |marker| match vocab.fragment(marker, true).as_deref() {
        Ok(&[token]) => vocab.is_control(token),
        _ => false,
    };
    let mut seen = HashSet::new();
    let shaped = corpus.texts().flat_map(|text| shape.find_iter(text));
    shaped
        .map(|found| found.as_str())
        .find(|&marker| seen.insert(marker) && is_control(marker))
}
