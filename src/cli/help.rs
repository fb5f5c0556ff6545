//! The first page of `--help`, which lists commands by what people come to do.

use clap::Command;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Choose a setting", &["demo", "pick", "sweep", "score"]),
    ("Make a quant", &["quantize", "imatrix", "ternary"]),
    ("Gate a change", &["gate", "compare", "report"]),
    ("Run a model", &["chat", "serve", "kv", "profile"]),
    ("Check the setup", &["selftest", "repeatability"]),
    (
        "Files and shells",
        &["fetch", "cache", "schema", "completions"],
    ),
];
pub const MOST_WIDTH: usize = 110;
/// The place of a flag that follows a command's own. clap puts `--help` at 999.
pub const LAST: usize = 998;
pub const CLOSING: &str = "\
A SPEC names a variant by key=value pairs, such as ctk=q8_0,ctv=q4_0 (the KV cache's types),
quant=q4_k_m, model=other.gguf, ram=900MiB or url=http://localhost:8080.
The manual's page docs/choosing.md lists every key.

Example:
  refract demo";

/// clap has one heading for all commands, so each group is rendered as a program of its own.
pub fn grouped(root: Command) -> Command {
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (heading, names) in GROUPS {
        let commands = names.iter().filter_map(|name| root.find_subcommand(name));
        let in_order = commands
            .cloned()
            .enumerate()
            .map(|(place, command)| command.display_order(place));
        let mut group = Command::new("group")
            .subcommands(in_order)
            .disable_help_subcommand(true)
            .max_term_width(MOST_WIDTH)
            .help_template("{subcommands}");
        template += &format!(
            "{heading}:\n  {}\n\n",
            group.render_help().to_string().trim()
        );
    }
    template += "{all-args}{after-help}";
    let root = root.override_usage("refract [OPTIONS] <COMMAND>");
    root.help_template(template)
        .mut_subcommands(|command| command.hide(true))
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn every_command_is_listed_once() {
        let root = super::super::Cli::command();
        let page = grouped(root.clone()).render_help().to_string();
        for command in root.get_subcommands() {
            let lines = page
                .matches(&format!("\n  {} ", command.get_name()))
                .count();
            assert_eq!(
                lines,
                usize::from(!command.is_hide_set()),
                "{}",
                command.get_name()
            );
        }
    }
}
