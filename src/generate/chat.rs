//! A conversation with a model, which forgets its oldest turns when the context is full.

use super::profile::Profile;
use super::{
    ConversationSetup, Engine, Generated, Options, default_context, tokenize_prompt,
    warn_if_past_training,
};
use crate::input::conversation::{Conversation, Message};
use crate::input::omissions;
use crate::input::template::Template;
use crate::llama::pager::Policy;
use crate::llama::{Model, Shape, Vocab};
use crate::model::ModelFile;
use crate::notice;
use crate::spec::Variant;
use anyhow::{Result, ensure};

/// What a [`Session`] is opened with.
pub struct Settings<'a> {
    pub setup: ConversationSetup,
    pub options: Options,
    pub system_message: Option<&'a str>,
    /// Whether questions go to the model as they are, without the chat template.
    pub raw: bool,
    /// `None` leaves the choice to the session.
    pub context_tokens: Option<usize>,
    /// The question, if only one will be asked. The context then needs room for no more.
    pub only_question: Option<&'a str>,
    pub cache_policy: Option<Policy>,
    pub threads: usize,
}

impl Settings<'_> {
    fn choose_context(&self, history: &History, vocab: Vocab, default: usize) -> Result<usize> {
        if let Some(tokens) = self.context_tokens {
            return Ok(tokens);
        }
        if let Some(question) = self.only_question
            && let Some(answer_tokens) = self.options.max_tokens
        {
            let prompt = history.prompt_for(question, vocab)?;
            return Ok(prompt.len() + answer_tokens);
        }
        Ok(default)
    }
}

/// A loaded model, and what has been said to it so far.
pub struct Session {
    engine: Engine,
    history: History,
    profile: Option<Profile>,
    options: Options,
}

impl Session {
    /// Loads the model, and starts a conversation in which nothing has been asked yet.
    pub fn open(file: &ModelFile, variant: &Variant, settings: Settings) -> Result<Self> {
        let is_paged = variant.placement.ram.is_some();
        ensure!(
            settings.cache_policy.is_none() || is_paged,
            "--cache-policy has no effect without --ram"
        );
        let profile = settings.setup.profile(file, variant)?;
        let model = Model::open(file, variant)?;
        let template = if settings.raw {
            None
        } else {
            Some(settings.setup.template(file, model.vocab())?)
        };
        let history = History::new(settings.system_message, template);
        history.warn_of_omissions()?;

        let default = default_context(file, variant);
        let context_tokens = settings.choose_context(&history, model.vocab(), default)?;
        warn_if_past_training(file, context_tokens);
        let shape = Shape::single(context_tokens, 1, settings.threads);
        let engine = Engine::on(&model, variant, shape)?;
        if let (Some(pager), Some(policy)) = (model.pager(), settings.cache_policy) {
            pager.borrow_mut().set_policy(policy);
        }
        Ok(Self {
            engine,
            history,
            profile,
            options: settings.options,
        })
    }

    /// Takes one turn. `answer` is given the prompt to run the engine on, so that the caller can
    /// show the text as it comes. The turn is remembered only if `answer` succeeds.
    pub fn ask(
        &mut self,
        question: &str,
        answer: impl FnOnce(&mut Engine, &[u32], &Options) -> Result<Generated>,
    ) -> Result<()> {
        let prompt = self.prompt_that_fits(question)?;
        self.engine.check_prompt(&prompt)?;
        if let Some(profile) = &self.profile {
            let route = profile.warm(&self.engine, question)?;
            notice::note(format!(
                "[topic: {}, confidence {:.2}]",
                route.topic, route.confidence
            ));
        }
        let generated = answer(&mut self.engine, &prompt, &self.options)?;
        self.history.turns.push(Turn {
            question: Message::user(question),
            answer: Message::assistant(generated.text),
        });
        Ok(())
    }

    /// Forgets every turn. The system message stays.
    pub fn clear(&mut self) {
        self.history.turns.clear();
    }

    /// Forgets the oldest turns until there is room to answer.
    fn prompt_that_fits(&mut self, question: &str) -> Result<Vec<u32>> {
        let room = self.engine.context_tokens();
        let answer_room = self.options.max_tokens.unwrap_or(room).min(room / 2);
        loop {
            let prompt = self.history.prompt_for(question, self.engine.vocab())?;
            if prompt.len() + answer_room <= room || self.history.turns.is_empty() {
                return Ok(prompt);
            }
            self.history.turns.remove(0);
            notice::note("[the oldest turn no longer fits the context, and was dropped]");
        }
    }
}

struct Turn {
    question: Message,
    answer: Message,
}

/// What has been said so far, and the template that makes a prompt of it.
struct History {
    system: Option<Message>,
    /// Oldest first.
    turns: Vec<Turn>,
    /// Without one, the prompt is the question alone.
    template: Option<Template>,
}

impl History {
    fn new(system_message: Option<&str>, template: Option<Template>) -> Self {
        Self {
            system: system_message.map(|text| Message::new("system", text)),
            turns: Vec::new(),
            template,
        }
    }

    /// Warns of whatever the template would silently leave out, such as the system message.
    fn warn_of_omissions(&self) -> Result<()> {
        let Some(template) = &self.template else {
            return Ok(());
        };
        let trial = self.with_question("Hello");
        for omission in omissions::find(template, &trial, Template::prompt)? {
            notice::warn(format!(
                "{omission} is missing from what the chat template renders"
            ));
        }
        Ok(())
    }

    fn with_question(&self, question: &str) -> Conversation {
        let mut messages = Vec::new();
        if let Some(system) = &self.system {
            messages.push(system.clone());
        }
        for turn in &self.turns {
            messages.push(turn.question.clone());
            messages.push(turn.answer.clone());
        }
        messages.push(Message::user(question));
        Conversation::of(messages)
    }

    /// The tokens that ask `question` next.
    fn prompt_for(&self, question: &str, vocab: Vocab) -> Result<Vec<u32>> {
        let text = match &self.template {
            Some(template) => template.prompt(&self.with_question(question))?,
            None => question.into(),
        };
        tokenize_prompt(&text, vocab)
    }
}
