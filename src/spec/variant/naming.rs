//! The names by which people see the variants of one run: each shows only what varies among them.
//!
//! Records, frames and JUnit keep the [titles](Variant::title), which programs go by.

use super::Variant;
use super::spelling::{ABBREVIATED_KEYS, model_title};
use crate::wording::without_home;
use regex::{Captures, Regex};
use std::collections::HashMap;

const ORIGINAL_WEIGHTS: &str = "original";

/// A variant under the title that it has in its run.
pub struct Titled<'a> {
    pub title: String,
    /// `None` if it is not known.
    pub variant: Option<&'a Variant>,
}

/// What a name is made of.
struct Parts {
    weights: String,
    k_type: String,
    v_type: String,
    /// As `key=value`.
    others: Vec<String>,
}

impl Parts {
    /// `own_weights` stands for those of the command's model.
    fn of(variant: &Variant, own_weights: &str) -> Self {
        let mut weights = Vec::from_iter(variant.source.model.as_deref().map(model_title));
        weights.extend(variant.recipe.quant.clone());
        if weights.is_empty() {
            weights.push(own_weights.into());
        }
        let mut settings = variant.unlabelled().settings();
        settings.retain(|setting| !ABBREVIATED_KEYS.contains(&setting.key.as_str()));
        Self {
            weights: weights.join(" as "),
            k_type: variant.cache.k_type.clone(),
            v_type: variant.cache.v_type.clone(),
            others: settings
                .iter()
                .map(|setting| without_home(&setting.to_string()))
                .collect(),
        }
    }

    /// `None` for a server, and for a name that the user chose.
    fn of_generated(side: &Titled, own_weights: &str) -> Option<Self> {
        let variant = side.variant.filter(|variant| !variant.is_served())?;
        let mut parts = Self::of(variant, own_weights);
        if side.title != without_home(&variant.unlabelled().title()) {
            // A grid puts a publisher or a folder before its files' names.
            variant.source.model.as_ref()?;
            let cache = format!(" {}/{}", parts.k_type, parts.v_type);
            parts.weights = side.title.strip_suffix(&cache)?.into();
        }
        Some(parts)
    }
}

/// What all sides share, and a name therefore leaves out.
struct Shared {
    weights: bool,
    k_type: bool,
    v_type: bool,
    others: Vec<String>,
}

impl Shared {
    fn among(all: &[Parts]) -> Self {
        let is_shared =
            |part: fn(&Parts) -> &String| all.iter().all(|one| part(one) == part(&all[0]));
        let mut others = all.first().map_or(Vec::new(), |first| first.others.clone());
        others.retain(|setting| all.iter().all(|one| one.others.contains(setting)));
        Self {
            weights: is_shared(|parts| &parts.weights),
            k_type: is_shared(|parts| &parts.k_type),
            v_type: is_shared(|parts| &parts.v_type),
            others,
        }
    }

    fn name(&self, parts: Parts) -> String {
        let k_type = format!("K={}", parts.k_type);
        let v_type = format!("V={}", parts.v_type);
        let mut words = Vec::new();
        if !self.weights {
            words.push(format!("weights={}", parts.weights));
        }
        if !self.k_type {
            words.push(k_type.clone());
        }
        if !self.v_type {
            words.push(v_type.clone());
        }
        words.extend(
            parts
                .others
                .into_iter()
                .filter(|setting| !self.others.contains(setting)),
        );
        if words.is_empty() {
            words = vec![k_type, v_type];
        }
        words.join(" ")
    }
}

/// The name for each title of a run.
#[derive(Clone)]
pub struct Naming {
    pub reference: String,
    /// Only the titles that are not their own names.
    by_title: HashMap<String, String>,
    /// Finds any of them.
    pattern: Option<Regex>,
}

impl Naming {
    /// `tested_model` names the command's model, if that is not the reference's.
    pub fn new(reference: &Titled, cells: &[Titled], tested_model: Option<&str>) -> Self {
        let own_weights = tested_model.map_or(ORIGINAL_WEIGHTS.into(), model_title);
        let local = cells
            .iter()
            .filter_map(|cell| cell.variant)
            .filter(|variant| !variant.is_served());
        let mut all = Vec::from_iter(local.map(|variant| Parts::of(variant, &own_weights)));
        // A base file does not say what it was made with.
        all.push(Parts::of(
            reference.variant.unwrap_or(&Variant::default()),
            ORIGINAL_WEIGHTS,
        ));
        let shared = Shared::among(&all);
        let name_of =
            |side: &Titled, own_weights: &str| match Parts::of_generated(side, own_weights) {
                Some(parts) => shared.name(parts),
                None => side.title.clone(),
            };

        let names = Vec::from_iter(cells.iter().map(|cell| name_of(cell, &own_weights)));
        let mut uses = HashMap::<&str, usize>::new();
        for name in &names {
            *uses.entry(name).or_default() += 1;
        }
        let mut by_title = HashMap::new();
        for (cell, name) in cells.iter().zip(&names) {
            if uses[name.as_str()] == 1 && *name != cell.title {
                by_title.insert(cell.title.clone(), name.clone());
            }
        }
        Self {
            reference: name_of(reference, ORIGINAL_WEIGHTS),
            pattern: pattern_for(cells),
            by_title,
        }
    }

    pub fn of(&self, title: &str) -> String {
        self.by_title
            .get(title)
            .map_or(title, String::as_str)
            .into()
    }

    /// A message, with a name in place of each title.
    pub fn reworded(&self, text: &str) -> String {
        match &self.pattern {
            Some(pattern) => pattern
                .replace_all(text, |found: &Captures| self.of(&found[0]))
                .into(),
            None => text.into(),
        }
    }
}

impl Variant {
    /// What people see it by, where the only other side is this reference.
    pub fn name_beside(&self, reference: &Self) -> String {
        Naming::new(&reference.titled(), &[self.titled()], None).of(&self.titled().title)
    }

    pub fn titled(&self) -> Titled<'_> {
        Titled {
            title: without_home(&self.title()),
            variant: Some(self),
        }
    }
}

/// The longest first, since one title can start another.
fn pattern_for(cells: &[Titled]) -> Option<Regex> {
    let mut titles = Vec::from_iter(cells.iter().map(|cell| regex::escape(&cell.title)));
    titles.sort_by_key(|title| std::cmp::Reverse(title.len()));
    Regex::new(&titles.join("|")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn naming(specs: &[&str]) -> (Naming, Vec<String>) {
        let variants = Vec::from_iter(specs.iter().map(|spec| spec.parse::<Variant>().unwrap()));
        let cells = Vec::from_iter(variants.iter().map(Variant::titled));
        let naming = Naming::new(&Variant::default().titled(), &cells, None);
        let names = cells.iter().map(|cell| naming.of(&cell.title)).collect();
        (naming, names)
    }

    #[test]
    fn a_name_shows_what_varies_and_says_which_is_which() {
        assert_eq!(naming(&["ctk=q8_0", "ctk=q4_0"]).1, ["K=q8_0", "K=q4_0"]);
        assert_eq!(
            naming(&["quant=q8_0", "quant=q4_0,name=mine"]).1,
            ["weights=q8_0", "mine"]
        );
        assert_eq!(
            naming(&["quant=q8_0", "ctv=q8_0,ub=8"]).1,
            ["weights=q8_0 V=f16", "weights=original V=q8_0 ub=8"]
        );
        assert_eq!(
            naming(&["model=a.gguf,name=me/Q4 f16/f16"]).1,
            ["weights=me/Q4"]
        );
    }

    #[test]
    fn messages_get_the_same_names() {
        let (naming, _) = naming(&["ctk=q8_0", "quant=q4_0,ctk=q8_0"]);
        assert_eq!(
            naming.reworded("q4_0 q8_0/f16, q8_0/f16: slow"),
            "weights=q4_0 K=q8_0, weights=original K=q8_0: slow"
        );
    }
}
