//! The release that `make dist` wrote, against this build for the machine's own processor.

use crate::bench::{Bench, DENSE, OURS, Q4};
use crate::ratio::Target::AtMost;
use crate::ratio::print_ratio;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

fn released_file(extension: &str) -> Result<PathBuf> {
    let dist = Path::new(env!("CARGO_MANIFEST_DIR")).join("dist");
    for entry in dist.read_dir().context("run `make dist` first")? {
        let path = entry?.path();
        if path.extension().is_some_and(|own| own == extension) {
            return Ok(path);
        }
    }
    anyhow::bail!("dist has no .{extension} file; run `make dist` without a GPU")
}

pub fn dist(bench: &Bench) -> Result<()> {
    let archive = released_file("gz")?;
    for file in [&archive, &released_file("whl")?] {
        let megabytes = file.metadata()?.len() as f64 / 1e6;
        let name = file.file_name().unwrap_or_default().display();
        print_ratio(&format!("{name}, MB"), megabytes, 30.0, AtMost(1.0));
    }
    let folder = tempfile::tempdir_in(bench.folder())?;
    let unpack = duct::cmd!("tar", "-xzf", archive, "--strip-components=1");
    unpack.dir(folder.path()).run()?;

    let line = format!(
        "score -m {:?} --corpus {:?} --no-floor --candidate {Q4}",
        bench.model(DENSE, None)?.path(),
        bench.corpus()?
    );
    let native = bench.run(OURS.as_ref(), &line)?;
    let released = bench.run(&folder.path().join("refract"), &line)?;
    print_ratio(
        "the release over this build, s",
        released.seconds,
        native.seconds,
        AtMost(1.15),
    );
    Ok(())
}
