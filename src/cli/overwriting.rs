//! The one check, before any work, that each output can be written and that none would replace an input.
//!
//! It goes by the definitions of the flags, so a new flag that names a file counts as an input by itself.

use crate::disk;
use crate::report::folder::OwnFiles;
use crate::spec::Variant;
use crate::spec::config::with_home;
use crate::wording::file_name;
use anyhow::{Result, bail, ensure};
use clap::{Arg, ArgMatches, Command};
use std::path::{Path, PathBuf};

const FILE_OUTPUTS: [&str; 4] = ["output", "html-out", "json-out", "save-reference"];
const PLOTS: &str =
    r"((kld|kv|ternary|experts)-.*|agreement|decode-kld|perturbation|needle|ttft)\.(svg|png)";
const FRAMES: &str = r"(variants|chunks|prompts|tokens)\.(csv|parquet)";

/// A path from the command line.
struct Named {
    /// The flag's long name, or a positional argument's id.
    flag: String,
    path: PathBuf,
}

/// The paths of one command.
#[derive(Default)]
struct Paths {
    inputs: Vec<Named>,
    output_files: Vec<Named>,
    output_folders: Vec<Named>,
}

pub fn check(root: &Command, matches: &ArgMatches) -> Result<()> {
    let mut command = root;
    let mut matches = matches;
    while let Some((name, inner)) = matches.subcommand() {
        let Some(subcommand) = command.find_subcommand(name) else {
            break;
        };
        command = subcommand;
        matches = inner;
    }
    let paths = Paths::of(command, matches);
    let name = command.get_name();
    let written = regex::Regex::new(&format!("^({})$", written_names(name)))?;
    let mut outputs: Vec<Named> = Vec::new();
    for folder in &paths.output_folders {
        disk::check_writable(&folder.path.join("run.json"))?;
        let present = folder
            .path
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let replaced = present.filter(|path| folder.writes(path, &written));
        outputs.extend(replaced.map(|path| Named {
            flag: folder.flag.clone(),
            path,
        }));
    }
    for output in paths.output_files.iter().chain(&outputs) {
        // What `ternary` writes is a model, and it checks for room itself.
        if !(name == "ternary" && output.flag == "output") {
            disk::check_output(&output.path)?;
        }
        paths.check_not_an_input(output, name)?;
    }
    paths.check_outputs_differ(&written)
}

/// A pattern for the files that a command writes under `--out`.
fn written_names(command: &str) -> String {
    let record = format!(r"run\.json|report\.(html|md)|junit\.xml|{FRAMES}");
    let own = match command {
        "demo" | "score" | "sweep" | "pick" | "gate" | "report" => record,
        "ternary" => format!(r"{record}|ternary\.(json|html|md)"),
        "compare" => format!(r"comparison\.(json|html|md|csv|parquet)|{FRAMES}"),
        "profile" => r"(profile|route)\.(json|html|md)".into(),
        other => format!(r"{other}\.(json|html|md)"),
    };
    format!("{own}|{PLOTS}")
}

impl Named {
    /// For an output folder: whether it gets a file of this name.
    fn writes(&self, file: &Path, written: &regex::Regex) -> bool {
        let name = file_name(file);
        if self.flag == "out-dir" {
            crate::pattern!(r"^run\d+\.json$").is_match(&name)
        } else {
            written.is_match(&name)
        }
    }

    /// For an input: whether reading it reads this file.
    fn reads(&self, file: &Path) -> bool {
        if !self.path.is_dir() {
            return disk::is_same_file(&self.path, file);
        }
        let (Ok(folder), Ok(file)) = (self.path.canonicalize(), file.canonicalize()) else {
            return false;
        };
        let is_read = if self.flag == "corpus" {
            crate::input::corpus::is_read_from(&file, &folder)
        } else {
            file.parent() == Some(&folder) && crate::model::is_imported(&file_name(&file))
        };
        is_read && !OwnFiles::default().contains(&file)
    }
}

impl Paths {
    fn of(command: &Command, matches: &ArgMatches) -> Self {
        let mut paths = Self::default();
        for argument in command.get_arguments() {
            let values = matches
                .try_get_raw(argument.get_id().as_str())
                .ok()
                .flatten();
            for value in values.into_iter().flatten() {
                paths.add(argument, &value.to_string_lossy());
            }
        }
        paths
    }

    fn add(&mut self, argument: &Arg, value: &str) {
        let flag = argument.get_long().unwrap_or(argument.get_id().as_str());
        let named = |path: PathBuf| Named {
            flag: flag.into(),
            path,
        };
        let kind = argument
            .get_value_names()
            .and_then(<[_]>::first)
            .map(|name| name.as_str());
        match (flag, kind) {
            ("out" | "out-dir", _) => self.output_folders.push(named(with_home(value).into())),
            _ if FILE_OUTPUTS.contains(&flag) => {
                self.output_files.push(named(with_home(value).into()))
            }
            (_, Some("FILE" | "PATH" | "MODEL" | "STATE" | "RUN.json")) => {
                self.inputs.push(named(with_home(value).into()));
            }
            (_, Some("SPEC")) => self.inputs.extend(
                value
                    .parse::<Variant>()
                    .iter()
                    .flat_map(Variant::paths)
                    .map(named),
            ),
            _ => {}
        }
    }

    fn check_not_an_input(&self, output: &Named, command: &str) -> Result<()> {
        let Some(input) = self.inputs.iter().find(|input| input.reads(&output.path)) else {
            return Ok(());
        };
        // A saved run that is rendered or judged in its own folder is written back whole.
        let is_written_back =
            input.flag == "run" && output.flag == "out" && output.path.ends_with("run.json");
        // Routing writes `route`, and only reads the profile.
        let is_only_read = command == "profile"
            && input.flag == "profile"
            && output.path.ends_with("profile.json")
            && output.flag == "out";
        ensure!(
            is_written_back || is_only_read,
            "--{} would replace the {}: {} is an input; write elsewhere",
            output.flag,
            input.flag.replace('-', " "),
            output.path.display()
        );
        Ok(())
    }

    fn check_outputs_differ(&self, written: &regex::Regex) -> Result<()> {
        let is_in =
            |file: &Named, folder: &Path| disk::is_same_file(disk::folder_of(&file.path), folder);
        for (index, file) in self.output_files.iter().enumerate() {
            let same_file = self.output_files[..index].iter().find(|other| {
                other.path.file_name() == file.path.file_name()
                    && is_in(file, disk::folder_of(&other.path))
            });
            // These two are written alike by both flags.
            let is_same_content = (file.flag == "html-out"
                && file.path.extension().is_some_and(|end| end == "html"))
                || (file.flag == "output" && file.path.ends_with("profile.json"));
            let same_folder = self.output_folders.iter().find(|folder| {
                !is_same_content && is_in(file, &folder.path) && folder.writes(&file.path, written)
            });
            if let Some(other) = same_file.or(same_folder) {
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
}
