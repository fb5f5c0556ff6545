//! The scripts of the GitHub Action, against a release in a folder.

#![cfg(target_os = "linux")]

use crate::sandbox::*;
use refract::internals::disk::digest;
use std::path::Path;
use std::process::Command;

/// Publishes version 1.2.3, whose program prints `released`, and returns its archive's checksum.
fn publish(sandbox: &Sandbox) -> String {
    let name = format!("refract-1.2.3-{}-linux", std::env::consts::ARCH);
    let archive = format!("releases/v1.2.3/{name}.tar.gz");
    sandbox.script(&format!("{name}/refract"), "echo released");
    sandbox.make_parents(&archive);
    let mut tar = Command::new("tar");
    tar.args(["-czf", &archive, &name]);
    assert_succeeds(tar.current_dir(sandbox.path(".")));
    digest::of_bytes(sandbox.bytes(&archive))
}

fn install(sandbox: &Sandbox, version: &str, checksum: &str) -> Ran {
    let releases = format!("file://{}", sandbox.path("releases").display());
    let mut command = Command::new(project("scripts/install-release"));
    command.args([&releases, version, checksum]);
    Ran::of(command.arg(sandbox.path("tool")).output().unwrap())
}

#[test]
fn a_release_is_installed_only_with_its_checksum() {
    let sandbox = Sandbox::new();
    let checksum = publish(&sandbox);
    for (version, checksum, cause) in [
        ("1.2.3", "0123", "another SHA-256"),
        ("1.2.3", "", "give the archive's SHA-256"),
        ("9.9.9", &checksum, "cannot download"),
    ] {
        let refused = install(&sandbox, version, checksum);
        assert_eq!(refused.code, exit::BAD_INPUT);
        assert_says(refused.stderr, cause);
        assert!(sandbox.listing("tool/bin").is_empty());
    }
    assert_eq!(install(&sandbox, "v1.2.3", &checksum).code, exit::DONE);
    assert_says(sandbox.text("tool/bin/refract"), "echo released");
}

#[test]
fn a_cached_archive_is_used_unless_it_is_damaged() {
    let sandbox = Sandbox::new();
    let checksum = publish(&sandbox);
    install(&sandbox, "1.2.3", &checksum);
    std::fs::remove_dir_all(sandbox.path("releases")).unwrap();
    assert_eq!(install(&sandbox, "1.2.3", &checksum).code, exit::DONE);

    sandbox.write("tool/archive.tar.gz", "damaged");
    let refused = install(&sandbox, "1.2.3", &checksum);
    assert_says(refused.stderr, "cannot download");
}

#[test]
fn the_gate_takes_its_inputs_as_text_and_passes_its_exit_code_on() {
    let sandbox = Sandbox::new();
    let model = "my $(touch ran) model.gguf";
    std::fs::rename(sandbox.path("m.gguf"), sandbox.path(model)).unwrap();
    let program_folder = sandbox.program.parent().map(Path::display).unwrap();
    let flags = format!("-t 1 -c 128 --chunks 2\n--candidate {Q4},name=$(id) --max-kld 1e-9");

    let mut command = Command::new(project("scripts/action-gate"));
    command.current_dir(sandbox.path("."));
    command.env("PATH", format!("{program_folder}:/usr/bin:/bin"));
    command.env("REFRACT_CACHE", sandbox.path("cache"));
    command.env("GITHUB_OUTPUT", sandbox.path("outputs"));
    command.envs([("MODEL", model), ("ARGS", &flags), ("OUT", "the report")]);
    let ran = Ran::of(command.output().unwrap());

    assert_eq!(ran.code, exit::FAILED, "{}", ran.stderr);
    assert_eq!(sandbox.text("outputs"), "exit-code=1\n");
    assert_says(sandbox.text("the report/run.json"), "$(id)");
    assert!(!sandbox.path("ran").exists());
}
