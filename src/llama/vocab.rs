//! A model's tokenizer.

use super::sys;
use anyhow::{Context, Result};
use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub struct Vocab<'model> {
    raw: *const sys::llama_vocab,
    model: PhantomData<&'model ()>,
}

impl Vocab<'_> {
    /// # Safety
    /// `raw` must stay live for the lifetime of the result.
    pub(super) unsafe fn new(raw: *const sys::llama_vocab) -> Self {
        Self {
            raw,
            model: PhantomData,
        }
    }

    pub fn size(&self) -> usize {
        // SAFETY: the vocabulary is live.
        unsafe { sys::llama_vocab_n_tokens(self.raw) as usize }
    }

    /// Plain text with the model's own opening token, as llama-perplexity reads it.
    pub fn document(&self, text: &str, parse_special: bool) -> Result<Vec<u32>> {
        self.tokenize(text, true, parse_special)
    }

    /// The start of a prompt: markers are tokens, and an opening token that a template wrote is not doubled.
    pub fn prompt(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenize(self.without_opening(text), true, true)
    }

    pub fn without_opening<'text>(&self, text: &'text str) -> &'text str {
        self.added_bos()
            .and_then(|bos| text.strip_prefix(&self.text(&[bos])))
            .unwrap_or(text)
    }

    /// Text from the middle of a sequence.
    pub fn fragment(&self, text: &str, parse_special: bool) -> Result<Vec<u32>> {
        // SentencePiece puts a space before a text. It then goes to a newline, which is taken off again.
        let newline = self.tokenize("\n", false, false)?;
        if self.text(&newline).starts_with(' ')
            && let Some(own) = self
                .tokenize(&format!("\n{text}"), false, parse_special)?
                .strip_prefix(&newline[..])
        {
            return Ok(own.to_vec());
        }
        self.tokenize(text, false, parse_special)
    }

    fn tokenize(&self, text: &str, add_special: bool, parse_special: bool) -> Result<Vec<u32>> {
        let length = i32::try_from(text.len())
            .ok()
            .filter(|length| *length < i32::MAX / 4)
            .context("the text is too long to tokenize")?;
        let mut tokens = vec![0u32; text.len() + 8];
        loop {
            // SAFETY: both buffers are passed with their true lengths, and a token has the layout of a u32.
            let count = unsafe {
                sys::llama_tokenize(
                    self.raw,
                    text.as_ptr().cast(),
                    length,
                    tokens.as_mut_ptr().cast(),
                    tokens.len() as i32,
                    add_special,
                    parse_special,
                )
            };
            tokens.resize(count.unsigned_abs() as usize, 0);
            if count >= 0 {
                return Ok(tokens);
            }
        }
    }

    /// A token's bytes, which may be part of a character. Empty for an id outside the vocabulary.
    pub fn piece(&self, token: u32) -> Vec<u8> {
        let mut bytes = vec![0u8; 32];
        while self.holds(token) {
            // SAFETY: the token is in range and the buffer is passed with its true length.
            let length = unsafe {
                sys::llama_token_to_piece(
                    self.raw,
                    token as i32,
                    bytes.as_mut_ptr().cast(),
                    bytes.len() as i32,
                    0,
                    true,
                )
            };
            bytes.resize(length.unsigned_abs() as usize, 0);
            if length >= 0 {
                return bytes;
            }
        }
        Vec::new()
    }

    /// Pieces joined. llama.cpp's own detokenizer would strip spaces before punctuation.
    pub fn text(&self, tokens: &[u32]) -> String {
        String::from_utf8_lossy(
            &tokens
                .iter()
                .flat_map(|&token| self.piece(token))
                .collect::<Vec<_>>(),
        )
        .into()
    }

    pub fn holds(&self, token: u32) -> bool {
        (token as usize) < self.size()
    }

    pub fn ends_generation(&self, token: u32) -> bool {
        // SAFETY: the token is in range.
        self.holds(token) && unsafe { sys::llama_vocab_is_eog(self.raw, token as i32) }
    }

    pub fn is_control(&self, token: u32) -> bool {
        // SAFETY: the token is in range.
        self.holds(token) && unsafe { sys::llama_vocab_is_control(self.raw, token as i32) }
    }

    pub fn bos(&self) -> Option<u32> {
        // SAFETY: the vocabulary is live.
        unsafe { sys::llama_vocab_bos(self.raw) }.try_into().ok()
    }

    pub fn eos(&self) -> Option<u32> {
        // SAFETY: the vocabulary is live.
        unsafe { sys::llama_vocab_eos(self.raw) }.try_into().ok()
    }

    /// The token that opens every sequence, if the model wants one.
    pub fn added_bos(&self) -> Option<u32> {
        // SAFETY: the vocabulary is live.
        self.bos()
            .filter(|_| unsafe { sys::llama_vocab_get_add_bos(self.raw) })
    }

    pub fn adds_eos(&self) -> bool {
        // SAFETY: the vocabulary is live.
        unsafe { sys::llama_vocab_get_add_eos(self.raw) }
    }
}
