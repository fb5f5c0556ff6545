//! Draws each task's items, and tokenizes them.

use super::{Key, Task, TaskItem};
use crate::axis::preparation::Preparation;
use crate::axis::prompts;
use crate::backend::Stem;
use crate::disk::digest;
use crate::input::conversation::{Conversation, Message};
use crate::input::omissions::{self, Omission, OmissionCounts};
use crate::input::prompts::Prompt;
use crate::input::tasks::embedded::{self, Embedded};
use crate::input::tasks::{Body, Choice, ChoiceOption, Item, TaskFile, TaskSource, Written};
use crate::input::template::{AnswerForm, Template};
use crate::llama::Vocab;
use crate::wording::count;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::collections::HashSet;

pub(super) fn prepare(preparation: &mut Preparation) -> Result<()> {
    if let Some(template) = preparation.template {
        preparation.material.tasks.form = AnswerForm::learn(template)?;
    }
    for file in files(preparation) {
        preparation.host.announce(&file.source);
        let task = task_of(file, preparation)?;
        add_unless_repeated(task, preparation);
    }
    Ok(())
}

/// With the embedded tasks made.
fn files(preparation: &Preparation) -> Vec<TaskFile> {
    let settings = preparation.settings;
    let count = settings
        .of_axes
        .task
        .items
        .unwrap_or(embedded::DEFAULT_ITEMS);
    let make = |kind: &Embedded| kind.make(count, settings.seed);
    match &preparation.inputs.of_axes.tasks[..] {
        [] => Embedded::all().iter().map(make).collect(),
        sources => sources
            .iter()
            .map(|source| match source {
                TaskSource::File(file) => file.clone(),
                TaskSource::Embedded(kind) => make(kind),
            })
            .collect(),
    }
}

/// Checks and rows go by a task's name, so no two may share one.
fn add_unless_repeated(mut task: Task, preparation: &mut Preparation) {
    let tasks = &mut preparation.material.tasks.tasks;
    if let Some(same) = tasks.iter().find(|other| other.sha256 == task.sha256) {
        let warning = format!(
            "{} has the very items of {}, and counts once",
            task.source, same.source
        );
        preparation.warnings.push(warning);
        return;
    }
    if tasks.iter().any(|other| other.name == task.name) {
        task.name = format!("{} ({})", task.name, tasks.len() + 1);
    }
    tasks.push(task);
}

fn task_of(file: TaskFile, preparation: &mut Preparation) -> Result<Task> {
    let mut items = distinct_items(&file, preparation.warnings);
    let sha256 = digest::of_value(&Vec::from_iter(items.iter().map(|item| &item.body)));
    let held = items.len();

    // An item keeps its turn when others are added to the file, so that baselines still pair.
    // Embedded items are random as they come.
    if file.source != embedded::EMBEDDED {
        let seed = preparation.settings.seed;
        items.sort_by_cached_key(|item| digest::of_value(&(seed, item.body.identity())));
    }
    if let Some(wanted) = preparation.settings.of_axes.task.items {
        items.truncate(wanted);
        if wanted > held {
            let warning = format!(
                "{} has only {}; all of them run",
                file.name,
                count(held, "item")
            );
            preparation.warnings.push(warning);
        }
    }

    let mut tokenizer = ItemTokenizer {
        preparation,
        tools_described: 0,
        omitted: OmissionCounts::default(),
        has_unused_context: false,
    };
    let mut tokenized = Vec::new();
    for item in items {
        tokenized.push(
            tokenizer
                .item(item)
                .with_context(|| item.location.clone())?,
        );
    }
    let warnings = tokenizer.warnings(&file, tokenized.len());
    preparation.warnings.extend(warnings);
    Ok(Task {
        name: file.name,
        source: file.source,
        sha256,
        held,
        items: tokenized,
    })
}

fn distinct_items<'a>(file: &'a TaskFile, warnings: &mut Vec<String>) -> Vec<&'a Item> {
    let mut seen = HashSet::new();
    let (firsts, repeats): (Vec<_>, Vec<_>) = file
        .items
        .iter()
        .partition(|item| seen.insert(item.body.identity()));
    if let Some(first_repeat) = repeats.first() {
        warnings.push(format!(
            "{} of {} items repeat an earlier one, first at {}; identical items count once",
            repeats.len(),
            file.items.len(),
            first_repeat.location
        ));
    }
    firsts
}

struct ItemTokenizer<'a, 'b> {
    preparation: &'a Preparation<'b>,
    /// The items whose tools had to be put into their text.
    tools_described: usize,
    omitted: OmissionCounts,
    /// Whether, with no template, an item has more than the one message that is given.
    has_unused_context: bool,
}

impl ItemTokenizer<'_, '_> {
    fn warnings(&self, file: &TaskFile, items: usize) -> Vec<String> {
        let name = &file.name;
        let mut warnings = self.omitted.warnings(items, &format!("items of {name}"));
        if self.tools_described > 0 && file.source != embedded::EMBEDDED {
            warnings.push(format!(
                "{name}: no chat template shows its tools, so each question lists them, and asks \
                 for the call as JSON"
            ));
        }
        if self.has_unused_context {
            warnings.push(format!(
                "{name}: --raw gives only the user's last message, so `system` and other \
                 `messages` are ignored"
            ));
        }
        warnings
    }

    fn item(&mut self, item: &Item) -> Result<TaskItem> {
        let tokenized = match &item.body {
            Body::Choice(choice) => self.choice(item, choice)?,
            Body::Written(written) => self.written(item, written)?,
        };
        self.check_fits(&tokenized)?;
        Ok(tokenized)
    }

    fn choice(&self, item: &Item, choice: &Choice) -> Result<TaskItem> {
        let mut stems: Vec<Stem> = Vec::new();
        for option in &choice.options {
            let stem = stem_of(option, self.preparation.vocab)?;
            match stems.last_mut() {
                Some(last) if last.tokens == stem.tokens => {
                    last.continuations.extend(stem.continuations)
                }
                _ => stems.push(stem),
            }
        }
        Ok(TaskItem {
            index: item.index,
            hash: item.body.identity(),
            key: Key::Choice {
                question: choice.question.clone(),
                choices: choice
                    .options
                    .iter()
                    .map(|option| option.text.clone())
                    .collect(),
                right: choice.right,
                is_normalised: choice.is_normalised,
            },
            stems,
            question: None,
        })
    }

    fn written(&mut self, item: &Item, written: &Written) -> Result<TaskItem> {
        let mut conversation = written.conversation.clone();
        if !self.shows_tools(&conversation)? {
            describe_tools(&mut conversation);
            self.tools_described += 1;
        }
        self.note_omissions(&conversation, &item.location)?;
        let last = conversation
            .last_question()
            .context("it has no user's message")?;
        let prompt = Prompt {
            id: (item.index + 1).to_string(),
            category: None,
            text: conversation.messages[last].content.clone(),
            context: Some(conversation),
        };
        let question = prompts::question(self.preparation, prompt, Some(item.index))?;

        let mut stems = Vec::new();
        if let Some(text) = &written.right_text
            && let Some(opening) = self.opening_of_answer()?
        {
            stems.push(Stem {
                tokens: [question.tokens.clone(), opening].concat(),
                continuations: vec![self.preparation.vocab.fragment(text, false)?],
            });
        }
        Ok(TaskItem {
            index: item.index,
            hash: item.body.identity(),
            key: Key::Written(written.expected.clone()),
            stems,
            question: Some(question),
        })
    }

    fn note_omissions(&mut self, conversation: &Conversation, location: &str) -> Result<()> {
        match self.preparation.template {
            Some(template) => {
                let found = omissions::find(template, conversation, Template::prompt)?;
                self.omitted.add(found, location);
            }
            None => self.has_unused_context |= conversation.messages.len() > 1,
        }
        Ok(())
    }

    /// What stands between a prompt and its answer, such as empty reasoning or a channel's name.
    /// `None` if no answer can follow the prompt without reasoning first.
    fn opening_of_answer(&self) -> Result<Option<Vec<u32>>> {
        const QUESTION: &str = "Hello";
        let Some(template) = self.preparation.template else {
            return Ok(Some(Vec::new()));
        };
        let prompt = template.prompt(&Conversation::of([Message::user(QUESTION)]))?;
        let up_to_answer = template.up_to_answer(QUESTION)?;
        let opening = up_to_answer.strip_prefix(&prompt);
        opening
            .map(|text| self.preparation.vocab.fragment(text, true))
            .transpose()
    }

    /// True if it has none.
    fn shows_tools(&self, conversation: &Conversation) -> Result<bool> {
        if conversation.tools.is_none() {
            return Ok(true);
        }
        let Some(template) = self.preparation.template else {
            return Ok(false);
        };
        let omitted = omissions::find(template, conversation, Template::prompt)?;
        Ok(!omitted.contains(&Omission::Tools))
    }

    fn check_fits(&self, item: &TaskItem) -> Result<()> {
        let of_stems = item.stems.iter().flat_map(|stem| {
            let continuations = stem.continuations.iter();
            continuations.map(|continuation| stem.tokens.len() + continuation.len())
        });
        // A written answer has at least one token.
        let of_question = item
            .question
            .iter()
            .map(|question| question.tokens.len() + 1);
        let tokens = of_stems.chain(of_question).max().unwrap_or(0);
        let context = self
            .preparation
            .model
            .trained_context()
            .unwrap_or(usize::MAX);
        ensure!(
            tokens <= context,
            "it takes {tokens} tokens, which is longer than the model's context of {context}; \
             shorten it, or take it out"
        );
        Ok(())
    }
}

/// As lm-evaluation-harness does it: the context and its ending are tokenized together, and cut
/// after as many tokens as the context has alone. Spaces at the context's end go to the ending.
fn stem_of(option: &ChoiceOption, vocab: Vocab) -> Result<Stem> {
    let tokens = open_document(option.context.trim_end(), vocab)?;
    let whole = open_document(&format!("{} {}", option.context, option.ending), vocab)?;
    ensure!(
        !tokens.is_empty() && whole.len() > tokens.len(),
        "a question or a choice has no tokens of its own in this vocabulary"
    );
    Ok(Stem {
        continuations: vec![whole[tokens.len()..].to_vec()],
        tokens,
    })
}

/// Without any closing token that the tokenizer adds, since the text goes on.
fn open_document(text: &str, vocab: Vocab) -> Result<Vec<u32>> {
    let mut tokens = vocab.document(text, false)?;
    if vocab.adds_eos() && tokens.last().copied() == vocab.eos() {
        tokens.pop();
    }
    Ok(tokens)
}

/// Moves the tools into the user's last message.
fn describe_tools(conversation: &mut Conversation) {
    let tools = conversation.tools.take().unwrap_or_default();
    let Some(last) = conversation.last_question() else {
        return;
    };
    let line_of = |tool: &Value| format!("{}\n", tool.get("function").unwrap_or(tool));
    let listed: String = tools.iter().map(line_of).collect();
    let message = &mut conversation.messages[last];
    message.content = format!(
        "You can call these tools:\n{listed}\nReply with one call, as JSON of the form \
         {{\"name\": ..., \"arguments\": {{...}}}}.\n\n{}",
        message.content
    );
}
