//! Where the assistant speaks in a rendered conversation.
//!
//! Templates rewrite turns freely, so each text of a turn is found by what changes when it alone is
//! replaced (`rendering`). It is then widened by the markup that the model writes around reasoning
//! and calls (`markup`).

mod markup;
mod matching;
mod rendering;

use super::Part;
use super::conversation::{Conversation, Message};
use super::template::{Template, ThinkingMarkers};
use anyhow::Result;
use markup::Markup;
use rendering::{Located, Rendering, TurnPiece};
use std::ops::Range;

/// Bytes that the assistant wrote. Where spans overlap, the later one in their list holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub bytes: Range<usize>,
    pub part: Part,
}

/// The assistant's spans in the first `reach` bytes of `text`, the conversation's rendering.
pub fn of_assistant(
    template: &Template,
    markers: &[ThinkingMarkers],
    conversation: &Conversation,
    text: &str,
    reach: usize,
) -> Result<Vec<Span>> {
    let rendering = Rendering::shortest_alike(template, conversation, text, reach)?;
    let mut spans = Vec::new();
    for (index, message) in rendering.messages().iter().enumerate() {
        if !message.is_from_assistant() {
            continue;
        }
        let of_turn = spans_of_turn(&rendering, index)?;
        if of_turn.first().is_some_and(|span| span.bytes.start > reach) {
            break;
        }
        let tagged = tagged_parts(&rendering.text, message, &of_turn, markers);
        spans.extend(of_turn);
        spans.extend(tagged);
    }
    Ok(spans)
}

/// The spans of the assistant's message at `index`.
fn spans_of_turn(rendering: &Rendering, index: usize) -> Result<Vec<Span>> {
    let pieces = rendering.locate_pieces(index)?;
    let is_plain_answer = pieces.iter().all(|found| found.piece == TurnPiece::Content);
    if is_plain_answer {
        return Ok(pieces.into_iter().map(as_answer).collect());
    }
    let markup = Markup::learn(rendering, index, &pieces)?;
    let mut spans = markup.widen(&pieces, &rendering.text);
    // The model wrote everything from where a plain answer would have started.
    if let Some(start) = rendering.start_of_plain_answer(index)? {
        let first = &mut spans[0].bytes;
        first.start = first.start.min(start);
    }
    Ok(spans)
}

fn as_answer(content: Located) -> Span {
    Span {
        bytes: content.bytes,
        part: Part::Answer,
    }
}

/// Reasoning and calls that only their tags set apart, inside the spans of one turn.
fn tagged_parts(
    text: &str,
    message: &Message,
    of_turn: &[Span],
    markers: &[ThinkingMarkers],
) -> Vec<Span> {
    let tagged_call = crate::pattern!(r"(?s)<tool_call>.*?</tool_call>");
    let end_of_thought = closing_marker_in(message, markers);
    let mut tagged = Vec::new();
    for span in of_turn {
        let start = span.bytes.start;
        let said = &text[span.bytes.clone()];
        let opens_turn = start == of_turn[0].bytes.start;
        if opens_turn
            && let Some(closing) = end_of_thought
            && let Some(thought_length) = said.find(closing)
        {
            tagged.push(Span {
                bytes: start..start + thought_length + closing.len(),
                part: Part::Reasoning,
            });
        }
        for call in tagged_call.find_iter(said) {
            tagged.push(Span {
                bytes: start + call.start()..start + call.end(),
                part: Part::ToolCall,
            });
        }
    }
    tagged
}

/// The marker that ends a thought inside the message's content.
///
/// The rendering cannot tell, since the template may write the same marker at the end of any piece.
fn closing_marker_in<'a>(message: &Message, markers: &'a [ThinkingMarkers]) -> Option<&'a str> {
    markers
        .iter()
        .map(|markers| markers.closing.as_str())
        .find(|closing| message.content.contains(closing))
}
