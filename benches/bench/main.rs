//! `make bench [ROWS="score kld"] [CORPUS=FILE] [TASK=FILE]`
//!
//! Each row times two things in turn and prints their ratio, which depends on the machine less than
//! either time does.

mod bench;
mod choices;
mod experts;
mod limit;
mod peers;
mod ratio;
mod released;
mod reuse;
mod scale;
mod server;
mod verdicts;

use anyhow::{Result, ensure};
use bench::Bench;

type Measure = fn(&Bench) -> Result<()>;

const ROWS: [(&str, Measure); 23] = [
    ("score", peers::score),
    ("kld", peers::kld),
    ("trajectory", peers::trajectory),
    ("choices", choices::choices),
    ("gate", peers::gate),
    ("pick", verdicts::pick),
    ("pick-quants", verdicts::pick_quants),
    ("jobs", verdicts::jobs),
    ("demo", verdicts::demo),
    ("dist", released::dist),
    ("sweep", peers::sweep),
    ("memory", peers::memory),
    ("server", server::server),
    ("scaling", scale::scaling),
    ("large-text", scale::large_text),
    ("vocabulary", scale::vocabulary),
    ("render", scale::render),
    ("needle", reuse::needle),
    ("restore", reuse::restore),
    ("restore-moe", reuse::restore_moe),
    ("pager", experts::pager),
    ("topics", experts::topics),
    ("ternary", experts::ternary),
];

/// The rows that the arguments name, or all rows if they name none.
fn wanted_rows() -> Result<Vec<String>> {
    let known = ROWS.map(|(name, _)| name.to_string());
    // Cargo adds flags of its own.
    let named: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    if named.is_empty() {
        return Ok(known.into());
    }
    for name in &named {
        ensure!(known.contains(name), "the rows are: {}", known.join(" "));
    }
    Ok(named)
}

fn main() -> Result<()> {
    let wanted = wanted_rows()?;
    let bench = Bench::new()?;
    for (name, measure) in ROWS {
        if wanted.iter().any(|wanted| wanted == name) {
            println!("{name}");
            measure(&bench)?;
        }
    }
    Ok(())
}
