//! The archive and the wheel that `make dist` wrote. `make test-dist` runs these.

#![cfg(target_os = "linux")]

use crate::sandbox::*;
use std::path::PathBuf;
use std::process::Command;

const KLD: &str = "-m m.gguf -t 1 -c 128 --at-ctx 256 --chunks 2 --axes kld --no-floor";

fn released_file(extension: &str) -> PathBuf {
    let entries = project("dist").read_dir().unwrap();
    let mut paths = entries.map(|entry| entry.unwrap().path());
    let found = paths.find(|path| path.extension().is_some_and(|own| own == extension));
    found.unwrap()
}

/// A sandbox whose commands run the archive's program, from its folder `release`.
fn with_archive(model: Tiny) -> Sandbox {
    let mut sandbox = Sandbox::with(model);
    sandbox.make_parents("release/refract");
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(released_file("gz"));
    tar.arg("--strip-components=1");
    assert_succeeds(tar.current_dir(sandbox.path("release")));
    sandbox.program = sandbox.path("release/refract");
    sandbox
}

#[test]
#[ignore = "needs a release; run make test-dist"]
fn the_checksums_hold_and_the_licences_are_there() {
    let mut check = Command::new("sha256sum");
    check.args(["--check", "--strict", "SHA256SUMS"]);
    assert_succeeds(check.current_dir(project("dist")));

    let licences = with_archive(Tiny::default()).text("release/THIRD-PARTY-LICENCES.txt");
    for part in ["The ggml authors", "GCC RUNTIME", "Bitstream", "polars"] {
        assert_says(&licences, part);
    }
}

#[test]
#[ignore = "needs a release; run make test-dist"]
fn it_measures_what_this_build_does() {
    let line = format!("score {KLD} --candidate {Q4}");
    let released = with_archive(Tiny::default()).json(&line);
    let built = Sandbox::new().json(&line);
    assert_near(mean_kld(&released, 0) / mean_kld(&built, 0), 1.0, 0.1);
}

#[test]
#[ignore = "needs a release; run make test-dist"]
fn its_libraries_call_the_wrappers() {
    let sandbox = with_archive(of_family(Family::Experts));
    let paged = sandbox.json(&format!("score {KLD} --candidate ram=2G"));
    assert_eq!(mean_kld(&paged, 0), 0.0);
    assert!(paged["candidates"][0]["pager"].is_object());

    // Both caches are made in one process, so only the wrapped `getenv` can tell them apart.
    let diff = sandbox.succeeds(&format!(
        "kv diff -m m.gguf -t 1 -p 'a big house' --reference {Q4},attn_rot_disable=1 --kv {Q4} -v"
    ));
    assert_says(&diff.stderr, "attention rotation force disabled");
    assert_says(&diff.stderr, "n_rot_k = 64");
}

#[test]
#[ignore = "needs a release; run make test-dist"]
fn it_knows_the_variables_that_its_libraries_read() {
    let sandbox = with_archive(Tiny::default());
    let score = format!("score {KLD} --candidate");
    sandbox.succeeds(&format!("{score} env.GGML_SCHED_DEBUG=0"));
    sandbox.refuses(&format!("{score} env.GGML_UNHEARD_OF=1"), "never reads");
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs a release; run make test-dist"]
fn each_processor_gets_the_best_kernels_that_it_can_run() {
    let sandbox = with_archive(Tiny::default());
    let log_on = |processor: &str| {
        // `kv save` computes in its own process, which is the one that is emulated.
        let line = format!("kv save -m m.gguf -t 1 -p 'a big house' -o {processor}.kv -v");
        let mut qemu = Command::new("qemu-x86_64");
        qemu.args(["-cpu", processor]).arg(&sandbox.program);
        qemu.args(shlex::split(&line).unwrap());
        qemu.env("REFRACT_CACHE", sandbox.path("cache"));
        let ran = Ran::of(qemu.current_dir(sandbox.path(".")).output().unwrap());
        assert_eq!(ran.code, exit::DONE, "{processor}: {}", ran.stderr);
        ran.stderr
    };
    assert_says(log_on("core2duo"), "cpu-x64.so");
    assert_says(log_on("SandyBridge"), "cpu-sandybridge.so");
    assert_says(log_on("Haswell"), "cpu-haswell.so");
}

#[test]
#[ignore = "needs a release; run make test-dist"]
fn results_are_not_reused_once_a_library_has_changed() {
    let sandbox = with_archive(Tiny::default());
    let passes = || chunk_passes(&sandbox.json(&format!("score {KLD} --candidate {Q4}")));
    assert_eq!(passes(), 4);
    assert_eq!(passes(), 0);
    let library = "release/libllama.so.0";
    sandbox.write(library, [sandbox.bytes(library), vec![0]].concat());
    assert_eq!(passes(), 4);
}

#[test]
#[ignore = "needs a release; run make test-dist"]
fn it_loads_no_code_from_elsewhere() {
    let mut sandbox = with_archive(Tiny::default());
    sandbox.write("other/libllama.so.0", "another build's library");
    sandbox.set_variable("LD_LIBRARY_PATH", sandbox.path("other"));
    std::os::unix::fs::symlink(&sandbox.program, sandbox.path("link")).unwrap();
    sandbox.program = sandbox.path("link");
    let line = format!("score {KLD} --candidate {Q4}");
    sandbox.succeeds(&line);

    for name in sandbox.listing("release") {
        if name.starts_with("libggml-cpu") {
            let module = sandbox.path("release").join(&name);
            std::fs::rename(module, sandbox.path(&name)).unwrap();
        }
    }
    let without_modules = sandbox.exits(exit::BROKE, &line);
    assert_says(without_modules.stderr, "keep its files together");
}

#[test]
#[ignore = "needs a release; run make test-dist"]
fn the_wheel_installs_both_commands() {
    let mut sandbox = Sandbox::new();
    let mut python = Command::new(project(".tools/dist/bin/python"));
    assert_succeeds(python.args(["-m", "venv"]).arg(sandbox.path("venv")));
    let mut pip = Command::new(sandbox.path("venv/bin/pip"));
    pip.args(["install", "--quiet", "--no-index"]);
    assert_succeeds(pip.arg(released_file("whl")));

    for command in ["refract", "refract-harness"] {
        sandbox.program = sandbox.path("venv/bin").join(command);
        let gate = format!("gate {KLD} --candidate {Q4} --max-kld 1e-9");
        sandbox.exits(exit::FAILED, &gate);
    }
}
