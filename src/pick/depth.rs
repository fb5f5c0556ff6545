//! Measures a choice once more, as deep in the context as it will be used.

use crate::record::{AtDepth, Record};
use crate::run::Run;
use crate::spec::Variant;
use crate::stats::Estimate;
use crate::{interrupt, notice};
use anyhow::{Context, Result};

/// A context this many times deeper than any measured is not vouched for.
const FAR_BEYOND: usize = 4;
/// Each costs a whole context, and an interval takes two.
const CHUNKS: usize = 2;

/// A run like the first, on one variant, with another `--depth` and `--chunks`.
pub struct DeepRun {
    pub variant: Variant,
    pub depth: usize,
    pub chunks: usize,
}

pub type Measurer<'a> = &'a dyn Fn(DeepRun) -> Result<Record>;

#[derive(Default)]
pub struct Confirmer<'a> {
    /// `None` if nothing is to be confirmed.
    measurer: Option<Measurer<'a>>,
    pub found: Vec<AtDepth>,
    warnings: Vec<String>,
    chunk_passes: usize,
    model_loads: usize,
}

impl<'a> Confirmer<'a> {
    pub fn new(measurer: Option<Measurer<'a>>) -> Self {
        Self {
            measurer,
            ..Self::default()
        }
    }

    /// The cell's mean KLD at the end of `context` tokens, or of as many as the corpus has room
    /// for. `None` if that is not called for, or cannot be run.
    pub fn measure(
        &mut self,
        run: &mut Run,
        cell: usize,
        context: usize,
    ) -> Result<Option<Estimate>> {
        let settings = run.settings();
        let room = run
            .corpus_tokens()
            .map(|tokens| tokens.saturating_sub(settings.ctx) / CHUNKS);
        let tokens = [run.trained_ctx(), room]
            .into_iter()
            .flatten()
            .fold(context, usize::min);
        let candidate = run.cell(cell)?;
        let is_called_for = context > FAR_BEYOND * settings.ctx && tokens >= 2 * settings.ctx;
        let Some(measurer) = self
            .measurer
            .filter(|_| is_called_for && !candidate.results.has_the_references_logits())
        else {
            return Ok(None);
        };
        let deep_run = DeepRun {
            variant: run.variant_of(cell).clone(),
            depth: tokens - (settings.ctx - settings.depth),
            chunks: CHUNKS,
        };
        let name = run.naming().of(&candidate.name);
        notice::note(format!(
            "checking {name} at a depth of {tokens} tokens; --no-depth-check skips that"
        ));
        run.unload();
        match measurer(deep_run).and_then(|record| self.take(&record)) {
            Ok(kld) => Ok(Some(kld)),
            Err(error) => {
                interrupt::check()?;
                self.warnings.push(format!(
                    "{name} could not be checked at a depth of {tokens} tokens: {error:#}"
                ));
                Ok(None)
            }
        }
    }

    fn take(&mut self, record: &Record) -> Result<Estimate> {
        self.chunk_passes += record.provenance.chunk_passes;
        self.model_loads += record.provenance.model_loads.unwrap_or(0);
        let candidate = &record.candidates[0];
        let kld = candidate
            .kld()
            .with_context(|| candidate.reason_or_nothing().to_string())?;
        self.found.push(AtDepth {
            label: candidate.label.to_string(),
            depth: context_of(kld.depth),
            chunks: kld.chunks,
            kld: kld.mean,
        });
        Ok(kld.mean)
    }

    /// Adds its work to a record, and a warning if the choice is still not known at its context.
    pub fn add_to(&self, record: &mut Record, choice: Option<usize>) {
        record.provenance.chunk_passes += self.chunk_passes;
        if let Some(loads) = &mut record.provenance.model_loads {
            *loads += self.model_loads;
        }
        record.warnings.extend_from_slice(&self.warnings);
        let warning = choice.and_then(|cell| self.warning_of_depth(record, cell));
        record.warnings.extend(warning);
    }

    fn warning_of_depth(&self, record: &Record, cell: usize) -> Option<String> {
        let choice = &record.candidates[cell];
        let deep = self
            .found
            .iter()
            .find(|deep| deep.label == choice.label.as_str());
        let measured = deep.map_or(context_of(choice.kld()?.depth), |deep| deep.depth);
        let at_ctx = record.settings.at_ctx;
        let remedy = match self.measurer {
            Some(_) => {
                "It is checked only as deep as the model, the memory and half the --corpus allow"
            }
            None => "Check it with --depth, or give --at-ctx without --no-depth-check",
        };
        let is_unknown =
            at_ctx > FAR_BEYOND * measured && !choice.results.has_the_references_logits();
        is_unknown.then(|| {
            format!(
                "the choice is for {at_ctx} tokens, but KLD was measured only to a depth of \
                 {measured}; damage can grow with depth. {remedy}"
            )
        })
    }
}

/// The last scored position predicts a chunk's last token, and positions start at 0.
fn context_of([_, last]: [usize; 2]) -> usize {
    last + 2
}
