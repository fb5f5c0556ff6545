//! The files that refract and its Python peer save.

use super::driver::{fuzz, fuzz_file, fuzz_text};
use crate::sandbox::*;
use refract::internals::disk::container::Reader;
use refract::internals::generate::profile::Profile;
use refract::internals::kv_state::{file, layout, tensors};
use refract::internals::record::{self, Record};
use refract::internals::{compat, report};

fn sample_record() -> Record {
    record::parse(&fixture_text("formats/run-v1.json")).unwrap()
}

fn page_of_record(text: &str) -> anyhow::Result<String> {
    let record = record::parse(text)?;
    report::page(&record)
}

#[test]
fn records() {
    let mut record = sample_record();
    record.candidates = record.candidates[2..4].to_vec();
    let sound = serde_json::to_string(&record).unwrap();
    fuzz_text("record", &sound, |text| page_of_record(text).is_ok());
}

#[test]
fn foreign_reports() {
    let mut ours = sample_record();
    ours.candidates.swap(0, 3);
    let sound = compat::report(&ours, None, None).to_string();
    fuzz_text("foreign", &sound, |text| {
        compat::Foreign::parse(text).is_some()
    });
}

/// Whether a JSON header, a zero byte and llama.cpp's own bytes are read as a state.
fn accepts_state(bytes: &[u8]) -> bool {
    let separator = bytes.iter().position(|&byte| byte == 0).unwrap_or(0);
    let state = bytes.get(separator + 1..).unwrap_or_default();
    let Ok(header) = serde_json::from_slice::<file::Header>(&bytes[..separator]) else {
        return false;
    };
    let outline = header.outline();
    let Ok(sections) = outline.and_then(|outline| layout::parse(state, outline)) else {
        return false;
    };
    let Ok(layers) = tensors::layers(&header, &sections) else {
        return false;
    };
    tensors::differences(&layers, &layers).is_ok()
}

#[test]
fn kv_states() {
    // The frames are taken out of their container, whose checksum would refuse every mutation.
    let sample = project("tests/fixtures/formats/state-v1.kv");
    let frames = Reader::open(&sample, &file::FORMAT).unwrap();
    let header = frames.bytes(0).unwrap();
    let state = frames.bytes(2).unwrap();
    let sound = [header, vec![0], state].concat();
    fuzz("state", &sound, accepts_state);
}

#[test]
fn profiles() {
    fuzz_file("profile", &fixture("formats/profile-v1.json"), |path| {
        let Ok(profile) = Profile::load(path) else {
            return false;
        };
        !profile.classifier.route("boil the stars").topic.is_empty()
    });
}
