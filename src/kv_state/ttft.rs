//! Time to the first new token, cold against restored from disk.

use super::file::{self, Header, Saved};
use super::{LiveCache, Runner};
use crate::failure::OrBroke;
use crate::generate::Engine;
use crate::llama::compatibility;
use crate::spec::Variant;
use crate::stats::{arg_max, median};
use anyhow::{Result, ensure};
use serde::Serialize;
use std::path::Path;
use std::time::Instant;

/// Restoring is quick, so it can afford more runs than were asked for.
const LEAST_RESTORED_RUNS: usize = 5;

/// The median times for one kind of cache and one length of prompt.
#[derive(Debug, Serialize)]
pub struct Row {
    /// The variant's title.
    pub kv: String,
    pub tokens: usize,
    pub state_bytes: u64,
    /// How many cold runs there were.
    pub runs: usize,
    pub cold_ms: f64,
    /// Reading the file, its checksum and all other checks included.
    pub restored_ms: f64,
    pub speedup: f64,
}

/// The runner's variant with K and V in each of the named types, or as it is if none is named.
pub fn variants(runner: &Runner, type_names: &[String]) -> Result<Vec<Variant>> {
    let mut variants = Vec::new();
    for name in type_names {
        let name = name.trim().to_lowercase();
        variants.push(runner.variant.with_cache_types(&name, &name));
    }
    if variants.is_empty() {
        variants.push(runner.variant.clone());
    }
    for variant in &variants {
        compatibility::check_native(&runner.file, variant)?;
    }
    Ok(variants)
}

/// Times each variant on a prompt of each length, which is cut from `text`.
pub fn measure(
    runner: &Runner,
    variants: &[Variant],
    text: &[u32],
    lengths: &[usize],
    runs: usize,
) -> Result<Vec<Row>> {
    ensure!(!text.is_empty(), "the prompt is empty; give it some text");
    let total_tokens = variants.len() * lengths.iter().sum::<usize>();
    let bar = crate::notice::work_bar("timing", total_tokens as u64);
    let mut rows = Vec::new();
    for variant in variants {
        for &length in lengths {
            let mut cache = runner.empty_cache(variant, length)?;
            // The time does not depend on the words, so a short text is repeated.
            let prompt: Vec<u32> = text.iter().copied().cycle().take(length).collect();
            rows.push(measure_one(&mut cache, &prompt, runs).or_broke()?);
            bar.inc(length as u64);
        }
    }
    Ok(rows)
}

fn measure_one(cache: &mut LiveCache, prompt: &[u32], runs: usize) -> Result<Row> {
    let folder = crate::disk::Scratch::new()?;
    let path = folder.path().join("state");
    // The first decode reads the weights in, which is no part of either time.
    decode_first_token(&mut cache.engine, &prompt[..1])?;

    let mut cold = vec![time_cold(&mut cache.engine, prompt)?];
    let state_bytes = save_all_but_last(cache, prompt, &path)?;
    for _ in 1..runs {
        cold.push(time_cold(&mut cache.engine, prompt)?);
    }
    let mut restored = Vec::new();
    for _ in 0..runs.max(LEAST_RESTORED_RUNS) {
        restored.push(time_restored(cache, prompt, &path)?);
    }

    let cold_ms = median(cold);
    let restored_ms = median(restored);
    Ok(Row {
        kv: cache.header.variant.title(),
        tokens: prompt.len(),
        state_bytes,
        runs,
        cold_ms,
        restored_ms,
        speedup: cold_ms / restored_ms,
    })
}

/// The state lacks the prompt's last token, so that both ways end by decoding something new.
fn save_all_but_last(cache: &mut LiveCache, prompt: &[u32], path: &Path) -> Result<u64> {
    let saved_tokens = &prompt[..prompt.len() - 1];
    decode_first_token(&mut cache.engine, saved_tokens)?;
    let header = Header {
        tokens: saved_tokens.to_vec(),
        ..cache.header.clone()
    };
    file::save(path, &header, &mut cache.engine)
}

fn time_cold(engine: &mut Engine, prompt: &[u32]) -> Result<f64> {
    engine.assume(Vec::new(), Vec::new());
    let started = Instant::now();
    decode_first_token(engine, prompt)?;
    Ok(milliseconds_since(started))
}

fn time_restored(cache: &mut LiveCache, prompt: &[u32], state: &Path) -> Result<f64> {
    let started = Instant::now();
    Saved::open(state)?.restore(&cache.header, &mut cache.engine)?;
    decode_first_token(&mut cache.engine, prompt)?;
    Ok(milliseconds_since(started))
}

fn decode_first_token(engine: &mut Engine, prompt: &[u32]) -> Result<u32> {
    engine.prefill(prompt, None, &mut |_| true)?;
    Ok(arg_max(engine.logits())?)
}

fn milliseconds_since(started: Instant) -> f64 {
    started.elapsed().as_secs_f64() * 1e3
}
