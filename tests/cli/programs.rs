//! `make llama-builds` installs the real builds. The captured output is theirs on SmolLM2 q8_0, with q4_0 K and V.

use crate::sandbox::*;
use refract::internals::backend::programs::output;
use refract::internals::llama::readback::Readback;
use std::process::{Command, Stdio};

const BUILDS: [&str; 3] = ["6191", "7423", "9222"];
const KLD: &str = "--chunks 2 --axes kld --no-floor";

fn bin(build: &str) -> String {
    let folder = project(&format!(".tools/llama-{build}/bin"));
    assert!(folder.is_dir(), "run `make llama-builds`");
    folder.display().to_string()
}

/// Build 9222 in `fork/`, with these shell lines before its llama-perplexity runs a model.
fn fork(sandbox: &Sandbox, lines: &str) {
    let real = |name| format!("'{}/llama-{name}' \"$@\"", bin("9222"));
    sandbox.script(
        "fork/llama-completion",
        &format!("exec {}", real("completion")),
    );
    let perplexity = format!(
        "real() {{ {}; }}\ncase \"$*\" in *--kl-divergence*) {lines};; esac\nreal \"$@\"",
        real("perplexity")
    );
    sandbox.script("fork/llama-perplexity", &perplexity);
}

#[test]
fn captured_output_is_read_whole_or_not_at_all() {
    for build in BUILDS {
        let captured = |name: &str| fixture_text(&format!("programs/{build}/{name}"));
        let stdout = captured("kld.stdout");
        let table = output::divergence(&stdout, 2).unwrap();
        let mean = table.figures["Mean KLD"].value;
        assert_says(&stdout, &format!("Mean    KLD: {mean:10.6}"));
        let lines = stdout
            .split_once("======")
            .unwrap()
            .1
            .lines()
            .filter(|line| line.contains(':'));
        assert_eq!(
            table.figures.len(),
            std::collections::BTreeSet::from_iter(lines).len()
        );
        assert!(
            (table
                .chunks(|_| String::new(), 127)
                .iter()
                .map(|chunk| chunk.kld)
                .sum::<f64>()
                / 2.0
                - mean)
                .abs()
                <= table.resolution
        );
        for damaged in [
            &stdout[..stdout.find("Same top p:").unwrap()],
            &stdout.replace(&format!("{mean:.6}"), "nan"),
        ] {
            assert!(output::divergence(damaged, 2).is_err(), "{build}");
        }
        assert!(output::divergence(&stdout, 3).is_err());
        assert_says(
            captured("base.stderr"),
            &format!(
                "PPL = {:.4}",
                output::final_estimate(&captured("base.stderr"))
                    .unwrap()
                    .value
            ),
        );
        let found = Readback::of(&captured("completion.stderr"));
        assert_eq!(
            (found.sections[0].k_type.as_str(), found.flash_attention),
            ("q4_0", Some(true)),
            "{build}"
        );
        assert!(
            output::speeds(&captured("completion.stderr"))
                .is_ok_and(|(prefill, decode)| prefill != decode)
        );
        let completion = output::completion(&captured("completion.stdout")).unwrap();
        assert!(
            completion.text.starts_with("The capital")
                && completion.text.trim_end_matches('.').ends_with("Paris"),
            "{completion:?}"
        );
        assert_eq!(completion.ended, build == "9222");
    }
    assert_eq!(
        output::completion("> quoted\n| a | b |\n\n\n")
            .unwrap()
            .text,
        "> quoted\n| a | b |\n"
    );
}

#[test]
fn every_build_scores_end_to_end() {
    let sandbox = Sandbox::new();
    let native = mean_kld(
        &sandbox.json(&format!(
            "score {SHORT} {KLD} --candidate {Q4},attn_rot_disable=1"
        )),
        0,
    );
    for build in BUILDS {
        let record = sandbox.json(&format!(
            "score {SHORT} --chunks 2 --bin-dir {} --candidate {Q4},attn_rot_disable=1",
            bin(build)
        ));
        let cell = &record["candidates"][0];
        assert!(
            (mean_kld(&record, 0) / native - 1.0).abs() < 0.1,
            "{build}: {} against {native}",
            mean_kld(&record, 0)
        );
        assert!(
            cell["effective"]["ctv"] == "q4_0"
                && cell["trajectory"]["compared_on"] == "retokenized_text"
                && cell["trajectory"]["mean_kld"].is_null()
        );
        assert_eq!(
            record["warnings"].to_string().contains("never reads"),
            build != "9222"
        );
    }
    let across = sandbox.json(&format!(
        "score {SHORT} {KLD} --reference bin={},{Q4} --candidate bin={},{Q4}",
        bin("7423"),
        bin("9222")
    ));
    assert!(mean_kld(&across, 0) > native / 2.0);
    assert_eq!(
        sandbox.json(&format!("selftest -t 1 --bin-dir {}", bin("9222")))["passed"],
        true
    );
}

#[test]
fn what_the_programs_would_get_silently_wrong_is_refused() {
    let mut sandbox = Sandbox::new();
    let line = |flags: &str| {
        format!(
            "score {SHORT} --axes kld --no-floor --bin-dir {} {flags}",
            bin("9222")
        )
    };
    sandbox.model(
        "other",
        Tiny {
            merges: 900,
            ..Tiny::default()
        },
    );
    let cases = [
        ("--candidate ctk=q8_0 --corpus prompts.txt", "too short"),
        ("--candidate ctk=q8_0 --chunks 1", "so few scored tokens"),
        ("--candidate model=other.gguf", "another vocabulary"),
        ("--candidate ctk=q3_x", "Unsupported cache type"),
        ("--candidate ctv=q8_0,fa=off", "flash attention"),
        ("--candidate ctx-size=64", "override the protocol"),
        (
            "--candidate ctk=q8_0 --exact",
            "--exact needs the native backend",
        ),
    ];
    cases
        .iter()
        .for_each(|(flags, cause)| sandbox.refuses(&line(flags), cause));
    sandbox.poisoned("nan.gguf", "output.weight");
    for flags in [
        "--chunks 2 --candidate model=nan.gguf",
        "--chunks 2 --candidate ctk=f16 --reference model=nan.gguf",
    ] {
        assert_says(sandbox.exits(4, &line(flags)).stderr, "command: ");
    }
    sandbox.variables.extend([
        ("LLAMA_ARG_ROPE_FREQ_BASE", "50".into()),
        ("LLAMA_LOG_VERBOSITY", "-1".into()),
    ]);
    let ran = sandbox.exits(0, &line("--chunks 2 --candidate ctk=f16 --json"));
    assert!(mean_kld(&ran.json(), 0).abs() < 5e-5 && ran.stderr.contains("ignoring LLAMA_"));
}

#[test]
fn hangs_floods_crashes_and_short_base_files_end_in_errors() {
    let sandbox = Sandbox::new();
    let hang = format!(
        "sh -c 'sleep 600; : {}' & wait",
        sandbox.path("mark").display()
    );
    let cases = [
        (hang.as_str(), "--timeout 3", "did not finish in 3 s"),
        ("exec yes '> '", "", "printed more than"),
        ("kill -SEGV $$", "", "SIGSEGV"),
        ("exit 0", "", "no final estimate"),
        (
            "real \"$@\"; while [ \"$1\" != --kl-divergence-base ]; do shift; done; echo >>\"$2\"; exit",
            "",
            "truncated or damaged",
        ),
    ];
    for (lines, flags, cause) in cases {
        fork(&sandbox, lines);
        let said = sandbox
            .exits(
                4,
                &format!("score {SHORT} {KLD} --bin-dir fork --candidate {Q4} {flags}"),
            )
            .stderr;
        [cause, "command: "]
            .iter()
            .for_each(|part| assert_says(&said, part));
        wait_until(|| !sandbox.has_processes());
    }
    fork(&sandbox, "[ -e once ] || { : >once; exit 0; }");
    assert!(
        mean_kld(
            &sandbox.json(&format!(
                "score {SHORT} {KLD} --bin-dir fork --candidate {Q4}"
            )),
            0
        ) > 0.0,
        "lost output is retried"
    );
    fork(&sandbox, &format!(": >started; {hang}"));
    let mut child = sandbox
        .command(&format!(
            "score {SHORT} {KLD} --bin-dir fork --candidate {Q4}"
        ))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(|| sandbox.path("started").exists());
    signal(child.id(), "INT");
    assert_eq!(child.wait().unwrap().code(), Some(130));
    wait_until(|| !sandbox.has_processes());
}

#[test]
fn a_needle_trial_that_crashes_fails_the_gate_and_is_retried() {
    let sandbox = Sandbox::new();
    fork(&sandbox, ":");
    // Once, in the candidate's second trial. A trial can run twice, so they are told apart by their prompts.
    let crash = r#"case "$*" in *q4_0*'-n 24 '*) for prompt; do :; done; [ -e first ] || cp "$prompt" first
        cmp -s "$prompt" first || [ -e crashed ] || { : >crashed; exit 1; };; esac"#;
    sandbox.script(
        "fork/llama-completion",
        &format!("{crash}\nexec '{}/llama-completion' \"$@\"", bin("9222")),
    );
    let gate = format!(
        "gate -m m.gguf -t 1 -c 128 --chunks 2 --no-floor --axes kld,needle --needle-lengths 256 --needle-trials 1 --bin-dir fork --candidate {Q4} --min-score 1%"
    );
    assert_says(sandbox.exits(1, &gate).stdout, "ended in an error");
    sandbox.exits(0, &format!("{gate} --timeout 600"));
}

#[test]
fn an_answer_that_is_always_cut_short_is_never_scored() {
    let sandbox = Sandbox::new();
    fork(&sandbox, ":");
    let real = format!("'{}/llama-completion' \"$@\"", bin("9222"));
    let cut = r"printf 'One paragraph.\n\n'; exit 0";
    sandbox.script(
        "fork/llama-completion",
        &format!("case \"$*\" in *'-n 5 '*) {cut};; esac\nexec {real}"),
    );
    let line = format!(
        "score -m m.gguf -t 1 --prompts prompts.txt --n-predict 5 --axes trajectory --no-floor --bin-dir fork --candidate {Q4}"
    );
    assert_says(sandbox.exits(4, &line).stderr, "ends before its timings");
}

#[cfg(target_os = "linux")]
#[test]
fn one_changed_byte_of_a_library_recomputes() {
    let sandbox = Sandbox::new();
    let copy = "mkdir -p b/bin b/lib && cp \"$0\"/llama-perplexity \"$0\"/llama-completion b/bin && ln -s \"$0\"/../lib/* b/lib && rm b/lib/libggml* && cp -P \"$0\"/../lib/libggml* b/lib";
    assert!(
        Command::new("sh")
            .args(["-c", copy, &bin("9222")])
            .current_dir(sandbox.path(""))
            .status()
            .unwrap()
            .success()
    );
    let passes = || {
        number(
            &sandbox.json(&format!("score {SHORT} {KLD} --bin-dir b --candidate {Q4}"))["provenance"]
                ["chunk_passes"],
        )
    };
    assert_eq!([passes(), passes()], [4.0, 0.0]);
    let library = std::fs::canonicalize(sandbox.path("b/lib/libggml-base.so")).unwrap();
    let mut bytes = std::fs::read(&library).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(library, bytes).unwrap();
    assert_eq!(passes(), 4.0);
}

#[test]
fn the_key_holds_the_devices_of_the_build_that_runs() {
    let mut sandbox = Sandbox::new();
    fork(&sandbox, ":");
    let listing = r#"[ "$1" != --list-devices ] || { echo "  CUDA0: $(cat "$HOME/card") (8 MiB free)"; exit; }"#;
    sandbox.script(
        "fork/llama-perplexity",
        &format!("{listing}\nexec '{}/llama-perplexity' \"$@\"", bin("9222")),
    );
    sandbox
        .variables
        .push(("HOME", sandbox.path("").display().to_string()));
    let passes_on = |card: &str| {
        sandbox.write("card", card);
        let record = sandbox.json(&format!(
            "score {SHORT} {KLD} --bin-dir fork --candidate {Q4}"
        ));
        number(&record["provenance"]["chunk_passes"])
    };
    assert_eq!(["Old", "Old", "New"].map(passes_on), [4.0, 0.0, 4.0]);
}

#[test]
fn the_reference_against_itself_has_a_ppl_ratio_of_one() {
    let line = format!(
        "score {SHORT} {KLD} --bin-dir {} --candidate ctk=f16",
        bin("9222")
    );
    let kld = &Sandbox::new().json(&line)["candidates"][0]["kld"];
    assert!((number(&kld["ppl_ratio"]) - 1.0).abs() < 1e-5, "{kld}");
    assert_says(&kld["printed"], "PPL(Q)/PPL(base)");
}

#[test]
fn llama_perplexitys_base_file_serves_as_a_reference_file() {
    let sandbox = Sandbox::new();
    let theirs = sandbox.json(&format!(
        "score {SHORT} {KLD} --bin-dir {} --candidate {Q4}",
        bin("9222")
    ));
    let base = sandbox
        .stored()
        .into_iter()
        .map(|entry| entry.with_extension("base"))
        .find(|base| base.exists())
        .unwrap();
    let ours = sandbox.json(&format!(
        "score -m m.gguf -t 1 --candidate {Q4} --reference-file {base:?}"
    ));
    assert!((mean_kld(&ours, 0) / mean_kld(&theirs, 0) - 1.0).abs() < 0.1);
    assert_says(&ours["warnings"], "clipped");
}
