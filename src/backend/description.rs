//! From llama.cpp's log to what really ran, with a warning for each setting that had no effect.

use super::{Description, DeviceMemory, Effective, KvBytes};
use crate::llama::LoadReport;
use crate::llama::ROOM_STEP;
use crate::llama::cache_kind::{CacheKind, has_compressed_cache};
use crate::llama::memory::{Footprint, Holding};
use crate::llama::readback::{Readback, Section};
use crate::model::ModelFile;
use crate::spec::{RecordedSpec, Variant};
use crate::wording::without_home;
use anyhow::Result;
use std::fs::File;
use std::path::PathBuf;

/// What llama-server takes beside its model and context: this much, and this for each token of the
/// vocabulary. The benchmark `server` holds the total against its resident size.
const SERVER_BYTES: u64 = 40 << 20;
const SERVER_BYTES_PER_TOKEN: u64 = 300;

/// What a backend saw when it started a variant.
pub struct Observed<'a> {
    pub model: &'a ModelFile,
    pub variant: &'a Variant,
    pub at_ctx: usize,
    pub load: &'a LoadReport,
    /// Of a context of `at_ctx` tokens.
    pub readback: &'a Readback,
    /// Of the largest context that it could try, since sizes are logged in rounded MiB.
    pub largest_readback: &'a Readback,
    /// With a context of `at_ctx` tokens, if it is known.
    pub footprint: Option<Footprint>,
    /// What computes beside any GPU, each as `name: description`.
    pub host_devices: Vec<String>,
    /// With the fields on attention, repacking and the build filled in.
    pub machine: Effective,
}

impl Observed<'_> {
    pub fn describe(self) -> Result<Description> {
        let unread_warning = self.unread_size();
        let sections = &self.readback.sections;
        let cache = sections.iter().find(|section| !section.is_empty);
        let mut effective = Effective {
            ctk: cache.map(|cache| cache.k_type.clone()),
            ctv: cache.map(|cache| cache.v_type.clone()),
            flash_attention: self.readback.flash_attention,
            k_rotated: cache.and_then(|cache| self.is_rotated(cache.k_rotation)),
            v_rotated: cache.and_then(|cache| self.is_rotated(cache.v_rotation)),
            model_path: without_home(&self.model.path().to_string_lossy()),
            model_sha256: self.model.hash()?,
            file_bytes: Some(self.model.file_bytes()),
            weight_bytes: self.model.weight_bytes(),
            bits_per_weight: self.model.bits_per_weight(),
            kv_bytes: self.kv_bytes(),
            buffer_bytes: self
                .readback
                .buffer_bytes()
                .filter(|_| unread_warning.is_none()),
            memory: self.memory(),
            device: self.devices().join("; "),
            gpu_layers: self.load.gpu_layers,
            layers: self.load.layers,
            micro_batch: self.variant.micro_batch(),
            spec: RecordedSpec::of(self.variant),
            ..self.machine
        };
        effective.memory_bytes = self
            .variant
            .placement
            .ram
            .or(effective.unpaged_bytes(self.at_ctx));
        let mut warnings = surprises(self.variant, &effective);
        if self.variant.placement.assumes_gpu() && self.load.gpus.is_empty() {
            warnings.push("no layer is on a GPU, so the offload settings had no effect".into());
        }
        warnings.extend(unread_warning);
        Ok(Description {
            warnings,
            effective: Some(effective),
            server: None,
            streamed_bytes: None,
        })
    }

    /// Whether a rotation of the size in the log takes place.
    fn is_rotated(&self, logged_size: Option<u32>) -> Option<bool> {
        let sections = &self.readback.sections;
        let kind = CacheKind {
            is_mla: self.model.is_mla(),
            has_window: sections.iter().any(|section| section.is_window),
            is_compressed: has_compressed_cache(self.model),
            is_hybrid: self.readback.has_recurrent_layers,
        };
        Some(logged_size? > 0 && kind.is_rotation_applied())
    }

    fn devices(&self) -> Vec<String> {
        let gpus = self.load.gpus.iter();
        let named = gpus.map(|gpu| format!("{}: {}", gpu.name, gpu.description));
        named.chain(self.host_devices.clone()).collect()
    }

    /// Empty if it is not known.
    fn memory(&self) -> Vec<DeviceMemory> {
        let Some(footprint) = &self.footprint else {
            return Vec::new();
        };
        let tokens = self.model.vocabulary().len() as u64;
        let server_bytes = SERVER_BYTES + SERVER_BYTES_PER_TOKEN * tokens;
        let mut memory = vec![device_memory(
            DeviceMemory::HOST,
            footprint.host,
            server_bytes,
        )];
        for (gpu, &holding) in &footprint.gpus {
            memory.push(device_memory(gpu, holding, 0));
        }
        memory
    }

    fn unread_size(&self) -> Option<String> {
        let mut lines = self.load.unread.iter().chain(&self.readback.unread);
        Some(format!(
            "its memory is not stated, since this line of llama.cpp's log was not understood: {}",
            lines.next()?
        ))
    }

    fn kv_bytes(&self) -> Option<KvBytes> {
        if !self.readback.unread.is_empty() || !self.largest_readback.unread.is_empty() {
            return None;
        }
        let Readback {
            sections,
            recurrent_bytes,
            ..
        } = self.readback;
        if sections.is_empty() && *recurrent_bytes == 0 {
            return None;
        }
        let windows = sections.iter().filter(|section| section.is_window);
        let window_bytes: u64 = windows.map(|section| section.bytes as u64).sum();
        let per_token: f64 = growing(self.largest_readback)
            .map(Section::bytes_per_token)
            .sum();
        Some(KvBytes {
            fixed: recurrent_bytes + window_bytes + self.spare_cell_bytes(),
            per_token: per_token.round() as u64,
        })
    }

    /// A compressed cache has its cells in whole steps too, and so has more than `at_ctx` fills.
    fn spare_cell_bytes(&self) -> u64 {
        let tokens = self.at_ctx.next_multiple_of(ROOM_STEP) as u64;
        let mut bytes = 0.0;
        for (section, largest) in growing(self.readback).zip(growing(self.largest_readback)) {
            if section.tokens_per_cell > 1 {
                let room = section.cells.saturating_mul(section.tokens_per_cell);
                bytes += room.saturating_sub(tokens) as f64 * largest.bytes_per_token();
            }
        }
        bytes.round() as u64
    }
}

fn device_memory(device: &str, holding: Holding, program_bytes: u64) -> DeviceMemory {
    DeviceMemory {
        device: device.into(),
        total_bytes: holding.total() + program_bytes,
        weight_bytes: holding.weights,
        kv_bytes: holding.caches,
        buffer_bytes: holding.buffers,
        program_bytes,
    }
}

/// The sections whose size follows the context's.
fn growing(readback: &Readback) -> impl Iterator<Item = &Section> {
    let sections = readback.sections.iter();
    sections.filter(|section| !section.is_window)
}

fn surprises(variant: &Variant, effective: &Effective) -> Vec<String> {
    let cache = &variant.cache;
    let mut warnings = Vec::new();
    warnings.extend(other_cache_type(
        "K",
        &cache.k_type,
        effective.ctk.as_deref(),
    ));
    warnings.extend(other_cache_type(
        "V",
        &cache.v_type,
        effective.ctv.as_deref(),
    ));
    if effective.flash_attention == Some(!cache.flash_attention) {
        warnings.push("llama.cpp overrode the flash attention setting for this model".into());
    }
    let wants_f32 = cache.k_type == "f32" || cache.v_type == "f32";
    if wants_f32 && effective.flash_attention == Some(true) {
        warnings.push(
            "flash attention casts an f32 cache to f16 before using it; \
             add fa=off to measure f32"
                .into(),
        );
    }
    if effective.attention_fell_back {
        let remedy = if *cache == variant.with_plain_cache().cache {
            "fa=off keeps it on the GPU"
        } else {
            "try q8_0, q4_0 or f16 for K and V"
        };
        warnings.push(format!(
            "the GPU has no flash attention kernel for this cache type and head size, so attention \
             runs on the CPU, which is slow; {remedy}"
        ));
    }
    warnings
}

fn other_cache_type(side: &str, asked: &str, made: Option<&str>) -> Option<String> {
    match made {
        Some(made) if made != asked => Some(format!(
            "the {side} cache was asked to be {asked}, but llama.cpp made it {made}"
        )),
        None if asked != "f16" => Some(format!(
            "llama.cpp reported no {side} cache, so {asked} may have had no effect"
        )),
        _ => None,
    }
}

/// A build can only read a variable whose name is a C string in one of its files.
pub fn reads_variable(files: &[PathBuf], name: &str) -> Result<bool> {
    let c_string = regex::bytes::Regex::new(&format!(r"{}\x00", regex::escape(name)))?;
    for path in files {
        let bytes = crate::sys::map(&File::open(path)?)?;
        if c_string.is_match(&bytes) {
            return Ok(true);
        }
    }
    Ok(false)
}
