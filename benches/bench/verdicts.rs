//! How much work a choice takes.

use crate::bench::{Bench, DENSE, number};
use crate::peers::ours;
use crate::ratio::Target::{AtLeast, AtMost};
use crate::ratio::{print_ratio, timed};
use anyhow::Result;

const TYPES: &str = "f16,q8_0,q5_1,q5_0,q4_1,q4_0";

fn print_pick(bench: &Bench, flags: &str, most_passes: f64) -> Result<()> {
    let ran = ours(
        bench,
        "pick",
        &format!("--ctk {TYPES} --ctv {TYPES} --max-kld 0.005 {flags}"),
    )?;
    println!("  {}: {}", ran.json["verdict"]["label"], ran.effort());
    let passes = number(&ran.json["provenance"]["chunk_passes"])?;
    print_ratio("passes over the target", passes, most_passes, AtMost(1.0));
    Ok(())
}

pub fn pick(bench: &Bench) -> Result<()> {
    print_pick(bench, "", 140.0)
}

pub fn pick_quants(bench: &Bench) -> Result<()> {
    print_pick(bench, "--quant q8_0,q6_k,q5_k_m,q4_k_m,q4_0", 220.0)
}

/// One worker on all cores, against one for each core.
pub fn jobs(bench: &Bench) -> Result<()> {
    let sweep = "--ctk q8_0,q4_0 --ctv q8_0,q4_0 --axes kld --chunks 4 --no-speed";
    let together = ours(bench, "sweep", sweep)?;
    let apart = ours(bench, "sweep", &format!("{sweep} --jobs {}", bench.threads))?;
    print_ratio(
        "one worker over several, s",
        together.seconds,
        apart.seconds,
        AtLeast(0.9),
    );
    Ok(())
}

/// With the model imported, and nothing in the store.
pub fn demo(bench: &Bench) -> Result<()> {
    let cache = tempfile::tempdir_in(bench.folder())?;
    let refract = |words: &[&str]| {
        let command = duct::cmd(crate::bench::OURS, words).env("REFRACT_CACHE", cache.path());
        Ok(command.stdout_null().stderr_null().run()?)
    };
    refract(&["fetch", DENSE])?;
    let ran = timed(|| refract(&["demo"]))?;
    print_ratio("the demo over a minute, s", ran.seconds, 60.0, AtMost(1.0));
    Ok(())
}
