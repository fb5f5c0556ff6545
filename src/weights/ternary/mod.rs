//! Re-encodes the routed experts of a mixture-of-experts model as -1, 0 and +1. It only encodes; scoring is the harness's.

mod calibration;
mod conversion;
pub mod encoder;
mod layout;
mod options;
mod outcome;
pub use outcome::{LayerCost, LayerFit, Ternary};
mod ranking;
mod samples;
pub mod speed;

pub use options::{DEFAULT_TOKENS, Options, Resources, Selection};

use crate::llama::layers::Stepper;
use crate::model::ModelFile;
use crate::model::gguf::Writer;
use crate::stats::closeness::Closeness;
use crate::wording::{count, size};
use crate::{disk, notice};
use anyhow::{Context, Result, ensure};
use conversion::Conversion;
use layout::Layout;
use options::ENCODER_VERSION;
use serde::{Deserialize, Serialize};
use std::path::Path;

const CHUNK_TOKENS: usize = 512;
const RANKING_TOKENS: usize = 384;

/// Kept beside the unfinished output, and written only once what it describes is on disk.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    identity: String,
    ranking: Vec<LayerCost>,
    chosen: Vec<usize>,
    rest_written: bool,
    layers: Vec<LayerFit>,
}

#[derive(Debug, Serialize)]
pub struct Needs {
    pub moe_layers: usize,
    pub ternary_layers: usize,
    pub output_bytes: u64,
    pub memory_bytes: u64,
    pub devices: &'static str,
}

/// From the header alone. Where a ranking will choose the layers, the first ones stand in for them.
pub fn needs(source: &ModelFile, options: &Options, threads: usize) -> Result<Needs> {
    let layout = Layout::of(source, options)?;
    let chosen = layout.choose(&options.selection, &layout.all())?;
    Ok(Needs {
        moe_layers: layout.layers.len(),
        ternary_layers: chosen.len(),
        output_bytes: layout.output_bytes(&chosen),
        memory_bytes: layout.memory_bytes(options.calibration_tokens, threads),
        devices: options.kind()?.1,
    })
}

pub fn convert(
    source: &ModelFile,
    target: &Path,
    options: &Options,
    resources: Resources,
) -> Result<Ternary> {
    let (layout, needs) = (
        Layout::of(source, options)?,
        needs(source, options, resources.threads)?,
    );
    let (partial, progress_file) = (
        target.with_added_extension("partial"),
        target.with_added_extension("resume"),
    );
    let overwrites = source.shards.iter().any(|shard| {
        [target, &partial]
            .iter()
            .any(|path| disk::is_same_file(path, &shard.path))
    });
    ensure!(
        !overwrites,
        "{} is the source itself; write the output elsewhere",
        target.display()
    );
    ensure!(
        resources.ram.is_none_or(|ram| ram >= needs.memory_bytes),
        "converting needs {}MiB of memory, more than the RAM budget; raise it, or lower --calibration-tokens or --threads",
        needs.memory_bytes.div_ceil(1 << 20)
    );
    disk::check_writable(target)?;
    disk::check_free_space(
        target,
        needs.output_bytes.saturating_sub(
            std::fs::metadata(&partial).map_or(0, |meta| crate::sys::bytes_on_disk(&meta)),
        ),
        "the ternary model",
    )?;

    let identity = options.identity(source)?;
    let mut stepper = Stepper::open(source, CHUNK_TOKENS, resources.threads)?;
    let (chunks, mut warnings) = calibration::chunks(stepper.vocab(), options)?;
    let file = std::fs::OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(&partial)
        .with_context(|| format!("cannot write {}", partial.display()))?;
    ensure!(
        disk::claim(&file),
        "another conversion is writing {}; wait for it, or choose another output",
        target.display()
    );
    let earlier = disk::text::read_json::<Progress>(&progress_file, 1 << 24)
        .ok()
        .filter(|earlier| {
            earlier.identity == identity && file.metadata().is_ok_and(|meta| meta.len() > 0)
        });
    let save = |progress: &Progress| {
        file.sync_data()
            .map_err(Into::into)
            .and_then(|()| disk::write(&progress_file, serde_json::to_vec(progress)?))
    };

    let run = || {
        let mut progress = match earlier {
            Some(earlier) => {
                notice::note(format!(
                    "resuming after {}",
                    count(earlier.layers.len(), "converted layer")
                ));
                earlier
            }
            None => {
                // Another conversion's progress must not outlive its data.
                save(&Progress::default())?;
                file.set_len(0)?;
                let must_rank = !matches!(options.selection, Selection::Layers(_))
                    && (1..needs.moe_layers).contains(&needs.ternary_layers);
                let ranking = if must_rank {
                    ranking::rank(
                        &layout,
                        &mut stepper,
                        &chunks[0][..chunks[0].len().min(RANKING_TOKENS)],
                    )?
                } else {
                    Vec::new()
                };
                let preferred = if must_rank {
                    ranking.iter().map(|cost| cost.layer).collect()
                } else {
                    layout.all()
                };
                Progress {
                    identity,
                    chosen: layout.choose(&options.selection, &preferred)?,
                    ranking,
                    ..Progress::default()
                }
            }
        };
        let mut metadata = source.metadata.clone();
        metadata
            .0
            .retain(|(key, _)| !key.starts_with("split.") && key != "general.file_type");
        metadata.set("refract.ternary.encoder_version", ENCODER_VERSION);
        let writer = Writer::start(
            &file,
            &metadata,
            source
                .tensors()
                .map(|tensor| layout.planned(tensor, &progress.chosen))
                .collect(),
        )?;
        if !progress.rest_written {
            conversion::write_rest(&layout, &progress.chosen, &writer)?;
            progress.rest_written = true;
            save(&progress)?;
        }
        let calibration = &chunks[..chunks.len() - 1];
        let calibration_tokens = calibration.iter().map(Vec::len).sum::<usize>();
        let texts = [calibration::openings(stepper.vocab(), calibration), chunks].concat();
        let mut conversion = Conversion::start(
            &layout,
            &writer,
            &partial,
            stepper,
            texts,
            resources.threads,
        )?;
        let bar = notice::work_bar("converting layers", conversion.layers() as u64);
        for layer in 0..conversion.layers() {
            let to_do = &progress.chosen[progress.layers.len().min(progress.chosen.len())..];
            let fallback_experts = (to_do.first() == Some(&layer))
                .then(|| conversion.encode(layer))
                .transpose()?;
            if let Some(fit) =
                conversion.advance(layer, fallback_experts, to_do.last() > Some(&layer))?
            {
                progress.layers.push(fit);
                save(&progress)?;
            }
            bar.inc(1);
        }
        anyhow::Ok((progress, calibration_tokens, conversion.chain()?))
    };
    let (progress, calibration_tokens, chain) = run().inspect_err(|error| {
        // Only a run that was stopped from outside can do better next time.
        if !error.is::<crate::failure::Interrupted>() && !error.is::<std::io::Error>() {
            let _ = (
                std::fs::remove_file(&partial),
                std::fs::remove_file(&progress_file),
            );
        }
    })?;
    file.sync_data()?;
    std::fs::rename(&partial, target)
        .with_context(|| format!("cannot write {}", target.display()))?;
    std::fs::remove_file(&progress_file)?;

    let (output, fallback_experts) = (
        ModelFile::open(target)?,
        progress.layers.iter().map(|fit| fit.fallback_experts).sum(),
    );
    warnings.extend((fallback_experts > 0).then(|| {
        format!(
            "the calibration text seldom reached {}, which got the plain encoder; raise --calibration-tokens",
            count(fallback_experts, "expert")
        )
    }));
    warnings.extend(progress.chosen.is_empty().then(|| {
        format!(
            "no layer was converted; the model takes {}",
            size(output.weight_bytes())
        )
    }));
    warnings.extend(layout.unfit_for_rest(&progress.chosen));
    warnings.extend(source.is_quantized().then(|| {
        "the source is itself quantized, so the figures leave out what that already cost".into()
    }));
    Ok(Ternary {
        encoder_version: ENCODER_VERSION,
        experts_type: layout.kind.to_string(),
        devices: needs.devices.into(),
        bytes: output.weight_bytes(),
        source_bytes: source.weight_bytes(),
        bits_per_weight: output.bits_per_weight(),
        moe_layers: needs.moe_layers,
        calibration_tokens,
        fallback_experts,
        ranking: progress.ranking,
        layers: progress.layers,
        chain,
        warnings,
    })
}

#[derive(Debug, Serialize)]
pub struct Sampled {
    pub layer: usize,
    pub expert: u64,
    /// Of the weights themselves, by the plain encoder.
    #[serde(flatten)]
    pub closeness: Closeness,
    pub encode_ms: f64,
}

/// Encodes some experts, spread over the layers, and writes nothing.
pub fn sample(source: &ModelFile, options: &Options, count: usize) -> Result<Vec<Sampled>> {
    let layout = Layout::of(source, options)?;
    let all: Vec<(usize, u64)> = layout
        .layers
        .iter()
        .flat_map(|(&layer, tensors)| (0..tensors[0].shape[2]).map(move |expert| (layer, expert)))
        .collect();
    let count = count.min(all.len());
    (0..count)
        .map(|index| {
            crate::interrupt::check()?;
            let (layer, expert) = all[(2 * index + 1) * all.len() / (2 * count)];
            let weights = layout.layers[&layer]
                .iter()
                .map(|tensor| layout.expert(tensor, expert))
                .collect::<Result<Vec<_>>>()?
                .concat();
            let started = std::time::Instant::now();
            let bytes = layout
                .kind
                .encode(&encoder::plain(&weights, layout.kind.block()))?;
            let encode_ms = started.elapsed().as_secs_f64() * 1e3;
            Ok(Sampled {
                layer,
                expert,
                closeness: Closeness::between(&weights, &layout.kind.decode(&bytes)?)
                    .context("an expert is all zero")?,
                encode_ms,
            })
        })
        .collect()
}
