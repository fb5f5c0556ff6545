//! `--config FILE`: each key stands for the flag of its name, unless that flag was typed.

use super::Cli;
use crate::spec::config::{self, anchored_model, anchored_path};
use crate::wording::suggestion;
use anyhow::{Context, Result, anyhow, ensure};
use clap::CommandFactory;
use clap::parser::ValueSource;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub fn expanded(mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    // A typed flag may require one that is in the file, so faults wait for the parse of both.
    let matches = Cli::command()
        .ignore_errors(true)
        .try_get_matches_from(&words)?;
    let Some((name, typed)) = matches.subcommand() else {
        return Ok(words);
    };
    if let Ok(Some(path)) = typed.try_get_one::<PathBuf>("config") {
        let text = crate::disk::text::read(path, config::MAX_BYTES)?;
        let is_typed = |id: &str| typed.value_source(id) == Some(ValueSource::CommandLine);
        let flags = flags(
            name,
            &text,
            path.parent().unwrap_or(Path::new("")),
            is_typed,
        )
        .with_context(|| path.display().to_string())?;
        words.extend(flags.into_iter().map(Into::into));
    }
    Ok(words)
}

pub fn flags(
    name: &str,
    text: &str,
    folder: &Path,
    is_typed: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let mut root = Cli::command();
    root.build();
    let (command, mut flags) = (
        root.find_subcommand(name)
            .context("there is no such command")?,
        Vec::new(),
    );
    let settable = || {
        command.get_arguments().filter(|argument| {
            argument
                .get_long()
                .is_some_and(|long| !["config", "help"].contains(&long))
        })
    };
    for config::Entry { key, line, values } in config::parse(text)? {
        let found = settable().find(|argument| {
            argument.get_long() == Some(&key)
                || argument
                    .get_all_aliases()
                    .is_some_and(|aliases| aliases.contains(&key.as_str()))
        });
        let argument = found.with_context(|| {
            format!(
                "line {line}: unknown key `{}`; {}",
                crate::wording::shortened(&key, 60),
                suggestion(
                    &crate::wording::shortened(&key, 60),
                    &settable()
                        .filter_map(|argument| argument.get_long())
                        .collect::<Vec<_>>()
                )
            )
        })?;
        let flag = |value: &String| -> Result<Option<String>> {
            if !argument.get_action().takes_values() {
                ensure!(
                    ["true", "false"].contains(&value.as_str()),
                    "it takes true or false"
                );
                return Ok((value == "true").then(|| format!("--{key}")));
            }
            let value = match argument
                .get_value_names()
                .and_then(<[_]>::first)
                .map(|name| name.as_str())
            {
                Some("FILE" | "DIR" | "PATH") => anchored_path(value, folder),
                Some("MODEL") => anchored_model(value, folder),
                Some("SPEC") => {
                    let mut variant = super::spec(value)?;
                    variant.anchor(folder);
                    variant.to_string()
                }
                _ => value.clone(),
            };
            Ok(Some(format!("--{key}={value}")))
        };
        let parsed = values
            .iter()
            .filter_map(|value| flag(value).transpose())
            .collect::<Result<Vec<_>>>()
            .and_then(|own| {
                let fault = command
                    .clone()
                    .try_get_matches_from([name.to_string()].iter().chain(&own))
                    .err()
                    .filter(|error| {
                        error.kind() != clap::error::ErrorKind::MissingRequiredArgument
                    });
                fault.map_or(Ok(own), |error| {
                    Err(anyhow!(
                        "{}",
                        error
                            .to_string()
                            .split("\n\n")
                            .next()
                            .unwrap_or("")
                            .trim_start_matches("error: ")
                    ))
                })
            });
        flags.extend(
            parsed
                .with_context(|| format!("line {line}: `{key}`"))?
                .into_iter()
                .filter(|_| !is_typed(argument.get_id().as_str())),
        );
    }
    Ok(flags)
}
