//! What goes wrong is named by its real cause, with the right exit code.

use crate::sandbox::*;
use std::process::Command;

#[test]
fn a_file_that_is_replaced_during_the_run_stores_nothing() {
    let sandbox = Sandbox::new();
    sandbox.model(
        "candidate",
        Tiny {
            seed: 2,
            ..Tiny::default()
        },
    );
    let damaged = sandbox.bytes("candidate.gguf");
    let line =
        "gate -m m.gguf -t 1 --candidate model=candidate.gguf --max-kld 0.001 --no-early-stop";
    let running = sandbox.spawn(line);
    wait_until(|| sandbox.stored().len() > 6);
    sandbox.write("candidate.gguf", sandbox.bytes("m.gguf"));
    assert_says(
        Ran::of_child(running, 4).stderr,
        "candidate.gguf changed during the run",
    );
    sandbox.write("candidate.gguf", damaged);
    sandbox.exits(1, line);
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
    let name = b"blk.0.attn_q.weight";
    let words = |words: &[u32]| bytemuck::cast_slice::<u32, u8>(words).to_vec();
    let only_one_entry = [
        words(&[1, name.len() as u32]),
        name.to_vec(),
        words(&[1, 256]),
        words(&[1f32.to_bits(); 256]),
    ];
    sandbox.write("a.dat", only_one_entry.concat());
    let line = format!("score {SHORT} --chunks 2 --candidate quant=q2_k_s,imatrix=a.dat");
    let ran = Ran::of(sandbox.command(&line).output().unwrap());
    assert_ne!(ran.code, 0);
    assert_says(ran.stderr, "the importance matrix has no entry for blk.0.");
}

#[test]
fn a_killed_tokenizer_is_not_blamed_on_the_text() {
    let sandbox = Sandbox::new();
    sandbox.write("big.txt", prose(40_000).repeat(500));
    let running = sandbox.spawn(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --chunks all --corpus big.txt"
    ));
    let worker = || {
        let found = Command::new("pgrep")
            .args(["-P", &running.id().to_string()])
            .output()
            .unwrap();
        String::from_utf8(found.stdout)
            .unwrap()
            .trim()
            .parse::<u32>()
            .ok()
    };
    wait_until(|| worker().is_some());
    signal(worker().unwrap(), "KILL");
    let said = Ran::of_child(running, 4).stderr;
    assert_says(&said, "its worker was killed");
    assert_never_says(&said, "long run of one character");
}

#[test]
fn entries_that_are_cleared_under_a_run_are_a_breakage() {
    let sandbox = Sandbox::new();
    let running = sandbox.spawn(&format!("score -m m.gguf -t 1 --candidate {Q4} --axes kld"));
    wait_until(|| sandbox.stored().len() > 8);
    for entry in sandbox.stored() {
        std::fs::remove_file(entry).unwrap();
    }
    Ran::of_child(running, 4);
}

/// A limit on the size of files stands in for a full disk.
#[test]
fn a_write_that_finds_no_room_is_a_breakage() {
    let sandbox = Sandbox::with(Tiny {
        family: Family::Experts,
        width: 256,
        ..Tiny::default()
    });
    let commands = [
        format!("score {SHORT} --candidate {Q4}"),
        "ternary -m m.gguf -o t.gguf -t 1 --no-calibration --no-score".into(),
    ];
    for line in commands {
        let limited = format!("trap '' XFSZ; ulimit -f 8; exec \"$0\" {line}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &limited, env!("CARGO_BIN_EXE_refract")]);
        shell
            .current_dir(sandbox.path(""))
            .env("REFRACT_CACHE", sandbox.path("cache"));
        let ran = Ran::of(shell.output().unwrap());
        assert_eq!(ran.code, 4, "{line}: {}", ran.stderr);
    }
}

#[test]
fn a_non_finite_logit_is_placed_in_its_chunk() {
    let sandbox = Sandbox::new();
    sandbox.poisoned("nan.gguf", "output.weight");
    let line = format!("score {SHORT} --chunks 2 --axes kld --candidate model=nan.gguf");
    assert_says(sandbox.exits(4, &line).stderr, "in chunk ");
}

#[test]
fn a_depth_past_the_corpus_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("short.txt", prose(4000));
    sandbox.refuses(
        &format!("score {SHORT} --candidate {Q4} --corpus short.txt --depth 8000"),
        "lower --depth",
    );
}
