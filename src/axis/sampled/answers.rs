//! Puts what a side drew beside what the reference made of it.

use crate::backend::{Drawn, Rescored, RescoredStep, Sample};
use crate::input::Question;
use crate::stats::reverse::{Draw, LogProbs, Step};
use anyhow::{Result, ensure};

/// One prompt, and what was drawn for it.
pub struct Exchange<'a> {
    pub question: &'a Question,
    pub as_served: Answer<'a>,
    /// Where a server's template gave another prompt, and it was given the reference's too.
    pub on_same_prompt: Option<Answer<'a>>,
}

pub struct Answer<'a> {
    pub sample: &'a Sample,
    /// Without the fillers.
    pub tokens: Vec<Token<'a>>,
}

/// One token, as both sides see it.
pub struct Token<'a> {
    /// In its answer, from 0.
    pub place: usize,
    pub drawn: &'a Drawn,
    pub rescored: &'a RescoredStep,
    pub step: Step,
}

impl<'a> Exchange<'a> {
    pub fn new(question: &'a Question, sample: &'a Sample, rescored: &'a Rescored) -> Result<Self> {
        let on_same_prompt = match (&sample.on_same_prompt, &rescored.on_same_prompt) {
            (Some(sample), Some(rescored)) => Some(Answer::new(sample, rescored)?),
            _ => None,
        };
        Ok(Self {
            question,
            as_served: Answer::new(sample, rescored)?,
            on_same_prompt,
        })
    }

    /// The answer that no other template has a part in, if there is one.
    pub fn cleanest(&self) -> &Answer<'a> {
        self.on_same_prompt.as_ref().unwrap_or(&self.as_served)
    }
}

impl<'a> Answer<'a> {
    fn new(sample: &'a Sample, rescored: &'a Rescored) -> Result<Self> {
        ensure!(
            sample.steps.len() == rescored.steps.len(),
            "the reference did not score every token"
        );
        let mut tokens = Vec::new();
        for (place, (drawn, rescored)) in sample.steps.iter().zip(&rescored.steps).enumerate() {
            if !drawn.is_filler {
                tokens.push(Token {
                    place,
                    drawn,
                    rescored,
                    step: step_of(drawn, rescored),
                });
            }
        }
        Ok(Self { sample, tokens })
    }
}

fn step_of(drawn: &Drawn, rescored: &RescoredStep) -> Step {
    let pairs = drawn.listed.iter().zip(&rescored.of_listed);
    let listed = pairs.map(|(listed, &reference)| LogProbs {
        candidate: listed.log_prob,
        reference,
    });
    let of_drawn = |candidate| LogProbs {
        candidate,
        reference: rescored.of_drawn,
    };
    Step {
        listed: listed.collect(),
        draw: match drawn
            .listed
            .iter()
            .position(|listed| listed.token == drawn.token)
        {
            Some(place) => Draw::Listed(place),
            None => Draw::Unlisted(drawn.log_prob.map(of_drawn)),
        },
    }
}
