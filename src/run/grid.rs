//! The cells of `sweep` and `pick`: each kind of weights with each pair of cache types.

use crate::spec::config::with_home;
use crate::spec::{HubName, Variant};
use crate::wording::file_name;
use crate::{disk, model};
use anyhow::{Result, ensure};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

const MAX_CELLS: usize = 10_000;

/// The lists that a grid is made from, as they were typed.
pub struct Grid<'a> {
    pub k_types: &'a [String],
    pub v_types: &'a [String],
    pub quants: &'a [String],
    /// For those quants.
    pub imatrix: Option<PathBuf>,
    /// Files, folders of them, or names of models to download.
    pub models: &'a [String],
    /// Cells beside the grid.
    pub candidates: &'a [Variant],
}

impl Grid<'_> {
    /// `usual_caches` are the K and V types to try when neither types nor candidates were given.
    pub fn cells(&self, usual_caches: &[[&str; 2]]) -> Result<Vec<Variant>> {
        let k_types = listed("--ctk", self.k_types)?;
        let v_types = listed("--ctv", self.v_types)?;
        let mut weights = self.weights()?;
        self.check_size([k_types.len(), v_types.len(), weights.len()])?;

        let has_types = !k_types.is_empty() || !v_types.is_empty();
        let takes_usual = !has_types && !usual_caches.is_empty() && self.candidates.is_empty();
        let caches = if takes_usual {
            usual_caches.to_vec()
        } else {
            all_pairs(&k_types, &v_types)
        };
        if weights.is_empty() && (has_types || caches.len() > 1) {
            weights.push(Variant::default());
        }
        let varies_k_and_v = k_types.len() > 1 && v_types.len() > 1;
        let mut cells = Vec::new();
        for base in &weights {
            for [k_type, v_type] in &caches {
                let mut cell = base.clone();
                cell.set("ctk", k_type)?;
                cell.set("ctv", v_type)?;
                if let Some(name) = &mut cell.label.name {
                    *name += &format!(" {}/{}", cell.cache.k_type, cell.cache.v_type);
                }
                // A quant with one cache would be a group of one.
                if base.source.model.is_none() && caches.len() == 1 {
                    cell.label.group = None;
                }
                if varies_k_and_v && cell.label.group.is_none() {
                    cell.label.group = Some(format!("K {}", cell.cache.k_type));
                }
                cells.push(cell);
            }
        }
        cells.extend_from_slice(self.candidates);
        drop_repeats(&mut cells);
        ensure!(
            !cells.is_empty(),
            "there are no cells; give --ctk, --ctv, --quant, --models or --candidate"
        );
        tell_apart_by_group(&mut cells);
        Ok(cells)
    }

    /// One variant for each quant and each ready-made file, in a group of its own.
    fn weights(&self) -> Result<Vec<Variant>> {
        let mut weights = Vec::new();
        for quant in listed("--quant", self.quants)? {
            let mut variant = Variant::default();
            if quant.eq_ignore_ascii_case("none") {
                variant.label.group = Some("original weights".into());
            } else {
                variant.set("quant", quant)?;
                variant.recipe.imatrix = self.imatrix.clone();
                variant.label.group = Some(quant.to_lowercase());
            }
            weights.push(variant);
        }
        for source in self.models {
            match HubName::of_source(source)? {
                Some(named) => weights.extend(published(&named, &self.publisher(&named))?),
                None => weights.extend(ready_made(&with_home(source))?),
            }
        }
        Ok(weights)
    }

    /// A repository's group: its owner, with its name too if that owner has another in the grid.
    fn publisher(&self, named: &HubName) -> String {
        let sources = self.models.iter();
        let mut others = sources.filter_map(|source| HubName::of_source(source).ok().flatten());
        let has_sibling =
            others.any(|other| other.owner == named.owner && other.name != named.name);
        let publisher = if has_sibling {
            named.repository()
        } else {
            named.owner.clone()
        };
        publisher + &named.revision_suffix()
    }

    fn check_size(&self, list_lengths: [usize; 3]) -> Result<()> {
        let factors = list_lengths.map(|length| length.max(1));
        let product = factors.into_iter().fold(1, usize::saturating_mul);
        let size = product.saturating_add(self.candidates.len());
        ensure!(
            size <= MAX_CELLS,
            "the grid has {size} cells, more than the limit of {MAX_CELLS}; \
             split it into several sweeps"
        );
        Ok(())
    }
}

/// Without blank entries, which must not be all that a flag was given.
fn listed<'a>(flag: &str, typed: &'a [String]) -> Result<Vec<&'a str>> {
    let trimmed = typed.iter().map(|name| name.trim());
    let names: Vec<&str> = trimmed.filter(|name| !name.is_empty()).collect();
    ensure!(
        typed.is_empty() || !names.is_empty(),
        "{flag} is empty; list some types, or check the variable that should hold them"
    );
    Ok(names)
}

/// An empty list stands for f16.
fn all_pairs<'a>(k_types: &[&'a str], v_types: &[&'a str]) -> Vec<[&'a str; 2]> {
    let or_plain = |types: &[&'a str]| {
        if types.is_empty() {
            vec!["f16"]
        } else {
            types.to_vec()
        }
    };
    let mut pairs = Vec::new();
    for k_type in or_plain(k_types) {
        pairs.extend(or_plain(v_types).into_iter().map(|v_type| [k_type, v_type]));
    }
    pairs
}

/// Cells that differ only in their group are the same.
fn drop_repeats(cells: &mut Vec<Variant>) {
    let mut seen = HashSet::new();
    cells.retain(|cell| {
        let mut ungrouped = cell.clone();
        ungrouped.label.group = None;
        seen.insert(ungrouped.to_string())
    });
}

/// Publishers give their files the same names.
fn tell_apart_by_group(cells: &mut [Variant]) {
    let mut uses = HashMap::<String, usize>::new();
    for cell in cells.iter() {
        *uses.entry(cell.title()).or_default() += 1;
    }
    for cell in cells {
        let title = cell.title();
        if let (None, Some(group)) = (&cell.label.name, &cell.label.group)
            && uses[&title] > 1
        {
            cell.label.name = Some(format!("{group}/{title}"));
        }
    }
}

/// A variant for each model that a name on the hub stands for.
fn published(named: &HubName, publisher: &str) -> Result<Vec<Variant>> {
    let mut variants = Vec::new();
    for listed in model::list_repository(named)? {
        let mut variant = Variant::default();
        variant.source.model = Some(listed.named.to_string());
        variant.label.name = listed.short_name.map(|name| format!("{publisher}/{name}"));
        variant.label.group = Some(publisher.into());
        variants.push(variant);
    }
    Ok(variants)
}

/// A variant for each model in `source`. Files are grouped by their folder.
fn ready_made(source: &str) -> Result<Vec<Variant>> {
    let path = Path::new(source);
    let is_ollama = source.starts_with("ollama:");
    ensure!(
        is_ollama || path.exists(),
        "there is no file or folder at {source}; check --models"
    );
    let files = if path.is_dir() {
        model::list_folder(path)?
    } else {
        vec![path.into()]
    };
    ensure!(
        !files.is_empty(),
        "{source} holds no GGUF model; check --models"
    );
    let mut variants = Vec::new();
    for file in files {
        let mut variant = Variant::default();
        variant.source.model = Some(file.to_string_lossy().into());
        if !is_ollama && let Ok(folder) = std::fs::canonicalize(disk::folder_of(&file)) {
            variant.label.group = Some(file_name(&folder));
        }
        variants.push(variant);
    }
    Ok(variants)
}
