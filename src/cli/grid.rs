//! The cells of `sweep` and `pick`, and where they run.

use super::measuring::Measuring;
use super::path;
use crate::run::{Executor, MAX_CELLS, Request};
use crate::spec::Variant;
use crate::spec::config::with_home;
use crate::spec::settings::AxisName;
use crate::wording::file_name;
use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Place {
    Local,
    Slurm,
}

#[derive(Args)]
#[command(next_help_heading = "Cells")]
pub struct Grid {
    /// K cache types
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ctk: Vec<String>,
    /// V cache types
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ctv: Vec<String>,
    /// Weight quants to make from the model; none stands for its own weights
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    quant: Vec<String>,
    /// An importance matrix for those quants
    #[arg(long, value_name = "FILE", value_parser = path, requires = "quant", hide_short_help = true)]
    imatrix: Option<PathBuf>,
    /// Ready-made GGUF files, or folders of them
    #[arg(long, value_name = "MODEL", num_args = 1..)]
    models: Vec<String>,
    /// One more cell; repeatable
    #[arg(long, value_name = "SPEC", value_parser = super::spec)]
    candidate: Vec<Variant>,
    /// A TOML file whose keys are these flags' names
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where cells run [default: local]
    #[arg(long)]
    executor: Option<Place>,
    /// An argument for sbatch, such as --slurm-arg=--gres=gpu:1; repeatable
    #[arg(
        long,
        value_name = "ARG",
        allow_hyphen_values = true,
        hide_short_help = true
    )]
    slurm_arg: Vec<String>,
    /// List the cells, what is stored and the disk needed, and run nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Grid {
    /// `usual` are the K and V types to try when neither types nor candidates were given.
    pub fn cells(&self, usual: &[[&str; 2]]) -> Result<Vec<Variant>> {
        fn listed(names: &[String]) -> Vec<&str> {
            names
                .iter()
                .map(|name| name.trim())
                .filter(|name| !name.is_empty())
                .collect()
        }
        for (flag, names) in [
            ("--ctk", &self.ctk),
            ("--ctv", &self.ctv),
            ("--quant", &self.quant),
        ] {
            ensure!(
                names.is_empty() || !listed(names).is_empty(),
                "{flag} is empty; list some types, or check the variable that should hold them"
            );
        }
        let mut weights = Vec::new();
        for quant in listed(&self.quant) {
            let mut variant = Variant::default();
            variant.label.group = Some(quant.to_lowercase());
            if quant.eq_ignore_ascii_case("none") {
                variant.label.group = Some("original weights".into());
            } else {
                variant.set("quant", quant)?;
                variant.recipe.imatrix = self.imatrix.clone();
            }
            weights.push(variant);
        }
        for source in self.models.iter().map(|source| with_home(source)) {
            weights.extend(ready_made(&source)?);
        }
        let [ctk, ctv] = [listed(&self.ctk), listed(&self.ctv)];
        let has_types = !(ctk.is_empty() && ctv.is_empty());
        let size = ctk
            .len()
            .max(1)
            .saturating_mul(ctv.len().max(1))
            .saturating_mul(weights.len().max(1))
            .saturating_add(self.candidate.len());
        ensure!(
            size <= MAX_CELLS,
            "the grid has {size} cells, more than the limit of {MAX_CELLS}; split it into several sweeps"
        );
        let [ctk, ctv] = [ctk, ctv].map(|names| if names.is_empty() { vec!["f16"] } else { names });
        let caches: Vec<[&str; 2]> = if has_types || usual.is_empty() || !self.candidate.is_empty()
        {
            ctk.iter()
                .flat_map(|k| ctv.iter().map(move |v| [*k, *v]))
                .collect()
        } else {
            usual.to_vec()
        };
        if weights.is_empty() && (has_types || caches.len() > 1) {
            weights.push(Variant::default());
        }
        let mut cells = Vec::new();
        for (base, [k, v]) in weights
            .iter()
            .flat_map(|base| caches.iter().map(move |cache| (base, cache)))
        {
            let mut cell = base.clone();
            cell.set("ctk", k).and_then(|()| cell.set("ctv", v))?;
            cell.label.group = cell
                .label
                .group
                .filter(|_| base.source.model.is_some() || caches.len() > 1)
                .or((ctk.len() > 1 && ctv.len() > 1).then(|| format!("K {}", cell.cache.k_type)));
            cells.push(cell);
        }
        cells.extend(self.candidate.iter().cloned());
        let mut seen = std::collections::HashSet::new();
        cells.retain(|cell| seen.insert((cell.unlabelled().to_string(), cell.label.name.clone())));
        ensure!(
            !cells.is_empty(),
            "there are no cells; give --ctk, --ctv, --quant, --models or --candidate"
        );
        // Publishers give their files the same names.
        let mut titles = std::collections::HashMap::new();
        cells
            .iter()
            .for_each(|cell| *titles.entry(cell.title()).or_insert(0) += 1);
        for cell in cells
            .iter_mut()
            .filter(|cell| cell.label.name.is_none() && titles[&cell.title()] > 1)
        {
            cell.label.name = cell
                .label
                .group
                .as_ref()
                .map(|group| format!("{group}/{}", cell.title()));
        }
        Ok(cells)
    }

    pub fn request(
        &self,
        measuring: &Measuring,
        cells: Vec<Variant>,
        axes: Option<Vec<AxisName>>,
    ) -> Result<Request> {
        let on_slurm = self.executor == Some(Place::Slurm);
        ensure!(
            on_slurm || self.slurm_arg.is_empty(),
            "--slurm-arg has no effect without --executor slurm"
        );
        let executor = if on_slurm {
            Executor::Slurm(self.slurm_arg.clone())
        } else {
            Executor::Local
        };
        Ok(Request {
            all_must_run: false,
            executor,
            ..measuring.request_for(cells, axes)?
        })
    }
}

fn ready_made(source: &str) -> Result<Vec<Variant>> {
    let path = Path::new(source);
    let is_remote = source.starts_with("hf:") || source.starts_with("ollama:");
    ensure!(
        is_remote || path.exists(),
        "there is no file or folder at {source}; check --models"
    );
    let files = if path.is_dir() {
        crate::model::list_folder(path)?
    } else {
        vec![path.into()]
    };
    ensure!(
        !files.is_empty(),
        "{source} holds no GGUF model; check --models"
    );
    let group = |file: &Path| {
        std::fs::canonicalize(crate::disk::folder_of(file))
            .ok()
            .filter(|_| !is_remote)
            .map(|folder| file_name(&folder))
    };
    Ok(files
        .iter()
        .map(|file| {
            let mut variant = Variant::default();
            variant.source.model = Some(file.to_string_lossy().into());
            variant.label.group = group(file);
            variant
        })
        .collect())
}
