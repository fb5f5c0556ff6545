//! Which of a corpus's chunks are scored.
//!
//! Baselines pair on chunks, so the choice starts from the protocol's and moves as few as it can.

use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// The chunks to choose from, by index.
pub trait Candidates {
    fn len(&self) -> usize;
    /// Equal for equal chunks. `None` for one whose text is to be had elsewhere.
    fn identity(&mut self, index: usize) -> Result<Option<String>>;
    /// The `--corpus` arguments whose text a chunk scores.
    fn sources(&self, index: usize) -> BTreeSet<usize>;
    fn source_count(&self) -> usize;
}

/// Up to `wanted` distinct chunks in ascending order: the first ones, or ones `spread` evenly over all.
pub fn select(candidates: &mut impl Candidates, wanted: usize, spread: bool) -> Result<Vec<usize>> {
    let total = candidates.len();
    let places: Vec<usize> = if spread && wanted < total {
        (0..wanted)
            .map(|index| (2 * index + 1) * total / (2 * wanted))
            .collect()
    } else {
        (0..wanted.min(total)).collect()
    };
    let mut choice = Choice::default();
    let mut unfilled = Vec::new();
    for place in places {
        if !choice.try_adding(candidates, place)? {
            unfilled.push(place);
        }
    }
    for place in unfilled {
        if choice.tried.len() == total
            || !choice.add_first_of(candidates, (place..total).chain(0..place))?
        {
            break;
        }
    }
    for source in 0..candidates.source_count() {
        choice.give_share_to(source, candidates)?;
    }
    Ok(choice.chosen.into_keys().collect())
}

#[derive(Default)]
struct Choice {
    /// Each chunk's index, with its sources.
    chosen: BTreeMap<usize, BTreeSet<usize>>,
    identities: HashSet<String>,
    tried: HashSet<usize>,
}

impl Choice {
    fn try_adding(&mut self, candidates: &mut impl Candidates, index: usize) -> Result<bool> {
        if !self.tried.insert(index) {
            return Ok(false);
        }
        let is_new = candidates
            .identity(index)?
            .is_some_and(|identity| self.identities.insert(identity));
        if is_new {
            self.chosen.insert(index, candidates.sources(index));
        }
        Ok(is_new)
    }

    fn add_first_of(
        &mut self,
        candidates: &mut impl Candidates,
        indices: impl Iterator<Item = usize>,
    ) -> Result<bool> {
        for index in indices {
            if self.try_adding(candidates, index)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn chunks_of(&self, source: usize) -> usize {
        self.chosen
            .values()
            .filter(|sources| sources.contains(&source))
            .count()
    }

    /// A source that got no chunk takes one from those that got the most.
    fn give_share_to(&mut self, source: usize, candidates: &mut impl Candidates) -> Result<()> {
        if self.chunks_of(source) > 0 {
            return Ok(());
        }
        let shares: Vec<usize> = (0..candidates.source_count())
            .map(|other| self.chunks_of(other))
            .collect();
        let smallest_share =
            |sources: &BTreeSet<usize>| sources.iter().map(|&other| shares[other]).min();
        let spare = self
            .chosen
            .iter()
            .max_by_key(|(_, sources)| smallest_share(sources));
        let Some((&spare, _)) = spare.filter(|(_, sources)| smallest_share(sources) > Some(1))
        else {
            return Ok(());
        };
        let own: Vec<usize> = (0..candidates.len())
            .filter(|&index| candidates.sources(index).contains(&source))
            .collect();
        let (earlier, later) = own.split_at(own.len() / 2);
        if self.add_first_of(candidates, later.iter().chain(earlier).copied())? {
            self.chosen.remove(&spare);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each chunk is a letter, and the capitals are a second source's.
    struct Letters(Vec<char>);

    impl Candidates for Letters {
        fn len(&self) -> usize {
            self.0.len()
        }
        fn identity(&mut self, index: usize) -> Result<Option<String>> {
            Ok(Some(self.0[index].into()))
        }
        fn sources(&self, index: usize) -> BTreeSet<usize> {
            [usize::from(self.0[index].is_uppercase())].into()
        }
        fn source_count(&self) -> usize {
            2
        }
    }

    fn chosen(letters: &str, wanted: usize, spread: bool) -> String {
        let mut candidates = Letters(letters.chars().collect());
        let indices = select(&mut candidates, wanted, spread).unwrap();
        indices
            .into_iter()
            .map(|index| candidates.0[index])
            .collect()
    }

    #[test]
    fn chunks_come_from_the_start_or_from_all_over() {
        assert_eq!(chosen("abcdefgh", 2, false), "ab");
        assert_eq!(chosen("abcdefgh", 2, true), "cg");
    }

    #[test]
    fn a_repeat_gives_way_to_the_next_chunk_that_is_new() {
        assert_eq!(chosen("aabac", 3, false), "abc");
        assert_eq!(chosen("aaaa", 3, true), "a");
    }

    #[test]
    fn a_small_source_gets_a_chunk_unless_it_would_take_anothers_last() {
        assert_eq!(chosen("abcdefghijkZ", 3, true), "cgZ");
        assert_eq!(chosen("abcdefghijkZ", 1, true), "g");
    }
}
