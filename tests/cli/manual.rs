//! The manual's commands, as they are written, on tiny models.

use crate::sandbox::*;
use refract::internals::input::corpus::embedded_text;

/// These need the network, a cluster or a second terminal. Other tests cover them.
const SKIPPED: [&str; 4] = [
    "hf:",
    "$(refract fetch)",
    "--executor slurm",
    "refract serve",
];

fn commands() -> Vec<String> {
    let mut pages: Vec<_> = project("docs")
        .read_dir()
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    pages.sort();
    pages.insert(0, project("README.md"));
    let text: String = pages
        .iter()
        .map(|page| std::fs::read_to_string(page).unwrap())
        .collect();
    text.replace("\\\n", " ")
        .split("```sh\n")
        .skip(1)
        .flat_map(|block| block.lines().take_while(|line| *line != "```"))
        .filter(|line| !SKIPPED.iter().any(|part| line.contains(part)))
        .filter_map(|line| Some(line.strip_prefix("refract ")?.to_string()))
        .collect()
}

fn readers_folder() -> Sandbox {
    let sandbox = Sandbox::new();
    let dense = Tiny {
        layers: 1,
        width: 64,
        merges: 300,
        ..Tiny::default()
    };
    sandbox.model("model", dense.clone());
    sandbox.model(
        "quants/other",
        Tiny {
            seed: 2,
            ..dense.clone()
        },
    );
    sandbox.model(
        "moe",
        Tiny {
            family: Family::Experts,
            layers: 4,
            width: 256,
            ..dense
        },
    );
    let text = embedded_text();
    sandbox.write("corpus.txt", &text);
    sandbox.write("manual.txt", &text[..text.floor_char_boundary(600)]);
    sandbox.write("prompts.jsonl", r#"{"prompt": "Name three rivers."}"#);
    sandbox.write_lines(
        "chats.jsonl",
        [
            chat("Hello", "Good day."),
            chat("Thanks", "You are welcome."),
        ],
    );
    for folder in ["llama.cpp/build/bin", "main/bin", "pr/bin"].map(|folder| sandbox.path(folder)) {
        std::fs::create_dir_all(folder.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(project(".tools/llama-9222/bin"), folder).unwrap();
    }
    std::os::unix::fs::symlink(project("configs"), sandbox.path("configs")).unwrap();
    sandbox
}

#[test]
fn every_command_of_the_manual_runs() {
    let (sandbox, commands) = (readers_folder(), commands());
    assert!(commands.len() > 40, "the manual's commands were not found");
    let failure = |line: &String| {
        // The example configs name a model on the hub.
        let model = if line.contains("--config") {
            " -m model.gguf"
        } else {
            ""
        };

        let ran = Ran::of(sandbox.command(&format!("{line}{model}")).output().unwrap());
        // Every gate of the manual is one that a sound candidate passes.
        (ran.code != 0).then(|| format!("refract {line}\n{}{}", ran.stdout, ran.stderr))
    };
    let failures: Vec<String> = commands.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
