//! A model's tokenizer.

use super::ffi;
use crate::stats::arg_max;
use anyhow::{Result, ensure};
use std::marker::PhantomData;

/// llama.cpp counts in i32, and a text can grow as it is prepared for tokenizing.
const MOST_TEXT_BYTES: usize = i32::MAX as usize / 4;
/// First guesses at the size of a result. llama.cpp says so if it needs more.
const ADDED_TOKENS: usize = 8;
const PIECE_BYTES: usize = 32;

/// Turns text into a model's tokens and back.
///
/// Where a method takes `parse_special`, that says whether a marker in the text, such as
/// `<|im_start|>`, becomes its own token.
#[derive(Clone, Copy)]
pub struct Vocab<'model> {
    raw: *const ffi::llama_vocab,
    model: PhantomData<&'model ()>,
}

impl Vocab<'_> {
    /// # Safety
    /// `raw` must stay live for the lifetime of the result.
    pub(super) unsafe fn new(raw: *const ffi::llama_vocab) -> Self {
        Self {
            raw,
            model: PhantomData,
        }
    }

    /// How many tokens there are.
    pub fn size(&self) -> usize {
        // SAFETY: the vocabulary is live.
        unsafe { ffi::llama_vocab_n_tokens(self.raw) as usize }
    }

    /// Tokenizes plain text with the model's own opening token, as llama-perplexity does.
    pub fn document(&self, text: &str, parse_special: bool) -> Result<Vec<u32>> {
        self.tokenize(text, Place::Start, parse_special)
    }

    /// Tokenizes the start of a prompt. Markers are tokens, and an opening token that a template
    /// wrote is not doubled.
    pub fn prompt(&self, text: &str) -> Result<Vec<u32>> {
        self.document(self.without_opening(text), true)
    }

    /// `text` without the opening token at its start, if the tokenizer adds one itself.
    pub fn without_opening<'text>(&self, text: &'text str) -> &'text str {
        let Some(bos) = self.added_bos() else {
            return text;
        };
        let opening = self.text(&[bos]);
        text.strip_prefix(&opening).unwrap_or(text)
    }

    /// Tokenizes text from the middle of a sequence.
    pub fn fragment(&self, text: &str, parse_special: bool) -> Result<Vec<u32>> {
        // SentencePiece puts a space before a text. A newline goes first to receive that space,
        // and both are taken off again.
        let newline = self.tokenize("\n", Place::Middle, false)?;
        let adds_space = self.text(&newline).starts_with(' ');
        if adds_space {
            let padded = self.tokenize(&format!("\n{text}"), Place::Middle, parse_special)?;
            if let Some(own) = padded.strip_prefix(newline.as_slice()) {
                return Ok(own.to_vec());
            }
        }
        self.tokenize(text, Place::Middle, parse_special)
    }

    fn tokenize(&self, text: &str, place: Place, parse_special: bool) -> Result<Vec<u32>> {
        ensure!(
            text.len() < MOST_TEXT_BYTES,
            "the text is too long to tokenize"
        );
        let add_special = place == Place::Start;
        let tokens = collect_from_c(text.len() + ADDED_TOKENS, |tokens: &mut [u32]| {
            // SAFETY: both buffers are passed with their true lengths, and a token has the layout
            // of a u32.
            unsafe {
                ffi::llama_tokenize(
                    self.raw,
                    text.as_ptr().cast(),
                    text.len() as i32,
                    tokens.as_mut_ptr().cast(),
                    tokens.len() as i32,
                    add_special,
                    parse_special,
                )
            }
        });
        Ok(tokens)
    }

    /// A token's bytes, which may be part of a character. Empty for an id outside the vocabulary.
    pub fn piece(&self, token: u32) -> Vec<u8> {
        if !self.holds(token) {
            return Vec::new();
        }
        let spaces_to_strip = 0;
        let spell_markers = true;
        collect_from_c(PIECE_BYTES, |bytes: &mut [u8]| {
            // SAFETY: the token is in range and the buffer is passed with its true length.
            unsafe {
                ffi::llama_token_to_piece(
                    self.raw,
                    token as i32,
                    bytes.as_mut_ptr().cast(),
                    bytes.len() as i32,
                    spaces_to_strip,
                    spell_markers,
                )
            }
        })
    }

    /// The tokens' pieces, joined.
    /// llama.cpp's own detokenizer would strip spaces before punctuation.
    pub fn text(&self, tokens: &[u32]) -> String {
        let bytes: Vec<u8> = tokens.iter().flat_map(|&token| self.piece(token)).collect();
        String::from_utf8_lossy(&bytes).into()
    }

    /// Whether the id is that of a token.
    pub fn holds(&self, token: u32) -> bool {
        (token as usize) < self.size()
    }

    pub fn ends_generation(&self, token: u32) -> bool {
        // SAFETY: the token is in range.
        self.holds(token) && unsafe { ffi::llama_vocab_is_eog(self.raw, token as i32) }
    }

    /// The tokens that the model must never write, which llama.cpp's own programs ban too.
    pub fn suppressed(&self) -> &[u32] {
        let mut count = 0;
        // SAFETY: the vocabulary is live.
        let tokens = unsafe { ffi::llama_vocab_get_suppress_tokens(self.raw, &mut count) };
        if count <= 0 {
            return &[];
        }
        // SAFETY: the vocabulary owns that many ids, none of them negative, and never changes them.
        unsafe { std::slice::from_raw_parts(tokens.cast(), count as usize) }
    }

    /// The token that greedy decoding writes after these logits.
    pub fn greedy(&self, logits: &[f32]) -> Result<u32> {
        likeliest_allowed(logits, self.suppressed())
    }

    /// Whether the token is a marker, and not text.
    pub fn is_control(&self, token: u32) -> bool {
        // SAFETY: the token is in range.
        self.holds(token) && unsafe { ffi::llama_vocab_is_control(self.raw, token as i32) }
    }

    /// The token for the beginning of a sequence, if there is one.
    pub fn bos(&self) -> Option<u32> {
        // SAFETY: the vocabulary is live.
        let token = unsafe { ffi::llama_vocab_bos(self.raw) };
        token.try_into().ok()
    }

    /// The token for the end of a sequence, if there is one.
    pub fn eos(&self) -> Option<u32> {
        // SAFETY: the vocabulary is live.
        let token = unsafe { ffi::llama_vocab_eos(self.raw) };
        token.try_into().ok()
    }

    /// The token that opens every sequence, if the model wants one.
    pub fn added_bos(&self) -> Option<u32> {
        // SAFETY: the vocabulary is live.
        let is_added = unsafe { ffi::llama_vocab_get_add_bos(self.raw) };
        if is_added { self.bos() } else { None }
    }

    /// Whether the model wants every sequence closed with [`Self::eos`].
    pub fn adds_eos(&self) -> bool {
        // SAFETY: the vocabulary is live.
        unsafe { ffi::llama_vocab_get_add_eos(self.raw) }
    }
}

/// The likeliest token that is not suppressed. Fails on a logit that is not finite.
pub fn likeliest_allowed(logits: &[f32], suppressed: &[u32]) -> Result<u32> {
    let likeliest = arg_max(logits)?;
    if !suppressed.contains(&likeliest) {
        return Ok(likeliest);
    }
    let mut allowed = logits.to_vec();
    for &token in suppressed {
        allowed[token as usize] = f32::MIN;
    }
    let next_best = arg_max(&allowed)?;
    ensure!(
        !suppressed.contains(&next_best),
        "the model suppresses every token; correct its tokenizer.ggml.suppress_tokens"
    );
    Ok(next_best)
}

/// Where a text stands in its sequence.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// It gets the tokens that the model wants around a sequence.
    Start,
    Middle,
}

/// The output of a C function that fills a buffer and returns the length that it wrote, or minus
/// the length that it needs.
fn collect_from_c<T: Clone + Default>(guess: usize, fill: impl Fn(&mut [T]) -> i32) -> Vec<T> {
    let mut buffer = vec![T::default(); guess];
    loop {
        let length = fill(&mut buffer);
        buffer.resize(length.unsigned_abs() as usize, T::default());
        if length >= 0 {
            return buffer;
        }
    }
}
