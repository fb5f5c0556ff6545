//! A guard for text that is tokenized outside a worker, where a crash would end the whole command.

use anyhow::{Result, ensure};

/// llama.cpp's tokenizer overflows its stack on a much longer word, or run of spaces or signs.
const LONGEST_RUN_BYTES: usize = 8 << 10;

pub fn check_breaks(text: &str) -> Result<()> {
    ensure!(
        text.split([' ', '\n', '。', '，', '、'])
            .chain(text.split(char::is_alphanumeric))
            .all(|run| run.len() <= LONGEST_RUN_BYTES),
        "the text runs for more than {LONGEST_RUN_BYTES} bytes without a break between words; shorten that part"
    );
    Ok(())
}
