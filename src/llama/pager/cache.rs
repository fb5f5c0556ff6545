//! Which units are in memory: reading them in, and evicting others to make room.
//!
//! A unit counts as held from when its reads start. An heir is a unit that is about to be read,
//! and takes over the pages of one that is evicted.

use super::counts::Counts;
use super::memory::Memory;
use super::ranking::Ranking;
use super::units::Units;
use anyhow::Result;

/// Each moved span can cost two of the 65,530 mappings that Linux allows a process.
const MOST_MOVED_SPANS: usize = 25_000;

pub struct Cache {
    pub memory: Memory,
    pub units: Units,
    pub ranking: Ranking,
    pub counts: Counts,
    /// The bytes that held units may take.
    pub room: u64,
    /// The bytes that they do take.
    used: u64,
}

impl Cache {
    /// An empty cache, with no room yet.
    pub fn new(mut memory: Memory, units: Units) -> Self {
        memory.moves_pages = units.piece_count() <= MOST_MOVED_SPANS;
        Self {
            memory,
            ranking: Ranking::new(units.count()),
            units,
            counts: Counts::default(),
            room: 0,
            used: 0,
        }
    }

    pub fn holds(&self, unit: usize) -> bool {
        self.ranking.holds(unit)
    }

    pub fn take_counts(&mut self) -> Counts {
        let mut counts = std::mem::take(&mut self.counts);
        counts.bytes_read = std::mem::take(&mut self.memory.bytes_read);
        counts
    }

    /// Starts reading a unit if it is missing, whether or not there is room.
    pub fn fetch(&mut self, unit: usize) {
        if self.holds(unit) {
            return;
        }
        self.admit(unit);
        for piece in self.units.pieces(unit) {
            self.memory.read(&piece.span, piece.tag);
        }
    }

    /// Starts reading those of the ascending `wanted` that are missing, and evicts others for them.
    /// No other unit may be in use or being read.
    pub fn bring(&mut self, wanted: &[usize]) {
        let mut missing = wanted.to_vec();
        missing.retain(|&unit| !self.holds(unit));
        for &unit in &missing {
            self.evict_until_fits(unit, wanted);
            self.admit(unit);
        }
        self.read_tensor_by_tensor(&missing);
    }

    /// Waits for every read of the tensors that a unit lies in.
    pub fn wait_for_unit(&mut self, unit: usize) -> Result<()> {
        for piece in self.units.pieces(unit) {
            self.memory.wait_for(piece.tag)?;
        }
        Ok(())
    }

    pub fn evict_all(&mut self) {
        self.evict_all_but(|_| false, None);
    }

    /// Evicts every unit that is not `spared`. The heir gets the pages of the first.
    pub fn evict_all_but(&mut self, spared: impl Fn(usize) -> bool, mut heir: Option<usize>) {
        while let Some(victim) = self.ranking.evict(&spared) {
            self.release(victim, heir.take());
        }
    }

    /// Stops early if only units of the ascending `spared` are left.
    fn evict_until_fits(&mut self, unit: usize, spared: &[usize]) {
        let is_spared = |other: usize| spared.binary_search(&other).is_ok();
        let mut heir = Some(unit);
        while self.used + self.units.bytes(unit) > self.room {
            let Some(victim) = self.ranking.evict(is_spared) else {
                return;
            };
            self.release(victim, heir.take());
        }
    }

    /// In this order the first product can run while the later ones' weights are still being read.
    fn read_tensor_by_tensor(&mut self, units: &[usize]) {
        let piece_counts = units.iter().map(|&unit| self.units.pieces(unit).len());
        let tensors = piece_counts.max().unwrap_or(0);
        for tensor in 0..tensors {
            for &unit in units {
                if let Some(piece) = self.units.pieces(unit).get(tensor) {
                    self.memory.read(&piece.span, piece.tag);
                }
            }
        }
    }

    fn admit(&mut self, unit: usize) {
        self.ranking.admit(unit);
        self.used += self.units.bytes(unit);
        self.counts.loads += 1;
    }

    /// Frees the memory of a unit that the ranking has evicted.
    fn release(&mut self, victim: usize, heir: Option<usize>) {
        let heir_pieces = match heir {
            Some(heir) => self.units.pieces(heir),
            None => &[],
        };
        for (index, piece) in self.units.pieces(victim).iter().enumerate() {
            let heir_span = heir_pieces.get(index).map(|piece| &piece.span);
            self.memory.release(&piece.span, heir_span);
        }
        self.used -= self.units.bytes(victim);
        self.counts.evictions += 1;
    }
}
