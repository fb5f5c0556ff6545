//! `sbatch`, `squeue` and `scancel`, and what they print.

use crate::run::executor::clean_command;
use crate::wording::last_lines;
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;

/// How much of what a command printed an error quotes.
const QUOTED_LINES: usize = 3;

/// What Slurm knows a job array by.
pub struct ArrayId {
    pub number: String,
    /// Where `--clusters` sent it. Other commands find it only there.
    cluster: Option<String>,
}

impl ArrayId {
    /// `arguments`, and then the flag that names the array's cluster, if it needs one.
    fn with_cluster_flag(&self, arguments: &[&str]) -> Vec<String> {
        let mut words: Vec<String> = arguments.iter().map(|&word| word.into()).collect();
        if let Some(cluster) = &self.cluster {
            words.push(format!("--clusters={cluster}"));
        }
        words
    }

    /// The flags of sbatch that make a job wait for this array to succeed, on the same cluster.
    pub fn as_dependency(&self) -> Vec<String> {
        let dependency = format!("--dependency=afterok:{}", self.number);
        self.with_cluster_flag(&[&dependency, "--kill-on-invalid-dep=yes"])
    }
}

/// Runs one of Slurm's commands, and returns what it printed.
fn output_of(program: &str, arguments: &[String]) -> Result<String> {
    let mut command = clean_command(program);
    // These variables filter what is listed or cancelled, and so would hide our own jobs.
    let filter_variable = crate::pattern!("^S(QUEUE|CANCEL)_");
    for (name, _) in std::env::vars_os() {
        if filter_variable.is_match(&name.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    let output = command.args(arguments).output().with_context(|| {
        format!("cannot run {program}; run on a Slurm login node, or drop --executor slurm")
    })?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        last_lines(&String::from_utf8_lossy(&output.stderr), QUOTED_LINES)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Runs sbatch, and reads the new array's id from what it prints.
pub fn submit(arguments: &[String]) -> Result<ArrayId> {
    let printed = output_of("sbatch", arguments)?;
    // A site may print a banner around this line.
    let id_line =
        crate::pattern!(r"(?m)^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?\s*$");
    let Some(id) = id_line.captures_iter(&printed).last() else {
        let ending = last_lines(&printed, QUOTED_LINES);
        bail!("sbatch printed no job id, but: {ending}");
    };
    Ok(ArrayId {
        number: id[1].into(),
        cluster: id.get(2).map(|name| name.as_str().into()),
    })
}

/// Whether sbatch refused an array for its number of tasks, so that a smaller one, or a later one,
/// may pass.
pub fn is_over_limit(error: &anyhow::Error) -> bool {
    let message = error.to_string();
    // The sentence about a "job submit limit" follows every refusal by policy. A code before it
    // says which policy it was.
    let policy_code = crate::pattern!(r"\b(QOS|Assoc)?(Max|Min|Grp)[A-Z]\w+");
    if let Some(code) = policy_code.find(&message) {
        return code.as_str().contains("Submit");
    }
    message.contains("job submit limit") || message.contains("Invalid job array specification")
}

/// The state of each task that Slurm still knows, by the task's number in the array.
pub fn task_states(array: &ArrayId) -> Result<HashMap<usize, String>> {
    let query = array.with_cluster_flag(&[
        "--noheader",
        "--all",
        "--states=all",
        "--array",
        "--format=%F %K %T",
        "--jobs",
        &array.number,
    ]);
    let listing = match output_of("squeue", &query) {
        // Slurm forgets a job some minutes after its end.
        Err(error) if error.to_string().contains("Invalid job id") => String::new(),
        listing => listing?,
    };
    let mut states = HashMap::new();
    for line in listing.lines() {
        let columns: Vec<&str> = line.split_whitespace().collect();
        if let [id, task, state] = columns[..]
            && id == array.number
            && let Ok(task) = task.parse()
        {
            states.insert(task, state.to_string());
        }
    }
    Ok(states)
}

/// Cancels whatever of the array still waits or runs.
pub fn cancel(array: &ArrayId) {
    let mut arguments = array.with_cluster_flag(&[]);
    arguments.push(array.number.clone());
    // It may have ended meanwhile.
    let _ = output_of("scancel", &arguments);
}
