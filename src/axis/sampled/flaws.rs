//! What is wrong with a server's answers, and which figures that still leaves.

use super::answers::{Exchange, Token};
use super::record::{Flaw, FlawKind};
use crate::backend::Sample;
use crate::stats::reverse::{self, Step};
use crate::wording::count;

/// Leaving out more than this share of the tokens could bend the mean.
const MOST_PLACEHOLDER_SHARE: f64 = 0.01;
const MOST_UNMATCHED_SHARE: f64 = 0.1;
/// The same tokenizer gives none at all.
const MOST_FOREIGN_SHARE: f64 = 0.01;
/// Shorter answers hardly get past what the prompt dictates.
const LEAST_MEAN_TOKENS: usize = 3;
const MOST_EMPTY_SHARE: f64 = 0.1;

/// What can be said of reverse KLD, from the most to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Known {
    Estimate,
    LowerBound,
    Nothing,
}

impl FlawKind {
    /// Whether the tokens that were scored may be unlike the server's answers as a whole.
    pub fn spoils_the_sample(self) -> bool {
        matches!(
            self,
            Self::OtherTokenizer
                | Self::MissingTokens
                | Self::UnmatchedTokens
                | Self::Placeholders
                | Self::ShortAnswers
                | Self::NoAlternatives
        )
    }

    fn leaves(self) -> Known {
        match self {
            Self::OtherTemplate | Self::NoAlternatives => Known::Estimate,
            Self::TruncatedSampling
            | Self::OtherTemperature
            | Self::Placeholders
            | Self::UnmatchedTokens
            | Self::ShortAnswers => Known::LowerBound,
            Self::OtherTokenizer
            | Self::MissingTokens
            | Self::NoLogProbs
            | Self::TemperedFigures
            | Self::RenormalisedFigures => Known::Nothing,
        }
    }
}

pub fn known_despite(flaws: &[Flaw]) -> Known {
    let left = flaws.iter().map(|flaw| flaw.kind.leaves());
    left.max().unwrap_or(Known::Estimate)
}

/// Counts over all answers as they were served.
pub struct Census {
    pub matched: usize,
    pub unmatched: usize,
    pub placeholders: usize,
    foreign: usize,
    pub is_greedy: bool,
}

impl Census {
    pub fn of(exchanges: &[Exchange]) -> Self {
        let answers = || exchanges.iter().map(|exchange| &exchange.as_served);
        let total =
            |count_of: fn(&Sample) -> usize| answers().map(|answer| count_of(answer.sample)).sum();
        let tokens = || answers().flat_map(|answer| &answer.tokens);
        let is_greedy = answers().any(|answer| answer.sample.is_greedy);
        let is_placeholder = |token: &&Token| !is_greedy && token.step.estimate().is_none();
        Self {
            matched: tokens().count(),
            unmatched: total(|sample| sample.unmatched),
            placeholders: tokens().filter(is_placeholder).count(),
            foreign: total(|sample| sample.foreign),
            is_greedy,
        }
    }

    fn all(&self) -> usize {
        self.matched + self.unmatched
    }

    fn exceeds(&self, tokens: usize, share: f64) -> bool {
        tokens as f64 > share * self.all() as f64
    }
}

fn flaw(kind: FlawKind, text: impl Into<String>) -> Flaw {
    Flaw {
        kind,
        text: text.into(),
    }
}

/// All but the template's, which takes the figures to put into words.
pub fn of_server(exchanges: &[Exchange], census: &Census) -> Vec<Flaw> {
    if census.is_greedy {
        let text = "it gives no log-probabilities, so only the match rate of its greedy text is known; limit \
                    that with --min-greedy-match";
        let mut flaws = vec![flaw(FlawKind::NoLogProbs, text)];
        flaws.extend(in_answers(exchanges, census));
        return flaws;
    }
    let tokens = exchanges
        .iter()
        .flat_map(|exchange| &exchange.cleanest().tokens);
    let steps = Vec::from_iter(tokens.map(|token| &token.step));
    let mut flaws = in_tokens(census);
    flaws.extend(in_answers(exchanges, census));
    flaws.extend(in_figures(&steps).or_else(|| in_draws(&steps)));
    flaws
}

fn in_answers(exchanges: &[Exchange], census: &Census) -> Option<Flaw> {
    let samples = || exchanges.iter().map(|exchange| exchange.as_served.sample);
    let answers = count(exchanges.len(), "answer");
    let incomplete = samples().filter(|sample| sample.lacks_tokens).count();
    if incomplete > 0 {
        let text = format!(
            "in {incomplete} of its {answers} it wrote more tokens than it tells of, as when it takes \
             the markers of reasoning out; use --raw, or switch its reasoning off"
        );
        return Some(flaw(FlawKind::MissingTokens, text));
    }
    let empty = samples()
        .filter(|sample| sample.steps.is_empty() && sample.unmatched == 0)
        .count();
    let are_short = census.all() < LEAST_MEAN_TOKENS * exchanges.len()
        || empty as f64 > MOST_EMPTY_SHARE * exchanges.len() as f64;
    let text = format!(
        "its {answers} have only {} in all, and {empty} are empty; check its limits, and --n-predict",
        count(census.all(), "token")
    );
    are_short.then(|| flaw(FlawKind::ShortAnswers, text))
}

fn in_tokens(census: &Census) -> Vec<Flaw> {
    let all = count(census.all(), "token");
    let mut flaws = Vec::new();
    if census.exceeds(census.foreign, MOST_FOREIGN_SHARE) {
        let text = format!(
            "its tokenizer is not the reference's: {} of its {all} are none of that vocabulary's; give -m the \
             model that it serves",
            census.foreign
        );
        flaws.push(flaw(FlawKind::OtherTokenizer, text));
    } else if census.exceeds(census.unmatched, MOST_UNMATCHED_SHARE) {
        let text = format!(
            "{} of its {all} could not be matched, since it does not tell parts of a character apart; try \
             prompts in another script",
            census.unmatched
        );
        flaws.push(flaw(FlawKind::UnmatchedTokens, text));
    }
    if census.exceeds(census.placeholders, MOST_PLACEHOLDER_SHARE) {
        let text = format!(
            "{} of its {all} have a placeholder for their log-probability; switch off any draft model",
            census.placeholders
        );
        flaws.push(flaw(FlawKind::Placeholders, text));
    }
    flaws
}

fn in_figures(steps: &[&Step]) -> Option<Flaw> {
    if steps.iter().all(|step| step.listed.is_empty()) {
        let text = "it lists no alternatives, so the same top token is not known, and truncated sampling could \
                    not be ruled out";
        return Some(flaw(FlawKind::NoAlternatives, text));
    }
    if let Some(temperature) = reverse::temperature_of_figures(steps) {
        let text = format!(
            "its log-probabilities are those after a temperature of about {temperature:.2}, and not the \
             model's own; let it take the request's temperature"
        );
        return Some(flaw(FlawKind::TemperedFigures, text));
    }
    let text = "its log-probabilities are those after top-k, top-p or min-p, and not the model's own; switch \
                those off on the server";
    reverse::are_figures_renormalised(steps).then(|| flaw(FlawKind::RenormalisedFigures, text))
}

fn in_draws(steps: &[&Step]) -> Option<Flaw> {
    let unlikely = reverse::unlikely_draws(steps);
    if unlikely.is_beyond_chance() && (unlikely.seen as f64) < unlikely.expected {
        let text = format!(
            "its sampling is truncated or too cold: it drew {} where its own figures promise {:.0}; switch off \
             top-k, top-p and min-p on the server",
            count(unlikely.seen, "unlikely token"),
            unlikely.expected
        );
        return Some(flaw(FlawKind::TruncatedSampling, text));
    }
    let top = reverse::top_draws(steps);
    let text = format!(
        "it does not draw at temperature 1: it took its likeliest token {} where its own figures promise \
         {:.0}; let it take the request's temperature, with no penalties",
        count(top.seen, "time"),
        top.expected
    );
    (top.is_beyond_chance() || unlikely.is_beyond_chance())
        .then(|| flaw(FlawKind::OtherTemperature, text))
}
