//! `--config FILE`: each key stands for the flag of its name, unless that flag was typed.

use super::Cli;
use crate::spec::config::{self, Entry, anchored_model, anchored_path};
use crate::wording::{shortened, suggestion};
use anyhow::{Context, Result, bail};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, Command, CommandFactory};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Flags that mean nothing inside a config.
const UNSETTABLE_FLAGS: [&str; 2] = ["config", "help"];
/// An error quotes at most this many characters of an unknown key.
const QUOTED_KEY_LENGTH: usize = 60;

/// The command line, with the flags that its `--config` file stands for.
pub fn expanded(mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    // A typed flag may require one that is in the file, so faults wait for the parse of both.
    let matches = super::help::grouped(Cli::command())
        .ignore_errors(true)
        .try_get_matches_from(&words)?;
    let Some((command_name, typed)) = matches.subcommand() else {
        return Ok(words);
    };
    let Ok(Some(path)) = typed.try_get_one::<PathBuf>("config") else {
        return Ok(words);
    };

    let text = crate::disk::text::read(path, config::MAX_BYTES)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let is_typed = |id: &str| typed.value_source(id) == Some(ValueSource::CommandLine);
    let flags =
        flags(command_name, &text, folder, is_typed).with_context(|| path.display().to_string())?;
    // After a `--`, they would be taken for files.
    let end_of_flags = words.iter().position(|word| word == "--");
    let place = end_of_flags.unwrap_or(words.len());
    words.splice(place..place, flags.into_iter().map(OsString::from));
    Ok(words)
}

/// The flags of a command that the `text` of a config stands for. Its relative paths start from
/// `folder`. Arguments whose id `is_typed` are checked like the others, but left out.
pub fn flags(
    command_name: &str,
    text: &str,
    folder: &Path,
    is_typed: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let mut root = Cli::command();
    root.build();
    let command = root
        .find_subcommand(command_name)
        .context("there is no such command")?;

    let mut flags = Vec::new();
    for entry in config::parse(text)? {
        let argument = argument_for(&entry, command)?;
        let own_flags = entry_flags(&entry, argument, command, folder)
            .with_context(|| format!("line {}: `{}`", entry.line, entry.key))?;
        if !is_typed(argument.get_id().as_str()) {
            flags.extend(own_flags);
        }
    }
    Ok(flags)
}

/// The argument that has the entry's key as its long name or as an alias.
fn argument_for<'a>(entry: &Entry, command: &'a Command) -> Result<&'a Arg> {
    let key = entry.key.as_str();
    let mut known_keys = Vec::new();
    for argument in command.get_arguments() {
        let Some(long) = argument.get_long() else {
            continue;
        };
        if UNSETTABLE_FLAGS.contains(&long) {
            continue;
        }
        let aliases = argument.get_all_aliases().unwrap_or_default();
        if long == key || aliases.contains(&key) {
            return Ok(argument);
        }
        known_keys.push(long);
    }
    let key = shortened(key, QUOTED_KEY_LENGTH);
    let hint = suggestion(&key, &known_keys);
    bail!("line {}: unknown key `{key}`; {hint}", entry.line)
}

/// A flag for each of the entry's values, except for a switch that is `false`.
fn entry_flags(
    entry: &Entry,
    argument: &Arg,
    command: &Command,
    folder: &Path,
) -> Result<Vec<String>> {
    let key = &entry.key;
    let mut flags = Vec::new();
    for value in &entry.values {
        if argument.get_action().takes_values() {
            let value = anchored(value, argument, folder)?;
            flags.push(format!("--{key}={value}"));
        } else if value == "true" {
            flags.push(format!("--{key}"));
        } else if value != "false" {
            bail!("it takes true or false");
        }
    }
    check_accepted(&flags, command)?;
    Ok(flags)
}

/// The value with any relative path in it made to start from `folder`.
fn anchored(value: &str, argument: &Arg, folder: &Path) -> Result<String> {
    Ok(match value_name(argument) {
        _ if argument.get_long() == Some("imatrix") => {
            let imatrix = config::anchored_imatrix(Path::new(value), folder);
            imatrix.to_string_lossy().into()
        }
        Some("FILE" | "DIR" | "PATH") => anchored_path(value, folder),
        Some("MODEL") => anchored_model(value, folder),
        Some("TASK") if crate::input::tasks::names_a_file(value) => anchored_path(value, folder),
        Some("SPEC") => {
            let mut variant = crate::spec::flag::spec(value)?;
            variant.anchor(folder);
            variant.to_string()
        }
        _ => value.into(),
    })
}

/// What the help calls an argument's value, such as `FILE`. It tells which arguments hold paths.
pub(super) fn value_name(argument: &Arg) -> Option<&str> {
    Some(argument.get_value_names()?.first()?.as_str())
}

/// Parses one entry's flags alone, so that a fault can be blamed on its line.
fn check_accepted(flags: &[String], command: &Command) -> Result<()> {
    let mut words = vec![command.get_name()];
    words.extend(flags.iter().map(String::as_str));
    match command.clone().try_get_matches_from(words) {
        // What is required may come from another entry, or be typed.
        Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
            let message = error.to_string();
            let first_paragraph = message.split("\n\n").next().unwrap_or_default();
            bail!("{}", first_paragraph.trim_start_matches("error: "))
        }
        _ => Ok(()),
    }
}
