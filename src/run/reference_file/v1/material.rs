//! The tokens that the reference was given.
//!
//! Each conversion names every field, so that a new one in a working type must be dealt with here.

use super::each;
use crate::axis::{self, kld, needle, perturbation, prompts, task};
use crate::backend;
use crate::input::{self, conversation, template};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::ops::Range;

/// Converts both ways between a stored struct and a working one with the same fields. A field
/// that needs converting too names the function that does it.
macro_rules! same_fields {
    ($stored:ty, $working:ty: $($field:ident $(by $convert:path)?),*) => {
        same_fields!(@from $stored, $working: $($field $(by $convert)?),*);
        same_fields!(@from $working, $stored: $($field $(by $convert)?),*);
    };
    (@from $source:ty, $target:ty: $($field:ident $(by $convert:path)?),*) => {
        impl From<$source> for $target {
            fn from(source: $source) -> Self {
                $(
                    let $field = source.$field;
                    $(let $field = $convert($field);)?
                )*
                Self { $($field),* }
            }
        }
    };
}

/// The same for enums with the same variants.
macro_rules! same_variants {
    ($stored:ty, $working:ty: $($variant:ident),*) => {
        same_variants!(@from $stored, $working: $($variant),*);
        same_variants!(@from $working, $stored: $($variant),*);
    };
    (@from $source:ty, $target:ty: $($variant:ident),*) => {
        impl From<$source> for $target {
            fn from(source: $source) -> Self {
                match source {
                    $(<$source>::$variant => Self::$variant),*
                }
            }
        }
    };
}

fn if_any<Source, Target: From<Source>>(item: Option<Source>) -> Option<Target> {
    item.map(Target::from)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Material {
    chunks: Vec<Chunk>,
    origins: Vec<Origin>,
    corpus_tokens: Option<usize>,
    questions: Vec<Question>,
    twins: Vec<Twin>,
    needles: Vec<Vec<Trial>>,
    /// `None` in files of protocol 1.
    #[serde(default)]
    thinking_markers: Option<Vec<ThinkingMarkers>>,
    #[serde(default)]
    tasks: TaskSet,
}

impl From<axis::Material> for Material {
    fn from(material: axis::Material) -> Self {
        let axis::Material {
            corpus,
            prompts,
            needles,
            twins,
            tasks,
        } = material;
        Self {
            chunks: each(corpus.chunks),
            origins: each(corpus.origins),
            corpus_tokens: corpus.tokens,
            questions: each(prompts.questions),
            twins: each(twins),
            needles: needles.into_iter().map(each).collect(),
            thinking_markers: Some(each(prompts.thinking_markers)),
            tasks: tasks.into(),
        }
    }
}

impl From<Material> for axis::Material {
    fn from(stored: Material) -> Self {
        Self {
            corpus: kld::CutCorpus {
                chunks: each(stored.chunks),
                origins: each(stored.origins),
                tokens: stored.corpus_tokens,
            },
            prompts: prompts::Prompts {
                questions: each(stored.questions),
                thinking_markers: stored
                    .thinking_markers
                    .map_or_else(template::ThinkingMarkers::usual, each),
                ..prompts::Prompts::default()
            },
            needles: stored.needles.into_iter().map(each).collect(),
            twins: each(stored.twins),
            tasks: stored.tasks.into(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Chunk {
    tokens: Vec<u32>,
    scored: Vec<Scored>,
}
same_fields!(Chunk, input::Chunk: tokens, scored by each);

#[derive(Clone, Serialize, Deserialize)]
struct Scored {
    positions: Range<usize>,
    origin: usize,
    part: Part,
}
same_fields!(Scored, input::Scored: positions, origin, part by From::from);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    Text,
    Reasoning,
    Answer,
    ToolCall,
}
same_variants!(Part, input::Part: Text, Reasoning, Answer, ToolCall);

#[derive(Clone, Serialize, Deserialize)]
struct Origin {
    file: String,
    category: Option<String>,
}
same_fields!(Origin, input::Origin: file, category);

#[derive(Clone, Serialize, Deserialize)]
struct Question {
    prompt: Prompt,
    rendered: String,
    tokens: Vec<u32>,
    /// Files of protocol 1 hold every prompt, and do not say.
    #[serde(default)]
    place: Option<usize>,
}
same_fields!(Question, input::Question: prompt by From::from, rendered, tokens, place);

#[derive(Clone, Serialize, Deserialize)]
struct Prompt {
    id: String,
    category: Option<String>,
    text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    context: Option<Conversation>,
}
same_fields!(Prompt, input::prompts::Prompt: id, category, text, context by if_any);

#[derive(Clone, Serialize, Deserialize)]
struct Conversation {
    messages: Vec<Message>,
    tools: Option<Vec<Value>>,
}
same_fields!(Conversation, conversation::Conversation: messages by each, tools);

#[derive(Clone, Serialize, Deserialize)]
struct Message {
    role: String,
    content: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    reasoning: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call>,
    #[serde(flatten)]
    other: Map<String, Value>,
}
same_fields!(Message, conversation::Message: role, content, reasoning, tool_calls by each, other);

#[derive(Clone, Serialize, Deserialize)]
struct Call {
    id: Option<String>,
    name: String,
    arguments: Value,
    arguments_as_written: Option<String>,
}
same_fields!(Call, conversation::Call: id, name, arguments, arguments_as_written);

#[derive(Clone, Serialize, Deserialize)]
struct ThinkingMarkers {
    opening: String,
    closing: String,
}
same_fields!(ThinkingMarkers, template::ThinkingMarkers: opening, closing);

#[derive(Clone, Serialize, Deserialize)]
struct Twin {
    of: usize,
    change: Change,
    question: Question,
}
same_fields!(Twin, perturbation::Twin: of, change by From::from, question by From::from);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Change {
    Typo,
    Case,
    Punctuation,
    Synonym,
}
same_variants!(Change, perturbation::Change: Typo, Case, Punctuation, Synonym);

#[derive(Clone, Serialize, Deserialize)]
struct Trial {
    depth_pct: f64,
    tokens: Vec<u32>,
    code: String,
    answer: Vec<u32>,
}
same_fields!(Trial, needle::Trial: depth_pct, tokens, code, answer);

#[derive(Clone, Default, Serialize, Deserialize)]
struct TaskSet {
    tasks: Vec<Task>,
    form: template::AnswerForm,
}
same_fields!(TaskSet, task::TaskSet: tasks by each, form);

#[derive(Clone, Serialize, Deserialize)]
struct Task {
    name: String,
    source: String,
    sha256: String,
    held: usize,
    items: Vec<TaskItem>,
}
same_fields!(Task, task::Task: name, source, sha256, held, items by each);

#[derive(Clone, Serialize, Deserialize)]
struct TaskItem {
    index: usize,
    hash: String,
    key: task::Key,
    stems: Vec<Stem>,
    question: Option<Question>,
}
same_fields!(TaskItem, task::TaskItem: index, hash, key, stems by each, question by if_any);

#[derive(Clone, Serialize, Deserialize)]
struct Stem {
    tokens: Vec<u32>,
    continuations: Vec<Vec<u32>>,
}
same_fields!(Stem, backend::Stem: tokens, continuations);
