//! The perplexity axis: what is left of the KLD axis for a server that scores prompts.

mod figures;

pub use figures::{PPL_RATIO_LIMIT, Perplexity};

use super::kld::{self, KldAxis};
use super::preparation::Preparation;
use super::result::AnyResult;
use super::{
    Axis, AxisName, AxisResult, Choices, Declared, Experiment, Inputs, Material, Measured, Portion,
    Results, Role, Scope, Settings, Side, Step,
};
use crate::backend::{Capabilities, Content, Continued, Stem, Stems};
use crate::input::Chunk;
use crate::wording::count;
use anyhow::{Result, bail};
use figures::ChunkLosses;

/// The kind of portion that is one chunk as a prompt. Its number is the chunk's.
const TEXT: &str = "prompt text";

pub struct PerplexityAxis;

impl Axis for PerplexityAxis {
    fn input_flags(&self, choices: &Choices) -> Vec<&'static str> {
        KldAxis.input_flags(choices)
    }

    fn uses_template(&self, inputs: &Inputs, settings: &Settings) -> bool {
        KldAxis.uses_template(inputs, settings)
    }

    fn prepare(&self, preparation: &mut Preparation) -> Result<()> {
        if preparation.settings.runs(AxisName::Kld) {
            return Ok(());
        }
        KldAxis.prepare(preparation)
    }

    fn can_be_saved(&self) -> bool {
        false
    }

    fn portions(&self, material: &Material, settings: &Settings) -> Vec<Portion> {
        let as_text = |of_kld: Portion| {
            let number = of_kld.id.number;
            let stems = stems_of(&material.corpus.chunks[number]);
            Portion::new(TEXT, number, of_kld.in_words, Content::Stems(stems))
        };
        KldAxis
            .portions(material, settings)
            .into_iter()
            .map(as_text)
            .collect()
    }

    fn obstacle(&self, side: Capabilities, _: &Material) -> Option<&'static str> {
        (!side.scores_texts).then_some("it gives no log-probabilities of a prompt")
    }

    fn steps(&self, side: Side, experiment: &Experiment) -> Vec<Step> {
        let mut steps = Vec::from_iter(experiment.ids_of(TEXT).map(Step::answer));
        if side.role == Role::Floor {
            steps.truncate(kld::floor_chunks(steps.len()));
        }
        steps
    }

    fn summarise(&self, measured: &Measured, results: &mut Results) -> Result<()> {
        let mut per_chunk = Vec::new();
        for step in self.steps(measured.side, measured.experiment) {
            let chunk = step.portion.number;
            let tokens = measured.experiment.material.corpus.chunks[chunk]
                .positions()
                .len();
            per_chunk.push(ChunkLosses {
                chunk,
                tokens,
                nll: total_loss(measured, &step)? / tokens as f64,
                nll_reference: total_loss(&measured.reference(), &step)? / tokens as f64,
            });
        }
        per_chunk.sort_by_key(|losses| losses.chunk);
        results.perplexity = AxisResult::Ok(Perplexity::of(per_chunk));
        Ok(())
    }

    fn result<'a>(&self, results: &'a Results) -> &'a dyn AnyResult {
        &results.perplexity
    }

    fn result_mut<'a>(&self, results: &'a mut Results) -> &'a mut dyn AnyResult {
        &mut results.perplexity
    }

    fn declared(&self) -> &'static Declared {
        &figures::DECLARED
    }

    fn unjudged_advice(&self, _: &[&Results]) -> Option<&'static str> {
        Some("perplexity (add --max-ppl-ratio)")
    }

    fn scope(&self, scope: &Scope) -> Option<String> {
        let found = scope
            .candidates
            .iter()
            .find_map(|results| results.perplexity.ok())?;
        let chunks = count(found.per_chunk.len(), "chunk");
        Some(format!(
            "{chunks} of the {} corpus as prompts",
            scope.corpus_name?
        ))
    }
}

/// One stem for each run of scored positions.
fn stems_of(chunk: &Chunk) -> Stems {
    let stem = |positions: &std::ops::Range<usize>| Stem {
        tokens: chunk.tokens[..=positions.start].to_vec(),
        continuations: vec![chunk.tokens[positions.start + 1..=positions.end].to_vec()],
    };
    Stems {
        stems: chunk
            .scored
            .iter()
            .map(|run| stem(&run.positions))
            .collect(),
        n_predict: 0,
        stop_pattern: None,
    }
}

fn total_loss(measured: &Measured, step: &Step) -> Result<f64> {
    let mut loss = 0.0;
    for continued in measured.result::<Vec<Continued>>(step)? {
        match continued {
            Continued::Written { log_probs, .. } => loss -= log_probs.iter().sum::<f64>(),
            Continued::Failed(reason) => bail!(reason),
        }
    }
    Ok(loss)
}
