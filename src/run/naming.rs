//! Rows, checks and JUnit tests go by a cell's name, so no two cells may share one.

use crate::spec::Variant;
use std::collections::{HashMap, HashSet};

pub const FLOOR_NAME: &str = "floor";

/// The names in use in one run.
pub struct Names {
    taken: HashSet<String>,
    /// For each name that was wanted more than once, the last number that was put after it.
    last_numbers: HashMap<String, usize>,
}

impl Names {
    pub fn new() -> Self {
        Self {
            taken: HashSet::from([FLOOR_NAME.into()]),
            last_numbers: HashMap::new(),
        }
    }

    /// Numbers each variant whose name is taken, and returns a warning for each.
    pub fn make_distinct(&mut self, variants: &mut [Variant]) -> Vec<String> {
        let wanted: HashSet<String> = variants.iter().map(Variant::title).collect();
        let mut warnings = Vec::new();
        for variant in variants {
            let title = variant.title();
            if self.taken.insert(title.clone()) {
                continue;
            }
            let name = self.numbered(&title, &wanted);
            warnings.push(format!(
                "the name `{title}` is taken, so one variant is called `{name}`; \
                 give each its own with name="
            ));
            variant.label.name = Some(name);
        }
        warnings
    }

    fn numbered(&mut self, title: &str, wanted: &HashSet<String>) -> String {
        let number = self.last_numbers.entry(title.into()).or_insert(1);
        loop {
            *number += 1;
            let name = format!("{title} ({number})");
            if !wanted.contains(&name) && self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}
