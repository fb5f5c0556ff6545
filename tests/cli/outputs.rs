//! Nothing of the user's is lost, and nothing of ours is left behind.

use crate::sandbox::*;

/// The line for a short run with these further flags.
fn score(flags: &str) -> String {
    format!("score -m m.gguf -t 1 -c 64 --chunks 2 --n-predict 4 --candidate {Q4} {flags}")
}

#[test]
fn no_output_replaces_an_input() {
    let sandbox = Sandbox::new();
    let cases = [
        ("d/prompts.csv", "--prompts d/prompts.csv --out d"),
        ("d/report.md", "--corpus d --out d"),
        ("a.txt", "--corpus a.txt --json-out ./a.txt"),
        ("a.txt", "--haystack a.txt --html-out a.txt"),
        ("a.txt", "--chat-template a.txt --save-reference a.txt"),
        (
            "a.txt",
            "--reference quant=q8_0,imatrix=a.txt --html-out a.txt",
        ),
    ];
    for (input, flags) in cases {
        sandbox.write(input, "mine");
        sandbox.refuses(&score(flags), "is an input");
        assert_eq!(sandbox.text(input), "mine", "{flags}");
    }
    sandbox.refuses(&score("--html-out x --json-out x"), "would both write");
}

#[test]
fn a_second_run_removes_what_the_first_wrote_and_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.succeeds(&score("--axes kld --out fresh"));
    sandbox.succeeds(&score("--prompts prompts.txt --per-token --out used"));
    assert_above(
        sandbox.listing("used").len(),
        sandbox.listing("fresh").len(),
    );

    // A file of the user's, named as our plots are.
    sandbox.write("fresh/kld-mine.svg", "mine");
    sandbox.write("used/kld-mine.svg", "mine");
    sandbox.succeeds(&score("--axes kld --out used"));
    assert_eq!(sandbox.listing("used"), sandbox.listing("fresh"));
}

#[cfg(target_os = "linux")]
#[test]
fn files_are_written_though_stdout_is_full() {
    let sandbox = Sandbox::new();
    let full = std::fs::File::options().write(true).open("/dev/full");
    let mut command = sandbox.command(&score("--axes kld --out r"));
    command.stdout(full.unwrap());
    let ran = Ran::of(command.output().unwrap());
    assert_eq!(ran.code, exit::BROKE, "{}", ran.stderr);
    sandbox.succeeds("report r/run.json");
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn a_models_name_stays_inside_its_comment() {
    let sandbox = Sandbox::new();
    let settings_for = |name: &str| {
        sandbox.write(name, sandbox.bytes("m.gguf"));
        let record = sandbox.json(&format!(
            "pick -m \"{name}\" -t 1 -c 64 --chunks 4 --max-kld 9 --for ollama"
        ));
        record["verdict"]["settings"].as_str().unwrap().to_string()
    };
    let with_line_break = settings_for("a\necho b.gguf");
    assert_eq!(with_line_break.lines().count(), 2, "{with_line_break}");
    let with_space = settings_for("a b.gguf");
    assert_says(&with_space, "FROM \"");
    assert!(with_space.ends_with("a b.gguf\""), "{with_space}");
}

#[test]
#[cfg_attr(windows, ignore = "needs a POSIX shell")]
fn the_next_run_removes_what_a_killed_one_left() {
    let sandbox = Sandbox::new();
    let mut killed = sandbox.spawn(&format!("score -m m.gguf -t 1 --candidate {Q4} --axes kld"));
    wait_until(|| sandbox.stored().len() > 4);
    killed.kill().unwrap();
    killed.wait().unwrap();
    wait_until(|| !sandbox.has_processes());

    // A kill seldom meets a write, so one partial file is laid out, under this machine's tag.
    let scratch = sandbox.listing("cache/scratch").remove(0);
    let tag = scratch.strip_prefix("run-").unwrap();
    let partial = format!("cache/store/.refract-partial-{tag}");
    sandbox.write(&partial, "half");

    sandbox.succeeds(&score("--axes kld"));
    let left = sandbox.listing("cache/scratch");
    assert!(left.is_empty(), "{left:?} is left");
    assert!(!sandbox.path(&partial).exists(), "{partial} is left");
}
