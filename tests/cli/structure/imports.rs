//! Finds which top-level modules of a crate import which, from the text of its files.

use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::LazyLock;

/// As much of Rust's syntax as it takes to tell code from comments and literals.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"(?<comment>//[^\n]*|/\*.*?\*/)",
        r###"(?<raw>[bc]?r(?:".*?"|#".*?"#|##".*?"##))"###,
        r#"(?<string>"(?:\\.|[^"\\])*")"#,
        r"(?<character>'(?:\\.[^']*|[^'\\])')",
        r"\w+|::|\S",
    ];
    Regex::new(&format!("(?s){}", alternatives.join("|"))).unwrap()
});

static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+(::\w+)+").unwrap());

/// One file of the crate.
pub struct Source {
    /// Relative to `src`.
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    /// The name of the folder or file directly under `src` that this belongs to.
    pub fn top_level(&self) -> &str {
        let first = self.path.iter().next().unwrap();
        first.to_str().unwrap().trim_end_matches(".rs")
    }

    fn is_crate_root(&self) -> bool {
        ["lib", "main"].contains(&self.top_level())
    }

    /// How many `super`s lead from this file to the crate's root.
    fn depth(&self) -> usize {
        let components = self.path.iter().count();
        if self.path.ends_with("mod.rs") {
            components - 1
        } else {
            components
        }
    }

    /// The names in the crate's root that this file's paths lead to. A glob gives `*`.
    fn names_in_root(&self) -> Vec<&str> {
        let tokens = tokens(&self.text);
        let mut names = Vec::new();
        let mut depth = self.depth();
        // For each brace that is still open, the depth outside it.
        let mut outer_depths = Vec::new();
        for at in 0..tokens.len() {
            let before = &tokens[..at];
            match tokens[at] {
                "{" => {
                    outer_depths.push(depth);
                    if matches!(before, [.., "mod", _]) {
                        depth += 1;
                    }
                }
                "}" => depth = outer_depths.pop().expect("the braces are balanced"),
                "crate" | "super" | "self" if !before.ends_with(&["::"]) => {
                    follow(&tokens[at..], depth, &mut names);
                }
                _ => {}
            }
        }
        names
    }
}

/// The words and signs of the code. Of a string only the paths are kept, since attributes such as
/// `#[serde(with = "crate::a")]` name code that way.
fn tokens(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for token in TOKEN.captures_iter(text) {
        if let Some(literal) = token.name("string").or(token.name("raw")) {
            for path in PATH.find_iter(literal.as_str()) {
                found.extend(tokens(path.as_str()));
            }
        } else if token.name("comment").is_none() {
            found.push(token.get(0).unwrap().as_str());
        }
    }
    found
}

/// Follows the path at the start of `tokens` from a module at `depth`, and adds the names that it
/// takes from the crate's root.
fn follow<'a>(tokens: &[&'a str], depth: usize, names: &mut Vec<&'a str>) {
    match tokens {
        ["crate", "::", rest @ ..] => follow(rest, 0, names),
        ["super", "::", rest @ ..] => follow(rest, depth.saturating_sub(1), names),
        ["self", "::", rest @ ..] => follow(rest, depth, names),
        ["{", rest @ ..] => {
            for start in starts_of_members(rest) {
                follow(&rest[start..], depth, names);
            }
        }
        [name, ..] if depth == 0 => names.push(name),
        _ => {}
    }
}

/// Where each member of a group starts, given the tokens after its opening brace.
fn starts_of_members(tokens: &[&str]) -> Vec<usize> {
    let mut starts = vec![0];
    let mut inner_groups = 0;
    for (at, &token) in tokens.iter().enumerate() {
        match token {
            "{" => inner_groups += 1,
            "}" if inner_groups == 0 => break,
            "}" => inner_groups -= 1,
            "," if inner_groups == 0 => starts.push(at + 1),
            _ => {}
        }
    }
    starts
}

/// One top-level module's use of another, in one of its files.
struct Import {
    importer: String,
    imported: String,
    file: PathBuf,
}

/// Every import of one top-level module by another.
pub struct Imports {
    by_importer: BTreeMap<String, Vec<Import>>,
}

impl Imports {
    pub fn of(sources: &[Source]) -> Self {
        let sources: Vec<&Source> = sources
            .iter()
            .filter(|source| !source.is_crate_root())
            .collect();
        let modules: BTreeSet<&str> = sources.iter().map(|source| source.top_level()).collect();
        let mut by_importer: BTreeMap<String, Vec<Import>> = BTreeMap::new();
        for source in sources {
            let importer = source.top_level();
            let names = source.names_in_root();
            let imports = by_importer.entry(importer.into()).or_default();
            for &module in &modules {
                let is_named = names.contains(&module) || names.contains(&"*");
                if is_named && module != importer {
                    imports.push(Import {
                        importer: importer.into(),
                        imported: module.into(),
                        file: source.path.clone(),
                    });
                }
            }
        }
        Self { by_importer }
    }

    /// What `module` imports, once for each file that does so.
    pub fn by(&self, module: &str) -> Vec<&str> {
        let imports = self.by_importer[module].iter();
        imports.map(|import| import.imported.as_str()).collect()
    }

    /// A circle, if there is one, as in `a (a/x.rs) -> b (b.rs) -> a`. Each file in brackets
    /// imports the module that follows it.
    pub fn circle(&self) -> Option<String> {
        let mut cleared = BTreeSet::new();
        self.by_importer
            .keys()
            .find_map(|module| self.circle_from(module, &mut Vec::new(), &mut cleared))
    }

    /// Searches depth first. `trail` holds the imports that led to `module`, and `cleared` the
    /// modules that are known to lead to no circle.
    fn circle_from<'a>(
        &'a self,
        module: &'a str,
        trail: &mut Vec<&'a Import>,
        cleared: &mut BTreeSet<&'a str>,
    ) -> Option<String> {
        if let Some(start) = trail.iter().position(|import| import.importer == module) {
            return Some(describe_circle(&trail[start..]));
        }
        if cleared.contains(module) {
            return None;
        }
        for import in &self.by_importer[module] {
            trail.push(import);
            if let Some(circle) = self.circle_from(&import.imported, trail, cleared) {
                return Some(circle);
            }
            trail.pop();
        }
        cleared.insert(module);
        None
    }
}

fn describe_circle(circle: &[&Import]) -> String {
    let mut text = String::new();
    for import in circle {
        text += &format!("{} ({}) -> ", import.importer, import.file.display());
    }
    text + &circle[0].importer
}
