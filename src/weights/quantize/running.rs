//! Carries a job out: makes its matrix and its moments, and writes a file for each order.

use super::budget::Budget;
use super::costs::Costs;
use super::job::{Job, Order};
use super::judge::Judge;
use super::ledger::{self, Ledger};
use super::prober::Prober;
use super::record::{MadeBy, Quantization, QuantizedFile};
use super::sensitivity;
use super::tensor_store::TensorStore;
use super::texts::Texts;
use super::workshop::Workshop;
use super::writing::{Design, Packaging};
use crate::disk::{self, Scratch, digest};
use crate::input::Chunk;
use crate::llama::{self, BINDINGS};
use crate::model::gguf::Tensor;
use crate::notice;
use crate::spec::{AUTO, Recipe};
use crate::weights::calibration::{self, Calibration};
use crate::weights::encoder::Encoder;
use crate::weights::feedback::WantedMoments;
use crate::weights::imatrix::{self, Imatrix, ImatrixFile};
use crate::weights::output::MatrixOrigin;
use crate::wording::count;
use anyhow::Result;
use std::path::PathBuf;

/// Raised when the same model and text would give other moments.
const MOMENTS_VERSION: u32 = 1;

/// What a job did.
pub struct Made {
    pub quantization: Quantization,
    /// For each file, the path to load.
    pub paths: Vec<PathBuf>,
    /// The stock quants that are nearest in size, made with the same matrix.
    pub rivals: Vec<Recipe>,
    pub warnings: Vec<String>,
}

impl Job<'_> {
    /// Writes every output. A limit on KLD is held on `scored_chunks`, or else on calibration text.
    pub fn run(mut self, scored_chunks: Option<&[Chunk]>) -> Result<Made> {
        let Packaging {
            source, options, ..
        } = self.sizing.packaging;
        // A text that is too short should show before the matrix is made.
        let needs_texts = self.measures_source();
        let texts = needs_texts.then(|| self.texts()).transpose()?;

        let mut wanted_moments = None;
        if let Some(texts) = texts.as_ref().filter(|_| options.has_feedback()) {
            wanted_moments = Some(self.wanted_moments(texts)?);
        }
        let mut matrix = Imatrix::default();
        let mut stock_recipe = Recipe::default();
        if let Some(wanted) = &options.imatrix {
            let companion = wanted_moments.as_ref().and_then(WantedMoments::companion);
            let file = wanted.ensure_with(source, &options.placed, options.threads, companion)?;
            matrix = imatrix::read(&file.path)?;
            self.sizing.packaging.matrix = Some(MatrixOrigin::of(&file.path, &matrix)?);
            stock_recipe.imatrix = Some(name_in_spec(wanted, &file));
            self.warnings.extend(file.warnings);
            self.warnings.extend(self.warning_of_gaps(&matrix));
        }
        notice::warn_all(&self.warnings);

        let mut moments = None;
        if let Some(wanted) = wanted_moments {
            moments = Some(wanted.finish(source, &options.placed, options.threads)?);
        }
        let encoder = Encoder::new(source, &matrix, moments)?;
        let mut made = Made {
            quantization: Quantization {
                files: Vec::new(),
                sensitivity: None,
            },
            paths: Vec::new(),
            rivals: Vec::new(),
            warnings: self.warnings.clone(),
        };
        match texts.as_ref().filter(|_| self.searches()) {
            Some(texts) => self.search(&encoder, texts, scored_chunks, &stock_recipe, &mut made)?,
            None => self.write_given(&encoder, &stock_recipe, &mut made)?,
        }
        crate::disk::pinned::check_all_untouched(source.pins()?)?;
        Ok(made)
    }

    fn texts(&mut self) -> Result<Texts> {
        let Packaging {
            source, options, ..
        } = self.sizing.packaging;
        let calibration = Calibration::read(&options.calibration)?;
        let cut = calibration.cut(source)?;
        self.warnings.extend(calibration.warnings);
        self.warnings.extend(cut.warnings);
        Texts::deal(cut.chunks, cut.bos)
    }

    /// A hash of all that decides the moments.
    fn identity_of_moments(&self, texts: &Texts) -> Result<String> {
        let source_hash = self.sizing.packaging.source.hash()?;
        let decisive = (MOMENTS_VERSION, BINDINGS, source_hash, &texts.for_moments);
        Ok(digest::of_value(&decisive))
    }

    fn wanted_moments<'t>(&self, texts: &'t Texts) -> Result<WantedMoments<'t>> {
        let source = self.sizing.packaging.source;
        let name = format!("{}.moments", self.identity_of_moments(texts)?);
        let path = disk::cache_subfolder(ledger::FOLDER)?.join(name);
        Ok(WantedMoments::new(path, source, &texts.for_moments))
    }

    fn warning_of_gaps(&self, matrix: &Imatrix) -> Option<String> {
        let layers_run = self.sizing.packaging.source.layers_run().unwrap_or(0);
        let tensors = self.sizing.parts.list.iter().map(|part| &part.tensor);
        let in_layers = tensors.filter(|tensor| tensor.layer().is_some_and(|at| at < layers_run));
        let missing = in_layers.filter(|tensor| !matrix.covers(tensor)).count();
        (missing > 0).then(|| {
            format!(
                "the importance matrix has no entry for {}; check that it was made for this model",
                count(missing, "tensor")
            )
        })
    }

    fn write_given(&self, encoder: &Encoder, stock_recipe: &Recipe, made: &mut Made) -> Result<()> {
        for order in &self.orders {
            let Order::Given(design) = order else {
                continue;
            };
            let bytes_of = |tensor: &Tensor| encoder.with_feedback(tensor, encoder.encode(tensor)?);
            let file = self.write(design, made, bytes_of)?;
            if !file.is_stock() && design.preset.can_be_made(stock_recipe.imatrix.is_some()) {
                made.add_rival(design.preset.name, stock_recipe);
            }
            made.quantization.files.push(file);
        }
        Ok(())
    }

    fn search(
        &self,
        encoder: &Encoder,
        texts: &Texts,
        scored_chunks: Option<&[Chunk]>,
        stock_recipe: &Recipe,
        made: &mut Made,
    ) -> Result<()> {
        let Packaging {
            source, options, ..
        } = self.sizing.packaging;
        let matrix = self.sizing.packaging.matrix.as_ref();
        let has_feedback = options.has_feedback();
        let moments = has_feedback.then_some(self.identity_of_moments(texts)?);
        let program = llama::code_hash()?;
        let rounding_identity = digest::of_value(&(program, source.hash()?, matrix, moments));
        let store = TensorStore::open(encoder, &rounding_identity)?;
        let placement = options.placed.runtime_keys();
        let identity = digest::of_value(&(&rounding_identity, placement, llama::hardware()?));
        let scratch = Scratch::new()?;
        let ledger = if options.no_cache {
            Ledger::open(scratch.path(), &identity)
        } else {
            Ledger::open(&disk::cache_subfolder(ledger::FOLDER)?, &identity)
        };

        let parts = &self.sizing.parts.list;
        let plan = self.probe_plan()?;
        let passages = texts.passages(0, plan.passages);
        let mut prober = Prober::new(source, options, encoder, &ledger, passages);
        let sensitivity = sensitivity::measure(parts, plan, &mut prober, &store)?;
        // Frees its copy of the model before any other is loaded.
        drop(prober);

        let has_kld_limit = matches!(self.orders[..], [Order::UnderKld(_)]);
        let judged_chunks = scored_chunks.filter(|_| has_kld_limit);
        let workshop = Workshop {
            sizing: &self.sizing,
            costs: Costs {
                parts,
                encoder,
                ledger: &ledger,
                sensitivities: sensitivity.for_search(),
            },
            texts,
            passages_used: plan.passages,
            store: &store,
            judge: Judge::new(
                source,
                options,
                &ledger,
                judged_chunks.unwrap_or(&texts.held_out),
            ),
            stock_recipe: stock_recipe.clone(),
        };
        for order in &self.orders {
            self.fill(order, &workshop, made)?;
        }
        made.quantization.sensitivity = Some(sensitivity);
        store.clear();
        Ok(())
    }

    /// Finds and writes the best file for one order.
    fn fill(&self, order: &Order, workshop: &Workshop, made: &mut Made) -> Result<()> {
        let outcome = match order {
            Order::Within(budget) => workshop.best_within(budget.bytes, budget.like.as_ref())?,
            Order::UnderKld(limit) => workshop.smallest_under(*limit)?,
            Order::Given(_) => return Ok(()),
        };
        made.warnings.extend(outcome.warnings);
        let design = &outcome.design;
        let name = crate::wording::file_name(&self.sizing.packaging.target(design));
        if made.quantization.files.iter().any(|file| file.name == name) {
            // The earlier order was the smaller, so its file serves both.
            made.warnings
                .push(format!("two sizes gave the same file, {name}"));
            return Ok(());
        }

        let mut file = self.write(design, made, |tensor| match design.made_by {
            MadeBy::StockWon => workshop.store.get_plain(tensor),
            _ => workshop.store.get(tensor),
        })?;
        if let Some(preset) = &outcome.check.stock_preset
            && design.made_by == MadeBy::Measured
        {
            made.add_rival(preset, &workshop.stock_recipe);
        }
        let is_like_a_preset = matches!(order, Order::Within(Budget { like: Some(_), .. }));
        if !is_like_a_preset && let Some(larger) = self.sizing.ladder.next_above(file.bytes) {
            made.add_rival(larger.preset.name, &workshop.stock_recipe);
        }
        match order {
            Order::Within(budget) => file.budget_bytes = Some(budget.bytes),
            Order::UnderKld(limit) => file.max_kld = Some(*limit),
            Order::Given(_) => {}
        }
        file.check = Some(outcome.check);
        made.quantization.files.push(file);
        Ok(())
    }

    fn write(
        &self,
        design: &Design,
        made: &mut Made,
        bytes_of: impl Fn(&Tensor) -> Result<Vec<u8>>,
    ) -> Result<QuantizedFile> {
        let packaging = &self.sizing.packaging;
        let file = packaging.write(design, bytes_of)?;
        let mut paths = packaging.layout(design)?.paths(&packaging.target(design));
        made.paths.push(paths.swap_remove(0));
        notice::note(format!("wrote {}", file.paths.join(", ")));
        Ok(file)
    }
}

impl Made {
    fn add_rival(&mut self, preset: &str, stock_recipe: &Recipe) {
        let recipe = Recipe {
            quant: Some(preset.into()),
            ..stock_recipe.clone()
        };
        if !self.rivals.contains(&recipe) {
            self.rivals.push(recipe);
        }
    }
}

/// What follows `imatrix=` in a spec that uses the same matrix.
fn name_in_spec(wanted: &imatrix::Source, file: &ImatrixFile) -> PathBuf {
    let is_default = *wanted == imatrix::Source::Auto(calibration::Options::default());
    let auto = PathBuf::from(AUTO);
    if is_default && !auto.is_file() {
        auto
    } else {
        file.path.clone()
    }
}
