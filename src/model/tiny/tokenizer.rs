//! The tokenizer of tiny models: byte-level BPE whose merges are pairs of letters.

use crate::model::gguf::{Metadata, TokenType, Value};

/// A space or a letter of either case, followed by a small letter.
pub const MAX_MERGES: usize = 53 * 26;

/// The first tokens of the vocabulary.
const MARKERS: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const BOS_ID: u32 = 0;
pub const EOS_ID: u32 = 2;
/// How byte-level BPE spells a space.
const SPACE: char = 'Ġ';
const CHAT_TEMPLATE: &str = "\
    {% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n\
    {% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

pub struct Tokenizer {
    /// The markers, the bytes, what each merge gives, and then any filling.
    tokens: Vec<String>,
    merges: Vec<String>,
}

impl Tokenizer {
    pub fn new(merge_count: usize, least_size: usize) -> Self {
        let mut tokens = Vec::from(MARKERS.map(String::from));
        tokens.extend(byte_characters().map(String::from));
        let mut merges = Vec::new();
        for (first, second) in letter_pairs().take(merge_count) {
            tokens.push(format!("{first}{second}"));
            merges.push(format!("{first} {second}"));
        }
        tokens.extend((tokens.len()..least_size).map(|id| format!("{SPACE}w{id}")));
        Self { tokens, merges }
    }

    pub fn vocabulary_size(&self) -> u64 {
        self.tokens.len() as u64
    }

    /// The keys under `tokenizer.`.
    pub fn metadata(&self) -> Metadata {
        let mut types = vec![TokenType::Control; MARKERS.len()];
        types.resize(self.tokens.len(), TokenType::Normal);

        let mut metadata = Metadata::default();
        metadata.set("tokenizer.ggml.model", "gpt2");
        metadata.set("tokenizer.ggml.pre", "gpt-2");
        metadata.set("tokenizer.ggml.tokens", Value::texts(&self.tokens));
        metadata.set("tokenizer.ggml.token_type", Value::token_types(types));
        metadata.set("tokenizer.ggml.merges", Value::texts(&self.merges));
        metadata.set("tokenizer.ggml.bos_token_id", BOS_ID);
        metadata.set("tokenizer.ggml.eos_token_id", EOS_ID);
        metadata.set("tokenizer.ggml.add_bos_token", true);
        metadata.set("tokenizer.chat_template", CHAT_TEMPLATE);
        metadata
    }
}

/// GPT-2's character for each byte. A printable byte stands for itself, and the others take the
/// characters from U+0100 on.
fn byte_characters() -> impl Iterator<Item = char> {
    let mut stand_ins = '\u{100}'..;
    (0..=u8::MAX).filter_map(move |byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => Some(char::from(byte)),
        _ => stand_ins.next(),
    })
}

fn letter_pairs() -> impl Iterator<Item = (char, char)> {
    let firsts = [SPACE].into_iter().chain('a'..='z').chain('A'..='Z');
    firsts.flat_map(|first| ('a'..='z').map(move |second| (first, second)))
}
