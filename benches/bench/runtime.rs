//! Reusing, restoring and paging, each against the same work done plainly.

use crate::bench::Target::{AtLeast, AtMost};
use crate::bench::{Bench, DENSE, MIB, MOE, Ran, number, ratio, timed};
use anyhow::{Context as _, Result, ensure};
use refract::internals::axis::haystack;
use refract::internals::backend::native::needle::retrieve;
use refract::internals::generate::topics::{self, Classifier};
use refract::internals::input::prompts;
use refract::internals::llama::{Context, Model, Shape, pager};
use refract::internals::spec::Variant;
use refract::internals::spec::settings::NeedleGrid;

const QUESTION: &str =
    "Explain how a city supplies its people with clean water, from the river to the tap.";

pub fn needle(bench: &Bench) -> Result<()> {
    let grid = NeedleGrid {
        lengths: vec![4096],
        depths_pct: vec![10.0, 50.0, 90.0],
        trials: 3,
    };
    let model = Model::open(&bench.model(DENSE, None)?, &Variant::default())?;
    let trials = haystack::trials(None, model.vocab(), None, &grid, 42)?.concat();
    let run = |reuse| {
        let shape = Shape::single(
            4096 + haystack::ANSWER_ROOM,
            haystack::ANSWER_ROOM,
            bench.threads,
        );
        let mut context = Context::new(&model, &Variant::default(), shape)?;
        let mut last = std::time::Instant::now();
        let mut report = |_| {
            println!(
                "    {} trial: {:.1} s",
                if reuse { "reused" } else { "afresh" },
                std::mem::replace(&mut last, std::time::Instant::now())
                    .elapsed()
                    .as_secs_f64()
            )
        };
        timed(|| {
            Ok(serde_json::to_value(retrieve(
                &mut context,
                &trials,
                reuse,
                &mut report,
            )?)?)
        })
    };
    let (reused, afresh) = (run(true)?, run(false)?);
    ensure!(reused.1 == afresh.1, "reuse changed an answer");
    ratio("afresh over reused, s", afresh.0, reused.0, AtLeast(1.25));
    Ok(())
}

fn first_token(bench: &Bench, model: &str, length: usize, runs: usize, target: f64) -> Result<()> {
    let ran = bench.ours(&format!(
        "kv ttft -m {:?} --lengths {length} --runs {runs} --json",
        bench.model(model, None)?.path()
    ))?;
    let row = &ran.json["rows"][0];
    let what = format!(
        "cold over restored at {length} tokens and {:.0} MiB, ms",
        number(&row["state_bytes"])? / MIB
    );
    ratio(
        &what,
        number(&row["cold_ms"])?,
        number(&row["restored_ms"])?,
        AtLeast(target),
    );
    Ok(())
}

pub fn restore(bench: &Bench) -> Result<()> {
    first_token(bench, DENSE, 2048, 3, 50.0)
        .and_then(|()| first_token(bench, DENSE, 7900, 1, 150.0))
}

pub fn restore_moe(bench: &Bench) -> Result<()> {
    first_token(bench, MOE, 16_384, 1, 150.0)
}

fn chat(bench: &Bench, prompt: &str, flags: &str) -> Result<Ran> {
    let (model, prompt) = (bench.model(MOE, Some("q8_0"))?, shlex::try_quote(prompt)?);
    bench.ours(&format!(
        "chat -m {:?} -p {prompt} --ignore-eos --json {flags}",
        model.path()
    ))
}

pub fn pager(bench: &Bench) -> Result<()> {
    let model = bench.model(MOE, Some("q8_0"))?;
    let experts = model
        .tensors()
        .find(|tensor| tensor.is_routed_experts())
        .context("no experts")?;
    let resident = chat(bench, QUESTION, "-n 128 --kv repack=0")?.json;
    for budget in [900, 600] {
        let bandwidth = pager::disk_bandwidth(model.path(), experts.bytes / experts.shape[2])?;
        let resident_speed = number(&resident["decode_tokens_per_s"])?;
        println!(
            "  {budget} MiB; resident {resident_speed:.1} tokens/s; disk {:.2} GB/s",
            bandwidth / 1e9
        );
        for policy in ["frequency", "lru", "none"] {
            let Ran {
                json, peak_bytes, ..
            } = chat(
                bench,
                QUESTION,
                &format!("-n 128 --ram {budget}MiB --cache-policy {policy}"),
            )?;
            ensure!(
                json["tokens"] == resident["tokens"],
                "paging changed the answer"
            );
            let (speed, read) = (
                number(&json["decode_tokens_per_s"])?,
                number(&json["read_bytes_per_token"])?,
            );
            println!(
                "    {policy}: {speed:.1} tokens/s, {:.1}% hits, {:.0} MiB a token",
                100.0 * number(&json["hit_rate"])?,
                read / MIB
            );
            if policy == "frequency" {
                ratio(
                    "  peak over the budget, MiB",
                    peak_bytes / MIB,
                    budget.into(),
                    AtMost(1.0),
                );
                ratio(
                    "  speed over the limit, tokens/s",
                    speed,
                    (resident_speed.recip() + read / bandwidth).recip(),
                    AtLeast(0.7),
                );
            }
        }
    }
    Ok(())
}

/// On the scoring prompts, which the profile was not built from.
pub fn topics(bench: &Bench) -> Result<()> {
    let classifier = Classifier::train(&topics::embedded()?)?;
    let (seconds, ()) = timed(|| {
        (0..1000).for_each(|_| drop(std::hint::black_box(classifier.route(QUESTION))));
        Ok(())
    })?;
    ratio("routing over 1 ms, µs", seconds * 1e3, 1e3, AtMost(1.0));
    let profile = bench.ours(&format!(
        "profile -m {:?} -n 4 -o profile.json --json",
        bench.model(MOE, Some("q8_0"))?.path()
    ))?;
    println!(
        "  held-out accuracy {:.2}",
        number(&profile.json["held_out_accuracy"])?
    );
    for flags in ["", "--profile profile.json"] {
        let (queries, mut hits, mut seconds) = (
            Vec::from_iter(prompts::embedded()?.into_iter().step_by(5)),
            0.0,
            0.0,
        );
        for query in &queries {
            let json = chat(bench, &query.text, &format!("-n 32 --ram 900MiB {flags}"))?.json;
            hits += 100.0 * number(&json["hit_rate"])? / queries.len() as f64;
            seconds += number(&json["decode_tokens_per_s"])?.recip() / queries.len() as f64;
        }
        println!(
            "  {} routing: {hits:.1}% hits, {:.1} tokens/s",
            if flags.is_empty() { "without" } else { "with" },
            seconds.recip()
        );
    }
    Ok(())
}

pub fn ternary(bench: &Bench) -> Result<()> {
    let line = format!(
        "ternary -m {:?} -o ternary.gguf --rest q8_0 --no-calibration --bench --json",
        bench.model(MOE, None)?.path()
    );
    let json = bench.ours(&line)?.json;
    let [ternary, source] =
        ["ternary", "source"].map(|side| number(&json[side]["decode_tokens_per_s"]));
    ratio(
        "ternary over f16, tokens/s",
        ternary?,
        source?,
        AtLeast(2.0),
    );
    let (measured, projected) = (
        &json["paged"]["measured_tokens_per_s"],
        &json["paged"]["projection"]["tokens_per_s"],
    );
    ratio(
        "half cached over its projection, tokens/s",
        number(measured)?,
        number(projected)?,
        AtLeast(0.7),
    );
    Ok(())
}
