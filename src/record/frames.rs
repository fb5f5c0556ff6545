//! The record as polars frames: by variant, by chunk, by prompt and by token.

use super::{Candidate, Effective, Kld, Record, Trajectory};
use crate::document::frame::{Columns, Frame};
use crate::spec::settings::AxisName;
use anyhow::Result;

/// The candidates, and then the floor.
fn sides(record: &Record) -> impl Iterator<Item = &Candidate> {
    record.candidates.iter().chain(&record.floor)
}

pub fn variants(record: &Record) -> Result<Frame> {
    type Row<'a> = (usize, &'a Candidate);
    fn effective<'a>(row: &Row<'a>) -> Option<&'a Effective> {
        row.1.effective.as_ref()
    }
    fn kld<'a>(row: &Row<'a>) -> Option<&'a Kld> {
        row.1.kld.ok().filter(|_| row.1.is_ok())
    }
    fn trajectory<'a>(row: &Row<'a>) -> Option<&'a Trajectory> {
        row.1.trajectory.ok().filter(|_| row.1.is_ok())
    }
    let front = super::pareto::front(&record.candidates);
    let rows: Vec<Row> = sides(record).enumerate().collect();
    let mut columns = Columns::of(&rows)
        .with("name", |row| row.1.name.clone())
        .with("label", |row| row.1.label.clone())
        .with("group", |row| row.1.group.clone())
        .with("is_floor", |row| row.0 >= record.candidates.len())
        .with("status", |row| row.1.status.name().to_string())
        .with("reason", |row| row.1.reason.clone())
        .with("ctk", |row| effective(row)?.ctk.clone())
        .with("ctv", |row| effective(row)?.ctv.clone())
        .with("memory_bytes", |row| row.1.memory_bytes())
        .with("weight_bytes", |row| Some(effective(row)?.weight_bytes))
        .with("bits_per_weight", |row| {
            Some(effective(row)?.bits_per_weight)
        })
        .with("kv_bytes", |row| {
            Some(effective(row)?.kv_bytes?.at(record.settings.at_ctx))
        })
        .with("buffer_bytes", |row| effective(row)?.buffer_bytes)
        .with("pareto", |row| front.get(row.0).copied().unwrap_or(false))
        .with("chunks", |row| Some(kld(row)?.chunks as u64))
        .with("tokens", |row| Some(kld(row)?.tokens as u64))
        .estimate("kld", |row| Some(kld(row)?.mean))
        .estimate("floor_multiple", |row| kld(row)?.floor_multiple)
        .estimate("kld_median", |row| Some(kld(row)?.median))
        .estimate("kld_p99", |row| Some(kld(row)?.p99))
        .estimate("kld_p999", |row| Some(kld(row)?.p999))
        .with("kld_max", |row| Some(kld(row)?.max.value))
        .estimate("ppl", |row| Some(kld(row)?.ppl))
        .estimate("ppl_ratio", |row| Some(kld(row)?.ppl_ratio))
        .estimate("same_top_pct", |row| Some(kld(row)?.same_top_pct))
        .estimate("rms_dp_pct", |row| Some(kld(row)?.rms_dp_pct))
        .estimate("decode_kld", |row| trajectory(row)?.mean_kld)
        .estimate("full_match_pct", |row| {
            Some(trajectory(row)?.full_match_pct)
        });
    for axis in AxisName::ALL {
        columns = columns.estimate(&format!("{}_score", axis.name()), |row| {
            row.1.score(axis).filter(|_| row.1.is_ok())
        });
    }
    columns
        .estimate("composite", |row| row.1.composite)
        .with("band", |row| row.1.band.map(|band| band.name().to_string()))
        .estimate("prefill_tokens_per_s", |row| {
            Some(row.1.speed.as_ref()?.prefill_tokens_per_s)
        })
        .estimate("decode_tokens_per_s", |row| {
            Some(row.1.speed.as_ref()?.decode_tokens_per_s)
        })
        .frame()
}

/// The frames below the variants that have any rows, with their names.
pub fn details(record: &Record) -> Result<Vec<(&'static str, Frame)>> {
    let klds = || sides(record).filter_map(|side| Some((side, side.kld.ok()?)));
    let chunks: Vec<_> = klds()
        .flat_map(|(side, kld)| kld.per_chunk.iter().map(move |chunk| (side, chunk)))
        .collect();
    let chunks = Columns::of(&chunks)
        .with("name", |row| row.0.name.clone())
        .with("label", |row| row.0.label.clone())
        .with("chunk", |row| row.1.chunk as u64)
        .with("tokens_hash", |row| row.1.tokens_hash.clone())
        .with("tokens", |row| row.1.tokens as u64)
        .with("kld", |row| row.1.kld)
        .with("kld_max", |row| row.1.max_kld)
        .with("nll", |row| row.1.nll)
        .with("nll_reference", |row| row.1.nll_reference)
        .with("same_top_pct", |row| row.1.same_top_pct);

    let prompts: Vec<_> = sides(record)
        .flat_map(|side| {
            side.trajectory
                .ok()
                .into_iter()
                .flat_map(move |trajectory| {
                    trajectory
                        .per_prompt
                        .iter()
                        .map(move |prompt| (side, prompt))
                })
        })
        .collect();
    let prompts = Columns::of(&prompts)
        .with("name", |row| row.0.name.clone())
        .with("label", |row| row.0.label.clone())
        .with("id", |row| row.1.id.clone())
        .with("category", |row| row.1.category.clone())
        .with("prompt", |row| row.1.prompt.clone())
        .with("reference_steps", |row| row.1.reference_steps as u64)
        .with("agreeing_steps", |row| row.1.agreeing_steps as u64)
        .with("decode_kld", |row| row.1.mean_kld)
        .with("reference_token", |row| {
            Some(row.1.divergence.as_ref()?.reference_token.clone())
        })
        .with("candidate_token", |row| {
            Some(row.1.divergence.as_ref()?.candidate_token.clone())
        });

    let tokens: Vec<_> = klds()
        .flat_map(|(side, kld)| {
            kld.per_token
                .iter()
                .flatten()
                .map(move |token| (side, token))
        })
        .collect();
    let tokens = Columns::of(&tokens)
        .with("name", |row| row.0.name.clone())
        .with("label", |row| row.0.label.clone())
        .with("chunk", |row| row.1.chunk as u64)
        .with("position", |row| row.1.position as u64)
        .with("token", |row| row.1.token)
        .with("text", |row| row.1.text.clone())
        .with("kld", |row| row.1.kld)
        .with("log_prob", |row| row.1.log_prob)
        .with("log_prob_reference", |row| row.1.log_prob_reference)
        .with("confidence", |row| row.1.confidence)
        .with("same_top", |row| row.1.same_top);
    let frames = [
        ("chunks", chunks.frame()?),
        ("prompts", prompts.frame()?),
        ("tokens", tokens.frame()?),
    ];
    Ok(frames
        .into_iter()
        .filter(|(_, frame)| !frame.rows().is_empty())
        .collect())
}
