//! Where a template runs: in this process, or within bounds in a child process.

use super::bounded::Process;
use super::jinja::Jinja;
use anyhow::Result;
use serde_json::{Map, Value};
use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_BOUNDED: AtomicBool = AtomicBool::new(false);

/// Makes every template from now on run in a child process.
///
/// This is for the refract command, whose executable can be that child. Tests and benchmarks render
/// in process.
pub fn bound_all_rendering() {
    IS_BOUNDED.store(true, Ordering::Relaxed);
}

/// A compiled template.
pub struct Renderer {
    execution: Execution,
    variables_read: HashSet<String>,
}

enum Execution {
    InProcess(Box<Jinja>),
    Bounded {
        source: String,
        /// `None` after an overrun, until the next rendering starts another process.
        process: RefCell<Option<Process>>,
    },
}

impl Renderer {
    /// Compiles a template where it is going to run.
    pub fn start(source: &str) -> Result<Self> {
        if IS_BOUNDED.load(Ordering::Relaxed) {
            Self::bounded(source)
        } else {
            Self::in_process(source)
        }
    }

    fn in_process(source: &str) -> Result<Self> {
        let jinja = Jinja::compile(source)?;
        Ok(Self {
            variables_read: jinja.variables_read()?,
            execution: Execution::InProcess(Box::new(jinja)),
        })
    }

    fn bounded(source: &str) -> Result<Self> {
        let mut process = Process::start()?;
        Ok(Self {
            variables_read: process.compile(source)?,
            execution: Execution::Bounded {
                source: source.into(),
                process: RefCell::new(Some(process)),
            },
        })
    }

    /// Whether the template ever reads this variable.
    pub fn reads(&self, variable: &str) -> bool {
        self.variables_read.contains(variable)
    }

    pub fn render(&self, variables: &Map<String, Value>) -> Result<String> {
        match &self.execution {
            Execution::InProcess(jinja) => Ok(jinja.render(variables)?),
            Execution::Bounded { source, process } => {
                let mut running = match process.take() {
                    Some(running) => running,
                    None => restart(source)?,
                };
                // After an overrun the process is not put back, and so it is killed.
                let text_or_refusal = running.render(variables)?;
                process.replace(Some(running));
                Ok(text_or_refusal?)
            }
        }
    }
}

fn restart(source: &str) -> Result<Process> {
    let mut process = Process::start()?;
    process.compile(source)?;
    Ok(process)
}
