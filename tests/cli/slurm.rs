//! Clusters that behave otherwise than a plain one, against stand-ins for sbatch, squeue and
//! scancel. The test on a real Slurm is among those of sweeps.

use crate::sandbox::*;

const SWEEP: &str = "sweep -m m.gguf -t 1 -c 64 --chunks 2 --axes kld --no-floor --no-speed \
                     --ctk q8_0,q4_0 --ctv f16,q8_0";

/// It takes two tasks at most, prints a banner, and sends jobs to the cluster `far`. Tasks run with
/// no variable of the caller's, and their files appear two seconds after squeue calls them
/// completed.
const SBATCH: &str = r#"
for word; do case $word in
  --array=*) last=${word##*-};;
  --wrap=*) task=${word#--wrap=};;
  --dependency=*) before=${word##*:};;
esac; done
if [ "$last" -gt 1 ]; then
  echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2
  exit 1
fi
echo "$last" >"$$.job"
(
  while [ -n "$before" ] && [ ! -e "$before.done" ]; do sleep 0.1; done
  sleep 2
  for index in $(seq 0 "$last"); do
    env -i PATH="$PATH" SLURM_ARRAY_TASK_ID="$index" sh -c "$task"
  done
  : >"$$.done"
) </dev/null >/dev/null 2>&1 &
printf 'Welcome to cluster 7\n%s;far\nMind your quota\n' $$
"#;

/// It lists nothing on the home cluster, under a filter, or when it is first asked.
const SQUEUE: &str = r#"
case "$*" in *--clusters=far*) ;; *) exit 0;; esac
[ -z "$SQUEUE_PARTITION" ] || exit 0
job=$(echo "$*" | sed -E 's/.*--jobs ([0-9]+).*/\1/')
[ -e "$job.asked" ] || { : >"$job.asked"; exit 0; }
for index in $(seq 0 "$(cat "$job.job")"); do echo "$job $index COMPLETED"; done
"#;

/// A sandbox whose commands find this sbatch, and whose user has set a filter for squeue.
fn with_cluster(sbatch: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.script("bin/sbatch", sbatch);
    sandbox.script("bin/squeue", SQUEUE);
    sandbox.script("bin/scancel", ": >cancelled");
    let stand_ins = sandbox.path("bin");
    let inherited = std::env::var("PATH").unwrap();
    sandbox.set_variable("PATH", format!("{}:{inherited}", stand_ins.display()));
    sandbox.set_variable("SQUEUE_PARTITION", "other");
    sandbox
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_far_cluster_with_limits_a_banner_and_slow_files_gives_the_same_figures() {
    let sandbox = with_cluster(SBATCH);
    // This key is a variable for llama.cpp, so a task that lacked it would give other figures.
    let line = format!("{SWEEP} --candidate ctk=q5_1,attn_rot_disable=1");
    let on_cluster = sandbox.json(&format!("{line} --executor slurm"));
    let local = sandbox.json(&line);
    let figures = column(&on_cluster["candidates"], "kld");
    assert_eq!(figures, column(&local["candidates"], "kld"));
    assert_eq!(figures.len(), 5);
    assert!(!sandbox.path("cancelled").exists(), "a job was cancelled");
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn tasks_give_the_same_figures_on_a_cluster() {
    let sandbox = with_cluster(SBATCH);
    sandbox.write_lines("quiz.jsonl", crate::tasks::questions(40));
    let line = "sweep -m m.gguf -t 1 --axes task --task quiz.jsonl --task embedded:json --items 35 \
                --n-predict 4 --no-floor --no-speed --ctk q8_0,q4_0";
    let on_cluster = sandbox.json(&format!("{line} --executor slurm"));
    let figures = column(&on_cluster["candidates"], "task");
    assert_eq!(figures, column(&sandbox.json(line)["candidates"], "task"));
    assert_eq!(figures[1]["tasks"][1]["items"], 35);
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_refusal_that_waiting_cannot_cure_ends_the_run_at_once() {
    let limit = "QOSMaxWallDurationPerJobLimit";
    let sbatch = format!("echo '{limit}: violates policy (job submit limit)' >&2; exit 1");
    with_cluster(&sbatch).refuses(&format!("{SWEEP} --executor slurm"), limit);
}
