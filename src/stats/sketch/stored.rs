//! The layout of a sketch in reference files and in the store.
//!
//! Both are written with postcard, which records no names: the order and types of the fields here
//! are the format. They must never change. Another layout needs another type, and a new version of
//! each file format that holds sketches.

use super::{Entry, Sketch};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Version 1 of the layout. Its lists are borrowed for writing, and owned when read.
#[derive(Serialize, Deserialize)]
struct SketchV1<Entries, Logits> {
    next: EntryV1,
    head: Entries,
    log_tail: f64,
    draws: Entries,
    whole: Logits,
}

type BorrowedSketchV1<'a> = SketchV1<BorrowedEntriesV1<'a>, &'a [f32]>;
type OwnedSketchV1 = SketchV1<Vec<EntryV1>, Vec<f32>>;

#[derive(Serialize, Deserialize)]
struct EntryV1 {
    token: u32,
    logit: f32,
}

/// Is written as a `Vec<EntryV1>` would be, without making one.
struct BorrowedEntriesV1<'a>(&'a [Entry]);

impl Serialize for BorrowedEntriesV1<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(entries) = self;
        serializer.collect_seq(entries.iter().copied().map(EntryV1::from))
    }
}

impl From<Entry> for EntryV1 {
    fn from(Entry { token, logit }: Entry) -> Self {
        Self { token, logit }
    }
}

impl From<EntryV1> for Entry {
    fn from(EntryV1 { token, logit }: EntryV1) -> Self {
        Self { token, logit }
    }
}

impl Serialize for Sketch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Taken apart in full, so that a new field of `Sketch` cannot go unwritten by mistake.
        let Self {
            next,
            head,
            log_tail,
            draws,
            whole,
        } = self;
        let stored = BorrowedSketchV1 {
            next: EntryV1::from(*next),
            head: BorrowedEntriesV1(head),
            log_tail: *log_tail,
            draws: BorrowedEntriesV1(draws),
            whole,
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Sketch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = OwnedSketchV1::deserialize(deserializer)?;
        Ok(Self {
            next: stored.next.into(),
            head: stored.head.into_iter().map(Entry::from).collect(),
            log_tail: stored.log_tail,
            draws: stored.draws.into_iter().map(Entry::from).collect(),
            whole: stored.whole,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_sketch_keeps_its_bytes() {
        let entry = |token, logit| Entry { token, logit };
        let sketch = Sketch {
            next: entry(300, 0.5),
            head: vec![entry(7, 2.0), entry(1, 1.0)],
            log_tail: -1.5,
            draws: vec![entry(2, -2.0)],
            whole: vec![0.25, -1.0],
        };
        // Tokens and lengths are varints, and floats are little-endian.
        let parts: [&[u8]; 10] = [
            &[0xac, 0x02, 0, 0, 0, 0x3f],    // next
            &[2],                            // the length of the head
            &[7, 0, 0, 0, 0x40],             // its first entry
            &[1, 0, 0, 0x80, 0x3f],          // its second entry
            &[0, 0, 0, 0, 0, 0, 0xf8, 0xbf], // log_tail
            &[1],                            // the number of draws
            &[2, 0, 0, 0, 0xc0],             // the draw
            &[2],                            // the length of the whole row
            &[0, 0, 0x80, 0x3e],             // its first logit
            &[0, 0, 0x80, 0xbf],             // its second logit
        ];
        let bytes = parts.concat();

        assert_eq!(postcard::to_stdvec(&sketch).unwrap(), bytes);
        assert_eq!(postcard::from_bytes::<Sketch>(&bytes).unwrap(), sketch);
    }
}
