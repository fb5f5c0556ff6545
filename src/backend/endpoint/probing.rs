//! Finds out what a server can do by trying it, and whether it reads prompts as the reference does.

use super::asking::{Ask, Prompt, Session};
use super::client::{Received, Refused, unless_refused};
use super::matching::Matcher;
use super::reply::{Reply, Told};
use crate::backend::{Engine, Route};
use crate::failure::Unsupported;
use crate::input::Question;
use crate::input::conversation::{Conversation, Message};
use crate::llama::Vocab;
use crate::wording::{common_start, printable, shortened};
use anyhow::{Result, bail};
use serde_json::Value;

/// The most requests that probing takes, retries aside.
pub const MOST_REQUESTS: usize = 20;
/// Tokenizers differ most on digits, runs of spaces, contractions and other scripts.
const TEST_TEXT: &str =
    "It's 1234567.89 o'clock.\n\n  def f(x):\n    return x_1  # naïve 日本語\nThe end of";
const PLAIN_TEXT: &str = "The quick brown fox jumps over the lazy dog";
const MLX_ALTERNATIVES: usize = 11;
/// Caps that engines have, from the highest.
const USUAL_ALTERNATIVES: [usize; 3] = [20, 5, 0];
/// Two predictions after the same tokens differ by far less than this much probability.
const MOST_SHIFT_BY_ROUNDING: f64 = 0.15;
const QUOTED_CHARACTERS: usize = 60;
const QUOTED_LIST_CHARACTERS: usize = 200;

pub struct Prober<'a> {
    pub session: &'a mut Session,
    pub vocab: Vocab<'a>,
    pub warnings: Vec<String>,
}

impl Prober<'_> {
    /// Fills in the session's server. `chats` are the run's questions that go through a template.
    pub fn probe(&mut self, served_model: Option<&str>, chats: &[&Question]) -> Result<()> {
        self.find_engine_and_model(served_model)?;
        let greeting = Conversation::of([Message::user("Hello")]);
        let chat = self.find_route(Prompt::Chat(&greeting));
        if chat.as_ref().is_err_and(|error| !error.is::<Refused>()) {
            return chat.map(drop);
        }
        self.session.server.completions =
            unless_refused(self.find_route(Prompt::Text(PLAIN_TEXT)))?;
        self.session.server.chat = match self.session.server.completions {
            Some(_) => chat.ok(),
            None => Some(chat?),
        };

        self.compare_tokenizers()?;
        self.session.server.scores_prompts = self.scores_prompts()?;
        let has_tools = |question: &&&Question| question.prompt.conversation().tools.is_some();
        if let Some(question) = chats.iter().find(has_tools) {
            self.try_tools(question)?;
        }
        let first_chat = chats
            .iter()
            .find(|question| super::chat_for(question, &self.session.server).is_some());
        match first_chat {
            Some(question) => self.compare_templates(question)?,
            None if self.session.server.chat.is_none() && !chats.is_empty() => self.warnings.push(
                "it answers no conversations, so it is given the reference's rendering of each prompt".into(),
            ),
            None => {}
        }
        Ok(())
    }

    fn find_engine_and_model(&mut self, named: Option<&str>) -> Result<()> {
        let client = &self.session.client;
        let listing = unless_refused(client.get(&client.route("/models")))?;
        let mut engine = listing.as_ref().map_or(Engine::Other, engine_of);
        let models = listing
            .as_ref()
            .and_then(|listing| listing.json["data"].as_array());
        let listed = Vec::from_iter(
            models
                .into_iter()
                .flatten()
                .filter_map(|model| model["id"].as_str()),
        );
        // Ollama gives a model's namespace as its owner, which may be anything.
        if engine == Engine::Other && listed.iter().any(|id| id.contains(':')) {
            let version = client.get(&client.own_route("/api/version"));
            if version.is_ok_and(|version| version.json["version"].is_string()) {
                engine = Engine::Ollama;
            }
        }
        let in_words = printable(&shortened(&listed.join(", "), QUOTED_LIST_CHARACTERS));
        let is_listed = |name: &str| {
            listed
                .iter()
                .any(|id| *id == name || id.strip_suffix(":latest") == Some(name))
        };

        let model = match (named, &listed[..]) {
            (Some(name), [_, ..]) if !is_listed(name) => {
                self.warnings.push(format!(
                    "it does not list {name}, and may answer with another model: {in_words}"
                ));
                Some(name)
            }
            (Some(name), _) => Some(name),
            // It lists all that it could load, and has one loaded.
            (None, _) if engine == Engine::MlxLm => None,
            (None, []) => None,
            (None, [only]) => Some(*only),
            (None, _) => bail!(Unsupported(format!(
                "it serves several models; add served-model= with one of {in_words}"
            ))),
        };
        self.session.server.engine = engine;
        self.session.server.model = model.map(String::from);
        Ok(())
    }

    fn one_token(&self, prompt: Prompt, route: Route) -> Result<Reply> {
        self.session.ask(Ask {
            prompt,
            most_tokens: 1,
            seed: Some(1),
            route,
        })
    }

    fn find_route(&self, prompt: Prompt) -> Result<Route> {
        let mut route = Route {
            alternatives: None,
            takes_sampler_settings: true,
        };
        if unless_refused(self.one_token(prompt, route))?.is_none() {
            route.takes_sampler_settings = false;
            self.one_token(prompt, route)?;
        }
        let counts = match self.session.server.engine {
            Engine::MlxLm => &[MLX_ALTERNATIVES][..],
            _ => &USUAL_ALTERNATIVES,
        };
        for &count in counts {
            let trial = Route {
                alternatives: Some(count),
                ..route
            };
            let Some(reply) = unless_refused(self.one_token(prompt, trial))? else {
                continue;
            };
            // An answer that ends at once shows nothing either way.
            let given = match reply.tokens.first() {
                Some(token) => Some(token.alternatives.len().min(count)),
                None => (reply.ended && reply.text.is_empty()).then_some(count),
            };
            return Ok(Route {
                alternatives: given,
                ..route
            });
        }
        Ok(route)
    }

    fn compare_tokenizers(&mut self) -> Result<()> {
        let Some(route) = self.session.server.completions else {
            return Ok(());
        };
        let plain = Route {
            alternatives: None,
            ..route
        };
        let Some(theirs) = self
            .one_token(Prompt::Text(TEST_TEXT), plain)?
            .prompt_tokens
        else {
            return Ok(());
        };
        let ours = self.vocab.prompt(TEST_TEXT)?.len();
        self.session.server.has_same_tokenizer = Some(theirs == ours);
        if theirs != ours {
            self.warnings.push(format!(
                "it tokenizes otherwise than the reference: a test text has {theirs} tokens there \
                 and {ours} here, so the tokenizer, and not only the weights, is part of any difference"
            ));
        }
        Ok(())
    }

    /// It must also spell our tokens as we do, or their ids mean other text there.
    fn scores_prompts(&self) -> Result<bool> {
        let server = &self.session.server;
        let has_no_echo = matches!(
            server.engine,
            Engine::LlamaServer | Engine::Ollama | Engine::MlxLm
        );
        if has_no_echo || server.completions.is_none() {
            return Ok(false);
        }
        let tokens = self.vocab.prompt(PLAIN_TEXT)?;
        let Some(reply) = unless_refused(self.session.echo(&tokens))? else {
            return Ok(false);
        };
        let matcher = Matcher::new(self.vocab);
        let is_ours = |(told, &token): (&Told, &u32)| {
            told.log_prob.is_some() && matcher.token_of(told) == Some(token)
        };
        // SentencePiece's first word loses its space when it is spelled.
        let mut later = reply.tokens.iter().zip(&tokens).skip(2);
        Ok(reply.tokens.len() >= tokens.len() && later.all(is_ours))
    }

    fn try_tools(&mut self, question: &Question) -> Result<()> {
        let Some(route) = self.session.server.chat else {
            return Ok(());
        };
        let plain = Route {
            alternatives: None,
            ..route
        };
        let reply = self.one_token(Prompt::Chat(&question.prompt.conversation()), plain);
        let takes_tools = unless_refused(reply)?.is_some();
        self.session.server.takes_tools = Some(takes_tools);
        if !takes_tools {
            self.warnings.push(
                "it refuses tools, so prompts that have some are given as the reference renders \
                 them, and refract reads their calls"
                    .into(),
            );
        }
        Ok(())
    }

    fn compare_templates(&mut self, question: &Question) -> Result<()> {
        let conversation = question.prompt.conversation();
        let comparison = match unless_refused(self.session.rendering(&conversation))?.flatten() {
            Some(theirs) => compare_texts(self.vocab.without_opening(&theirs), &question.rendered),
            None => self.compare_effects(question, &conversation)?,
        };
        self.session.server.has_same_template = match comparison {
            Comparison::Same => Some(true),
            Comparison::Unknown => None,
            Comparison::Different(evidence) => {
                self.warnings.push(format!(
                    "its chat template is not the reference's: {evidence}; fix the server's, or \
                     give the same one to --chat-template"
                ));
                Some(false)
            }
        };
        Ok(())
    }

    /// Holds a conversation against our rendering of it, both on the server if it takes text.
    fn compare_effects(
        &self,
        question: &Question,
        conversation: &Conversation,
    ) -> Result<Comparison> {
        let server = &self.session.server;
        let as_chat =
            self.one_token(Prompt::Chat(conversation), server.chat.unwrap_or_default())?;
        let mut as_text = None;
        if let Some(route) = server.completions {
            as_text = Some(self.one_token(Prompt::Text(&question.rendered), route)?);
        }
        let ours = as_text
            .as_ref()
            .and_then(|reply| reply.prompt_tokens)
            .unwrap_or(question.tokens.len());
        // An opening token may be added to text, and be in the template already.
        let is_ours = |count: usize| count == ours || count == question.tokens.len();
        if let Some(theirs) = as_chat.prompt_tokens.filter(|&theirs| !is_ours(theirs)) {
            return Ok(Comparison::Different(format!(
                "the first prompt has {theirs} tokens by it, and {ours} by the reference's"
            )));
        }
        let is_comparable = as_chat.prompt_tokens.is_none_or(|theirs| theirs == ours);
        let shift = as_text
            .filter(|_| is_comparable)
            .and_then(|as_text| self.shift_between(&as_chat, &as_text));
        Ok(match shift {
            Some(shift) if shift > MOST_SHIFT_BY_ROUNDING => Comparison::Different(
                "the first prompt gets another prediction as a conversation than as the reference renders it".into(),
            ),
            Some(_) => Comparison::Same,
            None => Comparison::Unknown,
        })
    }

    /// How much probability surely lies on other tokens in one reply's first step than in the other's.
    fn shift_between(&self, first: &Reply, second: &Reply) -> Option<f64> {
        let matcher = Matcher::new(self.vocab);
        let probabilities = |reply: &Reply| {
            let alternatives = reply.tokens.first()?.alternatives.iter();
            let known = alternatives
                .filter_map(|told| Some((matcher.token_of(told)?, told.log_prob?.exp())));
            Some(Vec::from_iter(known)).filter(|known| !known.is_empty())
        };
        let second = probabilities(second)?;
        let least = second.iter().map(|(_, share)| *share).fold(1.0, f64::min);
        let lost = |(token, share): (u32, f64)| {
            let there = second.iter().find(|(other, _)| *other == token);
            (share - there.map_or(least, |(_, share)| *share)).max(0.0)
        };
        Some(probabilities(first)?.into_iter().map(lost).sum())
    }
}

enum Comparison {
    Same,
    /// With what shows it.
    Different(String),
    Unknown,
}

fn compare_texts(theirs: &str, ours: &str) -> Comparison {
    if theirs == ours {
        return Comparison::Same;
    }
    let shared = common_start(theirs, ours).len();
    let rest = |text: &str| printable(&shortened(&text[shared..], QUOTED_CHARACTERS));
    Comparison::Different(format!(
        "it writes \"{}\" where that has \"{}\"",
        rest(theirs),
        rest(ours)
    ))
}

pub fn engine_of(listing: &Received) -> Engine {
    match &listing.json["data"][0]["owned_by"] {
        Value::String(owner) if owner == "llamacpp" => Engine::LlamaServer,
        Value::String(owner) if owner == "vllm" => Engine::Vllm,
        Value::String(owner) if owner == "sglang" => Engine::Sglang,
        // It is the one engine that runs on Python's own server.
        Value::Null if listing.software.starts_with("BaseHTTP/") => Engine::MlxLm,
        _ => Engine::Other,
    }
}
