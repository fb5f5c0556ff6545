//! `sbatch`, `squeue` and `scancel`, and what they print.

use crate::run::executor::clean_command;
use crate::wording::last_lines;
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;

/// A job array that was submitted.
#[derive(Clone)]
pub struct ArrayId {
    pub number: String,
    /// Where `--clusters` sent it. Other commands find it only there.
    cluster: Option<String>,
}

impl ArrayId {
    fn cluster_flag(&self) -> Option<String> {
        self.cluster
            .as_ref()
            .map(|cluster| format!("--clusters={cluster}"))
    }

    /// Keeps a job that depends on this one on the same cluster.
    pub fn as_dependency(&self) -> Vec<String> {
        let flags = [
            format!("--dependency=afterok:{}", self.number),
            "--kill-on-invalid-dep=yes".into(),
        ];
        flags.into_iter().chain(self.cluster_flag()).collect()
    }
}

fn ask(program: &str, arguments: &[String]) -> Result<String> {
    let mut command = clean_command(program);
    // These filter what is listed or cancelled, and so would hide our own jobs.
    let names = std::env::vars_os().map(|(name, _)| name);
    for name in
        names.filter(|name| crate::pattern!("^S(QUEUE|CANCEL)_").is_match(&name.to_string_lossy()))
    {
        command.env_remove(name);
    }
    let said = command.args(arguments).output().with_context(|| {
        format!("cannot run {program}; run on a Slurm login node, or drop --executor slurm")
    })?;
    ensure!(
        said.status.success(),
        "{program} failed: {}",
        last_lines(&String::from_utf8_lossy(&said.stderr), 3)
    );
    Ok(String::from_utf8_lossy(&said.stdout).into())
}

pub fn submit(arguments: &[String]) -> Result<ArrayId> {
    let said = ask("sbatch", arguments)?;
    // A site may print a banner around it.
    let ids =
        crate::pattern!(r"(?m)^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?\s*$");
    let found = ids.captures_iter(&said).last();
    let found = found
        .with_context(|| format!("sbatch printed no job id, but: {}", last_lines(&said, 3)))?;
    Ok(ArrayId {
        number: found[1].into(),
        cluster: found.get(2).map(|name| name.as_str().into()),
    })
}

/// Whether sbatch refused an array for its number of tasks, so that a smaller one, or a later one, may pass.
pub fn is_over_limit(error: &anyhow::Error) -> bool {
    let said = error.to_string();
    // The sentence about a "job submit limit" follows every refusal by policy. A code before it says which.
    match crate::pattern!(r"\b(QOS|Assoc)?(Max|Min|Grp)[A-Z]\w+").find(&said) {
        Some(code) => code.as_str().contains("Submit"),
        None => {
            said.contains("job submit limit") || said.contains("Invalid job array specification")
        }
    }
}

/// The state of each task of the array that Slurm still knows.
pub fn task_states(array: &ArrayId) -> Result<HashMap<usize, String>> {
    let flags = [
        "--noheader",
        "--all",
        "--states=all",
        "--array",
        "--format=%F %K %T",
        "--jobs",
        &array.number,
    ];
    let query: Vec<String> = flags
        .map(String::from)
        .into_iter()
        .chain(array.cluster_flag())
        .collect();
    let listing = match ask("squeue", &query) {
        // Slurm forgets a job some minutes after its end.
        Err(error) if error.to_string().contains("Invalid job id") => String::new(),
        listing => listing?,
    };
    let mut states = HashMap::new();
    for line in listing.lines() {
        if let [id, task, state] = line.split_whitespace().collect::<Vec<_>>()[..]
            && id == array.number
            && let Ok(task) = task.parse()
        {
            states.insert(task, state.to_string());
        }
    }
    Ok(states)
}

pub fn cancel(array: &ArrayId) {
    let arguments: Vec<String> = array
        .cluster_flag()
        .into_iter()
        .chain([array.number.clone()])
        .collect();
    // It may have ended meanwhile.
    let _ = ask("scancel", &arguments);
}
