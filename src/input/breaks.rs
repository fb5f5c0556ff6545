//! A guard for text that is tokenized outside a worker, where a crash would end the whole command.

use anyhow::{Result, ensure};

/// llama.cpp's tokenizer overflows its stack on a much longer word, or run of spaces or signs.
const LONGEST_RUN_BYTES: usize = 8 << 10;
/// Chinese and Japanese have no spaces, so their punctuation counts too.
const WORD_BREAKS: [char; 5] = [' ', '\n', '。', '，', '、'];

/// Refuses a text that runs on without a break for so long that it could crash the tokenizer.
pub fn check_breaks(text: &str) -> Result<()> {
    let words = text.split(WORD_BREAKS);
    let spaces_and_signs = text.split(char::is_alphanumeric);
    for run in words.chain(spaces_and_signs) {
        ensure!(
            run.len() <= LONGEST_RUN_BYTES,
            "the text runs for more than {LONGEST_RUN_BYTES} bytes without a break between \
             words; shorten that part"
        );
    }
    Ok(())
}
