//! Finds the texts of a turn in a rendering, by what changes when each alone is replaced.

use super::matching::difference;
use crate::input::Part;
use crate::input::conversation::{Conversation, Message};
use crate::input::template::{STAND_IN, Template, empty_if_refused, unless_refused};
use crate::wording::common_start;
use anyhow::Result;
use serde_json::json;
use std::ops::Range;

/// The fewest messages that a long conversation is shortened to.
const LEAST_MESSAGES: usize = 16;

/// One of the texts of an assistant's turn.
#[derive(Clone, Copy, PartialEq)]
pub enum TurnPiece {
    Reasoning,
    Content,
    /// The turn's call with this index.
    Call(usize),
}

impl TurnPiece {
    fn all_of(turn: &Message) -> Vec<Self> {
        let mut pieces: Vec<Self> = (0..turn.tool_calls.len()).map(Self::Call).collect();
        if !turn.reasoning.is_empty() {
            pieces.push(Self::Reasoning);
        }
        // An empty answer still has the token that ends it.
        if !turn.content.is_empty() || pieces.is_empty() {
            pieces.push(Self::Content);
        }
        pieces
    }

    /// What its tokens are scored as.
    pub fn part(self) -> Part {
        match self {
            Self::Reasoning => Part::Reasoning,
            Self::Content => Part::Answer,
            Self::Call(_) => Part::ToolCall,
        }
    }
}

/// A piece, and where it stands in a rendering.
pub struct Located {
    pub piece: TurnPiece,
    pub bytes: Range<usize>,
}

/// A conversation beside the text that a template made of it.
///
/// Its methods know a turn by its `index` among the conversation's messages.
pub struct Rendering<'a> {
    template: &'a Template,
    conversation: Conversation,
    pub text: String,
}

impl<'a> Rendering<'a> {
    /// A short start of the `whole` conversation that renders like its `text` up to `reach`.
    ///
    /// Each piece that is located takes another rendering, and this way the rest costs nothing.
    pub fn shortest_alike(
        template: &'a Template,
        whole: &Conversation,
        text: &str,
        reach: usize,
    ) -> Result<Self> {
        let mut least_kept = LEAST_MESSAGES;
        while let Some(kept) = next_question(whole, least_kept) {
            let conversation = whole.with_messages(&whole.messages[..kept]);
            if let Some(short_text) = unless_refused(template.render(&conversation))?
                && common_start(&short_text, text).len() > reach
            {
                return Ok(Self {
                    template,
                    conversation,
                    text: short_text,
                });
            }
            least_kept = 2 * kept;
        }
        Ok(Self {
            template,
            conversation: whole.clone(),
            text: text.into(),
        })
    }

    pub fn messages(&self) -> &[Message] {
        &self.conversation.messages
    }

    /// The rendering of the messages before `index`, with `turn` as the last one after them.
    pub fn ending_with(&self, index: usize, turn: Message) -> Result<Self> {
        let mut conversation = self.conversation.with_messages(&self.messages()[..index]);
        conversation.messages.push(turn);
        Ok(Self {
            template: self.template,
            text: self.template.render(&conversation)?,
            conversation,
        })
    }

    /// The text with a plain answer, which is [`STAND_IN`], in this turn's place.
    pub fn with_plain_answer(&self, index: usize) -> Result<String> {
        self.with_turn(index, Message::assistant(STAND_IN))
    }

    /// Where a plain answer would start in this turn's place, if nothing before it would change.
    pub fn start_of_plain_answer(&self, index: usize) -> Result<Option<usize>> {
        let plain = empty_if_refused(self.with_plain_answer(index))?;
        let start = common_start(&self.text, &plain).len();
        Ok(plain[start..].starts_with(STAND_IN).then_some(start))
    }

    /// The pieces of a turn that the template shows, in the order in which it does.
    pub fn locate_pieces(&self, index: usize) -> Result<Vec<Located>> {
        let mut located = Vec::new();
        for piece in TurnPiece::all_of(&self.messages()[index]) {
            if let Some(bytes) = self.locate(index, piece)? {
                located.push(Located { piece, bytes });
            }
        }
        located.sort_by_key(|found| found.bytes.start);
        Ok(located)
    }

    /// `None` if the template does not show the piece.
    fn locate(&self, index: usize, piece: TurnPiece) -> Result<Option<Range<usize>>> {
        let mut turn = self.messages()[index].clone();
        match piece {
            TurnPiece::Reasoning => turn.reasoning = STAND_IN.into(),
            TurnPiece::Content => turn.content = STAND_IN.into(),
            TurnPiece::Call(call) => {
                if let Some(name) = self.locate_name_of_call(index, call)? {
                    return Ok(Some(name));
                }
                // Some templates name the tool only inside the call's id.
                let call = &mut turn.tool_calls[call];
                call.arguments = json!({ STAND_IN: STAND_IN });
                call.arguments_as_written = None;
            }
        }
        let altered = self.with_turn(index, turn)?;
        Ok(difference(&self.text, &altered))
    }

    /// Where the call's name first stands, since a tool's reply may repeat it later. The rest of
    /// the call counts as its markup.
    fn locate_name_of_call(&self, index: usize, call: usize) -> Result<Option<Range<usize>>> {
        let turn = &self.messages()[index];
        let name = &turn.tool_calls[call].name;
        let mut renamed = turn.clone();
        renamed.tool_calls[call].name.insert_str(0, STAND_IN);
        if let Some(altered) = unless_refused(self.with_turn(index, renamed))?
            && let Some(changed) = difference(&self.text, &altered)
            && self.text[changed.start..].starts_with(name)
        {
            return Ok(Some(changed.start..changed.start + name.len()));
        }
        Ok(None)
    }

    /// The text with another turn in this one's place.
    fn with_turn(&self, index: usize, turn: Message) -> Result<String> {
        let mut altered = self.conversation.clone();
        altered.messages[index] = turn;
        self.template.render(&altered)
    }
}

/// The index of the user's first message from `start` on.
fn next_question(conversation: &Conversation, start: usize) -> Option<usize> {
    let messages = &conversation.messages;
    (start..messages.len()).find(|&index| messages[index].role == "user")
}
