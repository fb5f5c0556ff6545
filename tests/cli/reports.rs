//! What `report` and `compare` make of records.

use crate::sandbox::*;
use regex::Regex;

/// A spreadsheet's formula, a table's border, HTML, a Markdown link and a terminal's escape code.
const HOSTILE: &str = "=1+1|<img src=x>&[a](b)\u{1b}[2J";
const ESCAPE: &str = "\u{1b}";

#[test]
fn a_record_always_renders_to_the_same_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write("run.json", fixture("formats/run-v1.json"));
    let terminal = sandbox.succeeds("report run.json --out a").stdout;
    sandbox.succeeds("report run.json --out b");
    for name in sandbox.listing("a") {
        let first = sandbox.bytes(&format!("a/{name}"));
        let second = sandbox.bytes(&format!("b/{name}"));
        assert!(first == second, "{name} differs between two renderings");
    }

    insta::assert_snapshot!("terminal", terminal);
    for name in ["report.md", "junit.xml", "variants.csv", "kld-memory.svg"] {
        insta::assert_snapshot!(name, sandbox.text(&format!("a/{name}")));
    }
    // The plots inside the page have a snapshot of their own.
    let page = sandbox.text("a/report.html");
    let plot = Regex::new(r"(?s)<svg.*?</svg>").unwrap();
    insta::assert_snapshot!("report.html", plot.replace_all(&page, "<svg/>"));
}

/// Runs a gate with hostile text in every name and prompt, and writes its reports to `r/`.
fn gate_with_hostile_text(sandbox: &Sandbox) -> Ran {
    let prompts = format!("{HOSTILE}\n</td></table><img src=y>\n");
    sandbox.write("prompts.txt", prompts);
    sandbox.write("<img src=z>.gguf", sandbox.bytes("m.gguf"));
    sandbox.succeeds(&format!(
        "gate -m '<img src=z>.gguf' -t 1 -c 64 --chunks 2 --n-predict 16 --prompts prompts.txt \
         --candidate '{Q4},name={HOSTILE},group={HOSTILE}' --candidate ctk=q8_0 \
         --max-kld 9 --min-trajectory-score 0 --on-inconclusive pass --out r"
    ))
}

fn assert_markup_is_escaped(name: &str, text: &str) {
    assert!(!text.contains("<img"), "{name} has a live tag");
    assert!(!text.contains(ESCAPE), "{name} has an escape code");
    assert!(text.contains("=1+1|&lt;img"), "{name} lacks the text");
}

fn assert_markdown_is_escaped(markdown: &str) {
    let not_read_as_markdown = Regex::new(r"(?s)```.*?```|<summary>[^<]*</summary>").unwrap();
    let rest = not_read_as_markdown.replace_all(markdown, "");
    let live_markup = Regex::new(r"[^\\]<img|[^\\]\[a\]\(|1\+1\||\x1b").unwrap();
    assert_eq!(live_markup.find(&rest), None);
}

fn assert_formulas_are_quoted(name: &str, table: &str) {
    let formula = Regex::new(r#"(?m)(^|,)"?="#).unwrap();
    assert!(table.contains("'=1+1"), "{name} lacks the text");
    assert!(!formula.is_match(table), "{name} has a formula");
}

#[test]
fn users_text_stays_text_in_every_format() {
    let sandbox = Sandbox::new();
    let ran = gate_with_hostile_text(&sandbox);
    assert!(!ran.stdout.contains(ESCAPE), "{:?}", ran.stdout);
    assert!(!ran.stderr.contains(ESCAPE), "{:?}", ran.stderr);
    assert_says(&ran.stdout, "<img src=x>");

    let report = |name: &str| sandbox.text(&format!("r/{name}"));
    for name in ["report.html", "kld-memory.svg", "kld-tail.svg", "junit.xml"] {
        assert_markup_is_escaped(name, &report(name));
    }
    assert_markdown_is_escaped(&report("report.md"));
    for name in ["variants.csv", "prompts.csv"] {
        assert_formulas_are_quoted(name, &report(name));
    }
}

#[test]
fn runs_are_paired_only_where_their_tokens_match() {
    let sandbox = Sandbox::new();
    let kld_of = |candidate: &str| {
        let line = format!("score {SHORT} --chunks 4 --axes kld --candidate {candidate}");
        mean_kld(&sandbox.json(&line), 0)
    };
    let old = kld_of("ctk=q8_0 --out old");
    let new = kld_of("ctk=q4_0 --out new");
    kld_of("ctk=q4_0 --depth 32 --out shallow");

    let compared = sandbox.json("compare old/run.json new/run.json shallow/run.json --out both");
    let differences = column(&compared["rows"], "paired_difference");
    assert_near(number(&differences[1]), new - old, 1e-12);
    assert!(differences[2].is_null(), "another depth was paired");
    assert_says(&compared["warnings"], "--depth");
    assert!(sandbox.path("both/comparison.parquet").exists());
}
