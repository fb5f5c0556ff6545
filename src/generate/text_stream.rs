//! Tokens' bytes as text that is safe to show: whole characters, and nothing of a stop string.

pub struct TextStream<'a> {
    decoder: encoding_rs::Decoder,
    stops: &'a [String],
    /// What might still turn out to be the start of a stop string.
    held_back: String,
    pub stopped: bool,
}

impl<'a> TextStream<'a> {
    pub fn new(stops: &'a [String]) -> Self {
        Self {
            decoder: encoding_rs::UTF_8.new_decoder_without_bom_handling(),
            stops,
            held_back: String::new(),
            stopped: false,
        }
    }

    /// Nothing may be pushed after the last bytes, or once it has stopped.
    pub fn push(&mut self, bytes: &[u8], is_last: bool) -> String {
        self.held_back.reserve(3 * bytes.len() + 16);
        let _ = self
            .decoder
            .decode_to_string(bytes, &mut self.held_back, is_last);
        let (text, stops) = (
            &self.held_back,
            self.stops.iter().filter(|stop| !stop.is_empty()),
        );
        let stop_at = stops.clone().filter_map(|stop| text.find(stop)).min();
        let may_start_at = text
            .char_indices()
            .map(|(at, _)| at)
            .find(|&at| !is_last && stops.clone().any(|stop| stop.starts_with(&text[at..])));
        self.stopped = stop_at.is_some();
        let end = stop_at.or(may_start_at).unwrap_or(text.len());
        self.held_back.drain(..end).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded::cases(512))]
        #[test]
        fn any_cutting_gives_the_text_up_to_the_stop(text in "[aé日😀]{1,12}", stop in "[aé日]{0,3}", size in 1usize..5) {
            let stops = [stop.clone()];
            let (mut stream, mut shown, pieces) = (TextStream::new(&stops), String::new(), Vec::from_iter(text.as_bytes().chunks(size)));
            for (index, piece) in pieces.iter().enumerate() {
                if !stream.stopped {
                    shown += &stream.push(piece, index + 1 == pieces.len());
                }
            }
            prop_assert_eq!(&shown, &text[..text.find(&stop).filter(|_| !stop.is_empty()).unwrap_or(text.len())]);
        }
    }
}
