//! What a server may be able to do, and what it would be sent.

use super::asking::Session;
use super::client::Client;
use super::{Endpoint, probing};
use crate::backend::{
    Backend, Capabilities, Content, Detail, Driver, Fact, Hardware, Installation, Launch, Server,
    Traffic,
};
use crate::disk::digest;
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

const DEFAULT_CONCURRENCY: usize = 4;
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(300);
/// About what one of the probes' prompts has.
const PROBE_TOKENS: usize = 40;

pub struct EndpointDriver;

impl Driver for EndpointDriver {
    /// The most that any server has.
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            detail: Detail::LikeliestTokens,
            teacher_forcing: false,
            scores_texts: true,
            continues_texts: true,
            timing: false,
            sampling: true,
            takes_tokens: true,
            paging: false,
            fitting: false,
        }
    }

    fn capabilities_of(&self, server: &Server) -> Capabilities {
        Capabilities {
            scores_texts: server.scores_prompts,
            continues_texts: server.completions.is_some(),
            ..self.capabilities()
        }
    }

    fn traffic(&self, content: Option<&Content>) -> Option<Traffic> {
        let mut total = Traffic::default();
        let mut add = |prompt_tokens, answer_tokens| {
            total = total
                + Traffic {
                    requests: 1,
                    prompt_tokens,
                    answer_tokens,
                };
        };
        match content {
            None => (0..probing::MOST_REQUESTS).for_each(|_| add(PROBE_TOKENS, 1)),
            Some(Content::Chunk(_)) => {}
            Some(Content::Group(group)) => {
                for question in &group.questions {
                    add(question.tokens.len(), group.n_predict);
                }
            }
            Some(Content::Stems(stems)) => {
                for stem in &stems.stems {
                    for continuation in &stem.continuations {
                        add(stem.tokens.len() + continuation.len(), 1);
                    }
                    if stems.n_predict > 0 {
                        add(stem.tokens.len(), stems.n_predict);
                    }
                }
            }
        }
        Some(total)
    }

    fn in_words(&self) -> &'static str {
        "a server"
    }

    fn kld_method(&self, _: bool) -> &'static str {
        "sampled reverse"
    }

    /// What is behind a URL can change, so only a named deployment is the same in a later run.
    fn find(&self, variant: &Variant) -> Result<Installation> {
        let endpoint = &variant.source.endpoint;
        let this_run = format!("{:?} {}", SystemTime::now(), std::process::id());
        let deployment = endpoint.deployment.as_ref().unwrap_or(&this_run);
        let identity = digest::of_value(&(&endpoint.url, &endpoint.served_model, deployment));
        Installation::new(identity, Vec::new(), &())
    }

    fn check(&self, _: &Installation, _: &ModelFile, _: &Variant) -> Result<()> {
        Ok(())
    }

    fn check_variable(&self, _: &Installation, name: &str) -> Result<Option<String>> {
        Ok(Some(format!("a server never sees {name}")))
    }

    fn devices(&self, _: &Installation, _: &BTreeMap<String, String>) -> Result<Hardware> {
        Ok(Hardware::default())
    }

    fn recorded_bytes(&self, _: &Content, _: usize, _: bool) -> u64 {
        0
    }

    fn open(&self, launch: Launch) -> Result<Box<dyn Backend>> {
        let endpoint = launch.variant.source.endpoint;
        let url = endpoint.url.context("it has no `url`")?;
        Ok(Box::new(Endpoint {
            session: Session {
                client: Client::new(&url, launch.timeout.unwrap_or(DEFAULT_TIME_LIMIT))?,
                server: launch.server.unwrap_or_default(),
                template_variables: launch.template_variables,
            },
            served_model: endpoint.served_model,
            concurrency: endpoint.concurrency.unwrap_or(DEFAULT_CONCURRENCY),
            tokenizer: self.load_tokenizer(&launch.file)?,
        }))
    }

    fn survey(&self, _: &Installation) -> Result<Vec<Fact>> {
        Ok(Vec::new())
    }
}
