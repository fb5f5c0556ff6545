//! The size by which variants are compared: that of the part in which they differ.

use crate::backend::Effective;
use crate::record::{Candidate, Record, Verdict};
use crate::wording::size;

/// Sizes that differ by less than this share are as good as equal.
const NEGLIGIBLE_SHARE: f64 = 0.01;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Cache,
    File,
    /// For records that do not give the file's size.
    Weights,
    Memory,
    Vram,
}

#[derive(Clone, Copy)]
pub struct Footprint {
    part: Part,
    at_ctx: usize,
}

impl Footprint {
    /// For comparing the candidates with each other. A budget of `pick` is one of memory.
    pub fn among_candidates(record: &Record) -> Self {
        let footprint = Self::among(record, Vec::from_iter(effectives(record)));
        let part = match &record.verdict {
            Some(Verdict::Pick(pick)) if pick.max_memory_bytes.is_some() => Part::Memory,
            Some(Verdict::Pick(pick)) if pick.max_vram_bytes.is_some() => Part::Vram,
            _ => footprint.part,
        };
        Self { part, ..footprint }
    }

    fn among(record: &Record, sides: Vec<&Effective>) -> Self {
        let is_shared = |part: fn(&Effective) -> Option<u64>| {
            sides.iter().all(|side| part(side) == part(sides[0]))
        };
        let shares_weights = is_shared(|side| Some(side.weight_bytes));
        let shares_cache = is_shared(|side| Some(side.kv_bytes?.per_token));
        let budget = |side: &&Effective| side.spec.variant()?.placement.ram;
        let part = match (shares_weights, shares_cache) {
            _ if sides.iter().any(|side| budget(side).is_some()) => Part::Memory,
            (true, false) => Part::Cache,
            (false, true) if sides.iter().all(|side| side.file_bytes.is_some()) => Part::File,
            (false, true) => Part::Weights,
            _ => Part::Memory,
        };
        Self {
            part,
            at_ctx: record.settings.at_ctx,
        }
    }

    fn bytes(self, side: &Effective) -> Option<u64> {
        match self.part {
            Part::Cache => Some(side.kv_bytes?.at(self.at_ctx)),
            Part::File => side.file_bytes,
            Part::Weights => Some(side.weight_bytes),
            Part::Memory => side.memory_bytes,
            Part::Vram => Some(side.vram_bytes().unwrap_or(0)),
        }
    }

    pub fn of(self, candidate: &Candidate) -> Option<u64> {
        self.bytes(candidate.effective.as_ref()?)
    }

    /// Such as `KV cache`.
    pub fn noun(self) -> &'static str {
        match self.part {
            Part::Cache => "KV cache",
            Part::File => "file size",
            Part::Weights => "weights",
            Part::Memory => "memory",
            Part::Vram => "GPU memory",
        }
    }

    /// Such as `KV cache at 8192 tokens`.
    pub fn in_words(self) -> String {
        match self.part {
            Part::Cache | Part::Memory | Part::Vram => {
                format!("{} at {} tokens", self.noun(), self.at_ctx)
            }
            Part::File | Part::Weights => self.noun().into(),
        }
    }
}

fn effectives(record: &Record) -> impl Iterator<Item = &Effective> {
    record.candidates.iter().flat_map(|cell| &cell.effective)
}

pub fn is_clearly_smaller(bytes: u64, other: u64) -> bool {
    (bytes as f64) < (1.0 - NEGLIGIBLE_SHARE) * other as f64
}

/// What candidates save against the reference.
pub struct Savings {
    footprint: Footprint,
    of_reference: Option<u64>,
}

impl Savings {
    pub fn of(record: &Record) -> Self {
        let reference = record.reference.effective.as_ref();
        let footprint = Footprint::among(record, effectives(record).chain(reference).collect());
        // A reference file gives its memory at the context of another run.
        let is_stale =
            footprint.part == Part::Memory && record.provenance.reference_file_sha256.is_some();
        Self {
            footprint,
            of_reference: reference
                .filter(|_| !is_stale)
                .and_then(|reference| footprint.bytes(reference)),
        }
    }

    /// Such as `saves 84 MiB (47%) of KV cache at 8192 tokens`, or what it takes if the reference's
    /// size is unknown. `None` if it saves nothing to speak of.
    pub fn in_words(&self, candidate: &Candidate) -> Option<String> {
        let bytes = self.footprint.of(candidate)?;
        let what = self.footprint.in_words();
        let Some(whole) = self.of_reference else {
            return Some(format!("takes {} of {what}", size(bytes)));
        };
        is_clearly_smaller(bytes, whole).then(|| {
            let saved = whole - bytes;
            let pct = 100.0 * saved as f64 / whole as f64;
            format!("saves {} ({pct:.0}%) of {what}", size(saved))
        })
    }
}
