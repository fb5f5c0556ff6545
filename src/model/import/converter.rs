//! Runs the user's own `convert_hf_to_gguf.py`, for models that the importer does not know.

use super::options::MatrixType;
use super::{files_named, is_weight_file, total_bytes, weight_files};
use crate::disk::digest;
use crate::disk::pinned::{self, PinnedFile};
use crate::failure::Broke;
use crate::model::{ModelFile, cached};
use crate::wording::{command_line, file_name, last_lines};
use crate::{interrupt, notice, sys};
use anyhow::{Context, Result, anyhow, bail, ensure};
use positioned_io::ReadAt;
use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

/// How the names of the configs, tokenizers and templates that a converter reads end.
const SETTINGS_ENDINGS: [&str; 5] = [".json", ".jinja", ".model", ".tiktoken", ".txt"];
/// The folders beside llama.cpp's script that hold most of its code.
const PACKAGE_FOLDERS: [&str; 2] = ["conversion", "gguf-py/gguf"];
/// Runs a script that is not executable.
const INTERPRETER: &str = if cfg!(windows) { "python" } else { "python3" };
/// How often Ctrl-C is checked while the script runs.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How much of the end of the script's output is read for an error, and how much is quoted.
const TAIL_BYTES: u64 = 16 << 10;
const QUOTED_LINES: usize = 8;

/// Whether a converter may read a file of this name, beside the weights.
///
/// A repository's Python files are left out, so that they are never downloaded: for some models a
/// converter would run them.
pub fn is_settings_file(name: &str) -> bool {
    let is_visible_at_top = !name.contains('/') && !name.starts_with('.');
    is_visible_at_top && SETTINGS_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Refuses a script that is not there.
pub fn check_exists(script: &Path) -> Result<()> {
    ensure!(
        script.is_file(),
        "there is no converter at {}; give --converter the path of llama.cpp's \
         convert_hf_to_gguf.py",
        script.display()
    );
    Ok(())
}

/// One model to convert.
pub struct Conversion<'a> {
    pub script: &'a Path,
    pub folder: &'a Path,
    pub name: &'a str,
    pub matrix_type: MatrixType,
}

impl Conversion<'_> {
    /// The GGUF in the cache. The script runs unless it is there.
    pub fn through_cache(&self) -> Result<PathBuf> {
        check_exists(self.script)?;
        let code = PinnedFile::all(self.code_files()?)?;
        let model_files = files_named(self.folder, is_model_file)?;
        let file_names: Vec<String> = model_files.iter().map(|file| file_name(file)).collect();
        let model = PinnedFile::all(&model_files)?;
        let stem = format!("{}-{}", self.name, self.matrix_type.tensor_type());
        let key = digest::of_value(&(
            "converter",
            &stem,
            pinned::joint_hash(&code),
            file_names,
            pinned::joint_hash(&model),
        ));
        let path = cached::path_for(&key, &stem)?;

        let rough_bytes = total_bytes(&weight_files(self.folder)?);
        cached::ensure(&path, rough_bytes, |target| {
            self.run(target)?;
            pinned::check_all_untouched(&code)?;
            pinned::check_all_untouched(&model)?;
            Ok(Vec::new())
        })?;
        Ok(path)
    }

    /// The script, and the Python files of its packages.
    fn code_files(&self) -> Result<Vec<PathBuf>> {
        let script = std::fs::canonicalize(self.script)?;
        let mut files = vec![script.clone()];
        for package in PACKAGE_FOLDERS {
            let walk = walkdir::WalkDir::new(script.with_file_name(package)).sort_by_file_name();
            for entry in walk.into_iter().flatten() {
                if is_python(&file_name(entry.path())) {
                    files.push(entry.into_path());
                }
            }
        }
        Ok(files)
    }

    /// Has the script write `target`, and checks that a whole model is there.
    fn run(&self, target: &Path) -> Result<()> {
        let script = self.script.display();
        notice::note(format!("converting {} with {script}", self.name));
        let mut running = Running::start(self.words(target)?)?;
        let status = running.wait()?;
        if sys::was_killed(status) {
            let cause = "the converter was killed, perhaps for lack of memory";
            bail!(Broke(running.explain(cause)));
        }
        if !status.success() {
            bail!(running.explain(&format!(
                "the converter failed ({status}); check that it knows this model, and that its \
                 Python has the packages of llama.cpp's requirements.txt"
            )));
        }
        if let Err(error) = ModelFile::open(target) {
            bail!(running.explain(&format!("the converter wrote no whole model: {error:#}")));
        }
        Ok(())
    }

    /// The script and its arguments.
    fn words(&self, target: &Path) -> Result<Vec<OsString>> {
        Ok(vec![
            // A bare name would be looked for in `PATH`.
            std::path::absolute(self.script)?.into(),
            std::path::absolute(self.folder)?.into(),
            "--outfile".into(),
            target.into(),
            "--outtype".into(),
            self.matrix_type.tensor_type().to_string().into(),
            // The script would name a download after its folder, which is a commit's hash.
            format!("--model-name={}", self.name).into(),
        ])
    }
}

fn is_model_file(name: &str) -> bool {
    is_weight_file(name) || is_settings_file(name) || is_python(name)
}

fn is_python(name: &str) -> bool {
    name.ends_with(".py")
}

/// A started script.
struct Running {
    words: Vec<OsString>,
    child: Child,
    /// A nameless file that takes both its stdout and its stderr.
    output: File,
}

impl Running {
    /// An executable script chooses its own Python, in its first line.
    fn start(mut words: Vec<OsString>) -> Result<Self> {
        let output = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut started = spawn(&words, &output);
        if let Err(error) = &started
            && error.kind() == ErrorKind::PermissionDenied
        {
            words.insert(0, INTERPRETER.into());
            started = spawn(&words, &output);
        }
        let child = started.map_err(|error| {
            anyhow!(
                "cannot start the converter: {error}; check that its Python is installed\n  \
                 command: {}",
                typed(&words)
            )
        })?;
        Ok(Self {
            words,
            child,
            output,
        })
    }

    /// Waits for its end, or stops it on Ctrl-C. Nothing that it started is left running.
    fn wait(&mut self) -> Result<ExitStatus> {
        while !interrupt::raised() && self.child.try_wait()?.is_none() {
            std::thread::sleep(POLL_INTERVAL);
        }
        sys::kill_group(self.child.id());
        let status = self.child.wait()?;
        interrupt::check()?;
        Ok(status)
    }

    /// A message with the cause, the command, and the last that the script said.
    fn explain(&self, cause: &str) -> String {
        // A progress bar redraws itself after a carriage return.
        let tail = self.output_tail().unwrap_or_default().replace('\r', "\n");
        let mut said = last_lines(&tail, QUOTED_LINES).replace('\n', "\n           ");
        if said.is_empty() {
            said = "nothing".into();
        }
        let command = typed(&self.words);
        format!("{cause}\n  command: {command}\n  it said: {said}")
    }

    fn output_tail(&self) -> std::io::Result<String> {
        let length = self.output.metadata()?.len();
        let start = length.saturating_sub(TAIL_BYTES);
        let mut bytes = vec![0; (length - start) as usize];
        self.output.read_exact_at(start, &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}

fn spawn(words: &[OsString], output: &File) -> std::io::Result<Child> {
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?);
    sys::isolate(&mut command);
    command.spawn()
}

fn typed(words: &[OsString]) -> String {
    command_line(words.iter().map(|word| word.to_string_lossy()))
}
