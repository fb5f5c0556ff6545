//! `refract selftest`.

use super::Exit;
use super::machine::{Machine, locate};
use super::measuring::{Backends, Measuring};
use super::output::Output;
use crate::backend::programs::Build;
use crate::document::{Block, Document, THREE_DIGITS};
use crate::llama;
use crate::model::tiny::Tiny;
use crate::record::Candidate;
use crate::run::Run;
use crate::spec::settings::BackendKind;
use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

/// llama-perplexity's base file rounds, so even the reference reads a little above 0 against it.
const MOST_SELF_KLD: f64 = 5e-5;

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

/// Whether it passed, and what was found or what to do.
type Check = (bool, String);

impl Selftest {
    pub fn run(self) -> Result<Exit> {
        let (backend, folder) = self.backends.choose(false, None)?;
        let (mut found, mut checks) = (
            vec![("backend", json!(backend).as_str().unwrap_or("").to_string())],
            Vec::new(),
        );
        self.model
            .as_deref()
            .map(|model| locate(Some(model)))
            .transpose()?;
        let outcome =
            survey(backend, folder.as_deref(), &mut found).and_then(|()| self.short_run());
        crate::interrupt::check()?;
        checks.extend(outcome.unwrap_or_else(|error| vec![(false, format!("{error:#}"))]));
        let passed = checks.iter().all(|check| check.0);
        let blocks = vec![
            Block::List(
                found
                    .iter()
                    .map(|(what, value)| format!("{what}: {value}"))
                    .collect(),
            ),
            Block::List(
                checks
                    .iter()
                    .map(|(passed, text)| {
                        format!("{}: {text}", if *passed { "ok" } else { "FAILED" })
                    })
                    .collect(),
            ),
            Block::Lead(
                if passed {
                    "This backend can be trusted to measure."
                } else {
                    "The self-test failed."
                }
                .into(),
            ),
        ];
        let value = json!({ "passed": passed, "found": found.into_iter().collect::<Value>(), "checks": checks.iter().map(|(passed, text)| json!({ "passed": passed, "text": text })).collect::<Value>() });
        Output {
            json: self.json,
            ..Output::default()
        }
        .show(
            "selftest",
            &value,
            &Document {
                title: String::new(),
                blocks,
            },
        )?;
        Ok(if passed { Exit::Done } else { Exit::Failed })
    }

    fn short_run(&self) -> Result<Vec<Check>> {
        let folder = tempfile::tempdir()?;
        let model = self.model.clone().map_or_else(
            || {
                Tiny::default()
                    .write(folder.path(), "tiny")
                    .map(|path| path.to_string_lossy().into())
            },
            Ok,
        )?;
        let bad = "ctk=q4_0,ctv=q4_0".parse()?;
        let bad = if crate::llama::compatibility::check(&locate(Some(&model))?, &bad).is_ok() {
            bad
        } else {
            "quant=q2_k".parse()?
        };
        let mut measuring = Measuring::default();
        (measuring.model, measuring.backends, measuring.machine) =
            (Some(model), self.backends.clone(), self.machine.clone());
        (
            measuring.chunks,
            measuring.ctx,
            measuring.at_ctx,
            measuring.n_predict,
        ) = (Some(2), Some(256), Some(256), Some(8));
        (measuring.no_cache, measuring.no_floor, measuring.raw) = (true, true, true);
        let mut request = measuring.request(vec![Default::default(), bad])?;
        request.inputs.prompts.truncate(2);
        let record = Run::start(request)?.measure_all()?;
        let kld = |cell: &Candidate| {
            cell.mean_kld().map(|kld| kld.value).ok_or_else(|| {
                anyhow::anyhow!(
                    "{} did not run: {}",
                    cell.name,
                    cell.reason.as_deref().unwrap_or("")
                )
            })
        };
        let (own, bad) = (kld(&record.candidates[0])?, kld(&record.candidates[1])?);
        let answers_match = record.candidates[0]
            .trajectory
            .ok()
            .is_some_and(|trajectory| trajectory.score.value == 100.0);
        let check = |passed: bool, text: String, remedy: &str| {
            (
                passed,
                if passed {
                    text
                } else {
                    format!("{text}; {remedy}")
                },
            )
        };
        let unsteady =
            "this build does not repeat itself; try it on the CPU with -ngl 0, and on one thread";
        Ok(vec![
            check(
                own.abs() <= MOST_SELF_KLD,
                format!(
                    "the reference against itself has a mean KLD of {}",
                    THREE_DIGITS(own)
                ),
                unsteady,
            ),
            check(
                answers_match,
                format!(
                    "the reference gives {} answers twice",
                    if answers_match {
                        "the same"
                    } else {
                        "different"
                    }
                ),
                unsteady,
            ),
            check(
                bad > 2.0 * MOST_SELF_KLD,
                format!(
                    "the known-bad {} has a mean KLD of {}",
                    record.candidates[1].name,
                    THREE_DIGITS(bad)
                ),
                "the build seems to ignore the setting; check its log with -v",
            ),
        ])
    }
}

fn survey(
    backend: BackendKind,
    folder: Option<&std::path::Path>,
    found: &mut Vec<(&str, String)>,
) -> Result<()> {
    if backend == BackendKind::Native {
        found.extend([
            ("llama.cpp", llama::version()),
            ("cache types", crate::ggml::KV_TYPES.join(" ")),
            ("devices", llama::hardware()?),
            ("CPU features", llama::cpu_features()?.join(" ")),
        ]);
        return Ok(());
    }
    let build = Build::find(folder, &Default::default())?;
    let flags = [
        "-ctk",
        "-ctv",
        "-fa",
        "-ub",
        "-ngl",
        "-ot",
        "-ts",
        "--n-cpu-moe",
        "--no-repack",
        "--kl-divergence",
        "-lv",
    ]
    .into_iter()
    .filter(|flag| build.perplexity.accepts(flag));
    found.extend([
        (
            "llama.cpp",
            format!(
                "{}, build {:.12} over {} files",
                build.version,
                build.sha256,
                build.files.len()
            ),
        ),
        ("perplexity", build.perplexity.words.join(" ")),
        ("completion", build.completion.words.join(" ")),
        ("flags", flags.collect::<Vec<_>>().join(" ")),
        ("cache types", build.perplexity.cache_types.join(" ")),
        (
            "devices",
            ["CPU".to_string()]
                .into_iter()
                .chain(build.devices(&Default::default())?)
                .collect::<Vec<_>>()
                .join("; "),
        ),
    ]);
    Ok(())
}
