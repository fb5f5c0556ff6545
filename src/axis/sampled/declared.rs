//! The axis's figures, and where each appears.

use super::record::{Sampled, SampledPrompt, Total};
use crate::axis::{
    Bound, Column, Declared, Evidence, Figure, LimitKind, Limitable, Results, Row, Terms, kld,
};
use crate::document::{ONE_DECIMAL, THREE_DIGITS, TWO_DECIMALS, TWO_DIGITS};
use crate::stats::sequential::Scale;

pub static DECLARED: Declared = Declared {
    subject: "a server's own answers",
    figures: &[REVERSE_KLD, LOWER_BOUND, SAME_TOP, GREEDY_MATCH],
    rows: &[
        Row::new("Reverse KLD (nats)", REVERSE_KLD, THREE_DIGITS),
        Row::new(
            "  on the reference's own prompts",
            ON_SAME_PROMPT,
            THREE_DIGITS,
        ),
        Row::new(
            "A lower bound on reverse KLD (nats)",
            BOUND_ALONE,
            THREE_DIGITS,
        ),
        Row::new("Same top token in its answers (%)", SAME_TOP, TWO_DECIMALS),
        Row::new("Greedy tokens that match (%)", GREEDY_MATCH, TWO_DECIMALS),
    ],
    columns: &[
        Column::new("Reverse\nKLD", REVERSE_KLD, THREE_DIGITS),
        Column {
            is_interval: true,
            ..Column::new("Its 95%\ninterval", REVERSE_KLD, TWO_DIGITS)
        },
        Column::new("Reverse KLD\nat least", BOUND_ALONE, TWO_DIGITS),
        Column::new("Sampled\nsame top %", SAME_TOP, ONE_DECIMAL),
        Column::new("Greedy\nmatch %", GREEDY_MATCH, ONE_DECIMAL),
    ],
    limitable: &[REVERSE_KLD_LIMIT, GREEDY_MATCH_LIMIT],
    score: None,
    has_widened_score: false,
    symptom: "The sampled answers suffer most: the next-token distribution itself has moved.",
};

const REVERSE_KLD: Figure =
    Figure::estimate("reverse_kld", |results| results.sampled.ok()?.reverse_kld);

const LOWER_BOUND: Figure = Figure::estimate("reverse_kld_lower_bound", |results| {
    results.sampled.ok()?.reverse_kld_lower_bound
});

/// People are shown the bound only where there is no estimate.
const BOUND_ALONE: Figure = Figure {
    read: |results| {
        let sampled = results.sampled.ok()?;
        sampled
            .reverse_kld_lower_bound
            .filter(|_| sampled.reverse_kld.is_none())
    },
    ..LOWER_BOUND
};

const ON_SAME_PROMPT: Figure = Figure::estimate("reverse_kld_on_same_prompt", |results| {
    results.sampled.ok()?.reverse_kld_on_same_prompt
});

const SAME_TOP: Figure = Figure::estimate("sampled_same_top_pct", |results| {
    results.sampled.ok()?.same_top_pct
});

const GREEDY_MATCH: Figure = Figure::estimate("greedy_match_pct", |results| {
    results.sampled.ok()?.greedy_match_pct
});

const REVERSE_KLD_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "reverse_kld",
        flag: "max-reverse-kld",
        help: "Mean KLD along the candidate's own answers; the limit for a server",
        name: "reverse KLD",
        bound: Bound::AtMost,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| {
        let estimate = on_prompts(
            results,
            REVERSE_KLD,
            |prompt| prompt.reverse_kld,
            Scale::Logarithmic,
        );
        Vec::from_iter(estimate.or_else(|| of_lower_bound(results)))
    },
};

const GREEDY_MATCH_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "greedy_match",
        flag: "min-greedy-match",
        help: "For a server without log-probabilities: percentage of its greedy tokens that are the reference's",
        name: "greedy tokens that match (%)",
        bound: Bound::AtLeastOutOf100,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| {
        Vec::from_iter(on_prompts(
            results,
            GREEDY_MATCH,
            |prompt| prompt.greedy_match,
            Scale::Linear,
        ))
    },
};

/// What `--min-same-top` limits on a server.
pub const SAME_TOP_LIMIT: Limitable = Limitable {
    evidence: |results, _| {
        Vec::from_iter(on_prompts(
            results,
            SAME_TOP,
            |prompt| prompt.same_top,
            Scale::Linear,
        ))
    },
    ..kld::SAME_TOP_LIMIT
};

fn on_prompts(
    results: &Results,
    figure: Figure,
    total_of: fn(&SampledPrompt) -> Option<Total>,
    scale: Scale,
) -> Option<Evidence> {
    let sampled = results.sampled.ok()?;
    let prompts = sampled.per_prompt.iter().filter_map(total_of).count();
    Some(Evidence {
        withheld: withheld(sampled),
        ..Evidence::of_all((figure.read)(results)?, prompts, "prompts", scale)
    })
}

/// Why no limit on these answers may pass, if none may.
pub fn withheld(sampled: &Sampled) -> Option<String> {
    let mut flaws = sampled.flaws.iter();
    flaws
        .any(|flaw| flaw.kind.spoils_the_sample())
        .then(|| "its answers may be no fair sample".into())
}

/// A bound can fail a limit, and never pass it.
fn of_lower_bound(results: &Results) -> Option<Evidence> {
    Some(Evidence {
        is_lower_bound: true,
        withheld: Some("only a lower bound is known".into()),
        ..on_prompts(
            results,
            LOWER_BOUND,
            |prompt| prompt.reverse_kld_lower_bound,
            Scale::Logarithmic,
        )?
    })
}
