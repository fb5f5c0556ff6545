//! How fast ternary experts run: measured on llama.cpp's kernels, and projected for a model that must be paged.

use super::layout::Layout;
use super::{Options, Resources};
use crate::generate::{self, Engine, Generated};
use crate::llama::kernel_timing::{ExpertShape, microseconds};
use crate::llama::pager;
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;

const HIT_RATES: [f64; 7] = [0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0];
const DECODED_TOKENS: usize = 96;

/// In bytes a second. What is not given is measured here.
#[derive(Clone, Copy)]
pub struct Machine {
    pub memory_bandwidth: Option<f64>,
    pub link_bandwidth: Option<f64>,
    pub prefetch_accuracy: f64,
}

#[derive(Debug, Serialize)]
pub struct Timing {
    pub experts_type: String,
    pub expert_us: f64,
    /// One token through every MoE layer's experts.
    pub chain_us: f64,
    /// Of the whole model, where there is one to run.
    pub decode_tokens_per_s: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Projected {
    pub hit_rate: f64,
    pub tokens_per_s: f64,
    pub overlapped_tokens_per_s: f64,
}

#[derive(Debug, Serialize)]
pub struct Paged {
    pub measured_tokens_per_s: f64,
    /// At the hit rate that the pager really got.
    pub projection: Projected,
}

#[derive(Debug, Serialize)]
pub struct Speeds {
    pub source: Timing,
    pub ternary: Timing,
    pub memory_bandwidth: f64,
    pub link_bandwidth: f64,
    pub prefetch_accuracy: f64,
    /// Worked out, not measured.
    pub projection: Vec<Projected>,
    pub paged: Option<Paged>,
}

/// `converted` is the ternary model, if it exists. `source` may be a header alone.
pub fn measure(
    source: &ModelFile,
    converted: Option<&ModelFile>,
    options: &Options,
    machine: Machine,
    resources: Resources,
) -> Result<Speeds> {
    let layout = Layout::of(source, options)?;
    let tensors = layout
        .layers
        .values()
        .next()
        .context("there are no experts")?;
    let (down, layers, used) = (
        tensors[tensors.len() - 1],
        layout.layers.len(),
        layout.experts_used(),
    );
    let timing = |types, model: Option<&ModelFile>| {
        let shape = ExpertShape {
            width: down.shape[1],
            hidden: down.shape[0],
            types,
        };
        let decode_tokens_per_s = model
            .map(|model| decode(model, None, None, resources.threads))
            .transpose()?
            .and_then(|generated| generated.decode_tokens_per_s);
        let (expert_us, chain_us) = (
            microseconds(shape, 1, 1, resources.threads)?,
            microseconds(shape, layers, used, resources.threads)?,
        );
        anyhow::Ok(Timing {
            experts_type: types[0].to_string(),
            expert_us,
            chain_us,
            decode_tokens_per_s,
        })
    };
    let fits = |model: &&ModelFile| pager::shortage(model.weight_bytes()).is_none();
    let source_types = [tensors[0], down].map(|tensor| tensor.kind().unwrap_or(layout.kind));
    let (source_timing, ternary) = (
        timing(source_types, converted.and(Some(source)).filter(fits))?,
        timing([layout.kind; 2], converted.filter(fits))?,
    );

    let chosen = layout.choose(&options.selection, &layout.all())?;
    let planned: Vec<_> = converted.map_or_else(
        || {
            source
                .tensors()
                .map(|tensor| layout.planned(tensor, &chosen))
                .collect()
        },
        |model| model.tensors().cloned().collect(),
    );
    // Only one row of the embedding is read, unless it is also the output's matrix.
    let is_untied = planned.iter().any(|tensor| tensor.name == "output.weight");
    let dense_bytes: u64 = planned
        .iter()
        .filter(|tensor| {
            !(tensor.is_routed_experts() || (is_untied && tensor.name == "token_embd.weight"))
        })
        .map(|tensor| tensor.bytes)
        .sum();
    let slices: Vec<u64> = planned
        .iter()
        .filter(|tensor| tensor.is_routed_experts())
        .map(|tensor| tensor.bytes / tensor.shape[2].max(1))
        .collect();
    anyhow::ensure!(
        !slices.is_empty(),
        "the output is a dense model, not this conversion; choose another -o"
    );
    let routed_bytes = (slices.iter().sum::<u64>() * used as u64) as f64;
    let memory_bandwidth = machine.memory_bandwidth.unwrap_or_else(memory_bandwidth);
    let link_bandwidth = machine.link_bandwidth.map_or_else(
        || {
            pager::disk_bandwidth(
                converted.unwrap_or(source).path(),
                slices.iter().sum::<u64>() / slices.len() as u64,
            )
        },
        Ok,
    )?;
    let share = chosen.len() as f64 / layers as f64;
    let resident_s = match (machine.memory_bandwidth, ternary.decode_tokens_per_s) {
        (Some(bandwidth), _) => (dense_bytes as f64 + routed_bytes) / bandwidth,
        (None, Some(measured)) => measured.recip(),
        (None, None) => {
            dense_bytes as f64 / memory_bandwidth
                + (share * ternary.chain_us + (1.0 - share) * source_timing.chain_us) / 1e6
        }
    };
    let project = |hit_rate| {
        projected(
            resident_s,
            routed_bytes / link_bandwidth,
            hit_rate,
            machine.prefetch_accuracy,
        )
    };
    let paged = converted
        .filter(|_| cfg!(target_os = "linux"))
        .map(|model| {
            decode(
                model,
                Some(resources.ram.unwrap_or(1 << 50)),
                resources.ram.is_none().then_some(0.5),
                resources.threads,
            )
        })
        .transpose()?;
    Ok(Speeds {
        source: source_timing,
        ternary,
        memory_bandwidth,
        link_bandwidth,
        prefetch_accuracy: machine.prefetch_accuracy,
        projection: HIT_RATES.map(project).into(),
        paged: paged.and_then(|paged| {
            Some(Paged {
                measured_tokens_per_s: paged.decode_tokens_per_s?,
                projection: project(paged.hit_rate?),
            })
        }),
    })
}

/// `load_s` is the time to load all of a token's experts. Misses that were foreseen load while the token computes.
fn projected(resident_s: f64, load_s: f64, hit_rate: f64, accuracy: f64) -> Projected {
    let missed_s = (1.0 - hit_rate) * load_s;
    Projected {
        hit_rate,
        tokens_per_s: (resident_s + missed_s).recip(),
        overlapped_tokens_per_s: (resident_s.max(accuracy * missed_s)
            + (1.0 - accuracy) * missed_s)
            .recip(),
    }
}

/// Sampled, since a damaged model that is decoded greedily repeats itself and so always finds its experts cached.
fn decode(
    model: &ModelFile,
    ram: Option<u64>,
    cached_share: Option<f64>,
    threads: usize,
) -> Result<Generated> {
    let mut file_variant = Variant::default().on_cpu();
    file_variant.placement.ram = ram;
    let mut engine = Engine::on(
        &crate::llama::Model::open(model, &file_variant)?,
        &file_variant,
        crate::llama::Shape::single(256, 1, threads),
    )?;
    if let Some((pager, share)) = engine.context.model().pager().zip(cached_share) {
        pager.borrow_mut().limit_to_share(share);
    }
    let prompt = engine
        .vocab()
        .document(&crate::input::corpus::embedded_text(), false)?;
    let sampling = generate::Sampling {
        temperature: 1.0,
        top_k: 40,
        ..Default::default()
    };
    engine.generate(
        &prompt[..64],
        &generate::Options {
            max_tokens: Some(DECODED_TOKENS),
            ignore_end: true,
            sampling,
            ..Default::default()
        },
        &mut |_| true,
    )
}

fn memory_bandwidth() -> f64 {
    let words = vec![1u64; 32 << 20];
    let pass = |_| {
        let started = std::time::Instant::now();
        std::hint::black_box(
            std::hint::black_box(&words)
                .par_chunks(1 << 20)
                .map(|part| part.iter().sum::<u64>())
                .sum::<u64>(),
        );
        size_of_val(&words[..]) as f64 / started.elapsed().as_secs_f64()
    };
    crate::stats::median((0..7).map(pass).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_foreseen_misses_overlap() {
        let [perfect, half, none] =
            [1.0, 0.5, 0.0].map(|accuracy| super::projected(0.01, 0.08, 0.875, accuracy));
        assert_eq!(
            [
                perfect.tokens_per_s,
                perfect.overlapped_tokens_per_s,
                half.overlapped_tokens_per_s.round(),
                none.overlapped_tokens_per_s
            ],
            [50.0, 100.0, 67.0, 50.0]
        );
    }
}
