//! Large inputs on a tiny model, where refract's own work is all that takes time.

use crate::bench::{Bench, MIB, Q4, Ran, number};
use crate::ratio::Target::AtMost;
use crate::ratio::print_ratio;
use anyhow::Result;
use refract::internals::input::corpus::embedded_text;
use refract::internals::model::tiny::Tiny;
use refract::internals::record::{Candidate, Record};

/// Runs a sweep that has `size` of something.
type SizedSweep = fn(&Bench, usize) -> Result<Ran>;

fn write_tiny_model(bench: &Bench) -> Result<()> {
    Tiny::default().write(bench.folder(), "tiny")?;
    Ok(())
}

fn sweep(bench: &Bench, flags: &str) -> Result<Ran> {
    bench.ours(&format!("sweep -m tiny.gguf --no-floor --no-speed {flags}"))
}

fn sweep_of_chunks(bench: &Bench, size: usize) -> Result<Ran> {
    let text: String = (0..8)
        .map(|copy| format!("{copy} {}", embedded_text()))
        .collect();
    bench.write("long.txt", text)?;
    let flags = format!("--candidate {Q4} --axes kld --corpus long.txt --chunks {size}");
    sweep(bench, &flags)
}

fn sweep_of_prompts(bench: &Bench, size: usize) -> Result<Ran> {
    let prompts: String = (0..size)
        .map(|number| format!("What follows {number}?\n"))
        .collect();
    bench.write(&format!("{size}.txt"), prompts)?;
    let flags = format!("--candidate {Q4} --axes trajectory --n-predict 32 --prompts {size}.txt");
    sweep(bench, &flags)
}

/// A cell costs a process, so there are only an eighth as many.
fn sweep_of_cells(bench: &Bench, size: usize) -> Result<Ran> {
    let cells: String = (0..size / 8)
        .map(|cell| format!(" --candidate ctk=q8_0,ub={}", 64 + cell))
        .collect();
    sweep(bench, &format!("--axes kld --chunks 2 {cells}"))
}

/// Time should grow no faster than the input.
pub fn scaling(bench: &Bench) -> Result<()> {
    const SWEEPS: [(&str, SizedSweep); 3] = [
        ("chunks", sweep_of_chunks),
        ("prompts", sweep_of_prompts),
        ("cells", sweep_of_cells),
    ];
    write_tiny_model(bench)?;
    for (what, sweep_of) in SWEEPS {
        let few = sweep_of(bench, 64)?;
        let many = sweep_of(bench, 640)?;
        let label = format!("ten times the {what}, s");
        print_ratio(&label, many.seconds, few.seconds, AtMost(11.0));
        println!(
            "    peak memory {:.0} MiB, from {:.0}",
            many.peak_bytes / MIB,
            few.peak_bytes / MIB
        );
    }
    Ok(())
}

/// Scoring the start of a large text should not cost a pass over all of it.
pub fn large_text(bench: &Bench) -> Result<()> {
    const TEXT_BYTES: usize = 100_000_000;
    write_tiny_model(bench)?;
    let text = embedded_text();
    let copies = TEXT_BYTES.div_ceil(text.len());
    bench.write("large.txt", text.repeat(copies))?;
    let ran = bench.ours(&format!(
        "score -m tiny.gguf --candidate {Q4} --axes kld --corpus large.txt --chunks 4"
    ))?;
    print_ratio(
        "4 chunks of a 100 MB text over 3 s",
        ran.seconds,
        3.0,
        AtMost(1.0),
    );
    let peak_mb = ran.peak_bytes / 1e6;
    print_ratio("their peak over 500 MB", peak_mb, 500.0, AtMost(1.0));
    Ok(())
}

/// A row of logits takes 1 MiB at Gemma's vocabulary, so only a few batches of them may be alive.
pub fn vocabulary(bench: &Bench) -> Result<()> {
    let model = Tiny {
        least_vocabulary: 262_144,
        ..Tiny::default()
    };
    model.write(bench.folder(), "wordy")?;
    let flags = format!("-m wordy.gguf --candidate {Q4}");
    let plan = bench.ours(&format!("sweep {flags} --no-speed --dry-run --json"))?;
    let ran = bench.ours(&format!("score {flags}"))?;
    let peak_mb = ran.peak_bytes / 1e6;
    let label = "the peak of a default score at 262,144 tokens over 1,500 MB";
    print_ratio(label, peak_mb, 1500.0, AtMost(1.0));
    let stated_mb = number(&plan.json["peak"]["memory_bytes"])? / 1e6;
    print_ratio(
        "that peak over the stated one",
        peak_mb,
        stated_mb,
        AtMost(1.1),
    );
    Ok(())
}

/// Reports of a record whose nine cells are repeated up to a thousand.
pub fn render(bench: &Bench) -> Result<()> {
    write_tiny_model(bench)?;
    let swept = bench.ours("sweep -m tiny.gguf --ctk f16,q8_0,q4_0 --ctv f16,q8_0,q4_0 --json")?;
    let mut record: Record = serde_json::from_value(swept.json)?;
    let cells = std::mem::take(&mut record.candidates);
    for (number, cell) in cells.iter().cycle().take(1000).enumerate() {
        record.candidates.push(Candidate {
            name: format!("{} {number}", cell.name),
            ..cell.clone()
        });
    }
    bench.write("large.json", serde_json::to_vec(&record)?)?;
    let ran = bench.ours("report large.json --out large")?;
    print_ratio(
        "1,000 candidates in every format over 5 s",
        ran.seconds,
        5.0,
        AtMost(1.0),
    );
    Ok(())
}
