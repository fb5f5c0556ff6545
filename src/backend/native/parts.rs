//! Divides prompts or stems into parts that can share a context.
//!
//! With most models there is one part. With LongRoPE the context's size chooses the factors, and
//! each sequence must get those that it would get alone, whatever it is grouped with.

use super::shapes;
use super::trees::{self, Tree};
use crate::backend::{Group, Progress, Stems};
use crate::llama::cache_kind::{has_compressed_cache, has_running_state};
use crate::llama::{LongRope, Shape};
use crate::model::ModelFile;
use anyhow::Result;

/// Some of the prompts of a group, or some stems, and their context.
pub struct Part<T> {
    /// Where each of them stands in the whole.
    pub places: Vec<usize>,
    pub content: T,
    pub shape: Shape,
}

/// What decides the contexts for one model.
#[derive(Clone, Copy)]
pub struct Divider {
    rope: LongRope,
    can_unify: bool,
    /// Whether a token can belong to several sequences.
    can_share_tokens: bool,
    pub threads: usize,
}

impl Divider {
    pub fn new(file: &ModelFile, threads: usize) -> Self {
        Self {
            rope: LongRope::of(file),
            can_unify: !has_compressed_cache(file),
            can_share_tokens: !has_compressed_cache(file) && !has_running_state(file),
            threads,
        }
    }

    pub fn group(self, group: &Group) -> Vec<Part<Group>> {
        if group.follows_protocol_1 {
            let all = Vec::from_iter(0..group.questions.len());
            return vec![self.part_of_group(group, all)];
        }
        let is_long = |&place: &usize| {
            let room = group.questions[place].tokens.len() + group.n_predict;
            self.rope.is_long(room)
        };
        let (long, short): (Vec<_>, Vec<_>) = (0..group.questions.len()).partition(is_long);
        let mut lists = self.short_lists(group, short);
        lists.push(long);
        lists.retain(|places| !places.is_empty());
        let part = |places| self.part_of_group(group, places);
        lists.into_iter().map(part).collect()
    }

    /// Lists of short prompts, each of which ends before its context would become a long one.
    fn short_lists(self, group: &Group, short: Vec<usize>) -> Vec<Vec<usize>> {
        let mut lists = Vec::new();
        let mut current = Vec::new();
        for place in short {
            let extended = [current.as_slice(), &[place]].concat();
            let shape = self.part_of_group(group, extended).shape;
            if self.rope.is_long(shape.tokens) {
                lists.push(std::mem::take(&mut current));
            }
            current.push(place);
        }
        lists.push(current);
        lists
    }

    fn part_of_group(self, group: &Group, places: Vec<usize>) -> Part<Group> {
        let content = Group {
            questions: pick(&group.questions, &places),
            shares_prefix: group.shares_prefix && self.can_share_tokens,
            ..*group
        };
        let shape = if self.can_unify {
            shapes::of_group(&content, self.threads)
        } else {
            shapes::with_separate_caches(&content, self.threads)
        };
        Part {
            places,
            content,
            shape,
        }
    }

    pub fn stems(self, stems: &Stems) -> Vec<Part<Stems>> {
        let is_long = |&place: &usize| {
            let room = shapes::room_of_stem(&stems.stems[place], stems.n_predict);
            self.rope.is_long(room)
        };
        let (long, short): (Vec<_>, Vec<_>) = (0..stems.stems.len()).partition(is_long);
        let mut parts = Vec::new();
        for places in [short, long] {
            if places.is_empty() {
                continue;
            }
            let content = Stems {
                stems: pick(&stems.stems, &places),
                n_predict: stems.n_predict,
                stop_pattern: stems.stop_pattern.clone(),
            };
            parts.push(Part {
                places,
                shape: self.shape_of_stems(&content),
                content,
            });
        }
        parts
    }

    /// Stems that are only scored go through a unified cache as trees, where the model allows it.
    fn shape_of_stems(self, stems: &Stems) -> Shape {
        let in_turn = shapes::of_stems(stems, self.threads);
        if stems.n_predict > 0 || !self.can_share_tokens {
            return in_turn;
        }
        let as_trees = trees::shape_for(&Tree::all(&stems.stems), self.threads);
        let has_same_factors =
            self.rope.is_long(as_trees.tokens) == self.rope.is_long(in_turn.tokens);
        if has_same_factors { as_trees } else { in_turn }
    }
}

/// The items at these places.
pub fn pick<T: Clone>(items: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| items[place].clone()).collect()
}

/// Gives each part to `measure`, and returns the results in the order of the whole.
pub fn measure_each<T, R>(
    parts: &[Part<T>],
    progress: Progress,
    mut measure: impl FnMut(&Part<T>, Progress) -> Result<Vec<R>>,
) -> Result<Vec<R>> {
    let total: usize = parts.iter().map(|part| part.places.len()).sum();
    let mut placed = Vec::new();
    for part in parts {
        let done = placed.len() as f64;
        let own = part.places.len() as f64;
        let mut own_progress = |share: f64| progress((done + share * own) / total as f64);
        let results = measure(part, &mut own_progress)?;
        placed.extend(part.places.iter().zip(results));
    }
    placed.sort_by_key(|(place, _)| **place);
    Ok(placed.into_iter().map(|(_, result)| result).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Stem;
    use crate::input::Question;
    use crate::input::prompts::Prompt;

    const PLAIN: Divider = Divider {
        rope: LongRope {
            short_context: None,
        },
        can_unify: true,
        can_share_tokens: false,
        threads: 1,
    };
    const LONG_ROPE: Divider = Divider {
        rope: LongRope {
            short_context: Some(4096),
        },
        ..PLAIN
    };

    /// Prompts that take this much room with their answers of 8 tokens.
    fn group_of(rooms: &[usize]) -> Group {
        let question = |room: &usize| Question {
            prompt: Prompt {
                id: room.to_string(),
                category: None,
                text: String::new(),
                context: None,
            },
            rendered: String::new(),
            tokens: vec![1; room - 8],
            place: None,
        };
        Group {
            questions: rooms.iter().map(question).collect(),
            n_predict: 8,
            follows_protocol_1: false,
            shares_prefix: false,
            is_graded: false,
        }
    }

    fn places<T>(parts: &[Part<T>]) -> Vec<&[usize]> {
        parts.iter().map(|part| part.places.as_slice()).collect()
    }

    fn rooms<T>(parts: &[Part<T>]) -> Vec<usize> {
        parts.iter().map(|part| part.shape.tokens).collect()
    }

    #[test]
    fn only_long_rope_divides_a_group() {
        let group = group_of(&[2000, 4097, 2000, 100, 3000, 4096]);
        assert_eq!(places(&PLAIN.group(&group)), [[0, 1, 2, 3, 4, 5]]);

        let parts = LONG_ROPE.group(&group);
        assert_eq!(places(&parts), [&[0, 2][..], &[3, 4], &[5], &[1]]);
        assert_eq!(rooms(&parts), [4096, 3328, 4096, 4352]);

        let own_places = |part: &Part<Group>, _: Progress| Ok(part.places.clone());
        let joined = measure_each(&parts, &mut |_| {}, own_places).unwrap();
        assert_eq!(joined, [0, 1, 2, 3, 4, 5]);
    }

    #[test]
    fn a_cache_that_cannot_be_unified_gets_the_longest_room_and_not_the_sum() {
        let divider = Divider {
            can_unify: false,
            ..PLAIN
        };
        assert_eq!(rooms(&divider.group(&group_of(&[2000; 5]))), [2048]);
    }

    #[test]
    fn a_short_stem_stays_short_beside_a_long_one_or_a_long_continuation() {
        let stem = |length, continuation| Stem {
            tokens: vec![1; length],
            continuations: vec![vec![1; continuation]],
        };
        let stems = Stems {
            stems: vec![stem(4090, 7), stem(4090, 6), stem(10, 500)],
            n_predict: 0,
            stop_pattern: None,
        };
        let parts = LONG_ROPE.stems(&stems);
        assert_eq!(places(&parts), [&[1, 2][..], &[0]]);
        assert_eq!(rooms(&parts), [4096, 4352]);
    }
}
