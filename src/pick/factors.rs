//! Takes each cell apart into the ways in which it departs from the reference.

use crate::spec::{Source, Variant};

/// The group of a cell that is there only to measure one factor.
const GROUP: &str = "single factors";

pub struct Factors {
    /// Each as the reference with that one change.
    pub alone: Vec<Variant>,
    /// For each cell, its factors' places among those. None for a cell with other changes.
    pub of_cells: Vec<Vec<usize>>,
}

impl Factors {
    pub fn of<'a>(cells: impl Iterator<Item = &'a Variant>, reference: &Variant) -> Self {
        let reference = reference.unlabelled();
        let mut factors = Self {
            alone: Vec::new(),
            of_cells: Vec::new(),
        };
        for cell in cells {
            let places = taken_apart(cell, &reference)
                .into_iter()
                .map(|alone| factors.place_of(alone))
                .collect();
            factors.of_cells.push(places);
        }
        factors
    }

    fn place_of(&mut self, mut alone: Variant) -> usize {
        alone.label.group = Some(GROUP.into());
        self.alone
            .iter()
            .position(|known| *known == alone)
            .unwrap_or_else(|| {
                self.alone.push(alone);
                self.alone.len() - 1
            })
    }
}

/// The weights come first, since they tend to cost the most, and then K.
fn taken_apart(cell: &Variant, reference: &Variant) -> Vec<Variant> {
    let weights = Variant {
        source: Source {
            model: cell.source.model.clone(),
            ..reference.source.clone()
        },
        recipe: cell.recipe.clone(),
        ..reference.clone()
    };
    let k_type = &cell.cache.k_type;
    let v_type = &cell.cache.v_type;
    if weights.with_cache_types(k_type, v_type) != cell.unlabelled() {
        return Vec::new();
    }
    let mut alone = vec![
        weights,
        reference.with_cache_types(k_type, &reference.cache.v_type),
        reference.with_cache_types(&reference.cache.k_type, v_type),
    ];
    alone.retain(|variant| variant != reference);
    alone
}
