//! The files through which a Slurm task gets its job and leaves its log.

use crate::run::environment;
use crate::run::executor::variables_of;
use crate::run::job::{Job, MeasureJob};
use crate::wording::command_line;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Beyond llama.cpp's own variables, those that a worker cannot do without.
const NEEDED_VARIABLES: [&str; 3] = ["HOME", "PATH", "LD_LIBRARY_PATH"];

/// Where the worker of the job with this index prints to.
pub fn log_path(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("{index}.log"))
}

/// Writes the job as `INDEX.json`, and the script that runs it as `INDEX.sh`.
pub fn write(folder: &Path, index: usize, measure: &MeasureJob) -> Result<()> {
    let job = Job::Measure(Box::new(measure.clone()));
    let job_path = folder.join(format!("{index}.json"));
    job.write(&job_path)?;

    let command = worker_command(&job, &job_path)?;
    let log = command_line([log_path(folder, index).to_string_lossy()]);
    let unsetting = unset_llama_variables();
    let script = format!("{unsetting}\nexec env {command} >{log} 2>&1\n");
    std::fs::write(job_path.with_extension("sh"), script)?;
    Ok(())
}

/// A line of shell. A node's own profile may set variables that the store key does not hold.
fn unset_llama_variables() -> String {
    let prefixes = environment::LLAMA_PREFIXES.join("|");
    let names = format!(r"env | sed -nE 's/^(({prefixes})[A-Za-z0-9_]*)=.*/\1/p'");
    format!("for name in $({names}); do unset $name; done")
}

/// The arguments of `env` that start the job's worker, quoted for the shell.
fn worker_command(job: &Job, job_path: &Path) -> Result<String> {
    let mut words = Vec::new();
    for (name, value) in worker_variables(job)? {
        words.push(format!("{name}={value}"));
    }
    let program = std::env::current_exe()?;
    words.extend([
        program.to_string_lossy().into(),
        "worker".into(),
        "--detached".into(),
        job_path.to_string_lossy().into(),
    ]);
    Ok(command_line(words))
}

/// The script sets every variable that is in the store key itself, since `--export=NONE` passes
/// none on.
fn worker_variables(job: &Job) -> Result<BTreeMap<String, String>> {
    let mut variables = environment::kept();
    for name in NEEDED_VARIABLES {
        if let Ok(value) = std::env::var(name) {
            variables.insert(name.into(), value);
        }
    }
    let cache = crate::disk::cache_folder()?;
    variables.insert("REFRACT_CACHE".into(), cache.to_string_lossy().into());
    variables.extend(variables_of(job, 0));
    Ok(variables)
}

/// The flag of sbatch that makes each task of an array run its script. Task 0 is the job with the
/// index `first`.
pub fn wrap_flag(folder: &Path, first: usize) -> String {
    let folder = command_line([folder.to_string_lossy()]);
    format!("--wrap=exec /bin/sh {folder}/$((SLURM_ARRAY_TASK_ID + {first})).sh")
}
