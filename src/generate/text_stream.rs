//! Tokens' bytes as text that is safe to show: whole characters, and nothing of a stop string.

/// An invalid byte becomes a replacement character of this many bytes.
const MOST_GROWTH_PER_BYTE: usize = 3;
/// Room for the unfinished character that the decoder may still hold.
const SPARE_BYTES: usize = 16;

/// Turns an answer's bytes into text, piece by piece, until it meets a stop string.
pub struct TextStream<'a> {
    decoder: encoding_rs::Decoder,
    stop_strings: &'a [String],
    /// What might still turn out to be the start of a stop string.
    held_back: String,
    has_stopped: bool,
}

impl<'a> TextStream<'a> {
    pub fn new(stop_strings: &'a [String]) -> Self {
        Self {
            decoder: encoding_rs::UTF_8.new_decoder_without_bom_handling(),
            stop_strings,
            held_back: String::new(),
            has_stopped: false,
        }
    }

    /// Adds bytes, and returns the text that has become safe to show. Nothing may be pushed after
    /// the last bytes, or once the stream has stopped.
    pub fn push(&mut self, bytes: &[u8], is_last: bool) -> String {
        // The decoder never grows the string, and cannot fail once there is room.
        self.held_back
            .reserve(MOST_GROWTH_PER_BYTE * bytes.len() + SPARE_BYTES);
        let _ = self
            .decoder
            .decode_to_string(bytes, &mut self.held_back, is_last);

        let first_stop = self.first_stop();
        self.has_stopped = first_stop.is_some();
        let safe_bytes = match first_stop {
            Some(start) => start,
            None if is_last => self.held_back.len(),
            None => self.unfinished_stop().unwrap_or(self.held_back.len()),
        };
        self.held_back.drain(..safe_bytes).collect()
    }

    /// Whether the text has reached a stop string.
    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    fn stops(&self) -> impl Iterator<Item = &String> {
        self.stop_strings.iter().filter(|stop| !stop.is_empty())
    }

    /// Where the first whole stop string starts.
    fn first_stop(&self) -> Option<usize> {
        self.stops()
            .filter_map(|stop| self.held_back.find(stop))
            .min()
    }

    /// Where the longest ending starts that more bytes could make into a stop string.
    fn unfinished_stop(&self) -> Option<usize> {
        let mut starts = self.held_back.char_indices().map(|(start, _)| start);
        starts.find(|&start| {
            let ending = &self.held_back[start..];
            self.stops().any(|stop| stop.starts_with(ending))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn shown_in_pieces(text: &str, stop: &str, piece_bytes: usize) -> String {
        let stops = [stop.to_string()];
        let mut stream = TextStream::new(&stops);
        let pieces: Vec<&[u8]> = text.as_bytes().chunks(piece_bytes).collect();
        let mut shown = String::new();
        for (index, piece) in pieces.iter().enumerate() {
            shown += &stream.push(piece, index + 1 == pieces.len());
            if stream.has_stopped() {
                break;
            }
        }
        shown
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(512))]
        #[test]
        fn any_cutting_gives_the_text_up_to_the_stop(
            text in "[aé日😀]{1,12}",
            stop in "[aé日]{0,3}",
            piece_bytes in 1usize..5,
        ) {
            let expected = match text.find(&stop) {
                Some(start) if !stop.is_empty() => &text[..start],
                _ => &text,
            };
            prop_assert_eq!(shown_in_pieces(&text, &stop, piece_bytes), expected);
        }
    }
}
