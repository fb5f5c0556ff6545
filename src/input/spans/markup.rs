//! The markup that the model writes around its reasoning and its calls.
//!
//! It is learned from the turn rendered as the last one, where no tool's reply can stand inside it.

use super::Span;
use super::matching::{common_atoms_at_end, common_atoms_at_start};
use super::rendering::{Located, Rendering};
use crate::input::Part;
use crate::input::conversation::Message;
use crate::input::template::{STAND_IN, marker_pattern};
use crate::wording::common_start;
use anyhow::{Context, Result, bail};

const UNCLEAR: &str =
    "the chat template renders this turn in a way that hides where the assistant speaks";

/// What the model writes around the pieces of one turn.
pub struct Markup {
    before_first: String,
    /// One text for each piece: up to the next piece, or to the end of the turn.
    after_each: Vec<String>,
}

impl Markup {
    /// The markup of the turn at `index`, of which `rendering` shows at least one piece.
    pub fn learn(rendering: &Rendering, index: usize, shown: &[Located]) -> Result<Self> {
        let messages = rendering.messages();
        let turn = only_what_is_shown(&messages[index], shown);
        let first_answer = messages
            .iter()
            .position(Message::is_from_assistant)
            .unwrap_or(index);
        // As the first answer it is quickest to render, but some templates then show it otherwise.
        for place in [first_answer, index] {
            let alone = rendering.ending_with(place, turn.clone())?;
            let pieces = alone.locate_pieces(place)?;
            if are_same_pieces(&pieces, shown) {
                return Self::of_last_turn(&alone, &pieces);
            }
        }
        bail!(UNCLEAR)
    }

    /// What stands around the pieces, less what the template writes around a plain answer too.
    fn of_last_turn(rendering: &Rendering, pieces: &[Located]) -> Result<Self> {
        let text = &rendering.text;
        let last_turn = rendering.messages().len() - 1;
        let plain = rendering.with_plain_answer(last_turn)?;
        let (_, plain_closing) = plain.split_once(STAND_IN).context(UNCLEAR)?;
        // Pieces that overlap have nothing between them.
        let between = |start: usize, end: usize| text.get(start..end).unwrap_or("").to_string();

        let before_first = between(common_start(text, &plain).len(), pieces[0].bytes.start);
        let mut after_each = Vec::new();
        for (number, found) in pieces.iter().enumerate() {
            let end = found.bytes.end;
            after_each.push(match pieces.get(number + 1) {
                Some(next) => between(end, next.bytes.start),
                None => without_closing(&text[end..], plain_closing).into(),
            });
        }
        Ok(Self {
            before_first,
            after_each,
        })
    }

    /// A span for each piece, with as much of this markup as stands beside it in `text`.
    pub fn widen(&self, pieces: &[Located], text: &str) -> Vec<Span> {
        let mut spans = Vec::new();
        let mut previous_end = 0;
        // The markup before a piece that the previous piece did not take.
        let mut unclaimed = self.before_first.as_str();
        for (number, Located { piece, bytes }) in pieces.iter().enumerate() {
            let text_before = &text[previous_end.min(bytes.start)..bytes.start];
            let start = bytes.start - common_atoms_at_end(text_before, unclaimed);
            let markup_after = &self.after_each[number];
            let claimed = common_atoms_at_start(&text[bytes.end..], markup_after);
            let end = bytes.end + claimed;
            spans.push(Span {
                bytes: start..end,
                part: piece.part(),
            });
            // Markup that leads straight from a text to the next piece opens that piece.
            if piece.part() != Part::ToolCall
                && let Some(next) = pieces.get(number + 1)
                && next.bytes.start == end
            {
                spans.push(Span {
                    bytes: bytes.end..end,
                    part: next.piece.part(),
                });
            }
            previous_end = end;
            unclaimed = &markup_after[claimed..];
        }
        spans
    }
}

/// The turn without the texts that the template dropped, which it might show in a last turn.
fn only_what_is_shown(turn: &Message, shown: &[Located]) -> Message {
    let is_shown = |part: Part| shown.iter().any(|found| found.piece.part() == part);
    let mut turn = turn.clone();
    if !is_shown(Part::Reasoning) {
        turn.reasoning.clear();
    }
    if !is_shown(Part::Answer) {
        turn.content.clear();
    }
    if !is_shown(Part::ToolCall) {
        turn.tool_calls.clear();
    }
    turn
}

/// Whether both have the same pieces in the same order, wherever those stand.
fn are_same_pieces(some: &[Located], others: &[Located]) -> bool {
    let piece = |found: &Located| found.piece;
    some.iter().map(piece).eq(others.iter().map(piece))
}

/// The end of a turn without what follows a plain answer too. That closing is the model's only if
/// it ends generation, which is settled later, token by token.
fn without_closing<'text>(ending: &'text str, plain_closing: &str) -> &'text str {
    let closing = plain_closing.trim();
    if marker_pattern().is_match(closing)
        && let Some((written, _)) = ending.split_once(closing)
    {
        return written;
    }
    match common_atoms_at_end(ending, plain_closing) {
        0 => ending.trim_end(),
        shared => &ending[..ending.len() - shared],
    }
}
