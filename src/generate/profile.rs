//! Which experts fire for each topic.

use super::topics::{Classifier, Route};
use super::{Engine, Options};
use crate::input::prompts::Prompt;
use crate::input::template::Template;
use crate::llama::graph::{Node, Observer};
use crate::llama::{Context, Model, Shape};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

const SCHEMA: &str = "refract.profile.v1";
const MAX_BYTES: u64 = 256 << 20;
/// A topic's habits count as much as this many tokens of the conversation itself.
const HINT_TOKENS: f64 = 16.0;

/// For each MoE layer, how often each expert was chosen.
pub type Firing = BTreeMap<usize, Vec<u64>>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Profile {
    pub schema: String,
    pub model: String,
    pub model_sha256: String,
    pub experts_used: u64,
    pub firing: BTreeMap<String, Firing>,
    pub classifier: Classifier,
    pub held_out_accuracy: f64,
}

struct Tally {
    experts: usize,
    firing: Firing,
}

impl Observer for Tally {
    fn wants(&mut self, node: &Node) -> Result<bool> {
        Ok(node.routed_layer().is_some())
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        let counts = self
            .firing
            .entry(node.routed_layer().unwrap_or(0))
            .or_insert(vec![0; self.experts]);
        node.indices()?
            .into_iter()
            .try_for_each(|expert| counts.get_mut(expert as usize).map(|count| *count += 1))
            .context("the router chose an expert that the model lacks")
    }
}

impl Profile {
    /// Counts over each prompt and the first `n_predict` tokens of its answer.
    pub fn measure(
        file: &ModelFile,
        variant: &Variant,
        prompts: &[Prompt],
        n_predict: usize,
        shape: Shape,
        raw: bool,
    ) -> Result<Self> {
        let experts = file
            .count("expert_count")
            .filter(|count| (1..=1 << 16).contains(count));
        let experts = experts.with_context(|| {
            format!(
                "{} is a dense model, which has no experts to profile; use a mixture-of-experts model",
                file.name()
            )
        })? as usize;
        let classifier = Classifier::train(prompts)?;
        let (model, tally) = (
            Model::open(file, &variant.on_cpu())?,
            Rc::new(RefCell::new(Tally {
                experts,
                firing: Firing::new(),
            })),
        );
        let template = (!raw)
            .then(|| Template::of_model(file, model.vocab(), None, &Default::default()))
            .transpose()?;
        let mut engine = Engine {
            context: Context::observed(&model, variant, shape, vec![tally.clone()])?,
            held: Vec::new(),
            logits: Vec::new(),
        };
        let (mut firing, bar) = (
            BTreeMap::new(),
            crate::notice::work_bar("profiling", prompts.len() as u64),
        );
        for topic in &classifier.topics {
            for prompt in prompts
                .iter()
                .filter(|prompt| prompt.category.as_ref() == Some(topic))
            {
                let text = match &template {
                    Some(template) => template.prompt(&prompt.conversation())?,
                    None => prompt.text.clone(),
                };
                crate::input::check_breaks(&text)?;
                let tokens = model.vocab().prompt(&text)?;
                engine
                    .generate(
                        &tokens,
                        &Options {
                            max_tokens: Some(n_predict),
                            ..Options::default()
                        },
                        &mut |_| true,
                    )
                    .with_context(|| format!("prompt {}", prompt.id))?;
                bar.inc(1);
            }
            firing.insert(
                topic.clone(),
                std::mem::take(&mut tally.borrow_mut().firing),
            );
        }
        Ok(Self {
            schema: SCHEMA.into(),
            model: file.name(),
            model_sha256: file.hash()?,
            experts_used: file.count("expert_used_count").unwrap_or(1),
            firing,
            classifier,
            held_out_accuracy: super::topics::held_out_accuracy(prompts)?,
        })
    }

    pub fn load(path: &Path) -> Result<Self> {
        let value: serde_json::Value = crate::disk::text::read_json(path, MAX_BYTES)?;
        ensure!(
            value["schema"] == SCHEMA,
            "{} is not a profile of format {SCHEMA}; make it with `refract profile`, or upgrade refract",
            path.display()
        );
        serde_json::from_value(value)
            .ok()
            .filter(|profile: &Self| profile.classifier.is_sound())
            .with_context(|| format!("{} is damaged; make it again", path.display()))
    }

    /// Reads the experts of the query's topic ahead. It never changes the output.
    pub fn warm(&self, engine: &Engine, query: &str) -> Result<Route> {
        let route = self.classifier.route(query);
        if let (Some(pager), Some(firing)) = (
            engine.context.model().pager(),
            self.firing.get(&route.topic),
        ) {
            let experts = firing.iter().flat_map(|(&layer, counts)| {
                let tokens = counts
                    .iter()
                    .map(|&count| count as f64)
                    .sum::<f64>()
                    .max(1.0)
                    / self.experts_used.clamp(1, 1 << 16) as f64;
                counts.iter().enumerate().map(move |(expert, &count)| {
                    (layer, expert, HINT_TOKENS * count as f64 / tokens)
                })
            });
            pager.borrow_mut().warm(experts.collect())?;
        }
        Ok(route)
    }
}
