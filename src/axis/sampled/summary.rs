//! From both sides' view of each answer to the axis's figures.

use super::answers::{Answer, Exchange, Token};
use super::flaws::{self, Census, Known};
use super::record::{Flaw, FlawKind, Sampled, SampledPrompt, Total, WorstStep};
use crate::axis::protocol::wilson_pct;
use crate::disk::digest;
use crate::input::Pieces;
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use crate::wording::significant;
use anyhow::{Result, ensure};

const WORST_TOKENS: usize = 10;
const CONTEXT_TOKENS: usize = 24;

/// Only a server `is_suspect` of bending its draws or its figures.
pub fn summarise(exchanges: &[Exchange], is_suspect: bool, pieces: &Pieces) -> Result<Sampled> {
    let census = Census::of(exchanges);
    ensure!(
        census.matched + census.unmatched > 0,
        "it wrote nothing for any prompt; check the server's model and its chat template"
    );
    ensure!(
        census.matched > 0,
        "none of its tokens is one of the reference's; give -m the model that it serves"
    );
    ensure!(
        2 * census.placeholders <= census.matched,
        "{} of its {} log-probabilities are null, not finite or placeholders; see the server's log",
        census.placeholders,
        census.matched
    );
    let mut flaws = Vec::new();
    if is_suspect {
        flaws = flaws::of_server(exchanges, &census);
    }
    let known = flaws::known_despite(&flaws);
    let has_second_answers = exchanges
        .iter()
        .any(|exchange| exchange.on_same_prompt.is_some());
    let values_of = |exchange| values_of(exchange, known, has_second_answers, pieces);
    let per_prompt = Vec::from_iter(exchanges.iter().map(values_of));
    let figures = PromptFigures::of(&per_prompt);
    if let Some(flaw) = flaw_in_template(exchanges, &figures) {
        flaws.insert(0, flaw);
    }
    let estimated = if known == Known::Estimate {
        exchanges
    } else {
        &[]
    };
    Ok(Sampled {
        tokens: census.matched - census.placeholders,
        reverse_kld: figures.reverse_kld,
        reverse_kld_lower_bound: figures.lower_bound,
        reverse_kld_on_same_prompt: figures.on_same_prompt,
        same_top_pct: figures.same_top_pct,
        greedy_match_pct: figures.greedy_match_pct,
        unmatched_tokens: census.unmatched,
        placeholder_tokens: census.placeholders,
        flaws,
        kld_by_step: kld_by_step(estimated),
        worst_tokens: worst_tokens(estimated, pieces),
        per_prompt,
    })
}

/// Over the tokens that have a `value`. `None` if none has.
fn total(answer: &Answer, value: impl Fn(&Token) -> Option<f64>) -> Option<Total> {
    let values = Vec::from_iter(answer.tokens.iter().filter_map(value));
    (!values.is_empty()).then(|| Total {
        sum: values.iter().sum(),
        tokens: values.len(),
    })
}

fn values_of(
    exchange: &Exchange,
    known: Known,
    has_second_answers: bool,
    pieces: &Pieces,
) -> SampledPrompt {
    let answer = &exchange.as_served;
    let answer_tokens = Vec::from_iter(answer.sample.steps.iter().map(|drawn| drawn.token));
    let estimate =
        |answer| total(answer, |token| token.step.estimate()).filter(|_| known == Known::Estimate);
    let bound = total(answer, |token| {
        (!token.step.listed.is_empty()).then(|| token.step.lower_bound())
    });
    let greedy_match = total(answer, |token| {
        Some(f64::from(token.drawn.token == token.rescored.top))
    });
    SampledPrompt {
        id: exchange.question.prompt.id.clone(),
        prompt: exchange.question.prompt.text.clone(),
        tokens_hash: digest::of_tokens(&exchange.question.tokens),
        answer: pieces.text(&answer_tokens),
        answer_tokens,
        reverse_kld: estimate(answer),
        reverse_kld_lower_bound: bound.filter(|_| known != Known::Nothing),
        reverse_kld_on_same_prompt: estimate(exchange.cleanest()).filter(|_| has_second_answers),
        same_top: total(answer, |token| {
            Some(f64::from(token.drawn.top? == token.rescored.top))
        }),
        greedy_match: greedy_match.filter(|_| answer.sample.is_greedy),
    }
}

/// The figures that follow from the prompts' own values, and so can be checked in a saved record.
pub struct PromptFigures {
    pub reverse_kld: Option<Estimate>,
    pub lower_bound: Option<Estimate>,
    pub on_same_prompt: Option<Estimate>,
    pub same_top_pct: Option<Estimate>,
    pub greedy_match_pct: Option<Estimate>,
}

impl PromptFigures {
    pub fn of(prompts: &[SampledPrompt]) -> Self {
        let totals = |read: fn(&SampledPrompt) -> Option<Total>| {
            Vec::from_iter(prompts.iter().filter_map(read))
        };
        let divergence = |read| Some(mean_of(&totals(read))?.multiplicative());
        Self {
            reverse_kld: divergence(|prompt| prompt.reverse_kld),
            lower_bound: divergence(|prompt| prompt.reverse_kld_lower_bound),
            on_same_prompt: divergence(|prompt| prompt.reverse_kld_on_same_prompt),
            same_top_pct: rate_pct(&totals(|prompt| prompt.same_top)),
            greedy_match_pct: rate_pct(&totals(|prompt| prompt.greedy_match)),
        }
    }
}

/// Over all tokens, with the prompts as units.
fn mean_of(totals: &[Total]) -> Option<Mean> {
    let units = totals.iter().map(|total| (total.sum, total.tokens as f64));
    (!totals.is_empty()).then(|| Mean::ratio(units))
}

/// A few prompts can agree by chance, so it is never narrower than Wilson's interval over tokens.
fn rate_pct(totals: &[Total]) -> Option<Estimate> {
    let mean = mean_of(totals)?;
    let tokens = totals
        .iter()
        .map(|total| total.tokens)
        .fold(0, usize::saturating_add);
    let narrowest = wilson_pct(mean.value.clamp(0.0, 1.0), tokens);
    let by_prompts = mean.symmetric().map(|share| 100.0 * share);
    Some(
        by_prompts
            .reaching(narrowest.low(), narrowest.high())
            .with_ends_within(0.0, 100.0),
    )
}

fn flaw_in_template(exchanges: &[Exchange], figures: &PromptFigures) -> Option<Flaw> {
    let changed = exchanges
        .iter()
        .filter(|exchange| exchange.as_served.sample.has_other_prompt)
        .count();
    if changed == 0 {
        return None;
    }
    let mut text = format!(
        "its chat template is not the reference's on {changed} of {} prompts",
        exchanges.len()
    );
    match (figures.reverse_kld, figures.on_same_prompt) {
        (Some(served), Some(same)) => {
            if same.value < served.value / 2.0 {
                text += ", and that, not the weights, is most of the difference";
            }
            text += &format!(
                ": reverse KLD is {} as served, and {} on the reference's own prompts",
                significant(served.value, 3),
                significant(same.value, 3)
            );
        }
        _ => text += ", so the figures hold that difference too",
    }
    Some(Flaw {
        kind: FlawKind::OtherTemplate,
        text,
    })
}

fn kld_by_step(exchanges: &[Exchange]) -> Vec<Option<f64>> {
    let mut by_step: Vec<Vec<f64>> = Vec::new();
    for token in exchanges
        .iter()
        .flat_map(|exchange| &exchange.as_served.tokens)
    {
        by_step.resize(by_step.len().max(token.place + 1), Vec::new());
        by_step[token.place].extend(token.step.estimate());
    }
    let mean = |klds: Vec<f64>| (!klds.is_empty()).then(|| Mean::of(klds).value);
    by_step.into_iter().map(mean).collect()
}

fn worst_tokens(exchanges: &[Exchange], pieces: &Pieces) -> Vec<WorstStep> {
    let mut all = Vec::new();
    for exchange in exchanges {
        for token in &exchange.as_served.tokens {
            all.extend(token.step.estimate().map(|kld| (kld, exchange, token)));
        }
    }
    all.sort_by(|(a, ..), (b, ..)| b.total_cmp(a));
    let worst = all.into_iter().take(WORST_TOKENS);
    worst
        .map(|(kld, exchange, token)| worst_step(kld, exchange, token, pieces))
        .collect()
}

fn worst_step(kld: f64, exchange: &Exchange, token: &Token, pieces: &Pieces) -> WorstStep {
    let before =
        &exchange.as_served.sample.steps[token.place.saturating_sub(CONTEXT_TOKENS)..token.place];
    WorstStep {
        prompt: exchange.question.prompt.id.clone(),
        step: token.place,
        kld,
        context: pieces.spelled(&Vec::from_iter(before.iter().map(|drawn| drawn.token))),
        drawn: pieces.spelled(&[token.drawn.token]),
        probability_pct: token.drawn.log_prob.map(|log_prob| 100.0 * log_prob.exp()),
        probability_reference_pct: 100.0 * token.rescored.of_drawn.exp(),
        reference_top: pieces.spelled(&[token.rescored.top]),
    }
}
