//! Which of a corpus's chunks are scored.
//!
//! Baselines pair on chunks, so the choice starts from the protocol's and moves as few as it can.

use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// The chunks to choose from, by index.
pub trait Candidates {
    fn len(&self) -> usize;
    /// A digest that is equal for equal chunks. `None` for one whose text is to be had elsewhere.
    fn identity(&mut self, index: usize) -> Result<Option<String>>;
    /// The `--corpus` arguments whose text a chunk scores, by index.
    fn sources(&self, index: usize) -> BTreeSet<usize>;
    /// How many `--corpus` arguments there are.
    fn source_count(&self) -> usize;
}

/// Where the chunks are taken from, if there are more than are wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Spacing {
    FromStart,
    /// Evenly from all over the corpus.
    Spread,
}

/// The indices of up to `wanted` distinct chunks, in ascending order.
pub fn select(
    candidates: &mut impl Candidates,
    wanted: usize,
    spacing: Spacing,
) -> Result<Vec<usize>> {
    let total = candidates.len();
    let mut choice = Choice::among(candidates);
    let mut unfilled = Vec::new();
    for place in protocol_places(total, wanted, spacing) {
        if !choice.try_adding(place)? {
            unfilled.push(place);
        }
    }
    // A repeat gives way to the next chunk that is new, around the corpus's end if need be.
    for place in unfilled {
        let onward = (place..total).chain(0..place);
        let is_filled = choice.has_untried() && choice.add_first_new(onward)?;
        if !is_filled {
            break;
        }
    }
    for source in 0..choice.candidates.source_count() {
        choice.give_share_to(source)?;
    }
    Ok(choice.chosen.into_keys().collect())
}

/// The chunks that the protocol takes, before any is looked at.
fn protocol_places(total: usize, wanted: usize, spacing: Spacing) -> Vec<usize> {
    if spacing == Spacing::Spread && wanted < total {
        let middle_of_stretch = |stretch: usize| (2 * stretch + 1) * total / (2 * wanted);
        (0..wanted).map(middle_of_stretch).collect()
    } else {
        (0..wanted.min(total)).collect()
    }
}

/// The chunks that were chosen so far.
struct Choice<'a, C> {
    candidates: &'a mut C,
    /// Each chosen chunk's index, with its sources.
    chosen: BTreeMap<usize, BTreeSet<usize>>,
    /// The identities of all chunks that were ever chosen.
    identities: HashSet<String>,
    /// The indices that were looked at, whether they were chosen or not.
    tried: HashSet<usize>,
}

impl<'a, C: Candidates> Choice<'a, C> {
    fn among(candidates: &'a mut C) -> Self {
        Self {
            candidates,
            chosen: BTreeMap::new(),
            identities: HashSet::new(),
            tried: HashSet::new(),
        }
    }

    fn has_untried(&self) -> bool {
        self.tried.len() < self.candidates.len()
    }

    /// Chooses a chunk, unless it was tried before or is a repeat. Returns whether it did.
    fn try_adding(&mut self, index: usize) -> Result<bool> {
        let is_untried = self.tried.insert(index);
        if !is_untried {
            return Ok(false);
        }
        let Some(identity) = self.candidates.identity(index)? else {
            return Ok(false);
        };
        let is_new = self.identities.insert(identity);
        if is_new {
            self.chosen.insert(index, self.candidates.sources(index));
        }
        Ok(is_new)
    }

    /// Chooses the first of these chunks that is new. Returns whether there was one.
    fn add_first_new(&mut self, indices: impl Iterator<Item = usize>) -> Result<bool> {
        for index in indices {
            if self.try_adding(index)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// How many of the chosen chunks score text of this source.
    fn share_of(&self, source: usize) -> usize {
        self.chosen
            .values()
            .filter(|sources| sources.contains(&source))
            .count()
    }

    /// A source that got no chunk takes one from those that got the most.
    fn give_share_to(&mut self, source: usize) -> Result<()> {
        if self.share_of(source) > 0 {
            return Ok(());
        }
        let Some(spare) = self.spare_chunk() else {
            return Ok(());
        };
        let own: Vec<usize> = (0..self.candidates.len())
            .filter(|&index| self.candidates.sources(index).contains(&source))
            .collect();
        let (first_half, second_half) = own.split_at(own.len() / 2);
        let from_the_middle = second_half.iter().chain(first_half).copied();
        if self.add_first_new(from_the_middle)? {
            self.chosen.remove(&spare);
        }
        Ok(())
    }

    /// The chosen chunk that its sources would miss least. `None` if each is some source's last.
    fn spare_chunk(&self) -> Option<usize> {
        let shares: Vec<usize> = (0..self.candidates.source_count())
            .map(|source| self.share_of(source))
            .collect();
        let smallest_share = |sources: &BTreeSet<usize>| {
            let of_each = sources.iter().map(|&source| shares[source]);
            of_each.min().unwrap_or(0)
        };
        let (&index, sources) = self
            .chosen
            .iter()
            .max_by_key(|(_, sources)| smallest_share(sources))?;
        (smallest_share(sources) > 1).then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::Spacing::{FromStart, Spread};
    use super::*;

    /// Each chunk is a letter, and the capitals are a second source's.
    struct Letters {
        letters: Vec<char>,
    }

    impl Candidates for Letters {
        fn len(&self) -> usize {
            self.letters.len()
        }

        fn identity(&mut self, index: usize) -> Result<Option<String>> {
            Ok(Some(self.letters[index].into()))
        }

        fn sources(&self, index: usize) -> BTreeSet<usize> {
            let source = usize::from(self.letters[index].is_uppercase());
            BTreeSet::from([source])
        }

        fn source_count(&self) -> usize {
            2
        }
    }

    fn chosen(letters: &str, wanted: usize, spacing: Spacing) -> String {
        let mut candidates = Letters {
            letters: letters.chars().collect(),
        };
        let indices = select(&mut candidates, wanted, spacing).unwrap();
        indices
            .into_iter()
            .map(|index| candidates.letters[index])
            .collect()
    }

    #[test]
    fn chunks_come_from_the_start_or_from_all_over() {
        assert_eq!(chosen("abcdefgh", 2, FromStart), "ab");
        assert_eq!(chosen("abcdefgh", 2, Spread), "cg");
    }

    #[test]
    fn a_repeat_gives_way_to_the_next_chunk_that_is_new() {
        assert_eq!(chosen("aabac", 3, FromStart), "abc");
        assert_eq!(chosen("aaaa", 3, Spread), "a");
    }

    #[test]
    fn a_small_source_gets_a_chunk_unless_it_would_take_anothers_last() {
        assert_eq!(chosen("abcdefghijkZ", 3, Spread), "cgZ");
        assert_eq!(chosen("abcdefghijkZ", 1, Spread), "g");
    }
}
