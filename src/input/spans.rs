//! Where the assistant speaks in a rendered conversation.
//!
//! Templates rewrite turns freely, so each text is found by what changes when it alone is replaced. The
//! markup that the model writes around reasoning and calls is learned from the turn rendered by itself,
//! where no tool's reply can stand inside it.

use super::Part;
use super::conversation::{Conversation, Message};
use super::template::{STAND_IN, Template, ThinkingMarkers, marker_pattern, unless_refused};
use anyhow::{Context, Result};
use std::ops::Range;

/// The fewest messages that a long conversation is shortened to.
const LEAST_MESSAGES: usize = 16;

/// Bytes that the assistant wrote. A later span overrides an earlier one.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub bytes: Range<usize>,
    pub part: Part,
}

/// One of the texts of an assistant's turn.
#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Reasoning,
    Content,
    Call(usize),
}

impl Piece {
    fn all_of(turn: &Message) -> Vec<Self> {
        let mut pieces = Vec::from_iter((0..turn.tool_calls.len()).map(Self::Call));
        if !turn.reasoning.is_empty() {
            pieces.push(Self::Reasoning);
        }
        // An empty answer still has the token that ends it.
        if !turn.content.is_empty() || pieces.is_empty() {
            pieces.push(Self::Content);
        }
        pieces
    }

    fn part(self) -> Part {
        match self {
            Self::Reasoning => Part::Reasoning,
            Self::Content => Part::Answer,
            Self::Call(_) => Part::ToolCall,
        }
    }
}

struct Located {
    piece: Piece,
    bytes: Range<usize>,
}

/// A conversation beside its rendering.
struct Rendering<'a> {
    template: &'a Template,
    conversation: Conversation,
    text: String,
}

/// The spans in the first `reach` bytes of `text`, which is the conversation's rendering.
pub fn of_assistant(
    template: &Template,
    markers: &[ThinkingMarkers],
    conversation: &Conversation,
    text: &str,
    reach: usize,
) -> Result<Vec<Span>> {
    let rendering = Rendering::shortest_alike(template, conversation, text, reach)?;
    let mut spans = Vec::new();
    for (index, message) in rendering.conversation.messages.iter().enumerate() {
        if !message.is_assistants() {
            continue;
        }
        let mut of_turn = rendering.spans_of_turn(index)?;
        if of_turn.first().is_some_and(|span| span.bytes.start > reach) {
            break;
        }
        of_turn.extend(tagged_parts(&rendering.text, message, &of_turn, markers));
        spans.extend(of_turn);
    }
    Ok(spans)
}

impl<'a> Rendering<'a> {
    fn of(template: &'a Template, conversation: Conversation) -> Result<Self> {
        Ok(Self {
            template,
            text: template.render(&conversation)?,
            conversation,
        })
    }

    /// A start of the conversation that renders the same up to `reach`, so that the rest costs nothing.
    fn shortest_alike(
        template: &'a Template,
        whole: &Conversation,
        text: &str,
        reach: usize,
    ) -> Result<Self> {
        let mut kept = LEAST_MESSAGES;
        while let Some(further) = whole
            .messages
            .iter()
            .skip(kept)
            .position(|message| message.role == "user")
        {
            kept += further;
            let conversation = whole.with_messages(&whole.messages[..kept]);
            if let Some(short) = unless_refused(template.render(&conversation))?
                && common_start(&short, text) > reach
            {
                return Ok(Self {
                    template,
                    conversation,
                    text: short,
                });
            }
            kept *= 2;
        }
        Ok(Self {
            template,
            conversation: whole.clone(),
            text: text.into(),
        })
    }

    fn render_with(&self, index: usize, turn: Message) -> Result<String> {
        let mut altered = self.conversation.clone();
        altered.messages[index] = turn;
        self.template.render(&altered)
    }

    /// The pieces of a turn that the template shows, in the order in which it does.
    fn locate_pieces(&self, index: usize) -> Result<Vec<Located>> {
        let mut located = Vec::new();
        for piece in Piece::all_of(&self.conversation.messages[index]) {
            located.extend(
                self.locate(index, piece)?
                    .map(|bytes| Located { piece, bytes }),
            );
        }
        located.sort_by_key(|found| found.bytes.start);
        Ok(located)
    }

    fn locate(&self, index: usize, piece: Piece) -> Result<Option<Range<usize>>> {
        let mut turn = self.conversation.messages[index].clone();
        match piece {
            Piece::Reasoning => turn.reasoning = STAND_IN.into(),
            Piece::Content => turn.content = STAND_IN.into(),
            Piece::Call(call) => return self.locate_call(index, call),
        }
        Ok(difference(&self.text, &self.render_with(index, turn)?))
    }

    /// Only the call's name, which a reply may repeat later. The rest of the call counts as its markup.
    fn locate_call(&self, index: usize, call: usize) -> Result<Option<Range<usize>>> {
        let turn = &self.conversation.messages[index];
        let mut renamed = turn.clone();
        renamed.tool_calls[call].name.insert_str(0, STAND_IN);
        let name = &turn.tool_calls[call].name;
        if let Some(altered) = unless_refused(self.render_with(index, renamed))?
            && let Some(changed) = difference(&self.text, &altered)
            && self.text[changed.start..].starts_with(name)
        {
            return Ok(Some(changed.start..changed.start + name.len()));
        }
        // Some templates name the tool only inside the call's id.
        let mut other_arguments = turn.clone();
        other_arguments.tool_calls[call].arguments = serde_json::json!({ STAND_IN: STAND_IN });
        other_arguments.tool_calls[call].arguments_as_written = None;
        Ok(difference(
            &self.text,
            &self.render_with(index, other_arguments)?,
        ))
    }

    fn spans_of_turn(&self, index: usize) -> Result<Vec<Span>> {
        let located = self.locate_pieces(index)?;
        if located.iter().all(|found| found.piece == Piece::Content) {
            return Ok(located
                .into_iter()
                .map(|found| Span {
                    bytes: found.bytes,
                    part: Part::Answer,
                })
                .collect());
        }
        let markup = self.markup_around(index, &located)?;
        let mut spans: Vec<Span> = Vec::new();
        let mut unmatched = markup[0].as_str();
        for (number, found) in located.iter().enumerate() {
            let earliest = spans
                .last()
                .map_or(0, |span| span.bytes.end)
                .min(found.bytes.start);
            let start = found.bytes.start
                - common_atoms_at_end(&self.text[earliest..found.bytes.start], unmatched);
            let following = &markup[number + 1];
            let matched = common_atoms_at_start(&self.text[found.bytes.end..], following);
            let end = found.bytes.end + matched;
            spans.push(Span {
                bytes: start..end,
                part: found.piece.part(),
            });
            unmatched = &following[matched..];
            // Markup that leads straight from a text to the next piece opens that piece.
            if let Some(next) = located
                .get(number + 1)
                .filter(|next| next.bytes.start == end)
                && found.piece.part() != Part::ToolCall
            {
                spans.push(Span {
                    bytes: found.bytes.end..end,
                    part: next.piece.part(),
                });
            }
        }
        if let Some(start) = self.start_of_plain_answer(index)? {
            spans[0].bytes.start = spans[0].bytes.start.min(start);
        }
        Ok(spans)
    }

    /// Where a plain answer would start in this turn's place, if nothing before it would change.
    fn start_of_plain_answer(&self, index: usize) -> Result<Option<usize>> {
        let plain = unless_refused(self.render_with(index, Message::assistant(STAND_IN)))?
            .unwrap_or_default();
        let start = common_start(&self.text, &plain);
        Ok(plain[start..].starts_with(STAND_IN).then_some(start))
    }

    /// What the model writes before the first piece, between the pieces, and after the last.
    fn markup_around(&self, index: usize, shown: &[Located]) -> Result<Vec<String>> {
        let unclear =
            "the chat template renders this turn in a way that hides where the assistant speaks";
        let (alone, located) = self.turn_alone(index, shown)?.context(unclear)?;
        let last = alone.conversation.messages.len() - 1;

        let plain = alone.render_with(last, Message::assistant(STAND_IN))?;
        let (_, plain_closing) = plain.split_once(STAND_IN).context(unclear)?;
        let mut from = common_start(&alone.text, &plain).min(located[0].bytes.start);
        let mut markup = Vec::new();
        for found in &located {
            markup.push(
                alone
                    .text
                    .get(from..found.bytes.start)
                    .unwrap_or("")
                    .to_string(),
            );
            from = found.bytes.end;
        }
        markup.push(without_closing(&alone.text[from..], plain_closing).into());
        Ok(markup)
    }

    /// The turn as the last message, with its pieces. `None` if they never come out as they are shown here.
    fn turn_alone(&self, index: usize, shown: &[Located]) -> Result<Option<(Self, Vec<Located>)>> {
        let messages = &self.conversation.messages;
        let is_shown = |part: Part| shown.iter().any(|found| found.piece.part() == part);
        let mut turn = messages[index].clone();
        if !is_shown(Part::Reasoning) {
            turn.reasoning.clear();
        }
        if !is_shown(Part::Answer) {
            turn.content.clear();
        }
        if !is_shown(Part::ToolCall) {
            turn.tool_calls.clear();
        }
        let first_answer = messages
            .iter()
            .position(Message::is_assistants)
            .unwrap_or(index);
        // As the first answer it is quickest to render, but some templates then show it differently.
        for place in [first_answer, index] {
            let mut conversation = self.conversation.with_messages(&messages[..place]);
            conversation.messages.push(turn.clone());
            let alone = Self::of(self.template, conversation)?;
            let located = alone.locate_pieces(place)?;
            if located
                .iter()
                .map(|found| found.piece)
                .eq(shown.iter().map(|found| found.piece))
            {
                return Ok(Some((alone, located)));
            }
        }
        Ok(None)
    }
}

/// The end of a turn without what follows a plain answer too, which is the model's only if it ends generation.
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

/// Reasoning and calls that only their tags set apart, in a turn's own spans.
fn tagged_parts(
    text: &str,
    message: &Message,
    turn: &[Span],
    markers: &[ThinkingMarkers],
) -> Vec<Span> {
    // The template may write the same marker itself, at the end of any piece.
    let mut closings = markers.iter().map(|markers| &markers.closing);
    let closing = closings.find(|closing| message.content.contains(*closing));
    let mut tagged = Vec::new();
    for span in turn {
        let start = span.bytes.start;
        let said = &text[span.bytes.clone()];
        let thought_length = closing.and_then(|closing| Some(said.find(closing)? + closing.len()));
        if let Some(length) = thought_length.filter(|_| start == turn[0].bytes.start) {
            tagged.push(Span {
                bytes: start..start + length,
                part: Part::Reasoning,
            });
        }
        for call in crate::pattern!(r"(?s)<tool_call>.*?</tool_call>").find_iter(said) {
            tagged.push(Span {
                bytes: start + call.start()..start + call.end(),
                part: Part::ToolCall,
            });
        }
    }
    tagged
}

fn equal_bytes(pairs: impl Iterator<Item = (char, char)>) -> usize {
    pairs
        .take_while(|(a, b)| a == b)
        .map(|(a, _)| a.len_utf8())
        .sum()
}

fn common_start(text: &str, other: &str) -> usize {
    equal_bytes(text.chars().zip(other.chars()))
}

/// The bytes of `text` that are left between its common start and end with `other`. `None` if they are equal.
fn difference(text: &str, other: &str) -> Option<Range<usize>> {
    let start = common_start(text, other);
    let common_end = equal_bytes(
        text[start..]
            .chars()
            .rev()
            .zip(other[start..].chars().rev()),
    );
    (text != other).then_some(start..text.len() - common_end)
}

/// Markers, words and single characters. Two different markers often begin or end alike, by chance.
fn atoms(markup: &str) -> Vec<&str> {
    let atom = crate::pattern!(r"(?s)<[^<>\s]{1,60}>|\[/?[A-Z_]{2,40}\]|\w+|.");
    atom.find_iter(markup).map(|found| found.as_str()).collect()
}

fn common_atoms_at_start(text: &str, markup: &str) -> usize {
    let mut rest = text;
    for atom in atoms(markup) {
        let Some(shorter) = rest.strip_prefix(atom) else {
            break;
        };
        rest = shorter;
    }
    text.len() - rest.len()
}

fn common_atoms_at_end(text: &str, markup: &str) -> usize {
    let mut rest = text;
    for atom in atoms(markup).into_iter().rev() {
        let Some(shorter) = rest.strip_suffix(atom) else {
            break;
        };
        rest = shorter;
    }
    text.len() - rest.len()
}
