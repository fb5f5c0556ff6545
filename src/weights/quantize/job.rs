//! Checks what was asked of `quantize`, and turns each goal into an order for one output.

use super::budget::{Budget, Sizing};
use super::options::{Goal, Options};
use super::parts::Parts;
use super::record::MadeBy;
use super::sensitivity::ProbePlan;
use super::stock::Ladder;
use super::writing::{Design, Packaging};
use crate::llama;
use crate::model::ModelFile;
use crate::weights::calibration::Calibration;
use crate::weights::imatrix::{self, Imatrix};
use crate::weights::output::MatrixOrigin;
use crate::weights::{overrides, preset};
use anyhow::{Context, Result, ensure};

/// Goals that have passed every check that needs no inference.
pub struct Job<'a> {
    pub(super) sizing: Sizing<'a>,
    /// Sizes come from the smallest on.
    pub(super) orders: Vec<Order>,
    pub warnings: Vec<String>,
}

/// One output.
pub(super) enum Order {
    Within(Budget),
    UnderKld(f64),
    Given(Design),
}

impl<'a> Job<'a> {
    pub fn new(source: &'a ModelFile, options: &'a Options, goals: &[Goal]) -> Result<Self> {
        let mut given_matrix = None;
        let origin = match &options.imatrix {
            None => None,
            Some(imatrix::Source::File(path)) => {
                let matrix = given_matrix.insert(imatrix::read(path)?);
                matrix.check_fits(source.tensors())?;
                Some(MatrixOrigin::of(path, matrix)?)
            }
            Some(imatrix::Source::Auto(text)) => Some(MatrixOrigin::awaited(
                imatrix::MADE_FILE_NAME,
                Calibration::read(text)?.sources(),
            )),
        };
        let parts = Parts::of(source, options, given_matrix.as_ref())?;
        ensure!(
            !parts.list.is_empty() || !goals.iter().any(Goal::is_searched),
            "{} has no tensor that could be made smaller; start from the f16 or bf16 model",
            source.name()
        );
        let mut job = Self {
            warnings: parts.warnings.clone(),
            sizing: Sizing {
                packaging: Packaging {
                    source,
                    options,
                    matrix: origin,
                },
                parts,
                ladder: Ladder::of(source)?,
            },
            orders: Vec::new(),
        };
        job.warnings.extend(preset::warning_if_quantized(source));
        for goal in goals {
            let order = job.order_for(goal, given_matrix.as_ref())?;
            job.orders.push(order);
        }
        job.orders.sort_by_key(|order| match order {
            Order::Within(budget) => budget.bytes,
            _ => 0,
        });
        Ok(job)
    }

    fn order_for(&mut self, goal: &Goal, given_matrix: Option<&Imatrix>) -> Result<Order> {
        match goal {
            Goal::MaxKld(limit) => Ok(Order::UnderKld(*limit)),
            Goal::Given(quant) => {
                let design = self.design_of(quant)?;
                if let Some(matrix) = given_matrix {
                    preset::check_importance(&design.tensors, matrix)?;
                } else if quant.imatrix.is_none() {
                    preset::check_importance(&design.tensors, &Imatrix::default())?;
                }
                Ok(Order::Given(design))
            }
            _ => {
                let budget = self.sizing.budget_of(goal)?;
                Ok(Order::Within(budget.context("the goal is no size")?))
            }
        }
    }

    fn design_of(&mut self, quant: &preset::Options) -> Result<Design> {
        let source = self.sizing.packaging.source;
        self.warnings
            .extend(overrides::check(&quant.overrides, source)?);
        let mix = quant.mix()?;
        let plan = mix.plan(source)?;
        self.warnings.extend(plan.warnings);
        if quant.overrides.is_empty() {
            return Ok(Design {
                tensors: plan.tensors,
                made_by: MadeBy::Preset,
                preset: mix.preset,
            });
        }
        Ok(Design {
            preset: self.sizing.ladder.nearest_to(&plan.tensors).preset,
            tensors: plan.tensors,
            made_by: MadeBy::Recipe,
        })
    }

    pub(super) fn searches(&self) -> bool {
        !matches!(self.orders[..], [Order::Given(_), ..])
    }

    /// Whether it takes probes or moments, either of which holds the whole source in memory.
    pub(super) fn measures_source(&self) -> bool {
        self.searches() || self.sizing.packaging.options.has_feedback()
    }

    pub(super) fn probe_plan(&self) -> Result<ProbePlan> {
        let Packaging {
            source, options, ..
        } = self.sizing.packaging;
        let parts = &self.sizing.parts.list;
        Ok(ProbePlan::of(
            source,
            parts,
            options.probes,
            self.uses_gpu()?,
        ))
    }

    pub(super) fn uses_gpu(&self) -> Result<bool> {
        let placement = &self.sizing.packaging.options.placed.placement;
        Ok(!placement.shuns_gpus() && llama::has_gpu()?)
    }
}
