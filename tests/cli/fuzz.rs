//! Seeded mutations of sound inputs. A parser may refuse any of them, but must neither panic nor hang.

use crate::sandbox::*;
use rand::Rng;
use rand::seq::IndexedRandom;
use refract::internals::backend::programs::{Program, base_file, output};
use refract::internals::kv_state::{file, layout, shape::CacheShape, tensors};
use refract::internals::model::ModelFile;
use refract::internals::serve::request::{Kind, Request};
use refract::internals::weights::{imatrix, ternary};
use refract::internals::{compat, disk, generate, input, llama, record, report, seeded, spec};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// Without `FUZZ_SECONDS`.
const ROUNDS: usize = 300;
const NUMBERS: [&str; 9] = [
    "0",
    "1",
    "-1",
    "2",
    "1e308",
    "1e-320",
    "null",
    "4294967296",
    "18446744073709551615",
];
const SIGNS: [&str; 10] = [
    "\"",
    ",",
    "=",
    "\n",
    "[",
    "{",
    "é",
    "\u{1f600}",
    "nan",
    "\\",
];

fn mutate(bytes: &mut Vec<u8>, rng: &mut seeded::Rng) {
    let at = rng.random_range(0..=bytes.len());
    let end = bytes.len().min(at + rng.random_range(1..24));
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || b".-".contains(byte);
    match rng.random_range(0..10) {
        0 => drop(bytes.drain(at..end)),
        1 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
        2 => drop(bytes.splice(at..at, SIGNS.choose(rng).unwrap().bytes())),
        3 => bytes[at..end]
            .iter_mut()
            .take(1)
            .for_each(|byte| *byte ^= 1 << rng.random_range(0..8)),
        4 | 5 => {
            let word = [0, 1, 3, u32::MAX, 1 << 31, 1 << 20]
                .choose(rng)
                .unwrap()
                .to_le_bytes();
            bytes[at..]
                .iter_mut()
                .zip(word)
                .for_each(|(byte, new)| *byte = new);
        }
        6 if rng.random_bool(0.2) => bytes.truncate(at),
        _ => {
            let start = at
                + bytes[at..]
                    .iter()
                    .take_while(|byte| !byte.is_ascii_digit())
                    .count();
            let start = start
                - bytes[..start]
                    .iter()
                    .rev()
                    .take_while(|byte| is_numeric(byte))
                    .count();
            let length = bytes[start..]
                .iter()
                .take_while(|byte| is_numeric(byte))
                .count();
            bytes.splice(start..start + length, NUMBERS.choose(rng).unwrap().bytes());
        }
    }
}

/// `parse` says whether it accepted the input.
fn fuzz(name: &str, sound: &[u8], parse: impl Fn(&[u8]) -> bool) {
    assert!(parse(sound), "the sound input is refused");
    let seconds = std::env::var("FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (mut rng, started, mut rounds, mut refused) =
        (seeded::stream(seconds, name), Instant::now(), 0, 0);
    while rounds < ROUNDS || started.elapsed() < Duration::from_secs(seconds) {
        let mut bytes = sound.to_vec();
        (0..rng.random_range(1..4)).for_each(|_| mutate(&mut bytes, &mut rng));
        let accepted = catch_unwind(AssertUnwindSafe(|| parse(&bytes))).unwrap_or_else(|_| {
            disk::write(&project("target/fuzz").join(name), &bytes).unwrap();
            panic!("round {rounds} panicked; its input is in target/fuzz/{name}")
        });
        (rounds, refused) = (rounds + 1, refused + usize::from(!accepted));
    }
    println!("{name}: {rounds} inputs, {refused} refused");
    assert!(refused > 0);
}

fn fuzz_text(name: &str, sound: &str, parse: impl Fn(&str) -> bool) {
    fuzz(name, sound.as_bytes(), |bytes| {
        parse(&String::from_utf8_lossy(bytes))
    });
}

fn fuzz_file(name: &str, sound: &[u8], parse: impl Fn(&std::path::Path) -> bool) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz(name, sound, |bytes| {
        std::fs::write(&file, bytes).unwrap();
        parse(file.path())
    });
}

#[test]
fn gguf() {
    let options = ternary::Options::of_recipe(
        &"experts=ternary,experts-type=q2_0,quant=q4_0"
            .parse::<spec::Variant>()
            .unwrap()
            .recipe,
    )
    .unwrap();
    fuzz_file("gguf", &fixture("formats/model.gguf")[..8000], |path| {
        ModelFile::open_headers(path).is_ok_and(|model| {
            CacheShape::of(&model).is_ok() & ternary::needs(&model, &options, 1).is_ok()
        })
    });
}

#[test]
fn importance_matrix() {
    let sound = [
        &[1, 0, 0, 0, 1, 0, 0, 0, b'w', 2, 0, 0, 0, 2, 0, 0, 0][..],
        bytemuck::cast_slice(&[4f32, 6.0]),
    ]
    .concat();
    assert_eq!(
        imatrix::parse(&sound).unwrap(),
        [("w".to_string(), vec![2.0, 3.0])]
    );
    fuzz("imatrix", &sound, |bytes| imatrix::parse(bytes).is_some());
}

#[test]
fn specs_and_flags() {
    fuzz_text(
        "spec",
        r#"ctk=q8_0,ram=7.5GiB,ub=64,experts=ternary:25%,ts="1,1",env.A=b|-t 2 -ngl 99 -ot 'a=CPU'|8K"#,
        |text| {
            let parts: Vec<&str> = text.split('|').collect();
            let labels_hold = |variant: spec::Variant| {
                assert_eq!(
                    variant.to_string().parse::<spec::Variant>().unwrap(),
                    variant
                )
            };
            matches!(parts[..], [variant, flags, tokens] if variant.parse().map(labels_hold).is_ok() & compat::extra_flags(flags).is_ok() & spec::quantity::tokens(tokens).is_ok())
        },
    );
}

#[test]
fn config() {
    fuzz_text("config", include_str!("../../configs/sweep.toml"), |text| {
        spec::config::parse(text).is_ok()
    });
}

#[test]
fn documents_and_prompts() {
    let sound = r#"{"text": "é 1", "id": 1}
{"prompt": "a", "messages": [{"role": "user", "content": [{"text": "é"}]}, {"role": "assistant", "content": "<think>é</think>2", "reasoning": "é", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}]}"#;
    let template = input::template::Template::new(
        "{% for m in messages %}{{ m.role }}é{{ m.content }}{{ m.tool_calls | tojson }}{% endfor %}",
        Default::default(),
    )
    .unwrap();
    fuzz_text("documents", sound, |text| {
        let renders = |document: &input::corpus::Document| match &document.body {
            input::corpus::Body::Conversation(conversation) => {
                input::omissions::find(&template, conversation, input::template::Template::render)
                    .is_ok()
            }
            input::corpus::Body::Text(_) => true,
        };
        input::prompts::parse(text, true).is_ok()
            & input::corpus::parse_documents(text, "f")
                .is_ok_and(|documents| documents.iter().all(renders))
    });
}

#[test]
fn parquet() {
    fuzz_file(
        "parquet",
        &fixture("layouts/tools-messages.parquet"),
        |path| input::data::parquet::items(path, 1 << 20).is_ok(),
    );
}

#[test]
fn records() {
    let mut sound = record::parse(&fixture_text("formats/run-v1.json")).unwrap();
    sound.candidates = sound.candidates[2..4].to_vec();
    fuzz_text("record", &serde_json::to_string(&sound).unwrap(), |text| {
        record::parse(text)
            .and_then(|record| refract::internals::document::html::render(&report::full(&record)?))
            .is_ok()
    });
}

#[test]
fn foreign_reports() {
    let ours = record::parse(&fixture_text("formats/run-v1.json")).unwrap();
    fuzz_text(
        "foreign",
        &compat::report(&ours, &ours.candidates[3], None, &[]).to_string(),
        |text| compat::Foreign::parse(text).is_some(),
    );
}

#[test]
fn program_output() {
    let sound = ["base.stderr", "kld.stdout"]
        .map(|name| fixture_text(&format!("programs/9222/{name}")))
        .concat();
    fuzz_text("output", &sound, |text| {
        drop((
            llama::readback::Readback::of(text),
            Program::from_help(Vec::new(), text),
            output::completion(text),
            output::speeds(text),
        ));
        output::final_estimate(text).is_ok()
            & output::divergence(text, 2)
                .is_ok_and(|table| table.chunks(|_| String::new(), 127).len() == 2)
    });
}

#[test]
fn base_files() {
    let head: &[u32] = &[
        4,
        2,
        1,
        0,
        1,
        0,
        1,
        0f32.to_bits(),
        0.5f32.ln().to_bits(),
        0,
    ];
    fuzz_file(
        "base",
        &[base_file::MAGIC, bytemuck::cast_slice(head)].concat(),
        |path| {
            base_file::BaseFile::open(path)
                .and_then(|base| base.sketches(0, 1))
                .is_ok()
        },
    );
}

#[test]
fn kv_states() {
    // Behind the checksum, which would refuse every mutation.
    let reader = disk::container::Reader::open(
        &project("tests/fixtures/formats/state-v1.kv"),
        &file::FORMAT,
    )
    .unwrap();
    let sound = [reader.bytes(0).unwrap(), vec![0], reader.bytes(2).unwrap()].concat();
    fuzz("state", &sound, |bytes| {
        let (header, state) = bytes.split_at(bytes.iter().position(|byte| *byte == 0).unwrap_or(0));
        let parts = serde_json::from_slice(header)
            .ok()
            .zip(layout::parse(state.get(1..).unwrap_or(&[]), 0).ok());
        parts.is_some_and(|(header, sections)| {
            tensors::layers(&header, &sections)
                .and_then(|layers| tensors::differences(&layers, &layers))
                .is_ok()
        })
    });
}

#[test]
fn profiles() {
    fuzz_file("profile", &fixture("formats/profile-v1.json"), |path| {
        generate::profile::Profile::load(path)
            .is_ok_and(|profile| !profile.classifier.route("boil the stars").topic.is_empty())
    });
}

#[test]
fn requests() {
    let sound = r#"{"prompt": [[1, 2], "a"], "messages": [{"role": "user", "content": "a"}], "n": 2, "stop": ["x"], "top_p": 0.5, "top_k": 4, "seed": 1, "max_tokens": 3}"#;
    fuzz("request", sound.as_bytes(), |bytes| {
        Request::parse(Kind::Chat, bytes).is_ok() & Request::parse(Kind::Completion, bytes).is_ok()
    });
}
