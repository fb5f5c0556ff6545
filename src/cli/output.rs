//! Where results go: stdout, `--out`, and GitHub's step summary.

use super::Exit;
use crate::document::{Document, html, markdown, terminal};
use crate::failure::OrBroke;
use crate::record::{Record, Status};
use crate::report::folder::{self, OutputFile};
use crate::spec::flag::path;
use crate::{compat, disk, notice, report};
use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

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

/// Writes to stdout. A reader that has left is no error.
pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to stdout"),
    }
}

/// Indented, and with a final line break.
pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

/// Writes a run's one candidate in the Python REFRACT's layout.
pub fn write_legacy_report(file: &Path, record: &Record, rerun: Option<f64>) -> Result<()> {
    let report = compat::report(record, rerun, report::diagnosis::findings(record));
    disk::write(file, json(&report)?)
}

impl Output {
    pub fn stdout_only(json: bool) -> Self {
        Self {
            json,
            ..Self::default()
        }
    }

    /// Whether anything but a summary in words comes of it.
    pub fn writes_record(&self) -> bool {
        self.json || self.out.is_some() || self.html_out.is_some()
    }

    /// Saves and prints any result but a run's record. Its files are called `name`.
    pub fn show(&self, name: &str, value: &impl Serialize, document: &Document) -> Result<Exit> {
        self.show_with(name, value, document, Vec::new())
    }

    /// As [`Self::show`], with further files for `--out`.
    pub fn show_with(
        &self,
        name: &str,
        value: &impl Serialize,
        document: &Document,
        files: Vec<OutputFile>,
    ) -> Result<Exit> {
        let saved = self.save(name, &json(value)?, document, files);
        self.print_after(saved, value, document)?;
        Ok(Exit::Done)
    }

    fn save(
        &self,
        name: &str,
        json: &str,
        document: &Document,
        mut files: Vec<OutputFile>,
    ) -> Result<()> {
        if let Some(out) = &self.out {
            files.push(OutputFile::new(format!("{name}.json"), json));
            files.extend(report::document_files(document, name)?);
            folder::write(out, name, files)?;
        }
        if let Some(file) = &self.html_out {
            disk::write(file, html::render(document)?)?;
        }
        Ok(())
    }

    /// Files come first, so that a full or stalled stdout costs none. A result that could not be
    /// `saved` is still shown.
    fn print_after(
        &self,
        saved: Result<()>,
        value: &impl Serialize,
        document: &Document,
    ) -> Result<()> {
        let text = if self.json {
            json(value)?
        } else {
            terminal::render(document)
        };
        let printed = print(&text);
        saved.and(printed).or_broke()
    }

    /// Saves and prints a run.
    pub fn render(&self, record: &Record) -> Result<()> {
        let brief = report::brief(record);
        let saved = self.save_record(record, &brief);
        let naming = report::names::naming_of(record);
        for warning in &record.warnings {
            notice::warn(naming.reworded(warning));
        }
        self.print_after(saved, record, &brief)?;
        if let Some(out) = &self.out {
            let page = out.join(folder::PAGE_FILE);
            notice::note(format!(
                "wrote {} and the other formats beside it",
                page.display()
            ));
        }
        Ok(())
    }

    /// As [`Self::render`], and gives the exit code that the run has earned.
    pub fn publish(&self, record: &Record) -> Result<Exit> {
        self.render(record)?;
        if let Some(cell) = record.sides().find(|cell| cell.status == Status::Failed) {
            notice::note(format!(
                "error: {} failed: {}",
                report::names::naming_of(record).of(&cell.name),
                cell.reason_or_nothing()
            ));
            return Ok(Exit::Broke);
        }
        Ok(Exit::for_verdict(record.verdict.as_ref()))
    }

    fn save_record(&self, record: &Record, brief: &Document) -> Result<()> {
        if let Some(out) = &self.out {
            folder::write(out, folder::RUN, report::files(record)?)?;
        }
        if let Some(file) = &self.html_out {
            disk::write(file, report::page(record)?)?;
        }
        if let Err(error) = append_to_step_summary(brief) {
            notice::warn(format!("cannot append to GITHUB_STEP_SUMMARY: {error}"));
        }
        Ok(())
    }
}

/// Does nothing outside GitHub Actions.
fn append_to_step_summary(brief: &Document) -> std::io::Result<()> {
    let summary = std::env::var_os("GITHUB_STEP_SUMMARY").unwrap_or_default();
    if summary.is_empty() {
        return Ok(());
    }
    let mut file = File::options().create(true).append(true).open(summary)?;
    writeln!(file, "{}", markdown::render(brief))
}
