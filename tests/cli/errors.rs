//! What goes wrong is named by its real cause, with the right exit code.

use crate::sandbox::*;
use std::process::Command;

#[test]
fn a_file_that_is_replaced_during_the_run_stores_nothing() {
    let sandbox = Sandbox::new();
    sandbox.model("candidate", other_weights());
    let bad_candidate = sandbox.bytes("candidate.gguf");
    let line =
        "gate -m m.gguf -t 1 --candidate model=candidate.gguf --max-kld 0.001 --no-early-stop";
    let running = sandbox.spawn(line);
    wait_until(|| sandbox.stored().len() > 6);
    sandbox.write("candidate.gguf", sandbox.bytes("m.gguf"));
    let ran = Ran::of_child(running, exit::BROKE);
    assert_says(ran.stderr, "candidate.gguf changed during the run");

    // Had the sound file's figures been stored under the bad file's key, this would pass.
    sandbox.write("candidate.gguf", bad_candidate);
    sandbox.exits(exit::FAILED, line);
}

#[test]
fn a_header_that_crashes_llama_cpp_is_an_ordinary_error() {
    let sandbox = Sandbox::new();
    sandbox.with_header("bad.gguf", |header| header.set("llama.block_count", 0u32));
    for command in [
        "chat -p Hi",
        "serve --port 0",
        "kv inspect",
        "kv save -p Hi -o a.kv",
        "score --candidate ctk=q8_0",
    ] {
        sandbox.refuses(&format!("{command} -m bad.gguf"), "bad.gguf");
    }
}

#[test]
fn a_tensor_that_the_importance_matrix_lacks_is_named() {
    let sandbox = Sandbox::with(Tiny {
        width: 256,
        ..Tiny::default()
    });
    let only_one_tensor = importance_matrix_of("blk.0.attn_q.weight", 1, &[1.0; 256]);
    sandbox.write("a.dat", only_one_tensor);
    let ran = sandbox.run(&format!(
        "score {SHORT} --chunks 2 --candidate quant=q2_k_s,imatrix=a.dat"
    ));
    assert_ne!(ran.code, exit::DONE);
    assert_says(ran.stderr, "the importance matrix has no entry for blk.0.");
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_killed_tokenizer_is_not_blamed_on_the_text() {
    let sandbox = Sandbox::new();
    sandbox.write("big.txt", prose(40_000).repeat(500));
    let running = sandbox.spawn(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --chunks all --corpus big.txt"
    ));
    wait_until(|| worker_of(&running).is_some());
    signal(worker_of(&running).unwrap(), "KILL");
    let ran = Ran::of_child(running, exit::BROKE);
    assert_says(&ran.stderr, "its worker was killed");
    assert_never_says(&ran.stderr, "long run of one character");
}

#[test]
fn entries_that_are_cleared_under_a_run_are_a_breakage() {
    let sandbox = Sandbox::new();
    let running = sandbox.spawn(&format!("score -m m.gguf -t 1 --candidate {Q4} --axes kld"));
    wait_until(|| sandbox.stored().len() > 8);
    for entry in sandbox.stored() {
        std::fs::remove_file(entry).unwrap();
    }
    Ran::of_child(running, exit::BROKE);
}

/// A limit on the size of files stands in for a full disk.
fn run_on_full_disk(sandbox: &Sandbox, line: &str) -> Ran {
    let script = format!("trap '' XFSZ; ulimit -f 8; exec \"$0\" {line}");
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script, env!("CARGO_BIN_EXE_refract")])
        .current_dir(sandbox.path(""))
        .env("REFRACT_CACHE", sandbox.path("cache"));
    Ran::of(shell.output().unwrap())
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_write_that_finds_no_room_is_a_breakage() {
    let sandbox = Sandbox::with(Tiny {
        width: 256,
        ..of_family(Family::Experts)
    });
    let score = format!("score {SHORT} --candidate {Q4}");
    let convert = "ternary -m m.gguf -o t.gguf -t 1 --no-calibration --no-score";
    for line in [&score, convert] {
        let ran = run_on_full_disk(&sandbox, line);
        assert_eq!(ran.code, exit::BROKE, "{line}: {}", ran.stderr);
    }
}

#[test]
fn a_non_finite_logit_is_placed_in_its_chunk() {
    let sandbox = Sandbox::new();
    sandbox.poisoned("nan.gguf", "output.weight");
    let line = format!("score {SHORT} --chunks 2 --axes kld --candidate model=nan.gguf");
    assert_says(sandbox.exits(exit::BROKE, &line).stderr, "in chunk ");
}

#[test]
fn a_depth_past_the_corpus_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("short.txt", prose(4000));
    let line = format!("score {SHORT} --candidate {Q4} --corpus short.txt --depth 8000");
    sandbox.refuses(&line, "lower --depth");
}

/// QEMU stands in for a processor of 2006, for which no build of llama.cpp's kernels is made.
#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[ignore = "needs qemu-x86_64; run make test"]
fn an_older_processor_is_told_what_it_lacks() {
    let mut command = Command::new("qemu-x86_64");
    command.args(["-cpu", "core2duo", env!("CARGO_BIN_EXE_refract")]);
    let ran = Ran::of(command.arg("--version").output().unwrap());
    assert_eq!(ran.code, exit::BROKE, "{}", ran.stderr);
    assert_says(&ran.stderr, "this processor lacks");
    assert_says(&ran.stderr, " avx2");
    assert_never_says(&ran.stderr, "ssse3");
    assert_says(&ran.stderr, "build it on this machine");
}
