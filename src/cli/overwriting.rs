//! The one check, before any work, that each output can be written and that none would replace an
//! input.
//!
//! It goes by the definitions of the flags, so a new flag that names a file counts as an input by
//! itself.

use super::config::value_name;
use super::profile::PROFILE_FILE;
use crate::disk;
use crate::report::folder::{FRAMES, OwnFiles, RECORD_FILE};
use crate::spec::Variant;
use crate::spec::config::with_home;
use crate::wording::file_name;
use anyhow::{Result, bail, ensure};
use clap::{Arg, ArgMatches, Command};
use regex::Regex;
use std::path::{Path, PathBuf};

const OUTPUT_FOLDER_FLAGS: [&str; 2] = ["out", "out-dir"];
const OUTPUT_FILE_FLAGS: [&str; 4] = ["output", "html-out", "json-out", "save-reference"];

/// A pattern for the names of plots under `--out`.
const PLOTS: &str = r"((kld|kv|ternary|quantize|experts)-.*|task-accuracy|reverse-kld|agreement|decode-kld|perturbation|needle|ttft)\.(svg|png)";

/// Refuses a command line whose outputs cannot be written, or would replace an input or each other.
pub fn check(root: &Command, matches: &ArgMatches) -> Result<()> {
    let paths = Paths::of(root, matches)?;
    let mut replaced = Vec::new();
    for folder in &paths.output_folders {
        disk::check_writable(&folder.path.join(RECORD_FILE))?;
        replaced.extend(paths.files_replaced_in(folder));
    }
    for output in paths.output_files.iter().chain(&replaced) {
        // What these write is a GGUF, and they check its place themselves.
        let writes_gguf = ["ternary", "quantize", "imatrix", "fetch"].contains(&paths.command);
        if !(writes_gguf && output.flag == "output") {
            disk::check_output(&output.path)?;
        }
        paths.check_not_an_input(output)?;
    }
    paths.check_outputs_differ()
}

/// The files and folders of this machine that a command line reads, but for its config.
pub fn inputs(root: &Command, matches: &ArgMatches) -> Result<Vec<PathBuf>> {
    let mut inputs = Paths::of(root, matches)?.inputs;
    inputs.retain(|input| input.flag != "config" && input.path.exists());
    Ok(inputs.into_iter().map(|input| input.path).collect())
}

/// A path, and the argument that it came from.
struct FlagPath {
    /// The flag's long name, or a positional argument's id.
    flag: String,
    path: PathBuf,
}

impl FlagPath {
    fn new(flag: &str, path: impl Into<PathBuf>) -> Self {
        Self {
            flag: flag.into(),
            path: path.into(),
        }
    }
}

/// The paths on one command line.
struct Paths<'a> {
    /// The name of the innermost subcommand.
    command: &'a str,
    /// Matches the names of the files that it writes under `--out`.
    written_names: Regex,
    inputs: Vec<FlagPath>,
    output_files: Vec<FlagPath>,
    output_folders: Vec<FlagPath>,
}

impl<'a> Paths<'a> {
    fn of(mut command: &'a Command, mut matches: &ArgMatches) -> Result<Self> {
        while let Some((name, inner_matches)) = matches.subcommand()
            && let Some(subcommand) = command.find_subcommand(name)
        {
            command = subcommand;
            matches = inner_matches;
        }
        let mut paths = Self {
            command: command.get_name(),
            written_names: written_names(command.get_name())?,
            inputs: Vec::new(),
            output_files: Vec::new(),
            output_folders: Vec::new(),
        };
        for argument in command.get_arguments() {
            let Ok(Some(values)) = matches.try_get_raw(argument.get_id().as_str()) else {
                continue;
            };
            for value in values {
                paths.add(argument, &value.to_string_lossy());
            }
        }
        Ok(paths)
    }

    /// Files an argument's value as an input or an output, if it names any path.
    fn add(&mut self, argument: &Arg, value: &str) {
        let flag = argument.get_long().unwrap_or(argument.get_id().as_str());
        let as_path = || FlagPath::new(flag, with_home(value));
        match value_name(argument) {
            _ if OUTPUT_FOLDER_FLAGS.contains(&flag) => self.output_folders.push(as_path()),
            _ if OUTPUT_FILE_FLAGS.contains(&flag) => self.output_files.push(as_path()),
            Some("FILE" | "PATH" | "MODEL" | "TASK" | "STATE" | "RUN.json") => {
                self.inputs.push(as_path())
            }
            Some("SPEC") => {
                if let Ok(variant) = value.parse::<Variant>() {
                    for path in variant.paths() {
                        self.inputs.push(FlagPath::new(flag, path));
                    }
                }
            }
            _ => {}
        }
    }

    /// Whether the command writes a file of this name into that output folder.
    fn writes_into(&self, folder: &FlagPath, file: &Path) -> bool {
        let name = file_name(file);
        if folder.flag == "out-dir" {
            crate::pattern!(r"^run\d+\.json$").is_match(&name)
        } else {
            self.written_names.is_match(&name)
        }
    }

    /// The files that an output folder already holds, and that the command would write again.
    fn files_replaced_in(&self, folder: &FlagPath) -> Vec<FlagPath> {
        let Ok(entries) = folder.path.read_dir() else {
            return Vec::new();
        };
        entries
            .flatten()
            .map(|entry| FlagPath::new(&folder.flag, entry.path()))
            .filter(|file| self.writes_into(folder, &file.path))
            .collect()
    }

    fn check_not_an_input(&self, output: &FlagPath) -> Result<()> {
        let Some(input) = self.inputs.iter().find(|input| reads(input, &output.path)) else {
            return Ok(());
        };
        let is_under_out = |name: &str| output.flag == "out" && output.path.ends_with(name);
        // A saved run that is rendered or judged in its own folder is written back whole.
        let is_written_back = input.flag == "run" && is_under_out(RECORD_FILE);
        // Routing writes `route`, and only reads the profile.
        let is_only_read =
            self.command == "profile" && input.flag == "profile" && is_under_out(PROFILE_FILE);
        ensure!(
            is_written_back || is_only_read,
            "--{} would replace the {}: {} is an input; write elsewhere",
            output.flag,
            input.flag.replace('-', " "),
            output.path.display()
        );
        Ok(())
    }

    fn check_outputs_differ(&self) -> Result<()> {
        for (index, file) in self.output_files.iter().enumerate() {
            let mut earlier_files = self.output_files[..index].iter();
            let same_file = earlier_files.find(|other| is_same_place(&file.path, &other.path));
            if let Some(other) = same_file.or_else(|| self.folder_that_overwrites(file)) {
                bail!(
                    "--{} and --{} would both write {}; give each its own path",
                    file.flag,
                    other.flag,
                    file.path.display()
                );
            }
        }
        Ok(())
    }

    /// An output folder through which the command would write something else to this output file.
    fn folder_that_overwrites(&self, file: &FlagPath) -> Option<&FlagPath> {
        // These two are written alike by both flags.
        let is_html = file.path.extension().is_some_and(|ending| ending == "html");
        let is_page = file.flag == "html-out" && is_html;
        let is_profile = file.flag == "output" && file.path.ends_with(PROFILE_FILE);
        if is_page || is_profile {
            return None;
        }
        self.output_folders.iter().find(|folder| {
            lies_in(&file.path, &folder.path) && self.writes_into(folder, &file.path)
        })
    }
}

/// Matches the names of the files that a command writes under `--out`.
fn written_names(command: &str) -> Result<Regex> {
    let record = format!(r"run\.json|report\.(html|md)|card\.md|junit\.xml|{FRAMES}");
    let own = match command {
        "demo" | "score" | "sweep" | "pick" | "gate" | "report" => record,
        "ternary" | "quantize" => format!(r"{record}|{command}\.(json|html|md)"),
        "compare" => format!(r"comparison\.(json|html|md|csv|parquet)|{FRAMES}"),
        "profile" => r"(profile|route)\.(json|html|md)".into(),
        other => format!(r"{other}\.(json|html|md)"),
    };
    Ok(Regex::new(&format!("^({own}|{PLOTS})$"))?)
}

/// Whether reading an input reads this file. A folder is a corpus, or else a model to import.
fn reads(input: &FlagPath, file: &Path) -> bool {
    if !input.path.is_dir() {
        return disk::is_same_file(&input.path, file);
    }
    let Ok(folder) = input.path.canonicalize() else {
        return false;
    };
    let Ok(file) = file.canonicalize() else {
        return false;
    };
    let is_read = if input.flag == "corpus" || input.flag == "calibration" {
        crate::input::corpus::is_read_from(&file, &folder)
    } else {
        file.parent() == Some(&folder) && crate::model::is_imported(&file_name(&file))
    };
    is_read && !OwnFiles::default().contains(&file)
}

/// Whether two paths name one file, which need not exist yet.
fn is_same_place(file: &Path, other: &Path) -> bool {
    file.file_name() == other.file_name() && lies_in(file, disk::folder_of(other))
}

fn lies_in(file: &Path, folder: &Path) -> bool {
    disk::is_same_file(disk::folder_of(file), folder)
}
