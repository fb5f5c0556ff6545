//! `--converter`, with shell scripts that stand in for `convert_hf_to_gguf.py`.

use crate::hub::stand_in::{File, Hub};
use crate::sandbox::*;

const FETCH: &str = "fetch folder --converter convert.py";
/// Notes its arguments, and writes the sandbox's model to the path after `--outfile`.
const CONVERTS: &str = r#"echo "$@" >> calls.txt; echo chatter; cp m.gguf "$3""#;
const CONFIG: &str = r#"{"architectures": ["NovelForCausalLM"]}"#;

/// A sandbox with a `folder` that the importer refuses, and this script as `convert.py`.
fn with_converter(body: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("folder/config.json", CONFIG);
    sandbox.write("folder/model.safetensors", "weights");
    sandbox.script("convert.py", body);
    sandbox
}

fn calls(sandbox: &Sandbox) -> usize {
    sandbox.text("calls.txt").lines().count()
}

#[track_caller]
fn assert_gives_the_model(sandbox: &Sandbox, line: &str) {
    let printed = sandbox.succeeds(line).stdout;
    assert!(printed.starts_with(sandbox.path("cache").to_str().unwrap()));
    let bytes = std::fs::read(printed.trim_end()).unwrap();
    assert_same_bytes(&bytes, &sandbox.bytes("m.gguf"));
}

#[track_caller]
fn assert_nothing_is_cached(sandbox: &Sandbox) {
    for key in sandbox.listing("cache/models") {
        let mut files = sandbox.listing(&format!("cache/models/{key}"));
        files.retain(|name| !name.ends_with(".lock"));
        assert!(files.is_empty(), "{files:?}");
    }
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn it_runs_once_for_the_same_bytes_and_again_for_others() {
    let sandbox = with_converter(CONVERTS);
    assert_gives_the_model(&sandbox, FETCH);
    let arguments = sandbox.text("calls.txt");
    assert_says(&arguments, "/folder --outfile ");
    assert_says(&arguments, ".refract-partial-");
    assert_says(&arguments, " --outtype f16 --model-name=folder");

    sandbox.script("elsewhere/copy.py", CONVERTS);
    sandbox.write("folder/model.safetensors", "weights");
    assert_gives_the_model(&sandbox, "--converter elsewhere/copy.py fetch folder");
    assert_eq!(calls(&sandbox), 1);

    let assert_runs_again = |line: &str| {
        let before = calls(&sandbox);
        assert_gives_the_model(&sandbox, line);
        assert_eq!(calls(&sandbox), before + 1);
    };
    for file in [
        "folder/model.safetensors",
        "folder/tokenizer.model",
        "conversion/novel.py",
    ] {
        sandbox.write(file, "changed");
        assert_runs_again(FETCH);
    }
    sandbox.script("convert.py", &format!("{CONVERTS} # changed"));
    assert_runs_again(FETCH);
    assert_runs_again(&format!("{FETCH} --import-type bf16"));
    assert_says(sandbox.text("calls.txt"), "--outtype bf16");
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_config_or_a_variable_can_name_it() {
    let mut sandbox = with_converter(CONVERTS);
    let config = "model = '../folder'\nconverter = '../convert.py'";
    sandbox.write("configs/run.toml", config);
    let score = "score --config configs/run.toml -t 1 -c 64 --chunks 2 --axes kld --no-floor";
    let record = sandbox.json(&format!("{score} --candidate {Q4}"));
    assert_above(mean_kld(&record, 0), 0.0);
    let overridden = format!("--converter missing.py {score} --candidate {Q4}");
    sandbox.refuses(&overridden, "there is no converter at missing.py");

    sandbox.set_variable("REFRACT_CONVERTER", "convert.py");
    assert_gives_the_model(&sandbox, "fetch folder");
    sandbox.refuses("fetch folder --converter ''", "NovelForCausalLM");
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_script_that_is_not_executable_is_given_to_python() {
    let mut sandbox = with_converter("");
    sandbox.write("convert.py", CONVERTS);
    sandbox.set_variable("PATH", sandbox.path("bin"));
    sandbox.refuses(FETCH, "command: python3 /");

    sandbox.script("bin/python3", r#"exec sh "$@""#);
    let inherited = std::env::var("PATH").unwrap();
    let path = format!("{}:{inherited}", sandbox.path("bin").display());
    sandbox.set_variable("PATH", path);
    assert_gives_the_model(&sandbox, FETCH);
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_failure_shows_the_command_and_the_last_output_and_caches_nothing() {
    let fails = r#"cp m.gguf "$3"; echo first; seq 9000; echo "No module torch" >&2; exit 3"#;
    let sandbox = with_converter(fails);
    let stderr = sandbox.exits(exit::BAD_INPUT, FETCH).stderr;
    assert_says(&stderr, "exit status: 3");
    assert_says(&stderr, "/convert.py /");
    assert_says(&stderr, "9000\n           No module torch");
    assert_never_says(&stderr, "first");
    assert_nothing_is_cached(&sandbox);
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_script_that_leaves_no_whole_model_fails() {
    for writes in ["true", r#"head -c 100000 m.gguf > "$3""#, r#"rm "$3""#] {
        let sandbox = with_converter(&format!("{writes}; echo done"));
        let stderr = sandbox.exits(exit::BAD_INPUT, FETCH).stderr;
        assert_says(&stderr, "wrote no whole model");
        assert_says(&stderr, "it said: done");
        assert_nothing_is_cached(&sandbox);
    }
    let killed = with_converter("kill -KILL $$");
    assert_says(killed.exits(exit::BROKE, FETCH).stderr, "lack of memory");
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_model_that_changes_meanwhile_is_not_cached() {
    let sandbox = with_converter(&format!(r#"{CONVERTS}; echo >> "$1/model.safetensors""#));
    let stderr = sandbox.exits(exit::BROKE, FETCH).stderr;
    assert_says(stderr, "changed during the run");
    assert_nothing_is_cached(&sandbox);
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn ctrl_c_stops_the_script_and_its_children() {
    let sandbox = with_converter(r#"tail -f "$1/config.json" & touch started; wait"#);
    let child = sandbox.spawn(FETCH);
    wait_until(|| sandbox.path("started").exists());
    signal(child.id(), "INT");
    Ran::of_child(child, exit::INTERRUPTED);
    wait_until(|| !sandbox.has_processes());
    assert_nothing_is_cached(&sandbox);
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_download_brings_the_tokenizer_but_no_code() {
    let mut sandbox = with_converter(&format!(r#"ls "$1" > seen.txt; {CONVERTS}"#));
    let names = [
        "config.json",
        "model.safetensors",
        "modeling_novel.py",
        "pytorch_model.bin",
        "tokenizer.model",
    ];
    let files = names.map(|name| File::new(name, format!("{name} {CONFIG}").into()));
    Hub::start(&mut sandbox, files.into());
    assert_gives_the_model(&sandbox, "fetch hf:owner/name --converter convert.py");
    let seen = sandbox.text("seen.txt");
    assert_eq!(seen, "config.json\nmodel.safetensors\ntokenizer.model\n");
    assert_says(sandbox.text("calls.txt"), "--model-name=name");
}
