//! `make bench [ROWS="score kld"] [CORPUS=FILE]`: ratios between things that are timed in turn, in one run.

mod bench;
mod harness;
mod limit;
mod runtime;

use bench::Bench;

type Row = fn(&Bench) -> anyhow::Result<()>;

const ROWS: [(&str, Row); 15] = [
    ("score", harness::score),
    ("kld", harness::kld),
    ("trajectory", harness::trajectory),
    ("gate", harness::gate),
    ("sweep", harness::sweep),
    ("memory", harness::memory),
    ("scaling", harness::scaling),
    ("large-text", harness::large_text),
    ("render", harness::render),
    ("needle", runtime::needle),
    ("restore", runtime::restore),
    ("restore-moe", runtime::restore_moe),
    ("pager", runtime::pager),
    ("topics", runtime::topics),
    ("ternary", runtime::ternary),
];

fn main() -> anyhow::Result<()> {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let names = ROWS.map(|row| row.0);
    anyhow::ensure!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the rows are: {}",
        names.join(" ")
    );
    let bench = Bench::new()?;
    for (name, row) in ROWS
        .iter()
        .filter(|row| wanted.is_empty() || wanted.iter().any(|name| name == row.0))
    {
        println!("{name}");
        row(&bench)?;
    }
    Ok(())
}
