//! Spells chunks as a text that llama-perplexity will cut into those very chunks.
//!
//! A chunk may start or end inside a word or a character, and tokens merge where two texts meet. So
//! each attempt is tokenized again, and kept only if it gives the chunks back.

use crate::input::Chunk;
use crate::llama::Vocab;
use anyhow::{Context, Result};

/// Texts of which one is likely to give one token each time that it is repeated.
const FILLERS: [&str; 3] = [" a", "7", "\u{1}"];
/// What may stand between a chunk's end and the filler, so that its last token stays as it is.
const ENDINGS: [&str; 5] = ["", "\n", "a", ".", "7"];
/// Bytes that can go on a character, one for each range that UTF-8 allows after some first byte.
const CONTINUATIONS: [u8; 3] = [0xa0, 0x80, 0x9f];

/// A text, and what llama-perplexity makes of it.
pub struct Spelled {
    pub text: String,
    /// For each of its first chunks: which of those asked for it is, or `None` for filler.
    pub slots: Vec<Option<usize>>,
}

/// The first of the chunks, and as many others of its length as can follow it.
pub fn spell(chunks: &[&Chunk], vocab: Vocab) -> Result<Spelled> {
    let ctx = chunks[0].tokens.len();
    let speller = Speller {
        chunks,
        vocab,
        ctx,
        filler: filler(vocab)?,
    };
    let mut draft = speller.first()?.context(
        "a chunk's tokens cannot be written as a text that gives them back, and llama-perplexity \
         takes only text; use another corpus, or --backend native",
    )?;

    let mut waiting =
        Vec::from_iter((1..chunks.len()).filter(|&index| chunks[index].tokens.len() == ctx));
    // One that cannot follow this chunk may follow the next.
    while let Some((place, longer)) = speller.first_to_follow(&draft, &waiting)? {
        waiting.remove(place);
        draft = longer;
    }
    Ok(Spelled {
        text: draft.text,
        slots: draft.slots,
    })
}

fn filler(vocab: Vocab) -> Result<&'static str> {
    let tokens_in =
        |filler: &str, times| anyhow::Ok(vocab.document(&filler.repeat(times), false)?.len());
    for filler in FILLERS {
        if tokens_in(filler, 64)? == tokens_in(filler, 32)? + 32 {
            return Ok(filler);
        }
    }
    Ok(FILLERS[0])
}

/// A text that is known to give its chunks.
struct Draft {
    /// Up to the end of its last chunk.
    bytes: Vec<u8>,
    /// The same, and then as much as llama-perplexity needs to have two chunks.
    text: String,
    slots: Vec<Option<usize>>,
}

struct Speller<'a> {
    chunks: &'a [&'a Chunk],
    vocab: Vocab<'a>,
    ctx: usize,
    filler: &'static str,
}

impl Speller<'_> {
    /// The tokens at a chunk's start that do not matter, since an opening token overwrites them.
    fn free_tokens(&self) -> usize {
        usize::from(self.vocab.added_bos().is_some())
    }

    fn fixed_tokens(&self, chunk: usize) -> &[u32] {
        &self.chunks[chunk].tokens[self.free_tokens()..]
    }

    fn body(&self, chunk: usize) -> Vec<u8> {
        let tokens = self.fixed_tokens(chunk).iter();
        tokens.flat_map(|&token| self.vocab.piece(token)).collect()
    }

    /// The first chunk at the start of a text, or else after a chunk of filler.
    fn first(&self) -> Result<Option<Draft>> {
        let body = self.body(0);
        // SentencePiece puts a space before a text itself.
        let without_space = body.strip_prefix(b" ");
        for bytes in std::iter::once(&body[..]).chain(without_space) {
            if let Some(draft) = self.checked(bytes, &[Some(0)])? {
                return Ok(Some(draft));
            }
        }
        for lead in leads_of(&body) {
            if let Some(draft) = self.after_filler(&[lead, body.clone()].concat())? {
                return Ok(Some(draft));
            }
        }
        Ok(None)
    }

    /// `led` is the first chunk's body, after whatever leads into it.
    fn after_filler(&self, led: &[u8]) -> Result<Option<Draft>> {
        let with_filler = |times: usize| [self.filler.repeat(times).as_bytes(), led].concat();
        let Some(trial) = completions(&with_filler(self.ctx)).next() else {
            return Ok(None);
        };
        // The last tokens depend on what follows, which is settled later.
        let fixed = self.fixed_tokens(0);
        let start = &fixed[..fixed.len().div_ceil(2)];
        let tokens = self.vocab.document(&trial, false)?;
        let mut windows = tokens.windows(start.len()).skip(self.ctx);
        let Some(offset) = windows.position(|window| window == start) else {
            return Ok(None);
        };
        let times = (self.ctx + self.free_tokens()).saturating_sub(offset);
        self.checked(&with_filler(times), &[None, Some(0)])
    }

    /// The place among the `waiting` chunks of the first that can follow, and the draft with it.
    fn first_to_follow(&self, draft: &Draft, waiting: &[usize]) -> Result<Option<(usize, Draft)>> {
        for (place, &chunk) in waiting.iter().enumerate() {
            let body = self.body(chunk);
            let slots = [&draft.slots[..], &[Some(chunk)]].concat();
            let leads: &[&[u8]] = match self.free_tokens() {
                0 => &[b""],
                _ => &[b"\n", b"7", b" a", b"\xd0", b"\xe4", b"\xf0"],
            };
            for lead in leads {
                let bytes = [&draft.bytes, *lead, &body].concat();
                if let Some(longer) = self.checked(&bytes, &slots)? {
                    return Ok(Some((place, longer)));
                }
            }
        }
        Ok(None)
    }

    /// The draft of these bytes, if some ending makes them give these chunks.
    fn checked(&self, bytes: &[u8], slots: &[Option<usize>]) -> Result<Option<Draft>> {
        for whole in completions(bytes) {
            for ending in ENDINGS {
                let text = format!("{whole}{ending}{}", self.filler.repeat(self.ctx + 1));
                let tokens = self.vocab.document(&text, false)?;
                match self.first_mismatch(&tokens, slots) {
                    None => {
                        return Ok(Some(Draft {
                            bytes: bytes.into(),
                            text,
                            slots: slots.into(),
                        }));
                    }
                    // No ending reaches that far back.
                    Some(place) if place + self.ctx / 2 < slots.len() * self.ctx => {
                        return Ok(None);
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(None)
    }

    /// The place of the first token that is not the one which its chunk has.
    fn first_mismatch(&self, tokens: &[u32], slots: &[Option<usize>]) -> Option<usize> {
        slots.iter().enumerate().find_map(|(slot, chunk)| {
            let start = slot * self.ctx + self.free_tokens();
            let mut placed = (start..).zip(self.fixed_tokens((*chunk)?));
            let (place, _) = placed.find(|&(place, token)| tokens.get(place) != Some(token))?;
            Some(place)
        })
    }
}

/// The bytes as text: as they are, or with their last character finished in several ways.
fn completions(bytes: &[u8]) -> impl Iterator<Item = String> {
    let finishings = (1..=3).flat_map(|missing| CONTINUATIONS.map(|byte| vec![byte; missing]));
    std::iter::once(Vec::new())
        .chain(finishings)
        .filter_map(move |finishing| String::from_utf8([bytes, &finishing].concat()).ok())
}

/// What might have come before `body`. If that starts inside a character, they are its first bytes.
fn leads_of(body: &[u8]) -> Vec<Vec<u8>> {
    let is_continuation = |byte: &&u8| **byte & 0b1100_0000 == 0b1000_0000;
    if body.iter().take_while(is_continuation).count() == 0 {
        return ["", "\n", ".", "7", " "].map(Vec::from).into();
    }
    let mut leads = Vec::from_iter((0xc2..=0xf4).map(|first| vec![first]));
    for first in 0xe0..=0xf0 {
        leads.extend(CONTINUATIONS.map(|second| vec![first, second]));
    }
    leads.push(vec![0xf0, 0x9f, 0x98]);
    leads
}
