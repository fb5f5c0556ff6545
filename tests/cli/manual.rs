//! The manual's commands, as they are written and in their order, on tiny models.

use crate::sandbox::*;
use refract::internals::input::corpus::embedded_text;
use refract::internals::sys::symlink;
use std::path::PathBuf;

/// Commands with these need the network, a cluster or a second terminal. Other tests cover them.
const SKIPPED: [&str; 5] = [
    "url=",
    "hf:",
    "$(refract fetch)",
    "--executor slurm",
    "refract serve",
];
/// Where the manual supposes its reader to have built llama.cpp.
const BUILD_FOLDERS: [&str; 3] = ["llama.cpp/build/bin", "main/bin", "pr/bin"];

fn pages() -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in project("docs").read_dir().unwrap() {
        pages.push(entry.unwrap().path());
    }
    pages.sort();
    pages.insert(0, project("README.md"));
    pages
}

/// The lines of a page's `sh` blocks, with continued lines joined.
fn shell_lines(page: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for from_block_on in page.replace("\\\n", " ").split("```sh\n").skip(1) {
        let block = from_block_on.lines().take_while(|line| *line != "```");
        lines.extend(block.map(String::from));
    }
    lines
}

/// What follows `refract` in each command that is not skipped.
fn commands() -> Vec<String> {
    let mut commands = Vec::new();
    for page in pages() {
        for line in shell_lines(&std::fs::read_to_string(page).unwrap()) {
            if SKIPPED.iter().any(|part| line.contains(part)) {
                continue;
            }
            if let Some(command) = line.strip_prefix("refract ") {
                commands.push(command.to_string());
            }
        }
    }
    commands
}

fn names_a_build(command: &str) -> bool {
    BUILD_FOLDERS.iter().any(|folder| command.contains(folder))
}

fn write_readers_models(sandbox: &Sandbox) {
    let dense = Tiny {
        layers: 1,
        width: 64,
        merges: 300,
        ..Tiny::default()
    };
    let other = Tiny {
        seed: 2,
        ..dense.clone()
    };
    let experts = Tiny {
        family: Family::Experts,
        layers: 4,
        width: 256,
        ..dense.clone()
    };
    sandbox.model("model", dense);
    sandbox.model("quants/other", other);
    sandbox.model("moe", experts);
}

/// A sandbox with the files that the manual supposes its reader to have, but for the builds.
fn readers_folder() -> Sandbox {
    let sandbox = Sandbox::new();
    write_readers_models(&sandbox);
    sandbox.write("corpus.txt", embedded_text());
    sandbox.write("manual.txt", prose(600));
    sandbox.write("prompts.jsonl", r#"{"prompt": "Name three rivers."}"#);
    let chats = [
        chat("Hello", "Good day."),
        chat("Thanks", "You are welcome."),
    ];
    sandbox.write_lines("chats.jsonl", chats);
    sandbox.write_lines("quiz.jsonl", crate::tasks::questions(8));
    for entry in project("configs").read_dir().unwrap() {
        let entry = entry.unwrap();
        let name = format!("configs/{}", entry.file_name().display());
        sandbox.write(&name, std::fs::read(entry.path()).unwrap());
    }
    sandbox
}

/// Gates must succeed too: every gate of the manual is one that a sound candidate passes.
fn assert_all_succeed(sandbox: &Sandbox, commands: &[String]) {
    let mut failures = Vec::new();
    for command in commands {
        let mut line = command.clone();
        // The example configs name a model on the hub.
        if line.contains("--config") {
            line += " -m model.gguf";
        }
        let ran = sandbox.run(&line);
        if ran.code != exit::DONE {
            failures.push(format!("refract {command}\n{}{}", ran.stdout, ran.stderr));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Those that name a build of llama.cpp are left to the next test.
#[test]
fn every_command_of_the_manual_runs() {
    let mut commands = commands();
    commands.retain(|command| !names_a_build(command));
    assert!(commands.len() > 40, "the manual's commands were not found");
    assert_all_succeed(&readers_folder(), &commands);
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn every_command_of_the_manual_that_names_a_build_runs() {
    let mut commands = commands();
    commands.retain(|command| names_a_build(command));
    assert!(!commands.is_empty(), "the manual's commands were not found");
    let sandbox = readers_folder();
    for folder in BUILD_FOLDERS {
        sandbox.make_parents(folder);
        symlink(llama_build("9222"), sandbox.path(folder)).unwrap();
    }
    assert_all_succeed(&sandbox, &commands);
}
