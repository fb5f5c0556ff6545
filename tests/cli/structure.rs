//! Rules for how `src` is laid out.

mod imports;

use crate::sandbox::project;
use imports::{Imports, Source};

/// The top-level folders that may call the platform directly.
const PLATFORM_FOLDERS: [&str; 2] = ["sys", "llama"];
/// Without `std::`, so that a group such as `std::{fs, os::unix}` is found too.
const PLATFORM_PATHS: [&str; 2] = ["os::unix", "libc::"];

fn sources() -> Vec<Source> {
    let root = project("src");
    let mut sources = Vec::new();
    for entry in walkdir::WalkDir::new(&root).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            sources.push(Source {
                path: path.strip_prefix(&root).unwrap().into(),
                text: std::fs::read_to_string(&path).unwrap(),
            });
        }
    }
    assert!(!sources.is_empty(), "the sources were not found");
    sources
}

#[test]
fn top_level_modules_do_not_import_each_other_in_a_circle() {
    let imports = Imports::of(&sources());
    assert!(imports.by("cli").contains(&"run"), "no imports were found");
    if let Some(circle) = imports.circle() {
        panic!("these import each other in a circle: {circle}");
    }
}

#[test]
fn only_sys_and_llama_call_the_platform() {
    let mut offences = Vec::new();
    for source in sources() {
        if PLATFORM_FOLDERS.contains(&source.top_level()) {
            continue;
        }
        for (line, number) in source.text.lines().zip(1..) {
            if PLATFORM_PATHS.iter().any(|path| line.contains(path)) {
                let file = source.path.display();
                offences.push(format!("src/{file}:{number}: {}", line.trim()));
            }
        }
    }
    assert!(
        offences.is_empty(),
        "these belong in src/sys:\n{}",
        offences.join("\n")
    );
}

/// The imports of a made-up tree, given as each file's path and text.
fn imports_of(files: &[(&str, &str)]) -> Imports {
    let mut sources = Vec::new();
    for &(path, text) in files {
        sources.push(Source {
            path: path.into(),
            text: text.into(),
        });
    }
    Imports::of(&sources)
}

/// Asserts what one file of `a` imports, in a tree that also has `b`, `c` and `d`.
#[track_caller]
fn assert_imports(path: &str, text: &str, expected: &[&str]) {
    let imports = imports_of(&[(path, text), ("b.rs", ""), ("c/mod.rs", ""), ("d.rs", "")]);
    assert_eq!(imports.by("a"), expected, "{path}: {text}");
}

#[test]
fn a_path_from_the_root_is_an_import_wherever_it_stands() {
    assert_imports("a.rs", "use crate::b::B;", &["b"]);
    assert_imports(
        "a/x.rs",
        "fn f() -> crate::c::C { crate::b::g() }",
        &["b", "c"],
    );
    assert_imports("a.rs", "macro_rules! m { () => { $crate::d::D } }", &["d"]);
    assert_imports("a.rs", r#"#[serde(with = "crate::b::text")]"#, &["b"]);
    assert_imports("a.rs", "use crate::*;", &["b", "c", "d"]);
}

#[test]
fn only_other_top_level_modules_are_imports() {
    assert_imports("a/x.rs", "use crate::a::y; use other_crate::b;", &[]);
    assert_imports("a.rs", "pub(crate) fn b() { crate::pattern!(c) }", &[]);
    assert_imports("a.rs", "use crate::b::c::d;", &["b"]);
}

#[test]
fn each_member_of_a_group_is_an_import() {
    assert_imports("a.rs", "use crate::{b, c::C};", &["b", "c"]);
    assert_imports(
        "a.rs",
        "use crate::{\n b::{x, d},\n c as d,\n};",
        &["b", "c"],
    );
    assert_imports("a.rs", "use crate::{b}; fn f() { g(x, d) }", &["b"]);
}

#[test]
fn comments_import_nothing_and_literals_open_no_comment() {
    assert_imports(
        "a.rs",
        "/// See [`crate::b`].\n/* crate::c\n crate::d */",
        &[],
    );
    assert_imports("a.rs", r#"f("http://x", crate::b::B)"#, &["b"]);
    assert_imports("a.rs", r#"f("\"/*", crate::b::B, "*/")"#, &["b"]);
    assert_imports("a.rs", r##"f(r#""//"#, r"\", "//", crate::b::B)"##, &["b"]);
    assert_imports("a.rs", r#"f::<'x>('"', '\''); // crate::b ""#, &[]);
}

#[test]
fn super_is_an_import_only_where_it_leaves_the_top_level_module() {
    assert_imports("a.rs", "use super::b;", &["b"]);
    assert_imports("a/mod.rs", "use super::{b, c::C};", &["b", "c"]);
    assert_imports("a/x.rs", "use super::b;", &[]);
    assert_imports("a/x.rs", "use super::super::b;", &["b"]);
    assert_imports("a/x.rs", "use super::{c, super::b};", &["b"]);
    assert_imports("a/x/y.rs", "use super::super::b;", &[]);
}

#[test]
fn an_inline_module_lies_one_level_deeper() {
    assert_imports("a.rs", "mod tests { use super::*; }", &[]);
    assert_imports("a.rs", "mod tests { use super::super::b; }", &["b"]);
    assert_imports(
        "a.rs",
        "mod tests { fn f() { g('}', \"}\") } use super::b; }",
        &[],
    );
    assert_imports("a.rs", "mod x {} mod y; fn f() { super::b::g() }", &["b"]);
}

#[test]
fn a_circle_is_named_with_its_files() {
    let imports = imports_of(&[
        ("a.rs", "use crate::b;"),
        ("b/x.rs", "use crate::c;"),
        ("c/mod.rs", "use super::d;"),
        ("d.rs", "use crate::b;"),
    ]);
    assert_eq!(
        imports.circle().unwrap(),
        "b (b/x.rs) -> c (c/mod.rs) -> d (d.rs) -> b"
    );
}

#[test]
fn two_ways_to_one_module_are_no_circle() {
    let imports = imports_of(&[
        ("lib.rs", "fn main() { crate::a::main() }"),
        ("a.rs", "use crate::{b, c, main};"),
        ("b.rs", "use crate::d;"),
        ("c.rs", "use crate::d;"),
        ("d.rs", ""),
        ("main.rs", "use crate::a;"),
    ]);
    assert_eq!(imports.circle(), None);
}
