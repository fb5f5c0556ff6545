//! Where results go: stdout, `--out`, and GitHub's step summary.

use super::{Exit, path};
use crate::document::{Document, html, markdown, terminal};
use crate::failure::OrBroke;
use crate::record::{Outcome, Record, Status, Verdict};
use crate::report::folder::{self, OutputFile};
use crate::{disk, notice, report};
use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;
use std::io::Write;
use std::path::PathBuf;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Write the result and every report format into this folder
    #[arg(long, value_name = "DIR", value_parser = path)]
    pub out: Option<PathBuf>,
    /// Print the result as JSON, and nothing else
    #[arg(long)]
    pub json: bool,
    /// Write the HTML page here
    #[arg(long, value_name = "FILE", value_parser = path, hide_short_help = true)]
    pub html_out: Option<PathBuf>,
}

/// A reader that has left is no error.
pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to stdout")
        }
        _ => Ok(()),
    }
}

/// Files come first, so that a full or stalled stdout costs none. A result that could not be saved is still shown.
fn save_then_print(saved: Result<()>, text: &str) -> Result<()> {
    let printed = print(text);
    saved.and(printed).or_broke()
}

pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

pub fn exit_for(outcome: Outcome) -> Exit {
    match outcome {
        Outcome::Pass => Exit::Done,
        Outcome::Fail => Exit::Failed,
        Outcome::Inconclusive => Exit::Inconclusive,
    }
}

impl Output {
    /// Any result but a run's record. Its files are called `name`.
    pub fn show(&self, name: &str, value: &impl Serialize, document: &Document) -> Result<Exit> {
        self.show_with(name, value, document, Vec::new())
    }

    /// As [`Self::show`], with further files for `--out`.
    pub fn show_with(
        &self,
        name: &str,
        value: &impl Serialize,
        document: &Document,
        mut files: Vec<OutputFile>,
    ) -> Result<Exit> {
        let value = json(value)?;
        let save = || {
            if let Some(out) = &self.out {
                files.push(OutputFile::new(format!("{name}.json"), value.as_str()));
                files.extend(report::document_files(document, name)?);
                folder::write(out, name, files)?;
            }
            self.html_out
                .iter()
                .try_for_each(|file| disk::write(file, html::render(document)?))
        };
        save_then_print(
            save(),
            &if self.json {
                value.clone()
            } else {
                terminal::render(document)
            },
        )?;
        Ok(Exit::Done)
    }

    pub fn render(&self, record: &Record) -> Result<()> {
        let brief = report::brief(record)?;
        let saved = self.save(record, &brief);
        record.warnings.iter().for_each(notice::warn);
        save_then_print(
            saved,
            &if self.json {
                json(record)?
            } else {
                terminal::render(&brief)
            },
        )?;
        if let Some(out) = &self.out {
            notice::note(format!(
                "wrote {} and the other formats beside it",
                out.join("report.html").display()
            ));
        }
        Ok(())
    }

    pub fn publish(&self, record: &Record) -> Result<Exit> {
        self.render(record)?;
        let failed = record
            .candidates
            .iter()
            .chain(&record.floor)
            .find(|cell| cell.status == Status::Failed);
        if let Some(cell) = failed {
            notice::note(format!(
                "error: {} failed: {}",
                cell.name,
                cell.reason.as_deref().unwrap_or("")
            ));
        }
        Ok(match &record.verdict {
            _ if failed.is_some() => Exit::Broke,
            Some(Verdict::Gate(gate)) => exit_for(gate.outcome),
            Some(Verdict::Pick(pick)) => exit_for(pick.outcome),
            None => Exit::Done,
        })
    }

    fn save(&self, record: &Record, brief: &Document) -> Result<()> {
        if let Some(out) = &self.out {
            folder::write(out, folder::RUN, report::files(record)?)?;
        }
        self.html_out
            .iter()
            .try_for_each(|file| disk::write(file, html::render(&report::full(record)?)?))?;
        if let Some(summary) =
            std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty())
        {
            let appended = std::fs::OpenOptions::new()
                .create(true)
                .append(true)
                .open(summary)
                .and_then(|mut file| writeln!(file, "{}", markdown::render(brief)));
            appended.unwrap_or_else(|error| {
                notice::warn(format!("cannot append to GITHUB_STEP_SUMMARY: {error}"))
            });
        }
        Ok(())
    }
}
