//! The ids that tie the reply of a tool to its call.

use std::collections::{HashMap, VecDeque};

/// Mistral's templates take no other length of id.
const SHORT_ID_LENGTH: usize = 9;

/// What a template demands of ids.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IdRule {
    /// Nothing, so ids stay as the data has them or lacks them.
    #[default]
    AsGiven,
    /// Every call and reply needs one.
    Required,
    /// Every call and reply needs one of nine letters and digits.
    Short,
}

/// Gives the calls of one conversation the ids that a template demands, and each reply the id of
/// its call.
#[derive(Default)]
pub struct IdBook {
    rule: IdRule,
    /// From the id that a call came with to the one that it was given.
    renamed: HashMap<String, String>,
    /// The ids of the calls that have no reply yet, from the oldest on.
    unanswered: VecDeque<String>,
    calls_seen: usize,
}

impl IdBook {
    pub fn new(rule: IdRule) -> Self {
        Self {
            rule,
            ..Self::default()
        }
    }

    /// The id of the next call, given the one that it came with. `None` if it is to have none.
    pub fn for_call(&mut self, given: Option<&str>) -> Option<String> {
        if self.rule == IdRule::AsGiven {
            return given.map(String::from);
        }
        self.calls_seen += 1;
        let id = match given {
            Some(id) if self.rule == IdRule::Required || id.len() == SHORT_ID_LENGTH => id.into(),
            // Four letters and five digits make a short id.
            _ => format!("call{:05}", self.calls_seen),
        };
        if let Some(given) = given {
            self.renamed.insert(given.into(), id.clone());
        }
        self.unanswered.push_back(id.clone());
        Some(id)
    }

    /// The id of the next reply: that of the call which it names, or else that of the oldest call
    /// without a reply. `None` leaves the reply as it is.
    pub fn for_reply(&mut self, given: Option<&str>) -> Option<String> {
        let Some(named) = given.and_then(|given| self.renamed.get(given)) else {
            return self.unanswered.pop_front();
        };
        if let Some(place) = self.unanswered.iter().position(|id| id == named) {
            self.unanswered.remove(place);
        }
        Some(named.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_names_its_call_leaves_the_others_unanswered() {
        for rule in [IdRule::Required, IdRule::Short] {
            let mut ids = IdBook::new(rule);
            let [first, second, third] = ["a", "b", "c"].map(|id| ids.for_call(Some(id)));
            assert_eq!(ids.for_reply(Some("b")), second);
            assert_eq!(ids.for_reply(Some("b")), second);
            assert_eq!(ids.for_reply(None), first);
            assert_eq!(ids.for_reply(Some("unheard of")), third);
            assert_eq!(ids.for_reply(None), None);
        }
    }
}
