//! What a gate concluded: the verdict, and then a sentence for each limit.

use super::MOST_REASONS;
use crate::document::Block;
use crate::record::{Change, Check, GateVerdict, Outcome};
use crate::wording::{count, significant};

/// From here up, a value is a ratio near 1 or a score near 100, and needs more digits.
const MORE_DIGITS_FROM: f64 = 0.9;
/// These give any number back exactly.
const MOST_DIGITS: usize = 17;

pub fn blocks(gate: &GateVerdict) -> Vec<Block> {
    let mut gravest_first = Vec::from_iter(&gate.checks);
    gravest_first.sort_by_key(|check| std::cmp::Reverse(check.outcome));
    let has_several = gate
        .checks
        .iter()
        .any(|check| check.candidate != gate.checks[0].candidate);
    let mut items = Vec::new();
    for check in gravest_first.iter().take(MOST_REASONS) {
        let subject = if has_several {
            format!(" for {}", check.candidate)
        } else {
            String::new()
        };
        items.push(format!(
            "{}{subject}: {}.",
            check.outcome.name(),
            sentence(check)
        ));
    }
    if let Some(more @ 1..) = gate.checks.len().checked_sub(MOST_REASONS) {
        items.push(format!(
            "and {}, none graver; the record has them all",
            count(more, "further check")
        ));
    }

    let mut blocks = vec![Block::Lead(lead(gate)), Block::List(items)];
    blocks.extend(
        gravest_first
            .first()
            .copied()
            .and_then(advice)
            .map(|advice| Block::Text(advice.into())),
    );
    if !gate.not_judged.is_empty() {
        blocks.push(Block::Text(format!(
            "Not judged: {}.",
            gate.not_judged.join("; ")
        )));
    }
    blocks
}

fn lead(gate: &GateVerdict) -> String {
    let meaning = match gate.outcome {
        _ if gate.settled => "It was inconclusive, and --on-inconclusive settled it",
        Outcome::Pass => "Every limit holds",
        Outcome::Inconclusive => "No limit is surely missed, but not all surely hold",
        Outcome::Fail => "Do not ship this as it is",
    };
    format!("Gate: {}. {meaning}.", gate.outcome.name().to_uppercase())
}

/// For a failure that is no mishap. The notes say what would decide an inconclusive check.
fn advice(gravest: &Check) -> Option<&'static str> {
    if gravest.outcome != Outcome::Fail || gravest.value.is_none() {
        return None;
    }
    Some(match gravest.change {
        Some(_) => {
            "Look at what changed since the baseline. If the change is meant, make a new baseline with `refract score`."
        }
        None => {
            "Mend the variant, or relax the limit. `refract pick` finds the smallest variant that is close enough."
        }
    })
}

/// Without a final stop.
pub fn sentence(check: &Check) -> String {
    let finding = match (&check.change, check.value) {
        (Some(change), _) => since_baseline(change, check.outcome),
        (None, Some(value)) => against_limit(check, value),
        (None, None) => format!("{} has no value", check.figure),
    };
    match &check.note {
        Some(note) => format!("{finding}; {note}"),
        None => finding,
    }
}

fn against_limit(check: &Check, value: f64) -> String {
    let limit = check.limit;
    let shown = |figure: f64| {
        apart_from(
            limit,
            figure,
            if figure >= MORE_DIGITS_FROM { 5 } else { 3 },
        )
    };
    let range = match check.interval {
        Some([low, high]) if low < high => format!(" (surely {} to {})", shown(low), shown(high)),
        _ => String::new(),
    };
    let demand = if check.at_most {
        format!("at most {limit} was allowed")
    } else {
        format!("at least {limit} was required")
    };
    format!("{} is {}{range}; {demand}", check.figure, shown(value))
}

fn since_baseline(change: &Change, outcome: Outcome) -> String {
    let Change {
        figure,
        before,
        after,
        allowed_pct,
    } = change;
    let rise_pct = 100.0 * (after / before - 1.0);
    let digits = (2..MOST_DIGITS)
        .find(|&digits| significant(*before, digits) != significant(*after, digits));
    let Some(digits) = digits else {
        return format!(
            "{figure} stayed at {}; a rise of {allowed_pct}% was allowed",
            significant(*after, 3)
        );
    };
    let movement = match rise_pct {
        f64::INFINITY => "rose".into(),
        100.0.. => format!("rose {} times", significant(after / before, 2)),
        0.0.. => format!("rose {}%", apart_from(*allowed_pct, rise_pct, 2)),
        _ => format!("fell {}%", significant(-rise_pct, 2)),
    };
    let [before, after] = [before, after].map(|value| significant(*value, digits.max(3)));
    let mut words =
        format!("{figure} {movement}, from {before} to {after}; {allowed_pct}% was allowed");
    if rise_pct > *allowed_pct && outcome == Outcome::Pass {
        words += ", and the rest is within rounding";
    }
    words
}

/// With as many digits as it takes to see on which side of the limit it lies.
fn apart_from(limit: f64, value: f64, least_digits: usize) -> String {
    let is_true_to_it = |text: &String| {
        text.parse()
            .is_ok_and(|shown: f64| shown.partial_cmp(&limit) == value.partial_cmp(&limit))
    };
    let mut texts = (least_digits..MOST_DIGITS).map(|digits| significant(value, digits));
    texts
        .find(is_true_to_it)
        .unwrap_or_else(|| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_never_looks_like_its_limit() {
        assert_eq!(apart_from(0.005, 0.005_000_4, 3), "0.0050004");
        assert_eq!(apart_from(0.005, 0.004_999_6, 3), "0.0049996");
        assert_eq!(apart_from(0.005, 0.031_24, 3), "0.0312");
    }

    #[test]
    fn a_regression_is_told_as_a_change() {
        let told = |before, after| {
            let figure = "KLD".into();
            since_baseline(
                &Change {
                    figure,
                    before,
                    after,
                    allowed_pct: 10.0,
                },
                Outcome::Fail,
            )
        };
        assert_eq!(
            told(0.031, 0.101),
            "KLD rose 3.3 times, from 0.0310 to 0.101; 10% was allowed"
        );
        assert_eq!(
            told(0.1, 0.110_04),
            "KLD rose 10.04%, from 0.100 to 0.110; 10% was allowed"
        );
        assert_eq!(
            told(0.1, 0.1),
            "KLD stayed at 0.100; a rise of 10% was allowed"
        );
    }
}
