//! The settings of rotary position embedding (RoPE) in `config.json`.

use super::config::{Config, required_number};
use super::unsupported;
use anyhow::{Result, bail, ensure};
use serde_json::Value;
use std::f64::consts::TAU;

/// What transformers takes for a missing `rope_theta`.
const DEFAULT_BASE: f64 = 10_000.0;

/// A model's RoPE settings, in their older or newer form.
pub struct Rope<'a> {
    config: &'a Config,
    parameters: &'a Value,
}

/// How a model stretches RoPE over a longer context than it was first trained on.
pub enum Scaling {
    None,
    Linear {
        factor: f64,
    },
    /// Each frequency has a factor of its own: see [`Rope::frequency_factors`].
    Llama3,
}

impl<'a> Rope<'a> {
    pub fn of(config: &'a Config) -> Self {
        // transformers 5 moved `rope_scaling` and `rope_theta` into `rope_parameters`.
        let newer = &config.rest["rope_parameters"];
        let older = &config.rest["rope_scaling"];
        let parameters = if newer.is_object() { newer } else { older };
        Self { config, parameters }
    }

    /// The base of the frequencies, which transformers calls theta.
    pub fn base(&self) -> f64 {
        let newer = self.parameters["rope_theta"].as_f64();
        let older = self.config.rest["rope_theta"].as_f64();
        newer.or(older).unwrap_or(DEFAULT_BASE)
    }

    /// Refuses RoPE that leaves a part of each head unrotated, or that pairs neighbouring values.
    pub fn check_layout(&self) -> Result<()> {
        let rest = &self.config.rest;
        let is_partial = |settings: &Value| {
            let share = settings["partial_rotary_factor"].as_f64();
            share.is_some_and(|share| share != 1.0)
        };
        ensure!(
            !is_partial(rest) && !is_partial(self.parameters) && rest["rope_interleaved"] != true,
            unsupported("partial or interleaved RoPE")
        );
        Ok(())
    }

    /// Refuses an older form that says other than the newer one beside it, as when a scaling is
    /// added by hand. Which one holds depends on the version of transformers.
    fn check_forms_agree(&self) -> Result<()> {
        let Some(older) = self.config.rest["rope_scaling"].as_object() else {
            return Ok(());
        };
        let agrees = |(key, value): (&String, &Value)| match key.as_str() {
            "type" => value == self.type_name() || self.parameters[key] == *value,
            _ => self.parameters[key] == *value,
        };
        ensure!(
            older.iter().all(agrees),
            "config.json has both rope_scaling and rope_parameters, and they differ; keep one"
        );
        Ok(())
    }

    pub fn scaling(&self) -> Result<Scaling> {
        self.check_forms_agree()?;
        match self.type_name() {
            "default" => Ok(Scaling::None),
            "linear" => Ok(Scaling::Linear {
                factor: self.parameter("factor")?,
            }),
            "llama3" => Ok(Scaling::Llama3),
            other => bail!(unsupported(format!("the RoPE scaling {other}"))),
        }
    }

    fn type_name(&self) -> &str {
        let newer = self.parameters["rope_type"].as_str();
        let older = self.parameters["type"].as_str();
        match newer.or(older) {
            Some(name) => name,
            None if self.parameters.get("factor").is_some() => "of no type",
            None => "default",
        }
    }

    /// What each frequency is divided by, if the model scales them one by one.
    ///
    /// Llama 3 slows its long wavelengths by `factor`, keeps the short ones, and blends those
    /// between. It tells them apart by how many turns they make in the original context.
    pub fn frequency_factors(&self) -> Result<Option<Vec<f32>>> {
        let Scaling::Llama3 = self.scaling()? else {
            return Ok(None);
        };
        let factor = self.parameter("factor")?;
        let few_turns = self.parameter("low_freq_factor")?;
        let many_turns = self.parameter("high_freq_factor")?;
        let original_context = self.parameter("original_max_position_embeddings")?;
        let head_size = self.config.head_size();

        let mut factors = Vec::new();
        for dimension in (0..head_size).step_by(2) {
            let exponent = -f64::from(dimension) / f64::from(head_size);
            let frequency = self.base().powf(exponent);
            let turns = original_context * frequency / TAU;
            let share_kept = if turns >= many_turns {
                1.0
            } else {
                ((turns - few_turns) / (many_turns - few_turns)).max(0.0)
            };
            let relative_speed = share_kept + (1.0 - share_kept) / factor;
            factors.push((1.0 / relative_speed) as f32);
        }
        Ok(Some(factors))
    }

    fn parameter(&self, key: &str) -> Result<f64> {
        required_number(self.parameters, key)
    }
}
