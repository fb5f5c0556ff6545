use crate::sandbox::*;

#[test]
fn a_record_always_renders_to_the_same_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write("run.json", fixture("formats/run-v1.json"));
    let [terminal, _] = ["a", "b"].map(|folder| {
        sandbox
            .exits(0, &format!("report run.json --out {folder}"))
            .stdout
    });
    for name in sandbox
        .path("a")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
    {
        assert!(
            sandbox.bytes(&format!("a/{name}")) == sandbox.bytes(&format!("b/{name}")),
            "{name}"
        );
    }
    insta::assert_snapshot!("terminal", terminal);
    for name in ["report.md", "junit.xml", "variants.csv", "kld-memory.svg"] {
        insta::assert_snapshot!(name, sandbox.text(&format!("a/{name}")));
    }
    // The plots inside the page have a snapshot of their own.
    let page = sandbox.text("a/report.html");
    insta::assert_snapshot!(
        "report.html",
        regex::Regex::new(r"(?s)<svg.*?</svg>")
            .unwrap()
            .replace_all(&page, "<svg/>")
    );
}

#[test]
fn users_text_stays_text_in_every_format() {
    let (sandbox, hostile) = (Sandbox::new(), "=1+1|<img src=x>&[a](b)\u{1b}[2J");
    sandbox.write(
        "prompts.txt",
        format!("{hostile}\n</td></table><img src=y>\n"),
    );
    sandbox.write("<img src=z>.gguf", sandbox.bytes("m.gguf"));
    let flags = format!(
        "-t 1 -c 64 --chunks 2 --n-predict 16 --prompts prompts.txt --candidate '{Q4},name={hostile},group={hostile}' --candidate ctk=q8_0"
    );
    let ran = sandbox.exits(0, &format!("gate -m '<img src=z>.gguf' {flags} --max-kld 9 --min-trajectory-score 0 --on-inconclusive pass --out r"));
    assert!(
        !(ran.stdout.clone() + &ran.stderr).contains('\u{1b}')
            && ran.stdout.contains("<img src=x>")
    );
    for name in ["report.html", "kld-memory.svg", "kld-tail.svg", "junit.xml"] {
        let text = sandbox.text(&format!("r/{name}"));
        assert!(
            !text.contains("<img") && !text.contains('\u{1b}') && text.contains("=1+1|&lt;img"),
            "{name}"
        );
    }
    let (markdown, code) = (
        sandbox.text("r/report.md"),
        regex::Regex::new(r"(?s)```.*?```|<summary>[^<]*</summary>").unwrap(),
    );
    let live = regex::Regex::new(r"[^\\]<img|[^\\]\[a\]\(|1\+1\||\x1b").unwrap();
    assert_eq!(
        live.find(&code.replace_all(&markdown, ""))
            .map(|found| found.as_str()),
        None
    );
    let formula = regex::Regex::new(r#"(?m)(^|,)"?="#).unwrap();
    for name in ["variants", "prompts"] {
        let table = sandbox.text(&format!("r/{name}.csv"));
        assert!(
            table.contains("'=1+1") && !formula.is_match(&table),
            "{name}"
        );
    }
}

#[test]
fn runs_are_paired_only_where_their_tokens_match() {
    let sandbox = Sandbox::new();
    let score = |flags: &str| {
        mean_kld(
            &sandbox.json(&format!(
                "score {SHORT} --chunks 4 --axes kld --candidate {flags}"
            )),
            0,
        )
    };
    let (old, new) = (score("ctk=q8_0 --out old"), score("ctk=q4_0 --out new"));
    score("ctk=q4_0 --depth 32 --out shallow");
    let compared = sandbox.json("compare old/run.json new/run.json shallow/run.json --out both");
    assert!((number(&compared["rows"][1]["paired_difference"]) - (new - old)).abs() < 1e-12);
    assert!(
        compared["rows"][2]["paired_difference"].is_null()
            && sandbox.path("both/comparison.parquet").exists()
    );
    assert_says(&compared["warnings"], "--depth");
}
