//! The KLD axis: divergence, perplexity and agreement on a corpus.

mod audit;
mod breakdown;
mod corpus;
mod declared;
mod findings;
pub mod pairing;
mod printed;
mod record;
mod sections;
mod summary;
#[cfg(test)]
pub mod testing;
mod work;

pub use corpus::CutCorpus;
pub use declared::{CHUNK_COUNT, MEAN_LIMIT, PPL_RATIO_LIMIT, SAME_TOP_LIMIT};
pub use record::Kld;
pub use summary::perplexity_of;
pub use work::{CHUNK, floor_chunks, planned_chunks};

use super::choices::flags_that_hold;
use super::preparation::Preparation;
use super::result::AnyResult;
use super::{
    Axis, AxisResult, Choices, Coverage, Declared, Experiment, Inputs, Lineup, Material, Measured,
    Named, NamedFrame, Portion, Results, Scope, Settings, Side, Step,
};
use crate::backend::{Capabilities, Detail};
use crate::document::plot::Plot;
use crate::wording::significant;
use anyhow::Result;

const HIGHEST_PLAUSIBLE_PPL: f64 = 200.0;

pub struct KldAxis;

impl Axis for KldAxis {
    fn input_flags(&self, choices: &Choices) -> Vec<&'static str> {
        flags_that_hold([("--corpus", !choices.corpus.is_empty())])
    }

    fn uses_template(&self, inputs: &Inputs, _: &Settings) -> bool {
        inputs.corpus.has_conversations()
    }

    fn prepare(&self, preparation: &mut Preparation) -> Result<()> {
        corpus::prepare(preparation)
    }

    fn adopt(
        &self,
        saved: &Material,
        material: &mut Material,
        settings: &Settings,
        file: &str,
    ) -> Vec<String> {
        corpus::adopt(&saved.corpus, &mut material.corpus, settings.chunks, file)
    }

    fn portions(&self, material: &Material, settings: &Settings) -> Vec<Portion> {
        work::portions(&material.corpus, settings)
    }

    fn obstacle(&self, side: Capabilities, _: &Material) -> Option<&'static str> {
        (side.detail == Detail::LikeliestTokens).then_some(
            "KLD on a corpus takes every token's probability, which a server does not give; use the \
             sampled axis, and --max-reverse-kld",
        )
    }

    fn is_covered(&self, coverage: Coverage) -> bool {
        coverage.chunks > 0
    }

    fn steps(&self, side: Side, experiment: &Experiment) -> Vec<Step> {
        work::steps(side, experiment)
    }

    fn summarise(&self, measured: &Measured, results: &mut Results) -> Result<()> {
        let scores = work::scores(measured)?;
        let planned = work::planned_for(measured.side, measured.experiment);
        let mut kld = summary::summarise(&scores, planned, measured.experiment)?;
        if measured.side.capabilities.detail == Detail::ClippedLogits {
            printed::add_to(&mut kld, &scores);
        }
        results.kld = AxisResult::Ok(kld);
        Ok(())
    }

    fn doubts_about_reference(&self, _: &Measured, candidates: &[&Results]) -> Result<Vec<String>> {
        let mut doubts = Vec::new();
        if let Some(kld) = candidates.iter().find_map(|results| results.kld.ok())
            && kld.ppl_reference.value > HIGHEST_PLAUSIBLE_PPL
        {
            doubts.push(format!(
                "the reference's own perplexity is {}, so this text is far from what the model \
                 expects and KLD on it may mislead; try conversations as JSONL for an \
                 instruction-tuned model, and check the model's conversion",
                significant(kld.ppl_reference.value, 4)
            ));
        }
        Ok(doubts)
    }

    fn result<'a>(&self, results: &'a Results) -> &'a dyn AnyResult {
        &results.kld
    }

    fn result_mut<'a>(&self, results: &'a mut Results) -> &'a mut dyn AnyResult {
        &mut results.kld
    }

    fn declared(&self) -> &'static Declared {
        &declared::DECLARED
    }

    fn unjudged_advice(&self, _: &[&Results]) -> Option<&'static str> {
        Some("KLD on the corpus (add --max-kld)")
    }

    fn scope(&self, scope: &Scope) -> Option<String> {
        sections::scope(scope)
    }

    fn plots(&self, lineup: &Lineup) -> Vec<Plot> {
        sections::plots(lineup)
    }

    fn frames(&self, sides: &[Named]) -> Result<Vec<NamedFrame>> {
        sections::frames(sides)
    }
}
