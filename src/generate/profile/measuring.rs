//! Making a profile, by watching the model's routers as it answers prompts.

use super::{Firing, MOST_EXPERTS, Profile};
use crate::generate::topics::{self, Classifier};
use crate::generate::{Engine, Options, tokenize_prompt};
use crate::input::prompts::Prompt;
use crate::input::template::Template;
use crate::llama::graph::{Node, Observer};
use crate::llama::{Context, Model, Shape};
use crate::model::ModelFile;
use crate::notice;
use crate::spec::Variant;
use anyhow::{Context as _, Result, bail};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// What the model is run on while its experts are counted.
pub struct Workload<'a> {
    /// Each names its topic as its `category`.
    pub prompts: &'a [Prompt],
    /// How many tokens of each answer are counted, besides those of the prompt.
    pub answer_tokens: usize,
    /// Whether prompts go to the model as they are, without the chat template.
    pub raw: bool,
    pub context_tokens: usize,
    pub threads: usize,
}

impl Profile {
    /// Answers every prompt, topic by topic, and counts the experts that fire.
    pub fn measure(file: &ModelFile, variant: &Variant, workload: &Workload) -> Result<Self> {
        let experts = experts_per_layer(file)?;
        let classifier = Classifier::train(workload.prompts)?;
        let mut profiler = Profiler::open(file, variant, workload, experts)?;

        let bar = notice::work_bar("profiling", workload.prompts.len() as u64);
        let mut firing_by_topic = BTreeMap::new();
        for topic in &classifier.topics {
            for prompt in topics::prompts_about(topic, workload.prompts) {
                profiler.answer(prompt)?;
                bar.inc(1);
            }
            firing_by_topic.insert(topic.clone(), profiler.take_firing());
        }
        Ok(Self {
            model_name: file.name(),
            model_sha256: file.hash()?,
            experts_per_token: file.count("expert_used_count").unwrap_or(1),
            firing_by_topic,
            classifier,
            held_out_accuracy: topics::held_out_accuracy(workload.prompts)?,
        })
    }
}

fn experts_per_layer(file: &ModelFile) -> Result<usize> {
    match file.count("expert_count") {
        Some(count @ 1..=MOST_EXPERTS) => Ok(count as usize),
        _ => bail!(
            "{} is a dense model, which has no experts to profile; use a mixture-of-experts model",
            file.name()
        ),
    }
}

/// An engine whose routers are watched.
struct Profiler {
    engine: Engine,
    tally: Rc<RefCell<Tally>>,
    /// Without one, a prompt's text is given as it is.
    template: Option<Template>,
    options: Options,
}

impl Profiler {
    fn open(
        file: &ModelFile,
        variant: &Variant,
        workload: &Workload,
        experts_per_layer: usize,
    ) -> Result<Self> {
        let model = Model::open(file, &variant.on_cpu())?;
        let template = if workload.raw {
            None
        } else {
            let no_variables = serde_json::Map::new();
            Some(Template::of_model(
                file,
                model.vocab(),
                None,
                &no_variables,
            )?)
        };
        let tally = Rc::new(RefCell::new(Tally {
            experts_per_layer,
            firing: Firing::new(),
        }));
        let shape = Shape::single(workload.context_tokens, 1, workload.threads);
        let context = Context::observed(&model, variant, shape, vec![tally.clone()])?;
        Ok(Self {
            engine: Engine::in_context(context),
            tally,
            template,
            options: Options {
                max_tokens: Some(workload.answer_tokens),
                ..Options::default()
            },
        })
    }

    fn answer(&mut self, prompt: &Prompt) -> Result<()> {
        let text = match &self.template {
            Some(template) => template.prompt(&prompt.conversation())?,
            None => prompt.text.clone(),
        };
        let tokens = tokenize_prompt(&text, self.engine.vocab())?;
        self.engine
            .generate(&tokens, &self.options, &mut |_| true)
            .with_context(|| format!("prompt {}", prompt.id))?;
        Ok(())
    }

    /// What has fired since this was last called.
    fn take_firing(&mut self) -> Firing {
        std::mem::take(&mut self.tally.borrow_mut().firing)
    }
}

/// Counts the experts that each layer's router chooses.
struct Tally {
    experts_per_layer: usize,
    firing: Firing,
}

impl Observer for Tally {
    fn wants(&mut self, node: &Node) -> Result<bool> {
        Ok(node.routed_layer().is_some())
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        let layer = node.routed_layer().unwrap_or(0);
        let counts = self
            .firing
            .entry(layer)
            .or_insert_with(|| vec![0; self.experts_per_layer]);
        for expert in node.indices()? {
            let count = counts
                .get_mut(expert as usize)
                .context("the router chose an expert that the model lacks")?;
            *count += 1;
        }
        Ok(())
    }
}
