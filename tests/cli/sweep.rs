use crate::sandbox::*;
use rand::Rng;
use serde_json::Value;
use std::process::{Command, Stdio};

const GRID: &str = "--ctk q8_0,q4_0 --ctv f16,q4_0 --chunks 6 --no-speed";

fn figures(record: &Value) -> Vec<Value> {
    record["candidates"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cell| {
            serde_json::json!([
                cell["label"],
                cell["kld"],
                cell["trajectory"],
                cell["composite"]
            ])
        })
        .collect()
}

#[test]
fn the_reference_runs_once_and_each_cell_equals_its_own_score() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.json(&format!("sweep {SHORT} {GRID} --dry-run"))["cells"][2]["stored"],
        0
    );
    let record = sandbox.json(&format!("sweep {SHORT} {GRID}"));
    assert_eq!(record["provenance"]["chunk_passes"], 6 + 4 + 4 * 6);
    for cell in figures(&record) {
        assert_eq!(
            figures(&sandbox.json(&format!(
                "score {SHORT} --chunks 6 --no-cache --candidate {}",
                cell[0]
            ))),
            [cell]
        );
    }
    assert_eq!(
        sandbox.json(&format!("sweep {SHORT} {GRID} --dry-run"))["disk_bytes"],
        0
    );
}

#[test]
fn a_sweep_that_is_killed_or_shared_gives_the_same_figures() {
    let (sandbox, line) = (Sandbox::new(), format!("sweep {SHORT} {GRID}"));
    let (unbroken, mut rng) = (
        figures(&sandbox.json(&format!("{line} --no-cache"))),
        refract::internals::seeded::stream(1, "kills"),
    );
    for name in ["KILL", "INT", "KILL"] {
        let goal = sandbox.stored().len() + rng.random_range(2..7);
        let mut child = sandbox
            .command(&line)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until(|| sandbox.stored().len() >= goal);
        signal(child.id(), name);
        assert_eq!(child.wait().unwrap().code(), (name == "INT").then_some(130));
        wait_until(|| !sandbox.has_processes());
    }
    std::thread::scope(|scope| {
        for resumed in [(); 2].map(|()| scope.spawn(|| sandbox.json(&line))) {
            let record = resumed.join().unwrap();
            assert!(
                figures(&record) == unbroken
                    && number(&record["provenance"]["chunk_passes"]) < 34.0
            );
        }
    });
}

#[test]
fn a_folder_gives_a_result_or_a_reason_for_each_model() {
    let sandbox = Sandbox::new();
    let of_type = |name, shards| Tiny {
        types: [refract::internals::ggml::TensorType::named(name).unwrap(); 2],
        shards,
        ..Tiny::default()
    };
    for (name, model) in [
        ("a", of_type("q8_0", 1)),
        ("b", of_type("q4_0", 3)),
        ("c", of_type("q5_1", 1)),
        (
            "e",
            Tiny {
                merges: 900,
                ..Tiny::default()
            },
        ),
    ] {
        sandbox.model(&format!("quants/{name}"), model);
    }
    sandbox.write("quants/d.gguf", &sandbox.bytes("m.gguf")[..200_000]);
    sandbox.poisoned("nan.gguf", "output.weight");
    let record = sandbox
        .exits(
            4,
            &format!("sweep {SHORT} --models quants --candidate model=nan.gguf --chunks 2 --axes kld --json"),
        )
        .json();
    let cells = record["candidates"].as_array().unwrap();
    assert_eq!(
        cells
            .iter()
            .map(|cell| cell["status"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["ok", "ok", "ok", "unsupported", "unsupported", "failed"]
    );
    assert!(
        cells[0]["group"] == "quants" && number(&cells[0]["speed"]["decode_tokens_per_s"]) > 0.0
    );
    assert_says(&cells[3]["reason"], "truncated");
    assert_says(&cells[4]["reason"], "another vocabulary");
}

#[test]
fn a_warning_that_cells_share_is_given_once() {
    let record = Sandbox::new().json(&format!(
        "sweep {SHORT} --quant q6_k --ctk f16,q8_0 --chunks 2 --axes kld --no-speed"
    ));
    let warnings = record["warnings"].to_string();
    assert!(
        warnings.matches("fell back").count() == 1
            && warnings.contains("q6_k f16/f16, q6_k q8_0/f16: "),
        "{warnings}"
    );
}

#[test]
fn a_config_is_its_flags() {
    let sandbox = Sandbox::new();
    sandbox.write("configs/a.toml", "\u{feff}# note\r\nModel = \"../m.gguf\"\r\nctk = [\"q8_0\"]\r\nchunks = 9\r\nctx = 64\r\nno_floor = true\r\naxes = \"kld\"");
    let record = sandbox.json("sweep --config configs/a.toml --chunks 2 -t 1 --no-speed");
    assert!(record["floor"].is_null() && record["candidates"][0]["kld"]["tokens"] == 62);
    for (text, cause) in [
        (
            "\nchunk = 2",
            "line 2: unknown key `chunk`; did you mean `chunks`?",
        ),
        ("\n\nchunks = \"many\"", "line 3: `chunks`"),
    ] {
        sandbox.write("b.toml", text);
        sandbox.refuses("sweep --config b.toml", cause);
    }
    let types = vec!["f16"; 101].join(",");
    sandbox.refuses(
        &format!("sweep -m m.gguf --ctk {types} --ctv {types}"),
        "limit of 10000",
    );
    for name in ["demo", "sweep", "weights"] {
        assert!(
            number(
                &sandbox.json(&format!(
                    "sweep --config {:?} -m m.gguf --dry-run",
                    project(&format!("configs/{name}.toml"))
                ))["disk_bytes"]
            ) > 0.0
        );
    }
}

#[test]
fn the_cache_removes_only_what_it_wrote() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!("score {SHORT} --chunks 2 --candidate quant=q8_0"));
    ["cache/store/notes.txt", "cache/models/mine.gguf"]
        .iter()
        .for_each(|name| sandbox.write(name, "mine"));
    let before = number(&sandbox.json("cache")["bytes"]);
    assert_eq!(
        sandbox.json("cache prune --older-than 1h")["removed_bytes"],
        0
    );
    assert!(
        before > 300_000.0
            && number(&sandbox.json("cache prune --max-size 200KiB")["bytes"]) <= 204_800.0
    );
    assert_eq!(sandbox.json("cache clear")["bytes"], 0);
    assert_eq!(
        [
            sandbox.text("cache/store/notes.txt"),
            sandbox.text("cache/models/mine.gguf")
        ],
        ["mine"; 2]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn slurm_gives_the_same_figures_and_resubmits_only_what_is_missing() {
    struct Cluster(std::path::PathBuf);
    impl Drop for Cluster {
        fn drop(&mut self) {
            let _ = Command::new(project("scripts/slurm"))
                .arg("stop")
                .arg(&self.0)
                .status();
        }
    }
    let mut sandbox = Sandbox::new();
    let cluster = Cluster(sandbox.path("slurm"));
    assert!(
        Command::new(project("scripts/slurm"))
            .arg("start")
            .arg(&cluster.0)
            .arg("26917")
            .stdout(Stdio::null())
            .status()
            .unwrap()
            .success()
    );
    sandbox.variables.push((
        "SLURM_CONF",
        cluster.0.join("slurm.conf").display().to_string(),
    ));
    let slurm = |program: &str, words: &[&str]| {
        String::from_utf8(
            Command::new(program)
                .args(words)
                .envs(sandbox.variables.clone())
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    let (line, queued) = (format!("sweep {SHORT} {GRID} --executor slurm"), || {
        slurm("squeue", &["--noheader", "--array"]).lines().count()
    });

    let mut held = sandbox
        .command(&format!("{line} --slurm-arg=--hold"))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(|| queued() > 4);
    sandbox.json("cache clear");
    assert!(
        number(&sandbox.json("cache")["bytes"]) > 0.0,
        "the waiting jobs lost their files"
    );
    signal(held.id(), "INT");
    assert_eq!(held.wait().unwrap().code(), Some(130));
    wait_until(|| queued() == 0);

    let broken = sandbox
        .command(&format!("{line} --json"))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(|| queued() > 4);
    slurm(
        "scancel",
        &[slurm(
            "squeue",
            &[
                "--noheader",
                "--array",
                "--name=refract-cells",
                "--format=%i",
            ],
        )
        .lines()
        .max()
        .unwrap()],
    );
    let output = broken.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(4));
    assert_says(
        String::from_utf8(output.stdout).unwrap().to_lowercase(),
        "cancelled",
    );

    let resumed = sandbox.json(&format!("{line} --slurm-arg=--time=9"));
    assert_eq!(resumed["provenance"]["chunk_passes"], 6);
    assert_eq!(
        figures(&resumed),
        figures(&sandbox.json(&format!("sweep {SHORT} {GRID}")))
    );
    sandbox.refuses(
        &format!("{line} --slurm-arg=--partition=none"),
        "sbatch failed",
    );
}
