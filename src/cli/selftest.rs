//! `refract selftest`.

use super::Exit;
use super::backends::Backends;
use super::machine::Machine;
use super::measuring::Measuring;
use super::output::Output;
use crate::report::selftest::{document, json};
use crate::run::selftest;
use anyhow::Result;
use clap::Args;

#[derive(Args)]
pub struct Selftest {
    /// The model to try [default: a tiny one with random weights]
    #[arg(short, long, value_name = "MODEL")]
    model: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    backends: Backends,
    #[command(flatten)]
    machine: Machine,
}

impl Selftest {
    pub fn run(self) -> Result<Exit> {
        let backend = self.backends.options();
        let measuring = Measuring {
            backends: self.backends,
            machine: self.machine,
            ..Measuring::default()
        };
        let result =
            selftest::Selftest::run(self.model.as_deref(), &backend, || measuring.asked())?;
        Output::stdout_only(self.json).show("selftest", &json(&result), &document(&result))?;
        Ok(if result.passed() {
            Exit::Done
        } else {
            Exit::Failed
        })
    }
}
