//! The measuring commands, against the limit, llama-perplexity and the Python REFRACT.

use crate::bench::{Bench, DENSE, MIB, Q4, Ran, number};
use crate::limit::Workload;
use crate::ratio::Target::{AtLeast, AtMost};
use crate::ratio::{print_ratio, timed};
use anyhow::Result;

pub fn ours(bench: &Bench, command: &str, flags: &str) -> Result<Ran> {
    let model = bench.model(DENSE, None)?;
    let corpus = bench.corpus()?;
    bench.ours(&format!(
        "{command} -m {:?} --corpus {corpus:?} --no-floor --json {flags}",
        model.path()
    ))
}

fn score_q4(bench: &Bench, flags: &str) -> Result<Ran> {
    ours(bench, "score", &format!("--candidate {Q4} {flags}"))
}

fn workload_of(bench: &Bench, ran: &Ran) -> Result<Workload> {
    Workload::of(bench.model(DENSE, None)?, &ran.json, bench.corpus()?)
}

fn python_seconds(bench: &Bench, candidate: &str) -> Result<f64> {
    let model = bench.model(DENSE, None)?;
    let corpus = bench.corpus()?;
    let ran = bench.python(&format!(
        "score --model {:?} --corpus {corpus:?} --no-auto-fetch --axis-a gtm \
         --candidate {candidate}",
        model.path()
    ))?;
    Ok(ran.seconds)
}

fn perplexity(bench: &Bench, flags: &str) -> Result<Ran> {
    let model = bench.model(DENSE, None)?;
    let corpus = bench.corpus()?;
    bench.perplexity(&format!(
        "-m {:?} -f {corpus:?} -t {} -fa on --kl-divergence-base base {flags}",
        model.path(),
        bench.threads
    ))
}

/// llama-perplexity needs two runs for a KLD: one saves the base file, and one scores against it.
fn perplexity_seconds(bench: &Bench) -> Result<f64> {
    let saving = perplexity(bench, "-c 512 --chunks 32")?;
    let scoring = perplexity(bench, "-c 512 --kl-divergence -ctk q4_0 -ctv q4_0")?;
    Ok(saving.seconds + scoring.seconds)
}

/// A default `score`, against the limit and the Python REFRACT.
pub fn score(bench: &Bench) -> Result<()> {
    let ran = score_q4(bench, "")?;
    let limit = workload_of(bench, &ran)?.limit()?;
    println!(
        "  the limit: {:.2} s for the corpus, {:.2} s for the prompts",
        limit.corpus_seconds, limit.prompt_seconds
    );
    print_ratio(
        "ours over the limit, s",
        ran.seconds,
        limit.seconds(),
        AtMost(1.05),
    );
    let theirs = python_seconds(bench, Q4)?;
    print_ratio(
        "refract-llm over ours, s",
        theirs,
        ran.seconds,
        AtLeast(2.4),
    );
    Ok(())
}

/// A sweep of four cells, against a run of the Python REFRACT for each.
pub fn sweep(bench: &Bench) -> Result<()> {
    let ran = ours(bench, "sweep", "--ctk q8_0,q4_0 --ctv q8_0,q4_0")?;
    let mut theirs = 0.0;
    for cell in [
        "ctk=q8_0,ctv=q8_0",
        "ctk=q8_0,ctv=q4_0",
        "ctk=q4_0,ctv=q8_0",
        Q4,
    ] {
        theirs += python_seconds(bench, cell)?;
    }
    print_ratio(
        "four refract-llm runs over ours, s",
        theirs,
        ran.seconds,
        AtLeast(3.4),
    );
    Ok(())
}

/// The KLD axis alone, against llama-perplexity.
pub fn kld(bench: &Bench) -> Result<()> {
    let theirs = perplexity_seconds(bench)?;
    let ran = score_q4(bench, "--axes kld")?;
    print_ratio(
        "llama-perplexity over ours, s",
        theirs,
        ran.seconds,
        AtLeast(1.1),
    );
    Ok(())
}

/// The trajectory axis alone, against answering its prompts one by one.
pub fn trajectory(bench: &Bench) -> Result<()> {
    let ran = score_q4(bench, "--axes trajectory")?;
    let workload = workload_of(bench, &ran)?.without_corpus();
    let limit = workload.limit()?;
    println!(
        "  ours takes {:.2} s, and the limit {:.2} s",
        ran.seconds,
        limit.seconds()
    );
    let plain = timed(|| workload.one_prompt_at_a_time())?;
    print_ratio(
        "one prompt at a time over ours, s",
        plain.seconds,
        ran.seconds,
        AtLeast(3.0),
    );
    Ok(())
}

/// A gate that can stop early, against llama-perplexity.
pub fn gate(bench: &Bench) -> Result<()> {
    let theirs = perplexity_seconds(bench)?;
    for candidate in ["ctk=q8_0,ctv=q8_0", Q4] {
        let ran = ours(
            bench,
            "gate",
            &format!("--candidate {candidate} --max-kld 0.005"),
        )?;
        println!("  {candidate}: {}", ran.effort());
        print_ratio(
            "llama-perplexity over ours, s",
            theirs,
            ran.seconds,
            AtLeast(8.0),
        );
    }
    Ok(())
}

/// The peak memory for one long chunk, and the share of its time that is spent outside llama.cpp.
pub fn memory(bench: &Bench) -> Result<()> {
    const CTX: u32 = 8192;
    const OVERHEAD_BYTES: f64 = 400e6;
    let one_chunk = format!("-c {CTX} --chunks 1");
    // An f16 cache is the largest, and the quickest for llama.cpp.
    let ran = ours(
        bench,
        "score",
        &format!("--candidate ctk=f16 --axes kld {one_chunk}"),
    )?;
    let workload = workload_of(bench, &ran)?;
    let peak_mib = ran.peak_bytes / MIB;

    let reference = &ran.json["reference"]["effective"];
    let weight_bytes = number(&reference["weight_bytes"])?;
    let cache_bytes = f64::from(CTX) * number(&reference["kv_bytes"]["per_token"])?;
    let allowed_mib = (weight_bytes + cache_bytes + OVERHEAD_BYTES) / MIB;
    print_ratio(
        "peak over weights, KV cache and 400 MB, MiB",
        peak_mib,
        allowed_mib,
        AtMost(1.0),
    );

    let theirs = perplexity(bench, &format!("{one_chunk} --kl-divergence-base deep"))?;
    let their_mib = theirs.peak_bytes / MIB;
    print_ratio(
        "peak over llama-perplexity's, MiB",
        peak_mib,
        their_mib,
        AtMost(0.333),
    );

    let split = workload.time_split(&bench.folder().join("sketches"))?;
    print_ratio(
        "own work over llama.cpp's, s",
        split.own_seconds,
        split.llama_cpp_seconds,
        AtMost(0.05),
    );
    Ok(())
}
