//! Runs on the mock backend, in this process and on tokens that the test chooses.

use super::{Allowance, Executor, Request, Run};
use crate::axis::kld::testing::{corpus, settings};
use crate::axis::needle::Trial;
use crate::axis::perturbation::{Change, Twin};
use crate::axis::task::{Key, Task, TaskItem};
use crate::axis::{AxisName, Inputs, Material, Prepared, Settings};
use crate::backend::Stem;
use crate::input::prompts::Prompt;
use crate::input::{Pieces, Question};
use crate::model::ModelFile;
use crate::model::tiny::Tiny;
use crate::record::Record;
use crate::spec::Variant;
use std::rc::Rc;
use tempfile::TempDir;

// With the reference at P = 0.8, a side at P = q has a KLD of
// 0.8 ln(0.8 / q) + 0.2 ln(0.2 / (1 - q)).
pub const KLD_AT_0_79: f64 = 0.000304993;
pub const KLD_AT_0_6: f64 = 0.0915162;
pub const KLD_AT_0_4: f64 = 0.334795;

/// What a run is started from. Tests change its fields first where they need to.
pub struct MockSetup {
    pub settings: Settings,
    /// For every axis: 4 chunks, 2 prompts of 4 tokens with a twin each, 2 needles and a task.
    pub material: Material,
    pub reference: Variant,
    /// Holds a model, which the mock never reads but a plan must find.
    pub folder: TempDir,
}

impl MockSetup {
    pub fn on(axes: &[AxisName]) -> Self {
        let mut material = Material {
            corpus: corpus(4),
            ..Material::default()
        };
        material.prompts.questions = vec![question([1, 2, 3, 4]), question([5, 6, 7, 8])];
        material.twins = vec![twin(0, [1, 2, 3, 20]), twin(1, [5, 6, 7, 20])];
        material.needles = vec![vec![trial(100)], vec![trial(200)]];
        if axes.contains(&AxisName::Task) {
            material.tasks.tasks = vec![choice_task(40)];
        }
        Self {
            settings: Settings {
                axes: axes.into(),
                n_predict: 4,
                at_ctx: 256,
                ..settings()
            },
            material,
            reference: Variant::default(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// On the KLD axis alone.
    pub fn on_chunks(chunks: u32) -> Self {
        let mut setup = Self::on(&[AxisName::Kld]);
        setup.material.corpus = corpus(chunks);
        setup
    }

    /// As for a sweep, where a cell may fail, and with a store of its own.
    pub fn request(&self, specs: &[&str]) -> Request {
        let path = self.folder.path().join("tiny.gguf");
        if !path.exists() {
            Tiny::default().write(self.folder.path(), "tiny").unwrap();
        }
        Request {
            model: Rc::new(ModelFile::open(&path).unwrap()),
            reference: self.reference.clone(),
            reference_file: None,
            candidates: specs.iter().map(|spec| spec.parse().unwrap()).collect(),
            shared: Variant::default(),
            settings: self.settings.clone(),
            named_axes: self.settings.axes.clone(),
            may_regroup: true,
            least_chunks: Some(1),
            jobs: 1,
            allowance: Allowance::default(),
            inputs: Inputs::default(),
            prompts_name: "prompts".into(),
            all_must_run: false,
            build_passed_over: None,
            no_cache: true,
            timeout: None,
            vram: None,
            executor: Executor::InProcess,
            command: "refract gate".into(),
            sources: Default::default(),
            warnings: Vec::new(),
        }
    }

    pub fn start_on(&self, request: Request) -> Run {
        self.try_start_on(request).unwrap()
    }

    pub fn try_start_on(&self, request: Request) -> anyhow::Result<Run> {
        let prepared = Prepared {
            material: self.material.clone(),
            pieces: Pieces::of_texts(&["_", "a", "b", "c", "d", "e", "f", "g", "h"]),
            warnings: Vec::new(),
        };
        Run::plan_with(request, |_| Ok(prepared))?.announced()
    }

    pub fn start(&self, specs: &[&str]) -> Run {
        self.start_on(self.request(specs))
    }

    pub fn record(&self, specs: &[&str]) -> Record {
        self.start(specs).measure_all().unwrap()
    }
}

pub fn question(tokens: [u32; 4]) -> Question {
    let text = format!("{tokens:?}");
    Question {
        prompt: Prompt {
            id: tokens[0].to_string(),
            category: None,
            text: text.clone(),
            context: None,
        },
        rendered: text,
        tokens: tokens.into(),
        place: None,
    }
}

/// The first of two choices is right. The items' stems start with the tokens 0 to 99, in turn.
pub fn choice_task(items: usize) -> Task {
    let item = |index: usize| TaskItem {
        index,
        hash: index.to_string(),
        key: Key::Choice {
            question: format!("question {index}"),
            choices: vec!["yes".into(), "no".into()],
            right: 0,
            is_normalised: true,
        },
        stems: vec![Stem {
            tokens: vec![(index * 37 % 100) as u32, index as u32],
            continuations: vec![vec![1], vec![2]],
        }],
        question: None,
    };
    Task {
        name: "quiz".into(),
        source: "quiz.jsonl".into(),
        sha256: String::new(),
        held: items,
        items: (0..items).map(item).collect(),
    }
}

fn twin(of: usize, tokens: [u32; 4]) -> Twin {
    Twin {
        of,
        change: Change::Typo,
        question: question(tokens),
    }
}

fn trial(length: usize) -> Trial {
    Trial {
        depth_pct: 50.0,
        tokens: vec![1; length],
        code: "123456".into(),
        answer: vec![1, 2, 3, 4, 5, 6],
    }
}
