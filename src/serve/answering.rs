//! The model's side of the server: a job's prompts in, its updates out.

use super::echo::Echo;
use super::job::{Job, Update};
use super::refusal::STOPPING;
use super::request::{Prompt, Request};
use super::status::SharedStatus;
use crate::generate::profile::Profile;
use crate::generate::{ConversationSetup, Engine, Event, Generated, tokenize_prompt};
use crate::input::template::Template;
use crate::interrupt;
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Result, anyhow, ensure};

/// Rows of logits in one batch, when a prompt's own tokens are scored.
const SCORED_AT_ONCE: usize = 32;
/// No token is longer on average, so more text cannot fit the context and is not tokenized.
const MOST_BYTES_PER_TOKEN: usize = 32;

/// The loaded model, which answers one job at a time.
pub struct Answerer {
    engine: Engine,
    /// The chat template, or why the model has none. Without one it can still complete text.
    template: Result<Template>,
    profile: Option<Profile>,
}

impl Answerer {
    pub fn open(
        file: &ModelFile,
        variant: &Variant,
        setup: &ConversationSetup,
        context_tokens: usize,
        threads: usize,
    ) -> Result<Self> {
        let engine = Engine::open(file, variant, context_tokens, SCORED_AT_ONCE, threads)?;
        let template = match setup.template(file, engine.vocab()) {
            Err(error) if !setup.only_lacks_template(&error) => return Err(error),
            template_or_cause => template_or_cause,
        };
        let profile = setup.profile(file, variant)?;
        Ok(Self {
            engine,
            template,
            profile,
        })
    }

    /// Answers each choice of the job in turn, until one fails or the client leaves.
    pub fn answer(&mut self, job: &Job, status: &SharedStatus) {
        let prompts = match self.tokenize_all(&job.request) {
            Ok(prompts) => prompts,
            Err(error) => {
                job.send(Update::Refused(format!("{error:#}")));
                return;
            }
        };
        job.send(Update::Accepted);
        for choice in 0..job.request.total_choices() {
            let generated = match self.answer_choice(job, &prompts, choice) {
                Ok(generated) => Box::new(generated),
                Err(error) => {
                    job.send(Update::Failed(describe_failure(&error)));
                    return;
                }
            };
            status.count(job, &generated);
            if !job.send(Update::Done { choice, generated }) {
                return;
            }
        }
    }

    /// The tokens of each prompt, all checked before any is answered.
    fn tokenize_all(&self, request: &Request) -> Result<Vec<Vec<u32>>> {
        let mut prompts = Vec::new();
        for prompt in &request.prompts {
            let tokens = self.tokenize(prompt, request)?;
            self.engine.check_prompt(&tokens)?;
            prompts.push(tokens);
        }
        Ok(prompts)
    }

    fn tokenize(&self, prompt: &Prompt, request: &Request) -> Result<Vec<u32>> {
        match prompt {
            Prompt::Tokens(tokens) => Ok(tokens.clone()),
            Prompt::Text(text) => self.tokenize_text(text),
            Prompt::Messages(conversation) => {
                let template = self.template.as_ref().map_err(|why| anyhow!("{why:#}"))?;
                let text = template.prompt_with(conversation, &request.template_variables)?;
                self.tokenize_text(&text)
            }
        }
    }

    fn tokenize_text(&self, text: &str) -> Result<Vec<u32>> {
        let room = self.engine.context_tokens();
        ensure!(
            text.len() <= room * MOST_BYTES_PER_TOKEN,
            "the prompt is far longer than the context of {room} tokens; shorten it"
        );
        tokenize_prompt(text, self.engine.vocab())
    }

    /// Generates one choice, and sends its text and tokens as they come.
    fn answer_choice(
        &mut self,
        job: &Job,
        prompts: &[Vec<u32>],
        choice: usize,
    ) -> Result<Generated> {
        let request = &job.request;
        let prompt_index = choice / request.choices_per_prompt;
        let prompt = &prompts[prompt_index];
        // The choices for one prompt differ only in their seeds.
        let seed_offset = (choice % request.choices_per_prompt) as u64;
        let mut options = request.options.clone();
        options.sampling.seed = options.sampling.seed.wrapping_add(seed_offset);

        self.warm_experts(request, prompt)?;
        let mut echo = if options.score_prompt {
            Echo::of(&request.prompts[prompt_index], prompt, self.engine.vocab())
        } else {
            Echo::none()
        };
        let mut emit = |event: Event| forward(event, job, choice, &mut echo);
        let generated = self.engine.generate(prompt, &options, &mut emit)?;
        // A prompt that was held whole, with no token asked for, gives no event.
        if let Some(text) = echo.take_text() {
            job.send(Update::Text { choice, text });
        }
        Ok(generated)
    }

    /// With a profile, reads the experts of the request's topic ahead.
    fn warm_experts(&self, request: &Request, prompt: &[u32]) -> Result<()> {
        let Some(profile) = &self.profile else {
            return Ok(());
        };
        let prompt_text = self.engine.vocab().text(prompt);
        let query = request.last_message().unwrap_or(&prompt_text);
        profile.warm(&self.engine, query)?;
        Ok(())
    }
}

/// Passes an event of the engine on to the client. Returns whether to go on generating.
fn forward(event: Event, job: &Job, choice: usize, echo: &mut Echo) -> bool {
    match event {
        Event::Token(token) => match echo.trim_added(token) {
            Some(token) => job.send(Update::Token(token)),
            None => true,
        },
        Event::Text(piece) => {
            let text = echo.take_text().unwrap_or_default() + piece;
            if text.is_empty() {
                !job.is_abandoned()
            } else {
                job.send(Update::Text { choice, text })
            }
        }
    }
}

fn describe_failure(error: &anyhow::Error) -> String {
    if interrupt::raised() {
        STOPPING.into()
    } else {
        format!("{error:#}")
    }
}
