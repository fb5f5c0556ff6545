//! A whole conversion: check, choose the layers, copy the other weights, and encode the experts.

use super::calibration::CalibrationText;
use super::layerwise::Layerwise;
use super::layout::Layout;
use super::metadata::{self, ENCODER_VERSION};
use super::partial::{PartialOutput, Progress};
use super::{CHUNK_TOKENS, LayerFit, Needs, Options, Selection, Ternary, ranking, rest};
use crate::failure::Interrupted;
use crate::llama::layers::Stepper;
use crate::model::ModelFile;
use crate::model::gguf::Writer;
use crate::stats::closeness::Closeness;
use crate::weights::Resources;
use crate::wording::{count, size};
use crate::{disk, notice};
use anyhow::{Result, ensure};
use std::path::Path;

/// Ranking runs every layer once for each MoE layer before it, so it gets little text.
const RANKING_TOKENS: usize = 384;

/// Writes `target`: the source with ternary experts. An interrupted conversion resumes.
pub fn convert(
    source: &ModelFile,
    target: &Path,
    options: &Options,
    resources: Resources,
) -> Result<Ternary> {
    let layout = Layout::of(source, options)?;
    let needs = Needs::of(&layout, options, resources.threads)?;
    check_can_write(source, target, &needs, resources)?;

    // This can refuse the model, and so comes before all of it is read for its hash.
    let stepper = Stepper::open(source, CHUNK_TOKENS, resources.threads)?;
    let identity = options.identity(source)?;
    let text = CalibrationText::of(stepper.vocab(), options)?;
    let conversion = Conversion {
        output: PartialOutput::claim(target)?,
        layout,
        needs,
        selection: &options.selection,
        identity,
        text,
        threads: resources.threads,
    };
    match conversion.write(stepper) {
        Ok(written) => {
            conversion.output.commit(target)?;
            Ok(conversion.report(written, &ModelFile::open(target)?))
        }
        Err(error) => {
            // Only a run that was stopped from outside can do better next time.
            let can_resume = error.is::<Interrupted>() || error.is::<std::io::Error>();
            if !can_resume {
                conversion.output.discard();
            }
            Err(error)
        }
    }
}

/// Refuses a target that is the source, and a conversion that lacks memory or disk.
fn check_can_write(
    source: &ModelFile,
    target: &Path,
    needs: &Needs,
    resources: Resources,
) -> Result<()> {
    let partial = PartialOutput::path_for(target);
    for shard in &source.shards {
        ensure!(
            !disk::is_same_file(target, &shard.path) && !disk::is_same_file(&partial, &shard.path),
            "{} is the source itself; write the output elsewhere",
            target.display()
        );
    }
    ensure!(
        resources.ram.is_none_or(|ram| ram >= needs.memory_bytes),
        "converting needs {}MiB of memory, more than the RAM budget; raise it, or lower \
         --calibration-tokens or --threads",
        needs.memory_bytes.div_ceil(1 << 20)
    );
    disk::check_writable(target)?;
    let written_bytes = crate::sys::bytes_on_disk(&partial).unwrap_or(0);
    let missing_bytes = needs.output_bytes.saturating_sub(written_bytes);
    disk::check_free_space(target, missing_bytes, "the ternary model")
}

/// A conversion that has passed its checks and holds its output.
struct Conversion<'a> {
    layout: Layout<'a>,
    needs: Needs,
    selection: &'a Selection,
    identity: String,
    text: CalibrationText,
    threads: usize,
    output: PartialOutput,
}

/// What writing the whole output found.
struct Written {
    progress: Progress,
    /// The output's hidden state against the source's, after all layers.
    chain: Closeness,
}

impl Conversion<'_> {
    /// Writes whatever the output still lacks. `source` runs the source's layers.
    fn write(&self, mut source: Stepper) -> Result<Written> {
        let mut progress = self.resume_or_start(&mut source)?;
        let writer = Writer::start(
            &self.output.file,
            &metadata::of_output(&self.layout.source.metadata),
            self.layout.planned_tensors(&progress.chosen),
        )?;
        if !progress.rest_written {
            rest::write(&self.layout, &progress.chosen, &writer)?;
            progress.rest_written = true;
            self.output.save(&progress)?;
        }

        let partial = &self.output.path;
        let output = Stepper::open(&ModelFile::open(partial)?, CHUNK_TOKENS, self.threads)?;
        let mut layerwise = Layerwise::new(&self.layout, &writer, &self.text, source, output);
        self.write_layers(&mut layerwise, &mut progress)?;
        Ok(Written {
            progress,
            chain: layerwise.chain()?,
        })
    }

    fn resume_or_start(&self, source: &mut Stepper) -> Result<Progress> {
        if let Some(earlier) = self.output.earlier_progress(&self.identity) {
            let done = count(earlier.layers.len(), "converted layer");
            notice::note(format!("resuming after {done}"));
            return Ok(earlier);
        }
        self.output.start_over()?;

        let mut ranking = Vec::new();
        let mut preferred = self.layout.moe_layers();
        if self.must_rank() {
            let chunk = self.text.first_chunk();
            let tokens = &chunk[..chunk.len().min(RANKING_TOKENS)];
            ranking = ranking::rank(&self.layout, source, tokens)?;
            preferred = ranking.iter().map(|cost| cost.layer).collect();
        }
        Ok(Progress {
            identity: self.identity.clone(),
            chosen: self.layout.choose(self.selection, &preferred)?,
            ranking,
            ..Progress::default()
        })
    }

    /// Whether there is a choice to make: some layers but not all, and none by name.
    fn must_rank(&self) -> bool {
        let are_named = matches!(self.selection, Selection::Layers(_));
        !are_named && (1..self.needs.moe_layers).contains(&self.needs.ternary_layers)
    }

    /// Takes the text through every layer, and first encodes each layer that is still to do.
    fn write_layers(&self, layerwise: &mut Layerwise, progress: &mut Progress) -> Result<()> {
        let bar = notice::work_bar("converting layers", layerwise.layers() as u64);
        for layer in 0..layerwise.layers() {
            let to_do = progress.layers_to_do();
            let has_more_to_encode = to_do.last().is_some_and(|&last| last > layer);
            if to_do.first() == Some(&layer) {
                let fallback_experts = layerwise.encode(layer)?;
                if has_more_to_encode {
                    layerwise.advance_calibration(layer)?;
                }
                let closeness = layerwise.advance_held_out_measuring(layer)?;
                progress.layers.push(LayerFit {
                    layer,
                    closeness,
                    fallback_experts,
                });
                self.output.save(progress)?;
            } else {
                if has_more_to_encode {
                    layerwise.advance_calibration(layer)?;
                }
                layerwise.advance_held_out(layer)?;
            }
            bar.inc(1);
        }
        Ok(())
    }

    fn report(&self, written: Written, output: &ModelFile) -> Ternary {
        let Written { progress, chain } = written;
        let fallback_experts = progress.layers.iter().map(|fit| fit.fallback_experts).sum();
        Ternary {
            encoder_version: ENCODER_VERSION,
            experts_type: self.layout.kind.to_string(),
            devices: self.needs.devices.into(),
            bytes: output.weight_bytes(),
            source_bytes: self.layout.source.weight_bytes(),
            bits_per_weight: output.bits_per_weight(),
            moe_layers: self.needs.moe_layers,
            calibration_tokens: self.text.tokens(),
            fallback_experts,
            warnings: self.warnings(&progress.chosen, fallback_experts, output),
            ranking: progress.ranking,
            layers: progress.layers,
            chain,
        }
    }

    fn warnings(
        &self,
        chosen: &[usize],
        fallback_experts: usize,
        output: &ModelFile,
    ) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.text.shortage.clone());
        if fallback_experts > 0 {
            warnings.push(format!(
                "the calibration text seldom reached {}, which got the plain encoder; raise \
                 --calibration-tokens",
                count(fallback_experts, "expert")
            ));
        }
        if chosen.is_empty() {
            let size = size(output.weight_bytes());
            warnings.push(format!("no layer was converted; the model takes {size}"));
        }
        warnings.extend(self.layout.unfit_for_rest(chosen));
        if self.layout.source.is_quantized() {
            warnings.push(
                "the source is itself quantized, so the figures leave out what that already cost"
                    .into(),
            );
        }
        warnings
    }
}
