//! The measuring commands, against the limit, the peers and their own smaller runs.

use crate::bench::Target::{AtLeast, AtMost};
use crate::bench::{Bench, DENSE, MIB, Q4, Ran, number, ratio, timed};
use crate::limit::Work;
use anyhow::Result;
use refract::internals::model::tiny::Tiny;
use refract::internals::{input, record};

fn ours(bench: &Bench, command: &str, flags: &str) -> Result<Ran> {
    bench.ours(&format!(
        "{command} -m {:?} --corpus {:?} --no-floor --json {flags}",
        bench.model(DENSE, None)?.path(),
        bench.corpus()?
    ))
}

fn scored(bench: &Bench, flags: &str) -> Result<(Ran, Work)> {
    let ran = ours(bench, "score", &format!("--candidate {Q4} {flags}"))?;
    Work::of(bench.model(DENSE, None)?, &ran.json, bench.corpus()?).map(|work| (ran, work))
}

fn python(bench: &Bench, candidate: &str) -> Result<f64> {
    let (model, corpus) = (bench.model(DENSE, None)?, bench.corpus()?);
    let line = format!(
        "score --model {:?} --corpus {corpus:?} --no-auto-fetch --axis-a gtm --candidate {candidate}",
        model.path()
    );
    Ok(bench.python(&line)?.seconds)
}

fn perplexity(bench: &Bench, flags: &str) -> Result<Ran> {
    let (model, corpus) = (bench.model(DENSE, None)?, bench.corpus()?);
    bench.perplexity(&format!(
        "-m {:?} -f {corpus:?} -t {} -fa on --kl-divergence-base base {flags}",
        model.path(),
        bench.threads
    ))
}

fn two_passes(bench: &Bench) -> Result<f64> {
    Ok(perplexity(bench, "-c 512 --chunks 32")?.seconds
        + perplexity(bench, "-c 512 --kl-divergence -ctk q4_0 -ctv q4_0")?.seconds)
}

pub fn score(bench: &Bench) -> Result<()> {
    let (ran, work) = scored(bench, "")?;
    let [corpus, prompts] = work.limit()?;
    println!("  the limit: {corpus:.2} s for the corpus, {prompts:.2} s for the prompts");
    ratio(
        "ours over the limit, s",
        ran.seconds,
        corpus + prompts,
        AtMost(1.05),
    );
    ratio(
        "refract-llm over ours, s",
        python(bench, Q4)?,
        ran.seconds,
        AtLeast(2.4),
    );
    Ok(())
}

pub fn sweep(bench: &Bench) -> Result<()> {
    let cells = [
        "ctk=q8_0,ctv=q8_0",
        "ctk=q8_0,ctv=q4_0",
        "ctk=q4_0,ctv=q8_0",
        Q4,
    ];
    let seconds = ours(bench, "sweep", "--ctk q8_0,q4_0 --ctv q8_0,q4_0")?.seconds;
    let theirs = cells
        .iter()
        .map(|cell| python(bench, cell))
        .sum::<Result<f64>>()?;
    ratio(
        "four refract-llm runs over ours, s",
        theirs,
        seconds,
        AtLeast(3.4),
    );
    Ok(())
}

pub fn kld(bench: &Bench) -> Result<()> {
    ratio(
        "llama-perplexity over ours, s",
        two_passes(bench)?,
        scored(bench, "--axes kld")?.0.seconds,
        AtLeast(1.1),
    );
    Ok(())
}

pub fn trajectory(bench: &Bench) -> Result<()> {
    let (ran, mut work) = scored(bench, "--axes trajectory")?;
    work.material.chunks.clear();
    println!(
        "  ours takes {:.2} s, and the limit {:.2} s",
        ran.seconds,
        work.limit()?.iter().sum::<f64>()
    );
    ratio(
        "one prompt at a time over ours, s",
        timed(|| work.one_prompt_at_a_time())?.0,
        ran.seconds,
        AtLeast(3.0),
    );
    Ok(())
}

pub fn gate(bench: &Bench) -> Result<()> {
    let seconds = ours(bench, "gate", &format!("--candidate {Q4} --max-kld 0.005"))?.seconds;
    ratio(
        "llama-perplexity over ours, s",
        two_passes(bench)?,
        seconds,
        AtLeast(4.0),
    );
    Ok(())
}

pub fn memory(bench: &Bench) -> Result<()> {
    // An f16 cache is the largest, and the quickest for llama.cpp.
    let ran = ours(
        bench,
        "score",
        "--candidate ctk=f16 --axes kld -c 8192 --chunks 1",
    )?;
    let work = Work::of(bench.model(DENSE, None)?, &ran.json, bench.corpus()?)?;
    let reference = &ran.json["reference"]["effective"];
    let allowed = number(&reference["weight_bytes"])?
        + 8192.0 * number(&reference["kv_bytes"]["per_token"])?
        + 400e6;
    ratio(
        "peak over weights, KV cache and 400 MB, MiB",
        ran.peak_bytes / MIB,
        allowed / MIB,
        AtMost(1.0),
    );
    ratio(
        "peak over llama-perplexity's, MiB",
        ran.peak_bytes / MIB,
        perplexity(bench, "-c 8192 --chunks 1 --kl-divergence-base deep")?.peak_bytes / MIB,
        AtMost(0.333),
    );
    let [own, inside] = work.own_work(&bench.folder.path().join("sketches"))?;
    ratio("own work over llama.cpp's, s", own, inside, AtMost(0.05));
    Ok(())
}

pub fn scaling(bench: &Bench) -> Result<()> {
    let folder = bench.folder.path();
    Tiny::default().write(folder, "tiny")?;
    std::fs::write(
        folder.join("long.txt"),
        (0..8)
            .map(|copy| format!("{copy} {}", input::corpus::embedded_text()))
            .collect::<String>(),
    )?;
    let line = |what: &str, size: usize| -> Result<String> {
        std::fs::write(
            folder.join(format!("{size}.txt")),
            (0..size)
                .map(|number| format!("What follows {number}?\n"))
                .collect::<String>(),
        )?;
        let cells: String = (0..size / 8)
            .map(|cell| format!(" --candidate ctk=q8_0,ub={}", 64 + cell))
            .collect();
        let flags = match what {
            "chunks" => format!("--candidate {Q4} --axes kld --corpus long.txt --chunks {size}"),
            "prompts" => {
                format!("--candidate {Q4} --axes trajectory --n-predict 32 --prompts {size}.txt")
            }
            _ => format!("--axes kld --chunks 2 {cells}"),
        };
        Ok(format!("sweep -m tiny.gguf --no-floor --no-speed {flags}"))
    };
    for what in ["chunks", "prompts", "cells"] {
        let (few, many) = (
            bench.ours(&line(what, 64)?)?,
            bench.ours(&line(what, 640)?)?,
        );
        ratio(
            &format!("ten times the {what}, s"),
            many.seconds,
            few.seconds,
            AtMost(11.0),
        );
        println!(
            "    peak memory {:.0} MiB, from {:.0}",
            many.peak_bytes / MIB,
            few.peak_bytes / MIB
        );
    }
    Ok(())
}

pub fn large_text(bench: &Bench) -> Result<()> {
    let folder = bench.folder.path();
    Tiny::default().write(folder, "tiny")?;
    let text = input::corpus::embedded_text();
    std::fs::write(
        folder.join("large.txt"),
        text.repeat(100_000_000usize.div_ceil(text.len())),
    )?;
    let ran = bench.ours(&format!(
        "score -m tiny.gguf --candidate {Q4} --axes kld --corpus large.txt --chunks 4"
    ))?;
    ratio(
        "4 chunks of a 100 MB text over 3 s",
        ran.seconds,
        3.0,
        AtMost(1.0),
    );
    ratio(
        "their peak over 500 MB",
        ran.peak_bytes / 1e6,
        500.0,
        AtMost(1.0),
    );
    Ok(())
}

pub fn render(bench: &Bench) -> Result<()> {
    Tiny::default().write(bench.folder.path(), "tiny")?;
    let ran = bench.ours("sweep -m tiny.gguf --ctk f16,q8_0,q4_0 --ctv f16,q8_0,q4_0 --json")?;
    let mut large: record::Record = serde_json::from_value(ran.json)?;
    let copies = large.candidates.iter().cycle().zip(0..1000);
    large.candidates = copies
        .map(|(cell, number)| record::Candidate {
            name: format!("{} {number}", cell.name),
            ..cell.clone()
        })
        .collect();
    std::fs::write(
        bench.folder.path().join("large.json"),
        serde_json::to_vec(&large)?,
    )?;
    ratio(
        "1,000 candidates in every format over 5 s",
        bench.ours("report large.json --out large")?.seconds,
        5.0,
        AtMost(1.0),
    );
    Ok(())
}
