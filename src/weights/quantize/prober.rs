//! Measures the KLD of rounding some tensors while all the others stay as they are.

use super::ledger::Ledger;
use super::options::Options;
use super::texts::PASSAGE_TOKENS;
use crate::disk::digest;
use crate::llama::replay::{Passage, Recorded, Replay};
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use crate::weights::encoder::Encoder;
use crate::weights::probe::Probe;
use anyhow::Result;

/// A cost is never taken for less, so that no tensor looks free to destroy.
pub const LEAST_KLD: f64 = 1e-8;

/// Probes on one set of passages. The model is loaded only once something must be measured.
pub struct Prober<'a> {
    source: &'a ModelFile,
    options: &'a Options,
    encoder: &'a Encoder<'a>,
    ledger: &'a Ledger,
    passages: Vec<Passage>,
    passages_hash: String,
    loaded: Option<Loaded>,
}

struct Loaded {
    replay: Replay,
    /// Each passage with the source's own predictions on it.
    references: Vec<(Recorded, Probe)>,
}

impl<'a> Prober<'a> {
    pub fn new(
        source: &'a ModelFile,
        options: &'a Options,
        encoder: &'a Encoder<'a>,
        ledger: &'a Ledger,
        passages: Vec<Passage>,
    ) -> Self {
        Self {
            source,
            options,
            encoder,
            ledger,
            passages_hash: digest::of_value(&passages),
            passages,
            loaded: None,
        }
    }

    /// How many tokens each probe scores.
    pub fn scored_tokens(&self) -> usize {
        let scored = |passage: &Passage| passage.tokens.len() - passage.first_wanted;
        self.passages.iter().map(scored).sum()
    }

    /// Whether llama.cpp runs each of these tensors.
    pub fn which_are_run(&mut self, names: &[&str]) -> Result<Vec<bool>> {
        self.ledger.get_or_measure(&("run", names), || {
            let replay = &self.load()?.replay;
            Ok(names.iter().map(|name| replay.uses(name)).collect())
        })
    }

    /// Whether [`Self::kld_of`] would have to measure.
    pub fn is_new(&self, planned: &[Tensor]) -> bool {
        self.ledger
            .get::<Vec<f64>>(&self.question(planned))
            .is_none()
    }

    /// The mean KLD with these tensors in their planned types. `bytes_of` gives their data.
    pub fn kld_of(
        &mut self,
        planned: &[Tensor],
        bytes_of: impl Fn(&Tensor) -> Result<Vec<u8>>,
    ) -> Result<Estimate> {
        let question = self.question(planned);
        let by_passage = self
            .ledger
            .get_or_measure(&question, || self.measure(planned, bytes_of))?;
        let at_least_the_least = by_passage.into_iter().map(|kld| kld.max(LEAST_KLD));
        Ok(Mean::of(at_least_the_least).multiplicative())
    }

    fn question(&self, planned: &[Tensor]) -> String {
        let named_types = planned.iter().map(|tensor| (&tensor.name, tensor.type_id));
        digest::of_value(&("probe", &self.passages_hash, Vec::from_iter(named_types)))
    }

    fn measure(
        &mut self,
        planned: &[Tensor],
        bytes_of: impl Fn(&Tensor) -> Result<Vec<u8>>,
    ) -> Result<Vec<f64>> {
        let encoder = self.encoder;
        let layers = planned.iter().map(|tensor| self.first_layer_after(tensor));
        let first_changed_layer = layers.min().unwrap_or(0);
        let Loaded { replay, references } = self.load()?;

        for tensor in planned {
            let rounded = encoder.in_original_type(tensor, &bytes_of(tensor)?)?;
            replay.replace(&tensor.name, &rounded)?;
        }
        let mut by_passage = Vec::new();
        for (recorded, probe) in references.iter() {
            let compare = |rows: &[&[f32]]| probe.mean_kld_of_logits(rows);
            by_passage.push(replay.repeat(recorded, first_changed_layer, compare)?);
        }
        for tensor in planned {
            let original = encoder.encode(encoder.original(&tensor.name)?)?;
            replay.replace(&tensor.name, &original)?;
        }
        Ok(by_passage)
    }

    /// The first layer whose results a change to this tensor can reach.
    fn first_layer_after(&self, tensor: &Tensor) -> usize {
        if tensor.name == "output.weight" {
            return self.source.layers_run().unwrap_or(0);
        }
        tensor.layer().unwrap_or(0)
    }

    fn load(&mut self) -> Result<&mut Loaded> {
        let loaded = match self.loaded.take() {
            Some(loaded) => loaded,
            None => self.load_and_record()?,
        };
        Ok(self.loaded.insert(loaded))
    }

    fn load_and_record(&self) -> Result<Loaded> {
        let Options {
            placed, threads, ..
        } = self.options;
        let mut replay = Replay::open(self.source, placed, PASSAGE_TOKENS, *threads)?;
        let mut references = Vec::new();
        for passage in &self.passages {
            references.push(replay.record(passage.clone(), Probe::of_logits)?);
        }
        Ok(Loaded { replay, references })
    }
}
