//! Feeds a parser mutations of one sound input. Each `parse` says whether it accepted its input.

use super::mutation::mutate;
use crate::sandbox::project;
use rand::Rng;
use refract::internals::{disk, seeded};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

/// A parser gets this many inputs, and then more until `FUZZ_SECONDS` have passed.
const LEAST_ROUNDS: usize = 300;

fn seconds_to_spend() -> u64 {
    match std::env::var("FUZZ_SECONDS") {
        Ok(seconds) => seconds.parse().unwrap(),
        Err(_) => 0,
    }
}

/// For a parser of bytes. An input that makes it panic is saved under `name`.
pub fn fuzz(name: &str, sound: &[u8], parse: impl Fn(&[u8]) -> bool) {
    assert!(parse(sound), "the sound input is refused");
    let seconds = seconds_to_spend();
    let mut rng = seeded::stream(seconds, name);
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let mut rounds = 0;
    let mut refused = 0;
    while rounds < LEAST_ROUNDS || Instant::now() < deadline {
        let mut bytes = sound.to_vec();
        for _ in 0..rng.random_range(1..4) {
            mutate(&mut bytes, &mut rng);
        }
        let Ok(accepted) = catch_unwind(AssertUnwindSafe(|| parse(&bytes))) else {
            disk::write(&project("target/fuzz").join(name), &bytes).unwrap();
            panic!("round {rounds} panicked; its input is in target/fuzz/{name}");
        };
        rounds += 1;
        if !accepted {
            refused += 1;
        }
    }
    println!("{name}: {rounds} inputs, {refused} refused");
    assert!(refused > 0, "every mutation was accepted");
}

/// For a parser of text.
pub fn fuzz_text(name: &str, sound: &str, parse: impl Fn(&str) -> bool) {
    fuzz(name, sound.as_bytes(), |bytes| {
        parse(&String::from_utf8_lossy(bytes))
    });
}

/// For a parser of several forms of text. One sound text of each form is mutated along with the
/// others, and each is parsed by itself. None may hold a blank line.
pub fn fuzz_texts(name: &str, sounds: &[String], parse: impl Fn(&str) -> bool) {
    const SEPARATOR: &str = "\n\n";
    fuzz_text(name, &sounds.join(SEPARATOR), |joined| {
        let mut accepts_all = true;
        for text in joined.split(SEPARATOR) {
            accepts_all &= parse(text);
        }
        accepts_all
    });
}

/// For a parser that opens a file.
pub fn fuzz_file(name: &str, sound: &[u8], parse: impl Fn(&Path) -> bool) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz(name, sound, |bytes| {
        std::fs::write(&file, bytes).unwrap();
        parse(file.path())
    });
}
