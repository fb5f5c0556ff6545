//! The variants of a run, each resolved or with the reason why it cannot run.

use super::naming::{FLOOR_NAME, Names};
use super::resolver::{ResolvedVariant, Resolver, ScoredText};
use super::{Request, environment};
use crate::axis::Role;
use crate::failure::is_breakage;
use crate::model::ModelFile;
use crate::spec::Variant;
use crate::weights::Weights;
use crate::wording::without_home;
use crate::{interrupt, notice};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use std::rc::Rc;

/// One candidate.
pub struct Cell {
    /// As it was typed, but for a name that was taken.
    pub variant: Variant,
    /// Or why it cannot run.
    pub resolved: Result<ResolvedVariant, String>,
}

pub struct Plan {
    /// Gives the vocabulary and the chat template.
    pub reference_model: Rc<ModelFile>,
    /// `None` when the reference is a file.
    reference: Option<ResolvedVariant>,
    /// What stands for the reference in store keys, be it a variant or a file.
    pub reference_key: String,
    floor: Option<ResolvedVariant>,
    pub cells: Vec<Cell>,
    /// If the GPUs have room for only so many layers.
    fitted_gpu_layers: Option<u32>,
    resolver: Resolver,
    names: Names,
}

impl Plan {
    /// Takes the request's candidates as its first cells, and leaves its warnings there.
    pub fn new(request: &mut Request, scratch: &Path) -> Result<Self> {
        note_dropped_variables();
        let candidates = std::mem::take(&mut request.candidates);
        let is_paged = candidates
            .iter()
            .chain([&request.reference, &request.shared])
            .any(|variant| variant.placement.ram.is_some());
        // Repacked weights are copies with other kernels, which the pager cannot page.
        if is_paged {
            request.shared.placement.repack = false;
        }
        let scored_text = &|| request.inputs.corpus.clone();
        let mut plan =
            Self::of_reference(request, scored_text, scratch).context("the reference")?;
        let mut warnings = plan.add_cells(candidates, request, scored_text)?;
        warnings.extend(warning_of_quantized_reference(
            request,
            &plan.reference_model,
        ));
        request.warnings.extend(warnings);
        Ok(plan)
    }

    fn of_reference(request: &Request, scored_text: ScoredText, scratch: &Path) -> Result<Self> {
        let mut resolver = Resolver::new(request, scratch)?;
        let mut reference = None;
        let mut floor = None;
        let reference_key;
        if let Some(file) = &request.reference_file {
            reference_key = file.sha256().to_string();
        } else {
            let resolved = resolver.resolve(&request.reference, request, scored_text)?;
            if request.settings.floor {
                let micro_batch = resolved.variant.floor_micro_batch(resolved.kernels);
                let reshaped = request.reference.with_micro_batch(micro_batch);
                floor = Some(resolver.resolve(&reshaped, request, scored_text)?);
            }
            reference_key = resolved.key.clone();
            reference = Some(resolved);
        }
        Ok(Self {
            reference_model: resolver.reference_model.clone(),
            reference,
            reference_key,
            floor,
            cells: Vec::new(),
            fitted_gpu_layers: None,
            resolver,
            names: Names::new(),
        })
    }

    /// Returns warnings.
    pub fn add_cells(
        &mut self,
        mut variants: Vec<Variant>,
        request: &Request,
        scored_text: ScoredText,
    ) -> Result<Vec<String>> {
        let mut warnings = self.names.make_distinct(&mut variants);
        for variant in variants {
            ensure!(
                variant.placement.ram.is_none() || !request.shared.placement.repack,
                "a RAM budget must be known when a run starts, \
                 since no side may then repack its weights"
            );
            let resolved = match self.resolver.resolve(&variant, request, scored_text) {
                Ok(mut resolved) => {
                    if let Some(layers) = self.fitted_gpu_layers {
                        resolved.limit_gpu_layers(layers);
                    }
                    Ok(resolved)
                }
                Err(error)
                    if request.all_must_run || is_breakage(&error) || interrupt::raised() =>
                {
                    return Err(error.context(variant.title()));
                }
                Err(error) => Err(without_home(&format!("{error:#}"))),
            };
            self.cells.push(Cell { variant, resolved });
        }
        warnings.append(&mut self.resolver.warnings);
        Ok(warnings)
    }

    /// Every variant that runs, the reference first.
    pub fn sides(&self) -> impl Iterator<Item = &ResolvedVariant> {
        let cells = self.cells.iter().flat_map(|cell| &cell.resolved);
        self.reference.iter().chain(cells).chain(&self.floor)
    }

    /// Has every side measured with so many layers on the GPUs, later cells included.
    pub fn limit_gpu_layers(&mut self, layers: u32) {
        self.fitted_gpu_layers = Some(layers);
        let cells = self.cells.iter_mut().flat_map(|cell| &mut cell.resolved);
        for side in cells.chain(&mut self.reference).chain(&mut self.floor) {
            side.limit_gpu_layers(layers);
        }
        if let Some(reference) = &self.reference {
            self.reference_key = reference.key.clone();
        }
    }

    /// `None` for a role that nothing runs for.
    pub fn resolved(&self, role: Role) -> Option<&ResolvedVariant> {
        match role {
            Role::Reference => self.reference.as_ref(),
            Role::Floor => self.floor.as_ref(),
            Role::Cell(cell) => self.cells[cell].resolved.as_ref().ok(),
        }
    }

    pub fn weights_of(&self, role: Role) -> Option<&Weights> {
        Some(&self.resolved(role)?.weights)
    }

    /// Whether that side runs within a RAM budget.
    pub fn is_paged(&self, role: Role) -> bool {
        self.resolved(role)
            .is_some_and(|side| side.variant.placement.ram.is_some())
    }

    /// Why a cell cannot run, if planning has shown that it cannot.
    pub fn refusal(&self, role: Role) -> Option<&String> {
        match role {
            Role::Reference | Role::Floor => None,
            Role::Cell(cell) => self.cells[cell].resolved.as_ref().err(),
        }
    }

    /// What messages call it.
    pub fn name_of(&self, role: Role) -> String {
        match role {
            Role::Reference => "the reference".into(),
            Role::Floor => format!("the {FLOOR_NAME}"),
            Role::Cell(cell) => self.cells[cell].variant.title(),
        }
    }

    pub fn has_ram_budget(&self) -> bool {
        let cells = self.cells.iter().flat_map(|cell| &cell.resolved);
        cells
            .chain(&self.reference)
            .any(|resolved| resolved.variant.placement.ram.is_some())
    }
}

fn note_dropped_variables() {
    let dropped = environment::dropped();
    if !dropped.is_empty() {
        notice::note(format!(
            "ignoring {}, which would silently change what is measured; \
             use env.NAME= in a spec to set one",
            dropped.join(", ")
        ));
    }
}

/// People read the figures as distances from the original model.
fn warning_of_quantized_reference(request: &Request, model: &ModelFile) -> Option<String> {
    let name;
    let is_quantized;
    if let Some(file) = &request.reference_file {
        let saved = file.record()?;
        let variant = saved.reference.label.variant();
        name = saved.provenance.model.name.clone();
        is_quantized = saved.provenance.model.quantized
            || variant.is_some_and(|variant| variant.recipe.quantizes());
    } else {
        name = model.name();
        is_quantized = model.is_quantized() || request.reference.recipe.quantizes();
    }
    is_quantized.then(|| {
        format!(
            "the reference (from {name}) is itself quantized, so every figure is a distance from \
             that, and leaves out what quantizing it cost"
        )
    })
}
