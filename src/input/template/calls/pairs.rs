//! Arguments that stand one by one between marks, as in `<parameter=city>Oslo</parameter>` or
//! `f(city="Oslo", days=3)`.

use super::{after_first, after_mark, take_name};
use crate::input::conversation::Call;
use crate::input::data::literal;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The marks of such arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pairs {
    /// Between the tool's name and the first key.
    pub(super) first: String,
    /// Between an argument's closing mark and the next key.
    pub(super) separator: String,
    /// What follows the last argument's closing mark starts with this.
    pub(super) ending: String,
    pub(super) of_text: Marks,
    /// Of any value that is not a text.
    pub(super) of_others: Marks,
}

/// What stands between a key and its value, and after the value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub(super) opening: String,
    pub(super) closing: String,
}

impl Pairs {
    pub(super) fn are_untyped(&self) -> bool {
        self.of_text == self.of_others
    }

    /// The call at the start of `text`, and those that are listed after it.
    pub(super) fn read_calls(&self, mut text: &str) -> Option<Vec<Call>> {
        let mut calls = Vec::new();
        loop {
            let (name, after_name) = take_name(text)?;
            let (arguments, rest) = self.take_arguments(after_name)?;
            calls.push(Call::new(name, arguments.into()));
            match after_mark(",", rest) {
                Some(next) => text = next,
                None => return Some(calls),
            }
        }
    }

    /// The arguments in the text that follows a tool's name, and what follows their ending.
    fn take_arguments<'a>(&self, text: &'a str) -> Option<(Map<String, Value>, &'a str)> {
        let mut arguments = Map::new();
        let mut next = after_mark(&self.first, text).and_then(take_name);
        if next.is_none() {
            let rest = after_first(&self.ending, text).unwrap_or_default();
            return (!text.trim().is_empty()).then_some((arguments, rest));
        }

        let mut rest = text;
        while let Some((key, after_key)) = next {
            let (value, after_value) = self.take_value(after_key)?;
            arguments.insert(key.into(), value);
            rest = after_value;
            next = after_mark(&self.separator, rest).and_then(take_name);
        }
        // An answer that was cut off has no ending.
        Some((arguments, after_mark(&self.ending, rest)?))
    }

    /// The value in the text that follows a key, and what follows its closing mark.
    fn take_value<'a>(&self, text: &'a str) -> Option<(Value, &'a str)> {
        let Marks { opening, closing } = &self.of_others;
        if !self.are_untyped()
            && let Some(inside) = after_mark(opening, text)
            && let Some((value, rest)) = literal::take(inside, self.own_quote())
            && let Some(rest) = after_mark(closing, rest)
        {
            return Some((value, rest));
        }

        let Marks { opening, closing } = &self.of_text;
        let inside = after_mark(opening, text)?;
        let end = inside.find(closing.split_whitespace().next()?)?;
        let (value, rest) = inside.split_at(end);
        Some((value.trim().into(), after_mark(closing, rest)?))
    }

    /// The mark around a text, if it is no ordinary quote.
    fn own_quote(&self) -> Option<&str> {
        let quote = self.of_text.closing.trim();
        let is_own = quote.len() > 1 && self.of_text.opening.ends_with(quote);
        is_own.then_some(quote)
    }
}
