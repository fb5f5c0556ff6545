//! Time to the first new token, cold against restored from disk.

use super::file::{self, Header, Saved};
use crate::generate::Engine;
use crate::stats::{arg_max, median};
use anyhow::Result;
use serde::Serialize;
use std::time::Instant;

#[derive(Debug, Serialize)]
pub struct Row {
    pub kv: String,
    pub tokens: usize,
    pub state_bytes: u64,
    pub runs: usize,
    pub cold_ms: f64,
    /// Reading the file, its checksum and all other checks included.
    pub restored_ms: f64,
    pub speedup: f64,
}

/// The state holds all of the prompt but its last token, so that both ways end by decoding something new.
pub fn measure(engine: &mut Engine, ours: &Header, prompt: &[u32], runs: usize) -> Result<Row> {
    let folder = crate::disk::Scratch::new()?;
    let (path, start) = (folder.path().join("state"), &prompt[..prompt.len() - 1]);
    let (mut cold, mut restored, mut state_bytes) = (Vec::new(), Vec::new(), 0);
    let first_token = |engine: &mut Engine, tokens: &[u32]| {
        engine
            .prefill(tokens, None, &mut |_| true)
            .and_then(|_| Ok(arg_max(engine.logits())?))
    };
    // The first decode reads the weights in, which is no part of either.
    first_token(engine, &prompt[..1])?;
    for run in 0..runs {
        engine.assume(Vec::new(), Vec::new());
        let started = Instant::now();
        first_token(engine, prompt)?;
        cold.push(started.elapsed().as_secs_f64() * 1e3);
        if run == 0 {
            first_token(engine, start)?;
            state_bytes = file::save(
                &path,
                &Header {
                    tokens: start.to_vec(),
                    ..ours.clone()
                },
                engine,
            )?;
        }
    }
    // Restoring is quick, so it can afford more runs.
    for _ in 0..runs.max(5) {
        let started = Instant::now();
        Saved::open(&path)?.restore(ours, engine)?;
        first_token(engine, prompt)?;
        restored.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let (cold_ms, restored_ms) = (median(cold), median(restored));
    Ok(Row {
        kv: ours.variant.title(),
        tokens: prompt.len(),
        state_bytes,
        runs,
        cold_ms,
        restored_ms,
        speedup: cold_ms / restored_ms,
    })
}
