//! A mixture of experts that is paged, warmed by topic or made ternary, against the plain model.

use crate::bench::{Bench, MIB, MOE, Ran, number};
use crate::ratio::Target::{AtLeast, AtMost};
use crate::ratio::{print_ratio, timed};
use anyhow::{Context, Result, ensure};
use refract::internals::generate::topics::{self, Classifier};
use refract::internals::input::prompts;
use refract::internals::llama::pager;
use refract::internals::model::ModelFile;
use serde_json::Value;

const QUESTION: &str =
    "Explain how a city supplies its people with clean water, from the river to the tap.";

fn q8_0_model(bench: &Bench) -> Result<ModelFile> {
    bench.model(MOE, Some("q8_0"))
}

fn chat(bench: &Bench, prompt: &str, flags: &str) -> Result<Ran> {
    let model = q8_0_model(bench)?;
    let prompt = shlex::try_quote(prompt)?;
    bench.ours(&format!(
        "chat -m {:?} -p {prompt} --ignore-eos --json {flags}",
        model.path()
    ))
}

fn decode_speed(json: &Value) -> Result<f64> {
    number(&json["decode_tokens_per_s"])
}

fn hit_pct(json: &Value) -> Result<f64> {
    Ok(100.0 * number(&json["hit_rate"])?)
}

/// Each cache policy under two budgets, against the model held whole in memory.
pub fn pager(bench: &Bench) -> Result<()> {
    let model = q8_0_model(bench)?;
    let experts = model
        .tensors()
        .find(|tensor| tensor.is_routed_experts())
        .context("no experts")?;
    let expert_bytes = experts.bytes / experts.shape[2];
    let resident = chat(bench, QUESTION, "-n 128 --kv repack=0")?.json;
    for budget_mib in [900, 600] {
        let disk_bytes_per_s = pager::disk_bandwidth(model.path(), expert_bytes)?;
        page_under_budget(bench, budget_mib, &resident, disk_bytes_per_s)?;
    }
    Ok(())
}

fn page_under_budget(
    bench: &Bench,
    budget_mib: u32,
    resident: &Value,
    disk_bytes_per_s: f64,
) -> Result<()> {
    const DEFAULT_POLICY: &str = "frequency";
    let resident_speed = decode_speed(resident)?;
    println!(
        "  {budget_mib} MiB; resident {resident_speed:.1} tokens/s; disk {:.2} GB/s",
        disk_bytes_per_s / 1e9
    );
    for policy in [DEFAULT_POLICY, "lru", "none"] {
        let flags = format!("-n 128 --ram {budget_mib}MiB --cache-policy {policy}");
        let paged = chat(bench, QUESTION, &flags)?;
        ensure!(
            paged.json["tokens"] == resident["tokens"],
            "paging changed the answer"
        );
        let speed = decode_speed(&paged.json)?;
        let bytes_per_token = number(&paged.json["read_bytes_per_token"])?;
        println!(
            "    {policy}: {speed:.1} tokens/s, {:.1}% hits, {:.0} MiB a token",
            hit_pct(&paged.json)?,
            bytes_per_token / MIB
        );
        if policy == DEFAULT_POLICY {
            let peak_mib = paged.peak_bytes / MIB;
            print_ratio(
                "  peak over the budget, MiB",
                peak_mib,
                budget_mib.into(),
                AtMost(1.0),
            );
            // At best a token costs its arithmetic and its reads.
            let least_seconds = resident_speed.recip() + bytes_per_token / disk_bytes_per_s;
            print_ratio(
                "  speed over the limit, tokens/s",
                speed,
                least_seconds.recip(),
                AtLeast(0.7),
            );
        }
    }
    Ok(())
}

/// What it costs to route a prompt to its topic, and what warming that topic's experts gains.
pub fn topics(bench: &Bench) -> Result<()> {
    time_routing()?;
    let model = q8_0_model(bench)?;
    let profile = bench.ours(&format!(
        "profile -m {:?} -n 4 -o profile.json --json",
        model.path()
    ))?;
    let accuracy = number(&profile.json["held_out_accuracy"])?;
    println!("  held-out accuracy {accuracy:.2}");
    answer_scoring_prompts(bench, "without routing", "")?;
    answer_scoring_prompts(bench, "with routing", "--profile profile.json")
}

fn time_routing() -> Result<()> {
    const ROUTINGS: u32 = 1000;
    let classifier = Classifier::train(&topics::embedded()?)?;
    let all = timed(|| {
        for _ in 0..ROUTINGS {
            std::hint::black_box(classifier.route(QUESTION));
        }
        Ok(())
    })?;
    let microseconds = all.seconds * 1e6 / f64::from(ROUTINGS);
    print_ratio("routing over 1 ms, µs", microseconds, 1e3, AtMost(1.0));
    Ok(())
}

/// Prints the means over every fifth scoring prompt. The profile was not built from those.
fn answer_scoring_prompts(bench: &Bench, label: &str, flags: &str) -> Result<()> {
    let prompts: Vec<_> = prompts::embedded()?.into_iter().step_by(5).collect();
    let count = prompts.len() as f64;
    let mut mean_hit_pct = 0.0;
    let mut seconds_per_token = 0.0;
    for prompt in &prompts {
        let ran = chat(bench, &prompt.text, &format!("-n 32 --ram 900MiB {flags}"))?;
        mean_hit_pct += hit_pct(&ran.json)? / count;
        seconds_per_token += decode_speed(&ran.json)?.recip() / count;
    }
    let speed = seconds_per_token.recip();
    println!("  {label}: {mean_hit_pct:.1}% hits, {speed:.1} tokens/s");
    Ok(())
}

/// The speed of ternary experts, against their source and against their own projection.
pub fn ternary(bench: &Bench) -> Result<()> {
    let model = bench.model(MOE, None)?;
    let ran = bench.ours(&format!(
        "ternary -m {:?} -o ternary.gguf --rest q8_0 --no-calibration --bench --json",
        model.path()
    ))?;
    let ternary = decode_speed(&ran.json["ternary"])?;
    let source = decode_speed(&ran.json["source"])?;
    print_ratio("ternary over f16, tokens/s", ternary, source, AtLeast(2.0));

    let paged = &ran.json["paged"];
    let measured = number(&paged["measured_tokens_per_s"])?;
    let projected = number(&paged["projection"]["tokens_per_s"])?;
    print_ratio(
        "half cached over its projection, tokens/s",
        measured,
        projected,
        AtLeast(0.7),
    );
    Ok(())
}
