//! The files through which a Slurm task gets its job and leaves its log.

use crate::run::environment;
use crate::run::executor::variables_of;
use crate::run::job::{Job, MeasureJob};
use crate::wording::command_line;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Beyond llama.cpp's own variables, those that a worker cannot do without.
const NEEDED: [&str; 3] = ["HOME", "PATH", "LD_LIBRARY_PATH"];

/// A node's own profile may set variables that the key does not hold.
const UNSET_LLAMAS: &str = r"for name in $(env | sed -nE 's/^((GGML|LLAMA|TURBO)_[A-Za-z0-9_]*)=.*/\1/p'); do unset $name; done";

pub fn log_path(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("{index}.log"))
}

/// Writes `INDEX.json` and `INDEX.sh`. The script sets every variable that is in the store key itself, since
/// `--export=NONE` passes none on.
pub fn write(folder: &Path, index: usize, measure: &MeasureJob) -> Result<()> {
    let job = Job::Measure(Box::new(measure.clone()));
    let file = folder.join(format!("{index}.json"));
    job.write(&file)?;

    let mut settings: BTreeMap<String, String> = environment::kept();
    settings.extend(
        NEEDED
            .iter()
            .filter_map(|&name| Some((name.into(), std::env::var(name).ok()?))),
    );
    settings.insert(
        "REFRACT_CACHE".into(),
        crate::disk::cache_folder()?.to_string_lossy().into(),
    );
    settings.extend(variables_of(&job));
    let settings = settings
        .into_iter()
        .map(|(name, value)| format!("{name}={value}"));
    let program = std::env::current_exe()?;
    let worker = [
        &*program.to_string_lossy(),
        "worker",
        "--detached",
        &file.to_string_lossy(),
    ]
    .map(String::from);
    let command = command_line(settings.chain(worker));
    let log = command_line([log_path(folder, index).to_string_lossy()]);
    Ok(std::fs::write(
        file.with_extension("sh"),
        format!("{UNSET_LLAMAS}\nexec env {command} >{log} 2>&1\n"),
    )?)
}

/// What an array runs, whose task 0 is the job with the index `first`.
pub fn wrap_flag(folder: &Path, first: usize) -> String {
    let folder = command_line([folder.to_string_lossy()]);
    format!("--wrap=exec /bin/sh {folder}/$((SLURM_ARRAY_TASK_ID + {first})).sh")
}
