//! Makes Jinja's `~` spell lists and dictionaries as Python does.
//!
//! minijinja has no hook for that operator, so the source is rewritten to put both of its operands
//! through a filter.

use super::python::SPELL_CONTAINERS;
use minijinja::Error;
use minijinja::machinery::{Token, tokenize};
use std::collections::BTreeSet;

/// The source with the filter after each operand of `~`.
pub fn with_python_concatenation(source: &str) -> Result<String, Error> {
    let mut rewritten = String::new();
    let mut copied = 0;
    for end in operand_ends(source)? {
        rewritten += &source[copied..end];
        rewritten += "|";
        rewritten += SPELL_CONTAINERS;
        copied = end;
    }
    Ok(rewritten + &source[copied..])
}

/// The bytes of the source at which an operand of `~` ends.
fn operand_ends(source: &str) -> Result<BTreeSet<usize>, Error> {
    let starts_in_expression = false;
    let lexer = tokenize(
        source,
        starts_in_expression,
        Default::default(),
        Default::default(),
    );
    let mut tokens = Vec::new();
    let mut token_ends = Vec::new();
    for lexed in lexer {
        let (token, span) = lexed?;
        tokens.push(token);
        token_ends.push(span.end_offset as usize);
    }

    let mut ends = BTreeSet::new();
    for (index, token) in tokens.iter().enumerate() {
        if matches!(token, Token::Tilde) {
            let last_on_left = index - 1;
            let last_on_right = index + operand_length(&tokens[index + 1..]);
            ends.insert(token_ends[last_on_left]);
            ends.insert(token_ends[last_on_right]);
        }
    }
    Ok(ends)
}

/// How many tokens the first operand takes, with its attributes, calls, subscripts and filters.
fn operand_length(tokens: &[Token]) -> usize {
    let mut open_brackets = 0usize;
    // Whether the operand cannot end here, as at its start or after a dot.
    let mut wants_value = true;
    for (length, token) in tokens.iter().enumerate() {
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => open_brackets += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose if open_brackets > 0 => {
                open_brackets -= 1;
                wants_value = false;
            }
            _ if open_brackets > 0 => {}
            Token::Dot | Token::Pipe => wants_value = true,
            // A sign, and no subtraction.
            Token::Minus if wants_value => {}
            // Strings that follow one another are one.
            Token::Str(_) | Token::String(_) => wants_value = false,
            _ if wants_value => wants_value = false,
            _ => return length,
        }
    }
    tokens.len()
}
