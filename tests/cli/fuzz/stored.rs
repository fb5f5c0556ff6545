//! The files that refract and its Python peer save.

use super::driver::{fuzz, fuzz_file, fuzz_text};
use crate::sandbox::*;
use refract::internals::axis::{Material, Step};
use refract::internals::disk::container::{Format, Reader};
use refract::internals::generate::profile::Profile;
use refract::internals::kv_state::{file, layout, tensors};
use refract::internals::record::{self, Record};
use refract::internals::run::reference_file::v1;
use refract::internals::stats::sketch::Sketch;
use refract::internals::{compat, report};
use serde_json::Value;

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

/// The frames of a sample, out of their container, whose checksum would refuse every mutation.
fn frames_of_reference(sample: &str) -> Vec<Vec<u8>> {
    let format = Format {
        magic: b"RFRTREF\0",
        version: 1,
        name: "reference file",
    };
    let path = project("tests/fixtures/formats").join(sample);
    let reader = Reader::open(&path, &format).unwrap();
    let indices = 0..reader.frame_count();
    indices.map(|index| reader.bytes(index).unwrap()).collect()
}

/// Whether the axes take up its material, and find an entry for each portion of that.
fn has_every_portion(header: &v1::Header) -> bool {
    let settings = &header.record.settings;
    let saved: Material = header.material.clone().into();
    let mut material = Material::default();
    for name in settings.running_axes() {
        name.axis().adopt(&saved, &mut material, settings, "f");
    }
    let has = |step: Step| matches!(header.find(&step), Ok(Some(_)));
    let mut has_all = true;
    for name in settings.running_axes() {
        for portion in name.axis().portions(&material, settings) {
            has_all &= has(Step::record(portion.id)) || has(Step::answer(portion.id));
        }
    }
    has_all
}

/// Whether lines of JSON are read as a reference file's header and the results of its entries.
fn accepts_reference(bytes: &[u8]) -> bool {
    let mut lines = bytes.split(|&byte| byte == b'\n');
    let first_line = lines.next().unwrap_or_default();
    let Ok(header) = serde_json::from_slice::<v1::Header>(first_line) else {
        return false;
    };
    let mut accepts_all = has_every_portion(&header);
    for (entry, result) in header.entries.iter().zip(lines) {
        accepts_all &= entry.result_for_store(result).is_ok();
    }
    accepts_all
}

#[test]
fn reference_files() {
    const WITH_SKETCHES: &str = "reference-v1-protocol2.ref";
    for sample in [WITH_SKETCHES, "tasks-reference-v1.ref"] {
        let mut frames = frames_of_reference(sample);
        frames.retain(|frame| serde_json::from_slice::<Value>(frame).is_ok());
        fuzz(sample, &frames.join(&b'\n'), accepts_reference);
    }

    let first_sketch = &frames_of_reference(WITH_SKETCHES)[1];
    fuzz("sketch", first_sketch, |bytes| {
        postcard::from_bytes::<Sketch>(bytes).is_ok_and(|sketch| sketch.fits(1 << 20))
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
