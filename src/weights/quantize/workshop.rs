//! Finds the best file for one goal: it searches, measures, corrects, and holds the result against
//! stock.

use super::budget::Sizing;
use super::correction;
use super::costs::Costs;
use super::judge::Judge;
use super::parts::Allocation;
use super::prober::Prober;
use super::record::{HeldOutCheck, MadeBy};
use super::stock::Stock;
use super::tensor_store::TensorStore;
use super::texts::Texts;
use super::writing::Design;
use crate::disk::Scratch;
use crate::model::ModelFile;
use crate::notice;
use crate::spec::Recipe;
use crate::stats::Estimate;
use crate::weights::output::Layout;
use crate::weights::{Resources, Weights, preset};
use crate::wording::{significant, size};
use anyhow::{Context, Result, bail};

const MOST_CORRECTIONS: usize = 3;
/// A correction that promises or gives less than this share is the last.
const LEAST_GAIN: f64 = 0.05;
/// Each correction probes on passages of its own.
const PASSAGES_PER_CORRECTION: usize = 2;
/// A preset this much smaller than the largest that fits is not worth a prediction.
const LEAST_STOCK_SHARE: f64 = 0.85;
/// The most files that are measured on the way to a limit on KLD.
const MOST_SIZES_TRIED: usize = 6;
/// Sizes that differ by less than this share are not worth telling apart.
const SIZE_RESOLUTION: f64 = 0.01;

/// All that the search for any goal needs, once the model has been probed.
pub struct Workshop<'a> {
    pub sizing: &'a Sizing<'a>,
    /// As the first probes found them. Each goal corrects a copy.
    pub costs: Costs<'a>,
    pub texts: &'a Texts,
    /// How many passages the first probes took.
    pub passages_used: usize,
    pub store: &'a TensorStore<'a>,
    pub judge: Judge<'a>,
    /// Names the importance matrix, for stock quants.
    pub stock_recipe: Recipe,
}

/// What won, and on what evidence.
pub struct Outcome {
    pub design: Design,
    pub check: HeldOutCheck,
    pub warnings: Vec<String>,
}

/// A choice of types, with the KLD of its file.
#[derive(Clone)]
struct Trial {
    allocation: Allocation,
    kld: Estimate,
}

impl<'a> Workshop<'a> {
    /// The best file of at most `bytes`. `like` is the preset to beat, if the user named one.
    pub fn best_within(&self, bytes: u64, like: Option<&Stock>) -> Result<Outcome> {
        let stock = match like {
            Some(stock) => Some(stock),
            None => self.best_stock_within(bytes)?,
        };
        // Stock comes first, since its file lends many tensors to ours.
        let stock_kld = stock.map(|stock| self.measure_stock(stock)).transpose()?;

        let mut costs = self.costs.clone();
        let mut best = self.measure(self.sizing.allocate(&costs, bytes)?)?;
        let mut tries = vec![best.kld];
        for round in 0..MOST_CORRECTIONS {
            self.correct(&mut costs, &best.allocation, round)?;
            let corrected = self.sizing.allocate(&costs, bytes)?;
            let promised_share = costs.of_all(&corrected)? / costs.of_all(&best.allocation)?;

            if corrected == best.allocation || promised_share > 1.0 - LEAST_GAIN / 2.0 {
                break;
            }
            let trial = self.measure(corrected)?;
            tries.push(trial.kld);
            let has_gained_much = trial.kld.value < (1.0 - LEAST_GAIN) * best.kld.value;
            if trial.kld.value < best.kld.value {
                best = trial;
            }
            if !has_gained_much {
                break;
            }
        }

        let rival = stock.zip(stock_kld);
        let stock_is_better = stock_kld.is_some_and(|kld| kld.value < best.kld.value);
        let mut outcome = self.outcome(best, tries, rival, stock_is_better)?;
        // Several presets can have one size, and the file is then named after the one asked for.
        let nearest = self.sizing.ladder.nearest_to(&outcome.design.tensors);
        if let Some(like) = like
            && !is_much_less(nearest.bytes, like.bytes)
        {
            outcome.design.preset = like.preset;
        }
        Ok(outcome)
    }

    /// The smallest file whose KLD is under `limit`, with all of its interval.
    pub fn smallest_under(&self, limit: f64) -> Result<Outcome> {
        let mut costs = self.costs.clone();
        let mut too_small = self.sizing.smallest_bytes()? - 1;
        let mut large_enough = self.sizing.largest_bytes()?;
        let guess = self.bytes_for_cost(&costs, limit, too_small, large_enough)?;
        let first_allocation = self.sizing.allocate(&costs, guess)?;
        self.correct(&mut costs, &first_allocation, 0)?;

        let mut tries = Vec::new();
        let mut passing = None;
        let mut cost_at_limit = limit;
        while tries.len() < MOST_SIZES_TRIED {
            let bytes = self.bytes_for_cost(&costs, cost_at_limit, too_small, large_enough)?;
            if passing.is_some() && !is_much_less(bytes, large_enough) {
                break;
            }
            let trial = self.measure(self.sizing.allocate(&costs, bytes)?)?;
            tries.push(trial.kld);
            // Aims a little under the limit, so that the next try is likely to pass.
            let predicted = costs.of_all(&trial.allocation)?;
            cost_at_limit = (1.0 - LEAST_GAIN) * limit * predicted / trial.kld.high();
            if trial.kld.high() <= limit {
                large_enough = bytes;
                passing = Some(trial);
            } else if bytes < large_enough {
                too_small = bytes;
            } else {
                break;
            }
        }
        let warning_of_miss = passing.is_none().then(|| {
            format!(
                "no smaller file that was tried is under a mean KLD of {limit}, so this one has \
                 the largest types"
            )
        });
        let best = match passing {
            Some(trial) => trial,
            None => self.largest_under(limit)?,
        };

        let our_bytes = self.sizing.bytes_of(&best.allocation)?;
        let mut rival = None;
        if let Some(stock) = self.best_stock_within(our_bytes)? {
            rival = Some((stock, self.measure_stock(stock)?));
        }
        let stock_is_better = rival.is_some_and(|(_, kld)| kld.high() <= limit);
        let mut outcome = self.outcome(best, tries, rival, stock_is_better)?;
        outcome.warnings.extend(warning_of_miss);
        Ok(outcome)
    }

    fn largest_under(&self, limit: f64) -> Result<Trial> {
        let trial = self.measure(self.sizing.parts.largest())?;
        if trial.kld.high() > limit {
            bail!(
                "no file in these types is surely under a mean KLD of {limit}: the largest may be \
                 as high as {}; raise --max-kld, or allow larger --types",
                significant(trial.kld.high(), 3)
            );
        }
        Ok(trial)
    }

    /// About the fewest bytes, above `low` and up to `high`, whose predicted cost is at most `cost`.
    fn bytes_for_cost(&self, costs: &Costs, cost: f64, mut low: u64, mut high: u64) -> Result<u64> {
        while high - low > (SIZE_RESOLUTION / 4.0 * high as f64) as u64 + 1 {
            let middle = low.midpoint(high);
            if costs.of_all(&self.sizing.allocate(costs, middle)?)? <= cost {
                high = middle;
            } else {
                low = middle;
            }
        }
        Ok(high)
    }

    fn outcome(
        &self,
        best: Trial,
        tries: Vec<Estimate>,
        rival: Option<(&Stock, Estimate)>,
        stock_is_better: bool,
    ) -> Result<Outcome> {
        let mut outcome = Outcome {
            design: self.sizing.design(&best.allocation)?,
            check: HeldOutCheck {
                chunks: self.judge.chunks.len(),
                tries,
                searched: best.kld,
                stock_preset: rival.map(|(stock, _)| stock.preset.name.into()),
                stock: rival.map(|(_, kld)| kld),
            },
            warnings: Vec::new(),
        };
        if let Some((stock, _)) = rival.filter(|_| stock_is_better) {
            if self.sizing.allows(stock)? {
                outcome.design = stock.design(MadeBy::StockWon);
            } else {
                outcome.warnings.push(format!(
                    "stock {} measures better in no more bytes, but has types that --types rules out",
                    stock.preset.name
                ));
            }
        }
        Ok(outcome)
    }

    /// Of the largest presets that fit, the one that is predicted to be best.
    fn best_stock_within(&self, bytes: u64) -> Result<Option<&'a Stock>> {
        let mut fitting = Vec::new();
        for stock in &self.sizing.ladder.steps {
            let can_be_made =
                preset::check_importance(&stock.tensors, self.costs.encoder.matrix).is_ok();
            if can_be_made && self.sizing.stock_fits(stock, bytes) {
                fitting.push(stock);
            }
        }
        let largest = fitting.last().map_or(0, |stock| stock.bytes);
        fitting.retain(|stock| stock.bytes as f64 >= LEAST_STOCK_SHARE * largest as f64);

        let mut best = None;
        let mut least_cost = f64::INFINITY;
        for stock in fitting {
            let allocation = self.sizing.parts.allocation_in(&stock.tensors)?;
            let cost = self.costs.of_all(&allocation)?;
            if cost <= least_cost {
                best = Some(stock);
                least_cost = cost;
            }
        }
        Ok(best)
    }

    fn correct(&self, costs: &mut Costs, allocation: &Allocation, round: usize) -> Result<()> {
        let first = self.passages_used + round * PASSAGES_PER_CORRECTION;
        let passages = self.texts.passages(first, PASSAGES_PER_CORRECTION);
        let packaging = &self.sizing.packaging;
        let mut prober = Prober::new(
            packaging.source,
            packaging.options,
            costs.encoder,
            costs.ledger,
            passages,
        );
        correction::correct(costs, allocation, &mut prober, self.store)
    }

    /// Writes the file of an allocation to the cache, measures it, and removes it.
    fn measure(&self, allocation: Allocation) -> Result<Trial> {
        let source = self.sizing.packaging.source;
        let design = self.sizing.design(&allocation)?;
        let layout: Layout = self.sizing.packaging.layout(&design)?;
        let scratch = Scratch::new()?;
        let kld = self.judge.kld_of(&design, || {
            let target = scratch.path().join("trial.gguf");
            layout.write(source, &target, |tensor| self.store.get(tensor))?;
            ModelFile::open(&layout.paths(&target)[0])
        })?;
        note_measured("a searched recipe", layout.bytes(), kld);
        Ok(Trial { allocation, kld })
    }

    /// Stock is made by llama.cpp's own routine, into the cache, where scoring finds it again.
    fn measure_stock(&self, stock: &Stock) -> Result<Estimate> {
        let packaging = &self.sizing.packaging;
        let name = stock.preset.name;
        let recipe = Recipe {
            quant: Some(name.into()),
            ..self.stock_recipe.clone()
        };
        let weights = Weights::of(packaging.source, &recipe)?;
        if weights.are_missing() {
            notice::note(format!("making stock {name} to compare with"));
        }
        let resources = Resources {
            threads: packaging.options.threads,
            ram: None,
        };
        let made = weights.ensure(resources);
        let file = made
            .with_context(|| format!("while making stock {name}"))?
            .file;
        self.store.borrow_from(&file)?;

        let design = stock.design(MadeBy::StockWon);
        let kld = self.judge.kld_of(&design, || Ok(file))?;
        note_measured(&format!("stock {name}"), stock.bytes, kld);
        Ok(kld)
    }
}

fn is_much_less(bytes: u64, than: u64) -> bool {
    (bytes as f64) < (1.0 - SIZE_RESOLUTION) * than as f64
}

fn note_measured(what: &str, bytes: u64, kld: Estimate) {
    let kld = significant(kld.value, 3);
    notice::note(format!("checked {what} of {}: mean KLD {kld}", size(bytes)));
}
