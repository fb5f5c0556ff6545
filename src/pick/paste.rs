//! The settings that run a measured variant in llama.cpp, Ollama or `refract serve`.

use crate::backend::Effective;
use crate::backend::programs::{Flag, needs_no_device, variant_flags};
use crate::model::cached::is_cache_path;
use crate::record::{Candidate, Record};
use crate::spec::{Recipe, Variant};
use crate::wording::{command_line, file_name, printable, without_home};
use anyhow::{Result, ensure};
use std::path::Path;

const OLLAMA_CACHE_TYPES: [&str; 3] = ["f16", "q8_0", "q4_0"];

/// The stated memory is that of one conversation. By default llama-server has four slots, each with
/// its own window and recurrent state, and keeps up to 8 GiB of earlier prompts.
const ONE_CONVERSATION: &str = "-np 1 --cache-ram 0";
/// A mapped file stays resident beside the repacked copies of its weights. The flag against that has
/// been renamed, and a build refuses a flag that it lacks, but not a variable.
const WITHOUT_MAPPING: &str = "LLAMA_ARG_NO_MMAP=1 LLAMA_ARG_LOAD_MODE=none";

/// What the user will run the choice with.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Program {
    #[value(name = "llama.cpp")]
    LlamaCpp,
    Ollama,
}

impl Program {
    /// Drops the cells that it has no settings for.
    pub fn keep_settable(self, cells: &mut Vec<Variant>) -> Result<()> {
        if self == Self::Ollama {
            cells.retain(ollama_can_set);
            ensure!(
                !cells.is_empty(),
                "Ollama can set none of these cells: it takes f16, q8_0 or q4_0, for K and V alike"
            );
        }
        Ok(())
    }

    /// What to paste into a shell.
    pub(super) fn settings(self, record: &Record, choice: &Candidate) -> Option<String> {
        let deployment = Deployment::of(record, choice)?;
        let command = match self {
            Self::Ollama => deployment.for_ollama(),
            // llama.cpp has no RAM budget.
            Self::LlamaCpp if deployment.is_paged() => deployment.for_refract(),
            Self::LlamaCpp => deployment.for_llama_server(),
        };
        Some(deployment.after_fetching(command))
    }
}

/// Only what sets a variant apart: its flags, or a whole command where flags cannot say it.
pub fn in_short(record: &Record, candidate: &Candidate) -> Option<String> {
    let mut deployment = Deployment::of(record, candidate)?;
    let variant = deployment.variant;
    if deployment.is_paged() {
        return Some(deployment.after_fetching(deployment.for_refract()));
    }
    let has_own_weights = variant.source.model.is_none() && !variant.recipe.makes_weights();
    if has_own_weights && variant.environment().is_empty() {
        return Some(deployment.flags().join(" "));
    }
    // Reports are read on other machines, where the name that was typed means more.
    if let Some(typed) = &variant.source.model
        && deployment.fetching.is_none()
        && Path::new(typed).file_name() == Path::new(&deployment.path).file_name()
        && !typed.starts_with("hf:")
    {
        deployment.path = without_home(typed);
    }
    let words = [deployment.program(), deployment.flags()].concat();
    Some(deployment.after_fetching(words.join(" ")))
}

/// The name of a side's file. A made one gets the start of its hash, if another has that name.
pub fn distinct_file_name(record: &Record, side: &Effective) -> String {
    let path = Path::new(&side.model_path);
    let name = file_name(path);
    let mut others = record.candidates.iter().flat_map(|cell| &cell.effective);
    let is_namesake = |other: &Effective| {
        other.model_path.ends_with(&name) && other.model_path != side.model_path
    };
    if !is_cache_path(path) || !others.any(is_namesake) {
        return name;
    }
    format!(
        "{}-{:.8}.gguf",
        name.trim_end_matches(".gguf"),
        side.model_sha256
    )
}

fn ollama_can_set(variant: &Variant) -> bool {
    let cache_type = variant.cache.k_type.as_str();
    let only_cache = Variant::default().with_cache_types(cache_type, cache_type);
    OLLAMA_CACHE_TYPES.contains(&cache_type)
        && variant.runtime_keys() == only_cache
        && variant.source.bin.is_none()
}

/// Records are published, so the home folder is not spelled out.
fn shell_word(text: &str) -> String {
    command_line([without_home(text)])
}

/// A shell expands the tilde only outside quotes.
fn shell_path(path: &str) -> String {
    match path.strip_prefix("~/") {
        Some(rest) => format!("~/{}", command_line([rest])),
        None => command_line([path]),
    }
}

struct Deployment<'a> {
    record: &'a Record,
    effective: &'a Effective,
    variant: &'a Variant,
    /// Of the model, once it is fetched.
    path: String,
    /// The command that copies it out of the cache, which may be pruned.
    fetching: Option<String>,
}

impl<'a> Deployment<'a> {
    fn of(record: &'a Record, candidate: &'a Candidate) -> Option<Self> {
        let effective = candidate.effective.as_ref()?;
        let variant = effective.spec.variant()?;
        let mut path = effective.model_path.clone();
        let mut fetching = None;
        if is_cache_path(Path::new(&path)) {
            let provenance = &record.provenance;
            let named = variant
                .source
                .model
                .as_ref()
                .or(provenance.sources.model.as_ref());
            // Older records do not say where their model came from.
            let source = named.map_or("MODEL", String::as_str);
            path = distinct_file_name(record, effective);
            fetching = Some(fetch_command(source, &variant.recipe, &path));
        }
        Some(Self {
            record,
            effective,
            variant,
            path,
            fetching,
        })
    }

    fn is_paged(&self) -> bool {
        self.variant.placement.ram.is_some()
    }

    fn after_fetching(&self, command: String) -> String {
        match &self.fetching {
            Some(fetching) => format!("{fetching} &&\n{command}"),
            None => command,
        }
    }

    /// llama-server with its variables and its model.
    fn program(&self) -> Vec<String> {
        let mut words = Vec::new();
        for (name, value) in self.variant.environment() {
            words.push(format!("{name}={}", shell_word(&value)));
        }
        words.push(format!("llama-server -m {}", shell_path(&self.path)));
        words
    }

    fn flags(&self) -> Vec<String> {
        let mut words = Vec::new();
        for Flag { name, value } in variant_flags(self.variant) {
            words.push(shell_word(&name));
            words.extend(value.as_deref().map(shell_word));
        }
        if needs_no_device(self.variant) {
            words.push("-dev none".into());
        }
        words
    }

    /// The chat template and its variables, if the run was given any.
    fn template_flags(&self, flag_of_file: &str) -> Vec<String> {
        let file = self.record.provenance.sources.chat_template.as_deref();
        let mut words =
            Vec::from_iter(file.map(|file| format!("{flag_of_file} {}", shell_path(file))));
        let variables = &self.record.settings.chat_template_kwargs;
        if !variables.is_empty() {
            let json = serde_json::Value::from(variables.clone()).to_string();
            words.push(command_line(["--chat-template-kwargs", &json]));
        }
        words
    }

    fn for_llama_server(&self) -> String {
        let mut words = Vec::new();
        if self.effective.repacked == Some(true) {
            words.push(WITHOUT_MAPPING.into());
        }
        words.extend(self.program());
        words.push(format!("-c {}", self.record.settings.at_ctx));
        words.extend(self.flags());
        words.push(ONE_CONVERSATION.into());
        words.extend(self.template_flags("--jinja --chat-template-file"));
        words.join(" ")
    }

    fn for_refract(&self) -> String {
        let spec = shell_word(&self.variant.runtime_keys().to_string());
        let mut words = vec![format!(
            "refract serve -m {} -c {} --kv {spec}",
            shell_path(&self.path),
            self.record.settings.at_ctx
        )];
        words.extend(self.template_flags("--chat-template"));
        words.join(" ")
    }

    fn for_ollama(&self) -> String {
        let mut text = format!(
            "OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE={} OLLAMA_CONTEXT_LENGTH={} \
             OLLAMA_NUM_PARALLEL=1 ollama serve\n# {}",
            self.variant.cache.k_type,
            self.record.settings.at_ctx,
            modelfile_advice(&self.path)
        );
        if self.record.provenance.sources.chat_template.is_some() {
            text += "\n# Ollama takes no Jinja file, so write your --chat-template as its TEMPLATE";
        }
        text
    }
}

fn fetch_command(source: &str, recipe: &Recipe, target: &str) -> String {
    let mut words = vec![format!(
        "refract fetch {}",
        shell_path(&without_home(source))
    )];
    let only_preset = Recipe {
        quant: recipe.quant.clone(),
        ..Recipe::default()
    };
    if *recipe == only_preset {
        words.extend(
            recipe
                .quant
                .iter()
                .map(|quant| command_line(["--quant", quant])),
        );
    } else {
        let weights = Variant {
            recipe: recipe.clone(),
            ..Variant::default()
        };
        let spec = weights.to_string().replacen("ctk=f16,ctv=f16,", "", 1);
        words.push(format!("--weights {}", shell_word(&spec)));
    }
    words.push(command_line(["-o", target]));
    words.join(" ")
}

/// One line, since it stands in a shell comment. A Modelfile knows only double quotes, and no
/// escapes in them.
fn modelfile_advice(path: &str) -> String {
    let shown = printable(path);
    if shown != path || path.contains('"') {
        return format!("A Modelfile cannot name {shown}; rename that file, and give it to FROM");
    }
    let needs_quotes = path.contains(|c: char| !c.is_ascii_alphanumeric() && !"~/._-".contains(c));
    if needs_quotes {
        format!("In a Modelfile: FROM \"{path}\"")
    } else {
        format!("In a Modelfile: FROM {path}")
    }
}
