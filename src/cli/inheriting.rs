//! What a gate takes from its baseline: all that pairing needs, and that was not typed.

use super::measuring::Measuring;
use crate::axis::{AxisName, Choices, ChunkCount, Settings};
use crate::notice;
use crate::record::Record;
use crate::spec::Variant;
use crate::spec::config::with_home;
use std::path::PathBuf;

pub struct Inheritance<'a> {
    baseline: &'a Record,
    /// What no flag at all gives.
    usual: Settings,
    /// The flags that were taken.
    taken: Vec<&'static str>,
}

impl<'a> Inheritance<'a> {
    pub fn from(baseline: &'a Record) -> Self {
        let settings = &baseline.settings;
        Self {
            baseline,
            usual: Choices::default().settings(settings.backend, settings.threads, None),
            taken: Vec::new(),
        }
    }

    fn take<T>(&mut self, flag: &'static str, own: &mut Option<T>, theirs: Option<T>) {
        if own.is_none() && theirs.is_some() {
            *own = theirs;
            self.taken.push(flag);
        }
    }

    fn take_list<T>(&mut self, flag: &'static str, own: &mut Vec<T>, theirs: Vec<T>) {
        if own.is_empty() && !theirs.is_empty() {
            *own = theirs;
            self.taken.push(flag);
        }
    }

    fn take_switch(&mut self, flag: &'static str, own: &mut bool, theirs: bool) {
        if theirs && !*own {
            *own = true;
            self.taken.push(flag);
        }
    }

    /// The baseline's, if that is not the usual.
    fn unusual<T: PartialEq>(&self, setting: fn(&Settings) -> T) -> Option<T> {
        Some(setting(&self.baseline.settings)).filter(|theirs| *theirs != setting(&self.usual))
    }

    /// A record is data, so none of its programs, variables or servers is taken.
    pub fn take_variants(&mut self, measuring: &mut Measuring, candidates: &mut Vec<Variant>) {
        let baseline = self.baseline;
        let has_own_model = measuring.model.is_some();
        if candidates.is_empty() {
            warn_of_shared_flags(baseline);
        }
        self.take(
            "--model",
            &mut measuring.model,
            baseline.provenance.sources.model.clone(),
        );
        let sound = baseline.candidates.iter().filter(|cell| cell.has_result());
        let theirs = sound.map(|cell| {
            let variant = cell
                .label
                .variant()
                .filter(|variant| is_only_data(variant))?;
            Some(variant.named(&cell.name))
        });
        self.take_list(
            "--candidate",
            candidates,
            theirs.collect::<Option<_>>().unwrap_or_default(),
        );
        if measuring.reference_file.is_none() {
            let reference = baseline.reference.label.variant();
            let theirs = reference
                .filter(|variant| is_only_data(variant) && **variant != Variant::default());
            // Its path may be one of another machine.
            let theirs = theirs.filter(|variant| !has_own_model || variant.source.model.is_none());
            self.take("--reference", &mut measuring.reference, theirs.cloned());
        }
    }

    /// `has_other_limits` says that fewer chunks than usual might leave those undecided.
    pub fn take_protocol(
        &mut self,
        choices: &mut Choices,
        axes: &[AxisName],
        has_other_limits: bool,
    ) {
        self.take(
            "--seed",
            &mut choices.seed,
            self.unusual(|settings| settings.seed),
        );
        let template = self.baseline.provenance.sources.chat_template.as_ref();
        self.take(
            "--chat-template",
            &mut choices.chat_template,
            // Plain text pairs without it.
            template.map(as_path).filter(|file| file.is_file()),
        );
        let variables = self.unusual(|settings| settings.chat_template_kwargs.clone());
        self.take(
            "--chat-template-kwargs",
            &mut choices.chat_template_kwargs,
            variables,
        );
        let both_run = |axis| axes.contains(&axis) && self.baseline.settings.runs(axis);
        let [kld, task, sampled] = [AxisName::Kld, AxisName::Task, AxisName::Sampled].map(both_run);
        if kld {
            self.take_corpus(choices, has_other_limits);
        }
        if task || sampled {
            self.take_answers(choices, task);
        }
        if sampled {
            let prompts = self.baseline.provenance.sources.prompts.as_ref();
            self.take("--prompts", &mut choices.prompts, prompts.map(as_path));
        }
    }

    fn take_corpus(&mut self, choices: &mut Choices, has_other_limits: bool) {
        let Record {
            settings,
            provenance,
            ..
        } = self.baseline;
        let corpus = provenance.sources.corpus.iter().map(as_path);
        self.take_list("--corpus", &mut choices.corpus, corpus.collect());
        self.take_switch("--exact", &mut choices.exact, settings.exact);
        self.take_switch(
            "--parse-special",
            &mut choices.parse_special,
            settings.parse_special,
        );

        // A depth beyond half of --ctx lengthens the chunk.
        let scored = settings.ctx.saturating_sub(settings.depth);
        let has_own_depth = settings.depth != settings.ctx / 2;
        let ctx = if has_own_depth {
            settings.ctx.min(2 * scored)
        } else {
            settings.ctx
        };
        self.take(
            "--ctx",
            &mut choices.ctx,
            Some(ctx).filter(|&ctx| ctx != self.usual.ctx),
        );
        self.take(
            "--depth",
            &mut choices.depth,
            has_own_depth.then_some(settings.depth),
        );

        let is_fewer = settings.chunks.is_some() && settings.chunks < self.usual.chunks;
        let chunks = self
            .unusual(|settings| settings.chunks)
            .filter(|_| !(is_fewer && has_other_limits));
        self.take(
            "--chunks",
            &mut choices.chunks,
            chunks.map(|chunks| chunks.map_or(ChunkCount::All, ChunkCount::AtMost)),
        );
    }

    fn take_answers(&mut self, choices: &mut Choices, of_tasks: bool) {
        let Record {
            settings,
            provenance,
            ..
        } = self.baseline;
        self.take_switch("--raw", &mut choices.raw, settings.raw);
        self.take(
            "--group-size",
            &mut choices.group_size,
            self.unusual(|settings| settings.group_size),
        );
        let n_predict = if of_tasks {
            self.unusual(|settings| settings.of_axes.task.n_predict)
        } else {
            self.unusual(|settings| settings.n_predict)
        };
        self.take("--n-predict", &mut choices.n_predict, n_predict);
        if of_tasks {
            let flags = &mut choices.of_axes.task;
            self.take_list("--task", &mut flags.task, provenance.sources.tasks.clone());
            self.take("--items", &mut flags.items, settings.of_axes.task.items);
        }
    }

    pub fn announce(self) {
        if !self.taken.is_empty() {
            notice::note(format!(
                "taking {} from the baseline",
                self.taken.join(", ")
            ));
        }
    }
}

/// A label leaves out the flags that all variants shared, such as `-ngl` and `--ram`.
fn warn_of_shared_flags(baseline: &Record) {
    let with_other_keys = baseline.candidates.iter().find_map(|cell| {
        let ran = &cell.effective.as_ref()?.spec;
        (*ran != cell.label).then_some(ran)
    });
    if let Some(spec) = with_other_keys {
        notice::warn(format!(
            "the baseline ran as {spec}; give this gate the flags that it shared, to test the same"
        ));
    }
}

fn is_only_data(variant: &Variant) -> bool {
    let placement = &variant.placement;
    !variant.is_served()
        && variant.source.bin.is_none()
        && placement.env.is_empty()
        && placement.passed_on.is_empty()
}

fn as_path(recorded: impl AsRef<str>) -> PathBuf {
    with_home(recorded.as_ref()).into()
}
