//! Small random changes to bytes, of the kinds that trip parsers.

use rand::Rng;
use rand::seq::IndexedRandom;
use refract::internals::seeded;
use std::ops::Range;

/// Numbers at the edges of their types, as text.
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
/// Lengths and counts that a binary header should not trust.
const WORDS: [u32; 6] = [0, 1, 3, u32::MAX, 1 << 31, 1 << 20];
/// Text that has a meaning in some format, or takes several bytes.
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

/// Makes one change at a random place.
pub fn mutate(bytes: &mut Vec<u8>, rng: &mut seeded::Rng) {
    let at = rng.random_range(0..=bytes.len());
    let end = bytes.len().min(at + rng.random_range(1..24));
    match rng.random_range(0..10) {
        0 => replace(bytes, at..end, &[]),
        1 => repeat(bytes, at..end),
        2 => replace(bytes, at..at, SIGNS.choose(rng).unwrap().as_bytes()),
        3 => flip_bit(bytes, at, rng),
        4 | 5 => overwrite_word(bytes, at, *WORDS.choose(rng).unwrap()),
        6 if rng.random_bool(0.2) => bytes.truncate(at),
        _ => {
            let number = next_number(bytes, at);
            replace(bytes, number, NUMBERS.choose(rng).unwrap().as_bytes());
        }
    }
}

fn replace(bytes: &mut Vec<u8>, range: Range<usize>, new: &[u8]) {
    bytes.splice(range, new.iter().copied());
}

fn repeat(bytes: &mut Vec<u8>, range: Range<usize>) {
    let twice = bytes[range.clone()].repeat(2);
    replace(bytes, range, &twice);
}

fn flip_bit(bytes: &mut [u8], at: usize, rng: &mut seeded::Rng) {
    if let Some(byte) = bytes.get_mut(at) {
        *byte ^= 1 << rng.random_range(0..8);
    }
}

/// Writes as much of the word as fits.
fn overwrite_word(bytes: &mut [u8], at: usize, word: u32) {
    for (byte, new) in bytes[at..].iter_mut().zip(word.to_le_bytes()) {
        *byte = new;
    }
}

/// The number that holds the first digit from `at` on. With no such digit, the end of the bytes.
fn next_number(bytes: &[u8], at: usize) -> Range<usize> {
    let is_numeric = |byte: u8| byte.is_ascii_digit() || b".-".contains(&byte);
    let first_digit = (at..bytes.len()).find(|&index| bytes[index].is_ascii_digit());
    let mut start = first_digit.unwrap_or(bytes.len());
    while start > 0 && is_numeric(bytes[start - 1]) {
        start -= 1;
    }
    let mut end = start;
    while end < bytes.len() && is_numeric(bytes[end]) {
        end += 1;
    }
    start..end
}
