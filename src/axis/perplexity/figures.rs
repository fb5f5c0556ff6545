//! The axis's part of the record, and where its figures appear. Fields may be added, with a
//! default, but never renamed.

use crate::axis::{
    Column, Declared, Evidence, Figure, Findings, Likeness, Limitable, Protocol, Results, Row,
    Tolerance, agree, kld,
};
use crate::disk::digest;
use crate::document::FIVE_DIGITS;
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use crate::stats::sequential::Scale;
use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Perplexity on the corpus, from the log-probabilities of its own tokens alone.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Perplexity {
    pub ppl: Estimate,
    pub ppl_reference: Estimate,
    pub ppl_ratio: Estimate,
    pub per_chunk: Vec<ChunkLosses>,
}

/// Each side's mean negative log-likelihood over one chunk's scored tokens.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChunkLosses {
    pub chunk: usize,
    pub tokens: usize,
    pub nll: f64,
    pub nll_reference: f64,
}

impl Perplexity {
    pub(super) fn of(per_chunk: Vec<ChunkLosses>) -> Self {
        let perplexity = |loss: fn(&ChunkLosses) -> f64| {
            let weighted = per_chunk
                .iter()
                .map(|chunk| (loss(chunk), chunk.tokens as f64));
            kld::perplexity_of(Mean::weighted(weighted))
        };
        Self {
            ppl: perplexity(|chunk| chunk.nll).with_ends_within(1.0, f64::MAX),
            ppl_reference: perplexity(|chunk| chunk.nll_reference).with_ends_within(1.0, f64::MAX),
            ppl_ratio: perplexity(|chunk| chunk.nll - chunk.nll_reference),
            per_chunk,
        }
    }
}

impl Findings for Perplexity {
    fn audit(&self, _: Option<&Results>, _: Protocol) -> Result<()> {
        let expected = Self::of(self.per_chunk.clone());
        agree("perplexity.ppl", self.ppl, expected.ppl, Tolerance::EXACT)?;
        agree(
            "perplexity.ppl_reference",
            self.ppl_reference,
            expected.ppl_reference,
            Tolerance::EXACT,
        )?;
        agree(
            "perplexity.ppl_ratio",
            self.ppl_ratio,
            expected.ppl_ratio,
            Tolerance::EXACT,
        )
    }

    fn likeness(&self) -> Likeness {
        if self
            .per_chunk
            .iter()
            .all(|chunk| chunk.nll == chunk.nll_reference)
        {
            Likeness::SameLogits
        } else {
            Likeness::Different
        }
    }

    fn fingerprint(&self) -> String {
        digest::of_value(&self.per_chunk)
    }
}

pub static DECLARED: Declared = Declared {
    subject: "perplexity of a text",
    figures: &[PPL, PPL_RATIO],
    rows: &[
        // The floor runs on fewer chunks, so its perplexity would only mislead.
        Row {
            shows_floor: false,
            ..Row::new("Perplexity of the corpus as prompts", PPL, FIVE_DIGITS)
        },
        Row::new("  over the reference's", PPL_RATIO, FIVE_DIGITS),
    ],
    columns: &[Column::new("PPL\nratio", PPL_RATIO, FIVE_DIGITS)],
    limitable: &[],
    score: None,
    has_widened_score: false,
    symptom: "Perplexity suffers most: the corpus has become less likely.",
};

const PPL: Figure = Figure::estimate("prompt_ppl", |results| Some(results.perplexity.ok()?.ppl));

const PPL_RATIO: Figure = Figure::estimate("prompt_ppl_ratio", |results| {
    Some(results.perplexity.ok()?.ppl_ratio)
});

/// What `--max-ppl-ratio` limits on a server.
pub const PPL_RATIO_LIMIT: Limitable = Limitable {
    evidence: |results, _| Vec::from_iter(results.perplexity.ok().map(on_chunks)),
    ..kld::PPL_RATIO_LIMIT
};

/// Compression does not make a text this much likelier.
const LEAST_PLAUSIBLE_RATIO: f64 = 0.8;

fn on_chunks(found: &Perplexity) -> Evidence {
    let why =
        "it is far below the reference's, so the server has another model, or makes its figures up";
    Evidence {
        withheld: (found.ppl_ratio.value < LEAST_PLAUSIBLE_RATIO).then(|| why.into()),
        ..Evidence::of_all(
            found.ppl_ratio,
            found.per_chunk.len(),
            "chunks",
            Scale::Logarithmic,
        )
    }
}
