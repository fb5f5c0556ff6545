//! The backend that drives llama.cpp's own programs.
//!
//! `make llama-builds` installs the released builds. The captured output is theirs, on SmolLM2 q8_0
//! with q4_0 K and V.

mod figures;

use crate::sandbox::*;
use refract::internals::backend::programs::output;
use refract::internals::llama::readback::Readback;

const NEWEST: &str = "9222";
const BUILDS: [&str; 3] = ["6191", "7423", NEWEST];
/// Flags for a run of two chunks on the KLD axis alone.
const KLD: &str = "--chunks 2 --axes kld --no-floor";

fn captured(build: &str, name: &str) -> String {
    fixture_text(&format!("programs/{build}/{name}"))
}

fn assert_logs_are_read(build: &str) {
    let base_log = captured(build, "base.stderr");
    let perplexity = output::final_estimate(&base_log).unwrap().value;
    assert_says(&base_log, &format!("PPL = {perplexity:.4}"));

    let completion_log = captured(build, "completion.stderr");
    let readback = Readback::of(&completion_log);
    assert_eq!(readback.sections[0].k_type, "q4_0", "{build}");
    assert_eq!(readback.flash_attention, Some(true), "{build}");
    let rates = output::speeds(&completion_log).unwrap();
    assert_ne!(rates.prefill, rates.decode, "{build}");
}

fn assert_answer_is_read(build: &str) {
    let completion = output::completion(&captured(build, "completion.stdout")).unwrap();
    let text = &completion.text;
    assert!(text.starts_with("The capital"), "{build}: {text}");
    assert!(
        text.trim_end_matches('.').ends_with("Paris"),
        "{build}: {text}"
    );
    assert_eq!(completion.ended, build == NEWEST, "{build}");
}

#[test]
fn captured_output_is_read_whole_or_not_at_all() {
    for build in BUILDS {
        assert_logs_are_read(build);
        assert_answer_is_read(build);
    }
    let markdown = output::completion("> quoted\n| a | b |\n\n\n").unwrap();
    assert_eq!(markdown.text, "> quoted\n| a | b |\n");
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn every_build_scores_end_to_end() {
    let sandbox = Sandbox::new();
    // Only the newest build rotates a quantized cache, so the builds agree only without that.
    let unrotated = format!("--candidate {Q4},attn_rot_disable=1");
    let native = sandbox.json(&format!("score {SHORT} {KLD} {unrotated}"));
    let native_kld = mean_kld(&native, 0);
    for build in BUILDS {
        let bin = llama_build(build);
        let record = sandbox.json(&format!(
            "score {SHORT} --chunks 2 --bin-dir {bin} {unrotated}"
        ));
        let kld = mean_kld(&record, 0);
        let difference = (kld / native_kld - 1.0).abs();
        assert!(difference < 0.1, "{build}: {kld} against {native_kld}");

        let cell = &record["candidates"][0];
        assert_eq!(cell["effective"]["ctv"], "q4_0", "{build}");
        let trajectory = &cell["trajectory"];
        assert_eq!(trajectory["compared_on"], "retokenized_text", "{build}");
        assert!(trajectory["mean_kld"].is_null(), "{build}: {trajectory}");
        let warns_of_idle_key = record["warnings"].to_string().contains("never reads");
        assert_eq!(warns_of_idle_key, build != NEWEST, "{build}");
    }

    let older = llama_build("7423");
    let newest = llama_build(NEWEST);
    let across = sandbox.json(&format!(
        "score {SHORT} {KLD} --reference bin={older},{Q4} --candidate bin={newest},{Q4}"
    ));
    assert_above(mean_kld(&across, 0), native_kld / 2.0);
    let selftest = sandbox.json(&format!("selftest -t 1 --bin-dir {newest}"));
    assert_eq!(selftest["passed"], true);
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn what_the_programs_would_get_silently_wrong_is_refused() {
    let mut sandbox = Sandbox::new();
    let bin = llama_build(NEWEST);
    let score = format!("score {SHORT} --axes kld --no-floor --bin-dir {bin}");
    sandbox.model("other", other_vocabulary());
    let cases = [
        ("ctk=q8_0 --corpus prompts.txt", "too short"),
        ("model=other.gguf", "another vocabulary"),
        ("ctk=q3_x", "Unsupported cache type"),
        ("ctv=q8_0,fa=off", "flash attention"),
        ("ctx-size=64", "override the protocol"),
        ("ctk=q8_0 --exact", "--exact needs the native backend"),
    ];
    for (candidate, cause) in cases {
        sandbox.refuses(&format!("{score} --candidate {candidate}"), cause);
    }

    sandbox.poisoned("nan.gguf", "output.weight");
    for candidate in ["model=nan.gguf", "ctk=f16 --reference model=nan.gguf"] {
        let line = format!("{score} --chunks 2 --candidate {candidate}");
        assert_says(sandbox.exits(exit::BROKE, &line).stderr, "command: ");
    }

    sandbox.set_variable("LLAMA_ARG_ROPE_FREQ_BASE", "50");
    sandbox.set_variable("LLAMA_LOG_VERBOSITY", "-1");
    let ran = sandbox.succeeds(&format!("{score} --chunks 2 --candidate ctk=f16 --json"));
    assert_near(mean_kld(&ran.json(), 0), 0.0, 5e-5);
    assert_says(ran.stderr, "ignoring LLAMA_");
}

/// Writes `fork/PROGRAM`, which runs these shell lines and then the newest build's program. The
/// lines can call that program themselves, as `real`.
fn wrap(sandbox: &Sandbox, program: &str, lines: &str) {
    let real = format!("'{}/{program}' \"$@\"", llama_build(NEWEST));
    let script = format!("real() {{ {real}; }}\n{lines}\nexec {real}");
    sandbox.script(&format!("fork/{program}"), &script);
}

/// A sandbox with a build in `fork/` that behaves as the newest does, until it is wrapped again.
fn with_fork() -> Sandbox {
    let sandbox = Sandbox::new();
    wrap(&sandbox, "llama-completion", "");
    wrap(&sandbox, "llama-perplexity", "");
    sandbox
}

/// Makes the fork's llama-perplexity run these shell lines before it runs a model.
fn before_scoring(sandbox: &Sandbox, lines: &str) {
    let when_scoring = format!("case \"$*\" in *--kl-divergence*) {lines};; esac");
    wrap(sandbox, "llama-perplexity", &when_scoring);
}

fn score_on_fork() -> String {
    format!("score {SHORT} {KLD} --bin-dir fork --candidate {Q4}")
}

/// Shell lines that wait for a child, which names the sandbox so that `has_processes` sees it.
fn hang(sandbox: &Sandbox) -> String {
    let mark = sandbox.path("mark");
    format!("sh -c 'sleep 600; : {}' & wait", mark.display())
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn hangs_floods_crashes_and_short_base_files_end_in_errors() {
    let sandbox = with_fork();
    let assert_breaks = |lines: &str, flags: &str, cause: &str| {
        before_scoring(&sandbox, lines);
        let ran = sandbox.exits(exit::BROKE, &format!("{} {flags}", score_on_fork()));
        assert_says(&ran.stderr, cause);
        assert_says(&ran.stderr, "command: ");
        wait_until(|| !sandbox.has_processes());
    };
    assert_breaks(&hang(&sandbox), "--timeout 3", "did not finish in 3 s");
    assert_breaks("exec yes '> '", "", "printed more than");
    assert_breaks("kill -SEGV $$", "", "SIGSEGV");
    assert_breaks("exit 0", "", "no final estimate");
    let damage_base_file = r#"real "$@"
        while [ "$1" != --kl-divergence-base ]; do shift; done
        echo >>"$2"; exit"#;
    assert_breaks(damage_base_file, "", "truncated or damaged");
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn output_that_is_lost_once_is_retried() {
    let sandbox = with_fork();
    before_scoring(&sandbox, "[ -e once ] || { : >once; exit 0; }");
    let record = sandbox.json(&score_on_fork());
    assert_above(mean_kld(&record, 0), 0.0);
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn an_interrupt_ends_a_program_that_hangs() {
    let sandbox = with_fork();
    before_scoring(&sandbox, &format!(": >started; {}", hang(&sandbox)));
    let mut running = sandbox.spawn_silent(&score_on_fork());
    wait_until(|| sandbox.path("started").exists());
    signal(running.id(), "INT");
    assert_eq!(running.wait().unwrap().code(), Some(exit::INTERRUPTED));
    wait_until(|| !sandbox.has_processes());
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn a_needle_trial_that_crashes_fails_the_gate_and_is_retried() {
    let sandbox = with_fork();
    // It crashes once, in the candidate's second trial. A trial can run twice, so they are told
    // apart by their prompts, which are in the file that the last argument names.
    let crash_once = r#"case "$*" in *q4_0*'-n 24 '*)
        for prompt; do :; done
        [ -e first ] || cp "$prompt" first
        cmp -s "$prompt" first || [ -e crashed ] || { : >crashed; exit 1; };;
    esac"#;
    wrap(&sandbox, "llama-completion", crash_once);
    let gate = format!(
        "gate -m m.gguf -t 1 -c 128 --chunks 2 --no-floor --axes kld,needle --needle-lengths 256 \
         --needle-trials 1 --bin-dir fork --candidate {Q4} --min-score 1%"
    );
    let crashed = sandbox.exits(exit::FAILED, &gate);
    assert_says(crashed.stdout, "ended in an error");
    sandbox.succeeds(&format!("{gate} --timeout 600"));
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn an_answer_that_is_always_cut_short_is_never_scored() {
    let sandbox = with_fork();
    let cut_short = r#"case "$*" in *'-n 5 '*) printf 'One paragraph.\n\n'; exit 0;; esac"#;
    wrap(&sandbox, "llama-completion", cut_short);
    let line = format!(
        "score -m m.gguf -t 1 --prompts prompts.txt --n-predict 5 --axes trajectory --no-floor \
         --bin-dir fork --candidate {Q4}"
    );
    let ran = sandbox.exits(exit::BROKE, &line);
    assert_says(ran.stderr, "ends before its timings");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn one_changed_byte_of_a_library_recomputes() {
    let sandbox = Sandbox::new();
    // The build `b` has its own programs and ggml libraries, and links to the other libraries.
    let copy_build = r#"set -e
        mkdir -p b/bin b/lib
        cp "$0"/llama-perplexity "$0"/llama-completion b/bin
        ln -s "$0"/../lib/* b/lib
        rm b/lib/libggml*
        cp -P "$0"/../lib/libggml* b/lib"#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", copy_build, &llama_build(NEWEST)]);
    assert_succeeds(shell.current_dir(sandbox.path("")));

    let line = format!("score {SHORT} {KLD} --bin-dir b --candidate {Q4}");
    assert_eq!(chunk_passes(&sandbox.json(&line)), 4);
    assert_eq!(chunk_passes(&sandbox.json(&line)), 0);

    let library = std::fs::canonicalize(sandbox.path("b/lib/libggml-base.so")).unwrap();
    let mut bytes = std::fs::read(&library).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(library, bytes).unwrap();
    assert_eq!(chunk_passes(&sandbox.json(&line)), 4);
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn the_key_holds_the_devices_of_the_build_that_runs() {
    let mut sandbox = with_fork();
    let list_card = r#"if [ "$1" = --list-devices ]; then
        echo "  CUDA0: $(cat "$HOME/card") (8 MiB free)"
        exit
    fi"#;
    wrap(&sandbox, "llama-perplexity", list_card);
    sandbox.set_variable("HOME", sandbox.path(""));
    let passes_on = |card: &str| {
        sandbox.write("card", card);
        chunk_passes(&sandbox.json(&score_on_fork()))
    };
    assert_eq!(passes_on("Old"), 4);
    assert_eq!(passes_on("Old"), 0);
    assert_eq!(passes_on("New"), 4);
}
